"""One expression repeated over many rows of data, and stored once.

A *template* is the expression for one row, in which inputs with negative slots stand for that
row's numbers. The *plate* holds those numbers. A million rows then cost a few dozen nodes.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ppl_bayes.arrays import Floats, Indices, Mask, NodeIds
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program, add_logs
from ppl_bayes.graph.expressions.tape import Opaque, Tape

_LANES = 2**16  # rows times states in one pass


class Plate:
    """Columns of data with ``n_rows`` each. Column ``k`` is the input in slot ``-1 - k``."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.columns: list[Floats] = []

    def add(self, tape: Tape, column: Floats) -> NodeIds:
        """The node that stands for a column."""
        low, high = float(column.min()), float(column.max())
        if low == high:
            return tape.const(low)
        self.columns.append(column)
        return tape.inputs(np.array([-len(self.columns)]), low, high, np.isfinite(high - low))[0]

    def reduce(self, tape: Tape, op: Op, template: NodeIds) -> NodeIds:
        """For each element of a template, its sum, least or greatest value over the rows."""
        found = np.empty(template.shape, np.int32)
        for position, node in np.ndenumerate(template):
            arguments, varies = _arguments(Program(tape, node))
            if not varies:
                times = tape.const(self.n_rows if op == Op.ADD else 1)
                found[position] = tape.apply(Op.MUL, node, times)
                continue
            rows = RowProgram(tape.with_inputs(arguments), node, np.arange(len(arguments)), self)
            found[position] = tape.opaque(Opaque(_Reduction(rows, op), arguments, rows.cost), 1)[0]
        return found


class RowProgram:
    """Evaluates templates on every row, as a :class:`Program` would if they were written out."""

    def __init__(
        self, tape: Tape, templates: NodeIds, slots: Sequence[int] | Indices, plate: Plate
    ) -> None:
        own = [slot for slot in Program(tape, templates).slots.tolist() if slot < 0]
        self.template = Program(tape, templates, [*slots, *own])
        self._columns, self.n_rows = [plate.columns[-1 - slot] for slot in own], plate.n_rows
        self.cost = self.template.cost * plate.n_rows

    def parts(self, states: Floats) -> Iterator[Floats]:
        """For a few rows at a time, ``(rows, templates, lanes)``."""
        lanes = states.shape[1]
        step = max(1, _LANES // lanes)
        for start in range(0, self.n_rows, step):
            count = min(step, self.n_rows - start)
            inputs = np.empty((len(states) + len(self._columns), count, lanes))
            inputs[: len(states)] = states[:, None]
            for row, column in zip(inputs[len(states) :], self._columns):
                row[:] = column[start : start + count, None]
            outputs = self.template(inputs.reshape(len(inputs), count * lanes))
            yield outputs.reshape(-1, count, lanes).swapaxes(0, 1)

    def __call__(self, states: Floats) -> Floats:
        """From ``(slots, lanes)`` to ``(rows * templates, lanes)``."""
        return np.concatenate(list(self.parts(states))).reshape(-1, states.shape[1])


class _Reduction:
    def __init__(self, rows: RowProgram, op: Op) -> None:
        self.rows, self.op = rows, op

    def __call__(self, arguments: Floats) -> Floats:
        numpy = OPERATIONS[self.op].numpy
        combine = add_logs if self.op == Op.ADD else numpy.reduce  # type: ignore[attr-defined]
        return combine(np.array([combine(part) for part in self.rows.parts(arguments)]))


def _arguments(template: Program) -> tuple[NodeIds, bool]:
    """The last nodes that are the same in every row, and whether the output is not."""
    varies: Mask = np.zeros(len(template.nodes), bool)
    varies[template.inputs] = template.value[template.inputs] < 0
    feeds = np.zeros_like(varies)
    for step in template.steps:
        varies[step.out] = np.logical_or.reduce([varies[arg] for arg in step.args])
        for arg in step.args:
            feeds[arg[varies[step.out]]] = True
    shared = np.flatnonzero((feeds & ~varies)[: template.n_variable])
    return template.nodes[shared], bool(varies[template.outputs].any())
