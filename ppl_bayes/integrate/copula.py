"""A proposal for a few skewed coordinates, such as the logarithms of scales that may be near zero.

Scores z follow a multivariate Student's t. Each coordinate is a piecewise linear function of its own
score, through its quantiles. Nelsen (2006), "An Introduction to Copulas".
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, LogValues, Mask, Points, Probabilities

_KNOTS = np.array([-4.2, -3.2, -2.2, -1, 0, 1, 2.2, 3.2, 4.2])
_INNER = _KNOTS[2:-2]  # those that are fitted
_FREEDOM = 8.0
# Near zero a scale's likelihood levels off, and its logarithm has a tail like exp(u) that a pilot run
# may not have reached. These least slopes, below and above, make the proposal's tail about as long.
_WARPED_SLOPES = np.array([1.5, 0.5])
# They are reached in two steps, or a narrow peak's own tail would get next to no draws.
_FIRST_STRETCH = 3.0


@dataclass(frozen=True)
class Copula:
    """``inner`` has the quantiles at the fitted knots; ``root`` is that of the scores' scale."""

    inner: Floats
    root: Floats
    warped: Mask

    @classmethod
    def around(cls, centre: Floats, covariance: Floats, warped: Mask) -> "Copula":
        sds = np.sqrt(covariance.diagonal())
        root = np.linalg.cholesky(covariance / np.outer(sds, sds))
        return cls(centre[:, None] + np.outer(sds, _INNER), root, warped)

    @cached_property
    def quantiles(self) -> Floats:
        slopes = (np.diff(self.inner) / np.diff(_INNER))[:, [0, -1]]
        far = np.maximum(slopes, np.outer(self.warped, _WARPED_SLOPES))
        steps = np.cumsum([np.minimum(far, _FIRST_STRETCH * slopes), far], axis=0).T
        return np.hstack(
            [self.inner[:, :1] - steps[0, :, ::-1], self.inner, self.inner[:, -1:] + steps[1]]
        )

    def refitted(self, points: Points, weights: Probabilities) -> "Copula":
        """To a weighted sample; the less far, the fewer draws that is worth."""
        order, size = np.argsort(points), 1 / (weights**2).sum()
        below = np.cumsum(weights[order], axis=1) - weights[order] / 2
        ordered, trust = np.take_along_axis(points, order, 1), size / (size + 10)
        found = np.array([np.interp(special.ndtr(_INNER), *each) for each in zip(below, ordered)])
        moved = replace(self, inner=trust * found + (1 - trust) * self.inner)
        scores = np.clip(moved.scores(points), -3, 3)
        scores -= (scores @ weights)[:, None]
        scale = trust * (scores * weights) @ scores.T + (1 - trust) * self.root @ self.root.T
        sds = np.sqrt(scale.diagonal())
        return replace(moved, root=np.linalg.cholesky(scale / np.outer(sds, sds)))

    def widened(self, factor: float) -> "Copula":
        middle = np.median(self.inner, axis=1, keepdims=True)
        return replace(self, inner=middle + factor * (self.inner - middle))

    def scores(self, points: Points) -> Floats:
        pieces = (points[:, None] > self.quantiles[:, 1:-1, None]).sum(axis=1)
        starts, slopes = self._lines(pieces)
        return _KNOTS[pieces] + (points - starts) / slopes

    def _lines(self, pieces: Floats) -> tuple[Floats, Floats]:
        starts, slopes = self.quantiles, np.diff(self.quantiles) / np.diff(_KNOTS)
        return np.take_along_axis(starts, pieces, 1), np.take_along_axis(slopes, pieces, 1)

    def at(self, scores: Floats) -> Points:
        pieces = np.searchsorted(_KNOTS[1:-1], scores)
        starts, slopes = self._lines(pieces)
        return starts + slopes * (scores - _KNOTS[pieces])

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        plain = rng.standard_normal((len(self.root), count))
        return self.at(self.root @ plain / np.sqrt(rng.chisquare(_FREEDOM, count) / _FREEDOM))

    def log_pdf(self, points: Points) -> LogValues:
        size, scores = len(self.root), self.scores(points)
        squares = (np.linalg.solve(self.root, scores) ** 2).sum(axis=0)
        logs = special.gammaln((_FREEDOM + size) / 2) - special.gammaln(_FREEDOM / 2)
        logs -= size / 2 * np.log(_FREEDOM * np.pi) + np.log(self.root.diagonal()).sum()
        slopes = self._lines(np.searchsorted(_KNOTS[1:-1], scores))[1]
        return (
            logs - (_FREEDOM + size) / 2 * np.log1p(squares / _FREEDOM) - np.log(slopes).sum(axis=0)
        )
