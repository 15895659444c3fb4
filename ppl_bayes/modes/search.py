"""Finds the peaks of a density by many cheap local searches at once.

Newton's method starts from the prior's draws; from the best and from scattered points of a wide
quasi-random scan; from the peaks of each component of a mixture; and then from every relabelling
of each peak found. No finite search is sure to find a peak, so :mod:`tempering` audits it.

Rinnooy Kan and Timmer (1987), "Stochastic global optimization methods, part II: multi level
methods", for choosing starts that no better point lies near.
"""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special
from scipy.spatial import KDTree
from scipy.stats import qmc

from ppl_bayes.arrays import Floats, LogValues, Points
from ppl_bayes.modes.landscape import Landscape, Region, defined
from ppl_bayes.modes.newton import Newton, Peak

_SCAN_WORK, _LEAST_SCAN, _MOST_SCAN = 4e7, 128, 2048  # nodes; points
_NEWTON_WORK = 4e8  # nodes, for the starts of one round
_EVALUATIONS_PER_START = 60  # for each dimension
_MAX_PERIODIC_WORK, _MAX_PERIODIC_SCAN = 8e9, 2**21
_POINTS_PER_CYCLE = 5  # along each axis, so that some point lands on the main lobe of each peak
_ITERATIONS = 50
_ROUGH = 0.02  # in a peak's widths: near enough for a frame to be fitted to it
_WORTH_RELABELLING = 300.0  # nats below the best: a mirror image may lie this far above its source
_DROP = 2.0  # nats, over two standard deviations of a Gaussian


class TooPeriodicError(Exception):
    """A periodic term repeats so often over the prior that its peaks cannot all be looked at."""


class PeakSearch:
    """``peaks`` are those found so far, of the highest estimated mass first."""

    def __init__(self, landscape: Landscape) -> None:
        self.landscape, self.region = landscape, Region.of(landscape)
        self.peaks: list[Peak] = []
        self._size = size = len(landscape.warped)
        self._affordable = _NEWTON_WORK / (landscape.cost * _EVALUATIONS_PER_START * size)
        self._n_starts = int(np.clip(self._affordable, 4 + 4 * size, 16 * size))
        starts = [self._from_scan(), self._from_components(), self._from_cycles()]
        self.search_from(np.hstack(starts))

    def search_from(self, starts: Points) -> None:
        """Add the peaks above these points, and above the relabellings of those."""
        found = self._ascend(starts)
        top = max((peak.value for peak in self.peaks), default=0.0)
        sources = [peak for peak in found if peak.value > top - _WORTH_RELABELLING][:4]
        if sources:
            images = np.hstack([(_relabellings(self._size) @ peak.point).T for peak in sources])
            self._ascend(self._best(images, self._at(images), self._n_starts // 2))

    def _at(self, points: Points) -> LogValues:
        inside, values = self.region.holds(points), np.full(points.shape[1], -np.inf)
        if inside.any():
            values[inside] = defined(self.landscape.log_density(points[:, inside]))
        return values

    def _best(self, points: Points, values: LogValues, count: int) -> Points:
        order = np.argsort(-values, kind="stable")[:count]
        return points[:, order[values[order] > -np.inf]]

    def _ascend(self, starts: Points) -> list[Peak]:
        """Returns the peaks that are new."""
        if not starts.shape[1]:
            return []
        newton = Newton(
            lambda points, _: self.landscape.log_density(points),
            starts,
            np.zeros(starts.shape[1], int),
            ends=(self.region.low, self.region.high),
            tolerance=_ROUGH,
        )
        new = []
        for peak in self._with_measured_frames(newton.run(_ITERATIONS)):
            if not any(_are_one(peak, known) for known in self.peaks):
                self.peaks.append(peak)
                new.append(peak)
        self.peaks.sort(key=lambda peak: -peak.log_mass)
        return new

    def _from_scan(self) -> Points:
        region = self.region
        count = int(np.clip(_SCAN_WORK / self.landscape.cost, _LEAST_SCAN, _MOST_SCAN))
        cube = _sobol(self._size, 1 << (count.bit_length() - 2))
        # Half lie where the prior does, and half spread evenly over the orders of magnitude.
        anywhere = np.where(self.landscape.warped[:, None], 24 * cube - 12, np.sinh(20 * cube - 10))
        points = np.hstack([region.points(special.ndtri(cube)), anywhere, region.draws])
        best = self._local_bests(points, self._n_starts // 2)
        return np.hstack(
            [best, region.draws[:, : self._n_starts // 4], points[:, : self._n_starts // 4]]
        )

    def _local_bests(self, points: Points, count: int) -> Points:
        """The highest of the points that are higher than their nearest neighbours."""
        values, region = self._at(points), self.region
        scaled = np.arcsinh((points.T - region.centre) / region.scale)
        high = np.argsort(-values, kind="stable")[:4096]
        neighbours = KDTree(scaled).query(scaled[high], 2 + 2 * self._size)[1]
        chosen = high[values[high] >= values[neighbours].max(axis=1)]
        return self._best(points[:, chosen], values[chosen], count)

    def _from_components(self) -> Points:
        landscape = self.landscape
        if not landscape.n_components:
            return np.zeros((self._size, 0))
        each = int(np.clip(self._affordable / landscape.n_components, 1, 3))
        components = np.repeat(np.arange(landscape.n_components), each)
        starts = np.column_stack([self.region.centre, self.region.draws[:, : each - 1]])
        newton = Newton(
            lambda points, which: landscape.log_component(points, components[which]),
            np.tile(starts, landscape.n_components),
            components,
            ends=(self.region.low, self.region.high),
            tolerance=_ROUGH,
        )
        distinct: list[Peak] = []
        for peak in newton.run(_ITERATIONS):
            if np.isfinite(peak.log_mass) and not any(_are_one(peak, x) for x in distinct):
                distinct.append(peak)
        return np.reshape([peak.point for peak in distinct], (-1, self._size)).T

    def _from_cycles(self) -> Points:
        """A periodic likelihood has a peak for every cycle, and each must have a point on it."""
        low, high = self.region.draws.min(axis=1), self.region.draws.max(axis=1)
        margin = np.maximum((high - low) / 2, np.where(self.landscape.warped, 2, self.region.scale))
        low, high = low - margin, high + margin
        cycles = self.landscape.cycles(low, high)
        if not cycles.any():
            return np.zeros((self._size, 0))
        count = np.prod(3 + _POINTS_PER_CYCLE * cycles)
        if not count <= min(_MAX_PERIODIC_SCAN, _MAX_PERIODIC_WORK / self.landscape.cost):
            raise TooPeriodicError
        points = low[:, None] + (high - low)[:, None] * _sobol(
            self._size, 1 << int(count).bit_length()
        )
        return self._local_bests(points, int(np.clip(4 * cycles.sum(), self._n_starts, 256)))

    def _with_measured_frames(self, peaks: list[Peak]) -> list[Peak]:
        """Shrink a frame where the function falls faster than its curvature says, as at a flat top."""
        peaks = [peak for peak in peaks if np.isfinite(peak.frame).all()]
        if not peaks:
            return []
        factors = 4.0 ** np.arange(-7, 1) * 2
        if not all(peak.smooth for peak in peaks):
            factors = 4.0 ** np.arange(-7, 9) * 2
        frames, tops = np.array([x.frame for x in peaks]), np.array([x.point for x in peaks])
        steps = frames[..., None, None] * np.outer([1, -1], factors)
        trials = np.moveaxis(tops[:, :, None, None, None] + steps, 1, 0)
        values = defined(self.landscape.log_density(trials.reshape(self._size, -1)))
        drops = np.array([x.value for x in peaks])[:, None, None, None] - values.reshape(
            trials.shape[1:]
        )
        # The gentler side counts: the other may be the edge of the support.
        n_within = np.cumprod(drops.min(axis=2) < 4 * _DROP, axis=-1).sum(axis=-1)
        ratios = factors[np.maximum(n_within - 1, 0)] / 2
        return [
            replace(peak, frame=peak.frame * (np.minimum(ratio, 1) if peak.smooth else ratio))
            for peak, ratio in zip(peaks, ratios)
            if np.isfinite(peak.log_mass)
        ]


def _are_one(peak: Peak, other: Peak) -> bool:
    gap = peak.point - other.point
    return all(np.abs(np.linalg.solve(x.frame, gap)).max() < 0.5 for x in (peak, other))


@cache
def _sobol(size: int, count: int) -> Points:
    return qmc.Sobol(size, rng=0).random(count).T + 2.0**-32


@cache
def _relabellings(size: int) -> Floats:
    """Every other way to permute the coordinates and change their signs, as matrices.

    Swapping two components permutes their means, and turns the logit of a weight into its negative.
    """
    orders = itertools.permutations(np.eye(size))
    signs = np.array(list(itertools.product([1, -1], repeat=size)))
    return np.concatenate([signs[:, :, None] * np.array(order) for order in orders])[1:]
