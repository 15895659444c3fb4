"""A set of trees as a graph in which they share their subtrees, and the exact sums over that set.

    Z(node) = P(stop) L(node) + sum over its splits of P(split) Z(yes) Z(no)

The prior splits a node's own rows: a column evenly among those that vary there, and then a level evenly,
or a threshold by the column's ``marks``. Chipman, George and McCulloch (1998), "Bayesian CART model search".
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, Mask, Probabilities
from ppl_bayes.base.ties import ROUNDING, ties_for_best


@dataclass(frozen=True)
class Graph:
    """Nodes are in order of level, with the root first. Splits are in order of their nodes."""

    levels: Indices
    counts: Indices  # (nodes, classes)
    log_stops: LogValues  # the prior of being a leaf
    parents: Indices
    ends: Indices  # (splits, 2): the values on both sides of a threshold, or a level twice
    log_splits: LogValues
    children: Indices  # (splits, 2): the side that passes, and the other

    def arrays(self) -> dict[str, Array]:
        return {f"graph_{each.name}": getattr(self, each.name) for each in fields(self)}

    @classmethod
    def of_arrays(cls, arrays: dict[str, Array]) -> "Graph":
        return cls(*(arrays[f"graph_{each.name}"] for each in fields(cls)))

    @cached_property
    def first_split(self) -> Indices:
        return np.searchsorted(self.parents, np.arange(len(self.levels) + 1))

    def by_level(self) -> Iterator[slice]:
        """The splits of each level's nodes, from the root down."""
        nodes = np.searchsorted(self.levels, np.arange(self.levels[-1] + 1))
        return (slice(*pair) for pair in pairwise(self.first_split[nodes]))

    def with_splits(self, kept: Mask) -> "Graph":
        """And the nodes that they reach."""
        is_reached, kept = np.arange(len(self.levels)) == 0, kept.copy()
        for own in self.by_level():
            kept[own] &= is_reached[self.parents[own]]
            is_reached[self.children[own][kept[own]]] = True
        number = np.cumsum(is_reached) - 1
        return Graph(
            self.levels[is_reached], self.counts[is_reached], self.log_stops[is_reached],
            number[self.parents[kept]], self.ends[kept], self.log_splits[kept], number[self.children[kept]],
        )  # fmt: skip

    def n_trees(self) -> int:
        counts = [1] * len(self.levels)
        for parent, (yes, no) in zip(self.parents[::-1].tolist(), self.children[::-1].tolist()):
            counts[parent] += counts[yes] * counts[no]
        return counts[0]


def gathered(operation: np.ufunc, start: Floats, parents: Indices, terms: Floats) -> None:
    """Combine each term into its parent's entry of ``start``. The parents are in order."""
    if len(parents):
        firsts = np.flatnonzero(np.diff(parents, prepend=-1))
        start[parents[firsts]] = operation(
            start[parents[firsts]], operation.reduceat(terms, firsts)
        )


class Weights:
    """The posterior over a graph's trees for the rule "optimal"; or else even over the best ones.

    ``stops`` and ``splits`` are the chances of a node's options, with a column for each concentration.
    """

    def __init__(self, graph: Graph, log_leaves: LogValues, rule: str) -> None:
        self.graph, has_prior = graph, rule != "ml"
        stops = log_leaves + has_prior * graph.log_stops[:, None]
        splits = np.repeat(has_prior * graph.log_splits[:, None], stops.shape[1], axis=1)
        at_root = np.zeros(stops.shape[1])
        if (
            rule != "optimal"
        ):  # the options that tie for the best each count once, and the rest not at all
            best, options = self._upwards(np.maximum, stops, splits)
            floors = best - ROUNDING * (1 + np.abs(best))
            stops, splits = (
                np.where(x, 0.0, -np.inf)
                for x in (stops >= floors, options >= floors[graph.parents])
            )
            at_root[~ties_for_best(best[0])] = -np.inf
        totals, options = self._upwards(np.logaddexp, stops, splits)
        self.stops, self.splits = np.exp(stops - totals), np.exp(options - totals[graph.parents])
        self.log_mass = float(logsumexp(totals[0] + at_root))
        self.concentration_shares: Probabilities = softmax(totals[0] + at_root)

    def _upwards(self, operation: np.ufunc, stops: Floats, splits: Floats) -> tuple[Floats, Floats]:
        graph, totals, options = self.graph, stops.copy(), splits.copy()
        for own in reversed(list(graph.by_level())):
            options[own] += totals[graph.children[own, 0]] + totals[graph.children[own, 1]]
            gathered(operation, totals, graph.parents[own], options[own])
        return totals, options

    def split_chances(self) -> Probabilities:
        """That each split is in the tree."""
        graph, reach, found = self.graph, np.zeros(self.stops.shape), self.splits.copy()
        reach[0] = self.concentration_shares
        for own in graph.by_level():
            found[own] *= reach[graph.parents[own]]
            for side in graph.children[own].T:
                np.add.at(reach, side, found[own])
        return found.sum(axis=1)

    def inclusion(self, columns: Indices, n_columns: int) -> Probabilities:
        """That the tree splits on each column, given each split's column."""
        graph, found = self.graph, np.zeros(n_columns)
        for share, chances in zip(self.concentration_shares, self.splits.T):
            uses = np.zeros((len(graph.levels), n_columns))
            for own in reversed(list(graph.by_level())):
                either = 1 - (1 - uses[graph.children[own]]).prod(axis=1)
                either[np.arange(len(either)), columns[own]] = 1
                gathered(np.add, uses, graph.parents[own], either * chances[own, None])
            found += share * uses[0]
        return np.minimum(found, 1)

    @property
    def n_ties(self) -> int:
        return round(math.exp(min(self.log_mass, 700)))
