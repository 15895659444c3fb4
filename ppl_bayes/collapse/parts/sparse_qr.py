"""Sparse least squares by Givens rotations, for many lanes that share one pattern of zeros.

Minimises |A x + b| by rotating the rows of [A b], one at a time, into an upper triangular R. No
product A'A is formed, so rows whose weights differ by many orders of magnitude lose no accuracy,
as in the neck of a funnel. Row j of R is stored at ``starts[j]:starts[j + 1]``: its diagonal, the
later ``columns`` that it uses, and last its share of b, in column n.

George and Heath (1980), "Solution of sparse linear least squares problems using Givens rotations".
The variances are by Takahashi, Fagan and Chin (1973), as in Rue and Martino (2007), "Approximate
Bayesian inference for hierarchical Gaussian Markov random field models".
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices


class Pattern(NamedTuple):
    starts: Indices
    columns: Indices


class Entries(NamedTuple):
    """Row i of [A b] adds ``scales[k] * values[sources[k]]`` at ``columns[k]``, for k from ``starts[i]``."""

    starts: Indices
    columns: Indices
    sources: Indices
    scales: Floats
    first: Indices  # each row's first column
    owners: Indices  # the group to whose residual sum each row adds


def each_lane(count: int) -> Iterable[slice]:
    """NumPy takes all at once. In :mod:`compiled_qr` they go in turn, to the very same result."""
    return [slice(count)]


def factorise(
    pattern: Pattern, rows: Entries, values: Floats, n_groups: int
) -> tuple[Floats, Floats]:
    """R as ``(stored entries, lanes)``, and each group's least sum of squares."""
    n, lanes = len(pattern.starts) - 1, values.shape[1]
    upper, squares = np.zeros((pattern.starts[-1], lanes)), np.zeros((n_groups, lanes))
    work, cosine, sine = np.zeros((n + 1, lanes)), np.empty(lanes), np.empty(lanes)
    for row in range(len(rows.first)):
        for k in range(rows.starts[row], rows.starts[row + 1]):
            target, source, scale = work[rows.columns[k]], values[rows.sources[k]], rows.scales[k]
            for lane in each_lane(lanes):
                target[lane] += scale * source[lane]
        j = rows.first[row]
        while j < n:
            pivot, entry = upper[pattern.starts[j]], work[j]
            for lane in each_lane(lanes):
                length = np.sqrt(pivot[lane] ** 2 + entry[lane] ** 2)
                is_zero = 1.0 * (length == 0)  # and then nothing turns
                cosine[lane] = (pivot[lane] + is_zero) / (length + is_zero)
                sine[lane] = entry[lane] / (length + is_zero)
                pivot[lane], entry[lane] = length, 0.0
            following = n
            for k in range(pattern.starts[j] + 1, pattern.starts[j + 1]):
                stored, entry = upper[k], work[pattern.columns[k]]
                for lane in each_lane(lanes):
                    stored[lane], entry[lane] = (
                        cosine[lane] * stored[lane] + sine[lane] * entry[lane],
                        cosine[lane] * entry[lane] - sine[lane] * stored[lane],
                    )
                if following == n and entry.any():
                    following = pattern.columns[k]
            j = following
        total, entry = squares[rows.owners[row]], work[n]
        for lane in each_lane(lanes):
            total[lane] += entry[lane] ** 2
            entry[lane] = 0.0
    return upper, squares


def solve(pattern: Pattern, upper: Floats, noise: Floats) -> Floats:
    """x with R x + b = noise: the mean for zero noise, and a draw for standard Gaussian noise."""
    n, lanes = noise.shape
    x = np.ones((n + 1, lanes))
    for j in range(n - 1, -1, -1):
        x[j] = noise[j]
        for k in range(pattern.starts[j] + 1, pattern.starts[j + 1]):
            for lane in each_lane(lanes):
                x[j, lane] -= upper[k, lane] * x[pattern.columns[k], lane]
        for lane in each_lane(lanes):
            x[j, lane] /= upper[pattern.starts[j], lane]
    return x[:n]


def covariances(pattern: Pattern, upper: Floats) -> Floats:
    """The entries of the inverse of R'R that lie within the pattern of R, which need no others."""
    n, lanes = len(pattern.starts) - 1, upper.shape[1]
    starts, columns, inverse = pattern.starts, pattern.columns, np.zeros(upper.shape)
    for j in range(n - 1, -1, -1):
        diagonal, stop = starts[j], starts[j + 1] - 1
        for k in range(diagonal + 1, stop):
            at = starts[columns[k]]
            for m in range(k, stop):
                while columns[at] != columns[m]:
                    at += 1
                for lane in each_lane(lanes):
                    inverse[k, lane] -= upper[m, lane] * inverse[at, lane]
                    if m != k:
                        inverse[m, lane] -= upper[k, lane] * inverse[at, lane]
        for lane in each_lane(lanes):
            pivot = upper[diagonal, lane]
            total = 1 / pivot
            for k in range(diagonal + 1, stop):
                inverse[k, lane] /= pivot
                total -= upper[k, lane] * inverse[k, lane]
            inverse[diagonal, lane] = total / pivot
    return inverse


def variances_of_sums(
    pattern: Pattern, upper: Floats, starts: Indices, columns: Indices, slopes: Floats
) -> Floats:
    """|R'^-1 c|^2 for each sparse c, whose entries from ``starts[i]`` are at ``columns``."""
    n, lanes = len(pattern.starts) - 1, upper.shape[1]
    found, work, is_used = (
        np.zeros((len(starts) - 1, lanes)),
        np.zeros((n + 1, lanes)),
        np.zeros(n + 1, np.bool_),
    )
    for row in range(len(starts) - 1):
        for k in range(starts[row], starts[row + 1]):
            work[columns[k]] += slopes[k]
            is_used[columns[k]] = True
        for j in range(n):
            if not is_used[j]:
                continue
            for lane in each_lane(lanes):
                work[j, lane] /= upper[pattern.starts[j], lane]
                found[row, lane] += work[j, lane] ** 2
            for k in range(pattern.starts[j] + 1, pattern.starts[j + 1] - 1):
                is_used[pattern.columns[k]] = True
                for lane in each_lane(lanes):
                    work[pattern.columns[k], lane] -= upper[k, lane] * work[j, lane]
            work[j], is_used[j] = 0.0, False
    return found
