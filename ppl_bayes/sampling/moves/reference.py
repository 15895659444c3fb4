"""The first rung: independent coordinates that are easy to draw, and as wide as the prior."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ppl_bayes.arrays import Array
from ppl_bayes.graph.pymc.distributions import parameters
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_WIDEST_WARPED = 20.0  # a Gamma(.001, .001) prior spans more orders of magnitude than a double


@dataclass(frozen=True)
class Reference:
    """Finite sites are uniform, and the rest Laplace. Multinomials keep their totals."""

    low: Array
    high: Array
    centre: Array
    scale: Array
    whole: Array
    totals: Array

    def cover(self, points: Array) -> None:
        """Widen, in place, where the posterior's ``(points, coordinates)`` lie far out in a tail.

        A constraint that the reference never meets would otherwise cut the ladder in two.
        """
        np.maximum(self.scale, np.median(np.abs(points - self.centre), axis=0) / 2, out=self.scale)

    @property
    def log_normaliser(self) -> float:
        finite = np.isinf(self.scale)
        scale = np.where(finite, 1, self.scale)
        ratio = np.exp(-1 / scale)
        tails = (
            2 * ratio
            - ratio ** (self.centre - self.low + 1)
            - ratio ** (self.high - self.centre + 1)
        )
        sizes = np.where(self.whole, 1 - tails / np.expm1(-1 / scale), 2 * scale)
        logs = np.log(np.where(finite, self.high - self.low + 1, sizes))
        for first, stop, total in self.totals:
            logs[first:stop] = 0
            logs[first] = gammaln(total + stop - first) - gammaln(total + 1) - gammaln(stop - first)
        return float(logs.sum())


def fit_reference(coordinates: Unconstrained, prior_draws: Array) -> Reference:
    """``prior_draws`` are ``(draws, coordinates)``, and may hold values that are not finite."""
    density, slots = coordinates.density, coordinates.slots
    whole = slots < density.n_sites
    low, high = np.full((2, len(slots)), [[-np.inf], [np.inf]])
    low[whole], high[whole] = density.low[slots[whole]], density.high[slots[whole]]
    finite = np.isfinite(high - low)
    usable = np.where(np.isfinite(prior_draws), prior_draws, 0)
    lower, centre, upper = np.quantile(usable, [0.1, 0.5, 0.9], axis=0)
    scale = np.where(upper > lower, (upper - lower) / 2.5, 1.0)
    warped = coordinates.warped[slots]
    scale = np.where(warped, np.minimum(scale, _WIDEST_WARPED), scale)
    centre = np.where(warped, np.clip(centre, -50, 50), centre)
    centre = np.where(whole, np.clip(np.round(centre), low, high), centre)
    scale = np.where(whole, np.maximum(scale, 1.0), scale)
    return Reference(
        low, high, centre, np.where(finite, np.inf, scale), whole, _fixed_totals(coordinates)
    )


def _fixed_totals(coordinates: Unconstrained) -> Array:
    density, rows = coordinates.density, []
    for variable in density.variables.values():
        if variable.family in ("Multinomial", "DirichletMultinomial"):
            total, width = parameters(density.reader, variable.rv)[0], variable.sites.shape[-1]
            for site, node in np.broadcast(variable.sites[..., 0], total):
                if density.tape.is_const(node):
                    first = np.searchsorted(coordinates.slots, site)
                    rows.append((first, first + width, density.tape.value[node]))
    return np.array(rows, np.int64).reshape(-1, 3)
