"""What an expression shows of a density's shape: its mixtures, its cycles, and where it is rough."""

from enum import IntEnum

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, rebuild
from ppl_bayes.graph.expressions.structure import all_degrees, scopes
from ppl_bayes.graph.expressions.tape import Tape

_STEPS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.MOD, Op.FLOORDIV)
_TURNING = (Op.ABS, Op.SQR, Op.POW, Op.SIN, Op.COS, Op.COSH)
_TESTS = (Op.LT, Op.LE, Op.SIGN)
_LOGIC = (Op.MIN, Op.MAX, Op.MUL, Op.NEG, Op.SUB, Op.NE, Op.EQ)  # what joins tests into one
_KINKS = (Op.MIN, Op.MAX, Op.ABS)
_MOST_LANDMARKS, _HALVINGS = 512, 60
_ROUNDS = (Op.SIN, Op.COS, Op.TAN)


class Roughness(IntEnum):
    SMOOTH = 0
    JUMPS = 1  # or kinks. Each runs across the whole space, so nodes fall on both sides of it
    WINDOWS = 2  # a test may hold only between two nodes


def widest_ends(warped: Mask) -> Floats:
    """``(coordinates, 2)``: as far as a density is looked at, short of over- and underflow."""
    return np.outer(np.where(warped, 20.0, 1e8), [-1, 1])


def roughness(program: Program, low: Floats, high: Floats, moving: Indices) -> Roughness:
    """Of a program's outputs in the ``moving`` slots, while all its slots range between these ends."""
    least, most = program.all_bounds(low[:, None], high[:, None])[..., 0]
    live = _live(program, least, most) & (all_degrees(program, moving) > 0)
    turns, is_test, is_total, is_share = np.zeros((4, len(program.nodes)), bool)
    found = Roughness.SMOOTH
    for step in program.steps:
        here, args = live[step.out], step.args
        may_turn = step.op in _TURNING and (step.op in _ROUNDS or ~(least[args[0]] >= 0))
        turns[step.out] = here & (np.any([turns[x] for x in args], axis=0) | may_turn)
        n_tests = np.sum([is_test[x] for x in args], axis=0)
        is_test[step.out] = here & ((step.op in _TESTS) | ((n_tests > 0) & (step.op in _LOGIC)))
        if step.op in _TESTS:
            window = turns[step.out]
        else:
            window = here & (n_tests > 1 if step.op in _LOGIC else step.op in _STEPS)
        if window.any():
            return Roughness.WINDOWS
        # A share's logarithm is capped at zero only to tell its range, and never reaches the cap.
        is_total[step.out] = step.op == Op.LOGADDEXP
        is_share[step.out] = step.op == Op.SUB and is_total[args[1]]
        if step.op in _KINKS:
            here = here & ~is_share[args[0]]
            here = here & ~_keeps_one_side(step.op, [(least[x], most[x]) for x in args])
        if here.any() and step.op in (*_TESTS, *_KINKS):
            found = Roughness.JUMPS
    return found


def _live(program: Program, least: Floats, most: Floats) -> Mask:
    """The positions that vary, and reach an output through others that do and branches that are taken."""
    varies, live = ~(least == most), np.zeros(len(least), bool)
    live[program.outputs] = varies[program.outputs]
    for step in reversed(program.steps):
        needed = [live[step.out]] * len(step.args)
        if step.op == Op.CHECK:  # a check of parameters only ever cuts the support
            needed[1] = np.zeros_like(needed[0])
        if step.op == Op.SWITCH:
            low, high = least[step.args[0]], most[step.args[0]]
            needed[1:] = (
                needed[0] & ~((low == 0) & (high == 0)),
                needed[0] & ~((low > 0) | (high < 0)),
            )
        for arg, chosen in zip(step.args, needed):
            live[arg[chosen]] = varies[arg[chosen]]
    return live


def _keeps_one_side(op: int, ends: list[tuple[Floats, Floats]]) -> Mask:
    (low, high), (other_low, other_high) = ends[0], (0, 0) if op == Op.ABS else ends[1]
    return (low >= other_high) | (high <= other_low)


def landmarks(tape: Tape, program: Program, moving: Indices, warped: Mask) -> list[Floats]:
    """For each moving slot, where some function of it alone meets the numbers that it is held against.

    A bump in t - c, say, stands among the values of t, however far the prior of c reaches.
    """
    nodes = program.nodes[np.isin(tape.op[program.nodes], (Op.SUB, Op.ADD))]
    is_first = tape.is_const(tape.a[nodes])
    numbers, others = np.where(
        is_first, [tape.a[nodes], tape.b[nodes]], [tape.b[nodes], tape.a[nodes]]
    )
    is_held = tape.is_const(numbers)
    places = (tape.value[numbers] * np.where(tape.op[nodes] == Op.SUB, 1, -1))[is_held]
    functions, which, counts = np.unique(others[is_held], return_inverse=True, return_counts=True)
    found, chosen = [np.zeros(0)] * len(moving), np.flatnonzero(counts > 1)
    chosen = chosen[np.argsort(-counts[chosen], kind="stable")[: 4 * len(moving)]]
    for number, scope in zip(chosen, scopes(Program(tape, functions[chosen]))):
        if len(scope) == 1 and len(axis := np.flatnonzero(moving == scope[0])):
            own = np.unique(places[which == number])
            own, function = (
                own[:: 1 + len(own) // _MOST_LANDMARKS],
                Program(tape, functions[number]),
            )
            low, high = np.outer(widest_ends(warped)[axis[0]], np.ones(len(own)))
            rises = np.diff(function(np.array([[low[0], high[0]]]))).item() > 0
            for _ in range(_HALVINGS):
                is_past = (function((middle := (low + high) / 2)[None])[0] > own) == rises
                low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
            is_met = np.abs(middle) < 0.999 * widest_ends(warped)[axis[0], 1]
            found[axis[0]] = np.append(found[axis[0]], middle[is_met])
    return found


def cycles(program: Program, low: Floats, high: Floats, moving: Indices) -> Floats:
    """For each moving slot, the most turns that any angle makes as it alone goes from one end to the other.

    An angle that is fastest in one part of the way counts as being that fast throughout.
    """
    angles = [step.args[0] for step in program.steps if step.op in _ROUNDS]
    found = np.zeros(len(moving))
    for place, slot in enumerate(moving if angles else ()):
        row = int(np.flatnonzero(program.slots == slot)[0])
        for others in (low, (low + high) / 2, high):
            states = np.repeat(others[:, None], 17, axis=1)
            states[row] = np.linspace(low[row], high[row], 17)
            with np.errstate(all="ignore"):
                steps = np.abs(np.diff(program.rows(program.run(states), np.concatenate(angles))))
            found[place] = max(
                found[place], 16 * np.fmax.reduce(steps, None, initial=0) / (2 * np.pi)
            )
    return found


def mixtures(program: Program) -> dict[int, list[int]]:
    """Each node that is the logarithm of a sum, with the nodes of the logarithms that it adds."""
    parts: dict[int, list[int]] = {}
    for step in program.steps:
        if step.op == Op.LOGADDEXP:
            nodes = [
                program.nodes[step.out].tolist(),
                *(program.nodes[x].tolist() for x in step.args),
            ]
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
