"""Variable elimination: sums and maxima over a product of small tables, one site at a time.

The *bucket* of site x multiplies the factors and messages in which x is the first site to be
eliminated. Their other sites are its *separator* s. With b(x, s) that product,

    message(s) = sum over x of b(x, s),   P(x | s) = b(x, s) / message(s)

Z is the product of the messages with empty separators, and the joint law is the product of the
P(x | s). Maxima in place of sums give the best state. ``bucket_tree`` holds the loops.

Dechter (1999), "Bucket elimination: a unifying framework for reasoning", Artif. Intell. 113.
"""

import heapq
import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Probabilities
from ppl_bayes.collapse.discrete import bucket_tree
from ppl_bayes.collapse.discrete.convolution import law_of_sum
from ppl_bayes.collapse.discrete.ordering import Order, plan
from ppl_bayes.collapse.discrete.solver import (
    Limits,
    Ranking,
    UndefinedDensityError,
    pick,
    restrict,
)
from ppl_bayes.collapse.discrete.sums import WholeSum
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.factors import Factor

_MAX_GATHERED = 2**22  # conditional probabilities held at once while sampling: 32 MB


class Tree:
    """Factors placed in the buckets of one order."""

    def __init__(self, factors: Sequence[Factor], order: Order, sizes: Mapping[int, int]) -> None:
        self.factors, self.order, self.sizes = factors, order, sizes
        self.bucket_of = {site: number for number, (site, _) in enumerate(order)}
        self.layout = bucket_tree.lay_out([f for f in factors if f.scope], order, sizes)
        self.constant = math.fsum(float(f.table) for f in factors if not f.scope)
        self.roots = self.layout.message_at[:-1][np.diff(self.layout.axes_at) == 1]

    @cached_property
    def _rows(self) -> Indices:
        return self.layout.tables.astype(np.int64)

    def collect_lanes(self, values: LogValues, beliefs: Probabilities) -> LogValues:
        """The messages, where the tables hold row numbers of ``values``."""
        return bucket_tree.collect_lanes(self.layout, self._rows, values, beliefs)

    def distribute_lanes(self, beliefs: Probabilities) -> None:
        bucket_tree.distribute_lanes(self.layout, beliefs)

    def fixed(self, evidence: Mapping[int, int]) -> Indices:
        """Each bucket's value index under the evidence; -1 where it is free."""
        fixed = np.full(len(self.order), -1)
        for site, value in evidence.items():
            fixed[self.bucket_of[site]] = value
        return fixed

    def rows(self, beliefs: Floats, bucket: int, state: Indices) -> Floats:
        """A bucket's beliefs about its site, given a ``state`` of the later buckets' sites."""
        layout, position = self.layout, np.zeros(state.shape[1:], int)
        for other in layout.axes[layout.axes_at[bucket] : layout.axes_at[bucket + 1] - 1]:
            position = position * layout.size[other] + state[other]
        table = beliefs[layout.belief_at[bucket] : layout.belief_at[bucket + 1]]
        return table.reshape(-1, layout.size[bucket])[position]


class Elimination:
    """A ``DiscreteSolver``. ``log_total`` is log Z over the states that match the evidence."""

    method = "elimination"

    def __init__(self, tree: Tree, limits: Limits, evidence: Mapping[int, int]) -> None:
        self._tree, self._limits, self._evidence = tree, limits, evidence
        self._fixed = tree.fixed(evidence)
        self._beliefs = np.zeros(tree.layout.belief_at[-1])
        self.log_total = tree.constant
        if tree.order:
            messages = bucket_tree.collect(
                tree.layout, self._fixed, len(tree.order), 0.0, self._beliefs, np.empty(0)
            )
            self.log_total += float(messages[tree.roots].sum())

    @classmethod
    def of(
        cls, factors: Sequence[Factor], order: Order, sizes: Mapping[int, int], limits: Limits
    ) -> "Elimination":
        """Solve, after making sure that every undefined entry is ruled out by another factor."""
        undefined = {i: mask for i, f in enumerate(factors) if (mask := ~(f.table < np.inf)).any()}

        def filled(value: float) -> "Elimination":
            tables = list(factors)
            for i, mask in undefined.items():
                tables[i] = Factor(factors[i].scope, np.where(mask, value, factors[i].table))
            return cls(Tree(tables, order, sizes), limits, {})

        if undefined and (lenient := filled(0.0)).log_total > -np.inf:
            joints = lenient.joints([factors[i].scope for i in undefined])
            for (i, mask), joint in zip(undefined.items(), joints):
                if len(reached := np.argwhere(mask & (joint > 0))):
                    raise UndefinedDensityError(dict(zip(factors[i].scope, reached[0])))
        return filled(-np.inf)

    @cached_property
    def sites(self) -> Scope:
        return tuple(sorted(self._sizes))

    @cached_property
    def _sizes(self) -> dict[int, int]:
        return {site: n for site, n in self._tree.sizes.items() if site not in self._evidence}

    @cached_property
    def factors(self) -> list[Factor]:
        restricted = [restrict(factor, self._evidence) for factor in self._tree.factors]
        return [factor for factor in restricted if isinstance(factor, Factor)]

    @cached_property
    def _calibrated(self) -> tuple[Probabilities, Probabilities]:
        """The marginals of all sites and of all separators, each set as one flat array."""
        return bucket_tree.distribute(self._tree.layout, self._fixed, self._beliefs)

    def marginal(self, site: int) -> Probabilities:
        bucket, at = self._tree.bucket_of[site], self._tree.layout.marginal_at
        return self._calibrated[0][at[bucket] : at[bucket + 1]]

    def joints(self, scopes: Sequence[Scope]) -> Iterator[Probabilities]:
        return map(self._joint, scopes)

    def _joint(self, scope: Scope) -> Probabilities:
        """P(s) P(x | s) from a bucket that covers the scope, eliminating anew if need be."""
        if not scope:
            return np.ones(())
        tree, layout = self._tree, self._tree.layout
        bucket = min(tree.bucket_of[site] for site in scope)
        site, separator = tree.order[bucket]
        axes = (*separator, site)
        if not set(scope) <= set(axes):
            order = plan([*(f.scope for f in self.factors), scope], self._sizes, self._limits)
            return Elimination(Tree(self.factors, order, self._sizes), self._limits, {})._joint(
                scope
            )
        mass = self._calibrated[1][layout.message_at[bucket] : layout.message_at[bucket + 1]]
        beliefs = self._beliefs[layout.belief_at[bucket] : layout.belief_at[bucket + 1]]
        joint = (mass[:, None] * beliefs.reshape(len(mass), -1)).reshape(
            [tree.sizes[s] for s in axes]
        )
        return np.einsum(joint, list(range(len(axes))), [axes.index(site) for site in scope])

    def law_of_sum(self, total: WholeSum) -> Probabilities:
        tree = self._tree
        return law_of_sum(tree.order, tree.sizes, self._beliefs[:, None], [total.values])[:, 0]

    def sample(self, count: int, rng: np.random.Generator) -> Indices:
        """Ancestral sampling from P(x | s), last bucket first."""
        tree = self._tree
        state = np.empty((len(tree.order), count), np.int32)
        for bucket in reversed(range(len(tree.order))):
            width = max(1, _MAX_GATHERED // tree.layout.size[bucket])
            for start in range(0, count, width):
                part = state[:, start : start + width]
                part[bucket] = pick(tree.rows(self._beliefs, bucket, part), rng)
        return state[[tree.bucket_of[site] for site in self.sites]]

    def given(self, evidence: Mapping[int, int]) -> "Elimination":
        return Elimination(self._tree, self._limits, {**self._evidence, **evidence})

    def best(self, count: int, keep: Scope, slack: float) -> Ranking:
        """Sum out the other sites first, then maximise over ``keep``; the two do not commute."""
        if not keep:
            return Ranking(np.array([self.log_total]), np.zeros((0, 1), int), 1)
        tree, fixed, n_summed = self._tree, self._fixed, len(self.sites) - len(keep)
        if n_summed:
            order = plan([f.scope for f in self.factors], self._sizes, self._limits, keep)
            tree = Tree(self.factors, order, self._sizes)
            fixed = tree.fixed({})
        losses = np.full(tree.layout.belief_at[-1], -np.inf)
        ties = np.ones(tree.layout.message_at[-1])
        messages = bucket_tree.collect(tree.layout, fixed, n_summed, slack, losses, ties)
        top = tree.constant + messages[tree.roots].sum()
        n_best = min(math.prod(ties[tree.roots].tolist()), sys.float_info.max)
        lost, states = zip(*itertools.islice(_in_order(tree, losses, n_summed, count), count))
        kept = [tree.bucket_of[site] for site in keep]
        return Ranking(top - np.array(lost), np.array(states).T[kept], int(n_best))


def _in_order(
    tree: Tree, losses: LogValues, n_summed: int, most: int
) -> Iterator[tuple[float, Indices]]:
    """Yield states from the best down. Each departs once from an earlier one, then chooses best."""
    counter = itertools.count()
    n_buckets = len(tree.order)
    heap = [(0.0, next(counter), n_buckets, 0, np.zeros(n_buckets, int))]
    while heap:
        lost, _, departure, value, earlier = heapq.heappop(heap)
        state = earlier.copy()
        state[departure : departure + 1] = value
        for bucket in reversed(range(n_summed, departure)):
            row = tree.rows(losses, bucket, state)
            state[bucket], *others = np.argsort(-row, kind="stable")[:most]
            for other in others:
                if row[other] > -np.inf:
                    heapq.heappush(heap, (lost - row[other], next(counter), bucket, other, state))
        if len(heap) > 4 * most:
            heap = heapq.nsmallest(most, heap)
        yield lost, state
