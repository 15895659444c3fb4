"""What every integrator returns: weighted nodes, by a rule or a random sample, and their accuracy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Indices, Points, Probabilities
from ppl_bayes.integrate.peaks.newton import Peak

type Rule = tuple[Points, Probabilities]


@dataclass(frozen=True)
class Accuracy:
    """Errors of a log mass, and in total variation.

    Attributes
    ----------
    bounded : what is proved, such as the mass beyond a cut
    estimated : from the disagreement of two rules, or else a random sample's standard error
    effective_size : how many independent draws that sample is worth
    is_proved : whether no peak can have been missed; otherwise that rests on a search
    """

    bounded: float = 0.0
    estimated: float = 0.0
    effective_size: float = np.inf
    is_proved: bool = True

    def __add__(self, other: "Accuracy") -> "Accuracy":
        return Accuracy(
            self.bounded + other.bounded,
            self.estimated + other.estimated,
            min(self.effective_size, other.effective_size),
            self.is_proved and other.is_proved,
        )

    @property
    def error(self) -> float:
        return self.bounded + self.estimated

    @property
    def is_random(self) -> bool:
        return self.effective_size < np.inf

    @property
    def kind(self) -> str:
        if self.estimated:
            return "standard error" if self.is_random else "estimate"
        return "bound" if self.bounded else "zero"


class WeightedNodes(ABC):
    """A distribution over ``size`` dimensions, held as weighted points, and its normaliser.

    ``error`` is that of ``log_mass`` and of expectations, and ``target`` is what was aimed at.
    """

    size: int
    log_mass: float
    error: float
    target: float
    peaks: list[Peak]
    is_proved: bool
    noisy_weight = 1.0  # above which a weight says nothing of where its point lies
    sees_tails = True  # whether its rules reach far enough to notice any jump
    effective_size = np.inf  # finite if the points are a random sample

    @property
    def heavy_axes(self) -> Indices:
        """Those along which a tail may be too heavy for a moment."""
        return np.arange(self.size)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(0.0, self.error, self.effective_size, self.is_proved)

    @property
    @abstractmethod
    def rule(self) -> Rule:
        """Those of the rule whose error is ``error``."""

    @abstractmethod
    def rules(self) -> Iterator[Rule]:
        """Ever finer ones."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Points:
        """Independent draws."""

    def typical_points(self, count: int) -> Points:
        """Nodes at evenly spaced shares of the mass."""
        points, weights = self.rule
        return points[:, np.searchsorted(np.cumsum(weights[:-1]), (np.arange(count) + 0.5) / count)]

    def central_points(self, tail: float) -> Points:
        """All nodes but the lightest, which together hold this share of the mass."""
        points, weights = self.rule
        order = np.argsort(weights)
        return points[:, order[np.cumsum(weights[order]) >= tail]]


class PointMass(WeightedNodes):
    """The integral over no dimension at all."""

    error, target, size, is_proved = 0.0, 1e-12, 0, True

    def __init__(self, log_mass: float) -> None:
        self.log_mass, self.peaks = log_mass, []

    @property
    def rule(self) -> Rule:
        return np.zeros((0, 1)), np.ones(1)

    def rules(self) -> Iterator[Rule]:
        yield from [self.rule] * 2

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        return np.zeros((0, count))
