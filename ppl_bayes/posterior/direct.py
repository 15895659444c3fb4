"""Solves a model with no outer variable: its continuous sites fall into small or conjugate groups.

    p(data) = sum over discrete z of  f(z) * product over groups g of  integral of f_g(x_g, z) dx_g

Each part is integrated once for each state of the discrete sites that it uses, and becomes one
more table in the sum.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ppl_bayes.base.arrays import LogValues, Mask
from ppl_bayes.base.errors import IntractableModelError, outcome, unless_refused
from ppl_bayes.base.streams import stream
from ppl_bayes.base.words import count_text
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser, with_true_conjugates
from ppl_bayes.collapse.count_cuts import BoundedCuts
from ppl_bayes.collapse.discrete.products import solve_product
from ppl_bayes.collapse.discrete.solver import MAX_TABLE, Limits, TooLargeError
from ppl_bayes.collapse.failures import TooMuchWorkError, in_users_words
from ppl_bayes.collapse.groups import Group, find_groups
from ppl_bayes.collapse.parts.methods import CLOSED_FORMS, NUMERICAL
from ppl_bayes.collapse.parts.part import Given, Part, Setting
from ppl_bayes.collapse.refining import Cuts, refine
from ppl_bayes.collapse.split import TYPICAL_COUNT, split_at, typical_sizes
from ppl_bayes.graph.factors import Domains, group_by_scope
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.pymc.verify import verify_terms
from ppl_bayes.integrate.nodes import Accuracy, PointMass
from ppl_bayes.integrate.quadrature import MAX_DIMENSIONS
from ppl_bayes.posterior.solution import Solution, part_table

_MAX_WORK = 3e10  # nodes, for one part: about a minute
_SLOW_WORK = 1.5e9
_VERIFIED_STATES = 5
_MANY_STATES = 2**17  # of one part's scope: every quantile then searches a mixture of so many


def plan_directly(
    coordinates: Unconstrained,
    limits: Limits,
    method: str,
    not_conjugate: frozenset[int] = frozenset(),
) -> Collapser | IntractableModelError:
    """Each group with its cheapest method among those that ``method`` allows; or why there is none."""
    methods = CLOSED_FORMS * (method != "quadrature") + NUMERICAL * (method != "closed_form")
    setting = Setting(coordinates, not_conjugate=not_conjugate)
    split = split_at(setting, find_groups(coordinates), methods)
    if split.unclaimed:
        return _no_method(coordinates.density, split.unclaimed[0], method)
    collapser = Collapser(coordinates, split, limits)
    return parts if isinstance(parts := outcome(lambda: collapser.parts), Exception) else collapser


def _no_method(density: Density, group: Group, method: str) -> IntractableModelError:
    names = density.names(group.sites)
    if method == "closed_form":
        return IntractableModelError(
            f'The posterior of {names} has no closed form that ppl_bayes knows. Use method="auto".'
        )
    unless = "" if method == "quadrature" else " with no known closed form"
    return TooMuchWorkError(
        f"{names} form {len(group.coordinates):,} linked continuous dimensions{unless}, above the "
        f"limit of {MAX_DIMENSIONS} for quadrature. Fix some of them, or use pb.sample, which needs "
        "no exact reference."
    )


def is_slow(plan: Collapser) -> bool:
    """Whether it would take more than about three seconds."""
    density, sizes = plan.coordinates.density, typical_sizes(plan.coordinates.density)
    sizes = np.where(density.is_count, np.minimum(sizes, TYPICAL_COUNT + 1), sizes)
    lowest = Given(np.zeros(0, int), np.zeros((0, 1)), density.low)
    with np.errstate(over="ignore"):
        counts = np.array([sizes[list(part.scope)].prod() for part in plan.parts])
        is_large = (
            counts @ [x.cost for x in plan.parts] > _SLOW_WORK or (counts > _MANY_STATES).any()
        )
    return bool(is_large) or any(part.is_awkward(lowest) for part in plan.parts)


def solve_directly(plan: Collapser | IntractableModelError, method: str) -> Solution:
    if isinstance(plan, IntractableModelError):
        raise plan
    coordinates, limits, density = plan.coordinates, plan.limits, plan.coordinates.density

    def solve(counts: Mask, not_conjugate: frozenset[int]) -> Solution:
        own = plan_directly(coordinates, limits, method, not_conjugate) if not_conjugate else plan
        if isinstance(own, IntractableModelError):
            raise own
        if counts.any():
            cuts: Cuts = BoundedCuts(coordinates, counts)
        else:
            cuts = Cuts(Domains.between(density.low, density.high, density.discrete))
        found = refine(own, cuts, partial(_sum, method), 0, 0)[0]
        if found.accuracy.estimated and found.log_mass > -np.inf:
            # A peak counts only if PyMC's own density is as high there.
            verify_terms(density, found.sample(_VERIFIED_STATES, stream("verified states")))
        return replace(found, log_neglected=cuts.log_neglected)

    endless = density.discrete & np.isinf(density.high - density.low)
    found = outcome(lambda: with_true_conjugates(density, partial(solve, endless)))
    if not isinstance(found, IntractableModelError):
        return found
    # A count's far bound, the user's or that of overflow, may lie well past any prior mass.
    cut = partial(with_true_conjugates, density, partial(solve, density.is_count))
    if (density.is_count != endless).any() and (solution := unless_refused(cut)):
        return solution
    raise found


def _sum(method: str, collapsed: Collapsed) -> Solution:
    density, domains, own = collapsed.density, collapsed.domains, collapsed.own_terms
    terms = group_by_scope(density.terms[own], [density.scopes[x] for x in own.tolist()], domains)
    method = method if method in ("enumeration", "elimination") else "auto"
    tables = {x: part_table(collapsed, domains, x, partial(_log_mass, x)) for x in collapsed.parts}
    with in_users_words(density, domains, "The exact posterior"):
        for part in collapsed.parts:
            _require_affordable(collapsed, part)
        solver = solve_product(
            density.tape, domains, terms, [*tables.values()], collapsed.limits, method
        )
    return Solution(
        collapsed.coordinates,
        collapsed,
        PointMass(solver.log_total),
        solver,
        domains,
        domains,
        inner_accuracy=sum((part.accuracy for part in collapsed.parts), Accuracy()),
        masses={part: make() for part, (_, make) in tables.items()},
    )


def _log_mass(part: Part, given: Given) -> LogValues:
    return part.log_masses(given).sum(axis=0)


def _require_affordable(collapsed: Collapsed, part: Part) -> None:
    density, count = collapsed.density, collapsed.domains.count(part.scope)
    if count > (limit := collapsed.limits.max_table):
        raise TooLargeError(part.scope, count, limit, count <= MAX_TABLE)
    if count > (allowed := int(_MAX_WORK / part.cost)):
        n_terms = sum(density.count_rows(group.terms) for group in part.groups)
        each = (
            f"once for each of the {count_text(count)} states of {density.names(part.scope)}; "
            f"the limit at this size is {allowed:,}"
            if allowed
            else f"over {n_terms:,} terms, which takes {part.cost / _MAX_WORK:.2g} times the limit of work"
        )
        raise TooMuchWorkError(
            f"{density.names(part.sites)} would have to be integrated {each}. Use fewer states or "
            "less data, or use pb.sample."
        )
