"""The posterior law of any tape nodes: their means, standard deviations and quantiles.

Nodes that use the same discrete sites and the same blocks share one of three kinds of law.
A moment that does not exist is NaN here; the public layer raises.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from scipy import stats

from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact import quantiles
from ppl_bayes.exact.closed_form import ClosedForm
from ppl_bayes.exact.conjugate_family import Conjugate, weighted_sum
from ppl_bayes.exact.groups import Block, probe
from ppl_bayes.exact.linear_gaussian import Gaussian
from ppl_bayes.exact.numeric_law import NumericLaw
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.ops import Array, Op
from ppl_bayes.graph.program import Program
from ppl_bayes.graph.structure import Scope, degrees, scopes, summands

_VALUES = 2**23  # held at once


class Law(Protocol):
    def mean(self) -> Array: ...

    def sd(self) -> Array: ...

    def quantiles(self, levels: Array) -> Array:
        """``(levels, nodes)``."""


class Atoms:
    """Nodes that depend on discrete sites alone."""

    def __init__(self, program: Program, values: Array, weights: Array) -> None:
        self.values, self.weights = program(values), weights

    def mean(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.values @ self.weights

    def sd(self) -> Array:
        with np.errstate(invalid="ignore"):
            return np.sqrt((self.values - self.mean()[:, None]) ** 2 @ self.weights)

    def quantiles(self, levels: Array) -> Array:
        return np.array([quantiles.of_atoms(row, self.weights, levels) for row in self.values]).T


class Affine:
    """Nodes that are, in each discrete state, a weighted sum of sites with closed forms."""

    def __init__(
        self, solution: Solution, nodes: Array, scope: Scope, values: Array, weights: Array
    ):
        self._solution, self._nodes, self._scope = solution, nodes, scope
        self._values, self.weights = values, weights
        tape = solution.density.tape
        self._sites = [site for site in Program(tape, nodes).slots.tolist() if site not in scope]
        program = Program(tape, nodes, [*scope, *self._sites])
        count = len(self._sites)
        self.offset, self._slopes = probe(program, values, np.zeros(count), np.arange(count))

    def _parts(self) -> Iterator[tuple[slice, Conjugate, Array, Array]]:
        """For each block and run of states: the posterior, its sites in use, and their slopes."""
        columns = defaultdict(list)
        for column, site in enumerate(self._sites):
            columns[self._solution.block_of[site]].append(column)
        for block, used in columns.items():
            assert isinstance(block, ClosedForm)
            sites = np.searchsorted(block.group.sites, np.array(self._sites)[used])
            values = self._values[np.searchsorted(self._scope, block.group.scope)]
            for part, posterior in block.batches(values):
                yield part, posterior, sites, self._slopes[part][..., used]

    def _means(self) -> Array:
        means = self.offset.copy()
        for part, posterior, sites, slopes in self._parts():
            means[part] += weighted_sum(slopes, posterior.mean()[:, sites])
        return means

    def mean(self) -> Array:
        return self.weights @ self._means()

    def sd(self) -> Array:
        means = self._means()
        variances = (means - self.weights @ means) ** 2
        for part, posterior, sites, slopes in self._parts():
            variances[part] += posterior.variance(sites, slopes)
        return np.sqrt(self.weights @ variances)

    def components(self) -> list[tuple[Array, Array, Array, Any]] | None:
        """Weights, centres and signed scales, with the law of the variable that they scale."""
        parts = list(self._parts())
        laws = [x.sum_law(sites) if isinstance(x, Gaussian) else None for _, x, sites, _ in parts]
        if all(law is not None and law.dist.name == "norm" for law in laws):
            variances = np.zeros_like(self.offset)
            for part, posterior, sites, slopes in parts:
                variances[part] += posterior.variance(sites, slopes)
            return [(self.weights, self._means(), np.sqrt(variances), stats.norm())]
        if len({self._solution.block_of[site] for site in self._sites}) > 1:
            return None
        found = []
        for (part, posterior, sites, slopes), law in zip(parts, laws):
            if law is not None and isinstance(posterior, Gaussian):
                centres = self.offset[part] + weighted_sum(slopes, posterior.centre(sites))
                found.append(
                    (self.weights[part], centres, np.sqrt(posterior.spread(sites, slopes)), law)
                )
            elif len(sites) == 1:
                law = posterior.site_law(sites[0])
                found.append((self.weights[part], self.offset[part], slopes[..., 0], law))
            else:
                return None
        return found

    def quantiles(self, levels: Array) -> Array:
        components = self.components()
        if components is not None:
            return np.array([mixture_quantile(components, level) for level in levels])
        solution, rest = self._solution, (self._scope, self._values, self.weights)
        if len(self._nodes) == 1:
            return NumericLaw(solution, self._nodes, *rest).quantiles(levels)
        return np.hstack(
            [Affine(solution, node, *rest).quantiles(levels) for node in self._nodes[:, None]]
        )


def mixture_quantile(components: list[tuple[Array, Array, Array, Any]], level: float) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        each = np.vstack([
            centres + np.where(scales == 0, 0, scales * np.where(scales > 0, law.ppf(level), law.isf(level)))
            for _, centres, scales, law in components
        ])  # fmt: skip
        if len(each) == 1 or level in (0, 1):
            return each.max(axis=0) if level == 1 else each.min(axis=0)

        def cdf(x: Array) -> Array:
            total = np.zeros(len(x))
            for weights, centres, scales, law in components:
                below = law.cdf((x - centres) / scales)
                below = np.where(scales < 0, 1 - below, below)
                total += weights @ np.where(scales == 0, x >= centres, below)
            return total

        return quantiles.by_bisection(cdf, np.array(level), each.min(axis=0), each.max(axis=0))


def laws(solution: Solution, nodes: Array) -> Iterator[tuple[Array, Law]]:
    """Yield positions among the flat ``nodes``, each time with their law."""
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
            if not blocks:
                yield chosen, Atoms(Program(tape, nodes[chosen], scope), values, weights)
            else:
                kind = Affine if affine else NumericLaw
                yield chosen, kind(solution, nodes[chosen], scope, values, weights)


def _gather(solution: Solution, nodes: Array, ask: Callable[[Law], Array], *extra: int) -> Array:
    distinct, inverse = np.unique(nodes, return_inverse=True)
    result = np.empty((*extra, len(distinct)))
    with solution.density.tape.scratch():
        for places, law in laws(solution, distinct):
            result[..., places] = ask(law)
    return result[..., inverse.ravel()].reshape((*extra, *nodes.shape))


def _site_moments(solution: Solution, nodes: Array) -> tuple[Array, Array] | None:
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


def _cut_sites(solution: Solution, nodes: Array) -> Array:
    """The truncated sites that these nodes depend on."""
    if not len(cut := solution.truncated_sites):
        return cut
    used = np.intersect1d(cut, Program(solution.density.tape, nodes).slots)
    return np.array(solution.domains.varying(used.tolist()), int)


def _require_light_tail(solution: Solution, nodes: Array, power: int) -> None:
    """Truncation bounds the mass that is cut off, but a fast-growing function can outweigh that."""
    tape, domains, cut = solution.density.tape, solution.domains, _cut_sites(solution, nodes)
    if not len(cut):
        return
    nodes = nodes.ravel()
    growing = (degrees(Program(tape, nodes), cut) > 1) & ~(
        tape.high[nodes] - tape.low[nodes] < np.inf
    )
    for node in nodes[growing, None]:
        sites = _cut_sites(solution, node)
        with tape.scratch():
            edge = tape.const(
                domains.low[sites] + 0.95 * np.array(domains.shape(sites.tolist())) - 2
            )
            outer = tape.reduce(Op.MAX, tape.apply(Op.LT, edge, solution.density.inputs[sites]))
            size = tape.apply(Op.ABS if power == 1 else Op.SQR, node)
            whole, tail = _gather(
                solution, np.append(size, tape.apply(Op.MUL, size, outer)), lambda law: law.mean()
            )
        if not tail <= 1e-10 * whole:
            raise IntractableModelError(
                f"That moment depends on values of {solution.density.names(sites)} in the tail that was "
                "cut off, and may not exist. Use quantile, or bound the count yourself."
            )


def mean(solution: Solution, nodes: Array) -> Array:
    if moments := _site_moments(solution, nodes):
        return moments[0]
    _require_light_tail(solution, nodes, 1)
    try:
        return _gather(solution, nodes, lambda law: law.mean())
    except IntractableModelError:
        # The mean of a sum needs only its terms' laws, not their joint.
        with solution.density.tape.scratch():
            parts = [summands(solution.density.tape, node)[0] for node in nodes.reshape(-1, 1)]
            if all(len(terms) == 1 for terms in parts):
                raise
            means = _gather(solution, np.concatenate(parts), lambda law: law.mean())
        return np.add.reduceat(means, np.cumsum([0, *map(len, parts[:-1])])).reshape(nodes.shape)


def sd(solution: Solution, nodes: Array) -> Array:
    if moments := _site_moments(solution, nodes):
        return np.sqrt(moments[1])
    _require_light_tail(solution, nodes, 2)
    return _gather(solution, nodes, lambda law: law.sd())


def quantile(solution: Solution, nodes: Array, levels: Array) -> Array:
    if len(cut := _cut_sites(solution, nodes)) and levels.max(initial=0) > 1 - 1e-10:
        raise IntractableModelError(
            f"That quantile lies in the tail of {solution.density.names(cut)} that was cut off."
        )
    return _gather(solution, nodes, lambda law: law.quantiles(levels), len(levels))
