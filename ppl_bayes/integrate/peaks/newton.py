"""Newton's method from many starts at once, on a function that is cheap in batches.

Each start keeps a *frame* F, whose columns are about one standard deviation of its peak. Slopes g
and curvatures H are finite differences along that frame, so they stay accurate however narrow or
tilted the peak is. With H = -V diag(c) V', the next frame is F V / sqrt|c|, and the step is
F V (V'g / |c|), times the best of a few multiples. Taking |c| makes every step go uphill.

Nocedal and Wright (2006), "Numerical Optimization", sections 3.4 and 8.1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, Points
from ppl_bayes.integrate.landscape import GradientFunction, defined

# From points, and the number of the start that each belongs to, to the function's values.
type BatchObjective = Callable[[Points, Indices], LogValues]

ROUGH = 0.02  # a tolerance, in a peak's widths: near enough for a frame to be fitted to it
_DIFFERENCE = 0.002  # in frame units: rounding and the third derivative spoil it about equally
_LEAST_CURVATURE = 1e-3  # so that a frame grows at most thirtyfold in one step
_MULTIPLES = np.array([1 / 16, 1 / 4, 1, 3, 10])
_MAX_STALLS = 8
_SAME_PEAK = 0.3  # starts this near, in frame units, are on their way to one peak


@dataclass(frozen=True)
class Peak:
    point: Floats
    value: float
    frame: Floats  # columns are steps over which the function falls by about a half
    smooth: bool  # whether Newton's method converged there
    team: int = 0

    @property
    def log_mass(self) -> float:
        """Laplace's estimate, but for a constant."""
        return self.value + float(np.linalg.slogdet(self.frame)[1])


def are_one(peak: Peak, other: Peak) -> bool:
    gap = peak.point - other.point
    return all(np.abs(np.linalg.solve(x.frame, gap)).max() < 0.5 for x in (peak, other))


class Newton:
    """The state of every start; arrays have the starts along their first axis.

    Starts with equal ``teams`` are on the same function, and only the best of those that meet goes on.
    A noisy function needs a long ``difference``, in frame units.
    """

    def __init__(
        self,
        objective: BatchObjective,
        starts: Points,
        teams: Indices,
        *,
        ends: tuple[Floats, Floats] | None = None,
        tolerance: float = 1e-4,
        frames: Floats | None = None,
        gradient: GradientFunction | None = None,
        difference: float = 0.0,
    ) -> None:
        self._objective, self._gradient, self._teams = objective, gradient, teams
        self._ends, self._tolerance, self._difference = ends, tolerance, difference
        size, count = starts.shape
        self.points = starts.T.astype(float)
        widths = np.maximum(0.1, 1e-6 * np.abs(self.points))
        self.frames = np.eye(size) * widths[:, None, :] if frames is None else frames.copy()
        self.values = self._at(self.points[:, :, None], np.arange(count))[:, 0]
        self._strides, self._stalls = np.ones(count), np.zeros(count, int)
        self.kept = self.values > -np.inf
        self.smooth, self._active = np.zeros(count, bool), self.kept.copy()

    def run(self, iterations: int) -> list[Peak]:
        """The peaks reached, highest first."""
        with np.errstate(all="ignore"):
            for _ in range(iterations):
                if not self._active.any():
                    break
                self._step(np.flatnonzero(self._active))
                self._merge()
        order = np.flatnonzero(self.kept)[np.argsort(-self.values[self.kept], kind="stable")]
        values, smooth, teams = (x.tolist() for x in (self.values, self.smooth, self._teams))
        return [Peak(self.points[i], values[i], self.frames[i], smooth[i], teams[i]) for i in order]

    def _at(self, points: Floats, which: Indices) -> LogValues:
        """From ``(starts, dimensions, trials)`` to ``(starts, trials)``."""
        flat = np.moveaxis(points, 1, 0).reshape(points.shape[1], -1)
        values = self._objective(flat, np.repeat(which, points.shape[2]))
        return defined(values).reshape(len(which), points.shape[2])

    def _from_gradients(self, which: Indices, gradient: GradientFunction) -> tuple[Floats, Floats]:
        size, frames = self.points.shape[1], self.frames[which]
        around = self.points[which, :, None] + _DIFFERENCE * frames @ np.eye(size, size + 1)
        found = gradient(np.moveaxis(around, 1, 0).reshape(size, -1))[1]
        slopes = frames.mT @ np.moveaxis(found.reshape(size, len(which), -1), 0, 1)
        bends = (slopes[..., -1:] - slopes[..., :-1]) / _DIFFERENCE
        return slopes[..., -1], (bends + bends.mT) / 2

    def _from_differences(self, which: Indices) -> tuple[Floats, Floats]:
        """Slopes and curvatures along each frame."""
        size = self.points.shape[1]
        unit, (first, second) = np.eye(size), np.triu_indices(size, 1)
        diagonals = unit[:, first] + unit[:, second]
        is_precise = self._tolerance < 1e-3
        stencil = np.hstack(
            [unit, -unit, diagonals, -diagonals, *[2 * unit, -2 * unit] * is_precise]
        )
        # Far from any peak the values are huge, and a short step is lost in their rounding.
        step = np.maximum(
            self._difference or _DIFFERENCE * (1 if is_precise else 10),
            3e-6 * np.sqrt(np.abs(self.values[which])),
        )[:, None]
        around = self.points[which, :, None] + self.frames[which] @ stencil * step[..., None]
        rises = self._at(around, which) - self.values[which, None]
        up, down = rises[:, :size], rises[:, size : 2 * size]
        slopes = (up - down) / (2 * step)
        if is_precise:
            slopes = (8 * (up - down) - rises[:, -2 * size : -size] + rises[:, -size:]) / (
                12 * step
            )
        bends = unit * (up + down)[:, None, :]
        across = (
            rises[:, 2 * size : 2 * size + 2 * len(first)].reshape(len(which), 2, -1).sum(axis=1)
        )
        bends[:, second, first] = (across - bends[:, first, first] - bends[:, second, second]) / 2
        return slopes, -bends / step[..., None] ** 2

    def _step(self, which: Indices) -> None:
        if self._gradient:
            slopes, curvatures = self._from_gradients(which, self._gradient)
        else:
            slopes, curvatures = self._from_differences(which)
        is_finite = (np.abs(curvatures) < 1e150).all(axis=(1, 2)) & np.isfinite(slopes).all(axis=1)
        self.frames[which[~is_finite]] /= 20  # the edge of the support is near
        self._stalls[which[~is_finite]] += 1
        which = which[is_finite]
        if len(which):
            curvature, axes = np.linalg.eigh(curvatures[is_finite])
            widths = 1 / np.sqrt(np.maximum(np.abs(curvature), _LEAST_CURVATURE))
            moves = widths * np.einsum("sij,si->sj", axes, slopes[is_finite])
            self.frames[which] = self.frames[which] @ axes * widths[:, None, :]
            arrived = (np.abs(moves) < self._tolerance) & (np.abs(np.log(widths)) < 0.5)
            self._search_line(
                which, np.einsum("sij,sj->si", self.frames[which], moves), arrived.all(1)
            )
            self.smooth[which] = (arrived & (curvature > 0)).all(axis=1)
            self._active[which[arrived.all(axis=1)]] = False
        self._active &= (self._stalls <= _MAX_STALLS) & np.isfinite(self.frames).all(axis=(1, 2))

    def _search_line(self, which: Indices, steps: Floats, arrived: Mask) -> None:
        multiples = np.where(arrived[:, None], 1, self._strides[which, None] * _MULTIPLES)
        trials = self.points[which, :, None] + steps[..., None] * multiples[:, None, :]
        if self._ends:
            trials = np.clip(trials, self._ends[0][:, None], self._ends[1][:, None])
        values = self._at(trials, which)
        best, rows = values.argmax(axis=1), np.arange(len(which))
        top = values[rows, best]
        rose = (top > self.values[which]) | (arrived & (top > -np.inf))
        self._stalls[which] += top < self.values[which] + 1e-9 * self._tolerance
        self.points[which[rose]], self.values[which[rose]] = trials[rows, :, best][rose], top[rose]
        # Next time, look around the multiple that worked, unless Newton's own step is in reach.
        chosen = multiples[rows, best]
        near = (chosen >= 1 / 4) & (chosen <= 3)
        self._strides[which] = np.where(rose, np.where(near, 1, chosen), self._strides[which] / 256)

    def _merge(self) -> None:
        kept = np.flatnonzero(self.kept & np.isfinite(self.frames).all(axis=(1, 2)))
        if len(np.unique(self._teams[kept])) == len(kept):
            return
        gaps = self.points[kept] - self.points[kept, None]
        inverses = np.linalg.pinv(self.frames[kept], rtol=1e-300)
        near = np.abs(gaps @ inverses.mT).max(axis=2) < _SAME_PEAK
        rank = np.argsort(np.lexsort((self.values[kept], self.smooth[kept])))
        beaten = (
            near & near.T & (rank > rank[:, None]) & (self._teams[kept] == self._teams[kept, None])
        )
        self.kept[kept[beaten.any(axis=1)]] = False
        self._active &= self.kept
