"""The distribution q of the hottest rung: easy to draw from, and as wide as the prior.

Coordinates are independent. A finite site is uniform, and any other coordinate is Laplace,

    q(x) proportional to exp(-|x - centre| / scale),

on the real line or on the integers within its bounds. The exception is a Multinomial's counts,
which are uniform over the ways to split their total. Unlike the prior, q is always proper and has
a known normaliser, which the estimate of the evidence needs.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.graph.pymc.distributions import parameters
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_QUANTILES = (0.1, 0.5, 0.9)  # of the prior draws, whose moments may not exist
_SCALES_IN_RANGE = 2.5  # a Laplace has 3.2 scales between the outer two, so q is a little wider
# A Gamma(.001, .001) prior spans more orders of magnitude than a double. Behind a transform such as
# the log, these limits keep the draws of q from overflowing.
_WIDEST_WARPED, _FARTHEST_WARPED = 20.0, 50


@dataclass(frozen=True)
class Hottest:
    """All but ``totals`` are ``(coordinates,)``."""

    low: Floats
    high: Floats
    centre: Floats
    scale: Floats  # infinite for a finite site, which makes it uniform
    is_integer: Mask
    totals: Indices  # rows of (first coordinate, one past the last, their fixed sum)

    def cover(self, points: Floats) -> None:
        """Widen, in place, where the posterior's ``(points, coordinates)`` lie far out in a tail.

        A constraint that the hottest rung never meets would otherwise cut the ladder in two.
        Afterwards the median point is within two scales of the centre.
        """
        np.maximum(self.scale, np.median(np.abs(points - self.centre), axis=0) / 2, out=self.scale)

    @property
    def log_normaliser(self) -> float:
        """The log of the sum or integral of the unnormalised q.

        A real coordinate gives ``2 * scale``, an integer 1 plus a geometric series on each side of
        its centre, and a total ``n`` split ``k`` ways the binomial coefficient C(n + k - 1, k - 1).
        """
        finite = np.isinf(self.scale)
        scale = np.where(finite, 1, self.scale)
        ratio = np.exp(-1 / scale)
        tails = (
            2 * ratio
            - ratio ** (self.centre - self.low + 1)
            - ratio ** (self.high - self.centre + 1)
        )
        sizes = np.where(self.is_integer, 1 - tails / np.expm1(-1 / scale), 2 * scale)
        logs = np.log(np.where(finite, self.high - self.low + 1, sizes))
        for first, stop, total in self.totals:
            logs[first:stop] = 0
            logs[first] = gammaln(total + stop - first) - gammaln(total + 1) - gammaln(stop - first)
        return float(logs.sum())


def fit_hottest(coordinates: Unconstrained, prior_draws: Floats) -> Hottest:
    """``prior_draws`` are ``(draws, coordinates)``, and may hold values that are not finite."""
    density, slots = coordinates.density, coordinates.slots
    is_integer = slots < density.n_sites
    low, high = np.full((2, len(slots)), [[-np.inf], [np.inf]])
    low[is_integer], high[is_integer] = (
        density.low[slots[is_integer]],
        density.high[slots[is_integer]],
    )
    finite = np.isfinite(high - low)
    usable = np.where(np.isfinite(prior_draws), prior_draws, 0)
    lower, centre, upper = np.quantile(usable, _QUANTILES, axis=0)
    scale = np.where(upper > lower, (upper - lower) / _SCALES_IN_RANGE, 1.0)
    warped = coordinates.warped[slots]
    scale = np.where(warped, np.minimum(scale, _WIDEST_WARPED), scale)
    centre = np.where(warped, np.clip(centre, -_FARTHEST_WARPED, _FARTHEST_WARPED), centre)
    centre = np.where(is_integer, np.clip(np.round(centre), low, high), centre)
    scale = np.where(is_integer, np.maximum(scale, 1.0), scale)
    return Hottest(
        low, high, centre, np.where(finite, np.inf, scale), is_integer, _fixed_totals(coordinates)
    )


def _fixed_totals(coordinates: Unconstrained) -> Indices:
    """``Hottest.totals``: one row for each vector of counts whose total is a constant."""
    density, rows = coordinates.density, []
    for variable in density.variables.values():
        if variable.family in ("Multinomial", "DirichletMultinomial"):
            total, width = parameters(density.reader, variable.rv)[0], variable.sites.shape[-1]
            for site, node in np.broadcast(variable.sites[..., 0], total):
                if density.tape.is_const(node):
                    first = np.searchsorted(coordinates.slots, site)
                    rows.append((first, first + width, density.tape.value[node]))
    return np.array(rows, np.int64).reshape(-1, 3)
