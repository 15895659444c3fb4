"""PyTensor's own meaning of a graph, node by node, without the seconds that compiling costs.

Nothing here may use the tape or its table of operations, since this is what they are held against.
"""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scalar.basic import Cast, ScalarOp, Second
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.utils import import_func_from_string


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
    """The values of one node's outputs."""
    op = node.op
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
        # As in every function that PyMC compiles: invalid parameters have probability zero.
        return [values[0] if all(values[1:]) else np.full(np.shape(values[0]), -np.inf)]
    if isinstance(op, OpFromGraph):
        return evaluate(op.inner_outputs, dict(zip(op.inner_inputs, values)), rng)
    if isinstance(op, CAReduce) and not node.inputs[0].ndim:  # the compiler drops it, axis and all
        return [np.asarray(values[0], np.result_type(node.outputs[0].dtype, values[0]))]
    if isinstance(op, IfElse):
        return list(values[1 : 1 + op.n_outs] if values[0] else values[1 + op.n_outs :])
    if isinstance(op, Blockwise) and not op.batch_ndim(node):
        return perform(op.core_op.make_node(*(x.type() for x in node.inputs)), values, rng)
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    with np.errstate(all="ignore"):
        if is_plain_elementwise(node):
            return [elementwise(node, values)]
        if hasattr(op, "inner_outputs"):
            inputs, done = [[value] for value in values], [[True]] * len(values)
            cells = dict(zip([*node.inputs, *node.outputs], inputs + storage))
            computed = dict(zip([*node.inputs, *node.outputs], done + [[False] for _ in storage]))
            op.make_thunk(node, cells, computed, [], impl="py")()
        else:
            op.perform(node, list(values), storage)
    return [cell[0] for cell in storage]


def is_plain_elementwise(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and len(node.outputs) == 1


def elementwise(node: Apply, values: Sequence[Any]) -> Any:
    """An ``Elemwise`` on arrays that broadcast, with real results in double precision.

    PyTensor types ``log(2)`` as single precision, which would cost an exact sum nine digits.
    """
    scalar_op, dtype = node.op.scalar_op, np.dtype(node.outputs[0].dtype)
    args = [np.asarray(value) for value in values]
    if isinstance(scalar_op, Cast) and (dtype.kind != "f" or dtype != pytensor.config.floatX):
        args = [args[0].astype(dtype)]
    if dtype.kind == "f":
        dtype = np.dtype(float)
        args = [arg if arg.dtype.kind == "c" else arg.astype(float, copy=False) for arg in args]
    elif dtype.kind in "iu":
        args = [arg.astype(dtype) if arg.dtype.kind == "b" else arg for arg in args]
    return np.asarray(_implementation(scalar_op, len(args))(*args)).astype(dtype, copy=False)


@cache
def _implementation(scalar_op: ScalarOp, n_args: int) -> Callable[..., Any]:
    """The array function that PyTensor names for a scalar operation, or else its scalar one."""
    if isinstance(scalar_op, Cast | Second):
        return lambda *args: np.broadcast_arrays(*args)[-1].copy()
    name, arity, _ = getattr(scalar_op, "nfunc_spec", None) or (None, 0, 0)
    function = import_func_from_string(name) if name else None
    if function and arity == n_args:
        return function
    if function and arity == 2:
        return lambda *args: reduce(function, args)
    return np.frompyfunc(scalar_op.impl, n_args, 1)


def leaf_value(variable: Variable) -> Any:
    """The value of a constant or of data."""
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    if isinstance(variable, Constant):
        return variable.data
    raise ValueError(f"`{variable}` has no value: it is no variable or data of this model.")


def evaluate(
    outputs: Sequence[Variable],
    known: MutableMapping[Variable, Any],
    rng: np.random.Generator | None = None,
) -> list[Any]:
    """Evaluate ``outputs``, adding to ``known``. Random variables not in it draw from ``rng``."""

    def value_of(variable: Variable) -> Any:
        if rng is not None and isinstance(variable.type, RandomGeneratorType):
            return rng.spawn(1)[0]
        return known[variable] if variable in known else leaf_value(variable)

    for node in pending_nodes(outputs, known):
        results = perform(node, [value_of(x) for x in node.inputs], rng)
        known.update((out, x) for out, x in zip(node.outputs, results) if out not in known)
    return [value_of(variable) for variable in outputs]
