"""Linear regression as a PyMC model, under each of its priors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_bayes.base.arrays import Array
from ppl_bayes.learners.regression.conjugate import Regression
from ppl_bayes.learners.regression.priors import SHAPE, ConjugatePrior


def build_model(
    regression: Regression,
    design: Array,
    target: Array,
    row_weights: Array | None,
    names: list[str],
    *,
    select: bool,
) -> pm.Model:
    """Weights are those of the standardised predictors, and `level` is the mean at their centre."""
    with pm.Model(coords={"predictor": names}, model=None) as model:
        used = (
            pm.Bernoulli("included", 0.5, dims="predictor") if select else np.ones(design.shape[1])
        )
        if isinstance(regression.prior, ConjugatePrior):
            variance = pm.InverseGamma("variance", SHAPE, regression.prior_rate)
            spread = pt.sqrt(regression.weight_variance * variance)
            level, weights = (
                pm.Normal("level", np.average(target, weights=row_weights), spread),
                pm.Normal("weights", 0, spread, dims="predictor"),
            )
        else:
            variance, level = pm.HalfFlat("variance"), pm.Flat("level")
            pm.Potential("jeffreys", -pt.log(variance))
        if regression.prior == "flat":
            weights = pm.Flat("weights", dims="predictor")
        elif regression.prior == "g":
            # An unused weight touches no data, and keeps an independent prior of its own.
            weighted = design.T if row_weights is None else design.T * row_weights
            gram = used[:, None] * used[None, :] * (weighted @ design) + (1 - used) * np.eye(
                design.shape[1]
            )
            covariance = regression.g * variance * pt.linalg.inv(gram)
            weights = pm.MvNormal(
                "weights", np.zeros(design.shape[1]), covariance, dims="predictor"
            )
        noise = (
            pt.sqrt(variance) if row_weights is None else pt.sqrt(variance) / np.sqrt(row_weights)
        )
        pm.Normal("target", level + design @ (used * weights), noise, observed=target)
    return model
