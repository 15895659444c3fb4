"""How far a missing number blurs what a training row says of a linear model's weights.

If the gaps leave a log odds Normal with mean m and variance v, the class has probability close to

    logistic(k m),   k = (1 + 0.346 v)^(-1/2).

So the row's logits are multiplied by k. As v depends on the weights, k is found with the MAP weights,
by iteration. Zeger, Liang and Albert (1988), "Models for longitudinal data: a generalized
estimating equation approach".
"""

from itertools import combinations

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.learners.missing_numbers import MissingNumbers
from ppl_bayes.learners.probability import network

_LOGISTIC_TO_NORMAL = 0.346
_MAX_STEPS, _SETTLED = 20, 2e-3


def sharpness(
    sds: list[Floats], design: Floats, classes: Indices, coding: Floats, missing: MissingNumbers
) -> Floats:
    """k for each row. With several classes, v is the mean over their pairs."""
    found = np.ones(len(design))
    for _ in range(_MAX_STEPS):
        flat = network.minimise(
            sds, design, classes, coding, found, np.random.default_rng(0), with_prior=True
        )
        slopes = coding @ network.unflatten(flat, sds)[0][1:].T
        contrasts = np.array([a - b for a, b in combinations(slopes, 2)])
        variance = missing.variance(0 * slopes[0], contrasts.T) / len(contrasts)
        before, found = found, (1 + _LOGISTIC_TO_NORMAL * variance) ** -0.5
        if np.abs(found - before).max() < _SETTLED:
            break
    return found
