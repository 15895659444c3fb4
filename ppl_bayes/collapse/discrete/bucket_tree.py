"""Lays out an elimination order as flat arrays, and passes messages along it in compiled loops.

A bucket eliminates one site x. Its table has an axis for each site of its separator s, and a last
axis for x. Evidence only fixes some axes, so one layout serves every query. With score(x, s) the
sum of the bucket's log factors and its children's messages:

    collect      message(s) = log sum over x of exp(score(x, s))
                 P(x | s) = exp(score(x, s) - message(s))
    distribute   P(x, s) = P(s) P(x | s), whose margins are P(x) and each child's P(s)

Dechter (1999), "Bucket elimination: a unifying framework for reasoning", Artif. Intell. 113.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Probabilities
from ppl_bayes.base.compiling import allocating, inlined
from ppl_bayes.base.ties import ROUNDING
from ppl_bayes.collapse.discrete.ordering import Order
from ppl_bayes.graph.factors import Factor


class Layout(NamedTuple):
    """Arrays that end in ``_at`` give where each bucket's part of another array starts."""

    size: Indices  # of each bucket's own site
    axes: Indices  # the buckets whose sites form each table's axes
    axes_at: Indices
    inputs_at: Indices  # a bucket reads factors, then its children's messages
    children_at: Indices
    offset: Indices  # of each input, in ``tables`` or in the messages
    strides: Indices  # of each input along each axis of the reading bucket
    strides_at: Indices
    message_at: Indices
    belief_at: Indices
    marginal_at: Indices
    tables: LogValues  # all factors, end to end


def lay_out(factors: Sequence[Factor], order: Order, sizes: Mapping[int, int]) -> Layout:
    """Give each factor and message to the bucket of its first site to be eliminated."""
    bucket_of = {site: number for number, (site, _) in enumerate(order)}
    message_at = np.cumsum([0, *(math.prod(sizes[s] for s in rest) for _, rest in order)])
    table_at = np.cumsum([0, *(factor.table.size for factor in factors)])
    inputs: list[list[tuple[Sequence[int], int]]] = [[] for _ in order]
    for factor, offset in zip(factors, table_at):
        inputs[min(map(bucket_of.__getitem__, factor.scope))].append((factor.scope, offset))
    n_factors = [len(each) for each in inputs]
    for (_, separator), offset in zip(order, message_at):
        if separator:
            inputs[min(map(bucket_of.__getitem__, separator))].append((separator, offset))
    axes, strides, strides_at = [], [], [0]
    for (site, separator), read in zip(order, inputs):
        axes += [bucket_of[each] for each in (*separator, site)]
        for scope, _ in read:
            stride, step = {}, 1
            for each in reversed(scope):
                stride[each], step = step, step * sizes[each]
            strides += [stride.get(each, 0) for each in (*separator, site)]
        strides_at.append(len(strides))
    size = np.array([sizes[site] for site, _ in order], np.int64)
    inputs_at = np.cumsum([0, *map(len, inputs)])
    return Layout(
        size=size,
        axes=np.array(axes, np.int64),
        axes_at=np.cumsum([0, *(len(separator) + 1 for _, separator in order)]),
        inputs_at=inputs_at,
        children_at=inputs_at[:-1] + np.array(n_factors, np.int64),
        offset=np.array([offset for read in inputs for _, offset in read], np.int64),
        strides=np.array(strides, np.int64),
        strides_at=np.array(strides_at),
        message_at=message_at,
        belief_at=np.append(0, np.cumsum(np.diff(message_at) * size)),
        marginal_at=np.append(0, np.cumsum(size)),
        tables=np.concatenate([[], *(factor.table.ravel() for factor in factors)]),
    )


@allocating
def _walk(tree: Layout, bucket: int, fixed: Indices) -> tuple[Indices, Indices, Indices, Indices]:
    """Prepare to visit a bucket's separator states that agree with the evidence.

    Returns the position of the first in each input and, last, in the bucket's own message; each
    input's stride along the bucket's site; and the free axes' lengths and jumps, fastest first.
    """
    axes = tree.axes[tree.axes_at[bucket] : tree.axes_at[bucket + 1]]
    first, n_axes = tree.inputs_at[bucket], len(axes)
    n_inputs = tree.inputs_at[bucket + 1] - first
    strides = tree.strides[tree.strides_at[bucket] :]
    at, along = np.zeros(n_inputs + 1, np.int64), np.empty(n_inputs, np.int64)
    lengths, jumps = np.empty(n_axes, np.int64), np.empty((n_axes, n_inputs + 1), np.int64)
    travelled = np.zeros(n_inputs + 1, np.int64)
    for i in range(n_inputs):
        at[i], along[i] = tree.offset[first + i], strides[i * n_axes + n_axes - 1]
    free, own = 0, 1
    for axis in range(n_axes - 2, -1, -1):
        value, length = fixed[axes[axis]], tree.size[axes[axis]]
        for i in range(n_inputs + 1):
            stride = own if i == n_inputs else strides[i * n_axes + axis]
            if value >= 0:
                at[i] += value * stride
            else:
                jumps[free, i] = stride - travelled[i]
                travelled[i] += (length - 1) * stride
        if value < 0:
            lengths[free] = length
            free += 1
        own *= length
    return at, along, lengths[:free], jumps


@inlined
def _advance(at: Indices, counter: Indices, lengths: Indices, jumps: Indices) -> bool:
    """Step to the next separator state, like an odometer; False after the last."""
    for axis in range(len(lengths)):
        counter[axis] += 1
        if counter[axis] < lengths[axis]:
            for i in range(len(at)):
                at[i] += jumps[axis, i]
            return True
        counter[axis] = 0
    return False


@allocating
def collect(
    tree: Layout, fixed: Indices, n_summed: int, slack: float, beliefs: Floats, ties: Floats
) -> LogValues:
    """Send log messages to the roots: sums from the first ``n_summed`` buckets, then maxima.

    ``beliefs`` gets P(site | separator) in a summed bucket, and in the others the log score lost
    against the best value. ``ties`` counts the states that reach each maximum.
    """
    messages, tables = np.empty(tree.message_at[-1]), tree.tables
    scores = np.empty(tree.size.max())
    for bucket in range(len(tree.size)):
        at, along, lengths, jumps = _walk(tree, bucket, fixed)
        n_factors, n_inputs = tree.children_at[bucket] - tree.inputs_at[bucket], len(along)
        size, value = tree.size[bucket], fixed[bucket]
        low, high = (0, size) if value < 0 else (value, value + 1)
        message_at, belief_at = tree.message_at[bucket], tree.belief_at[bucket]
        counter = np.zeros(len(lengths), np.int64)
        while True:
            peak = -np.inf
            for x in range(low, high):
                score = 0.0
                for i in range(n_factors):
                    score += tables[at[i] + x * along[i]]
                for i in range(n_factors, n_inputs):
                    score += messages[at[i] + x * along[i]]
                scores[x] = score
                peak = max(peak, score)
            own = at[n_inputs]
            row = belief_at + own * size
            if peak == -np.inf:
                pass
            elif bucket < n_summed:
                total = 0.0
                for x in range(low, high):
                    gap = scores[x] - peak
                    scores[x] = 1.0 if gap == 0 else 0.0 if gap == -np.inf else math.exp(gap)
                    total += scores[x]
                for x in range(low, high):
                    beliefs[row + x] = scores[x] / total
                if total != 1:
                    peak += math.log(total)
            else:
                count = 0.0
                for x in range(low, high):
                    beliefs[row + x] = scores[x] - peak
                    if peak - scores[x] <= ROUNDING * (1 + abs(peak)) + slack:
                        ways = 1.0
                        for i in range(n_factors, n_inputs):
                            ways *= ties[at[i] + x * along[i]]
                        count += ways
                ties[message_at + own] = count
            messages[message_at + own] = peak
            if not _advance(at, counter, lengths, jumps):
                break
    return messages


@allocating
def distribute(
    tree: Layout, fixed: Indices, beliefs: Probabilities
) -> tuple[Probabilities, Probabilities]:
    """Return every site's marginal and every separator's, from the conditionals in ``beliefs``."""
    marginals, separators = np.zeros(tree.marginal_at[-1]), np.zeros(tree.message_at[-1])
    for bucket in range(len(tree.size) - 1, -1, -1):
        at, along, lengths, jumps = _walk(tree, bucket, fixed)
        n_factors, n_inputs = tree.children_at[bucket] - tree.inputs_at[bucket], len(along)
        size, value = tree.size[bucket], fixed[bucket]
        low, high = (0, size) if value < 0 else (value, value + 1)
        message_at, belief_at = tree.message_at[bucket], tree.belief_at[bucket]
        marginal_at = tree.marginal_at[bucket]
        if tree.axes_at[bucket + 1] - tree.axes_at[bucket] == 1:
            separators[message_at] = 1.0
        counter = np.zeros(len(lengths), np.int64)
        while True:
            own = at[n_inputs]
            mass = separators[message_at + own]
            if mass > 0:
                for x in range(low, high):
                    joint = mass * beliefs[belief_at + own * size + x]
                    marginals[marginal_at + x] += joint
                    for i in range(n_factors, n_inputs):
                        separators[at[i] + x * along[i]] += joint
            if not _advance(at, counter, lengths, jumps):
                break
    return marginals, separators


@allocating
def collect_lanes(
    tree: Layout, rows: Indices, values: LogValues, beliefs: Probabilities
) -> LogValues:
    """The sums of ``collect``, where table entry k is ``values[rows[k]]``, with one value a lane.

    ``beliefs`` is filled unless it is empty.
    """
    lanes, free = values.shape[1], np.full(len(tree.size), -1)
    messages, scores = np.empty((tree.message_at[-1], lanes)), np.empty((tree.size.max(), lanes))
    peak, total = np.empty(lanes), np.empty(lanes)
    for bucket in range(len(tree.size)):
        at, along, lengths, jumps = _walk(tree, bucket, free)
        n_factors, n_inputs = tree.children_at[bucket] - tree.inputs_at[bucket], len(along)
        size, counter = tree.size[bucket], np.zeros(len(lengths), np.int64)
        while True:
            peak[:], total[:] = -np.inf, 0.0
            for x in range(size):
                score = scores[x]
                score[:] = 0.0
                for i in range(n_inputs):
                    place = at[i] + x * along[i]
                    source = values[rows[place]] if i < n_factors else messages[place]
                    for lane in range(lanes):
                        score[lane] += source[lane]
                for lane in range(lanes):
                    peak[lane] = max(peak[lane], score[lane])
            for x in range(size):
                for lane in range(lanes):
                    gap = scores[x, lane] - peak[lane]
                    scores[x, lane] = 1.0 if gap == 0 else math.exp(gap) if gap > -700 else 0.0
                    total[lane] += scores[x, lane]
            own = at[n_inputs]
            for lane in range(lanes):
                messages[tree.message_at[bucket] + own, lane] = peak[lane] + np.log(total[lane])
            for x in range(size if len(beliefs) else 0):
                for lane in range(lanes):
                    beliefs[tree.belief_at[bucket] + own * size + x, lane] = scores[x, lane] / max(
                        total[lane], 1
                    )
            if not _advance(at, counter, lengths, jumps):
                break
    return messages


@allocating
def distribute_lanes(tree: Layout, beliefs: Probabilities) -> None:
    """Turn each bucket's P(site | separator) into P(separator, site), in place."""
    lanes, free = beliefs.shape[1], np.full(len(tree.size), -1)
    separators = np.zeros((tree.message_at[-1], lanes))
    for bucket in range(len(tree.size) - 1, -1, -1):
        at, along, lengths, jumps = _walk(tree, bucket, free)
        n_factors, n_inputs = tree.children_at[bucket] - tree.inputs_at[bucket], len(along)
        size, counter = tree.size[bucket], np.zeros(len(lengths), np.int64)
        if tree.axes_at[bucket + 1] - tree.axes_at[bucket] == 1:
            separators[tree.message_at[bucket]] = 1.0
        while True:
            mass = separators[tree.message_at[bucket] + at[n_inputs]]
            for x in range(size):
                joint = beliefs[tree.belief_at[bucket] + at[n_inputs] * size + x]
                for lane in range(lanes):
                    joint[lane] *= mass[lane]
                for i in range(n_factors, n_inputs):
                    child = separators[at[i] + x * along[i]]
                    for lane in range(lanes):
                        child[lane] += joint[lane]
            if not _advance(at, counter, lengths, jumps):
                break
