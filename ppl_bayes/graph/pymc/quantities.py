"""Free variables and Deterministics, as nodes and as values."""

from dataclasses import dataclass

import numpy as np

from ppl_bayes.arrays import Array, NodeIds, States
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.measures import has_whole_type
from ppl_bayes.graph.pymc.verify import verify_expression


@dataclass(frozen=True)
class Quantity:
    """A free variable or Deterministic."""

    name: str
    nodes: NodeIds
    dtype: str
    discrete: bool
    guards: NodeIds  # conditions without which it is undefined


def read_quantity(density: Density, name: str) -> Quantity:
    """A Deterministic is read onto the density's tape, so that must be a branch if it is shared."""
    variable = density.snapshot.variable(name)
    if free := density.variables.get(name):
        nodes = density.inputs[free.sites]
        return Quantity(name, nodes, variable.dtype, free.discrete, np.zeros(0, int))
    density.reader.take_guards()
    nodes, guards = density.reader.nodes(variable), density.reader.take_guards()
    if name not in density.verified:
        verify_expression(density, density.reader, variable, nodes, f"`{name}`")
        density.verified.add(name)
    return Quantity(name, nodes, variable.dtype, has_whole_type(variable), guards)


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
