"""The scalar operations of a tape, and how NumPy evaluates each."""

from collections.abc import Callable
from enum import IntEnum, auto

import numpy as np
from scipy import special

from ppl_bayes.arrays import Array


class Op(IntEnum):
    CONST = 0
    INPUT = auto()
    OPAQUE = auto()  # (tied arguments, function number, element of its result)
    TIE = auto()  # has no value: it only makes an opaque node depend on its arguments
    TABLE = auto()  # (index, start of a row in the tape's pool, length of the row)
    SWITCH = auto()
    CHECK = auto()  # (log density, whether its parameters are valid)
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    POW = auto()
    MAX = auto()
    MIN = auto()
    LOGADDEXP = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    MOD = auto()
    FLOORDIV = auto()
    BITAND = auto()
    BITOR = auto()
    BITXOR = auto()
    NEG = auto()
    ABS = auto()
    SIGN = auto()
    FLOOR = auto()
    ROUND = auto()
    SQR = auto()
    SQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    LOG1MEXP = auto()
    GAMMALN = auto()
    ERF = auto()
    ERFC = auto()
    ERFCX = auto()
    TANH = auto()
    SIN = auto()
    COS = auto()
    ARCTAN = auto()
    ARCTAN2 = auto()
    ISNAN = auto()
    # The sampler's compiled loop calls back into SciPy for the rest.
    PSI = auto()
    I0E = auto()
    GAMMAINC = auto()
    GAMMAINCC = auto()
    BETAINC = auto()


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _on_integers(function: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: function(a.astype(np.int64), b.astype(np.int64))


FUNCTIONS: dict[int, Callable[..., Array]] = {
    Op.TIE: np.minimum,
    Op.SWITCH: lambda condition, a, b: np.where(condition != 0, a, b),
    Op.CHECK: lambda value, valid: np.where(valid != 0, value, -np.inf),
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.POW: np.power,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.LOGADDEXP: np.logaddexp,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.MOD: np.mod,
    Op.FLOORDIV: np.floor_divide,
    Op.BITAND: _on_integers(np.bitwise_and),
    Op.BITOR: _on_integers(np.bitwise_or),
    Op.BITXOR: _on_integers(np.bitwise_xor),
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.SIGN: np.sign,
    Op.FLOOR: np.floor,
    Op.ROUND: np.rint,
    Op.SQR: np.square,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.SIGMOID: special.expit,
    Op.SOFTPLUS: softplus,
    Op.LOG1MEXP: log1mexp,
    Op.GAMMALN: special.gammaln,
    Op.ERF: special.erf,
    Op.ERFC: special.erfc,
    Op.ERFCX: special.erfcx,
    Op.TANH: np.tanh,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.ARCTAN: np.arctan,
    Op.ARCTAN2: np.arctan2,
    Op.ISNAN: np.isnan,
    Op.PSI: special.psi,
    Op.I0E: special.i0e,
    Op.GAMMAINC: special.gammainc,
    Op.GAMMAINCC: special.gammaincc,
    Op.BETAINC: special.betainc,
}

COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE, Op.ISNAN})


def look_up(pool: Array, index: Array, start: Array, length: Array) -> Array:
    """Read table rows. A bad index is clipped: the tracer adds a separate guard against it."""
    return pool[(np.fmin(np.fmax(index, 0), length - 1) + start).astype(np.intp)]
