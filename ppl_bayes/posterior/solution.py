"""A solved model: a collapsed model, and weighted nodes for its outer variables.

With no outer variable there is one node. Every law is a mixture over the nodes and the states of
some discrete sites, of what the parts give in each such *lane*.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import cast

import numpy as np

from ppl_bayes.base.arrays import (
    Array,
    Floats,
    Indices,
    LogValues,
    NodeIds,
    Points,
    Probabilities,
    States,
)
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import plural
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.count_cuts import OUTER_TAIL
from ppl_bayes.collapse.discrete.products import solve_product
from ppl_bayes.collapse.discrete.solver import (
    DiscreteLaw,
    DiscreteSolver,
    Limits,
    restrict,
)
from ppl_bayes.collapse.failures import in_users_words
from ppl_bayes.collapse.parts.part import Given, Part
from ppl_bayes.collapse.plan import Plan, Step, integration_steps, summation_steps
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, scopes
from ppl_bayes.graph.factors import Domains, Factor, PendingFactor, digits, group_by_scope
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.nodes import Accuracy, Rule, WeightedNodes

type NamedValue = tuple[str, tuple[str, ...]]  # a quantity, and the state of each element

_VANISHING = 1e-12
_QUESTION_WORK = 3e9  # nodes: about six seconds
_SITE_COST = 100  # of drawing one site, in nodes

_MAX_LANES = 2**23  # discrete states times outer nodes


def part_table(
    collapsed: Collapsed, domains: Domains, part: Part, scores: Callable[[Given], LogValues]
) -> PendingFactor:
    """A factor of a part's scores in each state of its scope."""
    scope = domains.varying(part.scope)

    @cache
    def make() -> Factor:
        given = Given(np.array(part.scope, int), domains.grid(part.scope), collapsed.default)
        return Factor(scope, scores(given).reshape(domains.shape(scope)))

    return scope, make


@dataclass(frozen=True)
class Lanes:
    """The weights are made to add up to one to the last digit, or a mean far from zero would move."""

    given: Given
    weights: Probabilities

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", self.weights / self.weights.sum())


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
    """Never changes once it is made. A question that adds to the tape works on a ``branch``.

    Attributes
    ----------
    outer : the nodes
    solver : the law of the discrete sites, averaged over the nodes
    domains, first_domains : their values now, and before anything was given
    inner_accuracy, log_neglected : of the parts' integrals; and the evidence that cuts leave out
    learned : terms that hold given Deterministics at their values
    given_values : all that was given, in the user's names of quantities and of states
    masses : unless it is nested, each part's integral as a factor
    solve_again : if it is nested, solves a copy whose ``domains`` and ``learned`` have changed
    """

    coordinates: Unconstrained
    collapsed: Collapsed
    outer: WeightedNodes
    solver: DiscreteLaw
    domains: Domains
    first_domains: Domains
    inner_accuracy: Accuracy = field(default_factory=Accuracy)
    log_neglected: float = -np.inf
    learned: tuple[int, ...] = ()
    given_sites: frozenset[int] = frozenset()
    given_values: frozenset[NamedValue] = frozenset()
    masses: Mapping[Part, Factor] = field(default_factory=dict)
    solve_again: Callable[["Solution"], "Solution"] | None = None
    allowance: Allowance = field(default_factory=Allowance)

    @property
    def limits(self) -> Limits:
        return self.collapsed.limits

    @property
    def log_mass(self) -> float:
        return self.solver.log_total

    @property
    def accuracy(self) -> Accuracy:
        cut = Accuracy(bounded=float(np.exp(min(self.log_neglected - self.log_mass, 0))))
        return self.outer.accuracy + self.inner_accuracy + cut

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
        collapsed, outer = self.collapsed, tuple(self.collapsed.outer.tolist())
        methods = [(part.method, group) for part in collapsed.parts for group in part.groups]
        steps = integration_steps(self.density, sorted(methods, key=lambda x: x[1].sites))
        summed = "elimination" if collapsed.is_nested else self.solver.method
        steps += summation_steps(self.first_domains, summed, self.truncated_sites, outer)
        size = plural(len(collapsed.slots), "dimension")
        if self.accuracy.is_random:
            worth = f"worth {self.accuracy.effective_size:,.0f} independent draws"
            n_annealed = len(collapsed.slots) - len(self.outer.heavy_axes)
            size += f", {n_annealed:,} of them annealed from a Gaussian fit" * bool(n_annealed)
            steps.append(Step(outer, "estimated", f"by importance sampling in {size}, {worth}"))
        elif outer:
            steps.append(Step(outer, "integrated", f"by quadrature in {size}"))
        return Plan(self.density, tuple(steps))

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

    def typical_points(self, count: int) -> Points:
        return self.outer.typical_points(count)

    def likely_points(self) -> Points:
        return self.outer.central_points(OUTER_TAIL)

    def last_chances(self, sites: Indices) -> Probabilities:
        return np.array([self.marginal(site)[-1] for site in sites.tolist()])

    def explained(self, doing: str) -> AbstractContextManager[None]:
        return in_users_words(self.density, self.domains, doing)

    def mass_table(self, part: Part) -> PendingFactor:
        return self.masses[part].scope, lambda: self.masses[part]

    def solver_for(self, nodes: NodeIds, tables: Sequence[PendingFactor]) -> DiscreteSolver:
        """Solve another product over the same sites; what has been learned still holds."""
        tape = self.density.tape
        nodes = np.append(nodes, self.learned).astype(int)
        terms = group_by_scope(nodes, scopes(Program(tape, nodes)), self.domains)
        return solve_product(tape, self.domains, terms, tables, self.limits)

    def given(
        self,
        indices: Mapping[int, int],
        terms: Sequence[int],
        named: Iterable[NamedValue] = (),
    ) -> "Solution":
        """After learning some sites' value indices, and that some terms are not minus infinity."""
        sizes = self.domains.sizes
        evidence = {site: index for site, index in indices.items() if sizes[site] > 1}
        learned = replace(
            self,
            domains=self.domains.fixed(evidence),
            learned=(*self.learned, *terms),
            given_sites=self.given_sites.union(indices),
            given_values=self.given_values.union(named),
            masses={x: cast(Factor, restrict(each, evidence)) for x, each in self.masses.items()},
        )
        if self.solve_again:
            return self.solve_again(learned)
        if not terms:
            return replace(learned, solver=self.product.given(evidence))
        with learned.explained("Conditioning on that Deterministic"):
            own = self.density.terms[self.collapsed.own_terms]
            solver = learned.solver_for(own, list(map(learned.mass_table, self.masses)))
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

    def given_states(self, sites: Sequence[int], states: Floats) -> Given:
        """A lane for each state of some discrete sites, where there is no outer variable."""
        return Given(np.array(sites, int), states, self.collapsed.default)

    def lanes(self, scope: Scope, rule: Rule) -> Lanes:
        """If it is nested: every pair of a node and a state of the ``scope`` that has a weight."""
        (points, weights), collapsed = rule, self.collapsed
        if not (scope := self.domains.varying(scope)):
            return Lanes(collapsed.given(points), weights)
        if self.domains.count(scope) * len(weights) > _MAX_LANES:
            raise IntractableModelError(f"{self.density.names(scope)} have too many joint states.")
        passes = collapsed.passes(len(weights), collapsed.sums.discrete.n_entries)
        joint = np.concatenate([collapsed.sums.joint(scope, points[:, x]) for x in passes], -1)
        joint = (joint * weights).ravel()
        given = collapsed.sums.tables.given(points, np.array(scope), self.domains.grid(scope))
        return Lanes(given[np.flatnonzero(joint > 1e-16)], joint[joint > 1e-16])

    @property
    def cost_of_draw(self) -> float:
        """In nodes. Quadrature draws by rejection, at some three evaluations of the density each."""
        if self.collapsed.is_nested:
            return _SITE_COST * self.density.n_sites + 5 * self.collapsed.cost
        rejected = 3 * self.density.program.cost * bool(self.accuracy.estimated)
        return _SITE_COST * self.density.n_sites + rejected

    def sample(self, count: int, rng: np.random.Generator) -> States:
        """Independent states, ``(sites, count)``."""
        if self.collapsed.is_nested:
            return self.collapsed.sample(self.outer.sample(count, rng), rng)
        states = np.repeat(self.domains.low[:, None], count, axis=1)
        states[list(self.solver.sites)] += self.product.sample(count, rng)
        self.collapsed.draw_parts(self.given_states(range(len(states)), states), states, rng)
        return states
