"""The law of A and B, A or B, or A xor B, where A and B are independent random truth tables.

    (a * b)[t] = sum of a[s] b[u] over all s op u = t

That is a pointwise product after a zeta transform over supersets for AND, over subsets for OR, and a
Walsh-Hadamard transform for XOR (Bjorklund and others 2007). A law is ``(2^n tables, batch)``.

The way back subtracts, which in plain floats would drown a table of mass 1e-12, such as parity. So each
number is a pair: a multiple of 2^-51, whose sums are exact, and a remainder (Dekker 1971).
"""

import numpy as np

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.compiling import allocating, compiled, inlined

AND, OR, XOR = range(3)
OPERATORS = {"and": AND, "or": OR, "xor": XOR}
ROUNDING = 2.0**-100  # times the number of tables, more than any one mass is off by
_CACHED = 2**15  # values that are transformed together while they are in the cache


@compiled
def _stages(values: Floats, stride: int, stop: int, operator: int, sign: float) -> None:
    while stride < stop:
        for start in range(0, len(values), 2 * stride):
            low, high = values[start : start + stride], values[start + stride : start + 2 * stride]
            if operator == AND:
                for i in range(stride):
                    low[i] += sign * high[i]
            elif operator == OR:
                for i in range(stride):
                    high[i] += sign * low[i]
            else:
                for i in range(stride):
                    low[i], high[i] = low[i] + high[i], low[i] - high[i]
        stride *= 2


@compiled
def _transform(values: Floats, width: int, operator: int, sign: float) -> None:
    block = width
    while block < min(_CACHED, len(values)):
        block *= 2
    for start in range(0, len(values), block):
        _stages(values[start : start + block], width, block, operator, sign)
    _stages(values, block, len(values), operator, sign)


@inlined
def _product(a: float, b: float) -> tuple[float, float]:
    """The rounded product, and exactly what it lost."""
    a_high, b_high = 134217729.0 * a, 134217729.0 * b
    a_high, b_high = a_high - (a_high - a), b_high - (b_high - b)
    a_low, b_low, rounded = a - a_high, b - b_high, a * b
    return rounded, a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low


@allocating
def _forward(law: Floats, operator: int) -> Floats:
    pairs = np.empty((len(law), 2, law.shape[1]))
    for t in range(len(law)):
        for j in range(law.shape[1]):
            pairs[t, 0, j] = (law[t, j] + 3.0) - 3.0
            pairs[t, 1, j] = law[t, j] - pairs[t, 0, j]
    _transform(pairs.reshape(-1), 2 * law.shape[1], operator, 1.0)
    return pairs


@allocating
def convolve(a: Floats, b: Floats, operator: int, repeats: bool) -> Floats:
    """``a * b``; or if it ``repeats``, the x that equals ``b + a * x``."""
    first = _forward(a, operator)
    pairs = first if a is b else _forward(b, operator)
    n_tables, batch = a.shape
    scale = float(n_tables) if operator == XOR else 1.0  # by which the way back magnifies
    floors = ROUNDING * n_tables / (1 - repeats * a.sum(axis=0))
    for t in range(n_tables):
        for j in range(batch):
            a0, a1, b0, b1 = first[t, 0, j], first[t, 1, j], pairs[t, 0, j], pairs[t, 1, j]
            if repeats:
                main = (b0 + b1) / (1 - a0 - a1)
                rounded, lost = _product(main, 1 - a0)
                rest = (b0 - rounded - lost + b1 + main * a1) / (1 - a0 - a1)
            else:
                main, lost = _product(a0, b0)
                rest = lost + a0 * b1 + a1 * (b0 + b1)
            pairs[t, 0, j] = (main + 3 * scale) - 3 * scale
            pairs[t, 1, j] = main - pairs[t, 0, j] + rest
    _transform(pairs.reshape(-1), 2 * batch, operator, -1.0)
    law = np.empty_like(a)
    for t in range(n_tables):
        for j in range(batch):
            mass = (pairs[t, 0, j] + pairs[t, 1, j]) / scale
            law[t, j] = mass if mass > floors[j] else 0.0
    return law
