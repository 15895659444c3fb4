"""The part of a tape that some outputs need, scheduled so that NumPy runs it on many states."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, NodeIds
from ppl_bayes.graph.expressions import ranges
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op, look_up
from ppl_bayes.graph.expressions.tape import Opaque, Tape

_CACHED_VALUES = 2**19  # doubles that one pass should keep within the processor's cache
_LARGEST_TERM = 1e14  # of a log density, whose last digit is then .02
_STEP_VALUES = 2**14  # doubles in one step, beside which the call to NumPy costs little
_MAX_VALUES = 2**25  # doubles that one pass may hold at all


@dataclass(frozen=True)
class Step:
    """One operation on a run of nodes, by their positions in the program."""

    op: int
    out: slice
    args: tuple[Indices, ...]
    constants: tuple[Floats | None, ...]  # a column, where the argument is constant
    opaque: Opaque | None = None

    @cached_property
    def _places(self) -> list[Indices | slice]:
        return [_as_view(arg) for arg in self.args]

    def operands(self, values: Floats) -> list[Floats]:
        """From the values of ``Program.run``. They broadcast against each other."""
        return [values[a] if c is None else c for a, c in zip(self._places, self.constants)]


def _as_view(positions: Indices) -> Indices | slice:
    """Evenly spaced rows, or one row for all, are read in place and not copied."""
    first, last = int(positions[0]), int(positions[-1])
    if len(positions) == 1:
        return slice(first, first + 1)
    stride = int(positions[1]) - first
    if (
        stride < 0
        or last != first + stride * (len(positions) - 1)
        or (np.diff(positions) != stride).any()
    ):
        return positions
    return slice(first, last + 1, stride or 1)


class Program:
    """Evaluates ``outputs`` from the inputs in ``slots``, by default those that they depend on.

    Positions run over inputs first, then computed nodes by level, then constants.
    """

    precision: type[np.floating] = np.float64

    def __init__(
        self, tape: Tape, outputs: ArrayLike, slots: Sequence[int] | Indices | None = None
    ):
        wanted = np.ravel(outputs).astype(np.int32)
        cone = _cone(tape, wanted)
        ops = tape.op[cone]
        # Nodes of one level and kind form a step: same operation, same places held by constants.
        keys = ops.astype(np.int16)
        for column in (tape.a, tape.b, tape.c):
            keys = 2 * keys + tape.is_const(column[cone])
        keys = np.where(ops == Op.CONST, 1 << 62, tape.level[cone].astype(np.int64) << 36 | keys)
        keys[ops == Op.OPAQUE] += tape.value[tape.b[cone[ops == Op.OPAQUE]]].astype(int) << 12
        order = np.argsort(keys, kind="stable")
        self.nodes = nodes = cone[order]
        position = np.empty(tape.size, np.intp)  # only the cone's part is ever touched
        position[nodes], locate = np.arange(len(cone)), position.take
        self.outputs, self.pool = locate(wanted), tape.pool
        self.value, self.low, self.high = tape.value[nodes], tape.low[nodes], tape.high[nodes]
        self.n_variable = int((ops != Op.CONST).sum())
        self.inputs = np.flatnonzero(ops[order] == Op.INPUT)
        used = self.value[self.inputs].astype(int)
        self.slots = np.unique(used) if slots is None else np.asarray(slots, int)
        by_slot = np.argsort(self.slots)
        self.input_rows = by_slot[np.searchsorted(self.slots[by_slot], used)]
        edges = np.flatnonzero(np.diff(keys[order[: self.n_variable]], prepend=-1, append=-1))
        columns = [locate(column[nodes[: self.n_variable]]) for column in (tape.a, tape.b, tape.c)]
        self.steps: list[Step] = []
        for start, stop in zip(edges[:-1].tolist(), edges[1:].tolist()):
            op = int(tape.op[nodes[start]])
            if op == Op.INPUT:
                continue
            args = tuple(column[start:stop] for column in columns[: OPERATIONS[op].arity])
            constants = tuple(
                self.value[arg, None] if arg[0] >= self.n_variable else None for arg in args
            )
            opaque = None
            if op == Op.OPAQUE:
                record = tape.opaques[int(self.value[args[1][0]])]
                opaque = replace(record, arguments=locate(record.arguments))
            self.steps.append(Step(op, slice(start, stop), args, constants, opaque))

    @cached_property
    def cost(self) -> int:
        """Roughly the number of scalar operations for one state."""
        return 1 + self.n_variable + sum(step.opaque.cost for step in self.steps if step.opaque)

    def __call__(self, states: Floats) -> Floats:
        """From ``(slots, lanes)`` to ``(outputs, lanes)``."""
        return self._in_chunks(states, summed=False)

    def total(self, states: Floats) -> LogValues:
        """Add the outputs as log densities: minus infinity outweighs an undefined value."""
        return self._in_chunks(states, summed=True)[0]

    def bounds(self, low: Floats, high: Floats) -> ranges.Range:
        """Bound the outputs over boxes of inputs, both ``(slots, lanes)``."""
        lanes = low.shape[1]
        result = np.empty((2, len(self.outputs), lanes))
        width = max(8, _CACHED_VALUES // len(self.nodes))
        for start in range(0, lanes, width):
            part = slice(start, start + width)
            result[:, :, part] = self.all_bounds(low[:, part], high[:, part])[:, self.outputs]
        return result[0], result[1]

    def resolved_total(self, states: Floats) -> LogValues:
        """The total, or minus infinity where huge terms cancel and leave only their rounding.

        Far from all mass, that noise can stand higher than any true peak.
        """
        return self._in_chunks(states, summed=True, largest=_LARGEST_TERM)[0]

    def _in_chunks(self, states: Floats, *, summed: bool, largest: float = np.inf) -> Floats:
        lanes = states.shape[1]
        result = np.empty((1 if summed else len(self.outputs), lanes))
        worthwhile = min(8, _STEP_VALUES / (self.n_variable + 1)) * len(self.steps)
        least = min(max(32, int(worthwhile)), _MAX_VALUES // (self.n_variable + 1) + 1)
        width = max(least, _CACHED_VALUES // (self.n_variable + 1))
        with np.errstate(all="ignore"):
            for start in range(0, lanes, width):
                outputs = self.rows(self.run(states[:, start : start + width]), self.outputs)
                result[:, start : start + width] = add_logs(outputs) if summed else outputs
                if largest < np.inf and not outputs.max(initial=0) <= largest:
                    result[:, start : start + width][:, (outputs > largest).any(axis=0)] = -np.inf
        return result

    def rows(self, values: Floats, positions: Indices) -> Floats:
        """Some positions of the result of ``run``, constants included."""
        variable = positions < self.n_variable
        if variable.all():
            return values[positions]
        rows = np.repeat(self.value[positions, None], values.shape[1], axis=1)
        rows[variable] = values[positions[variable]]
        return rows

    def single(self) -> "Program":
        """A copy whose ``run`` has single precision."""
        other = copy(self)
        other.precision, other.steps = np.float32, []
        for step in self.steps:
            constants = tuple(x if x is None else x.astype(np.float32) for x in step.constants)
            other.steps.append(step if step.op == Op.TABLE else replace(step, constants=constants))
        return other

    def run(self, states: Floats) -> Floats:
        """The value of every node that is not a constant."""
        values: Array = np.empty((self.n_variable, states.shape[1]), self.precision)
        values[self.inputs] = states[self.input_rows]
        for step in self.steps:
            if step.opaque:
                result = step.opaque.function(self.rows(values, step.opaque.arguments))
                values[step.out] = result[self.value[step.args[2]].astype(int)]
                continue
            args = step.operands(values)
            if step.op == Op.TABLE:
                values[step.out] = look_up(self.pool, *args)
            elif isinstance(function := OPERATIONS[step.op].numpy, np.ufunc):
                function(*args, out=values[step.out])
            else:
                values[step.out] = function(*args)
        return values

    @np.errstate(all="ignore")
    def all_bounds(self, low: Floats, high: Floats) -> Floats:
        """The ends of every position, ``(2, positions, lanes)``."""
        ends = np.empty((2, len(self.nodes), low.shape[1]))
        ends[:, self.n_variable :] = self.value[self.n_variable :, None]
        ends[:, self.inputs] = low[self.input_rows], high[self.input_rows]
        for step in self.steps:
            args = [(ends[0, arg], ends[1, arg]) for arg in step.args]
            if step.op == Op.TABLE:
                known = args[0][0] == args[0][1]
                value = look_up(self.pool, *(arg[0] for arg in args))
                for end, widest in zip(ends, (self.low, self.high)):
                    end[step.out] = np.where(known, value, widest[step.out, None])
            elif step.opaque:
                ends[:, step.out] = np.nan
            else:
                ends[0, step.out], ends[1, step.out] = OPERATIONS[step.op].bounds(*args)
        return ends


def add_logs(terms: LogValues) -> LogValues:
    """Sum along the first axis, where an impossible term makes the whole impossible."""
    with np.errstate(invalid="ignore"):
        total = terms.sum(axis=0)
    if np.isnan(total).any():
        total = np.where((terms == -np.inf).any(axis=0), -np.inf, total)
    return total


def substitute(
    tape: Tape, outputs: NodeIds, slots: Sequence[int] | Indices, nodes: NodeIds
) -> NodeIds:
    """Rebuild ``outputs`` with the inputs in ``slots`` replaced by ``nodes``.

    If ``nodes`` is ``(slots, cases)``, the result has a last axis for the cases.
    """
    program = Program(tape, outputs)
    place_of = {slot: place for place, slot in enumerate(np.asarray(slots).tolist())}
    places = np.array(
        [place_of.get(slot, -1) for slot in program.value[program.inputs].tolist()], int
    )
    rebuilt = rebuild(tape, program, program.inputs[places >= 0], nodes[places[places >= 0]])
    return rebuilt.reshape(outputs.shape + nodes.shape[1:])


def rebuild(tape: Tape, program: Program, positions: Indices, nodes: NodeIds) -> NodeIds:
    """A program's outputs with ``nodes``, which may have an axis of cases, at some positions."""
    rebuilt = np.repeat(program.nodes[:, None], math.prod(nodes.shape[1:]), axis=1)
    rebuilt[positions] = nodes.reshape(len(nodes), rebuilt.shape[1])
    is_given, changed = np.zeros((2, len(rebuilt)), bool)
    is_given[positions] = changed[positions] = True
    for step in program.steps:
        touched = np.logical_or.reduce([changed[arg] for arg in step.args]) & ~is_given[step.out]
        if not touched.any():
            continue
        places = step.out.start + np.flatnonzero(touched)
        changed[places] = True
        if step.opaque:
            elements = program.value[step.args[2][touched]].astype(int)
            for case, arguments in enumerate(rebuilt[step.opaque.arguments].T):
                record = replace(step.opaque, arguments=arguments)
                rebuilt[places, case] = tape.opaque(record, elements.max() + 1)[elements]
        else:
            rebuilt[places] = tape.apply(step.op, *(rebuilt[arg[touched]] for arg in step.args))
    return rebuilt[program.outputs].reshape(len(program.outputs), *nodes.shape[1:])


def _cone(tape: Tape, outputs: NodeIds) -> NodeIds:
    """The outputs and every node that they depend on, in order."""
    seen = np.zeros(tape.size, bool)
    frontier = _distinct(np.append(outputs, tape.zero))
    found = []
    while len(frontier):
        seen[frontier] = True
        found.append(frontier)
        args = np.concatenate([tape.a[frontier], tape.b[frontier], tape.c[frontier]])
        frontier = _distinct(args[~seen[args]])
    return np.sort(np.concatenate(found))


def _distinct(nodes: NodeIds) -> NodeIds:
    """``np.unique`` hashes them, which takes ten times as long."""
    nodes = np.sort(nodes)
    return np.append(nodes[:1], nodes[1:][nodes[1:] != nodes[:-1]])
