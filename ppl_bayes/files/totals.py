"""Finds the rows of a table that sum up others, and are no data."""

import re
from typing import Any

import numpy as np
import pandas as pd

_TOTAL = r"(?:.{1,60} |sub-?)?(?:totals?|sums?|means?|averages?|avg)\b.{0,40}"
# These also name ordinary rows, so they count only beside other signs.
_SUMMARY = r"(?:all|overall|s\.?d|std|stdev|median|min(?:imum)?|max(?:imum)?|count|n)\b.{0,20}"
_BARE_TOTAL = r"(?:grand )?(?:totals?|sums?)\W*|sub-? ?total.*"
_FOOTER = 12  # rows that are looked at: some statistics, and notes under them
_LEAST_ROWS = 3  # above them, since one or two match a sum by chance
_CHANCE_ROWS = 8  # up to so many, one number alone may well be the sum of the others
_ROUNDED_TERMS = 1e-3  # of a total, by which that of the printed terms may differ


def totals(cells: pd.DataFrame, numbers: pd.DataFrame) -> dict[int, bool]:
    """The lines that may hold totals, each with whether that is sure. Two signs make it sure.

    A label such as "Total" that no ordinary row has is one sign. So is each number that is the sum of
    its column. So is a row all of whose numbers are sums or means, and a sure line next to it.
    """
    subtotals, found = _subtotals(cells, numbers), dict[int, bool]()
    for lines, count in ((cells.index, _FOOTER), (cells.index[::-1], 1)):
        for skipped in ([], subtotals) if subtotals else ([],):  # a grand total sums only the data
            kept = lines[~lines.isin(skipped)]
            found |= _at_the_end(cells.loc[kept], numbers.loc[kept], count)
    found |= dict.fromkeys(subtotals, True)
    labels = _labels(cells, _BARE_TOTAL)
    return dict(
        sorted((dict.fromkeys(labels.drop_duplicates(keep=False).index, False) | found).items())
    )


def _labels(cells: pd.DataFrame, pattern: str) -> pd.Series:
    """Of the rows that have one."""
    found = [
        x[x.isin((words := x.drop_duplicates())[words.str.fullmatch(pattern, case=False)])]
        for _, x in cells.items()
    ]
    return pd.concat(found).groupby(level=0).first()


def _signs(cells: pd.DataFrame, own: pd.DataFrame, parts: Any) -> tuple[pd.Series, pd.Series]:
    """Of some rows, with a function from "sum", "mean" or "max" to that of the rows that they may sum up.

    Returns whether some number of each is a sum, and whether all are sums or means.
    """
    decimals = cells.loc[own.index, own.columns].map(
        lambda x: len(re.sub(r"^.*[.,](\d+).*$|^.*$", r"\1", str(x)))
    )
    slack, gaps = 0.5001 * 10.0**-decimals, (own - parts("sum")).abs()
    # A sum that is within reach of a term, as in a column of zeros, shows nothing.
    is_beyond = own.abs() > np.maximum(parts("max"), -parts("min")) + slack
    sums = (gaps <= slack + _ROUNDED_TERMS * own.abs()) & is_beyond
    fits = sums | (gaps <= slack) | ((own - parts("mean")).abs() <= slack) | own.isna()
    return sums.any(axis=1), fits.all(axis=1) & own.notna().any(axis=1)


def _subtotals(cells: pd.DataFrame, numbers: pd.DataFrame) -> list[int]:
    """Labelled rows that sum up the rows since the label before, or until the next."""
    labels = _labels(cells, _TOTAL)
    is_labelled = cells.index.isin(labels.index)
    blocks, own = (
        numbers[~is_labelled].groupby(is_labelled.cumsum()[~is_labelled]),
        numbers[is_labelled],
    )
    is_sum = pd.Series(False, own.index)
    for after in (0, 1) if len(own) else ():
        places = np.arange(len(own)) + after
        sums, fits = _signs(
            cells, own, lambda how, at=places: blocks.agg(how).reindex(at).set_axis(own.index)
        )
        is_long = blocks.size().reindex(places).to_numpy() >= _LEAST_ROWS
        is_sum |= fits & (sums | is_long & (own.count(axis=1) > 1))
    # A label that ordinary rows have matches only by chance.
    return is_sum.index[is_sum & (is_sum.groupby(labels).transform("mean") > 0.5)].tolist()


def _at_the_end(cells: pd.DataFrame, numbers: pd.DataFrame, count: int) -> dict[int, bool]:
    found: dict[int, bool] = {}
    end = None  # of the data, once a row is sure
    for place in range(max(_LEAST_ROWS, len(cells) - count), len(cells)):
        line, above = cells.index[place], np.arange(len(cells)) < (end or place)
        if not (n_numbers := numbers.loc[line].count()):
            continue
        has_sum, fits = (x.item() for x in _signs(cells, numbers.loc[[line]], numbers[above].agg))
        if any(_has_label(cells, line, above, x) for x in (_TOTAL, _SUMMARY)):
            if end or fits or has_sum:
                found[line] = True
        elif fits and has_sum and (n_numbers > 1 or above.sum() > _CHANCE_ROWS):
            found[line] = bool(n_numbers > 1)
        end = end or (place if found.get(line) else None)
    return found


def _has_label(cells: pd.DataFrame, line: int, above: np.ndarray, pattern: str) -> bool:
    words = cells.loc[line].dropna().astype("str")
    labels = words[words.str.fullmatch(pattern, case=False)]
    return any((cells.loc[above, name] != label).all() for name, label in labels.items())
