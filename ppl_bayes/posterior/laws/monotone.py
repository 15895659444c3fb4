"""The law of y = g(x), for a chain g of monotone operations, from the law of x.

    Q_y(p) = g(Q_x(p))        F_y(y) = F_x(g^-1(y))        f_y(y) = f_x(g^-1(y)) / |g'(g^-1(y))|

Where g falls, p becomes 1 - p and F becomes 1 - F.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, NodeIds, Probabilities
from ppl_bayes.graph.expressions.operations import OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import degrees
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.posterior.laws.distribution import Distribution

_UNDEFINED_MASS = 1e-4  # above the error of any CDF
_BELOW_ZERO = -1e-300


@dataclass(frozen=True)
class _Rising:
    """A rising function of one number. Its inverse takes any y, and its slope x and y."""

    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats, Floats], Floats]
    is_partial: bool = False  # undefined below some x


def _log_of_base(base: float) -> _Rising:
    return _Rising(
        lambda y: np.where(y > -np.inf, base**y, _BELOW_ZERO),
        lambda x, y: 1 / (x * np.log(base)),
        is_partial=True,
    )


_RISING = {
    Op.EXP: _Rising(lambda y: np.log(np.maximum(y, 0)), lambda x, y: y),
    Op.EXPM1: _Rising(lambda y: np.log1p(np.maximum(y, -1)), lambda x, y: y + 1),
    Op.LOG: _log_of_base(math.e),
    Op.LOG2: _log_of_base(2.0),
    Op.LOG10: _log_of_base(10.0),
    Op.LOG1P: _Rising(np.expm1, lambda x, y: 1 / (1 + x), is_partial=True),
    Op.SQRT: _Rising(
        lambda y: np.where(y < 0, _BELOW_ZERO, y**2), lambda x, y: 0.5 / y, is_partial=True
    ),
    Op.SIGMOID: _Rising(lambda y: special.logit(np.clip(y, 0, 1)), lambda x, y: y * (1 - y)),
    Op.SOFTPLUS: _Rising(
        lambda y: np.maximum(y, 0) + np.log(-np.expm1(-np.maximum(y, 0))),
        lambda x, y: special.expit(x),
    ),
    Op.TANH: _Rising(lambda y: np.arctanh(np.clip(y, -1, 1)), lambda x, y: 1 - y**2),
    Op.ERF: _Rising(
        lambda y: special.erfinv(np.clip(y, -1, 1)), lambda x, y: 2 * np.exp(-(x**2)) / np.pi**0.5
    ),
    Op.ERFC: _Rising(  # of -x
        lambda y: -special.erfcinv(np.clip(y, 0, 2)), lambda x, y: 2 * np.exp(-(x**2)) / np.pi**0.5
    ),
}
_LINEAR = (Op.NEG, Op.ADD, Op.SUB, Op.MUL, Op.DIV)


@dataclass(frozen=True)
class _Link:
    """For each node, ``op(offset + slope * x)``, where an op that is not in ``_RISING`` does nothing."""

    op: Indices
    offset: Floats
    slope: Floats


@dataclass(frozen=True)
class Chain:
    """Some nodes as monotone functions of their ``cores``. The outermost link is the first."""

    cores: NodeIds
    links: tuple[_Link, ...]

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, tape: Tape, nodes: NodeIds, continuous: Indices) -> "Chain":
        """Operations are taken off a node until it is affine in the ``continuous`` sites."""
        cores, links = nodes, list[_Link]()
        while True:
            op, a, b = tape.op[cores], tape.a[cores], tape.b[cores]
            is_first = tape.is_const(a)
            constant = tape.value[np.where(is_first, a, b)]
            slope = np.select(
                [op == Op.MUL, op == Op.DIV, np.isin(op, (Op.NEG, Op.ERFC)), op == Op.SUB],
                [constant, np.where(is_first, np.nan, 1 / constant), -1, 1 - 2 * is_first],
                1,
            )
            offset = np.select([op == Op.ADD, op == Op.SUB], [constant, -slope * constant], 0)
            peels = np.isin(op, [*_RISING, *_LINEAR]) & (is_first | tape.is_const(b))
            peels &= np.isfinite(slope + offset) & (slope != 0)
            if peels.any():
                peels &= degrees(Program(tape, cores), continuous) > 1
            if not peels.any():
                return cls(cores, tuple(links))
            links.append(
                _Link(np.where(peels, op, Op.ADD), np.where(peels, offset, 0), slope**peels)
            )
            cores = np.where(peels, np.where(is_first, b, a), cores)

    def __getitem__(self, places: Indices) -> "Chain":
        links = (_Link(x.op[places], x.offset[places], x.slope[places]) for x in self.links)
        return replace(self, cores=self.cores[places], links=tuple(links))

    @property
    def rises(self) -> Floats:
        return np.prod([np.sign(link.slope) for link in self.links], axis=0) > 0

    @property
    def is_partial(self) -> bool:
        ops = {op for link in self.links for op in link.op.tolist()}
        return any(_RISING[op].is_partial for op in ops if op in _RISING)

    @np.errstate(all="ignore")
    def forward(self, x: Floats) -> Floats:
        for link in reversed(self.links):
            x = link.offset + link.slope * x
            for op in set(_RISING).intersection(link.op.tolist()):
                x = np.where(link.op == op, OPERATIONS[op].numpy(-x if op == Op.ERFC else x), x)
        return x

    @np.errstate(all="ignore")
    def backward(self, y: Floats) -> tuple[Floats, Floats]:
        """g^-1(y), and |g'| there."""
        stretch = np.ones(np.shape(y))
        for link in self.links:
            for op in set(_RISING).intersection(link.op.tolist()):
                x = _RISING[op].inverse(y)
                stretch = stretch * np.where(link.op == op, _RISING[op].slope(x, y), 1)
                y = np.where(link.op == op, x, y)
            y, stretch = (y - link.offset) / link.slope, stretch * np.abs(link.slope)
        return y, stretch


@dataclass(frozen=True)
class Transformed:
    """``core`` is the law of the chain's cores."""

    core: Distribution
    chain: Chain

    def quantiles(self, levels: Probabilities) -> Floats:
        rises = self.chain.rises
        wanted = [levels] * bool(rises.any()) + [1 - levels] * (not rises.all())
        found = np.split(self.core.quantiles(np.concatenate(wanted)), len(wanted))
        return self.chain.forward(np.where(rises, found[0], found[-1])) + self._nan_if_undefined()

    def cdf(self, x: Floats) -> Probabilities:
        return self._below(x) + self._nan_if_undefined()

    @np.errstate(all="ignore")
    def density(self, x: Floats) -> Floats:
        core, stretch = self.chain.backward(x)
        inside = np.isfinite(core) & (stretch > 0)
        found = self.core.density(np.where(inside, core, 0))
        return np.where(inside, found / stretch, 0) + self._nan_if_undefined()

    def _below(self, y: Floats) -> Probabilities:
        core, rises = self.chain.backward(y)[0], self.chain.rises
        below = self.core.cdf(np.where(rises, core, np.nextafter(core, -np.inf)))
        return np.where(rises, below, 1 - below)

    def _nan_if_undefined(self) -> Floats | float:
        """As the logarithm of what may be negative is."""
        if not self.chain.is_partial:
            return 0.0
        least, most = self._below(np.array([[-np.inf], [np.inf]]))
        return np.where(most - least < 1 - _UNDEFINED_MASS, np.nan, 0)
