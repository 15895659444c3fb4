"""Results as netCDF files that ArviZ opens. They hold numbers and text: no pickle, and no code."""

import json
import mmap
import re
import struct
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from ppl_bayes.base.arrays import Array
from ppl_bayes.checking.report import Report
from ppl_bayes.files.atomic import PathLike, replacing

FORMAT_VERSION = 2
_VERSION, _KIND = "ppl_bayes_format_version", "ppl_bayes_kind"
_ZONE, _COPY = "ppl_bayes_time_zone", "ppl_bayes_copy"
# Fletcher's sum of a zeroed chunk is zero, and so passes; zlib's own does not.
_CHECKED = {"fletcher32": True, "zlib": True, "complevel": 1, "shuffle": True}


def save(obj: Any, path: PathLike) -> None:
    """Write a fitted learner, a ``Report`` or draws to one netCDF file, whole or not at all.

    A ``Posterior`` needs its model, which is code. Save the report of a check, or its draws.
    """
    if isinstance(obj, Report):
        groups, kind = report_groups(obj), "report"
    elif isinstance(obj, xr.DataTree):
        groups, kind = groups_of(obj), "draws"
    elif hasattr(obj, "__sklearn_is_fitted__"):
        from ppl_bayes.files.fits import fit_groups  # scikit-learn is slow to import

        groups, kind = fit_groups(obj), "fit"
    else:
        raise TypeError(
            f"save takes a learner, a Report or an xarray.DataTree, not {type(obj).__name__}."
        )
    write_groups(groups, kind, path)


def load(path: PathLike) -> Any:
    """Read what ``save`` wrote. Any other netCDF file comes back as an ``xarray.DataTree``."""
    tree = read_tree(path)
    try:
        if tree.attrs.get(_KIND) == "fit":
            from ppl_bayes.files.fits import learner_of

            return learner_of(tree, tree.attrs.get(_VERSION, FORMAT_VERSION))
        return _report_of(tree) if tree.attrs.get(_KIND) == "report" else tree
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None


def read_tree(path: PathLike) -> xr.DataTree:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        _require_whole_heaps(path)
        with h5py.File(path) as file:
            dict(file.attrs)  # h5netcdf would meet any damage here while it is half made
        groups = groups_of(xr.load_datatree(path, engine="h5netcdf"))
        tree = xr.DataTree.from_dict({name: _restored(group) for name, group in groups.items()})
    except (OSError, ValueError, KeyError, RuntimeError, AttributeError):
        raise ValueError(f"{path} is not a netCDF file, or is damaged.") from None
    version = tree.attrs.get(_VERSION, FORMAT_VERSION)
    if not isinstance(version, int | np.integer) or version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this ppl_bayes reads up to {FORMAT_VERSION}. "
            "Upgrade ppl_bayes."
        )
    return tree


def _require_whole_heaps(path: PathLike) -> None:
    """HDF5 loops for ever on a global heap in which an object's header has been zeroed."""
    with (
        Path(path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        for start in [heap.start() for heap in re.finditer(b"GCOL\x01\0\0\0", content)]:
            place, end = (
                start + 16,
                start + int.from_bytes(content[start + 8 : start + 16], "little"),
            )
            while place + 16 <= min(end, len(content)):
                index, size = struct.unpack_from("<H6xQ", content, place)
                if not (index or size):
                    raise ValueError
                place += 16 + -(-size // 8) * 8 if index else size


def write_groups(groups: Mapping[str, xr.Dataset], kind: str, path: PathLike) -> None:
    tree = xr.DataTree.from_dict({name: _storable(group) for name, group in groups.items()})
    tree.attrs.update({_VERSION: FORMAT_VERSION, _KIND: kind})
    with replacing(path) as draft:
        tree.to_netcdf(draft, engine="h5netcdf")
        with h5py.File(draft, "r+") as file:
            _fix_lengths("/", file)
            file.visititems(_fix_lengths)


def _fix_lengths(_: str, node: h5py.HLObject) -> None:
    """Text of a fixed length lies in its node's header, which has a checksum."""
    for key, value in list(node.attrs.items()):
        if isinstance(value, str) and value:
            encoded = value.encode()
            node.attrs.create(key, encoded, dtype=h5py.string_dtype("utf-8", len(encoded)))


def groups_of(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: node.to_dataset(inherit=False) for name, node in tree.subtree_with_keys}


def report_groups(report: Report) -> dict[str, xr.Dataset]:
    """The draws' own groups, then ``exact/<name>`` and ``report``."""
    groups = groups_of(report.draws)
    groups = {
        name: x for name, x in groups.items() if name.split("/")[0] not in ("exact", "report")
    }
    groups |= {f"exact/{name}": each for name, each in report.exact.items()}
    fields = ("verdict", "reasons", "draws_needed", "method", "log_evidence")
    summary = json.dumps({name: getattr(report, name) for name in fields})
    table = report.table.rename_axis("row").to_xarray()
    return groups | {"report": table.assign_attrs(summary=summary, coverage=report.coverage or "")}


def _report_of(tree: xr.DataTree) -> Report:
    stored = tree["report"].to_dataset()
    table = pd.DataFrame(
        {name: x.to_numpy() for name, x in stored.items()}, stored["row"].to_numpy()
    )
    draws = tree.drop_nodes(["exact", "report"], errors="ignore")
    draws.attrs = {key: value for key, value in tree.attrs.items() if key not in (_VERSION, _KIND)}
    exact = {
        name: node.to_dataset()
        for name, node in tree.children.get("exact", xr.DataTree()).children.items()
    }
    summary, coverage = json.loads(stored.attrs["summary"]), stored.attrs.get("coverage") or None
    return Report(table=table, draws=draws, exact=exact, coverage=coverage, **summary)


def _as_numbers(objects: Array) -> Array | None:
    """SMC keeps its statistics as objects: numbers, or lists of unequal length, padded here with NaN."""
    rows = [x if isinstance(x, list | np.ndarray) else [x] for x in objects.flat]
    if not (rows and all(isinstance(x, Real | np.bool_) for row in rows for x in row)):
        return None
    width = max(map(len, rows))
    table = np.array([[*row, *[np.nan] * (width - len(row))] for row in rows])
    is_ragged = any(isinstance(x, list | np.ndarray) for x in objects.flat)
    shape = (*objects.shape, width) if is_ragged else objects.shape
    return None if table.dtype.kind == "O" else table.reshape(shape)


def _storable(group: xr.Dataset) -> xr.Dataset:
    """netCDF has no Python objects: labels such as tuples become text, and odd attributes JSON."""
    group = group.copy()
    for name, variable in list(group.variables.items()):
        if zone := getattr(variable.dtype, "tz", None):
            times = pd.DatetimeIndex(variable.data).tz_convert(None)
            group[name] = (variable.dims, times, variable.attrs | {_ZONE: str(zone)})
        if zone or variable.dtype.kind != "O":
            continue
        if (numbers := _as_numbers(variable.values)) is not None:
            group[name] = (
                (*variable.dims, f"{name}_stage")[: numbers.ndim],
                numbers,
                variable.attrs,
            )
        else:
            text = np.array([str(value) for value in variable.values.flat], str).reshape(
                variable.shape
            )
            group[name] = (variable.dims, text)
    for variable in group.variables.values():
        # HDF5 keeps checksums of headers and of chunks. Text and scalars are in neither by default.
        is_text = variable.dtype.kind == "U"
        if variable.size and (variable.ndim or is_text):
            variable.encoding = _CHECKED | ({"dtype": "S1"} if is_text else {})
        elif not variable.ndim and variable.dtype.kind in "biuf":
            variable.attrs = variable.attrs | {_COPY: float(variable.values)}
    for key, value in group.attrs.items():
        if value is None or isinstance(value, bool | dict):
            group.attrs[key] = json.dumps(value, default=str)
    return group


def _restored(group: xr.Dataset) -> xr.Dataset:
    """The way back from ``_storable``, where there is one."""
    for name, variable in list(group.variables.items()):
        if _COPY in variable.attrs:
            copy = variable.attrs.pop(_COPY)
            if not np.array_equal(float(variable.values), copy, equal_nan=True):
                raise ValueError(f"{name} differs from its copy")
        if zone := variable.attrs.pop(_ZONE, None):
            times = pd.DatetimeIndex(variable.values, tz="UTC").tz_convert(zone)
            group[name] = (variable.dims, times, variable.attrs)
        elif variable.dtype.kind == "O" and variable.encoding.get("dtype") == "S1":
            group[name] = (variable.dims, variable.values.astype(str), variable.attrs)
    return group
