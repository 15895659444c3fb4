"""What naive and joint Bayes share: class shares, learning in parts, and intervals."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import gammaln, softmax

from ppl_bayes.arrays import Array
from ppl_bayes.learners.base import Classifier
from ppl_bayes.learners.columns import encode
from ppl_bayes.runtime import listing, require_positive, require_probability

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


class Counter(Classifier):
    def __init__(
        self,
        *,
        concentration: float = 1.0,
        categories: Any = None,
        inference: str = "auto",
        rule: str = "optimal",
        random_state: Any = None,
        n_jobs: int = -1,
        progressbar: bool = True,
    ) -> None:
        self.concentration = concentration
        self.categories = categories
        self.inference = inference
        self.rule = rule
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progressbar = progressbar

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _add(self, cells: list[Array], classes: Array) -> float:
        """Add rows to the tables. Returns the log evidence of all attributes, given the classes."""

    @abstractmethod
    def _log_likelihoods(self, cells: list[Array], rule: str) -> Array:
        """log P(x | class), ``(rows, classes)``, by the exact posterior."""

    @abstractmethod
    def _drawn_log_likelihoods(self, cells: list[Array], count: int, *, from_mcmc: bool) -> Array:
        """The same under each of ``count`` parameter draws: ``(draws, rows, classes)``."""

    def _fit(self, cells: list[Array], y: Any) -> None:
        self._learn(cells, self._read_classes(y, len(cells[0])))

    def _learn(self, cells: list[Array], classes: Array) -> None:
        require_positive("concentration", self.concentration)
        evidence, arrays = self._add(cells, classes), self._arrays
        counts: Any = arrays.get("class_counts", 0) + np.bincount(
            classes, minlength=len(self.classes_)
        )
        evidence += log_evidence(counts, counts.sum(), len(counts), self.concentration)
        arrays.update(class_counts=counts, n_rows=counts.sum(), log_evidence=np.array(evidence))

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from more rows. Give all ``classes`` in the first call if that batch lacks some.

        The result equals one fit to all the rows, as long as the first batch shows which columns
        are numeric. An undeclared column takes on new values as they come.
        """
        if not self.__sklearn_is_fitted__():
            frame = self._start(X, y)
            self._read_classes(
                y if classes is None else classes, len(frame if classes is None else classes)
            )
        else:
            frame = self._frame(X, reset=False)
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

    def _probabilities(self, cells: list[Array], rule: str) -> Array:
        counts = self._arrays["class_counts"]
        if self.inference_ == "mcmc" and rule == "optimal":
            parts = [np.logaddexp.reduce(joint, axis=0) for joint in self._drawn_joints(cells)]
            return softmax(np.concatenate(parts), axis=1)
        with np.errstate(divide="ignore"):
            shares = np.log(estimate(counts, counts.sum(), len(counts), self.concentration, rule))
            joint = shares + self._log_likelihoods(cells, rule)
        # Plain frequencies can rule out every class, which leaves them all tied.
        joint[joint.max(axis=1) == -np.inf] = 0
        return softmax(joint, axis=1)

    def _drawn_joints(self, cells: list[Array]) -> Any:
        from_mcmc, counts = self.inference_ == "mcmc", self._arrays["class_counts"]
        if from_mcmc:
            shares = self._drawn("share")
        else:
            shares = self._seeded(0).dirichlet(counts + self.concentration, _INTERVAL_DRAWS)
        step = max(1, 2**22 // shares.size)
        for start in range(0, len(cells[0]), step):
            part = [column[start : start + step] for column in cells]
            with np.errstate(divide="ignore"):
                joint = np.log(shares)[:, None] + self._drawn_log_likelihoods(
                    part, len(shares), from_mcmc=from_mcmc
                )
            yield joint

    def _seeded(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([int(self._arrays["seed"]), stream])

    def predict_interval(self, X: Any, *, prob: float = 0.89) -> Array:
        """The equal-tailed posterior interval of P(class | x), ``(rows, classes, 2)``, from draws."""
        require_probability("prob", prob)
        levels = [(1 - prob) / 2, (1 + prob) / 2]
        joints = self._drawn_joints(self._cells(X))
        ends = [np.quantile(softmax(np.maximum(x, -1e300), axis=2), levels, axis=0) for x in joints]
        return np.moveaxis(np.concatenate(ends, axis=1), 0, -1)

    def _add_class_model(self) -> None:
        """Inside a model: the class shares, and the classes observed."""
        counts = self._arrays["class_counts"]
        if len(counts) < 2:
            raise ValueError("A model needs at least two classes, and the data have one class.")
        share = pm.Dirichlet("share", np.full(len(counts), self.concentration), dims="class")
        pm.Categorical("label", share, observed=np.repeat(np.arange(len(counts)), counts))

    def _describe_classes(self) -> str:
        counts = zip(self._class_names, self._arrays["class_counts"])
        return f"Classes: {listing((f'{name} ({n:,} rows)' for name, n in counts), 20)}"
