"""The discrete sites of a nested solution:  P(z | data) = sum over nodes of  w(u) P(z | u, data)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from ppl_bayes.base.arrays import Indices, Points, Probabilities
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.discrete.convolution import law_of_sum
from ppl_bayes.collapse.discrete.solver import MAX_TABLE, TooLargeError
from ppl_bayes.collapse.discrete.sums import WholeSum, law_of_halves
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.integrate.nodes import WeightedNodes

_MAX_WORK = 2**31  # entries of a joint table, times nodes
_AGREEMENT = 1e-4  # between two rules, the finer of which is then far better
_MAX_RULES = 5


class AveragedSolver:
    """A ``DiscreteLaw``. The solution itself samples and conditions."""

    method = "nested"

    def __init__(self, collapsed: Collapsed, integral: WeightedNodes) -> None:
        self._collapsed, self._integral, self._sum = collapsed, integral, collapsed.sums.discrete
        self.log_total = integral.log_mass
        self.sites = tuple(
            sorted(site for site in self._sum.sizes if site < collapsed.density.n_sites)
        )

    def _passes(
        self, rule: tuple[Points, Probabilities], extra: int = 0
    ) -> Iterator[tuple[Probabilities, Probabilities]]:
        """The tables' values at a few nodes at a time, with the nodes' weights."""
        points, weights = rule
        for lanes in self._collapsed.passes(len(weights), self._sum.n_entries + extra):
            with np.errstate(all="ignore"):
                yield self._collapsed.sums.tables.values(points[:, lanes]), weights[lanes]

    @cached_property
    def _averaged(self) -> tuple[tuple[Points, Probabilities], Probabilities]:
        """A rule that is fine enough for the conditional probabilities, and the buckets' joints by it."""
        earlier = None
        for rule in islice(self._integral.rules(), _MAX_RULES):
            joints = sum(
                self._sum.bucket_joints(values) @ weights for values, weights in self._passes(rule)
            )
            if earlier is not None and np.abs(joints - earlier).max(initial=0) < max(
                _AGREEMENT * 10.0 ** (self._integral.size - 3), self._integral.error
            ):
                break
            earlier = joints
        return rule, np.asarray(joints)[:, None]

    def marginal(self, site: int) -> Probabilities:
        return self._sum.joint((site,), np.zeros((0, 1)), self._averaged[1])[:, 0]

    def joints(self, scopes: Sequence[Scope]) -> Iterator[Probabilities]:
        """In one pass over the nodes for them all."""
        rule, count = self._averaged[0], self._collapsed.sums.partial_sums.domains.count
        for scope in scopes:
            if count(scope) > (limit := min(MAX_TABLE // 8, _MAX_WORK // len(rule[1]))):
                raise TooLargeError(scope, count(scope), limit)
        totals = [0.0] * len(scopes)
        for values, weights in self._passes(rule, max(map(count, scopes))) if scopes else ():
            buckets = self._sum.bucket_joints(values)
            totals = [
                x + self._sum.joint(scope, values, buckets) @ weights
                for x, scope in zip(totals, scopes)
            ]
        yield from map(np.asarray, totals)

    def law_of_sum(self, total: WholeSum) -> Probabilities:
        for known, *halves in self._collapsed.sums.partial_sums.halves:
            if known.is_like(total):
                return law_of_halves(next(self.joints([tuple(halves)])))
        # Sites that share one set of tables are independent copies of it.
        copies: dict[int, dict[int, Indices]] = defaultdict(dict)
        for site, values in total.values.items():
            twin = self._sum.twin[site]
            copies[self._sum.copy_number[site]][twin] = values
        passes = self._passes(self._averaged[0], 16 * total.size)
        tree, each = self._sum.tree, list(copies.values())
        return np.sum(
            [
                law_of_sum(tree.order, tree.sizes, self._sum.beliefs(x), each) @ weights
                for x, weights in passes
            ],
            axis=0,
        )
