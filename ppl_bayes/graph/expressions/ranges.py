"""The range of each operation over ranges of its arguments. NaN bounds mean "may be undefined"."""

import numpy as np

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.operations import FUNCTIONS, Op

type Range = tuple[Array, Array]

_RISING = {
    Op.ADD, Op.MAX, Op.MIN, Op.LOGADDEXP, Op.SIGN, Op.FLOOR, Op.ROUND, Op.SQRT, Op.EXP, Op.EXPM1,
    Op.LOG, Op.LOG1P, Op.SIGMOID, Op.SOFTPLUS, Op.ERF, Op.TANH, Op.ARCTAN,
}  # fmt: skip
_FALLING = {Op.NEG, Op.LOG1MEXP, Op.ERFC, Op.ERFCX}
_LOWEST_GAMMALN = 1.4616321449683623


def bounds(op: int, *args: Range) -> Range:
    """Bound an operation. Call it with NumPy's floating-point warnings off."""
    function = FUNCTIONS[op]
    lows, highs = [arg[0] for arg in args], [arg[1] for arg in args]
    if op in _RISING:
        return function(*lows), function(*highs)
    if op in _FALLING:
        return function(*highs), function(*lows)
    match op:
        case Op.SUB:
            return lows[0] - highs[1], highs[0] - lows[1]
        case Op.MUL:
            return _product(*args)
        case Op.DIV:
            return _quotient(*args)
        case Op.POW:
            return _power(*args)
        case Op.ABS | Op.SQR | Op.I0E:
            near, far = (function(end) for end in _magnitude(args[0]))
            return (far, near) if op == Op.I0E else (near, far)
        case Op.LT | Op.LE:
            never = FUNCTIONS[Op.LE if op == Op.LT else Op.LT](highs[1], lows[0])
            return _truth(function(highs[0], lows[1]) & _defined(*args), never)
        case Op.EQ | Op.NE:
            same = (lows[0] == highs[1]) & (highs[0] == lows[1])
            apart = (highs[0] < lows[1]) | (highs[1] < lows[0])
            return _truth(same, apart) if op == Op.EQ else _truth(apart, same)
        case Op.ISNAN:
            return _truth(np.zeros(lows[0].shape, bool), _defined(*args))
        case Op.SWITCH:
            return _switch(*args)
        case Op.CHECK:
            return _switch(args[1], args[0], (np.array(-np.inf), np.array(-np.inf)))
        case Op.GAMMALN:
            least = function(np.clip(_LOWEST_GAMMALN, *args[0]))
            most = np.maximum(function(lows[0]), function(highs[0]))
            return np.where(lows[0] >= 0, least, -np.inf), np.where(lows[0] >= 0, most, np.inf)
        case Op.SIN:
            return _cosine((lows[0] - np.pi / 2, highs[0] - np.pi / 2))
        case Op.COS:
            return _cosine(args[0])
        case Op.FLOORDIV:
            low, high = _quotient(*args)
            return np.ceil(low) - 1, np.floor(high)
        case Op.MOD:
            return _remainder(*args)
        case Op.BITAND:
            natural = (lows[0] >= 0) & (lows[1] >= 0)
            return np.where(natural, 0, np.nan), np.where(natural, np.minimum(*highs), np.nan)
        case Op.GAMMAINC | Op.GAMMAINCC:
            ends = function(highs[0], lows[1]), function(lows[0], highs[1])
            return np.minimum(*ends), np.maximum(*ends)
        case Op.BETAINC:
            return function(highs[0], lows[1], lows[2]), function(lows[0], highs[1], highs[2])
    unknown = np.full(np.broadcast(*lows).shape, np.nan)
    return unknown, unknown


def _defined(*args: Range) -> Array:
    defined = np.array(True)
    for low, high in args:
        defined = defined & (low <= high)
    return defined


def _truth(always: Array, never: Array) -> Range:
    return always.astype(float), 1.0 - never


def _hull(*corners: Array) -> Range:
    low = high = corners[0]
    for corner in corners[1:]:
        low, high = np.fmin(low, corner), np.fmax(high, corner)
    return low, high


def _magnitude(x: Range) -> Range:
    return np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])


def _product(a: Range, b: Range) -> Range:
    # An infinite end stands for large finite values, so zero times it is zero.
    corners = [x * y for x in a for y in b]
    low, high = _hull(*(np.where(np.isnan(corner), 0.0, corner) for corner in corners))
    defined = _defined(a, b)
    return np.where(defined, low, np.nan), np.where(defined, high, np.nan)


def _quotient(a: Range, b: Range) -> Range:
    # Dividing, not multiplying by the reciprocal, rounds as the evaluation does.
    ends = np.where(b[0] == 0, 0.0, b[0]), np.where(b[1] == 0, -0.0, b[1])
    corners = [np.where(x == 0, 0.0, x / y) for x in a for y in ends]
    low, high = _hull(*corners)
    pole = ((b[0] < 0) & (b[1] > 0)) | ((b[0] == 0) & (b[1] == 0))
    defined = _defined(a, b)
    low, high = np.where(pole, -np.inf, low), np.where(pole, np.inf, high)
    return np.where(defined, low, np.nan), np.where(defined, high, np.nan)


def _power(base: Range, exponent: Range) -> Range:
    fixed = exponent[0] == exponent[1]
    even = fixed & (exponent[0] % 2 == 0)
    odd = fixed & (exponent[0] % 2 == 1) & ((exponent[0] > 0) | (base[1] < 0))
    ends = [np.where(even, size, end) for size, end in zip(_magnitude(base), base)]
    low, high = _hull(*(np.power(x, y) for x in ends for y in exponent))
    known = (even | odd | (base[0] >= 0)) & _defined(base, exponent)
    return np.where(known, low, np.nan), np.where(known, high, np.nan)


def _switch(condition: Range, a: Range, b: Range) -> Range:
    always = (condition[0] > 0) | (condition[1] < 0)
    never = (condition[0] == 0) & (condition[1] == 0)
    low = np.where(always, a[0], np.where(never, b[0], np.minimum(a[0], b[0])))
    high = np.where(always, a[1], np.where(never, b[1], np.maximum(a[1], b[1])))
    return low, high


def _cosine(x: Range) -> Range:
    turns = x[0] / (2 * np.pi), x[1] / (2 * np.pi)
    low, high = _hull(np.cos(x[0]), np.cos(x[1]))
    crest = np.ceil(turns[0]) <= turns[1]
    trough = np.ceil(turns[0] - 0.5) <= turns[1] - 0.5
    return np.where(trough, -1.0, low), np.where(crest, 1.0, high)


def _remainder(a: Range, b: Range) -> Range:
    known = (b[0] > 0) & _defined(a, b)
    one_period = (b[0] == b[1]) & (a[0] // b[0] == a[1] // b[0])
    low, high = np.where(one_period, a[0] % b[0], 0), np.where(one_period, a[1] % b[0], b[1])
    return np.where(known, low, np.nan), np.where(known, high, np.nan)
