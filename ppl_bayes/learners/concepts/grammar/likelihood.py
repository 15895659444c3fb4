"""The labels' likelihood under a truth table, as in ``noise.by_chances`` but one table at a time.

A table has a bit for each *point*: a class of instances that no test of the grammar tells apart. Points
are the training rows with their gaps filled in; and under strong sampling, all instances.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppl_bayes.base.arrays import Array, Floats, Indices, Mask
from ppl_bayes.base.compiling import allocating, compiled
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts.attributes import Attribute, completions
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.rows import distinct_rows, lowest_one, pack

_MAX_INSTANCES = 2**20


class Points(NamedTuple):
    passes: Mask  # (tests, points)
    rows: sparse.csr_array  # (rows, points): the chance that each row is each point
    shares: Floats  # of all instances, under strong sampling


def points_of(productions: Productions, cells: Cells, *, with_instances: bool = False) -> Points:
    distinct, which = cells, np.arange(len(cells[0]))
    if all(x.dtype.kind == "i" for x in cells):
        table, which = distinct_rows(np.column_stack(cells))
        distinct = list(table.T)
    filled, average = completions(productions.columns, distinct)
    passes = productions.passes(filled)
    if with_instances:
        passes = np.hstack([passes, productions.passes(_instances(productions.columns))])
    _, firsts, point = np.unique(pack(passes.T), axis=0, return_index=True, return_inverse=True)
    own, others = np.split(point.ravel(), [average.shape[0]])
    rows = sparse.csr_array(average.T @ sparse.eye_array(len(firsts), format="csr")[own])
    shares = np.bincount(others, minlength=len(firsts)) / max(len(others), 1)
    return Points(passes[:, firsts], rows[which], shares)


def _instances(columns: Sequence[Attribute]) -> Cells:
    if (count := math.prod(sizes := [column.size for column in columns])) > _MAX_INSTANCES:
        raise IntractableModelError(
            f"Strong sampling needs each concept's size among {count_text(count)} instances, above the "
            f'limit of {_MAX_INSTANCES:,}. Use fewer columns, or sampling="weak".'
        )
    return list(np.indices(sizes).reshape(len(sizes), -1))


class Labels(NamedTuple):
    """A row is *unsure* if it may be more than one point."""

    counts: (
        Floats  # (points, 3): the negative and the positive sure rows, and the share of instances
    )
    n_negative: int
    n_positive: int
    starts: Indices  # of each unsure row, in the next two
    points: Indices
    chances: Floats
    unsure_labels: Mask
    is_strong: bool
    rates: Floats  # of noise, to average over
    log_weights: Floats
    by_errors: (
        Floats  # (errors, 2): the log likelihood and the noise to expect, where errors decide them
    )


def labels_of(points: Points, labels: Mask, noise: float | None, *, is_strong: bool) -> Labels:
    """Of the first rows, as many as there are labels."""
    rows = points.rows[: len(labels)]
    is_sure = np.diff(rows.indptr) == 1
    sure, unsure = rows[is_sure], rows[~is_sure]
    counts = [
        np.bincount(sure.indices[labels[is_sure] == x], minlength=rows.shape[1]) for x in (0, 1)
    ]
    by_errors = np.column_stack(noises.by_errors(len(labels), noise))
    return Labels(
        np.column_stack([*counts, points.shares]),
        int(counts[0].sum()),
        int(counts[1].sum()),
        unsure.indptr.astype(int),
        unsure.indices.astype(int),
        unsure.data,
        labels[~is_sure],
        is_strong,
        *noises.nodes(len(labels), noise),
        by_errors if is_sure.all() and not is_strong else by_errors[:0],
    )


def steps_for(labels: Labels) -> int:
    """About what one table costs, in additions."""
    logarithms = 0 if len(labels.by_errors) else len(labels.rates) * (4 + len(labels.unsure_labels))
    return len(labels.counts) // 2 + len(labels.points) + 10 * logarithms


@compiled
def _times_log(count: float, chance: float) -> float:
    return count * np.log(chance) if count else 0.0


@compiled
def fit(table: Array, labels: Labels, right: Floats) -> tuple[float, float, int]:
    """The log likelihood, the noise to expect and the sure errors. ``right`` is room for the unsure rows."""
    wrongly_held, hits, share = 0.0, 0.0, 0.0
    for place, word in enumerate(table):
        while word:
            counts = labels.counts[64 * place + lowest_one(word)]
            wrongly_held, hits, share = (
                wrongly_held + counts[0],
                hits + counts[1],
                share + counts[2],
            )
            word &= word - np.uint64(1)
    errors = surely_wrong = int(wrongly_held + labels.n_positive - hits)
    if len(labels.by_errors):
        return labels.by_errors[errors, 0], labels.by_errors[errors, 1], errors
    for row, label in enumerate(labels.unsure_labels):
        right[row] = 0.0
        for k in range(labels.starts[row], labels.starts[row + 1]):
            point = labels.points[k]
            right[row] += labels.chances[k] * (
                (table[point // 64] >> np.uint64(point % 64)) % 2 == label
            )
        surely_wrong += right[row] == 0
    total, moment = -np.inf, -np.inf
    for rate, log in zip(labels.rates, labels.log_weights):
        gain = 1 - 2 * rate
        own_gain = gain if not labels.is_strong else (1 - rate) / share if share else 0.0
        log += _times_log(errors, rate) + _times_log(hits, rate + own_gain)
        log += _times_log(labels.n_negative - wrongly_held, 1 - rate)
        for row, label in enumerate(labels.unsure_labels):
            log += np.log(rate + (own_gain if label else gain) * right[row])
        total, moment = np.logaddexp(total, log), np.logaddexp(moment, log + np.log(rate))
    return total, np.exp(moment - total) if total > -np.inf else 0.0, surely_wrong


@allocating
def fits(tables: Array, labels: Labels) -> tuple[Floats, Floats, Indices]:
    """``fit`` for each of ``(tables, words)``."""
    logs, rates, errors = (
        np.empty(len(tables)),
        np.empty(len(tables)),
        np.empty(len(tables), np.int64),
    )
    right = np.empty(len(labels.unsure_labels))
    for i in range(len(tables)):
        logs[i], rates[i], errors[i] = fit(tables[i], labels, right)
    return logs, rates, errors
