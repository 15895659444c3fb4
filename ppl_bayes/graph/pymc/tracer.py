"""Runs a PyTensor graph on arrays of tape nodes, which turns it into scalar expressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.subtensor import unflatten_index_variables

from ppl_bayes.base.arrays import Floats, NodeIds
from ppl_bayes.base.streams import stream
from ppl_bayes.graph.expressions import linear_algebra
from ppl_bayes.graph.expressions.indexing import Nodes, as_nodes, gather, scatter
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape
from ppl_bayes.graph.pymc.elementwise import elementwise, tape_op
from ppl_bayes.graph.pymc.interpreter import pending_nodes, perform
from ppl_bayes.graph.pymc.loops import unrolled
from ppl_bayes.graph.pymc.number_types import NumberTypes, require_real

UNCHANGED = {
    "ScalarFromTensor", "TensorFromScalar", "SpecifyShape", "ViewOp", "DeepCopyOp", "ValuedRV",
    "DisconnectedGrad", "ZeroGrad", "SpecifyAssumptions",
}  # fmt: skip
# These only move elements around. The value is how many leading inputs hold them; None is all.
_REARRANGING = {
    "DimShuffle": 1, "Reshape": 1, "Alloc": 1, "ExtractDiag": 1, "Repeat": 1, "Split": 1,
    "Join": None, "MakeVector": None,
}  # fmt: skip
MAX_ROWS = 500_000  # at some 40 nodes each, they take a GB and ten seconds
_ADDING = ("Dot", "CumOp", "IncSubtensor", "AdvancedIncSubtensor")
_NORMALISING = ("Softmax", "LogSoftmax", "LogSumExp")


class TooManyRowsError(NotScalarError):
    """An array has more than ``MAX_ROWS`` distinct elements that depend on free variables."""


class Tracer:
    """Maps variables to constants (NumPy arrays) or :class:`Nodes`, starting from ``known``."""

    def __init__(self, tape: Tape, known: dict[Variable, Any]) -> None:
        self.tape = tape
        self.known = known
        # Conditions under which PyTensor would raise, such as an index beyond its array.
        self.guards: list[NodeIds] = []
        self._types = NumberTypes(tape)

    def trace(self, variable: Variable) -> Any:
        """Raises ``NotScalarError`` if the tape cannot reproduce the variable faithfully."""
        return self._run([variable], self.known)[0]

    def _run(self, outputs: Sequence[Variable], known: dict[Variable, Any]) -> list[Any]:
        def value_of(variable: Variable) -> Any:
            if variable in known:
                return known[variable]
            if isinstance(variable, Constant):
                return variable.data
            if isinstance(variable.type, RandomGeneratorType):
                raise ValueError(
                    "The model's density uses a random variable that is not part of the model, "
                    "such as a minibatch or an unregistered `.dist()`."
                )
            raise ValueError(f"`{variable}` has no value: it is no variable or data of this model.")

        for node in pending_nodes(outputs, known):
            values = [value_of(x) for x in node.inputs]
            known.update(zip(node.outputs, self._apply(node, values)))
        return [value_of(variable) for variable in outputs]

    def _apply(self, node: Apply, values: list[Any]) -> list[Any]:
        op = node.op
        if not any(isinstance(value, Nodes) for value in values):
            return perform(node, values)
        if isinstance(op, OpFromGraph) and type(op).__name__ not in _NORMALISING:
            return self._run(op.inner_outputs, dict(zip(op.inner_inputs, values)))
        if type(op).__name__ in ("Shape", "Shape_i"):
            return perform(node, [values[0].ids])
        require_real(node)
        if (
            type(op).__name__ in _ADDING
            and node.outputs[0].dtype == "bool"
            and not getattr(op, "set_instead_of_inc", False)
        ):
            raise NotScalarError
        self._require_room(node, values)
        found = self._symbolic(node, values)
        results = [np.asarray(ids) for ids in (found if isinstance(found, list) else [found])]
        if isinstance(op, Elemwise | CAReduce | Blockwise) or type(op).__name__ in _ADDING:
            self._types.require_faithful(node, node.outputs[0], results[0])
        else:
            self._types.carry(node)
        return [self._settle(ids, out.dtype) for ids, out in zip(results, node.outputs)]

    def _require_room(self, node: Apply, values: list[Any]) -> None:
        """Give up before data with too many distinct rows are written onto the tape."""
        op = getattr(node.op, "core_op", node.op)
        if not (isinstance(op, Elemwise) or type(op).__name__ == "Dot"):
            return
        for value in values:
            if isinstance(value, np.ndarray) and max(value.shape, default=0) > MAX_ROWS:
                rows = np.moveaxis(value, np.argmax(value.shape), 0)
                if count_distinct_rows([rows]) > MAX_ROWS:
                    raise TooManyRowsError

    def _settle(self, ids: NodeIds, dtype: str) -> Any:
        """Nodes that have all folded to constants become an array of numbers again."""
        if not self.tape.is_const(ids).all():
            return Nodes(ids)
        return np.asarray(self.tape.value[ids]).astype(_widened(dtype))

    def _symbolic(self, node: Apply, values: list[Any]) -> NodeIds | list[NodeIds]:
        """The nodes of a node's outputs, where some input depends on a free variable."""
        tape, op = self.tape, node.op
        name = type(op).__name__

        def nodes(place: int) -> NodeIds:
            return as_nodes(tape, values[place])

        if name in UNCHANGED:
            return nodes(0)
        if isinstance(op, Elemwise):
            args = [nodes(place) for place in range(len(values))]
            scalar = type(op.scalar_op).__name__
            return elementwise(
                tape, scalar, args, node.outputs[0].dtype, [x.dtype for x in node.inputs]
            )
        if isinstance(op, CAReduce):
            return self._reduce(op, nodes(0), node.outputs[0].dtype)
        if isinstance(op, CheckAndRaise):
            valid = tape.reduce(Op.MIN, np.array([nodes(i) for i in range(1, len(values))]))
            if isinstance(op, CheckParameterValue):
                return tape.apply(Op.CHECK, nodes(0), valid)
            self.guards.append(valid)
            return nodes(0)
        if name in _REARRANGING:
            count = _REARRANGING[name] or len(values)
            _require_constant(values[count:])
            return _rearrange(node, [nodes(place) for place in range(count)], values[count:])
        if name in ("Subtensor", "AdvancedSubtensor"):
            _require_constant([x for x, i in zip(values[1:], node.inputs[1:]) if i.dtype == "bool"])
            indices = unflatten_index_variables(values[1:], op.idx_list)
            result, inside = gather(tape, values[0], indices)
            self.guards.extend(inside)
            return result
        if name in ("IncSubtensor", "AdvancedIncSubtensor"):
            _require_constant(values[2:])
            if getattr(op, "ignore_duplicates", False) and not op.set_instead_of_inc:
                raise NotScalarError
            indices = unflatten_index_variables(values[2:], op.idx_list)
            return scatter(tape, nodes(0), nodes(1), indices, add=not op.set_instead_of_inc)
        if name in _NORMALISING:
            return self._normalise(name, op.axis, nodes(0))
        if name == "Scan":
            return unrolled(tape, node, values, self._run)
        if name == "Argmax":
            return self._first_largest(_gathered_last(nodes(0), op.axis))
        if name == "CumOp":
            return self._accumulate(Op.ADD if op.mode == "add" else Op.MUL, op.axis, nodes(0))
        core = op.core_op if isinstance(op, Blockwise) else op
        if node.outputs[0].dtype == "bool":
            raise NotScalarError
        return self._matrix_op(core, [nodes(place) for place in range(len(values))])

    def _reduce(self, op: CAReduce, nodes: NodeIds, dtype: str) -> NodeIds:
        name = type(op.scalar_op).__name__
        if type(op).__name__ in ("All", "Any") and not self.tape.is_boolean(nodes).all():
            nodes = self.tape.apply(Op.NE, nodes, self.tape.zero)
        combine = tape_op(self.tape, name, dtype, nodes)
        empty = float(name in ("Mul", "AND"))
        return self.tape.reduce(combine, _gathered_last(nodes, op.axis), empty)

    def _normalise(self, name: str, axis: Any, nodes: NodeIds) -> NodeIds:
        tape = self.tape

        def over_axis(op: Op, each: NodeIds) -> NodeIds:
            total = tape.reduce(op, _gathered_last(each, axis))
            return total if axis is None or name == "LogSumExp" else np.expand_dims(total, axis)

        if name == "LogSumExp":
            return over_axis(Op.LOGADDEXP, nodes)
        if name == "Softmax" and np.isfinite(tape.high[nodes] - tape.low[nodes]).all():
            # Discrete scores can tie, and then the shares must round as PyTensor's do.
            weights = tape.apply(Op.EXP, tape.apply(Op.SUB, nodes, over_axis(Op.MAX, nodes)))
            return tape.apply(Op.DIV, weights, over_axis(Op.ADD, weights))
        logs = tape.apply(Op.SUB, nodes, over_axis(Op.LOGADDEXP, nodes))
        logs = tape.apply(Op.MIN, logs, tape.zero)  # proves that it is a probability
        return logs if name == "LogSoftmax" else tape.apply(Op.EXP, logs)

    def _first_largest(self, nodes: NodeIds) -> NodeIds:
        """Its place along the last axis, by a knock-out in which the earlier one wins a tie."""
        tape = self.tape
        if not tape.finite[nodes].all():  # NumPy takes NaN for the largest
            nodes = tape.apply(
                Op.SWITCH, tape.apply(Op.EQ, nodes, nodes), nodes, tape.const(np.inf)
            )
        places = np.broadcast_to(tape.const(np.arange(nodes.shape[-1])), nodes.shape)
        while (count := nodes.shape[-1]) > 1:
            both = np.stack([nodes, places])
            early, late = both[..., 0 : count - 1 : 2], both[..., 1::2]
            winners = tape.apply(Op.SWITCH, tape.apply(Op.LT, early[0], late[0]), late, early)
            nodes, places = np.concatenate([winners, both[..., count - count % 2 :]], axis=-1)
        return places[..., 0]

    def _accumulate(self, combine: Op, axis: int | None, nodes: NodeIds) -> NodeIds:
        if axis is None:
            return self.tape.accumulate(combine, nodes.ravel())
        return np.moveaxis(self.tape.accumulate(combine, np.moveaxis(nodes, axis, -1)), -1, axis)

    def _matrix_op(self, op: Any, args: list[NodeIds]) -> NodeIds:
        tape, name = self.tape, type(op).__name__
        if name == "Dot" and min(arg.ndim for arg in args) >= 2:
            return linear_algebra.product(tape, *args)
        if name == "Cholesky" and op.lower:
            return linear_algebra.cholesky(tape, args[0])
        if name == "MatrixInverse":
            return linear_algebra.invert_symmetric(tape, args[0])
        if name == "SolveTriangular" and op.lower and not op.unit_diagonal:
            if op.b_ndim == 1:
                return linear_algebra.solve_lower(tape, args[0], args[1][..., None])[..., 0]
            return linear_algebra.solve_lower(tape, *args)
        raise NotScalarError


def count_distinct_rows(arrays: list[Floats]) -> int:
    """By a random weighting of each row's numbers, which unequal rows all but never share."""
    rng, keys = stream("row keys"), np.zeros(len(arrays[0]))
    for array in arrays:
        for column in array.reshape(len(array), -1).T:
            keys += rng.random() * np.clip(column, -1e100, 1e100, dtype=float)
    return len(np.unique(keys))


def _widened(dtype: str) -> str:
    return "float64" if dtype.startswith("float") else dtype


def _require_constant(values: Sequence[Any]) -> None:
    if any(isinstance(value, Nodes) for value in values):
        raise NotScalarError


def _gathered_last(nodes: NodeIds, axis: Any) -> NodeIds:
    axes = (
        list(range(nodes.ndim)) if axis is None or not nodes.ndim else np.atleast_1d(axis).tolist()
    )
    moved = np.moveaxis(nodes, axes, range(-len(axes), 0))
    kept = moved.shape[: nodes.ndim - len(axes)]
    return moved.reshape(*kept, int(np.prod(moved.shape[len(kept) :])))


def _rearrange(node: Apply, arrays: list[NodeIds], rest: list[Any]) -> NodeIds | list[NodeIds]:
    # Three operations would cast the node numbers to their result's type, or alias them.
    match type(node.op).__name__:
        case "Join":
            return np.concatenate(arrays, axis=node.op.axis)
        case "MakeVector":
            return np.array(arrays)
        case "Alloc":
            return np.broadcast_to(arrays[0], [int(length) for length in rest])
    return perform(node, [*arrays, *rest])
