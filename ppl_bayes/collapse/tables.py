"""The factors over the discrete sites, as functions of the outer coordinates.

A term that uses no inner continuous site is written out once for each state of its scope, so that
whatever the states share, or do not owe to the outer values, is computed once. An inner group's
integral is evaluated in each state of its scope. Either way an entry is a row of one array.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, NodeIds, Points
from ppl_bayes.collapse.discrete.solver import TooLargeError
from ppl_bayes.collapse.parts.part import Given, Part
from ppl_bayes.graph.expressions.kernel import for_lanes
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, substitute
from ppl_bayes.graph.expressions.squares import with_sufficient_statistics
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.factors import Batch, Domains, Factor, batches_of, digits
from ppl_bayes.integrate.quadrature import TYPICAL_EVALUATIONS

MAX_WRITTEN = 20_000_000  # nodes of terms, times the states that each is written out for


class Tables:
    """``factors`` hold row numbers of ``values``; the ``constant_rows`` have no discrete site.

    ``fixed`` are factors that are the same for all outer values.
    """

    def __init__(
        self,
        tape: Tape,
        terms: dict[Scope, NodeIds],
        fixed: Sequence[Factor],
        parts: Sequence[Part],
        domains: Domains,
        slots: Indices,
        n_slots: int,
    ) -> None:
        self._domains, self._slots, self._n_written = domains, slots, 0
        self._default = np.pad(domains.low, (0, max(n_slots - len(domains.low), 0)))
        free = with_sufficient_statistics(tape, terms.get((), np.zeros(0, int)))
        n_lanes = TYPICAL_EVALUATIONS.get(len(slots), np.inf)  # beyond quadrature, they are many
        self.free = for_lanes(
            Program(tape, self._written(tape, free, Batch(()))[:, 0], slots), n_lanes
        )
        tables = [(x.scope, tape.const(x.table)) for x in fixed]
        for batch in batches_of([scope for scope in terms if scope], domains):
            tables += self._node_tables(tape, batch, terms)
        nodes, rows = np.unique(
            np.concatenate([free[:0], *(x.ravel() for _, x in tables)]), return_inverse=True
        )
        self.entries = for_lanes(Program(tape, nodes, slots), n_lanes)
        edges = np.cumsum([table.size for _, table in tables], dtype=int)
        self.factors = [
            Factor(scope, own.reshape(table.shape))
            for (scope, table), own in zip(tables, np.split(rows, edges))
        ]
        self.n_rows, self.cost = len(nodes), self.free.cost + self.entries.cost + len(nodes)
        self.constant_rows: list[int] = []
        self.integrals: list[tuple[Part, Indices, Indices, Floats]] = []
        for part in parts:
            self._add_integrals(part)

    def _grid(self, batch: Batch, sites: Indices) -> Floats:
        """The sites' values in each state of a batch; a site with one value has no axis."""
        grid = np.pad(digits(np.arange(math.prod(batch.shape)), batch.shape), [(0, 1), (0, 0)])
        return (
            self._domains.low[sites, None]
            + grid[[batch.axis_of.get(x, -1) for x in sites.tolist()]]
        )

    def _written(self, tape: Tape, terms: NodeIds, batch: Batch) -> NodeIds:
        """``(terms, states)``."""
        program = Program(tape, terms)
        self._n_written += len(program.nodes) * math.prod(batch.shape)
        if self._n_written > MAX_WRITTEN and batch.scopes:
            raise TooLargeError(batch.scopes[0], self._n_written, MAX_WRITTEN)
        sites = np.setdiff1d(program.slots, self._slots)
        return substitute(tape, terms, sites, tape.const(self._grid(batch, sites)))

    def _node_tables(
        self, tape: Tape, batch: Batch, terms: dict[Scope, NodeIds]
    ) -> list[tuple[Scope, NodeIds]]:
        counts = np.array([len(terms[scope]) for scope in batch.scopes])
        written = self._written(
            tape, np.concatenate([terms[scope] for scope in batch.scopes]), batch
        )
        sums, starts = (
            np.empty((len(counts), written.shape[1]), np.int32),
            np.cumsum(counts) - counts,
        )
        for count in np.unique(counts):
            alike = written[starts[counts == count, None] + np.arange(count)].swapaxes(1, 2)
            # In order, so that constants meet, and rows that differ only in their order are one.
            alike = np.take_along_axis(alike, np.lexsort((alike, tape.is_const(alike))), axis=-1)
            sums[counts == count] = tape.reduce(Op.ADD, alike)
        return [(scope, batch.table(scope, row)) for scope, row in zip(batch.scopes, sums)]

    def _add_integrals(self, part: Part) -> None:
        members = defaultdict(list)
        for number, group in enumerate(part.groups):
            members[self._domains.varying(group.scope)].append(number)
        for batch in batches_of(list(members), self._domains):
            size, sites = math.prod(batch.shape), np.array(list(batch.axis_of), int)
            numbers = [(scope, number) for scope in batch.scopes for number in members[scope]]
            for scope, _ in numbers:
                if scope:
                    self.factors.append(
                        Factor(scope, batch.table(scope, self.n_rows + np.arange(size)))
                    )
                else:
                    self.constant_rows.append(self.n_rows)
                self.n_rows += size
            self.integrals.append(
                (part, np.array([x for _, x in numbers]), sites, self._grid(batch, sites))
            )
            self.cost += int(size * part.cost)

    def given(self, points: Points, sites: Indices, states: Floats) -> Given:
        """Every pair of a state and a point, with the points changing fastest."""
        values = np.vstack(
            [np.tile(points, states.shape[1]), np.repeat(states, points.shape[1], axis=1)]
        )
        return Given(np.append(self._slots, sites).astype(int), values, self._default)

    def values(self, points: Points) -> LogValues:
        """``(rows, lanes)``. What is undefined counts as impossible."""
        rows = [self.entries(points)]
        for part, numbers, sites, states in self.integrals:
            masses = part.log_masses(self.given(points, sites, states))[numbers]
            rows.append(masses.reshape(-1, points.shape[1]))
        values = np.vstack(rows) if len(rows) > 1 else rows[0]
        return np.where(values < np.inf, values, -np.inf)
