"""What a conjugate family provides.

A family first rewrites each element of a prior or likelihood as a *row* of a few nodes, such as
(probability, count). From the rows of one group it then builds that group's posterior, for many
states of the conditioning sites at once. Its algebra is never trusted: ``ClosedForm`` requires
joint density over posterior density to be the same at two points.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.conjugate.rows import Distribution, GroupRows, RowParts


class Conjugate(ABC):
    """A posterior. Every array has the states along its first axis, and the sites along its last."""

    @abstractmethod
    def inner_points(self) -> tuple[Floats, Floats]:
        """Two points where the density is positive, the first of them central."""

    @abstractmethod
    def log_pdf(self, points: Floats) -> LogValues:
        """At one point for each state."""

    @abstractmethod
    def mean(self) -> Floats:
        """NaN where it does not exist."""

    @abstractmethod
    def variance(self, sites: Indices, slopes: Floats) -> Floats:
        """Of the sums of these sites with ``slopes``, ``(states, sums, sites)``; or NaN."""

    @abstractmethod
    def site_law(self, site: int) -> Any:
        """One site's marginal, as a frozen SciPy distribution with a column of parameters."""

    def are_independent(self, sites: Indices) -> bool:
        """Whether these sites surely are, in every state."""
        return False

    @abstractmethod
    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        """One point for each of these states, which may repeat."""

    @abstractmethod
    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        """The mode of the chosen sites' marginal (NaN unless unique), and its log density."""

    @abstractmethod
    def likeliest(self) -> tuple[Floats, Mask]:
        """A point that maximises the likelihood, and whether it is the only one."""


# From ``(scope, states)`` values of the conditioning sites to the posterior in each state.
type Update = Callable[[Floats], Conjugate]


@dataclass(frozen=True, eq=False)
class Family:
    """Both functions raise ``NotConjugateError`` for what is not theirs.

    Attributes
    ----------
    name : as ``Posterior.explain`` shows it
    priors : PyMC's names for the distributions that a group's variables may have; "" is any other
    rows_of : rewrites one prior or likelihood as rows
    recognise : checks the algebraic form of a group's rows, and returns its update
    """

    name: str
    priors: frozenset[str]
    rows_of: Callable[[Distribution], RowParts]
    recognise: Callable[[GroupRows], Update]


def weighted_sum(slopes: Floats, values: Floats) -> Floats:
    """Sum ``slopes * values`` over sites, where a zero slope ignores an undefined value."""
    with np.errstate(invalid="ignore"):
        return np.where(slopes != 0, slopes * values[:, None, :], 0).sum(axis=-1)
