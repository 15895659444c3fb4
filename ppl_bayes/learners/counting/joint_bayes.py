"""The lectures' full class-conditional tables, of which only the cells with data are stored."""

import math
from functools import cached_property

import numpy as np
import pymc as pm
from scipy import stats

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text, listing
from ppl_bayes.learners.columns import MISSING, UNSEEN, Cells, as_text, middles, quantile_cuts
from ppl_bayes.learners.counting.counter import Counter, estimate, log_evidence
from ppl_bayes.learners.rows import distinct_rows, sum_by_row

_MAX_MODEL_CELLS = 2000
_FEW_NUMBERS = 10  # up to this many always get a cell each


class JointBayesClassifier(Counter):
    """One table entry for each class and each combination of the attributes' values.

    A value that is missing or new at prediction is summed out. Where a column is missing in training,
    "missing" becomes one of its values: summing it out there has no closed form.

    Over ten different numbers are put into bins of equal counts: n^(1 / (d + 2)) for n rows of d
    columns, as in a histogram. The parameters are those of :class:`NaiveBayesClassifier`.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]] * 3, [0, 1, 1, 0] * 3
    >>> JointBayesClassifier().fit(X, y).predict_proba([[0, 1]]).round(3)
    array([[0.2, 0.8]])
    """

    _derived = (*Counter._derived, "_table")

    def _binned(self, cells: Cells) -> Array:
        """``(rows, columns)`` of codes."""
        found = np.empty((len(cells[0]), len(cells)), int)
        for place, values in enumerate(cells):
            if self.columns_[place].values is None:
                gaps = self._arrays[f"gaps_{place}"]
                is_midway = np.isin(values, cuts := middles(gaps)) & ~np.isin(values, gaps)
                bins = np.where(is_midway, UNSEEN, np.searchsorted(cuts, values))
                values = np.where(np.isnan(values), MISSING, bins)
            found[:, place] = values
        return found

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """The cells that have data, and their class counts."""
        cells, counts, _ = sum_by_row(
            self._binned(list(self._arrays["cells"].T)), self._arrays["counts"]
        )
        return cells, counts.astype(np.int64)

    @property
    def _has_missing(self) -> Array:
        return (self._table[0] == MISSING).any(axis=0)

    def _labels_of(self, place: int) -> list[str]:
        if (column := self.columns_[place]).values is not None:
            return column.labels
        return [
            *(f"<={as_text(x)}" for x in middles(self._arrays[f"gaps_{place}"]).tolist()),
            "highest",
        ]

    @property
    def _sizes(self) -> list[int]:
        return [
            len(self._labels_of(place)) + int(extra)
            for place, extra in enumerate(self._has_missing)
        ]

    def _add(self, cells: Cells, classes: Array) -> float:
        arrays, rows = self._arrays, np.column_stack(cells)
        counts = classes[:, None] == np.arange(len(self.classes_))
        if "cells" in arrays:
            rows, counts = np.vstack([arrays["cells"], rows]), np.vstack([arrays["counts"], counts])
        arrays["cells"], arrays["counts"], _ = sum_by_row(rows, counts)
        repeats = arrays["counts"].sum(axis=1).astype(int)
        bins = max(2, round(repeats.sum() ** (1 / (len(cells) + 2))))
        for place, numbers in enumerate(arrays["cells"].T):
            if self.columns_[place].values is None:
                is_few = len(np.unique(numbers[~np.isnan(numbers)])) <= _FEW_NUMBERS
                arrays[f"gaps_{place}"] = quantile_cuts(
                    np.repeat(numbers, repeats), _FEW_NUMBERS if is_few else bins
                )
        counts = self._table[1]
        if (size := math.prod(self._sizes)) > 1e250:
            raise IntractableModelError(
                f"The columns' values make {count_text(size)} combinations, above the limit of 10^250. "
                "Use fewer columns, or naive Bayes."
            )
        return log_evidence(counts, counts.sum(axis=0), float(size), self.concentration)

    def _is_summed_out(self, rows: Array) -> Array:
        return (rows == UNSEEN) | (rows == MISSING) & ~self._has_missing

    def _matches(self, cells: list[Array]) -> tuple[Array, Array]:
        """For each row, the class counts of the cells that it may be, and how many cells those are."""
        rows, (known, counts) = self._binned(cells), self._table
        patterns, pattern_of = distinct_rows(1 * self._is_summed_out(rows))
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
            rows = self._binned(cells)
            for values, axis, size, lost in zip(
                rows.T, grid, self._sizes, self._is_summed_out(rows).T
            ):
                fits &= (values[:, None] % size == axis) | lost[:, None]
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
        sizes, (known, counts) = self._sizes, self._table
        if not 1 < (size := math.prod(sizes)) <= _MAX_MODEL_CELLS:
            raise IntractableModelError(
                f"The PyMC model would list {count_text(size)} cell(s) for each class, and can list 2 to "
                f"{_MAX_MODEL_CELLS:,}. The exact fit needs no model; or use fewer columns."
            )
        flat = np.ravel_multi_index(tuple(known.T), sizes, mode="wrap")
        cell, classes = np.repeat(np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1)
        names = [
            " ".join([*self._labels_of(column), "?"][i] for column, i in enumerate(place))
            for place in np.ndindex(*sizes)
        ]
        with pm.Model(coords={"class": self._class_names, "cell": names}, model=None) as model:
            self._add_class_model()
            table = pm.Dirichlet("table", np.full(size, self.concentration), dims=("class", "cell"))
            pm.Categorical("seen", table[classes], observed=flat[cell])
        return model

    def _describe(self) -> list[str]:
        size, filled = math.prod(self._sizes), len(self._table[0])
        lines = [
            self._describe_classes(),
            f"Each class's table has {count_text(size)} cells, and {filled:,} cells have data.",
        ]
        numeric = [(x.name, place) for place, x in enumerate(self.columns_) if x.values is None]
        if bins := listing(f"{name} ({len(self._labels_of(place))})" for name, place in numeric):
            lines.append(f"Bins: {bins}.")
        if 2 * filled < size:
            lines.append(
                "A row in an empty cell gets little more than the prior. Naive Bayes needs far fewer rows."
            )
        if names := [
            column.name for column, extra in zip(self.columns_, self._has_missing) if extra
        ]:
            lines.append(f"Missing is a value of its own in {listing(names)}.")
        return lines
