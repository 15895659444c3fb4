"""The posterior over a space of slots: its exact solver, and its PyMC model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logsumexp

from ppl_bayes.base.arrays import Array, Indices, LogValues, Mask, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import ROUNDING, tie_margin
from ppl_bayes.base.words import count_text
from ppl_bayes.learners.columns import Cells, Column
from ppl_bayes.learners.concepts import formulas, walk
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts.spaces import EMPTY, Slot, Space
from ppl_bayes.learners.rows import pack

MAX_WORK = 10**10  # hypotheses times words of rows: about half a minute
N_BEST = 100
_JOINED_TESTS = 256
_MAX_BITS = 2**33
_NEGLIGIBLE = 40.0  # all hypotheses this far below the mean weight add up to under 1e-17


def packed(slot: Slot, cells: Cells) -> Array:
    step = max(1, 2**24 // max(len(cells[0]), 1))
    return np.vstack(
        [pack(slot.passes(cells, slice(i, i + step))) for i in range(0, len(slot.words), step)]
    )


class ListedProblem:
    """``labels`` is None where the rows are positive examples, drawn from the concept itself.

    A hypothesis is a *choice* of one test from each slot. It has prior weight 2^-bits if
    ``weighs_bits``, and otherwise 1.
    """

    def __init__(
        self,
        space: Space,
        columns: Sequence[Column],
        cells: Cells,
        labels: Array | None,
        noise: float | None,
        *,
        weighs_bits: bool,
    ) -> None:
        self.space, self.cells, self.noise = space, cells, noise
        self.slots, self.n_rows = space.slots(columns), len(cells[0])
        self.positive_only, self.labels = (
            labels is None,
            np.ones(self.n_rows, bool) if labels is None else labels,
        )
        if (bits := sum(len(slot.words) for slot in self.slots) * self.n_rows) > _MAX_BITS:
            raise IntractableModelError(
                f"This space's tests on all rows take {bits:,} bits, above the limit of {_MAX_BITS:,}. "
                "Use fewer rows, columns or values."
            )
        if self.positive_only and (
            space.is_negated or any(slot.share is None for slot in self.slots)
        ):
            raise ValueError(
                "Every example is positive, and the size principle needs each hypothesis's size: use "
                "conjunctions, ranges, or a list over at most 10^7 hypotheses times instances."
            )
        weights = [2.0 ** (-slot.bits * weighs_bits) for slot in self.slots]
        self.priors = [each / each.sum() for each in weights]
        log_total = sum(math.log(each.sum()) for each in weights)
        self.log_empty = -np.logaddexp(0, log_total) if space.has_empty_concept else -np.inf
        self.n_hypotheses = math.prod(map(len, weights)) + space.has_empty_concept
        self.log_likelihood, self.rates = noises.by_errors(self.n_rows, noise)
        self._wanted = pack((self.labels != space.is_negated)[None])[0]
        self._passes = [packed(slot, cells) for slot in self.slots]
        self._log_instances = self.positive_only * sum(math.log(x.size) for x in columns)
        self._log_sizes = [self._log_size(slot) for slot in self.slots]
        # Without noise, a test that fails a row which must pass is out, whatever else is chosen.
        required = (self.labels != space.is_negated) & (noise == 0)
        self._kept = [self.tests_passing(place, required) for place in range(len(self.slots))]

    def _log_size(self, slot: Slot) -> Array:
        """Each test's part of log(1 / the concept's size), which is the likelihood of an example."""
        if not self.positive_only or slot.share is None:
            return np.zeros(len(slot.words))
        share = np.where(slot.share > 0, slot.share, 1)
        return -np.log(share) - self._log_instances / len(self.slots)

    @property
    def _n_joined(self) -> int:
        """The last slots are walked as one, which makes the innermost loop long."""
        return max(
            1, int((np.cumprod([float(len(x)) for x in self._kept[::-1]]) <= _JOINED_TESTS).sum())
        )

    @property
    def work(self) -> int:
        return math.prod(map(len, self._kept)) * max(len(self._wanted), 1)

    def require_exact(self) -> None:
        if self.work > MAX_WORK:
            raise IntractableModelError(
                f"The space has {count_text(self.n_hypotheses)} hypotheses, and scoring them takes "
                f"{count_text(self.work)} steps, above the limit of {MAX_WORK:,}. Use fewer columns, "
                'noise=0, or inference="mcmc".'
            )

    def _tests(
        self, *, with_prior: bool, new: Cells | None = None, joined: bool = True
    ) -> tuple[walk.Tests, float]:
        """And the log of the factor that was taken out of the weights."""
        logs = [
            (np.log(prior) * with_prior + self.n_rows * sizes)[kept]
            for prior, sizes, kept in zip(self.priors, self._log_sizes, self._kept)
        ]
        scale = sum(each.max() for each in logs) + (
            math.log1p(-math.exp(self.log_empty)) if with_prior else 0
        )
        passes = (
            self._passes
            if new is None
            else [np.hstack([x, packed(s, new)]) for x, s in zip(self._passes, self.slots)]
        )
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
        scores, best = np.append(scores, empty), np.vstack([best, np.full(len(self.slots), EMPTY)])
        order = np.lexsort((*best.T[::-1], -scores.round(10)))[: (scores > -np.inf).sum()]
        evidence = logsumexp(by_errors)
        return {
            "log_evidence": np.array(evidence),
            "best": best[order],
            "best_scores": scores[order],
            "version_space_size": count[0] + (self.space.has_empty_concept and not n_positive),
            "noise": np.exp(by_errors - max(evidence, -1e308)) @ self.rates,
        }

    def ranking(self, solved: Mapping[str, Array]) -> tuple[Indices, LogValues]:
        """The best hypotheses with their log joints, where a formula stands for all its spellings."""
        if not self.space.is_unordered:
            return solved["best"], solved["best_scores"]
        tests, scale = self._tests(with_prior=True, joined=False)
        scores, places = formulas.best_formulas(tests, self.log_likelihood, N_BEST)
        order = np.lexsort((*places.T[::-1], -scores.round(10)))[: (scores > -np.inf).sum()]
        return self._kept[0][places[order]], scores[order] + scale

    def chance_of_positive(
        self, new: Cells, best: Indices, rule: str
    ) -> tuple[Probabilities, float]:
        """Averaged over the posterior, or equally over the hypotheses that tie for MAP or ML; and
        the noise rate to expect. ``best`` is a MAP hypothesis.
        """
        with_prior = rule != "ml"
        best = best if with_prior else self.solve(with_prior=False)["best"][0]
        top = float(self.scores(best[None], with_prior=with_prior)[0])
        floor = top - tie_margin(top, ROUNDING * self.n_rows * self._log_instances)
        if rule == "optimal":
            floor = top - _NEGLIGIBLE - math.log(self.n_hypotheses)
        n_new, rate = len(new[0]), self.rates[self.labels.sum()]
        empty = self._empty_score(with_prior=with_prior)
        weight = math.exp(empty - top) if empty >= floor else 0.0
        votes, contrast, noise, total = np.zeros(n_new), 0.0, weight * rate, weight
        if self.work:
            tests, scale = self._tests(with_prior=with_prior, new=new)
            gain = np.exp(np.minimum(self.log_likelihood + scale - top, 700))
            gains = (
                np.column_stack([1 - 2 * self.rates, self.rates, np.ones(len(gain))])
                * gain[:, None]
            )
            votes, (contrast, more_noise, more) = walk.vote(
                tests, self.log_likelihood, floor - scale, gains
            )
            noise, total = noise + more_noise, total + more
        votes = contrast - votes[:n_new] if self.space.is_negated else votes[:n_new]
        return np.clip((noise + votes) / total, 0, 1), noise / total

    def passes(self, place: int, test: int) -> Mask:
        """Which training rows pass one test of a slot."""
        packed_rows = self._passes[place][test].view(np.uint8)
        return np.unpackbits(packed_rows, count=self.n_rows, bitorder="little") > 0

    def row_passes(self, place: int, row: int) -> Mask:
        """Which of a slot's tests one training row passes."""
        return self._passes[place][:, row // 64] >> np.uint64(row % 64) & np.uint64(1) > 0

    def tests_passing(self, place: int, rows: Mask) -> Indices:
        wanted = pack(rows[None])[0]
        return np.flatnonzero((self._passes[place] & wanted == wanted).all(axis=1))

    def says(self, choices: Array, cells: Cells) -> Array:
        """What each of some hypotheses says of each row."""
        passing = np.bitwise_and.reduce(
            [packed(slot, cells)[x] for slot, x in zip(self.slots, choices.T)]
        )
        holds = (
            np.unpackbits(passing.view(np.uint8), axis=1, count=len(cells[0]), bitorder="little")
            > 0
        )
        return (holds != self.space.is_negated) & (choices[:, :1] != EMPTY)

    def errors(self, choices: Indices) -> Indices:
        return (self.says(choices, self.cells) != self.labels).sum(axis=1)

    def log_likelihoods(self, choices: Indices) -> LogValues:
        sizes = sum(each[x] for each, x in zip(self._log_sizes, choices.T))
        return self.log_likelihood[self.errors(choices)] + self.n_rows * sizes * (
            choices[:, 0] != EMPTY
        )

    def _log_priors_of_spellings(self, choices: Indices) -> LogValues:
        logs = sum(np.log(each[x]) for each, x in zip(self.priors, choices.T))
        logs += math.log1p(-math.exp(self.log_empty))
        return np.where(choices[:, 0] == EMPTY, self.log_empty, logs)

    def scores(self, choices: Indices, *, with_prior: bool) -> LogValues:
        """What the MAP or the ML rule ranks by."""
        return self.log_likelihoods(choices) + with_prior * self._log_priors_of_spellings(choices)

    def canonical(self, choices: Indices) -> Indices:
        unused = len(self.priors[0]) - 1
        return formulas.canonical(choices, unused) if self.space.is_unordered else choices

    def log_priors(self, choices: Indices) -> LogValues:
        """Of canonical choices, each with all that spell the same rule."""
        logs, weights = self._log_priors_of_spellings(choices), self.priors[0] / self.priors[0][-1]
        for place, choice in enumerate(choices if self.space.is_unordered else ()):
            logs[place] += formulas.log_spellings(
                weights[choice[choice < len(weights) - 1]], len(choice)
            )
        return logs

    def log_joints(self, choices: Indices) -> LogValues:
        return self.log_priors(choices) + self.log_likelihoods(choices)

    def rule(self, choice: Any) -> str:
        return self.space.words(self.slots, choice)

    def variable(self, place: int) -> str:
        return f"{self.slots[place].name}_test_{place + 1}".replace("/", "_").replace(":", "_")

    def model(self) -> pm.Model:
        with pm.Model(model=None) as model:
            holds, log_chance = pt.ones(self.n_rows, bool), pt.zeros((), "float64")
            for place, slot in enumerate(self.slots):
                model.add_coord(
                    f"{self.variable(place)}_states", [word or "any" for word in slot.words]
                )
                choice = pm.Categorical(self.variable(place), self.priors[place])
                holds &= pt.as_tensor(slot.passes(self.cells, slice(None)))[choice]
                log_chance += pt.as_tensor(self._log_sizes[place])[choice]
            says = ~holds if self.space.is_negated else holds
            if self.space.has_empty_concept:
                says &= pt.eq(pm.Bernoulli("empty", math.exp(self.log_empty)), 0)
            if self.positive_only:
                chance = pt.exp(pt.minimum(log_chance, 0))  # rounding can put it above 1
                pm.Bernoulli("drawn", pt.switch(says, chance, 0), observed=self.labels.astype(int))
            else:
                noises.observe_labels(says, self.labels, self.noise)
        return model
