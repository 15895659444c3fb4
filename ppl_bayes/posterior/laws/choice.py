"""The exact posterior law of any tape nodes, or ``IntractableModelError``.

Nodes that use the same discrete sites and the same parts in the same way share one law.
A moment that does not exist is NaN here; the public layer raises.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, NodeIds, Probabilities
from ppl_bayes.base.errors import IntractableModelError, outcome, unless_refused
from ppl_bayes.collapse.discrete.sums import find_sums
from ppl_bayes.collapse.parts.part import Part
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, degrees, distinct, scopes, summands
from ppl_bayes.posterior.laws.affine import AffineLaw
from ppl_bayes.posterior.laws.by_state import Atoms
from ppl_bayes.posterior.laws.distribution import Distribution, Law, Moments, gather
from ppl_bayes.posterior.laws.estimated import EstimatedLaw
from ppl_bayes.posterior.laws.function import FunctionLaw
from ppl_bayes.posterior.laws.monotone import Chain, Transformed
from ppl_bayes.posterior.laws.numeric import NumericLaw
from ppl_bayes.posterior.solution import Lanes, Solution

_VALUES = 2**24  # held at once
_MANY_STATES = 2**10  # of a sum's sites, from which convolving is quicker than listing


@dataclass(frozen=True)
class _Events:
    """Nodes that are 1 with these probabilities, and else 0."""

    chances: Probabilities

    def mean(self) -> Floats:
        return self.chances

    def sd(self) -> Floats:
        return np.sqrt(self.chances * (1 - self.chances))


def laws(solution: Solution, nodes: NodeIds) -> Iterator[tuple[Indices, Law]]:
    """Yield positions among the flat ``nodes``, each time with their law."""
    density, domains = solution.density, solution.domains
    used = scopes(Program(density.tape, nodes))
    once, which = distinct(used)
    is_discrete = np.array([density.discrete[list(scope)].all() for scope in once], bool)[which]
    rest = np.ones(len(nodes), bool)
    for place in np.flatnonzero(is_discrete & hasattr(solution.solver, "law_of_sum")).tolist():
        if domains.count(used[place]) > _MANY_STATES and (
            law := _by_convolution(solution, nodes[place])
        ):
            rest[place] = False
            yield np.array([place]), law
    places = np.flatnonzero(rest)
    yield from (
        (places[x], each)
        for x, each in _by_kind(solution, nodes[places], [used[x] for x in places])
    )


def _by_convolution(solution: Solution, node: int) -> Atoms | None:
    """For a function of one long sum, whose sites have too many joint states to list."""
    tape, nodes = solution.density.tape, np.array([node])
    found = find_sums(tape, nodes, solution.domains)
    if len(found) != 1:
        return None
    function = Program(tape.with_inputs(np.array([found[0].node])), nodes)
    if len(function.inputs) != 1:
        return None
    with solution.explained("That sum"):
        weights = cast(Any, solution.solver).law_of_sum(found[0])
    possible = np.flatnonzero(weights)
    law = Atoms(
        solution, nodes, (), _lanes(solution, (), np.zeros((0, len(possible))), weights[possible])
    )
    law.values = function(found[0].base + found[0].step * possible[None])
    return law


def _lanes(solution: Solution, scope: Scope, states: Floats, weights: Probabilities) -> Lanes:
    return Lanes(solution.given_states(scope, states), weights)


@dataclass(frozen=True)
class _Kind:
    """What the nodes that share a law have in common."""

    law: type
    scope: Scope  # the discrete sites that they and their groups use
    parts: frozenset[Part]
    detail: object  # the groups or sites of an integral, or roughly the number of summands

    @property
    def is_by_state(self) -> bool:
        return self.law in (Atoms, NumericLaw)


def _kind(solution: Solution, used: Scope, *, is_affine: bool) -> _Kind:
    collapsed, discrete = solution.collapsed, solution.density.discrete
    inner = tuple(site for site in used if site in collapsed.group_of)
    groups = frozenset(collapsed.group_of[site] for site in inner)
    parts = frozenset(collapsed.part_of[site] for site in inner)
    linked = {*used, *(site for group in groups for site in group.scope)}
    scope = tuple(sorted(site for site in linked if discrete[site]))
    if all(discrete[site] for site in used):
        return _Kind(Atoms, scope, parts, None)
    if not all(part.has_laws for part in parts):
        return _Kind(NumericLaw, scope, parts, groups)
    if not (inner or solution.domains.varying(scope) or solution.accuracy.is_random):
        return _Kind(NumericLaw, scope, parts, None)
    if is_affine or collapsed.is_nested:
        return _Kind(AffineLaw if is_affine else FunctionLaw, scope, parts, min(len(inner), 3))
    return _Kind(NumericLaw, scope, parts, inner)


def _by_kind(
    solution: Solution, nodes: NodeIds, used: list[Scope]
) -> Iterator[tuple[Indices, Law]]:
    collapsed, members = solution.collapsed, defaultdict(list)
    degree = degrees(Program(solution.density.tape, nodes), collapsed.part_of).tolist()
    kind_of = cache(partial(_kind, solution))
    for place, own in enumerate(used):
        members[kind_of(own, is_affine=degree[place] <= 1)].append(place)
    listed = dict.fromkeys(x for x in members if x.is_by_state or not collapsed.is_nested)
    all_states = solution.states([kind.scope for kind in listed])
    for kind, places in members.items():
        lanes = _lanes(solution, kind.scope, *next(all_states)) if kind in listed else None
        size = _nodes_at_once(solution, kind, lanes, max((used[x] for x in places), key=len))
        for chosen in np.split(np.array(places), range(size, len(places), size)):
            if lanes is None and solution.accuracy.is_random:
                affine = kind.law is AffineLaw and bool(kind.parts)
                yield chosen, EstimatedLaw(solution, nodes[chosen], kind.scope, affine=affine)
            else:
                yield chosen, kind.law(solution, nodes[chosen], kind.scope, lanes)


def _nodes_at_once(solution: Solution, kind: _Kind, lanes: Lanes | None, widest: Scope) -> int:
    group_of = solution.collapsed.group_of
    if lanes:
        groups = {group_of[site] for site in widest if site in group_of}
        held = 2 * len(lanes.weights) * (1 + sum(len(group.sites) for group in groups))
        return max(1, min(_VALUES // held, 64 if kind.is_by_state else _VALUES))
    has_rule = kind.law is FunctionLaw or any(part.audit for part in kind.parts)
    held = len(solution.outer.rule[1]) * solution.domains.count(kind.scope)
    return max(1, _VALUES // (held * (100 if has_rule and not solution.accuracy.is_random else 1)))


def _distributions(solution: Solution, nodes: NodeIds) -> Iterator[tuple[Indices, Distribution]]:
    """The same, with any monotone function taken off a node, and applied to its argument's law."""
    chain = Chain.of(solution.density.tape, nodes, np.flatnonzero(~solution.density.discrete))
    for places, law in laws(solution, chain.cores):
        yield places, Transformed(law, chain[places]) if chain.links else law


def _moments(solution: Solution, nodes: NodeIds) -> Iterator[tuple[Indices, Moments]]:
    """The same, with a comparison a <= b read off the CDF of a - b, which has no jump to follow."""
    tape, rest = solution.density.tape, np.ones(len(nodes), bool)
    tests = np.flatnonzero(np.isin(tape.op[nodes], (Op.LT, Op.LE)))
    if len(tests):
        continuous = np.flatnonzero(~solution.density.discrete)
        tests = tests[degrees(Program(tape, nodes[tests]), continuous) > 0]
    if len(tests):
        a, b, is_strict = tape.a[nodes[tests]], tape.b[nodes[tests]], tape.op[nodes[tests]] == Op.LT
        is_above = tape.is_const(a)
        sides = np.where(is_above, b, np.where(tape.is_const(b), a, tape.apply(Op.SUB, a, b)))
        limits = np.where(is_above, tape.value[a], np.where(tape.is_const(b), tape.value[b], 0))
        limits = np.where(is_strict != is_above, np.nextafter(limits, -np.inf), limits)
        for places, law in _distributions(solution, sides):
            core = getattr(law, "core", law)
            if isinstance(core, NumericLaw) and (core.n_dimensions == 1 or core.turns):
                continue  # following the jump finds rarer events, and the narrow ones at a turn
            if (found := unless_refused(partial(law.cdf, limits[None, places]))) is not None:
                below = np.clip(found[0], 0, 1)
                rest[tests[places]] = False
                yield tests[places], _Events(np.where(is_above[places], 1 - below, below))
    places = np.flatnonzero(rest)
    yield from ((places[x], law) for x, law in laws(solution, nodes[places]))


def _gather(solution: Solution, nodes: NodeIds, ask: Callable[[Moments], Floats]) -> Floats:
    return gather(nodes, partial(_moments, solution.branch()), ask)


def of_distributions(
    solution: Solution, nodes: NodeIds, ask: Callable[[Distribution], Floats], *leading: int
) -> Floats:
    return gather(nodes, partial(_distributions, solution.branch()), ask, *leading)


def _site_moments(solution: Solution, nodes: NodeIds) -> tuple[Floats, Floats] | None:
    """Discrete sites' means and variances, straight from their marginals."""
    density, tape = solution.density, solution.density.tape
    if not (tape.op[nodes] == Op.INPUT).all():
        return None
    sites = tape.value[nodes].astype(int)
    if not density.discrete[sites].all():
        return None
    means, variances = np.empty((2, sites.size))
    for place, site in enumerate(sites.ravel().tolist()):
        weights = solution.marginal(site)
        steps = np.arange(len(weights))
        means[place] = weights @ steps
        variances[place] = weights @ (steps - means[place]) ** 2
    return solution.domains.low[sites] + means.reshape(sites.shape), variances.reshape(sites.shape)


def mean(solution: Solution, nodes: NodeIds) -> Floats:
    if moments := _site_moments(solution, nodes):
        return moments[0]
    found = outcome(lambda: _gather(solution, nodes, lambda law: law.mean()))
    if not isinstance(found, IntractableModelError):
        return found
    # The mean of a sum needs only its terms' laws, not their joint.
    solution = solution.branch()
    parts = [summands(solution.density.tape, node)[0] for node in nodes.reshape(-1, 1)]
    if all(len(terms) == 1 for terms in parts):
        raise found
    means = _gather(solution, np.concatenate(parts), lambda law: law.mean())
    return np.add.reduceat(means, np.cumsum([0, *map(len, parts[:-1])])).reshape(nodes.shape)


def sd(solution: Solution, nodes: NodeIds) -> Floats:
    if moments := _site_moments(solution, nodes):
        return np.sqrt(moments[1])
    return _gather(solution, nodes, lambda law: law.sd())


def summary(solution: Solution, nodes: NodeIds, levels: Floats) -> Floats:
    """Rows of means, SDs and quantiles, with each law made only once."""

    def ask(law: Law) -> Floats:
        return np.vstack([law.mean(), law.sd(), law.quantiles(levels)])

    return gather(nodes, partial(laws, solution.branch()), ask, 2 + len(levels))


def quantile(solution: Solution, nodes: NodeIds, levels: Floats) -> Floats:
    return of_distributions(solution, nodes, lambda law: law.quantiles(levels), len(levels))
