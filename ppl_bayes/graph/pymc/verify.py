"""Holds the tape against PyMC's own density, which it shares no tracing or folding with."""

from collections import ChainMap
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_bayes.arrays import Array
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.graph.expressions.program import add_logs
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.reader import CompiledGraph
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_CONFIRMED_TERMS = 600
_MANY_OWNERS = 200  # from which each state takes PyMC about half a second


def read_model(model: pm.Model | None) -> tuple[Density, Unconstrained]:
    """Read a model, and raise if the reading differs from PyMC's at a few states."""
    density = Density(model)
    _refuse_missing_numbers(density)
    coordinates = Unconstrained(density)
    rng = np.random.default_rng(0)
    low, high = density.low[density.discrete], density.high[density.discrete]
    low = np.where(np.isfinite(low), low, np.minimum(high, 0) - 10)
    high = np.where(np.isfinite(high), high, low + 20)
    scattered = rng.standard_normal((len(coordinates.slots), 2))
    scattered[: len(low)] = rng.integers(low, high + 1, (2, len(low))).T
    drawn = density.state_of(density.snapshot.prior_draw(rng))
    drawn = np.clip(drawn, density.low, density.high)
    states = np.column_stack([drawn, coordinates.to_natural(scattered)])
    verify_terms(density, states[:, : 2 if len(density.owner_list) > _MANY_OWNERS else None])
    _verify_supports(density, drawn)
    return density, coordinates


def _refuse_missing_numbers(density: Density) -> None:
    snapshot, seen = density.snapshot, set(density.snapshot.values)
    for owner in density.owner_list:
        inputs = owner.owner.inputs if owner.owner else [owner]
        for source in ancestors(inputs, blockers=seen):
            value = np.asarray(snapshot.data.get(source, getattr(source, "data", 0)))
            if value.dtype.kind == "f" and value.size > 1 and np.isnan(value).any():
                where = np.argwhere(np.isnan(value))[0].tolist()
                raise ValueError(
                    f"An array that `{owner.name}` depends on has a missing value (NaN) at {where}. "
                    "Drop or fill it, or model it as a variable with missing observations."
                )


def verify_terms(density: Density, states: Array) -> None:
    terms = density.program(states)
    edges = np.searchsorted(density.owners, np.arange(len(density.owner_list) + 1))
    for lane, state in enumerate(states.T):
        known = _known_at(density, state)
        for number, owner in enumerate(density.owner_list):
            ours = add_logs(terms[edges[number] : edges[number + 1], lane])
            if _close(ours, _own_value(density, owner, known).sum()):
                continue
            # Uncompiled, PyMC's graph can lose all precision where ours does not.
            if not _close(ours, _compiled_value(density, owner, state)):
                raise _mismatch(f"the density of `{owner.name}`")


def _verify_supports(density: Density, state: Array) -> None:
    known = _known_at(density, state)
    # A support is read by one rule for each kind of variable, so one of each kind tests it.
    kinds = {
        (
            v.family,
            v.sites.shape,
            *density.low[v.sites.flat[:1]],
            *density.high[v.sites.flat[:1]],
        ): v
        for v in density.variables.values()
    }
    for variable in kinds.values():
        nodes = density.inputs[variable.sites]
        for outside in (density.tape.low[nodes] - 1, density.tape.high[nodes] + 1):
            if not (variable.discrete and np.isfinite(outside).all()):
                continue
            moved = {density.snapshot.values[variable.rv]: np.asarray(outside).astype(np.int64)}
            if (_own_value(density, variable.rv, ChainMap(moved, known)) > -np.inf).any():
                raise _mismatch(f"the support of `{variable.name}`")


def impossible_terms(density: Density, states: Array) -> dict[str, Array]:
    """For each variable or Potential that rules out some of the states, which ones.

    The tape screens every state. PyMC's own density must then confirm its reading, on as many
    distinct states of each kind, possible and not, as take about a second.
    """
    outside = (states < density.low[:, None]) | (states > density.high[:, None])
    outside |= ~np.isfinite(states) | (density.discrete[:, None] & (states != np.round(states)))
    found = {
        name: mask
        for name, variable in density.variables.items()
        if (mask := outside[variable.sites.ravel()].any(axis=0)).any()
    }
    inside = np.flatnonzero(~outside.any(axis=0))
    if not len(inside):
        return found
    with np.errstate(invalid="ignore"):
        suspects = inside[~(density.program.total(states[:, inside]) > -np.inf)]
    for lanes in (suspects, np.setdiff1d(inside, suspects)):
        distinct = np.unique(states[:, lanes[:: 1 + len(lanes) * len(states) // 10**5]], axis=1)
        stride = 1 + distinct.shape[1] * len(density.owner_list) // _CONFIRMED_TERMS
        verify_terms(density, distinct[:, ::stride])
    for start in range(0, len(suspects), 256):
        lanes = suspects[start : start + 256]
        term, lane = np.nonzero(~(density.program(states[:, lanes]) > -np.inf))
        for number in np.unique(density.owners[term]):
            mask = found.setdefault(
                density.owner_list[number].name, np.zeros(states.shape[1], bool)
            )
            mask[lanes[lane[density.owners[term] == number]]] = True
    return found


def _known_at(density: Density, state: Array) -> dict[Variable, Any]:
    return density.reader.constants | density.snapshot.bind(density.point_of(state))


def _own_value(density: Density, owner: Variable, known: Any) -> Array:
    try:
        value = evaluate([density.snapshot.log_densities[owner]], ChainMap({}, known))[0]
    except (IndexError, AssertionError, np.linalg.LinAlgError):
        return np.array(np.nan)
    value = np.asarray(value, float)
    return np.where(value == np.inf, np.nan, value)


def _compiled_value(density: Density, owner: Variable, state: Array) -> float:
    graph, constants = density.snapshot.log_densities[owner].sum(), density.reader.constants
    point = density.snapshot.bind(density.point_of(state))
    used = list(ancestors([graph], blockers=[*point, *constants]))
    inputs = {x: point[x] for x in used if x in point}
    shapes = {x: value.shape for x, value in inputs.items()}
    function = CompiledGraph(graph, shapes, {x: constants[x] for x in used if x in constants}, 1)
    flat = np.concatenate([[], *map(np.ravel, inputs.values())])
    return float(function(flat[:, None])[0, 0])


def _close(ours: Any, theirs: Any) -> bool:
    if np.isnan(theirs) or (theirs == -np.inf and np.isnan(ours)):
        return True  # PyMC has no value here to compare with
    return bool(np.isclose(ours, theirs, rtol=1e-6, atol=1e-6))


def _mismatch(what: str) -> IntractableModelError:
    return IntractableModelError(
        f"ppl_bayes reads {what} differently from PyMC, so it gives no result for this model. "
        "Use pm.sample, and please report the model."
    )
