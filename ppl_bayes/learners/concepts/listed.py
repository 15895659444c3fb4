"""The posterior over a space of slots: its exact solver, and its PyMC model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse
from scipy.special import logsumexp

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, Mask, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts import formulas, walk
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts.attributes import Attribute, completions, is_missing
from ppl_bayes.learners.concepts.problem import BLOCK, N_BEST, Fit, Problem, ordered
from ppl_bayes.learners.concepts.spaces import EMPTY, Slot, Space
from ppl_bayes.learners.rows import distinct_rows, pack

_JOINED_TESTS = 256
_MAX_BITS, _MAX_CHANCES = 2**33, 2**27  # tests times rows
_STEPS_PER_CHANCE = 4


def _packed(slot: Slot, cells: Cells) -> tuple[Array, Mask]:
    """Which rows are sure to pass each test; and the rows of which some test is unsure."""
    step, found = max(1, 2 * BLOCK // max(len(cells[0]), 1)), []
    is_unsure = np.zeros(len(cells[0]), bool)
    for start in range(0, len(slot.words), step):
        if (chances := slot.passes(cells, slice(start, start + step))).dtype != bool:
            is_unsure |= (chances % 1 != 0).any(axis=0)
        found.append(pack(chances >= 1))
    return np.vstack(found), is_unsure


class ListedProblem(Problem):
    """A choice has one test from each slot. Its prior weight is 2^-bits if ``weighs_bits``, or else 1.

    Where every test is sure of every training row, a compiled walk over their bits does the sums.
    """

    def __init__(
        self,
        space: Space,
        columns: Sequence[Attribute],
        cells: Cells,
        labels: Array,
        noise: float | None,
        is_strong: bool,
        *,
        weighs_bits: bool,
    ) -> None:
        super().__init__(columns, cells, labels, noise, is_strong)
        self.space, self.slots = space, space.slots(columns)
        if (bits := sum(len(slot.words) for slot in self.slots) * self.n_rows) > _MAX_BITS:
            raise IntractableModelError(
                f"This space's tests on all rows take {bits:,} bits, above the limit of {_MAX_BITS:,}. "
                "Use fewer rows, columns or values."
            )
        weights = [slot.counts * 2.0 ** (-slot.bits * weighs_bits) for slot in self.slots]
        self.priors = [each / each.sum() for each in weights]
        log_total = sum(math.log(each.sum()) for each in weights)
        self.log_empty = -np.logaddexp(0, log_total) if space.has_empty_concept else -np.inf
        self.n_hypotheses = math.prod(map(len, weights)) + space.has_empty_concept
        is_whole = ~np.any([is_missing(x) for x in cells], axis=0)
        passes, is_unsure = self._read([x[is_whole] for x in cells])
        self._is_sure = is_whole.copy()
        self._is_sure[is_whole] = ~is_unsure
        self._passes = (
            self._read([x[self._is_sure] for x in cells])[0] if is_unsure.any() else passes
        )
        self.sure_labels, self._n_spellings = (
            self.labels[self._is_sure],
            20 if space.is_unordered else 1,
        )
        # The walk needs each test's own part in the likelihood of a concept's size.
        self._has_shares = all(slot.share is not None for slot in self.slots)
        is_product = noise == 0 and self._has_shares and not space.is_negated
        self._walks = bool(self._is_sure.all()) and (is_product or not is_strong)
        self.log_likelihood, self.rates = noises.by_errors(len(self.sure_labels), noise)
        self._wanted = pack((self.sure_labels != space.is_negated)[None])[0]
        self._log_sizes = [self._log_size(slot) for slot in self.slots]
        # Without noise, a test that fails a row which must pass is out, whatever else is chosen.
        required = (self.sure_labels != space.is_negated) & (noise == 0)
        self._kept = [self.tests_passing(place, required) for place in range(len(self.slots))]

    def _read(self, cells: Cells) -> tuple[list[Array], Mask]:
        passes, is_unsure = zip(*(_packed(slot, cells) for slot in self.slots))
        return list(passes), np.any(is_unsure, axis=0)

    def _completed(self, cells: Cells) -> tuple[Cells, sparse.csr_array]:
        """Rows that the tests can take; and how they are averaged into these."""
        if self.space.needs_whole_rows:
            return completions(self.columns, cells)
        return cells, sparse.eye_array(len(cells[0]), format="csr")

    def _tables(self, cells: Cells) -> tuple[list[Array], sparse.csr_array]:
        """Each slot's ``(tests, completed rows)`` chances, and the averaging."""
        cells, average = self._completed(cells)
        if (size := sum(len(slot.words) for slot in self.slots) * len(cells[0])) > _MAX_CHANCES:
            raise IntractableModelError(
                f"This space's tests on these rows take {size:,} values, above the limit of "
                f"{_MAX_CHANCES:,}. Use fewer rows, columns or `cuts`, or leave out rows with gaps."
            )
        return [slot.passes(cells, slice(None)) for slot in self.slots], average

    @cached_property
    def _unsure(self) -> tuple[tuple[list[Array], sparse.csr_array], Mask, Indices]:
        """Of the distinct training rows that are not sure: their tables, labels and repeats."""
        rows, which = distinct_rows(np.column_stack([*self.cells, self.labels])[~self._is_sure])
        return self._tables(list(rows.T[:-1])), rows[:, -1] > 0, np.bincount(which)

    def _log_size(self, slot: Slot) -> Array:
        """Each test's part of log(1 / the concept's size), which is the likelihood of an example."""
        if not self.is_strong or slot.share is None:
            return np.zeros(len(slot.words))
        share = np.where(slot.share > 0, slot.share, 1)
        return -np.log(share) - self._log_instances / len(self.slots)

    @cached_property
    def _instances(self) -> tuple[Cells, list[Array]]:
        """Every instance; and which of them each test passes, as bits."""
        sizes = [column.size for column in self.columns]
        if (count := math.prod(sizes) * sum(len(slot.words) for slot in self.slots)) > _MAX_CHANCES:
            raise IntractableModelError(
                f"Strong sampling needs each concept's size, which here takes {count_text(count)} tests of "
                f'instances, above the limit of {_MAX_CHANCES:,}. Use fewer columns, or sampling="weak".'
            )
        cells = list(np.indices(sizes).reshape(len(sizes), -1))
        return cells, self._read(cells)[0]

    @property
    def _n_instance_words(self) -> int:
        return self._instances[1][0].shape[1] if self.is_strong and not self._has_shares else 0

    def _shares(self, choices: Indices) -> Floats:
        """Of the instances, that each concept holds."""
        if self._has_shares:
            passing = np.prod(
                [np.asarray(slot.share)[x] for slot, x in zip(self.slots, choices.T)], axis=0
            )
        else:
            cells, tables = self._instances
            bits = np.bitwise_and.reduce([each[x] for each, x in zip(tables, choices.T)])
            passing = np.bitwise_count(bits).sum(axis=1) / len(cells[0])
        return np.abs(self.space.is_negated - passing) * (choices[:, 0] != EMPTY)

    @property
    def _n_joined(self) -> int:
        """The last slots are walked as one, which makes the innermost loop long."""
        return max(
            1, int((np.cumprod([float(len(x)) for x in self._kept[::-1]]) <= _JOINED_TESTS).sum())
        )

    @property
    def work(self) -> float:
        steps = max(len(self._wanted), 1)
        if not self._walks:
            (_, average), n_nodes = self._unsure[0], len(noises.nodes(self.n_rows, self.noise)[0])
            values = len(self.slots) * (
                steps + self._n_instance_words + average.shape[0]
            ) + n_nodes * (average.shape[1] + 10)
            steps = _STEPS_PER_CHANCE * values
        return math.prod(map(len, self._kept)) * steps

    def candidates(self, *, every: bool = False) -> Iterator[Indices]:
        sizes = [len(x) for x in self._kept]
        if self.space.has_empty_concept or not all(sizes):  # there must be one to find impossible
            yield np.full((1, len(sizes)), EMPTY if self.space.has_empty_concept else 0)
        step = 1 + BLOCK // (
            len(self.slots)
            + len(self._wanted)
            + self._n_instance_words
            + self._unsure[0][1].shape[0]
        )
        for start in range(0, total := math.prod(sizes), step):
            places = np.unravel_index(np.arange(start, min(start + step, total)), sizes)
            yield np.column_stack([kept[x] for kept, x in zip(self._kept, places)])

    def _tests(
        self, *, with_prior: bool, new: list[Array] | None = None, joined: bool = True
    ) -> tuple[walk.Tests, float]:
        """And the log of the factor that was taken out of the weights."""
        logs = [
            (np.log(prior) * with_prior + self._n_drawn * sizes)[kept]
            for prior, sizes, kept in zip(self.priors, self._log_sizes, self._kept)
        ]
        scale = sum(each.max() for each in logs) + (
            math.log1p(-math.exp(self.log_empty)) if with_prior else 0
        )
        passes = self._passes if new is None else list(map(np.hstack, zip(self._passes, new)))
        passes = [each[kept] for each, kept in zip(passes, self._kept)]
        for _ in range(self._n_joined - 1 if joined else 0):
            logs[-2:] = [np.add.outer(*logs[-2:]).ravel()]
            passes[-2:] = [np.vstack([each & passes[-1] for each in passes[-2]])]
        flat, starts = np.concatenate([x - x.max() for x in logs]), np.cumsum([0, *map(len, logs)])
        return walk.Tests(starts, np.vstack(passes), self._wanted, np.exp(flat), flat), scale

    def _empty_score(self, *, with_prior: bool = True) -> float:
        if not self.space.has_empty_concept:
            return -np.inf
        return float(self.log_empty * with_prior + self.log_likelihood[self.labels.sum()])

    def solve(self, *, with_prior: bool = True) -> dict[str, Array]:
        if not self._walks:
            return super().solve(with_prior=with_prior)
        empty, n_positive = self._empty_score(with_prior=with_prior), self.labels.sum()
        by_errors, count = np.full(self.n_rows + 1, -np.inf), np.zeros(self.n_rows + 1, int)
        scores, best = np.zeros(0), np.zeros((0, len(self.slots)), int)
        if self.work:
            tests, scale = self._tests(with_prior=with_prior)
            mass, count, scores, best = walk.tally(tests, self.log_likelihood, N_BEST)
            with np.errstate(divide="ignore"):
                by_errors, scores = np.log(mass) + self.log_likelihood + scale, scores + scale
            places, sizes = (
                best - tests.starts[:-1],
                [len(x) for x in self._kept[-self._n_joined :]],
            )
            places = np.maximum(places, 0).T
            chosen = [*places[:-1], *np.unravel_index(places[-1], sizes)]
            best = np.column_stack([kept[x] for kept, x in zip(self._kept, chosen)])
        by_errors[n_positive] = np.logaddexp(by_errors[n_positive], empty)
        best, scores = ordered(
            np.vstack([best, np.full(len(self.slots), EMPTY)]), np.append(scores, empty)
        )
        evidence = logsumexp(by_errors)
        return {
            "log_evidence": np.array(evidence),
            "best": best,
            "best_scores": scores,
            "version_space_size": count[0] + (self.space.has_empty_concept and not n_positive),
            "noise": np.exp(by_errors - max(evidence, -1e308)) @ self.rates,
        }

    def ranking(
        self, solved: Mapping[str, Array], count: int = N_BEST
    ) -> tuple[Indices, LogValues]:
        """The best hypotheses with their log joints, where a formula stands for all its spellings."""
        if not self.space.is_unordered:
            return super().ranking(solved, count)
        if not self._walks:
            choices = np.unique(self.canonical(super().ranking(solved, count)[0]), axis=0)
            return ordered(choices, self.log_joints(choices))
        tests, scale = self._tests(with_prior=True, joined=False)
        scores, places = formulas.best_formulas(
            tests, self.log_likelihood, min(max(count, N_BEST), self.n_hypotheses)
        )
        return ordered(self._kept[0][places], scores + scale)

    def chance_of_positive(
        self, new: Cells, best: Indices, rule: str
    ) -> tuple[Probabilities, float]:
        if not self._walks:
            return super().chance_of_positive(new, best, rule)
        (top, floor), (new, average) = self._top_and_floor(best, rule), self._completed(new)
        n_new, rate = len(new[0]), self.rates[self.labels.sum()]
        empty = self._empty_score(with_prior=rule != "ml")
        weight = math.exp(empty - top) if empty >= floor else 0.0
        votes, contrast, noise, total = np.zeros(n_new), 0.0, weight * rate, weight
        if self.work:
            passes, is_unsure = self._read(new)
            tests, scale = self._tests(with_prior=rule != "ml", new=passes)
            gain = np.exp(np.minimum(self.log_likelihood + scale - top, 700))
            gains = (
                np.column_stack([1 - 2 * self.rates, self.rates, np.ones(len(gain))])
                * gain[:, None]
            )
            n_parts = 1 + int(is_unsure.sum()) * len(tests.weight) // (8 * BLOCK)
            for number, rows in enumerate(np.array_split(np.flatnonzero(is_unsure), n_parts)):
                chances = self._joined_chances([x[rows] for x in new])
                sure, unsure, sums = walk.vote(
                    tests, self.log_likelihood, floor - scale, gains, chances
                )
                votes = votes if number else sure[:n_new]
                votes[rows] = unsure
            contrast, noise, total = sums[0], noise + sums[1], total + sums[2]
        votes = contrast - votes if self.space.is_negated else votes
        return np.clip((noise + votes) @ average / total, 0, 1), noise / total

    def at_levels(self, levels: Floats, solved: Mapping[str, Array]) -> Indices:
        if not (self._walks and self.work):
            return super().at_levels(levels, solved)
        tests, scale = self._tests(with_prior=True, joined=False)
        gains = np.exp(np.minimum(self.log_likelihood + scale - solved["log_evidence"], 700))
        places = walk.at_levels(tests, gains, levels) - tests.starts[:-1]
        found = np.column_stack([kept[np.maximum(x, 0)] for kept, x in zip(self._kept, places.T)])
        # The rest of the mass is the empty concept's, or else rounding.
        found[places[:, 0] < 0] = EMPTY if self._empty_score() > -np.inf else solved["best"][0]
        return found

    def _joined_chances(self, cells: Cells) -> Floats:
        """In the order of ``_tests``."""
        if not len(cells[0]):
            return np.zeros((0, 0))
        found = [
            1.0 * slot.passes(cells, slice(None))[kept]
            for slot, kept in zip(self.slots, self._kept)
        ]
        for _ in range(self._n_joined - 1):
            found[-2:] = [np.vstack([each * found[-1] for each in found[-2]])]
        return np.ascontiguousarray(np.vstack(found))

    def passes(self, place: int, test: int) -> Mask:
        """Which of the sure training rows pass one test of a slot."""
        packed_rows = self._passes[place][test].view(np.uint8)
        return np.unpackbits(packed_rows, count=len(self.sure_labels), bitorder="little") > 0

    def row_passes(self, place: int, row: int) -> Mask:
        """Which of a slot's tests one sure training row passes."""
        return self._passes[place][:, row // 64] >> np.uint64(row % 64) & np.uint64(1) > 0

    def tests_passing(self, place: int, rows: Mask) -> Indices:
        wanted = pack(rows[None])[0]
        return np.flatnonzero((self._passes[place] & wanted == wanted).all(axis=1))

    def _chances(self, choices: Indices, tables: list[Array], average: sparse.csr_array) -> Floats:
        holds = np.ones((len(choices), average.shape[0]))
        for table, tests in zip(tables, choices.T):
            holds *= table[tests]
        return np.minimum(
            np.abs(self.space.is_negated - holds) * (choices[:, :1] != EMPTY) @ average, 1
        )

    def chances(self, choices: Indices, cells: Cells) -> Floats:
        """That each of some hypotheses calls each row positive."""
        return self._chances(choices, *self._tables(cells))

    def votes(self, choices: Indices, weights: Floats, new: Cells) -> Floats:
        found, step = [], 1 + BLOCK // sum(len(slot.words) for slot in self.slots)
        for start in range(0, len(new[0]), step):
            tables, average = self._tables([x[start : start + step] for x in new])
            parts = np.array_split(
                np.arange(len(choices)), 1 + len(choices) * average.shape[0] // BLOCK
            )
            found.append(
                sum(weights[x] @ self._chances(choices[x], tables, average) for x in parts)
            )
        return np.concatenate(found)

    def fit_of(self, choices: Indices) -> Fit:
        passing = np.bitwise_and.reduce([each[x] for each, x in zip(self._passes, choices.T)])
        wrong, positives = passing ^ self._wanted, pack(self.sure_labels[None])
        errors = np.column_stack(
            [np.bitwise_count(wrong & x).sum(axis=1, dtype=int) for x in (~positives, positives)]
        )
        totals = np.bincount(self.sure_labels, minlength=2)
        errors[choices[:, 0] == EMPTY] = 0, totals[1]
        if self._is_sure.all() and not self.is_strong:
            return Fit(self.log_likelihood[count := errors.sum(axis=1)], self.rates[count], count)
        tables, labels, repeats = self._unsure
        right = np.abs(~labels - self._chances(choices, *tables))
        found = noises.Agreement(errors, totals, right, labels, repeats)
        logs, rates = noises.by_chances(
            found, self.noise, self._shares(choices) if self.is_strong else None
        )
        return Fit(
            logs - self._n_drawn * self._log_instances,
            rates,
            errors.sum(axis=1) + (right < 1e-12) @ repeats,
        )

    def log_priors_of_spellings(self, choices: Indices) -> LogValues:
        logs = sum(np.log(each[x]) for each, x in zip(self.priors, choices.T))
        logs += math.log1p(-math.exp(self.log_empty))
        return np.where(choices[:, 0] == EMPTY, self.log_empty, logs)

    def canonical(self, choices: Indices) -> Indices:
        unused = len(self.priors[0]) - 1
        return formulas.canonical(choices, unused) if self.space.is_unordered else choices

    def log_priors(self, choices: Indices) -> LogValues:
        """Of canonical choices, each with all that spell the same rule."""
        logs, weights = self.log_priors_of_spellings(choices), self.priors[0] / self.priors[0][-1]
        for place, choice in enumerate(choices if self.space.is_unordered else ()):
            logs[place] += formulas.log_spellings(
                weights[choice[choice < len(weights) - 1]], len(choice)
            )
        return logs

    def rule(self, choice: Any) -> str:
        return self.space.words(self.slots, choice)

    def variable(self, place: int) -> str:
        return f"{self.slots[place].name}_test_{place + 1}".replace("/", "_").replace(":", "_")

    def model(self) -> pm.Model:
        tables, average = self._tables(self.cells)
        with pm.Model(model=None) as model:
            choices = []
            for place, slot in enumerate(self.slots):
                model.add_coord(
                    f"{self.variable(place)}_states", [word or "any" for word in slot.words]
                )
                choices.append(pm.Categorical(self.variable(place), self.priors[place]))
            has_empty = self.space.has_empty_concept
            is_kept = pt.eq(pm.Bernoulli("empty", math.exp(self.log_empty)), 0) if has_empty else 1

            def holds(tables: list[Any]) -> Any:
                passing = math.prod(
                    pt.as_tensor(1.0 * x)[choice] for x, choice in zip(tables, choices)
                )
                return (1 - passing if self.space.is_negated else passing) * is_kept

            says, sizes = holds(tables), None
            if average.shape[0] > self.n_rows:
                says = pt.minimum(
                    pt.zeros(self.n_rows)[average.indices].inc(says * average.data), 1
                )
            if self.is_strong:
                shares = (
                    [x.share for x in self.slots]
                    if self._has_shares
                    else self._tables(self._instances[0])[0]
                )
                sizes = holds(shares).mean(), self._log_instances
            noises.observe_labels(says, self.labels, self.noise, sizes)
        return model
