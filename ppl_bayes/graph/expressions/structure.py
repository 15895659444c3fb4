"""What the graph proves about its outputs: which inputs they use, and in what algebraic form.

A property is carried from inputs to outputs by one rule for each operation, such as
degree(a * b) = degree(a) + degree(b). No value is tried, so what is found holds at every state.
The rules can miss a form: x * x - x * x is not seen to be affine. A *slot* numbers an input.
"""

from bisect import bisect
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Indices, NodeIds
from ppl_bayes.graph.expressions.operations import COMPARISONS, Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import Tape

type Scope = tuple[int, ...]

# A running sum of n slots has n^2 / 2 in the scopes of its elements, which for a long one is too many.
_LISTED_SLOTS, _SHORT_SCOPE = 2_000_000, 16
_MAX_DEPTH = 150  # levels of an expression, which only a written-out scan exceeds by much


class _LongScope(tuple[int, ...]):
    """Many outputs share it, and use it as a key, so it keeps its hash."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def scopes(program: Program) -> list[Scope]:
    """The sorted slots that each output depends on.

    If there are millions to list, all further long scopes are widened to one: their union. That spares
    those with a bounded input, such as a row's own indicator, which must stay apart to be summed.
    """
    sets: list[Scope] = [(), *zip(program.value[program.inputs].astype(int).tolist())]
    numbers, n_listed = dict(zip(sets, range(len(sets)))), 0
    is_spared = [False, *np.isfinite(program.low[program.inputs]).tolist()]
    shared, in_shared = 2**31 - 1, set[int]()  # the number of that union, and of the sets in it

    def union(pair: int) -> int:
        nonlocal n_listed
        low, high = pair >> 32, pair & 0xFFFFFFFF
        if high == shared or (
            n_listed > _LISTED_SLOTS
            and len(sets[low]) + len(sets[high]) > _SHORT_SCOPE
            and not (is_spared[low] or is_spared[high])
        ):
            in_shared.update((low, high))
            return shared
        if len(one := sets[low]) == 1 and one[0] == sets[high][bisect(sets[high], one[0]) - 1]:
            return high  # as for each share of a simplex
        members = tuple(sorted({*sets[low], *sets[high]}))
        members = _LongScope(members) if len(members) > _SHORT_SCOPE else members
        if (number := numbers.setdefault(members, len(sets))) == len(sets):
            sets.append(members)
            is_spared.append(is_spared[low] or is_spared[high])
            n_listed += 0 if is_spared[-1] else len(members)
        return number

    scope = np.zeros(len(program.nodes), np.int64)
    scope[program.inputs] = 1 + np.arange(len(program.inputs))
    for step in program.steps:
        merged = scope[step.args[0]]
        for arg in step.args[1:]:
            low, merged = np.minimum(merged, scope[arg]), np.maximum(merged, scope[arg])
            if (differ := (low > 0) & (low != merged)).any():
                pairs, inverse = np.unique(low[differ] << 32 | merged[differ], return_inverse=True)
                merged[differ] = np.array([*map(union, pairs.tolist())])[inverse]
        scope[step.out] = merged
    widened = _LongScope(sorted(set().union(*(sets[each] for each in in_shared - {shared}))))
    return [widened if each == shared else sets[each] for each in scope[program.outputs].tolist()]


def is_transparent(tape: Tape, nodes: NodeIds) -> bool:
    """Whether they use no black box and no long recursion, which are slow to run and to bound."""
    if tape.level[nodes].max(initial=0) > _MAX_DEPTH:
        return False
    return not (tape.opaques and any(step.opaque for step in Program(tape, nodes).steps))


def distinct(some: Sequence[Scope]) -> tuple[list[Scope], Indices]:
    """Each scope once, and which of those each equals."""
    numbers: dict[Scope, int] = {}
    which = np.array([numbers.setdefault(scope, len(numbers)) for scope in some], int)
    return list(numbers), which


def entries_of(some: Sequence[Scope]) -> tuple[Indices, Indices]:
    """For every slot of every scope: the scope's number, and the slot."""
    numbers = np.repeat(np.arange(len(some)), np.fromiter(map(len, some), int))
    return numbers, np.fromiter(chain.from_iterable(some), int)


def _chosen_inputs(program: Program, slots: Iterable[int]) -> Indices:
    """Where these slots' inputs are among the program's nodes."""
    return program.inputs[np.isin(program.value[program.inputs], list(slots))]


def degrees(program: Program, slots: Iterable[int]) -> Array:
    """For each output: 0 if it ignores the slots, 1 if it is affine in them, 2 otherwise."""
    return all_degrees(program, slots)[program.outputs]


def all_degrees(program: Program, slots: Iterable[int]) -> Array:
    """The same for every position."""
    degree = np.zeros(len(program.nodes), np.int8)
    degree[_chosen_inputs(program, slots)] = 1
    for step in program.steps:
        args = [degree[arg] for arg in step.args]
        if step.op in (Op.ADD, Op.SUB, Op.NEG):
            result = np.maximum.reduce(args)
        elif step.op == Op.MUL:
            result = args[0] + args[1]
        elif step.op == Op.DIV:
            result = args[0] + 2 * args[1]
        elif step.op == Op.SWITCH:
            result = 2 * args[0] + np.maximum(args[1], args[2])
        else:
            result = 2 * np.maximum.reduce(args)
        degree[step.out] = np.minimum(result, 2)
    return degree


def exponents(program: Program, slot: int, *, is_log: bool = False) -> Floats:
    """For each output, the k such that it is proportional to (a positive slot)^k; else NaN.

    The constant zero is proportional to every power, and gets infinity. With ``is_log``, the
    slot is the logarithm of the positive quantity.
    """
    power = np.zeros(len(program.nodes))
    power[program.n_variable :][program.value[program.n_variable :] == 0] = np.inf
    power[_chosen_inputs(program, [slot])] = np.nan if is_log else 1
    slope = np.full(len(program.nodes), np.nan)  # where a node is a constant times the logarithm
    slope[_chosen_inputs(program, [slot] * is_log)] = 1

    def common(a: Floats, b: Floats) -> Floats:
        """The power that both have, where a zero fits any; else NaN."""
        return np.where((a == b) | np.isinf(b), a, np.where(np.isinf(a), b, np.nan))

    for step in program.steps:
        a, *others = args = [power[arg] for arg in step.args]
        with np.errstate(invalid="ignore"):
            if step.op in (Op.ADD, Op.SUB, Op.MAX, Op.MIN):
                result = common(*args)
            elif step.op in (Op.MUL, Op.DIV):
                result = a + others[0] if step.op == Op.MUL else a - others[0]
            elif step.op in (Op.NEG, Op.ABS, Op.SQR, Op.SQRT):
                result = a * {Op.SQR: 2, Op.SQRT: 0.5}.get(Op(step.op), 1)
            elif step.op == Op.POW and step.constants[1] is not None:
                result = a * step.constants[1][:, 0]
            elif step.op == Op.SIGN or step.op in COMPARISONS:
                result = np.where(np.isnan(common(a, args[-1])), np.nan, 0)
            elif step.op == Op.SWITCH:
                result = np.where(np.isnan(a), np.nan, common(*others))
            else:
                free = np.logical_and.reduce([(arg == 0) | np.isinf(arg) for arg in args])
                result = np.where(free, 0, np.nan)
        if step.op == Op.EXP:
            result = np.where(np.isnan(result), slope[step.args[0]], result)
        elif step.op == Op.NEG:
            slope[step.out] = -slope[step.args[0]]
        elif step.op == Op.MUL:
            for arg, factor in zip(step.args, step.constants[::-1]):
                if factor is not None:
                    slope[step.out] = slope[arg] * factor[:, 0]
        power[step.out] = result
    return power[program.outputs]


def summands(tape: Tape, nodes: NodeIds, *, split_sums: bool = True) -> tuple[NodeIds, NodeIds]:
    """Split a sum into as many terms as the graph allows.

    Returns the terms, and apart from them the tests of parameters that PyMC wraps around a whole
    array, as terms worth zero or minus infinity. Left in place, they would tie all its elements.
    """
    nodes = nodes.ravel()
    weights = np.ones(len(nodes))
    terms, required, checked = [nodes[:0]], [nodes[:0]], [nodes[:0]]
    while len(nodes):
        nodes, inverse = np.unique(nodes, return_inverse=True)
        weights = np.bincount(inverse, weights)
        op, a, b, c = tape.op[nodes], tape.a[nodes], tape.b[nodes], tape.c[nodes]
        scales = [
            tape.is_const(arg) & np.isfinite(tape.value[arg]) & (tape.value[arg] != 0)
            for arg in (a, b)
        ]
        check = (op == Op.CHECK) & (weights > 0)
        gate = (op == Op.SWITCH) & (weights > 0) & tape.is_const(b) & tape.is_const(c, -np.inf)
        with np.errstate(all="ignore"):
            parts = [
                (check, a, weights),
                (gate, b, weights),
                ((op == Op.ADD) | (op == Op.SUB), a, weights),
                (op == Op.ADD, b, weights),
                (op == Op.SUB, b, -weights),
                (op == Op.NEG, a, -weights),
                ((op == Op.MUL) & scales[0], b, weights * tape.value[a]),
                ((op == Op.MUL) & scales[1], a, weights * tape.value[b]),
                ((op == Op.DIV) & scales[1], a, weights / tape.value[b]),
            ][: None if split_sums else 2]
        whole = ~np.logical_or.reduce([mask for mask, _, _ in parts])
        terms.append(tape.apply(Op.MUL, nodes[whole], tape.const(weights[whole])))
        required.append(a[gate])
        checked.append(b[check])
        nodes = np.concatenate([part[mask] for mask, part, _ in parts])
        weights = np.concatenate([weight[mask] for mask, _, weight in parts])
    terms.append(_each_required(tape, np.concatenate(required)))
    return np.concatenate(terms), _each_required(tape, np.concatenate(checked))


def _each_required(tape: Tape, conditions: NodeIds) -> NodeIds:
    """Split conjunctions into their parts, each as a term: 0 if it holds, else -inf."""
    found = [conditions[:0]]
    while len(conditions):
        conditions = np.unique(conditions)
        both = (tape.op[conditions] == Op.MIN) & (tape.low[conditions] >= 0)
        found.append(conditions[~both])
        conditions = np.concatenate([tape.a[conditions[both]], tape.b[conditions[both]]])
    return tape.apply(Op.SWITCH, np.unique(np.concatenate(found)), tape.zero, tape.const(-np.inf))
