"""The range check: looks between the points where a program was evaluated, for what they missed."""

import numpy as np

from ppl_bayes.base.arrays import Floats
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program, Step

_FEW_SAMPLES = 12
_CACHED_VALUES = 2**19  # doubles that one pass should keep within the processor's cache
_MAY_HIDE = (
    Op.SQR,
    Op.ABS,
    Op.POW,
    Op.SIN,
    Op.COS,
    Op.MOD,
    Op.EQ,
    Op.NE,
    Op.MIN,
    Op.MAX,
    Op.SWITCH,
)


def check_ranges(program: Program, states: Floats) -> tuple[Floats, Floats, Floats]:
    """Evaluate on samples of boxes, ``(slots, boxes, samples)``, and look between the samples.

    Returns the outputs, and the least and greatest values that each may take in each box.
    Sums and products are trusted to stay within their sampled range, since plain intervals
    overstate whatever cancels. A square whose argument changes sign, or a condition that no
    sample met, is not: what it may hide is carried to the outputs.
    """
    with np.errstate(all="ignore"):
        _, n_boxes, n_samples = states.shape
        outputs = np.empty((len(program.outputs), n_boxes, n_samples))
        seen = np.empty((2, len(program.nodes), n_boxes))
        seen[:, program.n_variable :] = program.value[program.n_variable :, None]
        width = 1 + _CACHED_VALUES // (program.cost * n_samples)
        for start in range(0, n_boxes, width):
            some = states[:, (boxes := slice(start, start + width))]
            values = program.run(some.reshape(len(some), -1))
            outputs[:, boxes] = program.rows(values, program.outputs).reshape(-1, *some.shape[1:])
            seen[:, : program.n_variable, boxes] = extremes(values.reshape(-1, *some.shape[1:]))
        ends = seen.copy()
        for step in program.steps:
            if not (step.opaque or step.op == Op.TABLE):
                _widen(program, step, seen, ends)
    return outputs, ends[0, program.outputs], ends[1, program.outputs]


def extremes(values: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest along the last axis. NumPy is slow to reduce a short one."""
    if values.shape[-1] > _FEW_SAMPLES:
        return np.fmin.reduce(values, -1), np.fmax.reduce(values, -1)
    samples = np.moveaxis(values, -1, 0).copy()
    return np.fmin.reduce(samples), np.fmax.reduce(samples)


def _widen(program: Program, step: Step, seen: Floats, ends: Floats) -> None:
    """Extend a step's ``ends`` beyond what was ``seen``, by what it or its arguments may hide."""
    hides = step.op in _MAY_HIDE
    if step.op == Op.MUL:
        hides = any(
            (program.low[arg] == 0).all() and (program.high[arg] == 1).all() for arg in step.args
        )
    if not hides and not any(
        ((ends[0, arg] < seen[0, arg]) | (ends[1, arg] > seen[1, arg])).any() for arg in step.args
    ):
        return
    wide = np.array(OPERATIONS[step.op].bounds(*((ends[0, a], ends[1, a]) for a in step.args)))
    if not hides:
        usual = np.array(OPERATIONS[step.op].bounds(*((seen[0, a], seen[1, a]) for a in step.args)))
        shifted = np.where(np.isfinite(usual), seen[:, step.out] + (wide - usual), wide)
        wide = np.where(wide == usual, seen[:, step.out], shifted)
    ends[0, step.out] = np.fmin(wide[0], seen[0, step.out])
    ends[1, step.out] = np.fmax(wide[1], seen[1, step.out])
