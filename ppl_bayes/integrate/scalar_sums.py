"""The law of a sum of independent scalars, in each lane.

    F(y) = E[F_v(y - u)]   for y = u + v

The expectation is by a trapezoid rule over u, the narrower summand, so that F_v is smooth on that
scale. Whoever asks must hold the answer against that of another ``level``.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Mask, Probabilities
from ppl_bayes.integrate.scalar_laws import Distributions, Normals, ScalarLaws, times

_UNDERFLOW = 1e-290
_VALUES = 2**20  # in one evaluation of a CDF


def law_of_sum(offset: Floats, summands: Sequence[ScalarLaws]) -> "ScalarLaws | Pair | None":
    """None if, beside any Normals, too many of them vary at once."""
    terms = [each for each in summands if not isinstance(each, Normals)]
    if normals := [each.moments() for each in summands if isinstance(each, Normals)]:
        terms.append(Normals(*np.sum(normals, axis=0)))
    if len(terms) <= 1:
        return terms[0].shifted(offset) if terms else Normals(offset, np.zeros(offset.shape))
    if (np.sum([each.varies for each in terms], axis=0) <= 1).all():
        return OneOf(tuple(terms)).shifted(offset)
    return Pair(terms[0].shifted(offset), terms[1]) if len(terms) == 2 else None


@dataclass(frozen=True)
class OneOf(ScalarLaws):
    """In each lane all but one are zero, as in ``rate[z]``."""

    terms: tuple[ScalarLaws, ...]

    def moments(self) -> tuple[Floats, Floats]:
        means, variances = np.sum([each.moments() for each in self.terms], axis=0)
        return means, variances

    def cdf(self, x: Floats) -> Probabilities:
        return reduce(lambda F, each: np.where(each.varies, each.cdf(x), F), self.terms, x >= 0)

    def density(self, x: Floats) -> Floats:
        return reduce(np.add, (each.density(x) for each in self.terms))

    def at_scores(self, scores: Floats) -> Floats:
        return reduce(np.add, (each.at_scores(scores) for each in self.terms))


@dataclass(frozen=True)
class Blend(ScalarLaws):
    """In each lane a mixture of some laws, whose ``shares`` add up to one."""

    laws: tuple[ScalarLaws, ...]
    shares: tuple[Probabilities, ...]

    def _average(self, values: Iterable[Floats]) -> Floats:
        return reduce(np.add, map(times, self.shares, values))

    def moments(self) -> tuple[Floats, Floats]:
        means, variances = zip(*(each.moments() for each in self.laws))
        mean = self._average(means)
        return mean, self._average((own - mean) ** 2 + x for own, x in zip(means, variances))

    def cdf(self, x: Floats) -> Probabilities:
        return self._average(each.cdf(x) for each in self.laws)

    def density(self, x: Floats) -> Floats:
        return self._average(each.density(x) for each in self.laws)

    def bracket(self, scores: Floats) -> tuple[Floats, Floats]:
        ends = [each.at_scores(scores) for each in self.laws]
        return np.fmin.reduce(ends), np.fmax.reduce(ends)

    def at_scores(self, scores: Floats) -> Floats:
        low, high = self.bracket(scores)
        for _ in range(40):
            is_below = self.cdf(middle := (low + high) / 2) < special.ndtr(scores)
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return high

    def rule(self, level: int) -> tuple[Floats, Probabilities]:
        values, weights = zip(*(each.rule(level) for each in self.laws))
        shared = [times(share[..., None], own) for share, own in zip(self.shares, weights)]
        return np.concatenate(values, axis=-1), np.concatenate(shared, axis=-1)


@dataclass(frozen=True)
class Pair:
    first: ScalarLaws
    second: ScalarLaws

    def convolved(self, level: int) -> "Convolution":
        scores = np.array([1.0, -1.0])[:, None, None]
        first, second = (np.subtract(*x.at_scores(scores)) for x in (self.first, self.second))
        rules = [
            (*own.rule(level), is_narrower, other)
            for own, other, is_narrower in (
                (self.first, self.second, first <= second),
                (self.second, self.first, ~(first <= second)),
            )
            if is_narrower.any()
        ]
        return Convolution(self, tuple(rules))


@dataclass(frozen=True)
class Convolution(Distributions):
    """Each rule has one summand's nodes and weights, where it is the narrower, and the other."""

    pair: Pair
    rules: tuple[tuple[Floats, Probabilities, Mask, ScalarLaws], ...]

    def _average(self, ask: Callable[[ScalarLaws, Floats], Floats], x: Floats) -> Floats:
        total = np.zeros(np.broadcast_shapes(x.shape, self.rules[0][2].shape))
        for values, weights, is_narrower, other in self.rules:
            step = max(1, _VALUES // total.size)
            for start in range(0, values.shape[-1], step):
                u, w = (np.moveaxis(y[..., start : start + step], -1, 0) for y in (values, weights))
                found = np.where(w > 0, ask(other, x[..., None, :, :] - u), 0)
                total += np.where(is_narrower, (found * w).sum(axis=-3), 0)
        return total

    def cdf(self, x: Floats) -> Probabilities:
        return self._average(lambda laws, gaps: laws.cdf(gaps), x)

    def density(self, x: Floats) -> Floats:
        return self._average(lambda laws, gaps: laws.density(gaps), x)

    def blur(self, x: Floats) -> Probabilities:
        """The mass that rounding may put on either side of x, as where two shares pile up at 1."""

        def within_rounding(laws: ScalarLaws, gaps: Floats) -> Probabilities:
            margin = 4 * np.spacing(np.abs(gaps) + np.abs(x[..., None, :, :])) + _UNDERFLOW
            return (laws.cdf(gaps + margin) - laws.cdf(gaps - margin)) * laws.varies

        return self._average(within_rounding, x)

    def bracket(self, scores: Floats) -> tuple[Floats, Floats]:
        """The sum is below both summands' quantiles of half the level at most that often."""
        low, high = (
            self.pair.first.at_scores(x) + self.pair.second.at_scores(x)
            for x in (side * special.ndtri(special.ndtr(side * scores) / 2) for side in (1, -1))
        )
        return low, high
