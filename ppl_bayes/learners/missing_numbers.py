"""What a row's known predictors say of its missing ones.

The standardised predictors are taken as jointly Normal with precision P, and as missing at random.
Then the missing part m of a row, given its known part k, is

    x_m | x_k ~ Normal(-P_mm^-1 P_mk x_k, P_mm^-1).

The law is fitted to all rows by EM, together with the target, on which the gaps may then depend too:
Dempster, Laird and Rubin (1977); Little and Rubin (2019),
"Statistical Analysis with Missing Data", chapter 11.
"""

from collections.abc import Iterator

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask

_MAX_STEPS, _SETTLED = 100, 1e-5  # of EM; the largest change of a filled value, in SDs
_VALUES_AT_ONCE = 2**22


def covariance_of(centred: Floats, groups: Indices, extra: Floats | float = 0.0) -> Floats:
    """Shrunk towards independence by p^2 / n rows, at most p, so that few rows are not overfitted.

    The predictors of a group, which are one column's contrasts, are shrunk towards one variance. It is
    also widened by the error of the fitted regressions, which a new row's gaps inherit.
    """
    (count, width), squares = centred.shape, centred.T @ centred + extra
    usual = (np.bincount(groups, np.diag(squares)) / np.maximum(np.bincount(groups), 1))[
        groups
    ] / count
    weight = width * min(width / count, 1)
    shrunk = (squares + weight * np.diag(np.where(usual > 1e-12, usual, 1))) / (count + weight)
    return shrunk * _widening(centred)


def _widening(rows: Floats) -> float:
    return min(1 + rows.shape[1] / len(rows), 2)


def _conditionals(precision: Floats, gaps: Mask) -> Iterator[tuple[Indices, Indices, Floats]]:
    """For rows with equally many gaps: the rows, their gaps' places, and those gaps' covariance."""
    counts = gaps.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        all_rows = np.flatnonzero(counts == count)
        n_parts = min(len(all_rows), 1 + len(all_rows) * count * gaps.shape[1] // _VALUES_AT_ONCE)
        for rows in np.array_split(all_rows, n_parts):
            places = gaps[rows].nonzero()[1].reshape(len(rows), count)
            yield rows, places, np.linalg.inv(precision[places[:, :, None], places[:, None, :]])


class MissingNumbers:
    """Of rows whose predictors have mean zero and this covariance, with NaN at the gaps."""

    def __init__(self, rows: Floats, covariance: Floats) -> None:
        self.gaps, self._precision = np.isnan(rows), np.linalg.inv(covariance)
        self.expected = np.where(self.gaps, 0, rows)
        self.total_covariance = np.zeros(covariance.shape)  # of the gaps, summed over the rows
        for some, places, spread in _conditionals(self._precision, self.gaps):
            pull = np.take_along_axis(self.expected[some] @ self._precision, places, axis=1)
            self.expected[some[:, None], places] = -np.einsum("rij,rj->ri", spread, pull)
            np.add.at(self.total_covariance, (places[:, :, None], places[:, None, :]), spread)

    def variance(self, weights: Floats, root: Floats | None = None) -> Floats:
        """What the gaps add to each row's Var[w . x], where w has this mean and covariance root root'."""
        second = np.outer(weights, weights) + (0 if root is None else root @ root.T)
        found = np.zeros(len(self.gaps))
        for some, places, spread in _conditionals(self._precision, self.gaps):
            found[some] = (second[places[:, :, None], places[:, None, :]] * spread).sum(axis=(1, 2))
        return found

    def covariance_with(self, weights: Floats) -> Floats:
        """Cov[x, w . x] in each row."""
        found = np.zeros(self.gaps.shape)
        for some, places, spread in _conditionals(self._precision, self.gaps):
            found[some[:, None], places] = np.einsum("rij,rj->ri", spread, weights[places])
        return found

    def completed(self, normals: Floats) -> Floats:
        """``(completions, rows, predictors)``, from standard ``(completions, predictors)`` noise."""
        found = np.repeat(self.expected[None], len(normals), axis=0)
        for some, places, spread in _conditionals(self._precision, self.gaps):
            noise = normals[:, : places.shape[1]]
            steps = np.einsum("rij,cj->cri", np.linalg.cholesky(spread), noise)
            found[:, some[:, None], places] += steps
        return found


def fit_law(rows: Floats, groups: Indices) -> tuple[Floats, Floats]:
    """The mean and covariance of roughly standardised rows with gaps."""
    filled, extra = np.nan_to_num(rows), 0.0 * np.eye(rows.shape[1])
    for _ in range(_MAX_STEPS):
        mean = filled.mean(axis=0)
        covariance = covariance_of(filled - mean, groups, extra)
        missing = MissingNumbers(rows - mean, covariance)
        change = np.abs(missing.expected + mean - filled).max()
        filled, extra = missing.expected + mean, missing.total_covariance / _widening(rows)
        if change < _SETTLED:
            break
    return mean, covariance
