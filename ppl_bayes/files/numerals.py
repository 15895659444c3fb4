"""Numbers as people write them: with grouped digits, a decimal comma, a unit, or brackets for a loss."""

import re

import numpy as np
import pandas as pd

_SPACES = " '\u2019\xa0\u202f"
_NUMERAL = re.compile(
    rf"""
    (?P<open>\()? (?P<sign>[+-])?
    (?P<currency>[A-Z]{{0,2}}[$€£¥₹]|USD|EUR|GBP|CHF|JPY)? \s? (?P<later_sign>-)?
    (?P<digits>[.,]?[0-9](?:[0-9.,{_SPACES}]*[0-9])?[.,]?) (?P<power>[eE][+-]?[0-9]+)?
    \s? (?P<unit>(?:[^\W\d_]|[%‰°/$€£¥₹]){{1,12}}[23]?)? (?(open)\))
    """,
    re.VERBOSE,
)
MARKS = {"point": ".", "comma": ","}


def _value(digits: str, mark: str) -> str | None:
    """In Python's notation, if the digits can be read with this decimal mark."""
    grouping = f"[{'.,'.replace(mark, '')}{_SPACES}]"
    found = re.fullmatch(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)(?:[{mark}]([0-9]*))?", digits
    )
    return found and f"0{re.sub(grouping, '', found[1])}.{found[2] or ''}"


def _read(text: str) -> tuple[float, float, str]:
    text = re.sub(
        r"^([$€£¥₹])\s*\(", r"(\1", text.replace("\N{MINUS SIGN}", "-")
    )  # as accountants do
    if not (found := _NUMERAL.fullmatch(text)):
        return np.nan, np.nan, ""
    unit = found["unit"] or ""
    sign = "-" if found["open"] or "-" in (found["sign"], found["later_sign"]) else ""
    point, comma = (
        np.nan
        if (value := _value(found["digits"], mark)) is None
        else float(sign + value + (found["power"] or ""))
        for mark in MARKS.values()
    )
    return (
        point,
        comma,
        (found["currency"] or "") + (unit.removesuffix("s") if len(unit) > 3 else unit),
    )


def readings(cells: pd.Series) -> pd.DataFrame:
    """Each cell's ``unit``, and its value with each decimal mark, or NaN. Missing cells are left out."""
    codes, distinct = pd.factorize(given := cells.dropna())
    is_simple = np.asarray(distinct.str.fullmatch(r"-?[0-9]+(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?"), bool)
    found = pd.DataFrame({".": np.nan, ",": np.nan, "unit": ""}, range(len(distinct)))
    simple = distinct[is_simple]  # most cells, which need no loop
    found.loc[is_simple, "."] = values = simple.astype(float).to_numpy()
    found.loc[is_simple, ","] = np.where(simple.str.contains(".", regex=False), np.nan, values)
    for name, values in zip(found, zip(*map(_read, distinct[~is_simple]))):
        found.loc[~is_simple, name] = values
    return found.iloc[codes].set_axis(given.index)


def is_numeral(found: pd.DataFrame) -> pd.Series:
    return found[list(MARKS.values())].notna().any(axis=1)
