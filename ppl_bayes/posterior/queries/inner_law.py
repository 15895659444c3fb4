"""The laws of nodes that are affine in the inner sites of a nested posterior, or a function of such.

Each is a mixture over the nodes u of the outer rule and the states z of the discrete sites that
matter, with weights w(u) P(z | u). An answer is accepted once two outer rules agree on it.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, NodeIds, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.workers import in_threads, single_threaded_blas
from ppl_bayes.collapse.inner.part import Given
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.sole_features import sole_features
from ppl_bayes.graph.expressions.structure import Scope, all_degrees
from ppl_bayes.integrate.cubature import MAX_ERROR
from ppl_bayes.integrate.nodes import Rule
from ppl_bayes.posterior.nested import NestedSolution
from ppl_bayes.posterior.queries.distribution import FarTailError
from ppl_bayes.posterior.queries.inner_sums import InnerSums
from ppl_bayes.posterior.queries.lane_mixture import LaneMixture, quantiles_of

_MAX_RULES = 5
_MAX_LANES = 2**23  # discrete states times outer nodes
_VALUES = 2**24  # nodes times lanes, held at once
_TAIL, _TAIL_SHARE = 1e-7, 2e-3  # a moment that owes this share to so little mass may not exist
_LEVEL_ERROR = 3e-4  # of a quantile by the coarser rule; the finer one's is far smaller
_NEGLIGIBLE = 1e-7  # of the mass, in the lanes that a quantile leaves out


class InnerLaw:
    """Nodes that are affine in the inner sites. ``scope`` has the discrete sites that matter."""

    def __init__(self, solution: NestedSolution, nodes: NodeIds, scope: Scope) -> None:
        self.solution, self.collapsed, self.nodes, self.scope = (
            solution,
            solution.collapsed,
            nodes,
            scope,
        )
        self._tape, self._by_rule = solution.density.tape, dict[int, LaneMixture]()
        self._inner = np.array(list(self.collapsed.part_of), int)
        self._names = solution.density.names(Program(self._tape, nodes).slots)

    @cached_property
    def _sums(self) -> InnerSums:
        return InnerSums(self.solution, self.collapsed.rewrite(self._tape, self.nodes), self._inner)

    def _lanes(self, rule: Rule) -> tuple[Given, Probabilities]:
        """Every pair of a state and an outer node that has a weight."""
        (points, weights), collapsed, domains = rule, self.collapsed, self.solution.domains
        if not self.scope:
            return collapsed.given(points), weights
        if domains.count(self.scope) * len(weights) > _MAX_LANES:
            raise IntractableModelError(
                f"That function of {self._names} has too many discrete states."
            )
        parts = []
        for lanes in collapsed.passes(len(weights), collapsed.discrete.n_entries):
            values = collapsed.tables.values(points[:, lanes])
            parts.append(
                collapsed.discrete.joint(
                    self.scope, values, collapsed.discrete.bucket_joints(values)
                )
            )
        joint = (np.concatenate(parts, axis=-1) * weights).ravel()
        given = collapsed.tables.given(points, np.array(self.scope), domains.grid(self.scope))
        return given[np.flatnonzero(joint > 1e-16)], joint[joint > 1e-16]

    def _conditional(self, given: Given) -> tuple[Floats, Floats]:
        """Means and variances, ``(nodes, lanes)``."""
        return self._sums.moments(given)

    @property
    def has_variances(self) -> bool:
        return self._sums.has_variances

    def components(self, rule: Rule) -> tuple[Floats, Floats, Probabilities]:
        """The means and variances in each lane, and the lanes' weights."""
        given, weights = self._lanes(rule)
        first, *rest = (given[x] for x in self.collapsed.passes(len(weights), 8 * len(self.nodes)))
        parts = [self._conditional(first)]  # alone, since it adds to the question's tape
        with single_threaded_blas():
            parts += in_threads(
                np.errstate(all="ignore")(self._conditional), rest, self.solution.limits.n_jobs
            )
        means, variances = (np.hstack(each) for each in zip(*parts))
        return means, variances, weights

    def _moments(self, rule: Rule) -> Floats:
        means, variances, weights = self.components(rule)
        mean = means @ weights
        gaps = np.abs(means - mean[:, None])
        order = np.argsort(weights)
        tail = order[np.cumsum(weights[order]) < _TAIL]
        found = []
        for value, sizes in (
            (mean, gaps + np.nan_to_num(variances) ** 0.5),
            (None, gaps**2 + variances),
        ):
            total = sizes @ weights
            # A rare discrete state may well hold much of a moment; only the outer tails can run on.
            exists = (
                (sizes[:, tail] @ weights[tail] <= _TAIL_SHARE * total)
                | (total < 1e-12)
                | bool(self.scope and len(rule[1]) == 1)
            )
            found.append(np.where(exists, np.sqrt(total) if value is None else value, np.nan))
        return np.array(found)

    @cached_property
    def _mean_and_sd(self) -> Floats:
        integral, earlier, gap = self.solution.integral, None, np.inf
        with np.errstate(all="ignore"):
            for rule in islice(integral.rules(), _MAX_RULES):
                found = self._moments(rule)
                if earlier is not None:
                    scale = np.fmax(found[1], 1e-6 * np.abs(found[0])) + 1e-300
                    gap = np.fmax.reduce(np.abs(found - earlier) / scale, None, initial=0)
                    if gap <= max(30 * integral.target, 10 * integral.error):
                        break
                earlier = found
        if gap > 3 * MAX_ERROR:
            raise self._too_irregular()
        return found

    def _too_irregular(self) -> IntractableModelError:
        return IntractableModelError(
            f"That function of {self._names} is too irregular for quadrature."
        )

    def mean(self) -> Floats:
        return self._mean_and_sd[0]

    def sd(self) -> Floats:
        if not self.has_variances:
            raise IntractableModelError(
                f"The SD of that sum of {self._names} has no exact form here."
            )
        return self._mean_and_sd[1]

    def _mixtures(self) -> Iterator[LaneMixture]:
        """By ever finer outer rules."""
        for number, rule in enumerate(islice(self.solution.integral.rules(), _MAX_RULES)):
            if number not in self._by_rule:
                given, weights = self._lanes(rule)
                order = np.argsort(weights)
                kept = np.sort(order[np.cumsum(weights[order]) >= _NEGLIGIBLE])
                laws = self._sums.laws(given[kept], self._names)
                self._by_rule[number] = LaneMixture(laws, weights[kept] / weights[kept].sum())
            yield self._by_rule[number]

    @np.errstate(all="ignore")
    def quantiles(self, levels: Floats) -> Floats:
        """``(levels, nodes)``."""
        if (np.minimum(levels, 1 - levels) < 100 * _NEGLIGIBLE).any():
            raise FarTailError(
                f"That quantile of {self._names} is too far in the tail for quadrature."
            )
        which = np.arange(len(self.nodes))
        for coarse, fine in pairwise(self._mixtures()):
            # A few levels at a time bound the memory.
            step = max(1, _VALUES // 4 // (len(which) * len(fine.weights)))
            parts = np.split(levels, np.arange(step, len(levels), step))
            found = np.concatenate(
                [
                    quantiles_of(fine, np.tile(which, len(x)), np.repeat(x, len(which)))
                    for x in parts
                ]
            ).reshape(len(levels), -1)
            if all(
                np.abs(coarse.cdf(x, which) - fine.cdf(x, which)).max() < _LEVEL_ERROR
                for x in found
            ):
                return found
        raise self._too_irregular()

    @np.errstate(all="ignore")
    def cdf(self, x: Floats) -> Probabilities:
        for coarse, fine in pairwise(self._on_each_rule(LaneMixture.cdf, x)):
            if np.abs(coarse - fine).max() < _LEVEL_ERROR:
                return fine
        raise self._too_irregular()

    @np.errstate(all="ignore")
    def density(self, x: Floats) -> Floats:
        first = next(self._mixtures())
        means, variances = first.laws.moments()
        n_states = self.solution.domains.count(self.scope)
        # With no spread in its own lanes, a node may still vary from one outer value to the next.
        if all(len(np.unique(row[flat])) <= n_states for row, flat in zip(means, variances == 0)):
            for coarse, fine in pairwise(self._on_each_rule(LaneMixture.density, x)):
                if np.isclose(coarse, fine, 10 * _LEVEL_ERROR, _LEVEL_ERROR / first.spread).all():
                    return fine
        raise self._too_irregular()

    def _on_each_rule(
        self, ask: Callable[[LaneMixture, Floats, Indices], Floats], x: Floats
    ) -> Iterator[Floats]:
        which, rows = np.arange(len(self.nodes)), np.broadcast_to(x, (len(x), len(self.nodes)))
        return (np.array([ask(each, row, which) for row in rows]) for each in self._mixtures())


class FunctionLaw(InnerLaw):
    """Nodes that each depend on the inner sites through one affine *feature*, or one test of such."""

    @cached_property
    def _reading(self) -> tuple[Program, Indices, Indices, InnerSums]:
        """The nodes as a function of the features and the other slots; which features are tests."""
        tape = self._tape
        nodes = self.collapsed.rewrite(tape, self.nodes)
        program = Program(tape, nodes)
        degree = all_degrees(program, self._inner)
        is_test = np.zeros(len(degree), bool)
        for step in program.steps:
            if step.op in (Op.LT, Op.LE):
                is_test[step.out] = np.maximum(*(degree[arg] for arg in step.args)) == 1
        found = sole_features(program, degree == 1, is_test)[program.outputs]
        if not ((found >= 0) & is_test[found]).all():
            found = sole_features(program, degree == 1)[program.outputs]
        if (found < 0).any():
            raise IntractableModelError(
                f"That function of {self._names} uses several inner variables other than through their "
                "sum."
            )
        features = program.nodes[np.unique(found)]
        tests = is_test[np.unique(found)]
        sums = features.copy()
        sums[tests] = tape.apply(Op.SUB, tape.a[features[tests]], tape.b[features[tests]])
        others = program.inputs[degree[program.inputs] == 0]
        cut = tape.with_inputs(np.append(features, program.nodes[others]))
        function = Program(cut, nodes, np.arange(len(features) + len(others)))
        self._feature_of = np.unique(found, return_inverse=True)[1]
        self._is_strict = tape.op[features] == Op.LT
        return (
            function,
            program.value[others].astype(int),
            tests,
            InnerSums(self.solution, sums, self._inner),
        )

    @cached_property
    def _sums(self) -> InnerSums:
        return self._reading[3]

    def _conditional(self, given: Given) -> tuple[Floats, Floats]:
        function, others, tests, sums = self._reading
        laws, rows = sums.laws(given, self._names), given.rows(others)

        def moments(values: Floats, weights: Probabilities) -> tuple[Floats, Floats]:
            states = np.vstack(
                [values.reshape(len(values), -1), np.repeat(rows, values.shape[2], axis=1)]
            )
            weights = weights[self._feature_of]
            outputs = np.where(weights > 1e-30, function(states).reshape(weights.shape), 0)
            mean = (outputs * weights).sum(axis=-1)
            return mean, ((outputs - mean[..., None]) ** 2 * weights).sum(axis=-1)

        if tests.all():
            edge = np.where(self._is_strict[:, None], -1e-300, 0) * np.ones(given.n_lanes)
            holds = laws.cdf(np.arange(len(tests)), edge)
            return moments(
                np.broadcast_to([0.0, 1.0], (*holds.shape, 2)), np.stack([1 - holds, holds], -1)
            )
        mean, variance = moments(*laws.nodes(0))
        for level in (1, 2, 3):
            earlier, (mean, variance) = mean, moments(*laws.nodes(level))
            gaps = np.abs(mean - earlier) / (
                np.sqrt(variance)
                + 1e-4 * np.abs(mean)
                + 1e-4 * np.ptp(mean, axis=1, keepdims=True)
                + 1e-300
            )
            if not np.quantile(gaps, 0.9, axis=1).max() > 1e-3:
                return mean, variance
        raise self._too_irregular()

    def _mixtures(self) -> Iterator[LaneMixture]:
        raise IntractableModelError(f"That function of {self._names} has exact moments only.")
