"""The conjugate priors of a regression on standardised predictors.

    v ~ InverseGamma(1, rate),   w_j | v ~ Normal(0, variances_j * v)

"weak" fixes the constants by the target's variance alone. "adaptive" learns one variance for the levels
of each category. For the other weights it reads an order of magnitude from least squares, so that the
prior stays weak however precise the data are; but with few, noisy rows it learns one for them too.

Gelman et al. (2013), "Bayesian Data Analysis", chapter 14.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, stats

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.learners import pooling

SHAPE = 1.0
_WIDTH = 100.0  # the prior's variance over the square of a large weight
_WEAK_SHARE = 0.01  # of the target's variance, as the rate
_CLEAR = 3.0  # standard errors, beyond which a least-squares weight sets the prior's width
_ROWS_PER_WEIGHT = 20
_RANK = 1e-13  # a singular value this far below the largest is rounding
_LEVEL = 0.945  # the upper end of the default interval
_WIDEST_UNDETERMINED = 1e16  # beyond this, rounding moves the weights that no row determines
_WIDEST = 1e24  # the prior must register beside n rows, in a QR to 12 digits


@dataclass(frozen=True)
class ConjugatePrior:
    level_variance: float
    rate: float
    variances: Floats


def weak_prior(factor: Floats, n_rows: int) -> ConjugatePrior:
    """``factor`` is R of the QR of [standardised predictors, centred target]."""
    spread = factor[:, -1] @ factor[:, -1] / n_rows or 1.0
    return ConjugatePrior(_WIDTH, _WEAK_SHARE * spread, np.full(factor.shape[1] - 1, _WIDTH))


def _directions(design: Floats) -> tuple[Floats, Floats]:
    """Its left singular vectors and values, but for those that are rounding."""
    left, values, _ = np.linalg.svd(design, full_matrices=False)
    kept = values > _RANK * values.max(initial=0)
    return left[:, kept], values[kept]


def _penalised(rows: Floats, variances: Floats) -> Floats:
    """R of the QR of the rows over the prior's, which is of the first so many columns."""
    prior = np.eye(rows.shape[1]) * np.pad(variances**-0.5, (0, rows.shape[1] - len(variances)))
    return np.linalg.qr(np.vstack([rows, prior]), mode="r")


def _own_variances(factor: Floats, n_rows: int, is_single: Mask) -> Floats:
    """Of the single predictors, by least squares on them, where that leaves enough residuals."""
    found, count = np.zeros(len(is_single)), int(is_single.sum())
    if count and (degrees := n_rows - 1 - count) >= count:
        root = np.linalg.pinv(design := factor[:, :-1][:, is_single], _RANK)
        weights, errors = root @ factor[:, -1], (root**2).sum(axis=1)
        noise = max(((factor[:, -1] - design @ weights) ** 2).sum() / degrees, 1e-200)
        found[is_single] = pooling.own_variances(weights**2 / noise, errors, errors)
    return found


def _learned_variances(
    rows: Floats, degrees: int, groups: Indices, own: Floats, widest: float
) -> Floats:
    """``rows`` has the pooled predictors and the target, less what the other predictors explain."""
    # A group is expected to explain about as much as the noise.
    variances = typical = np.where(groups == 0, 1 / max((groups == 0).sum(), 1), 1.0)
    own = np.minimum(own, widest)
    for _ in range(pooling.MAX_STEPS if len(groups) else 0):
        upper = _penalised(rows, variances + own)
        root = linalg.solve_triangular(upper[:-1, :-1], np.eye(len(groups)))
        squares = (root @ upper[:-1, -1]) ** 2 * degrees / max(upper[-1, -1] ** 2, 1e-200)
        found = pooling.next_variances(
            variances, own, groups, (squares, (root**2).sum(axis=1)), typical
        )
        before, variances = variances, np.minimum(found, widest)
        if np.abs(np.log(variances / before)).max() < pooling.SETTLED:
            break
    return variances + own


def _gains_by_shrinking(factor: Floats, n_rows: int, count: int) -> bool:
    """Least squares adds count / n to the squared error. Shrinking pays for three weights or more (James
    and Stein 1961), unless that share is small, or the error is.
    """
    if count < 3 or n_rows > _ROWS_PER_WEIGHT * count:
        return False
    left, target = _directions(factor[:, :-1])[0], factor[:, -1]
    residual, degrees = target - left @ (target @ left), n_rows - 1 - left.shape[1]
    return (
        degrees < count or residual @ residual / degrees > _WEAK_SHARE * (target @ target) / n_rows
    )


def adaptive_prior(
    factor: Floats, n_rows: int, groups: Indices, *, select: bool
) -> tuple[ConjugatePrior, float]:
    """And the noise's variance that it expects. ``groups`` are those of ``pooled_groups``."""
    if not (spread := factor[:, -1] @ factor[:, -1] / n_rows):
        return weak_prior(factor, n_rows), 1.0
    left, is_pooled = _directions(factor[:, :-1][:, groups == 0])[0], groups > 0
    if n_rows - 1 <= left.shape[1] or (
        not select and _gains_by_shrinking(factor, n_rows, left.shape[1])
    ):
        is_pooled, left = groups >= 0, left[:, :0]
    degrees, rows = n_rows - 1 - left.shape[1], factor[:, np.append(is_pooled, True)]
    own = _own_variances(factor, n_rows, is_pooled & (groups == 0))[is_pooled]
    learned = _learned_variances(
        rows - left @ (left.T @ rows),
        degrees,
        groups[is_pooled],
        own,
        _WIDEST_UNDETERMINED / n_rows,
    )
    order = [*np.flatnonzero(is_pooled), *np.flatnonzero(~is_pooled), -1]
    rest = _penalised(factor[:, order], learned)[len(learned) :, len(learned) :]
    left, values = _directions(rest[:, :-1])
    parts = rest[:, -1] @ left
    noise = max(((rest[:, -1] - left @ parts) ** 2).sum() / degrees, spread / _WIDEST)
    squares = np.max((parts**2 - _CLEAR**2 * noise) / values**2, initial=max(spread, noise))
    # Width costs a predictor its place in a subset. With no subsets, it only keeps the prior out of the way.
    widest = _WIDEST if len(values) == (~is_pooled).sum() else _WIDEST_UNDETERMINED
    wide = min(_WIDTH ** (1 if select else 2) * squares / noise, widest / n_rows)
    variances = np.full(len(groups), wide)
    variances[is_pooled] = learned
    # A conjugate posterior has n + 2 degrees of freedom however many the wide weights use up. This rate
    # gives those back, so that its default interval is as wide as that of least squares.
    shape, degrees = SHAPE + n_rows / 2, n_rows - 1 if select else degrees
    ratio = stats.t.ppf(_LEVEL, degrees) / stats.t.ppf(_LEVEL, 2 * shape)
    return ConjugatePrior(wide, noise * (shape * ratio**2 - degrees / 2), variances), noise
