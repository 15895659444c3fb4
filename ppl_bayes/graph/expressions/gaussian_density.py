"""The multivariate Normal log density as one opaque node, by a batched Cholesky factorisation.

    log p(r) = -|L^-1 r|^2 / 2 - sum log L_ii - n log(2 pi) / 2,   where L L' is the covariance

Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", algorithm 2.1.
"""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy import linalg

from ppl_bayes.base.arrays import Floats, Indices, NodeIds
from ppl_bayes.graph.expressions.tape import Opaque, Tape

_BATCH = 2**17  # matrix entries factorised at once, so that they stay in the processor's cache
_FLOPS_PER_NODE = 40
_LARGE = 40  # the order from which one call of LAPACK for each lane is quicker


def gaussian_log_density(tape: Tape, residuals: NodeIds, covariance: NodeIds) -> NodeIds:
    """One node for each row of ``residuals``, which all have this one covariance."""
    order = covariance.shape[-1]
    if tape.is_const(covariance).all():
        known = partial(_with_known_factor, _cholesky(tape.value[covariance][None])[0])
        record = Opaque(known, residuals.ravel(), order * residuals.size // _FLOPS_PER_NODE)
        return tape.opaque(record, residuals.size // order).reshape(residuals.shape[:-1])
    lower = np.where(np.tri(order, dtype=bool), covariance, covariance.T)
    arguments, places = np.unique(np.append(lower, residuals), return_inverse=True)
    function = _LogDensity(
        places[: order**2].reshape(order, order), places[order**2 :].reshape(-1, order)
    )
    cost = order**3 // _FLOPS_PER_NODE + order * (order + residuals.size)
    nodes = tape.opaque(Opaque(function, arguments, cost), residuals.size // order)
    return nodes.reshape(residuals.shape[:-1])


def _with_known_factor(factor: Floats, residuals: Floats) -> Floats:
    order, n_lanes = len(factor), residuals.shape[1]
    columns = np.hstack(list(residuals.reshape(-1, order, n_lanes)))
    solved = linalg.solve_triangular(factor, columns, lower=True, check_finite=False)
    found = -(solved**2).sum(axis=0) / 2 - np.log(np.sqrt(2 * np.pi) * factor.diagonal()).sum()
    return np.where(np.isnan(factor[0, 0]), -np.inf, found).reshape(-1, n_lanes)


class _LogDensity:
    def __init__(self, covariance: Indices, residuals: Indices) -> None:
        self._covariance, self._residuals = covariance, residuals

    def __call__(self, arguments: Floats) -> Floats:
        if len(self._covariance) >= _LARGE:
            return np.column_stack([self._of_one(lane) for lane in arguments.T.copy()])
        n_parts = 1 + arguments.shape[1] * self._covariance.size // _BATCH
        return np.vstack(
            [
                self._of(x)
                for x in np.array_split(arguments.T.copy(), min(n_parts, arguments.shape[1]))
            ]
        ).T

    def _of_one(self, lane: Floats) -> Floats:
        matrix = lane.take(self._covariance).T
        factor, failed = linalg.lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
        log_scale = np.log(np.sqrt(2 * np.pi) * factor.diagonal()).sum()
        if failed or np.isnan(log_scale):
            return np.full(len(self._residuals), -np.inf)
        solved = linalg.lapack.dtrtrs(factor, lane.take(self._residuals).T, lower=True)[0]
        return -(solved**2).sum(axis=0) / 2 - log_scale

    def _of(self, lanes: Floats) -> Floats:
        factors, solved = _cholesky(lanes[:, self._covariance]), lanes[:, self._residuals]
        diagonal, order = np.diagonal(factors, 0, 1, 2), len(self._covariance)
        for i in range(order):
            solved[..., i] -= (solved[..., :i] @ factors[:, i, :i, None])[..., 0]
            solved[..., i] /= diagonal[:, i, None]
        log_scale = np.log(diagonal).sum(axis=1, keepdims=True) + order / 2 * np.log(2 * np.pi)
        return np.where(np.isnan(log_scale), -np.inf, -(solved**2).sum(axis=-1) / 2 - log_scale)


def _cholesky(matrices: Floats) -> Floats:
    """NaN for a matrix that is not positive definite, which PyMC takes as impossible."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrices)
    factors = np.full_like(matrices, np.nan)
    for factor, matrix in zip(factors, matrices):
        with suppress(np.linalg.LinAlgError):
            factor[:] = np.linalg.cholesky(matrix)
    return factors
