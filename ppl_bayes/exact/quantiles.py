"""Quantiles of mixtures: of points, of uniform pieces, and of distributions with a known CDF."""

from collections.abc import Callable

import numpy as np

from ppl_bayes.graph.ops import Array


def of_atoms(values: Array, weights: Array, levels: Array) -> Array:
    order = np.argsort(values)
    order = order[weights[order] > 0]
    cumulative = np.cumsum(weights[order])
    # A level that equals a cumulative probability must not slip past it by rounding.
    place = np.searchsorted(cumulative / cumulative[-1], levels * (1 - 1e-12))
    return values[order][np.where(levels == 1, -1, place)]


def by_bisection(cdf: Callable[[Array], Array], levels: Array, low: Array, high: Array) -> Array:
    """The least x in each bracket where a rising ``cdf`` reaches the level."""
    low, high = (np.arcsinh(np.clip(end, -1e300, 1e300)) for end in (low, high))
    for _ in range(200):
        middle = (low + high) / 2
        if (high - low <= 1e-14 * np.abs(middle)).all():
            break
        reached = cdf(np.sinh(middle)) >= levels
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.sinh(high)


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
