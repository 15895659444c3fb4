"""Exact answers on values that have a probability of their own: tables, events and conditioning.

Each function takes a branch of the solution, and may add nodes to it.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Array, NodeIds, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import ROUNDING
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc.quantities import Quantity, read_quantity
from ppl_bayes.posterior.laws import choice as laws
from ppl_bayes.posterior.laws.by_state import Atoms
from ppl_bayes.posterior.solution import Solution

_MAX_VALUES = 2**26  # in one marginal: 512 MB
MAX_EVENTS = 100  # values of a discrete function of continuous variables, each an integral


def defined_quantity(solution: Solution, asked: str | Variable) -> Quantity:
    """A quantity that has a value at every possible state."""
    quantity = read_quantity(solution.density, asked)
    if len(quantity.guards) and (laws.mean(solution, quantity.guards) < 1 - ROUNDING).any():
        raise ValueError(f"`{quantity.name}` indexes beyond an array at some possible states.")
    return quantity


def few_values(solution: Solution, quantity: Quantity) -> Array:
    """All the whole numbers that it could be, if they are few; and else none."""
    nodes, tape = quantity.nodes, solution.density.tape
    low, high = tape.low[nodes].min(), tape.high[nodes].max()
    is_few = quantity.discrete and high - low < MAX_EVENTS
    return np.arange(int(low), int(high) + 1) if is_few else np.zeros(0, int)


def has_table(solution: Solution, quantity: Quantity) -> bool:
    return len(few_values(solution, quantity)) > 0 or is_of_discrete_sites(solution, quantity.nodes)


def table(solution: Solution, quantity: Quantity) -> tuple[Array, Probabilities]:
    """A discrete quantity's values, and their probabilities as ``(elements, values)``."""
    if quantity.name in solution.density.variables and quantity.discrete:
        return table_of_sites(solution, quantity.name)
    values = few_values(solution, quantity)
    if is_of_discrete_sites(solution, quantity.nodes):
        return _table_of_atoms(solution, quantity, values)
    if not len(values):
        raise ValueError(f"`{quantity.name}` has no known list of values.")
    return values, chances_of(solution, quantity.nodes.ravel(), values)


def chances_of(solution: Solution, nodes: NodeIds, values: Array) -> Probabilities:
    """P(node = value), as ``(nodes, values)``, for whole-numbered nodes."""
    tape = solution.density.tape
    if values.tolist() == [0, 1] and tape.is_boolean(nodes).all():
        return np.abs(laws.mean(solution, nodes)[:, None] - [1, 0])
    return laws.mean(solution, indicators(tape, nodes, values))


def indicators(tape: Tape, nodes: NodeIds, values: Array) -> NodeIds:
    """Whether each node has each value. A comparison stays one, since that has quicker ways."""
    if values.tolist() != [0, 1] or not np.isin(tape.op[nodes], (Op.LT, Op.LE)).all():
        return tape.apply(Op.EQ, nodes[:, None], tape.const(values))
    a, b, is_strict = tape.a[nodes], tape.b[nodes], tape.op[nodes] == Op.LT
    if not (tape.finite[a] & tape.finite[b]).all():  # NaN fails a test and its opposite alike
        return np.column_stack([tape.apply(Op.EQ, nodes, tape.zero), nodes])
    opposite = np.where(is_strict, tape.apply(Op.LE, b, a), tape.apply(Op.LT, b, a))
    return np.column_stack([opposite, nodes])


def is_of_discrete_sites(solution: Solution, nodes: NodeIds) -> bool:
    return bool(solution.density.discrete[Program(solution.density.tape, nodes).slots].all())


def table_of_sites(solution: Solution, name: str) -> tuple[Array, Probabilities]:
    sites = solution.density.variables[name].sites.ravel().tolist()
    first, now = solution.first_domains, solution.domains
    low = min((int(first.low[site]) for site in sites), default=0)
    high = max((int(first.low[site]) + first.sizes[site] for site in sites), default=0)
    require_storable(name, len(sites) * (high - low))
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
        assert isinstance(law, Atoms)
        for place, row in zip(places, law.values):
            distinct, which = np.unique(row, return_inverse=True)
            rows[place] = distinct, np.bincount(which, law.weights)
    values = np.unique(np.concatenate([distinct for distinct, _ in rows.values()]))
    if np.isnan(values).any():
        raise ValueError(f"`{quantity.name}` is undefined (NaN) at some possible states.")
    values = np.union1d(values, listed)
    require_storable(quantity.name, len(rows) * len(values))
    found = np.zeros((len(rows), len(values)))
    for place, (distinct, weights) in rows.items():
        found[place, np.searchsorted(values, distinct)] = weights
    return values.astype(int) if quantity.discrete else values, found


def require_storable(name: str, entries: int) -> None:
    if entries > _MAX_VALUES:
        raise IntractableModelError(
            f"The marginal of `{name}` has {entries:,} entries, above the limit of "
            f"{_MAX_VALUES:,}. Use mean, sd or quantile."
        )


def equal(tape: Tape, nodes: NodeIds, values: Array) -> NodeIds:
    """Whether the nodes have these values, but for rounding."""
    gap = tape.apply(Op.ABS, tape.apply(Op.SUB, nodes, tape.const(values)))
    return tape.apply(Op.LE, gap, tape.const(np.abs(values) * 1e-15))


def wanted_values(solution: Solution, values: Mapping[Any, Any]) -> list[tuple[Quantity, Array]]:
    """Each quantity, with the numbers that the user's value stands for."""
    found = []
    for asked, given in values.items():
        quantity = defined_quantity(solution, asked)
        name, shape = quantity.name, quantity.nodes.shape
        value = quantity.labels.value(name, given)
        if value.shape != shape:
            raise ValueError(f"`{name}` has shape {shape}, but the value has {value.shape}.")
        found.append((quantity, value))
    return found


def conditioned(solution: Solution, values: Mapping[Any, Any]) -> Solution | None:
    """The solution given these values, or None if some value is outside its variable's range."""
    density, tape, domains = solution.density, solution.density.tape, solution.domains
    indices, terms, outside, named = {}, [], False, set()
    for quantity, value in wanted_values(solution, values):
        named.add(
            (quantity.name, tuple(quantity.labels.state(quantity.name, x) for x in value.flat))
        )
        variable = density.variables.get(quantity.name)
        if variable is not None and variable.discrete:
            for site, each in zip(variable.sites.ravel().tolist(), value.ravel().tolist()):
                index = each - domains.low[site]
                if 0 <= index < domains.sizes[site] and index % 1 == 0:
                    indices[site] = int(index)
                else:
                    outside = True
            continue
        if not is_of_discrete_sites(solution, quantity.nodes):
            raise ValueError(
                f"`{quantity.name}` is or depends on a continuous variable; only discrete values "
                "can be given."
            )
        holds = equal(tape, quantity.nodes, value)
        terms += tape.apply(Op.SWITCH, holds, tape.zero, tape.const(-np.inf)).ravel().tolist()
    return None if outside else solution.given(indices, terms, named)


def probability(solution: Solution, values: Mapping[Any, Any]) -> float:
    """That the quantities all take these values."""
    wanted, tape = wanted_values(solution, values), solution.density.tape
    nodes = np.concatenate([np.zeros(0, int), *(each.nodes.ravel() for each, _ in wanted)])
    numbers = np.concatenate([[], *(value.ravel() for _, value in wanted)])
    is_summed = is_of_discrete_sites(solution, nodes)
    is_integrated = not is_summed or solution.collapsed.is_nested
    if (
        is_integrated
        and len(nodes) == 1
        and (only := wanted[0][0]).discrete
        and has_table(solution, only)
    ):
        # Reading it off the marginal is far quicker than integrating again.
        listed, chances = table(solution, only)
        return float(chances[0, listed == numbers[0]].sum())
    if not is_summed and all(
        each.is_whole or is_of_discrete_sites(solution, each.nodes) for each, _ in wanted
    ):
        event = tape.reduce(Op.MIN, tape.apply(Op.EQ, nodes, tape.const(numbers)))
        return float(laws.mean(solution, np.asarray(event)))
    learned = conditioned(solution, values)
    if learned is None:
        return 0.0
    return math.exp(min(learned.log_mass - solution.log_mass, 0))
