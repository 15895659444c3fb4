"""Proves that a sum of terms is concave, so that the density which is its exponential has one peak.

Each node gets four facts, from those of its arguments: whether it is convex or concave in the moving
slots, and whether it is positive with a convex or a concave logarithm. A fact that is not proved is
False. A test counts as log-concave if it holds on a convex set.

Grant, Boyd and Ye (2006), "Disciplined convex programming"; Boyd and Vandenberghe (2004), "Convex
Optimization", sections 3.2 and 3.5.
"""

from collections.abc import Sequence

import numpy as np

from ppl_bayes.base.arrays import Indices, Mask
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, Step
from ppl_bayes.graph.expressions.structure import all_degrees


def are_concave(program: Program, moving: Sequence[int] | Indices) -> Mask:
    """For each output, whatever the values of the other slots."""
    is_fixed = all_degrees(program, moving) == 0
    # Convex and concave, each as a pair that reverses under a minus sign; then those of the logarithm.
    plain, logged = np.zeros((2, 2, len(program.nodes)), bool)
    plain[:, program.inputs] = True
    plain |= is_fixed
    logged |= is_fixed
    is_affine_sigmoid, is_never = np.zeros((2, len(program.nodes)), bool)
    is_above_zero = program.low > 0  # in exact arithmetic, where no exponential underflows
    for step in program.steps:
        own, of_log = np.array(_facts(program, step, plain, logged, is_fixed))
        if step.op in (Op.EXP, Op.MUL, Op.DIV):
            is_above_zero[step.out] |= step.op == Op.EXP or is_above_zero[list(step.args)].all(
                axis=0
            )
        if step.op == Op.EQ:  # as in a Poisson's test for a rate of zero
            args = np.array(step.args)
            is_never[step.out] = (is_above_zero[args] & (program.high[args[::-1]] <= 0)).any(axis=0)
        if step.op == Op.SWITCH:
            own |= plain[:, step.args[2]] & is_never[step.args[0]]
        if step.op == Op.SIGMOID:
            is_affine_sigmoid[step.out] = plain[:, step.args[0]].all(axis=0)
        if step.op == Op.SUB:  # an ordinal class: Pratt (1981), "Concavity of the log likelihood"
            of_log[1] |= is_affine_sigmoid[step.args[0]] & is_affine_sigmoid[step.args[1]]
        own[0] |= of_log[0] & (program.low[step.out] >= 0)
        of_log[1] |= own[1]  # where it is positive, which is a convex set
        plain[:, step.out] |= own
        logged[:, step.out] |= of_log
    return plain[1, program.outputs]


def _facts(
    program: Program, step: Step, plain: Mask, logged: Mask, is_fixed: Mask
) -> tuple[Mask, Mask]:
    """``(2, nodes)`` for a step's values, and the same for their logarithms."""
    first, last = step.args[0], step.args[-1]
    a, b, log_a, log_b = plain[:, first], plain[:, last], logged[:, first], logged[:, last]
    none, convex, concave = np.zeros(a.shape, bool), [[True], [False]], [[False], [True]]
    is_positive = (program.low[first] >= 0) & (program.low[last] >= 0)

    def scaled(facts: Mask, by: Indices) -> Mask:
        signed = facts & (program.low[by] >= 0) | facts[::-1] & (program.high[by] <= 0)
        return (signed | facts.all(axis=0)) & is_fixed[by]

    match step.op:
        case Op.ADD:
            return a & b, log_a & log_b & is_positive & convex
        case Op.SUB:
            return a & b[::-1], none
        case Op.NEG:
            return a[::-1], none
        case Op.MUL:
            return scaled(a, last) | scaled(b, first), log_a & log_b & is_positive
        case Op.DIV:
            return scaled(a, last), log_a & log_b[::-1] & is_positive
        case Op.SQR | Op.ABS:
            return (a.all(axis=0) | a & is_positive) & convex, log_a & is_positive
        case Op.SQRT:
            return a & concave, log_a & is_positive
        case Op.POW:
            return none, scaled(log_a, last) & (program.low[first] >= 0)
        case Op.EXP:
            return none, a
        case Op.LOG:
            return log_a, none
        case Op.LOG1P:
            return a & concave | log_a & is_positive & convex, none
        case Op.SOFTPLUS | Op.LOGADDEXP | Op.MAX:
            return a & b & convex, none
        case Op.MIN:
            return a & b & concave, log_a & log_b & is_positive & concave
        case Op.LOG1MEXP:
            return a[::-1] & concave, none
        case Op.SIGMOID:
            return none, a & concave
        case Op.ERFC:
            return none, a[::-1] & concave
        case Op.LT | Op.LE:
            is_above = is_fixed[first] & (program.low[first] >= 0) & log_b[1]
            return none, (a[0] & b[1] | is_above & (step.op == Op.LT)) & concave
        case Op.CHECK:
            return a & (is_fixed[last] | log_b & concave), none
        case Op.SWITCH:
            middle, is_cut = step.args[1], log_a & concave & (program.high[last] == -np.inf)
            either = plain[:, middle] & (b & is_fixed[first] | is_cut)
            return either, logged[:, middle] & log_b & is_fixed[first]
    return none, none
