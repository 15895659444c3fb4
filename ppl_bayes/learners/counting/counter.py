"""What naive and joint Bayes share: class shares, learning in parts, and intervals."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import gammaln, log_softmax, softmax

from ppl_bayes.base.arguments import require_positive, require_probability
from ppl_bayes.base.arrays import Array, Floats, LogValues, Probabilities
from ppl_bayes.base.words import listing, plural
from ppl_bayes.learners.beliefs import Belief, Sampled, equal_tailed, in_parts
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.columns import Cells, encode

_INTERVAL_DRAWS = 2000


def estimate(counts: Array, totals: Array, size: float, concentration: float, rule: str) -> Array:
    """A Dirichlet's mean, mode or plain frequency; uniform where that is 0 / 0."""
    extra = {"optimal": concentration, "map": concentration - 1, "ml": 0.0}[rule]
    if extra < 0:
        raise ValueError(
            'With `concentration` below 1 the posterior has no mode. Use rule="optimal" or "ml".'
        )
    total = totals + extra * size
    return np.where(total > 0, (counts + extra) / np.where(total > 0, total, 1), 1 / size)


def log_evidence(counts: Array, totals: Array, size: float, concentration: float) -> float:
    """Of sequences with these counts, of which those that are zero may be left out."""
    mass = size * concentration
    # The plain difference of log-gammas cancels to nothing when a table has 10^20 cells.
    rising = [
        np.log(mass + np.arange(n)).sum() if mass > 1e6 else gammaln(mass + n) - gammaln(mass)
        for n in np.ravel(totals)
    ]
    return float((gammaln(counts + concentration) - gammaln(concentration)).sum() - sum(rising))


class ExactCounts(Belief["Counter"]):
    def probabilities(self, cells: Cells, rule: str) -> Probabilities:
        return np.exp(self.log_probabilities(cells, rule))

    def log_probabilities(self, cells: Cells, rule: str) -> LogValues:
        fit, counts = self.fit, self.fit._arrays["class_counts"]
        shares = estimate(counts, counts.sum(), len(counts), fit.concentration, rule)
        with np.errstate(divide="ignore"):
            joint = np.log(shares) + fit._log_likelihoods(cells, rule)
        joint[:, ~fit._can_be_predicted] = -np.inf
        # Plain frequencies can rule out every class, which leaves them all tied.
        joint[joint.max(axis=1) == -np.inf] = np.where(fit._can_be_predicted, 0, -np.inf)
        return log_softmax(joint, axis=1)

    def log_joints(self, cells: Cells) -> LogValues:
        """log P(x, class) under each of some independent draws: ``(draws, rows, classes)``."""
        counts = self.fit._arrays["class_counts"]
        shares = self.fit._seeded(0).dirichlet(counts + self.fit.concentration, _INTERVAL_DRAWS)
        return self.fit._log_joints(cells, shares, from_mcmc=False)


class SampledCounts(Sampled["Counter"]):
    def log_joints(self, cells: Cells) -> LogValues:
        return self.fit._log_joints(cells, self.fit._drawn("share"), from_mcmc=True)

    def by_draw(self, cells: Cells) -> Floats:
        """A draw counts by how probable it makes x, which is evidence too."""
        joints = self.log_joints(cells)
        return len(joints) * softmax(joints, axis=(0, 2))

    def of_best(self, cells: Cells, rule: str) -> Probabilities:
        return ExactCounts(self.fit).probabilities(cells, rule)


@dataclass(kw_only=True, eq=False, repr=False)
class Counter(Classifier):
    _exact, _sampled = ExactCounts, SampledCounts

    concentration: float = 1.0

    @abstractmethod
    def _add(self, cells: Cells, classes: Array) -> float:
        """Add rows to the tables. Returns the log evidence of all attributes, given the classes."""

    @abstractmethod
    def _log_likelihoods(self, cells: Cells, rule: str) -> Array:
        """log P(x | class), ``(rows, classes)``, by the exact posterior."""

    @abstractmethod
    def _drawn_log_likelihoods(self, cells: Cells, count: int, *, from_mcmc: bool) -> Array:
        """The same under each of ``count`` parameter draws: ``(draws, rows, classes)``."""

    def _fit(self, cells: Cells, y: Any) -> None:
        self._learn(cells, self._read_classes(y, len(cells[0])))

    def _learn(self, cells: Cells, classes: Array) -> None:
        require_positive("concentration", self.concentration)
        evidence, arrays = self._add(cells, classes), self._arrays
        counts: Any = arrays.get("class_counts", 0) + np.bincount(
            classes, minlength=len(self.classes_)
        )
        evidence += log_evidence(counts, counts.sum(), len(counts), self.concentration)
        arrays.update(class_counts=counts, n_rows=counts.sum(), log_evidence=np.array(evidence))
        arrays["has_rows"] = (counts > 0).astype(np.int8)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows. Give all ``classes`` in the first call if that batch lacks some.

        The result equals one fit to all the rows, as long as the first batch shows which columns
        hold numbers. An undeclared column takes on new values as they come.
        """
        if not self.__sklearn_is_fitted__():
            frame, y = self._start(X, y, sample_weight)
            self._read_classes(
                y if classes is None else classes, len(frame if classes is None else classes)
            )
        else:
            frame, y = self._repeated(self._frame(X, reset=False), y, sample_weight)
        y = self._targets(y, len(frame))
        codes = pd.Index(self.classes_).get_indexer(y)
        if (codes < 0).any() or (classes is not None and set(classes) != set(self.classes_)):
            raise ValueError(
                f"The classes are {listing(self._class_names)}, and this batch has others. "
                "Give them all as `classes` in the first call."
            )
        columns = [
            column.widened(series) for column, (_, series) in zip(self.columns_, frame.items())
        ]
        cells, self.columns_ = encode(columns, frame), columns
        self._forget()
        self._learn(cells, codes)
        return self

    def _log_joints(self, cells: Cells, shares: Probabilities, *, from_mcmc: bool) -> LogValues:
        with np.errstate(divide="ignore"):
            likelihoods = self._drawn_log_likelihoods(cells, len(shares), from_mcmc=from_mcmc)
            return np.log(shares * self._can_be_predicted)[:, None] + likelihoods

    def _seeded(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([int(self._arrays["seed"]), stream])

    def predict_interval(self, X: Any, *, prob: float = 0.89) -> Array:
        """The equal-tailed posterior interval of P(class | x), ``(rows, classes, 2)``, from draws."""
        require_probability("prob", prob)
        parts = in_parts(self._cells(X), 2 * _INTERVAL_DRAWS * len(self.classes_))
        joints = (np.maximum(self._belief.log_joints(part), -1e300) for _, part in parts)
        return np.concatenate([equal_tailed(softmax(each, axis=2), prob) for each in joints])

    def _add_class_model(self) -> None:
        """Inside a model: the class shares, and the classes observed."""
        counts = self._arrays["class_counts"]
        if len(counts) < 2:
            raise ValueError("A model needs at least two classes, and the data have one class.")
        share = pm.Dirichlet("share", np.full(len(counts), self.concentration), dims="class")
        pm.Categorical("label", share, observed=np.repeat(np.arange(len(counts)), counts))

    def _describe_classes(self) -> str:
        counts = zip(self._class_names, self._arrays["class_counts"])
        return "Classes: " + listing((f"{name} ({plural(n, 'row')})" for name, n in counts), 20)
