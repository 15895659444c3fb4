"""Finds the table in a grid: its header and rows, without titles or a spreadsheet's errors."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_bayes.base.words import listing, numbered, plural
from ppl_bayes.files.grids import Grid
from ppl_bayes.files.workbooks import UNCOMPUTED, Block

_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")

type Notify = Callable[[str], None]


def find_table(
    path: Path, content: Grid, notify: Notify, *, header: bool, keeps_empty: bool
) -> pd.DataFrame:
    """With ``keeps_empty``, a row of empty cells among the others is a row of missing values."""
    grid = whole = content.cells.astype("str").apply(lambda column: column.str.strip())
    if not content.is_named:
        is_filled = (whole.fillna("") != "").any(axis=1)
        grid = _body(path, whole[is_filled], notify)
        grid = grid.loc[:, (grid.fillna("") != "").any(axis=0)]
        places, first = grid.columns, grid.index.min()
        if header and len(grid):
            grid = _with_header(path, grid)
        else:
            grid.columns = pd.Index([str(place + 1) for place in range(grid.shape[1])])
        grid = _unmerged(grid, places, content.merged, notify)
        if keeps_empty and len(grid):
            grid = _with_empty_rows(grid, whole[~is_filled & (whole.index > first)], notify)
    if grid.empty:
        raise ValueError(f"{path} has no rows of data.")
    return _without_errors(grid.rename(columns=str), notify)


def _with_empty_rows(grid: pd.DataFrame, empty: pd.DataFrame, notify: Notify) -> pd.DataFrame:
    """A blank line is no row, unless one cell is all that a row has. Nor is the padding under a table."""
    has_cells = empty.notna().sum(axis=1) >= min(grid.shape[1], 2)
    is_among = empty.index < grid.index[-1]
    lines = empty.index[has_cells | is_among if grid.shape[1] == 1 else has_cells & is_among]
    if len(lines):
        notify(
            f"Empty rows are predicted too, so that the others keep their places: {numbered('line', lines)}."
        )
    return grid.reindex(grid.index.union(lines), fill_value="")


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
