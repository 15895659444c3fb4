"""Bayesian linear regression, as an estimator."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ppl_bayes.arrays import Array
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.queries.affine_law import mixture_quantiles
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.design_matrix import design_matrix, predictor_names, standardise
from ppl_bayes.learners.regression import subsets
from ppl_bayes.learners.regression.collapsed import sample_collapsed
from ppl_bayes.learners.regression.conjugate import Component, Regression, triangular_factor
from ppl_bayes.learners.regression.model import build_model
from ppl_bayes.runtime import require_choice, require_positive, require_probability

PRIORS = ("weak", "flat", "g")
_MIXED = 1024  # subsets that stand for all in an interval


class GaussianRegressor(RegressorMixin, Learner):
    """A linear model with Gaussian noise of unknown variance.

    Parameters
    ----------
    prior : {"weak", "flat", "g"}
        "weak" is Normal-Inverse-Gamma, scaled to the data. "flat" reproduces least squares. "g" is
        Zellner's prior. The last two have a flat intercept and log noise, so no evidence.
    select : bool
        Whether to average over all subsets of the predictors, each equally likely beforehand. That is
        exact up to 22 predictors, and by MCMC beyond.
    g : float, optional
        By default, the number of rows.
    categories, inference, rule, random_state, n_jobs, progressbar
        As for every learner. Categories become indicators. "map" uses the best subset, and "ml" is
        least squares on all predictors.

    Examples
    --------
    >>> fit = GaussianRegressor(prior="flat").fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> fit.coef_.round(3), round(fit.intercept_, 3)
    (array([2.2]), 0.7)
    """

    def __init__(
        self,
        *,
        prior: str = "weak",
        select: bool = False,
        g: float | None = None,
        categories: Any = None,
        inference: str = "auto",
        rule: str = "optimal",
        random_state: Any = None,
        n_jobs: int = -1,
        progressbar: bool = True,
    ) -> None:
        self.prior = prior
        self.select = select
        self.g = g
        self.categories = categories
        self.inference = inference
        self.rule = rule
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progressbar = progressbar

    def _regression(self, prior: str | None = None) -> Regression:
        n_rows = int(self._arrays["n_rows"])
        return Regression(self._arrays["factor"], n_rows, prior or self.prior, self.g or n_rows)

    @property
    def _names(self) -> list[str]:
        return predictor_names(self.columns_)

    def _fit(self, cells: list[Array], y: Any) -> None:
        require_choice("prior", self.prior, PRIORS)
        if self.g is not None:
            require_positive("g", self.g)
        if self.select and self.prior == "flat":
            raise ValueError(
                'A flat prior cannot compare subsets. Use select=True with prior="g" or "weak".'
            )
        try:
            target = self._targets(y, len(cells[0])).astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A regression needs a number as each row's target y: {error}"
            ) from None
        design, arrays = design_matrix(self.columns_, cells), self._arrays
        centre, scale = standardise(design)
        factor = triangular_factor(design, target - target.mean())
        arrays.update(
            design=design,
            target=target,
            centre=centre,
            scale=scale,
            factor=factor,
            n_rows=np.array(len(target)),
        )
        if self.prior != "weak":
            self._require_determined(
                f'prior="{self.prior}"', columns=not self.select, spare=self.prior == "flat"
            )
        if not self.select:
            component, score = self._regression().component(np.ones(len(centre), bool))
            arrays.update(
                mean=component.mean, subsets=np.ones((1, len(centre)), np.int8), shares=np.ones(1)
            )
        elif self.inference == "mcmc" or (
            self.inference == "auto" and len(centre) > subsets.MAX_EXACT
        ):
            self.inference_ = "mcmc"
        else:
            score = self._average_over_subsets()
        if self.inference_ == "mcmc":
            arrays["mean"] = self._effective_weights().mean(axis=0)
        elif self.prior == "weak":
            arrays["log_evidence"] = np.array(score)

    def _require_determined(self, what: str, *, columns: bool, spare: bool) -> None:
        n_rows, pivots = int(self._arrays["n_rows"]), np.abs(np.diag(self._arrays["factor"]))[:-1]
        needed = max(2, (len(pivots) + 1 + spare) * columns)
        if n_rows < needed:
            raise ValueError(
                f'{what} needs at least {needed} rows here, and got {n_rows} sample(s). Use prior="weak".'
            )
        if columns and len(idle := np.flatnonzero(pivots < 1e-13 * np.sqrt(n_rows))):
            raise ValueError(
                f"`{self._names[idle[0]]}` is constant, or a combination of the columns before it, so "
                f'{what} cannot determine its weight. Leave it out, or use prior="weak".'
            )

    def _average_over_subsets(self) -> float:
        count, regression = len(self._names), self._regression()
        if count > subsets.MAX_EXACT:
            raise IntractableModelError(
                f"{count} predictors have 2^{count} subsets, above the limit of 2^{subsets.MAX_EXACT}. "
                'Use inference="mcmc", or fewer columns.'
            )
        scores, mean = subsets.all_subsets(regression.matrix(), regression.score)
        weights = softmax(scores)
        numbers, shares = np.arange(len(weights)), weights
        if len(weights) > _MIXED:  # evenly spaced points of the distribution stand for it
            points = np.searchsorted(np.cumsum(weights), (np.arange(_MIXED) + 0.5) / _MIXED)
            numbers, counts = np.unique(points, return_counts=True)
            shares = counts / _MIXED
        numbers, shares = (
            np.append(scores.argmax(), numbers[shares > 0]),
            np.append(0, shares[shares > 0]),
        )
        chosen = (numbers[:, None] >> np.arange(count) & 1).astype(np.int8)
        self._arrays.update(
            mean=mean,
            subsets=chosen,
            shares=shares,
            inclusion=subsets.inclusion_probabilities(weights),
        )
        return float(logsumexp(scores) - count * np.log(2))

    def _sample(self) -> xr.DataTree:
        """Subsets mix far better with the weights integrated out, which only this learner can do."""
        if not self.select:
            return super()._sample()
        regression, rng = self._regression(), np.random.default_rng(int(self._arrays["seed"]))
        return sample_collapsed(regression, self._arrays["target"].mean(), self._names, rng)

    def _effective_weights(self) -> Array:
        return self._drawn("weights") * (self._drawn("included") if self.select else 1)

    def _build_model(self) -> pm.Model:
        design, target = self._arrays["design"], self._arrays["target"]
        return build_model(self._regression(), design, target, self._names, select=self.select)

    def _mixture(self) -> tuple[Array, list[Component]]:
        """The rule's subsets, with their shares."""
        if self.rule == "ml":
            self._require_determined('rule="ml"', columns=True, spare=False)
            return np.ones(1), [
                self._regression("flat").component(np.ones(len(self._names), bool))[0]
            ]
        if "subsets" in self._arrays:
            chosen, shares = self._arrays["subsets"] > 0, self._arrays["shares"]
        else:
            drawn = self._drawn("included")
            chosen, counts = np.unique(
                drawn[:: 1 + len(drawn) // _MIXED] > 0, axis=0, return_counts=True
            )
            shares = counts / counts.sum()
        components, scores = zip(*map(self._regression().component, chosen))
        return (
            (np.ones(1), [components[np.argmax(scores)]])
            if self.rule == "map"
            else (shares, list(components))
        )

    @property
    def coef_(self) -> Array:
        """The rule's weight of each predictor, in its own units."""
        check_is_fitted(self)
        weights = self._mixture()[1][0].mean if self.rule in ("map", "ml") else self._arrays["mean"]
        return weights / self._arrays["scale"]

    @property
    def intercept_(self) -> float:
        """The rule's mean where every predictor is zero."""
        return float(-self.coef_ @ self._arrays["centre"] + self._arrays["target"].mean())

    @property
    def inclusion_probabilities_(self) -> pd.Series:
        """P(a predictor is used | D), by name; only with ``select=True``."""
        check_is_fitted(self)
        if not self.select:
            raise AttributeError("inclusion_probabilities_ needs select=True.")
        exact = self.inference_ == "exact"
        return pd.Series(
            self._arrays["inclusion"] if exact else self._drawn("included").mean(axis=0),
            self._names,
        )

    def _centred(self, X: Any) -> Array:
        cells, centre = self._cells(X), self._arrays["centre"]
        return design_matrix(self.columns_, cells, centre) - centre

    def _laws(
        self, centred: Array, *, with_noise: bool = True
    ) -> list[tuple[Array, Array, Array, Any]]:
        rows, level, found = centred / self._arrays["scale"], self._arrays["target"].mean(), []
        for share, each in zip(*self._mixture()):
            if self.rule in ("map", "ml"):
                degrees = (
                    int(self._arrays["n_rows"]) / 2
                    if self.rule == "ml"
                    else each.shape + (each.root.shape[1] + 3) / 2
                )
                spread, law = np.full(len(rows), with_noise * each.rate / degrees), stats.norm()
            else:
                spread = ((rows @ each.root) ** 2).sum(axis=1) + (
                    each.intercept_variance + 1
                ) * with_noise
                spread, law = spread * each.rate / each.shape, stats.t(2 * each.shape)
            found.append(
                (
                    np.array([share]),
                    (level * with_noise + rows @ each.mean)[None],
                    np.sqrt(spread)[None],
                    law,
                )
            )
        if len(found) == 1:
            return found
        # Subsets share their degrees of freedom, so one array can hold them all.
        return [(*(np.concatenate(x) for x in list(zip(*found))[:3]), found[0][3])]  # type: ignore[list-item]

    def predict(self, X: Any) -> Array:
        """The rule's mean for each row. The Gibbs rule draws from the predictive distribution."""
        centred = self._centred(X)
        if self.rule != "gibbs":
            return self._arrays["target"].mean() + centred @ self.coef_
        rng, ((shares, centres, scales, law),) = self._rng(), self._laws(centred)
        place = rng.choice(len(shares), len(centred), p=shares), np.arange(len(centred))
        return centres[place] + scales[place] * law.rvs(len(centred), random_state=rng)

    def predict_interval(self, X: Any, *, prob: float = 0.89) -> Array:
        """The equal-tailed interval for a new target in each row, ``(rows, 2)``."""
        require_probability("prob", prob)
        centred, levels = self._centred(X), np.array([1 - prob, 1 + prob]) / 2
        parts = np.array_split(centred, 1 + len(centred) // (4000 if self.select else 10**7))
        return np.vstack([mixture_quantiles(self._laws(x), levels).T for x in parts])

    def _describe(self) -> list[str]:
        table = pd.DataFrame({"weight": self.coef_}, self._names)
        if self.rule not in ("map", "ml") and len(table):
            laws = self._laws(np.eye(len(table)), with_noise=False)
            ends = mixture_quantiles(laws, np.array([0.055, 0.945]))
            table["eti89_lb"], table["eti89_ub"] = ends.round(15)
        if self.select:
            table["P(used)"] = self.inclusion_probabilities_
        shares, components = self._mixture()
        noise = shares @ [np.sqrt(each.rate / max(each.shape, 0.5)) for each in components]
        head = f"Prior: {self.prior}{', averaged over subsets' * self.select}. Rule: {self.rule}."
        return [
            head,
            f"Intercept {self.intercept_:.6g}, noise SD about {noise:.4g}.",
            "",
            table.to_string(float_format="{:.6g}".format),
        ]
