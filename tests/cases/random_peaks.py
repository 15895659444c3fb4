"""Random models with several peaks, at random places and scales, each with its own log evidence.

A case makes its variables in the model in context, and returns that evidence.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

KINDS = []
normal = stats.norm.logpdf


def kind(build):
    KINDS.append(build)
    return build


def place_and_unit(rng):
    unit = 10 ** rng.uniform(-3, 4)
    return rng.choice([0, 1]) * min(1e4, 100 * unit) * rng.uniform(-1, 1), unit


def on_a_line(log_density, low, high, count=400_001):
    x, step = np.linspace(low, high, count, retstep=True)
    return special.logsumexp(log_density(x)) + np.log(step)


@kind
def magnitudes(rng):
    """Each element is seen but for its sign about some place."""
    (place, unit), size = place_and_unit(rng), int(rng.integers(1, 7))
    mean, noise = rng.normal(0, 0.4, size), 10 ** rng.uniform(-2.5, -1.2)
    covariance, y = 1 + 3 * np.eye(size), rng.uniform(1, 2.5, size)
    x = pm.MvNormal("x", place + unit * mean, unit**2 * covariance)
    gap = pt.abs(x - place) if rng.random() < 0.5 else pt.sqrt((x - place) ** 2)
    pm.Normal("y", gap, unit * noise, observed=unit * y)
    signs = np.array(list(itertools.product([-1, 1], repeat=size)))
    law = stats.multivariate_normal(mean, covariance + noise**2 * np.eye(size))
    return special.logsumexp(law.logpdf(signs * y)) - size * np.log(unit)


@kind
def clustered_prior(rng):
    """A mixture of round Normals in up to eight dimensions, under a weak likelihood."""
    (place, unit), size, count = (
        place_and_unit(rng),
        int(rng.integers(2, 9)),
        int(rng.integers(2, 5)),
    )
    centres, widths = rng.normal(0, 2, (count, size)), 10 ** rng.uniform(-2, -0.3, count)
    shares, y = rng.dirichlet(np.full(count, 3)), rng.normal(0, 1, size)
    parts = [
        pm.MvNormal.dist(place + unit * centre, (unit * width) ** 2 * np.eye(size))
        for centre, width in zip(centres, widths)
    ]
    pm.Normal("y", pm.Mixture("x", shares, parts), 3 * unit, observed=place + unit * y)
    fits = normal(y, centres, np.hypot(3, widths)[:, None]).sum(axis=1)
    return special.logsumexp(fits, b=shares) - size * np.log(unit)


@kind
def planes_and_outliers(rng):
    """Rows from two planes, of which the model fits one. The truth sums over which rows it fits."""
    (place, unit), size, rows = place_and_unit(rng), int(rng.integers(2, 5)), 13
    x, planes = rng.normal(size=(rows, size)), rng.normal(0, 3, (2, size))
    noise = 10 ** rng.uniform(-2, -1)
    y = (x * planes[np.arange(rows) % 2]).sum(axis=1) + rng.normal(0, noise, rows)
    line, seen = place + x @ pm.Normal("b", 0, 5 * unit, shape=size), place + unit * y
    if rng.random() < 0.7:
        parts = [pm.Normal.dist(line, unit * noise), pm.Normal.dist(place, 10 * unit)]
        pm.Mixture("y", [0.5, 0.5], parts, observed=seen)
    else:
        fits = pm.Bernoulli("fits", 0.5, shape=rows)
        pm.Normal(
            "y", pt.switch(fits, line, place), unit * pt.switch(fits, noise, 10), observed=seen
        )
    chosen = np.array(list(itertools.product([0, 1], repeat=rows)))
    precisions = np.einsum("sr,ri,rj->sij", chosen, x, x) / noise**2 + np.eye(size) / 25
    pulls = (chosen * y) @ x / noise**2
    logs = np.where(chosen, normal(y, 0, noise), normal(y, 0, 10)).sum(axis=1)
    logs += (pulls * np.linalg.solve(precisions, pulls[..., None])[..., 0]).sum(axis=1) / 2
    logs -= np.linalg.slogdet(25 * precisions)[1] / 2
    return special.logsumexp(logs) - rows * np.log(2 * unit)


@kind
def heavy_tails(rng):
    """Cauchy or Student readings in far clusters."""
    (place, unit), freedom = place_and_unit(rng), rng.choice([1, 3])
    width = 10 ** rng.uniform(-2.5, -1)
    y = np.repeat(rng.uniform(-4, 4, rng.integers(2, 5)), 2)
    y += rng.normal(0, width, len(y))
    x = pm.Normal("x", place, 3 * unit)
    pm.StudentT("y", freedom, mu=x, sigma=unit * width, observed=place + unit * y)

    def log_density(x):
        return normal(x, 0, 3) + stats.t.logpdf(y, freedom, x[:, None], width).sum(axis=1)

    return on_a_line(log_density, -20, 20, 100_001) - len(y) * np.log(unit)


@kind
def periodic(rng):
    (place, unit), times = place_and_unit(rng), rng.uniform(0, 12, rng.integers(3, 8))
    noise = rng.uniform(0.1, 0.4)
    y = np.sin(rng.uniform(1, 4) * times) + rng.normal(0, noise, len(times))
    frequency = (pm.Normal("x", place + 2.5 * unit, unit) - place) / unit
    pm.Normal("y", pt.sin(frequency * times), noise, observed=y)

    def log_density(x):
        return normal(x, 2.5, 1) + normal(y, np.sin(x[:, None] * times), noise).sum(axis=1)

    return on_a_line(log_density, -6, 11, 100_001)


@kind
def distances(rng):
    """A point in the plane, at known distances from two others, may lie on either side of them."""
    (place, unit), noise, turn = (
        place_and_unit(rng),
        10 ** rng.uniform(-2.5, -1.7),
        rng.uniform(0, 7),
    )
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    shift, sides = rng.normal(0, 0.5, 2), np.array([[1], [-1]]) * rng.uniform(0.8, 2)
    anchors = np.array([[-1.0, 0], [1, 0]]) @ rotation + shift
    peaks = np.column_stack([np.full(2, rng.uniform(-0.7, 0.7)), sides]) @ rotation + shift
    y = np.linalg.norm(peaks[0] - anchors, axis=1)
    x = pm.Normal("x", place, 2 * unit, shape=2)
    ranges = pt.sqrt(((x - (place + unit * anchors)) ** 2).sum(axis=1))
    pm.Normal("y", ranges, unit * noise, observed=unit * y)
    steps, step = np.linspace(-30 * noise, 30 * noise, 241, retstep=True)
    points = peaks[:, None] + np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    fits = normal(y, np.linalg.norm(points[..., None, :] - anchors, axis=-1), noise).sum(axis=-1)
    return special.logsumexp(fits + normal(points, 0, 2).sum(axis=-1)) + 2 * np.log(step / unit)


@kind
def clustered_effects(rng):
    """Each group's effect has a peak for each part of its prior, which may be a spike in a slab."""
    (place, unit), groups = place_and_unit(rng), int(rng.integers(4, 7))
    centres = np.array([0, rng.choice([0, rng.uniform(2, 6)])])
    widths, noise = 10 ** rng.uniform([-3, -1.5], [-1, 0.5]), rng.uniform(0.5, 3)
    y = rng.normal(rng.choice(centres, groups), np.hypot(noise, widths[1]))
    share = pm.Beta("share", 2, 2)
    parts = {"mu": place + unit * centres, "sigma": unit * widths}
    x = pm.NormalMixture("x", pt.stack([share, 1 - share]), **parts, shape=groups)
    pm.Normal("y", x, unit * noise, observed=place + unit * y)
    fits = stats.norm.pdf(y, centres[:, None], np.hypot(noise, widths)[:, None])
    nodes, weights = special.roots_sh_legendre(12)
    mixed = (np.column_stack([nodes, 1 - nodes]) @ fits).prod(axis=1)
    return np.log(weights @ (mixed * stats.beta.pdf(nodes, 2, 2))) - groups * np.log(unit)


@kind
def heavy_tailed_effects(rng):
    """Student effects of unknown scale. One that is read far out has a second peak there."""
    (place, unit), groups = place_and_unit(rng), int(rng.integers(4, 7))
    freedom, noise = rng.choice([1, 2, 4]), 10 ** rng.uniform(-0.7, 0.5)
    y = rng.normal(0, noise, groups) + (rng.random(groups) < 0.3) * rng.normal(0, 8, groups)
    scale = pm.HalfNormal("scale", unit)
    if rng.random() < 0.5:
        x = pm.StudentT("x", freedom, mu=place, sigma=scale, shape=groups)
    else:
        x = place + scale * pm.StudentT("x", freedom, mu=0, sigma=1, shape=groups)
    pm.Normal("y", x, unit * noise, observed=place + unit * y)
    # A Student's t is a Normal whose precision is a Gamma variable.
    precisions = np.exp(np.arange(-90, 5, 0.25))
    weights = 0.25 * precisions * stats.gamma.pdf(precisions, freedom / 2, scale=2 / freedom)

    def log_density(logs):
        sds = np.hypot(noise, np.exp(logs)[:, None] / np.sqrt(precisions))
        fits = sum(np.log(stats.norm.pdf(each, 0, sds) @ weights) for each in y)
        return fits + stats.halfnorm.logpdf(np.exp(logs)) + logs

    return on_a_line(log_density, -22, 3, 501) - groups * np.log(unit)


@kind
def line_in_a_spectrum(rng):
    """A narrow line among some readings, whose place has a prior that is thousands of times as wide."""
    (place, unit), reach = place_and_unit(rng), 10 ** rng.uniform(2, 4.5)
    t = reach * rng.uniform(-0.7, 0.7) + np.linspace(-15, 15, 30)
    y = rng.normal(rng.uniform(5, 10) * np.exp(-((t - rng.choice(t[3:-3])) ** 2) / 2))
    if rng.random() < 0.5:
        x, law = pm.Normal("x", place, unit * reach), stats.norm(0, reach)
    else:
        x, law = (
            pm.Uniform("x", place - unit * reach, place + unit * reach),
            stats.uniform(-reach, 2 * reach),
        )
    bump = pt.exp(-(((place + unit * t - x) / unit) ** 2) / 2)
    pm.Normal("y", pm.Normal("height", 0, 5) * bump, 1, observed=y)
    centres, step = np.linspace(t[0] - 10, t[-1] + 10, 10_001, retstep=True)
    bumps = np.exp(-((t - centres[:, None]) ** 2) / 2)
    gains = 1 + 25 * (bumps**2).sum(axis=1)
    ratios = np.expm1((25 * (bumps @ y) ** 2 / gains - np.log(gains)) / 2)
    return normal(y).sum() + np.log1p(ratios @ law.pdf(centres) * step)
