"""Builds the ``DataTree`` that PyMC and ArviZ use, from plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppl_bayes import __version__
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.labels import Labels


def dataset(arrays: Mapping[str, Array], labels: Labels, before: Sequence[str]) -> xr.Dataset:
    """Every array has the dimensions ``before``, and then those of its name."""
    variables, coords = {}, dict[str, Any]()
    for name, values in arrays.items():
        shape = np.shape(values)[len(before) :]
        variables[name] = ([*before, *labels.dims(name, shape)], np.array(values))
        coords |= dict(zip(before, map(np.arange, np.shape(values)))) | labels.coords(name, shape)
    return xr.Dataset(variables, coords)


def datatree(
    groups: Mapping[str, Mapping[str, Array]], labels: Labels, attrs: Mapping[str, Any]
) -> xr.DataTree:
    """Arrays start with ``(chains, draws)``, but for those of data. Empty groups are left out."""
    attrs = {"inference_library": "ppl_bayes", "inference_library_version": __version__, **attrs}
    datasets = {
        name: dataset(arrays, labels, () if name.endswith("data") else ("chain", "draw"))
        for name, arrays in groups.items()
        if arrays
    }
    datasets["/"] = xr.Dataset()
    return xr.DataTree.from_dict({name: x.assign_attrs(attrs) for name, x in datasets.items()})
