"""The closed-form posterior of a regression on centred, scaled predictors, from one QR."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import gammaln

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.learners.regression.priors import SHAPE, ConjugatePrior


@dataclass(frozen=True)
class Component:
    """Given the noise variance v ~ InverseGamma(shape, rate), weights ~ N(mean, v * root @ root.T)."""

    mean: Array
    root: Array
    shape: float
    rate: float
    intercept_variance: float  # in units of v


class Regression:
    """``factor`` is R of the QR of [standardised predictors, centred target], with weighted rows.

    ``prior`` is conjugate, "flat" or "g". The rows' weights add up to ``total_weight``.
    """

    def __init__(
        self, factor: Array, n_rows: int, total_weight: float, prior: ConjugatePrior | str, g: float
    ) -> None:
        self.factor, self.n_rows, self.prior, self.g = factor, n_rows, prior, g
        self.prior_rate, self.shape, self.intercept_precision = 0.0, (n_rows - 1) / 2, total_weight
        # Of weights that no data touch, in units of the noise's.
        self.variances = np.full(factor.shape[1] - 1, float(g))
        if isinstance(prior, ConjugatePrior):
            self.prior_rate, self.shape = prior.rate, SHAPE + n_rows / 2
            self.variances = prior.variances
            self.intercept_precision += 1 / prior.level_variance

    def _stacked(self, chosen: Array) -> Array:
        """The data's rows over the prior's, so that the posterior is one least-squares problem."""
        data = self.factor[:, np.append(chosen, True)]
        if self.prior == "flat":
            prior = data[:0]
        elif self.prior == "g":
            prior = np.column_stack([data[:, :-1] / np.sqrt(self.g), np.zeros(len(data))])
        else:
            prior = np.eye(data.shape[1])[:-1] / np.sqrt(self.variances[chosen, None])
        return np.vstack([data, prior, np.zeros((data.shape[1], data.shape[1]))])

    def upper(self, order: Array) -> Array:
        """R of the QR of the whole problem, with the predictors in this order."""
        stacked = self._stacked(np.ones(len(order), bool))
        return np.linalg.qr(stacked[:, np.append(order, -1)], mode="r")

    def log_ratios(self, predictors: Array, pivots: Array) -> Array:
        """Of each weight's posterior precision to its prior's, from the diagonal of an R."""
        if isinstance(self.prior, ConjugatePrior):
            return np.log(self.variances[predictors] * pivots**2)
        return np.full(np.shape(pivots), np.log1p(self.g))

    def component(self, chosen: Array) -> tuple[Component, float]:
        """The posterior with only the chosen predictors, and its log score."""
        upper, size = np.linalg.qr(self._stacked(chosen), mode="r"), int(chosen.sum())
        mean, root = np.zeros(len(chosen)), np.zeros((len(chosen), size))
        if size:
            solved = linalg.solve_triangular(
                upper[:size, :size], np.column_stack([np.eye(size), upper[:size, size]])
            )
            root[chosen], mean[chosen] = solved[:, :-1], solved[:, -1]
        residual = upper[size, size] ** 2
        shape = self.shape - size / 2 * (self.prior == "flat")
        found = Component(
            mean, root, shape, self.prior_rate + residual / 2, 1 / self.intercept_precision
        )
        return found, float(
            self.score(self.log_ratios(chosen, np.diag(upper)[:size]).sum(), residual)
        )

    def score(self, log_dets: Array, residuals: Array) -> Array:
        """The log evidence, from sums of ``log_ratios``; under the g-prior, up to a constant."""
        fit = -self.shape * np.log(np.maximum(self.prior_rate + residuals / 2, 1e-300))
        if not isinstance(self.prior, ConjugatePrior):
            return fit - log_dets / 2
        constant = gammaln(self.shape) - gammaln(SHAPE) + SHAPE * np.log(self.prior_rate)
        constant -= (
            self.n_rows * np.log(2 * np.pi)
            + np.log(self.prior.level_variance * self.intercept_precision)
        ) / 2
        return fit + constant - log_dets / 2


def triangular_factor(design: Array, target: Array) -> Array:
    """The square R of the QR of ``[design, target]``, from blocks of rows that stay in the cache."""
    width = design.shape[1] + 1
    factor, step = np.zeros((width, width)), max(2**16 // width, 8 * width)
    with single_threaded_blas():
        for start in range(0, len(design), step):
            block = np.column_stack([design[start : start + step], target[start : start + step]])
            factor = np.linalg.qr(np.vstack([block, factor]), mode="r")
    return factor
