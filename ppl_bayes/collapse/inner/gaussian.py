"""Groups whose terms are negative squares of forms that are affine in their sites.

With the terms -|A x + b|^2 / 2, where A and b depend on the outer values, and A = QR,

    log integral = -min |A x + b|^2 / 2 - sum log R_jj + d log(2 pi) / 2
    x ~ Normal(argmin, inverse of R'R)

The squares are read from the expression, not from the distributions' names. So centred and offset
effects, random walks, autoregressions and Potentials all go the same way.

Rue and Held (2005), "Gaussian Markov Random Fields", chapter 2.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.collapse.discrete.ordering import plan
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.inner import sparse_qr
from ppl_bayes.collapse.inner.laws import Normals, ScalarLaws
from ppl_bayes.collapse.inner.part import Given, Part, adder
from ppl_bayes.graph.expressions.linear_forms import AffineForms, expand, varying_with
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.squares import Squares, compressed
from ppl_bayes.graph.expressions.structure import degrees
from ppl_bayes.graph.expressions.tape import Tape

_CACHED_ENTRIES, _LEAST_LANES, _MOST_LANES = 2**17, 16, 512  # of one factorisation
_SINGULAR = 1e-13  # a pivot this small beside its column is zero but for rounding
_UNLIMITED = Limits(2**62, 1, False)


@dataclass(frozen=True)
class Split:
    """Terms as squares, and the rest. ``is_gaussian`` says for each term whether that was all."""

    squares: Squares
    free_terms: NodeIds
    is_gaussian: Mask


def split_squares(tape: Tape, terms: NodeIds, sites: Indices) -> Split:
    varies = varying_with(tape, terms, sites)
    found = expand(tape, terms, varies)
    is_inner = np.pad(varies, (0, tape.size - len(varies)))[found.leaves]
    free, inner = found[~is_inner], found[is_inner]
    is_square = tape.op[inner.leaves] == Op.SQR
    arguments = np.where(is_square, tape.a[inner.leaves], tape.zero)
    is_plain = inner.factors == tape.one
    fits = (
        is_square
        & (degrees(Program(tape, arguments), sites) <= 1)
        & ~(is_plain & (inner.scales > 0))
    )
    is_scaled = (tape.op[arguments] == Op.DIV) & is_plain
    # Where a node multiplies the square, its root goes into the divisor.
    precisions = tape.apply(Op.MUL, inner.factors, tape.const(np.where(is_plain, 1, -inner.scales)))
    divisors = tape.apply(Op.DIV, tape.one, tape.apply(Op.SQRT, precisions))
    squares = Squares(
        np.where(is_plain, inner.scales, -1.0),
        np.where(is_scaled, tape.a[arguments], arguments),
        np.where(is_scaled, tape.b[arguments], divisors),
    )
    free_terms = tape.apply(Op.MUL, free.products(tape), tape.const(free.scales))
    return Split(squares, free_terms, ~np.isin(np.arange(len(terms)), inner.rows[~fits]))


class GaussianPart(Part):
    """``slots_of_groups`` has each group's variables, in which the ``terms`` are written.

    ``sites`` are those slots in the order of elimination, which is that of R's columns.
    """

    method = "by Gaussian algebra"

    def __init__(
        self, tape: Tape, groups: list[Group], slots_of_groups: list[list[int]], terms: NodeIds
    ) -> None:
        self.groups = groups
        sites = np.concatenate(slots_of_groups)
        split = split_squares(tape, terms, sites)
        squares = compressed(tape, split.squares)
        residuals = tape.apply(Op.DIV, squares.arguments, squares.divisors)
        forms = AffineForms.of(tape, residuals, sites)
        starts = np.searchsorted(forms.rows, np.arange(forms.n_rows + 1))
        slots = forms.slots.tolist()
        used = {tuple(sorted({*slots[a:b]} - {-1})) for a, b in pairwise(starts)}
        order = plan(list(used), dict.fromkeys(sites.tolist(), 1), _UNLIMITED)
        self.sites = np.array([site for site, _ in order])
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
        self.free_terms = np.append(split.free_terms, left.terms(tape))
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

    def maxima(self, given: Given) -> tuple[LogValues, Floats]:
        """The highest value of all the terms together, and the sites' values there."""
        found = [(-x.sum(axis=0) / 2, self._means(r)) for _, r, x in self._factors(given)]
        return np.concatenate([x for x, _ in found]), np.hstack([x for _, x in found])

    def undetermined(self, given: Given) -> Indices:
        """The sites of the groups that, in the first lane, the terms leave free in some direction."""
        upper, (starts, columns) = next(self._factors(given[:1]))[1][:, 0], self._pattern
        lengths = np.sqrt(np.bincount(columns, upper**2))[:-1]
        loose = self._group_of[upper[starts[:-1]] <= _SINGULAR * lengths]
        return np.array(
            [site for number in np.unique(loose) for site in self.groups[number].sites], int
        )

    def _means(self, upper: Floats) -> Floats:
        return sparse_qr.solve(self._pattern, upper, np.zeros((len(self.sites), upper.shape[1])))

    def laws(self, given: Given, sites: Indices) -> ScalarLaws:
        return self.laws_of_sums(
            given, np.arange(len(sites) + 1), sites, np.ones((len(sites), given.n_lanes))
        )

    def laws_of_sums(
        self, given: Given, starts: Indices, sites: Indices, slopes: Floats
    ) -> Normals:
        """Sum i has the entries from ``starts[i]`` of ``sites`` and of ``slopes``."""
        places, counts = self.places(sites), np.diff(starts)
        add = adder(np.repeat(np.arange(len(counts)), counts), len(counts))
        means, variances = np.empty((2, len(counts), given.n_lanes))
        for lanes, upper, _ in self._factors(given):
            own = np.ascontiguousarray(slopes[:, lanes])
            means[:, lanes] = add @ (own * self._means(upper)[places])
            if counts.max(initial=0) <= 1:
                variances[:, lanes] = add @ (
                    own**2 * sparse_qr.variances(self._pattern, upper)[places]
                )
            else:
                variances[:, lanes] = sparse_qr.variances_of_sums(
                    self._pattern, upper, starts, places, own
                )
        return Normals(means, variances)

    def sample(self, given: Given, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        noise = rng.standard_normal((len(self.sites), given.n_lanes))
        points, log_pdf = np.empty(noise.shape), -(noise**2).sum(axis=0) / 2
        for lanes, upper, _ in self._factors(given):
            points[:, lanes] = sparse_qr.solve(
                self._pattern, upper, np.ascontiguousarray(noise[:, lanes])
            )
            log_pdf[lanes] += self._log_pivots(upper).sum(axis=0)
        return points, log_pdf
