"""The law of some nodes under an importance sample u_i of the outer values, with weights w_i.

    E[g | data] = sum over i of  w_i E[g | u_i, data]

The inner expectation is worked out where it has a closed form. Otherwise, and for quantiles, one
draw of the inner variables at each u_i stands in for it.

Casella and Robert (1996), "Rao-Blackwellisation of sampling schemes".
"""

from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask, NodeIds, Points, Probabilities
from ppl_bayes.base.errors import unless_refused
from ppl_bayes.base.streams import stream
from ppl_bayes.base.workers import in_threads, single_threaded_blas
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.posterior.laws.affine import AffineLaw
from ppl_bayes.posterior.laws.sampled import SampleLaw, mixture_moments
from ppl_bayes.posterior.solution import Solution

_VALUES = 2**24  # held at once
_FAR_SDS, _FAR_LOGS = np.array([1e4, 1e6]), np.array([12.0, 16.0])
_LEAST_FALL = 0.05  # nats between those two places
# Nats below the peak, where a mixture's density levels off once a component has left all the data.
_PLATEAU = 30.0
_PARTS = 8  # of those, for the threads: a fixed number, so that no answer depends on the cores
_QUANTILE_POINTS = 2**16  # of inner variables: a level is then good to about .002
_WORK, _FEWEST_POINTS = 5e9, 2**13  # nodes; where each point is dear, and a level good to .005


class EstimatedLaw:
    """The nodes may be ``affine`` in inner sites, given the outer values and the ``scope``."""

    def __init__(self, solution: Solution, nodes: NodeIds, scope: Scope, *, affine: bool) -> None:
        self._solution, self._nodes, self._scope, self._is_affine = solution, nodes, scope, affine
        tape = solution.density.tape
        self._program = Program(tape, nodes)
        self._is_bounded = np.isfinite(tape.high[nodes] - tape.low[nodes])
        self._is_outer = bool(np.isin(self._program.slots, solution.collapsed.outer).all())

    def _values(self, count: int) -> Floats:
        """At the first so many points, as ``(nodes, points)``."""
        collapsed, points = self._solution.collapsed, self._solution.outer.rule[0][:, :count]
        slots = self._program.slots
        if self._is_outer:
            natural = collapsed.to_natural(points)
            return self._program(natural[np.searchsorted(collapsed.outer, slots)])

        def draw(task: tuple[Points, np.random.Generator]) -> Floats:
            return self._program(collapsed.sample(*task)[slots])

        n_parts = _PARTS * (1 + count * collapsed.density.n_sites // _VALUES)
        parts = np.array_split(points, min(n_parts, count), axis=1)
        tasks = list(zip(parts, stream("inner draws").spawn(len(parts))))
        with single_threaded_blas():
            return np.hstack(list(in_threads(draw, tasks, self._solution.limits.n_jobs)))

    @cached_property
    def _sample(self) -> SampleLaw:
        weights = self._solution.outer.rule[1]
        if not self._is_outer:
            affordable = _WORK / self._solution.cost_of_draw
            weights = weights[: int(np.clip(affordable, _FEWEST_POINTS, _QUANTILE_POINTS))]
        cap = self._solution.outer.noisy_weight / weights.sum()
        return SampleLaw(self._values(len(weights)), weights / weights.sum(), self._is_bounded, cap)

    @cached_property
    def _moments(self) -> Floats:
        solution, scope = self._solution, self._scope
        if self._is_affine and (
            lanes := unless_refused(lambda: solution.lanes(scope, solution.outer.rule))
        ):
            means, variances, _ = AffineLaw(solution, self._nodes, scope, None).moments(lanes)
            if variances is not None:
                return mixture_moments(means, variances, lanes.weights, self._is_bounded)
        found = np.array([self._sample.mean(), self._sample.sd()])
        return np.where(self._diverges(), np.nan, found) if self._is_outer else found

    @np.errstate(all="ignore")
    def _diverges(self) -> Mask:
        """For the mean and the SD: whether its integrand fails to fall, far out along some axis.

        Points seldom go so far, and so cannot show that a tail like Cauchy's leaves no mean.
        """
        collapsed, (points, weights) = self._solution.collapsed, self._solution.outer.rule
        centre, axes = points[:, weights.argmax()], self._solution.outer.heavy_axes
        if not (size := len(axes)):
            return np.zeros((2, len(self._nodes)), bool)
        reach = np.sqrt((points[axes].T - centre[axes]).T ** 2 @ weights)[:, None] * _FAR_SDS
        steps = np.where(is_warped := collapsed.warped[axes, None], _FAR_LOGS, reach)
        far = np.tile(centre[:, None], 4 * size)
        far[axes] += (np.eye(size)[..., None, None] * (steps[:, None] * [[1], [-1]])).reshape(
            size, -1
        )
        natural = collapsed.to_natural(far)[np.searchsorted(collapsed.outer, self._program.slots)]
        sizes = np.log(np.abs(self._program(natural))).reshape(len(self._nodes), size, 2, 2)
        sizes -= np.log(np.abs(self._values(len(weights))) @ weights)[:, None, None, None]
        logs = (collapsed.log_density(far) - collapsed.log_density(centre[:, None])).reshape(
            size, 2, 2
        )
        logs += np.where(is_warped, 0, np.log(_FAR_SDS))[:, None]
        heights = np.array([logs + power * sizes for power in (1, 2)])
        rises = np.diff(heights)[..., 0]
        stays = (rises > -_LEAST_FALL) & (rises < np.inf) & (heights[..., 1] > -_PLATEAU)
        return stays.any(axis=(2, 3)) & ~self._is_bounded

    def mean(self) -> Floats:
        return self._moments[0]

    def sd(self) -> Floats:
        return self._moments[1]

    def quantiles(self, levels: Probabilities) -> Floats:
        return self._sample.quantiles(levels)

    def cdf(self, x: Floats) -> Probabilities:
        return self._sample.cdf(x)

    def density(self, x: Floats) -> Floats:
        return self._sample.density(x)
