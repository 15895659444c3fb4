"""Finds the peaks of a density by many cheap local searches at once.

Newton's method starts from the prior's draws; from the best and from scattered points of a wide
quasi-random scan; from the peaks of each component of a mixture; from fits to a few random rows;
from the places that the data single out; from the far side of any valley along an axis, however
fine; and from every relabelling of each peak found.

Where that finds several weighty peaks, or the rows lead to a new one,
rounds of new starts go on until two in a row add none.
No search is sure to find every peak, so it is audited, or else proved to have missed nothing.

Fischler and Bolles (1981), "Random sample consensus", for the fits to a few rows.
Rinnooy Kan and Timmer (1987), "Stochastic global optimization methods, part II: multi level
methods", for choosing starts that no better point lies near.
"""

from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import compress

import numpy as np
import scipy
from scipy import special
from scipy.spatial import KDTree

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, Points
from ppl_bayes.base.streams import stream
from ppl_bayes.integrate.landscape import Landscape, Region, defined
from ppl_bayes.integrate.peaks.lbfgs import climbed
from ppl_bayes.integrate.peaks.lines import Line, lines_through
from ppl_bayes.integrate.peaks.newton import ROUGH, Newton, Peak, are_one
from ppl_bayes.integrate.peaks.relabelling import relabelled, relabellings

MAX_PEAKS = 130  # of weight, which the relabellings of five components stay within
_SCAN_WORK, _LEAST_SCAN, _MOST_SCAN = 4e7, 128, 2048  # nodes; points
_NEWTON_WORK = 4e8  # nodes, for the starts of one round
_TYPICAL_ITERATIONS = 15
_GRADIENT_COST = 3  # in evaluations
_GRADIENT_FROM = 8  # dimensions, from which L-BFGS does the climbing
_MAX_PERIODIC_WORK, _MAX_PERIODIC_SCAN = 8e9, 2**21
_POINTS_PER_CYCLE = 5  # along each axis, so that some point lands on the main lobe of each peak
_ITERATIONS = 50
_WORTH_RELABELLING = 300.0  # nats below the best: a mirror image may lie this far above its source
_WEIGHTY = 15.0  # nats below the best, within which a peak's own images are looked at in turn
HEAVY = 7.0  # nats, within which a peak has a thousandth of the best one's mass
_MAX_COMPONENTS = 27
_MAX_ROUNDS, _BARREN_ROUNDS = 24, 2
_ROW_WORK, _ROW_ITERATIONS, _MAX_ROW_DIMENSIONS = 2.5e8, 4, 8  # nodes in one round; Newton's steps
_AXIS_SOURCES = 16
_LINE_WORK, _LINE_POINTS = 1e9, (2**12, 2**21)  # nodes: about a second; the least and the most
_MOST_TOPS = 1000  # starts on one line
_DROP = 2.0  # nats, over two standard deviations of a Gaussian


class TooPeriodicError(Exception):
    """A periodic term repeats so often over the prior that its peaks cannot all be looked at."""


class PeakSearch:
    """``peaks`` are those found so far, the heaviest first. It ``is_settled`` unless they kept coming."""

    def __init__(self, landscape: Landscape) -> None:
        self.landscape, self.region = landscape, Region.of(landscape)
        self._log_density = partial(self.region.log_density, landscape)
        self.peaks: list[Peak] = []
        self._size = size = len(landscape.warped)
        self._gradient = landscape.gradient if size >= _GRADIENT_FROM else None
        stencil = _GRADIENT_COST * size if self._gradient else size * max(size + 1, 4)
        self.cost_of_start = landscape.cost * _TYPICAL_ITERATIONS * stencil
        self._affordable = _NEWTON_WORK / self.cost_of_start
        self._n_starts = int(np.clip(self._affordable, min(4 + 4 * size, 16), min(16 * size, 64)))
        self._relabellings = relabellings(landscape.placements, size)
        self._is_tame, starts = True, [self._from_scan()]
        if not landscape.is_log_concave:
            starts += [self._from_components(), self._from_cycles()]
        self.search_from(np.hstack(starts))
        self.is_settled = landscape.is_log_concave or self._settle(stream("starts"))

    def _settle(self, rng: np.random.Generator) -> bool:
        self.search_from(np.hstack([self._from_landmarks(rng), self._from_whole_fits()]))
        self.search_from(self._from_axes(self.peaks[:2]))
        barren, scanned, use_rows = (
            0,
            set(map(id, self.peaks[:2])),
            self._adds_weight(self._from_rows(rng)),
        )
        for _ in range(_MAX_ROUNDS):
            known = self._that_count()
            if not self._is_tame:
                return False
            if (
                (len(known) <= 1 and not use_rows)
                or len(known) > MAX_PEAKS
                or barren == _BARREN_ROUNDS
            ):
                return True
            sources = [peak for peak in known if id(peak) not in scanned][:_AXIS_SOURCES]
            scanned.update(map(id, sources))
            drawn = self.region.points(rng.standard_normal((self._size, self._n_starts // 2)))
            is_fruitful = self._adds_weight(np.hstack([drawn, self._from_axes(sources)]))
            is_fruitful |= use_rows and self._adds_weight(self._from_rows(rng))
            barren = 0 if is_fruitful else barren + 1
        return False

    def _adds_weight(self, starts: Points) -> bool:
        known = set(map(id, self.peaks))
        self.search_from(starts)
        return not known.issuperset(map(id, self._that_count()))

    def _that_count(self) -> list[Peak]:
        """The weighty peaks; or, where light ones are too many ever to be all found, the heavy ones."""
        return self.weighty(_WEIGHTY if len(self.weighty(_WEIGHTY)) <= MAX_PEAKS else HEAVY)

    def _from_landmarks(self, rng: np.random.Generator) -> Points:
        """The other coordinates are at the prior's draws, and at its centre."""
        landmarks, draws = self.landscape.landmarks, self.region.draws
        sizes = [len(each) for each in landmarks if len(each)]
        if not sizes:
            return np.zeros((self._size, 0))
        affordable = max(_SCAN_WORK / self.landscape.cost, _LEAST_SCAN)
        count = int(
            min(
                np.prod(sizes, dtype=float) * (1 + 3 * (len(sizes) < self._size)),
                affordable,
                _MOST_SCAN,
            )
        )
        points = draws[:, rng.integers(draws.shape[1], size=count)]
        points[:, : max(sizes)] = self.region.centre[:, None]
        for axis, own in enumerate(landmarks):
            if len(own):
                points[axis] = (
                    np.resize(rng.permutation(own), count)
                    if len(sizes) == 1
                    else rng.choice(own, count)
                )
        return self._apart(points, 4)

    def _from_whole_fits(self) -> Points:
        """The peak of the prior and all rows with each component alone, in any number of dimensions."""
        fits = self.landscape.row_fits
        if fits is None or fits.n_components == 1:
            return np.zeros((self._size, 0))
        components = np.arange(min(fits.n_components, _MAX_COMPONENTS))
        newton = Newton(
            lambda points, which: fits.log_density(points, np.ones((fits.n_rows, 1), bool), which),
            np.repeat(self.region.centre[:, None], len(components), 1),
            components,
            ends=(self.region.low, self.region.high),
            tolerance=ROUGH,
        )
        points = np.reshape([x.point for x in newton.run(2 * _ROW_ITERATIONS)], (-1, self._size)).T
        return points[:, self._is_new(points)]

    def _from_rows(self, rng: np.random.Generator) -> Points:
        """Where rows disagree, as with outliers, a few that agree lead to the peak of all their like."""
        fits, size = self.landscape.row_fits, self._size
        if fits is None or fits.n_rows <= size or size > _MAX_ROW_DIMENSIONS:
            return np.zeros((size, 0))
        # If half of the rows agree, one fit in 2^size has no others.
        affordable = _ROW_WORK / (fits.cost * _ROW_ITERATIONS * (size * (size + 1) + 5))
        count = int(np.clip(12 * fits.n_components * 2**size, 16, max(affordable, 16)))
        ranks = rng.permuted(np.tile(np.arange(fits.n_rows)[:, None], count), axis=0)
        rows, components = (
            ranks < size + (rng.random(count) < 0.3),
            np.arange(count) % fits.n_components,
        )
        newton = Newton(
            lambda points, which: fits.log_density(points, rows[:, which], components[which]),
            np.repeat(
                self.peaks[0].point[:, None] if self.peaks else self.region.centre[:, None],
                count,
                1,
            ),
            np.arange(count),
            ends=(self.region.low, self.region.high),
            tolerance=ROUGH,
        )
        points = np.reshape([peak.point for peak in newton.run(_ROW_ITERATIONS)], (-1, size)).T
        return self._apart(points, self._n_starts // 2)

    def _apart(self, points: Points, count: int) -> Points:
        """The highest of the points that a valley separates from each weighty peak."""
        values = self._log_density(points)
        order = np.argsort(-values, kind="stable")[: 8 * count]
        points, values = points[:, order], values[order]
        for peak in self.weighty(_WEIGHTY)[:_AXIS_SOURCES]:
            between = [share * points + (1 - share) * peak.point[:, None] for share in (0.5, 0.9)]
            dips = np.min([self._log_density(x) for x in between], axis=0)
            points, values = points[:, dips < values], values[dips < values]
        return self._best(points, values, count)

    def _from_axes(self, sources: list[Peak]) -> Points:
        """Other local maxima of the lines through these peaks. The best one's zigzags are followed up."""
        found = [np.zeros((self._size, 0))]
        for peak in sources:
            lines = lines_through(peak, self.region, self._log_density)
            found += [line.points(line.places[line.tops]) for line in lines]
            if peak is self.peaks[0] and self._is_tame:
                self._is_tame = self._resolve(lines)
        points = np.hstack(found)
        points = points[:, self._is_new(points)]
        return self._best(points, self._log_density(points), self._n_starts)

    def _resolve(self, lines: list[Line]) -> bool:
        """Climb each top that matters where a line zigzags. False if that cannot find them all."""
        most, n_rugged = np.clip(_LINE_WORK / self.landscape.cost, *_LINE_POINTS), 0
        for coarse in compress(lines, self._cycles == 0):  # a cycle has had its own start
            if (line := coarse.resolved(self._log_density, most)) is None:
                return False
            if line is not coarse:
                n_rugged, (points, frames) = n_rugged + (len(line.tops) > MAX_PEAKS), line.starts()
                if n_rugged > 1 or len(frames) > _MOST_TOPS:
                    return False  # with two rugged axes, there are peaks on no line
                self._ascend(points, frames)
        return True

    def search_from(self, starts: Points) -> None:
        """Add the peaks above these points, and above the relabellings of those."""
        if self._gradient and starts.size:
            starts = climbed(self._gradient, starts, self.region)
            starts = starts[:, self._is_new(starts)]
        found = self._ascend(starts)
        top = max((peak.value for peak in self.peaks), default=0.0)
        sources = [peak for peak in found if peak.value > top - _WORTH_RELABELLING][:4]
        tried = np.arange(len(self._relabellings))
        while sources and len(tried) and len(self.weighty(_WEIGHTY)) <= MAX_PEAKS:
            found, fruitful = self._ascend_images(sources, tried)
            least = self.peaks[0].log_mass - _WEIGHTY
            sources = [peak for peak in found if peak.log_mass > least]
            if len(tried) == len(self._relabellings) and len(fruitful) and self._size > 3:
                tried = fruitful  # the true symmetries, which lead on to all the other labellings

    def weighty(self, depth: float) -> list[Peak]:
        """Those within so many nats of the greatest mass."""
        return [peak for peak in self.peaks if peak.log_mass > self.peaks[0].log_mass - depth]

    def _ascend_images(self, sources: list[Peak], tried: Indices) -> tuple[list[Peak], Indices]:
        """The new peaks, and which of the relabellings ``tried`` kept a source's height."""
        points = np.column_stack([peak.point for peak in sources])
        images = np.hstack([relabelled(self._relabellings[k], points) for k in tried])
        values, is_new = self._log_density(images), self._is_new(images)
        is_level = is_new & (values > self.peaks[0].value - _WEIGHTY)
        # A true mirror image falls only by its prior. In few dimensions, any image is a fair start.
        floor = -np.inf if self._size <= 3 else self.peaks[0].value - _WORTH_RELABELLING
        order = np.argsort(-values, kind="stable")
        order = order[(is_new & (values > floor))[order]]
        order = order[np.sort(np.unique(images[:, order].round(4), True, axis=1)[1])]
        order = order[: max(self._n_starts // 2, min(is_level.sum(), MAX_PEAKS))]
        frames = [
            relabelled(self._relabellings[tried[k]], sources[source].frame)
            for k, source in zip(*np.divmod(order, len(sources)))
        ]
        found = self._ascend(images[:, order], np.array(frames))
        return found, tried[np.unique(np.flatnonzero(is_level) // len(sources))]

    def _is_new(self, points: Points) -> Mask:
        """Whether each point is clear of every known peak."""
        is_new = np.ones(points.shape[1], bool)
        for peak in self.peaks:
            scores = np.linalg.solve(peak.frame, points - peak.point[:, None])
            is_new &= np.abs(scores).max(axis=0) > 1
        return is_new

    def _best(self, points: Points, values: LogValues, count: int) -> Points:
        order = np.argsort(-values, kind="stable")[:count]
        return points[:, order[values[order] > -np.inf]]

    def _ascend(self, starts: Points, frames: Floats | None = None) -> list[Peak]:
        """Returns the peaks that are new."""
        if not starts.shape[1]:
            return []
        newton = Newton(
            lambda points, _: self.landscape.log_density(points),
            starts,
            np.zeros(starts.shape[1], int),
            ends=(self.region.low, self.region.high),
            tolerance=ROUGH,
            frames=frames,
            gradient=self._gradient,
        )
        new = []
        for peak in self._with_measured_frames(newton.run(_ITERATIONS)):
            if not any(are_one(peak, known) for known in self.peaks):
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
        values, region = self._log_density(points), self.region
        scaled = np.arcsinh((points.T - region.centre) / region.scale)
        high = np.argsort(-values, kind="stable")[:4096]
        neighbours = KDTree(scaled).query(scaled[high], 2 + 2 * self._size)[1]
        chosen = high[values[high] >= values[neighbours].max(axis=1)]
        return self._best(points[:, chosen], values[chosen], count)

    def _from_components(self) -> Points:
        """The peaks with one switch held at a time. In more dimensions, ``SwitchSearch`` does this."""
        landscape, sizes = self.landscape, self.landscape.switch_sizes
        if not sizes or self._size > 3:
            return np.zeros((self._size, 0))
        held = [(k, value) for k, size in enumerate(sizes) for value in range(size)]
        switches, values = np.array(held[:_MAX_COMPONENTS]).T
        states = np.where(np.arange(len(sizes))[:, None] == switches, values, -1)
        each = int(np.clip(self._affordable / len(values), 1, 3))
        components = np.repeat(np.arange(len(values)), each)
        starts = np.column_stack([self.region.centre, self.region.draws[:, : each - 1]])
        newton = Newton(
            lambda points, which: landscape.log_given(points, states[:, components[which]]),
            np.tile(starts, len(values)),
            components,
            ends=(self.region.low, self.region.high),
            tolerance=ROUGH,
        )
        distinct: list[Peak] = []
        for peak in newton.run(_ITERATIONS):
            if np.isfinite(peak.log_mass) and not any(are_one(peak, x) for x in distinct):
                distinct.append(peak)
        return np.reshape([peak.point for peak in distinct], (-1, self._size)).T

    @cached_property
    def _cycles(self) -> Floats:
        return self.landscape.cycles(*self.region.bulk)

    def _from_cycles(self) -> Points:
        """A periodic likelihood has a peak for every cycle, and each must have a point on it."""
        low, high = self.region.bulk
        if not (cycles := self._cycles).any():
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


@cache
def _sobol(size: int, count: int) -> Points:
    return scipy.stats.qmc.Sobol(size, rng=0).random(count).T + 2.0**-32
