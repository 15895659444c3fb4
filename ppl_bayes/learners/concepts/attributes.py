"""A concept's columns, with what is needed to average over a value that a row lacks.

A missing value is taken to be missing at random, and to follow its column's frequencies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_bayes.base.arrays import Array, Floats, Indices, Mask
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text
from ppl_bayes.learners.columns import MISSING, Cells, Column, as_text

_MAX_COMPLETED = 2**25  # cells


@dataclass(frozen=True, eq=False)
class Attribute(Column):
    """End e of a range lies anywhere between the e lowest values and the rest, all places alike.

    Its cells are codes, or else the values themselves.
    """

    frequencies: Floats | None = None  # of its values; equal if None
    ends: Array | None = None  # if only some are used: those, and how many gaps each stands for

    @property
    def shares(self) -> Floats:
        return np.full(self.size, 1 / self.size) if self.frequencies is None else self.frequencies

    @cached_property
    def levels(self) -> Floats:
        try:
            return np.array(self.values, float)
        except (TypeError, ValueError):
            raise ValueError(
                f"This space needs numbers, but `{self.name}` has {self.describe()}."
            ) from None

    @cached_property
    def _sorted(self) -> Floats:
        return np.sort(self.levels)

    @cached_property
    def shares_below(self) -> Floats:
        """Of each end."""
        total = np.append(0, np.cumsum(self.shares[np.argsort(self.levels)]))
        return total / total[-1]

    def ranks(self, cells: Array) -> Floats:
        """From 0. A number between two values has a fraction, and a missing one NaN."""
        numbers = cells if cells.dtype.kind == "f" else np.append(self.levels, np.nan)[cells]
        return np.where(
            np.isnan(numbers), np.nan, np.interp(numbers, self._sorted, range(self.size))
        )

    def inside(self, ranks: Floats, lows: Indices, highs: Indices) -> Array:
        """The chance that each row lies between each pair of ends, ``(pairs, rows)``."""
        if (ranks % 1 == 0).all():
            return (lows[:, None] <= ranks) & (ranks < highs[:, None])
        low, high = (
            np.where(np.isnan(ranks), self.shares_below[x, None], np.clip(x[:, None] - ranks, 0, 1))
            for x in (lows, highs)
        )
        return high - low

    def words(self, low: int, high: int) -> str:
        """Of a range, with each end in the middle of its gap."""
        ends = [
            as_text(float(self._sorted[x - 1 : x + 1].mean()))
            for x in (low, high)
            if 0 < x < self.size
        ]
        if high == self.size:
            return f"{self.name} > {ends[0]}" if low else ""
        return " < ".join([*ends[:-1], self.name, ends[-1]])


def is_missing(cells: Array) -> Mask:
    return cells == MISSING if cells.dtype.kind == "i" else pd.isna(cells)


def completions(columns: Sequence[Attribute], cells: Cells) -> tuple[Cells, sparse.csr_array]:
    """Every way to fill in the rows; and their chances, as ``(completions, rows)``."""
    lost, n_rows = np.array([is_missing(x) for x in cells]), len(cells[0])
    counts = np.where(lost.T, [float(x.size) for x in columns], 1).prod(axis=1)
    if lost.any() and (counts.sum() - n_rows) * len(cells) > _MAX_COMPLETED:
        raise IntractableModelError(
            f"The missing values can be filled in in {count_text(math.ceil(counts.sum()))} ways, too many "
            "for this space to average over. Give fewer rows at a time, or leave out columns with gaps."
        )
    rows, chances, filled = np.arange(n_rows), np.ones(n_rows), list(cells)
    for place in np.flatnonzero(lost.any(axis=1)).tolist():
        column, is_lost = columns[place], lost[place, rows]
        again = np.repeat(np.arange(len(rows)), np.where(is_lost, column.size, 1))
        rows, chances, filled = rows[again], chances[again], [x[again] for x in filled]
        codes = np.tile(np.arange(column.size), is_lost.sum())
        is_coded = cells[place].dtype.kind == "i"
        filled[place][is_lost[again]] = (
            codes if is_coded else pd.Series(column.values).to_numpy()[codes]
        )
        chances[is_lost[again]] *= column.shares[codes]
    return filled, sparse.csr_array((chances, (np.arange(len(rows)), rows)), (len(rows), n_rows))
