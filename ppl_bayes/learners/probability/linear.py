"""A linear softmax model's loss and curvature, and the scales of its prior.

The levels of each category share one scale, and all other inputs share another. They are learned by
``pooling``, with Laplace's approximation to the weights' posterior.

MacKay (1992), "The evidence framework applied to classification networks".
"""

import copy

import numpy as np
from scipy.special import softmax

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.learners import pooling

_INTERCEPT_SD = 10.0  # which reaches the log odds of any class that has a row
_WIDE, _PILOT_STEPS = 1e10, 40  # a variance; separated classes would never settle
_TYPICAL_VARIANCE = 1.0  # of a log odds for one SD of an input


class LinearRows:
    """``inputs`` start with the intercept's. Weights are ``(..., classes - 1, inputs)``."""

    def __init__(self, design: Floats, sharpness: Floats, classes: Indices, coding: Floats) -> None:
        self.inputs = np.column_stack([np.ones(len(design)), design]) * sharpness[:, None]
        self.coding, self._observed = coding, (coding - coding[0])[classes].T @ self.inputs

    def with_inputs(self, kept: Mask) -> "LinearRows":
        found = copy.copy(self)
        found.inputs, found._observed = self.inputs[:, kept], self._observed[:, kept]
        return found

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


def _newton_step(
    rows: LinearRows, weights: Floats, variances: Floats
) -> tuple[Floats, Floats, float]:
    """The next weights, the posterior variances at these, and the step's length in standard errors."""
    covariance = np.linalg.inv(rows.curvature(weights) + np.diag(1 / variances.ravel()))
    slopes = rows.loss(weights[None], 1 / variances)[1].ravel()
    step = covariance @ slopes
    trials = weights - np.multiply.outer([1, 0.5, 0.2, 0.05, 0], step.reshape(weights.shape))
    best = trials[rows.loss(trials, 1 / variances)[0].argmin()]
    return best, np.diag(covariance).reshape(weights.shape), float(np.sqrt(abs(step @ slopes)))


def _own_variances(rows: LinearRows, is_single: Mask) -> Floats:
    """For each input, from a fit of the single ones under a prior too wide to matter."""
    found, count = np.zeros(len(is_single) + 1), int(is_single.sum())
    if not 0 < 2 * count < len(rows.inputs):
        return found
    rows = rows.with_inputs(kept := np.append(True, is_single))
    weights = np.zeros((rows.coding.shape[1], count + 1))
    for _ in range(_PILOT_STEPS):
        weights, errors, length = _newton_step(rows, weights, np.full(weights.shape, _WIDE))
        if length < pooling.SETTLED:
            break
    # A row's log odds has a variance of 4 at the least.
    least = 4 * (np.linalg.pinv(rows.inputs, 1e-6) ** 2).sum(axis=1)
    found[kept] = pooling.own_variances((weights**2).mean(axis=0), errors.mean(axis=0), least)
    return found


def learned_sds(rows: LinearRows, groups: Indices) -> Floats:
    """``(inputs, classes - 1)``. Each Newton step of the weights is followed by one of the scales."""
    weights = np.zeros((count := rows.coding.shape[1], len(groups) + 1))
    intercept, *added = _own_variances(rows, groups == 0)
    own, groups = np.tile(added, count), np.tile(groups, count)
    shared = np.full(len(groups), _TYPICAL_VARIANCE)
    for _ in range(pooling.MAX_STEPS):
        variances = np.column_stack(
            [np.full(count, _INTERCEPT_SD**2 + intercept), (shared + own).reshape(count, -1)]
        )
        weights, uncertainties, length = _newton_step(rows, weights, variances)
        moments = (weights**2)[:, 1:].ravel(), uncertainties[:, 1:].ravel()
        before, shared = (
            shared,
            pooling.next_variances(shared, own, groups, moments, _TYPICAL_VARIANCE),
        )
        if max(np.abs(np.log(shared / before)).max(initial=0), length) < pooling.SETTLED:
            break
    return np.sqrt(variances.T)
