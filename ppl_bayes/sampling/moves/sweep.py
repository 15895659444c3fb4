"""The compiled local moves. Each leaves one rung of the ladder invariant.

On the rung ``beta`` the log density is ``(1 - beta) * reference + beta * terms``, except that a
*violated* term (impossible, or a huge penalty) costs only ``300 beta / (1 - beta)``. At ``beta = 0``
that is the reference alone, and at ``beta = 1`` it is exactly the posterior.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ppl_bayes.arrays import Array
from ppl_bayes.compiling import compiled, inlined
from ppl_bayes.graph.expressions.evaluator import Code, run

HUGE_PENALTY = -1e4
# A last rung that has yet to find a possible state counts violations at this price.
HARD = -1e12
_STEPS_OUT = 12


class Kind(IntEnum):
    GIBBS = 0  # on the full conditional of one site or a block
    SLICE = 1  # along one coordinate, or a direction through several
    JUMP = 2  # a proposal from the reference
    TRANSFER = 3  # from one site of a set to another, keeping their total
    SHIFT = 4  # the same, or both the same way


class Target(NamedTuple):
    """A *reach* is what a change to some coordinates touches; reach ``i`` is coordinate ``i``'s.

    Arrays that end in ``_at`` give where each reach's or move's part of another array starts.
    """

    code: Code
    low: Array  # of each coordinate
    high: Array
    centre: Array  # of its reference, which is Laplace; uniform where the scale is infinite
    scale: Array
    whole: Array  # whether it is an integer
    input: Array  # its position among the values
    totals: Array  # rows of (first coordinate, one past the last, their fixed sum)
    cones: Array
    cone_range: Array  # (reaches, 2); the last is everything
    terms: Array  # positions
    floors: Array  # for each of those, the value at or below which it is violated
    terms_at: Array
    tables: Array
    table_start: Array
    factors: Array
    strides: Array  # of a coordinate in each of its factors
    factors_at: Array


class Moves(NamedTuple):
    kind: Array
    reach: Array
    members: Array  # coordinates
    members_at: Array
    direction: Array  # beside the members, for a slice
    offsets: Array  # for Gibbs, (factors, states) into the tables
    offsets_at: Array
    chance: Array  # (moves, 2): how often it runs in a scan, on other rungs and on the last


class Replica(NamedTuple):
    x: Array
    values: Array
    entry: Array  # where each factor currently is in the tables
    random: Array
    scratch: Array


@inlined
def uniform(random: Array) -> float:
    """In (0, 1), by SplitMix64: unlike NumPy's generators it needs no reference counting."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    z = random[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@register_jitable(error_model="numpy", _nrt=False)
def penalty(beta: float) -> float:
    # Steep enough that constraints bind while the rung is still broad, and easy to cross.
    return -300 * beta / (1 - beta) if beta < 1 else HARD


@inlined
def _place(t: Target, r: Replica, i: int, value: float) -> None:
    if t.factors_at[i + 1] > t.factors_at[i]:
        change = int(value - r.x[i])
        for k in range(t.factors_at[i], t.factors_at[i + 1]):
            r.entry[t.factors[k]] += change * t.strides[k]
    r.x[i] = value
    if t.input[i] >= 0:
        r.values[t.input[i]] = value


@inlined
def _update(t: Target, r: Replica, reach: int) -> None:
    if t.cone_range[reach, 1] > t.cone_range[reach, 0]:
        run(t.code, t.cones, t.cone_range[reach, 0], t.cone_range[reach, 1], r.values)


@inlined
def log_reference(t: Target, i: int, value: float) -> float:
    return -abs(value - t.centre[i]) / t.scale[i]


@compiled
def tally(t: Target, r: Replica, reach: int, with_tables: bool) -> tuple[float, int, float, int]:
    """The sum of sound terms; the count and sum of huge penalties; the count of impossible terms."""
    sound, n_huge, huge, n_hard = 0.0, 0, 0.0, 0
    n_terms = t.terms_at[reach + 1] - t.terms_at[reach]
    for k in range(n_terms + with_tables * (t.factors_at[reach + 1] - t.factors_at[reach])):
        if k < n_terms:
            at = t.terms_at[reach] + k
            value, floor = r.values[t.terms[at]], t.floors[at]
        else:
            value = t.tables[r.entry[t.factors[t.factors_at[reach] + k - n_terms]]]
            floor = HUGE_PENALTY
        if floor < value < math.inf:
            sound += value
        elif abs(value) < math.inf:
            n_huge, huge = n_huge + 1, huge + max(value, HARD / 10)
        else:
            n_hard += 1
    return sound, n_huge, huge, n_hard


@inlined
def possible_part(counts: tuple[float, int, float, int], beta: float) -> float:
    return beta * counts[0] + (counts[1] * penalty(beta) if beta < 1 else counts[2])


@inlined
def score(counts: tuple[float, int, float, int], beta: float) -> float:
    return possible_part(counts, beta) + counts[3] * penalty(beta)


@inlined
def _set_block(t: Target, m: Moves, r: Replica, move: int, state: int) -> None:
    for k in range(m.members_at[move + 1] - 1, m.members_at[move] - 1, -1):
        i = m.members[k]
        state, digit = divmod(state, int(t.high[i] - t.low[i]) + 1)
        _place(t, r, i, t.low[i] + digit)
    _update(t, r, m.reach[move])


@inlined
def _gibbs(t: Target, m: Moves, r: Replica, move: int, beta: float) -> None:
    reach, weights, cost = m.reach[move], r.scratch, penalty(beta)
    current, count = 0, 1
    for k in range(m.members_at[move], m.members_at[move + 1]):
        i = m.members[k]
        size = int(t.high[i] - t.low[i]) + 1
        current, count = current * size + int(r.x[i] - t.low[i]), count * size
    for state in range(count):
        weights[state] = 0.0
    at = m.offsets_at[move]
    for k in range(t.factors_at[reach], t.factors_at[reach + 1]):
        base = r.entry[t.factors[k]] - m.offsets[at + current]
        for state in range(count):
            value = t.tables[np.uint64(base + m.offsets[np.uint64(at + state)])]
            if value > HUGE_PENALTY:
                weights[np.uint64(state)] += beta * value
            else:
                weights[state] += max(value, HARD / 10) if beta == 1 and value > -math.inf else cost
        at += count
    if t.terms_at[reach + 1] > t.terms_at[reach]:
        weights[current] += score(tally(t, r, reach, False), beta)
        first = current
        for step in range(1, count):
            current = (first + step) % count
            _set_block(t, m, r, move, current)
            weights[current] += score(tally(t, r, reach, False), beta)
    peak = weights[0]
    for state in range(1, count):
        peak = max(peak, weights[state])
    total = 0.0
    for state in range(count):
        gap = weights[state] - peak
        total += 1.0 if gap == 0 else math.exp(gap) if gap > -40 else 0.0
        weights[state] = total
    chosen, cut = 0, uniform(r.random) * total
    while chosen < count - 1 and weights[chosen] <= cut:
        chosen += 1
    if chosen != current:
        _set_block(t, m, r, move, chosen)


@compiled
def _height(t: Target, m: Moves, r: Replica, move: int, step: float, beta: float) -> float:
    """Go ``step`` along a slice's direction, from the origin in the scratch space."""
    first, reference = m.members_at[move], 0.0
    for k in range(first, m.members_at[move + 1]):
        i = m.members[k]
        value = r.scratch[k - first] + step * m.direction[k]
        value = np.floor(value) if t.whole[i] else value
        if not t.low[i] <= value <= t.high[i]:
            return -math.inf
        _place(t, r, i, value)
        reference += log_reference(t, i, value)
    _update(t, r, m.reach[move])
    return score(tally(t, r, m.reach[move], True), beta) + (1 - beta) * reference


@inlined
def _slice(
    t: Target, m: Moves, r: Replica, move: int, beta: float, width: float
) -> tuple[float, bool]:
    """Neal's stepping out and shrinking. Returns the step, and whether it met impossible states."""
    first, level = m.members_at[move], score(tally(t, r, m.reach[move], True), beta)
    for k in range(first, m.members_at[move + 1]):
        i = m.members[k]
        # An integer k stands for the whole of [k, k + 1).
        r.scratch[k - first] = r.x[i] + (0.999999 * uniform(r.random) if t.whole[i] else 0.0)
        level += (1 - beta) * log_reference(t, i, r.x[i])
    level += math.log(uniform(r.random))
    left = -width * uniform(r.random)
    right, n_left = left + width, int(_STEPS_OUT * uniform(r.random))
    for _ in range(n_left):
        if not _height(t, m, r, move, left, beta) > level:
            break
        left -= width
    for _ in range(_STEPS_OUT - 1 - n_left):
        if not _height(t, m, r, move, right, beta) > level:
            break
        right += width
    met_wall = False
    for _ in range(200):
        step = left + (right - left) * uniform(r.random)
        height = _height(t, m, r, move, step, beta)
        if height >= level:
            return step, met_wall
        met_wall |= (
            abs(height - level - HARD * np.rint((height - level) / HARD)) < 1e3 < level - height
        )
        left, right = (step, right) if step < 0 else (left, step)
    _height(t, m, r, move, 0.0, beta)
    return 0.0, met_wall


@inlined
def _draw(t: Target, random: Array, i: int) -> float:
    if t.scale[i] == math.inf:
        return t.low[i] + np.floor(uniform(random) * (t.high[i] - t.low[i] + 1))
    while True:
        up, down = -t.scale[i] * math.log(uniform(random)), -t.scale[i] * math.log(uniform(random))
        value = t.centre[i] + (np.floor(up) - np.floor(down) if t.whole[i] else up - down)
        if t.low[i] <= value <= t.high[i]:
            return value


@compiled
def _change(t: Target, r: Replica, i: int, value: float, beta: float) -> tuple[float, int]:
    """Set a coordinate. Returns the change in the possible terms' score, and in impossible terms."""
    before = tally(t, r, i, True)
    _place(t, r, i, value)
    _update(t, r, i)
    after = tally(t, r, i, True)
    return possible_part(after, beta) - possible_part(before, beta), after[3] - before[3]


@inlined
def _jump(t: Target, r: Replica, i: int, beta: float) -> None:
    old, new = r.x[i], _draw(t, r.random, i)
    gain, n_hard = _change(t, r, i, new, beta)
    gain += n_hard * penalty(beta) - beta * (log_reference(t, i, new) - log_reference(t, i, old))
    if not math.log(uniform(r.random)) < gain:
        _place(t, r, i, old)
        _update(t, r, i)


@inlined
def _transfer(t: Target, m: Moves, r: Replica, move: int, beta: float) -> None:
    first = m.members_at[move]
    count = m.members_at[move + 1] - first
    one = int(count * uniform(r.random))
    other = (one + 1 + int((count - 1) * uniform(r.random))) % count
    i, j = m.members[first + one], m.members[first + other]
    span = min(t.high[i] - t.low[i], t.high[j] - t.low[j], 2 * t.scale[i], 2 * t.scale[j])
    up = down = max(np.floor((span + 1) ** (uniform(r.random) ** 2)), 1.0)
    if m.kind[move] == Kind.SHIFT and uniform(r.random) < 0.3:
        up, down = (up, -up) if uniform(r.random) < 0.5 else (-up, up)
    old_i, old_j = r.x[i], r.x[j]
    new_i, new_j = old_i + up, old_j - down
    if not (t.low[i] <= new_i <= t.high[i] and t.low[j] <= new_j <= t.high[j]):
        return
    (gain_i, hard_i), (gain_j, hard_j) = (
        _change(t, r, i, new_i, beta),
        _change(t, r, j, new_j, beta),
    )
    reference = log_reference(t, i, new_i) - log_reference(t, i, old_i)
    reference += log_reference(t, j, new_j) - log_reference(t, j, old_j)
    gain = gain_i + gain_j + (hard_i + hard_j) * penalty(beta) + (1 - beta) * reference
    if not math.log(uniform(r.random)) < gain:
        _place(t, r, i, old_i)
        _place(t, r, j, old_j)
        _update(t, r, i)
        _update(t, r, j)


@compiled
def sweep(t: Target, m: Moves, r: Replica, beta: float, widths: Array, travel: Array) -> int:
    """Run the moves once, adding each slice's step to ``travel``. Counts the walls that they met."""
    walls = 0
    for move in range(len(m.kind)):
        often = m.chance[move, int(beta == 1)]
        repeats = int(often) if often == int(often) else int(often + uniform(r.random))
        for _ in range(repeats):
            kind = m.kind[move]
            if kind == Kind.GIBBS:
                _gibbs(t, m, r, move, beta)
            elif kind == Kind.SLICE:
                step, met_wall = _slice(t, m, r, move, beta, widths[move])
                travel[move] += abs(step) / often
                walls += met_wall
            elif kind == Kind.JUMP:
                _jump(t, r, m.reach[move], beta)
            else:
                _transfer(t, m, r, move, beta)
    return walls


@compiled
def load(t: Target, r: Replica, x: Array) -> None:
    """Put a replica in the state ``x``."""
    for k in range(len(r.entry)):
        r.entry[k] = t.table_start[k]
    for i in range(len(x)):
        value = x[i]
        r.x[i] = t.low[i]
        _place(t, r, i, value)
    _update(t, r, len(t.cone_range) - 1)


@compiled
def redraw(t: Target, r: Replica) -> None:
    """An independent draw from the reference."""
    x = r.scratch[: len(r.x)]
    for i in range(len(x)):
        x[i] = _draw(t, r.random, i)
    for row in range(len(t.totals)):
        first, stop, left = t.totals[row, 0], t.totals[row, 1], t.totals[row, 2]
        # Stars and bars: every way to split the total is equally likely.
        for i in range(first, stop - 1):
            x[i] = 0
            while uniform(r.random) * (left + stop - 1 - i) < left:
                x[i], left = x[i] + 1, left - 1
        x[stop - 1] = left
    load(t, r, x)
