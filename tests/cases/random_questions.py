"""Random models with two scalars `a` and `b`, whose joint posterior is known as fine quasi-random points.

Each builder adds to the model in context, and returns (a, b, points of a, points of b).
"""

import numpy as np
import pymc as pm
from scipy import special, stats

POINTS = 2**19


def levels(rng, size):
    return stats.qmc.Sobol(size, seed=rng).random(POINTS).T * (1 - 1e-12) + 5e-13


def from_grid(grid, log_weights, level):
    """The inverse of the CDF that the trapezoid rule gives."""
    weights = special.softmax(log_weights)
    return np.interp(level, np.cumsum(weights) - weights / 2, grid)


def two_arms(rng):
    n, prior = rng.choice([3, 30, 3000], 2), rng.choice([0.5, 1, 4])
    y = rng.binomial(n, rng.uniform(0.05, 0.6))
    p = pm.Beta("p", prior, prior, shape=2)
    pm.Binomial("y", n, p, observed=y)
    return p[0], p[1], *stats.beta.ppf(levels(rng, 2).T, prior + y, prior + n - y).T


def change_point(rng):
    n = rng.choice([6, 40])
    y = rng.poisson(np.where(np.arange(n) < n // 2, *rng.uniform(2, 6, 2)))
    a, b = pm.Gamma("a", 2, 0.5), pm.Gamma("b", 2, 0.5)
    day = pm.DiscreteUniform("day", 0, n - 1)
    pm.Poisson("y", pm.math.switch(day > np.arange(n), a, b), observed=y)
    before, days = np.cumsum(y) - y, np.arange(n)
    shapes, rates = 2 + np.array([before, y.sum() - before]), 0.5 + np.array([days, n - days])
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    u = levels(rng, 3)
    k = np.searchsorted(np.cumsum(weights), u[0])
    return a, b, *stats.gamma.ppf(u[1:], shapes[:, k], scale=1 / rates[:, k])


def mean_and_scale(rng):
    y = rng.normal(3, rng.uniform(0.3, 2), rng.choice([5, 50]))
    a, b = pm.Normal("a", 3, 1), pm.HalfNormal("b", 2)
    pm.Normal("y", a, b, observed=y)
    grid, n, u = np.geomspace(0.01, 14, 6000), len(y), levels(rng, 2)
    logs = -(grid**2) / 8 + (2 - n) * np.log(grid) - n * y.var() / (2 * grid**2)
    scale = from_grid(grid, logs + stats.norm.logpdf(y.mean(), 3, np.sqrt(1 + grid**2 / n)), u[0])
    precision = 1 + n / scale**2
    return a, b, stats.norm.ppf(u[1], (3 + y.sum() / scale**2) / precision, precision**-0.5), scale


def _groups(rng):
    count = int(rng.choice([5, 12]))
    y, u = rng.normal(8, rng.uniform(0.8, 2), count), levels(rng, 3)
    tau = pm.HalfNormal("tau", 1)
    if rng.random() < 0.5:
        theta = pm.Normal("theta", 8, tau, shape=count)
    else:
        theta = 8 + tau * pm.Normal("offset", shape=count)
    pm.Normal("y", theta, 1, observed=y)
    grid = np.linspace(1e-9, 7, 20_000)
    logs = stats.norm.logpdf(y[:, None], 8, np.hypot(1, grid)).sum(axis=0) - grid**2 / 2
    scale = from_grid(grid, logs, u[0])
    share = scale**2 / (1 + scale**2)
    return tau, theta, scale, stats.norm.ppf(u[1:], 8 + share * (y[:2, None] - 8), share**0.5)


def two_groups(rng):
    _, theta, _, points = _groups(rng)
    return theta[0], theta[1], *points


def group_and_scale(rng):
    tau, theta, scale, points = _groups(rng)
    return theta[0], tau, points[0], scale


def pooled_rates(rng):
    y, u = rng.poisson(rng.gamma(3, 2, 8)), levels(rng, 3)
    shape = pm.Exponential("shape", 0.5)
    rate = pm.Gamma("rate", shape, 0.5, shape=8)
    pm.Poisson("y", rate, observed=y)
    grid = np.linspace(1e-3, 25, 20_000)
    drawn = from_grid(grid, stats.nbinom.logpmf(y[:, None], grid, 1 / 3).sum(0) - grid / 2, u[0])
    return rate[0], rate[1], *stats.gamma.ppf(u[1:], drawn + y[:2, None], scale=1 / 1.5)


def spike_and_slab(rng):
    y, u = rng.normal(1.5), levels(rng, 3)
    effect = pm.Bernoulli("on", 0.5) * pm.Normal("slab")
    other = pm.Gamma("other", 3, 2)
    pm.Normal("y", effect, 1, observed=y)
    is_on = u[0] < special.expit(stats.norm.logpdf(y, 0, 2**0.5) - stats.norm.logpdf(y))
    slab = stats.norm.ppf(u[1], y / 2, 0.5**0.5)
    return effect, other, is_on * slab, stats.gamma.ppf(u[2], 3, scale=0.5)


MODELS = [
    two_arms,
    change_point,
    mean_and_scale,
    two_groups,
    group_and_scale,
    pooled_rates,
    spike_and_slab,
]
# Of a, b and a module, which is NumPy or PyTensor's. b is always positive.
EXPRESSIONS = [
    lambda a, b, m: a,
    lambda a, b, m: b - a,
    lambda a, b, m: a / b,
    lambda a, b, m: 2 - m.log(b),
    lambda a, b, m: m.maximum(a, b),
    lambda a, b, m: m.exp(-a / 4),
    lambda a, b, m: a * b,
    lambda a, b, m: b,
    lambda a, b, m: m.abs(a - b),
    lambda a, b, m: m.tanh((2 * a - 3 * b) / 30),
]
