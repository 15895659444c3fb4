"""A log density along a line, sampled more finely wherever it zigzags and could hide a peak.

Where the values turn up and down from one point to the next, the points do not resolve the function,
and between them it may rise by about as much as they differ. A cell is cut while

    highest value nearby + the range of the values nearby + log(its width) > floor

That ends soon where the function is merely bumpy. The likelihood of a chaotic recursion has ever
finer peaks: Wood (2010), "Statistical inference for noisy nonlinear ecological dynamic systems".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Points
from ppl_bayes.integrate.landscape import Region
from ppl_bayes.integrate.peaks.newton import Peak

type LogDensity = Callable[[Points], LogValues]

_FIRST_POINTS = 65  # around the peak, and half as many over the prior
_DEPTH = 20.0  # nats below the peak's mass, down to which a cell matters
_NEARBY = 9  # points
_BUMP = 0.5  # nats, on both sides of a turn; a resolved peak is flatter
_CUTS = np.array([0.27, 0.49, 0.76])  # uneven, so that no period can keep in step with them
# Unseen values may pass the highest by this share of its lead over the best one in so many.
_FURTHER, _HIGHEST = 1 / 3, 100
_FINEST = 1e-12  # of a cell, beside its place


@dataclass(frozen=True)
class Line:
    """Through a peak along one axis, whose coordinate takes the rising ``places``."""

    peak: Peak
    axis: int
    places: Floats
    values: LogValues

    @property
    def floor(self) -> float:
        return float(self.peak.value + np.log(np.linalg.norm(self.peak.frame[self.axis])) - _DEPTH)

    def points(self, places: Floats) -> Points:
        found = np.repeat(self.peak.point[:, None], len(places), axis=1)
        found[self.axis] = places
        return found

    @property
    def tops(self) -> Indices:
        """The points that are higher than both their neighbours."""
        middle = self.values[1:-1]
        return 1 + np.flatnonzero((middle > self.values[:-2]) & (middle > self.values[2:]))

    def starts(self) -> tuple[Points, Floats]:
        """The tops that matter, each with a frame for Newton's method that is as narrow as its cell."""
        widths, tops = np.gradient(self.places), self.tops
        tops = tops[self.values[tops] + np.log(widths[tops]) > self.floor]
        frames = np.tile(np.diag(np.linalg.norm(self.peak.frame, axis=1)), (len(tops), 1, 1))
        frames[:, self.axis, self.axis] = widths[tops]
        return self.points(self.places[tops]), frames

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

    def resolved(self, log_density: LogDensity, most: float) -> "Line | None":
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
            values = np.append(line.values, log_density(self.points(new)))
            line = replace(line, places=places[order], values=values[order])
        return line


def lines_through(peak: Peak, region: Region, log_density: LogDensity) -> list[Line]:
    """One along each axis, with points at every scale from the peak and all over the prior."""
    widths = np.linalg.norm(peak.frame, axis=1)
    reach = np.arcsinh((np.abs(peak.point - region.centre) + 6 * region.scale) / widths)
    steps = widths[:, None] * np.sinh(reach[:, None] * np.linspace(-1, 1, _FIRST_POINTS))
    scores = special.ndtri(np.arange(1, _FIRST_POINTS, 2) / _FIRST_POINTS)
    places = np.sort(np.hstack([peak.point[:, None] + steps, region.points(scores)]))
    is_moved = np.eye(len(places), dtype=bool)[..., None]
    points = np.where(is_moved, places, peak.point[:, None, None]).reshape(len(places), -1)
    values = log_density(points).reshape(places.shape)
    return [Line(peak, axis, *each) for axis, each in enumerate(zip(places, values))]
