"""A table file as a grid of text cells, labelled by line, before any meaning is given to them."""

import csv
import io
import re
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from ppl_bayes.base.words import spelling
from ppl_bayes.files.workbooks import Block, read_sheet

MAX_BYTES = 1_000_000_000
_SEPARATORS = "\t;,| "
_SNIFFED_LINES = 200
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ARFF_REMARK = re.compile(rf"({_QUOTED})|(?<=[\s}}])%.*")
# The ARFF library truncates the first of these types and refuses the second, so both go as text.
_ARFF_TYPE = re.compile(rf"(?im)^(\s*@attribute\s+(?:{_QUOTED}|\S+)\s+)(?:integer|date)\b.*")

type Declared = dict[str, list[str]]


@dataclass(frozen=True)
class Grid:
    cells: pd.DataFrame
    is_named: bool = False  # whether the format itself names the columns
    declared: Declared = field(default_factory=dict)
    merged: list[Block] = field(default_factory=list)
    separator: str = ""
    quoted: frozenset[str] = frozenset()  # the words of two letters that stand in quotes


def read_grid(path: Path, sole: str = "") -> Grid:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    kind, size = path.suffix.lower(), path.stat().st_size
    try:
        if kind in (".xlsx", ".xlsm"):
            with zipfile.ZipFile(path) as book:
                size = sum(each.file_size for each in book.infolist())
        if size > MAX_BYTES:
            raise MemoryError
        if kind in (".xlsx", ".xlsm"):
            cells, merged = read_sheet(path)
            return Grid(_as_text(cells), merged=merged)
        if kind == ".parquet":
            return _parquet(path)
        text = path.read_text(encoding="utf-8-sig")
    except MemoryError:
        raise ValueError(f"{path} holds over {MAX_BYTES:,} bytes, which is the limit.") from None
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as CSV UTF-8, .xlsx or Parquet."
        ) from None
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not an .xlsx workbook, or is damaged: {error}") from None
    return _arff(path, text) if kind == ".arff" else _delimited(path, text, sole)


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(object).where(frame.notna(), "").map(str).set_axis(range(1, len(frame) + 1))


def _parquet(path: Path) -> Grid:
    from pyarrow import ArrowException, parquet

    try:
        facts = parquet.read_metadata(path)
        if 8 * facts.num_rows * facts.num_columns > MAX_BYTES:
            raise MemoryError
        frame = pd.read_parquet(path)
    except ArrowException as error:
        raise ValueError(f"{path} is not a Parquet file, or is damaged: {error}") from None
    if named := [x for x in frame.index.names if x is not None and x not in frame.columns]:
        frame = frame.reset_index(named)
    frame = frame.rename(columns=str)
    declared = {
        name: list(map(str, x.cat.categories)) for name, x in frame.items() if x.dtype == "category"
    }
    return Grid(_as_text(frame), True, declared)


def _arff(path: Path, text: str) -> Grid:
    import arff

    try:
        content = arff.loads(_ARFF_TYPE.sub(r"\1string", _ARFF_REMARK.sub(r"\1", text)))
    except (arff.ArffException, ValueError, IndexError) as error:
        raise ValueError(f"{path} is not valid ARFF: {error}") from None
    frame = pd.DataFrame(
        content["data"], columns=[name for name, _ in content["attributes"]], dtype=object
    )
    return Grid(
        _as_text(frame),
        True,
        {name: kind for name, kind in content["attributes"] if isinstance(kind, list)},
    )


def _rows(text: str, separator: str) -> "csv._reader":  # type: ignore[name-defined]
    lines = io.StringIO(text)
    if separator == " ":
        return csv.reader(
            (line.strip().replace("\t", " ") for line in lines),
            delimiter=" ",
            skipinitialspace=True,
        )
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")


def _delimited(path: Path, text: str, sole: str) -> Grid:
    """The separator is the one that gives most lines the same number of cells.

    csv.Sniffer gives up on a title or a blank line, which are what this has to cope with.
    """
    head = "\n".join(
        [line for line in text[:500_000].splitlines() if line.strip()][:_SNIFFED_LINES]
    )

    def regularity(separator: str) -> float:
        widths = Counter(len(row) for row in _rows(head, separator) if len(row) > 1)
        return max(widths.values(), default=0) * (0.8 if separator == " " else 1)

    try:
        separator = max(_SEPARATORS, key=regularity)
        separator = separator if regularity(separator) > head.count("\n") / 4 else ","
        is_sole = sole and spelling(head.partition("\n")[0].strip('" ')) == spelling(sole)
        reader = _rows(text, "\t" if is_sole else separator)
        rows = {}
        for row in reader:
            rows[reader.line_num] = row
    except csv.Error as error:
        raise ValueError(
            f"{path} is not a table: {error}. Look for a quote that is never closed."
        ) from None
    widths = {line: len(row) for line, row in rows.items()}
    widest = max(widths, key=widths.__getitem__, default=0)
    if (width := widths.get(widest, 0)) * len(rows) > 100 * sum(widths.values()) + 10**6:
        raise ValueError(f"Line {widest} of {path} has {width:,} cells, far more than the others.")
    cells = pd.DataFrame(
        [row + [None] * (width - len(row)) for row in rows.values()], list(rows), dtype="str"
    )
    quoted = frozenset(re.findall(r'"(\w\w)"', text))
    return Grid(cells, separator=reader.dialect.delimiter, quoted=quoted)
