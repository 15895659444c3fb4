"""A growing list of scalar expressions, built a whole array at a time.

A node is an integer. It has an operation, up to three argument nodes and a proven range. Folding
whatever the ranges decide (``0 * x``, ``x >= 0``) is what reveals the small factors inside arrays.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions import ranges, rewrites
from ppl_bayes.graph.expressions.operations import COMPARISONS, FUNCTIONS, Op, look_up

MAX_NODES = 30_000_000
_FOLDED_BY_RANGE = COMPARISONS | {Op.MUL, Op.POW, Op.MIN, Op.MAX, Op.SWITCH, Op.SIGN, Op.FLOOR}
_COLUMNS = {
    "op": np.int8, "a": np.int32, "b": np.int32, "c": np.int32, "level": np.int32,
    "value": float, "low": float, "high": float, "exponential": bool, "log": np.int32,
}  # fmt: skip


class NotScalarError(Exception):
    """An expression cannot be written as scalar nodes, or needs too many."""


@dataclass(frozen=True)
class Opaque:
    """A function that the tape cannot see into, from (arguments, lanes) to (elements, lanes)."""

    function: Callable[[Array], Array]
    arguments: Array


class Tape:
    op: Array
    a: Array
    b: Array
    c: Array
    level: Array  # one more than the deepest argument's
    value: Array  # of a constant; for an input, its slot
    low: Array
    high: Array
    exponential: Array  # whether the logarithm is better taken inside the expression
    log: Array  # the node that holds that logarithm, or 0

    def __init__(self) -> None:
        self.size = 0
        self.pool = np.empty(0)
        self.opaques: list[Opaque] = []
        for name, dtype in _COLUMNS.items():
            setattr(self, name, np.zeros(1024, dtype))
        # Node 0 fills unused argument places.
        self.zero, self.one = self._append(2, value=[0, 1], low=[0, 1], high=[0, 1])

    def const(self, values: ArrayLike) -> Array:
        values = np.asarray(values, float)
        if values.size == 1:
            distinct, inverse = values.ravel(), np.zeros(1, int)
        else:
            distinct, inverse = np.unique(values.ravel(), return_inverse=True)
        nodes = self._append(len(distinct), value=distinct, low=distinct, high=distinct)
        return nodes[inverse].reshape(values.shape)

    def inputs(self, slots: Array, low: ArrayLike, high: ArrayLike) -> Array:
        return self._append(len(slots), op=Op.INPUT, level=1, value=slots, low=low, high=high)

    def is_const(self, nodes: Array, equal_to: float | None = None) -> Array:
        constant = self.op[nodes] == Op.CONST
        return constant if equal_to is None else constant & (self.value[nodes] == equal_to)

    def is_boolean(self, nodes: Array) -> Array:
        """Whether whole-numbered nodes are all 0 or 1."""
        return (self.low[nodes] >= 0) & (self.high[nodes] <= 1)

    def apply(self, op: int, *args: ArrayLike) -> Array:
        """Apply an operation to arrays of nodes, which broadcast."""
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

    def reduce(self, op: int, nodes: Array, empty: float = 0.0) -> Array:
        """Combine along the last axis, as a balanced tree: one change then touches few nodes."""
        if nodes.shape[-1] == 0:
            return self.const(np.full(nodes.shape[:-1], empty))
        while (count := nodes.shape[-1]) > 1:
            pairs = self.apply(op, nodes[..., 0 : count - 1 : 2], nodes[..., 1::2])
            nodes = np.concatenate([pairs, nodes[..., count - count % 2 :]], axis=-1)
        return nodes[..., 0]

    def look_up(self, table: Array, row: Array, index: Array) -> Array:
        """The nodes for ``table[row, index]``, where only ``index`` holds nodes."""
        table = np.asarray(table, float)
        start, length = len(self.pool) + row * table.shape[1], table.shape[1]
        self.pool = np.concatenate([self.pool, table.ravel()])
        return self.apply(Op.TABLE, index, self.const(start), self.const(length))

    def opaque(self, function: Callable[[Array], Array], arguments: Array, size: int) -> Array:
        self.opaques.append(Opaque(function, arguments))
        tied = self.reduce(Op.TIE, arguments)
        number, elements = self.const(len(self.opaques) - 1), self.const(np.arange(size))
        return self._append(
            size, op=Op.OPAQUE, a=tied, b=number, c=elements, level=self.level[tied] + 1,
            low=np.nan, high=np.nan,
        )  # fmt: skip

    def mark(self) -> tuple[int, int, int]:
        return self.size, len(self.pool), len(self.opaques)

    def rewind(self, mark: tuple[int, int, int]) -> None:
        """Forget the nodes made since the mark."""
        size, pool, opaques = mark
        if size < self.size:
            for name in _COLUMNS:
                getattr(self, name)[size : self.size] = 0
            self.log[:size][self.log[:size] >= size] = 0
        self.size, self.pool, self.opaques = size, self.pool[:pool], self.opaques[:opaques]

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Forget the nodes made inside the block, so that repeated questions use no more memory."""
        mark = self.mark()
        try:
            yield
        finally:
            self.rewind(mark)

    def _build(self, op: int, args: list[Array]) -> Array:
        result = np.full(len(args[0]), -1, np.int32)
        if op != Op.TIE:
            fixed = np.logical_and.reduce([self.is_const(arg) for arg in args])
            if fixed.any():
                values = [self.value[arg[fixed]] for arg in args]
                folded = look_up(self.pool, *values) if op == Op.TABLE else FUNCTIONS[op](*values)
                result[fixed] = self.const(folded)
            if not fixed.all():
                rewrites.simplify(self, op, args, result)
        rest = np.flatnonzero(result < 0)
        if len(rest):
            result[rest] = self._new(op, [arg[rest] for arg in args])
        return result

    def _new(self, op: int, args: list[Array]) -> Array:
        if op == Op.TABLE:
            low, high = self._table_range(*args[1:])
        else:
            low, high = ranges.bounds(op, *((self.low[arg], self.high[arg]) for arg in args))
        nodes = self._append(
            len(low), op=op, low=low, high=high, **dict(zip("abc", args)),
            level=np.maximum.reduce([self.level[arg] for arg in args]) + 1,
            exponential=rewrites.is_exponential(self, op, args),
        )  # fmt: skip
        if op in _FOLDED_BY_RANGE or op == Op.TABLE:
            decided = nodes[low == high]
            self.op[decided], self.value[decided] = Op.CONST, self.low[decided]
            for column in (self.a, self.b, self.c, self.level, self.exponential):
                column[decided] = 0
        return nodes

    def _table_range(self, starts: Array, lengths: Array) -> ranges.Range:
        start, inverse = np.unique(self.value[starts].astype(int), return_inverse=True)
        stop = np.empty_like(start)
        stop[inverse] = (self.value[starts] + self.value[lengths]).astype(int)
        pool = np.append(self.pool[start[0] : stop.max()], 0.0)
        edges = np.column_stack([start, stop]).ravel() - start[0]
        low, high = (extreme.reduceat(pool, edges)[::2] for extreme in (np.minimum, np.maximum))
        return low[inverse], high[inverse]

    def _append(self, count: int, **columns: ArrayLike) -> Array:
        start, stop = self.size, self.size + count
        if stop > MAX_NODES:
            raise NotScalarError
        if stop > len(self.op):
            for name, dtype in _COLUMNS.items():
                grown = np.zeros(2 * stop, dtype)
                grown[:start] = getattr(self, name)[:start]
                setattr(self, name, grown)
        for name, values in columns.items():
            getattr(self, name)[start:stop] = values
        self.size = stop
        return np.arange(start, stop, dtype=np.int32)


def _distinct_rows(columns: list[Array]) -> tuple[Array, Array]:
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
