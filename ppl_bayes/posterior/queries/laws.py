"""The exact posterior law of any tape nodes, or ``IntractableModelError``.

Nodes that use the same discrete sites and the same blocks share one of three kinds of law.
A moment that does not exist is NaN here; the public layer raises.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, NodeIds, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.discrete.sums import find_sums
from ppl_bayes.collapse.groups import Block
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, degrees, scopes, summands
from ppl_bayes.posterior.queries import quantiles
from ppl_bayes.posterior.queries.affine_law import Affine
from ppl_bayes.posterior.queries.distribution import Distribution, Law, Moments, gather
from ppl_bayes.posterior.queries.mixture import Mixture
from ppl_bayes.posterior.queries.monotone import Chain, Transformed
from ppl_bayes.posterior.queries.numeric_law import NumericLaw
from ppl_bayes.posterior.solution import Solution

_VALUES = 2**23  # held at once
_MANY_STATES = 2**10  # of a sum's sites, from which convolving is quicker than listing


class Atoms(Mixture):
    """Nodes that depend on discrete sites alone."""

    @cached_property
    def values(self) -> Floats:
        return Program(self.solution.density.tape, self.nodes, self.scope)(self.states)

    def _means(self) -> Floats:
        return self.values

    def _squares(self, centre: Floats) -> Floats:
        return (self.values - centre[:, None]) ** 2

    def _quantiles(self, levels: Floats) -> Floats:
        return np.array([quantiles.of_atoms(row, self.weights, levels) for row in self.values]).T

    def cdf(self, x: Floats) -> Probabilities:
        return quantiles.cdf_of_atoms(self.values, self.weights, x)

    def density(self, x: Floats) -> Floats:
        return np.zeros((len(x), len(self.nodes)))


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
    is_discrete = np.array([density.discrete[list(scope)].all() for scope in used], bool)
    rest = np.ones(len(nodes), bool)
    for place in np.flatnonzero(is_discrete & hasattr(solution.solver, "law_of_sum")).tolist():
        if domains.count(used[place]) > _MANY_STATES and (
            law := _by_convolution(solution, nodes[place])
        ):
            rest[place] = False
            yield np.array([place]), law
    if solution.solver.method == "nested":
        from ppl_bayes.posterior.queries.nested_laws import nested_laws  # numba is slow to import

        places, rest = np.flatnonzero(~is_discrete), rest & is_discrete
        yield from (
            (places[x], each) for x, each in nested_laws(cast(Any, solution), nodes[places])
        )
    places = np.flatnonzero(rest)
    yield from ((places[x], each) for x, each in _mixtures(solution, nodes[places]))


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
    law = Atoms(solution, nodes, (), np.zeros((0, len(possible))), weights[possible])
    law.values = function(found[0].base + found[0].step * possible[None])
    return law


def _mixtures(solution: Solution, nodes: NodeIds) -> Iterator[tuple[Indices, Law]]:
    density, tape = solution.density, solution.density.tape
    program = Program(tape, nodes)
    degree = degrees(program, solution.block_of)
    members: dict[tuple[Scope, frozenset[Block], bool, Scope], list[int]] = defaultdict(list)
    for place, used in enumerate(scopes(program)):
        real = tuple(site for site in used if not density.discrete[site])
        blocks = frozenset(solution.block_of[site] for site in real)
        linked = {*used, *(site for block in blocks for site in block.group.scope)}.difference(real)
        closed = all(isinstance(block, ClosedForm) for block in blocks)
        affine = closed and degree[place] <= 1
        alone = real if closed and not affine else ()
        members[tuple(sorted(linked)), blocks, bool(affine), alone].append(place)
    all_states = solution.states([key[0] for key in members])
    for ((scope, blocks, affine, _), places), (values, weights) in zip(members.items(), all_states):
        width = 1 + sum(len(block.group.sites) for block in blocks)
        step = max(1, min(_VALUES // (len(weights) * width), len(places) if affine else 64))
        for start in range(0, len(places), step):
            chosen = np.array(places[start : start + step])
            kind = Atoms if not blocks else Affine if affine else NumericLaw
            yield chosen, kind(solution, nodes[chosen], scope, values, weights)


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
            if isinstance(core, NumericLaw) and core.n_dimensions == 1:
                continue  # following the jump is as quick there, and finds rarer events
            with suppress(IntractableModelError):
                below = np.clip(law.cdf(limits[None, places])[0], 0, 1)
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
    try:
        return _gather(solution, nodes, lambda law: law.mean())
    except IntractableModelError:
        # The mean of a sum needs only its terms' laws, not their joint.
        solution = solution.branch()
        parts = [summands(solution.density.tape, node)[0] for node in nodes.reshape(-1, 1)]
        if all(len(terms) == 1 for terms in parts):
            raise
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
