"""Finds the trees that matter, where there are too many to sum: deep ones, with a cut in any gap.

Each node has a *promise*: 1 at the root, times a factor for each split on the way, which is 1 for the
split that looks best. Each round scans the nodes whose promise passes a falling threshold, until a budget
of counted work is spent. Nothing is drawn at random, and ties are treated alike, so the order of rows,
columns and levels plays no part.

Harvey and Ginsberg (1995), "Limited discrepancy search".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.learners.rows import distinct_rows, pack
from ppl_bayes.learners.trees.graph import Graph, Weights, gathered
from ppl_bayes.learners.trees.problem import Problem
from ppl_bayes.learners.trees.scan import MIDDLE, Table, passing, scan

BUDGET = 10**8  # steps, each one cell of a node's rows: a few seconds
_STEPS_PER_NODE, _STEPS_PER_COLUMN = 4000, 200  # for keeping a node's splits
_LEAST_SCANS = 80  # of the whole table, however large it is
_MAX_DEPTH = 40
_FALL, _LEAST_PROMISE = 1.0, -30.0  # of the log threshold, in each round and in all
_SPREAD = 5.0  # nats of promise between a node's best lead and one that gains nothing
_BLIND = -4.0  # nats of promise for a column's middle, whatever it gains
_WARMTH = 2.0  # flattens the posterior, which is only that of the trees found so far
_PURE = 12.0  # nats of promise lost by rows of one class, whose splits change little
_NEGLIGIBLE = 1e-6  # the posterior chance below which a split is dropped at the end


@dataclass
class _Level:
    """Its nodes, and the splits of those that were scanned. A child that is not a node yet is -1."""

    bits: Array
    counts: Indices
    sides: Indices  # (splits, 2, classes)
    side_logs: Floats  # (splits, 2, concentrations): as leaves, with the prior of that
    numbers: dict[bytes, int] = field(default_factory=dict)
    is_scanned: Array = field(default_factory=lambda: np.zeros(0, bool))
    parents: Indices = field(default_factory=lambda: np.zeros(0, int))
    ends: Indices = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    log_splits: Floats = field(default_factory=lambda: np.zeros(0))
    children: Indices = field(default_factory=lambda: np.zeros((0, 2), int))

    def add(self, bits: Array, counts: Indices) -> Indices:
        before = len(self.numbers)
        found = np.array(
            [self.numbers.setdefault(x.tobytes(), len(self.numbers)) for x in bits], int
        )
        numbers, firsts = np.unique(found, return_index=True)
        new = firsts[numbers >= before]
        self.bits, self.counts = (
            np.vstack([self.bits, bits[new]]),
            np.vstack([self.counts, counts[new]]),
        )
        self.is_scanned = np.pad(self.is_scanned, (0, len(new)))
        return found


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem, values = problem, np.ascontiguousarray(problem.values.T)
        self._column_of, self._depth = (
            problem.attributes.column_of,
            min(_MAX_DEPTH, math.inf if problem.depth is None else problem.depth),
        )
        order = np.argsort(values, axis=1, kind="stable").astype(np.int32)
        self._table = Table(
            values,
            order,
            problem.labels.astype(np.int64),
            problem.attributes.is_ordered,
            problem.marks,
            *problem.log_rising,
        )
        self._root = pack(np.ones((1, len(problem.labels)), bool))
        self._levels = [self._new_level()]
        self._levels[0].add(self._root, problem.class_counts[None])
        self.budget = self.steps_left = max(BUDGET, _LEAST_SCANS * values.size)

    def _new_level(self) -> _Level:
        n_classes, n_kinds = self._problem.n_classes, len(self._problem.concentrations)
        sides = np.zeros((0, 2, n_classes), np.int32)
        return _Level(self._root[:0], sides[:, 0], sides, np.zeros((0, 2, n_kinds)))

    def _log_stops(self, counts: Indices, depth: int) -> Floats:
        may_split = (counts.sum(axis=-1) > 1) & (depth != self._problem.depth)
        return may_split * math.log1p(-self._problem.split_probability)

    def _node_stops(self, depth: int) -> Floats:
        level = self._levels[depth]
        is_stuck = level.is_scanned & (np.bincount(level.parents, minlength=len(level.counts)) == 0)
        return self._log_stops(level.counts, depth) * ~is_stuck

    def _scan(self, depth: int, nodes: Indices) -> None:
        level, problem = self._levels[depth], self._problem
        found = [scan(self._table, level.bits[node], problem.n_classes) for node in nodes]
        ends, logs, yes = map(np.concatenate, zip(*found))
        parents = np.repeat(nodes, [len(each[1]) for each in found])
        sides = np.stack([yes, level.counts[parents] - yes], axis=1).astype(np.int32)
        side_logs = problem.log_leaf(sides.reshape(-1, problem.n_classes))
        side_logs = (
            side_logs.reshape(-1, 2, side_logs.shape[1])
            + self._log_stops(sides, depth + 1)[..., None]
        )
        new = {
            "parents": parents,
            "ends": ends,
            "log_splits": logs + math.log(problem.split_probability),
            "children": np.full((len(ends), 2), -1),
            "sides": sides,
            "side_logs": side_logs,
        }
        order = np.argsort(np.append(level.parents, parents), kind="stable")
        for name, values in new.items():
            setattr(level, name, np.concatenate([getattr(level, name), values])[order])
        level.is_scanned[nodes] = True

    def _options(self, depth: int, below: Floats) -> tuple[Floats, Floats]:
        """The log joints of the level's nodes as leaves and of its splits, given the next level's totals."""
        level = self._levels[depth]
        sides = level.side_logs.copy()
        is_node = (level.children >= 0) & (level.children < len(below))
        sides[is_node] = below[level.children[is_node]]
        stops = self._problem.log_leaf(level.counts) + self._node_stops(depth)[:, None]
        return stops, level.log_splits[:, None] + sides[:, 0] + sides[:, 1]

    def _totals(self) -> list[Floats]:
        found = [np.zeros((0, len(self._problem.concentrations)))]
        for depth in reversed(range(len(self._levels))):
            totals, splits = self._options(depth, found[0])
            gathered(np.logaddexp, totals, self._levels[depth].parents, splits)
            found.insert(0, totals)
        return found

    def _factors(self, depth: int, below: Floats) -> Floats:
        """Of each split, the log of what it does to the promise: by its posterior, or else as a lead."""
        level, parents = self._levels[depth], self._levels[depth].parents
        stops, known = (x.max(axis=1) for x in self._options(depth, below))
        at_once = self._options(depth, below[:0])[1].max(axis=1)
        # A cut is expected to gain as much from its subtrees as the best of its column has.
        columns = self._column_of[level.ends[:, 0]]
        groups = (
            np.cumsum(np.diff(parents * len(self._table.values) + columns, prepend=-1) != 0) - 1
        )
        best = np.full(groups[-1] + 1, -np.inf)
        gathered(np.maximum, best, groups, known)
        gains = np.zeros(len(best))
        gathered(
            np.maximum, gains, groups, np.where(known >= best[groups] - 1e-9, known - at_once, 0)
        )
        hoped = np.where(
            self._table.is_ordered[columns], np.maximum(known, at_once + gains[groups]), known
        )
        fits = np.where(level.ends[:, 2], at_once - level.log_splits, -np.inf)
        top_hoped, top_fit = stops.copy(), stops.copy()
        gathered(np.maximum, top_hoped, parents, hoped)
        gathered(np.maximum, top_fit, parents, fits)
        heat = np.maximum((top_fit - stops) / _SPREAD, _WARMTH)
        # A lead's gain must pay for picking it, as the prior makes a likely split's.
        needed = stops + np.log(level.counts.sum(axis=1))
        as_lead = (fits - np.maximum(top_fit, needed)[parents]) / heat[parents] - _FALL / 2
        # Two columns may tell the class only together, which no one split shows.
        as_lead[level.ends[:, 2] == MIDDLE] = np.maximum(as_lead, _BLIND)[
            level.ends[:, 2] == MIDDLE
        ]
        return np.maximum((hoped - top_hoped[parents]) / _WARMTH, as_lead)

    def _affordable(self, level: _Level, promises: Floats, floor: float) -> Indices:
        """The nodes to scan, the most promising first, but never some of those that tie."""
        nodes = np.flatnonzero((promises >= floor) & ~level.is_scanned)
        nodes = nodes[np.argsort(-promises[nodes])]
        per_row = len(self._table.values) * max(self._problem.n_classes / 3, 1)
        fixed = _STEPS_PER_NODE + _STEPS_PER_COLUMN * per_row + 8 * self._root.size
        steps = np.append(0, np.cumsum(fixed + level.counts[nodes].sum(axis=1) * per_row))
        count = int((steps[1:] <= self.steps_left).sum())
        if count < len(nodes):
            count, self.steps_left = int((promises[nodes] > promises[nodes[count]] + 1e-9).sum()), 0
        self.steps_left -= steps[count]
        return np.sort(nodes[:count])

    def round(self, floor: float) -> None:
        totals, promises, depth = self._totals(), np.zeros(1), 0
        while depth < self._depth:
            level = self._levels[depth]
            if len(nodes := self._affordable(level, promises, floor)):
                self._scan(depth, nodes)
            if not len(level.parents) or self.steps_left <= 0:
                return
            if len(self._levels) == depth + 1:
                self._levels.append(self._new_level())
            onward = promises[level.parents] + self._factors(
                depth, totals[min(depth + 1, len(totals) - 1)]
            )
            onward = onward[:, None] - _PURE * ((level.sides > 0).sum(axis=2) == 1)
            self._link(
                depth, (onward >= floor) & (level.children < 0) & (level.sides.sum(axis=2) > 1)
            )
            promises, depth = np.full(len(self._levels[depth + 1].counts), -np.inf), depth + 1
            splits, sides = np.nonzero(level.children >= 0)
            np.maximum.at(promises, level.children[splits, sides], onward[splits, sides])

    def _link(self, depth: int, wanted: Array) -> None:
        """Make nodes of some sides of the level's splits."""
        level, (splits, sides) = self._levels[depth], np.nonzero(wanted & (depth + 1 < self._depth))
        for part in np.array_split(
            np.arange(len(splits)), 1 + len(splits) * self._root.size // 2**24
        ):
            own, side = splits[part], sides[part]
            parents, lows = level.parents[own], level.ends[own, 0]
            bits = passing(self._table, level.bits, parents, self._column_of[lows], lows)
            bits[side == 1] ^= level.bits[parents[side == 1]]
            level.children[own, side] = self._levels[depth + 1].add(bits, level.sides[own, side])

    def graph(self) -> Graph:
        """Sides that are no nodes become leaves, one for each level and class counts."""
        nodes, splits, start = [], [], 0
        leaves = self._levels[0].counts[:0]
        for depth, level in enumerate([*self._levels, self._new_level()]):
            stops = self._node_stops(depth) if depth < len(self._levels) else np.zeros(0)
            counts = np.vstack([level.counts, leaves])
            nodes.append(
                (
                    np.full(len(counts), depth),
                    counts,
                    np.append(stops, self._log_stops(leaves, depth)),
                )
            )
            children, is_leaf = level.children.copy(), level.children < 0
            leaves, which = distinct_rows(level.sides[is_leaf])
            children[is_leaf] = which + sum(
                len(x.counts) for x in self._levels[depth + 1 : depth + 2]
            )
            splits.append(
                (
                    level.parents + start,
                    level.ends[:, :2],
                    level.log_splits,
                    children + start + len(counts),
                )
            )
            start += len(counts)
        return Graph(*map(np.concatenate, zip(*nodes)), *map(np.concatenate, zip(*splits)))


def find_trees(problem: Problem, advance: Callable[[float], None]) -> Graph:
    """``advance`` is told each share of the budget that is spent."""
    search, floor = _Search(problem), 0.0
    while search.steps_left > 0 and (floor := floor - _FALL) > _LEAST_PROMISE:
        before = search.steps_left
        search.round(floor)
        advance((before - search.steps_left) / search.budget)
    graph = search.graph()
    leaves = problem.log_leaf(graph.counts)
    likely, best = (Weights(graph, leaves, rule).split_chances() for rule in ("optimal", "map"))
    return graph.with_splits((likely >= _NEGLIGIBLE) | (best > 0))
