"""Places the rungs so that every pair of neighbours swaps about equally often."""

import numpy as np
from scipy.special import erfinv, expit, logit

from ppl_bayes.arrays import Array

MAX_RUNGS = 96
_BARRIER_PER_PAIR = 0.45  # near the rejection rate at which a round trip costs least


def first_ladder(spread: float) -> Array:
    """From how much the log density varies over the reference."""
    lowest = -np.log(np.clip(spread, 2, 1e30))
    count = int(np.clip((2 - lowest) / 0.7, 3, 40))
    return np.concatenate([[0], expit(np.linspace(lowest, 2, count)), [1]])


def retuned(ladder: Array, rejection: Array, most: int) -> tuple[Array, Array]:
    """The new ladder, and where each new rung lies among the old ones, as a fractional index."""
    # A rejection rate levels off at 1, but the barrier that it measures does not.
    barrier = 2 / np.sqrt(np.pi) * erfinv(np.clip(rejection, 1e-3, 0.9999))
    cumulative = np.append(0, np.cumsum(barrier))
    count = int(np.clip(np.ceil(cumulative[-1] / _BARRIER_PER_PAIR) + 1, 3, most))
    places = np.interp(np.linspace(0, cumulative[-1], count), cumulative, np.arange(len(ladder)))
    inner, last = places[1:-1], len(ladder) - 1
    betas = expit(np.interp(inner, np.arange(1, last), logit(ladder[1:-1])))
    # Where an end pair hardly ever swaps, the gap may span many orders of magnitude.
    haste = 1 + 6 * rejection[[0, -1]] ** 4
    betas = np.where(inner < 1, ladder[1] * np.minimum(inner, 1) ** haste[0], betas)
    near_last = 1 - (1 - ladder[-2]) * np.minimum(last - inner, 1) ** haste[1]
    betas = np.clip(np.where(inner > last - 1, near_last, betas), 1e-100, 1 - 1e-9)
    return np.concatenate([[0], betas, [1]]), places
