"""PyTensor's own meaning of a graph, node by node, without the seconds that compiling costs."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomGeneratorType

from ppl_bayes.graph.expressions.operations import FUNCTIONS
from ppl_bayes.graph.pymc.elementwise import same_op


def pending_nodes(outputs: Sequence[Variable], known: Mapping[Variable, Any]) -> Iterator[Apply]:
    """Yield the nodes that ``outputs`` need, in order. The caller adds each to ``known``."""
    stack = list(outputs)
    while stack:
        variable = stack[-1]
        if variable in known or variable.owner is None:
            stack.pop()
        elif missing := [x for x in variable.owner.inputs if x.owner and x not in known]:
            stack.extend(missing)
        else:
            yield variable.owner


def perform(
    node: Apply, values: Sequence[Any], rng: np.random.Generator | None = None
) -> list[Any]:
    op = node.op
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
        # As in every function that PyMC compiles: invalid parameters have probability zero.
        return [values[0] if all(values[1:]) else np.full(np.shape(values[0]), -np.inf)]
    if isinstance(op, OpFromGraph):
        return evaluate(op.inner_outputs, dict(zip(op.inner_inputs, values)), rng)
    if isinstance(op, Blockwise) and not op.batch_ndim(node):
        return perform(op.core_op.make_node(*(x.type() for x in node.inputs)), values, rng)
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    with np.errstate(all="ignore"):
        if isinstance(op, Elemwise) and (result := _in_double_precision(node, values)) is not None:
            return [np.asarray(result)]
        if hasattr(op, "inner_outputs"):
            inputs, done = [[value] for value in values], [[True]] * len(values)
            cells = dict(zip([*node.inputs, *node.outputs], inputs + storage))
            computed = dict(zip([*node.inputs, *node.outputs], done + [[False] for _ in storage]))
            op.make_thunk(node, cells, computed, [], impl="py")()
        else:
            op.perform(node, list(values), storage)
    return [cell[0] for cell in storage]


def _in_double_precision(node: Apply, values: Sequence[Any]) -> Any:
    """PyTensor types ``log(2)`` as single precision, which would cost an exact sum nine digits."""
    if not node.outputs[0].dtype.startswith("float"):
        return None
    name = type(node.op.scalar_op).__name__
    args = [np.asarray(value, float) for value in values]
    if name in ("Cast", "Reciprocal"):
        return args[0] if name == "Cast" else 1 / args[0]
    if name in ("Add", "Mul"):
        return reduce(np.add if name == "Add" else np.multiply, args)
    op = same_op(name)
    return None if op is None else FUNCTIONS[op](*args)


def evaluate(
    outputs: Sequence[Variable],
    known: MutableMapping[Variable, Any],
    rng: np.random.Generator | None = None,
) -> list[Any]:
    """Evaluate ``outputs``, adding to ``known``. Random variables not in it draw from ``rng``."""

    def value_of(variable: Variable) -> Any:
        if rng is not None and isinstance(variable.type, RandomGeneratorType):
            return rng.spawn(1)[0]
        if variable in known:
            return known[variable]
        if isinstance(variable, SharedVariable):
            return variable.get_value()
        if isinstance(variable, Constant):
            return variable.data
        raise ValueError(f"`{variable}` has no value: it is no variable or data of this model.")

    for node in pending_nodes(outputs, known):
        results = perform(node, [value_of(x) for x in node.inputs], rng)
        known.update((out, x) for out, x in zip(node.outputs, results) if out not in known)
    return [value_of(variable) for variable in outputs]
