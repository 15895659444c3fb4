"""Which subsets of the predictors a regression believes in: all weighed exactly, or those drawn."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_bayes.base.arrays import Array, Floats, Indices, Mask, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.learners.regression import subsets
from ppl_bayes.learners.regression.conjugate import Regression

_MIXED = 1024  # subsets that stand for all in an interval


@dataclass(frozen=True)
class SubsetBelief:
    chosen: Mask  # (subsets, predictors); the best is among them
    shares: Probabilities
    inclusion: Probabilities  # of each predictor

    @classmethod
    def of_all(cls, n_predictors: int) -> "SubsetBelief":
        return cls(np.ones((1, n_predictors), bool), np.ones(1), np.ones(n_predictors))

    @classmethod
    def of_draws(cls, included: Floats) -> "SubsetBelief":
        thinned = included[:: 1 + len(included) // _MIXED] > 0
        chosen, counts = np.unique(thinned, axis=0, return_counts=True)
        return cls(chosen, counts / counts.sum(), included.mean(axis=0))


def average_over_subsets(regression: Regression, units: Indices) -> tuple[dict[str, Array], float]:
    """The arrays that a fit keeps, and the log score averaged over the subsets.

    Predictors with the same number among ``units`` are used or left out together.
    """
    count = len(columns := subsets.widest_first(units))
    if not subsets.is_exact(units):
        raise IntractableModelError(
            f"{count} columns have 2^{count} subsets. The limit is 2^{subsets.MAX_EXACT}, and less if "
            'many have several levels. Use inference="mcmc", or fewer columns.'
        )
    scores, mean = subsets.all_subsets(regression, columns)
    weights = softmax(scores)
    numbers, shares = np.arange(len(weights)), weights
    if len(weights) > _MIXED:  # evenly spaced points of the distribution stand for it
        points = np.searchsorted(np.cumsum(weights), (np.arange(_MIXED) + 0.5) / _MIXED)
        numbers, counts = np.unique(points, return_counts=True)
        shares = counts / _MIXED
    numbers = np.append(scores.argmax(), numbers[shares > 0])
    bits = np.zeros(len(units), int)
    for bit, own in enumerate(columns):
        bits[own] = bit
    arrays = {
        "mean": mean,
        "subsets": (numbers[:, None] >> bits & 1).astype(np.int8),
        "shares": np.append(0, shares[shares > 0]),
        "inclusion": subsets.inclusion_probabilities(weights)[bits],
    }
    return arrays, float(logsumexp(scores) - count * np.log(2))
