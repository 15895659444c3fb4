"""What a conjugate family gives: the posterior of one group, for many discrete states at once."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ppl_bayes.arrays import Array


class Conjugate(ABC):
    """Every array has the states along its first axis, and points have the sites along their last."""

    @abstractmethod
    def inner_points(self) -> tuple[Array, Array]:
        """Two points where the density is positive, the first of them central."""

    @abstractmethod
    def log_pdf(self, points: Array) -> Array: ...

    @abstractmethod
    def mean(self) -> Array:
        """NaN where it does not exist."""

    @abstractmethod
    def variance(self, sites: Array, slopes: Array) -> Array:
        """Of the sums of these sites with ``slopes``, ``(states, sums, sites)``; or NaN."""

    @abstractmethod
    def site_law(self, site: int) -> Any:
        """One site's marginal, as a frozen SciPy distribution with a column of parameters."""

    @abstractmethod
    def sample(self, states: Array, rng: np.random.Generator) -> Array:
        """One point for each of these states, which may repeat."""

    @abstractmethod
    def mode(self, chosen: Array) -> tuple[Array, Array]:
        """The mode of the chosen sites' marginal (NaN unless unique), and its log density."""

    @abstractmethod
    def likeliest(self) -> tuple[Array, Array]:
        """A point that maximises the likelihood, and whether it is the only one."""


def weighted_sum(slopes: Array, values: Array) -> Array:
    """Sum ``slopes * values`` over sites, where a zero slope ignores an undefined value."""
    with np.errstate(invalid="ignore"):
        return np.where(slopes != 0, slopes * values[:, None, :], 0).sum(axis=-1)
