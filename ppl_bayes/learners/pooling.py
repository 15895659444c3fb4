"""Learning the prior variance v that a group of weights shares, such as the effects of a column's levels.

With a half-Cauchy prior of scale sqrt(v0) on sqrt(v), the mode of log v, with the weights integrated
out, solves

    v = (|w|^2 + v) / (g + 2 v / (v0 + v)),

where w is their posterior mean, and g counts those that the data determine. MacKay (1992), "Bayesian
interpolation"; Gelman (2006), "Prior distributions for variance parameters in hierarchical models".
"""

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices

_CLEAR = 2.0  # standard errors
MAX_STEPS, SETTLED = 200, 2e-3  # the largest change of a log variance


def own_variances(squares: Floats, errors: Floats, least: Floats) -> Floats:
    """What each weight adds to its group's variance, from its square and squared error with no pooling.

    Correlated inputs can need weights far larger than the rest, as a difference of two does. So a clear
    weight keeps its size; and none is held tighter than ``least``, the error that the inputs alone cause.
    """
    return np.maximum(squares - _CLEAR**2 * errors, least)


def next_variances(
    shared: Floats,
    own: Floats,
    groups: Indices,
    moments: tuple[Floats, Floats],
    typical: Floats | float,
) -> Floats:
    """One step towards that mode. Each array has an entry for each weight: its v, what it adds to that,
    its group, the square of its posterior mean and its posterior variance, and its v0.
    """
    (squares, uncertainties), part = moments, shared / (shared + own)
    determined = np.bincount(groups, part * np.maximum(1 - uncertainties / (shared + own), 0))[
        groups
    ]
    total = np.bincount(groups, part**2 * squares)[groups]
    return (total + shared) / (determined + 2 * shared / (typical + shared))
