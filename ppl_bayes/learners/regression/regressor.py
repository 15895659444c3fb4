"""Bayesian linear regression, as an estimator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ppl_bayes.base.arguments import require_choice, require_positive, require_probability
from ppl_bayes.base.arrays import Array, Floats
from ppl_bayes.base.words import plural
from ppl_bayes.integrate.scalar_laws import Normals, Standard, rescaled
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.beliefs import in_parts
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.design_matrix import (
    coefficient_table,
    column_of,
    count_gaps,
    new_design,
    pooled_groups,
    predictor_names,
    reported_rows,
    training_design,
    warn_of_gaps,
)
from ppl_bayes.learners.missing_numbers import MissingNumbers
from ppl_bayes.learners.regression import priors, subsets
from ppl_bayes.learners.regression.beliefs import SubsetBelief, average_over_subsets
from ppl_bayes.learners.regression.collapsed import sample_collapsed
from ppl_bayes.learners.regression.conjugate import Component, Regression, triangular_factor
from ppl_bayes.learners.regression.incomplete_rows import centred_rows, working_rows
from ppl_bayes.learners.regression.model import build_model
from ppl_bayes.posterior.laws.mixture import Mixture

PRIORS = ("adaptive", "weak", "flat", "g")
_CONJUGATE = PRIORS[:2]


@dataclass(kw_only=True, eq=False, repr=False)
class GaussianRegressor(RegressorMixin, Learner):
    """A linear model with Gaussian noise of unknown variance.

    A missing number is inferred from the row's other columns, and its uncertainty widens that row's
    interval.

    Parameters
    ----------
    prior : {"adaptive", "weak", "flat", "g"}
        The first two are Normal-Inverse-Gamma. "adaptive" takes its scales from least squares, so
        it stays weak on precise data; it pools a category's levels, and all weights if rows are few.
        "weak" takes them from the target's variance, and
        holds the noise above a few percent of the target's SD. "flat" reproduces least squares. "g"
        is Zellner's prior. The last two have a flat intercept and log noise, so no evidence.
    select : bool
        Whether to average over all subsets of the columns, each equally likely beforehand. That is
        exact up to 22 columns, and by MCMC beyond.
    g : float, optional
        By default, the number of rows.
    categories, inference, rule, random_state, n_jobs, progressbar
        As for every learner. "map" uses the best subset, and "ml" is
        least squares on all predictors.

    Examples
    --------
    >>> fit = GaussianRegressor(prior="flat").fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> fit.coef_.round(3), round(fit.intercept_, 3)
    (array([2.2]), 0.7)
    """

    prior: str = "adaptive"
    select: bool = False
    g: float | None = None

    def _regression(self, name: str | None = None) -> Regression:
        arrays, prior = self._arrays, name or self.prior
        n_rows, weights = int(arrays["n_rows"]), arrays.get("row_weights")
        found: priors.ConjugatePrior | str = prior
        if prior == "weak":
            found = priors.weak_prior(arrays["factor"], n_rows)
        elif prior == "adaptive":
            found = priors.ConjugatePrior(
                arrays["prior"][0], arrays["prior"][1], arrays["variances"]
            )
        total = n_rows if weights is None else weights.sum()
        return Regression(arrays["factor"], n_rows, total, found, self.g or n_rows)

    @property
    def _level(self) -> float:
        """The target's mean, where the design is centred."""
        return float(np.average(self._arrays["target"], weights=self._arrays.get("row_weights")))

    @property
    def _names(self) -> list[str]:
        return predictor_names(self.columns_)

    def _fit(self, cells: Cells, y: Any) -> None:
        require_choice("prior", self.prior, PRIORS)
        if self.g is not None:
            require_positive("g", self.g)
        if self.select and self.prior == "flat":
            raise ValueError(
                'A flat prior cannot compare subsets. Use select=True with the default prior, "weak" or "g".'
            )
        try:
            target = self._targets(y, len(cells[0])).astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A regression needs a number as each row's target y: {error}"
            ) from None
        groups = pooled_groups(columns := column_of(self.columns_))
        self._read_rows(cells, target, groups)
        arrays, count = self._arrays, len(self._names)
        arrays["units"] = np.unique(columns, return_inverse=True)[1]
        if self.prior == "adaptive":
            prior = priors.adaptive_prior(
                arrays["factor"], len(target), groups, select=self.select
            )[0]
            arrays.update(
                prior=np.array([prior.level_variance, prior.rate]), variances=prior.variances
            )
        if self.prior not in _CONJUGATE:
            self._require_determined(
                f'prior="{self.prior}"', columns=not self.select, spare=self.prior == "flat"
            )
        if self.select and self.inference == "auto" and not subsets.is_exact(arrays["units"]):
            self.inference_ = "mcmc"
        if self.inference_ == "mcmc":
            used = self._drawn("included")[:, arrays["units"]] if self.select else 1
            arrays["mean"] = (self._drawn("weights") * used).mean(axis=0)
            return
        if self.select:
            averaged, score = average_over_subsets(self._regression(), arrays["units"])
            arrays |= averaged
        else:
            component, score = self._regression().component(np.ones(count, bool))
            arrays["mean"] = component.mean
        if "row_weights" in arrays:
            self.inference_ = "approximate"
        elif self.prior in _CONJUGATE:
            arrays["log_evidence"] = np.array(score)

    def _read_rows(self, cells: Cells, target: Floats, groups: Array) -> None:
        arrays, missing = training_design(self.columns_, cells, target[:, None])
        rows = arrays["design"], target - target.mean()
        if missing:
            weights, target = working_rows(missing, target, groups)
            shift = np.average(arrays["design"], axis=0, weights=weights)
            arrays.update(row_weights=weights, shift=shift, design=arrays["design"] - shift)
            rows = centred_rows(arrays["design"], target, weights)
        arrays.update(target=target, n_rows=np.array(len(target)), factor=triangular_factor(*rows))
        self._arrays |= arrays

    def _require_determined(self, what: str, *, columns: bool, spare: bool) -> None:
        n_rows, pivots = int(self._arrays["n_rows"]), np.abs(np.diag(self._arrays["factor"]))[:-1]
        needed = max(2, (len(pivots) + 1 + spare) * columns)
        if n_rows < needed:
            raise ValueError(
                f"{what} needs at least {needed} rows here, and got {plural(n_rows, 'sample')}. "
                "Use the default prior."
            )
        if columns and len(idle := np.flatnonzero(pivots < 1e-13 * np.sqrt(n_rows))):
            raise ValueError(
                f"`{self._names[idle[0]]}` is constant, or a combination of the columns before it, so "
                f"{what} cannot determine its weight. Leave it out, or use the default prior."
            )

    def _sample(self) -> xr.DataTree:
        """Subsets mix far better with the weights integrated out, which only this learner can do."""
        if not self.select:
            return super()._sample()
        regression, rng = self._regression(), np.random.default_rng(int(self._arrays["seed"]))
        return sample_collapsed(regression, self._arrays["units"], self._level, self._names, rng)

    def _build_model(self) -> pm.Model:
        rows = self._arrays["design"], self._arrays["target"], self._arrays.get("row_weights")
        return build_model(
            self._regression(), self._arrays["units"], *rows, self._names, select=self.select
        )

    @cached_property
    def _belief(self) -> SubsetBelief:
        check_is_fitted(self)
        if not self.select:
            return SubsetBelief.of_all(len(self._names))
        if self.inference_ == "mcmc":
            return SubsetBelief.of_draws(self._drawn("included")[:, self._arrays["units"]])
        arrays = self._arrays
        return SubsetBelief(arrays["subsets"] > 0, arrays["shares"], arrays["inclusion"])

    def _mixture(self) -> tuple[Array, list[Component]]:
        """The rule's subsets, with their shares."""
        if self.rule == "ml":
            self._require_determined('rule="ml"', columns=True, spare=False)
            everything = np.ones(len(self._names), bool)
            return np.ones(1), [self._regression("flat").component(everything)[0]]
        components, scores = zip(*map(self._regression().component, self._belief.chosen))
        if self.rule == "map":
            return np.ones(1), [components[np.argmax(scores)]]
        return self._belief.shares, list(components)

    def _weights(self) -> Floats:
        check_is_fitted(self)
        return self._mixture()[1][0].mean if self.rule in ("map", "ml") else self._arrays["mean"]

    @property
    def _reported(self) -> Floats:
        rows = reported_rows(self.columns_, self._arrays)
        rows[0] -= self._arrays.get("shift", 0)
        return rows

    @property
    def coef_(self) -> Array:
        """The rule's weight of each number in its own units, and of each level against the first."""
        return self._weights() @ self._reported[1:].T

    @property
    def intercept_(self) -> float:
        """The rule's mean where every predictor is zero."""
        return float(self._weights() @ self._reported[0] + self._level)

    def coefficients(self, *, prob: float = 0.89) -> pd.DataFrame:
        """``intercept_`` and ``coef_`` by name, as ``estimate``, with ``lower`` and ``upper`` ends.

        MAP and ML have no interval.
        """
        require_probability("prob", prob)
        estimates, ends = np.append(self.intercept_, self.coef_), None
        if self.rule not in ("map", "ml"):
            rows = self._reported
            law = self._law(rows, self._mixture(), levels=np.eye(len(rows))[0], noise=0)
            ends = law.quantiles(np.array([1 - prob, 1 + prob]) / 2).T
        return coefficient_table(pd.Index(["(intercept)", *self._names]), estimates, ends)

    @property
    def inclusion_probabilities_(self) -> pd.Series:
        """P(a predictor is used | D), by name; only with ``select=True``. A column's levels share one."""
        check_is_fitted(self)
        if not self.select:
            raise AttributeError("inclusion_probabilities_ needs select=True.")
        return pd.Series(self._belief.inclusion, self._names)

    def _cells(self, X: Any) -> Cells:
        cells = super()._cells(X)
        warn_of_gaps(count_gaps(self.columns_, cells))
        return cells

    def _design(self, cells: Cells) -> tuple[Floats, MissingNumbers | None]:
        rows, missing = new_design(self.columns_, cells, self._arrays)
        return (rows - self._arrays["shift"] if "shift" in self._arrays else rows), missing

    def _moments(
        self,
        rows: Floats,
        mixture: tuple[Array, list[Component]],
        levels: Floats | float = 1.0,
        *,
        noise: float = 1.0,
        missing: MissingNumbers | None = None,
    ) -> tuple[Floats, Floats]:
        """The centre and squared scale of ``levels * level + rows @ weights + noise * error``, by subset."""
        components = mixture[1]
        centres, variances, is_best = [], [], self.rule in ("map", "ml")
        for each in components:
            if is_best:
                degrees = each.shape + (each.root.shape[1] + 3) / 2
                unit = each.rate / (self._arrays["n_rows"] / 2 if self.rule == "ml" else degrees)
                variance, root = np.full(len(rows), unit * noise), None
            else:
                unit = each.rate / each.shape
                root = np.sqrt(unit) * each.root
                variance = ((rows @ root) ** 2).sum(axis=1)
                variance += unit * (levels * each.intercept_variance + noise)
            variances.append(variance + (missing.variance(each.mean, root) if missing else 0))
            centres.append(levels * self._level + rows @ each.mean)
        return np.transpose(centres), np.transpose(variances)

    def _law(self, rows: Floats, mixture: tuple[Array, list[Component]], **options: Any) -> Mixture:
        (centre, variance), (shares, components) = self._moments(rows, mixture, **options), mixture
        is_best = self.rule in ("map", "ml")
        student = Standard("t", (np.full(centre.shape, 2 * components[0].shape),))
        laws = (
            Normals(centre, variance) if is_best else rescaled(student, np.sqrt(variance), centre)
        )
        return Mixture(laws, shares, len(rows))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The rule's mean for each row. The Gibbs rule draws from the predictive distribution.

        With ``return_std``, also the SD of a new target in each row.
        """
        cells = self._cells(X)
        found = self._predicted(*self._design(cells))
        return (found, self._sds(cells)) if return_std else found

    def _sds(self, cells: Cells) -> Floats:
        shares, components = mixture = self._mixture()
        shape, found = components[0].shape, []
        tails = 1.0 if self.rule in ("map", "ml") else shape / (shape - 1) if shape > 1 else np.inf
        for _, part in in_parts(cells, len(shares)):
            rows, missing = self._design(part)
            centre, variance = self._moments(rows, mixture, missing=missing)
            found.append(
                tails * (variance @ shares) + (centre - (centre @ shares)[:, None]) ** 2 @ shares
            )
        return np.sqrt(np.concatenate(found))

    def _predicted(self, rows: Floats, missing: MissingNumbers | None) -> Floats:
        if self.rule != "gibbs":
            return self._level + rows @ self._weights()
        law, rng = self._law(rows, self._mixture(), missing=missing), self._rng()
        drawn: Any = law.laws[
            np.arange(len(rows)), rng.choice(len(law.weights), len(rows), p=law.weights)
        ]
        return drawn.offset + drawn.slope * rng.standard_t(*drawn.laws.shapes)

    def predict_interval(self, X: Any, *, prob: float = 0.89) -> Array:
        """The equal-tailed interval for a new target in each row, ``(rows, 2)``."""
        require_probability("prob", prob)
        cells, levels, found = self._cells(X), np.array([1 - prob, 1 + prob]) / 2, []
        mixture = self._mixture()
        for _, part in in_parts(cells, len(mixture[0])):
            rows, missing = self._design(part)
            found.append(self._law(rows, mixture, missing=missing).quantiles(levels).T)
        return np.vstack(found)

    def _describe(self) -> list[str]:
        table = self.coefficients()
        if self.select:
            table["P(used)"] = np.append(1, self._belief.inclusion)
        shares, components = self._mixture()
        noise = shares @ [np.sqrt(each.rate / max(each.shape, 0.5)) for each in components]
        return [
            f"Prior: {self.prior}{', averaged over subsets' * self.select}. Rule: {self.rule}.",
            f"The noise SD is about {noise:.4g}." + " Intervals are of 89%." * ("lower" in table),
            "",
            table.to_string(float_format="{:.6g}".format),
        ]
