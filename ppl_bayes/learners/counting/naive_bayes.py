"""Naive Bayes: one small table, or one Gaussian, for each class and column."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import gammaln

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.words import listing
from ppl_bayes.learners.columns import Cells, Column, is_constant
from ppl_bayes.learners.counting.counter import Counter, estimate, log_evidence

# A numeric column's prior in each class: Normal-Inverse-Gamma, centred on the whole column.
_WEIGHT, _SHAPE, _VARIANCE_SHARE = 0.01, 1.0, 0.1
_SPIKE = 0.9  # a share of equal values beyond which the variance is that of a few outliers


class _Gaussians:
    """The posterior of one numeric column's mean and variance in each class."""

    def __init__(self, values: Array, classes: Array, n_classes: int) -> None:
        self.centre = values.mean() if len(values) else 0.0
        self.prior_rate = _VARIANCE_SHARE * (
            values.var() if len(values) and np.ptp(values) else 1.0
        )
        self.count = np.bincount(classes, minlength=n_classes)
        self.average = self.centre + np.bincount(
            classes, values - self.centre, n_classes
        ) / np.maximum(self.count, 1)
        self.squares = np.bincount(classes, (values - self.average[classes]) ** 2, n_classes)
        self.weight, self.shape = _WEIGHT + self.count, _SHAPE + self.count / 2
        gap = self.average - self.centre
        self.mean = self.centre + gap * self.count / self.weight
        self.rate = (
            self.prior_rate + (self.squares + gap**2 * _WEIGHT * self.count / self.weight) / 2
        )

    def log_evidence(self) -> float:
        logs = (
            gammaln(self.shape)
            - gammaln(_SHAPE)
            + _SHAPE * np.log(self.prior_rate)
            - self.shape * np.log(self.rate)
        )
        return float(
            (logs + np.log(_WEIGHT / self.weight) / 2 - self.count / 2 * np.log(2 * np.pi)).sum()
        )

    def predictive(self, rule: str) -> Any:
        if rule == "optimal":
            return stats.t(
                2 * self.shape, self.mean, np.sqrt(self.rate / self.shape * (1 + 1 / self.weight))
            )
        if rule == "map":
            return stats.norm(self.mean, np.sqrt(self.rate / (self.shape + 1.5)))
        # A class with one distinct value has no ML variance; a floor keeps its density finite.
        return stats.norm(
            self.average,
            np.sqrt(np.maximum(self.squares / np.maximum(self.count, 1), 1e-8 * self.prior_rate)),
        )


def _is_spiked(values: Array) -> bool:
    return bool((values == np.median(values[:: 1 + len(values) // 1000])).mean() > _SPIKE)


class NaiveBayesClassifier(Counter):
    """Attributes are independent within a class. Missing values are summed out.

    A numeric column that never varies says nothing of the class, and is left out. A class with no
    rows is never predicted.

    Parameters
    ----------
    concentration : float
        Of every Dirichlet prior; 1 is uniform.
    categories : dict or list, optional
        Each column's possible values, by name or position. By default, the values seen. Undeclared
        numbers are Gaussian in each class, unless they are at most 20 whole numbers that are small
        or repeat.
    inference : {"auto", "exact", "mcmc"}
    rule : {"optimal", "gibbs", "map", "ml"}
        "ml" plugs in the observed frequencies.
    random_state, n_jobs, progressbar
        As for every learner.

    Examples
    --------
    >>> X, y = [["hot"]] * 4 + [["cold"]] * 5, list("yyynyynnn")
    >>> NaiveBayesClassifier(rule="ml").fit(X, y).predict_proba([["hot"]]).round(3)
    array([[0.25, 0.75]])
    """

    _numbers = "measured"

    def _gaussians(self, place: int) -> _Gaussians:
        return _Gaussians(
            self._arrays[f"values_{place}"], self._arrays[f"classes_{place}"], len(self.classes_)
        )

    def _used_columns(self) -> list[tuple[int, Column]]:
        """With their places. A fit that was stored without the mask goes on using them all."""
        varies = self._arrays.get("varies", np.ones(len(self.columns_)))
        return [each for each, flag in zip(enumerate(self.columns_), varies) if flag]

    def _add(self, cells: Cells, classes: Array) -> float:
        arrays, n_classes, evidence = self._arrays, len(self.classes_), 0.0
        arrays["varies"] = varies = np.ones(len(cells), np.int8)
        for place, (column, values) in enumerate(zip(self.columns_, cells)):
            if column.values is None:  # kept whole, because the model observes them
                seen = ~np.isnan(values)
                for key, new in (
                    (f"values_{place}", values[seen]),
                    (f"classes_{place}", classes[seen]),
                ):
                    arrays[key] = np.append(arrays[key], new) if key in arrays else new
                varies[place] = not is_constant(arrays[f"values_{place}"])
                evidence += self._gaussians(place).log_evidence() if varies[place] else 0
                continue
            width = column.size + 1
            counts = np.bincount(
                classes * width + (values + 1), minlength=n_classes * width
            ).reshape(-1, width)[:, 1:]
            if (before := arrays.get(f"counts_{place}")) is not None:
                counts[:, : before.shape[1]] += before
            arrays[f"counts_{place}"] = counts
            evidence += log_evidence(counts, counts.sum(axis=1), column.size, self.concentration)
        return evidence

    def _fit(self, cells: Cells, y: Any) -> None:
        super()._fit(cells, y)
        spiked = [
            f"`{column.name}`"
            for place, column in self._used_columns()
            if column.values is None and _is_spiked(self._arrays[f"values_{place}"])
        ]
        if spiked:
            warnings.warn(
                f"Nearly every row has the same value in {listing(spiked)}. A Gaussian fits that "
                "badly, and the few other rows can then decide every prediction. Make such a "
                "column categories, or leave it out.",
                UserWarning,
                stacklevel=3,
            )

    def _table(self, place: int, rule: str) -> Array:
        counts = self._arrays[f"counts_{place}"]
        return estimate(
            counts, counts.sum(axis=1, keepdims=True), counts.shape[1], self.concentration, rule
        )

    def _log_likelihoods(self, cells: Cells, rule: str) -> Array:
        total = np.zeros((len(cells[0]), len(self.classes_)))
        for place, column in self._used_columns():
            values = cells[place]
            if column.values is None:
                total += np.where(
                    np.isnan(values)[:, None],
                    0,
                    self._gaussians(place).predictive(rule).logpdf(values[:, None]),
                )
            else:  # the code of a missing value reads the last row
                total += np.vstack(
                    [np.log(self._table(place, rule).T), np.zeros(total.shape[1])]
                ).take(values, axis=0)
        return total

    def _drawn_log_likelihoods(self, cells: Cells, count: int, *, from_mcmc: bool) -> Array:
        total = np.zeros((count, len(cells[0]), len(self.classes_)))
        for place, column in self._used_columns():
            values, rng, name = cells[place], self._seeded(1 + place), self._variable(place)
            if column.values is None:
                known = self._gaussians(place)
                if from_mcmc:
                    mean, variance = self._drawn(f"mean_{name}"), self._drawn(f"variance_{name}")
                else:
                    variance = known.rate / rng.gamma(known.shape, size=total[:, 0].shape)
                    mean = rng.normal(known.mean, np.sqrt(variance / known.weight))
                logs = stats.norm.logpdf(values[:, None], mean[:, None], np.sqrt(variance)[:, None])
                total += np.where(np.isnan(values)[:, None], 0, logs)
            elif column.size > 1:
                rows = self._arrays[f"counts_{place}"] + self.concentration
                table = (
                    self._drawn(f"table_{name}")
                    if from_mcmc
                    else np.stack([rng.dirichlet(x, count) for x in rows], 1)
                )
                total += np.where(
                    values[:, None] < 0, 0, np.log(table[:, :, values]).swapaxes(1, 2)
                )
        return total

    def _variable(self, place: int) -> str:
        """PyMC's names cannot hold a slash or colons."""
        name = self.columns_[place].name
        return (
            f"{name.replace('/', '_').replace(':', '_')}_{place}" if set(name) & set("/:") else name
        )

    def _build_model(self) -> pm.Model:
        with pm.Model(coords={"class": self._class_names}, model=None) as model:
            self._add_class_model()
            for place, column in self._used_columns():
                name = self._variable(place)
                if column.values is None:
                    prior, classes = self._gaussians(place), self._arrays[f"classes_{place}"]
                    sd = pm.math.sqrt(
                        pm.InverseGamma(f"variance_{name}", _SHAPE, prior.prior_rate, dims="class")
                    )
                    mean = pm.Normal(f"mean_{name}", prior.centre, sd / _WEIGHT**0.5, dims="class")
                    pm.Normal(
                        f"seen_{name}",
                        mean[classes],
                        sd[classes],
                        observed=self._arrays[f"values_{place}"],
                    )
                elif column.size > 1:
                    counts = self._arrays[f"counts_{place}"]
                    classes, values = np.repeat(
                        np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1
                    )
                    model.add_coord(f"value_{name}", column.labels)
                    weights = np.full(column.size, self.concentration)
                    table = pm.Dirichlet(f"table_{name}", weights, dims=("class", f"value_{name}"))
                    pm.Categorical(f"seen_{name}", table[classes], observed=values)
        return model

    def _describe(self) -> list[str]:
        rows, used = {}, dict(self._used_columns())
        idle = [column.name for place, column in enumerate(self.columns_) if place not in used]
        for place, column in used.items():
            if column.values is None:
                known = self._gaussians(place)
                rows[f"{column.name}: mean"], rows[f"{column.name}: SD"] = (
                    known.mean,
                    np.sqrt(known.rate / known.shape),
                )
            else:
                table = self._table(place, "optimal").T[:12]
                rows |= {
                    f"{column.name} = {label}": row for label, row in zip(column.labels, table)
                }
        table = pd.DataFrame(rows, self._class_names).T.to_string(
            float_format="{:.4g}".format, max_rows=120
        )
        return [
            self._describe_classes(),
            *([f"Constant, and so left out: {listing(idle)}."] if idle else []),
            "",
            "P(value | class), averaged over the posterior",
            table,
        ]
