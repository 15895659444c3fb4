"""One expression repeated over many rows of data, and stored once.

A *template* is the expression for one row, in which inputs with negative slots stand for that
row's numbers. The *plate* holds those numbers. A million rows then cost a few dozen nodes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds
from ppl_bayes.graph.expressions.kernel import for_lanes
from ppl_bayes.graph.expressions.linear_forms import degrees_within, expand
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program, add_logs
from ppl_bayes.graph.expressions.squares import Squares, weighted
from ppl_bayes.graph.expressions.structure import summands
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
            if op == Op.ADD and (short := self._sum_of_squares(tape, node)) is not None:
                found[position] = short
                continue
            rows = RowProgram(tape.with_inputs(arguments), node, np.arange(len(arguments)), self)
            found[position] = tape.opaque(Opaque(_Reduction(rows, op), arguments, rows.cost), 1)[0]
        return found

    def _sum_of_squares(self, tape: Tape, template: NodeIds) -> NodeIds | None:
        """The sum over rows of a Gaussian log density, by the QR factorisation of :mod:`squares`."""
        terms = np.concatenate(summands(tape, np.array([template])))
        slots = Program(tape, terms).slots
        by_row, by_site = (
            degrees_within(tape, terms, slots[x]) > 0 for x in (slots < 0, slots >= 0)
        )
        cores, weights = weighted(tape, terms[by_row[terms] & by_site[terms]])
        if not len(cores) or (tape.op[cores] != Op.SQR).any() or (weights >= 0).any():
            return None
        numbers = self._values(tape, terms[~by_site[terms]]).sum()
        shared = tape.apply(Op.MUL, terms[by_site[terms] & ~by_row[terms]], tape.const(self.n_rows))
        found = [shared, tape.const([numbers])]
        for residual, weight in zip(tape.a[cores], weights):
            is_scaled = tape.op[residual] == Op.DIV and not by_row[tape.b[residual]]
            argument, divisor = (
                (tape.a[residual], tape.b[residual]) if is_scaled else (residual, tape.one)
            )
            parts = expand(tape, np.array([argument]), by_site, whole=~by_row)
            is_atom = by_site[parts.leaves]
            if (is_atom & by_row[parts.leaves]).any():
                return None
            columns = replace(parts, leaves=np.where(is_atom, tape.one, parts.leaves)).products(
                tape
            )
            upper = np.linalg.qr(self._values(tape, columns) * parts.scales, "r")
            products = tape.apply(
                Op.MUL, np.where(is_atom, parts.leaves, tape.one), tape.const(upper)
            )
            sums = tape.reduce(Op.ADD, products)
            found.append(Squares(np.full(len(sums), weight), sums, np.array(divisor)).terms(tape))
        return tape.reduce(Op.ADD, np.concatenate(found))

    def _values(self, tape: Tape, nodes: NodeIds) -> Floats:
        """Of nodes that use the data alone, ``(rows, nodes)``."""
        if not len(nodes):
            return np.zeros((self.n_rows, 0))
        return RowProgram(tape, nodes, [], self)(np.zeros((0, 1))).reshape(self.n_rows, -1)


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
        step, template = max(1, _LANES // lanes), for_lanes(self.template, lanes * self.n_rows)
        for start in range(0, self.n_rows, step):
            count = min(step, self.n_rows - start)
            inputs = np.empty((len(states) + len(self._columns), count, lanes))
            inputs[: len(states)] = states[:, None]
            for row, column in zip(inputs[len(states) :], self._columns):
                row[:] = column[start : start + count, None]
            outputs = template(inputs.reshape(len(inputs), count * lanes))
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
