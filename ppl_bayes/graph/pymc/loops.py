"""Writes a short ``scan`` out on the tape, step by step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from ppl_bayes.base.arrays import NodeIds
from ppl_bayes.graph.expressions.indexing import Nodes, as_nodes
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape

MAX_OPERATIONS = 4000  # of all the steps. Each takes about a millisecond to read and to rewrite

type Trace = Callable[[Sequence[Variable], dict[Variable, Any]], list[Any]]


def unrolled(tape: Tape, node: Apply, values: list[Any], trace: Trace) -> list[NodeIds]:
    """Each output of a loop that has a fixed length, and carries only doubles from step to step."""
    op, info = node.op, node.op.info
    if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot or isinstance(values[0], Nodes):
        raise NotScalarError
    n_steps, taps = int(values[0]), [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    changing = set(op.inner_inputs[: len(op.inner_inputs) - info.n_non_seqs])
    n_operations = 0
    for each in toposort(op.inner_outputs):
        if not changing.isdisjoint(each.inputs):
            changing.update(each.outputs)
            n_operations += isinstance(each.op, Elemwise)
    buffers = [as_nodes(tape, x) for x in (*op.outer_mitsot(values), *op.outer_sitsot(values))]
    lengths = [len(x) + min(own) for x, own in zip(buffers, taps)] + op.outer_nitsot(values)
    if (
        not 0 < n_steps * max(n_operations, 1) <= MAX_OPERATIONS
        or any(x.dtype != "float64" for x in node.outputs[: len(taps)])
        or any(isinstance(x, Nodes) or x != n_steps for x in lengths)
    ):
        raise NotScalarError
    # A state's history starts with its first values, and the other outputs' with nothing.
    histories = [list(x[: -min(own)]) for x, own in zip(buffers, taps)]
    histories += [[] for _ in range(info.n_nit_sot)]
    known = dict(zip(op.inner_non_seqs(op.inner_inputs), op.outer_non_seqs(values)))
    for step in range(n_steps):
        inputs = [_element(x, step) for x in op.outer_seqs(values)]
        inputs += [Nodes(history[tap]) for history, own in zip(histories, taps) for tap in own]
        known = {x: value for x, value in known.items() if x not in changing}
        known.update(zip(op.inner_inputs, inputs))
        for history, value in zip(histories, trace(op.inner_outputs, known)):
            history.append(as_nodes(tape, value))
    return [np.stack(history) for history in histories]


def _element(sequence: Any, step: int) -> Any:
    return Nodes(sequence.ids[step]) if isinstance(sequence, Nodes) else sequence[step, ...]
