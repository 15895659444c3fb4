"""Converts between states of sites and the ``DataTree`` that PyMC and ArviZ use."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Cast
from pytensor.tensor.elemwise import Elemwise

from ppl_bayes.base.arrays import Array, Floats
from ppl_bayes.base.datatree import datatree
from ppl_bayes.base.labels import Labels
from ppl_bayes.base.words import plural
from ppl_bayes.graph.pymc.bambi_models import require_plain
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.quantities import shape_of, values_of
from ppl_bayes.graph.pymc.snapshot import Snapshot

_MAX_VALUES = 2**28  # 2 GB of doubles


def require_room(density: Density, count: int) -> None:
    """Refuse so many draws of the free variables and Deterministics, if they would not fit."""
    size = sum(math.prod(shape_of(density, name)) for name in density.snapshot.quantities)
    if count * size > _MAX_VALUES:
        raise ValueError(
            f"{count:,} draws of {plural(size, 'element')} are above the limit of "
            f"{_MAX_VALUES:,} values (2 GB). Ask for fewer draws or chains."
        )


def _data_of(snapshot: Snapshot, constants: Mapping[Variable, Any]) -> dict[str, dict[str, Array]]:
    observed_as = {snapshot.values[rv] for rv in snapshot.observed}
    return {
        "observed_data": {rv.name: constants[rv] for rv in snapshot.observed},
        "constant_data": {
            data.name: value
            for data, value in snapshot.data.items()
            if data.name in snapshot.named and data not in observed_as
        },
    }


def _changes(snapshot: Snapshot, draws: Any) -> Iterator[tuple[str, xr.DataArray, Array]]:
    """Each name whose values the draws record otherwise, with those values and its present ones."""
    for group, arrays in _data_of(snapshot, snapshot.constants()).items():
        recorded = draws[group].to_dataset() if group in getattr(draws, "children", ()) else {}
        for name in (x for x in arrays if x in recorded and recorded[x].dtype.kind in "biuf"):
            now, then = np.ravel(arrays[name]), recorded[name].to_numpy().ravel()
            if len(now) != len(then) or not np.allclose(now, then, 1e-6, 0, equal_nan=True):
                yield name, recorded[name], arrays[name]


def require_same_data(snapshot: Snapshot, draws: xr.DataTree) -> None:
    """Raise if the draws record other data than the model has, as after ``pm.set_data``."""
    for name, then, now in _changes(snapshot, draws):
        sizes = f"{then.size:,} values, and it now has {now.size:,}"
        change = "other values" if now.size == then.size else sizes
        raise ValueError(
            f"The draws were made when `{name}` had {change}. "
            "Set the model's data back with pm.set_data, or sample again."
        )


def restore_data(snapshot: Snapshot, draws: Any) -> dict[str, Array]:
    """Put back the data that the draws record, and return by name those that were there instead.

    Nothing is put back unless all that differs is a ``pm.Data``.
    """
    old, lengths = {}, dict[Any, int]()
    for name, then, _ in _changes(snapshot, draws):
        holder = snapshot.values.get(snapshot.named[name], snapshot.named[name])
        if holder.owner and len(holder.owner.inputs) == 1 and isinstance(holder.owner.op, Elemwise):
            holder = (
                holder.owner.inputs[0] if isinstance(holder.owner.op.scalar_op, Cast) else holder
            )
        if holder not in snapshot.data:
            if not set(ancestors([holder])).intersection(snapshot.data):
                return {}
            continue  # it is worked out from data that are recorded themselves
        old[holder] = then.to_numpy().astype(holder.dtype).reshape(then.shape[: holder.ndim])
        lengths |= dict(then.sizes)
    new = {holder.name: snapshot.data[holder] for holder in old}
    dims = [x for x in snapshot.data if x.name in lengths and x.name not in snapshot.named]
    snapshot.data |= old | {x: np.array(lengths[x.name]) for x in dims}
    return new


def to_datatree(
    density: Density,
    states: Floats,
    attrs: Mapping[str, Any],
    sample_stats: Mapping[str, Array] | None = None,
) -> xr.DataTree:
    """From ``(sites, chains, draws)``, with Deterministics, observed data and constant data."""
    snapshot, labels, layout = density.snapshot, density.labels, states.shape[1:]
    flat = states.reshape(len(states), -1)
    draws = {name: values_of(density, name, flat) for name in snapshot.quantities}
    groups = {
        "posterior": {name: x.reshape(*layout, *x.shape[1:]) for name, x in draws.items()},
        "sample_stats": sample_stats or {},
        **_data_of(snapshot, density.constants),
    }
    return datatree(groups, labels, attrs)


def posterior_group(draws: Any) -> xr.Dataset:
    """The posterior draws, from a whole tree, from that group of it, or from a dataset."""
    if isinstance(draws, xr.DataTree):
        if "posterior" not in draws.children and "draw" not in draws.dims:
            raise ValueError("The draws have no `posterior` group.")
        draws = draws.children.get("posterior", draws).to_dataset()
    if not isinstance(draws, xr.Dataset):
        raise TypeError(f"The draws must be an xarray.DataTree, not {type(draws).__name__}.")
    if not (draws.sizes.get("chain") and draws.sizes.get("draw")):
        raise ValueError("The draws need non-empty dimensions `chain` and `draw`.")
    return draws


def completed(snapshot: Snapshot, draws: xr.Dataset) -> xr.Dataset:
    """Bambi's draws with the free variables that it leaves out; any others as they are."""
    if snapshot.bambi:
        return snapshot.bambi.completed(draws)
    require_plain(draws, snapshot.free, snapshot.observed)
    return draws


def read_draws(density: Density, draws: xr.Dataset, name: str) -> Floats:
    """A quantity's draws as ``(elements, chains, draws)``, matched to the model by label."""
    return shaped_draws(density.labels, draws, name, shape_of(density, name))


def shaped_draws(labels: Labels, draws: xr.Dataset, name: str, shape: tuple[int, ...]) -> Floats:
    if name not in draws:
        raise ValueError(f"The draws have no variable `{name}`, which the model has.")
    array = draws[name]
    if not {"chain", "draw"} <= set(array.dims) or array.dtype.kind not in "biuf":
        raise ValueError(f"The draws of `{name}` must be numbers along `chain` and `draw`.")
    array = aligned(array, labels.coords(name, shape))
    if array.shape[:-2] != shape:
        raise ValueError(
            f"`{name}` has shape {shape} in the model, but {array.shape[:-2]} in the draws."
        )
    return array.to_numpy().astype(float).reshape(-1, *array.shape[-2:])


def aligned(array: xr.DataArray, coords: Mapping[Any, Any]) -> xr.DataArray:
    """Put chains and draws last, and the rest in the order of ``coords`` where the labels match."""
    if set(array.dims) == {"chain", "draw", *coords}:
        array = array.transpose(*coords, ...)
    for dim, labels in coords.items():
        index = array.indexes.get(dim)
        if index is not None and index.is_unique and set(labels) == set(index):
            array = array.isel({dim: index.get_indexer(labels)})
    return array.transpose(..., "chain", "draw")


def read_states(density: Density, draws: xr.Dataset) -> Floats:
    """All free variables' draws, as ``(sites, chains, draws)``."""
    draws = completed(density.snapshot, draws)
    return np.concatenate([read_draws(density, draws, name) for name in density.variables])
