"""The posterior of a linear Gaussian group, by the QR factorisation of its residuals.

With residuals sqrt(t) * (b + A x) over n rows and d sites, and A = QR,

    x | t ~ Normal(argmin |b + A x|, inverse of (t R'R))
    t ~ Gamma(shape + (n - d) / 2, rate + min |b + A x|^2 / 2)

where the precision t is 1 if the noise is known. Priors are rows like any other. ``b`` is
``(states, rows)``, and ``A`` is ``(states, rows, sites)``.

Gelman et al. (2013), "Bayesian Data Analysis", third edition, sections 14.2 and 14.8.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special, stats

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.conjugate.family import Conjugate, weighted_sum
from ppl_bayes.collapse.conjugate.noise_scale import Scale


class ImproperPosteriorError(Exception):
    """Flat priors leave some direction of the sites undetermined."""


def _least_squares(offset: Floats, slopes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Minimise ``|offset + slopes @ x|``: R of the QR, x, the residual sum, and whether x is unique."""
    n_states, n_rows, width = slopes.shape
    system = np.zeros((n_states, max(n_rows, width + 1), width + 1))
    system[:, :n_rows, :width], system[:, :n_rows, width] = slopes, -offset
    factor = np.linalg.qr(system, mode="r")
    upper = factor[:, :width, :width].copy()
    lengths = np.linalg.norm(slopes, axis=1)
    unique = (np.abs(np.diagonal(upper, 0, 1, 2)) > 1e-14 * lengths).all(axis=1)
    upper[~unique] = np.eye(width)
    solution = np.linalg.solve(upper, factor[:, :width, width:])[..., 0]
    return upper, solution, factor[:, width, width] ** 2, unique


class Gaussian(Conjugate):
    """Rows are standardised residuals ``offset + slopes @ x``, at a scale of one."""

    def __init__(
        self, offset: Floats, slopes: Floats, repeats: Indices, is_prior: Mask, scale: Scale | None
    ) -> None:
        root = np.sqrt(repeats)
        offset, slopes = offset * root, slopes * root[:, None]
        # A state with a scale of zero is impossible, which the model's own density will say.
        invalid = ~(np.isfinite(offset).all(axis=1) & np.isfinite(slopes).all(axis=(1, 2)))
        offset[invalid], slopes[invalid] = 0, np.eye(*slopes.shape[1:])
        self._upper, self._centre, residual, unique = _least_squares(offset, slopes)
        if not unique.all():
            raise ImproperPosteriorError
        self._data = offset[:, ~is_prior], slopes[:, ~is_prior], repeats[~is_prior].sum()
        self._scale, self._width = scale, slopes.shape[2]
        self._root = np.linalg.inv(self._upper)
        self._is_weight = np.arange(self._width + bool(scale)) != (scale.site if scale else -1)
        self._column = np.cumsum(self._is_weight) - 1
        self.scale_sites = [scale.site] if scale else []
        # An SD is proportional to the scale site to this power.
        self.noise_exponent = -scale.power / 2 if scale and not scale.is_log else np.nan
        if scale:
            self._shape = scale.shape + (repeats.sum() - self._width) / 2
            self._rate = scale.rate + residual / 2
            if not ((self._shape > 0) & (self._rate > 0)).all():
                raise ImproperPosteriorError
            self._scale = replace(scale, shape=self._shape, rate=self._rate)

    def _points(self, weights: Floats, precision: Any) -> Floats:
        """All the sites, from the Gaussian ones and the precision."""
        if self._scale is None:
            return weights.copy()
        return np.insert(weights, self._scale.site, self._scale.value(precision), axis=1)

    def _typical_precision(self) -> Floats:
        return self._shape / self._rate if self._scale else np.ones(len(self._centre))

    def inner_points(self) -> tuple[Floats, Floats]:
        precision = self._typical_precision()
        step = self._root @ np.cos(np.arange(self._width)) / np.sqrt(precision)[:, None]
        return self._points(self._centre, precision), self._points(
            self._centre + step, 1.3 * precision
        )

    def log_pdf(self, points: Floats) -> LogValues:
        log_pdf, precision = np.zeros(len(points)), np.ones(len(points))
        if self._scale:
            precision = self._scale.precision(points[:, self._scale.site])
            log_pdf = self.site_law(self._scale.site).logpdf(points[:, [self._scale.site]])[:, 0]
        residual = np.einsum("sij,sj->si", self._upper, points[:, self._is_weight] - self._centre)
        log_det = np.log(np.abs(np.diagonal(self._upper, 0, 1, 2))).sum(axis=1)
        log_pdf += log_det + self._width / 2 * np.log(precision / (2 * np.pi))
        return log_pdf - precision * (residual**2).sum(axis=1) / 2

    def mean(self) -> Floats:
        if self._scale is None:
            return self._centre
        weights = np.where(self._shape[:, None] > 0.5, self._centre, np.nan)
        return np.insert(weights, self._scale.site, self._scale.moments()[0], axis=1)

    def spread(self, sites: Indices, slopes: Floats) -> Floats:
        """The squared scale of sums of weights: their variance, or their Student-t's."""
        weights = self._is_weight[sites]
        rows = slopes[..., weights] @ self._root[:, self._column[sites[weights]]]
        return (rows**2).sum(axis=-1) / self._typical_precision()[:, None]

    def variance(self, sites: Indices, slopes: Floats) -> Floats:
        spread = self.spread(sites, slopes)
        if self._scale is None:
            return spread
        inflation = self._shape / np.where(self._shape > 1, self._shape - 1, np.nan)
        own = (slopes[..., ~self._is_weight[sites]] ** 2).sum(axis=-1)
        return weighted_sum(np.stack([spread, own], -1), np.c_[inflation, self._scale.moments()[1]])

    def centre(self, sites: Indices) -> Floats:
        """The mode of Gaussian sites, which is their mean where that exists."""
        return self._centre[:, self._column[sites]]

    def sum_law(self, sites: Indices) -> Any:
        """The law, at centre 0 and scale 1, of every sum of these sites; None if they have none."""
        if not self._is_weight[sites].all():
            return None
        return stats.t(2 * self._shape[:, None]) if self._scale else stats.norm()

    def site_law(self, site: int) -> Any:
        if self._scale and site == self._scale.site:
            return self._scale.law()
        sites = np.array([site])
        centre, width = self.centre(sites), np.sqrt(self.spread(sites, np.ones((1, 1, 1))))
        if self._scale:
            return stats.t(2 * self._shape[:, None], centre, width)
        return stats.norm(centre, width)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((len(states), self._width))
        precision = np.ones(len(states))
        if self._scale:
            precision = rng.gamma(self._shape[states]) / self._rate[states]
        if len(self._root) == 1:
            steps = noise @ self._root[0].T
        else:
            steps = np.einsum("nij,nj->ni", self._root[states], noise)
        return self._points(self._centre[states] + steps / np.sqrt(precision)[:, None], precision)

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        root = self._root[:, self._column[chosen & self._is_weight]]
        count = root.shape[1]
        log_pdf = -np.linalg.slogdet(2 * np.pi * root @ root.swapaxes(1, 2))[1] / 2
        if self._scale is None:
            return self._centre, log_pdf
        shape, rate, site = self._shape, self._rate, self._scale.site
        if not chosen[site]:
            log_pdf += special.gammaln(shape + count / 2) - special.gammaln(shape)
            return self._points(self._centre, shape / rate), log_pdf - count / 2 * np.log(rate)
        precision = self._scale.likeliest_precision(count)
        points = self._points(self._centre, precision)
        log_pdf += self.site_law(site).logpdf(points[:, [site]])[:, 0] + count / 2 * np.log(
            precision
        )
        points[np.isnan(precision)] = np.nan
        return points, np.where(np.isnan(precision), np.inf, log_pdf)

    def likeliest(self) -> tuple[Floats, Mask]:
        offset, slopes, n_rows = self._data
        _, solution, residual, unique = _least_squares(offset, slopes)
        for state in np.flatnonzero(~unique):
            solution[state] = np.linalg.lstsq(slopes[state], -offset[state])[0]
            residual[state] = ((offset[state] + slopes[state] @ solution[state]) ** 2).sum()
        if self._scale:
            n_rows += 2 * self._scale.pull
            unique &= (n_rows > 0) & (residual > 1e-28 * (offset**2).sum(axis=1))
        return self._points(solution, max(n_rows, 1e-9) / np.maximum(residual, 1e-300)), unique
