"""The scalar operations of a tape, with one record for each.

To add one, add a line to :class:`Op`. The reader, the NumPy and compiled evaluators, the ranges and
the tests of all operations take it from there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.graph.expressions import ranges
from ppl_bayes.graph.expressions.ranges import Range

TRANSCENDENTAL_COST = 5  # in additions
CALLBACK_COST = 10_000  # of leaving compiled code for Python, in additions
DIFFERENCE = 1e-6  # of a central difference, relative to the argument


def _anywhere(*args: Range) -> Mask:
    return np.array(True)


@dataclass(frozen=True)
class Operation:
    """How to evaluate and bound one operation on doubles.

    Attributes
    ----------
    pytensor : the name of PyTensor's scalar operation that it stands for, if any
    arity : the number of arguments
    numpy : its form on arrays
    compiled : its form on scalars, for numba. If None, compiled code calls back into ``numpy``
    range_rule : one of :mod:`ranges`
    cost : of one evaluation in compiled code, in additions
    finite_on : given the ranges of finite arguments, whether the result is surely finite too
    slopes : for each argument, the derivative along it: a number, or a function of the result and
        all the arguments. If None, a central difference stands in
    """

    pytensor: str | None
    arity: int
    numpy: Callable[..., Floats]
    compiled: Callable[..., Any] | None
    range_rule: Callable[..., Range]
    cost: int = 1
    finite_on: Callable[..., Mask] = _anywhere
    slopes: tuple[float | Callable[..., Any], ...] | None = None

    def bounds(self, *args: Range) -> Range:
        return self.range_rule(self.numpy, *args)


def _ufunc(pytensor: str | None, ufunc: np.ufunc, rule: Any, **more: Any) -> Operation:
    """An operation whose NumPy form numba can compile as it is."""
    return Operation(pytensor, ufunc.nin, ufunc, ufunc, rule, **more)


def _transcendental(
    pytensor: str | None, numpy: Any, rule: Any, compiled: Any = None, **more: Any
) -> Operation:
    arity = getattr(numpy, "nin", 1)
    return Operation(pytensor, arity, numpy, compiled or numpy, rule, TRANSCENDENTAL_COST, **more)


def _scipy(pytensor: str, ufunc: Any, rule: Any, **more: Any) -> Operation:
    """A special function that numba lacks."""
    return Operation(pytensor, ufunc.nin, ufunc, None, rule, CALLBACK_COST, **more)


def _bitwise(pytensor: str, ufunc: np.ufunc, compiled: Any, rule: Any) -> Operation:
    def numpy(a: Floats, b: Floats) -> Floats:
        return ufunc(np.asarray(a).astype(np.int64), np.asarray(b).astype(np.int64))

    return Operation(pytensor, 2, numpy, compiled, rule, slopes=(0, 0))


def _structural(arity: int, cost: int = 1) -> Operation:
    """A kind of node that the evaluators treat themselves."""
    return Operation(None, arity, np.minimum, None, ranges.unknown, cost, _nowhere)


def _stepwise(pytensor: str, ufunc: np.ufunc, rule: Any, **more: Any) -> Operation:
    """An operation that is level between its jumps."""
    return _ufunc(pytensor, ufunc, rule, slopes=(0, 0), **more)


def _nowhere(*args: Range) -> Mask:
    return np.array(False)


def _between(low: float, high: float = np.inf) -> Callable[..., Mask]:
    """Finite where every argument lies strictly between two points."""
    return lambda *args: np.logical_and.reduce(
        [(x[0] > low) & ((x[1] < high) | (high == np.inf)) for x in args]
    )


def _nonzero_divisor(_: Range, b: Range) -> Mask:
    return (b[0] > 0) | (b[1] < 0)


def _real_power(base: Range, exponent: Range) -> Mask:
    is_whole = (exponent[0] == exponent[1]) & (exponent[0] % 1 == 0)
    return (base[0] > 0) | ((exponent[0] >= 0) & ((base[0] >= 0) | is_whole))


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def _softplus_of_array(x: Any) -> Any:
    if np.asarray(x).dtype == np.float32:  # where NumPy's log is vectorised, and its log1p is not
        return np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x)))
    return _softplus(x)


def _log1mexp(x: Floats) -> Floats:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _scalar_log1mexp(x: float) -> float:
    return np.log1p(-math.exp(x)) if x < -math.log(2) else np.log(-math.expm1(x))


def _scalar_erfcx(x: float) -> float:
    if x < 25:  # beyond this erfc underflows, and the asymptotic series is good to 1e-12
        return math.exp(x * x) * math.erfc(x)
    small = 0.5 / (x * x)
    series = 1 - small * (1 - 3 * small * (1 - 5 * small * (1 - 7 * small)))
    return series / (x * math.sqrt(math.pi))


class Op(IntEnum):
    """The number that a tape stores for each operation. Their order means nothing."""

    _record: Operation

    def __new__(cls, record: Any) -> Self:
        member = int.__new__(cls, len(cls.__members__))
        member._value_, member._record = int(member), record
        return member

    # fmt: off
    CONST = _structural(0)
    INPUT = _structural(0)
    # (tied arguments, function number, element of its result)
    OPAQUE = _structural(3, CALLBACK_COST)
    # (index, start of a row in the tape's pool, length of the row)
    TABLE = _structural(3)
    # Has no value of use: it only makes an opaque node depend on all its arguments.
    TIE = _ufunc(None, np.minimum, ranges.unknown, finite_on=_nowhere)

    SWITCH = Operation("Switch", 3, lambda c, a, b: np.where(c != 0, a, b),
                       lambda c, a, b: a if c != 0 else b, ranges.choice,
                       slopes=(0, lambda y, c, a, b: c != 0, lambda y, c, a, b: c == 0))
    # (log density, whether its parameters are valid)
    CHECK = Operation(None, 2, lambda x, valid: np.where(valid != 0, x, -np.inf),
                      lambda x, valid: x if valid != 0 else -math.inf, ranges.checked,
                      finite_on=_nowhere, slopes=(1, 0))

    ADD = _ufunc("Add", np.add, ranges.rising, slopes=(1, 1))
    SUB = _ufunc("Sub", np.subtract, ranges.difference, slopes=(1, -1))
    MUL = _ufunc("Mul", np.multiply, ranges.product, slopes=(lambda y, a, b: b, lambda y, a, b: a))
    DIV = _ufunc("TrueDiv", np.divide, ranges.quotient, finite_on=_nonzero_divisor,
                 slopes=(lambda y, a, b: 1 / b, lambda y, a, b: -y / b))
    FLOORDIV = _stepwise("IntDiv", np.floor_divide, ranges.floor_quotient,
                         finite_on=_nonzero_divisor)
    MOD = _ufunc("Mod", np.mod, ranges.remainder, finite_on=_nonzero_divisor)
    NEG = _ufunc("Neg", np.negative, ranges.falling, slopes=(-1,))
    ABS = _ufunc("Abs", np.abs, ranges.even)
    SQR = _ufunc("Sqr", np.square, ranges.even, slopes=(lambda y, x: 2 * x,))
    SQRT = _ufunc("Sqrt", np.sqrt, ranges.rising, finite_on=lambda x: x[0] >= 0)
    MAX = _ufunc("Maximum", np.maximum, ranges.rising)
    MIN = _ufunc("Minimum", np.minimum, ranges.rising)

    LT = _stepwise("LT", np.less, ranges.less)
    LE = _stepwise("LE", np.less_equal, ranges.less)
    EQ = _stepwise("EQ", np.equal, ranges.equal)
    NE = _stepwise("NEQ", np.not_equal, ranges.unequal)
    ISNAN = _stepwise("IsNan", np.isnan, ranges.is_nan)

    SIGN = _stepwise("Sign", np.sign, ranges.rising)
    FLOOR = _stepwise("Floor", np.floor, ranges.rising)
    CEIL = _stepwise("Ceil", np.ceil, ranges.rising)
    TRUNC = _stepwise("Trunc", np.trunc, ranges.rising)
    ROUND = _stepwise("RoundHalfToEven", np.rint, ranges.rising)

    BITAND = _bitwise("AND", np.bitwise_and, lambda a, b: int(a) & int(b), ranges.common_bits)
    BITOR = _bitwise("OR", np.bitwise_or, lambda a, b: int(a) | int(b), ranges.bits)
    BITXOR = _bitwise("XOR", np.bitwise_xor, lambda a, b: int(a) ^ int(b), ranges.bits)

    POW = _transcendental("Pow", np.power, ranges.power, finite_on=_real_power)
    EXP = _transcendental("Exp", np.exp, ranges.rising, slopes=(lambda y, x: y,))
    EXPM1 = _transcendental("Expm1", np.expm1, ranges.rising)
    LOG = _transcendental("Log", np.log, ranges.rising, finite_on=_between(0),
                          slopes=(lambda y, x: 1 / x,))
    LOG2 = _transcendental("Log2", np.log2, ranges.rising, finite_on=_between(0))
    LOG10 = _transcendental("Log10", np.log10, ranges.rising, finite_on=_between(0))
    LOG1P = _transcendental("Log1p", np.log1p, ranges.rising, finite_on=_between(-1),
                            slopes=(lambda y, x: 1 / (1 + x),))
    LOGADDEXP = _transcendental(None, np.logaddexp, ranges.rising,
                                slopes=(lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)))
    SOFTPLUS = _transcendental("Softplus", _softplus_of_array, ranges.rising, _softplus,
                               slopes=(lambda y, x: 1 / (1 + np.exp(-x)),))
    SIGMOID = _transcendental("Sigmoid", special.expit, ranges.rising,
                              lambda x: 1 / (1 + math.exp(-x)), slopes=(lambda y, x: y * (1 - y),))
    LOG1MEXP = _transcendental("Log1mexp", _log1mexp, ranges.falling, _scalar_log1mexp,
                               finite_on=lambda x: x[1] < 0)

    SIN = _transcendental("Sin", np.sin, ranges.wave(crest_at=np.pi / 2))
    COS = _transcendental("Cos", np.cos, ranges.wave(crest_at=0))
    TAN = _transcendental("Tan", np.tan, ranges.unknown)
    ARCSIN = _transcendental("ArcSin", np.arcsin, ranges.rising, finite_on=_between(-1, 1))
    ARCCOS = _transcendental("ArcCos", np.arccos, ranges.falling, finite_on=_between(-1, 1))
    ARCTAN = _transcendental("ArcTan", np.arctan, ranges.rising)
    ARCTAN2 = _transcendental("ArcTan2", np.arctan2, ranges.unknown)
    SINH = _transcendental("Sinh", np.sinh, ranges.rising)
    COSH = _transcendental("Cosh", np.cosh, ranges.even)
    TANH = _transcendental("Tanh", np.tanh, ranges.rising)
    ARCSINH = _transcendental("ArcSinh", np.arcsinh, ranges.rising)
    ARCTANH = _transcendental("ArcTanh", np.arctanh, ranges.rising, finite_on=_between(-1, 1))

    GAMMALN = _transcendental("GammaLn", special.gammaln, ranges.log_gamma, math.lgamma,
                              finite_on=_between(0), slopes=(lambda y, x: special.psi(x),))
    ERF = _transcendental("Erf", special.erf, ranges.rising, math.erf)
    ERFC = _transcendental("Erfc", special.erfc, ranges.falling, math.erfc)
    ERFCX = _transcendental("Erfcx", special.erfcx, ranges.falling, _scalar_erfcx)
    PSI = _scipy("Psi", special.psi, ranges.unknown, finite_on=_between(0))
    IVE = _scipy("Ive", special.ive, ranges.unknown, finite_on=_nowhere)
    GAMMAINC = _scipy("GammaInc", special.gammainc, ranges.opposed, finite_on=_between(0))
    GAMMAINCC = _scipy("GammaIncC", special.gammaincc, ranges.opposed, finite_on=_between(0))
    BETAINC = _scipy("BetaInc", special.betainc, ranges.incomplete_beta, finite_on=_nowhere)
    # fmt: on


OPERATIONS: dict[int, Operation] = {op: op._record for op in Op}
COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE, Op.ISNAN})
COSTS = np.array([record.cost for record in OPERATIONS.values()])  # by an operation's number


def look_up(pool: Floats, index: Floats, start: Indices, length: Indices) -> Floats:
    """Read table rows. A bad index is clipped: the tracer adds a separate guard against it."""
    return pool[(np.fmin(np.fmax(index, 0), length - 1) + start).astype(np.intp)]
