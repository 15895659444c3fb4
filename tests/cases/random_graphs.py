"""Random expressions of two small integers, in every dtype and with every traced operation."""

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import Mode

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"]
UNARY = [
    pt.neg, pt.abs, pt.sqr, pt.sqrt, pt.sign, pt.floor, pt.ceil, pt.trunc, pt.round, pt.exp, pt.exp2,
    pt.expm1, pt.log, pt.log2, pt.log10, pt.log1p, pt.softplus, pt.sigmoid, pt.log1mexp, pt.sin,
    pt.cos, pt.tan, pt.arcsin, pt.arccos, pt.arctan, pt.sinh, pt.cosh, pt.tanh, pt.arcsinh,
    pt.arctanh, pt.gammaln, pt.erf, pt.erfc, pt.erfcx, pt.psi, pt.reciprocal, pt.isnan, pt.isinf,
    pt.invert,
]  # fmt: skip
BINARY = [
    pt.add, pt.sub, pt.mul, pt.true_div, pt.floor_div, pt.mod, pt.pow, pt.maximum, pt.minimum,
    pt.lt, pt.le, pt.gt, pt.ge, pt.eq, pt.neq, pt.and_, pt.or_, pt.xor, pt.arctan2, pt.gammainc,
    pt.gammaincc, pt.ive, pt.logaddexp,
]  # fmt: skip
TERNARY = [pt.switch, pt.clip, pt.betainc]
_ON_PAIRS = [
    pt.sum, pt.prod, pt.max, pt.min, pt.all, pt.any, pt.mean, pt.logsumexp,
    lambda x: pt.cumsum(x)[-1], lambda x: pt.cumprod(x)[-1], lambda x: pt.dot(x, x[::-1]),
    lambda x: pt.special.softmax(x, axis=0)[0], lambda x: x[(x[0] > 1) * 1],
    lambda x: x[0].inc(x[1])[0],
]  # fmt: skip
_CONSTANTS = [0, 1, 2, -1, 3, 10, 100, 1000, 0.5, 0.1, -2.5, 1e-3]
# PyTensor's own evaluation, in the dtypes that it declares, and with no rewrite.
PLAIN = Mode(linker="py", optimizer=None)


def random_expression(rng, a, b, depth):
    def pick(options):
        return options[rng.integers(len(options))]

    def child():
        return random_expression(rng, a, b, rng.integers(depth))

    if depth == 0:
        constant = pick(_CONSTANTS)
        return pick([a, b, a, b, pt.constant(constant, dtype=np.asarray(constant).dtype.name)])
    while True:
        kind = rng.random()
        try:
            if kind < 0.3:
                return pick(UNARY)(child())
            if kind < 0.7:
                return pick(BINARY[:9] + BINARY)(child(), child())
            if kind < 0.8:
                return pick(TERNARY)(child(), child(), child())
            if kind < 0.9:
                return pick(_ON_PAIRS)(pt.stack([child(), child()]))
            return child().astype(pick(DTYPES))
        except (TypeError, NotImplementedError):  # such as the bits of a real number
            continue
