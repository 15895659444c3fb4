"""Variable elimination for many lanes at once, whose tables differ but whose scopes are the same.

A factor's table holds row numbers into one array of values, ``(rows, lanes)``. Sets of sites that
no factor links are separate sums; those with the very same tables, such as identical rows of data,
are summed once.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Probabilities
from ppl_bayes.collapse.discrete.ordering import plan
from ppl_bayes.collapse.discrete.solver import Limits, pick
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.factors import Factor

_LANES = 64  # in one compiled pass, whose messages then stay in the processor's cache


class BatchedSum:
    """``twin`` maps each site to the one that stands for it in ``tree``, which needs some site."""

    def __init__(self, factors: Sequence[Factor], sizes: Mapping[int, int], limits: Limits) -> None:
        self.factors, self.sizes, self.limits = factors, sizes, limits
        linked = DisjointSet(sizes)
        for factor in factors:
            for site in factor.scope[1:]:
                linked.merge(factor.scope[0], site)
        self.set_of = {site: linked[site] for site in sizes}
        own = defaultdict(list)
        for factor in factors:
            own[self.set_of[factor.scope[0]]].append(factor)
        firsts: dict[object, list[int]] = {}
        self.twin: dict[int, int] = {}
        self.copy_number: dict[int, int] = {}
        self.copies: dict[int, list[int]] = defaultdict(list)
        for members in sorted(sorted(each) for each in linked.subsets()):
            place, mine = {site: k for k, site in enumerate(members)}, own[self.set_of[members[0]]]
            key = tuple(
                (tuple(map(place.get, x.scope)), x.table.shape, x.table.tobytes()) for x in mine
            )
            first = firsts.setdefault((key, tuple(sizes[x] for x in members)), members)
            for site, twin in zip(members, first):
                self.twin[site], self.copy_number[site] = twin, len(self.copies[twin])
                self.copies[twin].append(site)
        self.n_entries = 0
        if not sizes:
            return
        from ppl_bayes.collapse.discrete.elimination import Tree  # numba is slow to import

        kept = [factor for factor in factors if factor.scope[0] in self.copies]
        kept_sizes = {site: sizes[site] for site in self.copies}
        order = plan([factor.scope for factor in kept], kept_sizes, limits)
        self.tree = Tree(kept, order, kept_sizes)
        self._multiples = np.array(
            [len(self.copies[site]) for site, rest in order if not rest], float
        )
        self.n_entries = int(self.tree.layout.belief_at[-1])

    def _collect(self, values: LogValues, beliefs: Probabilities | None) -> LogValues:
        totals = np.zeros(values.shape[1])
        for start in range(0, values.shape[1] if self.sizes else 0, _LANES):
            part = np.ascontiguousarray(values[:, start : start + _LANES])
            own = np.zeros((0 if beliefs is None else self.n_entries, part.shape[1]))
            messages = self.tree.collect_lanes(part, own)
            totals[start : start + _LANES] = (
                self._multiples[:, None] * messages[self.tree.roots]
            ).sum(axis=0)
            if beliefs is not None:
                beliefs[:, start : start + _LANES] = own
        return totals

    def log_totals(self, values: LogValues) -> LogValues:
        return self._collect(values, None)

    def beliefs(self, values: LogValues) -> Probabilities:
        """P(site | separator) in each bucket, ``(entries, lanes)``."""
        beliefs = np.zeros((self.n_entries, values.shape[1]))
        self._collect(values, beliefs)
        return beliefs

    def totals_and_joints(self, values: LogValues) -> tuple[LogValues, Probabilities]:
        joints = np.zeros((self.n_entries, values.shape[1]))
        totals = self._collect(values, joints)
        if self.sizes:
            self.tree.distribute_lanes(joints)
        return totals, joints

    def bucket_joints(self, values: LogValues) -> Probabilities:
        """P(separator, site) in each bucket, ``(entries, lanes)``."""
        return self.totals_and_joints(values)[1]

    def joint(self, scope: Scope, values: LogValues, bucket_joints: Probabilities) -> Probabilities:
        """Of some sites, ``(*their sizes, lanes)``."""
        by_set = defaultdict(list)
        for site in scope:
            by_set[self.set_of[site]].append(site)
        found = np.ones([1] * len(scope) + [bucket_joints.shape[1]])
        for sites in by_set.values():
            part = self._joint_within_a_set(tuple(sites), values, bucket_joints)
            found = found * part.reshape([self.sizes[x] if x in sites else 1 for x in scope] + [-1])
        return found

    def _joint_within_a_set(
        self, scope: Scope, values: LogValues, bucket_joints: Probabilities
    ) -> Probabilities:
        twins, tree = [self.twin[site] for site in scope], self.tree
        bucket = min(tree.bucket_of[site] for site in twins)
        axes = (*tree.order[bucket][1], tree.order[bucket][0])
        if not set(twins) <= set(axes):
            # Join them by a factor of zeros, which are a last row of the values.
            link = Factor(scope, np.full([self.sizes[site] for site in scope], len(values)))
            own = [x for x in self.factors if self.set_of[x.scope[0]] == self.set_of[scope[0]]]
            sizes = {
                x: size for x, size in self.sizes.items() if self.set_of[x] == self.set_of[scope[0]]
            }
            linked, values = (
                BatchedSum([*own, link], sizes, self.limits),
                np.pad(values, [(0, 1), (0, 0)]),
            )
            return linked.joint(scope, values, linked.bucket_joints(values))
        table = bucket_joints[tree.layout.belief_at[bucket] : tree.layout.belief_at[bucket + 1]]
        table = table.reshape(*(tree.sizes[site] for site in axes), -1)
        return np.einsum(table, list(range(len(axes) + 1)), [*map(axes.index, twins), len(axes)])

    def sample(
        self, values: LogValues, rng: np.random.Generator
    ) -> tuple[dict[int, Indices], LogValues]:
        """In each lane, a value index for every site, and the log probability of them all."""
        tree, beliefs, lanes = self.tree, self.beliefs(values), np.arange(values.shape[1])
        drawn: dict[int, Indices] = {}
        log_probability = np.zeros(len(lanes))
        for bucket, (site, separator) in reversed(list(enumerate(tree.order))):
            row = np.zeros((len(self.copies[site]), len(lanes)), int)
            for other in separator:
                row = row * tree.sizes[other] + drawn[other]
            table = beliefs[tree.layout.belief_at[bucket] : tree.layout.belief_at[bucket + 1]]
            table = table.reshape(math.prod(tree.sizes[x] for x in separator), tree.sizes[site], -1)
            chances: Floats = table[row, :, lanes].reshape(row.size, -1)
            chosen = np.minimum(pick(chances, rng), tree.sizes[site] - 1)
            log_probability += (
                np.log(chances[np.arange(row.size), chosen]).reshape(row.shape).sum(axis=0)
            )
            drawn[site] = chosen.reshape(row.shape)
        return {
            x: row for site, rows in drawn.items() for x, row in zip(self.copies[site], rows)
        }, log_probability
