"""What ArviZ needs beside the draws: pointwise log densities, and the usual statistics."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Floats, States
from ppl_bayes.base.deferred import deferred
from ppl_bayes.base.words import plural
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.row_latents import RowLatents

_MAX_VALUES = 2**26  # 512 MB, unless the group is asked for

type Wanted = bool | Sequence[str] | None  # variables by name; None is all, if they fit
type Pointwise = tuple[tuple[int, ...], Callable[[], Floats]]  # a shape, and ``(elements, lanes)``


def add_groups(
    tree: xr.DataTree,
    coordinates: Unconstrained,
    states: Floats,
    *,
    log_likelihood: Wanted = None,
    log_prior: Wanted = None,
) -> None:
    """``states`` is ``(sites, chains, draws)``. The log densities are worked out when first read."""
    coordinates, layout = coordinates.branch(), states.shape[1:]
    density, flat = coordinates.density, states.reshape(len(states), -1)
    snapshot, labels, posterior = density.snapshot, density.labels, tree["posterior"]
    along = {dim: posterior[dim] for dim in ("chain", "draw")}
    stats = (
        tree["sample_stats"].to_dataset()
        if "sample_stats" in tree.children
        else xr.Dataset(coords=along)
    )
    if "diverging" not in stats:
        stats["diverging"] = tuple(along), np.zeros(layout, bool)
    if "lp" not in stats and "logp" not in stats:
        stats["lp"] = deferred(list(along), layout, partial(density.program.total, flat))
    tree["sample_stats"] = stats
    for group, rvs, wanted in (
        ("log_prior", snapshot.free, log_prior),
        ("log_likelihood", snapshot.observed, log_likelihood),
    ):
        if wanted is False or not rvs:
            continue
        found = {rv: _pointwise(density, rv, flat) for rv in rvs}
        size = flat.shape[1] * sum(math.prod(shape) for shape, _ in found.values())
        if wanted is None and size > _MAX_VALUES:
            _left_out(
                group,
                f"it would take {size / 2**27:.1f} GB. pb.sample's `idata_kwargs` can ask for it",
            )
            continue
        data = xr.Dataset(coords=along, attrs=posterior.attrs)
        if group == "log_likelihood" and not _integrate_rows(coordinates, flat, found, data):
            continue
        for rv, (shape, compute) in found.items():
            if not isinstance(wanted, Sequence) or rv.name in wanted:
                dims = [*along, *labels.dims(rv.name, shape)]
                data[rv.name] = deferred(dims, (*layout, *shape), partial(_transposed, compute))
                data = data.assign_coords(labels.coords(rv.name, shape))
        tree[group] = data


def _transposed(compute: Callable[[], Floats]) -> Floats:
    return compute().T


def _left_out(group: str, reason: str) -> None:
    warnings.warn(f"The draws have no `{group}` group, since {reason}.", UserWarning, stacklevel=4)


def _is_summed(density: Density, rv: Variable) -> bool:
    """Whether the tape holds only the total of its elements' log densities."""
    return rv in density.by_rows or bool(
        (density.tape.op[density.elementwise[rv]] == Op.OPAQUE).any()
    )


def _pointwise(density: Density, rv: Variable, states: States) -> Pointwise:
    if not _is_summed(density, rv):
        nodes = density.elementwise[rv]
        return nodes.shape, lambda: Program(density.tape, nodes, np.arange(len(states)))(states)
    graph, snapshot = density.snapshot.log_densities[rv], density.snapshot
    shape = np.shape(
        evaluate([graph], density.constants | snapshot.bind(density.point_of(states[:, 0])))[0]
    )
    function, arguments = density.reader.compiled(graph, math.prod(shape))
    return shape, lambda: function(Program(density.tape, arguments, np.arange(len(states)))(states))


def _integrate_rows(
    coordinates: Unconstrained, states: States, found: dict[Variable, Pointwise], data: xr.Dataset
) -> bool:
    """Change the entries of ``found`` whose rows have latent variables. False if one cannot be."""
    density = coordinates.density
    plain = [rv for rv in found if not _is_summed(density, rv)]
    nodes = np.concatenate([np.zeros(0, int), *(density.elementwise[rv].ravel() for rv in plain)])
    latents = RowLatents(coordinates, nodes, states)
    hidden = [*latents.kept]
    for rv in (x for x in found if x not in plain and math.prod(found[x][0]) > 1):
        used = Program(density.tape, density.elementwise[rv]).slots.tolist()
        hidden += [x for x in used if density.variable_of[x].sites.size >= math.prod(found[rv][0])]
    if labels := [site for site in hidden if density.discrete[site]]:
        _left_out("log_likelihood", f"{density.names(labels)} cannot be summed out row by row")
        return False
    for key, sites in (("integrated_out", latents.removed), ("conditional_on", hidden)):
        data.attrs |= {key: density.names(sites)} if sites else {}
    compute, start = cache(latents.log_likelihoods), 0
    for rv in plain:
        rows = slice(start, start := start + math.prod(found[rv][0]))
        found[rv] = found[rv][0], partial(_settled, rv.name, compute, rows)
    return True


def _settled(name: str, compute: Callable[[], Floats], rows: slice) -> Floats:
    if count := np.isnan(values := compute()[rows]).any(axis=1).sum():
        warnings.warn(
            f"The log likelihood is NaN for {plural(int(count), 'row')} of `{name}`, whose own latent "
            "variables could not be integrated out. They may have a flat prior, or peaks far apart.",
            UserWarning,
            stacklevel=2,
        )
    return values
