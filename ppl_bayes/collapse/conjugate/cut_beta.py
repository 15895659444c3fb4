"""A probability that is uniform below some bound, such as label noise below one half.

The posterior is a Beta(a, b) cut at ``top``. With I the regularised incomplete beta function,

    E[p^(k + 1)] / E[p^k] = (a + k) / (a + b + k) * I(a + k + 1, b; top) / I(a + k, b; top)
"""

from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.conjugate.extra_laws import cut_beta
from ppl_bayes.collapse.conjugate.family import Conjugate
from ppl_bayes.collapse.conjugate.rows import NotConjugateError


class CutBeta(Conjugate):
    """The Beta posterior that a uniform prior on all of [0, 1] would give, cut at ``top``."""

    def __init__(self, a: Floats, b: Floats, top: float) -> None:
        self._a, self._b = a, b
        self._top = np.full_like(self._a, top)
        self._law = cut_beta(self._a, self._b, self._top)
        if not (special.betainc(self._a + 2, self._b, top) > 1e-290).all():
            raise NotConjugateError  # the part that is kept underflows

    def _next_ratio(self, extra: int) -> Floats:
        """E[x^(extra + 1)] / E[x^extra]."""
        a, b = self._a + extra, self._b
        return a / (a + b) * special.betainc(a + 1, b, self._top) / special.betainc(a, b, self._top)

    def inner_points(self) -> tuple[Floats, Floats]:
        return self.mean(), 0.9 * self.mean()

    def log_pdf(self, points: Floats) -> LogValues:
        return self._law.logpdf(points)[:, 0]

    def mean(self) -> Floats:
        return self._next_ratio(0)

    def variance(self, sites: Indices, slopes: Floats) -> Floats:
        return slopes[..., 0] ** 2 * self.mean() * (self._next_ratio(1) - self.mean())

    def site_law(self, site: int) -> Any:
        return self._law

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return cut_beta.ppf(
            rng.random((len(states), 1)), self._a[states], self._b[states], self._top[states]
        )

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        points, unique = self.likeliest()
        return np.where(unique[:, None], points, np.nan), self.log_pdf(points)

    def likeliest(self) -> tuple[Floats, Mask]:
        trials = self._a + self._b - 2
        return np.minimum((self._a - 1) / np.maximum(trials, 1), self._top), trials[:, 0] > 0
