"""Chooses the law of each node of a nested posterior, by which kinds of site it uses."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Indices, NodeIds
from ppl_bayes.collapse.inner.gaussian import GaussianPart
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import degrees, scopes
from ppl_bayes.integrate.cubature import RangedFunction
from ppl_bayes.integrate.integrand import Conditioned
from ppl_bayes.integrate.quadrature import Integral
from ppl_bayes.posterior.nested import NestedSolution
from ppl_bayes.posterior.queries.estimated_law import EstimatedLaw
from ppl_bayes.posterior.queries.inner_law import FunctionLaw, InnerLaw
from ppl_bayes.posterior.queries.numeric_law import NumericLaw

_VALUES = 2**24  # nodes times lanes, held at once


class OuterLaw(NumericLaw):
    """Nodes of the outer sites alone."""

    solution: NestedSolution

    @cached_property
    def _components(self) -> list[tuple[Integral, RangedFunction]]:
        collapsed, tape = self.solution.collapsed, self.solution.density.tape
        program = Program(
            tape, collapsed.rewrite(tape, self.nodes), [*self.scope, *collapsed.slots]
        )
        assert isinstance(self.solution.integral, Integral)
        return [(self.solution.integral, Conditioned(program, self.states[:, 0]).ranged_terms)]


def nested_laws(
    solution: NestedSolution, nodes: NodeIds
) -> Iterator[tuple[Indices, InnerLaw | OuterLaw | EstimatedLaw]]:
    """Yield positions among nodes that use some continuous site, each time with their law."""
    collapsed, domains = solution.collapsed, solution.domains
    group_of = {x: group for part in collapsed.parts for group in part.groups for x in group.sites}
    program = Program(solution.density.tape, nodes)
    members = defaultdict(list)
    for place, (used, degree) in enumerate(
        zip(scopes(program), degrees(program, collapsed.part_of))
    ):
        groups = {group_of[site] for site in used if site in group_of}
        scope = domains.varying(
            sorted({*used, *(site for group in groups for site in group.scope)})
        )
        inner = [site for site in used if site in group_of]
        parts = frozenset(collapsed.part_of[site] for site in inner)
        members[scope, parts, degree > 1, len(inner) > 1].append(place)
    n_nodes = len(solution.integral.nodes[1])
    for (scope, parts, is_function, _), places in members.items():
        if solution.is_estimate:
            size = max(1, _VALUES // (n_nodes * domains.count(scope)))
            for chosen in np.array_split(places, min(len(places), 1 + len(places) // size)):
                inner_law = (
                    InnerLaw(solution, nodes[chosen], scope) if parts and not is_function else None
                )
                yield chosen, EstimatedLaw(solution, nodes[chosen], inner_law)
            continue
        if not (scope or parts):
            held = tuple(
                x
                for x in Program(solution.density.tape, nodes[places]).slots.tolist()
                if x in domains.sizes
            )
            for chosen in np.array_split(places, 1 + len(places) // 64):
                yield (
                    chosen,
                    OuterLaw(
                        solution, nodes[chosen], held, domains.low[list(held), None], np.ones(1)
                    ),
                )
            continue
        is_wide = is_function or not all(isinstance(part, GaussianPart) for part in parts)
        size = max(1, _VALUES // (n_nodes * domains.count(scope) * (30 if is_wide else 1)))
        for chosen in np.array_split(places, min(len(places), 1 + len(places) // size)):
            yield chosen, (FunctionLaw if is_function else InnerLaw)(solution, nodes[chosen], scope)
