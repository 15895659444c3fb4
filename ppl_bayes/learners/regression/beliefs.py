"""Which subsets of the predictors a regression believes in: all weighed exactly, or those drawn."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_bayes.base.arrays import Array, Floats, Mask, Probabilities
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


def average_over_subsets(regression: Regression) -> tuple[dict[str, Array], float]:
    """The arrays that a fit keeps, and the log score averaged over the subsets."""
    count = regression.factor.shape[1] - 1
    if count > subsets.MAX_EXACT:
        raise IntractableModelError(
            f"{count} predictors have 2^{count} subsets, above the limit of 2^{subsets.MAX_EXACT}. "
            'Use inference="mcmc", or fewer columns.'
        )
    scores, mean = subsets.all_subsets(regression.matrix(), regression.score)
    weights = softmax(scores)
    numbers, shares = np.arange(len(weights)), weights
    if len(weights) > _MIXED:  # evenly spaced points of the distribution stand for it
        points = np.searchsorted(np.cumsum(weights), (np.arange(_MIXED) + 0.5) / _MIXED)
        numbers, counts = np.unique(points, return_counts=True)
        shares = counts / _MIXED
    numbers = np.append(scores.argmax(), numbers[shares > 0])
    arrays = {
        "mean": mean,
        "subsets": (numbers[:, None] >> np.arange(count) & 1).astype(np.int8),
        "shares": np.append(0, shares[shares > 0]),
        "inclusion": subsets.inclusion_probabilities(weights),
    }
    return arrays, float(logsumexp(scores) - count * np.log(2))
