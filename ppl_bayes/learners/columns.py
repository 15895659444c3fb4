"""How a learner reads each column: as numbers, or as codes of named values."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.words import listing, plural, word_key

MISSING, UNSEEN = -1, -2

_FEW_QUANTITIES = 4  # up to this many, such as "5 mg" and "10 mg", serve well as categories
_FEW_WORDS = 7  # up to this many need not repeat
_QUANTITY = re.compile(
    r"""
    \W{0,4} (?: [A-Z]{3} \s | [A-Z]{1,2} \$ \s? )?   # a sign, bracket or currency,
    \d [\d.,'\u2019\s]*+ (?: [eE] \W? \d+ )?         # digits in groups,
    (?: [^\d_]{1,12} [23]? )?                        # and a unit or bracket
    | \d+ (?: :\d\d | ([-/.]) \w+ \1 \d+ ) .*        # a time or a date,
    | \d{4}-\d\d | (?: \d+ \s \w+ | \w+ \s \d+ ) ,? \s \d{4}  # or a month, or a date in words
    """,
    re.VERBOSE,
)

type Cells = list[Array]  # for each column, its rows as `encode` gives them


@dataclass(frozen=True)
class Column:
    name: str
    values: tuple[Any, ...] | None  # None for a numeric column
    declared: bool = False
    # How a file wrote its cells, which holds for a later file too.
    missing: tuple[str, ...] | None = None
    unit: str = ""
    decimal: str = ""

    @property
    def size(self) -> int:
        return len(self.values or ())

    @property
    def labels(self) -> list[str]:
        return [as_text(value) for value in self.values or ()]

    def describe(self) -> str:
        if self.values is None:
            return "numbers" + f" in {self.unit}" * bool(self.unit)
        how = "declared" if self.declared else "seen"
        return f"{plural(self.size, 'value')} {how}: {listing(self.labels)}"

    def numbers(self, series: pd.Series) -> Array:
        if series.dtype.kind not in "biuf":
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
            if len(words := series[parsed.isna() & series.notna()]):
                raise ValueError(
                    f"`{self.name}` holds numbers, but row {words.index[0]} has {words.iloc[0]!r}."
                )
            series = parsed
        # A column of a row-major array is slow to read, so read it only once.
        found = np.ascontiguousarray(series.to_numpy(float, na_value=np.nan))
        if np.isinf(found).any():
            raise ValueError(
                f"`{self.name}` is infinite (inf) in row {series.index[np.isinf(found).argmax()]}."
            )
        return found

    def codes(self, series: pd.Series) -> Array:
        """Positions among the values. Another spelling, as `YES` or `1.0`, counts if one value fits it."""
        found, distinct = pd.factorize(series)
        exact = {value: code for code, value in enumerate(self.values or ())}
        loose: dict[Any, int] = {}
        for value, code in exact.items():
            loose[_loosely(value)] = UNSEEN if _loosely(value) in loose else code
        known = [exact.get(value, loose.get(_loosely(value), UNSEEN)) for value in distinct]
        return np.array([*known, MISSING], np.int32)[found]

    def widened(self, series: pd.Series) -> "Column":
        """With the series' new values added at the end."""
        if self.values is None or not len(new := series[self.codes(series) == UNSEEN]):
            return self
        if self.declared:
            raise ValueError(
                f"`{self.name}` has {as_text(new.iloc[0])!r} in row {new.index[0]}, but its declared "
                f"values are {listing(self.labels, 20)}."
            )
        return replace(self, values=(*self.values, *_distinct(new)))


def is_constant(numbers: Array) -> bool:
    """But for the last digits, in which 0.1 + 0.2 differs from 0.3."""
    if not len(numbers):
        return True
    low, high = numbers.min(), numbers.max()
    return bool(high - low <= 4 * np.spacing(max(-low, high)))


def as_text(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _loosely(value: Any) -> str | Decimal:
    text = word_key(str(value))
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


def _plain(values: Any) -> tuple[Any, ...]:
    return tuple(value.item() if isinstance(value, np.generic) else value for value in values)


def _distinct(series: pd.Series) -> tuple[Any, ...]:
    try:
        values = _plain(value for value in pd.unique(series) if not pd.isna(value))
    except TypeError as error:
        raise TypeError(
            f"Each cell of the argument must be a string or a number, but `{series.name}` has an {error}."
        ) from None
    return tuple(
        sorted(
            values,
            key=lambda value: (True, str(value)) if isinstance(value, str) else (False, value),
        )
    )


def read_columns(frame: pd.DataFrame, categories: Any, *, has_numbers: bool) -> list[Column]:
    """``categories`` maps names or positions to values or "numbers", or lists one of those or None."""
    if not isinstance(categories, Mapping):
        if categories is not None and len(categories) != frame.shape[1]:
            raise ValueError(
                f"`categories` lists {len(categories)} columns, but X has {frame.shape[1]}."
            )
        categories = dict(zip(frame.columns, categories if categories is not None else ()))
    names = dict(enumerate(frame.columns)) | {name: name for name in frame.columns}
    if unknown := [key for key in categories if key not in names]:
        raise ValueError(
            f"`categories` names `{unknown[0]}`, but the columns are {listing(frame.columns, 20)}."
        )
    declared = {names[key]: values for key, values in categories.items() if values is not None}
    return [
        _read_column(str(name), series, declared.get(name), has_numbers)
        for name, series in frame.items()
    ]


def _read_column(
    name: str, series: pd.Series, declared: Sequence[Any] | None, has_numbers: bool
) -> Column:
    if isinstance(declared, str):
        if declared != "numbers":
            raise ValueError(
                f'`{name}` must be declared as a list of values, or "numbers"; not {declared!r}.'
            )
        if not has_numbers:
            raise ValueError(
                f"This learner reads every column as values, so `{name}` cannot be numbers."
            )
        return Column(name, None)
    if declared is None and isinstance(series.dtype, pd.CategoricalDtype):
        declared = list(series.cat.categories)
    if declared is not None:
        if len(set(declared)) != len(declared) or not len(declared):
            raise ValueError(f"The declared values of `{name}` must be one or more different ones.")
        return Column(name, _plain(declared), declared=True).widened(series)
    if series.dtype.kind in "Mm":
        raise ValueError(f"`{name}` holds dates or times. Turn them into numbers, or leave it out.")
    if pd.api.types.infer_dtype(series) in ("decimal", "mixed-integer-float"):
        series = pd.to_numeric(series)
    is_code = series.dtype.kind in "iu" and series.count() and series.abs().max() > 2**53
    if has_numbers and series.dtype.kind in "iuf" and not is_code:  # a float would merge such codes
        return Column(name, None)
    values = _distinct(series)
    if not values:
        raise ValueError(f"`{name}` is missing in every row. Leave it out.")
    return Column(name, values)


def refuse_false_categories(column: Column, series: pd.Series) -> None:
    """Text is read as categories, which have no order, and teach nothing unless they repeat."""
    words = [value for value in column.values or () if isinstance(value, str)]
    if column.declared or len(words) <= _FEW_QUANTITIES:
        return
    declare = "if categories are meant, declare them in `categories`, or with --categorical."
    quantities = [word for word in words if _QUANTITY.fullmatch(word.strip())]
    are_codes = all(word.isdigit() for word in words)  # as astype(str) makes on purpose
    if 2 * len(quantities) > len(words) and not are_codes:
        raise ValueError(
            f"`{column.name}` holds numbers or times as text, such as {quantities[0]!r}. Turn them "
            f"into plain numbers; or {declare}"
        )
    if seldom_repeats(column, series.count()):
        warnings.warn(
            f"`{column.name}` seldom repeats a value, as with an id or free text, and is read as "
            f"{column.size:,} unrelated categories. Leave it out; or {declare}",
            UserWarning,
            stacklevel=4,
        )


def seldom_repeats(column: Column, n_rows: int) -> bool:
    return column.size > max(_FEW_WORDS, n_rows / 2)


def encode(columns: Sequence[Column], frame: pd.DataFrame) -> Cells:
    """Numbers with NaN, or codes with ``MISSING`` and ``UNSEEN``."""
    found = []
    for column, (_, series) in zip(columns, frame.items()):
        found.append(column.numbers(series) if column.values is None else column.codes(series))
        if column.values is not None and (unseen := found[-1] == UNSEEN).any():
            warnings.warn(
                f"`{column.name}` has values that training never saw, in {plural(unseen.sum(), 'row')}: "
                f"{listing(map(as_text, pd.unique(series[unseen])), 5)}.",
                UserWarning,
                stacklevel=4,
            )
    return found


def is_unknown(cells: Array) -> Array:
    """Of one column: which rows are missing, or have a value that training never saw."""
    return np.isnan(cells) if cells.dtype.kind == "f" else cells < 0


def quantile_cuts(numbers: Array, bins: int) -> Array:
    """``(cuts, 2)``: neighbouring values, as near as ties allow to the ends of bins of equal counts."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    gaps = np.arange(len(values) - 1)
    if len(values) > bins:
        # A common value can fill only one bin, and leaves the other bins to the rest.
        rest = counts.sum() - np.append(0, np.cumsum(np.sort(counts)[:-bins:-1]))
        counts = np.minimum(counts, (rest / np.arange(bins, 0, -1)).min())
        below, wanted = np.cumsum(counts)[:-1], np.arange(1, bins) * counts.sum() / bins
        gaps = np.unique(np.interp(wanted, below, gaps).round().astype(int))
    return np.column_stack([values[gaps], values[gaps + 1]])


def middles(gaps: Array) -> Array:
    """Of ``(gaps, 2)``. Each is below its upper end, however close the two ends are."""
    found = gaps[:, 0] / 2 + gaps[:, 1] / 2
    return np.where(found < gaps[:, 1], found, gaps[:, 0])
