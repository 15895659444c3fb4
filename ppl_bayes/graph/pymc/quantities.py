"""Free variables, Deterministics and expressions, as nodes and as values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Array, NodeIds, States
from ppl_bayes.base.labels import Labels
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc import user_expressions
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.measures import Measure, has_whole_type
from ppl_bayes.graph.pymc.verify import verify_expression

type Name = str | Variable  # of a quantity; or else the quantity itself, as an expression
type Names = Name | Sequence[Name]


@dataclass(frozen=True)
class Quantity:
    """A free variable, a Deterministic, or a user's expression of those."""

    name: str
    nodes: NodeIds
    dtype: str
    discrete: bool  # by its distribution, or else by its type
    guards: NodeIds  # conditions without which it is undefined
    labels: Labels
    is_whole: bool  # whatever its type, as floor(x) is


def read_quantity(density: Density, asked: str | Variable) -> Quantity:
    """All but a free variable is read onto the tape, so that must be a branch if it is shared."""
    snapshot, labels = density.snapshot, density.labels
    asked = user_expressions.name_if_any(snapshot, asked)
    if isinstance(asked, str):
        name, variable = asked, snapshot.variable(asked)
    else:
        variable = user_expressions.over_model(snapshot, asked)
        name = user_expressions.text_of(snapshot, asked)
        labels = Labels({name: user_expressions.dims_of(snapshot, asked)}, snapshot.coords)
    if free := density.variables.get(name):
        nodes, guards = density.inputs[free.sites], np.zeros(0, int)
        return Quantity(name, nodes, variable.dtype, free.discrete, guards, labels, free.discrete)
    density.reader.take_guards()
    nodes, guards = density.reader.nodes(variable), density.reader.take_guards()
    if asked not in density.verified:
        verify_expression(density, density.reader, variable, nodes, f"`{name}`")
        density.verified.update([asked] * isinstance(asked, str))
    is_whole = snapshot.measure(variable) == Measure.COUNTING
    return Quantity(name, nodes, variable.dtype, has_whole_type(variable), guards, labels, is_whole)


def shape_of(density: Density, name: str) -> tuple[int, ...]:
    if name in density.variables:
        return density.variables[name].sites.shape
    return read_quantity(density.branch(), name).nodes.shape


def values_of(density: Density, name: str, states: States) -> Array:
    """A quantity at some states, as ``(lanes, *its shape)`` in its own type."""
    if name in density.variables:
        quantity = read_quantity(density, name)
        flat = states[density.variables[name].sites.ravel()]
    else:
        density = density.branch()
        quantity = read_quantity(density, name)
        program = Program(density.tape, np.append(quantity.nodes, quantity.guards))
        flat = program(states[program.slots])
        if not flat[quantity.nodes.size :].all():
            raise ValueError(f"`{name}` indexes beyond an array at some possible states.")
        flat = flat[: quantity.nodes.size]
    return flat.T.reshape(states.shape[1], *quantity.nodes.shape).astype(quantity.dtype)
