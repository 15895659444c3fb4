"""What a rule needs to know of a density, and of a function whose expectation it takes."""

from typing import Protocol

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Points
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.range_check import check_ranges
from ppl_bayes.integrate.landscape import Landscape


class Integrand(Landscape, Protocol):
    """A landscape that a rule can integrate.

    Attributes
    ----------
    is_smooth : whether it surely has no jump and no kink
    noise : of the log density, beyond rounding
    has_bounds : whether ``ceilings`` can be finite
    may_hide_windows : whether it tests for a narrow range of values, which no node need fall in
    """

    noise: float

    @property
    def is_smooth(self) -> bool: ...

    @property
    def may_hide_windows(self) -> bool: ...

    @property
    def has_bounds(self) -> bool: ...

    def ranged_terms(self, points: Points) -> tuple[Floats, Floats, Floats]:
        """Its terms at ``(dimensions, boxes, nodes)``, and the least and most of each in each box."""

    def ceilings(self, low: Points, high: Points) -> LogValues:
        """For each box, a proven upper bound on the log density; NaN or infinite if none is known."""


class Conditioned:
    """A program with its leading slots held at one state."""

    def __init__(self, program: Program, state: Floats) -> None:
        self.program, self.state = program, state

    def with_state(self, points: Points) -> Floats:
        column = self.state.reshape(-1, *[1] * (points.ndim - 1))
        return np.concatenate([np.broadcast_to(column, (len(column), *points.shape[1:])), points])

    def __call__(self, points: Points) -> Floats:
        return self.program(self.with_state(points))

    def log_density(self, points: Points) -> LogValues:
        return self.program.resolved_total(self.with_state(points))

    def ranged_terms(self, points: Points) -> tuple[Floats, Floats, Floats]:
        return check_ranges(self.program, self.with_state(points))
