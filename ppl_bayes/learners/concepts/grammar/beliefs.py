"""What a grammar has learned: the sum over truth tables, or draws of formulas."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Probabilities
from ppl_bayes.base.ties import STANDARD_ERRORS, sampling_margin, ties_for_best
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.beliefs import ExactRules, SampledConceptBelief
from ppl_bayes.learners.concepts.grammar.likelihood import points_of
from ppl_bayes.learners.concepts.grammar.sampler import Visits, truths
from ppl_bayes.learners.concepts.problem import N_BEST, Fit
from ppl_bayes.learners.rows import pack


class ExactFormulas(ExactRules):
    def vote(self, cells: Cells, rule: str) -> tuple[Probabilities, float]:
        fit = self.fit
        return self.problem.chance_of_positive(
            cells, fit._arrays["best"][0], rule, n_jobs=fit.n_jobs, progressbar=fit.progressbar
        )

    def margin(self, cells: Cells, rule: str, contrast: Floats) -> Floats:
        error = STANDARD_ERRORS * float(self.fit._arrays["error"]) * (rule == "optimal")
        return super().margin(cells, rule, contrast) + error * np.ptp(contrast, axis=1) / 2


class SampledFormulas(SampledConceptBelief):
    """A choice is the number of a concept: all the drawn formulas that have one truth table."""

    def __init__(self, fit: Any) -> None:
        super().__init__(fit)
        drawn = Visits(*(fit._arrays[name] for name in Visits._fields))
        self.productions, self.derivations, self.visits = (
            self.problem.productions,
            drawn.derivations,
            drawn.visits,
        )
        tables = pack(truths(self.productions, self.derivations, self.problem.points.passes))
        tables, self.concepts = np.unique(tables, axis=0, return_inverse=True)
        self.fits = self.problem.fit_of_tables(tables)

    @property
    def rules(self) -> Any:
        return self

    @property
    def _layout(self) -> tuple[int, int]:
        return len(self.visits), self.visits.shape[1]

    @cached_property
    def _log_priors(self) -> LogValues:
        return np.array([self.productions.log_prior(each) for each in self.derivations])

    def _rates(self) -> Floats:
        return self.fits.rates[self.concepts[self.visits.ravel()]]

    def _likeliest(self, concept: int | np.integer) -> Indices:
        return np.flatnonzero(
            ties_for_best(np.where(self.concepts == concept, self._log_priors, -np.inf))
        )

    def rule(self, choice: Any) -> str:
        return self.productions.words(self.derivations[self._likeliest(choice[0])[0]])

    def fit_of(self, choices: Indices) -> Fit:
        return Fit(*(each[choices[:, 0]] for each in self.fits))

    def log_priors(self, choices: Indices) -> LogValues:
        return np.array([logsumexp(self._log_priors[self.concepts == x]) for x in choices[:, 0]])

    def canonical(self, choices: Indices) -> Indices:
        return choices

    def draws(self, count: int, rng: np.random.Generator) -> Indices:
        return self.concepts[rng.choice(self.visits.ravel(), count), None]

    def ranking(self, count: int) -> tuple[Indices, Probabilities]:
        counts = np.bincount(self.concepts[self.visits.ravel()])
        return np.arange(len(counts))[:, None], counts / counts.sum()

    def _under_each(self, formulas: Indices, cells: Cells) -> Probabilities:
        points, rates = (
            points_of(self.productions, cells),
            self.fits.rates[self.concepts[formulas], None],
        )
        holds = truths(self.productions, [self.derivations[x] for x in formulas], points.passes)
        return rates + (1 - 2 * rates) * (holds @ points.rows.T)

    def by_draw(self, cells: Cells) -> Floats:
        return self.by_class(
            self._under_each(np.arange(len(self.concepts)), cells)[self.visits.ravel()]
        )

    def vote(self, cells: Cells, rule: str) -> tuple[Probabilities, float]:
        if rule == "ml":
            tied = np.flatnonzero(ties_for_best(self.fits.log_likelihoods))
        else:
            leaders = np.argsort(-self.ranking(N_BEST)[1], kind="stable")[:N_BEST]
            is_drawn = 1.0 * (self.concepts[self.visits] == leaders[:, None, None])
            gaps = is_drawn[0] - is_drawn
            tied = leaders[gaps.mean(axis=(1, 2)) <= sampling_margin(gaps)]
        chances = [self._under_each(self._likeliest(x), cells).mean(axis=0) for x in tied]
        return np.mean(chances, axis=0), float(self.fits.rates[tied].mean())
