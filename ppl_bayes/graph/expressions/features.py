"""What an expression shows of a density's shape: its mixtures, its cycles, and where it is rough."""

from enum import IntEnum

import numpy as np

from ppl_bayes.arrays import Floats, Mask, NodeIds
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, rebuild
from ppl_bayes.graph.expressions.tape import Tape

_STEPS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.MOD, Op.FLOORDIV)
_TURNING = (Op.ABS, Op.SQR, Op.POW, Op.SIN, Op.COS, Op.COSH)
_ROUNDS = (Op.SIN, Op.COS, Op.TAN)


class Roughness(IntEnum):
    SMOOTH = 0
    JUMPS = 1  # or kinks. Each runs across the whole space, so nodes fall on both sides of it
    WINDOWS = 2  # a test may hold only between two nodes


def widest_ends(warped: Mask) -> Floats:
    """``(coordinates, 2)``: as far as a density is looked at, short of over- and underflow."""
    return np.outer(np.where(warped, 20.0, 1e8), [-1, 1])


def roughness(program: Program, low: Floats, high: Floats) -> Roughness:
    """Of a program's outputs, while its slots range between these ends."""
    least, most = program.all_bounds(low[:, None], high[:, None])[..., 0]
    varies = ~(least == most)
    turns, is_test = np.zeros((2, len(program.nodes)), bool)
    found = Roughness.SMOOTH
    for step in program.steps:
        live, args = varies[step.out], step.args
        turns[step.out] = live & (np.any([turns[x] for x in args], axis=0) | (step.op in _TURNING))
        n_tests = np.sum([is_test[x] for x in args], axis=0)
        is_test[step.out] = live & ((step.op in (Op.LT, Op.LE, Op.SIGN)) | (n_tests > 0))
        is_test[step.out] &= step.op in (
            Op.LT,
            Op.LE,
            Op.SIGN,
            Op.MIN,
            Op.MAX,
            Op.MUL,
            Op.SUB,
            Op.NE,
            Op.EQ,
        )
        if step.op in (Op.LT, Op.LE, Op.SIGN):
            window = turns[step.out]
        elif step.op in (Op.MIN, Op.MAX, Op.MUL, Op.NE, Op.EQ, Op.SUB):
            window = live & (n_tests > 1) & (most[step.out] - least[step.out] <= 2)
        else:
            window = live & (step.op in _STEPS)
        if window.any():
            return Roughness.WINDOWS
        if step.op in (Op.MIN, Op.MAX, Op.ABS) or step.opaque:
            live = live & ~_keeps_one_side(step.op, [(least[x], most[x]) for x in args])
        if live.any() and step.op in (Op.LT, Op.LE, Op.SIGN, Op.MIN, Op.MAX, Op.ABS):
            found = Roughness.JUMPS
    return found


def _keeps_one_side(op: int, ends: list[tuple[Floats, Floats]]) -> Mask:
    (low, high), (other_low, other_high) = ends[0], (0, 0) if op == Op.ABS else ends[1]
    return (low >= other_high) | (high <= other_low)


def cycles(program: Program, low: Floats, high: Floats) -> Floats:
    """For each slot, the most turns that any angle makes as it alone goes from one end to the other.

    An angle that is fastest in one part of the way counts as being that fast throughout.
    """
    angles = [step.args[0] for step in program.steps if step.op in _ROUNDS]
    found = np.zeros(len(low))
    for slot in np.flatnonzero(high > low) if angles else ():
        for others in (low, (low + high) / 2, high):
            states = np.repeat(others[:, None], 17, axis=1)
            states[slot] = np.linspace(low[slot], high[slot], 17)
            with np.errstate(all="ignore"):
                steps = np.abs(np.diff(program.rows(program.run(states), np.concatenate(angles))))
            found[slot] = max(
                found[slot], 16 * np.fmax.reduce(steps, None, initial=0) / (2 * np.pi)
            )
    return found


def mixtures(program: Program) -> dict[int, list[int]]:
    """Each node that is the logarithm of a sum, with the nodes of the logarithms that it adds."""
    parts: dict[int, list[int]] = {}
    for step in program.steps:
        if step.op == Op.LOGADDEXP:
            nodes = (program.nodes[at].tolist() for at in (step.out, *step.args))
            for node, a, b in zip(*nodes):
                parts[node] = parts.get(a, [a]) + parts.get(b, [b])
    inner = {
        x
        for step in program.steps
        if step.op == Op.LOGADDEXP
        for arg in step.args
        for x in program.nodes[arg].tolist()
    }
    # The normaliser of a softmax or a simplex is subtracted, and is no mixture.
    inner.update(
        x
        for step in program.steps
        if step.op == Op.SUB
        for x in program.nodes[step.args[1]].tolist()
    )
    return {node: each for node, each in parts.items() if node not in inner}


def replace_nodes(tape: Tape, program: Program, old: NodeIds, new: NodeIds) -> NodeIds:
    """The program's outputs, rebuilt with other nodes in the place of some of its own."""
    order = np.argsort(program.nodes)
    return rebuild(tape, program, order[np.searchsorted(program.nodes[order], old)], new)
