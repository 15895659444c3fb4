"""A mixture of scalar laws over lanes:  F(x) = sum over lanes k of  w_k F_k(x).

Its quantile lies between the least and the greatest of the lanes' own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.optimize.elementwise import bracket_root, find_root

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.integrate.scalar_laws import Distributions, ScalarLaws
from ppl_bayes.posterior.laws.quantiles import by_bisection

_VALUES = 2**21  # points times nodes times lanes, in one evaluation
_TYPICAL_LANES = 16
_NO_BRACKET = -1  # a status of SciPy's


@dataclass(frozen=True)
class Mixture:
    """A ``Distribution`` of so many nodes. It ``is_exact`` unless its lanes are those of a rule."""

    laws: Distributions
    weights: Probabilities
    n_nodes: int
    is_exact: bool = True

    @np.errstate(all="ignore")
    def _in_runs(self, ask: Callable[[Floats], Floats], rows: Floats) -> Floats:
        step = max(1, _VALUES // (self.n_nodes * len(self.weights)))
        return np.concatenate(
            [ask(rows[start : start + step]) for start in range(0, len(rows), step)]
        )

    def cdf(self, x: Floats) -> Probabilities:
        return self._in_runs(lambda some: self.laws.cdf(some[..., None]) @ self.weights, x)

    def density(self, x: Floats) -> Floats:
        return self._in_runs(lambda some: self.laws.density(some[..., None]) @ self.weights, x)

    def quantiles(self, levels: Probabilities) -> Floats:
        return self._in_runs(self._quantiles, levels[:, None])

    def bracket(self, levels: Probabilities) -> tuple[Floats, Floats]:
        """Of the quantiles at a column of levels. A rule's far lanes are left out."""
        shares = (np.arange(_TYPICAL_LANES) + 0.5) / _TYPICAL_LANES
        typical = np.searchsorted(np.cumsum(self.weights[:-1]), shares)
        laws = self.laws[:, np.flatnonzero(self.weights) if self.is_exact else typical]
        low, high = laws.bracket(special.ndtri(levels)[..., None])
        return low.min(axis=-1), high.max(axis=-1)

    def _quantiles(self, levels: Probabilities) -> Floats:
        (low, high), inner = self.bracket(levels), (levels[:, 0] > 0) & (levels[:, 0] < 1)
        found = np.where(levels == 1, high, low)
        if inner.any() and self.is_exact and isinstance(self.laws, ScalarLaws):
            found[inner] = by_bisection(self.cdf, levels[inner], low[inner], high[inner])
        elif inner.any():
            found[inner] = self._roots(levels[inner], low[inner], high[inner])
        return found

    def _roots(self, levels: Probabilities, low: Floats, high: Floats) -> Floats:
        """By Chandrupatla's method, on normal scores, in which a CDF is nearly straight."""

        def miss(x: Floats, node: Indices, score: Floats) -> Floats:
            below = self.laws[node.ravel().astype(int)].cdf(x.reshape(-1, 1)) @ self.weights
            return special.ndtri(np.clip(below.reshape(x.shape), 1e-300, 1 - 1e-16)) - score

        args = tuple(np.broadcast_arrays(np.arange(self.n_nodes), special.ndtri(levels)))
        margin = 0.3 * (high - low) + 1e-14 * np.abs(high) + 1e-300
        ends, tolerances = (low - margin, high + margin), {"fatol": 1e-8, "xrtol": 1e-13}
        found = find_root(miss, ends, args=args, tolerances=tolerances, maxiter=120)
        if (found.status == _NO_BRACKET).any():
            ends = bracket_root(miss, *ends, args=args).bracket
            found = find_root(miss, ends, args=args, tolerances=tolerances, maxiter=120)
        # At a point mass the CDF jumps past the level, and the bracket closes on it.
        (low, high), whole = found.bracket, np.round(found.bracket[1])
        atoms = np.where((low <= whole) & (whole <= high), whole + 0.0, high)
        return np.where(np.abs(found.f_x) > 1e-5, atoms, found.x)
