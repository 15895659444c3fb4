"""A program as a list of instructions for :mod:`lane_loops`.

NumPy writes every node's lanes to memory, a level at a time. Here the nodes of one output follow
each other and share a few rows, which stay in the processor's cache.
"""

from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.graph.expressions import lane_loops
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program

_CACHED_VALUES = 2**15  # doubles, of the rows in use
_GRADIENT_LANES = 32  # at once, since a gradient keeps every row


class Instructions:
    """Computes some positions of a program from those ``given``, which start with its inputs."""

    def __init__(self, program: Program, outputs: Indices, given: Indices) -> None:
        self.n_outputs, size = len(outputs), len(program.nodes)
        self._constants, self._pool = program.value[program.n_variable :], program.pool
        is_variable = np.arange(size) < program.n_variable
        rows = np.where(
            is_variable,
            lane_loops.SCRATCH + np.arange(size),
            program.n_variable - 1 - np.arange(size),
        )
        code = np.zeros((size + len(outputs), 5), np.int32)
        code[:size, 1] = rows
        code[size:, :3] = np.column_stack(
            [np.full(len(outputs), lane_loops.OUTPUT), np.arange(len(outputs)), rows[outputs]]
        )
        first_output = np.append(np.full(size, len(outputs)), np.arange(len(outputs)))
        np.minimum.at(first_output, outputs, np.arange(len(outputs)))
        for step in (x for x in reversed(program.steps) if not x.opaque):
            code[step.out, 0] = step.op
            for place, arg in enumerate(step.args):
                code[step.out, 2 + place] = rows[arg]
                np.minimum.at(first_output, arg, first_output[step.out].copy())
        later = len(program.slots) + np.arange(len(given) - len(program.inputs))
        code[given, 0], code[given, 2] = Op.INPUT, np.append(program.input_rows, later)
        first_output[program.n_variable : size] = len(outputs)
        order = np.argsort(first_output, kind="stable")
        self._code = code[order[first_output[order] < len(outputs)]]
        self._n_rows = lane_loops.SCRATCH + program.n_variable

    @cached_property
    def _shared(self) -> tuple[Indices, int]:
        """The instructions with their rows shared, and how many rows that leaves."""
        code, last_use = self._code.copy(), np.full(self._n_rows, -1, np.int32)
        users, columns = np.nonzero((code[:, 2:] >= 0) & (code[:, :1] != Op.INPUT))
        np.maximum.at(last_use, code[users, 2 + columns], users.astype(np.int32))
        return code, lane_loops.share_rows(code, last_use, *np.zeros((2, self._n_rows), np.int32))

    def _run(self, states: Floats, result: Floats, *, summed: bool) -> Floats:
        code, n_rows = self._shared
        work = np.empty((n_rows, 16 * min(max(_CACHED_VALUES // (16 * n_rows), 2), 16)))
        states, lanes = np.array(states, float, order="C"), (0, states.shape[1])
        lane_loops.forwards(code, self._constants, self._pool, states, lanes, work, result, summed)
        return result

    def outputs(self, states: Floats) -> Floats:
        return self._run(states, np.empty((self.n_outputs, states.shape[1])), summed=False)

    def total(self, states: Floats, largest: float) -> Floats:
        return _total(self._run(states, np.zeros((3, states.shape[1])), summed=True), largest)

    def slopes(self, states: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The outputs' total, and the gradient of their weighted sum."""
        states, n_lanes, found = np.array(states, float, order="C"), states.shape[1], []
        work, adjoints = np.empty((2, self._n_rows, width := min(n_lanes, _GRADIENT_LANES)))
        code, constants, sums = self._code, self._constants, np.zeros((3, n_lanes))
        for start in range(0, n_lanes, width):
            lanes, adjoints[:] = (start, min(start + width, n_lanes)), 0
            lane_loops.forwards(code, constants, self._pool, states, lanes, work, sums, True)
            found.append(np.zeros((len(states), lanes[1] - start)))
            own = np.array(weights[:, start : start + width], float, order="C")
            lane_loops.backwards(code, constants, own, work, adjoints, found[-1])
        return _total(sums, np.inf), np.hstack(found)


def _total(sums: Floats, largest: float) -> Floats:
    total, gains, n_impossible = sums
    return np.where((n_impossible > 0) | (gains > largest), -np.inf, total)
