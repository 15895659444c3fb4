"""The moments of a function of one weighted sum of inner variables, or of one test of such a sum."""

from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.collapse.parts.part import Given
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.sole_features import sole_features
from ppl_bayes.graph.expressions.structure import all_degrees
from ppl_bayes.integrate.scalar_laws import ScalarLaws
from ppl_bayes.integrate.scalar_sums import Pair
from ppl_bayes.posterior.laws.affine import AffineLaw
from ppl_bayes.posterior.laws.inner_sums import InnerSums


class FunctionLaw(AffineLaw):
    """Nodes that each depend on the inner sites through one affine *feature*, or one test of such."""

    @cached_property
    def _reading(self) -> tuple[Program, Indices, Indices, InnerSums]:
        """The nodes as a function of the features and the other slots; which features are tests."""
        tape, collapsed = self.solution.density.tape, self.solution.collapsed
        nodes = collapsed.rewrite(tape, self.nodes)
        program = Program(tape, nodes)
        degree = all_degrees(program, collapsed.part_of)
        is_test = np.zeros(len(degree), bool)
        for step in program.steps:
            if step.op in (Op.LT, Op.LE):
                is_test[step.out] = np.maximum(*(degree[arg] for arg in step.args)) == 1
        found = sole_features(program, degree == 1, is_test)[program.outputs]
        if not ((found >= 0) & is_test[found]).all():
            found = sole_features(program, degree == 1)[program.outputs]
        if (found < 0).any():
            raise self._refusal("uses several inner variables other than through their sum")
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
            InnerSums(self.solution, sums),
        )

    def _conditional(self, given: Given) -> tuple[Floats, Floats]:
        function, others, tests, sums = self._reading
        laws, rows = sums.laws(given), given.rows(others)
        if not isinstance(laws, ScalarLaws):
            raise self._refusal("has no exact form")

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
            holds = laws.cdf(edge)
            return moments(
                np.broadcast_to([0.0, 1.0], (*holds.shape, 2)), np.stack([1 - holds, holds], -1)
            )
        mean, variance = moments(*laws.rule(0))
        for level in (1, 2, 3):
            earlier, (mean, variance) = mean, moments(*laws.rule(level))
            gaps = np.abs(mean - earlier) / (
                np.sqrt(variance)
                + 1e-4 * np.abs(mean)
                + 1e-4 * np.ptp(mean, axis=1, keepdims=True)
                + 1e-300
            )
            if not np.quantile(gaps, 0.9, axis=1).max() > 1e-3:
                return mean, variance
        raise self._refusal()

    def _laws_by(self, rule: int) -> tuple[ScalarLaws | Pair, Probabilities]:
        raise self._refusal("has exact moments only")
