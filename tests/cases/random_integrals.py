"""Random models of one to three continuous dimensions, each integrated on a dense grid by hand.

A case makes its variables in the model in context, one of them called ``x``. It returns a function
from a fineness to the log evidence and the mean and SD of the first element of ``x``.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, special, stats

KINDS = []


def kind(build):
    KINDS.append(build)
    return build


def panels(edges, order):
    """Gauss-Legendre nodes and log weights between the edges."""
    edges, (x, w) = np.unique(edges), np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + x)).ravel(), np.log(half * w).ravel()


def around(centres, widths, low, high):
    """Edges that are close near each centre, and spread out from there."""
    steps = np.array([0, 2, 4.5, 9, 20, 50, 150, 600])
    near = [c + s * np.append(steps, -steps) for c, s in zip(centres, widths)]
    return np.clip(np.concatenate([*near, np.linspace(low, high, 7)]), low, high)


def answer(logs, x):
    weights = special.softmax(logs)
    mean = (weights * x).sum()
    return special.logsumexp(logs), mean, np.sqrt((weights * (x - mean) ** 2).sum())


def some_rows(rng, most=4):
    return int(10 ** rng.uniform(1, most))


@kind
def two_components(rng):
    """At any separation, with the weight known or not, and priors that may favour one labelling."""
    family, rows = rng.choice(["Poisson", "Normal", "Exponential", "Binomial"]), some_rows(rng)
    share, gap = rng.uniform(0.15, 0.85), 10 ** rng.uniform(-0.3, 1.5)
    law, dist, spread = {
        "Poisson": (lambda u: stats.poisson(np.exp(u)), lambda x: pm.Poisson.dist(pt.exp(x)), 0.3),
        "Normal": (lambda u: stats.norm(u), lambda x: pm.Normal.dist(x), 1.0),
        "Exponential": (lambda u: stats.expon(0, np.exp(u)), lambda x: pm.Exponential.dist(pt.exp(-x)), 1.0),
        "Binomial": (lambda u: stats.binom(40, special.expit(u)),
 lambda x: pm.Binomial.dist(40, logit_p=x), 0.4,),
    }[family]  # fmt: skip
    gap = gap * spread if family == "Normal" else min(gap * spread, 4)
    truth = {"Poisson": 1.5, "Binomial": -gap / 2}.get(family, 0) + np.array([0, gap])
    y = law(truth[(rng.random(rows) < share) * 1]).rvs(random_state=rng)
    if family in ("Normal", "Exponential"):  # few distinct values keep the grid affordable
        y = np.round(2 * y) / 2 if family == "Normal" else np.exp(np.round(2 * np.log(y)) / 2)
    centres, width = (
        truth.mean() + rng.choice([0, 1]) * rng.normal(size=2),
        rng.uniform(1, 3) * max(gap, 1),
    )
    width = width if family == "Normal" else min(width, 3)
    is_free, known = rng.random() < 0.35, rng.uniform(0.2, 0.8)
    w = pm.Beta("w", 2, 2) if is_free else known
    pm.Mixture("y", [1 - w, w], dist(pm.Normal("x", centres, width, shape=2)), observed=y)
    values, counts = np.unique(y, return_counts=True)

    def solve(order):
        near = [spread / np.sqrt(rows) * 1.5] * 2
        u, logs = panels(
            around(truth, near, truth.mean() - 8 * width, truth.mean() + 8 * width), order
        )
        each = getattr(law(u[:, None]), "logpmf" if y.dtype.kind == "i" else "logpdf")(values)
        top = np.maximum(each[:, None], each)
        first, second = np.exp(each[:, None] - top), np.exp(each - top)
        base = np.nan_to_num(top, neginf=-1e9) @ counts
        base += np.add.outer(*(logs + stats.norm.logpdf(u, c, width) for c in centres))
        shares, extra = np.array([known]), np.zeros(1)
        if is_free:
            shares, extra = panels(
                around([share, 1 - share], [0.7 / np.sqrt(rows)] * 2, 0, 1), order
            )
            extra = extra + stats.beta.logpdf(shares, 2, 2)
        matters = base > np.nanmax(base) - 3 * rows - 50
        total = np.full(base.shape, -np.inf)
        first, second = first[matters], second[matters]
        parts = [np.log(first + s * (second - first)) @ counts + e for s, e in zip(shares, extra)]
        total[matters] = base[matters] + special.logsumexp(parts, axis=0)
        return answer(total, u[:, None])

    return solve


@kind
def frequency(rng):
    """A peak for every cycle, and with a free amplitude a mirror image of each."""
    rows, span, top, noise = (
        some_rows(rng, 2.5),
        10 ** rng.uniform(0.5, 2),
        rng.uniform(2, 6),
        rng.uniform(0.3, 1.5),
    )
    t = rng.uniform(0, span, rows)
    y = np.sin(rng.uniform(0.2, top) * t) + rng.normal(0, noise, rows)
    is_free = rng.random() < 0.5
    height = pm.Normal("height", 0, 1.5) if is_free else 1
    pm.Normal("y", height * pt.sin(pm.Uniform("x", 0, top) * t), noise, observed=y)

    def solve(order):
        x, logs = panels(
            np.linspace(0, top, int(top * span * np.sqrt(rows) / noise / 4) + 40), order
        )
        waves = np.sin(x[:, None] * t)
        square, cross = (waves**2).sum(axis=1) / noise**2, waves @ y / noise**2
        fit = (
            cross**2 / (square + 1 / 2.25) / 2 - np.log1p(2.25 * square) / 2
            if is_free
            else cross - square / 2
        )
        return answer(logs - np.log(top) + fit + stats.norm.logpdf(y, 0, noise).sum(), x)

    return solve


@kind
def curved_ridge(rng):
    """The data tell only a product."""
    rows, centre, noise = some_rows(rng, 3), rng.choice([0, 0.5, 2]), 10 ** rng.uniform(0, 0.7)
    y = rng.normal(rng.uniform(0.5, 3), noise, rows)
    pm.Normal("y", pm.Normal("x", centre) * pm.Normal("b", centre), noise, observed=y)

    def solve(order):
        x, logs = panels(np.linspace(-10, 12, 2000), order)
        se = noise / np.sqrt(rows)
        rest = stats.norm.logpdf(y, y.mean(), noise).sum() - stats.norm.logpdf(0, 0, se)
        fit = stats.norm.logpdf(y.mean(), centre * x, np.hypot(x, se))
        return answer(logs + stats.norm.logpdf(x, centre) + fit + rest, x)

    return solve


@kind
def straight_ridge(rng):
    """A line through years, on any scale, with a bounded or heavy-tailed prior on its noise."""
    rows, unit = some_rows(rng), 10 ** rng.uniform(-2, 3)
    design = np.column_stack([np.ones(rows), rng.normal(rng.choice([0, 50, 2000]), 5, rows)])
    y = design @ rng.normal(size=2) * unit + rng.normal(0, unit, rows)
    is_bounded = rng.random() < 0.5
    sd = pm.Uniform("sd", 0, 20 * unit) if is_bounded else pm.HalfCauchy("sd", unit)
    pm.Normal("y", design @ pm.Normal("x", 0, 10 * unit, shape=2), sd, observed=y)
    left, singular, right = np.linalg.svd(10 * unit * design, full_matrices=False)
    along = left.T @ y
    rest = ((y - left @ along) ** 2).sum()

    def solve(order):
        middle = np.log(rest / rows) / 2
        u, logs = panels(
            around(
                [middle],
                [1 / np.sqrt(2 * rows)],
                middle - 6,
                np.log(20 * unit) + 10 * (not is_bounded),
            ),
            order,
        )
        s2 = np.exp(2 * u)[:, None]
        logs = (
            logs
            + u
            + (-np.log(20 * unit) if is_bounded else stats.halfcauchy.logpdf(np.exp(u), 0, unit))
        )
        logs += stats.norm.logpdf(along, 0, np.sqrt(singular**2 + s2)).sum(axis=1)
        logs -= rest / s2[:, 0] / 2 + (rows - 2) / 2 * np.log(2 * np.pi * s2[:, 0])
        evidence, mean, between = answer(
            logs, 10 * unit * (singular * along / (singular**2 + s2)) @ right[:, 0]
        )
        within = 100 * unit**2 * (s2 / (singular**2 + s2)) @ right[:, 0] ** 2
        return evidence, mean, np.sqrt(between**2 + special.softmax(logs) @ within)

    return solve


@kind
def clusters(rng):
    """Heavy-tailed noise puts a peak on each cluster; the prior is bounded, kinked or heavy too."""
    rows, nu, centres = (
        some_rows(rng),
        rng.choice([1, 2, 4]),
        rng.normal(0, 10 ** rng.uniform(0, 2), 3),
    )
    y = np.round(2 * rng.normal(rng.choice(centres, rows))) / 2
    reach = 2 * np.abs(y).max()
    name = rng.choice(["Uniform", "Laplace", "Cauchy"])
    prior = {
        "Uniform": stats.uniform(-reach, 2 * reach),
        "Laplace": stats.laplace(0, 5),
        "Cauchy": stats.cauchy(0, 5),
    }[name]
    x = getattr(pm, name)("x", *((-reach, reach) if name == "Uniform" else (0, 5)))
    is_free = rng.random() < 0.4
    pm.StudentT("y", nu=nu, mu=x, sigma=pm.LogNormal("sd", 0, 1) if is_free else 1, observed=y)
    values, counts = np.unique(y, return_counts=True)

    def height(x, u):
        return stats.t.logpdf(
            values, nu, np.asarray(x)[..., None], np.exp(u)
        ) @ counts + prior.logpdf(x)

    def solve(order):
        far = reach if name == "Uniform" else 50 * reach
        starts = [
            optimize.minimize(
                lambda p: -height(p[0], p[1] * is_free), [c, 0], method="Nelder-Mead"
            ).x
            for c in centres
        ]
        widths = [np.exp(u * is_free) / np.sqrt(rows) for _, u in starts]
        x, logs = panels(
            [
                0,
                *np.linspace(y.min(), y.max(), 60),
                *around([p[0] for p in starts], widths, -far, far),
            ],
            order,
        )
        u, extra = np.zeros(1), np.zeros(1)
        if is_free:
            u, extra = panels(around([p[1] for p in starts], [1 / np.sqrt(rows)] * 3, -5, 9), order)
            extra = extra + stats.norm.logpdf(u)
        return answer(np.array([height(x, each) + e for each, e in zip(u, extra)]) + logs, x)

    return solve


@kind
def logistic(rng):
    """From nearly separable to many rows, with correlated predictors."""
    rows, size, width = some_rows(rng), rng.integers(1, 4), rng.choice([1, 3, 10])
    levels = np.column_stack([np.ones(12), rng.normal(rng.choice([0, 2]), 1, (12, 2))])[:, :size]
    which = rng.integers(12, size=rows)
    y = rng.random(rows) < special.expit(levels[which] @ rng.normal(0, 0.7, size))
    pm.Bernoulli("y", logit_p=levels[which] @ pm.Normal("x", 0, width, shape=int(size)), observed=y)
    trials, hits = np.bincount(which, minlength=12), np.bincount(which, y, 12)

    def height(x):
        eta = x @ levels.T
        return (
            eta @ hits
            + special.log_expit(-eta) @ trials
            + stats.norm.logpdf(x, 0, width).sum(axis=-1)
        )

    def solve(order):
        top = optimize.minimize(lambda x: -height(x), np.zeros(size)).x
        p = special.expit(levels @ top)
        root = np.linalg.cholesky(
            np.linalg.inv(levels.T * (trials * p * (1 - p)) @ levels + np.eye(size) / width**2)
        )
        t, logs = panels(np.sinh(np.linspace(-3.6, 3.6, 13)), order)
        index = np.indices([len(t)] * size).reshape(size, -1).T
        x = top + t[index] @ root.T
        return answer(height(x) + logs[index].sum(axis=1) + np.log(np.diag(root)).sum(), x[:, 0])

    return solve


@kind
def mixed_prior(rng):
    """A prior of two parts, which may be far apart, rare or narrow, under a weak likelihood."""
    size, share = int(rng.integers(1, 4)), 10 ** rng.uniform(-3, -0.3)
    centres = np.array([np.zeros(size), rng.normal(0, 10 ** rng.uniform(-1, 2), size)])
    widths, noise = np.array([1, 10 ** rng.uniform(-2.5, 0.5)]), 10 ** rng.uniform(0, 2)
    y = centres[rng.integers(2)] + rng.normal(0, noise, size)
    parts = [pm.MvNormal.dist(c, s**2 * np.eye(size)) for c, s in zip(centres, widths)]
    pm.Normal("y", pm.Mixture("x", [1 - share, share], parts), noise, observed=y)
    total = widths**2 + noise**2
    logs = np.log([1 - share, share]) + stats.norm.logpdf(y, centres, np.sqrt(total)[:, None]).sum(
        axis=1
    )
    evidence, mean, between = answer(logs, (centres[:, 0] * noise**2 + y[0] * widths**2) / total)
    within = special.softmax(logs) @ (widths**2 * noise**2 / total)
    return lambda order: (evidence, mean, np.sqrt(between**2 + within))
