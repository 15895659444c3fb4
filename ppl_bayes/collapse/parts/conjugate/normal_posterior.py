"""The posterior of a linear Gaussian group, by the QR factorisation of its residuals.

With residuals sqrt(t) * (b + A x) over n rows and d sites, and A = QR,

    x | t ~ Normal(argmin |b + A x|, inverse of (t R'R))
    t ~ Gamma(shape + (n - d) / 2, rate + min |b + A x|^2 / 2)

where the precision t is 1 if the noise is known. Priors are rows like any other. ``b`` is
``(states, rows)``, and ``A`` is ``(states, rows, sites)``.

Gelman et al. (2013), "Bayesian Data Analysis", third edition, sections 14.2 and 14.8.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.parts.conjugate.closed_form import Conjugate
from ppl_bayes.collapse.parts.conjugate.noise_scale import Scale
from ppl_bayes.collapse.parts.part import Sums
from ppl_bayes.integrate.scalar_laws import Normals, ScalarLaws, Standard, rescaled, times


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
        """``(sites, states)``, from the ``(states, weights)`` Gaussian ones and the precision."""
        if self._scale is None:
            return weights.T.copy()
        return np.insert(weights.T, self._scale.site, self._scale.value(precision), axis=0)

    def _typical_precision(self) -> Floats:
        return self._shape / self._rate if self._scale else np.ones(len(self._centre))

    def inner_points(self) -> Iterator[Floats]:
        precision = self._typical_precision()
        yield self._points(self._centre, precision)
        step = self._root @ np.cos(np.arange(self._width)) / np.sqrt(precision)[:, None]
        yield self._points(self._centre + step, 1.3 * precision)

    def log_pdfs(self, points: Floats) -> LogValues:
        found, precision = np.zeros(points.shape), np.ones(points.shape[1])
        if self._scale:
            precision = self._scale.precision(points[self._scale.site])
            found[0] = self._scale.log_pdf(points[self._scale.site])
        residual = np.einsum("sij,sj->is", self._upper, points[self._is_weight].T - self._centre)
        pivots = np.abs(np.diagonal(self._upper, 0, 1, 2)).T * np.sqrt(precision / (2 * np.pi))
        found[0] += (np.log(pivots) - precision * residual**2 / 2).sum(axis=0)
        return found

    def _of_sums(self, sums: Sums) -> tuple[Floats, Floats, Floats]:
        """The centres and squared scales of the weights' share, and the slopes of the scale site."""
        slopes = np.zeros((len(self._centre), sums.count, len(self._is_weight)))
        slopes[:, sums.rows, sums.places] = sums.slopes.T
        weights = slopes[..., self._is_weight]
        spread = ((weights @ self._root) ** 2).sum(axis=-1).T / self._typical_precision()
        centres = (weights @ self._centre[..., None])[..., 0].T
        return centres, spread, slopes[..., ~self._is_weight].sum(axis=-1).T

    def moments(self, sums: Sums) -> tuple[Floats, Floats]:
        centres, spread, own = self._of_sums(sums)
        if self._scale is None:
            return centres, spread
        (mean, variance), shape = self._scale.moments(), self._shape
        means = centres + times(spread, np.where(shape > 0.5, 0, np.nan)) + times(own, mean)
        inflation = shape / np.where(shape > 1, shape - 1, np.nan)
        return means, times(spread, inflation) + times(own**2, variance)

    def summands(self, sums: Sums) -> tuple[ScalarLaws, ...] | None:
        centres, spread, own = self._of_sums(sums)
        if self._scale is None:
            return (Normals(centres, spread),)
        if self._is_weight[sums.places].all():
            degrees = np.broadcast_to(2 * self._shape, spread.shape)
            return (rescaled(Standard("t", (degrees,)), np.sqrt(spread), centres),)
        if self._is_weight[sums.places].any():
            return None
        return (rescaled(self._scale.laws()[np.zeros(sums.count, int)], own),)

    def sample(self, lanes: Indices, rng: np.random.Generator) -> Floats:
        noise, precision = rng.standard_normal((len(lanes), self._width)), np.ones(len(lanes))
        if self._scale:
            precision = rng.gamma(self._shape[lanes]) / self._rate[lanes]
        if len(self._root) == 1:
            steps = noise @ self._root[0].T
        else:
            runs = np.array_split(np.arange(len(lanes)), 1 + noise.size * self._width // 2**24)
            steps = np.vstack(
                [np.einsum("nij,nj->ni", self._root[lanes[k]], noise[k]) for k in runs]
            )
        return self._points(self._centre[lanes] + steps / np.sqrt(precision)[:, None], precision)

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        root = self._root[:, self._column[chosen & self._is_weight]]
        count = root.shape[1]
        log_pdf = -np.linalg.slogdet(2 * np.pi * root @ root.swapaxes(1, 2))[1] / 2
        if self._scale is None:
            return self._centre.T, log_pdf
        shape, rate, site = self._shape, self._rate, self._scale.site
        if not chosen[site]:
            log_pdf += special.gammaln(shape + count / 2) - special.gammaln(shape)
            return self._points(self._centre, shape / rate), log_pdf - count / 2 * np.log(rate)
        precision = self._scale.likeliest_precision(count)
        points = self._points(self._centre, precision)
        log_pdf += self._scale.log_pdf(points[site]) + count / 2 * np.log(precision)
        points[:, np.isnan(precision)] = np.nan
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
