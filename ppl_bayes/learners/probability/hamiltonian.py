"""Hamiltonian Monte Carlo for a linear softmax model, with all chains in one array.

The posterior is log-concave, so it has one mode m, and the Hessian H = L L' there gives its shape.
The chains move in z, with weights = m + L'^-1 z, where it is close to a standard Normal and a
trajectory of a few steps reaches a fresh draw. Acceptance is by the posterior itself.

Neal (2011), "MCMC using Hamiltonian dynamics".
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from ppl_bayes.base.arrays import Array, Floats
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.learners.probability.linear import LinearRows

CHAINS, DRAWS, WARM_UP = 4, 1000, 300
_ACCEPTANCE = 0.85
# A standard Normal forgets its start after a quarter turn. Tails are often wider than the mode shows.
_SHORTEST, _LONGEST = 1.2, 3.0
_MAX_STEPS = 256
_DIVERGENCE = 1000.0  # an error in the energy; PyMC's threshold


class _Potential:
    """Minus the log posterior, of ``(chains, size)`` points z."""

    def __init__(self, rows: LinearRows, sds: Floats, mode: Floats) -> None:
        self._rows, self._mode, self._precision = rows, mode, sds**-2.0
        lower = np.linalg.cholesky(rows.curvature(mode) + np.diag(self._precision.ravel()))
        self._frame = linalg.solve_triangular(lower, np.eye(mode.size), lower=True)

    def weights(self, points: Floats) -> Floats:
        return self._mode + (points @ self._frame).reshape(*points.shape[:-1], *self._mode.shape)

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """The values and their gradients."""
        values, slopes = self._rows.loss(self.weights(points), self._precision)
        return values, slopes.reshape(len(points), -1) @ self._frame.T


def sample_weights(
    rows: LinearRows,
    sds: Floats,
    mode: Floats,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> tuple[Floats, dict[str, Array]]:
    """Draws of a layer like ``mode``, ``(inputs, classes - 1)``; and the sampler's statistics."""
    potential = _Potential(rows, sds.T, mode.T)
    points, log_step = rng.standard_normal((CHAINS, mode.size)), -math.log(mode.size) / 4 - 1
    values, slopes = potential(points)
    kept, stats, log_steps = [], [], []
    with single_threaded_blas():
        for number in range(-WARM_UP, DRAWS):
            step = math.exp(log_step) * rng.uniform(0.6, 1.2, (CHAINS, 1))
            n_steps = math.ceil(rng.uniform(_SHORTEST, _LONGEST) / math.exp(log_step))
            momenta = rng.standard_normal(points.shape)
            energy = values + (momenta**2).sum(axis=1) / 2
            ends, end_slopes = points, slopes
            for _ in range(n_steps := min(n_steps, _MAX_STEPS)):
                momenta = momenta - step / 2 * end_slopes
                ends = ends + step * momenta
                end_values, end_slopes = potential(ends)
                momenta = momenta - step / 2 * end_slopes
            error = end_values + (momenta**2).sum(axis=1) / 2 - energy
            error = np.nan_to_num(error, nan=np.inf)
            acceptance = np.exp(-np.maximum(error, 0))
            moves = rng.random(CHAINS) < acceptance
            values = np.where(moves, end_values, values)
            points = np.where(moves[:, None], ends, points)
            slopes = np.where(moves[:, None], end_slopes, slopes)
            if number < 0:
                log_steps.append(log_step)
                log_step += (acceptance.mean() - _ACCEPTANCE) / math.sqrt(len(log_steps))
                log_step = np.mean(log_steps[WARM_UP // 2 :]) if number == -1 else log_step
            else:
                kept.append(points)
                stats.append([-values, energy, acceptance, step[:, 0], error, [n_steps] * CHAINS])
            advance(1 / (WARM_UP + DRAWS))
    names = ("lp", "energy", "acceptance_rate", "step_size", "energy_error", "n_steps")
    found = dict(zip(names, np.array(stats).transpose(1, 2, 0)))
    found["lp"] -= np.log(sds * math.sqrt(2 * math.pi)).sum()
    found["diverging"] = found["energy_error"] > _DIVERGENCE
    return potential.weights(np.stack(kept, axis=1)).swapaxes(2, 3), found
