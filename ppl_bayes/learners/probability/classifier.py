"""Logistic regression and small neural networks, as an estimator."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

import ppl_bayes as pb
from ppl_bayes.arrays import Array
from ppl_bayes.learners.base import Classifier
from ppl_bayes.learners.design_matrix import design_matrix, predictor_names, standardise
from ppl_bayes.learners.probability import network
from ppl_bayes.runtime import listing, require_count

_MAX_WEIGHTS = 5000


class ProbabilityClassifier(Classifier):
    """P(class | x) by a logistic or softmax model, or by a small tanh network.

    Inputs are standardised, and each output weight has a Normal(0, 2.5) prior.

    Parameters
    ----------
    hidden : tuple of int
        The units in each hidden layer; none by default.
    inference : {"auto", "exact", "mcmc"}
        "auto" is NUTS, except that the MAP and ML rules only optimise. "exact" is quadrature, for at
        most three weights.
    rule : {"optimal", "gibbs", "map", "ml"}
        "ml" minimises the cross-entropy, and raises if the classes are separated so that nothing does.
    categories, random_state, n_jobs, progressbar
        As for every learner. Categories become indicators.

    Examples
    --------
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1]
    >>> ProbabilityClassifier(rule="ml").fit(X, y).predict_proba([[1]]).round(4)
    array([[0.3333, 0.6667]])
    """

    _sampler = "nuts"

    def __init__(
        self,
        *,
        hidden: tuple[int, ...] = (),
        categories: Any = None,
        inference: str = "auto",
        rule: str = "optimal",
        random_state: Any = None,
        n_jobs: int = -1,
        progressbar: bool = True,
    ) -> None:
        self.hidden = hidden
        self.categories = categories
        self.inference = inference
        self.rule = rule
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progressbar = progressbar

    @property
    def _sds(self) -> list[Array]:
        return network.prior_sds(
            [len(self._arrays["centre"]), *self.hidden, len(self.classes_) - 1]
        )

    def _fit(self, cells: list[Array], y: Any) -> None:
        if not isinstance(self.hidden, tuple | list):
            raise ValueError(
                f"`hidden` must be a tuple of layer sizes, such as (8,); not {self.hidden!r}."
            )
        for units in self.hidden:
            require_count("hidden", units)
        classes, design = self._read_classes(y, len(cells[0])), design_matrix(self.columns_, cells)
        if len(self.classes_) < 2:
            raise ValueError("The target has only one class, and a classifier needs at least two.")
        sizes = [design.shape[1], *self.hidden, len(self.classes_) - 1]
        if (count := sum((a + 1) * b for a, b in pairwise(sizes))) > _MAX_WEIGHTS:
            raise ValueError(
                f"The model would have {count:,} weights, above the limit of {_MAX_WEIGHTS:,}."
            )
        centre, scale = standardise(design)
        self._arrays.update(design=design, classes=classes, centre=centre, scale=scale)
        if self.inference == "exact":
            self._arrays["log_evidence"] = np.array(self.posterior_.log_evidence)
            self._arrays["error"] = np.array(self.posterior_.error)
        elif self.inference == "auto":
            self.inference_ = "optimisation" if self.rule in ("map", "ml") else "mcmc"
        if self.rule in ("map", "ml"):
            self._arrays[self.rule] = self._best(self.rule)

    def _best(self, rule: str) -> Array:
        if rule in self._arrays:
            return self._arrays[rule]
        design, classes = self._arrays["design"], self._arrays["classes"]
        rng = np.random.default_rng(int(self._arrays["seed"]))
        flat, _ = network.minimise(self._sds, design, classes, rng, with_prior=rule == "map")
        perfect = (
            network.activations(network.unflatten(flat, self._sds), design)[-1].argmax(axis=1)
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

    def _build_model(self) -> pm.Model:
        """Inputs are standardised, and the first row of each layer holds its biases."""
        coords = {
            "input": ["bias", *predictor_names(self.columns_)],
            "class": self._class_names[1:],
        }
        with pm.Model(coords=coords, model=None) as model:
            signal = pm.Data("x", self._arrays["design"])
            for number, sds in enumerate(self._sds):
                dims = None if self.hidden else ("input", "class")
                weights = pm.Normal(f"layer_{number + 1}", 0, sds, dims=dims)
                signal = weights[0] + signal @ weights[1:]
                signal = pt.tanh(signal) if number < len(self.hidden) else signal
            classes = pm.Data("classes", self._arrays["classes"])
            if len(self.classes_) == 2:
                pm.Bernoulli("label", logit_p=signal[:, 0], observed=classes)
            else:
                pm.Categorical(
                    "label",
                    logit_p=pt.concatenate([pt.zeros_like(signal[:, :1]), signal], 1),
                    observed=classes,
                )
        return model

    def _layers(self, rule: str) -> list[Array]:
        """Each ``(draws, inputs + 1, outputs)``."""
        if rule in ("map", "ml"):
            return [layer[None] for layer in network.unflatten(self._best(rule), self._sds)]
        return [self._drawn(f"layer_{number + 1}") for number in range(len(self._sds))]

    def _probabilities(self, cells: list[Array], rule: str) -> Array:
        centre = self._arrays["centre"]
        x = (design_matrix(self.columns_, cells, centre) - centre) / self._arrays["scale"]
        if rule == "optimal" and self.inference_ == "exact":
            return np.asarray(pb.predict(self.posterior_, "label", data={"x": x}).probabilities)
        layers = self._layers(rule)
        parts = np.array_split(
            x, 1 + len(x) * len(layers[0]) * max(each.shape[2] for each in layers) // 2**22
        )
        return np.vstack(
            [softmax(network.activations(layers, part)[-1], axis=-1).mean(axis=0) for part in parts]
        )

    def _linear_weights(self) -> Array:
        check_is_fitted(self)
        if self.hidden:
            raise AttributeError("A network has no single weight for each input.")
        if self.inference_ == "exact" and self.rule not in ("map", "ml"):
            return self.posterior_.mean("layer_1").to_numpy()
        return self._layers(self.rule)[0].mean(axis=0)

    @property
    def coef_(self) -> Array:
        """Log odds against the first class for a unit of each input: ``(classes - 1, inputs)``."""
        return self._linear_weights()[1:].T / self._arrays["scale"]

    @property
    def intercept_(self) -> Array:
        """Log odds against the first class where every input is zero."""
        return self._linear_weights()[0] - self.coef_ @ self._arrays["centre"]

    def _describe(self) -> list[str]:
        lines = []
        if self.inference_ == "mcmc":
            divergent = int(self.draws_["sample_stats"]["diverging"].sum())
            lines.append(
                f"NUTS made {len(self._drawn('layer_1')):,} draws, with {divergent} divergent transition(s)."
            )
        if "error" in self._arrays:
            lines.append(f"By quadrature, with an estimated error of {self._arrays['error']:.1g}.")
        if self.hidden:
            count = sum(each.size for each in self._sds)
            return [
                *lines,
                f"A tanh network with {listing(self.hidden)} hidden units: {count:,} weights.",
            ]
        table = pd.DataFrame(
            np.vstack([self.intercept_, self.coef_.T]),
            ["(intercept)", *predictor_names(self.columns_)],
            self._class_names[1:],
        )
        head = f"Log odds against {self._class_names[0]}, by the {self.rule} rule"
        return [*lines, head, table.to_string(float_format="{:.6g}".format)]
