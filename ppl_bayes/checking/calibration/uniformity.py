"""Tests n numbers for being uniform, with one band that holds their whole ECDF at once.

At each z of a grid, the count of numbers below z is Binomial(n, z). The statistic is the least
two-sided tail probability over the grid. The counts form a Markov chain along z, so the chance of
staying within any band is an exact recursion.

Säilynoja, Bürkner and Vehtari (2022), "Graphical test for discrete uniformity and its applications
in goodness-of-fit evaluation and multiple sample comparison".
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special, stats

from ppl_bayes.base.arrays import Floats, Indices, Probabilities

GRID = np.arange(1, 40) / 40
POWER = 0.8  # the chance of being caught, from which an error counts as one that would be


class UniformityTest:
    """Of ``n`` numbers, with the false-alarm rate ``alpha``.

    Attributes
    ----------
    band : ``(2, grid)``, the least and the greatest count that it accepts
    """

    def __init__(self, n: int, alpha: float) -> None:
        self.n, counts = n, np.arange(n + 1)
        law = stats.binom(n, GRID[:, None])
        self._tails = np.minimum(2 * np.minimum(law.cdf(counts), law.sf(counts - 1)), 1)
        low, high = alpha / len(GRID), 1.0
        for _ in range(24):
            middle = np.sqrt(low * high)
            low, high = (
                (middle, high)
                if self._chance_of_leaving(self._band(middle), GRID) < alpha
                else (low, middle)
            )
        self.band = self._band(low)

    def _band(self, tail: float) -> Indices:
        inside = self._tails > tail
        return np.array([inside.argmax(axis=1), self.n - inside[:, ::-1].argmax(axis=1)])

    def _chance_of_leaving(self, band: Indices, below: Probabilities) -> float:
        """If each number lies below the grid's points with these chances.

        Poisson increments, conditioned at the end on a total of n, are the multinomial's.
        """
        counts, chances = np.arange(self.n + 1), np.eye(1, self.n + 1)[0]
        steps = stats.poisson.pmf(counts, self.n * np.diff(below, prepend=0, append=1)[:, None])
        for step, (low, high) in zip(steps, band.T):
            chances = np.convolve(chances, step)[: self.n + 1] * (
                (low <= counts) & (counts <= high)
            )
        return max(1 - chances @ steps[-1, ::-1] / stats.poisson.pmf(self.n, self.n), 0)

    def p_value(self, numbers: Floats) -> float:
        least = self._tails[np.arange(len(GRID)), counts_below(numbers)].min()
        if least < 1e-9 or least == 1:  # the recursion would be rounding; Bonferroni's bound is not
            return min(float(len(GRID) * least), 1.0)
        return self._chance_of_leaving(self._band(least), GRID)

    def _least_caught(self, below: Callable[[float], Probabilities], most: float) -> float:
        def spare_power(size: float) -> float:
            return self._chance_of_leaving(self.band, below(size)) - POWER

        return (
            optimize.brentq(spare_power, 0, most, xtol=1e-3)
            if spare_power(0) < 0 < spare_power(most)
            else np.inf
        )

    @property
    def least_shift(self) -> float:
        """Of a Gaussian posterior's draws, in SDs, that it would catch."""
        return self._least_caught(lambda shift: special.ndtr(special.ndtri(GRID) + shift), 5)

    @property
    def least_narrowing(self) -> float:
        """The same for the share of the SD that the draws lack."""
        return self._least_caught(lambda lack: special.ndtr(special.ndtri(GRID) * (1 - lack)), 0.99)


def counts_below(numbers: Floats) -> Indices:
    return np.searchsorted(np.sort(numbers), GRID)
