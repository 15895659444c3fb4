"""Linear regression as a PyMC model, under each of its priors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_bayes.arrays import Array
from ppl_bayes.learners.regression.conjugate import WEAK_SHAPE, WEAK_VARIANCE, Regression


def build_model(
    regression: Regression, design: Array, target: Array, names: list[str], *, select: bool
) -> pm.Model:
    """Weights are those of the standardised predictors, and `level` is the mean at their centre."""
    with pm.Model(coords={"predictor": names}, model=None) as model:
        used = (
            pm.Bernoulli("included", 0.5, dims="predictor") if select else np.ones(design.shape[1])
        )
        if regression.prior == "weak":
            variance = pm.InverseGamma("variance", WEAK_SHAPE, regression.prior_rate)
            spread = pt.sqrt(WEAK_VARIANCE * variance)
            level, weights = (
                pm.Normal("level", target.mean(), spread),
                pm.Normal("weights", 0, spread, dims="predictor"),
            )
        else:
            variance, level = pm.HalfFlat("variance"), pm.Flat("level")
            pm.Potential("jeffreys", -pt.log(variance))
        if regression.prior == "flat":
            weights = pm.Flat("weights", dims="predictor")
        elif regression.prior == "g":
            # An unused weight touches no data, and keeps an independent prior of its own.
            gram = used[:, None] * used[None, :] * (design.T @ design) + (1 - used) * np.eye(
                design.shape[1]
            )
            covariance = regression.g * variance * pt.linalg.inv(gram)
            weights = pm.MvNormal(
                "weights", np.zeros(design.shape[1]), covariance, dims="predictor"
            )
        pm.Normal("target", level + design @ (used * weights), pt.sqrt(variance), observed=target)
    return model
