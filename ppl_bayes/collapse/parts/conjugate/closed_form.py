"""Integrates conjugate groups, by Bayes' rule turned around.

    log of the integral of the terms = terms(x) - log posterior(x),  at any point x

The terms are the model's own and the posterior is the family's, so the two sides agree at two
points only if the family has read the group rightly.

Chib (1995), "Marginal likelihood from the Gibbs output", calls this the basic identity.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.conjugate.rows import NotConjugateError
from ppl_bayes.collapse.parts.part import (
    Draws,
    Given,
    Maxima,
    Maximiser,
    Part,
    Setting,
    Sums,
    adder,
)
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.integrate.scalar_laws import ScalarLaws, joined

_BATCH = 2**22  # values over all the lanes of one batch


class Conjugate(ABC):
    """A posterior in each of some lanes. Points and log densities are ``(sites, lanes)``."""

    @abstractmethod
    def inner_points(self) -> Iterator[Floats]:
        """Two points where the density is positive, the first of them central."""

    @abstractmethod
    def log_pdfs(self, points: Floats) -> LogValues:
        """Shares of the log density, which add up to each group's."""

    @abstractmethod
    def sample(self, lanes: Indices, rng: np.random.Generator) -> Floats:
        """One point for each of these lanes, which may repeat."""

    @abstractmethod
    def moments(self, sums: Sums) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def summands(self, sums: Sums) -> tuple[ScalarLaws, ...] | None: ...

    @abstractmethod
    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        """The mode of the chosen sites' marginal, NaN unless unique; each lane's log density there."""

    @abstractmethod
    def likeliest(self) -> tuple[Floats, Mask]:
        """A point that maximises the likelihood, and for each site whether it is the only one."""


class ClosedForm(Part):
    """``update`` takes the ``(slots, lanes)`` values that the groups are conditioned on.

    For one lane it holds ``size`` values, and takes ``work`` nodes.
    """

    def __init__(
        self,
        setting: Setting,
        name: str,
        groups: list[Group],
        update: Callable[[Floats], Conjugate],
        size: int,
        work: float,
    ) -> None:
        self.groups, self.method, self._update = groups, f"in closed form ({name})", update
        self.sites = np.concatenate([group.sites for group in groups])
        self._setting, self._slots = setting, setting.slots_of(self.scope)
        self._positions = np.concatenate([group.terms for group in groups])
        self._terms = self._program(self._positions)
        numbers = np.arange(len(groups))
        self._by_term = adder(np.repeat(numbers, [len(x.terms) for x in groups]), len(groups))
        self._by_site = adder(np.repeat(numbers, [len(x.sites) for x in groups]), len(groups))
        self._width = max(1, _BATCH // (size + len(self._positions)))
        self.cost = self._terms.cost + work
        self._last: tuple[Floats, Conjugate] | None = None

    def _program(self, positions: Indices) -> Program:
        coordinates, slots = self._setting.coordinates.branch(), [*self._slots, *self.sites]
        terms = self._setting.rewrite(coordinates.density.terms[positions], coordinates.tape)
        return Program(coordinates.tape, terms, slots)

    def _posteriors(self, values: Floats) -> Iterator[tuple[slice, Conjugate]]:
        for start in range(0, values.shape[1], self._width):
            lanes, last = slice(start, start + self._width), self._last  # read once, for threads
            if last is None or not np.array_equal(last[0], values[:, lanes]):
                last = self._last = values[:, lanes], self._update(values[:, lanes])
            yield lanes, last[1]

    def posteriors(self, given: Given) -> Iterator[tuple[slice, Conjugate]]:
        """For a bounded number of lanes at a time."""
        return self._posteriors(given.rows(self._slots))

    def _log_masses(self, values: Floats, posterior: Conjugate) -> LogValues:
        ratios = (
            self._by_term @ self._terms(np.vstack([values, x]))
            - self._by_site @ posterior.log_pdfs(x)
            for x in posterior.inner_points()
        )
        first = next(ratios)
        # Rounding would fail this at far outer values, so a nested model is verified as a whole.
        if not self._setting.is_nested:
            agrees = np.isclose(first, next(ratios), rtol=1e-9, atol=1e-6).all(axis=1)
            if not agrees.all():
                raise NotConjugateError(self.sites[self._by_site.T @ ~agrees > 0])
        return first

    @np.errstate(all="ignore")  # what overflows fails the test of two points
    def log_masses(self, given: Given) -> LogValues:
        values = given.rows(self._slots)
        return np.hstack([self._log_masses(values[:, k], x) for k, x in self._posteriors(values)])

    @np.errstate(all="ignore")
    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        values = distinct = given.rows(self._slots)
        which, points = np.arange(given.n_lanes), np.empty((len(self.sites), given.n_lanes))
        if not self._setting.outer:
            distinct, which = np.unique(values, axis=1, return_inverse=True)
        for lanes, posterior in self._posteriors(distinct):
            takers = np.flatnonzero((which >= lanes.start) & (which < lanes.stop))
            points[:, takers] = posterior.sample(which[takers] - lanes.start, rng)
        return points, lambda: np.concatenate(
            [x.log_pdfs(points[:, lanes]).sum(axis=0) for lanes, x in self._posteriors(values)]
        )

    def moments(self, given: Given, sums: Sums) -> tuple[Floats, Floats]:
        means, variances = zip(*(x.moments(sums[lanes]) for lanes, x in self.posteriors(given)))
        return np.hstack(means), np.hstack(variances)

    def summands(self, given: Given, sums: Sums) -> tuple[ScalarLaws, ...] | None:
        found = [x.summands(sums[lanes]) for lanes, x in self.posteriors(given)]
        return None if None in found else joined(found, 1)

    def maximiser(self, chosen: Mask, terms: Mask | None) -> Maximiser:
        is_chosen = self._by_site @ chosen > 0
        if terms is not None:
            kept = terms[self._positions] & (self._by_term.T @ is_chosen > 0)
            likelihood = self._program(self._positions[kept])

        @np.errstate(all="ignore")
        def maxima(given: Given) -> Maxima:
            values, scores = given.rows(self._slots), np.empty(given.n_lanes)
            points = np.empty((len(self.sites), given.n_lanes))
            for lanes, posterior in self._posteriors(values):
                masses = self._log_masses(values[:, lanes], posterior)
                if terms is None:
                    points[:, lanes], log_pdf = posterior.mode(chosen)
                    total = masses.sum(axis=0)
                    scores[lanes] = total + np.where(total > -np.inf, log_pdf, 0)
                else:
                    best, is_unique = posterior.likeliest()
                    scores[lanes] = likelihood.total(np.vstack([values[:, lanes], best]))
                    scores[lanes] += masses[~is_chosen].sum(axis=0)
                    points[:, lanes] = np.where(is_unique, best, np.nan)
            return Maxima(scores, points.T[..., None])

        return maxima
