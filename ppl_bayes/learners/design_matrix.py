"""Columns as real predictors: numbers as they are, and categories as indicators."""

from collections.abc import Sequence

import numpy as np

from ppl_bayes.arrays import Array
from ppl_bayes.learners.columns import MISSING, Column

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


def design_matrix(
    columns: Sequence[Column], cells: Sequence[Array], fill: Array | None = None
) -> Array:
    """A missing category takes the indicators' training means, ``fill``; a missing number is refused."""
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
            if np.isnan(values).any():
                raise ValueError(
                    f"`{column.name}` is missing (NaN) in {np.isnan(values).sum():,} row(s), and this "
                    "learner needs every number. Fill or drop them, or use naive Bayes."
                )
            part[:, 0] = values
            continue
        part[:] = values[:, None] == np.arange(1, column.size)
        if (missing := values == MISSING).any():
            part[missing] = (
                part[~missing].mean(axis=0) if fill is None else fill[stop - width : stop]
            )
    return design


def standardise(design: Array) -> tuple[Array, Array]:
    """Centre and scale in place. Returns the means, and the SDs with 1 for a constant."""
    centre = design.mean(axis=0)
    constant = np.ptp(design, axis=0) == 0
    centre[constant] = design[0, constant]
    design -= centre
    scale = np.where(constant, 1, np.sqrt(np.einsum("ij,ij->j", design, design) / len(design)))
    design /= scale
    return centre, scale
