"""The law of nodes that are, in each discrete state, a weighted sum of sites with closed forms.

In state s, which has posterior weight w(s), a node is y = offset(s) + slopes(s) . x. So

    E[y] = sum over s of w(s) m(s),   m(s) = offset(s) + slopes(s) . E[x | s]
    E[(y - c)^2] = sum over s of w(s) ((m(s) - c)^2 + Var[slopes(s) . x | s])

Given s, the blocks of x are independent, so their variances add. ``offset`` is
``(states, nodes)``, and the slopes are ``(states, nodes, sites)``.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from ppl_bayes.arrays import Floats, Indices, NodeIds, Probabilities, States
from ppl_bayes.collapse.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.conjugate.family import Conjugate, weighted_sum
from ppl_bayes.collapse.conjugate.normal_posterior import Gaussian
from ppl_bayes.collapse.groups import probe
from ppl_bayes.exact.queries import quantiles
from ppl_bayes.exact.queries.mixture import Mixture
from ppl_bayes.exact.queries.numeric_law import NumericLaw
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope

# Weights of states; centres and signed scales, ``(states, nodes)``; the SciPy law that they scale.
type Component = tuple[Probabilities, Floats, Floats, Any]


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

    def _quantiles(self, levels: Probabilities) -> Floats:
        components = self.components()
        if components is not None:
            return np.array([mixture_quantile(components, level) for level in levels])
        solution, rest = self.solution, (self.scope, self.states, self.weights)
        if len(self.nodes) == 1:
            return NumericLaw(solution, self.nodes, *rest).quantiles(levels)
        return np.hstack(
            [Affine(solution, node, *rest).quantiles(levels) for node in self.nodes[:, None]]
        )


def mixture_quantile(components: list[Component], level: float) -> Floats:
    """Each node's quantile, by bisection between the quantiles of its components."""
    with np.errstate(divide="ignore", invalid="ignore"):
        each = np.vstack([
            centres + np.where(scales == 0, 0, scales * np.where(scales > 0, law.ppf(level), law.isf(level)))
            for _, centres, scales, law in components
        ])  # fmt: skip
        if len(each) == 1 or level in (0, 1):
            return each.max(axis=0) if level == 1 else each.min(axis=0)

        def cdf(x: Floats) -> Probabilities:
            total = np.zeros(len(x))
            for weights, centres, scales, law in components:
                below = law.cdf((x - centres) / scales)
                below = np.where(scales < 0, 1 - below, below)
                total += weights @ np.where(scales == 0, x >= centres, below)
            return total

        return quantiles.by_bisection(cdf, np.array(level), each.min(axis=0), each.max(axis=0))
