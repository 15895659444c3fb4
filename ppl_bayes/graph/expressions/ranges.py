"""Interval arithmetic: the range of an operation, given the ranges of its arguments.

A range is a pair of arrays (low, high). An infinite end stands for large finite values, and NaN
ends mean that nothing is known. Each rule takes the operation's NumPy form and one range for each
argument. Call them with NumPy's floating-point warnings off.

Moore, Kearfott and Cloud (2009), "Introduction to Interval Analysis", chapters 2 and 5.
"""

from collections.abc import Callable

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask

type Range = tuple[Floats, Floats]
type Function = Callable[..., Floats]

_GAMMALN_MINIMUM_AT = 1.4616321449683623


def unknown(_: Function, *args: Range) -> Range:
    nothing = np.full(np.broadcast(*(low for low, _ in args)).shape, np.nan)
    return nothing, nothing


def rising(function: Function, *args: Range) -> Range:
    """For a function that never falls in any argument."""
    return function(*(low for low, _ in args)), function(*(high for _, high in args))


def falling(function: Function, x: Range) -> Range:
    return function(x[1]), function(x[0])


def opposed(function: Function, a: Range, b: Range) -> Range:
    """For a function that rises in one argument and falls in the other."""
    ends = function(a[0], b[1]), function(a[1], b[0])
    return np.minimum(*ends), np.maximum(*ends)


def difference(_: Function, a: Range, b: Range) -> Range:
    return a[0] - b[1], a[1] - b[0]


def even(function: Function, x: Range) -> Range:
    """For a function that is monotone in the absolute value."""
    near, far = (function(end) for end in _magnitude(x))
    return np.minimum(near, far), np.maximum(near, far)


def product(_: Function, a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    hull = _hull(*(np.where(np.isnan(corner), 0.0, corner) for corner in corners))
    return _only_where(_known(a, b), hull)


def quotient(_: Function, a: Range, b: Range) -> Range:
    # Dividing, not multiplying by the reciprocal, rounds as the evaluation does.
    ends = np.where(b[0] == 0, 0.0, b[0]), np.where(b[1] == 0, -0.0, b[1])
    low, high = _hull(*(np.where(x == 0, 0.0, x / y) for x in a for y in ends))
    pole = ((b[0] < 0) & (b[1] > 0)) | ((b[0] == 0) & (b[1] == 0))
    return _only_where(_known(a, b), (np.where(pole, -np.inf, low), np.where(pole, np.inf, high)))


def floor_quotient(function: Function, a: Range, b: Range) -> Range:
    low, high = quotient(function, a, b)
    return np.ceil(low) - 1, np.floor(high)


def remainder(_: Function, a: Range, b: Range) -> Range:
    one_period = (b[0] == b[1]) & (a[0] // b[0] == a[1] // b[0])
    low = np.where(one_period, a[0] % b[0], np.minimum(b[0], 0))
    high = np.where(one_period, a[1] % b[0], np.maximum(b[1], 0))
    return _only_where(_known(a, b), (low, high))


def power(function: Function, base: Range, exponent: Range) -> Range:
    fixed = exponent[0] == exponent[1]
    if np.all(base[0] >= 0) and np.all(exponent[0] >= 0):  # two corners are then enough
        low = function(base[0], np.where(base[0] > 1, *exponent))
        high = function(base[1], np.where(base[1] < 1, *exponent))
        return _only_where(_known(base, exponent), (low, high))
    is_even = fixed & (exponent[0] % 2 == 0)
    is_odd = fixed & (exponent[0] % 2 == 1) & ((exponent[0] > 0) | (base[1] < 0))
    ends = [np.where(is_even, size, end) for size, end in zip(_magnitude(base), base)]
    hull = _hull(*(function(x, y) for x in ends for y in exponent))
    return _only_where((is_even | is_odd | (base[0] >= 0)) & _known(base, exponent), hull)


def less(function: Function, a: Range, b: Range) -> Range:
    """For ``<`` and ``<=``."""
    never = ~(function(a[0], b[1]) | np.isnan(a[0]) | np.isnan(b[1]))
    return _truth(function(a[1], b[0]) & _known(a, b), never)


def equal(_: Function, a: Range, b: Range) -> Range:
    return _truth((a[0] == b[1]) & (a[1] == b[0]), (a[1] < b[0]) | (b[1] < a[0]))


def unequal(function: Function, a: Range, b: Range) -> Range:
    low, high = equal(function, a, b)
    return 1 - high, 1 - low


def is_nan(_: Function, x: Range) -> Range:
    return _truth(np.zeros(x[0].shape, bool), _known(x))


def choice(_: Function, condition: Range, a: Range, b: Range) -> Range:
    always = (condition[0] > 0) | (condition[1] < 0)
    never = (condition[0] == 0) & (condition[1] == 0)
    low = np.where(always, a[0], np.where(never, b[0], np.minimum(a[0], b[0])))
    high = np.where(always, a[1], np.where(never, b[1], np.maximum(a[1], b[1])))
    return low, high


def checked(function: Function, value: Range, valid: Range) -> Range:
    return choice(function, valid, value, (np.array(-np.inf), np.array(-np.inf)))


def log_gamma(function: Function, x: Range) -> Range:
    least = function(np.clip(_GAMMALN_MINIMUM_AT, *x))
    most = np.maximum(function(x[0]), function(x[1]))
    return np.where(x[0] >= 0, least, -np.inf), np.where(x[0] >= 0, most, np.inf)


def wave(crest_at: float) -> Callable[[Function, Range], Range]:
    """For a sine or cosine, which is 1 at ``crest_at`` and every full turn from it."""

    def rule(function: Function, x: Range) -> Range:
        first, last = ((end - crest_at) / (2 * np.pi) for end in x)
        low, high = _hull(function(x[0]), function(x[1]))
        has_crest, has_trough = np.ceil(first) <= last, np.ceil(first - 0.5) <= last - 0.5
        return np.where(has_trough, -1.0, low), np.where(has_crest, 1.0, high)

    return rule


def bits(_: Function, a: Range, b: Range) -> Range:
    """For and, or and xor: the result needs no more bits than the widest argument."""
    size = np.maximum.reduce([a[1], b[1], -a[0] - 1, -b[0] - 1])
    limit = 2 ** np.ceil(np.log2(size + 1))
    return np.where((a[0] >= 0) & (b[0] >= 0), 0, -limit), limit - 1


def common_bits(function: Function, a: Range, b: Range) -> Range:
    low, high = bits(function, a, b)
    return low, np.where(low == 0, np.minimum(a[1], b[1]), high)


def incomplete_beta(function: Function, a: Range, b: Range, x: Range) -> Range:
    return function(a[1], b[0], x[0]), function(a[0], b[1], x[1])


def _known(*args: Range) -> Mask:
    known = np.array(True)
    for low, high in args:
        known = known & (low <= high)
    return known


def _only_where(known: Mask, ends: Range) -> Range:
    return np.where(known, ends[0], np.nan), np.where(known, ends[1], np.nan)


def _truth(always: Mask, never: Mask) -> Range:
    return always.astype(float), 1.0 - never


def _hull(*corners: Floats) -> Range:
    low = high = corners[0]
    for corner in corners[1:]:
        low, high = np.fmin(low, corner), np.fmax(high, corner)
    return low, high


def _magnitude(x: Range) -> Range:
    return np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])
