"""Random models of four to fourteen linked dimensions, each with an answer that needs no sampling.

A case makes its variables in the model in context, one of them `x`. It returns the log evidence,
and the means and SDs of `x`.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

KINDS = []


def kind(build):
    KINDS.append(build)
    return build


def one_factor(rng, name, t, grid, *, may_split):
    """Data about `t` alone, and their log likelihood on a grid."""
    choice, n, truth = rng.integers(4 if may_split else 3), rng.integers(1, 30), rng.normal()
    column = grid[:, None]
    if choice == 0:
        y = rng.poisson(np.exp(truth), n)
        pm.Poisson(name, pt.exp(t), observed=y)
        return stats.poisson.logpmf(y, np.exp(column)).sum(axis=1)
    if choice == 1:
        y = 1 * (rng.random(n) < special.expit(2 * truth))
        pm.Bernoulli(name, logit_p=t, observed=y)
        return special.log_expit((2 * y - 1) * column).sum(axis=1)
    if choice == 2:
        y = truth + 0.3 * rng.standard_t(3, n + 2)
        pm.StudentT(name, nu=3, mu=t, sigma=0.3, observed=y)
        return stats.t.logpdf(y, 3, column, 0.3).sum(axis=1)
    y, shift = (1 + abs(truth)) ** 2 + rng.normal(0, 0.7, n), rng.normal(0, 0.7)
    pm.Normal(name, (t - shift) ** 2, 0.7, observed=y)
    return stats.norm.logpdf(y, (column - shift) ** 2, 0.7).sum(axis=1)


@kind
def rotated_factors(rng):
    """Under a spherical prior, a rotation's coordinates are independent. Up to three have two modes."""
    size, width, unit = int(rng.integers(4, 15)), rng.uniform(1, 4), 10 ** rng.uniform(-2, 3)
    rotation, grid = (
        stats.ortho_group.rvs(size, random_state=rng),
        np.linspace(-9, 9, 40_001) * width,
    )
    t = rotation @ pm.Normal("x", 0, width * unit, shape=size) / unit
    logs = np.array([one_factor(rng, f"y{j}", t[j], grid, may_split=j < 3) for j in range(size)])
    logs += stats.norm.logpdf(grid, 0, width) + np.log(grid[1] - grid[0])
    weights = special.softmax(logs, axis=1)
    means = weights @ grid
    variances = weights @ grid**2 - means**2
    return (
        special.logsumexp(logs, axis=1).sum(),
        unit * means @ rotation,
        unit * np.sqrt(variances @ rotation**2),
    )


@kind
def curved_chain(rng):
    """Each element's mean bends with the one before. The forward-backward recursion runs on a grid."""
    size, bend, noise = rng.integers(4, 10), rng.uniform(0.5, 2), rng.uniform(0.4, 1)
    grid, steps = np.linspace(-8, 8, 1601), [pm.Normal("x0")]
    for j in range(1, size):
        steps.append(pm.Normal(f"x{j}", bend * pt.tanh(steps[-1]) ** 2, noise))
    x, y = pm.Deterministic("x", pt.stack(steps)), rng.normal(0.5, 1, size)
    pm.StudentT("y", nu=4, mu=x, sigma=1, observed=y)
    seen = stats.t.pdf(y[:, None], 4, grid) * 0.01
    move = stats.norm.pdf(grid, bend * np.tanh(grid[:, None]) ** 2, noise)
    forward, backward = [stats.norm.pdf(grid) * seen[0]], [np.ones(len(grid))]
    for j in range(1, size):
        forward.append(forward[-1] @ move * seen[j])
        backward.insert(0, move @ (seen[-j] * backward[0]))
    weights = np.array(forward) * backward / forward[-1].sum()
    return (
        np.log(forward[-1].sum()),
        weights @ grid,
        np.sqrt(weights @ grid**2 - (weights @ grid) ** 2),
    )


@kind
def three_clusters(rng):
    """Unknown weights and means, at any separation. Few rows, so that every labelling can be summed."""
    n, gap, sd = rng.integers(6, 11), 10 ** rng.uniform(-0.3, 1), rng.uniform(0.3, 1)
    y = gap * (np.arange(n) % 3 - 1) + rng.normal(0, sd, n)
    centres, width, alpha = (
        rng.normal(0, gap, 3) * rng.integers(2),
        1.5 * gap + 1,
        rng.choice([1, 3]),
    )
    pm.NormalMixture(
        "y",
        pm.Dirichlet("w", np.full(3, alpha)),
        pm.Normal("x", centres, width, shape=3),
        sigma=sd,
        observed=y,
    )
    members = np.array(list(itertools.product(range(3), repeat=n)))[..., None] == np.arange(3)
    counts, precision = members.sum(axis=1), 1 / width**2 + members.sum(axis=1) / sd**2
    means = (centres / width**2 + y @ members / sd**2) / precision
    logs = (precision * means**2 - (centres / width) ** 2 - np.log(precision * width**2)) / 2
    logs = (logs + special.gammaln(alpha + counts) - special.gammaln(alpha)).sum(axis=1)
    logs += (
        stats.norm.logpdf(y, 0, sd).sum()
        + special.gammaln(3 * alpha)
        - special.gammaln(3 * alpha + n)
    )
    mean = special.softmax(logs) @ means
    return (
        special.logsumexp(logs),
        mean,
        np.sqrt(special.softmax(logs) @ (means**2 + 1 / precision) - mean**2),
    )


@kind
def unknown_scales(rng):
    """Hierarchies that share a mean, each with a scale of its own, so there are funnels and inner effects."""
    size, width = int(rng.integers(4, 9)), rng.uniform(0.5, 5)
    errors = rng.uniform(0.3, 3, (size, 4))
    y = rng.normal(0, np.hypot(errors, rng.exponential(1, (size, 1))))
    scales = pm.HalfNormal("x", width, shape=size)
    pm.Normal(
        "y",
        pm.Normal("effect", pm.Normal("mean", 0, 2), scales[:, None], shape=y.shape),
        errors,
        observed=y,
    )
    mean, scale = np.linspace(-8, 8, 401), (np.arange(1000) + 0.5) * 0.007 * width
    logs = stats.norm.logpdf(
        y[..., None, None], mean[:, None], np.hypot(errors[..., None, None], scale)
    ).sum(axis=1)
    logs += stats.halfnorm.logpdf(scale, 0, width) + np.log(0.007 * width)
    outer = (
        special.logsumexp(logs, axis=2).sum(axis=0) + stats.norm.logpdf(mean, 0, 2) + np.log(0.04)
    )
    weights = special.softmax(outer) @ special.softmax(logs, axis=2)
    return (
        special.logsumexp(outer),
        weights @ scale,
        np.sqrt(weights @ scale**2 - (weights @ scale) ** 2),
    )
