"""A scalar's law, from its values and weights at the evenly spaced nodes of a trapezoid rule.

The CDF at a node is the trapezoid sum with Gregory's end correction. Between nodes, both it and the
scalar are cubic Hermite splines in the node's number. Nodes run along the last axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.integrate.scalar_laws import ScalarLaws


@dataclass(frozen=True)
class Tabulated(ScalarLaws):
    """``values`` rise, with ``slopes`` for each node; ``below`` is the CDF, and ``rises`` its slope.

    The weights are those slopes if it ``is_trapezoid``, and every other node is then a rule too.
    """

    values: Floats
    slopes: Floats
    weights: Probabilities
    below: Probabilities
    rises: Floats
    is_trapezoid: bool

    def moments(self) -> tuple[Floats, Floats]:
        values = np.where(self.weights > 0, self.values, 0)
        mean = (values * self.weights).sum(axis=-1)
        squares = (values - mean[..., None]) ** 2 * self.weights
        # A moment that leans on the last nodes may not exist.
        is_cut = squares[..., 0] + squares[..., -1] > 1e-4 * squares.sum(axis=-1)
        return mean, np.where(is_cut, np.nan, squares.sum(axis=-1))

    def cdf(self, x: Floats) -> Probabilities:
        return _hermite(self.below, self.rises, *reaching(self.values, self.slopes, x))

    def density(self, x: Floats) -> Floats:
        step = 1e-4 * np.subtract(*self.at_scores(np.array([1.0, -1.0])[:, None, None])) / 2
        step = np.where(x == 0, step, np.minimum(step, 0.01 * np.abs(x)))  # zero may be a bound
        return (self.cdf(x + step) - self.cdf(x - step)) / (2 * step)

    def at_scores(self, scores: Floats) -> Floats:
        where = reaching(self.below, self.rises, special.ndtr(scores))
        return _hermite(self.values, self.slopes, *where)

    def rule(self, level: int) -> tuple[Floats, Probabilities]:
        if level > 1 or not (level or self.is_trapezoid):
            return super().rule(level)
        every = 2 if level == 0 else 1
        weights = self.weights[..., ::every]
        return self.values[..., ::every], weights / weights.sum(axis=-1, keepdims=True)


def pieced(
    tables: Sequence[tuple[tuple[Indices, ...], Tabulated]], shape: tuple[int, ...]
) -> Tabulated:
    """One table from those of some scalars in some lanes, where a later one replaces an earlier.

    A shorter one repeats its last node but one, with no weight.
    """
    if len(tables) == 1:
        return tables[0][1]
    found = np.empty((5, *shape, max(table.values.shape[-1] for _, table in tables)))
    for place, x in tables:
        own = x.values.shape[-1] - 1
        for whole, each in zip(found, (x.values, x.slopes, x.weights, x.below, x.rises)):
            whole[*place, :own], whole[*place, -1] = each[..., :-1], each[..., -1]
            whole[*place, own:-1] = each[..., -2:-1]
        found[2][*place, own:-1] = 0
    values, slopes, weights, below, rises = found
    return Tabulated(values, slopes, weights, below, rises, all(x.is_trapezoid for _, x in tables))


def cumulative(weights: Probabilities) -> Probabilities:
    """The CDF at each node, by the trapezoid rule with Gregory's correction of its end."""
    padded = np.pad(weights, [(0, 0), (0, 0), (2, 2)])
    near, far = padded[..., 3:-1] - padded[..., 1:-3], padded[..., 4:] - padded[..., :-4]
    found = weights.cumsum(axis=-1) - weights / 2 - (82 * near - 11 * far) / 1440
    return np.maximum.accumulate(np.clip(found, 0, 1), axis=-1)


def _at(table: Floats, node: Indices) -> Floats:
    table = table[(None,) * (node.ndim + 1 - table.ndim)]
    return np.take_along_axis(table, node[..., None], -1)[..., 0]


def _at_both_ends(table: Floats, cell: Indices) -> tuple[Floats, Floats]:
    return _at(table, cell), _at(table, cell + 1)


def _hermite(ends: Floats, slopes: Floats, cell: Indices, share: Floats) -> Floats:
    (low, high), (first, last) = _at_both_ends(ends, cell), _at_both_ends(slopes, cell)
    return _cubic(low, high, first, last, share)


def _cubic(low: Floats, high: Floats, first: Floats, last: Floats, share: Floats) -> Floats:
    """Through the values and the slopes at both ends of a cell."""
    rise = high - low
    bend = (1 - share) * (first - rise) - share * (last - rise)
    return low + share * (rise + (1 - share) * bend)


def reaching(ends: Floats, slopes: Floats, target: Floats) -> tuple[Indices, Floats]:
    """The cell, and the place in it, at which a rising spline reaches the target."""
    cell, last_cell = (
        np.zeros(np.broadcast_shapes(ends.shape[:-1], target.shape), int),
        ends.shape[-1] - 2,
    )
    for power in reversed(range(last_cell.bit_length())):  # bisection, in every lane at once
        further = np.minimum(cell + 2**power, last_cell)
        cell = np.where(_at(ends, further) <= target, further, cell)
    (low, high), (first, last) = _at_both_ends(ends, cell), _at_both_ends(slopes, cell)
    share, rise = np.full(cell.shape, 0.5), np.maximum(high - low, 1e-300)
    for _ in range(6):
        share = np.clip(share + (target - _cubic(low, high, first, last, share)) / rise, 0, 1)
    return cell, share
