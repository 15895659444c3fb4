"""The law of y = offset + a u + b v, where u and v are independent and SciPy knows their laws.

    F(y) = sum over discrete states s of  w(s) E[F_v((y - offset - a u) / b) | s]

The expectation is by the trapezoid rule in the normal score of u, which is the narrower summand, so
that F_v is smooth on that scale. An answer stands only if every other node gives it too.

Trefethen and Weideman (2014), "The exponentially convergent trapezoidal rule".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from ppl_bayes.base.arrays import Floats, Probabilities
from ppl_bayes.base.errors import IntractableModelError

_SCORES = np.linspace(-7.5, 7.5, 961)
_TOLERANCE = 2e-5  # of the coarser rule; where F_v has a kink, the finer one is four times better
MAX_STATES = 1000  # one point of the CDF then takes half a second


@dataclass(frozen=True)
class Scaled:
    """``scale * x``. The scales and the law's parameters have one row for each state."""

    scale: Floats
    law: Any

    @np.errstate(all="ignore")
    def quantiles(self, levels: Probabilities) -> Floats:
        ends = np.where(self.scale > 0, self.law.ppf(levels), self.law.isf(levels))
        return np.where(self.scale == 0, 0, self.scale * ends)

    @np.errstate(all="ignore")
    def cdf(self, x: Floats) -> Probabilities:
        below = self.law.cdf(x / self.scale)
        return np.where(self.scale == 0, x >= 0, np.where(self.scale < 0, 1 - below, below))

    @np.errstate(all="ignore")
    def density(self, x: Floats) -> Floats:
        return np.where(self.scale == 0, 0, self.law.pdf(x / self.scale) / np.abs(self.scale))


class TwoSummands:
    """Of one node. ``offset`` is ``(states, 1)``."""

    def __init__(
        self, weights: Probabilities, offset: Floats, first: Scaled, second: Scaled
    ) -> None:
        self._weights, self._offset, self._summands = weights, offset, (first, second)
        spreads = [np.ptp(x.quantiles(np.array([0.16, 0.84])), axis=1) for x in self._summands]
        self._spread = weights @ np.hypot(*spreads)
        self._first_is_narrower = (spreads[0] <= spreads[1])[:, None]
        self._nodes = offset + np.where(
            self._first_is_narrower, *(x.quantiles(special.ndtr(_SCORES)) for x in self._summands)
        )

    def _average(self, of_wider: Callable[[Scaled, Floats], Floats], x: Floats) -> Floats:
        """``(points, 2)``: by all the nodes, and by every other."""
        first, second = self._summands
        rule = np.exp(-(_SCORES**2) / 2)[:, None] * (np.arange(len(_SCORES))[:, None] % [1, 2] == 0)
        found = []
        for point in x.ravel():
            gaps, swap = point - self._nodes, self._first_is_narrower
            values = of_wider(second if swap.any() else first, gaps)
            if swap.any() and not swap.all():
                values = np.where(swap, values, of_wider(first, gaps))
            found.append(self._weights @ values @ rule / rule.sum(axis=0))
        return np.reshape(found, (-1, 2))

    def _checked(self, both: Floats, scale: float) -> Floats:
        if not (np.ptp(both, axis=1) * scale <= _TOLERANCE).all():
            raise IntractableModelError("That sum is too irregular for the trapezoid rule.")
        return both[:, :1]

    def cdf(self, x: Floats) -> Probabilities:
        return self._checked(self._average(Scaled.cdf, x), 1)

    def density(self, x: Floats) -> Floats:
        return self._checked(self._average(Scaled.density, x), self._spread / 10)

    def quantiles(self, levels: Probabilities) -> Floats:
        low, high = (
            self._offset + sum(x.quantiles(shares) for x in self._summands)
            for shares in (levels / 2, (1 + levels) / 2)
        )
        low, high = low.min(axis=0), high.max(axis=0)
        found, inner = np.where(levels == 0, low, high), (levels > 0) & (levels < 1)
        root = find_root(
            lambda x, level: self._average(Scaled.cdf, x)[:, 0].reshape(x.shape) - level,
            (low[inner], high[inner]),
            args=(levels[inner],),
            tolerances={"xatol": 1e-9 * self._spread},
        )
        if not (np.abs(self.cdf(root.x)[:, 0] - levels[inner]) < _TOLERANCE).all():
            raise IntractableModelError("That sum has a value with a probability of its own.")
        found[inner] = root.x
        return found[:, None]
