"""Columns as predictors: numbers standardised, and categories as orthogonal contrasts.

Turning the contrasts of a column into those of another order of its levels is a rotation. So a prior
that is the same in every direction among them treats all levels alike, whatever they are called.
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.base.words import listing, plural
from ppl_bayes.learners.columns import Cells, Column, is_constant, is_unknown
from ppl_bayes.learners.missing_numbers import MissingNumbers, covariance_of, fit_law

MAX_PREDICTORS = 2000
_MAX_VALUES = 2**29


def predictor_names(columns: Sequence[Column]) -> list[str]:
    """Each level but the first names a contrast with those before it, and a reported difference."""
    return [
        name
        for column in columns
        for name in (
            [column.name]
            if column.values is None
            else [f"{column.name} = {x}" for x in column.labels[1:]]
        )
    ]


def contrasts(size: int) -> Floats:
    """``(levels, levels - 1)``. Equally common levels give them variances that add up to one."""
    return -helmert(size).T * np.sqrt(size / max(size - 1, 1))


def _widths(columns: Sequence[Column]) -> list[int]:
    return [1 if column.values is None else column.size - 1 for column in columns]


def column_of(columns: Sequence[Column]) -> Indices:
    """For each predictor."""
    return np.repeat(np.arange(len(columns)), _widths(columns))


def pooled_groups(column_of: Indices) -> Indices:
    """Each column of several predictors is a group of its own. Group 0 has all the others."""
    return np.where(np.bincount(column_of)[column_of] > 1, column_of + 1, 0)


def training_design(
    columns: Sequence[Column], cells: Cells, outcome: Floats
) -> tuple[dict[str, Array], MissingNumbers | None]:
    """The arrays that a fit keeps: ``design``, with any gaps at their expected values; each category's
    ``coding``; the ``centre`` and ``scale``; and if there were gaps, the predictors' ``covariance``.

    ``outcome`` is the target, or the contrasts of its classes, as ``(rows, any)``.
    """
    widths, count = _widths(columns), len(cells[0])
    if sum(widths) > MAX_PREDICTORS or sum(widths) * count > _MAX_VALUES:
        raise ValueError(
            f"The columns make {sum(widths):,} predictors in {count:,} rows, and the limits are "
            f"{MAX_PREDICTORS:,} predictors and {_MAX_VALUES:,} values. "
            f"`{columns[widths.index(max(widths))].name}` alone makes {max(widths):,}."
        )
    if empty := [column.name for column, x in zip(columns, cells) if is_unknown(x).all()]:
        raise ValueError(f"`{empty[0]}` is missing in every row. Leave it out.")
    arrays = {
        f"coding_{i}": contrasts(c.size) for i, c in enumerate(columns) if c.values is not None
    }
    design, groups = _predictors(columns, cells, arrays), column_of(columns)
    has_gaps = bool(np.isnan(design).any())
    centre, scale = _standardise(
        design, [columns[i].values is None for i in groups], has_gaps=has_gaps
    )
    arrays |= {"design": design, "centre": centre, "scale": scale}
    if not has_gaps:
        return arrays, None
    remedy = "Those rows are learned from with what their other columns predict."
    warn_of_gaps(count_gaps(columns, cells), remedy)
    outcome = outcome - outcome.mean(axis=0)
    rows, own = np.column_stack([design, outcome / (outcome.std() or 1)]), slice(len(groups))
    mean, covariance = fit_law(rows, np.append(groups, [len(columns)] * outcome.shape[1]))
    missing = MissingNumbers(design - mean[own], covariance[own, own])
    arrays |= {"design": missing.expected, "centre": centre + mean[own] * scale}
    return arrays | {"covariance": covariance[own, own]}, missing


def new_design(
    columns: Sequence[Column], cells: Cells, arrays: Mapping[str, Array]
) -> tuple[Floats, MissingNumbers | None]:
    """New rows on the scale of a fit's ``arrays``, with any gaps at their expected values."""
    design = _predictors(columns, cells, arrays)
    design -= arrays["centre"]
    design /= arrays["scale"]
    if not np.isnan(design).any():
        return design, None
    covariance = arrays.get("covariance")
    if covariance is None:
        covariance = covariance_of(arrays["design"], column_of(columns))
    missing = MissingNumbers(design, covariance)
    return missing.expected, missing


def reported_rows(columns: Sequence[Column], arrays: Mapping[str, Array]) -> Floats:
    """The row of the design with every number at zero and every category at its first level; and
    then what each of ``predictor_names`` adds to it: a unit of a number, or the change to that level.
    """
    groups = column_of(columns)
    rows = np.eye(len(groups) + 1)[:, 1:]
    for place in (i for i, column in enumerate(columns) if column.values is not None):
        own, coding = np.flatnonzero(groups == place), arrays[f"coding_{place}"]
        rows[0, own], rows[np.ix_(own + 1, own)] = coding[0], coding[1:] - coding[0]
    rows[0] -= arrays["centre"]
    return rows / arrays["scale"]


def count_gaps(columns: Sequence[Column], cells: Cells) -> dict[str, int]:
    """Of the numeric columns that have any."""
    counts = {c.name: int(np.isnan(x).sum()) for c, x in zip(columns, cells) if c.values is None}
    return {name: count for name, count in counts.items() if count}


def warn_of_gaps(
    gaps: Mapping[str, int],
    remedy: str = "Those predictions average over what the row's other columns allow.",
) -> None:
    if gaps:
        where = listing(f"`{name}` ({plural(count, 'row')})" for name, count in gaps.items())
        warnings.warn(f"Numbers are missing in {where}. {remedy}", UserWarning, stacklevel=4)


def coefficient_table(index: pd.Index, means: Floats, ends: Floats | None) -> pd.DataFrame:
    """``ends`` is ``(coefficients, 2)``; None under a rule that picks one hypothesis."""
    table = pd.DataFrame({"estimate": means}, index)
    return table if ends is None else table.assign(lower=ends[:, 0], upper=ends[:, 1])


def _predictors(columns: Sequence[Column], cells: Cells, arrays: Mapping[str, Array]) -> Floats:
    """Gaps are NaN, and so are new levels."""
    widths = _widths(columns)
    design = np.empty((len(cells[0]), sum(widths)), order="F")
    for place, (values, stop, width) in enumerate(zip(cells, np.cumsum(widths), widths)):
        part = design[:, stop - width : stop]
        if columns[place].values is None:
            part[:, 0] = values
        else:
            part[:] = arrays[f"coding_{place}"][np.maximum(values, 0)]
            part[values < 0] = np.nan
    return design


def _standardise(design: Floats, is_number: list[bool], *, has_gaps: bool) -> tuple[Floats, Floats]:
    """Centre in place, and scale the numbers. Returns the means, and the SDs or else 1."""
    centre, scale = np.empty(design.shape[1]), np.ones(design.shape[1])
    for place, column in enumerate(design.T):
        known = column[~np.isnan(column)] if has_gaps else column
        if is_constant(known):
            centre[place], column[:] = known[0], known[0]
        else:
            centre[place], scale[place] = known.mean(), known.std() if is_number[place] else 1
        column -= centre[place]
        column /= scale[place]
    return centre, scale
