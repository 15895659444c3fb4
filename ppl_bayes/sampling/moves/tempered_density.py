"""The density that the moves leave invariant on the rung with inverse temperature ``beta``.

With q the hottest rung's distribution, and f_k the terms and factors of the model's log density,

    log pi_beta(x) = (1 - beta) log q(x) + sum_k g_k(x) + constant,

    g_k(x) = beta f_k(x)                 if f_k(x) is sound,
             -300 beta / (1 - beta)      if it is violated: impossible, or a huge penalty.

So pi_0 is q, and every rung below the last can cross the regions that a constraint forbids. At
``beta = 1`` a huge penalty counts in full and an impossible term costs ``IMPOSSIBLE``, which makes
pi_1 the posterior. The sum of the g_k over a reach is called its *score*.
"""

import math
from typing import NamedTuple

from numba.extending import register_jitable

from ppl_bayes.base.compiling import compiled, inlined
from ppl_bayes.sampling.moves.state import Replica, Target

# A constant this low is a constraint written without -inf. Tempered like other terms, it would
# need rungs of its own to fade.
HUGE_PENALTY = -1e4
# Finite, so that a last rung that has yet to find a possible state prefers fewer violations.
IMPOSSIBLE = -1e12
# Huge penalties are cut off here, so that any of them beats an impossible term.
WORST_PENALTY = IMPOSSIBLE / 10
# Steep enough that constraints bind while the rung is still broad, and easy to cross.
_PENALTY_SLOPE = 300


class TermSums(NamedTuple):
    """All that is needed to score a state at any ``beta``."""

    sound: float  # the sum of the terms that are not violated
    n_huge: int
    huge: float  # the sum of the huge penalties
    n_impossible: int  # terms that are infinite or NaN


@register_jitable(error_model="numpy", _nrt=False)
def penalty(beta: float) -> float:
    """What one violated term adds to the score."""
    return -_PENALTY_SLOPE * beta / (1 - beta) if beta < 1 else IMPOSSIBLE


@inlined
def log_hottest(t: Target, i: int, value: float) -> float:
    """Coordinate ``i``'s part of log q, up to a constant. An infinite scale makes it flat."""
    return -abs(value - t.centre[i]) / t.scale[i]


@compiled
def sum_terms(t: Target, r: Replica, reach: int, with_factors: bool) -> TermSums:
    """Add up the terms of a reach in the replica's current state."""
    sound, n_huge, huge, n_impossible = 0.0, 0, 0.0, 0
    n_terms = t.terms_at[reach + 1] - t.terms_at[reach]
    for k in range(n_terms + with_factors * (t.factors_at[reach + 1] - t.factors_at[reach])):
        if k < n_terms:
            at = t.terms_at[reach] + k
            value, floor = r.values[t.terms[at]], t.floors[at]
        else:
            value = t.tables[r.entry[t.factors[t.factors_at[reach] + k - n_terms]]]
            floor = HUGE_PENALTY
        if floor < value < math.inf:
            sound += value
        elif abs(value) < math.inf:
            n_huge, huge = n_huge + 1, huge + max(value, WORST_PENALTY)
        else:
            n_impossible += 1
    return TermSums(sound, n_huge, huge, n_impossible)


@inlined
def possible_score(sums: TermSums, beta: float) -> float:
    """The score without the impossible terms, beside which small differences would round away."""
    return beta * sums.sound + (sums.n_huge * penalty(beta) if beta < 1 else sums.huge)


@inlined
def score(sums: TermSums, beta: float) -> float:
    """The sum of the g_k."""
    return possible_score(sums, beta) + sums.n_impossible * penalty(beta)
