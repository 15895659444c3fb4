"""The law of nodes that are, in each discrete state, a weighted sum of sites with closed forms.

In state s, which has posterior weight w(s), a node is y = offset(s) + slopes(s) . x. So

    E[y] = sum over s of w(s) m(s),   m(s) = offset(s) + slopes(s) . E[x | s]
    E[(y - c)^2] = sum over s of w(s) ((m(s) - c)^2 + Var[slopes(s) . x | s])

Given s, the blocks of x are independent, so their variances add. ``offset`` is
``(states, nodes)``, and the slopes are ``(states, nodes, sites)``.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from ppl_bayes.base.arrays import Floats, Indices, NodeIds, Probabilities, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.conjugate.family import Conjugate, weighted_sum
from ppl_bayes.collapse.conjugate.normal_posterior import Gaussian
from ppl_bayes.collapse.groups import probe
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.posterior.queries import quantiles
from ppl_bayes.posterior.queries.distribution import Distribution
from ppl_bayes.posterior.queries.mixture import Mixture
from ppl_bayes.posterior.queries.numeric_law import NumericLaw
from ppl_bayes.posterior.queries.two_summands import MAX_STATES, Scaled, TwoSummands
from ppl_bayes.posterior.solution import Solution

# Weights of states; centres and signed scales, ``(states, nodes)``; the SciPy law that they scale.
type Component = tuple[Probabilities, Floats, Floats, Any]
_VALUES = 2**20  # levels times states times nodes, in one bisection


class Affine(Mixture):
    def __init__(
        self,
        solution: Solution,
        nodes: NodeIds,
        scope: Scope,
        states: States,
        weights: Probabilities,
    ) -> None:
        super().__init__(solution, nodes, scope, states, weights)
        tape = solution.density.tape
        self._sites = [site for site in Program(tape, nodes).slots.tolist() if site not in scope]
        program = Program(tape, nodes, [*scope, *self._sites])
        count = len(self._sites)
        self.offset, self._slopes = probe(program, states, np.zeros(count), np.arange(count))

    def _parts(self) -> Iterator[tuple[slice, Conjugate, Indices, Floats]]:
        """For each block and run of states: the posterior, its sites in use, and their slopes."""
        columns = defaultdict(list)
        for column, site in enumerate(self._sites):
            columns[self.solution.block_of[site]].append(column)
        for block, used in columns.items():
            assert isinstance(block, ClosedForm)
            sites = np.searchsorted(block.group.sites, np.array(self._sites)[used])
            values = self.states[np.searchsorted(self.scope, block.group.scope)]
            for part, posterior in block.batches(values):
                yield part, posterior, sites, self._slopes[part][..., used]

    def _means(self) -> Floats:
        """m(s), as ``(nodes, states)``."""
        means = self.offset.copy()
        for part, posterior, sites, slopes in self._parts():
            means[part] += weighted_sum(slopes, posterior.mean()[:, sites])
        return means.T

    def _squares(self, centre: Floats) -> Floats:
        """E[(y - centre)^2 | s], as ``(nodes, states)``."""
        variances = (self._means().T - centre) ** 2
        for part, posterior, sites, slopes in self._parts():
            variances[part] += posterior.variance(sites, slopes)
        return variances.T

    def components(self) -> list[Component] | None:
        """The law as a mixture of ``centre + scale * variable``; None if no such form is known."""
        parts = list(self._parts())
        laws = [x.sum_law(sites) if isinstance(x, Gaussian) else None for _, x, sites, _ in parts]
        if all(law is not None and law.dist.name == "norm" for law in laws):
            variances = np.zeros_like(self.offset)
            for part, posterior, sites, slopes in parts:
                variances[part] += posterior.variance(sites, slopes)
            return [(self.weights, self._means().T, np.sqrt(variances), stats.norm())]
        if len({self.solution.block_of[site] for site in self._sites}) > 1:
            return None
        found = []
        for part, posterior, sites, slopes in parts:
            if (form := _scaled_form(posterior, sites, slopes)) is None:
                return None
            found.append((self.weights[part], self.offset[part] + form[0], *form[1:]))
        return found

    def _mixture(self) -> list[Component] | None:
        """The same; or else that of a node that uses one site in each state, as ``rate[z]`` does."""
        is_chosen = len(self.nodes) == 1 and (np.count_nonzero(self._slopes, axis=-1) <= 1).all()
        if (found := self.components()) or not is_chosen:
            return found
        is_constant = ~self._slopes.any(axis=(1, 2))
        offset = self.offset[is_constant]
        found = [(self.weights[is_constant], offset, 0 * offset, stats.norm())]
        for part, posterior, sites, slopes in self._parts():
            for site, own in zip(sites, np.moveaxis(slopes, -1, 0)):
                weights = self.weights[part] * (own[:, 0] != 0)
                found.append((weights, self.offset[part], own, posterior.site_law(site)))
        return [each for each in found if each[0].any()]

    def _quantiles(self, levels: Probabilities) -> Floats:
        if (components := self._mixture()) is None:
            return self._node_by_node(lambda law, _: law.quantiles(levels))
        return mixture_quantiles(components, levels)

    def cdf(self, x: Floats) -> Probabilities:
        if (components := self._mixture()) is None:
            return self._node_by_node(lambda law, node: law.cdf(x[:, [node % x.shape[1]]]))
        return np.array([_mixed(components, Scaled.cdf, row) for row in x])

    def density(self, x: Floats) -> Floats:
        if (components := self._mixture()) is None:
            return self._node_by_node(lambda law, node: law.density(x[:, [node % x.shape[1]]]))
        return np.array([_mixed(components, Scaled.density, row) for row in x])

    def _node_by_node(self, ask: Callable[[Distribution, int], Floats]) -> Floats:
        """By one integral for a sum of two independent parts, and else by quadrature over all."""
        found, rest = [], (self.scope, self.states, self.weights)
        for number, node in enumerate(self.nodes[:, None]):
            alone = Affine(self.solution, node, *rest)
            with suppress(IntractableModelError):
                if law := alone if alone._mixture() else alone._as_two_summands():
                    found.append(ask(law, number))
                    continue
            found.append(ask(NumericLaw(self.solution, node, *rest), number))
        return np.hstack(found)

    def _as_two_summands(self) -> TwoSummands | None:
        parts, offset, summands = list(self._parts()), self.offset, list[Scaled]()
        blocks = {self.solution.block_of[site] for site in self._sites}
        if len(parts) > len(blocks) or len(self.weights) > MAX_STATES:
            return None
        for _, posterior, sites, slopes in parts:
            columns = np.arange(len(sites))
            for own in columns[:, None] if posterior.are_independent(sites) else [columns]:
                if len(summands) == 2 or not (
                    form := _scaled_form(posterior, sites[own], slopes[..., own])
                ):
                    return None
                offset, summands = offset + form[0], [*summands, Scaled(*form[1:])]
        if len(summands) < 2:
            return None
        return TwoSummands(self.weights, offset, *summands)


def _scaled_form(
    posterior: Conjugate, sites: Indices, slopes: Floats
) -> tuple[Floats, Floats, Any] | None:
    """A weighted sum of one block's sites as ``centre + scale * variable``, if it has that form."""
    if isinstance(posterior, Gaussian) and (law := posterior.sum_law(sites)) is not None:
        centres = weighted_sum(slopes, posterior.centre(sites))
        return centres, np.sqrt(posterior.spread(sites, slopes)), law
    if len(sites) == 1:
        return 0 * slopes[..., 0], slopes[..., 0], posterior.site_law(sites[0])
    return None


def _mixed(
    components: list[Component], ask: Callable[[Scaled, Floats], Floats], x: Floats
) -> Floats:
    """The CDF or the density, at one place for each node."""
    return np.sum(
        [
            weights @ ask(Scaled(scales, law), x[..., None, :] - centres)
            for weights, centres, scales, law in components
        ],
        axis=0,
    )


def mixture_quantiles(components: list[Component], levels: Probabilities) -> Floats:
    """``(levels, nodes)``, by bisection between the quantiles of the components."""
    size, found = sum(centres.size for _, centres, _, _ in components), []
    for some in np.array_split(
        levels[:, None], min(len(levels), 1 + len(levels) * size // _VALUES)
    ):
        each = [
            x + Scaled(scales, law).quantiles(some[..., None]) for _, x, scales, law in components
        ]
        ends = np.concatenate(each, axis=1)
        is_possible = np.concatenate([weights for weights, *_ in components]) > 0
        low, high = ends[:, is_possible].min(axis=1), ends[:, is_possible].max(axis=1)
        inner = low
        if is_possible.sum() > 1:
            inner = quantiles.by_bisection(partial(_mixed, components, Scaled.cdf), some, low, high)
        found.append(np.where(some == 0, low, np.where(some == 1, high, inner)))
    return np.concatenate(found)
