"""Gradients of a program's outputs, by one pass backwards through its steps.

    adjoint(a) = sum over the nodes n that use a of  adjoint(n) * dn / da

Griewank and Walther (2008), "Evaluating Derivatives", chapter 3.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.graph.expressions.operations import DIFFERENCE, OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program


class Gradient:
    """Of a program without black boxes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._seeds = _Scatter(program.outputs, program.n_variable)
        self._inputs = _Scatter(program.input_rows, len(program.slots))
        self._steps = [
            (step, {k: _Scatter(arg, program.n_variable) for k, arg in enumerate(step.args)
                    if step.constants[k] is None})
            for step in reversed(program.steps)
            if step.op != Op.TABLE
        ]  # fmt: skip

    @np.errstate(all="ignore")
    def __call__(self, values: Floats, weights: Floats) -> Floats:
        """Of the outputs' weighted sum, ``(slots, lanes)``. ``values`` are those of ``Program.run``."""
        program, adjoints = self._program, np.zeros_like(values)
        self._seeds.add(adjoints, weights)
        for step, scatters in self._steps:
            if not (own := adjoints[step.out]).any():
                continue
            slopes = OPERATIONS[step.op].slopes
            for place, scatter in scatters.items():
                slope = slopes[place] if slopes else partial(_difference, step.op, place)
                if not callable(slope):
                    if slope:
                        scatter.add(adjoints, own if slope == 1 else slope * own)
                    continue
                part = own * slope(values[step.out], *step.operands(values))
                if np.isnan(part).any():  # in a branch that is not taken
                    part = np.where(own == 0, 0, part)
                scatter.add(adjoints, part)
        found = np.zeros((len(program.slots), values.shape[1]), values.dtype)
        self._inputs.add(found, adjoints[program.inputs])
        return found


def _difference(op: int, place: int, _: Floats, *operands: Floats) -> Floats:
    """The slope along one argument, for an operation whose record has none."""
    args, function = [np.asarray(each, float) for each in operands], OPERATIONS[op].numpy
    step = DIFFERENCE * (np.abs(args[place]) + DIFFERENCE)
    up, down = (function(*args[:place], args[place] + x, *args[place + 1 :]) for x in (step, -step))
    return np.subtract(up, down, dtype=float) / (2 * step)


class _Scatter:
    """Adds rows to the positions that they belong to, which may repeat or be those of constants."""

    def __init__(self, positions: Indices, n_variable: int) -> None:
        kept = np.flatnonzero(positions < n_variable)
        targets, rows = np.unique(positions[kept], return_inverse=True)
        self._adder = None
        if len(targets) == len(positions):
            targets = positions
        else:
            shape = len(targets), len(positions)
            self._adder = csr_array((np.ones(len(kept), np.float32), (rows, kept)), shape)
        is_run = len(targets) and (np.diff(targets) == 1).all()  # which is added to in place
        self._targets = slice(targets[0], targets[-1] + 1) if is_run else targets

    def add(self, adjoints: Floats, rows: Floats) -> None:
        adjoints[self._targets] += rows if self._adder is None else self._adder @ rows
