"""Columns as standardised predictors: numbers as they are, and categories as indicators."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ppl_bayes.base.arrays import Array, Floats
from ppl_bayes.base.words import listing, plural
from ppl_bayes.learners.columns import MISSING, Cells, Column, is_constant
from ppl_bayes.learners.missing_numbers import MissingNumbers, covariance_of, fit_law

MAX_PREDICTORS = 2000
_MAX_VALUES = 2**29


def predictor_names(columns: Sequence[Column]) -> list[str]:
    """A category's first value is the baseline, and has no indicator."""
    return [
        name
        for column in columns
        for name in (
            [column.name]
            if column.values is None
            else [f"{column.name} = {x}" for x in column.labels[1:]]
        )
    ]


def training_design(
    columns: Sequence[Column], cells: Cells
) -> tuple[dict[str, Array], MissingNumbers | None]:
    """The arrays that a fit keeps: ``design``, with any gaps at their expected values; its
    ``centre`` and ``scale``; and if there were gaps, the predictors' ``covariance``.
    """
    design = _predictors(columns, cells)
    lost = [np.isnan(x) if c.values is None else x == MISSING for c, x in zip(columns, cells)]
    if empty := [column.name for column, rows in zip(columns, lost) if rows.all()]:
        raise ValueError(f"`{empty[0]}` is missing in every row. Leave it out.")
    has_gaps = bool(np.isnan(design).any())
    centre, scale = _standardise(design, has_gaps=has_gaps)
    arrays = {"design": design, "centre": centre, "scale": scale, "infers_categories": np.array(1)}
    if not has_gaps:
        return arrays, None
    remedy = "Those rows are learned from with what their other columns predict."
    warn_of_gaps(count_gaps(columns, cells), remedy)
    mean, covariance = fit_law(design)
    missing = MissingNumbers(design - mean, covariance)
    # The solvers rely on columns that sum to zero, which EM's last step leaves only nearly so.
    mean += (rest := missing.expected.mean(axis=0))
    arrays |= {"design": missing.expected - rest, "centre": centre + mean * scale}
    return arrays | {"covariance": covariance}, missing


def new_design(
    columns: Sequence[Column], cells: Cells, arrays: Mapping[str, Array]
) -> tuple[Floats, MissingNumbers | None]:
    """New rows on the scale of a fit's ``arrays``, with any gaps at their expected values."""
    # A fit that was stored without the mark goes on giving a missing category its mean.
    design = _predictors(
        columns, cells, None if "infers_categories" in arrays else arrays["centre"]
    )
    design -= arrays["centre"]
    design /= arrays["scale"]
    if not np.isnan(design).any():
        return design, None
    covariance = arrays["covariance"] if "covariance" in arrays else covariance_of(arrays["design"])
    missing = MissingNumbers(design, covariance)
    return missing.expected, missing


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


def _predictors(columns: Sequence[Column], cells: Cells, fill: Floats | None = None) -> Floats:
    """Gaps are NaN, except that a missing category takes its part of ``fill``, if that is given."""
    widths = [1 if column.values is None else column.size - 1 for column in columns]
    if sum(widths) > MAX_PREDICTORS or sum(widths) * len(cells[0]) > _MAX_VALUES:
        raise ValueError(
            f"The columns make {sum(widths):,} predictors in {len(cells[0]):,} rows, and the limits are "
            f"{MAX_PREDICTORS:,} predictors and {_MAX_VALUES:,} values. "
            f"`{columns[widths.index(max(widths))].name}` "
            f"alone makes {max(widths):,}."
        )
    design = np.empty((len(cells[0]), sum(widths)), order="F")
    for column, values, stop, width in zip(columns, cells, np.cumsum(widths), widths):
        part = design[:, stop - width : stop]
        if column.values is None:
            part[:, 0] = values
            continue
        part[:] = values[:, None] == np.arange(1, column.size)
        part[values == MISSING] = np.nan if fill is None else fill[stop - width : stop]
    return design


def _standardise(design: Floats, *, has_gaps: bool) -> tuple[Floats, Floats]:
    """Centre and scale in place. Returns the means, and the SDs with 1 for a constant."""
    centre, scale = np.empty(design.shape[1]), np.ones(design.shape[1])
    for place, column in enumerate(design.T):
        known = column[~np.isnan(column)] if has_gaps else column
        if is_constant(known):
            centre[place], column[:] = known[0], known[0]
        else:
            centre[place], scale[place] = known.mean(), known.std()
        column -= centre[place]
        column /= scale[place]
    return centre, scale
