"""The sum over the discrete sites, with the parts' integrals in it, for many outer values at once."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Indices, LogValues, NodeIds, Points, Probabilities
from ppl_bayes.collapse.discrete.batched import BatchedSum
from ppl_bayes.collapse.discrete.solver import Limits, TooLargeError
from ppl_bayes.collapse.discrete.sums import WIDE, with_partial_sums
from ppl_bayes.collapse.gradient import SummedGradient
from ppl_bayes.collapse.parts.part import Part
from ppl_bayes.collapse.switches import HeldSum, find_switches
from ppl_bayes.collapse.tables import Tables
from ppl_bayes.graph.expressions.program import Program, add_logs
from ppl_bayes.graph.expressions.structure import Scope, scopes
from ppl_bayes.graph.factors import Domains, group_by_scope
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_MAX_ENTRIES = 2**23  # of one lane's elimination
_ENTRY_COST = 8  # an exponential and a few additions, in nodes


class LaneSums:
    """``terms`` are those of no part, in the outer ``slots``. It writes to the coordinates' tape."""

    def __init__(
        self,
        coordinates: Unconstrained,
        terms: NodeIds,
        parts: list[Part],
        domains: Domains,
        slots: Indices,
        limits: Limits,
    ) -> None:
        tape, limits = (
            coordinates.tape,
            replace(limits, max_states=min(limits.max_states, _MAX_ENTRIES)),
        )
        used = scopes(Program(tape, terms))
        wide = {x for x in set(used) if domains.count(domains.varying(x)) > WIDE}
        is_wide = np.array([scope in wide for scope in used], bool)
        self.partial_sums = sums = with_partial_sums(
            tape, terms[is_wide], domains, coordinates.n_slots, limits.max_states
        )
        terms, count = np.append(terms[~is_wide], sums.terms), sums.domains.count
        by_scope = group_by_scope(terms, scopes(Program(tape, terms)), sums.domains)
        if count(widest := max(by_scope, key=count, default=())) > limits.max_table:
            raise TooLargeError(widest, count(widest), limits.max_table)
        self.tables = Tables(
            tape, by_scope, sums.factors, parts, sums.domains, slots, coordinates.n_slots
        )
        sizes = {site: size for site, size in sums.domains.sizes.items() if size > 1}
        self.discrete = BatchedSum(self.tables.factors, sizes, limits)
        self.cost = int(self.tables.cost + _ENTRY_COST * self.discrete.n_entries)
        self._switches = find_switches(coordinates.density, domains, len(slots))
        self.switch_sizes = tuple(map(len, self._switches.values()))

    def log_totals(self, points: Points, held: Indices | None) -> LogValues:
        """With any switches ``held``, as in ``Landscape.log_given``."""
        values = self.tables.values(points)
        total = self.tables.free.resolved_total(points) + add_logs(
            values[self.tables.constant_rows]
        )
        if held is None:
            return total + self.discrete.log_totals(values)
        return total + self._held.log_totals(values, held)

    def joint(self, scope: Scope, points: Points) -> Probabilities:
        """Of some discrete sites given each point, ``(*their sizes, lanes)``."""
        values = self.tables.values(points)
        return self.discrete.joint(scope, values, self.discrete.bucket_joints(values))

    @cached_property
    def _held(self) -> HeldSum:
        return HeldSum(self.discrete, self._switches, self.tables.n_rows)

    @cached_property
    def gradient(self) -> SummedGradient | None:
        steps = [*self.tables.free.steps, *self.tables.entries.steps]
        if self.tables.integrals or any(step.opaque for step in steps):
            return None
        return SummedGradient(self.tables, self.discrete)
