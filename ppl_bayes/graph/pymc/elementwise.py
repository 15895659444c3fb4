"""PyTensor's scalar operations, written with the tape's."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ppl_bayes.base.arrays import NodeIds
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape

_ON_BOOLEANS = {Op.BITAND: Op.MIN, Op.BITOR: Op.MAX, Op.BITXOR: Op.NE}
# The arguments in which a zero's sign shows in the result, or is passed on as a real number.
_SIGNED_ZERO_MATTERS = {"TrueDiv": [1], "IntDiv": [1], "ArcTan2": [0, 1]} | {
    name: [0] for name in ("Reciprocal", "Pow", "Trunc", "Floor", "Ceil", "RoundHalfToEven")
}
_VARIADIC = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.NE, *_ON_BOOLEANS)


def tape_op(tape: Tape, name: str, dtype: str, *args: NodeIds) -> Op:
    """The operation that stands for PyTensor's ``name`` on these nodes, with a result of ``dtype``."""
    op = next((Op(op) for op, record in OPERATIONS.items() if record.pytensor == name), None)
    if op is None:
        raise NotScalarError
    if op in _ON_BOOLEANS and all(tape.is_boolean(each).all() for each in args):
        return _ON_BOOLEANS[op]
    return Op.MAX if op == Op.ADD and dtype == "bool" else op


def elementwise(
    tape: Tape, name: str, args: list[NodeIds], dtype: str, from_dtypes: list[str]
) -> NodeIds:
    """Apply the PyTensor scalar operation called ``name``, whose result has type ``dtype``."""
    for place in _SIGNED_ZERO_MATTERS.get(name, ()):
        if dtype.startswith("float") and not from_dtypes[place].startswith("float"):
            args[place] = _without_minus_zero(tape, args[place])
    apply, const, x = tape.apply, tape.const, args[0]
    is_whole = np.dtype(dtype).kind in "biu"

    def cast() -> NodeIds:
        if dtype == "bool":
            return apply(Op.NE, x, tape.zero)
        if not (is_whole and from_dtypes[0].startswith("float")):
            return x
        if not tape.finite[x].all():
            raise NotScalarError  # what NaN and infinity become depends on the machine
        return apply(Op.TRUNC, x)

    def clip() -> NodeIds:
        low, high = args[1:]
        if (tape.high[low] <= tape.low[high]).all():  # the same, but with a tighter range
            return apply(Op.MAX, apply(Op.MIN, x, high), low)
        capped = apply(Op.SWITCH, apply(Op.LT, high, x), high, x)
        return apply(Op.SWITCH, apply(Op.LT, x, low), low, capped)

    def invert() -> NodeIds:
        all_ones = 1 if dtype == "bool" else -1 if dtype.startswith("int") else np.iinfo(dtype).max
        return apply(Op.SUB, const(all_ones), x)

    composed: dict[str, Callable[[], NodeIds]] = {
        "GT": lambda: apply(Op.LT, args[1], x),
        "GE": lambda: apply(Op.LE, args[1], x),
        "Identity": lambda: x,
        "Second": lambda: np.broadcast_arrays(*args)[1],
        "Cast": cast,
        "Invert": invert,
        "Clip": clip,
        "Reciprocal": lambda: apply(Op.DIV, tape.one, x),
        "IsInf": lambda: apply(Op.EQ, apply(Op.ABS, x), const(np.inf)),
        "Exp2": lambda: apply(Op.POW, const(2), x),
    }
    if name in composed:
        return composed[name]()
    op = tape_op(tape, name, dtype, *args)
    if op in _VARIADIC:
        return reduce(lambda a, b: apply(op, a, b), args)
    if is_whole and op == Op.POW and not (tape.low[args[1]] >= 0).all():
        raise NotScalarError  # PyTensor's backends disagree on it
    if is_whole and op in (Op.FLOORDIV, Op.MOD):
        return _integer_division(tape, op, *args)
    return apply(op, *args)


def _without_minus_zero(tape: Tape, nodes: NodeIds) -> NodeIds:
    """An integer has one zero, where the double that stands for it has two."""
    may_be_zero = (tape.op[nodes] != Op.INPUT) & ~((tape.low[nodes] > 0) | (tape.high[nodes] < 0))
    return np.where(may_be_zero, tape.apply(Op.SWITCH, nodes, nodes, tape.zero), nodes)


def _integer_division(tape: Tape, op: Op, a: NodeIds, b: NodeIds) -> NodeIds:
    """Dividing an integer by zero gives zero."""
    result = tape.apply(Op.SWITCH, b, tape.apply(op, a, b), tape.zero)
    if op == Op.FLOORDIV and np.isinf(tape.high[result] - tape.low[result]).any():
        size = tape.apply(Op.ABS, a)  # changes no value, but tells the range
        return tape.apply(Op.MAX, tape.apply(Op.MIN, result, size), tape.apply(Op.NEG, size))
    return result
