"""Factorises the block's precision in a batch of lanes, by sparse or dense algebra, whichever is quicker.

    H = sum over couples c of  w_c b_first(c) b_second(c)' + sum over large Normals of  B' Sigma^-1 B

Here b_f is the gradient of feature f. A few long features, such as a sum that is held near zero, would
fill H in. They are left out of the sparse factor, and added by Woodbury's identity.

Stellato and others (2020), "OSQP", for the sparse LDL' factorisation.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import qdldl
from scipy import linalg, sparse

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Points
from ppl_bayes.collapse.block.terms import BlockTerms
from ppl_bayes.collapse.parts.fill import Fill
from ppl_bayes.collapse.parts.part import adder

if TYPE_CHECKING:
    from ppl_bayes.collapse.parts.schur import Cholesky

_LONG, _MOST_LONG = 200, 8  # entries of a feature; such features
_MAX_PAIRS = 2**24
_DENSE_FLOPS = 25  # that BLAS does in the time of one node
_CALL, _HOPELESS = (
    150_000,
    10**9,
)  # nodes: of one lane's calls to libraries; of a factor not worth trying
_LARGE = 64  # the order from which a lane that is solved a few times is not worth inverting
_RIDGE = 1e-13  # as a share of the diagonal, which keeps a pivot from vanishing


@dataclass(frozen=True)
class Factor:
    """Of H in each lane. One lane serves any number of columns. ``log_det`` is NaN where it failed.

    ``noise`` gives draws from Normal(0, H), which ``solve`` turns into draws from Normal(0, H^-1).
    """

    solve: Callable[[Points], Points]
    noise: Callable[[np.random.Generator, int], Points]
    log_det: LogValues


class DenseAlgebra:
    def __init__(self, terms: BlockTerms) -> None:
        features, self._terms, size = terms.features, terms, len(terms.inner)
        entries, self._shape = features.matrix.tocoo(), (features.matrix.shape[0], size + 1)
        places = np.ravel_multi_index((entries.row, features.columns[entries.col]), self._shape)
        self._places, which = np.unique(places, return_inverse=True)
        self._to_places = sparse.csr_array((entries.data, (which, entries.col)))
        self._to_firsts = adder(terms.couples[0], self._shape[0])
        self.cost = (self._shape[0] + size) * size * (1 + 2 * size // _DENSE_FLOPS)
        self.solve_cost = size**2 // 4

    def factor(self, coefficients: Floats, weights: Floats, precisions: list[Floats]) -> Factor:
        terms, values = self._terms, self._to_places @ coefficients[: self._to_places.shape[1]]
        slopes, weights, matrices = np.zeros(self._shape), terms.to_couples @ weights, []
        for lane in range(weights.shape[1]):
            slopes.flat[self._places] = values[:, lane]
            bent = self._to_firsts @ (weights[:, lane, None] * slopes[terms.couples[1]])
            for (residuals, _), precision in zip(terms.normals, precisions):
                for own in residuals:
                    np.add.at(bent, own, precision[lane] @ slopes[own])
            matrices.append((slopes.T @ bent)[:-1, :-1])
        return dense_factor(np.array(matrices))


def inverted(matrices: Floats) -> tuple[Floats, Floats, LogValues]:
    """From their lower triangles: Cholesky factors, inverses, and log determinants, or else NaN."""
    (roots, inverses), log_dets = np.zeros((2, *matrices.shape)), np.full(len(matrices), np.nan)
    for lane, matrix in enumerate(matrices):
        root, failure = linalg.lapack.dpotrf(matrix, lower=True)
        if not failure and np.isfinite(root.diagonal()).all():
            lower = linalg.lapack.dpotri(root, lower=True)[0]
            roots[lane], inverses[lane] = root, lower + lower.T
            np.fill_diagonal(inverses[lane], lower.diagonal())
            log_dets[lane] = 2 * np.log(root.diagonal()).sum()
    return roots, inverses, log_dets


def dense_factor(matrices: Floats) -> Factor:
    if len(matrices) > 1 and matrices.shape[1] >= _LARGE:
        return _without_inverse(matrices)
    roots, inverses, log_dets = inverted(matrices)
    return Factor(
        lambda x: times(inverses, x),
        lambda rng, count: times(roots, rng.standard_normal((roots.shape[1], count))),
        log_dets,
    )


def _without_inverse(matrices: Floats) -> Factor:
    roots, failures = zip(*(linalg.lapack.dpotrf(each, lower=True) for each in matrices))
    log_dets = np.where(failures, np.nan, [2 * np.log(root.diagonal()).sum() for root in roots])

    def solve(x: Points) -> Points:
        found = [linalg.lapack.dpotrs(*pair, lower=True)[0] for pair in zip(roots, x.T)]
        return np.where(np.isfinite(log_dets), np.column_stack(found), 0)

    def noise(rng: np.random.Generator, count: int) -> Points:
        return np.column_stack([root @ rng.standard_normal(len(root)) for root in roots])

    return Factor(solve, noise, np.where(np.isfinite(log_dets), log_dets, np.nan))


def times(matrices: Floats, x: Points) -> Points:
    """Each lane's matrix times its column; or the only one times all."""
    return matrices[0] @ x if len(matrices) == 1 else (matrices @ x.T[..., None])[..., 0].T


class SparseAlgebra:
    """A batch is one matrix with a block for each lane. A thread may use only its latest factor."""

    def __init__(self, terms: BlockTerms, is_long: Indices) -> None:
        self._features, size = terms.features, len(terms.inner)
        matrix, columns = _varying_part(terms), terms.features.columns
        first, second = terms.couples
        self._long, self._local = np.flatnonzero(is_long), threading.local()
        self._to_long = adder(np.searchsorted(self._long, first[is_long[first]]), len(self._long))
        self._to_long = self._to_long @ terms.to_couples[np.flatnonzero(is_long[first])]
        couples = np.flatnonzero(~is_long[first])
        # Every pair of an entry of the first feature and one of the second.
        widths = np.diff(matrix.indptr)
        counts = widths[first[couples]] * widths[second[couples]]
        couples = np.repeat(couples, counts)
        ranks = np.divmod(
            np.arange(len(couples)) - np.repeat(np.cumsum(counts) - counts, counts),
            widths[second[couples]],
        )
        a, b = matrix.indptr[first[couples]] + ranks[0], matrix.indptr[second[couples]] + ranks[1]
        is_upper = columns[matrix.indices[a]] <= columns[matrix.indices[b]]
        couples, a, b = couples[is_upper], a[is_upper], b[is_upper]
        pairs, which = np.unique(
            matrix.indices[a].astype(int) << 32 | matrix.indices[b], return_inverse=True
        )
        self._left, self._right = pairs >> 32, pairs & 0xFFFFFFFF
        self._to_pairs = sparse.csr_array(
            (matrix.data[a] * matrix.data[b], (which, couples)), (len(pairs), len(first))
        )
        self._to_pairs = self._to_pairs @ terms.to_couples  # adds up, once, the rows of one weight
        keys = np.append(
            columns[self._right] * size + columns[self._left], np.arange(size) * (size + 1)
        )
        keys, entry = np.unique(keys, return_inverse=True)
        self._to_entries, self._diagonal = (
            adder(entry[: len(pairs)], len(keys)),
            entry[len(pairs) :],
        )
        self._identity = np.isin(np.arange(len(keys)), self._diagonal) * 1.0
        self._pattern = sparse.csc_array((self._identity + 1e-9, (keys % size, keys // size)))
        ends = keys % size, keys // size
        fill, self._keys, self._schur = Fill(*ends, size), keys, None
        # The cost of a factor and of a solve, by each way. Crossed effects fill the factor in.
        ways = {
            "dense": (size**3 // _DENSE_FLOPS + 4 * size**2, size**2 // 4),
            "schur": (fill.schur_cost + 3 * _CALL, len(keys) + fill.n_tail**2 // 2 + _CALL),
            "sparse": (fill.core**3 // 9, fill.core**2),
        }
        if ways["sparse"][0] < min(10 * ways["schur"][0], _HOPELESS):
            lengths = np.diff(qdldl.Solver(self._pattern, upper=True).factors()[0].indptr) * 1.0
            solve_cost = int(lengths.sum()) + 4 * size
            ways["sparse"] = int(lengths @ lengths) // 3 + 10 * solve_cost, solve_cost
        self._way = min(ways, key=lambda x: ways[x][0] + 4 * ways[x][1])
        if self._way == "schur":
            from ppl_bayes.collapse.parts.schur import Schur  # numba is slow to import

            self._schur = Schur(fill, *ends)
        cost, self.solve_cost = ways[self._way]
        self.cost = cost + self._to_pairs.nnz // 2 + 2 * len(pairs)

    def _solver(self, entries: Floats) -> qdldl.Solver:
        solvers, n_lanes = vars(self._local), entries.shape[1]
        if (key := str(n_lanes)) not in solvers:
            matrix = sparse.csc_matrix(sparse.block_diag([self._pattern] * n_lanes, "csc"))
            matrix.sort_indices()
            solvers[key] = matrix, qdldl.Solver(matrix, upper=True)
        matrix, solver = solvers[key]
        matrix.data[:] = entries.T.ravel()
        solver.update(matrix, upper=True)
        return solver

    def factor(self, coefficients: Floats, weights: Floats, precisions: list[Floats]) -> Factor:
        products = (self._to_pairs @ weights) * coefficients[self._left] * coefficients[self._right]
        entries, size, n_lanes = self._to_entries @ products, len(self._diagonal), weights.shape[1]
        entries[self._diagonal] *= 1 + _RIDGE
        if self._schur:
            found = _by_lane([self._schur.factor(each) for each in entries.T])
        elif self._way == "sparse":
            found = self._sparse_factor(entries)
        else:
            matrices = np.zeros((n_lanes, size**2))
            matrices[:, self._keys] = entries.T
            found = dense_factor(matrices.reshape(-1, size, size))
        roots = np.sqrt(self._to_long @ weights)
        for feature, root in zip(self._long, roots):
            unit = np.zeros((self._features.matrix.shape[0], n_lanes))
            unit[feature] = root
            found = _plus_square(found, self._features.pulled_back(coefficients, unit))
        return found

    def _sparse_factor(self, entries: Floats) -> Factor:
        size, n_lanes = len(self._diagonal), entries.shape[1]
        is_valid = np.isfinite(entries).all(axis=0) & (entries[self._diagonal] > 0).all(axis=0)
        solver = self._solver(np.where(is_valid, entries, self._identity[:, None]))
        lower, pivots, order = solver.factors()
        log_det = np.where(is_valid, np.bincount(order // size, np.log(pivots)), np.nan)

        def solve(x: Points) -> Points:
            runs = np.nan_to_num(x.T).reshape(-1, size * n_lanes)
            return np.array([solver.solve(each) for each in runs]).reshape(-1, size).T

        def noise(rng: np.random.Generator, count: int) -> Points:
            scaled = np.sqrt(np.abs(pivots))[:, None] * rng.standard_normal(
                (len(pivots), count // n_lanes)
            )
            found = np.empty(scaled.shape)
            found[order] = scaled + lower @ scaled
            return found.T.reshape(-1, size).T

        return Factor(solve, noise, log_det)


def _by_lane(roots: "list[Cholesky]") -> Factor:
    def each(work: "Callable[[Cholesky, Points], Points]", x: Points) -> Points:
        return np.hstack([work(*pair) for pair in zip(roots, np.hsplit(x, len(roots)))])

    def noise(rng: np.random.Generator, count: int) -> Points:
        return each(lambda r, x: r.coloured(x), rng.standard_normal((len(roots[0].pivots), count)))

    log_det = np.array([2 * np.log(root.pivots).sum() for root in roots])
    return Factor(partial(each, lambda r, x: r.backward(r.forward(x))), noise, log_det)


def _plus_square(factor: Factor, column: Points) -> Factor:
    """Of H + column column'."""
    solved = factor.solve(column)
    gain = 1 + (column * solved).sum(axis=0)
    return Factor(
        lambda x: factor.solve(x) - solved * ((solved * x).sum(axis=0) / gain),
        lambda rng, count: factor.noise(rng, count) + column * rng.standard_normal(count),
        factor.log_det + np.log(gain),
    )


def _varying_part(terms: BlockTerms) -> sparse.csr_array:
    """The features' matrix without their offsets."""
    matrix = sparse.csr_array(terms.features.matrix * (terms.features.columns < len(terms.inner)))
    matrix.eliminate_zeros()
    return matrix


def algebra_for(terms: BlockTerms) -> DenseAlgebra | SparseAlgebra:
    dense, (first, second) = DenseAlgebra(terms), terms.couples
    widths = np.diff(_varying_part(terms).indptr).astype(int)
    is_long = widths > _LONG
    is_long[first[first != second]] = False  # only a square can be added afterwards
    is_long &= is_long.sum() <= _MOST_LONG
    n_pairs = (widths[first] * widths[second])[~is_long[first]].sum()
    if terms.normals or n_pairs > min(_MAX_PAIRS, 4 * dense.cost):
        return dense
    found = SparseAlgebra(terms, is_long)
    # With no outer variable, one factor serves every draw.
    costs = [
        x.solve_cost // (1 if x is found else 8) if not len(terms.outer) else x.cost
        for x in (dense, found)
    ]
    return dense if costs[0] < costs[1] else found
