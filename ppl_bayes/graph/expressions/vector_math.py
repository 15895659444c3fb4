"""exp, log and their kin in arithmetic alone, so that the compiler can take several lanes at once.

    exp x = 2^k exp r,   |r| <= log(2) / 2,   by Taylor's series
    log x = k log 2 + 2 artanh s,   s = (m - 1) / (m + 1),   x = 2^k m,   m within sqrt 2 of one

Both series are cut below a double's last digit.

Cody and Waite (1980), "Software Manual for the Elementary Functions", chapters 5 and 6.
"""

import math

import numpy as np

from ppl_bayes.base.compiling import fused

_LOG_2 = 6.93147180369123816490e-01  # ends in zero bits, so that k times it is exact
_REST_OF_LOG_2 = 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the last bits
_ROUNDER_BITS, _ONE_BITS, _ROOT_HALF_BITS = np.array([_ROUNDER, 1, 0.5**0.5]).view(np.uint64)
_FRACTION, _BIAS = np.uint64(52), np.uint64(1023)  # of a double's layout
_OF_EXP = tuple(1 / math.factorial(n) for n in range(2, 14))
_OF_ARTANH = tuple(2 / n for n in range(3, 27, 2))


@fused
def _bits(x: float) -> np.uint64:
    return np.float64(x).view(np.uint64)


@fused
def _double(bits: np.uint64) -> float:
    return np.uint64(bits).view(np.float64)


@fused
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Of degree 11, by Estrin's scheme, whose products need not wait for each other."""
    square = x * x
    fourth = square * square
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * square
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * square
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * square
    return low + (middle + high * fourth) * fourth


@fused
def exp(x: float) -> float:
    x = -746.0 if x < -746.0 else x
    x = 710.0 if x > 710.0 else x
    shifted = x * (1 / math.log(2)) + _ROUNDER
    k = shifted - _ROUNDER
    r = x - k * _LOG_2 - k * _REST_OF_LOG_2
    near_one = 1 + (r + r * r * _polynomial(_OF_EXP, r))
    # 2^k is applied in two halves, since it may itself over- or underflow.
    both = _bits(shifted) - _ROUNDER_BITS + _BIAS + _BIAS
    half = both >> np.uint64(1)
    return near_one * _double(half << _FRACTION) * _double((both - half) << _FRACTION)


@fused
def _log1p_near_zero(x: float) -> float:
    s = x / (2 + x)
    return x - s * (x - s * s * _polynomial(_OF_ARTANH, s * s))


@fused
def log(x: float) -> float:
    is_subnormal = x < 2.0**-1022
    bits = _bits(x * 2.0**54 if is_subnormal else x)
    biased = (bits + (_ONE_BITS - _ROOT_HALF_BITS)) >> _FRACTION
    excess = _double(bits - (biased << _FRACTION) + _ONE_BITS) - 1
    k = _double(_ROUNDER_BITS + biased) - _ROUNDER - (1023.0 + 54 if is_subnormal else 1023.0)
    found = k * _LOG_2 + (_log1p_near_zero(excess) + k * _REST_OF_LOG_2)
    found = found if x < math.inf else x
    found = -math.inf if x == 0 else found
    return math.nan if x < 0 else found


@fused
def log1p(x: float) -> float:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + (lost if lost == lost else 0.0)


@fused
def _log1p_of_share(x: float) -> float:
    """For 0 <= x <= 1, where one halving at most brings 1 + x near enough to one."""
    is_large = x > 2**0.5 - 1
    excess = (x - 1) / 2 if is_large else x
    return _log1p_near_zero(excess) + (math.log(2) if is_large else 0.0)


@fused
def softplus(x: float) -> float:
    return (0.0 if x < 0 else x) + _log1p_of_share(exp(-abs(x)))


@fused
def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


@fused
def logaddexp(a: float, b: float) -> float:
    gap = 0.0 if a == b else -abs(a - b)  # they may be infinite
    return (a if a > b else b) + _log1p_of_share(exp(gap))
