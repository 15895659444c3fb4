"""Many integrals in one or two dimensions at once: one for each group, in each lane.

Newton's method finds each peak c, and a triangular frame F whose columns are about one standard
deviation long. The trapezoid rule then runs over c + F s sinh(t / s). Along each axis its even and
odd nodes are two rules of twice the step; where those differ, the step is shortened.

Points are ``(dimensions, groups, lanes, ...)``, and weights ``(groups, lanes, *axes)``.

Pinheiro and Bates (1995), "Approximations to the log-likelihood function in the nonlinear
mixed-effects model".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, Probabilities
from ppl_bayes.integrate.sinh_rule import sinh_rule, sinh_scores
from ppl_bayes.integrate.tabulated import cumulative, reaching

# From the numbers of some lanes, and ``(dimensions, groups, those lanes, nodes)`` points.
type LogDensities = Callable[[Indices, Floats], LogValues]

_EXTRA_LEVELS = 2  # that a lane may use of its own accord
_ITERATIONS = 40
_FIRST_RADIUS = 4.0  # of the trust region
_LEAST_CURVATURE = 1 / 16  # so a frame grows fourfold at most
_BLIND_CURVATURE = 64  # so it backs off an edge
_HALF_STEP_GAP = 2e-4  # the error at the full step is about the square of this
_EDGE_SHARE, _TOLERATED_EDGE_SHARE = 1e-9, 1e-6  # of an end node beside the heaviest
_THINNEST = 1e-12  # a peak's width beside its place, below which doubles cannot resolve it


@dataclass
class _Frames:
    """``columns[j]`` is the j-th direction. Only the last of them moves the last coordinate."""

    centre: Floats
    columns: Floats

    def __getitem__(self, lanes: Indices) -> "_Frames":
        return _Frames(self.centre[..., lanes], self.columns[..., lanes])

    @property
    def widths(self) -> Floats:
        return np.einsum("jj...->j...", self.columns)

    @property
    def is_resolved(self) -> Mask:
        return (self.widths > _THINNEST * np.abs(self.centre)).all(axis=0)

    def points(self, scores: Floats) -> Floats:
        """For each direction, its scores broadcast to ``(groups, lanes, nodes)``."""
        steps = (column[..., None] * own for column, own in zip(self.columns, scores))
        return reduce(np.add, steps, self.centre[..., None])


def _product(axes: Sequence[Floats]) -> Floats:
    return np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))


def _newton(logs: LogValues, columns: Floats) -> tuple[Floats, Floats, Mask]:
    """The step and the next frame, and whether the frame fitted already.

    ``logs`` has the values half a column either side, ``(3, ..., groups, lanes)``.
    """
    size, is_finite = len(columns), np.isfinite(logs).all(axis=tuple(range(len(columns))))
    lines = [logs] if size == 1 else [logs[:, 1], logs[1]]
    slopes = np.where(is_finite, [right - left for left, _, right in lines], 0)
    bends = np.array([4 * (2 * middle - left - right) for left, middle, right in lines])
    if size == 2:  # shear the second direction until it is conjugate to the first
        mixed = logs[0, 2] + logs[2, 0] - logs[0, 0] - logs[2, 2]
        shear = np.where(is_finite & (mixed**2 < bends[0] * bends[1]), mixed / bends[0], 0)
        columns = np.array([columns[0], columns[1] - shear * columns[0]])
        slopes[1], bends[1] = slopes[1] - shear * slopes[0], bends[1] - shear * mixed
    is_cap = (bends > 0).all(axis=0)
    # On a tail that falls as a power, the slope over the bend's size is the distance to the peak.
    bends = np.where(is_finite, np.maximum(np.abs(bends), _LEAST_CURVATURE), _BLIND_CURVATURE)
    step = (columns * (slopes / bends)[:, None]).sum(axis=0)
    ratios = np.maximum(bends**-0.5, 1e-3)
    return step, columns * ratios[:, None], is_cap & (np.abs(np.log(ratios)) < 0.7).all(axis=0)


def _find_peaks(
    log_densities: LogDensities, starts: Floats, lanes: Indices
) -> tuple[_Frames, Mask]:
    """In these lanes, within a trust region; also where nothing was possible."""
    shape = starts.shape
    size, stencil = shape[0], _product([np.array([-0.5, 0, 0.5])] * shape[0])
    frames = _Frames(starts.copy(), np.eye(size)[..., None, None] * np.ones(shape[1:]))
    steps, best = np.zeros(shape), np.full(shape[1:], -np.inf)
    radii = np.full(shape[1:], _FIRST_RADIUS)
    for _ in range(_ITERATIONS):
        old, old_step = frames[lanes], steps[..., lanes]
        trial = _Frames(old.centre + old_step, old.columns)
        logs = np.moveaxis(log_densities(lanes, trial.points(stencil)), -1, 0)
        height = logs[len(logs) // 2]
        step, columns, fitted = _newton(logs.reshape(*[3] * size, *height.shape), old.columns)
        rose, length = height >= best[:, lanes] - 0.1, np.abs(old_step).max(axis=0)
        radius = np.where(rose, np.maximum(radii[:, lanes], 8 * length), length / 4)
        step = np.where(rose, step, old_step)
        step *= np.fmin(radius / np.abs(step).max(axis=0), 1)
        frames.centre[..., lanes] = np.where(rose, trial.centre, old.centre)
        frames.columns[..., lanes] = np.where(rose, columns, old.columns)
        best[:, lanes] = np.where(rose, height, best[:, lanes])
        is_near = (np.abs(step) < 0.5 * (new := frames[lanes]).widths).all(axis=0)
        # A frame that grew along a heavy tail may now straddle the peak, so it is measured again.
        steps[..., lanes], radii[:, lanes] = np.where(is_near & ~rose, 0, step), radius
        settled = is_near & fitted & rose
        hopeless = (best[:, lanes] == -np.inf) | ~new.is_resolved
        if not len(lanes := lanes[~(settled | hopeless).all(axis=0)]):
            break
    frames.centre += np.clip(steps, -frames.widths, frames.widths)
    return frames, best == -np.inf


class SmallIntegrals:
    """``shape`` is (dimensions, groups, lanes). ``level`` is the least that the rule uses.

    A search starts at zero; where the density underflows there, at the peak of the prior.
    Once masses are worked out, ``unresolved`` has the lanes that even the finest rule left rough.
    """

    def __init__(
        self,
        log_densities: LogDensities,
        log_priors: LogDensities,
        shape: tuple[int, int, int],
        level: int,
        *,
        may_have_heavy_tails: bool = False,
    ) -> None:
        self._rule, self._is_long = (
            partial(sinh_rule, is_long=may_have_heavy_tails),
            may_have_heavy_tails,
        )
        self._log_densities, self._size, self._level = log_densities, shape[0], level
        self._lanes, zeros = np.arange(shape[2]), np.zeros(shape)
        self._frames, is_lost = _find_peaks(log_densities, zeros, self._lanes)
        if len(lost := np.flatnonzero(is_lost.any(axis=0))):
            again = _find_peaks(
                log_densities, _find_peaks(log_priors, zeros, lost)[0].centre, lost
            )[0]
            self._frames.centre[..., is_lost] = again.centre[..., is_lost]
            self._frames.columns[..., is_lost] = again.columns[..., is_lost]

    def _levels(self, level: int) -> list[float]:
        """Along each axis, such that a level costs alike in either dimension."""
        return [level / self._size] * self._size

    def _weights(self, lanes: Indices, levels: Sequence[float]) -> tuple[list[Floats], LogValues]:
        """The relative weights along each axis, and the log masses."""
        (_, scores, log_steps), frames = zip(*map(self._rule, levels)), self._frames[lanes]
        logs = self._log_densities(lanes, frames.points(_product(scores)))
        logs += _product(log_steps).sum(axis=0)
        top = np.maximum(logs.max(axis=-1), -1e300)
        weights = np.exp(logs - top[..., None]).reshape(*top.shape, *map(len, scores))
        margins = [weights] if self._size == 1 else [weights.sum(axis=3), weights.sum(axis=2)]
        masses = top + np.log(margins[0].sum(axis=-1) * frames.widths.prod(axis=0))
        return margins, np.where(frames.is_resolved, masses, np.nan)

    def _refinements(
        self, *, for_variances: bool = False
    ) -> Iterator[tuple[int, Indices, Floats, LogValues]]:
        """Each level, the lanes that need it, the last axis's relative weights, and the log masses."""
        lanes = self._lanes
        for level in range(self._level, self._level + _EXTRA_LEVELS + 1):
            margins, masses = self._weights(lanes, self._levels(level))
            yield level, lanes, margins[-1], masses
            is_rough, edges = _are_rough(margins), _edge_shares(margins)
            if for_variances:
                squares = _edge_shares([margins[0] * self._rule(level)[1] ** 2])
                is_rough |= squares > _TOLERATED_EDGE_SHARE
            self.unresolved = lanes[is_rough | (edges > _TOLERATED_EDGE_SHARE)]
            if not len(lanes := lanes[is_rough | (edges > _EDGE_SHARE)]):
                break

    def _integrate(self) -> tuple[LogValues, int]:
        """The log masses, and the highest level that was needed."""
        masses = np.empty(self._frames.centre.shape[1:])
        for level, lanes, _, found in self._refinements():
            masses[:, lanes], highest = found, level
        return masses, highest

    def log_masses(self) -> LogValues:
        return self._integrate()[0]

    def errors(self) -> Floats:
        """How far a much finer and wider rule differs, which may see a second peak."""
        masses, level = self._integrate()
        finer = self._weights(self._lanes, self._levels(max(level + 1, self._level + 3)))[1]
        return np.where(masses == -np.inf, 0, np.abs(finer - masses))

    def last_marginals(
        self, *, is_fine: bool
    ) -> Iterator[tuple[Indices, Callable[[float], Floats], Probabilities]]:
        """For the lanes that end at each level: their numbers, their points at each node plus some
        share of a step, and the nodes' weights."""
        steps = list(self._refinements(for_variances=self._is_long))
        later_lanes = [*(step[1] for step in steps[1:]), np.zeros(0, int)]
        for (level, lanes, weights, _), later in zip(steps, later_lanes):
            if not (ends := ~np.isin(lanes, later)).any():
                continue
            (*others, last), lanes, weights = self._levels(level), lanes[ends], weights[:, ends]
            if is_fine and last < 1:  # a CDF converges more slowly than a mass
                weights = self._weights(lanes, [*others, last := 1])[0][-1]
            points = partial(self._along_last, self._frames[lanes], self._rule(last)[0])
            yield lanes, points, weights / weights.sum(axis=-1, keepdims=True)

    def _along_last(self, frames: _Frames, t: Floats, share: float) -> Floats:
        scores = sinh_scores(t + share * (t[1] - t[0]))
        return frames.points(np.outer(np.eye(self._size)[-1], scores))

    def sample(self, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        """A point for each integral, the last coordinate first, and the log masses."""
        points, masses = (
            np.empty(self._frames.centre.shape),
            np.empty(self._frames.centre.shape[1:]),
        )
        for level, lanes, weights, found in self._refinements():
            (t, scores, log_steps), frames = self._rule(level / self._size), self._frames[lanes]
            drawn = frames.centre + frames.columns[-1] * _draw(t, weights, rng)
            if self._size == 2:
                line = drawn[..., None] + frames.columns[0][..., None] * scores
                logs = self._log_densities(lanes, line) + log_steps
                drawn += frames.columns[0] * _draw(t, special.softmax(logs, axis=-1), rng)
            points[..., lanes], masses[:, lanes] = drawn, found
        return points, masses


def _are_rough(margins: list[Floats]) -> Mask:
    """For each lane, whether some group's even and odd nodes differ."""
    even, odd = (np.array([x[..., k::2].sum(axis=-1) for x in margins]) for k in (0, 1))
    return (np.abs(even - odd) > _HALF_STEP_GAP * (even + odd)).any(axis=(0, 1))


def _edge_shares(margins: list[Floats]) -> Floats:
    """For each lane, the most that some group's end nodes weigh beside its heaviest."""
    shares = [(x[..., 0] + x[..., -1]) / x.max(axis=-1) for x in margins]
    return np.fmax.reduce(shares, axis=(0, 1))


def _draw(t: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    """A score for each group and lane."""
    shares = weights / weights.sum(axis=-1, keepdims=True)
    cell, share = reaching(cumulative(shares), shares, rng.random(weights.shape[:-1]))
    return sinh_scores(t[cell] + share * (t[1] - t[0]))
