"""Loss matrices, ``loss[true, predicted]``, in any of the ways that people write them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.words import listing


def loss_matrix(loss: Any, values: Array, names: Sequence[Any]) -> Array:
    """Rows and columns in the order of ``values``. Labels may be the values or their ``names``."""
    count = len(values)
    if loss is None:
        return 1 - np.eye(count)
    if isinstance(loss, xr.DataArray) and loss.ndim == 2:
        loss = loss.transpose("true", ...) if "true" in loss.dims else loss
        loss = loss.to_pandas() if loss.indexes else loss.to_numpy()
    if isinstance(loss, Mapping):
        by_pair = all(isinstance(key, tuple) for key in loss)
        loss = pd.Series(loss).unstack() if by_pair else pd.DataFrame.from_dict(dict(loss), "index")
    classes = list(names) if len(names) == count else values.tolist()
    if isinstance(loss, pd.DataFrame):
        loss = loss.iloc[_order(loss.index, values, classes), _order(loss.columns, values, classes)]
    try:
        matrix = np.asarray(loss, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (count, count) or not np.isfinite(matrix).all():
        raise ValueError(
            f"`loss[true, predicted]` needs a finite number for each pair of the {count} classes "
            f"{listing(classes)}."
        )
    return matrix


def _order(labels: pd.Index, values: Array, classes: Sequence[Any]) -> list[int]:
    given = labels.tolist()
    for wanted in (classes, values.tolist()):
        if len(given) == len(wanted) and all(each in given for each in wanted):
            return [given.index(each) for each in wanted]
    raise ValueError(
        f"`loss` is labelled {listing(given)}, but the classes are {listing(classes)}."
    )
