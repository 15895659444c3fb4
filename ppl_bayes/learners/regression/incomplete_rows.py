"""A regression on rows with gaps, by the likelihood of what is seen.

If a row's predictors have mean m and covariance C given those that are known, its target is

    y ~ Normal(a + w . m, s^2 + w' C w).

That holds even where the gaps depend on the target. Fisher scoring finds the mode of a and w, and s is
the mode of its restricted likelihood under a flat prior. The conjugate solver then gets weighted rows
that have this mode, and the precision that their means give. It is an approximation, like Laplace's.

Little (1992), "Regression with missing X's: a review"; Dagenais (1973), "The use of incomplete
observations in multiple regression analysis".
"""

import numpy as np
from scipy import linalg, optimize

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.learners.missing_numbers import MissingNumbers
from ppl_bayes.learners.regression.conjugate import triangular_factor
from ppl_bayes.learners.regression.priors import adaptive_prior

_MAX_STEPS, _SETTLED = 100, 1e-3  # in standard errors, and in the log variance
_PRIOR_STEPS = 4  # after which the prior's scales are left as they are
_LEAST_NOISE = 1e-26  # of the target's variance, so that every row keeps a density


def centred_rows(design: Floats, target: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each less its weighted mean, and times the root of its row's weight."""
    rows, values = (x - np.average(x, axis=0, weights=weights) for x in (design, target))
    return rows * np.sqrt(weights)[:, None], values * np.sqrt(weights)


def working_rows(missing: MissingNumbers, target: Floats, groups: Indices) -> tuple[Floats, Floats]:
    """The rows' weights, and the targets that stand for theirs."""
    if not (spread := target.var()):
        return np.ones(len(target)), target
    inputs = np.column_stack([np.ones(len(target)), missing.expected])
    values, mode, noise = (target - target.mean()) / spread**0.5, np.zeros(inputs.shape[1]), 1.0
    pulls = np.zeros(inputs.shape)  # C w
    for number in range(_MAX_STEPS):
        variances, misses = noise + pulls @ mode, values - inputs @ mode
        if number < _PRIOR_STEPS:
            factor = triangular_factor(*centred_rows(missing.expected, values, noise / variances))
            prior, unit = adaptive_prior(factor, len(values), groups, select=False)
            roots = np.append(0, (prior.variances * unit) ** -0.5)
        means = np.vstack([inputs / np.sqrt(variances)[:, None], np.diag(roots)])
        upper = np.linalg.qr(means, mode="r")
        leverages = (linalg.solve_triangular(upper, means[: len(values)].T, trans="T") ** 2).sum(
            axis=0
        )
        freedom = np.maximum(1 - leverages, 0)

        def loss(mode: Floats, variances: Floats, freedom: Floats = freedom) -> float:
            return (
                ((values - inputs @ mode) ** 2 / variances).sum() + freedom @ np.log(variances)
            ) / 2

        rows = np.vstack([means, 2**0.5 * pulls / variances[:, None]])
        wanted = [
            misses / np.sqrt(variances),
            -roots * mode,
            (misses**2 / variances - freedom) / 2**0.5,
        ]
        factor = triangular_factor(rows, np.concatenate(wanted))
        step = linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1])
        before = loss(mode, variances) + ((roots * mode) ** 2).sum() / 2
        for share in 0.5 ** np.arange(20):
            trial = mode + share * step
            pulls[:, 1:] = missing.covariance_with(trial[1:])
            if loss(trial, noise + pulls @ trial) + ((roots * trial) ** 2).sum() / 2 <= before:
                break
        mode, last = trial, np.log(noise)
        best = optimize.minimize_scalar(
            lambda log, mode, added: loss(mode, np.exp(log) + added) - log / 2,
            bounds=(max(last - 10, np.log(_LEAST_NOISE)), min(last + 2, 1)),
            args=(mode, pulls @ mode),
        )
        noise = np.exp(best.x)
        if max(share * np.linalg.norm(factor[:-1, -1]), abs(best.x - last)) < _SETTLED:
            break
    weights = noise / (noise + pulls @ mode)
    rows, centred = centred_rows(missing.expected, values, weights)
    fitted, _, rank, _ = np.linalg.lstsq(rows, centred)
    residual = centred - rows @ fitted
    residual *= np.sqrt(noise * (len(rows) - 1 - rank) / max(residual @ residual, 1e-300))
    # The solver will shrink the weights again, so its targets must pull as hard the other way.
    residual += np.linalg.lstsq(rows.T, (noise * roots**2 * mode)[1:])[0]
    return weights, target.mean() + spread**0.5 * (inputs @ mode + residual / np.sqrt(weights))
