"""Counts trees, and the work of averaging them, from the columns' sizes alone."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text
from ppl_bayes.learners.trees.attributes import Attributes, n_splits

MAX_BYTES = 3 * 10**9
MAX_STEPS = 15 * 10**9  # about twenty seconds on two cores
_STEPS_PER_CONCENTRATION = 25  # for each split of each cell; a word of 64 rows is one step
_HUGE = 1e100


@dataclass(frozen=True)
class Cost:
    """Upper bounds, reached if every cell holds data."""

    nodes: int
    splits: int
    tallies: int  # distinct vectors of class counts
    bytes: int
    steps: int

    @property
    def fits(self) -> bool:
        return self.bytes <= MAX_BYTES and self.steps <= MAX_STEPS


def _states(size: int, is_ordered: bool, depth: int | None) -> list[tuple[int, range, float]]:
    """One column's sets of values: their size, the numbers of splits that reach them, how many."""
    found = [(size, range(1), 1.0)]
    for kept in range(1, size):
        lost = size - kept
        if is_ordered:
            found += [(kept, range(1, lost + 1), 2.0), (kept, range(2, lost + 1), lost - 1.0)]
        elif kept == 1:
            found.append((kept, range(1, size), float(size)))
        elif depth is None or lost <= depth:
            count = math.comb(size, lost) if size < 300 or lost < 8 else _HUGE
            found.append((kept, range(lost, lost + 1), float(count)))
    return found


def _by_depth(attributes: Attributes, depth: int | None) -> tuple[Array, Array]:
    """The cells on each level, and their splits. With no limit, all count as one level."""
    length = 1 if depth is None else depth + 1
    cells, splits = np.eye(1, length)[0], np.zeros(length)
    for size, is_ordered in zip(attributes.sizes.tolist(), attributes.is_ordered):
        own = np.zeros((2, length))
        for kept, steps, count in _states(size, is_ordered, depth):
            levels = slice(None) if depth is None else slice(steps.start, steps.stop)
            own[:, levels] += [[count], [count * n_splits(kept, is_ordered)]]
        splits = np.minimum(np.convolve(splits, own[0]) + np.convolve(cells, own[1]), _HUGE)
        cells, splits = np.minimum(np.convolve(cells, own[0]), _HUGE)[:length], splits[:length]
    return cells, splits


def cost(
    attributes: Attributes, depth: int | None, class_counts: Array, n_concentrations: int
) -> Cost:
    cells, splits = _by_depth(attributes, depth)
    nodes, n_split = max(int(cells[:depth].sum()), 1), int(splits[:depth].sum())
    tallies = min(int(cells.sum()) + 1, math.prod((class_counts + 1).tolist()))
    n_values, n_classes = int(attributes.starts[-1]), len(class_counts)
    cell_words, row_words = n_values // 64 + 1, int(((class_counts + 63) // 64).sum())
    per_node = 32 + 8 * (cell_words + len(attributes.sizes)) + 40 * n_concentrations
    per_tally = 16 + 8 * n_classes + 32 * n_concentrations
    masks = n_values * (24 * cell_words + 16 * row_words)
    per_split = row_words + 4 * (cell_words + n_classes)
    return Cost(
        nodes,
        n_split,
        tallies,
        bytes=8 * n_split + nodes * per_node + tallies * per_tally + masks,
        steps=n_split * (per_split + _STEPS_PER_CONCENTRATION * n_concentrations),
    )


def greatest_depth(attributes: Attributes) -> int:
    """Of any tree: each split on a path can remove as little as one value."""
    return int((attributes.sizes - 1).sum())


def choose_depth(
    attributes: Attributes, wanted: int | str | None, class_counts: Array, n_concentrations: int
) -> int | None:
    """None is no limit, which also stands for a limit that no tree reaches."""

    def needs(depth: int | None) -> Cost:
        return cost(attributes, depth, class_counts, n_concentrations)

    unlimited = not isinstance(wanted, int) or wanted >= greatest_depth(attributes)
    if unlimited and needs(None).fits:
        return None
    deepest = 0
    while deepest != wanted and deepest + 1 < greatest_depth(attributes):
        if not needs(deepest + 1).fits:
            break
        deepest += 1
    if (deepest == wanted or (wanted == "auto" and deepest)) and needs(deepest).fits:
        return deepest
    needed = needs(None) if unlimited and deepest else needs(deepest + 1)
    widest = attributes.sizes.argmax()
    advice = f"max_depth={deepest} fits; or use" if deepest else "Use"
    raise IntractableModelError(
        f"max_depth={wanted!r} is too deep for this table: it may take {count_text(needed.steps)} "
        f"steps and {count_text(needed.bytes)} bytes or more, and the limits are {MAX_STEPS:,} and "
        f"{MAX_BYTES:,}. {advice} fewer columns, values or bins: `{attributes.columns[widest].name}` has "
        f"the most, {attributes.sizes[widest]:,}."
    )


def count_trees(attributes: Attributes, depth: int | None) -> int:
    type Shape = tuple[tuple[int, bool], ...]

    @cache
    def count(shape: Shape, room: int | None) -> int:
        if room == 0:
            return 1
        total = 1
        for (size, is_ordered), copies in Counter(shape).items():
            others = list(shape)
            others.remove((size, is_ordered))
            for split in range(size - 1 if is_ordered else min(size - 1, 1)):
                yes, no = (
                    count(tuple(sorted([*others, (kept, is_ordered)])), room and room - 1)
                    for kept in (split + 1, size - split - 1)
                )
                total += copies * yes * no * (1 if is_ordered else n_splits(size, False))
        return total

    return count(
        tuple(sorted(zip(attributes.sizes.tolist(), attributes.is_ordered.tolist()))), depth
    )
