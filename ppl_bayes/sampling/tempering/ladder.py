"""Places the rungs so that every pair of neighbours swaps about equally often.

Each pair's rate of rejected swaps r_n gives its share of the *communication barrier*,

    lambda_n = 2 / sqrt(pi) * erfinv(r_n),

which is r_n when that is small, and still grows as r_n nears 1. (The formula is exact when a swap's
log ratio is normal.) New rungs go at equal steps of the cumulative barrier, interpolated in
logit(beta). A ladder is ``(rungs,)`` values of beta from 0 to 1; ``rejection`` is ``(rungs - 1,)``.

Syed, Bouchard-Côté, Deligiannidis and Doucet (2022), "Non-reversible parallel tempering: a
scalable highly parallel MCMC scheme", who take lambda_n = r_n.
"""

import numpy as np
from scipy.special import erfinv, expit, logit

from ppl_bayes.base.arrays import Floats, Probabilities

MIN_RUNGS = 3  # the two ends, and one between to interpolate from
MAX_RUNGS = 96  # bounds the cost of a scan; beyond it, neighbours just swap less often
_BARRIER_PER_PAIR = 0.45  # near the rejection rate at which a round trip costs least
_REJECTION_RANGE = (1e-3, 0.9999)  # keeps every pair's barrier positive and finite
_INNER_RANGE = (1e-100, 1 - 1e-9)  # keeps logit(beta) and the price of a violation finite

# The first ladder is only a start for tuning. Its inner rungs are evenly spaced in logit(beta).
_FIRST_STEP = 0.7  # about log 2, so that small betas double from rung to rung
_FIRST_TOP = 2  # beta = 0.88, from which the last rung is a short step
_FIRST_COUNTS = (3, 40)  # of inner rungs: enough to measure a barrier, and cheap to run
_SPREAD_RANGE = (2, 1e30)  # keeps the lowest inner rung under the top one, and above 0


def first_ladder(spread: float) -> Floats:
    """``spread`` is how much the log density varies over the hottest rung, in nats.

    The lowest inner rung is near ``1 / spread``, where the model first makes itself felt.
    """
    lowest = -np.log(np.clip(spread, *_SPREAD_RANGE))
    count = int(np.clip((_FIRST_TOP - lowest) / _FIRST_STEP, *_FIRST_COUNTS))
    return np.concatenate([[0], expit(np.linspace(lowest, _FIRST_TOP, count)), [1]])


def retuned(ladder: Floats, rejection: Probabilities, most: int) -> tuple[Floats, Floats]:
    """The new ladder, and where each new rung lies among the old ones, as a fractional index."""
    barrier = 2 / np.sqrt(np.pi) * erfinv(np.clip(rejection, *_REJECTION_RANGE))
    cumulative = np.append(0, np.cumsum(barrier))
    count = int(np.clip(np.ceil(cumulative[-1] / _BARRIER_PER_PAIR) + 1, MIN_RUNGS, most))
    places = np.interp(np.linspace(0, cumulative[-1], count), cumulative, np.arange(len(ladder)))
    inner, last = places[1:-1], len(ladder) - 1
    betas = expit(np.interp(inner, np.arange(1, last), logit(ladder[1:-1])))
    # The ends have no logit, so the two end gaps are filled by a power law. It is linear where the
    # pair swaps well, and of degree 7 where it never does: that gap may span many orders of magnitude.
    power = 1 + 6 * rejection[[0, -1]] ** 4
    betas = np.where(inner < 1, ladder[1] * np.minimum(inner, 1) ** power[0], betas)
    near_last = 1 - (1 - ladder[-2]) * np.minimum(last - inner, 1) ** power[1]
    betas = np.clip(np.where(inner > last - 1, near_last, betas), *_INNER_RANGE)
    return np.concatenate([[0], betas, [1]]), places
