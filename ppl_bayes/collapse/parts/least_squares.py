"""Two ways to minimise |A x + b| in many lanes, which both give an R with R'R = A'A.

Rotations keep every digit, but take each row through all that has filled in. The normal equations
take the rows once, whatever the lanes, and lose twice as many digits. They serve where rotations
would be out of reach. Golub and Van Loan (2013), "Matrix Computations", section 5.3.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import ModuleType

import numpy as np
from scipy import sparse

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.collapse.discrete.ordering import plan
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.parts import sparse_qr
from ppl_bayes.collapse.parts.fill import Fill
from ppl_bayes.collapse.parts.part import Sums, adder
from ppl_bayes.graph.expressions.tape import NotScalarError

_CACHED_ENTRIES, _LEAST_LANES, _MOST_LANES = 2**17, 16, 512  # of one factorisation
_UNLIMITED = Limits(2**62, 1, False)
_FEW_COLUMNS, _FEW_SUMMANDS = 100, 6
_LEAST_SHARE = 1e-5  # that a variance keeps of the covariances that cancel in it
_SMALL, _DEAR, _HOPELESS = 500, 2e6, 3e8  # nodes, for one lane


@dataclass(frozen=True)
class Factors:
    """Of a few lanes. ``solve`` gives the minimum for zero noise, and a draw for standard noise."""

    pivots: Floats
    squares: Floats  # the least sum of each group
    solve: Callable[[Floats], Floats]
    variances: Callable[[Sums], Floats]
    lengths: Callable[[], Floats]  # of the columns, in the first lane


@dataclass(frozen=True)
class System:
    """Entry k adds ``scales[k] * values[sources[k]]`` to [A b]. The entries are sorted by row.

    ``groups`` has that of each column but the last, which is b's. Every row has another.
    """

    rows: Indices
    columns: Indices
    sources: Indices
    scales: Floats
    groups: Indices

    @property
    def starts(self) -> Indices:
        return np.flatnonzero(np.diff(self.rows, prepend=-1, append=-1))


class Rotations:
    """``order`` has the system's columns in the order of R's."""

    least_pivot = 1e-13  # beside its column: one so small is zero but for rounding

    def __init__(self, system: System) -> None:
        size, starts, columns = len(system.groups), system.starts, system.columns.tolist()
        used = {tuple(sorted({*columns[a:b]} - {size})) for a, b in pairwise(starts)}
        order = plan(list(used), dict.fromkeys(range(size), 1), _UNLIMITED)
        self.order = np.array([column for column, _ in order])
        place = np.append(np.argsort(self.order), size)
        stored = [sorted(place[[column, *later, size]]) for column, later in order]
        self._pattern = sparse_qr.Pattern(np.cumsum([0, *map(len, stored)]), np.concatenate(stored))
        first = np.minimum.reduceat(place[system.columns], starts[:-1])
        entries = np.argsort(np.repeat(first, np.diff(starts)), kind="stable")
        rows = np.argsort(first, kind="stable")
        self._rows = sparse_qr.Entries(
            np.append(0, np.cumsum(np.diff(starts)[rows])),
            place[system.columns[entries]],
            system.sources[entries],
            system.scales[entries],
            first[rows],
            system.groups[self.order[first[rows]]],
        )
        self._n_groups = int(system.groups.max()) + 1
        self.cost = int((np.diff(self._pattern.starts)[first] ** 2).sum() // 4 + 8 * len(rows))

    @property
    def _loops(self) -> ModuleType:
        """Loading numba would take longer than a small system does without it."""
        if self.cost < _SMALL and "numba" not in sys.modules:
            return sparse_qr
        from ppl_bayes.collapse.parts import compiled_qr

        return compiled_qr

    def factors(self, values: Floats) -> Iterator[Factors]:
        pattern = self._pattern
        width = int(np.clip(_CACHED_ENTRIES // pattern.starts[-1], _LEAST_LANES, _MOST_LANES))
        for start in range(0, values.shape[1], width):
            some = np.ascontiguousarray(values[:, start : start + width])
            upper, squares = self._loops.factorise(pattern, self._rows, some, self._n_groups)
            yield Factors(
                upper[pattern.starts[:-1]],
                squares,
                partial(self._loops.solve, pattern, upper),
                partial(self._variances, upper),
                partial(self._lengths, upper),
            )

    def _lengths(self, upper: Floats) -> Floats:
        return np.sqrt(np.bincount(self._pattern.columns, upper[:, 0] ** 2))[:-1]

    def _variances(self, upper: Floats, sums: Sums) -> Floats:
        """From covariances where they serve, since solving for each sum takes a pass through R."""
        pattern, sizes = self._pattern, np.diff(sums.starts)
        if (sizes == 1).all():
            return sums.slopes**2 * self._covariances(upper, sums.places, sums.places)
        found = np.full((sums.count, upper.shape[1]), np.nan)
        is_short = (sizes <= _FEW_SUMMANDS) & (len(self.order) > _FEW_COLUMNS)
        if is_short.any():
            members = adder(sums.rows, sums.count)[is_short]
            a, b = (members.T @ members).tocoo().coords
            products = self._covariances(upper, sums.places[a], sums.places[b])
            products *= sums.slopes[a] * sums.slopes[b]
            add = adder(sums.rows[a], sums.count)
            totals = add @ products
            found = np.where(totals > _LEAST_SHARE * (add @ np.abs(products)), totals, np.nan)
        is_left = np.isnan(found).any(axis=1)
        starts, entries = np.append(0, np.cumsum(sizes[is_left])), is_left[sums.rows]
        found[is_left] = self._loops.variances_of_sums(
            pattern, upper, starts, sums.places[entries], np.ascontiguousarray(sums.slopes[entries])
        )
        return found

    def _covariances(self, upper: Floats, a: Indices, b: Indices) -> Floats:
        """Of pairs of columns; NaN where R stores no entry for the pair."""
        (starts, columns), width = self._pattern, len(self.order) + 1
        stored = np.repeat(np.arange(width - 1), np.diff(starts)) * width + columns
        wanted = np.minimum(a, b) * width + np.maximum(a, b)
        found = self._loops.covariances(self._pattern, upper)[at := np.searchsorted(stored, wanted)]
        return np.where((stored[at] == wanted)[:, None], found, np.nan)


class NormalEquations:
    """A *key* is a column with a source. [A b] is a constant matrix over the keys, times their values."""

    least_pivot = 3e-5

    def __init__(self, system: System) -> None:
        size, self.order = len(system.groups), np.arange(len(system.groups))
        keys, which = np.unique(system.columns << 32 | system.sources, return_inverse=True)
        self._columns, self._sources = keys >> 32, keys & 0xFFFFFFFF
        self._matrix = sparse.csr_array((system.scales, (system.rows, which)))
        self._to_columns = adder(self._columns, size + 1)[:-1]
        owners = system.groups[np.minimum.reduceat(system.columns, system.starts[:-1])]
        self._to_groups = adder(owners, int(system.groups.max()) + 1)
        gram = (self._matrix.T @ self._matrix).tocoo()
        a, b = self._columns[gram.row], self._columns[gram.col]
        is_upper = (a <= b) & (b < size)
        self._left, self._right = gram.row[is_upper], gram.col[is_upper]
        places = np.append((a * size + b)[is_upper], self.order * (size + 1))
        places, entry = np.unique(places, return_inverse=True)
        self._to_entries = adder(entry[:-size], len(places), gram.data[is_upper])
        self._diagonal, ends = entry[-size:], np.divmod(places, size)
        self.fill = Fill(*ends, size)
        from ppl_bayes.collapse.parts.schur import Schur  # numba is slow to import

        self._schur = Schur(self.fill, *ends)
        self.cost = self.fill.schur_cost + 2 * self._matrix.nnz + 4 * len(self._left)

    def factors(self, values: Floats) -> Iterator[Factors]:
        return map(self._factors, values[self._sources].T)

    def _factors(self, values: Floats) -> Factors:
        size = len(self.order)
        entries = self._to_entries @ (values[self._left] * values[self._right])
        root = self._schur.factor(entries)

        def residuals(x: Floats) -> Floats:
            return self._matrix @ (values * np.append(x, 1)[self._columns])

        slopes = self._to_columns @ (values * (self._matrix.T @ residuals(np.zeros(size))))
        offsets = root.forward(slopes[:, None])

        def variances(sums: Sums) -> Floats:
            entries = sums.slopes[:, 0], (sums.rows, sums.places)
            return root.variances(sparse.csr_array(entries, (sums.count, size)))[:, None]

        return Factors(
            root.pivots[:, None],
            # An error in the minimum's place counts here only by its square.
            self._to_groups @ residuals(root.backward(-offsets))[:, None] ** 2,
            lambda noise: root.backward(noise - offsets),
            variances,
            lambda: np.sqrt(entries[self._diagonal]),
        )


def solver_for(system: System) -> Rotations | NormalEquations:
    """Raises ``NotScalarError`` if either would take too long."""
    widths = np.diff(system.starts).astype(float)
    if len(system.groups) <= _FEW_COLUMNS:
        return Rotations(system)
    if widths @ widths > _HOPELESS:
        raise NotScalarError
    normal = NormalEquations(system)
    if normal.fill.core <= _FEW_COLUMNS or (cost := len(widths) * normal.fill.core**2 / 8) < _DEAR:
        return Rotations(system)
    if normal.cost < min(cost, _HOPELESS):
        return normal
    if normal.fill.core**3 > _HOPELESS:
        raise NotScalarError
    return Rotations(system)
