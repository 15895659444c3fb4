"""Conditional laws of scalars. Parameters are ``(scalars, lanes)``: one law for each lane.

Expectations use the trapezoid rule in t, at ``centre + width * s sinh(t / s)`` on a scale where
the variable is unbounded, as :mod:`ppl_bayes.integrate.lattice` does.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.integrate.sinh_rule import sinh_rule


class ScalarLaws(ABC):
    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """Means and variances."""

    @abstractmethod
    def cdf(self, which: Indices, x: Floats) -> Probabilities:
        """Of the scalars ``which``, at ``(which, lanes)``."""

    def density(self, which: Indices, x: Floats) -> Floats:
        """Likewise, and zero for a point mass. By default it is a difference of the CDF."""
        values, weights = (each[which] for each in self.nodes(0))
        step = 1e-4 * (np.abs(values - (values * weights).sum(-1, keepdims=True)) * weights).sum(-1)
        step = np.where(x == 0, step, np.minimum(step, 0.01 * np.abs(x)))  # zero may be a bound
        return (self.cdf(which, x + step) - self.cdf(which, x - step)) / (2 * step)

    @abstractmethod
    def nodes(self, level: int) -> tuple[Floats, Probabilities]:
        """Values and weights for expectations, ``(scalars, lanes, nodes)``."""


@dataclass(frozen=True)
class Normals(ScalarLaws):
    mean: Floats
    variance: Floats

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, self.variance

    def cdf(self, which: Indices, x: Floats) -> Probabilities:
        gaps, sds = x - self.mean[which], np.sqrt(self.variance[which])
        return np.where(sds > 0, special.ndtr(gaps / sds), gaps >= 0)

    def density(self, which: Indices, x: Floats) -> Floats:
        gaps, sds = x - self.mean[which], np.sqrt(self.variance[which])
        return np.where(sds > 0, np.exp(-((gaps / sds) ** 2) / 2) / sds / np.sqrt(2 * np.pi), 0)

    def nodes(self, level: int) -> tuple[Floats, Probabilities]:
        _, scores, logs = sinh_rule(level)
        scores, logs = scores[np.abs(scores) < 12], logs[np.abs(scores) < 12]
        values = self.mean[..., None] + np.sqrt(self.variance)[..., None] * scores
        return values, np.broadcast_to(special.softmax(logs - scores**2 / 2), values.shape)


@dataclass(frozen=True)
class Betas(ScalarLaws):
    a: Floats
    b: Floats

    def moments(self) -> tuple[Floats, Floats]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))

    def cdf(self, which: Indices, x: Floats) -> Probabilities:
        return special.betainc(self.a[which], self.b[which], np.clip(x, 0, 1))

    def density(self, which: Indices, x: Floats) -> Floats:
        return np.exp(stats.beta.logpdf(x, self.a[which], self.b[which]))

    def nodes(self, level: int) -> tuple[Floats, Probabilities]:
        (_, scores, logs), a, b = sinh_rule(level), self.a[..., None], self.b[..., None]
        logits = np.log(a / b) + np.sqrt(1 / a + 1 / b) * scores
        logs = logs + a * special.log_expit(logits) + b * special.log_expit(-logits)
        return np.clip(special.expit(logits), 1e-300, 1 - 1e-16), special.softmax(logs, axis=-1)


@dataclass(frozen=True)
class Gammas(ScalarLaws):
    shape: Floats
    rate: Floats

    def moments(self) -> tuple[Floats, Floats]:
        return self.shape / self.rate, self.shape / self.rate**2

    def cdf(self, which: Indices, x: Floats) -> Probabilities:
        return special.gammainc(self.shape[which], np.maximum(x, 0) * self.rate[which])

    def density(self, which: Indices, x: Floats) -> Floats:
        return stats.gamma.pdf(x, self.shape[which], scale=1 / self.rate[which])

    def nodes(self, level: int) -> tuple[Floats, Probabilities]:
        (_, scores, logs), shape = sinh_rule(level), self.shape[..., None]
        logarithms = np.clip(scores / np.sqrt(shape), -600, 600)
        weights = special.softmax(logs + shape * (logarithms - np.exp(logarithms)), axis=-1)
        return np.exp(logarithms) * (self.shape / self.rate)[..., None], weights


@dataclass(frozen=True)
class Rescaled(ScalarLaws):
    """``offset + slope * x``."""

    laws: ScalarLaws
    offset: Floats
    slope: Floats

    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = self.laws.moments()
        return self.offset + self.slope * mean, self.slope**2 * variance

    def cdf(self, which: Indices, x: Floats) -> Probabilities:
        gaps, slope = x - self.offset[which], self.slope[which]
        below = self.laws.cdf(which, gaps / np.where(slope == 0, 1, slope))
        return np.where(slope > 0, below, np.where(slope < 0, 1 - below, gaps >= 0))

    def density(self, which: Indices, x: Floats) -> Floats:
        slope = np.where(self.slope[which] == 0, np.inf, self.slope[which])
        found = self.laws.density(which, (x - self.offset[which]) / slope)
        return np.where(np.isinf(slope), 0, found / np.abs(slope))

    def nodes(self, level: int) -> tuple[Floats, Probabilities]:
        values, weights = self.laws.nodes(level)
        return self.offset[..., None] + self.slope[..., None] * values, weights
