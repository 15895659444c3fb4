"""Every cell that splits can reach, once for all the trees that share it."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.compiling import allocating
from ppl_bayes.base.workers import in_threads
from ppl_bayes.learners.trees.budget import Cost
from ppl_bayes.learners.trees.cells import CellIndex, Rows, expand, measure

_WORDS_PER_TASK = 2**18


class Lattice(NamedTuple):
    """Node 0 is the root. At the depth limit only class counts matter, so a child there is
    ``~tally``; arrays over nodes keep those children at their end, where that index finds them."""

    cells: Array
    tally: Array  # each node's row of ``counts``
    counts: Array  # (tallies, classes)
    first_edge: Array  # of each node; one edge for each valid split
    children: Array  # (edges, 2): the side that passes, and the other


@allocating
def _intern(new: Array, known: Array, count: int, floor: int, slots: Array, numbers: Array) -> int:
    """Open addressing. A slot holds a number plus one, and is free up to ``floor``."""
    mask, width = np.uint64(len(slots) - 1), new.shape[1]
    for i in range(len(new)):
        code = np.uint64(0)
        for word in range(width):
            code = (code ^ new[i, word]) * np.uint64(0x9E3779B97F4A7C15)
            code ^= code >> np.uint64(32)
        slot = (code * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)) & mask
        while True:
            number, differs = slots[slot] - 1, np.uint64(0)
            if number < floor:
                if count == len(known):
                    raise IndexError("There are more cells than were counted.")
                for word in range(width):
                    known[count, word] = new[i, word]
                number, count = count, count + 1
                slots[slot] = count
            for word in range(width):
                differs |= known[np.uint64(number), word] ^ new[i, word]
            if not differs:
                break
            slot = (slot + np.uint64(1)) & mask
        numbers[i] = number
    return count


class _Numbering:
    """Gives equal rows of words one number, in order of first appearance."""

    def __init__(self, most: int, width: int) -> None:
        self._known = np.empty((most, width), np.uint64)
        self._slots = np.zeros(1 << (most * 3 // 2).bit_length(), np.int32)
        self._count = self._floor = 0

    def numbers(self, rows: Array) -> Array:
        found = np.empty(len(rows), np.int32)
        self._count = _intern(rows, self._known, self._count, self._floor, self._slots, found)
        return found

    def start_afresh(self) -> None:
        """Rows seen so far keep their numbers, but get new ones if they come again."""
        self._floor = self._count

    @property
    def rows(self) -> Array:
        return self._known[: self._count]


def tasks(weights: Array, size: float) -> list[slice]:
    """Runs of items whose weights add up to about ``size``."""
    ends = np.flatnonzero(np.diff(np.cumsum(weights) // size)) + 1
    return [slice(*pair) for pair in pairwise([0, *ends.tolist(), len(weights)])]


def build(
    grid: CellIndex,
    rows: Rows,
    depth: int | None,
    cost: Cost,
    n_jobs: int,
    advance: Callable[[float], None],
) -> tuple[Lattice, list[Array]]:
    """Also the nodes in layers, so that each node's children lie in later layers."""
    n_classes = len(rows.class_starts) - 1
    cells, tallies = _Numbering(cost.nodes, len(grid.root)), _Numbering(cost.tallies, n_classes)
    children = np.empty(2 * cost.splits, np.int32)
    cells.numbers(grid.root[None])
    n_splits: list[Array] = []
    ranks: list[Array] = []
    tally, done, filled = [], 0, 0
    while len(level := cells.rows[done:]):
        is_last = len(n_splits) + 1 == depth
        splits, n_values = measure(grid, level)
        splits *= depth != 0
        if depth is not None:
            cells.start_afresh()

        def work(
            part: slice, level: Array = level, splits: Array = splits, is_last: bool = is_last
        ) -> tuple[Array, Array]:
            return expand(grid, rows, level[part], int(splits[part].sum()), is_last)

        size = _WORDS_PER_TASK / max(n_classes, len(grid.root), len(rows.every) / 64)
        for counts, sides in in_threads(work, tasks(splits + 1, size), n_jobs):
            tally.append(tallies.numbers(counts))
            found = ~tallies.numbers(sides) if is_last else cells.numbers(sides)
            children[filled : filled + len(found)] = found
            filled += len(found)
            advance(len(found) / 2)
        ranks.append(-n_values if depth is None else np.full(len(level), len(ranks), np.int32))
        n_splits.append(splits)
        done += len(level)
    rank = np.concatenate(ranks)
    order = np.argsort(rank, kind="stable").astype(np.int32)
    lattice = Lattice(
        cells.rows,
        np.concatenate(tally),
        tallies.rows.view(np.int64),
        np.cumsum(np.concatenate([[0], *n_splits])),
        children[:filled].reshape(-1, 2),
    )
    return lattice, np.split(order, np.flatnonzero(np.diff(rank[order])) + 1)
