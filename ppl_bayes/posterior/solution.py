"""A solved model, over sites: a distribution of the discrete ones, and blocks given those."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, LogValues, NodeIds, Probabilities, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.discrete.products import solve_product
from ppl_bayes.collapse.discrete.solver import (
    DiscreteLaw,
    DiscreteSolver,
    Limits,
)
from ppl_bayes.collapse.failures import in_users_words
from ppl_bayes.collapse.groups import Block
from ppl_bayes.collapse.plan import Plan, integration_steps, summation_steps
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, scopes
from ppl_bayes.graph.factors import Domains, Factor, digits, group_by_scope
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_VANISHING = 1e-12
_QUESTION_WORK = 3e9  # nodes: about six seconds
SITE_COST = 100  # of drawing one site, in nodes

type Table = tuple[Scope, Callable[[], Factor]]


def block_table(block: Block, domains: Domains, scores: Callable[[Floats], LogValues]) -> Table:
    scope = domains.varying(block.group.scope)
    return scope, lambda: Factor(
        scope, scores(domains.grid(block.group.scope)).reshape(domains.shape(scope))
    )


class Allowance:
    """The work that one question may spend on new integrals. It is counted, not timed."""

    def __init__(self) -> None:
        self._left = _QUESTION_WORK

    def spend(self, work: float) -> None:
        """Before doing the work."""
        if work > self._left:
            raise IntractableModelError(
                "That question needs more integrals than a few seconds allow."
            )
        self._left -= work


@dataclass(frozen=True, eq=False)
class Solution:
    """Never changes once it is made. A question that needs new nodes works on a ``branch``."""

    coordinates: Unconstrained
    domains: Domains
    blocks: Sequence[Block]
    solver: DiscreteLaw
    limits: Limits
    tables: Sequence[
        LogValues
    ]  # each block's log mass, for every state of its scope when first solved
    first_domains: Domains
    log_neglected: float = -np.inf
    learned: tuple[int, ...] = ()  # terms that hold given Deterministics at their values
    given_sites: frozenset[int] = frozenset()
    allowance: Allowance = field(default_factory=Allowance)

    @property
    def density(self) -> Density:
        return self.coordinates.density

    @property
    def product(self) -> DiscreteSolver:
        """The solver, for what only a product of known factors can do."""
        return cast(DiscreteSolver, self.solver)

    def branch(self) -> "Solution":
        """The same solution, on a branch of the tape and with a fresh allowance."""
        other = copy(self)  # unlike `replace`, this keeps what has been worked out
        object.__setattr__(other, "coordinates", self.coordinates.branch())
        object.__setattr__(other, "allowance", Allowance())
        return other

    @property
    def plan(self) -> Plan:
        steps = integration_steps(self.density, [(x.method, x.group) for x in self.blocks])
        steps += summation_steps(self.first_domains, self.solver.method, self.truncated_sites)
        return Plan(self.density, tuple(steps))

    @cached_property
    def block_of(self) -> dict[int, Block]:
        return {site: block for block in self.blocks for site in block.group.sites}

    @cached_property
    def discrete_terms(self) -> Array:
        """Positions of the terms that belong to no block."""
        taken = [block.group.terms for block in self.blocks]
        return np.setdiff1d(np.arange(len(self.density.terms)), np.concatenate([[], *taken]))

    @cached_property
    def truncated_sites(self) -> list[int]:
        first, high = self.first_domains, self.density.high
        return [site for site, size in first.sizes.items() if first.low[site] + size <= high[site]]

    @cached_property
    def edges(self) -> dict[int, float]:
        """For each count that ends by truncation or underflow, where its last few values start."""
        found = {}
        for site in self.domains.varying(np.flatnonzero(self.density.is_count).tolist()):
            chances = self.marginal(site)
            last = np.flatnonzero(chances)[-1]
            if chances[last] < _VANISHING:  # otherwise the model itself ends it there
                width = max((last - chances.argmax()) / 100, 1)
                found[site] = self.domains.low[site] + last - width
        return found

    @property
    def quadrature_error(self) -> float:
        return sum(block.error for block in self.blocks)

    @property
    def effective_size(self) -> float:
        """How many independent draws it is worth, if it rests on a random sample."""
        return np.inf

    @property
    def is_estimate(self) -> bool:
        """Whether ``quadrature_error`` is the standard error of a random sample."""
        return self.effective_size < np.inf

    @property
    def truncation_error(self) -> float:
        return float(np.exp(min(self.log_neglected - self.solver.log_total, 0)))

    def explained(self, doing: str) -> AbstractContextManager[None]:
        return in_users_words(self.density, self.domains, doing)

    def mass_table(self, number: int) -> Table:
        block, first = self.blocks[number], self.first_domains

        def stored(values: Floats) -> LogValues:
            position = np.zeros(values.shape[1], int)
            for site, row in zip(block.group.scope, values):
                position = position * first.sizes[site] + (row - first.low[site]).astype(int)
            return self.tables[number][position]

        return block_table(block, self.domains, stored)

    def solver_for(self, nodes: NodeIds, tables: Sequence[Table]) -> DiscreteSolver:
        """Solve another product over the same sites; what has been learned still holds."""
        tape = self.density.tape
        nodes = np.append(nodes, self.learned).astype(int)
        terms = group_by_scope(nodes, scopes(Program(tape, nodes)), self.domains)
        return solve_product(tape, self.domains, terms, tables, self.limits)

    def given(self, indices: Mapping[int, int], terms: Sequence[int]) -> "Solution":
        """After learning some sites' value indices, and that some terms are not minus infinity."""
        sizes = self.domains.sizes
        evidence = {site: index for site, index in indices.items() if sizes[site] > 1}
        learned = replace(
            self,
            domains=self.domains.fixed(evidence),
            learned=(*self.learned, *terms),
            given_sites=self.given_sites.union(indices),
            solver=self.solver if terms else self.product.given(evidence),
        )
        if not terms:
            return learned
        tables = [learned.mass_table(number) for number in range(len(self.blocks))]
        with learned.explained("Conditioning on that Deterministic"):
            solver = learned.solver_for(self.density.terms[self.discrete_terms], tables)
        return replace(learned, solver=solver)

    def marginal(self, site: int) -> Probabilities:
        """Over the site's current domain."""
        return self.solver.marginal(site) if self.domains.sizes[site] > 1 else np.ones(1)

    def states(self, wanted: Sequence[Scope]) -> Iterator[tuple[Array, Probabilities]]:
        """For each scope, its possible states as ``(scope, states)`` values, and their weights."""
        varying = [self.domains.varying(scope) for scope in wanted]
        joints = self.solver.joints([scope for scope in varying if len(scope) > 1])
        for scope, free in zip(wanted, varying):
            if len(free) > 1:
                with self.explained("That question"):
                    joint = next(joints)
            else:
                joint = self.marginal(free[0]) if free else np.ones(())
            possible = np.flatnonzero(joint)
            yield self._values(scope, free, possible, joint.shape), joint.ravel()[possible]

    def _values(self, scope: Scope, free: Scope, flat: Array, shape: tuple[int, ...]) -> Array:
        # The narrowest type: a joint over 24 bits has 24 rows of 16 million values.
        low = self.domains.low[list(scope)]
        largest = max([1, *np.abs(low), *(low + self.domains.shape(scope))])
        values = np.empty((len(scope), len(flat)), np.min_scalar_type(-int(largest) - 1))
        for start in range(0, len(flat), 2**18):
            indices = digits(flat[start : start + 2**18], shape)
            values[:, start : start + 2**18] = self.domains.values(
                np.array(scope, int), free, indices
            )
        return values

    @property
    def cost_of_draw(self) -> float:
        """In nodes. Quadrature draws by rejection, at some three evaluations of the density each."""
        return SITE_COST * self.density.n_sites + 3 * self.density.program.cost * bool(
            self.quadrature_error
        )

    def sample(self, count: int, rng: np.random.Generator) -> States:
        """Independent states, ``(sites, count)``."""
        states = np.repeat(self.domains.low[:, None], count, axis=1)
        states[list(self.solver.sites)] += self.product.sample(count, rng)
        for block in self.blocks:
            states[list(block.group.sites)] = block.sample(states[list(block.group.scope)], rng)
        return states
