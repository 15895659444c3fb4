"""Runs a program in compiled loops, where it is run often enough to repay loading them."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.graph.expressions.gradients import Gradient
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program, add_logs

if TYPE_CHECKING:
    from ppl_bayes.graph.expressions.instructions import Instructions

# In nodes times lanes. Loading numba takes as long as NumPy needs for five times that.
_WORTHWHILE = 2e7
_STEP_WORK = 1e5  # nodes that NumPy could do while it starts one step a hundred times
_MOST_OPAQUE = 4  # steps, each of which computes its arguments anew
_HELD_VALUES = 2**20  # doubles, of an opaque step's arguments

# From states and the outputs' weights to the outputs' total, and their weighted sum's gradient.
type Slopes = Callable[[Floats, Floats], tuple[Floats, Floats]]


def for_lanes(program: Program, n_lanes: float) -> Program:
    """The quicker way to run a program on about so many lanes in all."""
    is_worthwhile = program.n_variable * n_lanes + _STEP_WORK * len(program.steps) >= _WORTHWHILE
    return Kernel(program) if is_worthwhile and _can_compile(program) else program


def slopes_of(program: Program) -> Slopes:
    """For a program without black boxes."""
    if _can_compile(program):
        return _instructions(program, program.outputs, program.inputs).slopes
    gradient = Gradient(program)

    def slopes(states: Floats, weights: Floats) -> tuple[Floats, Floats]:
        values = program.run(states)
        return add_logs(program.rows(values, program.outputs)), gradient(values, weights)

    return slopes


def _can_compile(program: Program) -> bool:
    ops = [step.op for step in program.steps if not OPERATIONS[step.op].compiled]
    return set(ops) <= {Op.TABLE, Op.OPAQUE} and ops.count(Op.OPAQUE) <= _MOST_OPAQUE


def _instructions(program: Program, outputs: Indices, given: Indices) -> "Instructions":
    from ppl_bayes.graph.expressions.instructions import Instructions  # numba is slow to import

    return Instructions(program, outputs, given)


class Kernel(Program):
    """The same program. The results of its opaque steps are further inputs to what follows them."""

    def __init__(self, program: Program) -> None:
        vars(self).update(vars(program))
        self._opaque_steps = [(step, step.opaque) for step in self.steps if step.opaque]

    @cached_property
    def _stages(self) -> list["Instructions"]:
        given, stages = self.inputs, []
        for step, opaque in self._opaque_steps:
            stages.append(_instructions(self, opaque.arguments, given))
            given = np.append(given, np.arange(step.out.start, step.out.stop))
        return [*stages, _instructions(self, self.outputs, given)]

    def _in_chunks(self, states: Floats, *, summed: bool, largest: float = np.inf) -> Floats:
        *before, last = self._stages
        for stage, (step, opaque) in zip(before, self._opaque_steps):
            width, elements = (
                max(_HELD_VALUES // (stage.n_outputs + 1), 16),
                self.value[step.args[2]],
            )
            with np.errstate(all="ignore"):
                found = [
                    opaque.function(stage.outputs(states[:, start : start + width]))
                    for start in range(0, states.shape[1], width)
                ]
            rows = np.hstack(found)[elements.astype(int)] if found else np.zeros((len(elements), 0))
            states = np.vstack([states, rows])
        return last.total(states, largest)[None] if summed else last.outputs(states)
