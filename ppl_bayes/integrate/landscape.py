"""What the search for peaks needs to know of a density, and where it looks first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, Placement, Points
from ppl_bayes.base.streams import stream

type GradientFunction = Callable[[Points], tuple[LogValues, Floats]]

# A transformed coordinate is a logarithm or a logit. Beyond this, differences of log-gammas are
# rounding noise, so a search goes there only if the prior does.
TRANSFORMED_REACH = 25.0
_FURTHEST_PRIOR_DRAW = 40.0  # a Gamma(.001, .001) prior spans more magnitudes than a double


class RowFits(Protocol):
    """A prior and some rows of data, each of which may come from one of several components."""

    n_rows: int
    n_components: int
    cost: int

    def log_density(self, points: Points, rows: Mask, components: Indices) -> LogValues:
        """Of the prior and, in each lane, of the ``(rows, lanes)`` chosen, under one component."""


class Landscape(Protocol):
    """An unnormalised log density over all of R^d.

    Attributes
    ----------
    warped : for each coordinate, whether a transform lies between it and its variable
    cost : of one evaluation, in nodes of the tape
    prior_points : draws from the prior; not finite where it has none
    switch_sizes : the density adds up alternatives, such as the parts of a mixture or the values
        of an indicator, and one may have a peak that the others hide. Each switch has so many.
    placements : the variables that the coordinates belong to; needed beyond three dimensions
    is_log_concave : whether that is proved, so that it has one peak
    row_fits : its data, if it has rows that can be fitted a few at a time
    landmarks : for each coordinate, places that the data single out
    gradient : gives the log density and its gradient, if that is quicker than differences
    """

    warped: Mask
    cost: int
    switch_sizes: tuple[int, ...]

    @property
    def placements(self) -> Sequence[Placement]: ...

    @property
    def gradient(self) -> GradientFunction | None: ...

    @property
    def is_log_concave(self) -> bool: ...

    @property
    def row_fits(self) -> RowFits | None: ...

    @property
    def landmarks(self) -> list[Floats]: ...

    @property
    def prior_points(self) -> Points: ...

    def log_density(self, points: Points) -> LogValues: ...

    def log_given(self, points: Points, states: Indices) -> LogValues:
        """With the switches held at ``(switches, lanes)`` values; -1 leaves a switch summed."""

    def cycles(self, low: Floats, high: Floats) -> Floats:
        """For each coordinate, how many times a periodic term repeats between these ends."""


def defined(values: LogValues) -> LogValues:
    """NaN and +inf count as impossible."""
    return np.where(values < np.inf, values, -np.inf)


@dataclass(frozen=True)
class Region:
    """Where the prior lies: ``centre + scale * sinh(v)``, with ``v`` about standard normal.

    ``low`` and ``high`` hold the searches in.
    """

    centre: Floats
    scale: Floats
    low: Floats
    high: Floats
    draws: Points

    @classmethod
    def of(cls, landscape: Landscape) -> "Region":
        draws, warped = landscape.prior_points, landscape.warped
        furthest = np.where(warped, _FURTHEST_PRIOR_DRAW, 1e100)[:, None]
        is_known = np.isfinite(draws).any(axis=1)
        draws = np.clip(np.where(np.isnan(draws), 0, draws), -furthest, furthest)
        lower, centre, upper = np.quantile(draws, [0.1, 0.5, 0.9], axis=1)
        scale = np.where(
            is_known & (upper > lower), (upper - lower) / 2.5, np.where(warped, 3, 100)
        )
        margin = np.clip(3 * scale, 5, 20)  # beyond a few draws, to the end of the prior's tail
        low = np.minimum(draws.min(axis=1) - margin, -TRANSFORMED_REACH)
        high = np.maximum(draws.max(axis=1) + margin, TRANSFORMED_REACH)
        return cls(
            centre, scale, np.where(warped, low, -np.inf), np.where(warped, high, np.inf), draws
        )

    @property
    def bulk(self) -> tuple[Floats, Floats]:
        """The corners of a box that reaches well beyond the prior's draws."""
        low, high = self.draws.min(axis=1), self.draws.max(axis=1)
        margin = np.maximum((high - low) / 2, np.where(self.low > -np.inf, 2, self.scale))
        return low - margin, high + margin

    def points(self, v: Floats) -> Points:
        return self.centre[:, None] + self.scale[:, None] * np.sinh(v)

    def log_density(self, landscape: Landscape, points: Points) -> LogValues:
        """Minus infinity outside the region, where a density is rounding noise."""
        inside = ((self.low <= points.T) & (self.high >= points.T)).all(axis=1)
        values = np.full(points.shape[1], -np.inf)
        if inside.any():
            values[inside] = defined(landscape.log_density(points[:, inside]))
        return values

    def spread_out(self, count: int = 512) -> Points:
        """The prior's draws, and points all over the region, to its ends where it has any."""
        cube = stream("spread points").random((len(self.centre), count))
        far = self.low[:, None] + cube * np.nan_to_num(self.high - self.low)[:, None]
        even = np.where(np.isfinite(self.low)[:, None], far, self.points(8 * cube - 4))
        mixed = np.where(cube[:, ::-1] < 0.5, even, self.centre[:, None])
        return np.hstack([self.draws, even, mixed])
