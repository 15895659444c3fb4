"""The posterior over a grammar's concepts, summed over all truth tables. A choice is one table.

    P(t | D) = P(t) P(D | t) / P(D)

Mass m that the prior has not reached moves this by at most m max P(D | t) / P(D).
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, Mask, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import STANDARD_ERRORS, ties_for_best
from ppl_bayes.base.workers import in_threads, progress
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.grammar import likelihood
from ppl_bayes.learners.concepts.grammar.likeliest import Likeliest
from ppl_bayes.learners.concepts.grammar.prior import Prior
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.grammar.space import Grammar
from ppl_bayes.learners.concepts.grammar.weights import WeightRule
from ppl_bayes.learners.concepts.problem import MAX_WORK, Fit, Problem

MAX_POINTS = 22  # a new row's table then takes about 1 GB
# The error to aim for, and the most to accept: of the truncation, and of the integral over weights.
_BOUND, _STANDARD_ERROR = (1e-8, 1e-6), (2e-3, 0.02)
_WAY_OUT = 'Use inference="mcmc".'


def _is_enough(bound: float, error: float) -> bool:
    return bound <= max(_BOUND[1], error) and error <= _STANDARD_ERROR[1]


class GrammarProblem(Problem):
    n_hypotheses = 0  # which are never listed

    def __init__(
        self,
        space: Grammar,
        columns: Sequence[Attribute],
        cells: Cells,
        labels: Array,
        noise: float | None,
        is_strong: bool,
    ) -> None:
        super().__init__(columns, cells, labels, noise, is_strong)
        self.productions = Productions(space, columns)
        self.points = likelihood.points_of(self.productions, cells, with_instances=is_strong)
        self.labelled = likelihood.labels_of(self.points, labels, noise, is_strong=is_strong)
        self.n_points = self.points.passes.shape[1]

    def by_row(self) -> Callable[[int], Problem]:
        """The same concepts, given only so many rows. Each reuses the last one's prior if that will do."""
        priors: dict[int, Prior] = {}

        def after(n_rows: int) -> Problem:
            found, labels = copy.copy(self), self.labels[:n_rows]
            cells = [x[:n_rows] for x in self.cells]
            Problem.__init__(found, self.columns, cells, labels, self.noise, self.is_strong)
            found.labelled = likelihood.labels_of(
                self.points, labels, self.noise, is_strong=self.is_strong
            )
            for name in ("prior", "_fits"):
                vars(found).pop(name, None)
            known = priors.get(n_rows) or priors.get(n_rows - 1) or self.prior
            if _is_enough(*found._errors(known)):
                found.prior = known
            priors[n_rows], found._likeliest = found.prior, self._likeliest
            return found

        return after

    @cached_property
    def _first_prior(self) -> Prior:
        tests = self.points.passes @ 2 ** np.arange(self.n_points)
        return Prior(self.productions, tests, WeightRule(self.productions))

    @property
    def work(self) -> float:
        if self.n_points > MAX_POINTS:
            return math.inf
        return self._first_prior.work + 2**self.n_points * likelihood.steps_for(self.labelled) / 3

    @property
    def work_by_row(self) -> float:
        return 2**self.n_points * likelihood.steps_for(self.labelled) * self.n_rows

    def require_exact(self) -> None:
        if self.work > MAX_WORK:
            counted = "instances" if self.is_strong else "rows"
            raise IntractableModelError(
                f"There are {self.n_points:,} distinct {counted}, counting each way to fill in a gap. Up to "
                f"{MAX_POINTS} are summed exactly, and fewer if the grammar needs many sweeps. {_WAY_OUT}"
            )

    def fit_of_tables(self, tables: Array) -> Fit:
        logs, rates, errors = likelihood.fits(tables, self.labelled)
        return Fit(logs - self._n_drawn * self._log_instances, rates, errors)

    @cached_property
    def _fits(self) -> Fit:
        return self.fit_of_tables(np.arange(2**self.n_points, dtype=np.uint64)[:, None])

    def _possible(self, prior: Prior) -> Mask:
        """A table with no mass yet is looked into only if it could be the ML rule or fit every row."""
        logs, _, errors = self._fits
        has_mass = prior.solved[0] > 0
        return (
            has_mass
            if has_mass[ties_for_best(logs) | (errors == 0)].all()
            else self._first_prior.possible
        )

    def _gains(self, prior: Prior) -> Floats:
        """Each table's likelihood, over that of the best which some formula has."""
        logs = np.where(self._possible(prior), self._fits.log_likelihoods, -np.inf)
        return np.exp(logs - max(logs.max(), -1e308))

    def _errors(self, prior: Prior) -> tuple[float, float]:
        """Relative to the evidence: the bound, and the tables' summed standard errors."""
        (masses, errors, missing), gains = prior.solved, self._gains(prior)
        evidence = max(float(masses @ gains), 1e-300)
        return missing * gains.max() / evidence, float(errors @ gains) / evidence

    @cached_property
    def prior(self) -> Prior:
        """Solved closely enough for these labels."""
        prior = self._first_prior
        while True:
            bound, error = self._errors(prior)
            is_enough = _is_enough(bound, error)
            aim, missing = max(_BOUND[0], error / 100), prior.solved[2]
            room = MAX_WORK / (10 if is_enough else 3)
            if bound > aim and prior.rounding < missing / 2 <= prior.tolerance:
                finer = replace(prior, tolerance=max(missing * aim / bound / 2, prior.rounding))
                if finer.work > 3 * room:
                    break
                prior = finer
            elif error > _STANDARD_ERROR[0] and prior.rule.can_grow and 2 * prior.work <= room:
                prior = prior.refined(self._gains(prior))
            else:
                break
        if not is_enough:
            raise IntractableModelError(
                f"The sum's error would be {min(bound + error, 1):.1g} of the evidence: the formulas are "
                f"very long, or those that fit the rows very improbable. Allow more noise. {_WAY_OUT}"
            )
        return prior

    @cached_property
    def _likeliest(self) -> Likeliest:
        return Likeliest(self.productions, self._first_prior.tests)

    def solve(self, *, with_prior: bool = True) -> dict[str, Array]:
        self.require_exact()
        return super().solve(with_prior=with_prior) | {
            "error": np.array(sum(self._errors(self.prior)))
        }

    def describe(self, error: float, *, is_sampled: bool) -> list[str]:
        grammar, counted = self.productions.grammar, "instances" if self.is_strong else "rows"
        if is_sampled:
            accuracy = f"Formulas are sampled. A prediction's standard error is up to {error:.1g}."
        elif grammar.concentration is not None:
            accuracy = f"The integral over the weights is an estimate, with a standard error of {error:.1g}."
        else:
            accuracy = (
                f"Formulas that the sum has not reached move a probability by at most {error:.0e}."
            )
        return [
            f"Hypotheses: formulas from the grammar of {next(iter(grammar.rules))}. Those that agree on all "
            f"{self.n_points:,} distinct {counted} are one concept, shown by the likeliest.",
            accuracy,
        ]

    def candidates(self, *, every: bool = False) -> Iterator[Indices]:
        yield np.flatnonzero(self._possible(self.prior))[:, None]

    def fit_of(self, choices: Indices) -> Fit:
        return Fit(*(each[choices[:, 0]] for each in self._fits))

    @np.errstate(divide="ignore")
    def log_priors_of_spellings(self, choices: Indices) -> LogValues:
        return np.log(self.prior.solved[0][choices[:, 0]])

    def rule(self, choice: Any) -> str:
        return self.productions.words(self._likeliest.find(int(choice[0])).derivation)

    def chance_of_positive(
        self, new: Cells, best: Indices, rule: str, *, n_jobs: int = 1, progressbar: bool = False
    ) -> tuple[Probabilities, float]:
        """Under the MAP and ML rules, a concept answers by its likeliest formulas."""
        points, (masses, errors, _) = likelihood.points_of(self.productions, new), self.prior.solved
        tables = next(self.candidates())[:, 0]
        logs, rates, _ = self.fit_of(tables[:, None])
        if rule == "optimal":
            gains = np.zeros((2, len(masses)))
            gains[:, tables] = np.exp(logs - logs.max()) * [np.ones(len(rates)), rates]
            chances = self._averaged(points.passes, gains, n_jobs, progressbar)
            return np.clip(points.rows @ chances, 0, 1), float(
                gains[1] @ masses / (gains[0] @ masses)
            )
        margin = 0.0
        if rule == "map":
            logs = logs + self.log_priors_of_spellings(tables[:, None])
            margin = _BOUND[0] + STANDARD_ERRORS * math.sqrt(2) * errors[best[0]] / masses[best[0]]
        tied = np.flatnonzero(ties_for_best(logs, margin))
        answers = sum(
            rates[i] + (1 - 2 * rates[i]) * self._likeliest.find(tables[i], points.passes).holds
            for i in tied
        )
        return points.rows @ (answers / len(tied)), float(rates[tied].mean())

    def _averaged(
        self, passes: Mask, gains: Floats, n_jobs: int, progressbar: bool
    ) -> Probabilities:
        """``gains`` has each table's likelihood, and that times its noise."""
        prior, known = self.prior, {x.tobytes(): i for i, x in enumerate(self.points.passes.T)}
        n_new = sum(x.tobytes() not in known for x in passes.T)
        if n_new > (most := int(10 * MAX_WORK / prior.work)):
            raise IntractableModelError(
                f"Each new row takes a sum over {2 * prior.n_tables:,} truth tables, so up to {most:,} "
                f"distinct ones are predicted in a call, and there are {n_new:,}. Give fewer at a time. "
                + _WAY_OUT
            )

        def chance(row: Mask) -> float:
            if (bit := known.get(row.tobytes())) is None:
                fails, holds = np.split(prior.with_row(row).solved[0], 2)
            else:
                holds = prior.solved[0] * (np.arange(prior.n_tables) >> bit & 1)
                fails = prior.solved[0] - holds
            (no, flipped_no), (yes, flipped_yes) = gains @ fails, gains @ holds
            return float((yes - flipped_yes + flipped_no) / (yes + no))

        found, is_slow = [], n_new * prior.work > MAX_WORK / 100
        with progress("Predicting", passes.shape[1], show=progressbar and is_slow) as advance:
            for each in in_threads(chance, list(passes.T), n_jobs if is_slow else 1):
                found.append(each)
                advance(1)
        return np.array(found)
