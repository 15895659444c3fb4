"""The law of some nodes, as a mixture over the states of the discrete sites that they depend on."""

from abc import ABC, abstractmethod

import numpy as np

from ppl_bayes.base.arrays import Floats, NodeIds, Probabilities
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.posterior.queries.distribution import FarTailError
from ppl_bayes.posterior.solution import Solution

_EDGE_SHARE = 1e-10  # of a moment, that the last values before a cut may hold
_NUMERIC_EDGE_SHARE = 1e-7  # the same under quadrature, whose moments are no better than this
_EXTREME_LEVEL = 1e-10


class Mixture(ABC):
    """``states`` are ``(scope, states)`` values. A moment that does not exist is NaN.

    Truncation bounds the probability that is cut off, but not what a growing function makes of it.
    So an answer that leans on the last values before a cut is refused.
    """

    def __init__(
        self,
        solution: Solution,
        nodes: NodeIds,
        scope: Scope,
        states: Floats,
        weights: Probabilities,
    ) -> None:
        self.solution, self.nodes, self.scope = solution, nodes, scope
        self.states, self.weights = states, weights

    @abstractmethod
    def _means(self) -> Floats:
        """E[node | state], ``(nodes, states)``."""

    @abstractmethod
    def _squares(self, centre: Floats) -> Floats:
        """E[(node - centre)^2 | state]."""

    @abstractmethod
    def _quantiles(self, levels: Floats) -> Floats: ...

    def mean(self) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            return self._average(self._means())

    def sd(self) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.sqrt(self._average(self._squares(self.mean())))

    def quantiles(self, levels: Floats) -> Floats:
        """``(levels, nodes)``."""
        density = self.solution.density
        cut = [site for site in self.scope if site in self.solution.edges]
        # Only a count itself is known to have its lowest values far from its cut.
        are_counts = np.isin(self.nodes, density.inputs[cut]).all()
        beyond = 1 - levels if are_counts else np.minimum(levels, 1 - levels)
        if cut and (beyond < _EXTREME_LEVEL).any():
            raise FarTailError(
                f"That quantile lies in the tail of {density.names(cut)} that was cut off."
            )
        return self._quantiles(levels)

    def _average(self, by_state: Floats) -> Floats:
        density, edges = self.solution.density, self.solution.edges
        unbounded = ~(density.tape.high[self.nodes] - density.tape.low[self.nodes] < np.inf)
        allowed = _NUMERIC_EDGE_SHARE if self.solution.quadrature_error else _EDGE_SHARE
        for site, values in zip(self.scope, self.states):
            if site in edges:
                parts = np.abs(by_state[unbounded]) * self.weights
                at_edge = parts[:, values >= edges[site]].sum(axis=1)
                if (at_edge > allowed * parts.sum(axis=1)).any():
                    raise FarTailError(
                        f"That moment depends on values of {density.names([site])} in the tail that "
                        "was cut off, and may not exist. Use quantile, or bound the count yourself."
                    )
        return by_state @ self.weights
