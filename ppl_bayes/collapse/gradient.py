"""The gradient of a density whose discrete sites are summed out, by Fisher's identity:

    d log sum over z of f(z, u) = sum over table entries e of  P(e | u) d log e(u)

Cappé, Moulines and Rydén (2005), "Inference in Hidden Markov Models", proposition 10.1.6.
"""

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Floats, LogValues, Points
from ppl_bayes.collapse.discrete.batched import BatchedSum
from ppl_bayes.collapse.tables import Tables
from ppl_bayes.graph.expressions.kernel import slopes_of

_VALUES = 2**22  # nodes times lanes in one pass


class SummedGradient:
    """For tables with no inner integral and no black box."""

    def __init__(self, tables: Tables, discrete: BatchedSum) -> None:
        self._tables, self._discrete = tables, discrete
        self._of_free, self._of_entries = slopes_of(tables.free), slopes_of(tables.entries)
        self._uses = _uses_of_rows(discrete, tables.n_rows) if discrete.sizes else None

    @np.errstate(all="ignore")
    def __call__(self, points: Points) -> tuple[LogValues, Floats]:
        """The log density, and its gradient as ``(dimensions, lanes)``."""
        n_passes = min(1 + points.shape[1] * self._tables.cost // _VALUES, points.shape[1])
        values, slopes = zip(*map(self._pass, np.array_split(points, n_passes, axis=1)))
        return np.concatenate(values), np.hstack(slopes)

    def _pass(self, points: Points) -> tuple[LogValues, Floats]:
        free, entries = self._tables.free, self._tables.entries
        ones = np.ones((len(free.outputs), points.shape[1]))
        total, slopes = self._of_free(points, ones)
        if self._uses is None:
            return total, slopes
        rows = entries(points)
        summed, joints = self._discrete.totals_and_joints(np.where(rows < np.inf, rows, -np.inf))
        return total + summed, slopes + self._of_entries(points, self._uses @ joints)[1]


def _uses_of_rows(discrete: BatchedSum, n_rows: int) -> csr_array:
    """How often each row of values is a factor's entry, in each joint state of each bucket."""
    tree, nothing = discrete.tree, np.zeros(0, int)
    rows, states, counts = [nothing], [nothing], [nothing]
    for factor in tree.factors:
        bucket = min(tree.bucket_of[site] for site in factor.scope)
        site, separator = tree.order[bucket]
        axes = (*separator, site)
        grid = np.indices([tree.sizes[x] for x in axes]).reshape(len(axes), -1)
        rows.append(factor.table[tuple(grid[axes.index(x)] for x in factor.scope)])
        states.append(tree.layout.belief_at[bucket] + np.arange(grid.shape[1]))
        counts.append(np.full(grid.shape[1], len(discrete.copies[site])))
    places = np.concatenate(rows).astype(int), np.concatenate(states)
    return csr_array((np.concatenate(counts) * 1.0, places), (n_rows, discrete.n_entries))
