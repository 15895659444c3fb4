"""The law of some nodes as a weighted sample shows it:  E[g] = sum over draws i of  w_i g(x_i).

The density is that of a histogram whose bins are evenly spaced in the normal score of the level.
Scott (1985), "Frequency polygons", for joining the bins' middles and for the number of bins.
"""

from functools import cached_property

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Mask, Probabilities
from ppl_bayes.base.errors import FarTailError
from ppl_bayes.integrate.weights import has_heavy_tail
from ppl_bayes.posterior.laws import quantiles
from ppl_bayes.posterior.laws.segments import Segments

_LARGE_SHARE = 0.02  # of a moment, that one point may hold
_TAIL_DRAWS = 10  # beyond a quantile, at the least
_BINS = 3.0  # times the fifth root of the effective size
_LEAST_ATOM = 0.005  # a lighter value that repeats may be one resampled point


class SampleLaw:
    """``values`` is ``(nodes, draws)``. ``is_bounded`` marks nodes whose moments surely exist.

    A weight counts for no more than ``cap`` when a tail is judged, since what is above that is noise.
    """

    def __init__(
        self, values: Floats, weights: Probabilities, is_bounded: Mask, cap: float = 1.0
    ) -> None:
        self.values, self.weights, self._is_bounded, self._cap = values, weights, is_bounded, cap

    @cached_property
    def _moments(self) -> Floats:
        variances = np.zeros((len(self.values), 1))
        return mixture_moments(self.values, variances, self.weights, self._is_bounded, self._cap)

    def mean(self) -> Floats:
        return self._moments[0]

    def sd(self) -> Floats:
        return self._moments[1]

    @property
    def _effective_size(self) -> float:
        return 1 / (self.weights**2).sum()

    def _nan_if_undefined(self) -> Floats:
        return np.where(np.isnan(self.values).any(axis=1), np.nan, 0)

    def quantiles(self, levels: Probabilities) -> Floats:
        if (np.minimum(levels, 1 - levels) < _TAIL_DRAWS / self._effective_size).any():
            raise FarTailError(
                f"That quantile is too far in the tail for {self._effective_size:,.0f} draws to show."
            )
        found = [quantiles.of_atoms(row, self.weights, levels) for row in self.values]
        return np.array(found).T + self._nan_if_undefined()

    def cdf(self, x: Floats) -> Probabilities:
        return quantiles.cdf_of_atoms(self.values, self.weights, x) + self._nan_if_undefined()

    def density(self, x: Floats) -> Floats:
        x = np.broadcast_to(x, (len(x), len(self.values)))
        found = [self._histogram(row).density(points) for row, points in zip(self.values, x.T)]
        return np.array(found).T + self._nan_if_undefined()

    def _histogram(self, row: Floats) -> Segments:
        values, which, repeats = np.unique(row, return_inverse=True, return_counts=True)
        masses = np.bincount(which, self.weights)
        is_atom = (repeats > 1) & (masses > _LEAST_ATOM)
        atoms = np.array([values, values, masses])[:, is_atom]
        if is_atom.all():
            return Segments(atoms)
        values, masses, size = values[~is_atom], masses[~is_atom], self._effective_size
        reach = -special.ndtri(min(_TAIL_DRAWS / size, 0.1))
        scores = np.linspace(-reach, reach, int(_BINS * size**0.2 * reach / 2))
        levels = np.array([0, *special.ndtr(scores), 1])
        edges = quantiles.of_atoms(values, masses, levels)
        return Segments(np.hstack([atoms, [edges[:-1], edges[1:], np.diff(levels) * masses.sum()]]))


@np.errstate(all="ignore")
def mixture_moments(
    means: Floats, variances: Floats, weights: Probabilities, is_bounded: Mask, cap: float = 1.0
) -> Floats:
    """Rows of means and of SDs; NaN where the sample cannot show that they exist."""
    mean = means @ weights
    squares = (means - mean[:, None]) ** 2 + variances
    found = np.array([mean, np.sqrt(squares @ weights)])
    weights = np.minimum(weights, cap)
    for row in np.flatnonzero(~is_bounded):
        if np.isfinite(found[1, row]) and not has_heavy_tail(squares[row] * weights, _LARGE_SHARE):
            continue
        found[1, row] = np.nan
        gaps = np.abs(means[row] - mean[row]) * weights
        if not np.isfinite(mean[row]) or has_heavy_tail(gaps, _LARGE_SHARE):
            found[0, row] = np.nan
    return found
