"""What every integral over the outer variables offers, whether by a rule or by a random sample."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from ppl_bayes.base.arrays import Points, Probabilities
from ppl_bayes.integrate.peaks.newton import Peak

type Rule = tuple[Points, Probabilities]


class WeightedNodes(ABC):
    """A distribution over ``size`` dimensions, held as weighted points, and its normaliser.

    ``error`` is that of ``log_mass`` and of expectations, and ``target`` is what was aimed at.
    """

    size: int
    log_mass: float
    error: float
    target: float
    peaks: list[Peak]
    effective_size = np.inf  # finite if the points are a random sample

    @property
    @abstractmethod
    def nodes(self) -> Rule:
        """Those of the rule whose error is ``error``."""

    @abstractmethod
    def rules(self) -> Iterator[Rule]:
        """Ever finer ones."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Points:
        """Independent draws."""

    def typical_points(self, count: int) -> Points:
        """Nodes at evenly spaced shares of the mass."""
        points, weights = self.nodes
        return points[:, np.searchsorted(np.cumsum(weights[:-1]), (np.arange(count) + 0.5) / count)]

    def central_points(self, tail: float) -> Points:
        """All nodes but the lightest, which together hold this share of the mass."""
        points, weights = self.nodes
        order = np.argsort(weights)
        return points[:, order[np.cumsum(weights[order]) >= tail]]
