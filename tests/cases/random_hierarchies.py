"""Random models with inner variables, each collapsed by hand and integrated on a dense grid.

A case makes its variables in the model in context. It returns a function of the outer variables'
unconstrained values ``(points, dimensions)``, which gives the log density and, for some names,
the conditional mean and variance of the first element; and the number of dimensions.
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


def scale(rng, name, unit=1.0):
    """A positive variable, and its log prior as a function of its logarithm."""
    make, law = [
        (lambda: pm.HalfNormal(name, 2 * unit), stats.halfnorm(0, 2 * unit)),
        (lambda: pm.Exponential(name, 1 / unit), stats.expon(0, unit)),
        (lambda: pm.LogNormal(name, np.log(unit), 1), stats.lognorm(1, 0, unit)),
        (lambda: pm.Gamma(name, 2, 1 / unit), stats.gamma(2, 0, unit)),
    ][rng.integers(4)]
    return make(), lambda u: law.logpdf(np.exp(u)) + u


def log_beta_prior(u, a, b):
    return a * special.log_expit(u) + b * special.log_expit(-u) - special.betaln(a, b)


def gaussian(y, covariance, cross, prior_variance):
    """log N(y; 0, covariance), and the law of a scalar whose covariance with y is ``cross``."""
    covariance = covariance * (1 + 1e-13 * np.eye(len(y)))  # far out on the grid it is singular
    solved = np.linalg.solve(covariance, np.stack([np.broadcast_to(y, cross.shape), cross], -1))
    log_density = -(solved[..., 0] @ y + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    return log_density, (solved[..., 1] @ y, prior_variance - (solved[..., 1] * cross).sum(axis=1))


@kind
def group_effects(rng):
    """Intercepts or slopes, centred or offset, by an index or a design matrix."""
    groups, rows, unit = rng.integers(3, 8), rng.integers(10, 25), 10 ** rng.uniform(-1, 1)
    group, x = rng.integers(groups, size=rows), rng.normal(size=rows)
    weight = x if rng.random() < 0.4 else np.ones(rows)
    y = unit * (
        rng.normal(0, rng.choice([0.1, 1]), groups)[group] * weight + x + rng.normal(size=rows)
    )
    (tau, tau_prior), (sd, sd_prior) = scale(rng, "tau", unit), scale(rng, "sd", unit)
    mu = pm.Normal("mu", 0, 3 * unit)
    if rng.random() < 0.5:
        a = pm.Normal("a", mu, tau, shape=int(groups))
    else:
        a = pm.Deterministic("a", mu + tau * pm.Normal("offset", shape=int(groups)))
    design = np.eye(groups)[group] * weight[:, None]
    effect = design @ a if rng.random() < 0.5 else a[group] * weight
    pm.Normal("y", effect + pm.Normal("b", 0, 2 * unit) * x, sd, observed=y)

    def collapsed(u):
        tau2, sd2 = np.exp(2 * u.T)[..., None, None]
        of_a = 9 * unit**2 + tau2 * np.eye(groups)
        covariance = design @ of_a @ design.T + 4 * unit**2 * np.outer(x, x) + sd2 * np.eye(rows)
        fit, law = gaussian(y, covariance, of_a[:, 0] @ design.T, of_a[:, 0, 0])
        return fit + tau_prior(u[:, 0]) + sd_prior(u[:, 1]), {"a": law, "tau": (np.exp(u[:, 0]), 0)}

    return collapsed, 2


@kind
def time_series(rng):
    """A random walk, in either form, or an autoregression, seen through noise."""
    steps, form, rho = int(rng.integers(8, 25)), rng.integers(3), rng.uniform(-0.9, 0.9)
    y = rng.normal(0, 0.5, steps).cumsum() + rng.normal(0, 0.5, steps)
    (drift, drift_prior), (sd, sd_prior), first = (
        scale(rng, "drift"),
        scale(rng, "sd"),
        pm.Normal.dist(0, 2),
    )
    if form == 0:
        level = pm.GaussianRandomWalk("level", sigma=drift, init_dist=first, shape=steps)
    elif form == 1:
        pushes = pt.concatenate(
            [pm.Normal("first", 0, 2, shape=1), drift * pm.Normal("push", shape=steps - 1)]
        )
        level = pm.Deterministic("level", pushes.cumsum())
    else:
        level = pm.AR("level", [rho], sigma=drift, init_dist=first, shape=steps)
    pm.Normal("y", level, sd, observed=y)
    lags = np.subtract.outer(np.arange(steps), np.arange(steps))
    reach = np.tril((rho if form == 2 else 1.0) ** np.abs(lags))

    def collapsed(u):
        drift2, sd2 = np.exp(2 * u.T)[..., None, None]
        own = 4 * np.outer(reach[:, 0], reach[:, 0]) + drift2 * (reach[:, 1:] @ reach[:, 1:].T)
        fit, law = gaussian(y, own + sd2 * np.eye(steps), own[:, 0], own[:, 0, 0])
        return fit + drift_prior(u[:, 0]) + sd_prior(u[:, 1]), {"level": law}

    return collapsed, 2


@kind
def linear_given_a_rate(rng):
    t = rng.uniform(0, 4, rng.integers(8, 20))
    y = 1 + 2 * np.exp(-t) + rng.normal(0, 0.3, len(t))
    (rate, rate_prior), (sd, sd_prior) = scale(rng, "rate"), scale(rng, "sd")
    pm.Normal(
        "y",
        pm.Normal("floor", 0, 3) + pm.Normal("height", 0, 3) * pt.exp(-rate * t),
        sd,
        observed=y,
    )

    def collapsed(u):
        curve, sd2 = np.exp(-np.exp(u[:, :1]) * t), np.exp(2 * u[:, 1, None, None])
        fit, law = gaussian(
            y, 9 + 9 * curve[:, :, None] * curve[:, None] + sd2 * np.eye(len(t)), 9 * curve, 9
        )
        return fit + rate_prior(u[:, 0]) + sd_prior(u[:, 1]), {"height": law}

    return collapsed, 2


@kind
def conjugate_groups(rng):
    groups, family = int(rng.integers(4, 30)), rng.integers(3)
    n = rng.integers(1, 30, groups)
    (a, a_prior), (b, b_prior) = scale(rng, "a", 2), scale(rng, "b", 2)
    if family == 0:
        y = rng.binomial(n, rng.beta(2, 4, groups))
        pm.Binomial("y", n, pm.Beta("p", a, b, shape=groups), observed=y)
    elif family == 1:
        y = rng.poisson(n * rng.gamma(2, 0.3, groups))
        pm.Poisson("y", pm.Gamma("p", a, b, shape=groups) * n, observed=y)
    else:
        y = rng.multinomial(n, rng.dirichlet([2, 3, 3], groups))
        pm.Multinomial(
            "y", n, pm.Dirichlet("p", pt.stack([a, b, b]), shape=(groups, 3)), observed=y
        )

    def collapsed(u):
        a, b = np.exp(u.T)[..., None]
        if family == 1:
            fit = stats.nbinom.logpmf(y, a, b / (b + n))
            law = stats.gamma((a + y)[:, 0], 0, 1 / (b + n)[:, 0])
        elif family == 0:
            fit, law = (
                stats.betabinom.logpmf(y, n, a, b),
                stats.beta((a + y)[:, 0], (b + n - y)[:, 0]),
            )
        else:
            first = y[:, 0]
            fit = stats.betabinom.logpmf(first, n, a, 2 * b) + stats.betabinom.logpmf(
                y[:, 1], n - first, b, b
            )
            law = stats.beta((a + first)[:, 0], (2 * b + n - first)[:, 0])
        return fit.sum(axis=1) + a_prior(u[:, 0]) + b_prior(u[:, 1]), {"p": law.stats()}

    return collapsed, 2


@kind
def random_effects(rng):
    """Logistic or Poisson, centred or offset, with groups that may have no event at all."""
    groups, is_poisson, mu = int(rng.integers(4, 10)), rng.random() < 0.5, rng.normal(-0.5, 1)
    n, truth = rng.integers(2, 25, groups), rng.normal(mu, rng.choice([0.2, 1]), groups)
    y = rng.poisson(n * np.exp(truth)) if is_poisson else rng.binomial(n, special.expit(truth))
    tau = pm.HalfNormal("tau", 1)
    if rng.random() < 0.5:
        effect = pm.Normal("effect", mu, tau, shape=groups)
    else:
        effect = pm.Deterministic("effect", mu + tau * pm.Normal("offset", shape=groups))
    pm.Deterministic("rate", pt.exp(effect) if is_poisson else pt.sigmoid(effect))
    if is_poisson:
        pm.Poisson("y", n * pt.exp(effect), observed=y)
    else:
        pm.Binomial("y", n, logit_p=effect, observed=y)
    z, step = np.linspace(-10, 10, 4001, retstep=True)

    def collapsed(u):
        e = mu + np.exp(np.minimum(u, 2.5)) * z
        rate = np.exp(e) if is_poisson else special.expit(e)
        each = [
            stats.poisson.logpmf(k, m * rate) if is_poisson else stats.binom.logpmf(k, m, rate)
            for k, m in zip(y, n)
        ]
        logs = np.array(each) + stats.norm.logpdf(z) + np.log(step)
        weights, laws = special.softmax(logs[0], axis=1), {}
        for name, values in (("effect", e), ("rate", rate)):
            mean = (weights * values).sum(axis=1)
            laws[name] = mean, (weights * (values - mean[:, None]) ** 2).sum(axis=1)
        return special.logsumexp(logs, axis=2).sum(axis=0) + stats.halfnorm.logpdf(
            np.exp(u[:, 0])
        ) + u[:, 0], laws

    return collapsed, 1


@kind
def bounded_groups(rng):
    """Uniform lengths below Pareto bounds, or error rates below a common ceiling."""
    groups, unit = int(rng.integers(3, 12)), 10 ** rng.uniform(-3, 3)
    if rng.random() < 0.4:
        n, top = rng.integers(3, 30, groups), pm.Beta("top", 4, 4)
        y = rng.binomial(n, rng.uniform(0, 0.4, groups))
        pm.Binomial("y", n, pm.Uniform("x", 0, top, shape=groups), observed=y)

        def cut(u):
            top, ways = special.expit(u), np.log(special.comb(n, y))
            shapes = [(y + k, n - y + 1) for k in (1, 2, 3)]
            sums = [special.betainc(*each, top) * special.beta(*each) for each in shapes]
            mean, square = (each[:, 0] / sums[0][:, 0] for each in sums[1:])
            fit = (ways + np.log(sums[0] / top)).sum(axis=1)
            return fit + log_beta_prior(u[:, 0], 4, 4), {"x": (mean, square - mean**2)}

        return cut, 1
    group = np.append(np.repeat(np.arange(groups), 5), rng.integers(groups, size=10))
    y = unit * (1 + rng.pareto(3, groups))[group] * rng.random(len(group))
    shape, shape_prior = scale(rng, "shape", 2)
    pm.Uniform("y", 0, pm.Pareto("x", shape, unit, shape=groups)[group], observed=y)
    n, least = np.bincount(group), np.array([max(unit, *y[group == g]) for g in range(groups)])

    def collapsed(u):
        a = np.exp(u)
        fit = np.log(a / (a + n)) + a * np.log(unit / least) - n * np.log(least)
        return fit.sum(axis=1) + shape_prior(u[:, 0]), {
            "x": stats.pareto(a[:, 0] + n[0], 0, least[0]).stats()
        }

    return collapsed, 1


@kind
def pairs_of_effects(rng):
    """An intercept and a slope for each group, in one variable or two, with a shifted predictor."""
    groups, unit = int(rng.integers(3, 6)), 10 ** rng.uniform(-1, 1)
    x, is_poisson = (np.linspace(-1, 1, 4) + rng.choice([0, 1.5])) / unit, rng.random() < 0.5
    truth = rng.normal(0, 0.6, (groups, 1)) + rng.normal(0, 0.4, (groups, 1)) * unit * x
    y = rng.poisson(np.exp(truth)) if is_poisson else rng.binomial(6, special.expit(truth))
    tau = pm.LogNormal("tau", -0.5, 0.3)
    if rng.random() < 0.5:
        a, b = pm.Normal("a", 0, tau, shape=groups), pm.Normal("b", 0, unit / 2, shape=groups)
    else:
        raw = pm.Normal("raw", shape=(groups, 2))
        a, b = pm.Deterministic("a", tau * raw[:, 0]), pm.Deterministic("b", unit / 2 * raw[:, 1])
    line = a[:, None] + b[:, None] * x
    pm.Poisson("y", pt.exp(line), observed=y) if is_poisson else pm.Binomial(
        "y", 6, logit_p=line, observed=y
    )
    first, second = np.linspace(-7, 7, 701), unit * np.linspace(-4, 4, 321)
    lines = first[:, None, None] + second[:, None] * x
    law = stats.poisson(np.exp(lines)) if is_poisson else stats.binom(6, special.expit(lines))
    fits = np.array([law.pmf(row).prod(axis=-1) for row in y]) * stats.norm.pdf(second, 0, unit / 2)
    fits *= (first[1] - first[0]) * (second[1] - second[0])

    def collapsed(u):
        prior, laws = stats.norm.pdf(first, 0, np.exp(np.maximum(u, -3))), {}
        masses = prior @ fits.sum(axis=2).T
        for name, values in (("a", first[:, None]), ("b", second)):
            mean, square = (
                prior @ (fits[0] * values**k).sum(axis=1) / masses[:, 0] for k in (1, 2)
            )
            laws[name] = mean, square - mean**2
        return np.log(masses).sum(axis=1) + stats.norm.logpdf(u[:, 0], -0.5, 0.3), laws

    return collapsed, 1


@kind
def indicators(rng):
    """Occupancy, with the number of occupied sites."""
    sites, visits = int(rng.integers(20, 80)), int(rng.integers(2, 6))
    y = rng.binomial(visits, rng.uniform(0.2, 0.7) * (rng.random(sites) < rng.uniform(0.3, 0.8)))
    y[0] = 0
    z, p = pm.Bernoulli("z", pm.Beta("psi", 2, 2), shape=sites), pm.Beta("p", 2, 2)
    pm.Binomial("y", visits, z * p if rng.random() < 0.5 else pt.switch(z, p, 0), observed=y)
    pm.Deterministic("occupied", z.sum())

    def collapsed(u):
        psi, p = special.expit(u.T)[..., None]
        present = psi * stats.binom.pmf(y, visits, p)
        total = present + (1 - psi) * (y == 0)
        chance = present / total
        laws = {
            "z": (chance[:, 0], (chance * (1 - chance))[:, 0]),
            "occupied": (chance.sum(1), (chance * (1 - chance)).sum(1)),
        }
        return np.log(total).sum(axis=1) + log_beta_prior(u, 2, 2).sum(axis=1), laws

    return collapsed, 2


@kind
def hidden_chain(rng):
    steps, states, stay = int(rng.integers(15, 40)), int(rng.integers(2, 4)), rng.uniform(0.6, 0.95)
    moves = np.where(np.eye(states), stay, (1 - stay) / (states - 1))
    y = rng.normal(np.cumsum(rng.random(steps) > stay) % states * 1.5, 1)
    state, (sd, sd_prior) = (
        pm.Categorical("state", np.full(states, 1 / states), shape=steps),
        scale(rng, "sd"),
    )
    pm.Potential("chain", pt.as_tensor(np.log(states * moves))[state[:-1], state[1:]].sum())
    pm.Normal("y", pm.Normal("gap", 0.5, 1.5) * state, sd, observed=y)

    def collapsed(u):
        behind, values = np.zeros((len(u), states)), np.arange(states)
        for seen in y[::-1]:
            here = behind + stats.norm.logpdf(seen, u[:, :1] * values, np.exp(u[:, 1:]))
            behind = special.logsumexp(here[:, None] + np.log(moves), axis=2)
        first = special.softmax(here, axis=1)
        total = (
            special.logsumexp(here, axis=1)
            - np.log(states)
            + stats.norm.logpdf(u[:, 0], 0.5, 1.5)
            + sd_prior(u[:, 1])
        )
        return total, {
            "state": (first @ values, first @ values**2 - (first @ values) ** 2),
            "gap": (u[:, 0], 0),
        }

    return collapsed, 2


@kind
def unseen_counts(rng):
    """An N-mixture."""
    sites = int(rng.integers(5, 15))
    y = rng.binomial(
        rng.poisson(rng.uniform(2, 8), sites)[:, None], rng.uniform(0.3, 0.7), (sites, 3)
    )
    n = pm.Poisson("n", pm.Gamma("density", 3, 0.6), shape=sites)
    pm.Binomial("y", n[:, None], pm.Beta("p", 3, 3), observed=y)
    counts = np.arange(130)
    ways = np.log(special.comb(counts, y[..., None]) + 1e-300).sum(axis=1)

    def collapsed(u):
        density = np.exp(u[:, :1])
        each = (
            ways
            + (stats.poisson.logpmf(counts, density) + 3 * counts * special.log_expit(-u[:, 1:]))[
                :, None
            ]
        )
        first = special.softmax(each[:, 0], axis=1)
        total = (
            special.logsumexp(each, axis=2).sum(axis=1)
            + y.sum() * u[:, 1]
            + log_beta_prior(u[:, 1], 3, 3)
        )
        total += stats.gamma.logpdf(density[:, 0], 3, 0, 1 / 0.6) + u[:, 0]
        return total, {"n": (first @ counts, first @ counts**2 - (first @ counts) ** 2)}

    return collapsed, 2


@kind
def selection(rng):
    """Indicators that switch coefficients on, or that widen their priors."""
    rows, size, narrow = int(rng.integers(10, 20)), int(rng.integers(3, 6)), rng.choice([0, 0.05])
    x = rng.normal(size=(rows, size))
    y = x[:, 0] * rng.normal() + rng.normal(size=rows)
    on, (sd, sd_prior) = pm.Bernoulli("on", 0.4, shape=size), scale(rng, "sd")
    if narrow:
        beta = pm.Normal("beta", 0, pt.switch(on, 1, narrow))
    else:
        beta = pm.Deterministic("beta", on * pm.Normal("raw", shape=size))
    pm.Normal("y", x @ beta, sd, observed=y)

    def collapsed(u):
        logs, laws = [], []
        for chosen in itertools.product([0, 1], repeat=size):
            variances = np.where(chosen, 1, narrow**2)
            covariance = x * variances @ x.T + np.exp(2 * u[:, :, None]) * np.eye(rows)
            fit, law = gaussian(
                y, covariance, np.tile(variances[0] * x[:, 0], (len(u), 1)), variances[0]
            )
            logs.append(fit + stats.bernoulli.logpmf(chosen, 0.4).sum())
            laws.append(law)
        weights, (means, variances) = special.softmax(logs, axis=0), np.swapaxes(laws, 0, 1)
        mean = (weights * means).sum(axis=0)
        law = mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)
        return special.logsumexp(logs, axis=0) + sd_prior(u[:, 0]), {"beta": law}

    return collapsed, 1


@kind
def noisy_total(rng):
    """A whole-weighted sum of many coins, seen once."""
    coins = int(rng.integers(25, 50))
    weights, seen = rng.integers(1, 3, coins), rng.uniform(0.2, 0.6) * 1.5 * coins
    total = pm.Deterministic(
        "total", weights @ pm.Bernoulli("coins", pm.Beta("p", 2, 2), shape=coins)
    )
    pm.Normal("y", total, 2, observed=seen)
    ones, twos = np.indices(np.bincount(weights, minlength=3)[1:] + 1).reshape(2, -1)

    def collapsed(u):
        p, sums = special.expit(u), ones + 2 * twos
        logs = stats.binom.logpmf(ones, ones.max(), p) + stats.binom.logpmf(twos, twos.max(), p)
        logs += stats.norm.logpdf(seen, sums, 2)
        chances = special.softmax(logs, axis=1)
        law = chances @ sums, chances @ sums**2 - (chances @ sums) ** 2
        return special.logsumexp(logs, axis=1) + log_beta_prior(u[:, 0], 2, 2), {"total": law}

    return collapsed, 1


def integrate(collapsed, size):
    """The log evidence, and each name's mean and SD: a coarse grid, then a fine one over what matters."""
    ends, beyond = np.array([[-22.0, 7.0]] * size), np.zeros(size)
    for count in (59, 150):
        steps = np.diff(ends)[:, 0] / (count - 1)
        axes = [
            low + step * np.arange(count + more // step)
            for low, step, more in zip(ends[:, 0], steps, beyond)
        ]
        u = np.reshape(np.meshgrid(*axes), (size, -1)).T
        volume = np.prod([axis[1] - axis[0] for axis in axes])
        with np.errstate(all="ignore"):
            logs, laws = collapsed(u)
        logs = np.where(logs < np.inf, logs, -np.inf)
        high = u[logs > logs.max() - 24]
        beyond = np.where(high.max(axis=0) < 6.9, 0, 8)  # a logit's tail may run on
        ends = np.column_stack([np.maximum(high.min(axis=0) - 0.5, -22), high.max(axis=0) + 0.5])
    weights, found = special.softmax(logs), {}
    for name, (means, variances) in laws.items():
        means, variances = (np.where(weights > 0, x, 0) for x in (means, variances))
        found[name] = (
            weights @ means,
            np.sqrt(weights @ (variances + (means - weights @ means) ** 2)),
        )
    return special.logsumexp(logs) + np.log(volume), found
