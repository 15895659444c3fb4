"""Whole-numbered sums of many small sites, S = base + step * sum of v_i(z_i), by convolution.

In a likelihood, S would join all its sites in one table. Instead they are added in pairs, and each
partial sum becomes an auxiliary site, so that eliminating a pair convolves its two laws.

Tarlow, Swersky, Zemel, Adams and Frey (2012), "Fast exact inference for recursive cardinality
models".
"""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Indices, NodeIds, Probabilities
from ppl_bayes.collapse.discrete.solver import TooLargeError
from ppl_bayes.graph.expressions.features import replace_nodes
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.sole_features import SEVERAL, sole_features
from ppl_bayes.graph.expressions.structure import scopes, summands
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.factors import Domains, Factor, group_by_scope, tabulate

WIDE = 2**16  # states of a scope, beyond which a long sum is looked for in it
_LEAST_SITES = 6  # of a sum that is worth taking apart
_MAX_SUMS = 32  # in one model's terms


@dataclass(frozen=True)
class WholeSum:
    """``node`` is ``base + step * sum(values[site][index of the site's value])``; each starts at 0."""

    node: int
    base: float
    step: int
    values: dict[int, Indices]

    @property
    def size(self) -> int:
        return 1 + sum(int(each.max()) for each in self.values.values())

    def is_like(self, other: "WholeSum") -> bool:
        same_sites = self.values.keys() == other.values.keys()
        return same_sites and all(
            np.array_equal(x, other.values[site]) for site, x in self.values.items()
        )


def find_sums(tape: Tape, nodes: NodeIds, domains: Domains) -> list[WholeSum]:
    """The largest sums of many sites that these nodes use; none if there are too many."""
    program = Program(tape, nodes)
    is_site = np.zeros(len(program.nodes), bool)
    is_site[program.inputs] = [int(slot) in domains.sizes for slot in program.value[program.inputs]]
    is_other = ~is_site & (np.arange(len(is_site)) < program.n_variable)
    site_of = sole_features(program, is_site)
    # A node is linear if it is of one site alone, or adds up such nodes and their multiples.
    is_linear = ~is_other
    for step in program.steps:
        adds = step.op in (Op.ADD, Op.SUB, Op.NEG) or (
            step.op == Op.MUL and any(x is not None for x in step.constants)
        )
        is_linear[step.out] = np.all([is_linear[x] for x in step.args], axis=0) & (
            adds | (site_of[step.out] != SEVERAL)
        )
    feature = sole_features(program, is_linear & (is_site | (site_of == SEVERAL)))
    exits = [arg[~is_linear[step.out]] for step in program.steps for arg in step.args]
    exits_at = np.concatenate([program.outputs, *exits])
    roots = program.nodes[
        np.unique(feature[exits_at[is_linear[exits_at] & (site_of[exits_at] == SEVERAL)]])
    ]
    large = [
        x
        for x, used in zip(roots, scopes(Program(tape, roots)))
        if len(domains.varying(used)) >= _LEAST_SITES
    ]
    found = (
        [_as_whole_sum(tape, node, domains) for node in large] if len(large) <= _MAX_SUMS else []
    )
    return [each for each in found if each]


def _as_whole_sum(tape: Tape, node: int, domains: Domains) -> WholeSum | None:
    parts = summands(tape, np.array([node]))[0]
    tables = tabulate(tape, group_by_scope(parts, scopes(Program(tape, parts)), domains), domains)
    steps = {x.scope[0]: x.table - x.table.min() for x in tables if x.scope}
    every = np.concatenate(list(steps.values()))
    if not ((every == np.rint(every)) & (every < 2**53)).all():
        return None
    step = max(math.gcd(*every.astype(int).tolist()), 1)
    base = math.fsum(x.table.min() for x in tables)
    return WholeSum(
        int(node), base, step, {site: x.astype(int) // step for site, x in steps.items()}
    )


@dataclass(frozen=True)
class PartialSums:
    """Terms in which each long sum is that of two auxiliary sites, with the factors that define those.

    ``halves`` has each sum with its two sites.
    """

    terms: NodeIds
    domains: Domains
    factors: list[Factor]
    halves: list[tuple[WholeSum, int, int]]


def with_partial_sums(
    tape: Tape, terms: NodeIds, domains: Domains, first_slot: int, limit: int
) -> PartialSums:
    """Auxiliary sites are numbered from ``first_slot``. Their tables may have ``limit`` entries."""
    sizes, n_entries, auxiliary = dict(domains.sizes), 0, first_slot
    factors: list[Factor] = []
    halves: list[tuple[WholeSum, int, int]] = []
    for each in find_sums(tape, terms, domains):
        heap = sorted((int(values.max()), site, values) for site, values in each.values.items())
        while len(heap) > 2 or heap[0][1] < first_slot or heap[1][1] < first_slot:
            pair = heapq.heappop(heap), heapq.heappop(heap)
            (a_top, a, a_values), (b_top, b, b_values) = sorted(pair, key=lambda x: x[1])
            sizes[auxiliary] = size = a_top + b_top + 1
            n_entries += len(a_values) * len(b_values) * size
            if n_entries > limit or not heap:
                raise TooLargeError(sorted(each.values), domains.count(each.values), limit)
            adds_up = np.add.outer(a_values, b_values)[..., None] == np.arange(size)
            factors.append(Factor((a, b, auxiliary), np.where(adds_up, 0.0, -np.inf)))
            heapq.heappush(heap, (size - 1, auxiliary, np.arange(size)))
            auxiliary += 1
        first, second = sorted(site for _, site, _ in heap)
        halves.append((each, first, second))
    if halves:
        sums = [each for each, _, _ in halves]
        slots = np.array([pair for _, *pair in halves])
        inputs = tape.inputs(slots.ravel(), 0, [sizes[x] - 1 for x in slots.flat]).reshape(
            slots.shape
        )
        totals = tape.apply(Op.MUL, tape.reduce(Op.ADD, inputs), tape.const([x.step for x in sums]))
        totals = tape.apply(Op.ADD, totals, tape.const([x.base for x in sums]))
        terms = replace_nodes(tape, Program(tape, terms), np.array([x.node for x in sums]), totals)
    low = np.pad(domains.low, (0, auxiliary - len(domains.low)))
    return PartialSums(terms, Domains(low, sizes), factors, halves)


def law_of_halves(joint: Probabilities) -> Probabilities:
    """Of the sum of two sites, from their joint table."""
    return np.bincount(np.add.outer(*map(np.arange, joint.shape)).ravel(), joint.ravel())
