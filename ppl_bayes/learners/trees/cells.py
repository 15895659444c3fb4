"""Compiled work on cells. A cell has one bit for each value that reaches it, and one for "has rows"."""

from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.compiling import allocating, inlined
from ppl_bayes.learners.rows import count_ones, lowest_one, pack
from ppl_bayes.learners.trees.attributes import Attributes

_ONE = np.uint64(1)


class CellIndex(NamedTuple):
    starts: Array  # of each column's values
    is_ordered: Array
    column_of: Array
    root: Array
    keeps: Array  # (3, values, words): the cell bits that pass a split, fail it, or are at most it


class Rows(NamedTuple):
    """Sets of rows, as bits."""

    every: Array
    having: Array  # (values, words)
    passing: Array  # (splits, words)
    class_starts: Array  # each class has words of its own


def make_grid(attributes: Attributes) -> CellIndex:
    n_values, starts = int(attributes.starts[-1]), attributes.starts
    keeps = np.empty((3, n_values, n_values // 64 + 1), np.uint64)
    for split, place in enumerate(attributes.column_of):
        own, kept = np.arange(starts[place], starts[place + 1]), np.ones((3, n_values + 1), bool)
        passing = attributes.passes(split, own)
        kept[:, own] = passing, ~passing, own <= split
        keeps[:, split] = pack(kept)
    root = pack(np.ones((1, n_values + 1), bool))[0]
    return CellIndex(starts, attributes.is_ordered, attributes.column_of, root, keeps)


def make_rows(attributes: Attributes, groups: list[Array]) -> Rows:
    """From the ``(rows, columns)`` of each class."""
    every = [pack(np.ones((1, len(group)), bool))[0] for group in groups]
    having = np.zeros((attributes.starts[-1], sum(map(len, every))), np.uint64)
    class_starts = np.cumsum([0, *map(len, every)])
    for group, start in zip(groups, class_starts):
        _mark(group, 64 * start, having)
    passing = having.copy()
    for place in np.flatnonzero(attributes.is_ordered):
        own = slice(*attributes.starts[place : place + 2])
        passing[own] = np.bitwise_or.accumulate(having[own])
    return Rows(np.concatenate(every), having, passing, class_starts)


@allocating
def _mark(values: Array, first: int, having: Array) -> None:
    for row in range(len(values)):
        for value in values[row]:
            if value >= 0:
                having[value, (first + row) >> 6] |= _ONE << np.uint64((first + row) & 63)


@inlined
def has(cell: Array, bit: int) -> bool:
    return (cell[bit >> 6] >> np.uint64(bit & 63)) & _ONE != 0


@inlined
def list_splits(grid: CellIndex, cell: Array, splits: Array, sizes: Array) -> int:
    """Fill in the valid splits, in order, and each column's number of values. Returns the count."""
    count = 0
    for column in range(len(sizes)):
        first = count
        for value in range(grid.starts[column], grid.starts[column + 1]):
            splits[count] = value
            count += has(cell, value)
        sizes[column] = count - first
        count -= grid.is_ordered[column] or sizes[column] <= 2
    return count


@inlined
def select(grid: CellIndex, rows: Rows, cell: Array, inside: Array) -> None:
    """Fill in the rows that lie in a cell."""
    n_values = len(grid.column_of)
    for word in range(len(inside)):
        inside[word] = rows.every[word] if has(cell, n_values) else np.uint64(0)
    for part in range(len(cell) if has(cell, n_values) else 0):
        gone = grid.root[part] & ~cell[part]
        while gone:
            having = rows.having[64 * part + lowest_one(gone)]
            for word in range(len(inside)):
                inside[word] &= ~having[word]
            gone &= gone - _ONE


@inlined
def _count(rows: Rows, inside: Array, among: Array, label: int) -> int:
    count = 0
    for word in range(rows.class_starts[label], rows.class_starts[label + 1]):
        count += count_ones(inside[np.uint64(word)] & among[np.uint64(word)])
    return count


@allocating
def measure(grid: CellIndex, cells: Array) -> tuple[Array, Array]:
    """Each cell's number of valid splits, and of values."""
    splits, sizes = np.empty(len(grid.column_of) + 1, np.int64), np.empty_like(grid.starts[1:])
    n_splits, n_values = np.empty(len(cells), np.int64), np.empty(len(cells), np.int32)
    for node in range(len(cells)):
        n_splits[node] = list_splits(grid, cells[node], splits, sizes)
        n_values[node] = sizes.sum()
    return n_splits, n_values


@inlined
def _stand_in(grid: CellIndex, shape: Array, column: int, size: int, child: Array) -> None:
    """The cell ``shape``, with the first ``size`` values of one column."""
    for word in range(len(child)):
        child[word] = shape[word] & grid.keeps[2, grid.starts[column] + size - 1, word]


@allocating
def expand(
    grid: CellIndex, rows: Rows, cells: Array, n_edges: int, is_last: bool
) -> tuple[Array, Array]:
    """Some cells' class counts; and both sides of each split, as class counts if ``is_last``.

    What lies under a cell without rows depends only on how many values each column has left. So
    one stand-in, with each column's first values, serves for all empty cells of that shape.
    """
    n_values, n_classes = len(grid.column_of), len(rows.class_starts) - 1
    splits, sizes = np.empty(n_values + 1, np.int64), np.empty_like(grid.starts[1:])
    inside, shape = np.empty_like(rows.every), np.empty_like(grid.root)
    counts = np.empty((len(cells), n_classes), np.uint64)
    sides = np.empty((2 * n_edges, n_classes if is_last else len(shape)), np.uint64)
    at = 0
    for node in range(len(cells)):
        cell, n_rows = cells[node], 0
        select(grid, rows, cell, inside)
        for label in range(n_classes):
            counts[node, label] = count = _count(rows, inside, inside, label)
            n_rows += count
        n_splits = list_splits(grid, cell, splits, sizes) if n_edges else 0
        if n_edges and not is_last:
            shape[:] = grid.root
            shape[n_values >> 6] ^= _ONE << np.uint64(n_values & 63)
            for column in range(len(sizes)):
                _stand_in(grid, shape, column, sizes[column], shape)
        column, rank = -1, 0
        for k in range(n_splits):
            split, n_passing = splits[k], 0
            for label in range(n_classes):
                count = _count(rows, inside, rows.passing[split], label)
                n_passing += count
                if is_last:
                    sides[at, label] = count
                    sides[at + 1, label] = counts[node, label] - np.uint64(count)
            rank = rank + 1 if grid.column_of[split] == column else 1
            column = grid.column_of[split]
            n_yes = rank if grid.is_ordered[column] else 1
            for side in range(0 if is_last else 2):
                if n_passing == side * n_rows:
                    size = sizes[column] - n_yes if side else n_yes
                    _stand_in(grid, shape, column, size, sides[at + side])
                else:
                    for word in range(len(cell)):
                        sides[at + side, word] = cell[word] & grid.keeps[side, split, word]
            at += 2
    return counts, sides
