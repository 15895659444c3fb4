"""Leaps: Metropolis-Hastings moves that set all switches and all continuous coordinates at once.

A proposal picks one of the known peaks k, takes its switches' values, and draws

    x = origin + axes_k (centres_k + scales_k * e),   e standard logistic

on which the other discrete sites have no say. ``tempering/peaks.py`` fills the table for a ladder.

Green and Hastie (2009), "Reversible jump MCMC", on proposing from a fit to each model's posterior.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues
from ppl_bayes.base.compiling import compiled
from ppl_bayes.sampling.moves.random_numbers import uniform
from ppl_bayes.sampling.moves.state import Replica, Target, recompute, set_coordinate, whole_model
from ppl_bayes.sampling.moves.tempered_density import (
    log_hottest,
    penalty,
    possible_score,
    sum_terms,
)


class Leaps(NamedTuple):
    members: Indices  # the coordinates that a leap sets: the switches, then the continuous ones
    states: Floats  # (peaks, switches)
    origin: Floats  # (dimensions,)
    axes: Floats  # (peaks, dimensions, dimensions)
    inverses: Floats
    centres: Floats  # (rungs, peaks, dimensions)
    scales: Floats
    cumulative: Floats  # (rungs, peaks): of the chances of picking each
    log_heights: LogValues  # (rungs, peaks): log chance, less the log volume of axes and scales


@compiled
def leap(t: Target, p: Leaps, r: Replica, rung: int, beta: float) -> None:
    n_switches, size = p.states.shape[1], len(p.origin)
    log_ratio = _log_proposal(p, r, rung)
    if log_ratio == -math.inf:
        return
    before, k, level = sum_terms(t, r, whole_model(t), True), 0, uniform(r.random)
    while k < len(p.states) - 1 and p.cumulative[rung, k] < level:
        k += 1
    old, z = r.scratch[: len(p.members)], r.scratch[len(p.members) :]
    for j in range(size):
        u = uniform(r.random)
        z[j] = p.centres[rung, k, j] + p.scales[rung, k, j] * math.log(u / (1 - u))
    for place in range(len(p.members)):
        i = p.members[place]
        if place < n_switches:
            value = p.states[k, place]
        else:
            value = p.origin[place - n_switches]
            for j in range(size):
                value += p.axes[k, place - n_switches, j] * z[j]
        old[place] = r.x[i]
        log_ratio += (1 - beta) * (log_hottest(t, i, value) - log_hottest(t, i, r.x[i]))
        set_coordinate(t, r, i, value)
    recompute(t, r, whole_model(t))
    after = sum_terms(t, r, whole_model(t), True)
    log_ratio += (
        possible_score(after, beta) - possible_score(before, beta) - _log_proposal(p, r, rung)
    )
    log_ratio += (after.n_impossible - before.n_impossible) * penalty(beta)
    if not math.log(uniform(r.random)) < log_ratio:
        for place in range(len(p.members)):
            set_coordinate(t, r, p.members[place], old[place])
        recompute(t, r, whole_model(t))


@compiled
def _log_proposal(p: Leaps, r: Replica, rung: int) -> float:
    """Of the replica's own state; minus infinity if no peak has its switches' values."""
    n_switches, size, total = p.states.shape[1], len(p.origin), -math.inf
    for k in range(len(p.states)):
        place = 0
        while place < n_switches and r.x[p.members[place]] == p.states[k, place]:
            place += 1
        if place < n_switches:
            continue
        own = p.log_heights[rung, k]
        for j in range(size):
            z = 0.0
            for i in range(size):
                z += p.inverses[k, j, i] * (r.x[p.members[n_switches + i]] - p.origin[i])
            e = abs(z - p.centres[rung, k, j]) / p.scales[rung, k, j]
            own -= e + 2 * math.log1p(math.exp(-e))
        total = np.logaddexp(total, own)
    return total
