"""A scalar law as uniform pieces, which may overlap or have no width.

    F(x) = sum over pieces i of  mass_i clip((x - low_i) / width_i, 0, 1)
    f(x) = sum over pieces i of  mass_i / width_i  max(0, 1 - |x - middle_i| / width_i)

The density joins the pieces' middles by straight lines, so its error is of second order in the width.
"""

from collections.abc import Sequence

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.posterior.laws.quantiles import by_bisection, cdf_of_atoms, of_atoms

_EDGE_MASS = 1e-3  # over so little of the mass, a density is all but level
_ATOM = 1e-12  # relative: the width of a piece that only rounding keeps from being a point


class Segments:
    """``pieces`` is ``(3, pieces)``: lower ends, upper ends and masses."""

    def __init__(self, pieces: Floats) -> None:
        self._low, self._high, mass = pieces[:, pieces[2] > 0]
        self._mass = mass / mass.sum()

    def quantiles(self, levels: Probabilities) -> Floats:
        brackets = (of_atoms(ends, self._mass, levels) for ends in (self._low, self._high))
        return np.array([self._quantile(*each) for each in zip(levels, *brackets)])

    def _quantile(self, level: float, least: Floats, most: Floats) -> Floats:
        near = (self._high >= least) & (self._low <= most)
        low, high, mass = self._low[near], self._high[near], self._mass[near]
        wanted = level - self._mass[self._high < least].sum()
        return by_bisection(lambda x: mass @ _shares_below(x, low, high), wanted, least, most)

    def cdf(self, x: Floats) -> Probabilities:
        piece, point = _pairs(self._low, self._high, x)
        parts = self._mass[piece] * _shares_below(x[point], self._low[piece], self._high[piece])
        whole = cdf_of_atoms(self._high[None], self._mass, x[:, None])[:, 0]
        return np.minimum(whole + np.bincount(point, parts, len(x)), 1)

    @np.errstate(all="ignore")
    def density(self, x: Floats, bounds: Sequence[float] = (-np.inf, np.inf)) -> Floats:
        """``bounds`` are proven to hold every value."""
        for side, bound in zip((1, -1), bounds):
            x = self._clear_of_edge(x, side, bound)
        wide = ~self._is_flat & np.isfinite(self._high - self._low)
        low, high, mass = self._low[wide], self._high[wide], self._mass[wide]
        middle, width = (low + high) / 2, high - low
        piece, point = _pairs(middle - width, middle + width, x)
        shares = 1 - np.abs(x[point] - middle[piece]) / width[piece]
        found = np.bincount(point, shares * mass[piece] / width[piece], len(x))
        return np.where((x < self._low.min()) | (x > self._high.max()), 0, found)

    def _clear_of_edge(self, x: Floats, side: int, bound: float) -> Floats:
        """Where the mass ends abruptly, the pieces blur it. Places there move just inside."""
        ends = side * (self._low if side > 0 else self._high)
        if not (side * x < ends.min() + 0.1 * np.ptp(ends)).any():
            return x
        edge, near, far = of_atoms(ends, self._mass, _EDGE_MASS * np.arange(3))
        if not 0.7 * (far - near) < near - edge < 1.3 * (far - near):
            return x
        is_bound = side * bound > edge - (near - edge)
        start = side * bound if is_bound else edge - (near - edge) / 100
        return np.where((start <= side * x) & (side * x < near), side * near, x)

    @property
    def _is_flat(self) -> Floats:
        return self._high - self._low <= _ATOM * np.abs(self._low)

    def scattered_atoms(self, most: int) -> float:
        """The mass of the pieces with no width, bar those at the ``most`` weightiest values."""
        flat = self._is_flat
        which = np.unique(self._low[flat].astype(np.float32), return_inverse=True)[1]
        return float(np.sort(np.bincount(which, self._mass[flat]))[:-most].sum())


def _pairs(start: Floats, stop: Floats, x: Floats) -> tuple[Indices, Indices]:
    """Every piece and point with start < x < stop."""
    order = np.argsort(x)
    first = np.searchsorted(x[order], start, "right")
    counts = np.maximum(np.searchsorted(x[order], stop) - first, 0)
    piece = np.repeat(np.arange(len(start)), counts)
    return piece, order[np.arange(len(piece)) - (np.cumsum(counts) - counts - first)[piece]]


@np.errstate(divide="ignore", invalid="ignore")
def _shares_below(x: Floats, low: Floats, high: Floats) -> Probabilities:
    return np.where(x >= high, 1, np.fmax((x - low) / (high - low), 0))
