"""What every classifier does alike: from a belief's probabilities to labels, losses and ties."""

import warnings
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.ties import least_loss
from ppl_bayes.base.words import listing
from ppl_bayes.collapse.discrete.solver import pick
from ppl_bayes.decisions.losses import loss_matrix
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.beliefs import Belief, rounding_margin
from ppl_bayes.learners.columns import (
    Cells,
    as_text,
)


class Classifier(ClassifierMixin, Learner):
    """Subclasses give an exact and a sampled belief; every prediction follows from the one in force."""

    classes_: Array
    _exact: ClassVar[type[Belief[Any]]]
    _sampled: ClassVar[type[Belief[Any]]]
    # Whether a declared class with no rows stays among `classes_` when two others have rows.
    _keeps_empty_classes = False

    @cached_property
    def _belief(self) -> Any:
        check_is_fitted(self)
        return (self._exact if self.inference_ == "exact" else self._sampled)(self)

    def _read_classes(self, y: Any, n_rows: int) -> Array:
        """Set ``classes_``, and return each row's position among them."""
        dtype = getattr(y, "dtype", None)
        declared = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else []
        codes, seen = pd.factorize(y := self._targets(y, n_rows))
        if len({isinstance(label, str) for label in seen}) > 1:
            raise ValueError(f"The target y mixes text and numbers: {listing(map(repr, seen))}.")
        # It warns that every one of the distinct values is distinct.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            check_classification_targets(seen)
        declared = declared if self._keeps_empty_classes or len(seen) < 2 else []
        self.classes_ = np.unique(np.concatenate([seen, np.asarray(declared, y.dtype)]))
        self._arrays["n_rows"] = np.array(n_rows)
        return np.searchsorted(self.classes_, seen)[codes]

    @property
    def _can_be_predicted(self) -> Array:
        """A class with no rows has only its prior, which is wide enough to win an outlier."""
        return self._arrays["has_rows"] > 0

    @property
    def _class_names(self) -> list[str]:
        return [as_text(each) for each in self.classes_.tolist()]

    @property
    def _averaging(self) -> str:
        """The Gibbs rule draws from the optimal rule's probabilities."""
        return "optimal" if self.rule == "gibbs" else self.rule

    def predict_proba(self, X: Any) -> Array:
        """The rule's P(class | x). The Gibbs rule's is the optimal rule's, from which it draws."""
        cells = self._cells(X)
        return self._belief.probabilities(cells, self._averaging)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of ``predict_proba``."""
        cells = self._cells(X)
        return self._belief.log_probabilities(cells, self._averaging)

    def predict(self, X: Any) -> Array:
        """The rule's label for each row; the first class where several are equally probable."""
        return self._labels(self.predict_proba(X), 1 - np.eye(len(self.classes_)))

    def decide(self, X: Any, *, loss: Any = None) -> pd.DataFrame:
        """A table of ``prediction``, ``p_<class>`` and ``tied``, under ``loss[true, predicted]``.

        As in ``ppl_bayes.predict``, a row is tied if another label is as good, to within rounding
        or Monte Carlo error, or if hypotheses that tie for MAP or ML give it different labels.
        """
        if loss is not None and self.rule == "gibbs":
            raise ValueError("The Gibbs rule draws its labels, so it cannot take a `loss`.")
        cells = self._cells(X)
        chances = self._belief.probabilities(cells, self._averaging)
        costs = loss_matrix(loss, self.classes_, self._class_names)
        columns = {f"p_{name}": column for name, column in zip(self._class_names, chances.T)}
        tied = self.rule != "gibbs" and self._tied(cells, chances, costs)
        return pd.DataFrame(
            {"prediction": self._labels(chances, costs), **columns, "tied": tied},
            X.index if isinstance(X, pd.DataFrame) else None,
        )

    def _labels(self, chances: Array, costs: Array) -> Array:
        if self.rule == "gibbs":
            # A fresh hypothesis for each row, and then its label, is one draw from the average.
            return self.classes_[pick(chances, self._rng())]
        return self.classes_[least_loss(chances, costs, rounding_margin).argmax(axis=1)]

    def _tied(self, cells: Cells, chances: Array, costs: Array) -> Array:
        good = least_loss(chances, costs, partial(self._belief.margin, cells, self.rule))
        for rival in self._belief.rivals(cells, self.rule):
            good |= least_loss(rival, costs, rounding_margin)
        return good.sum(axis=1) > 1
