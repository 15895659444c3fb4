"""The posterior over the trees that a search has found."""

from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Probabilities
from ppl_bayes.base.compiling import allocating, inlined
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.rows import distinct_rows
from ppl_bayes.learners.trees.beliefs import Grown, Pick, TreeBelief
from ppl_bayes.learners.trees.graph import Graph, Weights
from ppl_bayes.learners.trees.node import Node

_UNREACHED = 1e-14  # a row's chance of being in a node, below which it is not followed


@inlined
def _passes(mark: float, low: float, high: float, share: float) -> float:
    """The chance that a row passes a split. With no mark, it goes as the node's rows did."""
    if np.isnan(mark):
        return share
    if low == high:
        return 1.0 if mark == low else 0.0
    return min(max((high - mark) / (high - low), 0.0), 1.0)


@allocating
def _predict(
    marks: Array,
    tests: Array,
    columns: Array,
    first: Array,
    children: Array,
    splits: Array,
    leaves: Array,
) -> Array:
    """``tests`` has each split's two marks and share. ``leaves`` is weighted by the chance of stopping."""
    found, reach = np.zeros((len(marks), leaves.shape[1])), np.zeros(len(leaves))
    for row in range(len(marks)):
        reach[0] = 1.0
        for node in range(len(leaves)):
            chance, reach[node] = reach[node], 0.0
            if chance > _UNREACHED:
                for label in range(leaves.shape[1]):
                    found[row, label] += chance * leaves[node, label]
                for split in range(first[node], first[node + 1]):
                    yes = _passes(
                        marks[row, columns[split]],
                        tests[split, 0],
                        tests[split, 1],
                        tests[split, 2],
                    )
                    reach[children[split, 0]] += chance * splits[split] * yes
                    reach[children[split, 1]] += chance * splits[split] * (1 - yes)
    return found


class SearchedTrees(TreeBelief):
    name_of_best = "Best tree found"

    @cached_property
    def graph(self) -> Graph:
        return Graph.of_arrays(self.fit._arrays)

    @cached_property
    def _known(self) -> dict[str, Weights]:
        return {}

    def _weights(self, rule: str) -> Weights:
        if rule not in self._known:
            self._known[rule] = Weights(
                self.graph, self.fit._problem.log_leaf(self.graph.counts), rule
            )
        return self._known[rule]

    def _under(
        self, marks: Floats, stops: Floats, splits: Floats, concentration: float
    ) -> Probabilities:
        """Given the chances of each node's options."""
        graph, problem = self.graph, self.fit._problem
        sizes, leaves = graph.counts.sum(axis=1), graph.counts + concentration
        tests = np.column_stack(
            [problem.marks[graph.ends], sizes[graph.children[:, 0]] / sizes[graph.parents]]
        )
        columns = problem.attributes.column_of[graph.ends[:, 0]]
        leaves = leaves * (stops / leaves.sum(axis=1))[:, None]
        return _predict(
            marks, tests, columns, graph.first_split, graph.children, splits.copy(), leaves
        )

    def probabilities(self, cells: Cells, rule: str) -> Probabilities:
        weights, problem = self._weights(rule), self.fit._problem
        marks, which = distinct_rows(problem.marks_of(cells))
        options = zip(weights.stops.T, weights.splits.T, problem.concentrations)
        found = sum(
            share * self._under(marks, *each)
            for share, each in zip(weights.concentration_shares, options)
            if share > _UNREACHED
        )
        return (found / np.sum(found, axis=1, keepdims=True))[which]

    def of_tree(self, root: Node, concentration: float, cells: Cells) -> Probabilities:
        stops, splits = np.ones(len(self.graph.levels)), np.zeros(len(self.graph.parents))
        splits[used := [node.split for _, node in root.walk() if node.split is not None]] = 1
        stops[self.graph.parents[used]] = 0
        return self._under(self.fit._problem.marks_of(cells), stops, splits, concentration)

    def _grown(self, rule: str, pick: Pick) -> Grown:
        graph, weights, attributes = self.graph, self._weights(rule), self.fit._problem.attributes
        kind = pick(weights.concentration_shares)

        def grow(node: int, words: str) -> Node:
            first, stop = graph.first_split[node : node + 2].tolist()
            counts = tuple(graph.counts[node].tolist())
            if not (
                option := pick(
                    np.append(weights.stops[node, kind], weights.splits[first:stop, kind])
                )
            ):
                return Node(words, counts)
            split = first + option - 1
            return Node(
                words,
                counts,
                split,
                tuple(map(grow, graph.children[split], attributes.between(*graph.ends[split]))),
            )

        return Grown(grow(0, ""), kind, np.nan)

    def best(self) -> tuple[Grown, int]:
        return self._grown("map", lambda chances: int(np.flatnonzero(chances)[0])), self._weights(
            "map"
        ).n_ties

    def draw(self, pick: Pick) -> Grown:
        return self._grown("optimal", pick)

    def concentration_shares(self) -> Probabilities:
        return self._weights("optimal").concentration_shares

    def inclusion(self) -> Probabilities:
        columns = self.fit._problem.attributes.column_of[self.graph.ends[:, 0]]
        return self._weights("optimal").inclusion(columns, len(self.fit.columns_))
