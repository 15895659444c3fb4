"""A collapsed model as something to integrate, and the integral where it has no outer variable."""

from collections.abc import Callable, Iterator

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Points
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.graph.expressions.features import Roughness
from ppl_bayes.integrate.nodes import Rule, WeightedNodes


class CollapsedIntegrand:
    """An ``Integrand``. No range check can see through the inner sums and integrals."""

    blocks, gradient = (), None

    def __init__(
        self, collapsed: Collapsed, advance: Callable[[float], None] | None = None
    ) -> None:
        self._collapsed, self.advance = collapsed, advance
        self.warped, self.cost = collapsed.warped, collapsed.cost
        self.switch_sizes = collapsed.switch_sizes
        self.is_smooth = collapsed.roughness == Roughness.SMOOTH
        self.may_hide_windows = False  # or it would have been refused

    @property
    def prior_points(self) -> Points:
        return self._collapsed.prior_points

    def log_density(self, points: Points) -> LogValues:
        if self.advance:
            self.advance(self.cost * points.shape[1])
        return self._collapsed.log_density(points)

    def log_given(self, points: Points, states: Indices) -> LogValues:
        return self._collapsed.log_given(points, states)

    def cycles(self, low: Floats, high: Floats) -> Floats:
        return self._collapsed.cycles(low, high)

    def ranged_terms(self, points: Points) -> tuple[Floats, Floats, Floats]:
        terms = self.log_density(points.reshape(len(points), -1)).reshape(1, *points.shape[1:])
        return terms, np.fmin.reduce(terms, -1), np.fmax.reduce(terms, -1)

    def ceilings(self, low: Points, high: Points) -> LogValues:
        return np.full(low.shape[1], np.inf)


class PointMass(WeightedNodes):
    """The integral over no dimension at all."""

    error, target, size = 0.0, 1e-12, 0

    def __init__(self, log_mass: float) -> None:
        self.log_mass, self.peaks = log_mass, []

    @property
    def nodes(self) -> Rule:
        return np.zeros((0, 1)), np.ones(1)

    def rules(self) -> Iterator[Rule]:
        yield from [self.nodes] * 2

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        return np.zeros((0, count))
