"""Integrates Gaussian groups out by sparse least squares.

With the terms -|A x + b|^2 / 2, where A and b depend on the outer values, and A = QR,

    log integral = -min |A x + b|^2 / 2 - sum log R_jj + d log(2 pi) / 2
    x ~ Normal(argmin, inverse of R'R)

Rue and Held (2005), "Gaussian Markov Random Fields", chapter 2.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.discrete.ordering import plan
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts import sparse_qr
from ppl_bayes.collapse.parts.linear_maps import LinearMap, gaussian_terms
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
from ppl_bayes.graph.expressions.linear_forms import AffineForms
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.quadratic_forms import split_squares
from ppl_bayes.graph.expressions.squares import Squares, compressed
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.integrate.scalar_laws import Normals, ScalarLaws

_CACHED_ENTRIES, _LEAST_LANES, _MOST_LANES = 2**17, 16, 512  # of one factorisation
_SINGULAR = 1e-13  # a pivot this small beside its column is zero but for rounding
_UNLIMITED = Limits(2**62, 1, False)


class GaussianPart(Part):
    """Of all the groups' terms, or of the ``kept`` ones among the density's.

    ``variables`` are those of the linear map in the order of elimination, which is that of R's columns.
    """

    method = "by Gaussian algebra"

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
        starts = np.searchsorted(forms.rows, np.arange(forms.n_rows + 1))
        slots = forms.slots.tolist()
        used = {tuple(sorted({*slots[a:b]} - {-1})) for a, b in pairwise(starts)}
        order = plan(list(used), dict.fromkeys(sites.tolist(), 1), _UNLIMITED)
        self._order = np.array([site for site, _ in order])
        column_of = {site: place for place, (site, _) in enumerate(order)} | {-1: len(order)}
        stored = [sorted(column_of[x] for x in (site, *later, -1)) for site, later in order]
        self._pattern = sparse_qr.Pattern(np.cumsum([0, *map(len, stored)]), np.concatenate(stored))
        group_of = np.repeat(np.arange(len(groups)), [len(each) for each in slots_of_groups])
        self._group_of = np.empty(len(sites), int)
        self._group_of[self.places(sites)] = group_of
        columns = np.array([column_of[slot] for slot in slots], int)
        first = np.full(forms.n_rows, len(order))
        np.minimum.at(first, forms.rows, columns)
        # A square that compression has left with no site is a term like any other.
        is_free = first == len(order)
        left = Squares(
            squares.weights[is_free], squares.arguments[is_free], squares.divisors[is_free]
        )
        self._rest = np.append(split.free_terms, left.terms(tape))
        self.free_terms = np.append(self._rest, stretch)
        rows = np.flatnonzero(~is_free)[np.argsort(first[~is_free], kind="stable")]
        entries = np.concatenate(
            [rows[:0], *(np.arange(starts[row], starts[row + 1]) for row in rows)]
        )
        coefficients, sources = np.unique(forms.coefficients[entries], return_inverse=True)
        self._coefficients = Program(tape, coefficients)
        self._rows = sparse_qr.Entries(
            np.append(0, np.cumsum(np.diff(starts)[rows])),
            columns[entries],
            sources,
            (forms.scales * np.sqrt(-2 * squares.weights)[forms.rows])[entries],
            first[rows],
            self._group_of[first[rows]],
        )
        self._to_groups = adder(self._group_of, len(groups))
        widths = np.diff(self._pattern.starts)
        self.cost = self._coefficients.cost + int(
            (widths[first[rows]] ** 2).sum() // 4 + 8 * len(rows)
        )

    @property
    def variables(self) -> Indices:
        return self._order

    def rewrite(self, tape: Tape, nodes: NodeIds) -> NodeIds:
        return self._map.rewrite(tape, nodes)

    def _factors(self, given: Given) -> Iterator[tuple[slice, Floats, Floats]]:
        """For a few lanes at a time: R, and each group's sum of squares, which is NaN if invalid."""
        values = given.run(self._coefficients)
        is_valid = np.abs(values) < 1e150  # beyond which a square overflows
        values = np.where(is_valid, values, 0)
        touches = None
        if not is_valid.all():
            owners = np.repeat(self._rows.owners, np.diff(self._rows.starts))
            touches = adder(owners, len(self.groups)) @ ~is_valid[self._rows.sources]
        width = int(np.clip(_CACHED_ENTRIES // self._pattern.starts[-1], _LEAST_LANES, _MOST_LANES))
        for start in range(0, given.n_lanes, width):
            lanes = slice(start, start + width)
            part = np.ascontiguousarray(values[:, lanes])
            upper, squares = sparse_qr.factorise(self._pattern, self._rows, part, len(self.groups))
            yield (
                lanes,
                upper,
                squares if touches is None else np.where(touches[:, lanes], np.nan, squares),
            )

    def _log_pivots(self, upper: Floats) -> LogValues:
        return np.log(upper[self._pattern.starts[:-1]] / np.sqrt(2 * np.pi))

    def log_masses(self, given: Given) -> LogValues:
        return np.hstack(
            [-x / 2 - self._to_groups @ self._log_pivots(r) for _, r, x in self._factors(given)]
        )

    def maximiser(self, chosen: Mask, terms: Mask | None) -> Maximiser | None:
        if not chosen.all():
            return None
        setting = replace(self._setting, coordinates=self._setting.coordinates.branch())
        part = self if terms is None else GaussianPart(setting, self.groups, terms)
        rest = Program(setting.coordinates.tape, part._rest)

        def maxima(given: Given) -> Maxima:
            found = [(-x.sum(axis=0) / 2, part._means(r)) for _, r, x in part._factors(given)]
            scores, means = (np.hstack(each) for each in zip(*found))
            points = given.plus(part.variables, means).run(part._natural)
            if terms is not None and len(part._undetermined(given)):
                points[:] = np.nan
            return Maxima(scores + rest.total(given.rows(rest.slots)), points.T[..., None])

        return maxima

    def require_proper(self, given: Given) -> None:
        if len(loose := self._undetermined(given)):
            raise IntractableModelError(
                f"The posterior of {self._setting.density.names(loose)} is improper: the data do not "
                "determine every variable that has a flat prior. Use proper priors."
            )

    def _undetermined(self, given: Given) -> Indices:
        """The sites of the groups that, in the first lane, the terms leave free in some direction."""
        upper, (starts, columns) = next(self._factors(given[:1]))[1][:, 0], self._pattern
        lengths = np.sqrt(np.bincount(columns, upper**2))[:-1]
        loose = self._group_of[upper[starts[:-1]] <= _SINGULAR * lengths]
        return np.array(
            [site for number in np.unique(loose) for site in self.groups[number].sites], int
        )

    def _means(self, upper: Floats) -> Floats:
        return sparse_qr.solve(self._pattern, upper, np.zeros((len(self._order), upper.shape[1])))

    def moments(self, given: Given, sums: Sums) -> tuple[Floats, Floats]:
        means, variances = np.empty((2, sums.count, given.n_lanes))
        for lanes, upper, _ in self._factors(given):
            slopes = np.ascontiguousarray(sums.slopes[:, lanes])
            means[:, lanes] = sums.add(slopes * self._means(upper)[sums.places])
            if len(sums.rows) == sums.count:
                variances[:, lanes] = (
                    slopes**2 * sparse_qr.variances(self._pattern, upper)[sums.places]
                )
            else:
                variances[:, lanes] = sparse_qr.variances_of_sums(
                    self._pattern, upper, sums.starts, sums.places, slopes
                )
        return means, variances

    def summands(self, given: Given, sums: Sums) -> tuple[ScalarLaws, ...]:
        return (Normals(*self.moments(given, sums)),)

    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        noise = rng.standard_normal((len(self._order), given.n_lanes))
        points, log_pdf = np.empty(noise.shape), -(noise**2).sum(axis=0) / 2
        for lanes, upper, _ in self._factors(given):
            own = np.ascontiguousarray(noise[:, lanes])
            points[:, lanes] = sparse_qr.solve(self._pattern, upper, own)
            log_pdf[lanes] += self._log_pivots(upper).sum(axis=0)
        natural = given.plus(self._order, points).run(self._natural)
        return natural, lambda: log_pdf - given.run(self._log_stretch).sum(axis=0)
