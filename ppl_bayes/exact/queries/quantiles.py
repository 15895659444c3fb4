"""Quantiles of mixtures: of points, of uniform pieces, and of distributions with a known CDF."""

from collections.abc import Callable

import numpy as np

from ppl_bayes.arrays import Array


def of_atoms(values: Array, weights: Array, levels: Array) -> Array:
    order = np.argsort(values)
    order = order[weights[order] > 0]
    cumulative = np.cumsum(weights[order])
    # A level that equals a cumulative probability must not slip past it by rounding.
    place = np.searchsorted(cumulative / cumulative[-1], levels * (1 - 1e-12))
    return values[order][np.where(levels == 1, -1, place)]


def _rank(x: Array) -> Array:
    """Neighbouring doubles have neighbouring ranks."""
    return np.abs(x, dtype=float).view(np.int64) * np.where(x < 0, -1, 1)


def _double(rank: Array) -> Array:
    return np.copysign(np.abs(rank).view(float), rank)


def by_bisection(cdf: Callable[[Array], Array], levels: Array, low: Array, high: Array) -> Array:
    """The least x in each bracket where a rising ``cdf`` reaches the level.

    It halves the doubles that are left, not their range, so 1e-200 is found as exactly as 1.
    """
    unknown = np.isnan(low) | np.isnan(high)
    low, high = (_rank(np.clip(np.nan_to_num(end), -1e300, 1e300)) for end in (low, high))
    while (low < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        reached = cdf(_double(middle)) >= levels
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return np.where(unknown, np.nan, _double(high))


def of_segments(segments: Array, levels: Array) -> Array:
    """``segments`` has rows of lower ends, upper ends and masses."""
    low, high, mass = segments[:, segments[2] > 0]
    mass = mass / mass.sum()
    found = []
    for level, least, most in zip(
        levels, of_atoms(low, mass, levels), of_atoms(high, mass, levels)
    ):
        near = (high >= least) & (low <= most)
        below, start, stop, share = mass[high < least].sum(), low[near], high[near], mass[near]

        def cdf(x: Array, start: Array = start, stop: Array = stop, share: Array = share) -> Array:
            with np.errstate(divide="ignore", invalid="ignore"):
                return share @ np.where(x >= stop, 1, np.fmax((x - start) / (stop - start), 0))

        found.append(by_bisection(cdf, level - below, least, most))
    return np.array(found)
