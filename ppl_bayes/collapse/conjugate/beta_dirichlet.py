"""Beta and Dirichlet priors on the probabilities of counted outcomes."""

from typing import Any

import numpy as np
from scipy import special, stats

from ppl_bayes.arrays import Array
from ppl_bayes.collapse.conjugate.family import Conjugate
from ppl_bayes.collapse.conjugate.rows import NotConjugateError


class Shares(Conjugate):
    """Each site is a cell of some simplex. A Beta site adds a further cell, for its complement."""

    def __init__(
        self,
        simplex: Array,
        is_beta: Array,
        offset: Array,
        slopes: Array,
        counts: Array,
        is_prior: Array,
    ) -> None:
        n_used = (slopes != 0).sum(axis=-1)
        direct = (slopes == 1) & (offset == 0)[..., None]
        complement = (slopes == -1) & (offset == 1)[..., None] & is_beta
        if (n_used > 1).any() or ((slopes != 0) & ~direct & ~complement).any():
            raise NotConjugateError
        cells = np.concatenate([direct, complement[..., is_beta]], axis=-1)
        self._n_sites = len(simplex)
        self._simplex = np.unique(np.append(simplex, simplex[is_beta]), return_inverse=True)[1]
        self._member = np.eye(self._simplex.max() + 1)[self._simplex]
        self._is_beta = is_beta
        self._seen = np.einsum("sr,src->sc", counts * ~is_prior, cells)
        self._alpha = self._seen + np.einsum("sr,src->sc", counts * is_prior, cells)
        # Such a state is impossible, which the model's own density will say.
        self._alpha[~(self._alpha > 0)] = 1.0
        self._total = self._totals(self._alpha)

    def _totals(self, cells: Array) -> Array:
        return (cells @ self._member)[:, self._simplex]

    def _normalised(self, cells: Array) -> Array:
        return (cells / self._totals(cells))[:, : self._n_sites]

    def inner_points(self) -> tuple[Array, Array]:
        tilt = np.cos(np.arange(self._alpha.shape[1]))
        return self._normalised(self._alpha + 1), self._normalised(self._alpha + 2 + tilt)

    def _log_kernels(self, points: Array) -> Array:
        cells = np.hstack([points, 1 - points[:, self._is_beta]])
        logs = special.xlogy(self._alpha - 1, cells) - special.gammaln(self._alpha)
        return logs + special.gammaln(self._total) / self._totals(np.ones_like(cells))

    def log_pdf(self, points: Array) -> Array:
        return self._log_kernels(points).sum(axis=1)

    def mean(self) -> Array:
        return self._normalised(self._alpha)

    def variance(self, sites: Array, slopes: Array) -> Array:
        weighted = slopes * self.mean()[:, None, sites]
        shrink = 1 / (self._total[:, None, sites] + 1)
        between = (weighted * np.sqrt(shrink)) @ self._member[sites]
        return np.maximum((weighted * slopes * shrink).sum(-1) - (between**2).sum(-1), 0)

    def site_law(self, site: int) -> Any:
        alpha = self._alpha[:, [site]]
        return stats.beta(alpha, self._total[:, [site]] - alpha)

    def sample(self, states: Array, rng: np.random.Generator) -> Array:
        # In logs, since a Gamma draw of small shape underflows.
        alpha = self._alpha[states]
        logs = np.log(rng.gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
        for members in self._member.T.astype(bool):
            logs[:, members] -= special.logsumexp(logs[:, members], axis=1, keepdims=True)
        return np.clip(np.exp(logs[:, : self._n_sites]), 1e-300, 1 - 1e-16)

    def mode(self, chosen: Array) -> tuple[Array, Array]:
        cells = np.append(chosen, chosen[self._is_beta])
        excess = self._alpha - 1
        flat = self._totals(np.abs(excess)) == 0
        points = self._normalised(np.where(flat | (excess < 0), 1, excess))
        log_pdf = self._log_kernels(points)[:, cells].sum(axis=1)
        unbounded = (excess < 0)[:, cells].any(axis=1)
        points[unbounded | flat[:, cells].any(axis=1)] = np.nan
        return points, np.where(unbounded, np.inf, log_pdf)

    def likeliest(self) -> tuple[Array, Array]:
        unseen = self._totals(self._seen) == 0
        return self._normalised(self._seen + unseen), ~unseen.any(axis=1)
