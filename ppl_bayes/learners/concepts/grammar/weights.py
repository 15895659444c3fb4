"""Points at which to average over the productions' weights, under their Dirichlet prior.

Each choice breaks a stick at Beta shares, whose levels are scrambled Sobol points (Owen 1997). The levels
are drawn towards the posterior one axis at a time (Lepage 1978), and independent repeats give the error.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.streams import stream
from ppl_bayes.learners.concepts.grammar.productions import Productions

_N_REPEATS, _MAX_POINTS = 8, 2**12
_EDGES = np.linspace(0, 1, 1025)  # of the cells in which a level's density is constant
_LEAST_SHARE = 1e-9  # of a stick, so that every recursion ends
_DEFENSIVE = 0.1  # of each axis's density stays uniform, which bounds a point's weight
_WIDENING = 1.3  # of the fitted variance, as the tails matter more than the middle


class Points(NamedTuple):
    weights: Floats  # (productions, points)
    shares: Floats  # of the integral
    levels: Floats  # (axes, points)


@dataclass(frozen=True, eq=False)
class WeightRule:
    """Fixed weights are the case of one point."""

    productions: Productions
    n_points: int = 16  # in each repeat
    shapes: Floats | None = None  # (2, axes), of the levels' Beta laws

    @property
    def size(self) -> int:
        return 1 if self.productions.alphas is None else _N_REPEATS * self.n_points

    @property
    def can_grow(self) -> bool:
        return self.n_points < _MAX_POINTS

    @cached_property
    def repeats(self) -> list[Points]:
        if (alphas := self.productions.alphas) is None:
            return [Points(self.productions.chances[:, None], np.ones(1), np.zeros((0, 1)))]
        return [self._points(alphas, number) for number in range(_N_REPEATS)]

    def _points(self, alphas: Floats, number: int) -> Points:
        choices = [self.productions.of(symbol) for symbol in self.productions.order[::-1]]
        breaks = [
            (each, slice(each + 1, choice.stop)) for choice in choices for each in choice[:-1]
        ]
        sobol = qmc.Sobol(max(1, len(breaks)), rng=stream("grammar", self.n_points, number))
        levels, weights = sobol.random(self.n_points).T, np.ones((len(alphas), self.n_points))
        shares = np.full(self.n_points, 1 / self.n_points)
        for axis, (each, later) in enumerate(breaks):
            if self.shapes is not None:
                below = _DEFENSIVE * _EDGES + (1 - _DEFENSIVE) * special.betainc(
                    *self.shapes[:, axis], _EDGES
                )
                shares /= (np.diff(below) / _EDGES[1])[np.searchsorted(below[1:-1], levels[axis])]
                levels[axis] = np.interp(levels[axis], below, _EDGES)
            share = special.betaincinv(alphas[each], alphas[later].sum(), levels[axis])
            weights[each] *= (share := np.clip(share, _LEAST_SHARE, 1 - _LEAST_SHARE))
            weights[later] *= 1 - share
        return Points(weights, shares, levels)

    def refined(self, evidences: Floats) -> "WeightRule":
        """With twice the points, given the evidence at each of these."""
        levels = np.hstack([each.levels for each in self.repeats])
        masses = evidences * np.concatenate([each.shares for each in self.repeats])
        masses /= masses.sum()
        # Two points of the prior's keep a few heavy ones from narrowing the law.
        trust = 1 / (1 + 2 * (masses**2).sum())
        mean, square = (trust * levels**k @ masses + (1 - trust) / (k + 1) for k in (1, 2))
        count = mean * (1 - mean) / (square - mean**2) - 1
        shapes = 1 + (np.array([mean, 1 - mean]) * count - 1) / _WIDENING
        return WeightRule(self.productions, 2 * self.n_points, shapes)
