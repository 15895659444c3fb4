"""Marginal and joint tables of any discrete quantities: exact if possible, and else from draws.

A whole-numbered function of continuous variables is tabulated value by value, over the range that a
few draws suggest. That range is widened until the probabilities add up to one.
"""

import math
from collections.abc import Sequence

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, NodeIds, Probabilities
from ppl_bayes.base.errors import IntractableModelError, unless_refused
from ppl_bayes.base.words import listing
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.quantities import Quantity
from ppl_bayes.posterior.laws import choice as laws
from ppl_bayes.posterior.queries import events
from ppl_bayes.posterior.queries.drawn import Drawn, warn_of_estimate
from ppl_bayes.posterior.solution import Solution

_PILOT_DRAWS = 2**12
_MISSING_MASS = 1e-8  # that a table may leave out, beyond the error of the quadrature
_MAX_JOINT_VALUES = 2**25  # elements times states


def is_tabular(solution: Solution, quantity: Quantity) -> bool:
    """Whether each of its values has a probability of its own."""
    return quantity.is_whole or events.is_of_discrete_sites(solution, quantity.nodes)


def _require_tabular(solution: Solution, quantity: Quantity) -> None:
    if not is_tabular(solution, quantity):
        raise ValueError(
            f"`{quantity.name}` is continuous, so it has no table of values. "
            "Use density, cdf, quantile or mean."
        )


def marginal(solution: Solution, quantity: Quantity) -> tuple[Array, Probabilities]:
    """The values, and their probabilities as ``(elements, values)``."""
    if quantity.name in solution.density.variables and quantity.discrete:
        return events.table(solution, quantity)
    _require_tabular(solution, quantity)
    if found := unless_refused(lambda: _exact_marginal(solution, quantity)):
        return found
    nodes = quantity.nodes.ravel()
    drawn, listed = Drawn(solution, nodes), events.few_values(solution, quantity)
    values = np.union1d(_defined(drawn.values(nodes), quantity.name), listed)
    events.require_storable(quantity.name, len(nodes) * len(values))
    places = np.searchsorted(values, drawn.values(nodes))
    chances = np.array([np.bincount(row, minlength=len(values)) for row in places]) / drawn.count
    _warn(f"The marginal of `{quantity.name}`", solution, drawn, chances)
    return values.astype(int) if quantity.is_whole else values, chances


def _defined(values: Floats, name: str) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError(f"`{name}` is undefined (NaN) or infinite at some possible states.")
    return values


def _warn(what: str, solution: Solution, drawn: Drawn, chances: Probabilities) -> float:
    errors = np.sqrt(
        chances * (1 - chances) * (1 / drawn.count + 1 / solution.accuracy.effective_size)
    )
    warn_of_estimate(what, drawn.count, errors)
    return float(errors.max())


def _exact_marginal(solution: Solution, quantity: Quantity) -> tuple[Array, Probabilities]:
    if events.has_table(solution, quantity):
        return events.table(solution, quantity)
    nodes = quantity.nodes.ravel()
    seen = _defined(Drawn(solution, nodes, _PILOT_DRAWS).values(nodes), quantity.name)
    margin = 1 + np.ptp(seen) // 2
    while np.ptp(seen) + 2 * margin < events.MAX_EVENTS:
        values = np.arange(int(seen.min() - margin), int(seen.max() + margin) + 1)
        chances = events.chances_of(solution, nodes, values)
        if chances.sum(axis=1).min() > 1 - _MISSING_MASS - solution.accuracy.estimated:
            possible = np.flatnonzero(chances.any(axis=0))
            kept = slice(possible[0], possible[-1] + 1)
            return values[kept], chances[:, kept]
        margin *= 3
    raise IntractableModelError(f"`{quantity.name}` has too many values to integrate each.")


def joint(
    solution: Solution, quantities: Sequence[Quantity]
) -> tuple[Floats, Probabilities, float]:
    """The joint values that occur, as ``(elements, cells)``; their probabilities; and those's error."""
    for quantity in quantities:
        _require_tabular(solution, quantity)
    nodes = np.concatenate([each.nodes.ravel() for each in quantities])
    if found := unless_refused(lambda: _exact_joint(solution, quantities, nodes)):
        return *found, 0.0
    names = listing(f"`{each.name}`" for each in quantities)
    drawn = Drawn(solution, nodes)
    cells, counts = _distinct_columns(_defined(drawn.values(nodes), names), np.ones(drawn.count))
    if counts.max() < drawn.count**0.5:
        raise IntractableModelError(
            f"The joint values of {names} are too many to sum exactly, and none is probable "
            "enough for draws to show. Ask for fewer at once."
        )
    chances = counts / drawn.count
    return cells, chances, _warn(f"The joint table of {names}", solution, drawn, chances)


def _distinct_columns(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """In lexical order, with their total weights."""
    key = np.zeros(values.shape[1], np.int64)
    for row in values:
        distinct, rank = np.unique(row, return_inverse=True)
        if key.max() > 2**62 // len(distinct):
            key = np.unique(key, return_inverse=True)[1]
        key = key * len(distinct) + rank
    _, first, which = np.unique(key, return_index=True, return_inverse=True)
    return values[:, first], np.bincount(which, weights)


def _joint_of_states(solution: Solution, nodes: NodeIds) -> tuple[Floats, Probabilities]:
    program = Program(solution.density.tape, nodes)
    states, weights = next(solution.states([tuple(program.slots.tolist())]))
    if len(weights) * len(nodes) > _MAX_JOINT_VALUES:
        raise IntractableModelError("That joint table has too many states.")
    return _distinct_columns(program(states), weights)


def _exact_joint(
    solution: Solution, quantities: Sequence[Quantity], nodes: NodeIds
) -> tuple[Floats, Probabilities]:
    if events.is_of_discrete_sites(solution, nodes):
        return _joint_of_states(solution, nodes)
    tape, axes = solution.density.tape, []
    for quantity in quantities:
        values, chances = _exact_marginal(solution, quantity)
        if len(nodes) == 1:
            return values[None, chances[0] > 0], chances[chances > 0]
        axes += [values[row > 0] for row in chances]
    if math.prod(map(len, axes)) > events.MAX_EVENTS:
        raise IntractableModelError("That joint table has too many cells to integrate each.")
    cells = np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))
    chances = laws.mean(solution, tape.reduce(Op.MIN, events.equal(tape, nodes, cells.T)))
    return cells[:, chances > 0], chances[chances > 0]
