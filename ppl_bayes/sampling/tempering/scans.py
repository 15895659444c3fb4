"""The compiled loop of non-reversible parallel tempering, for one chain.

See Syed, Bouchard-Côté, Deligiannidis and Doucet (2022), "Non-reversible parallel tempering: a
scalable highly parallel MCMC scheme". Neighbouring rungs swap on alternate scans, the even pairs
and then the odd, so that a state keeps travelling the way it was going.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ppl_bayes.arrays import Array
from ppl_bayes.compiling import entry_point, inlined
from ppl_bayes.sampling.moves.kernel import (
    Moves,
    Replica,
    Target,
    load,
    log_reference,
    redraw,
    score,
    sweep,
    tally,
    uniform,
)


class Chain(NamedTuple):
    """One row for each replica, where there are rows."""

    x: Array
    values: Array
    entry: Array
    random: Array
    scratch: Array
    on_rung: Array  # the replica that each rung holds
    heading: Array  # 1 since it was on the first rung, -1 since it went on to the last
    scores: Array  # (rungs, 3): of each rung's state on the rung below, its own, and the one above
    counts: Array  # scans made, round trips, walls met, impossible terms on the last rung


class Tallies(NamedTuple):
    rejection: Array  # summed over scans, for each pair of neighbours
    stones: Array  # the log of the summed density ratios, for each pair
    travel: Array  # (rungs, moves)


@inlined
def _replica(chain: Chain, number: int) -> Replica:
    return Replica(
        chain.x[number], chain.values[number], chain.entry[number], chain.random, chain.scratch
    )


@entry_point
def load_all(t: Target, chain: Chain, states: Array) -> None:
    for number in range(len(states)):
        load(t, _replica(chain, number), states[number])


@njit(inline="always")
def _explore(
    t: Target, m: Moves, chain: Chain, ladder: Array, widths: Array, travel: Array
) -> None:
    last = len(ladder) - 1
    for rung in range(last + 1):
        r = _replica(chain, chain.on_rung[rung])
        if ladder[rung] == 0:
            redraw(t, r)
        else:
            chain.counts[2] += sweep(t, m, r, ladder[rung], widths[rung], travel[rung])
        counts, reference = tally(t, r, len(t.cone_range) - 1, True), 0.0
        for i in range(len(r.x)):
            reference += log_reference(t, i, r.x[i])
        for side in range(3):
            beta = ladder[min(max(rung + side - 1, 0), last)]
            chain.scores[rung, side] = score(counts, beta) + (1 - beta) * reference
        chain.counts[3] = counts[3]


@inlined
def _communicate(chain: Chain, tallies: Tallies) -> None:
    scores, on_rung = chain.scores, chain.on_rung
    for low in range(len(on_rung) - 1):
        rise = scores[low, 2] - scores[low, 1]
        gain = rise + (scores[low + 1, 0] - scores[low + 1, 1])
        acceptance = math.exp(min(gain, 0.0)) if gain == gain else 0.0
        tallies.rejection[low] += 1 - acceptance
        if rise == rise:
            tallies.stones[low] = np.logaddexp(tallies.stones[low], rise)
        if low % 2 == chain.counts[0] % 2 and uniform(chain.random) < acceptance:
            on_rung[low], on_rung[low + 1] = on_rung[low + 1], on_rung[low]
    first, last = on_rung[0], on_rung[len(on_rung) - 1]
    chain.counts[0] += 1
    chain.counts[1] += chain.heading[first] == -1
    chain.heading[first] = 1
    if chain.heading[last] == 1:
        chain.heading[last] = -1


@entry_point
def advance(
    t: Target,
    m: Moves,
    chain: Chain,
    ladder: Array,
    widths: Array,
    tallies: Tallies,
    scans_per_draw: int,
    draws: Array,
) -> None:
    """Fill each row of ``draws`` with the last rung's state, then the round trips so far."""
    for draw in range(len(draws)):
        for _ in range(scans_per_draw):
            _explore(t, m, chain, ladder, widths, tallies.travel)
            x = chain.x[chain.on_rung[len(ladder) - 1]]
            for i in range(len(x)):
                draws[draw, i] = x[i]
            _communicate(chain, tallies)
        draws[draw, chain.x.shape[1]] = chain.counts[1]
