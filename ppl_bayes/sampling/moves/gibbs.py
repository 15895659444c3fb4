"""The Gibbs sampler's move: a block B of finite sites is drawn from its full conditional,

    P(x_B = s | the rest) is proportional to pi_beta(s, the rest),

by scoring every joint state s. The hottest rung is uniform on finite sites, so it cancels. States are
numbered in row-major order, and the replica's scratch space holds one weight for each.

Geman and Geman (1984), "Stochastic relaxation, Gibbs distributions, and the Bayesian restoration
of images".
"""

import math

import numpy as np

from ppl_bayes.base.arrays import Array, LogValues
from ppl_bayes.base.compiling import inlined
from ppl_bayes.sampling.moves.random_numbers import uniform
from ppl_bayes.sampling.moves.state import Moves, Replica, Target, recompute, set_coordinate
from ppl_bayes.sampling.moves.tempered_density import (
    HUGE_PENALTY,
    WORST_PENALTY,
    penalty,
    score,
    sum_terms,
)

_NEGLIGIBLE = -40  # exp(-40) is lost in rounding beside the largest weight, which is 1


@inlined
def gibbs(t: Target, m: Moves, r: Replica, move: int, beta: float) -> None:
    """Draw the move's members from their full conditional."""
    reach, log_weights = m.reach[move], r.scratch
    current, n_states = 0, 1
    for k in range(m.members_at[move], m.members_at[move + 1]):
        i = m.members[k]
        size = int(t.high[i] - t.low[i]) + 1
        current, n_states = current * size + int(r.x[i] - t.low[i]), n_states * size
    _score_factors(t, m, r, move, beta, current, n_states)
    if t.terms_at[reach + 1] > t.terms_at[reach]:  # unlike a table, a term must visit each state
        log_weights[current] += score(sum_terms(t, r, reach, False), beta)
        first = current
        for step in range(1, n_states):
            current = (first + step) % n_states
            _set_block(t, m, r, move, current)
            log_weights[current] += score(sum_terms(t, r, reach, False), beta)
    chosen = _draw_state(log_weights, n_states, r.random)
    if chosen != current:
        _set_block(t, m, r, move, chosen)


@inlined
def _score_factors(
    t: Target, m: Moves, r: Replica, move: int, beta: float, current: int, n_states: int
) -> None:
    """Fill the scratch space with each joint state's score from the tables."""
    reach, log_weights, violated = m.reach[move], r.scratch, penalty(beta)
    for state in range(n_states):
        log_weights[state] = 0.0
    at = m.offsets_at[move]
    for k in range(t.factors_at[reach], t.factors_at[reach + 1]):
        base = r.entry[t.factors[k]] - m.offsets[at + current]
        for state in range(n_states):
            # Unsigned indices spare numba its test for negative ones.
            value = t.tables[np.uint64(base + m.offsets[np.uint64(at + state)])]
            if value > HUGE_PENALTY:
                log_weights[np.uint64(state)] += beta * value
            elif beta == 1 and value > -math.inf:
                log_weights[state] += max(value, WORST_PENALTY)
            else:
                log_weights[state] += violated
        at += n_states


@inlined
def _draw_state(log_weights: LogValues, n_states: int, random: Array) -> int:
    """By inverting the cumulative weights, which overwrite ``log_weights``."""
    peak = log_weights[0]
    for state in range(1, n_states):
        peak = max(peak, log_weights[state])
    total, cumulative = 0.0, log_weights
    for state in range(n_states):
        gap = log_weights[state] - peak
        total += 1.0 if gap == 0 else math.exp(gap) if gap > _NEGLIGIBLE else 0.0
        cumulative[state] = total
    chosen, cut = 0, uniform(random) * total
    while chosen < n_states - 1 and cumulative[chosen] <= cut:
        chosen += 1
    return chosen


@inlined
def _set_block(t: Target, m: Moves, r: Replica, move: int, state: int) -> None:
    """Put the members in the joint state with this number."""
    for k in range(m.members_at[move + 1] - 1, m.members_at[move] - 1, -1):
        i = m.members[k]
        state, digit = divmod(state, int(t.high[i] - t.low[i]) + 1)
        set_coordinate(t, r, i, t.low[i] + digit)
    recompute(t, r, m.reach[move])
