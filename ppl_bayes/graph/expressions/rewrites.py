"""Simplifications applied as nodes are made: identities, and forms that neither under- nor overflow.

PyMC leaves ``log(sigmoid(x))`` and its kin to PyTensor's compiler. The tape compiles nothing, so it
stabilises them itself.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds
from ppl_bayes.graph.expressions.operations import Op


class Tape(Protocol):
    """What the rules need of the tape, which calls them."""

    op: Indices
    a: NodeIds
    b: NodeIds
    c: NodeIds
    level: Indices
    value: Floats
    low: Floats
    high: Floats
    finite: Mask
    exponential: Mask
    log: NodeIds

    def apply(self, op: int, *args: ArrayLike) -> NodeIds: ...

    def const(self, values: ArrayLike) -> NodeIds: ...

    def is_const(self, nodes: NodeIds, equal_to: float | None = None) -> Mask: ...

    def remember_logs(self, nodes: NodeIds, logs: NodeIds) -> None: ...


# Which of the pending nodes a rule fits, and how to build their replacements from that mask.
type Rewrite = tuple[Mask, Callable[[Mask], NodeIds]]


def simplify(tape: Tape, op: int, args: list[NodeIds], result: NodeIds) -> None:
    """Fill each negative place of ``result`` that some rule can fill."""
    for rules in (_identities, _stable_forms, _through_choices):
        for fits, build in rules(tape, op, *args):
            if (chosen := fits & (result < 0)).any():
                result[chosen] = build(chosen)


def is_exponential(tape: Tape, op: int, args: list[NodeIds]) -> Mask | bool:
    """Whether new nodes are sums and products of exponentials and other positive values."""
    if op in (Op.EXP, Op.SIGMOID):
        return True
    if op not in (Op.ADD, Op.MUL, Op.DIV, Op.SQR, Op.SQRT, Op.SWITCH):
        return False
    parts = np.array(args[1:] if op == Op.SWITCH else args)
    return tape.exponential[parts].any(axis=0) & (tape.low[parts] >= 0).all(axis=0)


def _is_number(tape: Tape, nodes: NodeIds) -> Mask:
    """Whether the nodes are surely not NaN."""
    return tape.finite[nodes] | (tape.is_const(nodes) & ~np.isnan(tape.value[nodes]))


def _identities(tape: Tape, op: int, a: NodeIds, *others: NodeIds) -> Iterator[Rewrite]:
    b = others[0] if others else a
    match op:
        case Op.ADD | Op.MUL:
            neutral = float(op == Op.MUL)
            yield tape.is_const(a, neutral), lambda m: b[m]
            yield tape.is_const(b, neutral), lambda m: a[m]
            if op == Op.MUL:
                yield a == b, lambda m: tape.apply(Op.SQR, a[m])
                yield tape.is_const(a, -1), lambda m: tape.apply(Op.NEG, b[m])
                yield tape.is_const(b, -1), lambda m: tape.apply(Op.NEG, a[m])
        case Op.SUB:
            yield tape.is_const(b, 0), lambda m: a[m]
        case Op.DIV:
            yield tape.is_const(b, 1), lambda m: a[m]
            inverse = tape.is_const(a, 1) & (tape.op[b] == Op.DIV) & tape.is_const(tape.a[b], 1)
            yield inverse, lambda m: tape.b[b[m]]
        case Op.POW:
            yield tape.is_const(b, 1), lambda m: a[m]
            yield tape.is_const(b, 2), lambda m: tape.apply(Op.SQR, a[m])
        case Op.MAX | Op.MIN:
            larger, smaller = (a, b) if op == Op.MAX else (b, a)
            numbers = _is_number(tape, a) & _is_number(tape, b)
            yield (a == b) | (numbers & (tape.low[a] >= tape.high[b])), lambda m: larger[m]
            yield numbers & (tape.low[b] >= tape.high[a]), lambda m: smaller[m]
        case Op.LOGADDEXP:
            yield tape.is_const(a, -np.inf), lambda m: b[m]
            yield tape.is_const(b, -np.inf), lambda m: a[m]
        case Op.ABS:
            yield tape.low[a] >= 0, lambda m: a[m]
        case Op.NEG:
            yield tape.op[a] == Op.NEG, lambda m: tape.a[a[m]]
        case Op.SWITCH:
            yield (tape.low[a] > 0) | (tape.high[a] < 0) | (b == others[1]), lambda m: b[m]
            yield tape.is_const(a, 0), lambda m: others[1][m]
        case Op.CHECK:
            yield tape.is_const(b, 1), lambda m: a[m]


def _stable_forms(tape: Tape, op: int, a: NodeIds, *others: NodeIds) -> Iterator[Rewrite]:
    def complement(sigmoid: NodeIds) -> NodeIds:
        return tape.apply(Op.SIGMOID, tape.apply(Op.NEG, tape.a[sigmoid]))

    b = others[0] if others else a
    match op:
        case Op.LOG:
            yield tape.exponential[a], lambda m: _log_inside(tape, a[m])
            from_one = (tape.op[a] == Op.SUB) & tape.is_const(tape.a[a], 1)
            yield from_one, lambda m: tape.apply(Op.LOG1P, tape.apply(Op.NEG, tape.b[a[m]]))
        case Op.LOG1P:
            inner, negated = tape.a[a], tape.op[a] == Op.NEG
            kind = np.where(negated, tape.op[inner], Op.CONST)
            yield tape.op[a] == Op.EXP, lambda m: tape.apply(Op.SOFTPLUS, inner[m])
            from_one = (kind == Op.SUB) & tape.is_const(tape.a[inner], 1)
            yield (
                from_one & (tape.low[tape.b[inner]] >= 0),
                lambda m: tape.apply(Op.LOG, tape.b[inner[m]]),
            )
            yield tape.op[a] == Op.EXPM1, lambda m: inner[m]
            yield (
                negated & ((kind == Op.SIGMOID) | _is_normal_cdf(tape, inner)),
                lambda m: tape.apply(Op.LOG, tape.apply(Op.SUB, tape.const(1), inner[m])),
            )
            yield kind == Op.EXP, lambda m: tape.apply(Op.LOG1MEXP, tape.a[inner[m]])
        case Op.SUB:
            from_one, left, right = tape.is_const(a, 1), tape.a[b], tape.b[b]
            yield from_one & (tape.op[b] == Op.SIGMOID), lambda m: complement(b[m])
            twice = (tape.op[b] == Op.SUB) & tape.is_const(left, 1) & tape.exponential[right]
            yield from_one & twice, lambda m: right[m]
            yield from_one & _is_normal_cdf(tape, b), lambda m: _other_tail(tape, b[m])
        case Op.MUL:  # exp(x) / (1 + exp(x)), once PyMC has made the division a product
            odds, miss = np.where(tape.op[a] == Op.EXP, [a, b], [b, a])
            fits = (tape.op[odds] == Op.EXP) & (tape.op[miss] == Op.SIGMOID)
            fits &= tape.op[tape.a[miss]] == Op.NEG
            fits[fits] = are_equal(tape, tape.a[odds[fits]], tape.a[tape.a[miss[fits]]])
            yield fits, lambda m: tape.apply(Op.SIGMOID, tape.a[odds[m]])
        case Op.DIV:
            left, right = tape.a[b], tape.b[b]
            power = np.where(tape.is_const(left, 1), right, left)
            odds = (tape.op[b] == Op.ADD) & (tape.op[power] == Op.EXP)
            odds &= tape.is_const(left, 1) | tape.is_const(right, 1)
            yield odds & tape.is_const(a, 1), lambda m: complement(power[m])
            yield (
                odds & are_equal(tape, a, power),
                lambda m: tape.apply(Op.SIGMOID, tape.a[power[m]]),
            )
            may_overflow = (
                tape.exponential[a] & tape.exponential[b] & (tape.high[b] - tape.low[b] > 0)
            )
            may_overflow &= np.isinf(tape.high[a] + tape.high[b]) | (tape.low[b] < 1e-300)
            yield (
                may_overflow,
                lambda m: tape.apply(
                    Op.EXP, tape.apply(Op.SUB, _log_inside(tape, a[m]), _log_inside(tape, b[m]))
                ),
            )


def are_equal(tape: Tape, a: NodeIds, b: NodeIds, depth: int = 60) -> Mask:
    """Whether two nodes are one expression, which may have been written twice."""
    same = (a == b) | (tape.is_const(a) & tape.is_const(b) & (tape.value[a] == tape.value[b]))
    alike = (
        ~same & (tape.op[a] == tape.op[b]) & (tape.level[a] > 1) & (tape.level[a] == tape.level[b])
    )
    if depth and alike.any():
        left, right = (
            np.array([tape.a[x], tape.b[x], tape.c[x]], int) for x in (a[alike], b[alike])
        )
        pairs, which = np.unique(left << 32 | right, return_inverse=True)
        same[alike] = are_equal(tape, pairs >> 32, pairs & 0xFFFFFFFF, depth - 1)[which].all(axis=0)
    return same


def _is_normal_cdf(tape: Tape, nodes: NodeIds) -> Mask:
    """Whether they are ``erfc(x) / 2``, as PyMC writes the probit link."""
    a, b = tape.a[nodes], tape.b[nodes]
    half = (tape.is_const(a, 0.5) & (tape.op[b] == Op.ERFC)) | (
        tape.is_const(b, 0.5) & (tape.op[a] == Op.ERFC)
    )
    return half & (tape.op[nodes] == Op.MUL)


def _other_tail(tape: Tape, nodes: NodeIds) -> NodeIds:
    erfc = np.where(tape.is_const(tape.a[nodes]), tape.b[nodes], tape.a[nodes])
    return tape.apply(
        Op.MUL, tape.apply(Op.ERFC, tape.apply(Op.NEG, tape.a[erfc])), tape.const(0.5)
    )


def _log_inside(tape: Tape, nodes: NodeIds) -> NodeIds:
    """The logarithms of such nodes, with no exponential formed on the way."""

    def log(args: NodeIds) -> NodeIds:
        return tape.apply(Op.LOG, args)

    for op in np.unique(tape.op[nodes]):
        group = nodes[(tape.op[nodes] == op) & (tape.log[nodes] == 0)]
        a, b, c = tape.a[group], tape.b[group], tape.c[group]
        if op == Op.EXP:
            result = a
        elif op == Op.SIGMOID:
            result = tape.apply(Op.NEG, tape.apply(Op.SOFTPLUS, tape.apply(Op.NEG, a)))
        elif op in (Op.SQR, Op.SQRT):
            result = tape.apply(Op.MUL, log(a), tape.const(2 if op == Op.SQR else 0.5))
        elif op == Op.SWITCH:
            result = tape.apply(op, a, log(b), log(c))
        else:
            in_logs = {Op.ADD: Op.LOGADDEXP, Op.MUL: Op.ADD, Op.DIV: Op.SUB}[op]
            result = tape.apply(in_logs, log(a), log(b))
        tape.remember_logs(group, result)
    return tape.log[nodes]


def _through_choices(tape: Tape, op: int, *args: NodeIds) -> Iterator[Rewrite]:
    """``f(switch(c, 0.9, 0.1))`` is a choice between two constants too, and costs no ``f``."""
    if op in (Op.SWITCH, Op.CHECK, Op.TABLE):
        return
    for place, arg in enumerate(args):
        fits = tape.op[arg] == Op.SWITCH
        if not fits.any():
            continue
        for fixed in (tape.b[arg], tape.c[arg], *args[:place], *args[place + 1 :]):
            fits &= tape.is_const(fixed)

        def build(m: Mask, place: int = place, arg: NodeIds = arg) -> NodeIds:
            branches = [
                tape.apply(op, *(branch if i == place else x[m] for i, x in enumerate(args)))
                for branch in (tape.b[arg[m]], tape.c[arg[m]])
            ]
            return tape.apply(Op.SWITCH, tape.a[arg[m]], *branches)

        yield fits, build
