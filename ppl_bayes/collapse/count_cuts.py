"""Where to cut off unbounded counts whose priors depend on outer variables.

A cut must lie beyond the count's conditional prior at every likely outer value, and beyond its
posterior. The peaks give a cheap first guess. Whoever then integrates or samples widens the cuts
until both hold.
"""

from collections.abc import Callable

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.truncation import prior_cuts
from ppl_bayes.graph.factors import Domains
from ppl_bayes.integrate.peaks.search import PeakSearch

CUT_DEPTH = 16.0  # nats of a prior's tail that are left out, at the least favourable outer value
OUTER_TAIL = 1e-6  # of the outer posterior, beyond which a value is not counted as likely
_FIRST_VALUES = 24  # of a count, beyond twice its least
_MAX_WIDENINGS = 8
_MARGIN = 1.25  # so that the next solution seldom needs another


class CountCuts:
    """``collapse`` is the collapser's, or one that also refuses what is too much work."""

    def __init__(self, collapser: Collapser, collapse: Callable[[Domains], Collapsed]) -> None:
        self._collapser, self._density = collapser, collapser.coordinates.density
        density, self._widenings = self._density, 0
        self._counts = counts = density.discrete & (
            density.is_count | np.isinf(density.high - density.low)
        )
        if np.isinf(density.low[counts]).any():
            names = density.names(np.flatnonzero(counts & np.isinf(density.low)))
            raise IntractableModelError(f"{names} has no least value. Bound it with pm.Truncated.")
        first = 2 * np.abs(np.where(counts, density.low, 0)).max() + _FIRST_VALUES
        self.high = np.where(counts, np.minimum(density.high, first), density.high)
        for _ in range(_MAX_WIDENINGS if counts.any() else 0):
            if not self._move_to(self._wanted(_around_peaks(collapse(self.domains)))):
                break

    @property
    def domains(self) -> Domains:
        return Domains.between(self._density.low, self.high, self._density.discrete)

    @property
    def sites(self) -> Indices:
        """Those that have lost values."""
        return np.flatnonzero(self._counts & (self.high < self._density.high))

    def widen(self, likely: Points, is_reached: Mask) -> bool:
        """Whether they had to move, given likely outer values and which ``sites`` reach their cut."""
        if not len(sites := self.sites):
            return False
        wanted = self._wanted(likely)
        wanted[sites] = np.maximum(wanted[sites], is_reached * 1.5 * self.high[sites])
        self._widenings += 1
        if self._widenings > _MAX_WIDENINGS:
            raise IntractableModelError(
                f"The posterior of {self._density.names(sites)} does not fall off as its values "
                "grow. Bound it with pm.Truncated(..., upper=), or use pb.sample."
            )
        return self._move_to(wanted)

    def _move_to(self, wanted: Floats) -> bool:
        if (np.minimum(wanted, self._density.high) <= self.high).all():
            return False
        self.high = np.maximum(self.high, np.minimum(np.ceil(_MARGIN * wanted), self._density.high))
        return True

    def _wanted(self, points: Points) -> Floats:
        """Where each count's prior may be cut, if the outer values lie among these points."""
        coordinates, outer = self._collapser.coordinates.branch(), list(self._collapser.split.outer)
        natural = coordinates.natural_values(outer, points)
        high = prior_cuts(
            coordinates, self._counts, CUT_DEPTH, outer, natural.min(axis=1), natural.max(axis=1)
        )
        return np.where(self._counts, high, -np.inf)


def _around_peaks(collapsed: Collapsed) -> Points:
    peaks = PeakSearch(collapsed).weighty(-np.log(OUTER_TAIL)) if len(collapsed.slots) else []
    points = [x.point[:, None] + 5 * np.hstack([x.frame, -x.frame]) for x in peaks if x.smooth]
    return np.hstack(points) if points else collapsed.prior_centre
