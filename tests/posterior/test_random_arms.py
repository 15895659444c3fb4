"""Conjugate arms under a hyperprior: their comparisons and joint maxima, against SciPy's laws."""

import numpy as np
import pymc as pm
import pytest
from cases.sweeps import trials
from scipy import optimize, special, stats

import ppl_bayes as pb


def shares(rng, u, arms):
    """Each family makes its arms, and returns their prior, posterior and likelihood given ``u``."""
    n, b = rng.integers(4, 10 ** rng.uniform(1, 3), arms), rng.uniform(1, 6)
    y = np.clip(rng.binomial(n, rng.beta(4, 4, arms)), 1, n - 1)
    x = pm.Beta("x", u, b, shape=arms)
    if rng.random() < 0.5:
        pm.Binomial("y", n, x, observed=y)
    else:
        pm.Binomial("y", n, 1 - x, observed=n - y)
    return (
        lambda u: stats.beta(u, b),
        lambda u: stats.beta(u + y, b + n - y),
        lambda x: stats.binom.logpmf(y, n, x),
        lambda u: (u + y - 1) / (u + b + n - 2),
    )


def rates(rng, u, arms):
    unit = 10 ** rng.uniform(-4, 4)
    time = rng.uniform(1, 30, arms) / unit
    y = 1 + rng.poisson(time * unit * rng.gamma(5, 0.2, arms))
    pm.Poisson("y", pm.Gamma("x", u, 2 / unit, shape=arms) * time, observed=y)
    return (
        lambda u: stats.gamma(u, 0, unit / 2),
        lambda u: stats.gamma(u + y, 0, 1 / (2 / unit + time)),
        lambda x: stats.poisson.logpmf(y, x * time),
        lambda u: (u + y - 1) / (2 / unit + time),
    )


def bounds(rng, u, arms):
    unit, rows = 10 ** rng.uniform(-4, 4), int(rng.integers(2, 8))
    y = unit * rng.uniform(1.2, 2, arms) * rng.random((rows, arms))
    pm.Uniform("y", 0, pm.Pareto("x", u, unit, shape=arms), observed=y)
    least = np.maximum(unit, y.max(axis=0))
    return (
        lambda u: stats.pareto(u, 0, unit),
        lambda u: stats.pareto(u + rows + 0 * least, 0, least),
        lambda x: -rows * np.log(x),
        lambda u: least,
    )


FAMILIES = [shares, rates, bounds]


def arm(law, number):
    return law.dist(*(each[:, number] for each in np.broadcast_arrays(*law.args)))


@pytest.mark.parametrize("number", trials(2 * len(FAMILIES), 150))
def test_random_arms(number, seed):
    rng = np.random.default_rng([seed, number])
    centre, width = rng.uniform(0, 1.5), rng.uniform(0.1, 0.8)
    with pm.Model() as model:
        u = pm.LogNormal("u", centre, width)
        prior, posterior, likelihood, mode = FAMILIES[number % 3](rng, u, int(rng.integers(4, 12)))
    exact, x = pb.exact_posterior(model), model["x"]

    logs = centre + width * np.linspace(-9, 9, 73)
    u, middle = np.exp(logs)[:, None], posterior(np.exp(logs)[:, None]).median()
    fits = prior(u).logpdf(middle) + likelihood(middle) - posterior(u).logpdf(middle)
    weights = special.softmax(fits.sum(axis=1) + stats.norm.logpdf(logs, centre, width))
    levels, factor = (np.arange(2000) + 0.5) / 2000, rng.choice([1, 1.2])
    first, second = (arm(posterior(u), k) for k in (0, 1))
    first = first.ppf(levels[:, None])
    chance = second.sf(factor * first).mean(axis=0) @ weights
    assert exact.probability(x[1] > factor * x[0]) == pytest.approx(chance, abs=1e-4)
    gap = float(exact.quantile(x[1] - x[0], 0.2))
    assert second.cdf(first + gap).mean(axis=0) @ weights == pytest.approx(0.2, abs=2e-4)

    def profile(log_u):
        u, best = np.exp(log_u), mode(np.exp(log_u))
        own = stats.lognorm.logpdf(u, width, 0, np.exp(centre))
        return own + (prior(u).logpdf(best) + likelihood(best)).sum()

    start = np.argmax([profile(each) for each in logs])
    top = optimize.minimize_scalar(lambda v: -profile(v), logs[[start - 1, start, start + 1]])
    found = exact.map()
    assert found.log_score == pytest.approx(-top.fun, abs=1e-7)
    np.testing.assert_allclose(found["x"], mode(np.exp(top.x)), rtol=1e-4)


def test_an_arm_with_no_success_has_no_joint_maximum():
    """Where the first shape is below one, that arm's density is infinite at zero."""
    with pm.Model():
        x = pm.Beta("x", pm.LogNormal("u", 1.5, 0.2), 3, shape=4)
        pm.Binomial("y", 20, x, observed=[0, 9, 11, 12])
        exact = pb.exact_posterior()
    with pytest.raises(pb.IntractableModelError, match="no single maximum"):
        exact.map()


@pytest.mark.parametrize("share", [pm.Uniform, lambda name: pm.Beta(name, 2, 2)])
def test_a_concentration_that_can_grow_for_ever_has_no_joint_maximum(share):
    """With all eight arms at the mean, the density grows as the concentration to the power 1.5."""
    with pm.Model():
        mean, size = share("mean"), pm.Pareto("size", 1.5, 1)
        x = pm.Beta("x", mean * size, (1 - mean) * size, shape=8)
        pm.Binomial("y", 100, x, observed=[10, 30, 50, 70, 20, 40, 60, 45])
        exact = pb.exact_posterior()
    with pytest.raises(pb.IntractableModelError, match="no single maximum"):
        exact.map()


@pytest.mark.parametrize("shape", [1e-4, 1e-3, 0.01, 0.3])
@pytest.mark.parametrize("count", [1, 3])
def test_rates_under_a_vague_prior(shape, count):
    with pm.Model():
        x = pm.Gamma("x", shape, shape, shape=2)
        pm.Poisson("y", x, observed=[0, count])
        exact = pb.exact_posterior()
    below = stats.beta.sf(0.5, shape, shape + count)
    assert exact.probability(x[0] > x[1]) == pytest.approx(below, abs=1e-5, rel=0)
    total = stats.gamma(2 * shape + count, 0, 1 / (1 + shape))
    assert exact.cdf(x.sum(), 1).item() == pytest.approx(total.cdf(1), abs=1e-5)


def test_shares_that_pile_up_at_one_are_not_compared():
    with pm.Model():
        x = pm.Beta("x", 0.01, 0.01, shape=2)
        pm.Binomial("y", 10, x, observed=[10, 10])
        exact = pb.exact_posterior()
    with pytest.raises(pb.IntractableModelError, match="within rounding of a bound"):
        exact.probability(x[1] > x[0])
