"""The one rule that decides whether two scores, or two decisions, tie."""

from collections.abc import Callable

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask, Probabilities
from ppl_bayes.base.autocorrelation import autocorrelation_times

# Adding a few thousand terms in another order moves their sum by less than this share of it.
ROUNDING = 1e-12
# Standard errors within which an estimated difference is a tie: a true tie is missed 1 time in 2,000.
STANDARD_ERRORS = 3.5


def tie_margin(score: float, error: float = 0.0) -> float:
    """How far below ``score`` another may lie and still tie: by rounding, or by a known ``error``."""
    return ROUNDING * (1 + abs(score)) + error


def ties_for_best(scores: Floats, error: float = 0.0) -> Mask:
    """Which of the scores tie with the highest."""
    best = float(np.max(scores))
    return scores >= best - tie_margin(best, error)


def sampling_margin(series: Floats) -> Floats:
    """How far from zero the mean of each of ``(series, chains, draws)`` may be by chance."""
    times = np.nan_to_num(autocorrelation_times(series))
    return STANDARD_ERRORS * series.std(axis=(1, 2)) * np.sqrt(times / series[0].size)


def least_loss(
    chances: Probabilities, loss: Floats, margin: Callable[[Floats], Floats | float]
) -> Mask:
    """Which classes tie for the least expected ``loss[true, predicted]``, as ``(rows, classes)``.

    ``margin`` gives each row's error in ``(chances * contrast).sum(axis=1)``, for a contrast.
    """
    expected = chances @ loss
    best, *rest = np.argsort(expected, axis=1, kind="stable").T
    allowed = margin((loss[:, rest[0]] - loss[:, best]).T) if rest else 0.0
    return expected - expected.min(axis=1, keepdims=True) <= np.reshape(allowed, (-1, 1))
