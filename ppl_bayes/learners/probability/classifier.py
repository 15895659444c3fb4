"""Logistic regression and small neural networks, as an estimator."""

import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import log_softmax
from sklearn.utils.validation import check_is_fitted

from ppl_bayes.base.arguments import require_count, require_probability
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.datatree import datatree
from ppl_bayes.base.labels import Labels
from ppl_bayes.base.words import listing, plural
from ppl_bayes.base.workers import progress
from ppl_bayes.learners.beliefs import equal_tailed, in_parts
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.design_matrix import (
    coefficient_table,
    column_of,
    contrasts,
    count_gaps,
    pooled_groups,
    predictor_names,
    reported_rows,
    training_design,
    warn_of_gaps,
)
from ppl_bayes.learners.missing_numbers import MissingNumbers
from ppl_bayes.learners.probability import hamiltonian, network
from ppl_bayes.learners.probability.beliefs import ExactWeights, SampledWeights, under_weights
from ppl_bayes.learners.probability.blurring import sharpness
from ppl_bayes.learners.probability.linear import LinearRows, learned_sds
from ppl_bayes.sampling.disagreement import disputed

_MAX_WEIGHTS = 5000


@dataclass(kw_only=True, eq=False, repr=False)
class ProbabilityClassifier(Classifier):
    """P(class | x) by a logistic or softmax model, or by a small tanh network.

    The prior treats all classes alike, and all levels of a category. A linear model learns one scale
    for each category's levels, and one for all other inputs. A missing number is inferred from the
    row's other columns, and a prediction averages over its possible values.

    Parameters
    ----------
    hidden : tuple of int
        The units in each hidden layer; none by default.
    inference : {"auto", "exact", "mcmc"}
        "auto" is Hamiltonian Monte Carlo, except that the MAP and ML rules only optimise.
        "exact" is quadrature, for at most three weights.
    rule : {"optimal", "gibbs", "map", "ml"}
        "ml" minimises the cross-entropy, and raises if the classes are separated so that nothing does.
    categories, random_state, n_jobs, progressbar
        As for every learner.

    Examples
    --------
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1]
    >>> ProbabilityClassifier(rule="ml").fit(X, y).predict_proba([[1]]).round(4)
    array([[0.3333, 0.6667]])
    """

    _sampler = "nuts"
    _exact, _sampled = ExactWeights, SampledWeights

    hidden: tuple[int, ...] = ()

    @property
    def _layer_names(self) -> list[str]:
        return [f"layer_{number + 1}" for number in range(len(self.hidden) + 1)]

    @property
    def _sharpness(self) -> Array:
        return self._arrays.get("sharpness", np.ones(len(self._arrays["design"])))

    @property
    def _sds(self) -> list[Array]:
        return [self._arrays[f"sds_{name}"] for name in self._layer_names]

    @property
    def _rows(self) -> LinearRows:
        arrays = self._arrays
        return LinearRows(
            arrays["design"], self._sharpness, arrays["classes"], arrays["class_coding"]
        )

    def _fit(self, cells: Cells, y: Any) -> None:
        if not isinstance(self.hidden, tuple | list):
            raise ValueError(
                f"`hidden` must be a tuple of layer sizes, such as (8,); not {self.hidden!r}."
            )
        for units in self.hidden:
            require_count("hidden", units)
        classes = self._read_classes(y, len(cells[0]))
        if len(self.classes_) < 2:
            raise ValueError("The target has only one class, and a classifier needs at least two.")
        sizes = [len(predictor_names(self.columns_)), *self.hidden, len(self.classes_) - 1]
        if (count := sum((a + 1) * b for a, b in pairwise(sizes))) > _MAX_WEIGHTS:
            raise ValueError(
                f"The model would have {count:,} weights, above the limit of {_MAX_WEIGHTS:,}."
            )
        has_rows = np.isin(range(len(self.classes_)), classes).astype(np.int8)
        coding = contrasts(len(self.classes_))
        coding /= np.linalg.norm(
            coding[1] - coding[0]
        )  # a log odds then has the prior of one weight
        arrays, missing = training_design(self.columns_, cells, coding[classes])
        self._arrays.update(arrays, classes=classes, has_rows=has_rows, class_coding=coding)
        self._set_prior(sizes, missing)
        if self.inference == "exact":
            self._arrays["log_evidence"] = np.array(self.posterior_.log_evidence)
            self._arrays["error"] = np.array(self.posterior_.error)
        elif self.inference == "auto":
            self.inference_ = "optimisation" if self.rule in ("map", "ml") else "mcmc"
        if self.rule in ("map", "ml"):
            self._arrays[self.rule] = self._best(self.rule)

    def _set_prior(self, sizes: list[int], missing: MissingNumbers | None) -> None:
        arrays, groups = self._arrays, pooled_groups(column_of(self.columns_))
        if self.hidden:
            sds = network.prior_sds(sizes, len(self.columns_))
            arrays |= {f"sds_{name}": each for name, each in zip(self._layer_names, sds)}
            return
        arrays["sds_layer_1"] = learned_sds(self._rows, groups)
        if missing:
            rows = arrays["design"], arrays["classes"], arrays["class_coding"]
            arrays["sharpness"] = sharpness(self._sds, *rows, missing)
            arrays["sds_layer_1"] = learned_sds(self._rows, groups)

    def _best(self, rule: str) -> Array:
        if rule in self._arrays:
            return self._arrays[rule]
        design, classes, coding = (self._arrays[x] for x in ("design", "classes", "class_coding"))
        rng = np.random.default_rng(int(self._arrays["seed"]))
        flat = network.minimise(
            self._sds, design, classes, coding, self._sharpness, rng, with_prior=rule == "map"
        )
        perfect = (
            network.activations(network.unflatten(flat, self._sds), design, coding)[-1].argmax(
                axis=1
            )
            == classes
        ).all()
        if rule == "ml" and (
            perfect
            or (
                np.abs(flat).max() > 3 and network.is_separated(design, classes, len(self.classes_))
            )
        ):
            raise ValueError(
                "The classes are separated, wholly or in part, so the cross-entropy falls for ever as the "
                'weights grow, and there is no ML hypothesis. Use rule="map" or "optimal".'
            )
        return flat

    def _best_layers(self, rule: str) -> list[Array]:
        return network.unflatten(self._best(rule), self._sds)

    @property
    def _coords(self) -> dict[str, list[str]]:
        return {"input": ["bias", *predictor_names(self.columns_)], "class": self._class_names[1:]}

    def _build_model(self) -> pm.Model:
        """Inputs are standardised, a layer's first row holds its biases, and outputs are contrasts."""
        with pm.Model(coords=self._coords, model=None) as model:
            signal = pm.Data("x", self._arrays["design"])
            for number, (name, sds) in enumerate(zip(self._layer_names, self._sds)):
                dims = None if self.hidden else ("input", "class")
                weights = pm.Normal(name, 0, sds, dims=dims)
                signal = weights[0] + signal @ weights[1:]
                signal = pt.tanh(signal) if number < len(self.hidden) else signal
            if "sharpness" in self._arrays:
                signal = signal * pm.Data("sharpness", self._sharpness)[:, None]
            classes = pm.Data("classes", self._arrays["classes"])
            if len(self.classes_) == 2:
                pm.Bernoulli("label", logit_p=signal[:, 0], observed=classes)
            else:
                pm.Categorical(
                    "label",
                    logit_p=signal @ self._arrays["class_coding"].T,
                    observed=classes,
                )
        return model

    def _sample(self) -> xr.DataTree:
        """A linear model's own sampler needs no compiling, and starts with the posterior's shape."""
        if self.hidden:
            return super()._sample()
        rows, classes = self._rows, self._arrays["classes"]
        rng, (mode,) = np.random.default_rng(int(self._arrays["seed"])), self._best_layers("map")
        with progress("Sampling", 1, show=self.progressbar) as advance:
            weights, stats = hamiltonian.sample_weights(rows, self._sds[0], mode, rng, advance)
        if disputed(weights.reshape(*weights.shape[:2], -1).transpose(2, 0, 1)).any():
            warnings.warn(
                "The chains disagree about the weights, so do not trust them. "
                "Try pb.sample on `model_`.",
                UserWarning,
                stacklevel=4,
            )
        groups = {"posterior": {"layer_1": weights}, "sample_stats": stats}
        groups["observed_data"] = {"label": classes}
        if len(classes) * len(self.classes_) * stats["lp"].size <= 2**25:  # 256 MB
            logs = log_softmax(rows.inputs @ (weights @ rows.coding.T), axis=-1)
            groups["log_likelihood"] = {"label": logs[..., np.arange(len(classes)), classes]}
        labels = Labels({"layer_1": ("input", "class")}, self._coords)
        return datatree(groups, labels, {"sampling_method": "hamiltonian"})

    def _cells(self, X: Any) -> Cells:
        cells = super()._cells(X)
        warn_of_gaps(count_gaps(self.columns_, cells))
        return cells

    def predict_interval(self, X: Any, *, prob: float = 0.89) -> Array:
        """The equal-tailed posterior interval of P(class | x), ``(rows, classes, 2)``, from draws."""
        require_probability("prob", prob)
        cells, layers = self._cells(X), self._belief.layers()
        parts = in_parts(cells, len(layers[0]) * len(self.classes_))
        return np.concatenate(
            [equal_tailed(under_weights(self, layers, part), prob) for _, part in parts]
        )

    def _in_own_units(self, weights: Array) -> Array:
        """From ``(..., inputs + 1, classes - 1)`` to log odds against the first class, intercepts first."""
        rows, coding = reported_rows(self.columns_, self._arrays), self._arrays["class_coding"]
        return np.column_stack([np.eye(len(rows), 1), rows]) @ weights @ (coding[1:] - coding[0]).T

    def _estimates(self) -> Array:
        check_is_fitted(self)
        if self.hidden:
            raise AttributeError("A network has no single weight for each input.")
        is_best = self.rule in ("map", "ml")
        return self._in_own_units(
            self._best_layers(self.rule)[0] if is_best else self._belief.mean_weights()
        )

    @property
    def coef_(self) -> Array:
        """Log odds against the first class for a unit of each input, as ``(classes - 1, inputs)``."""
        return self._estimates()[1:].T

    @property
    def intercept_(self) -> Array:
        """Log odds against the first class where every input is zero."""
        return self._estimates()[0]

    def coefficients(self, *, prob: float = 0.89) -> pd.DataFrame:
        """``intercept_`` and ``coef_`` by name, as ``estimate``, with ``lower`` and ``upper`` ends.

        With more than two classes, the index also has the class. MAP and ML have no interval.
        """
        require_probability("prob", prob)
        estimates, ends = self._estimates(), None
        index = pd.Index(["(intercept)", *predictor_names(self.columns_)])
        if len(self.classes_) > 2:
            index = pd.MultiIndex.from_product([self.classes_[1:], index], names=["class", None])
        if self.rule not in ("map", "ml"):
            draws = self._in_own_units(self._belief.layers()[0])
            ends = equal_tailed(draws.swapaxes(1, 2), prob).reshape(-1, 2)
        return coefficient_table(index, estimates.T.ravel(), ends)

    def _describe(self) -> list[str]:
        lines = []
        if self.inference_ == "mcmc":
            diverging = self.draws_["sample_stats"]["diverging"]
            divergent = plural(int(diverging.sum()), "divergent transition")
            lines.append(f"The sampler made {diverging.size:,} draws, with {divergent}.")
        if "error" in self._arrays:
            lines.append(f"By quadrature, with an estimated error of {self._arrays['error']:.1g}.")
        if self.hidden:
            count = sum(each.size for each in self._sds)
            return [
                *lines,
                f"A tanh network with {listing(self.hidden)} hidden units: {count:,} weights.",
            ]
        table = self.coefficients()
        head = f"Log odds against {self._class_names[0]}, by the {self.rule} rule"
        head += ", with 89% intervals" * ("lower" in table)
        return [*lines, head, table.to_string(float_format="{:.6g}".format)]
