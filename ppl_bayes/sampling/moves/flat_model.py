"""Lays a model out as the flat arrays that the compiled moves read; ``state.py`` describes them.

In the unconstrained coordinates x, with the Jacobians among the terms,

    log p(x) = log_constant + sum_f table_f[x in the scope of f] + sum_k term_k(x).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Array, Indices, LogValues, Mask, NodeIds
from ppl_bayes.graph.expressions.evaluator import Callback, costs, encode
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, scopes
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.factors import Domains, Factor, digits, group_by_scope, tabulate
from ppl_bayes.graph.pymc.distributions import is_elementwise
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.sampling.moves.dependents import downstream
from ppl_bayes.sampling.moves.hottest import Hottest
from ppl_bayes.sampling.moves.state import Target
from ppl_bayes.sampling.moves.tempered_density import HUGE_PENALTY

_MAX_TABLE = 2**16  # entries: a larger table takes longer to fill than its look-ups save
_MAX_TABLES = 2**23  # entries in all, which is 64 MB
# A reach with more than this share of the nodes recomputes them all. Sharing that one list bounds
# the memory of a model in which everything touches everything.
_MOST_NODES = 0.8


class FlatModel:
    """Small discrete terms become tables; the rest stay expressions. Scopes are coordinates."""

    def __init__(self, coordinates: Unconstrained, hottest: Hottest) -> None:
        self.hottest = hottest
        density, tape, slots = coordinates.density, coordinates.tape, coordinates.slots
        finite = density.discrete & np.isfinite(density.high - density.low)
        domains = Domains.between(density.low, density.high, finite)
        small = _scopes_to_tabulate(density.scopes, finite, domains)
        tabled = np.array([scope in small for scope in density.scopes], bool)
        groups = group_by_scope(
            density.terms[tabled], [s for s in density.scopes if s in small], domains
        )

        def renumbered(scope: Scope) -> Scope:
            return tuple(np.searchsorted(slots, scope).tolist())

        self.log_constant = 0.0
        self.factors = [
            replace(factor, scope=renumbered(factor.scope), table=self._levelled(factor.table))
            for factor in tabulate(tape, groups, domains)
        ]
        nodes = _with_jacobians(coordinates, np.flatnonzero(~tabled))
        self.program = Program(tape, nodes, slots)
        term_scopes = scopes(self.program)
        distinct = {scope: renumbered(scope) for scope in set(term_scopes)}
        self.term_scopes = [distinct[scope] for scope in term_scopes]
        self._floors = _floors(tape, nodes)
        self.callback = Callback(self.program)
        self._code = encode(self.program, self.callback)
        self._costs = costs(self.program)
        self._index_dependents(len(slots))
        self._reaches: list[tuple[Indices, Indices, Indices]] = []
        for coordinate in range(len(slots)):
            self.add_reach([coordinate])

    def _levelled(self, table: LogValues) -> LogValues:
        """Move a table's peak into ``log_constant``, so that only a relatively low entry is violated."""
        table = np.where(table < np.inf, table, -np.inf)
        peak = table.max() if table.max() > -np.inf else 0.0
        self.log_constant += peak
        return table - peak

    def _index_dependents(self, n_coordinates: int) -> None:
        """Record each node's children, and each coordinate's terms and factors."""
        program, steps = self.program, self._code.steps
        self._input = np.full(n_coordinates, -1)
        self._input[program.input_rows] = program.inputs
        self._everything = np.flatnonzero(steps[:, 0] != Op.INPUT).astype(np.int32)
        parents = steps[self._everything, 1:].ravel()
        edges = (np.ones(len(parents), bool), (parents, np.repeat(self._everything, 3)))
        self._children = csr_array(edges, shape=(len(program.nodes),) * 2)
        self._seen = np.zeros(len(program.nodes), bool)
        self._terms_of = _by_coordinate(self.term_scopes, n_coordinates)
        self._factors_of = _by_coordinate([factor.scope for factor in self.factors], n_coordinates)

    def add_reach(self, members: Sequence[int]) -> int:
        """Record what a change to these coordinates touches, and return its number."""
        sources = self._input[list(members)]
        dependents = self._everything[:0]
        if (sources >= 0).any():
            children = (
                self._children.indptr.astype(np.int32, copy=False),
                self._children.indices.astype(np.int32, copy=False),
            )
            dependents = downstream(sources[sources >= 0], *children, self._seen)
        if len(dependents) > _MOST_NODES * len(self._everything):
            dependents = self._everything
        terms, factors = (
            np.unique(np.concatenate([lists[i] for i in members]))
            for lists in (self._terms_of, self._factors_of)
        )
        self._reaches.append((dependents, terms, factors))
        return len(self._reaches) - 1

    def cost(self, reach: int) -> float:
        """Of evaluating a reach once, in nodes."""
        cone, terms, factors = self._reaches[reach]
        return float(self._costs[cone].sum() + len(terms) + len(factors) / 2 + 4)

    def offsets(self, reach: int, members: Sequence[int]) -> Indices:
        """For each factor of a reach, how far each joint state of the members moves its index."""
        shape = [int(self.hottest.high[i] - self.hottest.low[i]) + 1 for i in members]
        strides = [[_stride(self.factors[f], i) for i in members] for f in self._reaches[reach][2]]
        states = digits(np.arange(np.prod(shape)), shape)
        return (np.array(strides, np.int64).reshape(-1, len(members)) @ states).ravel()

    def target(self) -> Target:
        """The arrays, with the reaches added so far. They see later changes to the hottest rung."""
        hottest, n_coordinates = self.hottest, len(self._input)
        whole_model = (
            self._everything,
            np.arange(len(self.term_scopes)),
            np.arange(len(self.factors)),
        )
        dependents, terms, factors = zip(*self._reaches, whole_model)
        # The list of all nodes is stored once, first.
        own = [nodes if nodes is not self._everything else nodes[:0] for nodes in dependents]
        starts = len(self._everything) + starts_of(own)
        ranges = [
            (0, len(nodes)) if nodes is self._everything else (at, at + len(nodes))
            for nodes, at in zip(dependents, starts)
        ]
        strides = [_stride(self.factors[f], i) for i in range(n_coordinates) for f in factors[i]]
        return Target(
            code=self._code,
            low=hottest.low,
            high=hottest.high,
            centre=hottest.centre,
            scale=hottest.scale,
            is_integer=hottest.is_integer,
            input=self._input,
            totals=hottest.totals,
            dependents=np.concatenate([self._everything, *own]),
            dependents_range=np.array(ranges, np.int64),
            terms=self.program.outputs[np.concatenate(terms)],
            floors=self._floors[np.concatenate(terms)],
            terms_at=starts_of(terms),
            tables=np.concatenate([[], *(factor.table.ravel() for factor in self.factors)]),
            table_start=starts_of([factor.table.ravel() for factor in self.factors]),
            factors=np.concatenate(factors),
            strides=np.array(strides, np.int64),
            factors_at=starts_of(factors),
        )


def _scopes_to_tabulate(term_scopes: Sequence[Scope], finite: Mask, domains: Domains) -> set[Scope]:
    """The scopes of finite sites whose tables fit, smallest first."""
    small = [
        scope
        for scope in set(term_scopes)
        if finite[list(scope)].all() and domains.count(scope) <= _MAX_TABLE
    ]
    small.sort(key=lambda scope: (domains.count(scope), scope))
    fits = np.cumsum([domains.count(scope) for scope in small]) <= _MAX_TABLES
    return {scope for scope, kept in zip(small, fits) if kept}


def _floors(tape: Tape, terms: NodeIds) -> LogValues:
    """For a term that switches to a constant huge penalty, that constant; for the others, -inf.

    A term that is merely very low, such as a likelihood far from the data, is not a constraint.
    """
    branches = np.array([tape.b[terms], tape.c[terms]])
    huge = (
        (tape.op[terms] == Op.SWITCH)
        & tape.is_const(branches)
        & (tape.value[branches] <= HUGE_PENALTY)
    )
    return np.where(huge, tape.value[branches], -np.inf).max(axis=0, initial=-np.inf)


def _with_jacobians(coordinates: Unconstrained, terms: Indices) -> NodeIds:
    """The nodes of these terms in the new coordinates, with each Jacobian inside its prior's term.

    Where a prior overflows, a rung charges only a fixed price, and a Jacobian apart from it would
    draw the state off to infinity.
    """
    density, nodes = coordinates.density, coordinates.rewrite(coordinates.density.terms[terms])
    prior_of = np.full(density.n_sites, -1)
    for place in np.flatnonzero(density.is_prior[terms] & ~density.is_check[terms]):
        rv = density.owner_list[density.owners[terms[place]]]
        if is_elementwise(rv):
            own = [s for s in density.scopes[terms[place]] if density.variable_of[s].rv is rv]
            prior_of[own[:1]] = place
    places = prior_of[coordinates.jacobian_sites]
    joined = places[places >= 0]
    nodes[joined] = density.tape.apply(Op.ADD, nodes[joined], coordinates.jacobians[places >= 0])
    return np.append(nodes, coordinates.jacobians[places < 0]).astype(int)


def starts_of(parts: Sequence[Array]) -> Indices:
    """Where each part starts once they are joined, and then where the last ends."""
    return np.cumsum([0, *map(len, parts)])


def _stride(factor: Factor, coordinate: int) -> int:
    """How far a step of 1 in the coordinate moves through the flattened table."""
    if coordinate not in factor.scope:
        return 0
    return math.prod(factor.table.shape[factor.scope.index(coordinate) + 1 :])


def _by_coordinate(members: Sequence[Scope], n_coordinates: int) -> list[Indices]:
    """For each coordinate, the numbers of the scopes that hold it."""
    found: list[list[int]] = [[] for _ in range(n_coordinates)]
    for number, scope in enumerate(members):
        for coordinate in scope:
            found[coordinate].append(number)
    return [np.array(each, np.int64) for each in found]
