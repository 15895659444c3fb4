"""The arrays that the compiled moves read and write.

A *coordinate* is a discrete site, or one unconstrained dimension of a continuous variable. The log
density is a sum of *factors*, which are looked up in tables, and of *terms*, which the evaluator
computes from the nodes of a program. A *reach* is the nodes, terms and factors that a change to some
coordinates touches, so that a move recomputes only those. Reach ``i`` is coordinate ``i``'s, the
reaches of blocks follow, and the last is the whole model.

Lists of lists are stored flat: list ``k`` of ``terms`` is ``terms[terms_at[k] : terms_at[k + 1]]``.
"""

from enum import IntEnum
from typing import NamedTuple

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, Mask
from ppl_bayes.base.compiling import compiled, inlined
from ppl_bayes.graph.expressions.evaluator import Code, run


class Kind(IntEnum):
    GIBBS = 0  # a draw from the full conditional of one site or a block
    SLICE = 1  # along one coordinate, or a direction through several
    JUMP = 2  # an independent proposal from the hottest rung
    TRANSFER = 3  # from one site of a set to another, keeping their total
    SHIFT = 4  # a transfer, or else both sites in the same direction


class Target(NamedTuple):
    """The model and the hottest rung's distribution, which all chains and rungs share."""

    code: Code
    # For each coordinate. The first five and ``totals`` are those of ``Hottest``.
    low: Floats
    high: Floats
    centre: Floats
    scale: Floats
    is_integer: Mask
    input: Indices  # its position among the nodes, or -1 if only tables use it
    totals: Indices
    # For each reach.
    dependents: Indices  # the nodes to recompute, in order
    dependents_range: Indices  # (reaches, 2): start and stop, since large reaches share one list
    terms: Indices  # positions among the nodes
    floors: LogValues  # beside the terms: the value at or below which each is violated
    terms_at: Indices
    factors: Indices
    strides: Indices  # beside the factors of a coordinate: how far a step of 1 moves in each table
    factors_at: Indices
    # For each factor.
    tables: LogValues
    table_start: Indices


class Moves(NamedTuple):
    """One entry, or one list, for each move of a sweep."""

    kind: Indices
    reach: Indices
    members: Indices  # the coordinates that it changes
    members_at: Indices
    direction: Floats  # beside the members, for a slice
    offsets: Indices  # for Gibbs, (factors, joint states): each state's offset in each table
    offsets_at: Indices
    rate: Floats  # (moves, 2): its mean number of runs in a sweep, on other rungs and on the last


class Replica(NamedTuple):
    """One state of the model, with what has been computed from it."""

    x: Floats  # (coordinates,)
    values: Floats  # (nodes,)
    entry: Indices  # (factors,): where the state is in ``Target.tables``
    random: Array  # the generator's state, which a chain's replicas share
    scratch: Floats


@inlined
def set_coordinate(t: Target, r: Replica, i: int, value: float) -> None:
    """The factors follow at once; the terms are stale until ``recompute``."""
    if t.factors_at[i + 1] > t.factors_at[i]:
        change = int(value - r.x[i])
        for k in range(t.factors_at[i], t.factors_at[i + 1]):
            r.entry[t.factors[k]] += change * t.strides[k]
    r.x[i] = value
    if t.input[i] >= 0:
        r.values[t.input[i]] = value


@inlined
def recompute(t: Target, r: Replica, reach: int) -> None:
    """Bring the nodes of a reach up to date with the coordinates."""
    start, stop = t.dependents_range[reach, 0], t.dependents_range[reach, 1]
    if stop > start:
        run(t.code, t.dependents, start, stop, r.values)


@inlined
def whole_model(t: Target) -> int:
    """The reach that holds everything."""
    return len(t.dependents_range) - 1


@compiled
def load(t: Target, r: Replica, x: Floats) -> None:
    """Put a replica in the state ``x``, whatever it held before."""
    for k in range(len(r.entry)):
        r.entry[k] = t.table_start[k]
    for i in range(len(x)):
        value = x[i]
        r.x[i] = t.low[i]  # the start of each table stands for the lowest values
        set_coordinate(t, r, i, value)
    recompute(t, r, whole_model(t))
