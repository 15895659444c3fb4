"""The posterior over concepts, as a sum over blocks of candidates.

A hypothesis that calls a row positive with chance q gives that label the likelihood e + (1 - 2e) q, where
e is the noise. The chance is 0 or 1, unless the row lacks a value or the hypothesis is itself unsure.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import ROUNDING, tie_margin
from ppl_bayes.base.words import count_text
from ppl_bayes.learners.columns import MISSING, Cells
from ppl_bayes.learners.concepts.attributes import Attribute

MAX_WORK = 10**10  # steps, such as one hypothesis on a word of rows: about half a minute
N_BEST = 100
_SET_UP = 10**5  # a fit's fixed cost, in hypotheses scored
BLOCK = 2**21  # values held at once
_NEGLIGIBLE = 40.0  # all hypotheses this far below the mean weight add up to under 1e-17


class Fit(NamedTuple):
    """Of each of some hypotheses."""

    log_likelihoods: LogValues
    rates: Floats  # the noise to expect
    errors: Indices  # rows that it is sure to get wrong


class Problem(ABC):
    """Under strong sampling, the positive rows are drawn from the concept itself.

    A hypothesis is a *choice*: a row of whole numbers.
    """

    n_hypotheses: int
    _n_spellings = 1  # that are kept for each of the best rules

    def __init__(
        self,
        columns: Sequence[Attribute],
        cells: Cells,
        labels: Array,
        noise: float | None,
        is_strong: bool,
    ) -> None:
        self.columns, self.cells, self.noise, self.n_rows = columns, cells, noise, len(cells[0])
        self.labels, self.is_strong, self._n_drawn = (
            labels,
            is_strong,
            int(labels.sum()) * is_strong,
        )
        # For each example. One that lacks a value may be any of that column's.
        known = [(x[labels] != MISSING).sum() / max(self._n_drawn, 1) for x in cells]
        self._log_instances = is_strong * float(np.log([x.size for x in columns]) @ known)

    @property
    @abstractmethod
    def work(self) -> float: ...

    @abstractmethod
    def candidates(self, *, every: bool = False) -> Iterator[Indices]:
        """Blocks of choices. Unless ``every``, it may omit those that have errors and lie below ``reach``."""

    @abstractmethod
    def fit_of(self, choices: Indices) -> Fit: ...

    @abstractmethod
    def log_priors_of_spellings(self, choices: Indices) -> LogValues: ...

    def votes(self, choices: Indices, weights: Floats, new: Cells) -> Floats:
        """For each row, the weighted sum of the chances that these call it positive."""
        raise NotImplementedError

    @abstractmethod
    def rule(self, choice: Any) -> str: ...

    @property
    def reach(self) -> float:
        """How far below the best score a hypothesis can still matter."""
        return _NEGLIGIBLE + math.log(self.n_hypotheses)

    @property
    def work_by_row(self) -> float:
        """Of one fit after each row."""
        return (self.n_hypotheses + _SET_UP) * self.n_rows * (1 + self.n_rows // 128)

    def require_exact(self) -> None:
        if self.work > MAX_WORK:
            raise IntractableModelError(
                f"The space has {count_text(self.n_hypotheses)} hypotheses, and scoring them takes "
                f"{count_text(int(self.work))} steps, above the limit of {MAX_WORK:,}. Use fewer columns, "
                'noise=0, or inference="mcmc".'
            )

    def scores(self, choices: Indices, *, with_prior: bool) -> LogValues:
        """What the MAP or the ML rule ranks by."""
        return self.fit_of(choices).log_likelihoods + with_prior * self.log_priors_of_spellings(
            choices
        )

    def canonical(self, choices: Indices) -> Indices:
        """Each rule's own spelling."""
        return choices

    def log_priors(self, choices: Indices) -> LogValues:
        return self.log_priors_of_spellings(choices)

    def log_joints(self, choices: Indices) -> LogValues:
        return self.log_priors(choices) + self.fit_of(choices).log_likelihoods

    def ranking(
        self, solved: Mapping[str, Array], count: int = N_BEST
    ) -> tuple[Indices, LogValues]:
        """The best hypotheses with their log joints: at least ``count``, if so many are possible."""
        if count > N_BEST and len(solved["best"]) >= N_BEST:
            solved = self.summed(count, every=True)
        return solved["best"], solved["best_scores"]

    def solve(self, *, with_prior: bool = True) -> dict[str, Array]:
        return self.summed(N_BEST, with_prior=with_prior)

    @np.errstate(divide="ignore")
    def summed(
        self, count: int, *, with_prior: bool = True, every: bool = False
    ) -> dict[str, Array]:
        totals, n_fitting, best, count = (
            [],
            0,
            list[tuple[Indices, LogValues]](),
            count * self._n_spellings,
        )
        for choices in self.candidates(every=every):
            fit = self.fit_of(choices)
            scores = fit.log_likelihoods + (
                self.log_priors_of_spellings(choices) if with_prior else 0
            )
            totals.append([logsumexp(scores), logsumexp(scores + np.log(fit.rates))])
            n_fitting += int((fit.errors == 0).sum())
            choices, scores = map(np.concatenate, zip(*best, (choices, scores)))
            kept = np.argpartition(-scores, min(count, len(scores) - 1))[:count]
            best = [(choices[kept], scores[kept])]
        (evidence, noise), (choices, scores) = logsumexp(totals, axis=0), ordered(*best[0])
        return {
            "log_evidence": np.array(evidence),
            "best": choices,
            "best_scores": scores,
            "version_space_size": np.array(n_fitting),
            "noise": np.exp(noise - max(evidence, -1e308)),
        }

    def at_levels(self, levels: Floats, solved: Mapping[str, Array]) -> Indices:
        """The choices at which the running sum of the posterior passes each of these rising levels."""
        found, total = (
            np.tile(solved["best"][0], (len(levels), 1)),
            0.0,
        )  # for any that rounding leaves
        for choices in self.candidates():
            sums = total + np.cumsum(
                np.exp(self.scores(choices, with_prior=True) - solved["log_evidence"])
            )
            own = slice(*np.searchsorted(levels, [total, total := sums[-1]]))
            found[own] = choices[np.searchsorted(sums, levels[own], "right")]
        return found

    def _top_and_floor(self, best: Indices, rule: str) -> tuple[float, float]:
        """The rule's highest score, and the lowest that it counts."""
        best = best if rule != "ml" else self.solve(with_prior=False)["best"][0]
        top = float(self.scores(best[None], with_prior=rule != "ml")[0])
        margin = tie_margin(top, ROUNDING * self.n_rows * self._log_instances)
        return top, top - (self.reach if rule == "optimal" else margin)

    def chance_of_positive(
        self, new: Cells, best: Indices, rule: str
    ) -> tuple[Probabilities, float]:
        """Averaged over the posterior, or equally over the hypotheses that tie for MAP or ML; and
        the noise rate to expect. ``best`` is a MAP hypothesis.
        """
        top, floor = self._top_and_floor(best, rule)
        votes, noise, total = np.zeros(len(new[0])), 0.0, 0.0
        for choices in self.candidates():
            fit = self.fit_of(choices)
            scores = fit.log_likelihoods + (rule != "ml") * self.log_priors_of_spellings(choices)
            if (kept := scores >= floor).any():
                weights, rates = np.exp(scores[kept] - top), fit.rates[kept]
                votes += self.votes(choices[kept], weights * (1 - 2 * rates), new)
                noise, total = noise + weights @ rates, total + weights.sum()
        return np.clip((noise + votes) / total, 0, 1), noise / total


def ordered(choices: Indices, scores: LogValues) -> tuple[Indices, LogValues]:
    """The possible ones, the best first."""
    order = np.lexsort((*choices.T[::-1], -scores.round(10)))[: (scores > -np.inf).sum()]
    return choices[order], scores[order]
