"""Gamma priors on the rates of Poisson counts or of waiting times."""

from typing import Any

import numpy as np
from scipy import stats

from ppl_bayes.arrays import Array
from ppl_bayes.collapse.conjugate.family import Conjugate, weighted_sum
from ppl_bayes.collapse.conjugate.rows import NotConjugateError


class Rates(Conjugate):
    def __init__(
        self, offset: Array, slopes: Array, events: Array, exposure: Array, is_prior: Array
    ) -> None:
        used = slopes != 0
        if (used.sum(axis=-1) > 1).any() or (used.any(axis=-1) & (offset != 0)).any():
            raise NotConjugateError

        def totals(rows: Array) -> tuple[Array, Array]:
            return (
                np.einsum("sr,srj->sj", events * rows, used),
                np.einsum("sr,srj->sj", exposure * rows, slopes),
            )

        self._events, self._exposure = totals(~is_prior)
        # A state with other values is impossible, which the model's own density will say.
        self._shape, self._rate = (np.where(x > 0, x, 1.0) for x in totals(np.array(True)))

    def _log_pdfs(self, points: Array) -> Array:
        return stats.gamma.logpdf(points, self._shape, scale=1 / self._rate)

    def inner_points(self) -> tuple[Array, Array]:
        tilt = np.cos(np.arange(self._shape.shape[1]))
        return self.mean(), (self._shape + 2 + tilt) / self._rate

    def log_pdf(self, points: Array) -> Array:
        return self._log_pdfs(points).sum(axis=1)

    def mean(self) -> Array:
        return self._shape / self._rate

    def variance(self, sites: Array, slopes: Array) -> Array:
        return weighted_sum(slopes**2, (self._shape / self._rate**2)[:, sites])

    def site_law(self, site: int) -> Any:
        return stats.gamma(self._shape[:, [site]], scale=1 / self._rate[:, [site]])

    def sample(self, states: Array, rng: np.random.Generator) -> Array:
        return np.maximum(rng.gamma(self._shape[states]) / self._rate[states], 1e-300)

    def mode(self, chosen: Array) -> tuple[Array, Array]:
        points = np.maximum(self._shape - 1, 0) / self._rate
        log_pdf = self._log_pdfs(points)[:, chosen].sum(axis=1)
        points[log_pdf == np.inf] = np.nan
        return points, log_pdf

    def likeliest(self) -> tuple[Array, Array]:
        exposed = self._exposure > 0
        return self._events / np.where(exposed, self._exposure, 1), exposed.all(axis=1)
