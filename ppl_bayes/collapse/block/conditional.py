"""The block given a batch of outer values: its density, and Gaussians that are fitted to it.

Each row's term is replaced by a parabola in its features, from differences. With a short step that is
Laplace's fit. With a step of sqrt(3) SDs it is the three-point Gauss-Hermite rule for the term's average
slope and curvature, and so the variational fit (Opper and Archambeau 2009). Arrays have the lanes last.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Points
from ppl_bayes.collapse.block.algebra import DenseAlgebra, Factor, SparseAlgebra, inverted, times
from ppl_bayes.collapse.block.terms import BlockTerms
from ppl_bayes.integrate.landscape import defined

_SHORT_STEP = 1e-3  # of a difference, beside the features' usual size
_NEWTON_STEPS, _HALVINGS = 30, 20
_LEAST_STEPS, _MOST_STEPS, _DAMPING = 3, 30, 0.7  # of the variational fit
_SETTLED = (
    0.05  # twice its rise, over the root of the size, which is about what the draws' noise leaves
)


@dataclass(frozen=True)
class Parabolas:
    """``centres`` and ``slopes`` are ``(rows, places, lanes)``; ``bends`` has a second axis of places."""

    centres: Floats
    slopes: Floats
    bends: Floats

    def concave(self) -> "Parabolas":
        """With no direction that bends upwards."""
        if self.bends.shape[1] == 1:
            return Parabolas(self.centres, self.slopes, np.fmax(self.bends, 0))
        if self.bends.shape[1] == 2:  # eigh takes ten times as long
            (a, b), (_, d) = np.moveaxis(np.nan_to_num(self.bends), 0, 2)
            middle, radius = (a + d) / 2, np.hypot((a - d) / 2, b) + 1e-300
            high, low = np.maximum(middle + radius, 0), np.maximum(middle - radius, 0)
            share, level = (high - low) / (2 * radius), (high + low) / 2
            bends = [
                [level + share * (a - middle), share * b],
                [share * b, level + share * (d - middle)],
            ]
            return Parabolas(self.centres, self.slopes, np.moveaxis(np.array(bends), 2, 0))
        values, axes = np.linalg.eigh(
            np.moveaxis(np.nan_to_num(self.bends, posinf=0, neginf=0), -1, 1)
        )
        bends = axes * np.maximum(values, 0)[..., None, :] @ axes.mT
        return Parabolas(self.centres, self.slopes, np.moveaxis(bends, 1, -1))


@dataclass(frozen=True)
class Gaussian:
    mean: Points
    factor: Factor
    parabolas: Parabolas


class Conditional:
    """With one column of ``points``, every method takes any number of lanes."""

    def __init__(
        self, terms: BlockTerms, algebra: DenseAlgebra | SparseAlgebra, points: Points
    ) -> None:
        self._terms, self._algebra, self.n_lanes = terms, algebra, points.shape[1]
        self.points = points
        self._coefficients, self._fixed = terms.features.coefficients(points), terms.fixed(points)
        self._factors, self._free = terms.weights(points), terms.free.total(points)
        self._weights = terms.to_products @ self._factors
        self._precisions = []
        for residuals, covariance in terms.normals:
            count, order = residuals.shape
            _, precision, log_det = inverted(covariance(points).T.reshape(-1, order, order))
            self._precisions.append(precision)
            self._free = self._free - count * (log_det + order * np.log(2 * np.pi)) / 2

    def features(self, x: Points, offset: float = 1) -> Floats:
        return self._terms.features.at(self._coefficients, x, offset)

    def _row_inputs(self, own: Floats) -> Floats:
        return np.vstack([own, np.broadcast_to(self._fixed, (len(self._fixed), own.shape[1]))])

    def _gaussian_part(self, features: Floats) -> tuple[LogValues, Floats]:
        """Its value, and its slope along each feature."""
        terms = self._terms
        a, b = features[terms.first], self._weights * features[terms.second]
        slopes = terms.to_first @ b + terms.to_second @ (self._weights * a)
        value = np.einsum("pl,pl->l", a, b) + self._free
        for (residuals, _), precision in zip(terms.normals, self._precisions):
            for own in residuals:
                pull = times(precision, features[own])
                value -= np.einsum("pl,pl->l", features[own], pull) / 2
                np.subtract.at(slopes, own, pull)
        return value, slopes

    def log_density(self, x: Points) -> LogValues:
        features = self.features(x)
        rows = self._terms.rows.total(self._row_inputs(features[: self._terms.n_own]))
        return defined(self._gaussian_part(features)[0] + rows)

    def parabolas(self, x: Points, steps: Floats | None = None) -> Parabolas:
        """Around x, with ``steps`` for the rows' features, by default short ones."""
        terms, features = self._terms, self.features(x)
        own, size = features[: terms.n_own], terms.row_features.shape[1]
        if steps is None:
            steps = (
                np.full(own.shape, _SHORT_STEP) * np.clip(own.std(axis=0), 1, None)
                if len(own)
                else own
            )

        slopes = np.zeros((len(terms.row_features), size, own.shape[1]))
        bends = np.zeros((len(slopes), size, *slopes.shape[1:]))
        for shift in map(np.array, itertools.product((-1, 0, 1), repeat=size)):
            rows = terms.to_rows @ terms.rows(
                self._row_inputs(own + shift[terms.places, None] * steps)
            )
            rows *= np.where(shift, 1 / 6, 2 / 3).prod()
            slopes += rows[:, None] * 3 * shift[:, None]
            bends -= (
                rows[:, None, None] * (9 * np.outer(shift, shift) - 3 * np.eye(size))[..., None]
            )
        lengths = np.vstack([steps, np.ones(features[terms.n_own :].shape)])[terms.row_features]
        bends /= lengths[:, None] * lengths[:, :, None]
        return Parabolas(features[terms.row_features], slopes / lengths, bends)

    def gaussian(self, parabolas: Parabolas, x: Points | None = None) -> tuple[Gaussian, Floats]:
        """The one that they give, and twice its rise from x, which only limits the rounding.

        Rows may bend upwards, unless that leaves a lane with no peak.
        """
        found = self._gaussian(parabolas, x)
        if (has_peak := np.isfinite(found[0].factor.log_det)).all():
            return found
        bends = np.where(has_peak, parabolas.bends, parabolas.concave().bends)
        return self._gaussian(Parabolas(parabolas.centres, parabolas.slopes, bends), x)

    def _gaussian(self, parabolas: Parabolas, x: Points | None) -> tuple[Gaussian, Floats]:
        terms = self._terms
        x = np.zeros((len(terms.inner), self.n_lanes)) if x is None else x
        features = self.features(x)
        gaps = features[terms.row_features] - parabolas.centres
        own = parabolas.slopes - (parabolas.bends * gaps[:, None]).sum(axis=2)
        slopes = self._gaussian_part(features)[1] + terms.from_rows @ own.reshape(-1, self.n_lanes)
        bends = np.broadcast_to(parabolas.bends, (*parabolas.bends.shape[:3], self.n_lanes))
        weights = np.vstack([self._factors, bends.reshape(-1, self.n_lanes)])
        factor = self._algebra.factor(self._coefficients, weights, self._precisions)
        gradient = terms.features.pulled_back(self._coefficients, slopes)
        step = factor.solve(gradient)
        return Gaussian(x + step, factor, parabolas), np.einsum("il,il->l", gradient, step)

    def laplace(self, x: Points, arrived: float) -> tuple[Points, LogValues]:
        """The peak above x, by Newton's method; and Laplace's estimate of the log integral.

        It has ``arrived`` once twice the rise that is left is under so many nats.
        """
        height = self.log_density(x)
        for _ in range(_NEWTON_STEPS):
            fit, rise = self.gaussian(self.parabolas(x), x)
            if not self._terms.n_own:  # it is Gaussian
                x, height = fit.mean, self.log_density(fit.mean)
                break
            if not (is_active := (rise > arrived) & np.isfinite(fit.factor.log_det)).any():
                break
            step, before = fit.mean - x, height
            for _ in range(_HALVINGS):
                trial = self.log_density(x + step)
                has_risen = is_active & (trial > height)
                x, height = np.where(has_risen, x + step, x), np.where(has_risen, trial, height)
                if not (is_active := is_active & ~has_risen & (rise > 10 * arrived)).any():
                    break
                step = step / 4
            if not (height > before + arrived / 4).any():
                break
        return x, defined(height + (len(x) * np.log(2 * np.pi) - fit.factor.log_det) / 2)

    def under(self, parabolas: Parabolas) -> LogValues:
        """The log integral, but for a constant, if the rows kept these parabolas at every outer point."""
        terms, fit = self._terms, self.gaussian(parabolas)[0]
        features = self.features(fit.mean)
        gaps = features[terms.row_features] - parabolas.centres
        rises = gaps * (parabolas.slopes - (parabolas.bends * gaps[:, None]).sum(axis=2) / 2)
        value = self._gaussian_part(features)[0] + rises.sum(axis=(0, 1)) - fit.factor.log_det / 2
        features[terms.row_features] = parabolas.centres
        return value + terms.rows.total(self._row_inputs(features[: terms.n_own]))

    def variational(
        self, parabolas: Parabolas, n_draws: int, rng: np.random.Generator
    ) -> Parabolas:
        """From a rough fit. The features' SDs are those of so many draws, at each of some steps."""
        n_own, x = self._terms.n_own, self.gaussian(parabolas)[0].mean
        count = n_draws if self.n_lanes == 1 else self.n_lanes
        squares = np.zeros((n_own, self.n_lanes))
        for number in range(_MOST_STEPS if n_own else 0):
            fit, rise = self.gaussian(parabolas, x)
            if number >= _LEAST_STEPS and not np.nanmedian(rise) > _SETTLED * len(x) ** 0.5:
                break
            fresh = np.zeros(squares.shape)
            for _ in range(n_draws * self.n_lanes // count):
                drawn = (
                    self.features(fit.factor.solve(fit.factor.noise(rng, count)), 0)[:n_own] ** 2
                )
                fresh += drawn.reshape(n_own, self.n_lanes, -1).sum(axis=-1) / n_draws
            squares += (fresh - squares) / min(number + 1, 3)
            # A whole step can overshoot, and so can one that is longer than a typical draw.
            x = x + _DAMPING * np.fmin(np.sqrt(len(x) / rise) / 2, 1) * (fit.mean - x)
            parabolas = self.parabolas(x, np.sqrt(3 * squares) + 1e-150)
        return parabolas
