"""Audits a search for peaks by a method that fails differently: particles tempered from the prior.

Particles start from a wide density q around the prior, and pass through q^(1 - b) f^b as b rises
from 0 to 1. The product of the mean weights of the steps estimates the integral of f. Newton's
method follows height, and the particles follow mass, so they find what is broad and low.

Del Moral, Doucet and Jasra (2006), "Sequential Monte Carlo samplers"; the moves are those of
ter Braak (2006), "A Markov chain Monte Carlo version of the genetic algorithm Differential
Evolution".
"""

from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Points
from ppl_bayes.base.streams import stream
from ppl_bayes.integrate.landscape import Landscape, Region, defined

# An unbiased estimate exceeds the truth by this many nats in under 2% of runs, however poor it is.
AUDIT_MARGIN = 4.0
_WORK = 3e8  # nodes in all
_LEAST_PARTICLES, _MOST_PARTICLES = 48, 128  # the second for each dimension
_TYPICAL_STEPS, _MAX_STEPS = 12, 60
_MOVES = 2  # after each step
_KEPT_SHARE = 0.4  # of the effective number of particles, at each step
_SPREAD = 1.3  # of q, in the region's own units


@dataclass(frozen=True)
class Particles:
    points: Points
    log_densities: LogValues
    log_mass: float  # minus infinity if they never reached b = 1


def temper(landscape: Landscape, region: Region, seed: int) -> Particles:
    """Particles are kept in the region's ``v``, where q is Gaussian."""
    rng, size = stream("tempering audit", seed), len(region.centre)
    affordable = _WORK / (landscape.cost * _TYPICAL_STEPS * _MOVES)
    count = int(np.clip(affordable, _LEAST_PARTICLES, _MOST_PARTICLES * size))

    def logs(v: Floats) -> Floats:
        """Rows of log q, log (f / q), and the landscape's own log density."""
        own = region.log_density(landscape, region.points(v))
        log_q = -((v / _SPREAD) ** 2 / 2 + np.log(_SPREAD * np.sqrt(2 * np.pi))).sum(axis=0)
        stretch = np.log(region.scale[:, None] * np.cosh(v)).sum(axis=0)
        return np.array([log_q, defined(own + stretch - log_q), own])

    with np.errstate(all="ignore"):
        v = _SPREAD * rng.standard_normal((size, count))
        state, beta, log_mass = logs(v), 0.0, 0.0
        for _ in range(_MAX_STEPS if state[1].max() > -np.inf else 0):
            rise = _next_rise(state[1], 1 - beta)
            weights = np.exp(rise * (state[1] - state[1].max()))
            beta, log_mass = beta + rise, log_mass + rise * state[1].max() + np.log(weights.mean())
            cumulative = np.cumsum(weights / weights.sum())
            chosen = np.searchsorted(cumulative[:-1], (np.arange(count) + rng.random()) / count)
            v, state = v[:, chosen], state[:, chosen]
            for _ in range(_MOVES):
                trial = v + _differences(v, rng)
                new = logs(trial)
                gain = new[0] - state[0] + beta * (new[1] - state[1])
                accepted = gain > -rng.exponential(size=count)
                v, state = np.where(accepted, trial, v), np.where(accepted, new, state)
            if beta >= 1 - 1e-12:
                return Particles(region.points(v), state[2], float(log_mass))
        return Particles(region.points(v), state[2], -np.inf)


def _next_rise(log_ratios: LogValues, most: float) -> float:
    """The largest rise of b that leaves enough of the particles in play."""
    gaps = log_ratios[log_ratios > -np.inf] - log_ratios.max()
    least = min(most, 0.1 / max(-np.median(gaps), 1e-300))
    rises = np.geomspace(least, min(most, 1e4 * least), 24)
    weights = np.exp(rises[:, None] * gaps)
    effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    return float(rises[max((effective >= _KEPT_SHARE * len(gaps)).sum() - 1, 0)])


def _differences(v: Floats, rng: np.random.Generator) -> Floats:
    """Steps along the gaps between other particles: whole, to hop between peaks, or shortened."""
    count = v.shape[1]
    gaps = v[:, rng.permutation(count)] - v[:, rng.permutation(count)]
    lengths = np.minimum(np.exp(rng.normal(-0.7, 1.0, count)), 1.0)
    return lengths * (
        gaps + 0.05 * np.abs(gaps).mean(axis=1, keepdims=True) * rng.standard_normal(v.shape)
    )
