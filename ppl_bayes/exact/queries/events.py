"""Questions about values that have a probability of their own: tables, events and conditioning.

Each function takes a branch of the solution, and may add nodes to it.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl_bayes.arrays import Array, NodeIds, Probabilities
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.queries import laws
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.quantities import Quantity, read_quantity
from ppl_bayes.runtime import listing
from ppl_bayes.ties import ROUNDING

_MAX_VALUES = 2**26  # in one marginal: 512 MB
_MAX_EVENTS = 100  # values of a discrete function of continuous variables, each an integral


def defined_quantity(solution: Solution, name: str) -> Quantity:
    """A free variable, or a Deterministic that has a value at every possible state."""
    quantity = read_quantity(solution.density, name)
    if len(quantity.guards) and (laws.mean(solution, quantity.guards) < 1 - ROUNDING).any():
        raise ValueError(f"`{name}` indexes beyond an array at some possible states.")
    return quantity


def table(solution: Solution, quantity: Quantity) -> tuple[Array, Probabilities]:
    """A discrete quantity's values, and their probabilities as ``(elements, values)``."""
    if quantity.name in solution.density.variables and quantity.discrete:
        return _table_of_sites(solution, quantity.name)
    nodes, tape = quantity.nodes.ravel(), solution.density.tape
    low, high = tape.low[nodes].min(), tape.high[nodes].max()
    few = quantity.discrete and high - low < _MAX_EVENTS
    if _is_of_discrete_sites(solution, nodes):
        return _table_of_atoms(solution, quantity, np.arange(low, high + 1) if few else [])
    if not few:
        raise ValueError(
            f"`{quantity.name}` is continuous, so it has no table of values. "
            "Use mean, sd, quantile or sample."
        )
    values = np.arange(int(low), int(high) + 1)
    return values, laws.mean(solution, tape.apply(Op.EQ, nodes[:, None], tape.const(values)))


def _is_of_discrete_sites(solution: Solution, nodes: NodeIds) -> bool:
    return bool(solution.density.discrete[Program(solution.density.tape, nodes).slots].all())


def _table_of_sites(solution: Solution, name: str) -> tuple[Array, Probabilities]:
    sites = solution.density.variables[name].sites.ravel().tolist()
    first, now = solution.first_domains, solution.domains
    low = int(min(first.low[sites], default=0))
    high = int(max((first.low[site] + first.sizes[site] for site in sites), default=0))
    _require_storable(name, len(sites) * (high - low))
    found = np.zeros((len(sites), high - low))
    for row, site in zip(found, sites):
        start = int(now.low[site]) - low
        row[start : start + now.sizes[site]] = solution.marginal(site)
    return np.arange(low, high), found


def _table_of_atoms(
    solution: Solution, quantity: Quantity, listed: ArrayLike
) -> tuple[Array, Probabilities]:
    rows = {}
    for places, law in laws.laws(solution, quantity.nodes.ravel()):
        assert isinstance(law, laws.Atoms)
        for place, row in zip(places, law.values):
            distinct, which = np.unique(row, return_inverse=True)
            rows[place] = distinct, np.bincount(which, law.weights)
    values = np.unique(np.concatenate([distinct for distinct, _ in rows.values()]))
    if np.isnan(values).any():
        raise ValueError(f"`{quantity.name}` is undefined (NaN) at some possible states.")
    values = np.union1d(values, listed)
    _require_storable(quantity.name, len(rows) * len(values))
    found = np.zeros((len(rows), len(values)))
    for place, (distinct, weights) in rows.items():
        found[place, np.searchsorted(values, distinct)] = weights
    return values.astype(int) if quantity.discrete else values, found


def _require_storable(name: str, entries: int) -> None:
    if entries > _MAX_VALUES:
        raise IntractableModelError(
            f"The marginal of `{name}` has {entries:,} entries, above the limit of "
            f"{_MAX_VALUES:,}. Use mean, sd or quantile."
        )


def conditioned(solution: Solution, values: Mapping[str, Any]) -> Solution | None:
    """The solution given these values, or None if some value is outside its variable's range."""
    density, tape, domains = solution.density, solution.density.tape, solution.domains
    indices, terms, outside = {}, [], False
    for name, given in values.items():
        variable = density.variables.get(name)
        nodes = variable.sites if variable else defined_quantity(solution, name).nodes
        value = density.labels.value(name, given)
        if value.shape != nodes.shape:
            raise ValueError(f"`{name}` has shape {nodes.shape}, but the value has {value.shape}.")
        if variable is not None and variable.discrete:
            for site, each in zip(nodes.ravel().tolist(), value.ravel().tolist()):
                index = each - domains.low[site]
                if 0 <= index < domains.sizes[site] and index % 1 == 0:
                    indices[site] = int(index)
                else:
                    outside = True
            continue
        if variable is not None or not _is_of_discrete_sites(solution, nodes):
            raise ValueError(
                f"`{name}` is or depends on a continuous variable; only discrete values can be given."
            )
        gap = tape.apply(Op.ABS, tape.apply(Op.SUB, nodes, tape.const(value)))
        equal = tape.apply(Op.LE, gap, tape.const(np.abs(value) * 1e-15))
        terms += tape.apply(Op.SWITCH, equal, tape.zero, tape.const(-np.inf)).ravel().tolist()
    return None if outside else solution.given(indices, terms)


def probability(solution: Solution, values: Mapping[str, Any]) -> float:
    """That the named quantities all take these values."""
    events = [defined_quantity(solution, name) for name in values]
    if events and all(event.discrete for event in events):
        nodes = np.concatenate([event.nodes.ravel() for event in events])
        if not _is_of_discrete_sites(solution, nodes):
            return _probability_by_integration(solution, nodes, values)
    if (
        solution.solver.method == "nested"
        and len(events) == 1
        and events[0].nodes.ndim == 0
        and events[0].discrete
    ):
        # Reading it off the marginal is far quicker than integrating again.
        listed, chances = table(solution, events[0])
        value = solution.density.labels.value(events[0].name, *values.values())
        if value.ndim == 0:
            return float(chances[0, listed == value].sum())
    learned = conditioned(solution, values)
    if learned is None:
        return 0.0
    return math.exp(min(learned.solver.log_total - solution.solver.log_total, 0))


def _probability_by_integration(
    solution: Solution, nodes: NodeIds, values: Mapping[str, Any]
) -> float:
    tape, labels = solution.density.tape, solution.density.labels
    wanted = np.concatenate([labels.value(name, x).ravel() for name, x in values.items()])
    if wanted.shape != nodes.shape:
        raise ValueError(f"Give one value for each element of {listing(values)}.")
    event = tape.reduce(Op.MIN, tape.apply(Op.EQ, nodes, tape.const(wanted)))
    return float(laws.mean(solution, np.asarray(event)))
