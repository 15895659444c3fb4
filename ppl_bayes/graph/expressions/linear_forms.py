"""Multiplies an expression out into a sum:  node = sum of  scale * factor * leaf.

Given which nodes *vary*, a factor is a node that does not, and a scale is a number. A leaf either
does not vary, or is no sum, multiple or choice of nodes that do.
"""

from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Indices, Mask, NodeIds
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import all_degrees
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape

_MAX_ENTRIES = 2**23  # a running sum of n elements has n^2 / 2


@dataclass(frozen=True)
class Expansion:
    """One entry for each summand; ``rows`` says which of the expanded nodes it belongs to."""

    rows: Indices
    leaves: NodeIds
    scales: Floats
    factors: NodeIds

    def __getitem__(self, chosen: slice | Mask | Indices) -> "Expansion":
        return Expansion(*(column[chosen] for column in vars(self).values()))

    @staticmethod
    def join(parts: "list[Expansion]") -> "Expansion":
        return Expansion(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))

    def products(self, tape: Tape) -> NodeIds:
        """``factor * leaf``, which is zero where a choice has switched the factor off."""
        product = tape.apply(Op.MUL, self.factors, self.leaves)
        is_on = np.where(tape.finite[self.leaves], tape.one, self.factors)
        return tape.apply(Op.SWITCH, is_on, product, tape.zero)


def degrees_within(tape: Tape, nodes: NodeIds | Program, slots: Indices) -> Array:
    """For each node of the tape that these use, its degree in the slots; else zero."""
    program = nodes if isinstance(nodes, Program) else Program(tape, nodes)
    degree = np.zeros(tape.size, np.int8)
    degree[program.nodes] = all_degrees(program, slots)
    return degree


def expand(tape: Tape, nodes: NodeIds, varies: Mask, whole: Mask | None = None) -> Expansion:
    """Nodes marked ``whole`` stay leaves. Raises ``NotScalarError`` if there are too many summands."""
    ones = np.full(len(nodes), tape.one)
    pending = Expansion(np.arange(len(nodes)), nodes, np.ones(len(nodes)), ones)
    done, n_done = [pending[:0]], 0
    while len(pending.rows):
        if n_done + len(pending.rows) > _MAX_ENTRIES:
            raise NotScalarError
        is_open = varies[pending.leaves] & (True if whole is None else ~whole[pending.leaves])
        parts, finished = _opened(tape, pending[is_open], varies)
        done += [pending[~is_open], *finished]
        n_done += len(done[-1].rows) + len(done[-2].rows) + len(done[-3].rows)
        pending = Expansion.join(parts)
        if len(pending.rows) > 2 * len(nodes):  # shared nodes would otherwise double at every level
            pending = _merged(pending)
    return Expansion.join(done)


def _opened(tape: Tape, each: Expansion, varies: Mask) -> tuple[list[Expansion], list[Expansion]]:
    """One level down: the summands to open further, and those that are finished."""
    op, a, b, c = (column[each.leaves] for column in (tape.op, tape.a, tape.b, tape.c))
    parts, is_leaf = [each[:0]], np.ones(len(op), bool)

    def take(
        chosen: Mask, leaves: NodeIds, sign: float = 1, by: tuple[Op, NodeIds] | None = None
    ) -> None:
        if not chosen.any():
            return
        is_leaf[chosen] = False
        scales, factors = sign * each.scales[chosen], each.factors[chosen]
        if by and by[0] in (Op.MUL, Op.DIV):
            other = by[1][chosen]
            is_number = tape.is_const(other)
            with np.errstate(all="ignore"):
                scales = scales * np.where(is_number, tape.value[other], 1) ** (
                    1 if by[0] == Op.MUL else -1
                )
            if not is_number.all():
                factors = tape.apply(by[0], factors, np.where(is_number, tape.one, other))
        elif by:
            factors = tape.apply(
                Op.SWITCH, tape.apply(by[0], by[1][chosen], tape.zero), factors, tape.zero
            )
        parts.append(Expansion(each.rows[chosen], leaves[chosen], scales, factors))

    take((op == Op.ADD) | (op == Op.SUB), a)
    take(op == Op.ADD, b)
    take(op == Op.SUB, b, -1)
    take(op == Op.NEG, a, -1)
    take((op == Op.MUL) & ~varies[a], b, by=(Op.MUL, a))
    take((op == Op.MUL) & ~varies[b], a, by=(Op.MUL, b))
    take((op == Op.DIV) & ~varies[b], a, by=(Op.DIV, b))
    take((op == Op.SWITCH) & ~varies[a], b, by=(Op.NE, a))
    take((op == Op.SWITCH) & ~varies[a], c, by=(Op.EQ, a))
    is_check = (op == Op.CHECK) & ~varies[b]
    take(is_check, a, by=(Op.NE, b))
    checks = each[is_check]
    gates = tape.apply(Op.CHECK, tape.zero, b[is_check])
    return parts, [Expansion(checks.rows, gates, checks.scales, checks.factors), each[is_leaf]]


def _merged(each: Expansion) -> Expansion:
    order = np.lexsort((each.factors, each.leaves, each.rows))
    each = each[order]
    is_new = np.any(
        [np.diff(x, prepend=-1) != 0 for x in (each.rows, each.leaves, each.factors)], 0
    )
    first = each[is_new]
    return Expansion(
        first.rows,
        first.leaves,
        np.add.reduceat(each.scales, np.flatnonzero(is_new)),
        first.factors,
    )


@dataclass(frozen=True)
class AffineForms:
    """Nodes that are affine in some slots: entry k adds ``scale * coefficient * slot`` to its row.

    A slot of -1 stands for the number one, so those entries add up to the row's offset.
    """

    n_rows: int
    rows: Indices
    slots: Indices
    scales: Floats
    coefficients: NodeIds

    @classmethod
    def of(cls, tape: Tape, nodes: NodeIds, slots: Indices) -> "AffineForms":
        """Entries are sorted by row. Raises ``NotScalarError`` unless the nodes are affine."""
        varies = degrees_within(tape, nodes, slots) > 0
        found = expand(tape, nodes, varies)
        found = found[np.argsort(found.rows, kind="stable")]
        is_slot = np.pad(varies, (0, tape.size - len(varies)))[found.leaves]
        if (tape.op[found.leaves[is_slot]] != Op.INPUT).any():
            raise NotScalarError
        is_number = tape.is_const(found.leaves)
        scales = found.scales * np.where(is_number, tape.value[found.leaves], 1)
        leaves = np.where(is_slot | is_number, tape.one, found.leaves)
        coefficients = Expansion(found.rows, leaves, scales, found.factors).products(tape)
        used = np.where(is_slot, tape.value[found.leaves], -1).astype(int)
        return cls(len(nodes), found.rows, used, scales, coefficients)
