"""How much a row counts when its missing numbers are replaced by their expected values.

Its residual then has variance s^2 + w' C w, where C is the covariance of what is missing. So its
weight is s^2 / (s^2 + w' C w), with s^2 and w from least squares on the complete rows.

Dagenais (1973), "The use of incomplete observations in multiple regression analysis".
"""

import numpy as np

from ppl_bayes.base.arrays import Floats
from ppl_bayes.learners.missing_numbers import MissingNumbers
from ppl_bayes.learners.regression.conjugate import triangular_factor
from ppl_bayes.learners.regression.priors import least_squares

_LEAST_DEGREES = 3  # of freedom, without which s^2 can be far too small by chance
_LEAST_WEIGHT = 1e-30  # so that every row keeps a density


def row_weights(design: Floats, target: Floats, missing: MissingNumbers) -> Floats:
    """All equal if the complete rows are too few, which overstates the noise."""
    whole = ~missing.gaps.any(axis=1)
    if whole.sum() > _LEAST_DEGREES:
        rows, values = design[whole], target[whole]
        factor = triangular_factor(rows - rows.mean(axis=0), values - values.mean())
        _, _, weights, residual, degrees = least_squares(factor, len(rows))
        if degrees >= _LEAST_DEGREES:
            noise = max(residual / degrees, _LEAST_WEIGHT * target.var()) or 1.0
            return noise / (noise + missing.variance(weights))
    return np.ones(len(target))
