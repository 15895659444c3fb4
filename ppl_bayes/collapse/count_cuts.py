"""Where to cut off unbounded counts.

With no outer variable, a bound on the evidence that is left out is held against the evidence found.
Otherwise a cut must lie beyond the count's conditional prior at every likely outer value, and
beyond its posterior. The peaks give a cheap first guess.
"""

from typing import Protocol

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask, Points, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.refining import Cuts, Explored
from ppl_bayes.collapse.truncation import prior_cuts, truncate
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.peaks.search import PeakSearch

_CUT_DEPTH = 16.0  # nats of a prior's tail that are left out, at the least favourable outer value
OUTER_TAIL = 1e-6  # of the outer posterior, beyond which a value is not counted as likely
_FIRST_VALUES = 24  # of a count, beyond twice its least
_MAX_WIDENINGS = 8
_MARGIN = 1.25  # so that the next solution seldom needs another
_EDGE_MASS = 1e-9  # of the posterior, that the last value before a cut may hold
_NEGLIGIBLE = 32.0  # a bounded cut aims to neglect less than exp(-this) of the posterior
_FIRST_DEPTH = _NEGLIGIBLE + 8  # enough at once, unless the evidence is below exp(-8)
_MAX_DEEPENINGS = 6


class ExploredCounts(Explored, Protocol):
    def likely_points(self) -> Points:
        """Outer values that span all but a negligible share of the mass."""

    def last_chances(self, sites: Indices) -> Probabilities:
        """Of each of these counts being at its last value before the cut."""


class BoundedCuts(Cuts):
    def __init__(self, coordinates: Unconstrained, counts: Mask) -> None:
        self._coordinates, self._counts, self._depths = coordinates, counts, list[float]()
        self._cut_at(_FIRST_DEPTH)

    def _cut_at(self, depth: float) -> None:
        cut = truncate(self._coordinates, self._counts, depth)
        self.domains = Domains.between(cut.low, cut.high, self._coordinates.density.discrete)
        self.log_neglected, self._depths = cut.log_neglected, [*self._depths, depth]

    def widen(self, found: Explored) -> bool:
        if (shortfall := self.log_neglected - found.log_mass + _NEGLIGIBLE) <= 0:
            return False
        # Evidence that is tiny only because the cut is too near grows as the cut moves out.
        depth = self._depths[-1] + min(shortfall + 1, 7 * self._depths[-1])
        if len(self._depths) == _MAX_DEEPENINGS:
            names = self._coordinates.density.names(np.flatnonzero(self._counts))
            raise IntractableModelError(
                f"The data are impossible, or need values of {names} whose prior probability is "
                f"below exp(-{depth:.0f}). Check the data and the prior."
            )
        self._cut_at(depth)
        return True


class NestedCuts(Cuts):
    def __init__(self, collapser: Collapser) -> None:
        self._collapser, self._density = collapser, collapser.coordinates.density
        density, self._widenings = self._density, 0
        self._counts = counts = density.discrete & (
            density.is_count | np.isinf(density.high - density.low)
        )
        if np.isinf(density.low[counts]).any():
            names = density.names(np.flatnonzero(counts & np.isinf(density.low)))
            raise IntractableModelError(f"{names} has no least value. Bound it with pm.Truncated.")
        first = 2 * np.abs(np.where(counts, density.low, 0)).max() + _FIRST_VALUES
        self._high = np.where(counts, np.minimum(density.high, first), density.high)
        super().__init__(Domains.between(density.low, self._high, density.discrete))
        for _ in range(_MAX_WIDENINGS if counts.any() else 0):
            if not self._move_to(self._wanted(_around_peaks(collapser.collapse(self.domains)))):
                break

    def widen(self, found: ExploredCounts) -> bool:
        sites = np.flatnonzero(self._counts & (self._high < self._density.high))
        if not len(sites) or found.log_mass == -np.inf:
            return False
        wanted, last = self._wanted(found.likely_points()), found.last_chances(sites)
        wanted[sites] = np.maximum(wanted[sites], (last > _EDGE_MASS) * 1.5 * self._high[sites])
        neglected = 10 * last.sum() + len(sites) * np.exp(-_CUT_DEPTH) * OUTER_TAIL**0.5
        self.log_neglected = np.log(neglected) + found.log_mass
        self._widenings += 1
        if self._widenings > _MAX_WIDENINGS:
            raise IntractableModelError(
                f"The posterior of {self._density.names(sites)} does not fall off as its values "
                "grow. Bound it with pm.Truncated(..., upper=), or use pb.sample."
            )
        return self._move_to(wanted)

    def _move_to(self, wanted: Floats) -> bool:
        if (np.minimum(wanted, self._density.high) <= self._high).all():
            return False
        self._high = np.maximum(
            self._high, np.minimum(np.ceil(_MARGIN * wanted), self._density.high)
        )
        self.domains = Domains.between(self._density.low, self._high, self._density.discrete)
        return True

    def _wanted(self, points: Points) -> Floats:
        """Where each count's prior may be cut, if the outer values lie among these points."""
        coordinates, outer = self._collapser.coordinates.branch(), list(self._collapser.split.outer)
        natural = coordinates.natural_values(outer, points)
        high = prior_cuts(
            coordinates, self._counts, _CUT_DEPTH, outer, natural.min(axis=1), natural.max(axis=1)
        )
        return np.where(self._counts, high, -np.inf)


def _around_peaks(collapsed: Collapsed) -> Points:
    peaks = PeakSearch(collapsed).weighty(-np.log(OUTER_TAIL)) if len(collapsed.slots) else []
    points = [x.point[:, None] + 5 * np.hstack([x.frame, -x.frame]) for x in peaks if x.smooth]
    return np.hstack(points) if points else collapsed.prior_centre
