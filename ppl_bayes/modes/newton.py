"""Local maximisation of a function that is cheap to evaluate at many points at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ppl_bayes.arrays import Array

type Objective = Callable[[Array], Array]  # from (dimensions, lanes) to (lanes,)

_STEP = 0.005  # of finite differences, in units of the peak's own width


@dataclass(frozen=True)
class Peak:
    point: Array
    value: float
    frame: Array  # columns are steps over which the function falls by about a half
    smooth: bool  # whether Newton's method converged there


def _defined(objective: Objective, points: Array) -> Array:
    values = objective(points)
    return np.where(values < np.inf, values, -np.inf)


def climb(objective: Objective, start: Array, iterations: int = 60) -> Peak:
    """Newton's method, with differences taken in a frame that follows the curvature."""
    size = len(start)
    unit = np.eye(size)
    first, second = np.triu_indices(size, 1)
    diagonals = unit[:, first] + unit[:, second]
    stencil = _STEP * np.hstack([unit, -unit, 2 * unit, -2 * unit, diagonals, -diagonals])
    fractions = 2.0 ** np.arange(-24, 8)
    point, frame = start.astype(float), 0.1 * unit
    value = float(_defined(objective, point[:, None])[0])
    stalls = 0
    for _ in range(iterations if value > -np.inf else 0):
        around = _defined(objective, point[:, None] + frame @ stencil) - value
        if not np.isfinite(around).all():
            frame, stalls = frame / 20, stalls + 1
        else:
            up, down, far_up, far_down = around[: 4 * size].reshape(4, size)
            slope = (8 * (up - down) - (far_up - far_down)) / (12 * _STEP)
            bend = np.diag(up + down)
            across = around[4 * size :].reshape(2, -1).sum(axis=0)
            bend[second, first] = (across - bend[first, first] - bend[second, second]) / 2
            curvature, axes = np.linalg.eigh(-bend / _STEP**2)
            width = 1 / np.sqrt(np.maximum(np.abs(curvature), 1e-3))
            move = width * (axes.T @ slope)
            frame = frame @ axes * width
            if np.abs(move).max() < 1e-4 and (np.abs(np.log(width)) < 0.5).all():
                point = point + frame @ move
                value = float(_defined(objective, point[:, None])[0])
                return Peak(point, value, frame, bool((curvature > 0).all() and value > -np.inf))
            trials = point[:, None] + (frame @ move)[:, None] * fractions
            values = _defined(objective, trials)
            if values.max() > value:
                point, value = trials[:, values.argmax()], float(values.max())
            else:
                stalls += 1
        if stalls > 8:
            break
    return Peak(point, value, frame, False)


def summit(objective: Objective, start: Array) -> Peak:
    """Climb, and go on without derivatives where the top is a kink, a cliff or a plateau."""
    peak = climb(objective, start, 200)
    if peak.smooth or peak.value == -np.inf or len(start) > 3:
        return peak
    result = optimize.minimize(
        lambda point: min(-_defined(objective, point[:, None])[0], 1e300),
        peak.point,
        method="Nelder-Mead",
        options={"xatol": 1e-11, "fatol": 1e-13, "maxfev": 600 * len(start)},
    )
    return Peak(result.x, -result.fun, np.diag(0.1 + 0.1 * np.abs(result.x)), False)


def is_attained(objective: Objective, natural: Objective, peak: Peak, start: Array) -> bool:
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
    change = _defined(objective, nearby) - peak.value
    points = natural(nearby)
    with np.errstate(invalid="ignore"):
        same = np.isclose(points, points[:, -1:], rtol=1e-7, atol=1e-7).all(axis=0)
    # A short step from a smooth top changes nothing that can be measured.
    long = np.tile(np.abs(np.linalg.pinv(peak.frame) @ steps).max(axis=0) > 0.01, 2)
    level = (change[:-1] > -1e-11 * (1 + abs(peak.value))) & (long | (not peak.smooth))
    return not ((level & ~same[:-1]).any() or (change > 1e-5).any())


def _rises_to_a_pole(objective: Objective, natural: Objective, peak: Peak, start: Array) -> bool:
    """Whether it was still rising where the natural point had all but stopped at a bound."""
    path = np.linspace(start, peak.point, 200, axis=1)
    points = natural(path)
    with np.errstate(invalid="ignore"):
        left = np.abs(points - points[:, -1:])
        arrived = (left <= 1e-10 * left.max(axis=1, keepdims=True)).all(axis=0)
    heights = _defined(objective, path[:, arrived])
    return bool((heights[heights > -np.inf] < peak.value - 0.01).any())
