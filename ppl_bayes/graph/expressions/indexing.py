"""Reading and writing array elements, also at positions that depend on free variables.

As in NumPy, an index i into an axis of length n is valid if -n <= i < n, and a negative one means
i + n. Several variable indices are merged into one, in C order. It then looks up a table of
numbers, or chooses among nodes by switches.
"""

from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Indices, NodeIds
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import MAX_NODES, NotScalarError, Tape


class Nodes:
    """An array of tape nodes, as distinct from an array of numbers."""

    def __init__(self, ids: NodeIds) -> None:
        self.ids = np.asarray(ids)
        self.shape = self.ids.shape


def as_nodes(tape: Tape, value: Any) -> NodeIds:
    """The value's nodes; numbers become constants on the tape."""
    return value.ids if isinstance(value, Nodes) else tape.const(value)


def gather(tape: Tape, source: Any, indices: tuple[Any, ...]) -> tuple[NodeIds, list[NodeIds]]:
    """Return ``source[indices]``, and for each variable index whether it lies inside the array."""
    array = source.ids if isinstance(source, Nodes) else np.asarray(source)
    axes = [axis for axis, index in enumerate(indices) if isinstance(index, Nodes)]
    slices = [index for index in indices if isinstance(index, slice)]
    if any(isinstance(end, Nodes) for x in slices for end in (x.start, x.stop, x.step)):
        raise NotScalarError
    if not axes:
        return array[indices], []
    if any(getattr(index, "dtype", None) == np.bool_ for index in indices) or not array.size:
        raise NotScalarError

    # Indexing arrays of the same layout tells, for each element of the result, which row of
    # candidates it reads and which element of each variable index chooses among them.
    def at_origin(layout: Indices, replaced: dict[int, Indices]) -> Indices:
        fixed = [np.zeros(x.shape, int) if isinstance(x, Nodes) else x for x in indices]
        return layout[tuple(replaced.get(axis, x) for axis, x in enumerate(fixed))]

    table = np.moveaxis(array, axes, range(-len(axes), 0))
    table = table.reshape(-1, int(np.prod([array.shape[axis] for axis in axes])))
    kept = [1 if axis in axes else length for axis, length in enumerate(array.shape)]
    row = at_origin(np.arange(len(table)).reshape(kept), {})
    choice, inside = np.asarray(tape.zero), []
    for axis in axes:
        index, length = indices[axis].ids, tape.const(array.shape[axis])
        if not ((tape.low[index] >= 0) & (tape.high[index] < array.shape[axis])).all():
            above = tape.apply(Op.LE, tape.apply(Op.NEG, length), index)
            inside.append(tape.apply(Op.MIN, above, tape.apply(Op.LT, index, length)))
            from_end = tape.apply(Op.MUL, tape.apply(Op.LT, index, tape.zero), length)
            index = tape.apply(Op.ADD, index, from_end)
        along = [index.size if each == axis else 1 for each in range(array.ndim)]
        layout = np.broadcast_to(index.reshape(along), np.maximum(kept, along))
        spread = at_origin(layout, {axis: np.arange(index.size).reshape(index.shape)})
        if axis != axes[0]:
            spread = tape.apply(Op.ADD, tape.apply(Op.MUL, choice, length), spread)
        choice = spread
    if isinstance(source, Nodes):
        return _select(tape, table, row, choice), inside
    return tape.look_up(table, row, choice), inside


def _select(tape: Tape, table: NodeIds, row: Indices, choice: NodeIds) -> NodeIds:
    """The nodes ``table[row, choice]``, by a balanced tree of switches on ``choice``."""
    if row.size * table.shape[1] > MAX_NODES:
        raise NotScalarError
    candidates, width = table[row], 1
    while (count := candidates.shape[-1]) > 1:
        cuts = tape.const(width * np.arange(1, count, 2))
        before = tape.apply(Op.LT, np.asarray(choice)[..., None], cuts)
        left, right = candidates[..., 0 : count - 1 : 2], candidates[..., 1::2]
        pairs = tape.apply(Op.SWITCH, before, left, right)
        candidates = np.concatenate([pairs, candidates[..., count - count % 2 :]], axis=-1)
        width *= 2
    return candidates[..., 0]


def scatter(
    tape: Tape, target: NodeIds, new: NodeIds, indices: tuple[Any, ...], *, add: bool
) -> NodeIds:
    """Return ``target`` with ``new`` set at, or added to, constant ``indices``."""
    places = np.arange(target.size).reshape(target.shape)[indices]
    new, places = np.broadcast_to(new, places.shape).ravel(), np.ravel(places)
    result = target.flatten()
    if not add:
        result[places] = new
    while add and len(places):
        distinct, first = np.unique(places, return_index=True)
        result[distinct] = tape.apply(Op.ADD, result[distinct], new[first])
        places, new = np.delete(places, first), np.delete(new, first)
    return result.reshape(target.shape)
