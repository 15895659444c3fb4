"""The compiled loop of non-reversible parallel tempering, for one chain.

A chain keeps one state x_n on each rung 0 = beta_0 < ... < beta_N = 1. A *scan* first explores:
x_0 is drawn afresh from the hottest rung, and the others get a leap among the known peaks
and a sweep of local moves. Then neighbours
swap states with probability

    min(1, pi_n(x_{n+1}) pi_{n+1}(x_n) / (pi_n(x_n) pi_{n+1}(x_{n+1}))),

the even pairs on one scan and the odd pairs on the next, so that a state keeps travelling the way
it was going. ``ladder`` is ``(rungs,)`` and ``widths``, of the slices, is ``(rungs, moves)``.

Syed, Bouchard-Côté, Deligiannidis and Doucet (2022), "Non-reversible parallel tempering: a
scalable highly parallel MCMC scheme".
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues
from ppl_bayes.base.compiling import entry_point, inlined
from ppl_bayes.sampling.moves.hottest_draws import redraw
from ppl_bayes.sampling.moves.leaps import Leaps, leap
from ppl_bayes.sampling.moves.random_numbers import uniform
from ppl_bayes.sampling.moves.state import Moves, Replica, Target, load, whole_model
from ppl_bayes.sampling.moves.sweep import sweep
from ppl_bayes.sampling.moves.tempered_density import log_hottest, score, sum_terms

SCANS, ROUND_TRIPS, ZERO_DENSITY_HITS = range(3)  # the entries of Chain.counts
_BELOW, _OWN, _ABOVE = range(3)  # the columns of Chain.log_densities
_UP, _DOWN = 1, -1


class Chain(NamedTuple):
    """The replicas of one chain. A swap exchanges only their numbers in ``on_rung``."""

    x: Floats  # (replicas, coordinates)
    values: Floats  # (replicas, nodes)
    entry: Indices  # (replicas, factors)
    random: Array
    scratch: Floats
    on_rung: Indices  # (rungs,): the replica that each holds
    heading: Array  # (replicas,): 0 until it is on the first rung, then up until it is on the last
    log_densities: LogValues  # (rungs, 3): log pi_{n-1}(x_n), log pi_n(x_n) and log pi_{n+1}(x_n)
    counts: Array


class Tallies(NamedTuple):
    """Sums over scans, for tuning and for the evidence."""

    rejection: Floats  # (rungs - 1,): of the probability that a pair would refuse a swap
    log_ratio_sums: LogValues  # (rungs - 1,): the log of the sum of pi_{n+1}(x_n) / pi_n(x_n)
    distance: Floats  # (rungs, moves): of the length of a slice's step


@inlined
def _replica(chain: Chain, number: int) -> Replica:
    return Replica(
        chain.x[number], chain.values[number], chain.entry[number], chain.random, chain.scratch
    )


@entry_point
def load_all(t: Target, chain: Chain, states: Floats) -> None:
    """Put the replicas in ``(replicas, coordinates)`` states."""
    for number in range(len(states)):
        load(t, _replica(chain, number), states[number])


@njit(inline="always")
def _explore(
    t: Target, m: Moves, p: Leaps, chain: Chain, ladder: Floats, widths: Floats, distance: Floats
) -> None:
    """Move each rung's state, and score it on its own rung and on the two beside it."""
    last = len(ladder) - 1
    for rung in range(last + 1):
        r = _replica(chain, chain.on_rung[rung])
        if ladder[rung] == 0:
            redraw(t, r)
        else:
            if len(p.states):
                leap(t, p, r, rung, ladder[rung])
            hits = sweep(t, m, r, ladder[rung], widths[rung], distance[rung])
            chain.counts[ZERO_DENSITY_HITS] += hits
        sums, hottest = sum_terms(t, r, whole_model(t), True), 0.0
        for i in range(len(r.x)):
            hottest += log_hottest(t, i, r.x[i])
        for side in range(3):
            beta = ladder[min(max(rung + side - _OWN, 0), last)]
            chain.log_densities[rung, side] = score(sums, beta) + (1 - beta) * hottest


@inlined
def _swap(chain: Chain, tallies: Tallies) -> None:
    """Tally every pair of neighbours, and offer a swap to those whose turn it is."""
    log_densities, on_rung = chain.log_densities, chain.on_rung
    for low in range(len(on_rung) - 1):
        upward = log_densities[low, _ABOVE] - log_densities[low, _OWN]
        downward = log_densities[low + 1, _BELOW] - log_densities[low + 1, _OWN]
        log_ratio = upward + downward
        acceptance = 0.0 if math.isnan(log_ratio) else math.exp(min(log_ratio, 0.0))
        tallies.rejection[low] += 1 - acceptance
        if not math.isnan(upward):
            tallies.log_ratio_sums[low] = np.logaddexp(tallies.log_ratio_sums[low], upward)
        if low % 2 == chain.counts[SCANS] % 2 and uniform(chain.random) < acceptance:
            on_rung[low], on_rung[low + 1] = on_rung[low + 1], on_rung[low]


@inlined
def _count_scan(chain: Chain) -> None:
    """A round trip ends when a replica is back on the first rung, having been on the last."""
    first, last = chain.on_rung[0], chain.on_rung[len(chain.on_rung) - 1]
    chain.counts[SCANS] += 1
    chain.counts[ROUND_TRIPS] += chain.heading[first] == _DOWN
    chain.heading[first] = _UP
    if chain.heading[last] == _UP:
        chain.heading[last] = _DOWN


@entry_point
def advance(
    t: Target,
    m: Moves,
    p: Leaps,
    chain: Chain,
    ladder: Floats,
    widths: Floats,
    tallies: Tallies,
    scans_per_draw: int,
    draws: Floats,
) -> None:
    """Fill each row of ``draws`` with the last rung's state, then the round trips so far."""
    for draw in range(len(draws)):
        for _ in range(scans_per_draw):
            _explore(t, m, p, chain, ladder, widths, tallies.distance)
            x = chain.x[chain.on_rung[len(ladder) - 1]]
            for i in range(len(x)):
                draws[draw, i] = x[i]
            _swap(chain, tallies)
            _count_scan(chain)
        draws[draw, chain.x.shape[1]] = chain.counts[ROUND_TRIPS]
