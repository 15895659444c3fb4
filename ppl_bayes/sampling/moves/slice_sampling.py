"""Slice sampling along the line x + s d, by stepping out and shrinkage.

With u uniform on (0, 1), the step s is drawn from the slice

    {s : log pi_beta(x + s d) >= log pi_beta(x) + log u}.

The origin x and the direction d have one entry for each member of the move; x is kept in the
replica's scratch space. An integer k stands for the whole of [k, k + 1), so counts move likewise.

Neal (2003), "Slice sampling", Annals of Statistics 31(3), figures 3 and 5.
"""

import math

import numpy as np

from ppl_bayes.base.compiling import compiled, inlined
from ppl_bayes.sampling.moves.random_numbers import uniform
from ppl_bayes.sampling.moves.state import Moves, Replica, Target, recompute, set_coordinate
from ppl_bayes.sampling.moves.tempered_density import IMPOSSIBLE, log_hottest, score, sum_terms

_MAX_WIDTHS = 12  # Neal's m. Any limit is valid; this one bounds the cost of a width far too small
_MAX_SHRINKS = 200  # by then the interval is narrower than rounding, and the state stays put
_BELOW_ONE = 0.999999  # so that k plus a fraction does not round up to k + 1
_ORDINARY_DROP = 1e3  # in nats: far above the sound terms' usual change, far below IMPOSSIBLE


@inlined
def slice_step(
    t: Target, m: Moves, r: Replica, move: int, beta: float, width: float
) -> tuple[float, bool]:
    """Returns the step taken, and whether a proposal fell where the posterior is zero."""
    first, level = m.members_at[move], score(sum_terms(t, r, m.reach[move], True), beta)
    for k in range(first, m.members_at[move + 1]):
        i = m.members[k]
        r.scratch[k - first] = r.x[i] + (_BELOW_ONE * uniform(r.random) if t.is_integer[i] else 0.0)
        level += (1 - beta) * log_hottest(t, i, r.x[i])
    level += math.log(uniform(r.random))

    left = -width * uniform(r.random)
    right, n_left = left + width, int(_MAX_WIDTHS * uniform(r.random))
    for _ in range(n_left):
        if not _move_to(t, m, r, move, left, beta) > level:
            break
        left -= width
    for _ in range(_MAX_WIDTHS - 1 - n_left):
        if not _move_to(t, m, r, move, right, beta) > level:
            break
        right += width

    met_zero_density = False
    for _ in range(_MAX_SHRINKS):
        step = left + (right - left) * uniform(r.random)
        log_density = _move_to(t, m, r, move, step, beta)
        if log_density >= level:
            return step, met_zero_density
        met_zero_density |= _is_impossible(log_density - level)
        left, right = (step, right) if step < 0 else (left, step)
    _move_to(t, m, r, move, 0.0, beta)
    return 0.0, met_zero_density


@compiled
def _move_to(t: Target, m: Moves, r: Replica, move: int, step: float, beta: float) -> float:
    """Put the replica at ``x + step * d``, and return the part of log pi_beta that this changes."""
    first, hottest = m.members_at[move], 0.0
    for k in range(first, m.members_at[move + 1]):
        i = m.members[k]
        value = r.scratch[k - first] + step * m.direction[k]
        value = np.floor(value) if t.is_integer[i] else value
        if not t.low[i] <= value <= t.high[i]:
            return -math.inf
        set_coordinate(t, r, i, value)
        hottest += log_hottest(t, i, value)
    recompute(t, r, m.reach[move])
    return score(sum_terms(t, r, m.reach[move], True), beta) + (1 - beta) * hottest


@inlined
def _is_impossible(change: float) -> bool:
    """Whether a fall in log density is a whole number of impossible terms, not just a steep tail."""
    return abs(change - IMPOSSIBLE * np.rint(change / IMPOSSIBLE)) < _ORDINARY_DROP < -change
