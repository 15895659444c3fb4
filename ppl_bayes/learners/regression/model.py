"""Linear regression as a PyMC model, under each of its priors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_bayes.base.arrays import Array
from ppl_bayes.learners.regression.conjugate import Regression
from ppl_bayes.learners.regression.priors import SHAPE, ConjugatePrior


def unit_dim(units: Array) -> str:
    """Of what a subset uses or leaves out."""
    return "predictor" if len(set(units)) == len(units) else "column"


def coords(units: Array, names: list[str]) -> dict[str, list[str]]:
    firsts = np.unique(units, return_index=True)[1]
    return {unit_dim(units): [names[first] for first in firsts], "predictor": names}


def build_model(
    regression: Regression,
    units: Array,
    design: Array,
    target: Array,
    row_weights: Array | None,
    names: list[str],
    *,
    select: bool,
) -> pm.Model:
    """Weights are those of the standardised predictors, and `level` is the mean at their centre."""
    with pm.Model(coords=coords(units, names), model=None) as model:
        used = (
            pm.Bernoulli("included", 0.5, dims=unit_dim(units))[units]
            if select
            else np.ones(design.shape[1])
        )
        if isinstance(regression.prior, ConjugatePrior):
            variance = pm.InverseGamma("variance", SHAPE, regression.prior_rate)
            spread = pt.sqrt(regression.prior.level_variance * variance)
            level, weights = (
                pm.Normal("level", np.average(target, weights=row_weights), spread),
                pm.Normal(
                    "weights",
                    0,
                    pt.sqrt(variance) * np.sqrt(regression.variances),
                    dims="predictor",
                ),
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
