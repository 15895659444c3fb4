"""A table file as a grid of text cells, labelled by line, before any meaning is given to them."""

import csv
import io
import zipfile
from collections import Counter
from pathlib import Path

import pandas as pd

MAX_BYTES = 1_000_000_000
_SEPARATORS = "\t;,| "
_SNIFFED_LINES = 200

type Declared = dict[str, list[str]]


def read_grid(path: Path) -> tuple[pd.DataFrame, bool, Declared]:
    """The cells; whether the format itself names the columns; and any values that it declares."""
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
            return _sheet(path), False, {}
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
    return _arff(path, text) if kind == ".arff" else (_delimited(path, text), False, {})


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(object).where(frame.notna(), "").map(str).set_axis(range(1, len(frame) + 1))


def _sheet(path: Path) -> pd.DataFrame:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    filled = {
        name: sheet for name, sheet in sheets.items() if sheet.shape[1] > 1 and len(sheet) > 1
    }
    if len(filled) > 1:
        raise ValueError(f"{path} has a table in each of the sheets {', '.join(filled)}. Keep one.")
    return _as_text(next(iter((filled or sheets).values())))


def _parquet(path: Path) -> tuple[pd.DataFrame, bool, Declared]:
    from pyarrow import ArrowException, parquet

    try:
        facts = parquet.read_metadata(path)
        if 8 * facts.num_rows * facts.num_columns > MAX_BYTES:
            raise MemoryError
        frame = pd.read_parquet(path).rename(columns=str)
    except ArrowException as error:
        raise ValueError(f"{path} is not a Parquet file, or is damaged: {error}") from None
    declared = {
        name: list(map(str, x.cat.categories)) for name, x in frame.items() if x.dtype == "category"
    }
    return _as_text(frame), True, declared


def _arff(path: Path, text: str) -> tuple[pd.DataFrame, bool, Declared]:
    import arff

    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError, IndexError) as error:
        raise ValueError(f"{path} is not valid ARFF: {error}") from None
    frame = pd.DataFrame(
        content["data"], columns=[name for name, _ in content["attributes"]], dtype=object
    )
    return (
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


def _delimited(path: Path, text: str) -> pd.DataFrame:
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
        reader = _rows(text, separator if regularity(separator) > head.count("\n") / 4 else ",")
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
    return pd.DataFrame(
        [row + [None] * (width - len(row)) for row in rows.values()], list(rows), dtype="str"
    )
