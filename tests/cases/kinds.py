"""One small model of each kind, each written twice: in PyMC, and in SciPy for a plain sum on grids.

Every model is a shared variable ``u``, perhaps absent, and groups that are independent given it.
The questions are about ``x``, which has one element for each group.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pymc as pm
from scipy import optimize, special, stats
from scipy.integrate import cumulative_simpson
from scipy.interpolate import PchipInterpolator

ARMS = np.arange(4)
SUCCESSES, TRIALS = np.array([9, 14, 7, 12]), np.array([30, 32, 25, 28])
COUNTS = np.array([[3, 5, 4], [7, 4, 6], [2, 1, 3], [5, 5, 8]])
LENGTHS = np.array([[1.2, 2.9, 0.4], [3.1, 0.7, 2.2], [1.9, 1.1, 0.3], [2.4, 2.0, 0.9]])
EFFECTS = np.array([0.4, 1.3, -0.8, 2.1])
DOSES = np.array([-1.0, 0.0, 1.0])
RESPONSES = np.array([[2, 4, 8], [3, 6, 7], [1, 5, 5], [4, 4, 9]])


@dataclass(frozen=True)
class Axis:
    """Values of a variable, with the weights of a sum or of Simpson's rule."""

    values: np.ndarray
    weights: np.ndarray
    is_discrete: bool


def whole(low, high):
    return Axis(np.arange(low, high + 1.0), np.ones(high - low + 1), True)


def real(low, high, count, *, geometric=False):
    steps = np.linspace(*(np.log([low, high]) if geometric else (low, high)), count)
    weights = np.r_[1, np.resize([4, 2], count - 2), 1] * (steps[1] - steps[0]) / 3
    values = np.exp(steps) if geometric else steps
    return Axis(values, weights * (values if geometric else 1), False)


ABSENT = whole(0, 0)


@dataclass(frozen=True)
class Kind:
    """``log_prior`` and ``log_likelihood`` take a group's number, ``x``, any slope, and ``u``."""

    build: Callable
    log_prior: Callable
    log_likelihood: Callable
    axis: Callable  # of a group's `x`
    shared: Axis = ABSENT
    log_shared: Callable = field(default=np.zeros_like)
    slope: Axis = ABSENT

    def model(self):
        with pm.Model() as model:
            self.build()
        return model

    def _log_group(self, group, x, slope, u):
        return self.log_prior(group, x, slope, u) + self.log_likelihood(group, x, slope, u)

    @cached_property
    def _densities(self):
        """For each group, p(x, its data | u), as ``(u, x)``."""
        found = []
        for group in ARMS:
            x, slope = self.axis(group).values[:, None], self.slope.values
            rows = [np.exp(self._log_group(group, x, slope, u)) for u in self.shared.values]
            found.append(
                np.broadcast_to(rows, (len(rows), len(x), len(slope))) @ self.slope.weights
            )
        return found

    @cached_property
    def _masses(self):
        return np.array([self._densities[group] @ self.axis(group).weights for group in ARMS])

    @cached_property
    def _joint(self):
        prior = np.exp(self.log_shared(self.shared.values))
        return self.shared.weights * prior * self._masses.prod(axis=0)

    def _conditional(self, group):
        return self._densities[group] / self._masses[group][:, None]

    def _averaged(self, values):
        return self._joint @ values / self._joint.sum()

    def _expected(self, group, function):
        axis = self.axis(group)
        return self._conditional(group) @ (function(axis.values) * axis.weights)

    def _below(self, group, points):
        """P(x < point | u), as ``(u, points)``."""
        axis, density = self.axis(group), self._conditional(group)
        if axis.is_discrete:
            return density @ (axis.values[:, None] < points)
        totals = cumulative_simpson(density, x=axis.values, initial=0)
        totals[totals < 1e-100] = 0  # the interpolator divides by their differences
        return PchipInterpolator(axis.values, totals, axis=1)(
            np.clip(points, *axis.values[[0, -1]])
        )

    def log_evidence(self):
        return np.log(self._joint.sum())

    def mean(self):
        return self._averaged(self._expected(0, lambda x: x))

    def sd(self):
        return np.sqrt(self._averaged(self._expected(0, np.square)) - self.mean() ** 2)

    def cdf(self, point):
        return self._averaged(self._below(0, np.array([point])))[0]

    def quantile(self, level):
        axis = self.axis(0)
        if axis.is_discrete:
            return next(x for x in axis.values if self.cdf(x + 0.5) >= level)
        return optimize.brentq(lambda x: self.cdf(x) - level, *axis.values[[0, -1]])

    def mean_of_function(self):
        return self._averaged(self._expected(0, np.tanh))

    def mean_of_product(self):
        return self._averaged(self._expected(0, lambda x: x) * self._expected(1, lambda x: x))

    def chance_of_greater(self):
        """P(x[1] > x[0])."""
        axis = self.axis(1)
        return self._averaged((self._conditional(1) * self._below(0, axis.values)) @ axis.weights)

    def _best_of_group(self, group, u):
        axis = self.axis(group)
        grid = self._log_group(group, axis.values[:, None], self.slope.values, u)
        row, column = np.unravel_index(grid.argmax(), grid.shape)
        if axis.is_discrete:
            return grid.max()
        start = [axis.values[row], self.slope.values[column]]
        bounds = [axis.values[[0, -1]], self.slope.values[[0, -1]]]
        found = optimize.minimize(
            lambda point: -self._log_group(group, *point, u), start, bounds=bounds, tol=1e-13
        )
        return -found.fun

    def highest_log_density(self):
        def profile(u):
            return self.log_shared(u) + sum(self._best_of_group(group, u) for group in ARMS)

        if self.shared.is_discrete:
            return max(profile(u) for u in self.shared.values)
        coarse = self.shared.values[::4]
        best = np.argmax([profile(u) for u in coarse])
        ends = coarse[np.clip([best - 1, best + 1], 0, len(coarse) - 1)]
        return -optimize.minimize_scalar(lambda u: -profile(u), bounds=ends).fun


def _in_three_forms(name, groups, log_prior, log_likelihood, axis, slope=ABSENT):
    """With the prior's parameter fixed, chosen by a discrete variable, and under a hyperprior."""
    choices = np.array([0.7, 1.0, 1.6])
    return {
        name: Kind(
            lambda: groups(1.0),
            lambda g, x, slope, u: log_prior(x, slope, 1.0),
            log_likelihood,
            axis,
            slope=slope,
        ),
        f"{name}, chosen prior": Kind(
            lambda: groups(pm.math.constant(choices)[pm.Categorical("u", np.ones(3) / 3)]),
            lambda g, x, slope, u: log_prior(x, slope, choices[int(u)]),
            log_likelihood,
            axis,
            whole(0, 2),
            lambda u: 0 * u - np.log(3),
            slope,
        ),
        f"{name}, hyperprior": Kind(
            lambda: groups(pm.LogNormal("u", 0, 0.2)),
            lambda g, x, slope, u: log_prior(x, slope, u),
            log_likelihood,
            axis,
            real(0.25, 4, 81, geometric=True),
            stats.lognorm(0.2).logpdf,
            slope,
        ),
    }


def _beta(u):
    pm.Binomial("y", TRIALS, pm.Beta("x", 2 * u, 3, shape=4), observed=SUCCESSES)


def _gamma(u):
    pm.Poisson("y", pm.Gamma("x", 3, u, shape=4)[:, None], observed=COUNTS)


def _pareto(u):
    pm.Uniform("y", 0, pm.Pareto("x", 3 * u, 1, shape=4)[:, None], observed=LENGTHS)


def _normal(u):
    pm.Normal("y", pm.Normal("x", 0, u, shape=4), 0.8, observed=EFFECTS)


def _logit(u):
    pm.Binomial("y", TRIALS, logit_p=pm.Normal("x", 0, u, shape=4), observed=SUCCESSES)


def _logit_lines(u):
    x, slope = pm.Normal("x", 0, u, shape=4), pm.Normal("slope", 0, 1, shape=4)
    pm.Binomial("y", 10, logit_p=x[:, None] + slope[:, None] * DOSES, observed=RESPONSES)


def _log_responses(group, x, slope, u):
    chances = [special.expit(x + slope * dose) for dose in DOSES]
    return sum(stats.binom.logpmf(y, 10, p) for y, p in zip(RESPONSES[group], chances))


def _finite(u):
    pm.Normal("y", pm.Binomial("x", 3, u / (1 + u), shape=4), 0.8, observed=EFFECTS)


def _counts(u):
    pm.Binomial("y", pm.Poisson("x", 6 * u, shape=4), 0.6, observed=COUNTS[:, 0])


def _log_effects(group, x, slope, u):
    return stats.norm.logpdf(EFFECTS[group], x, 0.8)


def _log_normal(x, slope, u):
    return stats.norm.logpdf(x, 0, u)


KINDS = {
    **_in_three_forms(
        "finite",
        _finite,
        lambda x, slope, u: stats.binom.logpmf(x, 3, u / (1 + u)),
        _log_effects,
        lambda g: whole(0, 3),
    ),
    **_in_three_forms(
        "unbounded counts",
        _counts,
        lambda x, slope, u: stats.poisson.logpmf(x, 6 * u),
        lambda g, x, slope, u: stats.binom.logpmf(COUNTS[g, 0], x, 0.6),
        lambda g: whole(0, 70),
    ),
    **_in_three_forms(
        "Beta",
        _beta,
        lambda x, slope, u: stats.beta.logpdf(x, 2 * u, 3),
        lambda g, x, slope, u: stats.binom.logpmf(SUCCESSES[g], TRIALS[g], x),
        lambda g: real(1e-6, 1 - 1e-6, 2001),
    ),
    **_in_three_forms(
        "Gamma",
        _gamma,
        lambda x, slope, u: stats.gamma.logpdf(x, 3, scale=1 / u),
        lambda g, x, slope, u: sum(stats.poisson.logpmf(y, x) for y in COUNTS[g]),
        lambda g: real(1e-6, 25, 2001),
    ),
    **_in_three_forms(
        "Pareto",
        _pareto,
        lambda x, slope, u: stats.pareto.logpdf(x, 3 * u),
        lambda g, x, slope, u: -3 * np.log(x),
        lambda g: real(LENGTHS[g].max(), 1e5, 8001, geometric=True),
    ),
    **_in_three_forms("Normal", _normal, _log_normal, _log_effects, lambda g: real(-7, 8, 2001)),
    **_in_three_forms(
        "logit",
        _logit,
        _log_normal,
        lambda g, x, slope, u: stats.binom.logpmf(SUCCESSES[g], TRIALS[g], special.expit(x)),
        lambda g: real(-5, 4, 2001),
    ),
    **_in_three_forms(
        "logit with slopes",
        _logit_lines,
        lambda x, slope, u: stats.norm.logpdf(x, 0, u) + stats.norm.logpdf(slope),
        _log_responses,
        lambda g: real(-3.5, 3.5, 401),
        real(-3, 5, 61),
    ),
}
