"""Maxima to full precision, and whether they are points at all."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import scipy

from ppl_bayes.base.arrays import Floats, Mask, Points
from ppl_bayes.base.ties import tie_margin
from ppl_bayes.graph.expressions.features import widest_ends
from ppl_bayes.integrate.landscape import Landscape, defined
from ppl_bayes.integrate.nodes import WeightedNodes
from ppl_bayes.integrate.peaks.newton import Newton, Peak
from ppl_bayes.integrate.peaks.search import PeakSearch, TooPeriodicError

type Objective = Callable[[Points], Floats]

_FAR_STEPS = np.array([14.0, 17.0, 20.0])  # any further, log-gammas are rounding noise
_LEAST_RISE = 0.05  # nats in one such step, well above that noise
_MOST_SEARCHED = 24  # dimensions; a model with more has one nearly Gaussian peak
_ENDLESS = 10  # times the cycles within nearer ends, which a bounded support keeps under
_NEARLY = 0.01  # nats, by which a search may stop short of a peak
SEARCH_ERROR = 1e-9  # in the height of a maximum that was found numerically


def local_maximum(objective: Objective, start: Floats) -> Peak:
    """By Newton's method, and on by Nelder and Mead's where the top is a kink, an edge or level."""
    newton = Newton(lambda points, _: objective(points), start[:, None], np.zeros(1, int))
    (peak,) = newton.run(200) or [Peak(start, -np.inf, np.eye(len(start)), False)]
    if peak.smooth or peak.value == -np.inf or len(start) > 3:
        return peak
    result = scipy.optimize.minimize(
        lambda point: min(-defined(objective(point[:, None]))[0], 1e300),
        peak.point,
        method="Nelder-Mead",
        options={"xatol": 1e-11, "fatol": 1e-13, "maxfev": 600 * len(start)},
    )
    return Peak(result.x, -result.fun, np.diag(0.1 + 0.1 * np.abs(result.x)), False)


def highest_peaks(
    objective: Objective, natural: Objective, starts: Sequence[Floats], centre: Floats
) -> tuple[float, list[Peak]]:
    """The highest value reached from the starts, and its distinct peaks; none if it is not attained."""
    peaks = [local_maximum(objective, start) for start in starts]
    top = max(peak.value for peak in peaks)
    distinct: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: not peak.smooth):
        if peak.value < top - tie_margin(top, SEARCH_ERROR * (1 + abs(top))):
            continue
        if not is_attained(objective, natural, peak, centre):
            return top, []
        here = natural(peak.point[:, None])
        if not any(np.allclose(here, natural(x.point[:, None]), 1e-5, 1e-7) for x in distinct):
            distinct.append(peak)
    return top, distinct


def is_attained(objective: Objective, natural: Objective, peak: Peak, start: Floats) -> bool:
    """Whether the peak is a point, not a ridge, a plateau or a slope that rises for ever.

    Far out along an unconstrained axis the ``natural`` point may have stopped at a bound.
    """
    if not peak.smooth and _rises_to_a_pole(objective, natural, peak, start):
        return False
    size = len(start)
    scaled = np.diag(1e-3 * (1 + np.abs(peak.point)))
    steps = np.column_stack([peak.frame, scaled, peak.point, peak.point - start])
    steps = steps[:, np.abs(steps).max(axis=0) > 0]
    nearby = peak.point[:, None] + np.hstack([steps, -steps, np.zeros((size, 1))])
    change = defined(objective(nearby)) - peak.value
    points = natural(nearby)
    with np.errstate(invalid="ignore"):
        same = np.isclose(points, points[:, -1:], rtol=1e-7, atol=1e-7).all(axis=0)
    # A short step from a smooth top changes nothing that can be measured.
    long = np.tile(np.abs(np.linalg.pinv(peak.frame) @ steps).max(axis=0) > 0.01, 2)
    slack = max(1e-11 * (1 + abs(peak.value)), _rounding(objective, peak))
    level = (change[:-1] > -slack) & (long | (not peak.smooth))
    return not ((level & ~same[:-1]).any() or (change > 1e-5).any())


def _rounding(objective: Objective, peak: Peak) -> float:
    """How far the values scatter about a line. Where log-gammas cancel, that can pass for a peak."""
    step = np.minimum(1e-11 * np.abs(peak.point), 1e-6 * np.linalg.norm(peak.frame, axis=1))
    points = peak.point[:, None] + np.outer(step, np.arange(16))
    with np.errstate(invalid="ignore"):
        bends = np.abs(np.diff(defined(objective(points)), 2))
    return 5 * float(np.quantile(np.where(bends < np.inf, bends, 0), 0.75))


def _rises_to_a_pole(objective: Objective, natural: Objective, peak: Peak, start: Floats) -> bool:
    """Whether it was still rising where the natural point had all but stopped at a bound."""
    path = np.linspace(start, peak.point, 200, axis=1)
    points = natural(path)
    with np.errstate(invalid="ignore"):
        left = np.abs(points - points[:, -1:])
        arrived = (left <= 1e-10 * left.max(axis=1, keepdims=True)).all(axis=0)
    heights = defined(objective(path[:, arrived]))
    return bool((heights[heights > -np.inf] < peak.value - 0.01).any())


def maximum_over(
    integral: WeightedNodes,
    objective: Objective,
    natural: Objective,
    further: Points | None = None,
    likelihood_of: Landscape | None = None,
) -> tuple[float, Floats]:
    """An objective's maximum, and the ``natural`` points that reach it; NaN unless they are points.

    It climbs from the integral's peaks and nodes, and from the highest of any ``further`` points. The
    ``likelihood_of`` a landscape has peaks that its prior hides, and so gets a search of its own.
    """
    nowhere = np.full_like(natural(np.zeros((integral.size, 1))), np.nan)
    if integral.log_mass == -np.inf:
        return -np.inf, nowhere
    points, weights = integral.rule
    if not integral.size:
        return float(objective(points)[0]), natural(points)
    centre = points[:, weights.argmax()]
    starts = [centre, *_highest(integral.peaks, objective), *_highest_nodes(points, objective)]
    if likelihood_of and not likelihood_of.is_log_concave and integral.size <= _MOST_SEARCHED:
        if (found := _peaks_without_prior(likelihood_of, objective)) is None:
            return np.nan, nowhere
        # Far out along a scale, rounding can look higher than any peak, so a start must earn its place.
        reach = np.where(likelihood_of.warped, _FAR_STEPS[0], np.inf)
        near = [np.clip(x, centre - reach, centre + reach) for x in _highest(found, objective)]
        least = local_maximum(objective, centre).value - _NEARLY
        starts += [x for x in near if objective(x[:, None])[0] > least]
    if further is not None:
        if ((heights := objective(np.hstack([points[:, :20_000], further]))) == np.inf).any():
            return np.inf, nowhere
        starts.append(further[:, defined(heights[-further.shape[1] :]).argmax()])
    top, peaks = highest_peaks(objective, natural, starts, centre)
    return top, natural(np.column_stack([peak.point for peak in peaks])) if peaks else nowhere


def _highest(peaks: Sequence[Peak], objective: Objective) -> list[Floats]:
    if not peaks:
        return []
    heights = defined(objective(np.column_stack([peak.point for peak in peaks])))
    return [peaks[place].point for place in np.argsort(-heights, kind="stable")[:8]]


class _Reshaped:
    """A landscape's landmarks under another function, with its region around other points."""

    switch_sizes, gradient = (), None

    def __init__(self, landscape: Landscape, objective: Objective, prior_points: Points) -> None:
        self._landscape, self.log_density, self.prior_points = landscape, objective, prior_points

    def __getattr__(self, name: str) -> Any:
        return getattr(self._landscape, name)


def _peaks_without_prior(landscape: Landscape, objective: Objective) -> list[Peak] | None:
    """None if it has too many cycles to search, as it does along an open axis."""
    draws, (low, high) = landscape.prior_points, widest_ends(landscape.warped).T
    nearer = np.where(landscape.warped, 0.5, 1e-4)
    cycles = landscape.cycles(nearer * low, nearer * high)
    if (landscape.cycles(low, high) > _ENDLESS * (1 + cycles)).any():
        return None
    # A periodic axis is scanned over all its support, however narrow the prior.
    draws = np.where(cycles[:, None] > 0, np.linspace(-3, 3, draws.shape[1]), draws)
    try:
        return PeakSearch(cast(Landscape, _Reshaped(landscape, objective, draws))).peaks
    except TooPeriodicError:
        return None


def rises_without_end(objective: Objective, integral: WeightedNodes, warped: Mask) -> bool:
    """Whether, far out along some axis or diagonal, it grows as a power of a scale does.

    It may do so from so low that it passes every peak only beyond what doubles can evaluate.
    """
    points, weights = integral.rule
    centre = points[:, weights.argmax()]
    spread = np.where(warped, 1, np.maximum(np.sqrt((points.T - centre).T ** 2 @ weights), 1))
    ways = (
        np.eye(len(centre))
        if len(centre) > 3
        else np.array([*np.ndindex(*[3] * len(centre))]).T - 1
    )
    steps = np.hstack([ways, -ways])[..., None] * spread[:, None, None] * _FAR_STEPS
    far = (centre[:, None, None] + steps).reshape(len(centre), -1)
    with np.errstate(invalid="ignore"):
        first, second = np.diff(objective(far).reshape(-1, len(_FAR_STEPS))).T
        return bool(((second > _LEAST_RISE) & (np.abs(first - second) < 0.1 * second)).any())


def _highest_nodes(points: Points, objective: Objective, most: int = 6) -> list[Floats]:
    """The best nodes that a valley separates from every better one."""
    points = points[:, :: 1 + points.shape[1] // 20_000]
    values = objective(points)
    values = np.where(values < np.inf, values, -np.inf)
    order = np.argsort(-values, kind="stable")[:400]
    candidates, heights = points[:, order], values[order]
    found: list[Floats] = []
    between = np.linspace(0.1, 0.9, 9)
    while len(heights) and len(found) < most:
        found.append(candidates[:, 0])
        paths = candidates[..., None] + (candidates[:, :1] - candidates)[..., None] * between
        lowest = objective(paths.reshape(len(paths), -1)).reshape(paths.shape[1:]).min(axis=1)
        apart = (lowest < heights - 0.01) & (heights > heights[0] - 20)
        candidates, heights = candidates[:, apart], heights[apart]
    return found
