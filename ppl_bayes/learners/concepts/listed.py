"""The posterior over a space of slots: its exact solver, and its PyMC model."""

import math
from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logsumexp

from ppl_bayes.arrays import Array
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.learners.columns import Column
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts import walk
from ppl_bayes.learners.concepts.spaces import Slot, Space
from ppl_bayes.learners.rows import pack
from ppl_bayes.runtime import count_text

MAX_WORK = 10**10  # hypotheses times words of rows: about half a minute
N_BEST = 100
_JOINED_TESTS = 256
_MAX_BITS = 2**33
_NEGLIGIBLE = 40.0  # all hypotheses this far below the mean weight add up to under 1e-17
EMPTY = -1  # in place of a choice, for the empty concept


def packed(slot: Slot, cells: list[Array]) -> Array:
    step = max(1, 2**24 // len(cells[0]))
    return np.vstack(
        [pack(slot.passes(cells, slice(i, i + step))) for i in range(0, len(slot.words), step)]
    )


class ListedProblem:
    """``labels`` is None where the rows are positive examples, drawn from the concept itself."""

    def __init__(
        self,
        space: Space,
        columns: Sequence[Column],
        cells: list[Array],
        labels: Array | None,
        noise: float | None,
        prior: str,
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
        weights = [
            2.0**-slot.bits if prior == "description_length" else np.ones(len(slot.bits))
            for slot in self.slots
        ]
        self.priors = [each / each.sum() for each in weights]
        log_total = sum(math.log(each.sum()) for each in weights)
        self.log_empty = -np.logaddexp(0, log_total) if space.has_empty_concept else -np.inf
        self.n_hypotheses = math.prod(map(len, weights)) + space.has_empty_concept
        self.log_likelihood, self.rates = noises.by_errors(self.n_rows, noise)
        self._wanted = pack((self.labels != space.is_negated)[None])[0]
        self._passes = [packed(slot, cells) for slot in self.slots]
        self._log_sizes = [self._log_size(slot) for slot in self.slots]
        # Without noise, a test that fails a row which must pass is out, whatever else is chosen.
        self._kept = [
            np.flatnonzero((noise != 0) | (x & self._wanted == self._wanted).all(axis=1))
            for x in self._passes
        ]

    def _log_size(self, slot: Slot) -> Array:
        """The size principle's factor for each test: smaller concepts make each example likelier."""
        if not self.positive_only or slot.share is None:
            return np.zeros(len(slot.words))
        share = np.where(slot.share > 0, slot.share, 1)
        return np.log(share.min() / share)

    @property
    def _n_joined(self) -> int:
        """The last slots are walked as one, which makes the innermost loop long."""
        return max(
            1, int((np.cumprod([float(len(x)) for x in self._kept[::-1]]) <= _JOINED_TESTS).sum())
        )

    @property
    def work(self) -> int:
        return math.prod(map(len, self._kept)) * len(self._wanted)

    def require_exact(self) -> None:
        if self.work > MAX_WORK:
            raise IntractableModelError(
                f"The space has {count_text(self.n_hypotheses)} hypotheses, and scoring them takes "
                f"{count_text(self.work)} steps, above the limit of {MAX_WORK:,}. Use fewer columns, "
                'noise=0, or inference="mcmc".'
            )

    def _tests(
        self, *, with_prior: bool, new: list[Array] | None = None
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
        for _ in range(self._n_joined - 1):
            logs[-2:] = [np.add.outer(*logs[-2:]).ravel()]
            passes[-2:] = [(passes[-2][:, None] & passes[-1]).reshape(-1, passes[-1].shape[1])]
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

    def chance_of_positive(self, new: list[Array], solved: dict[str, Array], rule: str) -> Array:
        """Averaged over the posterior, or equally over the hypotheses that tie for MAP or ML."""
        with_prior = rule != "ml"
        top = float((solved if with_prior else self.solve(with_prior=False))["best_scores"][0])
        floor = top - 1e-10 * (1 + abs(top))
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
        return np.clip(
            (noise + (contrast - votes[:n_new] if self.space.is_negated else votes[:n_new]))
            / total,
            0,
            1,
        )

    def says(self, choices: Array, cells: list[Array]) -> Array:
        """What each of some hypotheses says of each row."""
        passing = np.bitwise_and.reduce(
            [packed(slot, cells)[x] for slot, x in zip(self.slots, choices.T)]
        )
        holds = (
            np.unpackbits(passing.view(np.uint8), axis=1, count=len(cells[0]), bitorder="little")
            > 0
        )
        return (holds != self.space.is_negated) & (choices[:, :1] != EMPTY)

    def scores(self, choices: Array, *, with_prior: bool) -> tuple[Array, Array]:
        """Of some hypotheses: the log of prior times likelihood, and the number of errors."""
        errors = (self.says(choices, self.cells) != self.labels).sum(axis=1)
        logs = sum(
            (np.log(p) * with_prior + self.n_rows * s)[x]
            for p, s, x in zip(self.priors, self._log_sizes, choices.T)
        )
        logs += self.log_likelihood[errors] + with_prior * math.log1p(-math.exp(self.log_empty))
        return np.where(
            choices[:, 0] == EMPTY, self._empty_score(with_prior=with_prior), logs
        ), errors

    def rule(self, choice: Array) -> str:
        return (
            "never"
            if choice[0] == EMPTY
            else self.space.rule([s.words[x] for s, x in zip(self.slots, choice)])
        )

    def variable(self, place: int) -> str:
        return f"{self.slots[place].name}_test_{place + 1}".replace("/", "_").replace(":", "_")

    def model(self) -> pm.Model:
        with pm.Model(model=None) as model:
            holds, chance = pt.ones(self.n_rows, bool), pt.ones((), "float64")
            for place, slot in enumerate(self.slots):
                model.add_coord(
                    f"{self.variable(place)}_states", [word or "any" for word in slot.words]
                )
                choice = pm.Categorical(self.variable(place), self.priors[place])
                holds &= pt.as_tensor(slot.passes(self.cells, slice(None)))[choice]
                chance *= pt.as_tensor(np.exp(self._log_sizes[place]))[choice]
            says = ~holds if self.space.is_negated else holds
            if self.space.has_empty_concept:
                says &= pt.eq(pm.Bernoulli("empty", math.exp(self.log_empty)), 0)
            if self.positive_only:
                pm.Bernoulli("drawn", pt.switch(says, chance, 0), observed=self.labels.astype(int))
            else:
                noises.observe_labels(says, self.labels, self.noise)
        return model
