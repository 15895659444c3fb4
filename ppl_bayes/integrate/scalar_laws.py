"""Laws of scalars, one for each lane. Every parameter is ``(scalars, lanes)``.

Places ``x`` and normal ``scores`` broadcast against that, and may have further axes in front.
Expectations use the rule of :mod:`.sinh_rule`, on a scale where the scalar is unbounded.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
import scipy
from scipy import special

from ppl_bayes.base.arrays import Floats, LogValues, Mask, Probabilities
from ppl_bayes.integrate.sinh_rule import sinh_rule

_NORMAL_REACH = 12  # SDs
_TAIL_NATS = 60  # beyond which a tail has no mass


def _map_arrays(function: Callable[..., Floats], first: Any, *others: Any) -> Any:
    """Laws of one form, with the function applied to their matching parameters."""
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if isinstance(first, tuple):
        return tuple(_map_arrays(function, *each) for each in zip(first, *others))
    if not is_dataclass(first) or isinstance(first, type):
        return first
    values = {x.name: [getattr(each, x.name) for each in (first, *others)] for x in fields(first)}
    return replace(first, **{name: _map_arrays(function, *each) for name, each in values.items()})


def joined[T](laws: Sequence[T], axis: int) -> T:
    """Laws of one form, end to end along the scalars (0) or the lanes (1)."""
    return _map_arrays(lambda *x: np.concatenate(x, axis), *laws) if len(laws) > 1 else laws[0]


class Distributions(ABC):
    """A dataclass, which can be indexed as its parameters can."""

    def __getitem__(self, index: Any) -> Self:
        return _map_arrays(lambda x: x[index], self)

    @abstractmethod
    def cdf(self, x: Floats) -> Probabilities: ...

    @abstractmethod
    def density(self, x: Floats) -> Floats:
        """Zero for a point mass."""

    @abstractmethod
    def bracket(self, scores: Floats) -> tuple[Floats, Floats]:
        """Values below and above the quantiles at the levels Phi(scores)."""


class ScalarLaws(Distributions):
    @property
    def varies(self) -> Mask:
        """Where it may be more than a point mass."""
        return np.array(True)

    def shifted(self, offset: Floats) -> "ScalarLaws":
        return rescaled(self, np.ones(offset.shape), offset)

    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """Means and variances; NaN where they do not exist."""

    @abstractmethod
    def at_scores(self, scores: Floats) -> Floats:
        """The quantiles at the levels Phi(scores), which keeps both tails precise."""

    def bracket(self, scores: Floats) -> tuple[Floats, Floats]:
        return (found := self.at_scores(scores)), found

    def rule(self, level: int) -> tuple[Floats, Probabilities]:
        """Values and weights for expectations, ``(scalars, lanes, nodes)``."""
        scores, logs = _rule_within(level, _NORMAL_REACH)
        values = np.moveaxis(self.at_scores(scores[:, None, None]), 0, -1)
        return values, np.broadcast_to(special.softmax(logs - scores**2 / 2), values.shape)


def _rule_within(level: int, reach: float) -> tuple[Floats, LogValues]:
    _, scores, logs = sinh_rule(level)
    return scores[np.abs(scores) < reach], logs[np.abs(scores) < reach]


def _reach(shapes: Floats) -> float:
    """In widths, of the logarithm of a Gamma variable, whose left tail falls at its shape's rate."""
    return _NORMAL_REACH + _TAIL_NATS / np.sqrt(shapes.min())


@dataclass(frozen=True)
class Normals(ScalarLaws):
    mean: Floats
    variance: Floats

    @property
    def varies(self) -> Mask:
        return self.variance != 0

    def shifted(self, offset: Floats) -> "Normals":
        return Normals(self.mean + offset, self.variance)

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, self.variance

    def cdf(self, x: Floats) -> Probabilities:
        gaps, sds = x - self.mean, np.sqrt(self.variance)
        return np.where(sds == 0, gaps >= 0, special.ndtr(gaps / sds))

    def density(self, x: Floats) -> Floats:
        gaps, sds = x - self.mean, np.sqrt(self.variance)
        return np.where(sds == 0, 0, np.exp(-((gaps / sds) ** 2) / 2) / sds / np.sqrt(2 * np.pi))

    def at_scores(self, scores: Floats) -> Floats:
        return self.mean + times(np.sqrt(self.variance), scores)


@dataclass(frozen=True)
class Standard(ScalarLaws):
    """A distribution of ``scipy.stats`` by its name, with no shift or scale."""

    name: str
    shapes: tuple[Floats, ...]

    @property
    def family(self) -> Any:
        return getattr(scipy.stats, self.name)

    @property
    def _inverses(self) -> tuple[Callable[..., Floats], Callable[..., Floats]]:
        """Of the upper and the lower tail's mass."""
        return self.family.isf, self.family.ppf

    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = self.family.stats(*self.shapes)
        return np.where(np.isinf(mean), np.nan, mean), np.where(variance < np.inf, variance, np.nan)

    def cdf(self, x: Floats) -> Probabilities:
        return self.family.cdf(x, *self.shapes)

    def density(self, x: Floats) -> Floats:
        return np.exp(self.family.logpdf(x, *self.shapes))

    def at_scores(self, scores: Floats) -> Floats:
        scores, *shapes = np.broadcast_arrays(scores, *self.shapes)
        found = np.empty(scores.shape)
        for side, inverse in zip((scores > 0, ~(scores > 0)), self._inverses):
            found[side] = inverse(special.ndtr(-np.abs(scores[side])), *(x[side] for x in shapes))
        return found


class Betas(Standard):
    """Beta and Gamma laws are asked about in thousands of lanes, so they skip SciPy's checks."""

    def moments(self) -> tuple[Floats, Floats]:
        a, b = self.shapes
        return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))

    @property
    def _inverses(self) -> tuple[Callable[..., Floats], Callable[..., Floats]]:
        return lambda q, *ab: special.betainccinv(*ab, q), lambda q, *ab: special.betaincinv(*ab, q)

    def cdf(self, x: Floats) -> Probabilities:
        return special.betainc(*self.shapes, np.clip(x, 0, 1))

    def rule(self, level: int) -> tuple[Floats, Probabilities]:
        scores, logs = _rule_within(level, _reach(np.minimum(*self.shapes)))
        a, b = (x[..., None] for x in self.shapes)
        logits = np.log(a / b) + np.sqrt(1 / a + 1 / b) * scores
        logs = logs + a * special.log_expit(logits) + b * special.log_expit(-logits)
        return np.clip(special.expit(logits), 1e-300, 1 - 1e-16), special.softmax(logs, axis=-1)


class Gammas(Standard):
    def moments(self) -> tuple[Floats, Floats]:
        return self.shapes[0], self.shapes[0]

    @property
    def _inverses(self) -> tuple[Callable[..., Floats], Callable[..., Floats]]:
        return lambda q, a: special.gammainccinv(a, q), lambda q, a: special.gammaincinv(a, q)

    def cdf(self, x: Floats) -> Probabilities:
        return special.gammainc(*self.shapes, np.maximum(x, 0))

    def rule(self, level: int) -> tuple[Floats, Probabilities]:
        (scores, logs), shape = (
            _rule_within(level, _reach(self.shapes[0])),
            self.shapes[0][..., None],
        )
        logarithms = np.minimum(scores / np.sqrt(shape), 600)
        weights = special.softmax(logs + shape * (logarithms - np.exp(logarithms)), axis=-1)
        return np.exp(logarithms) * shape, weights


def betas(a: Floats, b: Floats) -> ScalarLaws:
    return Betas("beta", (a, b))


def gammas(shape: Floats, rate: Floats) -> ScalarLaws:
    return rescaled(Gammas("gamma", (shape,)), 1 / rate)


@dataclass(frozen=True)
class Rescaled(ScalarLaws):
    """``offset + slope * x``."""

    laws: ScalarLaws
    slope: Floats
    offset: Floats

    @property
    def varies(self) -> Mask:
        return self.slope != 0

    def shifted(self, offset: Floats) -> "Rescaled":
        return replace(self, offset=self.offset + offset)

    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = self.laws.moments()
        return self.offset + times(self.slope, mean), times(self.slope**2, variance)

    def cdf(self, x: Floats) -> Probabilities:
        gaps, slope = x - self.offset, self.slope
        below = self.laws.cdf(gaps / np.where(slope == 0, 1, slope))
        return np.where(slope == 0, gaps >= 0, np.where(slope < 0, 1 - below, below))

    def density(self, x: Floats) -> Floats:
        slope = np.where(self.slope == 0, np.inf, self.slope)
        return times(1 / np.abs(slope), self.laws.density((x - self.offset) / slope))

    def at_scores(self, scores: Floats) -> Floats:
        own = self.laws.at_scores(np.where(self.slope < 0, -scores, scores))
        return self.offset + times(self.slope, own)

    def bracket(self, scores: Floats) -> tuple[Floats, Floats]:
        ends = self.laws.bracket(np.where(self.slope < 0, -scores, scores))
        first, second = (self.offset + times(self.slope, each) for each in ends)
        return np.minimum(first, second), np.maximum(first, second)

    def rule(self, level: int) -> tuple[Floats, Probabilities]:
        values, weights = self.laws.rule(level)
        return self.offset[..., None] + times(self.slope[..., None], values), weights


def rescaled(laws: ScalarLaws, slope: Floats, offset: Floats | float = 0.0) -> Rescaled:
    return Rescaled(laws, slope, np.broadcast_to(offset, slope.shape))


def times(slopes: Floats, values: Floats) -> Floats:
    """A product in which a zero slope ignores an infinite or undefined value."""
    return slopes * np.where(slopes == 0, 0, values)
