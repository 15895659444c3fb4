"""PyTensor's scalar operations, written with the tape's."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape

_SAME = {
    "Add": Op.ADD, "Sub": Op.SUB, "Mul": Op.MUL, "TrueDiv": Op.DIV, "IntDiv": Op.FLOORDIV,
    "Mod": Op.MOD, "Pow": Op.POW, "Maximum": Op.MAX, "Minimum": Op.MIN, "LT": Op.LT, "LE": Op.LE,
    "EQ": Op.EQ, "NEQ": Op.NE, "Switch": Op.SWITCH, "Neg": Op.NEG, "Abs": Op.ABS, "Sign": Op.SIGN,
    "Floor": Op.FLOOR, "RoundHalfToEven": Op.ROUND, "Sqr": Op.SQR, "Sqrt": Op.SQRT, "Exp": Op.EXP,
    "Expm1": Op.EXPM1, "Log": Op.LOG, "Log1p": Op.LOG1P, "Sigmoid": Op.SIGMOID,
    "Softplus": Op.SOFTPLUS, "Log1mexp": Op.LOG1MEXP, "GammaLn": Op.GAMMALN, "Erf": Op.ERF,
    "Erfc": Op.ERFC, "Erfcx": Op.ERFCX, "Tanh": Op.TANH, "Sin": Op.SIN, "Cos": Op.COS,
    "ArcTan": Op.ARCTAN, "ArcTan2": Op.ARCTAN2, "IsNan": Op.ISNAN, "Psi": Op.PSI, "I0e": Op.I0E,
    "GammaInc": Op.GAMMAINC, "GammaIncC": Op.GAMMAINCC, "BetaInc": Op.BETAINC,
}  # fmt: skip
_LOGICAL = {"AND": (Op.MIN, Op.BITAND), "OR": (Op.MAX, Op.BITOR), "XOR": (Op.NE, Op.BITXOR)}


def same_op(name: str) -> Op | None:
    return _SAME.get(name)


def reduction_op(tape: Tape, name: str, *nodes: Array) -> Op:
    """The tape's operation for a two-argument scalar operation on these nodes."""
    if name in _LOGICAL:
        return _LOGICAL[name][not all(tape.is_boolean(each).all() for each in nodes)]
    if name not in _SAME:
        raise NotScalarError
    return _SAME[name]


def elementwise(tape: Tape, name: str, args: list[Array], dtype: str, from_dtype: str) -> Array:
    """Apply the PyTensor scalar operation called ``name``, whose result has type ``dtype``."""
    apply, const, x = tape.apply, tape.const, args[0]

    def ceil(nodes: Array) -> Array:
        return apply(Op.NEG, apply(Op.FLOOR, apply(Op.NEG, nodes)))

    def towards_zero(nodes: Array) -> Array:
        return apply(Op.MUL, apply(Op.SIGN, nodes), apply(Op.FLOOR, apply(Op.ABS, nodes)))

    def cast() -> Array:
        if dtype == "bool":
            return apply(Op.NE, x, tape.zero)
        if dtype.startswith("float"):
            return x
        whole = towards_zero(x) if from_dtype.startswith("float") else x
        limits = np.iinfo(dtype)
        if (
            limits.bits < 32
            and not ((tape.low[whole] >= limits.min) & (tape.high[whole] <= limits.max)).all()
        ):
            raise NotScalarError  # it may wrap around
        return whole

    def hyperbolic(op: Op) -> Array:
        both = apply(op, apply(Op.EXP, x), apply(Op.EXP, apply(Op.NEG, x)))
        return apply(Op.DIV, both, const(2))

    composed: dict[str, Callable[[], Array]] = {
        "GT": lambda: apply(Op.LT, args[1], x),
        "GE": lambda: apply(Op.LE, args[1], x),
        "Identity": lambda: x,
        "Second": lambda: np.broadcast_arrays(*args)[1],
        "Cast": cast,
        "Invert": lambda: apply(Op.SUB, const(1 if dtype == "bool" else -1), x),
        "Clip": lambda: apply(Op.MAX, apply(Op.MIN, x, args[2]), args[1]),
        "Reciprocal": lambda: apply(Op.DIV, tape.one, x),
        "IsInf": lambda: apply(Op.EQ, apply(Op.ABS, x), const(np.inf)),
        "Ceil": lambda: ceil(x),
        "Trunc": lambda: towards_zero(x),
        "Log2": lambda: apply(Op.DIV, apply(Op.LOG, x), const(np.log(2))),
        "Log10": lambda: apply(Op.DIV, apply(Op.LOG, x), const(np.log(10))),
        "Exp2": lambda: apply(Op.POW, const(2), x),
        "Tan": lambda: apply(Op.DIV, apply(Op.SIN, x), apply(Op.COS, x)),
        "Cosh": lambda: hyperbolic(Op.ADD),
    }
    if name in composed:
        return composed[name]()
    op = reduction_op(tape, name, *args)
    if dtype == "bool" and op == Op.ADD:
        op = Op.MAX
    if name in ("Add", "Mul", "Maximum", "Minimum", *_LOGICAL):
        return reduce(lambda a, b: apply(op, a, b), args)
    return apply(op, *args)
