"""Scores every split of some nodes, and keeps those that a search may want. A node is its rows, as bits."""

import math
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.compiling import allocating
from ppl_bayes.learners.rows import count_ones, lowest_one

_MOST_LIKELY, _NEAR = 48, 7.0  # splits kept for their posterior; nats below the best
_MOST_LEVELS = 4  # of one category, that are kept as leads
MIDDLE = 2  # in place of 1, for a lead that divides the rows most evenly
_TIE = 1e-9
_ONE = np.uint64(1)


class Table(NamedTuple):
    values: Array  # (columns, rows)
    order: Array  # (columns, rows): the rows by value
    labels: Array
    is_ordered: Array
    marks: Array  # of each value: the prior mass of its column's thresholds below it
    log_one: Array  # (rows + 1, concentrations): rising factorials of one class's concentration
    log_every: Array  # and of their sum


@allocating
def _rows_of(bits: Array) -> Array:
    rows, count = np.empty(sum([count_ones(word) for word in bits]), np.int32), 0
    for place in range(len(bits)):
        word = bits[place]
        while word:
            rows[count], count = 64 * place + lowest_one(word), count + 1
            word &= word - _ONE
    return rows


@allocating
def passing(table: Table, nodes: Array, parents: Array, columns: Array, splits: Array) -> Array:
    """The rows of each parent that pass its split."""
    found = np.zeros((len(parents), nodes.shape[1]), np.uint64)
    for edge in range(len(parents)):
        values, is_ordered = table.values[columns[edge]], table.is_ordered[columns[edge]]
        for row in _rows_of(nodes[parents[edge]]):
            if values[row] == splits[edge] or (is_ordered and values[row] < splits[edge]):
                found[edge, row >> 6] |= _ONE << np.uint64(row & 63)
    return found


@allocating
def _sort(table: Table, column: int, bits: Array, rows: Array, keys: Array) -> None:
    """Fill in value * 2^16 + label for the node's rows, by value."""
    values = table.values[column]
    if 24 * len(rows) < len(values):
        for place in range(len(rows)):
            keys[place] = (np.int64(values[rows[place]]) << 16) + table.labels[rows[place]]
        keys[: len(rows)].sort()
        return
    count = 0
    for row in table.order[column]:
        keys[count] = (np.int64(values[row]) << 16) + table.labels[row]
        count += bits[row >> 6] >> np.uint64(row & 63) & _ONE != 0


@allocating
def scan(table: Table, bits: Array, n_classes: int) -> tuple[Array, Array, Array]:
    """Of the splits that are kept: their lower and upper values and whether each is a lead; their
    log priors, given that the node splits; and the class counts that pass.

    A column's leads are its best splits and its middle one, which are worth following whatever the rest do.
    """
    rows, totals = _rows_of(bits), np.zeros(n_classes, np.int32)
    for row in rows:
        totals[table.labels[row]] += 1
    room = min(len(rows) * len(table.values), len(table.marks))
    ends, counts = np.zeros((room, 3), np.int32), np.empty((room, n_classes), np.int32)
    priors, scores, keys = np.empty(room), np.empty(room), np.empty(len(rows) + 1, np.int64)
    leans = np.empty(room, np.int64)
    yes, count, n_columns = np.empty(n_classes, np.int32), 0, 0
    for column in range(len(table.values)):
        _sort(table, column, bits, rows, keys)
        least, most, is_ordered = keys[0] >> 16, keys[len(rows) - 1] >> 16, table.is_ordered[column]
        if least == most:
            continue
        first, n_yes, n_columns, yes[:], keys[len(rows)] = count, 0, n_columns + 1, 0, -1
        for place in range(len(rows) - is_ordered):
            yes[keys[place] & 0xFFFF] += 1
            n_yes, low, high = n_yes + 1, keys[place] >> 16, keys[place + 1] >> 16
            if low == high:
                continue
            best = -math.inf
            for kind in range(table.log_one.shape[1]):
                score = -table.log_every[n_yes, kind] - table.log_every[len(rows) - n_yes, kind]
                for label in range(n_classes):
                    score += (
                        table.log_one[yes[label], kind]
                        + table.log_one[totals[label] - yes[label], kind]
                    )
                best = max(best, score)
            for label in range(n_classes):
                counts[count, label] = yes[label]
            ends[count, 0], ends[count, 1], scores[count], priors[count] = low, low, best, 1.0
            if is_ordered:
                ends[count, 1], priors[count] = high, table.marks[high] - table.marks[low]
            leans[count] = abs(2 * n_yes - len(rows))
            if not is_ordered:
                n_yes, yes[:] = 0, 0
            count += 1
        own = scores[first:count]
        priors[first:count] /= priors[first:count].sum()
        floor = own.max() if is_ordered else np.sort(own)[-min(_MOST_LEVELS, len(own))]
        least_lean = leans[first:count].min()
        for split in range(first, count):
            is_middle = leans[split] == least_lean and 2 * least_lean < len(rows)
            ends[split, 2] = MIDDLE if is_middle else scores[split] >= floor - _TIE
    if not count:
        return ends[:0], priors[:0], counts[:0]
    logs = np.log(priors[:count] / n_columns)
    joints = scores[:count] + logs
    near = np.sort(joints[joints >= joints.max() - _NEAR])
    kept = np.flatnonzero(
        (joints >= near[-min(_MOST_LIKELY, len(near))] - _TIE) | (ends[:count, 2] > 0)
    )
    return ends[kept], logs[kept], counts[kept]
