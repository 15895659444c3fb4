"""The law of some nodes under an importance sample u_i of the outer values, with weights w_i.

    E[g | data] = sum over i of  w_i E[g | u_i, data]

The inner expectation is worked out where it has a closed form. Otherwise, and for quantiles, one
draw of the inner variables at each u_i stands in for it.

Casella and Robert (1996), "Rao-Blackwellisation of sampling schemes".
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ppl_bayes.arrays import Floats, NodeIds, Probabilities
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.nested import NestedSolution
from ppl_bayes.exact.queries.sample_law import SampleLaw, mixture_moments
from ppl_bayes.graph.expressions.program import Program

if TYPE_CHECKING:
    from ppl_bayes.exact.queries.nested_laws import InnerLaw

_VALUES = 2**24  # held at once
_QUANTILE_POINTS = 2**16  # of inner variables: a level is then good to about .002
_WORK, _FEWEST_POINTS = 5e9, 2**13  # nodes; where each point is dear, and a level good to .005


class EstimatedLaw:
    """``inner`` is the same nodes' law given the outer values, if they are affine in the inner ones."""

    def __init__(self, solution: NestedSolution, nodes: NodeIds, inner: "InnerLaw | None") -> None:
        self._solution, self._nodes, self._inner = solution, nodes, inner
        tape = solution.density.tape
        self._program = Program(tape, nodes)
        self._is_bounded = np.isfinite(tape.high[nodes] - tape.low[nodes])
        self._is_outer = bool(np.isin(self._program.slots, solution.collapsed.outer).all())

    def _values(self, count: int) -> Iterator[Floats]:
        """At the first so many points, as ``(nodes, points)``, a few points at a time."""
        collapsed, points = self._solution.collapsed, self._solution.integral.nodes[0][:, :count]
        rng, slots = np.random.default_rng(0), self._program.slots
        n_parts = (
            1 + points.shape[1] * (1 if self._is_outer else collapsed.density.n_sites) // _VALUES
        )
        for part in np.array_split(points, n_parts, axis=1):
            if self._is_outer:
                yield self._program(
                    collapsed.to_natural(part)[np.searchsorted(collapsed.outer, slots)]
                )
            else:
                yield self._program(collapsed.sample(part, rng)[0][slots])

    @cached_property
    def _sample(self) -> SampleLaw:
        weights = self._solution.integral.nodes[1]
        if not self._is_outer:
            affordable = _WORK / self._solution.cost_of_draw
            weights = weights[: int(np.clip(affordable, _FEWEST_POINTS, _QUANTILE_POINTS))]
        values = np.hstack(list(self._values(len(weights))))
        return SampleLaw(values, weights / weights.sum(), self._is_bounded)

    @cached_property
    def _moments(self) -> Floats:
        with suppress(IntractableModelError), np.errstate(all="ignore"):
            if self._inner and self._inner.has_variances:
                components = self._inner.components(self._solution.integral.nodes)
                return mixture_moments(*components, self._is_bounded)
        return np.array([self._sample.mean(), self._sample.sd()])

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
