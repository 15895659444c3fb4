"""A mixture of multivariate Student's t laws, to propose from.

    q(x) = sum over k of  w_k g(|inverse(R_k) (x - c_k)|) / |det R_k|

The radial law g is mostly a t that is just heavier than a Gaussian, which wastes few draws, and
partly a wider one with three degrees of freedom, which keeps f / q bounded in f's tails.

The weighted EM step is that of Cappé, Douc, Guillin, Marin and Robert (2008), "Adaptive importance
sampling in general mixture classes".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, LogValues, Points, Probabilities

_HEAVY_SHARE, _HEAVY_FREEDOM, _HEAVY_WIDTH = 0.1, 3.0, 1.3
_NEGLIGIBLE = 1e-3  # of the mean weight: such points have under a thousandth of the mass in all


@dataclass(frozen=True)
class StudentMixture:
    weights: Probabilities  # (components,)
    centres: Floats  # (components, dimensions)
    roots: Floats  # (components, dimensions, dimensions)

    @property
    def size(self) -> int:
        return self.centres.shape[1]

    @property
    def _freedom(self) -> float:
        """With many dimensions, a t must have many degrees of freedom to be near a Gaussian."""
        return max(8.0, 2.0 * self.size)

    @cached_property
    def _inverses(self) -> Floats:
        return np.linalg.inv(self.roots)

    def _squares(self, points: Points) -> Floats:
        """Mahalanobis distances, squared, as ``(components, points)``."""
        scores = (
            inverse @ (points - c[:, None]) for inverse, c in zip(self._inverses, self.centres)
        )
        return np.array([np.einsum("ij,ij->j", x, x) for x in scores])

    def _log_t(self, squares: Floats, freedom: float, width: float) -> LogValues:
        half = (freedom + self.size) / 2
        constant = special.gammaln(half) - special.gammaln(freedom / 2)
        constant -= self.size / 2 * np.log(np.pi * freedom * width**2)
        return constant - half * np.log1p(squares / (freedom * width**2))

    def _log_parts(self, squares: Floats) -> LogValues:
        radial = np.logaddexp(
            np.log1p(-_HEAVY_SHARE) + self._log_t(squares, self._freedom, 1),
            np.log(_HEAVY_SHARE) + self._log_t(squares, _HEAVY_FREEDOM, _HEAVY_WIDTH),
        )
        return radial + (np.log(self.weights) - np.linalg.slogdet(self.roots)[1])[:, None]

    def log_pdf(self, points: Points) -> LogValues:
        parts = self._log_parts(self._squares(points))
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0))

    def responsibilities(self, points: Points) -> Probabilities:
        return special.softmax(self._log_parts(self._squares(points)), axis=0)

    def from_cube(self, cube: Floats) -> Points:
        """Draws, from uniform numbers as ``(dimensions + 2, points)``."""
        edges = np.cumsum(np.outer(self.weights, [1 - _HEAVY_SHARE, _HEAVY_SHARE]))
        component, is_heavy = np.divmod(np.searchsorted(edges[:-1], cube[0] * edges[-1]), 2)
        freedom = np.where(is_heavy, _HEAVY_FREEDOM, self._freedom)
        stretch = np.where(is_heavy, _HEAVY_WIDTH, 1) * np.sqrt(
            freedom / special.chdtri(freedom, cube[1])
        )
        points = special.ndtri(cube[2:]) * stretch
        for k in np.unique(component):
            own = component == k
            points[:, own] = self.centres[k, :, None] + self.roots[k] @ points[:, own]
        return points

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        return self.from_cube(rng.uniform(2.0**-53, 1, (self.size + 2, count)))

    def refitted(self, points: Points, weights: Probabilities) -> "StudentMixture":
        """One step of EM, in which a component with few effective points hardly moves."""
        squares = self._squares(points)
        shares = special.softmax(self._log_parts(squares), axis=0) * weights
        trust = (self._freedom + self.size) / (self._freedom + squares)
        fits = [
            fitted(c, root, points, own, each)
            for c, root, own, each in zip(self.centres, self.roots, shares, trust)
        ]
        masses = np.maximum(shares.sum(axis=1), 1e-300)
        return StudentMixture(masses / masses.sum(), *map(np.array, zip(*fits)))


def fitted(
    centre: Floats, root: Floats, points: Points, weights: Floats, trust: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """The centre and root of weighted points, shrunk towards these. ``trust`` discounts far points."""
    size, total = len(centre), weights.sum()
    if not total > 1e-200:
        return centre, root
    effective = 1 / ((weights / total) ** 2).sum()
    kept = weights > _NEGLIGIBLE * total / len(weights)
    points, weights = points[:, kept], (weights / total * trust)[kept]
    scores = np.linalg.inv(root) @ (points - centre[:, None])
    mean = scores @ weights / weights.sum()
    # A mean has d numbers to estimate, and a covariance about d^2 / 2.
    mean *= effective / (effective + 2 + size)
    gaps, share = scores - mean[:, None], effective / (effective + 4 + size + size**2 / 2)
    spread = share * (gaps * weights) @ gaps.T / weights.sum() + (1 - share) * np.eye(size)
    values, axes = np.linalg.eigh(spread)
    return centre + root @ mean, root @ (axes * np.sqrt(np.maximum(values, 1e-12))) @ axes.T


def joined(parts: Sequence[tuple[float, StudentMixture]]) -> StudentMixture:
    """One mixture from several, each with its share."""
    weights = np.concatenate([share * each.weights for share, each in parts])
    return StudentMixture(
        weights / weights.sum(),
        np.concatenate([each.centres for _, each in parts]),
        np.concatenate([each.roots for _, each in parts]),
    )
