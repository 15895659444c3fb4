"""Chooses the local moves that suit a model's terms, and how often each runs.

    a finite site with few values         Gibbs
    any other coordinate                  a slice, and sometimes a jump from the hottest rung
    counts with a fixed total             transfers
    integers that a term couples          block Gibbs if they have few joint states, or else shifts
    real coordinates that terms link      slices along their principal axes

Any choice leaves the tempered density invariant, so the constants here affect only efficiency.
Costs are in evaluations of one node. A rate is a pair: on the other rungs, and on the last.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ppl_bayes.base.arrays import Floats
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.factors import Factor
from ppl_bayes.sampling.moves.flat_model import FlatModel, starts_of
from ppl_bayes.sampling.moves.state import Kind, Moves

# The work up to which a full conditional is used on every rung, or on the last alone. The last rung
# gives the draws and is one among many, so it can afford more.
_GIBBS_EVERYWHERE, _GIBBS_ON_LAST = 4000, 300_000
_SLICE_EVALUATIONS = 6  # about what stepping out and shrinkage take; Gibbs on as few is no dearer
_JUMP_RATE = 0.3  # most jumps are refused, so they run less often than the slice
# Runs in a sweep for each member. Transfers are their members' only move; shifts are an extra one.
_PAIR_RATES = {Kind.TRANSFER: 2.0, Kind.SHIFT: 0.5}
_PAIR_EVALUATIONS = 3  # two proposals, and often their undoing
_RUNG_OVERHEAD = 20  # the work of a swap, beside which each coordinate adds 2 for the hottest rung

_MAX_BLOCK = 128  # joint states: seven binary sites, or two of eleven values
_TIGHT = 2.5  # an interaction of this many nats makes single-site moves slow
_TABLE_FLOOR = -20  # stands in for -inf when measuring an interaction: finite, and far past tight
_LEAST_BLOCK_WORK = 500  # blocks may always cost this much, so that a small model runs them all
_LAST_RUNG_BOOST = 4  # blocks run this much more often on the rung that gives the draws

_MAX_ROTATED = 60  # each axis moves every member, so a sweep costs the square of their number
_DRAWS_PER_AXIS = 4  # with fewer, the sample correlations are mostly noise
# Eigenvalues of the correlation matrix are all 1 if nothing is correlated. An axis gets a slice if
# its own is outside this range, and every axis does if the smallest marks a narrow ridge.
_UNCORRELATED, _RIDGE = (0.3, 1.6), 0.05
_LEAST_VARIANCE = 1e-12  # rounding can leave an eigenvalue at or below 0


@dataclass(frozen=True)
class _Move:
    kind: Kind
    reach: int
    members: Sequence[int]
    cost: float
    rate: tuple[float, float] = (1.0, 1.0)


class Schedule:
    """A model's moves.

    Attributes
    ----------
    moves : as the compiled sweep reads them
    widths : ``(moves,)``, the slices' widths before tuning
    rotations : sets of real coordinates, each with the moves along its principal axes
    n_states : the most joint states that a Gibbs move scores
    """

    def __init__(self, flat: FlatModel) -> None:
        self._flat, hottest = flat, flat.hottest
        self._sizes = hottest.high - hottest.low + 1
        self._moves: list[_Move] = []
        self._in_totals = {
            i for first, stop, _ in hottest.totals.tolist() for i in range(first, stop)
        }
        for coordinate in np.flatnonzero(self._sizes > 1).tolist():
            if coordinate not in self._in_totals:
                self._add_single(coordinate)
        for first, stop, _ in hottest.totals.tolist():
            self._add_pairs(Kind.TRANSFER, range(first, stop))
        self._add_joint_discrete()
        self.rotations = self._add_rotations()
        self.moves = self._packed()
        self.widths = np.array([self._first_width(move) for move in self._moves])
        self.n_states = int(
            max([1, *(self._count(m.members) for m in self._moves if m.kind == Kind.GIBBS)])
        )

    def _count(self, members: Iterable[int]) -> float:
        """Of the members' joint states; infinite if one is unbounded."""
        return math.prod(self._sizes[i].item() for i in members)

    def _first_width(self, move: _Move) -> float:
        """The hottest rung's scale or the site's range. A principal axis carries its own scale."""
        first = move.members[0]
        return (
            1.0
            if len(move.members) > 1
            else min(self._flat.hottest.scale[first], self._sizes[first])
        )

    def _add_single(self, i: int) -> None:
        cost = self._flat.cost(i)
        work = self._sizes[i] * cost
        if work <= _GIBBS_EVERYWHERE or self._sizes[i] <= _SLICE_EVALUATIONS:
            self._moves.append(_Move(Kind.GIBBS, i, [i], work))
            return
        if work <= _GIBBS_ON_LAST:
            self._moves.append(_Move(Kind.GIBBS, i, [i], work, (0.0, 1.0)))
        self._moves.append(_Move(Kind.SLICE, i, [i], _SLICE_EVALUATIONS * cost))
        self._moves.append(_Move(Kind.JUMP, i, [i], 2 * cost, (_JUMP_RATE, _JUMP_RATE)))

    def _add_pairs(self, kind: Kind, members: Sequence[int]) -> None:
        if len(members) > 1:
            cost = _PAIR_EVALUATIONS * np.mean([self._flat.cost(i) for i in members])
            rate = len(members) * _PAIR_RATES[kind]
            self._moves.append(_Move(kind, 0, list(members), float(cost), (rate, rate)))

    def _add_joint_discrete(self) -> None:
        """Blocks for the sites of a small tight term, and moves in pairs for those of a large one."""
        flat, is_integer = self._flat, self._flat.hottest.is_integer
        coupled = [*(f.scope for f in flat.factors if _is_tight(f)), *set(flat.term_scopes)]
        sets = {
            tuple(
                i
                for i in scope
                if is_integer[i] and self._sizes[i] > 1 and i not in self._in_totals
            )
            for scope in coupled
        }
        sets = {members for members in sets if len(members) > 1}
        small = {members for members in sets if self._count(members) <= _MAX_BLOCK}
        # A block that lacks just one member of another adds nothing to it.
        inner = {m[:k] + m[k + 1 :] for m in small for k in range(len(m))}
        blocks = [(members, flat.add_reach(members)) for members in sorted(small - inner)]
        costs = [self._count(members) * flat.cost(reach) for members, reach in blocks]
        # In a large model, blocks take turns, and together cost about what single sites do.
        singles = sum(move.cost * move.rate[0] for move in self._moves)
        rate = min(1.0, max(singles, _LEAST_BLOCK_WORK) / max(sum(costs), 1))
        for (members, reach), cost in zip(blocks, costs):
            self._moves.append(
                _Move(Kind.GIBBS, reach, members, cost, (rate, min(1.0, _LAST_RUNG_BOOST * rate)))
            )
        for linked in _linked(sets - small):
            self._add_pairs(Kind.SHIFT, linked)

    def _add_rotations(self) -> list[tuple[list[int], slice]]:
        """Reserve a slice for each principal axis. They stay off until ``rotate`` aims them."""
        is_integer, found = self._flat.hottest.is_integer, []
        real = {
            tuple(i for i in scope if not is_integer[i]) for scope in set(self._flat.term_scopes)
        }
        for members in _linked(real):
            if 1 < len(members) <= _MAX_ROTATED:
                reach = self._flat.add_reach(members)
                cost = _SLICE_EVALUATIONS * self._flat.cost(reach)
                found.append((members, slice(len(self._moves), len(self._moves) + len(members))))
                self._moves += [_Move(Kind.SLICE, reach, members, cost, (0.0, 0.0))] * len(members)
        return found

    def _packed(self) -> Moves:
        moves, none = self._moves, np.zeros(0, np.int64)
        members = [np.array(move.members, np.int64) for move in moves]
        offsets = [
            self._flat.offsets(m.reach, m.members) if m.kind == Kind.GIBBS else none for m in moves
        ]
        return Moves(
            kind=np.array([move.kind for move in moves], np.int64),
            reach=np.array([move.reach for move in moves], np.int64),
            members=np.concatenate([none, *members]),
            members_at=starts_of(members),
            direction=np.ones(sum(map(len, members))),
            offsets=np.concatenate([none, *offsets]),
            offsets_at=starts_of(offsets),
            rate=np.array([move.rate for move in moves], float).reshape(-1, 2),
        )

    def work(self, n_rungs: int) -> float:
        """Of one scan, in nodes."""
        others, last = np.array([move.cost for move in self._moves]) @ self.moves.rate
        return float(
            last + others * max(n_rungs - 2, 0) + n_rungs * (_RUNG_OVERHEAD + 2 * len(self._sizes))
        )

    def rotate(self, draws: Floats) -> None:
        """Aim the joint slices along the principal axes of ``(draws, coordinates)``, where it pays."""
        for members, moves in self.rotations:
            spread = draws[:, members].std(axis=0)
            if len(draws) < _DRAWS_PER_AXIS * len(members) or not (spread > 0).all():
                continue
            variances, axes = np.linalg.eigh(np.corrcoef(draws[:, members].T))
            low, high = _UNCORRELATED
            useful = (variances < low) | (variances > high) | (variances[0] < _RIDGE)
            at = self.moves.members_at
            steps = spread[:, None] * axes * np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
            self.moves.direction[at[moves.start] : at[moves.stop]] = steps.T.ravel()
            self.moves.rate[moves] = useful[:, None]


def _is_tight(factor: Factor) -> bool:
    """Whether a table is far from being a sum of one term for each site."""
    table = np.maximum(factor.table, _TABLE_FLOOR)
    for axis in range(table.ndim):
        others = tuple(other for other in range(table.ndim) if other != axis)
        table = table - table.mean(axis=others, keepdims=True)
    return table.ndim > 1 and np.ptp(table) > _TIGHT


def _linked(sets: Iterable[Scope]) -> list[list[int]]:
    """The unions of sets that overlap."""
    joined = DisjointSet()
    for members in sets:
        for member in members:
            joined.add(member)
            joined.merge(members[0], member)
    return sorted(sorted(subset) for subset in joined.subsets())
