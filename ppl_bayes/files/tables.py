"""Tables as people save them. Whatever is changed on the way in is said in a notice."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_bayes.base.words import listing, numbered, plural, spelling
from ppl_bayes.files.grids import Declared, read_grid
from ppl_bayes.files.workbooks import UNCOMPUTED, Block

_MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null")
_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
_MINUS = "\N{MINUS SIGN}"
_NUMBER = rf"[+{_MINUS}-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+{_MINUS}-]?\d+)?"
_DECORATED = r"[-+$€£]?\s?\d[\d.,' \xa0]*\s?[%$€£]?"  # a number with a unit or grouped digits
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_LONG = r"[+-]?\d{16,}"  # more digits than a double holds
_CODE = rf"0\d+|\d+[eE]\d+|{_LONG}|{_THOUSANDS}"  # which a number would not spell again
_MANY_WORDS = 20  # different ones, from which words are no slips among numbers
_ID_NAME = re.compile(
    r"(.*[ _.-])?id|(?-i:.*[a-z]I[dD])|index|row_?names?|row|#|no\.?|unnamed.*", re.IGNORECASE
)

type Notify = Callable[[str], None]


@dataclass(frozen=True)
class Table:
    """Rows are labelled by their lines in the file."""

    path: Path
    grid: pd.DataFrame
    declared: Declared
    notify: Notify

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Text, with NaN where it is missing. A declared value never is, though it be spelled NA."""
        cells = {}
        for name, column in self.grid.items():
            kept = column.isin(self.declared.get(name, []))
            cells[name] = column.where(kept | ~column.str.casefold().isin(_MISSING))
        return pd.DataFrame(cells)

    def declaring(self, values: Declared) -> "Table":
        found = {self.find(name): each for name, each in values.items()}
        return replace(self, declared=self.declared | found)

    def find(self, name: str) -> str:
        """The column of that name, in any letter case."""
        alike = [each for each in self.grid.columns if spelling(each) == spelling(name)]
        if name not in self.grid.columns and len(alike) != 1:
            raise ValueError(
                f"{self.path} has no column `{name}`. Its columns are {listing(self.grid.columns, 30)}. "
                "If it has no header, use --no-header."
            )
        return name if name in self.grid.columns else alike[0]

    def words(self, name: str) -> pd.Series:
        """As categories, each in its commonest spelling unless they are declared."""
        column = self.cells[name]
        if name in self.declared:
            return column
        if _are_plain_numbers(column.dropna().drop_duplicates()):
            return self.numbers(name)
        usual: dict[str, str] = {}
        counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        for word in counts.index:
            usual.setdefault(spelling(word), word)
        respelled = {
            word: usual[spelling(word)] for word in counts.index if usual[spelling(word)] != word
        }
        if respelled:
            changes = listing((f"{a} is read as {b}" for a, b in respelled.items()), 4)
            self.notify(f"In `{name}`, {changes}. --values would keep them apart.")
        bare = {key: key.rstrip(".,;:") for key in usual}
        if slips := [key for key in usual if bare[key] != key and bare[key] in usual]:
            pair = f"{usual[slips[0]]!r} and {usual[bare[slips[0]]]!r}"
            self.notify(
                f"In `{name}`, {pair} are read as different values. Correct one if they are not."
            )
        return column.replace(respelled) if respelled else column

    def numbers(self, name: str) -> pd.Series:
        column = self.cells[name]
        given = column.dropna()
        if len(words := given[~given.str.fullmatch(_NUMBER)]):
            raise ValueError(
                f"`{name}` holds numbers, but line {words.index[0]} of {self.path} has {words.iloc[0]!r}. "
                f"Correct that cell, or fit with --categorical {name!r} or --ignore {name!r}."
            )
        if len(commas := given[given.str.contains(",")]):
            if commas.str.fullmatch(_THOUSANDS).all() or given.str.contains(".", regex=False).any():
                raise ValueError(
                    f"In `{name}`, line {commas.index[0]} of {self.path} has {commas.iloc[0]!r}, whose comma "
                    "may mark thousands or decimals. Save the numbers with a decimal point only."
                )
            column = column.str.replace(",", ".")
        values = column.str.replace(_MINUS, "-").astype(float)
        return (
            values.astype("Int64")
            if (values.dropna() % 1 == 0).all() and values.abs().max() < 2**53
            else values
        )

    def typed(self, name: str) -> pd.Series:
        """Numbers if all cells are; words if many are not. A few words among numbers are a fault."""
        given = self.cells[name].dropna()
        is_number = given.str.fullmatch(_NUMBER)
        numeric = is_number.mean() >= 0.9 or (
            is_number.mean() > 0.5 and (given[is_number].nunique() > 10 or (~is_number).sum() == 1)
        )
        if (
            not numeric
            and len(given)
            and given.str.fullmatch(_DECORATED).all()
            and given.nunique() > 10
        ):
            numeric = True  # so that the first such cell is named
        if numeric and given.str.fullmatch(_LONG).any() and given.str.isdigit().all():
            self.notify(f"`{name}` has more digits than a number holds, so it is read as codes.")
            numeric = False
        return self.numbers(name) if numeric else self.words(name)

    def identifiers(self, spared: Collection[str]) -> list[str]:
        """Columns that only name the rows, or hold free text."""
        found = []
        for name, column in self.cells.items():
            if name in spared or name in self.declared:
                continue
            distinct = column.dropna().drop_duplicates()
            n_words = (~distinct.str.fullmatch(f"{_DECORATED}|{_NUMBER}")).sum()
            is_id = len(distinct) == len(column) and (
                n_words == len(column) >= 8 or (len(column) > 2 and _ID_NAME.fullmatch(str(name)))
            )
            if is_id or (n_words > _MANY_WORDS and 2 * len(distinct) > column.count()):
                found.append(str(name))
        return found

    def without(self, lines: Collection[int]) -> "Table":
        return replace(self, grid=self.grid.drop(list(lines))) if lines else self


def _are_plain_numbers(distinct: pd.Series) -> bool:
    """Not codes such as 007, or 1.1 beside 1.10."""
    if (
        distinct.empty
        or not distinct.str.fullmatch(_NUMBER).all()
        or distinct.str.fullmatch(_CODE).any()
    ):
        return False
    values = distinct.str.replace(",", ".").str.replace(_MINUS, "-").astype(float)
    return not (values.duplicated() & (values % 1 != 0)).any()


def read_table(path: Path, *, header: bool, notify: Notify) -> Table:
    """Read CSV, TSV, space-separated text, .xlsx, Parquet or ARFF."""
    content = read_grid(path)
    grid = content.cells.astype("str").apply(lambda column: column.str.strip())
    filled = grid.fillna("") != ""
    if not content.is_named:
        grid = _body(path, grid[filled.any(axis=1)], notify)
        grid = grid.loc[:, (grid.fillna("") != "").any(axis=0)]
        places = grid.columns
        if header and len(grid):
            grid = _with_header(path, grid)
        else:
            grid.columns = pd.Index([str(place + 1) for place in range(grid.shape[1])])
        grid = _unmerged(grid, places, content.merged, notify)
    if grid.empty:
        raise ValueError(f"{path} has no rows of data.")
    return Table(path, _without_errors(grid.rename(columns=str), notify), content.declared, notify)


def _unmerged(
    grid: pd.DataFrame, places: pd.Index, merged: list[Block], notify: Notify
) -> pd.DataFrame:
    """A merged cell's value holds for all that it covers. One across the whole table is a remark."""
    grid, changed = grid.copy(), set()
    for lines, columns in merged:
        if lines[0] in grid.index and columns[0] in places:
            names = grid.columns[(places >= columns.start) & (places < columns.stop)]
            if len(names) < len(places):
                grid.loc[lines[0] : lines[-1], names] = grid.at[lines[0], names[0]]
                changed.update(names)
    if changed:
        names = listing(f"`{name}`" for name in grid.columns if name in changed)
        notify(f"In {names}, a merged cell's value is read in every cell that it covers.")
    return grid


def _without_errors(grid: pd.DataFrame, notify: Notify) -> pd.DataFrame:
    failed = grid.isin([*_ERRORS, UNCOMPUTED])
    for name in grid.columns[failed.any()]:
        for error, cells in grid.loc[failed[name]].groupby(name):
            cause = str(error).replace(UNCOMPUTED, "a formula that was saved without its value")
            where = numbered("line", cells.index)
            notify(f"`{name}` has {cause} in {where}, which counts as missing.")
    return grid.mask(failed, "")


def _body(path: Path, grid: pd.DataFrame, notify: Notify) -> pd.DataFrame:
    """Without the lines above the table. Every other line must have the usual number of cells."""
    if grid.empty:
        return grid
    widths, used = (
        grid.notna().sum(axis=1).to_numpy(),
        (grid.fillna("") != "").sum(axis=1).to_numpy(),
    )
    usual, typical = np.bincount(widths)[::-1].argmax(), np.median(used)
    usual = widths.max() - usual
    is_title = (
        ((used == 1) & (typical > 1))
        | (used <= typical / 2)
        | ((widths != usual) & (np.abs(used - typical) > 1))
    )
    is_title |= grid.iloc[:, 0].fillna("").str.match(r"#\s|sep=").to_numpy() & (widths != usual)
    start = int(is_title.argmin())
    if start:
        notify(f"A title above the table is skipped: {numbered('line', grid.index[:start])}.")
    grid, widths = grid.iloc[start:], widths[start:]
    beyond = (grid.iloc[:, usual:].fillna("") != "").any(axis=1).to_numpy()
    short = widths < np.flatnonzero((grid.iloc[:, :usual].fillna("") != "").any(axis=0))[-1] + 1
    if (odd := beyond | short).any():
        line = grid.index[odd.argmax()]
        text = " ".join(grid.loc[line].dropna())[:60]
        raise ValueError(
            f"Line {line} of {path} has {plural(widths[odd.argmax()], 'cell')}, "
            f"where the others have {usual}: {text!r}"
        )
    return grid


def _with_header(path: Path, grid: pd.DataFrame) -> pd.DataFrame:
    head, body = grid.iloc[0].fillna(""), grid.iloc[1:]
    names = [" ".join(name.split()) or f"unnamed {place + 1}" for place, name in enumerate(head)]
    if len(again := body.index[(body.fillna("") == head).all(axis=1)]):
        raise ValueError(
            f"Line {again[0]} of {path} repeats the header. Remove it, or use --no-header."
        )
    if twice := [name for place, name in enumerate(names) if name in names[:place]]:
        raise ValueError(
            f"{path} has two columns called `{twice[0]}`. Rename one, or use --no-header."
        )
    return body.set_axis(names, axis=1)
