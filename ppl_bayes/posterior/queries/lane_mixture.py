"""A mixture of scalar laws over the lanes of a quadrature rule: its CDF, density and quantiles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize.elementwise import find_root

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.collapse.inner.laws import ScalarLaws


@dataclass(frozen=True)
class LaneMixture:
    """``x`` and ``which`` are flat: a place, and the node that it is for."""

    laws: ScalarLaws
    weights: Probabilities

    def cdf(self, x: Floats, which: Indices) -> Probabilities:
        return self.laws.cdf(which, np.repeat(x[:, None], len(self.weights), axis=1)) @ self.weights

    def density(self, x: Floats, which: Indices) -> Floats:
        found = self.laws.density(which, np.repeat(x[:, None], len(self.weights), axis=1))
        return found @ self.weights

    @cached_property
    def centre(self) -> Floats:
        return self.laws.moments()[0] @ self.weights

    @cached_property
    def spread(self) -> Floats:
        means, variances = self.laws.moments()
        gaps = np.abs(means - self.centre[:, None])
        return (gaps + np.nan_to_num(variances) ** 0.5) @ self.weights


def quantiles_of(mixture: LaneMixture, which: Indices, levels: Floats) -> Floats:
    """By Chandrupatla's method, from a bracket that grows until it holds the level."""
    cdf, centre, spread = mixture.cdf, mixture.centre[which], mixture.spread
    ends = []
    for side in (-1, 1):
        reach = (
            np.where(side * (levels - 0.5) > 0, 2.5, 0.3) * spread[which]
            + 1e-14 * np.abs(centre)
            + 1e-300
        )
        short = np.arange(len(which))
        while len(
            short := short[
                side * (cdf(centre[short] + side * reach[short], which[short]) - levels[short]) < 0
            ]
        ):
            reach[short] *= 4
            short = short[reach[short] < np.inf]
        ends.append(centre + side * reach)
    found = find_root(
        lambda x, index, level: cdf(x, index.astype(int)) - level,
        ends,
        args=(which, levels),
        tolerances={"fatol": 1e-9, "xrtol": 1e-13},
        maxiter=120,
    )
    # At a point mass the CDF jumps past the level, and the bracket closes on it.
    is_jump = np.abs(found.f_x) > 1e-6
    holds_zero = (found.bracket[0] <= 0) & (found.bracket[1] >= 0)
    return np.where(is_jump, np.where(holds_zero, 0.0, found.bracket[1]), found.x)
