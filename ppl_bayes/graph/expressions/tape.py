"""A growing list of scalar expressions, built a whole array at a time.

A node is an integer. It has an operation, up to three argument nodes and a proven range. Folding
whatever the ranges decide (``0 * x``, ``x >= 0``) is what reveals the small factors inside arrays.

Once a model is solved its tape is frozen. A question adds its own nodes to a *branch*, which
starts with the same nodes and is thrown away with the question.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds
from ppl_bayes.graph.expressions import rewrites
from ppl_bayes.graph.expressions.operations import COMPARISONS, OPERATIONS, Op, look_up
from ppl_bayes.graph.expressions.ranges import Range

MAX_NODES = 30_000_000  # about 1.4 GB
BLACK_BOX_COST = 3000  # of one call of a function that PyTensor compiled, in nodes
_CONST = np.int8(Op.CONST)  # to compare with the member itself, NumPy would widen the array
_FOLDED_BY_RANGE = COMPARISONS | {
    Op.MUL, Op.POW, Op.MIN, Op.MAX, Op.SWITCH, Op.TABLE, Op.SIGN, Op.FLOOR, Op.CEIL, Op.TRUNC,
}  # fmt: skip
_COLUMNS = {
    "op": np.int8, "a": np.int32, "b": np.int32, "c": np.int32, "level": np.int32,
    "value": float, "low": float, "high": float, "finite": bool, "exponential": bool,
    "log": np.int32,
}  # fmt: skip


class NotScalarError(Exception):
    """An expression cannot be written faithfully as scalar nodes, or needs too many."""


@dataclass(frozen=True)
class Opaque:
    """A function that the tape cannot see into, from (arguments, lanes) to (elements, lanes)."""

    function: Callable[[Floats], Floats]
    arguments: NodeIds
    cost: int  # of one lane, in nodes


class Tape:
    """The nodes' properties, as one array for each, indexed by node."""

    op: Indices
    a: NodeIds
    b: NodeIds
    c: NodeIds
    level: Indices  # one more than the deepest argument's
    value: Floats  # of a constant; for an input, its slot
    low: Floats  # of the values that are not NaN
    high: Floats
    finite: Mask  # whether it is surely neither NaN nor infinite
    exponential: Mask  # whether the logarithm is better taken inside the expression
    log: NodeIds  # the node that holds that logarithm, or 0

    def __init__(self) -> None:
        self.size = 0
        self.pool = np.empty(0)  # the rows of all look-up tables
        self.opaques: tuple[Opaque, ...] = ()
        self.running_sums: tuple[tuple[NodeIds, NodeIds], ...] = ()  # the steps and sums of each
        self._frozen = self._borrowed = False
        for name, dtype in _COLUMNS.items():
            setattr(self, name, np.zeros(1024, dtype))
        # Node 0 fills unused argument places.
        self.zero, self.one = self.const([0, 1])

    def freeze(self) -> None:
        """Refuse all further changes, so that threads can share the tape."""
        self._frozen = True
        for name in _COLUMNS:
            getattr(self, name).flags.writeable = False

    def branch(self) -> "Tape":
        """A tape that starts with the same nodes. They are copied only when it first changes."""
        other = copy(self)
        other._frozen, other._borrowed = False, True
        return other

    def with_inputs(self, nodes: NodeIds) -> "Tape":
        """A branch on which these nodes are the inputs in slots 0, 1, ..., whatever they were."""
        other = self.branch()
        other._make_room(0)
        other.op[nodes], other.value[nodes], other.level[nodes] = Op.INPUT, np.arange(len(nodes)), 1
        other.a[nodes] = other.b[nodes] = other.c[nodes] = 0
        return other

    def const(self, values: ArrayLike) -> NodeIds:
        """Nodes of the same shape as ``values``; equal values share one."""
        values = np.asarray(values, float)
        if values.size == 1:
            distinct, inverse = values.ravel(), np.zeros(1, int)
        else:
            distinct, inverse = np.unique(values.ravel(), return_inverse=True)
        nodes = self._append(
            len(distinct), value=distinct, low=distinct, high=distinct, finite=np.isfinite(distinct)
        )
        return nodes[inverse].reshape(values.shape)

    def inputs(
        self, slots: Indices, low: ArrayLike, high: ArrayLike, finite: ArrayLike = True
    ) -> NodeIds:
        """Nodes whose values a program is given, in the numbered ``slots``."""
        return self._append(
            len(slots), op=Op.INPUT, level=1, value=slots, low=low, high=high, finite=finite
        )

    def is_const(self, nodes: NodeIds, equal_to: float | None = None) -> Mask:
        constant = self.op[nodes] == _CONST
        return constant if equal_to is None else constant & (self.value[nodes] == equal_to)

    def is_boolean(self, nodes: NodeIds) -> Mask:
        """Whether whole-numbered nodes are all 0 or 1."""
        return (self.low[nodes] >= 0) & (self.high[nodes] <= 1)

    def apply(self, op: int, *args: ArrayLike) -> NodeIds:
        """Apply an operation to arrays of nodes, which broadcast. Equal results share a node."""
        arrays = [np.asarray(arg) for arg in args]
        together = np.broadcast(*arrays)
        shape, size = together.shape, together.size
        if size > MAX_NODES:
            raise NotScalarError
        if size == 0:
            return np.zeros(shape, np.int32)
        flat = [(x if x.size == size else np.broadcast_to(x, shape)).ravel() for x in arrays]
        if op == Op.MUL:  # one order for both, so that a symmetric matrix has symmetric nodes
            swap = (flat[0] > flat[1]) & ~self.is_const(flat[1])
            flat = [np.where(swap, flat[1], flat[0]), np.where(swap, flat[0], flat[1])]
        first, inverse = _distinct_rows(flat)
        with np.errstate(all="ignore"):
            return self._build(op, [arg[first] for arg in flat])[inverse].reshape(shape)

    def reduce(self, op: int, nodes: NodeIds, empty: float = 0.0) -> NodeIds:
        """Combine along the last axis, as a balanced tree: one change then touches few nodes."""
        if nodes.shape[-1] == 0:
            return self.const(np.full(nodes.shape[:-1], empty))
        while (count := nodes.shape[-1]) > 1:
            pairs = self.apply(op, nodes[..., 0 : count - 1 : 2], nodes[..., 1::2])
            nodes = np.concatenate([pairs, nodes[..., count - count % 2 :]], axis=-1)
        return nodes[..., 0]

    def accumulate(self, op: int, nodes: NodeIds) -> NodeIds:
        """Running results along the last axis, in a number of steps that is its logarithm."""
        running, span = nodes.copy(), 1
        while span < running.shape[-1]:
            running[..., span:] = self.apply(op, running[..., :-span], running[..., span:])
            span *= 2
        if op == Op.ADD and span > 1:
            self.running_sums += tuple(zip(*(x.reshape(-1, x.shape[-1]) for x in (nodes, running))))
        return running

    def look_up(self, table: Floats, row: Indices, index: NodeIds) -> NodeIds:
        """The nodes for ``table[row, index]``."""
        table = np.asarray(table, float)
        start, length = len(self.pool) + row * table.shape[1], table.shape[1]
        self._make_room(0)
        self.pool = np.concatenate([self.pool, table.ravel()])
        return self.apply(Op.TABLE, index, self.const(start), self.const(length))

    def opaque(self, record: Opaque, size: int) -> NodeIds:
        """The ``size`` elements of an opaque function's result."""
        tied = self.reduce(Op.TIE, record.arguments)
        number, elements = self.const(len(self.opaques)), self.const(np.arange(size))
        self.opaques = (*self.opaques, record)
        return self._append(
            size, op=Op.OPAQUE, a=tied, b=number, c=elements, level=self.level[tied] + 1,
            low=np.nan, high=np.nan,
        )  # fmt: skip

    def remember_logs(self, nodes: NodeIds, logs: NodeIds) -> None:
        self._make_room(0)
        self.log[nodes] = logs

    def mark(self) -> tuple[int, int, int]:
        """A point to which ``rewind`` can return."""
        return self.size, len(self.pool), len(self.opaques)

    def rewind(self, mark: tuple[int, int, int]) -> None:
        """Forget the nodes made since the mark, as when a reading is given up halfway."""
        size, pool, opaques = mark
        self.running_sums = tuple(x for x in self.running_sums if x[1].max() < size)
        if size < self.size:
            for name in _COLUMNS:
                getattr(self, name)[size : self.size] = 0
            self.log[:size][self.log[:size] >= size] = 0
        self.size, self.pool, self.opaques = size, self.pool[:pool], self.opaques[:opaques]

    def _build(self, op: int, args: list[NodeIds]) -> NodeIds:
        """Fold constants, then try the rewrites, and make new nodes of what is left."""
        result = np.full(len(args[0]), -1, np.int32)
        if op != Op.TIE:
            fixed = np.logical_and.reduce([self.is_const(arg) for arg in args])
            if fixed.any():
                values = [self.value[arg[fixed]] for arg in args]
                numpy = OPERATIONS[op].numpy
                result[fixed] = self.const(
                    look_up(self.pool, *values) if op == Op.TABLE else numpy(*values)
                )
            if not fixed.all():
                rewrites.simplify(self, op, args, result)
        rest = np.flatnonzero(result < 0)
        if len(rest):
            result[rest] = self._new(op, [arg[rest] for arg in args])
        return result

    def _new(self, op: int, args: list[NodeIds]) -> NodeIds:
        (low, high), finite = self._range(op, args)
        nodes = self._append(
            len(low), op=op, low=low, high=high, finite=finite, **dict(zip("abc", args)),
            level=np.maximum.reduce([self.level[arg] for arg in args]) + 1,
            exponential=rewrites.is_exponential(self, op, args),
        )  # fmt: skip
        if op in _FOLDED_BY_RANGE:
            decided = nodes[
                (low == high) & (finite | (op in (Op.SWITCH, Op.TABLE)) & np.isinf(low))
            ]
            self.op[decided], self.value[decided] = Op.CONST, self.low[decided]
            for column in (self.a, self.b, self.c, self.level, self.exponential):
                column[decided] = 0
        return nodes

    def _range(self, op: int, args: list[NodeIds]) -> tuple[Range, Mask]:
        """The range of new nodes, and whether they are surely finite."""
        if op == Op.TABLE:
            low, high = self._table_range(*args[1:])
            return (low, high), np.isfinite(high - low)
        record, ends = OPERATIONS[op], [(self.low[arg], self.high[arg]) for arg in args]
        finite = [self.finite[arg] for arg in args]
        # A range leaves out NaN, which would turn a test the other way.
        for place in range(len(args) if op in COMPARISONS else int(op == Op.SWITCH)):
            if (doubtful := ~finite[place] & ~self.is_const(args[place])).any():
                ends[place][0][doubtful] = ends[place][1][doubtful] = np.nan
        low, high = record.bounds(*ends)
        if op in COMPARISONS:
            return (low, high), np.array(True)
        if op == Op.SWITCH:
            return (low, high), finite[1] & finite[2]
        overflows = ~np.isfinite(high - low) & np.isfinite(sum(b - a for a, b in ends))
        return (low, high), np.logical_and.reduce(finite) & record.finite_on(*ends) & ~overflows

    def _table_range(self, starts: NodeIds, lengths: NodeIds) -> Range:
        start, inverse = np.unique(self.value[starts].astype(int), return_inverse=True)
        stop = np.empty_like(start)
        stop[inverse] = (self.value[starts] + self.value[lengths]).astype(int)
        pool = np.append(self.pool[start[0] : stop.max()], 0.0)
        edges = np.column_stack([start, stop]).ravel() - start[0]
        low, high = (extreme.reduceat(pool, edges)[::2] for extreme in (np.minimum, np.maximum))
        return low[inverse], high[inverse]

    def _make_room(self, count: int) -> None:
        """Own columns with room for so many more nodes."""
        if self._frozen:
            raise RuntimeError("The tape is frozen: add nodes to a branch of it.")
        needed = self.size + count
        if needed > MAX_NODES:
            raise NotScalarError
        if self._borrowed or needed > len(self.op):
            for name, dtype in _COLUMNS.items():
                grown = np.zeros(2 * needed, dtype)  # pages that stay zero take no memory
                grown[: self.size] = getattr(self, name)[: self.size]
                setattr(self, name, grown)
            if self._borrowed:  # the trunk may have grown since
                self.log[: self.size][self.log[: self.size] >= self.size] = 0
            self._borrowed = False

    def _append(self, count: int, **columns: ArrayLike) -> NodeIds:
        self._make_room(count)
        start, stop = self.size, self.size + count
        for name, values in columns.items():
            getattr(self, name)[start:stop] = values
        self.size = stop
        return np.arange(start, stop, dtype=np.int32)


def _distinct_rows(columns: list[NodeIds]) -> tuple[Indices, Indices]:
    """Where each distinct row first stands, and which of those each row equals."""
    if len(columns[0]) == 1:
        return np.zeros(1, int), np.zeros(1, int)
    key = columns[0].astype(np.int64)
    if len(columns) == 3:
        key = np.unique(key << 31 | columns[2], return_inverse=True)[1]
    if len(columns) > 1:
        key = key << 31 | columns[1]
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first, inverse
