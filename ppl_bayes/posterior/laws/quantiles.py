"""Quantiles of mixtures: of points, and of distributions with a known CDF.

Q(level) = the least x with F(x) >= level,   F = sum over components k of weight_k F_k
"""

from collections.abc import Callable

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Probabilities

# A level that equals a cumulative probability must not slip past it by rounding.
_ROUNDING = 1e-12
_HUGE = 1e300  # stands for an infinite end, with room for a CDF to shift and scale it


def of_atoms(values: Floats, weights: Floats, levels: Probabilities) -> Floats:
    """Quantiles of point masses at ``values``. The weights need not add up to one."""
    order = np.argsort(values)
    order = order[weights[order] > 0]
    cumulative = np.cumsum(weights[order])
    place = np.searchsorted(cumulative / cumulative[-1], levels * (1 - _ROUNDING))
    return values[order][np.where(levels == 1, -1, place)]


def _rank(x: Floats) -> Array:
    """Neighbouring doubles have neighbouring ranks."""
    return np.abs(x, dtype=float).view(np.int64) * np.where(x < 0, -1, 1)


def _double(rank: Array) -> Floats:
    """The inverse of ``_rank``."""
    return np.copysign(np.abs(rank).view(float), rank)


def _middle(low: Array, high: Array) -> Array:
    return (low >> 1) + (high >> 1) + (low & high & 1)


def between(low: Floats, high: Floats) -> Floats:
    """The double that has as many others on either side."""
    return _double(_middle(_rank(low), _rank(high)))


def by_bisection(
    cdf: Callable[[Floats], Probabilities], levels: Probabilities, low: Floats, high: Floats
) -> Floats:
    """The least x in each bracket where a rising ``cdf`` reaches the level.

    It halves the doubles that are left, not their range, so 1e-200 is found as exactly as 1.
    """
    unknown = np.isnan(low) | np.isnan(high)
    low, high = (_rank(np.clip(np.nan_to_num(end), -_HUGE, _HUGE)) for end in (low, high))
    while (low < high).any():
        middle = _middle(low, high)
        reached = cdf(_double(middle)) >= levels
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return np.where(unknown, np.nan, _double(high))


def cdf_of_atoms(values: Floats, weights: Probabilities, x: Floats) -> Probabilities:
    """From ``(nodes, atoms)`` values and ``(points, nodes or 1)`` places, to ``(points, nodes)``."""
    found = []
    for row, points in zip(values, np.broadcast_to(x, (len(x), len(values))).T):
        order = np.argsort(points)
        masses = np.bincount(np.searchsorted(points[order], row), weights, len(points) + 1)
        found.append(np.cumsum(masses)[np.argsort(order)])
    return np.array(found).T
