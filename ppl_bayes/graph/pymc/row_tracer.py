"""Traces a graph that treats each of many rows of data alike, as a template for one row."""

from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from ppl_bayes.base.arrays import NodeIds
from ppl_bayes.graph.expressions.indexing import Nodes, as_nodes
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.plates import Plate
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape
from ppl_bayes.graph.pymc.elementwise import tape_op
from ppl_bayes.graph.pymc.interpreter import perform
from ppl_bayes.graph.pymc.tracer import UNCHANGED, Tracer


class Template(Nodes):
    """Nodes with length 1 along ``axis``, where the array that they stand for has all the rows."""

    def __init__(self, ids: NodeIds, axis: int) -> None:
        super().__init__(ids)
        self.axis = axis


class RowTracer(Tracer):
    """Raises ``NotScalarError`` at any operation that mixes rows, other than a reduction."""

    def __init__(self, tape: Tape, known: dict[Variable, Any], n_rows: int) -> None:
        super().__init__(tape, known)
        self.plate = Plate(n_rows)

    def nodes(self, variable: Variable) -> NodeIds:
        """The variable's template."""
        return as_nodes(self.tape, self._templated(self.trace(variable)))

    def total(self, variable: Variable) -> NodeIds:
        """The variable, summed over the rows."""
        value = self._templated(self.trace(variable))
        if isinstance(value, Template):
            return self.plate.reduce(self.tape, Op.ADD, value.ids)
        return as_nodes(self.tape, value)

    def _templated(self, value: Any) -> Any:
        shape = getattr(value, "shape", ())
        if self.plate.n_rows not in shape:
            return value
        if isinstance(value, Nodes):
            raise NotScalarError  # a free variable for each row
        axis = shape.index(self.plate.n_rows)
        columns = np.moveaxis(value, axis, -1)
        ids = [self.plate.add(self.tape, columns[at]) for at in np.ndindex(columns.shape[:-1])]
        return Template(np.expand_dims(np.reshape(ids, columns.shape[:-1]), axis), axis)

    def _apply(self, node: Apply, values: list[Any]) -> list[Any]:
        if not any(isinstance(value, Nodes) for value in values):
            return perform(node, values)
        op, name = node.op, type(node.op).__name__
        if isinstance(op, OpFromGraph):
            return self._run(op.inner_outputs, dict(zip(op.inner_inputs, values)))
        if name == "Alloc" and self.plate.n_rows in (shape := [int(n) for n in values[1:]]):
            axis = shape.index(self.plate.n_rows)
            shape[axis] = 1
            ids = as_nodes(self.tape, self._templated(values[0]))
            return [Template(np.broadcast_to(ids, shape), axis)]
        values = [self._templated(value) for value in values]
        templates = {place: x for place, x in enumerate(values) if isinstance(x, Template)}
        if not templates:
            return super()._apply(node, values)
        first = next(iter(templates.values()))
        if name in ("Shape", "Shape_i"):
            full = np.where(np.arange(first.ids.ndim) == first.axis, self.plate.n_rows, first.shape)
            return perform(node, [np.broadcast_to(0, full)])
        if name in UNCHANGED:
            return [first]
        rows_at = _row_axis(node, values, templates)
        (result,) = super()._apply(node, values)
        ids = as_nodes(self.tape, result)
        if rows_at is not None:
            return [Template(ids, rows_at)]
        combine = tape_op(self.tape, type(op.scalar_op).__name__, node.outputs[0].dtype, ids)
        if combine not in (Op.ADD, Op.MIN, Op.MAX):
            raise NotScalarError
        return [self._settle(self.plate.reduce(self.tape, combine, ids), node.outputs[0].dtype)]


def _row_axis(node: Apply, values: list[Any], templates: dict[int, Template]) -> int | None:
    """Where the rows are in the node's result; None if it reduces them."""
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    name, (axis, *others) = type(op).__name__, {each.axis for each in templates.values()}
    ndim = node.inputs[next(iter(templates))].ndim
    if others:
        raise NotScalarError
    if isinstance(op, Elemwise | CheckAndRaise):
        return axis
    if isinstance(op, DimShuffle):
        return list(op.new_order).index(axis)
    if isinstance(op, CAReduce):
        axes = range(ndim) if op.axis is None else op.axis
        return None if axis in axes else axis - sum(each < axis for each in axes)
    if name == "Dot" and (axis < ndim - 2 or list(templates) == [axis - (ndim - 2)]):
        return axis
    if name == "Join" and op.axis != axis and len(templates) == len(values):
        return axis
    if name == "Subtensor" and axis == 0 and tuple(op.idx_list[:1]) == (slice(None),):
        return axis
    raise NotScalarError
