"""The lectures' full class-conditional tables, of which only the cells with data are stored."""

import math

import numpy as np
import pymc as pm
from scipy import stats

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text, listing
from ppl_bayes.learners.columns import MISSING
from ppl_bayes.learners.counting.counter import Counter, estimate, log_evidence
from ppl_bayes.learners.rows import distinct_rows, sum_by_row

_MAX_MODEL_CELLS = 2000


class JointBayesClassifier(Counter):
    """One table entry for each class and each combination of the attributes' values.

    A value that is missing at prediction is summed out. Where a column is missing in training,
    "missing" becomes one of its values: summing it out there has no closed form.

    The parameters are those of :class:`NaiveBayesClassifier`, but every column is categorical.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]] * 3, [0, 1, 1, 0] * 3
    >>> JointBayesClassifier().fit(X, y).predict_proba([[0, 1]]).round(3)
    array([[0.2, 0.8]])
    """

    _numbers = "none"

    @property
    def _has_missing(self) -> Array:
        return (self._arrays["cells"] == MISSING).any(axis=0)

    @property
    def _sizes(self) -> list[int]:
        return [column.size + int(extra) for column, extra in zip(self.columns_, self._has_missing)]

    def _add(self, cells: list[Array], classes: Array) -> float:
        arrays, rows = self._arrays, np.column_stack(cells)
        counts = classes[:, None] == np.arange(len(self.classes_))
        if "cells" in arrays:
            rows, counts = np.vstack([arrays["cells"], rows]), np.vstack([arrays["counts"], counts])
        arrays["cells"], counts, _ = sum_by_row(rows, counts)
        arrays["counts"] = counts = counts.astype(np.int64)
        if (size := math.prod(self._sizes)) > 1e250:
            raise IntractableModelError(
                f"The columns' values make {count_text(size)} combinations, above the limit of 10^250. "
                "Use fewer columns, or naive Bayes."
            )
        return log_evidence(counts, counts.sum(axis=0), float(size), self.concentration)

    def _matches(self, cells: list[Array]) -> tuple[Array, Array]:
        """For each row, the class counts of the cells that it may be, and how many cells those are."""
        rows, known, counts = np.column_stack(cells), self._arrays["cells"], self._arrays["counts"]
        patterns, pattern_of = distinct_rows(1 * ((rows == MISSING) & ~self._has_missing))
        found, covered = np.empty((len(rows), counts.shape[1])), np.empty((len(rows), 1))
        for number, unknown in enumerate(patterns.astype(bool)):
            mine = pattern_of == number
            together = np.vstack([known, rows[mine]])[:, ~unknown]
            _, sums, group = sum_by_row(together, np.pad(counts, ((0, mine.sum()), (0, 0))))
            found[mine], covered[mine] = (
                sums[group[len(known) :]],
                np.prod(self._sizes, where=unknown, dtype=float),
            )
        return found, covered

    def _log_likelihoods(self, cells: list[Array], rule: str) -> Array:
        found, covered = self._matches(cells)
        size = float(math.prod(self._sizes))
        return np.log(
            covered
            * estimate(
                found / covered, self._arrays["class_counts"], size, self.concentration, rule
            )
        )

    def _drawn_log_likelihoods(self, cells: list[Array], count: int, *, from_mcmc: bool) -> Array:
        if from_mcmc:
            grid = np.indices(self._sizes).reshape(len(self._sizes), -1)
            fits = np.ones((len(cells[0]), grid.shape[1]), bool)
            for values, axis, size, extra in zip(cells, grid, self._sizes, self._has_missing):
                fits &= (values[:, None] % size == axis) | ((values[:, None] == MISSING) & ~extra)
            return np.log(self._drawn("table") @ fits.T).swapaxes(1, 2)
        found, covered = self._matches(cells)
        inside = found + covered * self.concentration
        outside = (
            self._arrays["class_counts"]
            + float(math.prod(self._sizes)) * self.concentration
            - inside
        )
        levels = self._seeded(1).random((count, 1, found.shape[1]))
        # The mass of a set of cells is Beta, and in a vast table that is a scaled Gamma.
        vast = outside > 1e9
        shares = stats.beta.ppf(levels, inside, np.clip(outside, 1e-12, 1e9))
        return np.log(shares) - np.where(vast, np.log(np.maximum(outside, 1) / 1e9), 0)

    def _build_model(self) -> pm.Model:
        sizes, counts = self._sizes, self._arrays["counts"]
        if not 1 < (size := math.prod(sizes)) <= _MAX_MODEL_CELLS:
            raise IntractableModelError(
                f"The PyMC model would list {count_text(size)} cell(s) for each class, and can list 2 to "
                f"{_MAX_MODEL_CELLS:,}. The exact fit needs no model; or use fewer columns."
            )
        flat = np.ravel_multi_index(tuple(self._arrays["cells"].T), sizes, mode="wrap")
        cell, classes = np.repeat(np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1)
        names = [
            " ".join([*c.labels, "?"][i] for c, i in zip(self.columns_, place))
            for place in np.ndindex(*sizes)
        ]
        with pm.Model(coords={"class": self._class_names, "cell": names}, model=None) as model:
            self._add_class_model()
            table = pm.Dirichlet("table", np.full(size, self.concentration), dims=("class", "cell"))
            pm.Categorical("seen", table[classes], observed=flat[cell])
        return model

    def _describe(self) -> list[str]:
        size, filled = math.prod(self._sizes), len(self._arrays["cells"])
        lines = [
            self._describe_classes(),
            f"Each class's table has {count_text(size)} cells, and {filled:,} cells have data.",
        ]
        if 2 * filled < size:
            lines.append(
                "A row in an empty cell gets little more than the prior. Naive Bayes needs far fewer rows."
            )
        if names := [
            column.name for column, extra in zip(self.columns_, self._has_missing) if extra
        ]:
            lines.append(f"Missing is a value of its own in {listing(names)}.")
        return lines
