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
from ppl_bayes.exact.queries import quantiles
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.modes.weights import has_heavy_tail

if TYPE_CHECKING:
    from ppl_bayes.exact.queries.nested_laws import InnerLaw

_LARGE_SHARE = 0.02  # of a moment, that one point may hold
_VALUES = 2**24  # held at once
_QUANTILE_POINTS = 2**16  # of inner variables: a level is then good to about .002


class EstimatedLaw:
    """``inner`` is the same nodes' law given the outer values, if they are affine in the inner ones."""

    def __init__(self, solution: NestedSolution, nodes: NodeIds, inner: "InnerLaw | None") -> None:
        self._solution, self._nodes, self._inner = solution, nodes, inner
        self._program = Program(solution.density.tape, nodes)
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
    def _atoms(self) -> tuple[Floats, Probabilities]:
        weights = self._solution.integral.nodes[1]
        if self._inner:
            weights = weights[:_QUANTILE_POINTS]
        return np.hstack(list(self._values(len(weights)))), weights / weights.sum()

    @cached_property
    @np.errstate(all="ignore")
    def _moments(self) -> Floats:
        with suppress(IntractableModelError):
            if self._inner and self._inner.has_variances:
                return self._of_mixture(*self._inner.components(self._solution.integral.nodes))
        values, weights = self._atoms
        return self._of_mixture(values, np.zeros((len(values), 1)), weights)

    def _of_mixture(self, means: Floats, variances: Floats, weights: Probabilities) -> Floats:
        """Means and SDs; NaN where the sample cannot show that they exist."""
        tape, mean = self._solution.density.tape, means @ weights
        squares = (means - mean[:, None]) ** 2 + variances
        found = np.array([mean, np.sqrt(squares @ weights)])
        for row in np.flatnonzero(np.isinf(tape.high[self._nodes] - tape.low[self._nodes])):
            if np.isfinite(found[1, row]) and not has_heavy_tail(
                squares[row] * weights, _LARGE_SHARE
            ):
                continue
            found[1, row] = np.nan
            gaps = np.abs(means[row] - mean[row]) * weights
            if not np.isfinite(mean[row]) or has_heavy_tail(gaps, _LARGE_SHARE):
                found[0, row] = np.nan
        return found

    def mean(self) -> Floats:
        return self._moments[0]

    def sd(self) -> Floats:
        return self._moments[1]

    def quantiles(self, levels: Floats) -> Floats:
        values, weights = self._atoms
        if (np.minimum(levels, 1 - levels) < 10 * (weights**2).sum()).any():
            names = self._solution.density.names(self._program.slots)
            raise IntractableModelError(
                f"That quantile of {names} is too far in the tail for importance sampling."
            )
        return np.array([quantiles.of_atoms(row, weights, levels) for row in values]).T
