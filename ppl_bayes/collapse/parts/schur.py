"""Cholesky's factorisation of a sparse matrix that fills in, as that of crossed effects does.

The *head* is a set of variables of which no two are neighbours, such as the levels of the largest
factor. What it leaves of the *tail* is dense, and goes to LAPACK:

    H = [D C; C' E] = R'R,     R = [sqrt(D) W; 0 U],     W = C / sqrt(D),     U'U = E - W'W

Bates and others (2015), "Fitting linear mixed-effects models using lme4", section 3.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from ppl_bayes.base.arrays import Floats, Indices, Points
from ppl_bayes.base.compiling import entry_point
from ppl_bayes.collapse.parts.fill import Fill

_VALUES = 2**21  # held at once


@entry_point
def _subtract_squares(upper: Floats, starts: Indices, columns: Indices, values: Floats) -> None:
    for row in range(len(starts) - 1):
        for k in range(starts[row], starts[row + 1]):
            target, value = upper[columns[k]], values[k]
            for other in range(k, starts[row + 1]):
                target[columns[other]] -= value * values[other]


@dataclass(frozen=True)
class Cholesky:
    """R, with its rows and columns in the variables' own order. ``pivots`` are NaN if it failed."""

    head: Indices
    tail: Indices
    pivots: Floats
    border: sparse.csr_array  # W
    lower: Floats  # U'

    def forward(self, x: Points) -> Points:
        """R'^-1 x."""
        found = x / self.pivots[:, None]
        rest = x[self.tail] - self.border.T @ found[self.head]
        found[self.tail] = linalg.solve_triangular(self.lower, rest, lower=True, check_finite=False)
        return found

    def backward(self, x: Points) -> Points:
        """R^-1 x."""
        found = np.empty(x.shape)
        found[self.tail] = linalg.solve_triangular(self.lower.T, x[self.tail], check_finite=False)
        found[self.head] = x[self.head] - self.border @ found[self.tail]
        found[self.head] /= self.pivots[self.head, None]
        return found

    def coloured(self, x: Points) -> Points:
        """R' x."""
        found = x * self.pivots[:, None]
        found[self.tail] = self.border.T @ x[self.head] + self.lower @ x[self.tail]
        return found

    def variances(self, sums: sparse.csr_array) -> Floats:
        """c H^-1 c' for each row c."""
        own = sums[:, self.head] / self.pivots[self.head]
        rest = sparse.csr_array(sums[:, self.tail] - own @ self.border)
        found, step = (own**2).sum(axis=1), 1 + _VALUES // len(self.tail)
        for start in range(0, len(found), step):
            some = rest[start : start + step].toarray().T
            some = linalg.solve_triangular(self.lower, some, lower=True, check_finite=False)
            found[start : start + step] += np.einsum("ij,ij->j", some, some)
        return found


class Schur:
    """For the matrices with one entry at each of these distinct places, in either triangle."""

    def __init__(self, fill: Fill, rows: Indices, columns: Indices) -> None:
        is_head = fill.is_head
        self._head, self._tail = np.flatnonzero(is_head), np.flatnonzero(~is_head)
        rank = np.where(is_head, np.cumsum(is_head), np.cumsum(~is_head)) - 1
        a, b, n_heads = rank[rows], rank[columns], is_head[rows] * 1 + is_head[columns]
        self._diagonal = np.flatnonzero(n_heads == 2)[np.argsort(a[n_heads == 2])]
        self._inside = np.flatnonzero(n_heads == 0)
        self._places = (np.minimum(a, b) * len(self._tail) + np.maximum(a, b))[self._inside]
        across, (a, b) = np.flatnonzero(n_heads == 1), np.where(is_head[rows], [a, b], [b, a])
        self._across = across = across[np.lexsort((b[across], a[across]))]
        self._rows, self._columns = a[across], b[across]
        self._starts = np.searchsorted(self._rows, np.arange(len(self._head) + 1))

    @np.errstate(all="ignore")
    def factor(self, entries: Floats) -> Cholesky:
        head, tail = self._head, self._tail
        pivots, upper = np.empty(len(head) + len(tail)), np.zeros((len(tail), len(tail)))
        pivots[head] = roots = np.sqrt(entries[self._diagonal])
        values = entries[self._across] / roots[self._rows]
        upper.flat[self._places] = entries[self._inside]
        _subtract_squares(upper, self._starts, self._columns, values)
        try:
            lower = np.linalg.cholesky(upper.T)  # unlike SciPy's, it lets other threads run
            pivots[tail] = lower.diagonal()
        except np.linalg.LinAlgError:
            lower, pivots[:] = np.eye(len(tail)), np.nan
        border = sparse.csr_array((values, self._columns, self._starts), (len(head), len(tail)))
        return Cholesky(head, tail, pivots, border, lower)
