"""Whether importance weights can be trusted.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling".
"""

import numpy as np
import scipy

from ppl_bayes.base.arrays import Floats, Indices, LogValues

_MAX_K = 0.7  # above this, a mean of the terms converges too slowly to be of use


def efficiency(log_weights: LogValues) -> float:
    """(mean w)^2 / mean w^2: the share of the draws that are effective."""
    if log_weights.max() == -np.inf:
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())


def resampled(weights: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Systematically, and in order."""
    levels = (np.arange(count) + rng.random()) / count * weights.sum()
    return np.searchsorted(np.cumsum(weights[:-1]), levels)


def has_heavy_tail(terms: Floats, share: float) -> bool:
    """Whether a sum of positive terms is at the mercy of its largest, by Pareto's k.

    If the largest is at most this ``share`` of the sum, the tail's shape is moot.
    """
    if terms.max() <= share * terms.sum():
        return False
    tail = np.sort(terms)[-3 * int(np.sqrt(len(terms))) :]
    with np.errstate(all="ignore"):
        excess = (tail[1:] - tail[0]) / (tail.mean() - tail[0])
        return bool(
            np.isfinite(excess).all() and scipy.stats.genpareto.fit(excess, floc=0)[0] > _MAX_K
        )
