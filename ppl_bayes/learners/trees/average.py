"""The exact posterior over trees, and the trees that tie for MAP or ML."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.ties import ties_for_best
from ppl_bayes.base.workers import in_threads, progress
from ppl_bayes.learners.rows import distinct_rows
from ppl_bayes.learners.trees import budget, passes
from ppl_bayes.learners.trees.cells import make_grid, make_rows
from ppl_bayes.learners.trees.lattice import build, tasks
from ppl_bayes.learners.trees.problem import Chooser, Problem

_EDGES_PER_TASK = 40_000
_VALUES_AT_ONCE = 2**21
_WORTH_A_BAR = 10**7  # splits
_ROUNDING = 1e-13  # nodes too improbable to visit change a prediction by less than this, together


class Forest:
    """All trees of a problem, as one lattice."""

    def __init__(self, problem: Problem, n_jobs: int, *, progressbar: bool) -> None:
        self.problem, self.n_jobs = problem, n_jobs
        attributes, n_kinds = problem.attributes, len(problem.concentrations)
        cost = budget.cost(attributes, problem.depth, problem.class_counts, n_kinds)
        self.progress = partial(progress, show=progressbar and cost.splits > _WORTH_A_BAR)
        self.grid = make_grid(attributes)
        groups = [problem.values[problem.labels == label] for label in range(problem.n_classes)]
        with self.progress("Finding cells", cost.splits) as advance:
            rows = make_rows(attributes, groups)
            self.lattice, self.layers = build(self.grid, rows, problem.depth, cost, n_jobs, advance)
        self.log_leaf = problem.log_leaf(self.lattice.counts)
        self.work = np.diff(self.lattice.first_edge).astype(np.int32) + 1

    def shares_of(self, nodes: Array) -> list[Array]:
        """For the threads. They do not depend on how many there are, so neither does any sum."""
        return [nodes[part] for part in tasks(self.work[nodes], _EDGES_PER_TASK)]

    def upwards(self, fill: Callable[[Array], None], description: str) -> None:
        with self.progress(description, int(self.work.sum())) as advance:
            for layer in reversed(self.layers):
                parts = self.shares_of(layer)
                for part, _ in zip(parts, in_threads(fill, parts, self.n_jobs)):
                    advance(int(self.work[part].sum()))


class Average:
    """Over the posterior for the rule "optimal"; or evenly over the best trees for "map" or "ml"."""

    def __init__(self, forest: Forest, rule: str) -> None:
        self.forest, self.rule = forest, rule
        problem, log_leaf = forest.problem, forest.log_leaf
        chance, n_nodes = problem.split_probability, len(forest.work)
        total = np.empty((n_nodes + len(log_leaf), log_leaf.shape[1]))
        total[n_nodes:] = log_leaf[::-1]
        log_split = np.log(chance / np.maximum(np.arange(problem.attributes.starts[-1] + 1), 1))
        self.scores = passes.Scores(
            log_leaf,
            math.log1p(-chance) * (rule != "ml"),
            log_split * (rule != "ml"),
            total,
            np.zeros(total[:0].shape if rule == "optimal" else total.shape),
        )
        forest.upwards(partial(passes.climb, forest.lattice, self.scores), "Summing over trees")
        logs = total[0]
        if rule != "optimal":
            logs = np.where(ties_for_best(logs), self.scores.log_ties[0], -np.inf)
        self.log_mass = float(logsumexp(logs))
        self.concentration_shares = softmax(logs)
        self._floor = _ROUNDING / total.size

    @cached_property
    def _reach(self) -> Array:
        """``(concentrations, nodes)``: the probability of that concentration, with the node in the tree."""
        forest = self.forest
        reach = np.zeros((len(self.concentration_shares), len(forest.work)))
        reach[:, 0] = self.concentration_shares

        def descend(kind: int) -> None:
            for layer in forest.layers:
                passes.descend(forest.lattice, self.scores, layer, kind, reach[kind], self._floor)

        list(in_threads(descend, range(len(reach)), forest.n_jobs))
        return reach

    def probabilities(self, values: Array) -> Array:
        forest, problem = self.forest, self.forest.problem
        distinct, which = distinct_rows(values)
        at_root = problem.class_counts + problem.concentrations[:, None]
        at_root = self.concentration_shares @ (at_root / at_root.sum(axis=1, keepdims=True))
        found = np.tile(at_root, (len(distinct), 1))
        nodes = np.flatnonzero((self._reach > self._floor).any(axis=0) & (forest.work > 1))
        parts = forest.shares_of(nodes.astype(np.int32))
        with forest.progress("Predicting", len(parts) * len(distinct)) as advance:
            every = np.arange(problem.attributes.starts[-1])
            for start in range(0, len(distinct), step := 1 + _VALUES_AT_ONCE // len(every)):
                block = distinct[start : start + step]
                sure = np.where(block % 1 == 0, block, -1).astype(np.int32)
                queries = passes.Queries(
                    make_rows(problem.attributes, [sure]), sure, problem.chances(block, every)
                )
                for change in in_threads(partial(self._changes, queries), parts, forest.n_jobs):
                    found[start : start + step] += change
                    advance(len(block))
        return np.clip(found, 0, 1)[which]

    def _changes(self, queries: passes.Queries, nodes: Array) -> Array:
        forest, alphas = self.forest, self.forest.problem.concentrations
        return passes.predict(
            forest.grid, forest.lattice, self.scores, nodes, self._reach, self._floor, alphas, queries
        )  # fmt: skip

    @cached_property
    def inclusion(self) -> Array:
        """The probability that the tree splits on each column."""
        forest = self.forest
        uses = np.empty((len(forest.work), len(forest.grid.is_ordered)))
        found = np.zeros(uses.shape[1])
        for kind in np.flatnonzero(self.concentration_shares > 1e-16).tolist():

            def fill(nodes: Array, kind: int = kind) -> None:
                passes.find_uses(forest.grid, forest.lattice, self.scores, nodes, kind, uses)

            forest.upwards(fill, "Weighing columns")
            found += self.concentration_shares[kind] * uses[0]
        return np.minimum(found, 1)

    def chooser(self, pick: Callable[[Array], int]) -> tuple[Chooser, int]:
        """One tree and its concentration, where ``pick`` chooses by a vector of probabilities."""
        lattice, kind = self.forest.lattice, pick(self.concentration_shares)

        def choose(node: int, splits: list[int]) -> tuple[int, int, int] | None:
            if not (option := pick(passes.choices(lattice, self.scores, node, kind))):
                return None
            yes, no = lattice.children[lattice.first_edge[node] + option - 1].tolist()
            return splits[option - 1], yes, no

        return choose, kind
