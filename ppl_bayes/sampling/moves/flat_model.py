"""Lays a model out as the flat arrays that the compiled moves read."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.evaluator import Callback, encode
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, scopes
from ppl_bayes.graph.factors import Domains, Factor, digits, group_by_scope, tabulate
from ppl_bayes.graph.pymc.distributions import is_elementwise
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.sampling.moves.dependents import downstream
from ppl_bayes.sampling.moves.kernel import HUGE_PENALTY, Target
from ppl_bayes.sampling.moves.reference import Reference

_MAX_TABLE, _MAX_TABLES = 2**16, 2**23
_CALLBACK_COST = 10_000  # in nodes


class Assembly:
    """Small discrete terms become tables; the rest stay expressions. Scopes are coordinates."""

    def __init__(self, coordinates: Unconstrained, reference: Reference) -> None:
        self.reference = reference
        density, tape, slots = coordinates.density, coordinates.tape, coordinates.slots
        finite = density.discrete & np.isfinite(density.high - density.low)
        domains = Domains.between(density.low, density.high, finite)
        small = {
            s
            for s in set(density.scopes)
            if finite[list(s)].all() and domains.count(s) <= _MAX_TABLE
        }
        by_size = sorted(small, key=lambda scope: (domains.count(scope), scope))
        stored = np.cumsum([domains.count(scope) for scope in by_size]) <= _MAX_TABLES
        small = {scope for scope, kept in zip(by_size, stored) if kept}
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
        branches = np.array([tape.b[nodes], tape.c[nodes]])
        huge = (
            (tape.op[nodes] == Op.SWITCH)
            & tape.is_const(branches)
            & (tape.value[branches] <= HUGE_PENALTY)
        )
        self._floors = np.where(huge, tape.value[branches], -np.inf).max(axis=0, initial=-np.inf)
        self.callback = Callback(self.program)
        self._code = encode(self.program, self.callback)
        self._index_dependents(len(slots))
        self._reaches: list[tuple[Array, Array, Array]] = []
        for coordinate in range(len(slots)):
            self.add_reach([coordinate])

    def _levelled(self, table: Array) -> Array:
        table = np.where(table < np.inf, table, -np.inf)
        peak = table.max() if table.max() > -np.inf else 0.0
        self.log_constant += peak
        return table - peak

    def _index_dependents(self, n_coordinates: int) -> None:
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
        cone = self._everything[:0]
        if (sources >= 0).any():
            children = (
                self._children.indptr.astype(np.int32, copy=False),
                self._children.indices.astype(np.int32, copy=False),
            )
            cone = downstream(sources[sources >= 0], *children, self._seen)
        # Sharing one list bounds the memory of a model in which everything touches everything.
        cone = self._everything if len(cone) > 0.8 * len(self._everything) else cone
        terms, factors = (
            np.unique(np.concatenate([lists[i] for i in members]))
            for lists in (self._terms_of, self._factors_of)
        )
        self._reaches.append((cone, terms, factors))
        return len(self._reaches) - 1

    def cost(self, reach: int) -> float:
        """Of evaluating a reach once, in nodes."""
        cone, terms, factors = self._reaches[reach]
        ops = self._code.steps[cone, 0]
        slow = ((ops >= Op.EXP) | (ops == Op.POW) | (ops == Op.LOGADDEXP)).sum()
        called = ((ops == Op.OPAQUE) | (ops >= Op.PSI)).sum()
        return float(
            len(cone) + 4 * slow + _CALLBACK_COST * called + len(terms) + len(factors) / 2 + 4
        )

    def offsets(self, reach: int, members: Sequence[int]) -> Array:
        """For each factor of a reach, how far each joint state of the members moves its index."""
        shape = [int(self.reference.high[i] - self.reference.low[i]) + 1 for i in members]
        strides = [[_stride(self.factors[f], i) for i in members] for f in self._reaches[reach][2]]
        states = digits(np.arange(np.prod(shape)), shape)
        return (np.array(strides, np.int64).reshape(-1, len(members)) @ states).ravel()

    def target(self) -> Target:
        reference, n_coordinates = self.reference, len(self._input)
        whole_model = (
            self._everything,
            np.arange(len(self.term_scopes)),
            np.arange(len(self.factors)),
        )
        cones, terms, factors = zip(*self._reaches, whole_model)
        own = [cone if cone is not self._everything else cone[:0] for cone in cones]
        starts = len(self._everything) + starts_of(own)
        ranges = [
            (0, len(c)) if c is self._everything else (at, at + len(c))
            for c, at in zip(cones, starts)
        ]
        strides = [_stride(self.factors[f], i) for i in range(n_coordinates) for f in factors[i]]
        return Target(
            code=self._code,
            low=reference.low,
            high=reference.high,
            centre=reference.centre,
            scale=reference.scale,
            whole=reference.whole,
            input=self._input,
            totals=reference.totals,
            cones=np.concatenate([self._everything, *own]),
            cone_range=np.array(ranges, np.int64),
            terms=self.program.outputs[np.concatenate(terms)],
            floors=self._floors[np.concatenate(terms)],
            terms_at=starts_of(terms),
            tables=np.concatenate([[], *(factor.table.ravel() for factor in self.factors)]),
            table_start=starts_of([factor.table.ravel() for factor in self.factors]),
            factors=np.concatenate(factors),
            strides=np.array(strides, np.int64),
            factors_at=starts_of(factors),
        )


def _with_jacobians(coordinates: Unconstrained, terms: Array) -> Array:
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


def starts_of(parts: Sequence[Array]) -> Array:
    return np.cumsum([0, *map(len, parts)])


def _stride(factor: Factor, coordinate: int) -> int:
    if coordinate not in factor.scope:
        return 0
    return math.prod(factor.table.shape[factor.scope.index(coordinate) + 1 :])


def _by_coordinate(members: Sequence[Scope], n_coordinates: int) -> list[Array]:
    found: list[list[int]] = [[] for _ in range(n_coordinates)]
    for number, scope in enumerate(members):
        for coordinate in scope:
            found[coordinate].append(number)
    return [np.array(each, np.int64) for each in found]
