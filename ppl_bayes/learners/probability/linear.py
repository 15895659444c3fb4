"""A linear softmax model's loss and curvature, and the scales of its prior.

The levels of each category share one scale, and all other inputs share another. They are learned by
``pooling``, with Laplace's approximation to the weights' posterior.

MacKay (1992), "The evidence framework applied to classification networks".
"""

import numpy as np
from scipy import linalg
from scipy.special import softmax

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.learners import pooling

_INTERCEPT_SD = 10.0  # which reaches the log odds of any class that has a row
_TYPICAL_VARIANCE = 1.0  # of a log odds for one SD of an input


class LinearRows:
    """``inputs`` start with the intercept's. Weights are ``(..., classes - 1, inputs)``."""

    def __init__(self, design: Floats, sharpness: Floats, classes: Indices, coding: Floats) -> None:
        self.inputs = np.column_stack([np.ones(len(design)), design]) * sharpness[:, None]
        self.coding, self._observed = coding, (coding - coding[0])[classes].T @ self.inputs

    def loss(self, weights: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """The cross-entropy plus the prior's penalty, and its gradient, for ``(count, ...)`` weights."""
        # Against the first class, which saves a row of exponentials.
        coding, (count, width) = self.coding[1:] - self.coding[0], self.inputs.shape
        logits = ((coding @ weights).reshape(-1, width) @ self.inputs.T).reshape(
            len(weights), -1, count
        )
        top = np.maximum(logits.max(axis=1, keepdims=True), 0)
        odds = np.exp(logits - top)
        totals = odds.sum(axis=1, keepdims=True) + np.exp(-top)
        expected = ((odds / totals).reshape(-1, count) @ self.inputs).reshape(weights.shape)
        values = (np.log(totals) + top).sum(axis=(1, 2))
        values += (weights * (precision * weights / 2 - self._observed)).sum(axis=(1, 2))
        return values, coding.T @ expected - self._observed + precision * weights

    def curvature(self, weights: Floats) -> Floats:
        """The Hessian of the cross-entropy, over flattened weights."""
        chances = softmax(self.coding @ weights @ self.inputs.T, axis=0).T
        codes, means = self.coding.T, (chances @ self.coding).T
        return np.block([
            [self.inputs.T * (chances @ (a * b) - m * n) @ self.inputs for b, n in zip(codes, means)]
            for a, m in zip(codes, means)
        ])  # fmt: skip


def learned_sds(rows: LinearRows, groups: Indices) -> Floats:
    """``(inputs, classes - 1)``. Each Newton step of the weights is followed by one of the scales."""
    weights = np.zeros((rows.coding.shape[1], len(groups) + 1))
    variances, groups = np.full(weights.shape, _TYPICAL_VARIANCE), np.tile(groups, len(weights))
    variances[:, 0] = _INTERCEPT_SD**2
    for _ in range(pooling.MAX_STEPS):
        covariance = linalg.inv(
            rows.curvature(weights) + np.diag(1 / variances.ravel()), assume_a="pos"
        )
        step = (covariance @ rows.loss(weights[None], 1 / variances)[1].ravel()).reshape(
            weights.shape
        )
        trials = weights - np.multiply.outer([1, 0.5, 0.2, 0.05], step)
        weights, before = trials[rows.loss(trials, 1 / variances)[0].argmin()], variances.copy()
        uncertainties = np.diag(covariance).reshape(weights.shape)
        own, squares, spread = (x[:, 1:].ravel() for x in (variances, weights**2, uncertainties))
        found = pooling.next_variances(own, groups, squares, spread, _TYPICAL_VARIANCE)
        variances[:, 1:] = found.reshape(len(weights), -1)
        if max(np.abs(np.log(variances / before)).max(), np.linalg.norm(step)) < pooling.SETTLED:
            break
    return np.sqrt(variances.T)
