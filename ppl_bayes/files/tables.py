"""Tables as people save them. A cell with one sensible reading gets it; one with two is an error."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from ppl_bayes.base.words import listing, spelling, word_key
from ppl_bayes.files.grids import Declared, Grid, read_grid
from ppl_bayes.files.layout import Notify, find_table
from ppl_bayes.files.numerals import MARKS, is_numeral, readings

_MISSING = (
    "?",
    "NA",
    "na",
    "N/A",
    "n/a",
    "N/a",
    "#N/A",
    "NaN",
    "nan",
    "NAN",
    "null",
    "Null",
    "NULL",
)
_SHORT_WORDS = ("no", "on", "off", "ok", "y", "n", "t", "f", "m")  # which are no codes
_LONG = r"[+-]?\d{16,}"  # more digits than a double holds
_CODE = rf"0\d+|\d+[eE]\d+|{_LONG}"  # which a number would not spell again
_MANY_WORDS = 20  # different ones, from which words are no slips among numbers
_FEW_UNITS = 3  # different ones, beyond which letters after digits are part of a code
_ID_NAME = re.compile(r"(.*[ _.-])?id|(?-i:.*[a-z]I[dD])|row_?names?|unnamed.*", re.IGNORECASE)
_COUNTER_NAME = re.compile(r"index|row|#|no\.?", re.IGNORECASE)  # which may be a measurement's too


@dataclass(frozen=True)
class Notation:
    """What the user says of a file's cells."""

    missing: tuple[str, ...] | None = None  # the texts that mean it, beside an empty cell
    decimal: str | None = None
    ignore_case: bool = False

    @classmethod
    def of(
        cls, missing: list[str] | None, decimal: str | None, ignore_case: bool = False
    ) -> "Notation":
        """From the commands' options."""
        return cls(tuple(missing) if missing else None, decimal and MARKS[decimal], ignore_case)


@dataclass(frozen=True)
class Table:
    """Rows are labelled by their lines in the file."""

    path: Path
    grid: pd.DataFrame
    declared: Declared
    notify: Notify
    source: Grid
    notation: Notation

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Text, with NaN where it is missing. A declared value never is, though it be spelled NA."""
        cells, missing = {}, _MISSING if self.notation.missing is None else self.notation.missing
        for name, column in self.grid.items():
            kept = column.isin(self.declared.get(str(name), []))
            cells[name] = column.where(kept | ~column.isin(["", *missing]))
        return pd.DataFrame(cells)

    @cached_property
    def readings(self) -> dict[str, pd.DataFrame]:
        return {str(name): readings(column) for name, column in self.cells.items()}

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that some column of numbers cannot be read without."""
        fitting = (
            [x for x in MARKS.values() if each[x].notna().all()] for each in self.readings.values()
        )
        return {marks[0] for marks in fitting if len(marks) == 1}

    @property
    def decimal(self) -> str | None:
        """The file's decimal mark, if anything tells it."""
        return self.notation.decimal or (next(iter(self._marks)) if len(self._marks) == 1 else None)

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
        if self._are_plain_numbers(name):
            return self.numbers(name)
        counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        self._require_clear_missing(name, counts.index)
        usual: dict[str, str] = {}
        for word in counts.index:
            usual.setdefault(word_key(word), word)
        respelled = {
            word: usual[word_key(word)] for word in counts.index if usual[word_key(word)] != word
        }
        for word, other in () if self.notation.ignore_case else respelled.items():
            if _is_code(spelling(word)) and word.casefold() == other.casefold():
                raise ValueError(
                    f"In `{name}`, line {(column == word).idxmax()} of {self.path} has {word!r}, "
                    f"and others have {other!r}. If they are one value, use --ignore-case. "
                    "If not, list them: --values "
                    f"'{name}={listing(sorted(counts.index), 12).replace(', ', ',')}'."
                )
        if respelled:
            changes = listing((f"{a} is read as {b}" for a, b in respelled.items()), 4)
            self.notify(f"In `{name}`, {changes}. --values would keep them apart.")
        return column.replace(respelled) if respelled else column

    def _require_clear_missing(self, name: str, words: pd.Index) -> None:
        """Among codes such as EU, NA may be one too. R settles that, by quoting all but the missing."""
        for mark, like in (
            (("NA", "[A-Z]{2}"), ("na", "[a-z]{2}")) if self.notation.missing is None else ()
        ):
            codes = [
                x for x in words[words.str.fullmatch(like)] if x.casefold() not in _SHORT_WORDS
            ]
            is_mark, quoted = self.grid[name] == mark, self.source.quoted
            if codes and is_mark.any() and (mark in quoted or codes[0] not in quoted):
                raise ValueError(
                    f"In `{name}`, line {is_mark.idxmax()} of {self.path} has {mark!r}, which may be "
                    f"missing, or a code like {codes[0]!r}. Use --missing {mark}; "
                    "or --missing '' if only empty cells are."
                )

    def _are_plain_numbers(self, name: str) -> bool:
        """Not codes such as 007, or 1.1 beside 1.10."""
        distinct = self.cells[name].dropna().drop_duplicates()
        found = self.readings[name].loc[distinct.index]
        values = found["."].fillna(found[","])
        return bool(
            len(found)
            and distinct.str.fullmatch(r"\W?[\d.,eE+-]+").all()
            and (
                values.notna() & (found["unit"] == "") & (values == found[","].fillna(values))
            ).all()
            and not distinct.str.fullmatch(_CODE).any()
            and not (values.duplicated() & (values % 1 != 0)).any()
        )

    def unit(self, name: str) -> str:
        units = self.readings[name]["unit"]
        return str(units[units != ""].mode().iloc[0]) if (units != "").any() else ""

    def numbers(self, name: str, unit: str | None = None, decimal: str | None = None) -> pd.Series:
        """``unit`` and ``decimal`` are those of an earlier file, whose numbers these must match."""
        found, column, unit = (
            self.readings[name],
            self.cells[name],
            self.unit(name) if unit is None else unit,
        )
        if self.notation.missing is None:  # in any letter case, since they cannot be names here
            found = found[~column[found.index].str.casefold().isin(_MISSING)]
        # A bare number among percentages may be a fraction.
        is_bare = (found["unit"] == "") & ((unit != "%") | (found["."] == 0))
        if len(odd := found.index[~(is_numeral(found) & ((found["unit"] == unit) | is_bare))]):
            raise ValueError(
                f"`{name}` holds numbers{f' in {unit}' * bool(unit)}, but line {odd[0]} of {self.path} has "
                f"{column[odd[0]]!r}. Correct that cell, or fit with "
                f"--categorical {name!r}, --ignore {name!r} or --missing {column[odd[0]]!r}."
            )
        values = found[self._mark_of(name, found, decimal)].reindex(column.index)
        is_whole = (values.dropna() % 1 == 0).all() and values.abs().max() < 2**53
        return (values.astype("Int64") if is_whole else values).rename(name)

    def _mark_of(self, name: str, found: pd.DataFrame, earlier: str | None) -> str:
        """A cell such as 1.500 has two readings. The column, the file or the earlier file may choose."""
        column, given = self.cells[name], self.notation.decimal
        fitting = [x for x in ([given] if given else MARKS.values()) if found[x].notna().all()]
        if not fitting:
            line = (
                found[given or ("." if found["."].count() >= found[","].count() else ",")]
                .isna()
                .idxmax()
            )
            raise ValueError(
                f"In `{name}`, line {line} of {self.path} has {column[line]!r}, whose decimal mark "
                "is not that of the others. Correct that cell."
            )
        twofold = column[found.index[(found["."] - found[","]).abs() > 0]]
        if given or twofold.empty:
            return fitting[0]
        has_semicolons = self.source.separator == ";"
        earlier = None if earlier == "." and has_semicolons else earlier
        mark = fitting[0] if len(fitting) == 1 else self.decimal or earlier or None
        # Whoever writes 1.500 for one and a half also writes 900.000, and prices in euros have two decimals.
        has_hundreds = (found["."].abs() >= 100)[found.index.difference(twofold.index)].any()
        is_foreign = "," in self._marks or has_semicolons or has_hundreds or "€" in self.unit(name)
        if mark is None and not is_foreign and twofold.str.contains(".", regex=False).all():
            mark = "."
        grouped = twofold[~twofold.str.contains(mark, regex=False)] if mark else twofold
        # Thousands with no decimals, in a column that has decimals, may be a slip of the mark.
        if mark is None or (len(grouped) and (found[mark] % 1 != 0).any()):
            raise ValueError(
                f"In `{name}`, line {grouped.index[0]} of {self.path} has {grouped.iloc[0]!r}, whose "
                "comma or point may mark thousands or decimals. Say which marks decimals: "
                "--decimal point or --decimal comma."
            )
        if len(grouped) and len(fitting) > 1:
            value = found.at[grouped.index[0], mark]
            self.notify(
                f"In `{name}`, {grouped.iloc[0]} is read as {value:.0f}. --decimal would change that."
            )
        return mark

    def _is_numeric(self, name: str) -> bool:
        """If all cells are numbers, or nearly all: a few words among numbers are a fault."""
        found, given = self.readings[name], self.cells[name].dropna()
        is_number, n_units = is_numeral(found), found["unit"].nunique()
        if n_units > _FEW_UNITS or (
            n_units > 1 and (found["unit"] != "").mean() > 0.5 and given.nunique() <= 4
        ):
            is_number &= found["unit"] == ""
        return bool(
            is_number.mean() >= 0.9
            or (given[~is_number].nunique() == 1 and given[is_number].nunique() > 4)
            or (
                is_number.mean() > 0.5
                and (given[is_number].nunique() > 10 or (~is_number).sum() == 1)
            )
        )

    def typed(self, name: str) -> pd.Series:
        given, numeric = self.cells[name].dropna(), self._is_numeric(name)
        if numeric and given.str.fullmatch(_LONG).any() and given.str.isdigit().all():
            self.notify(f"`{name}` has more digits than a number holds, so it is read as codes.")
            numeric = False
        return self.numbers(name) if numeric else self.words(name)

    def identifiers(self, spared: Collection[str]) -> list[str]:
        """Columns that only name the rows, or hold free text."""
        found = []
        for name in (x for x in self.grid.columns if x not in spared and x not in self.declared):
            column, values = self.cells[name], self.readings[name]["."]
            distinct, is_numeric = column.dropna().drop_duplicates(), self._is_numeric(name)
            is_unique = len(distinct) == len(column) > 2
            if is_numeric:
                is_counter = _COUNTER_NAME.fullmatch(
                    name
                ) and values.max() - values.min() < 2 * len(column)
                is_id = (
                    is_unique
                    and (values % 1 == 0).all()
                    and (_ID_NAME.fullmatch(name) or is_counter)
                )
            else:
                is_named = _ID_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name)
                is_id = (is_unique and (len(column) >= 8 or is_named)) or (
                    len(distinct) > max(_MANY_WORDS, column.count() / 2)
                )
            found += [name] * bool(is_id)
        return found

    def without(self, lines: Collection[int]) -> "Table":
        return replace(self, grid=self.grid.drop(list(lines))) if lines else self


def _is_code(word: str) -> bool:
    """Whether letter case may mean something in it, as in Co and CO, or in the genotype AaBb."""
    is_short = len(set(filter(str.isalpha, word))) < 3 and len(word) < 5
    return word not in _SHORT_WORDS and bool(is_short or re.fullmatch(r"(?:(\w)\1)+", word))


def read_table(
    path: Path,
    *,
    header: bool,
    notify: Notify,
    notation: Notation | None = None,
    keeps_empty: bool = False,
    sole: str = "",
) -> Table:
    """Read CSV, TSV, space-separated text, .xlsx, Parquet or ARFF.

    A text whose first line is the name ``sole`` has only that column, whatever its cells hold.
    """
    content, notation = read_grid(path, sole), notation or Notation()
    grid = find_table(path, content, notify, header=header, keeps_empty=keeps_empty)
    return Table(path, grid, content.declared, notify, content, notation)
