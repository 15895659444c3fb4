"""Chooses the local moves that suit a model's terms."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.factors import Factor
from ppl_bayes.sampling.moves.flat_model import Assembly, starts_of
from ppl_bayes.sampling.moves.kernel import Kind, Moves

# The work, in nodes, up to which a full conditional is used on every rung, or on the last alone.
_GIBBS_EVERYWHERE, _GIBBS_ON_LAST = 4000, 300_000
_MAX_BLOCK = 128
_TIGHT = 2.5  # an interaction of this many nats makes single-site moves slow
_MAX_ROTATED = 60
_SLICE_EVALUATIONS = 6


@dataclass(frozen=True)
class _Move:
    kind: Kind
    reach: int
    members: Sequence[int]
    cost: float
    chance: tuple[float, float] = (1.0, 1.0)


class Schedule:
    """``rotations`` lists sets of real coordinates, each with the moves along their principal axes."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly, reference = assembly, assembly.reference
        self._sizes = reference.high - reference.low + 1
        self._moves: list[_Move] = []
        self._held = {i for first, stop, _ in reference.totals.tolist() for i in range(first, stop)}
        for coordinate in np.flatnonzero(self._sizes > 1).tolist():
            if coordinate not in self._held:
                self._add_single(coordinate)
        for first, stop, _ in reference.totals.tolist():
            self._add_pairs(Kind.TRANSFER, range(first, stop))
        self._add_joint_discrete()
        self.rotations = self._add_rotations()
        self.moves = self._packed()
        self.widths = np.array([self._first_width(move) for move in self._moves])
        self.n_states = int(
            max([1, *(self._count(m.members) for m in self._moves if m.kind == Kind.GIBBS)])
        )

    def _count(self, members: Iterable[int]) -> float:
        return math.prod(self._sizes[i].item() for i in members)

    def _first_width(self, move: _Move) -> float:
        first = move.members[0]
        return (
            1.0
            if len(move.members) > 1
            else min(self._assembly.reference.scale[first], self._sizes[first])
        )

    def _add_single(self, i: int) -> None:
        cost = self._assembly.cost(i)
        work = self._sizes[i] * cost
        if work <= _GIBBS_EVERYWHERE or self._sizes[i] <= 6:
            self._moves.append(_Move(Kind.GIBBS, i, [i], work))
            return
        if work <= _GIBBS_ON_LAST:
            self._moves.append(_Move(Kind.GIBBS, i, [i], work, (0.0, 1.0)))
        self._moves.append(_Move(Kind.SLICE, i, [i], _SLICE_EVALUATIONS * cost))
        self._moves.append(_Move(Kind.JUMP, i, [i], 2 * cost, (0.3, 0.3)))

    def _add_pairs(self, kind: Kind, members: Sequence[int]) -> None:
        if len(members) > 1:
            cost = 3 * np.mean([self._assembly.cost(i) for i in members])
            often = len(members) * (2.0 if kind == Kind.TRANSFER else 0.5)
            self._moves.append(_Move(kind, 0, list(members), float(cost), (often, often)))

    def _add_joint_discrete(self) -> None:
        """Blocks for the sites of a small tight term, and moves in pairs for those of a large one."""
        assembly, whole = self._assembly, self._assembly.reference.whole
        coupled = [*(f.scope for f in assembly.factors if _is_tight(f)), *set(assembly.term_scopes)]
        sets = {
            tuple(i for i in scope if whole[i] and self._sizes[i] > 1 and i not in self._held)
            for scope in coupled
        }
        sets = {members for members in sets if len(members) > 1}
        small = {members for members in sets if self._count(members) <= _MAX_BLOCK}
        inner = {m[:k] + m[k + 1 :] for m in small for k in range(len(m))}
        blocks = [(members, assembly.add_reach(members)) for members in sorted(small - inner)]
        costs = [self._count(members) * assembly.cost(reach) for members, reach in blocks]
        # In a large model, blocks take turns, and together cost about what single sites do.
        singles = sum(move.cost * move.chance[0] for move in self._moves)
        chance = min(1.0, max(singles, 500) / max(sum(costs), 1))
        for (members, reach), cost in zip(blocks, costs):
            self._moves.append(
                _Move(Kind.GIBBS, reach, members, cost, (chance, min(1.0, 4 * chance)))
            )
        for linked in _linked(sets - small):
            self._add_pairs(Kind.SHIFT, linked)

    def _add_rotations(self) -> list[tuple[list[int], slice]]:
        whole, found = self._assembly.reference.whole, []
        real = {
            tuple(i for i in scope if not whole[i]) for scope in set(self._assembly.term_scopes)
        }
        for members in _linked(real):
            if 1 < len(members) <= _MAX_ROTATED:
                reach = self._assembly.add_reach(members)
                cost = _SLICE_EVALUATIONS * self._assembly.cost(reach)
                found.append((members, slice(len(self._moves), len(self._moves) + len(members))))
                self._moves += [_Move(Kind.SLICE, reach, members, cost, (0.0, 0.0))] * len(members)
        return found

    def _packed(self) -> Moves:
        moves, none = self._moves, np.zeros(0, np.int64)
        members = [np.array(move.members, np.int64) for move in moves]
        offsets = [
            self._assembly.offsets(m.reach, m.members) if m.kind == Kind.GIBBS else none
            for m in moves
        ]
        return Moves(
            kind=np.array([move.kind for move in moves], np.int64),
            reach=np.array([move.reach for move in moves], np.int64),
            members=np.concatenate([none, *members]),
            members_at=starts_of(members),
            direction=np.ones(sum(map(len, members))),
            offsets=np.concatenate([none, *offsets]),
            offsets_at=starts_of(offsets),
            chance=np.array([move.chance for move in moves], float).reshape(-1, 2),
        )

    def work(self, n_rungs: int) -> float:
        """Of one scan, in nodes."""
        others, last = np.array([move.cost for move in self._moves]) @ self.moves.chance
        return float(last + others * max(n_rungs - 2, 0) + n_rungs * (20 + 2 * len(self._sizes)))

    def rotate(self, draws: Array) -> None:
        """Aim the joint slices along the principal axes of ``(draws, coordinates)``, where it pays."""
        for members, moves in self.rotations:
            spread = draws[:, members].std(axis=0)
            if len(draws) < 4 * len(members) or not (spread > 0).all():
                continue
            variances, axes = np.linalg.eigh(np.corrcoef(draws[:, members].T))
            useful = (variances > 1.6) | (variances < 0.3) | (variances[0] < 0.05)
            at = self.moves.members_at
            steps = spread[:, None] * axes * np.sqrt(np.maximum(variances, 1e-12))
            self.moves.direction[at[moves.start] : at[moves.stop]] = steps.T.ravel()
            self.moves.chance[moves] = useful[:, None]


def _is_tight(factor: Factor) -> bool:
    """Whether a table is far from being a sum of one term for each site."""
    table = np.maximum(factor.table, -20)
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
