"""A log density along a line, sampled more finely wherever it zigzags and could hide a peak.

Where the values turn up and down from one point to the next, the points do not resolve the function,
and between them it may rise by about as much as they differ. A cell is cut while

    highest value nearby + the range of the values nearby + log(its width) > floor

That ends soon where the function is merely bumpy. The likelihood of a chaotic recursion has ever
finer peaks: Wood (2010), "Statistical inference for noisy nonlinear ecological dynamic systems".
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ppl_bayes.base.arrays import Floats, Indices, LogValues

_NEARBY = 9  # points
_BUMP = 0.5  # nats, on both sides of a turn; a resolved peak is flatter
_CUTS = np.array([0.27, 0.49, 0.76])  # uneven, so that no period can keep in step with them
# Unseen values may pass the highest by this share of its lead over the best one in so many.
_FURTHER, _HIGHEST = 1 / 3, 100
_FINEST = 1e-12  # of a cell, beside its place


@dataclass(frozen=True)
class Line:
    """``places`` rise. A cell matters if its log mass could be above ``floor``."""

    places: Floats
    values: LogValues
    floor: float

    @property
    def tops(self) -> Indices:
        """The points that are higher than both their neighbours."""
        middle = self.values[1:-1]
        return 1 + np.flatnonzero((middle > self.values[:-2]) & (middle > self.values[2:]))

    @property
    def widths(self) -> Floats:
        """That each point stands for."""
        return np.gradient(self.places)

    @np.errstate(all="ignore")
    def _unresolved(self) -> Indices:
        """The first point of each such cell."""
        is_possible, widths = self.values > -np.inf, np.diff(self.places)
        rises = np.diff(np.where(is_possible, self.values, np.nan))
        turns = (rises[1:] * rises[:-1] < 0) & (np.abs([rises[1:], rises[:-1]]).min(axis=0) > _BUMP)
        n_turns = ndimage.convolve1d(np.pad(turns * 1, 1), np.ones(_NEARBY, int), mode="constant")
        high = ndimage.maximum_filter1d(self.values, _NEARBY)
        low = ndimage.minimum_filter1d(np.where(is_possible, self.values, np.inf), _NEARBY)
        matters = (2 * high - low)[1:] + np.log(widths) > self.floor
        is_wide = widths > _FINEST * np.abs(self.places[1:])
        return np.flatnonzero((n_turns[1:] > 1) & matters & is_wide)

    def resolved(self, function: Callable[[Floats], LogValues], most: float) -> "Line | None":
        """None if the ``most`` points leave a rugged stretch whose highest values reach for the floor."""
        line = self
        while len(cells := line._unresolved()):
            if len(line.places) + len(_CUTS) * len(cells) > most:
                heights = np.sort(np.maximum(line.values[cells], line.values[cells + 1]))
                rise = _FURTHER * (heights[-1] - heights[-1 - len(heights) // _HIGHEST])
                log_length = np.log(np.diff(line.places)[cells].sum())
                return line if heights[-1] + rise + log_length < self.floor else None
            new = (line.places[cells, None] + np.diff(line.places)[cells, None] * _CUTS).ravel()
            order = np.argsort(places := np.append(line.places, new), kind="stable")
            line = Line(places[order], np.append(line.values, function(new))[order], self.floor)
        return line
