"""Metropolis-Hastings moves: a proposal x' from Q(x' | x) is accepted with probability

    min(1, pi_beta(x') Q(x | x') / (pi_beta(x) Q(x' | x))).

Hastings (1970), "Monte Carlo sampling methods using Markov chains and their applications".
"""

import math

import numpy as np

from ppl_bayes.base.compiling import compiled, inlined
from ppl_bayes.sampling.moves.hottest_draws import draw_coordinate
from ppl_bayes.sampling.moves.random_numbers import uniform
from ppl_bayes.sampling.moves.state import Kind, Moves, Replica, Target, recompute, set_coordinate
from ppl_bayes.sampling.moves.tempered_density import (
    log_hottest,
    penalty,
    possible_score,
    sum_terms,
)

# The share of shifts that keep a pair's difference. The rest keep its sum, the commoner constraint.
_SAME_DIRECTION = 0.3


@inlined
def jump(t: Target, r: Replica, i: int, beta: float) -> None:
    """Propose coordinate ``i`` afresh from the hottest rung's q, which can reach another mode.

    Since pi_beta holds q to the power ``1 - beta``, the ratio keeps q to the power ``-beta``.
    """
    old, new = r.x[i], draw_coordinate(t, r.random, i)
    log_ratio, n_impossible = _propose(t, r, i, new, beta)
    hottest = log_hottest(t, i, new) - log_hottest(t, i, old)
    log_ratio += n_impossible * penalty(beta) - beta * hottest
    if not math.log(uniform(r.random)) < log_ratio:
        set_coordinate(t, r, i, old)
        recompute(t, r, i)


@inlined
def move_pair(t: Target, m: Moves, r: Replica, move: int, beta: float) -> None:
    """A transfer or a shift: two integer members, picked at random, move by the same amount.

    The ordered pair is uniform and the amount does not depend on the state, so Q is symmetric.
    """
    first = m.members_at[move]
    count = m.members_at[move + 1] - first
    one = int(count * uniform(r.random))
    other = (one + 1 + int((count - 1) * uniform(r.random))) % count
    i, j = m.members[first + one], m.members[first + other]
    span = min(t.high[i] - t.low[i], t.high[j] - t.low[j], 2 * t.scale[i], 2 * t.scale[j])
    # Mostly small amounts, but every order of magnitude up to the span.
    up = down = max(np.floor((span + 1) ** (uniform(r.random) ** 2)), 1.0)
    if m.kind[move] == Kind.SHIFT and uniform(r.random) < _SAME_DIRECTION:
        up, down = (up, -up) if uniform(r.random) < 0.5 else (-up, up)
    old_i, old_j = r.x[i], r.x[j]
    new_i, new_j = old_i + up, old_j - down
    if not (t.low[i] <= new_i <= t.high[i] and t.low[j] <= new_j <= t.high[j]):
        return
    gain_i, impossible_i = _propose(t, r, i, new_i, beta)
    gain_j, impossible_j = _propose(t, r, j, new_j, beta)
    hottest = log_hottest(t, i, new_i) - log_hottest(t, i, old_i)
    hottest += log_hottest(t, j, new_j) - log_hottest(t, j, old_j)
    violations = (impossible_i + impossible_j) * penalty(beta)
    log_ratio = gain_i + gain_j + violations + (1 - beta) * hottest
    if not math.log(uniform(r.random)) < log_ratio:
        set_coordinate(t, r, i, old_i)
        set_coordinate(t, r, j, old_j)
        recompute(t, r, i)
        recompute(t, r, j)


@compiled
def _propose(t: Target, r: Replica, i: int, value: float, beta: float) -> tuple[float, int]:
    """Set a coordinate. Returns the change in the possible terms' score, and in impossible terms."""
    before = sum_terms(t, r, i, True)
    set_coordinate(t, r, i, value)
    recompute(t, r, i)
    after = sum_terms(t, r, i, True)
    gain = possible_score(after, beta) - possible_score(before, beta)
    return gain, after.n_impossible - before.n_impossible
