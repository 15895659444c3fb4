"""The compiled dynamic programme over a lattice: up from the leaves, and down from the root.

The sum over a cell's subtrees is its weight as a leaf plus, for each split, the product of the
two sides' sums (Nijssen 2008). With a maximum in place of the sum, the same recursion gives the
most probable tree, which Sullivan, Tiwari and Thrun (2024) find by search.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.compiling import allocating, inlined
from ppl_bayes.base.ties import ROUNDING
from ppl_bayes.learners.rows import lowest_one
from ppl_bayes.learners.trees.cells import CellIndex, Rows, has, list_splits, select
from ppl_bayes.learners.trees.lattice import Lattice

_NEGLIGIBLE = -45.0  # beside the largest term of a sum, this much lower is lost in rounding


class Scores(NamedTuple):
    """A distribution over trees: the posterior, or else the best trees, all equally likely."""

    log_leaf: Array  # (tallies, concentrations): the likelihood of a leaf's labels
    log_stop: float  # the prior of not splitting
    log_split: Array  # the prior of one split, by the number of valid splits
    total: Array  # (nodes, concentrations): the log of the sum, or maximum, over subtrees
    log_ties: Array  # the same shape: how many subtrees reach the maximum. Empty for a sum


@inlined
def weigh(lattice: Lattice, scores: Scores, node: int, kind: int, weights: Array) -> tuple:
    """Fill in the relative weights of a leaf, then each split, under one concentration.

    Returns the number of splits, the weights' sum, the node's total and its log ties.
    """
    first = lattice.first_edge[node]
    count = lattice.first_edge[node + 1] - first
    peak = scores.log_leaf[lattice.tally[node], kind] + (scores.log_stop if count else 0.0)
    weights[0], log_split = peak, scores.log_split[count]
    for k in range(count):
        yes, no = lattice.children[first + k, 0], lattice.children[first + k, 1]
        weights[k + 1] = log_split + scores.total[yes, kind] + scores.total[no, kind]
        peak = max(peak, weights[k + 1])
    best = peak
    if len(scores.log_ties):
        floor, peak = best - ROUNDING * (1 + abs(best)), 0.0
        weights[0] = 0.0 if weights[0] >= floor else -math.inf
        for k in range(count):
            if weights[k + 1] >= floor:
                yes, no = lattice.children[first + k, 0], lattice.children[first + k, 1]
                weights[k + 1] = scores.log_ties[yes, kind] + scores.log_ties[no, kind]
                peak = max(peak, weights[k + 1])
            else:
                weights[k + 1] = -math.inf
    mass = 0.0
    for k in range(count + 1):
        gap = weights[k] - peak
        weights[k] = math.exp(gap) if gap > _NEGLIGIBLE else 0.0
        mass += weights[k]
    log_mass = peak + math.log(mass)
    return count, mass, best if len(scores.log_ties) else log_mass, log_mass


@allocating
def choices(lattice: Lattice, scores: Scores, node: int, kind: int) -> Array:
    """The probabilities that a node is a leaf, or takes each of its splits."""
    weights = np.empty(len(scores.log_split))
    count, mass, _, _ = weigh(lattice, scores, node, kind, weights)
    return weights[: count + 1] / mass


@allocating
def climb(lattice: Lattice, scores: Scores, nodes: Array) -> None:
    """Fill in the totals of nodes whose children have theirs."""
    weights = np.empty(len(scores.log_split))
    for node in nodes:
        for kind in range(scores.total.shape[1]):
            _, _, scores.total[node, kind], log_ties = weigh(lattice, scores, node, kind, weights)
            if len(scores.log_ties):
                scores.log_ties[node, kind] = log_ties


@allocating
def descend(
    lattice: Lattice, scores: Scores, nodes: Array, kind: int, reach: Array, floor: float
) -> None:
    """Pass on to their children the probability that these nodes are in the tree."""
    weights = np.empty(len(scores.log_split))
    for node in nodes:
        first, stop = lattice.first_edge[node], lattice.first_edge[node + 1]
        if reach[node] > floor and stop > first and lattice.children[first, 0] >= 0:
            count, mass, _, _ = weigh(lattice, scores, node, kind, weights)
            for k in range(count):
                for side in range(2):
                    reach[lattice.children[first + k, side]] += reach[node] * weights[k + 1] / mass


@allocating
def find_uses(
    grid: CellIndex, lattice: Lattice, scores: Scores, nodes: Array, kind: int, uses: Array
) -> None:
    """Fill in ``uses[node, column]``, the probability that the node's subtree splits on a column."""
    weights = np.empty(len(scores.log_split))
    splits, sizes = np.empty(len(weights), np.int64), np.empty_like(grid.starts[1:])
    for node in nodes:
        count, mass, _, _ = weigh(lattice, scores, node, kind, weights)
        list_splits(grid, lattice.cells[node], splits, sizes)
        uses[node] = 0.0
        for k in range(count):
            edge, own = lattice.first_edge[node] + k, grid.column_of[splits[k]]
            yes, no = lattice.children[edge, 0], lattice.children[edge, 1]
            chance = weights[k + 1] / mass
            uses[node, own] += chance
            for column in range(len(sizes) if yes >= 0 and chance else 0):
                if column != own:
                    one, other = uses[yes, column], uses[no, column]
                    uses[node, column] += chance * (one + other - one * other)


class Queries(NamedTuple):
    rows: Rows
    values: Array  # (rows, columns)
    chances: Array  # (rows, values), by which a value that is not sure, and so -1, is averaged over


@inlined
def _add_changes(
    lattice: Lattice, node: int, edge: int, alpha: float, chance: float, changes: Array
) -> None:
    """How a split moves the class probabilities on each side, times its chance."""
    counts, n_classes = lattice.counts, changes.shape[1]
    yes, own = lattice.children[edge, 0], lattice.tally[node]
    part = lattice.tally[yes] if yes >= 0 else ~yes
    n_own = n_yes = 0
    for label in range(n_classes):
        n_own, n_yes = n_own + counts[own, label], n_yes + counts[part, label]
    prior = n_classes * alpha
    to_own, to_yes = chance / (n_own + prior), chance / (n_yes + prior)
    to_no = chance / (n_own - n_yes + prior)
    for label in range(n_classes):
        before = (counts[own, label] + alpha) * to_own
        changes[0, label] += (counts[part, label] + alpha) * to_yes - before
        changes[1, label] += (counts[own, label] - counts[part, label] + alpha) * to_no - before


@inlined
def _by_value(grid: CellIndex, splits: Array, count: int, changes: Array, by_value: Array) -> None:
    """Sum, for each value, the changes of its column's splits on the side where it falls."""
    for value in range(len(by_value)):
        for label in range(by_value.shape[1]):
            by_value[value, label] = 0.0
    first = 0
    while first < count:
        column, stop = grid.column_of[splits[first]], first
        while stop < count and grid.column_of[splits[stop]] == column:
            stop += 1
        for label in range(by_value.shape[1]):
            shift, k = 0.0, stop - 1
            for each in range(first, stop):
                shift += changes[each, 1, label]
            for value in range(grid.starts[column + 1] - 1, grid.starts[column] - 1, -1):
                gain = 0.0
                if k >= first and splits[k] == value:
                    gain, k = changes[k, 0, label] - changes[k, 1, label], k - 1
                by_value[value, label] = shift + gain
                shift += gain * grid.is_ordered[column]
        first = stop


@inlined
def _add_row(
    grid: CellIndex, queries: Queries, cell: Array, row: int, by_value: Array, found: Array
) -> None:
    values, share = queries.values[row], 1.0
    for column in range(len(values)):
        if values[column] < 0:
            share *= _mass(grid, queries, cell, row, column)
    for column in range(len(values) if share else 0):
        if values[column] >= 0:
            for label in range(len(found)):
                found[label] += share * by_value[values[column], label]
            continue
        others = share / _mass(grid, queries, cell, row, column)
        for value in range(grid.starts[column], grid.starts[column + 1]):
            for label in range(len(found) if has(cell, value) else 0):
                found[label] += others * queries.chances[row, value] * by_value[value, label]


@inlined
def _mass(grid: CellIndex, queries: Queries, cell: Array, row: int, column: int) -> float:
    total = 0.0
    for value in range(grid.starts[column], grid.starts[column + 1]):
        total += queries.chances[row, value] * has(cell, value)
    return total


@allocating
def predict(
    grid: CellIndex,
    lattice: Lattice,
    scores: Scores,
    nodes: Array,
    reach: Array,
    floor: float,
    concentrations: Array,
    queries: Queries,
) -> Array:
    """What the splits of these nodes add to the root's class probabilities, for each row.

    Along a row's path, the changes from parent to child add up to its leaf's probabilities. So
    the average over trees is a sum over splits, each weighted by its chance of being in the tree.
    """
    n_classes, weights = lattice.counts.shape[1], np.empty(len(scores.log_split))
    splits, sizes = np.empty(len(weights), np.int64), np.empty_like(grid.starts[1:])
    changes, by_value = np.empty((len(weights), 2, n_classes)), np.empty((len(weights), n_classes))
    inside, found = np.empty_like(queries.rows.every), np.zeros((len(queries.values), n_classes))
    for node in nodes:
        cell, count = lattice.cells[node], 0
        select(grid, queries.rows, cell, inside)
        if not inside.any():
            continue
        changes[: lattice.first_edge[node + 1] - lattice.first_edge[node]] = 0.0
        for kind in range(len(concentrations)):
            if reach[kind, node] > floor:
                count, mass, _, _ = weigh(lattice, scores, node, kind, weights)
                for k in range(count):
                    chance = reach[kind, node] * weights[k + 1] / mass
                    if chance > 0:
                        edge = lattice.first_edge[node] + k
                        _add_changes(lattice, node, edge, concentrations[kind], chance, changes[k])
        list_splits(grid, cell, splits, sizes)
        _by_value(grid, splits, count, changes, by_value)
        for word in range(len(inside)):
            bits = inside[word]
            while bits:
                row = 64 * word + lowest_one(bits)
                _add_row(grid, queries, cell, row, by_value, found[row])
                bits &= bits - np.uint64(1)
    return found
