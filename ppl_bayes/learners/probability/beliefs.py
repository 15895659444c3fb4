"""P(class | x) of a logistic model or network: by quadrature, or from draws of the weights."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np
from scipy import stats
from scipy.special import softmax

import ppl_bayes as pb
from ppl_bayes.base.arrays import Floats, Mask, Probabilities
from ppl_bayes.learners.beliefs import Belief, Fitted, Sampled
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.design_matrix import new_design
from ppl_bayes.learners.probability import network

_COMPLETIONS = 64  # of a row with gaps, evenly spread: their mean is good to about .01
_VALUES_AT_ONCE = 2**22


class _WeightsFit(Fitted, Protocol):
    @property
    def posterior_(self) -> pb.Posterior: ...

    @property
    def _can_be_predicted(self) -> Mask: ...

    @property
    def _layer_names(self) -> list[str]: ...

    def _best_layers(self, rule: str) -> list[Floats]: ...


@cache
def _normals(width: int) -> Floats:
    """The same for every row and call, so that a prediction depends on neither."""
    half = stats.qmc.MultivariateNormalQMC(np.zeros(width), rng=0).random(_COMPLETIONS // 2)
    half /= np.sqrt((half**2).mean(axis=0))
    return np.vstack([half, -half])


def _over_gaps(fit: _WeightsFit, cells: Cells, of_rows: Callable[[Floats], Floats]) -> Floats:
    """``of_rows`` gives ``(..., rows, classes)``. Missing numbers are averaged over."""
    design, missing = new_design(fit.columns_, cells, fit._arrays)
    found = of_rows(design)
    if missing:
        rows = missing.gaps.any(axis=1)
        normals = _normals(design.shape[1])
        found[..., rows, :] = sum(
            of_rows(missing.completed(each[None])[0, rows]) for each in normals
        ) / len(normals)
    return found


def under_weights(fit: _WeightsFit, layers: list[Floats], cells: Cells) -> Floats:
    """``(draws, rows, classes)``, for layers of shape ``(draws, inputs + 1, outputs)``."""

    def of_rows(design: Floats) -> Floats:
        width = len(layers[0]) * max(each.shape[2] for each in layers)
        parts = np.array_split(design, 1 + len(design) * width // _VALUES_AT_ONCE)
        logits = np.concatenate(
            [network.activations(layers, x, fit._arrays["class_coding"])[-1] for x in parts], axis=1
        )
        logits = np.moveaxis(logits, -1, 0).copy()  # NumPy is slow along a short last axis
        logits[~fit._can_be_predicted] = -np.inf
        return np.moveaxis(softmax(logits, axis=0), 0, -1)

    return _over_gaps(fit, cells, of_rows)


class WeightsBelief(Belief[_WeightsFit]):
    @abstractmethod
    def layers(self) -> list[Floats]:
        """Draws of each layer's weights."""

    def mean_weights(self) -> Floats:
        """Of the first layer."""
        return self.layers()[0].mean(axis=0)

    def of_best(self, cells: Cells, rule: str) -> Probabilities:
        return under_weights(self.fit, [x[None] for x in self.fit._best_layers(rule)], cells)[0]


class ExactWeights(WeightsBelief):
    def layers(self) -> list[Floats]:
        draws = self.fit.posterior_.sample(
            4000, chains=1, random_seed=int(self.fit._arrays["seed"])
        )
        return [draws["posterior"][name].to_numpy()[0] for name in self.fit._layer_names]

    def mean_weights(self) -> Floats:
        return self.fit.posterior_.mean("layer_1").to_numpy()

    def probabilities(self, cells: Cells, rule: str) -> Probabilities:
        if rule != "optimal":
            return self.of_best(cells, rule)
        design, missing = new_design(self.fit.columns_, cells, self.fit._arrays)
        rows = missing.gaps.any(axis=1) if missing else np.zeros(len(design), bool)
        extra = missing.completed(_normals(design.shape[1]))[:, rows] if missing else design[:0]
        data = {"x": np.vstack([design, *extra])}
        if "sharpness" in self.fit._arrays:
            data["sharpness"] = np.ones(len(data["x"]))
        found = np.asarray(pb.predict(self.fit.posterior_, "label", data=data).probabilities)
        found = found * self.fit._can_be_predicted
        found, completed = np.split(found / found.sum(axis=1, keepdims=True), [len(design)])
        found[rows] = completed.reshape(_COMPLETIONS, -1, found.shape[1]).mean(axis=0)
        return found

    def margin(self, cells: Cells, rule: str, contrast: Floats) -> Floats:
        error = self.fit._arrays["error"] * (rule == "optimal")
        return super().margin(cells, rule, contrast) + error * np.abs(contrast).sum(axis=1)


class SampledWeights(WeightsBelief, Sampled[_WeightsFit]):
    def layers(self) -> list[Floats]:
        return [self.fit._drawn(name) for name in self.fit._layer_names]

    def by_draw(self, cells: Cells) -> Floats:
        return under_weights(self.fit, self.layers(), cells)
