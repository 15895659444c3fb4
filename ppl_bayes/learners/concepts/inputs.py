"""What a space of concepts asks of a table, and how it reads new rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import ImpossibleDataError
from ppl_bayes.base.words import listing, plural
from ppl_bayes.learners.columns import Cells, Column, encode, is_unknown, seldom_repeats
from ppl_bayes.learners.concepts import spaces
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.grammar.productions import reads_columns
from ppl_bayes.learners.concepts.grammar.space import Grammar
from ppl_bayes.learners.concepts.labels import says_yes
from ppl_bayes.learners.rows import sum_by_row

_DECLARE = "Give every column's possible values in `categories`, or with --values."


def require_sound_columns(
    space: Any, columns: Sequence[Column], n_rows: int, *, needs_sizes: bool
) -> None:
    unsure = [x for x in columns if not x.declared]
    if needs_sizes and unsure:
        raise ValueError(
            "Strong sampling, the default for one class, judges concepts by their sizes, which the values "
            f"seen in {listing(f'`{x.name}`' for x in unsure)} do not tell. {_DECLARE} "
            'Or use sampling="weak".'
        )
    takes_numbers = isinstance(space, (*spaces.NUMERIC_SPACES, spaces.Listed))
    for column in (
        () if takes_numbers or (isinstance(space, Grammar) and not reads_columns(space)) else unsure
    ):
        are_numbers = all(isinstance(x, int | float) for x in column.values or ())
        if are_numbers and seldom_repeats(column, n_rows):
            raise ValueError(
                f"`{column.name}` holds {column.size:,} different numbers, and this space only asks "
                'which one a row has. Use "rectangles", "intervals" or "thresholds"; or if categories '
                "are meant, declare them in `categories`, or with --categorical."
            )
        is_told = are_numbers or column.size != 2 or any(map(says_yes, column.labels))
        if space == spaces.Conjunctions(monotone=True) and not is_told:
            raise ValueError(
                f"Say which value of `{column.name}` is true: give {listing(column.labels)} in "
                "`categories`, or with --values, and put that one last."
            )


def require_no_clash(cells: Array, labels: Array, names: pd.Index) -> None:
    _, counts, group = sum_by_row(cells.T, np.column_stack([~labels, labels]))
    counts[group[is_unknown(cells).any(axis=0)]] = 0  # such rows may differ
    if len(clashes := np.flatnonzero(counts.min(axis=1))):
        rows = [names[((group == clashes[0]) & (labels == x)).argmax()] for x in (True, False)]
        raise ImpossibleDataError(
            f"Rows {rows[0]} and {rows[1]} have the same attributes but different labels, which "
            f"noise=0 forbids ({plural(len(clashes), 'such conflict')} in all). Allow noise, or "
            "correct them."
        )


def new_cells(
    space: Any, columns: Sequence[Attribute], frame: pd.DataFrame, *, needs_sizes: bool
) -> Cells:
    """Ranges judge a number that training never saw, and users' functions see any value as it is."""
    if isinstance(space, spaces.Listed) or (isinstance(space, Grammar) and space.tests):
        return [_as_given(column, series) for column, (_, series) in zip(columns, frame.items())]
    if not isinstance(space, spaces.NUMERIC_SPACES):
        return encode(columns, frame)
    cells = encode([replace(column, values=None) for column in columns], frame)
    for column, numbers in zip(columns, cells) if needs_sizes else ():
        _require_inside(column, numbers)
    return cells


def _as_given(column: Column, series: pd.Series) -> Array:
    """A known value in its usual spelling, and any other as it is."""
    if series.dtype.kind not in "biuf" and all(
        type(x) in (int, float) for x in column.values or ()
    ):
        series = pd.Series(column.numbers(series))
    codes, found = column.codes(series), series.to_numpy(object, copy=True)
    found[codes >= 0] = pd.Series(column.values).to_numpy(object)[codes[codes >= 0]]
    return found


def _require_inside(column: Attribute, numbers: Array) -> None:
    """A range that takes in the last known value has no end, as no example lies beyond it."""
    low, high = column.levels.min(), column.levels.max()
    if len(beyond := numbers[(numbers < low) | (numbers > high)]):
        raise ValueError(
            f"`{column.name}` is {beyond[0]:g} in a row, but sizes were counted from {low:g} to {high:g}, "
            f"so positive examples say nothing of it. {_DECLARE}"
        )
