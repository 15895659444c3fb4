"""A table's rows packed 64 to a word, or grouped by their values."""

from typing import Any

import numpy as np
import pandas as pd
from numba import types
from numba.extending import intrinsic

from ppl_bayes.base.arrays import Array


def pack(truths: Array) -> Array:
    padded = np.pad(truths, ((0, 0), (0, -truths.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little")).view(np.uint64)


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def lowest_one(_: Any, word: Any) -> Any:
    """The position of the lowest bit that is set."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(types.uint64), build


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The distinct rows, and which of them each row is."""
    group = np.zeros(len(rows), np.int64)
    for column in rows.T:
        column = pd.factorize(column)[0] if column.dtype.kind == "f" else column
        group = pd.factorize(group * (int(column.max(initial=0)) + 3) + column + 2)[0]
    return rows[np.unique(group, return_index=True)[1]], group


def sum_by_row(rows: Array, values: Array) -> tuple[Array, Array, Array]:
    """The distinct rows, the sum of ``values`` over each, and which of them each row is."""
    distinct, group = distinct_rows(rows)
    sums = np.array([np.bincount(group, each, len(distinct)) for each in values.T]).T
    return distinct, sums, group
