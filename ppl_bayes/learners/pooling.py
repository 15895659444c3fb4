"""Learning the prior variance v that a group of weights shares, such as the effects of a column's levels.

With a half-Cauchy prior of scale sqrt(v0) on sqrt(v), the mode of log v, with the weights integrated
out, solves

    v = (|w|^2 + v) / (g + 2 v / (v0 + v)),

where w is their posterior mean, and g counts those that the data determine. MacKay (1992), "Bayesian
interpolation"; Gelman (2006), "Prior distributions for variance parameters in hierarchical models".
"""

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices

MAX_STEPS, SETTLED = 200, 2e-3  # the largest change of a log variance


def next_variances(
    variances: Floats,
    groups: Indices,
    squares: Floats,
    uncertainties: Floats,
    typical: Floats | float,
) -> Floats:
    """One step towards that mode. Each array has an entry for each weight: its v, its group, the
    square of its posterior mean, its posterior variance, and its v0.
    """
    determined = np.bincount(groups, np.maximum(1 - uncertainties / variances, 0))[groups]
    total = np.bincount(groups, squares)[groups]
    return (total + variances) / (determined + 2 * variances / (typical + variances))
