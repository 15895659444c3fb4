"""The values that a tree can tell apart in each column, and the splits between them.

Values are numbered through all columns. A split is named by a value: it asks "is it this value?"
of a category, and "is it at most this value?" of a binned number, whose missing value comes last.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.learners.columns import MISSING, UNSEEN, Column, as_text, middles

# For each column, the values that reach a node.
type Cell = tuple[tuple[int, ...], ...]


def n_splits(size: int, is_ordered: bool) -> int:
    """The valid splits of a column that has ``size`` values left."""
    return size - 1 if is_ordered or size <= 2 else size


class Attributes:
    """``gaps`` has each numeric column's cuts, as the two values between which each lies evenly.

    ``has_missing`` is about the training rows.
    """

    def __init__(
        self, columns: Sequence[Column], gaps: dict[int, Array], has_missing: Array
    ) -> None:
        self.columns, self.gaps, self.has_missing = columns, gaps, has_missing
        self.cuts = cuts = {place: middles(each) for place, each in gaps.items()}
        self.is_ordered = np.array([column.values is None for column in columns])
        present = [len(cuts[i]) + 1 if i in cuts else c.size for i, c in enumerate(columns)]
        self.sizes = np.array(present) + has_missing
        self.starts = np.append(0, np.cumsum(self.sizes))
        self.column_of = np.repeat(np.arange(len(columns)), self.sizes)

    def values(self, cells: Sequence[Array]) -> Array:
        """``(rows, columns)``. A number inside a cut's gap has a fraction. A new level is NaN, and so is
        a missing value in a column that was complete in training.
        """
        found = np.empty((len(cells[0]), len(cells)))
        for place, codes in enumerate(cells):
            if place in self.gaps:
                lows, highs = np.vstack([[-np.inf, -np.inf], self.gaps[place]]).T
                below = np.searchsorted(lows[1:], codes)
                with np.errstate(all="ignore"):
                    short = np.where(
                        codes < highs[below], (highs[below] - codes) / (highs - lows)[below], 0
                    )
                codes = np.where(np.isnan(codes), MISSING, below - short)
            absent = self.starts[place + 1] - 1 if self.has_missing[place] else np.nan
            found[:, place] = np.select(
                [codes == MISSING, codes == UNSEEN], [absent, np.nan], codes + self.starts[place]
            )
        return found

    def passes(self, split: int, values: Array) -> Array:
        """For values of the split's own column."""
        return values <= split if self.is_ordered[self.column_of[split]] else values == split

    @property
    def root(self) -> Cell:
        return tuple(tuple(range(*ends)) for ends in pairwise(self.starts.tolist()))

    def splits(self, cell: Cell) -> list[int]:
        """Those that leave values on both sides, each division once."""
        pairs = zip(cell, self.is_ordered)
        return [v for left, ordered in pairs for v in left[: n_splits(len(left), ordered)]]

    def sides(self, cell: Cell, split: int) -> tuple[Cell, Cell]:
        place = self.column_of[split]
        passing = self.passes(split, values := np.array(cell[place]))
        yes, no = (tuple(values[side].tolist()) for side in (passing, ~passing))
        return (*cell[:place], yes, *cell[place + 1 :]), (*cell[:place], no, *cell[place + 1 :])

    def _is_missing(self, value: int) -> bool:
        place = self.column_of[value]
        return bool(self.has_missing[place]) and value == self.starts[place + 1] - 1

    def words(self, split: int) -> str:
        """What holds of the rows that pass."""
        place = int(self.column_of[split])
        name, code = self.columns[place].name, split - self.starts[place]
        if self._is_missing(split):
            return f"{name} is missing"
        if place not in self.cuts:
            return f"{name} = {self.columns[place].labels[code]}"
        if code == len(self.cuts[place]):
            return f"{name} is not missing"
        return f"{name} <= {as_text(float(self.cuts[place][code]))}"

    def between(self, low: int, high: int) -> tuple[str, str]:
        """What holds on the two sides of a split between two numbers, or of one level against the rest."""
        place = int(self.column_of[low])
        name, first = self.columns[place].name, self.starts[place]
        if self._is_missing(high):
            both = f"{name} is not missing", f"{name} is missing"
            return both[::-1] if low == high else both
        if low == high:
            others = tuple(x for x in range(*self.starts[place : place + 2]) if x != low)
            return self.words(low), self.opposite_words(low, (others,) * len(self.columns))
        cut = as_text(
            float(self.gaps[place][low - first, 0] + self.gaps[place][high - first - 1, 1]) / 2
        )
        return f"{name} <= {cut}", f"{name} > {cut}" + " or missing" * bool(self.has_missing[place])

    def opposite_words(self, split: int, failing: Cell) -> str:
        """What holds of the others, which make up the cell ``failing``."""
        place = int(self.column_of[split])
        name, code, left = self.columns[place].name, split - self.starts[place], failing[place]
        if len(left) == 1 and (place not in self.cuts or self._is_missing(left[0])):
            return self.words(left[0])
        if self._is_missing(split):
            return f"{name} is not missing"
        if place not in self.cuts:
            return f"{name} != {self.columns[place].labels[code]}"
        return f"{name} > {as_text(float(self.cuts[place][code]))}" + (
            " or missing" if self._is_missing(left[-1]) else ""
        )
