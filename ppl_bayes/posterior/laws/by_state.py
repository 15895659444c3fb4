"""Averages over the states of discrete sites, and what a count's cut leaves unknown of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, NodeIds, Probabilities
from ppl_bayes.base.errors import FarTailError
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.posterior.laws import quantiles
from ppl_bayes.posterior.solution import Lanes, Solution

_EDGE_SHARE = 1e-10  # of a moment, that the last values before a cut may hold
_NUMERIC_EDGE_SHARE = 1e-7  # the same under quadrature, whose moments are no better than this
_EXTREME_LEVEL = 1e-10


def average(
    solution: Solution, nodes: NodeIds, scope: Scope, lanes: Lanes, by_lane: Floats
) -> Floats:
    """Of ``(nodes, lanes)`` conditional moments.

    A cut bounds the probability that is left out, but not what a growing function makes of it. So
    an answer that leans on the last values before a cut is refused.
    """
    density, edges = solution.density, solution.edges
    unbounded = ~(density.tape.high[nodes] - density.tape.low[nodes] < np.inf)
    allowed = _NUMERIC_EDGE_SHARE if solution.accuracy.estimated else _EDGE_SHARE
    for site in edges.keys() & scope:
        parts = np.abs(by_lane[unbounded]) * lanes.weights
        at_edge = parts[:, lanes.given.rows(np.array([site]))[0] >= edges[site]].sum(axis=1)
        if (at_edge > allowed * parts.sum(axis=1)).any():
            raise FarTailError(
                f"That moment depends on values of {density.names([site])} in the tail that "
                "was cut off, and may not exist. Use quantile, or bound the count yourself."
            )
    return by_lane @ lanes.weights


def require_before_cuts(solution: Solution, nodes: NodeIds, scope: Scope, levels: Floats) -> None:
    cut = [site for site in scope if site in solution.edges]
    # Only a count itself is known to have its lowest values far from its cut.
    are_counts = np.isin(nodes, solution.density.inputs[cut]).all()
    beyond = 1 - levels if are_counts else np.minimum(levels, 1 - levels)
    if cut and (beyond < _EXTREME_LEVEL).any():
        raise FarTailError(
            f"That quantile lies in the tail of {solution.density.names(cut)} that was cut off."
        )


class ByState(ABC):
    """A law that is worked out one state at a time. ``lanes`` has the states of the ``scope``."""

    def __init__(self, solution: Solution, nodes: NodeIds, scope: Scope, lanes: Lanes) -> None:
        self.solution, self.nodes, self.scope, self.lanes = solution, nodes, scope, lanes

    @property
    def states(self) -> Floats:
        return self.lanes.given.values

    @property
    def weights(self) -> Probabilities:
        return self.lanes.weights

    @abstractmethod
    def _expect(self, transform: Callable[[Floats], Floats]) -> Floats:
        """E[transform(node) | state], ``(nodes, states)``. The transform has the nodes first."""

    @abstractmethod
    def _quantiles(self, levels: Floats) -> Floats: ...

    @np.errstate(invalid="ignore", over="ignore")
    def _average(self, transform: Callable[[Floats], Floats]) -> Floats:
        return average(self.solution, self.nodes, self.scope, self.lanes, self._expect(transform))

    def mean(self) -> Floats:
        return self._average(lambda values: values)

    def sd(self) -> Floats:
        origin = np.where(np.isfinite(mean := self.mean()), mean, 0)
        variance = self._average(lambda values: (values.T - origin).T ** 2)
        return np.where(np.isfinite(mean), np.sqrt(variance), np.nan)

    def quantiles(self, levels: Floats) -> Floats:
        require_before_cuts(self.solution, self.nodes, self.scope, levels)
        return self._quantiles(levels)


class Atoms(ByState):
    """Nodes that depend on discrete sites alone."""

    @cached_property
    def values(self) -> Floats:
        return Program(self.solution.density.tape, self.nodes, self.scope)(self.states)

    def _expect(self, transform: Callable[[Floats], Floats]) -> Floats:
        return transform(self.values)

    def _quantiles(self, levels: Floats) -> Floats:
        return np.array([quantiles.of_atoms(row, self.weights, levels) for row in self.values]).T

    def cdf(self, x: Floats) -> Probabilities:
        return quantiles.cdf_of_atoms(self.values, self.weights, x)

    def density(self, x: Floats) -> Floats:
        return np.zeros((len(x), len(self.nodes)))
