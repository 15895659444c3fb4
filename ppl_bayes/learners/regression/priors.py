"""The conjugate priors of a regression on standardised predictors.

    v ~ InverseGamma(1, rate),   w | v ~ Normal(0, weight_variance * v * I)

"weak" fixes both constants by the target's variance alone. "adaptive" reads their orders of
magnitude from least squares, so that the prior stays weak however precise the data are.

Gelman et al. (2013), "Bayesian Data Analysis", chapter 14.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import stats

from ppl_bayes.base.arrays import Floats

SHAPE = 1.0
_WIDTH = 100.0  # the prior's variance over the square of a large weight
_WEAK_SHARE = 0.01  # of the target's variance, as the rate
_CLEAR = 3.0  # standard errors, beyond which a least-squares weight sets the prior's width
_RANK = 1e-13  # a singular value this far below the largest is rounding
_ROUNDING = 1e-20  # a share of the variance that an exact fit leaves
_LEVEL = 0.945  # the upper end of the default interval
# The prior must register beside n rows: in a QR to 12 digits, and to 9 in the subsets' sums of squares.
_WIDEST, _WIDEST_FOR_SUBSETS = 1e24, 1e9


@dataclass(frozen=True)
class ConjugatePrior:
    weight_variance: float
    rate: float


def weak_prior(factor: Floats, n_rows: int) -> ConjugatePrior:
    """``factor`` is R of the QR of [standardised predictors, centred target]."""
    return ConjugatePrior(_WIDTH, _WEAK_SHARE * (factor[:, -1] @ factor[:, -1] / n_rows or 1.0))


def least_squares(factor: Floats, n_rows: int) -> tuple[Floats, Floats, Floats, float, int]:
    """The design's singular values, the target's part along each, the weights, the residual sum of
    squares, and its degrees of freedom.
    """
    left, values, right = np.linalg.svd(factor[:, :-1], full_matrices=False)
    kept = values > _RANK * values.max(initial=0)
    parts = factor[:, -1] @ left[:, kept]
    residual = factor[:, -1] - left[:, kept] @ parts
    weights = (parts / values[kept]) @ right[kept]
    return values[kept], parts, weights, float(residual @ residual), n_rows - 1 - int(kept.sum())


def adaptive_prior(factor: Floats, n_rows: int, *, select: bool) -> ConjugatePrior:
    values, parts, _, residual, degrees = least_squares(factor, n_rows)
    spread = factor[:, -1] @ factor[:, -1] / n_rows
    if degrees < 1 or not spread:
        # No residual tells the noise. A wide prior would take it to be tiny, and interpolate.
        weak = weak_prior(factor, n_rows)
        return weak if select else ConjugatePrior(1.0, weak.rate)
    noise = max(residual / degrees, spread / _WIDEST)
    squares = np.max((parts**2 - _CLEAR**2 * noise) / values**2, initial=max(spread, noise))
    # Width costs a predictor its place in a subset. With no subsets, it only keeps the prior out of the way.
    width, widest = (_WIDTH, _WIDEST_FOR_SUBSETS) if select else (_WIDTH**2, _WIDEST)
    if select and _ROUNDING < noise / spread < 1 / widest:
        warnings.warn(
            "The noise is under 1/30,000 of the target's SD, which is too fine for an average over "
            "subsets: intervals are too wide, and small effects are missed. Use select=False.",
            UserWarning,
            stacklevel=4,
        )
    # A conjugate posterior has n + 2 degrees of freedom however many the weights use up. This rate
    # gives those back, so that its default interval is as wide as that of least squares.
    shape, rest = SHAPE + n_rows / 2, n_rows - 1 if select else degrees
    ratio = stats.t.ppf(_LEVEL, rest) / stats.t.ppf(_LEVEL, 2 * shape)
    return ConjugatePrior(
        min(width * squares / noise, widest / n_rows), noise * (shape * ratio**2 - rest / 2)
    )
