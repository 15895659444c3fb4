"""Integrates Gaussian groups out by sparse least squares.

With the terms -|A x + b|^2 / 2, where A and b depend on the outer values, and A = QR,

    log integral = -min |A x + b|^2 / 2 - sum log R_jj + d log(2 pi) / 2
    x ~ Normal(argmin, inverse of R'R)

Rue and Held (2005), "Gaussian Markov Random Fields", chapter 2.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.least_squares import Factors, NormalEquations, System, solver_for
from ppl_bayes.collapse.parts.linear_maps import LinearMap, gaussian_terms
from ppl_bayes.collapse.parts.part import (
    GAUSSIAN_ALGEBRA,
    Draws,
    Given,
    Maxima,
    Maximiser,
    Part,
    Setting,
    Sums,
    adder,
)
from ppl_bayes.graph.expressions.linear_forms import AffineForms
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.quadratic_forms import split_squares
from ppl_bayes.graph.expressions.squares import Squares, compressed
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.integrate.scalar_laws import Normals, ScalarLaws


class GaussianPart(Part):
    """Of all the groups' terms, or of the ``kept`` ones among the density's.

    ``variables`` are those of the linear map in the order of elimination, which is that of R's columns.
    """

    method = GAUSSIAN_ALGEBRA

    def __init__(self, setting: Setting, groups: list[Group], kept: Mask | None = None) -> None:
        self.groups, self._setting, tape = groups, setting, setting.coordinates.tape
        self._map = LinearMap(setting.coordinates, groups)
        self.sites, slots_of_groups = self._map.sites, self._map.slots
        self._natural = Program(tape, setting.rewrite(self._map.natural))
        self._log_stretch = Program(tape, stretch := setting.rewrite(self._map.log_jacobian))
        own = np.concatenate(gaussian_terms(setting.density, groups))
        terms = setting.density.terms[own if kept is None else own[kept[own]]]
        terms, sites = setting.rewrite(self.rewrite(tape, terms)), np.concatenate(slots_of_groups)
        split = split_squares(tape, terms, sites)
        squares = compressed(tape, split.squares)
        residuals = tape.apply(Op.DIV, squares.arguments, squares.divisors)
        forms = AffineForms.of(tape, residuals, sites)
        by_slot = np.argsort(sites)
        columns = by_slot[np.searchsorted(sites[by_slot], forms.slots)]
        # A square that compression has left with no site is a term like any other.
        is_free = np.bincount(forms.rows, forms.slots >= 0, forms.n_rows) == 0
        left = Squares(
            squares.weights[is_free], squares.arguments[is_free], squares.divisors[is_free]
        )
        self._rest = np.append(split.free_terms, left.terms(tape))
        self.free_terms = np.append(self._rest, stretch)
        is_kept = ~is_free[forms.rows]
        coefficients, sources = np.unique(forms.coefficients[is_kept], return_inverse=True)
        self._coefficients = Program(tape, coefficients)
        self._system = system = System(
            np.cumsum(~is_free)[forms.rows[is_kept]] - 1,
            np.where(forms.slots < 0, len(sites), columns)[is_kept],
            sources,
            (forms.scales * np.sqrt(-2 * squares.weights)[forms.rows])[is_kept],
            np.repeat(np.arange(len(groups)), [len(each) for each in slots_of_groups]),
        )
        self._solver = solver_for(system)
        self._order, self._group_of = sites[self._solver.order], system.groups[self._solver.order]
        self.is_dense = isinstance(self._solver, NormalEquations)
        self._to_groups = adder(self._group_of, len(groups))
        self.cost = self._coefficients.cost + self._solver.cost

    @property
    def variables(self) -> Indices:
        return self._order

    def rewrite(self, tape: Tape, nodes: NodeIds) -> NodeIds:
        return self._map.rewrite(tape, nodes)

    @cached_property
    def _users(self) -> csr_array:
        """For each group, the coefficients that it has."""
        system = self._system
        owners = system.groups[np.minimum.reduceat(system.columns, system.starts[:-1])][system.rows]
        return csr_array(
            (np.ones(len(owners)), (owners, system.sources)),
            (len(self.groups), len(self._coefficients.outputs)),
        )

    def _factors(self, given: Given) -> Iterator[tuple[slice, Factors]]:
        """For a few lanes at a time. A group's sum of squares is NaN if a coefficient is invalid."""
        values, start = given.run(self._coefficients), 0
        is_valid = np.abs(values) < 1e150  # beyond which a square overflows
        for found in self._solver.factors(np.where(is_valid, values, 0)):
            lanes = slice(start, start := start + found.pivots.shape[1])
            if not is_valid[:, lanes].all():
                found.squares[self._users @ ~is_valid[:, lanes] > 0] = np.nan
            yield lanes, found

    def log_masses(self, given: Given) -> LogValues:
        return np.hstack(
            [-x.squares / 2 - self._to_groups @ _log_pivots(x) for _, x in self._factors(given)]
        )

    def maximiser(self, chosen: Mask, terms: Mask | None) -> Maximiser | None:
        if not chosen.all():
            return None
        setting = replace(self._setting, coordinates=self._setting.coordinates.branch())
        part = self if terms is None else GaussianPart(setting, self.groups, terms)
        rest = Program(setting.coordinates.tape, part._rest)

        def maxima(given: Given) -> Maxima:
            found = [(-x.squares.sum(axis=0) / 2, _means(x)) for _, x in part._factors(given)]
            scores, means = (np.hstack(each) for each in zip(*found))
            points = given.plus(part.variables, means).run(part._natural)
            if terms is not None and len(part._undetermined(given)):
                points[:] = np.nan
            return Maxima(scores + rest.total(given.rows(rest.slots)), points.T[..., None])

        return maxima

    def _require_digits(self, given: Given) -> None:
        if self.is_dense and len(loose := self._undetermined(given)):
            raise IntractableModelError(
                f"Some of {self._setting.density.names(loose)} are so nearly collinear that rounding "
                "would spoil the answer, if there is one. Centre the predictors, or narrow their priors."
            )

    def require_proper(self, given: Given) -> None:
        self._require_digits(given)
        if len(loose := self._undetermined(given)):
            raise IntractableModelError(
                f"The posterior of {self._setting.density.names(loose)} is improper: the data do not "
                "determine every variable that has a flat prior. Use proper priors."
            )

    def _undetermined(self, given: Given) -> Indices:
        """The sites of the groups that, in the first lane, the terms leave free in some direction."""
        found = next(self._factors(given[:1]))[1]
        loose = self._group_of[~(found.pivots[:, 0] > self._solver.least_pivot * found.lengths())]
        return np.array(
            [site for number in np.unique(loose) for site in self.groups[number].sites], int
        )

    def moments(self, given: Given, sums: Sums) -> tuple[Floats, Floats]:
        means, variances = np.empty((2, sums.count, given.n_lanes))
        for lanes, found in self._factors(given):
            means[:, lanes] = sums.add(sums.slopes[:, lanes] * _means(found)[sums.places])
            variances[:, lanes] = found.variances(sums[lanes])
        return means, variances

    def summands(self, given: Given, sums: Sums) -> tuple[ScalarLaws, ...]:
        return (Normals(*self.moments(given, sums)),)

    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        noise = rng.standard_normal((len(self._order), given.n_lanes))
        points, log_pdf = np.empty(noise.shape), -(noise**2).sum(axis=0) / 2
        for lanes, found in self._factors(given):
            points[:, lanes] = found.solve(np.ascontiguousarray(noise[:, lanes]))
            log_pdf[lanes] += _log_pivots(found).sum(axis=0)
        self._require_digits(given)
        natural = given.plus(self._order, points).run(self._natural)
        return natural, lambda: log_pdf - given.run(self._log_stretch).sum(axis=0)


def _log_pivots(factors: Factors) -> LogValues:
    return np.log(factors.pivots / np.sqrt(2 * np.pi))


def _means(factors: Factors) -> Floats:
    return factors.solve(np.zeros(factors.pivots.shape))
