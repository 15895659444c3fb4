"""Draws of a regression over subsets: the subset by a Gibbs sampler, and the rest given it."""

import numpy as np
import xarray as xr

from ppl_bayes.base.arrays import Indices
from ppl_bayes.base.datatree import datatree
from ppl_bayes.base.labels import Labels
from ppl_bayes.learners.regression import subsets
from ppl_bayes.learners.regression.conjugate import Regression
from ppl_bayes.learners.regression.model import coords, unit_dim

_CHAINS, _DRAWS = 4, 1000


def sample_collapsed(
    regression: Regression,
    units: Indices,
    target_mean: float,
    names: list[str],
    rng: np.random.Generator,
) -> xr.DataTree:
    chosen = subsets.sample_subsets(regression, subsets.widest_first(units), (_CHAINS, _DRAWS), rng)
    distinct, which = np.unique(chosen, axis=0, return_inverse=True)
    variance, weights = np.empty(len(chosen)), np.empty(chosen.shape)
    unused = np.sqrt(regression.variances)
    for number, subset in enumerate(distinct):
        component, mine = regression.component(subset)[0], which.ravel() == number
        variance[mine] = component.rate / rng.gamma(component.shape, size=mine.sum())
        noise = rng.standard_normal((mine.sum(), len(subset)))
        steps = np.where(subset, noise[:, subset] @ component.root.T, unused * noise)
        weights[mine] = component.mean + np.sqrt(variance[mine, None]) * steps
    level = rng.normal(target_mean, np.sqrt(variance / regression.intercept_precision))
    firsts = np.unique(units, return_index=True)[1]
    found = {
        "included": chosen[:, firsts].astype(int),
        "weights": weights,
        "level": level,
        "variance": variance,
    }
    posterior = {name: x.reshape(_CHAINS, _DRAWS, *x.shape[1:]) for name, x in found.items()}
    labels = Labels({"included": [unit_dim(units)], "weights": ["predictor"]}, coords(units, names))
    return datatree({"posterior": posterior}, labels, {"sampling_method": "collapsed Gibbs"})
