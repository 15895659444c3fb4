"""Predictions of counts, of any distribution and of new rows' latent variables, against slow sums."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.sweeps import with_deep
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppl_bayes as pb


def test_what_was_given_and_a_transform_are_honoured():
    with pm.Model():
        symptom = pm.Bernoulli("symptom", pt.switch(pm.Bernoulli("cause", 0.3), 0.9, 0.2))
        pm.Normal(
            "sorted",
            pm.Normal("mu"),
            shape=2,
            transform=pm.distributions.transforms.ordered,
            initval=[0, 1],
        )
        exact = pb.exact_posterior()
    for learned in ({"symptom": 1}, symptom > 0):
        assert_allclose(pb.predict(exact.given(learned), "symptom").probabilities, [0, 1])
    assert_allclose(pb.predict(exact, "sorted").mean, np.array([-1, 1]) / np.pi**0.5, atol=1e-3)


def test_a_new_integer_that_does_not_fit_is_refused():
    with pm.Model():
        pm.Deterministic(
            "d", pm.Data("x", np.array([1, 2], "int32")) > pm.DiscreteUniform("k", 0, 3)
        )
        with pytest.raises(ValueError, match="no room for the new value 3,000,000,000"):
            pb.predict(pb.exact_posterior(), "d", data={"x": [3_000_000_000]})


def test_a_count_has_probabilities_and_an_exact_interval():
    with pm.Model() as model:
        games = pm.Data("games", [1.0])
        pm.Poisson("goals", pm.Gamma("rate", 1.4, 1) * games, observed=[4])
        exact = pb.exact_posterior()
    new, law = {"games": [1, 10]}, stats.nbinom(5.4, np.array([[2 / 3], [2 / 12]]))
    found = pb.predict(exact, "goals", data=new)
    assert_allclose(found.probabilities, law.pmf(found.probabilities["value"]), atol=1e-9)
    assert_allclose(found.probabilities.sum("value"), 1, atol=1e-8)
    assert_allclose(found.interval(0.9), law.ppf([0.05, 0.95]))
    assert_allclose(found.labels, [2.7, 27])
    drawn = pb.predict(exact.sample(random_seed=1), "goals", model=model, data=new).probabilities
    assert_allclose(drawn, law.pmf(drawn["value"]), atol=0.01)


# From a scale: PyMC's distribution, and draws of the same law by NumPy.
LAWS = {
    "Weibull": (
        lambda s, **k: pm.Weibull("y", 1.5, s, **k),
        lambda s, r: s * r.weibull(1.5, s.shape),
    ),
    "LogNormal": (
        lambda s, **k: pm.LogNormal("y", s / 9, 0.5, **k),
        lambda s, r: r.lognormal(s / 9, 0.5),
    ),
    "mixture": (
        lambda s, **k: pm.NormalMixture("y", [0.3, 0.7], pt.stack([-s, s], -1), 1, **k),
        lambda s, r: r.normal(s * np.where(r.random(s.shape) < 0.3, -1, 1)),
    ),
    "censored": (
        lambda s, **k: pm.Censored("y", pm.Normal.dist(s, 2), 0, 6, **k),
        lambda s, r: np.clip(r.normal(s, 2), 0, 6),
    ),
    "truncated": (
        lambda s, **k: pm.Truncated("y", pm.Gamma.dist(2, 1 / s), lower=1, **k),
        lambda s, r: stats.gamma.isf(r.random(s.shape) * stats.gamma.sf(1 / s, 2), 2) * s,
    ),
    "custom": (
        lambda s, **k: pm.CustomDist(
            "y", s, dist=lambda m, size: m * pm.Exponential.dist(1, size=size), **k
        ),
        lambda s, r: r.exponential(s),
    ),
    "zero-inflated": (
        lambda s, **k: pm.ZeroInflatedPoisson("y", 0.8, s, **k),
        lambda s, r: r.poisson(s) * (r.random(s.shape) < 0.8),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_any_distribution_has_a_mean_and_an_interval(name, seed):
    build, draw = LAWS[name]
    with pm.Model():
        build(pm.DiscreteUniform("k", 1, 3) * pm.Data("x", [1.0, 2.0]), observed=[2, 3])
        exact = pb.exact_posterior()
    x, rng = np.array([1.0, 1.0, 2.5]), np.random.default_rng(seed)
    found = pb.predict(exact, "y", data={"x": x})
    truth = draw(np.outer(x, rng.choice([1, 2, 3], 400_000, p=exact.marginal("k").values)), rng)
    assert not found.approximate and found.mean[0] == found.mean[1]
    gaps = (found.mean - truth.mean(axis=1)) / truth.std(axis=1)
    assert np.abs(gaps).max() < 0.008
    ends = found.interval(0.8).values[..., None]
    assert ((truth[:, None] < ends).mean(-1) < [0.108, 0.908]).all()
    assert ((truth[:, None] <= ends).mean(-1) > [0.092, 0.892]).all()
    assert pb.predict(exact, "y", data={"x": x}, rule="gibbs", random_seed=1).labels.shape == (3,)


def test_an_observation_with_no_mean_still_has_an_interval():
    with pm.Model():
        pm.Cauchy("y", pm.DiscreteUniform("k", 3, 3), 1, observed=2.0)
        with pytest.warns(UserWarning, match="mean of `y` does not exist"):
            found = pb.predict(pb.exact_posterior(), "y")
    assert np.isnan(found.mean) and abs(found.labels - 3) < 1e-8
    assert_allclose(found.interval(0.5), [2, 4])


def test_a_multivariate_target_warns_of_its_standard_error():
    with pm.Model():
        pm.MvNormal("y", pm.Normal("mu", shape=2), np.eye(2), observed=[2.0, -2.0])
        found = pb.predict(pb.exact_posterior(), "y")
    assert_allclose(found.mean, [1, -1])
    with pytest.warns(UserWarning, match="40,000 independent draws, with a standard error"):
        ends = found.interval()
    assert_allclose(ends, stats.norm.ppf([0.055, 0.945], [[1], [-1]], 1.5**0.5), atol=0.07)


@pytest.mark.filterwarnings("ignore:The prediction of `z` has no exact form")
@pytest.mark.parametrize("n_rows", with_deep([6, 40], 6))
def test_a_new_point_of_a_mixture_is_classified_by_all_four_rules(n_rows, seed):
    old = np.random.default_rng(0).normal(np.resize([0, 0, 3], n_rows))
    with pm.Model() as model:
        mu, share = pm.Normal("mu", 2.5, 0.7), pm.Beta("share", 2, 2)
        z = pm.Bernoulli("z", share, shape=n_rows)
        pm.Normal("y", mu * z, 1, observed=pm.Data("seen", old))
        exact = pb.exact_posterior()

    def joints(y, mu, share):
        return np.array([(1 - share) * stats.norm.pdf(y), share * stats.norm.pdf(y, mu)])

    def log_density(mu, share, with_prior=True):
        prior = stats.norm.logpdf(mu, 2.5, 0.7) + stats.beta.logpdf(share, 2, 2)
        return sum(np.log(joints(y, mu, share).sum(axis=0)) for y in old) + with_prior * prior

    def second(weights):
        return weights[:, 1] / weights.sum(axis=1)

    new, grid = (
        [-1.0, 1.6, 2.2, 4.0],
        np.meshgrid(np.linspace(-2, 7, 300), np.linspace(0, 1, 602)[1:-1]),
    )
    weights = special.softmax(log_density(*grid))
    wanted = second(np.array([(joints(y, *grid) * weights).sum(axis=(1, 2)) for y in new]))
    draws = exact.sample(random_seed=seed)
    for source, tolerance in ((exact, 2e-3), (draws, 0.015)):
        options = {"model": model, "data": {"seen": new}}
        found = pb.predict(source, "z", **options)
        assert_allclose(found.mean, wanted, atol=tolerance if found.approximate else 1e-5)
        for rule in ("map", "ml"):
            best = optimize.minimize(
                lambda x, rule=rule: -log_density(*x, rule == "map"),
                [2.5, 0.4],
                bounds=[(0, 6), (0.01, 0.99)],
            ).x
            found = pb.predict(source, "z", rule=rule, **options)
            assert_allclose(
                found.mean, second(np.array([joints(y, *best) for y in new])), atol=1e-4
            )
    gibbs = pb.predict(exact, "z", data={"seen": [1.6] * 2000}, rule="gibbs", random_seed=seed)
    each = joints(1.6, *grid)
    assert_allclose(gibbs.labels.mean(), (each[1] / each.sum(axis=0) * weights).sum(), atol=0.05)


def test_a_latent_variable_that_links_the_rows_is_refused():
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=3)
        pm.Normal("y", z[::-1], observed=pm.Data("seen", np.zeros(3)))
        with pytest.raises(ValueError, match="one element for each row"):
            pb.predict(pb.exact_posterior(), "z", data={"seen": [1.0]})
