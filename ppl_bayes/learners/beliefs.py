"""What a classifier has learned, behind one interface: an exact posterior, or draws from it."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol, cast

import numpy as np
import xarray as xr

from ppl_bayes.base.arrays import Array, Floats, Probabilities
from ppl_bayes.base.ties import ROUNDING, sampling_margin
from ppl_bayes.learners.columns import Cells, Column

# The solvers add up to 10^10 terms, whose rounding errors grow as the root of that.
_SUM_ERROR = 5e-11
_VALUES_AT_ONCE = 2**22


class Fitted(Protocol):
    """What a belief may read of its learner."""

    columns_: list[Column]
    classes_: Array
    n_jobs: int
    progressbar: bool
    _arrays: dict[str, Array]

    @property
    def draws_(self) -> xr.DataTree: ...

    def _drawn(self, name: str) -> Array: ...


def rounding_margin(contrast: Floats) -> Floats:
    return (ROUNDING + _SUM_ERROR) * np.abs(contrast).sum(axis=1)


class Belief[Fit: Fitted](ABC):
    """``rule`` is "optimal", "map" or "ml" throughout."""

    def __init__(self, fit: Fit) -> None:
        self._fit = weakref.ref(fit)  # a cycle would keep gigabytes of trees from being freed

    @property
    def fit(self) -> Fit:
        return cast(Fit, self._fit())

    @abstractmethod
    def probabilities(self, cells: Cells, rule: str) -> Probabilities:
        """P(class | x) as ``(rows, classes)``, averaged over the hypotheses that the rule weighs."""

    def log_probabilities(self, cells: Cells, rule: str) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities(cells, rule))

    def rivals(self, cells: Cells, rule: str) -> list[Probabilities]:
        """The same under single hypotheses that tie for MAP or ML, if they can disagree."""
        return []

    def margin(self, cells: Cells, rule: str, contrast: Floats) -> Floats:
        """How near zero ``(probabilities * contrast).sum(axis=1)`` may be by error alone."""
        return rounding_margin(contrast)


class Sampled[Fit: Fitted](Belief[Fit]):
    """The optimal rule is a mean over MCMC draws, so its ties allow for their Monte Carlo error."""

    @abstractmethod
    def by_draw(self, cells: Cells) -> Floats:
        """``(draws, rows, classes)``, whose mean over the draws is P(class | x)."""

    @abstractmethod
    def of_best(self, cells: Cells, rule: str) -> Probabilities:
        """``probabilities`` under the MAP or ML rule."""

    def probabilities(self, cells: Cells, rule: str) -> Probabilities:
        if rule != "optimal":
            return self.of_best(cells, rule)
        return np.vstack([self.by_draw(part).mean(axis=0) for _, part in self._parts(cells)])

    def margin(self, cells: Cells, rule: str, contrast: Floats) -> Floats:
        margins = super().margin(cells, rule, contrast)
        for rows, part in self._parts(cells) if rule == "optimal" else ():
            series = np.einsum("drc,rc->rd", self.by_draw(part), contrast[rows])
            margins[rows] += sampling_margin(series.reshape(len(series), *self._layout))
        return margins

    @property
    def _layout(self) -> tuple[int, int]:
        sizes = self.fit.draws_["posterior"].sizes
        return sizes["chain"], sizes["draw"]

    def _parts(self, cells: Cells) -> Iterator[tuple[slice, Cells]]:
        return in_parts(cells, math.prod(self._layout) * len(self.fit.classes_))


def in_parts(cells: Cells, values_per_row: int) -> Iterator[tuple[slice, Cells]]:
    """A few rows at a time, which bounds the memory."""
    step = max(1, _VALUES_AT_ONCE // values_per_row)
    for start in range(0, len(cells[0]), step):
        rows = slice(start, start + step)
        yield rows, [column[rows] for column in cells]


def equal_tailed(by_draw: Floats, prob: float) -> Floats:
    """From ``(draws, ...)`` to ``(..., 2)``."""
    return np.moveaxis(np.quantile(by_draw, [(1 - prob) / 2, (1 + prob) / 2], axis=0), 0, -1)
