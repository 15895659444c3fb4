"""Averages a conjugate regression over subsets of its predictors: all of them, or by MCMC.

Everything works on the augmented matrix ``[[A, b], [b', c]]``, where ``A`` is the posterior precision
of the full model at unit noise. A subset's residual is the Schur complement of its block in ``c``.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, softmax

from ppl_bayes.base.arrays import Array

MAX_EXACT = 22
_DEPENDENT = 1e-11  # a pivot this small, against its diagonal, marks a subset that repeats itself

# From subsets' sizes, log determinants and residuals to their log marginal likelihoods.
type Score = Callable[[Array, Array, Array], Array]


def all_subsets(matrix: Array, score: Score) -> tuple[Array, Array]:
    """Log scores, by subset number with bit ``j`` for predictor ``j``; and the averaged solution."""
    # The subsets lie along the last axis. Each step decides one predictor, and doubles them.
    blocks, sizes, log_dets, rows = matrix[:, :, None], np.zeros(1, np.int8), np.zeros(1), []
    for diagonal in np.diag(matrix)[:-1]:
        sound = blocks[0, 0] > _DEPENDENT * diagonal
        pivot = np.where(sound, blocks[0, 0], 1)
        rows.append(blocks[0, 1:] / pivot * sound)
        blocks = np.concatenate(
            [blocks[1:, 1:], blocks[1:, 1:] - blocks[1:, :1] * rows[-1]], axis=2
        )
        sizes = np.append(sizes, sizes + 1)
        log_dets = np.append(log_dets, np.where(sound, log_dets + np.log(pivot), np.inf))
    scores = np.where(
        log_dets < np.inf,
        score(sizes, np.where(log_dets < np.inf, log_dets, 0), blocks[0, 0]),
        -np.inf,
    )
    # Back-substitution is linear, so weighted sums of solutions can be passed up the same tree.
    weights, sums = softmax(scores), np.zeros((0, len(scores)))
    for row in reversed(rows):
        half = row.shape[1]
        own = weights[half:] * row[-1] - (row[:-1] * sums[:, half:]).sum(axis=0)
        weights, sums = (
            weights[:half] + weights[half:],
            np.vstack([own, sums[:, :half] + sums[:, half:]]),
        )
    return scores, sums[:, 0]


def inclusion_probabilities(weights: Array) -> Array:
    found = []
    while len(weights) > 1:
        without, with_it = np.split(weights, 2)
        found.append(with_it.sum())
        weights = without + with_it
    return np.array(found[::-1])


def sample_subsets(matrix: Array, score: Score, draws: int, rng: np.random.Generator) -> Array:
    """One chain of Gibbs sweeps with the weights integrated out, each with a few swaps of two."""
    count = len(matrix) - 1
    swept, chosen, log_det = matrix.copy(), np.zeros(count, bool), 0.0

    def gain(j: int) -> float:
        """Of flipping predictor j."""
        pivot = swept[j, j]
        if not chosen[j] and pivot <= _DEPENDENT * matrix[j, j]:
            return -np.inf
        sizes = chosen.sum() + np.array([0, -1 if chosen[j] else 1])
        residuals = swept[-1, -1] - np.array([0, swept[j, -1] ** 2 / pivot])
        return float(
            np.diff(score(sizes, log_det + np.array([0, np.log(abs(pivot))]), residuals))[0]
        )

    def flip(j: int) -> None:
        """Goodnight's sweep operator, which undoes itself."""
        nonlocal log_det
        pivot, column = swept[j, j], swept[j].copy()
        swept[...] -= np.outer(column, column / pivot)
        swept[j] = swept[:, j] = column / abs(pivot)
        swept[j, j], chosen[j], log_det = -1 / pivot, not chosen[j], log_det + np.log(abs(pivot))

    found = np.empty((draws, count), bool)
    for step in range(-draws // 4, draws):
        for j, uniform in enumerate(rng.random(count)):
            if uniform < (0.5 * (gain(j) > -np.inf) if step == -draws // 4 else expit(gain(j))):
                flip(j)
        # Two predictors that stand in for each other can only trade places together.
        for _ in range(1 + count // 3 if 0 < chosen.sum() < count else 0):
            leaving, joining = (int(rng.choice(np.flatnonzero(side))) for side in (chosen, ~chosen))
            first = gain(leaving)
            flip(leaving)
            flip(joining if -rng.exponential() < first + gain(joining) else leaving)
        found[max(step, 0)] = chosen
    return found
