"""Conjugate models against textbook formulas, and near misses against quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import ppl_bayes as pb

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(12), RNG.normal(size=(12, 3))])
Y = X @ [1.0, 2.0, 0.0, -1.0] + RNG.normal(size=12)


def test_beta_arrays_indexed_by_data():
    group, seen = np.array([0, 0, 1, 1, 1]), np.array([1, 0, 1, 1, 1])
    with pm.Model() as model:
        theta = pm.Beta("theta", 2, 3, shape=3)
        pm.Bernoulli("seen", theta[group], observed=seen)
        pm.Binomial("misses", 10, 1 - pm.Uniform("other"), observed=3)
        pm.Deterministic("gap", theta[1] - theta[0])
        pm.Deterministic("odds", theta[1] / (1 - theta[1]))
        pm.Deterministic("better", theta[1] > theta[0])
    exact, truth = pb.exact_posterior(model), stats.beta([3, 5, 2], [4, 3, 3])
    assert (exact.method, exact.error) == ("closed_form", 0)
    evidence = special.betaln([3, 5], [4, 3]).sum() - 2 * special.betaln(2, 3) - np.log(11)
    assert_allclose(exact.log_evidence, evidence)
    assert_allclose(exact.mean("theta"), truth.mean())
    assert_allclose(exact.sd("theta"), truth.std())
    assert_allclose(exact.quantile("theta", 0.1), truth.ppf(0.1))
    assert_allclose(exact.mean("other"), 8 / 12)
    assert_allclose(exact.sd("gap"), np.sqrt(truth.var()[:2].sum()))
    assert_allclose([exact.mean("odds"), exact.sd("odds")], [2.5, stats.betaprime.std(5, 3)], 1e-7)
    assert_allclose(exact.quantile("odds", 0.9), stats.betaprime.ppf(0.9, 5, 3), 1e-6)
    better = integrate.quad(lambda x: stats.beta.pdf(x, 5, 3) * stats.beta.cdf(x, 3, 4), 0, 1)[0]
    assert_allclose(exact.probability({"better": True}), better, atol=1e-4)
    assert_allclose(exact.map(var_names="theta")["theta"], [2 / 5, 4 / 6, 1 / 3])
    assert_allclose(exact.ml(var_names="other")["other"], 0.7)
    with pytest.raises(pb.IntractableModelError, match="no single maximum over `theta`"):
        exact.ml()


def test_dirichlet_tables_indexed_by_an_observed_class():
    classes, values = np.array([0, 0, 1, 1, 1]), np.array([2, 2, 0, 1, 0])
    with pm.Model() as model:
        y = pm.Categorical("y", pm.Dirichlet("share", np.ones(2)), observed=classes)
        table = pm.Dirichlet("table", np.full((2, 3), 0.5))
        pm.Categorical("x", table[y], observed=values)
        pm.Deterministic("either", table[0, 0] + table[0, 2])
    exact, alpha = pb.exact_posterior(model), np.array([[0, 0, 2], [2, 1, 0]]) + 0.5

    def log_beta(a):
        return (special.gammaln(a).sum(-1) - special.gammaln(a.sum(-1))).sum()

    evidence = special.betaln(3, 4) + log_beta(alpha) - log_beta(np.full((2, 3), 0.5))
    assert exact.method == "closed_form"
    assert_allclose(exact.log_evidence, evidence)
    assert_allclose(exact.mean("table"), alpha / alpha.sum(1, keepdims=True))
    assert_allclose(exact.sd("either"), stats.beta.std(3, 0.5))
    assert_allclose(exact.ml()["table"], [[0, 0, 1], [2 / 3, 1 / 3, 0]])


@pytest.mark.parametrize("joint_prior", [False, True])
def test_linear_gaussian_with_known_noise(joint_prior):
    prior = np.eye(4) * 9 + joint_prior * 2.0
    with pm.Model() as model:
        w = pm.MvNormal("w", np.ones(4), prior) if joint_prior else pm.Normal("w", 1, 3, shape=4)
        pm.Normal("y", pm.Deterministic("fit", pm.Data("X", X) @ w), 0.7, observed=Y)
    exact = pb.exact_posterior(model)
    covariance = np.linalg.inv(np.linalg.inv(prior) + X.T @ X / 0.49)
    mean = covariance @ (np.linalg.solve(prior, np.ones(4)) + X.T @ Y / 0.49)
    marginal = stats.multivariate_normal(X.sum(1), X @ prior @ X.T + 0.49 * np.eye(12))
    assert exact.method == "closed_form"
    assert_allclose(exact.log_evidence, marginal.logpdf(Y))
    assert_allclose(exact.mean("w"), mean)
    fit = stats.norm(X @ mean, np.sqrt(np.diag(X @ covariance @ X.T)))
    assert_allclose(exact.quantile("fit", 0.2), fit.ppf(0.2))
    assert_allclose(exact.ml()["w"], np.linalg.lstsq(X, Y)[0], rtol=1e-11)


@pytest.mark.parametrize("form", ["sqrt", "power", "precision", "covariance"])
def test_normal_inverse_gamma_regression(form):
    with pm.Model() as model:
        if form == "precision":
            tau = pm.Gamma("tau", 3, 2)
            variance = pm.Deterministic("variance", 1 / tau)
            w, noise = pm.Normal("w", 0, tau=tau / 4, shape=4), {"tau": tau}
        else:
            variance = pm.InverseGamma("variance", 3, 2)
            noise = {"sigma": variance**0.5 if form == "power" else pt.sqrt(variance)}
            if form == "covariance":
                w = pm.MvNormal("w", np.zeros(4), 4 * variance * np.eye(4))
            else:
                w = pm.Normal("w", 0, 2 * noise["sigma"], shape=4)
        pm.Normal("y", X @ w, observed=Y, **noise)
    exact = pb.exact_posterior(model)
    covariance = np.linalg.inv(np.eye(4) / 4 + X.T @ X)
    mean = covariance @ X.T @ Y
    shape, rate = 9, 2 + (Y @ Y - mean @ X.T @ Y) / 2
    weights = stats.t(2 * shape, mean, np.sqrt(np.diag(covariance) * rate / shape))
    marginal = stats.multivariate_t(shape=2 / 3 * (np.eye(12) + 4 * X @ X.T), df=6)
    assert exact.method == "closed_form"
    assert_allclose(exact.log_evidence, marginal.logpdf(Y))
    assert_allclose(exact.sd("w"), weights.std())
    assert_allclose(exact.quantile("w", 0.9), weights.ppf(0.9))
    assert_allclose(exact.mean("variance"), rate / (shape - 1))
    if form != "precision":
        assert_allclose(exact.map()["variance"], rate / (shape + 3))
        assert_allclose(exact.ml()["variance"], np.linalg.lstsq(X, Y)[1][0] / 12)


def test_a_flat_prior_has_no_evidence_and_needs_enough_data():
    def build(rows):
        with pm.Model() as model:
            pm.Normal("y", X[:rows] @ pm.Flat("w", shape=4), 1, observed=Y[:rows])
        return model

    exact = pb.exact_posterior(build(12))
    assert exact.log_evidence is None
    assert_allclose(exact.mean("w"), np.linalg.lstsq(X, Y)[0])
    with pytest.raises(pb.IntractableModelError, match="`w` is improper"):
        pb.exact_posterior(build(3))


def test_a_moment_that_does_not_exist_raises():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 1, 1)
        pm.Normal("y", 0, pt.sqrt(variance), observed=1.0)
    exact = pb.exact_posterior(model)
    assert_allclose(exact.mean("variance"), 3)
    with pytest.raises(ValueError, match="SD of `variance` does not exist"):
        exact.sd("variance")


def test_gamma_rates_with_exposures_and_waiting_times():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 3)
        pm.Poisson("counts", rate * np.array([1.0, 2.5]), observed=[3, 4])
        pm.Exponential("waits", rate, observed=[0.5, 0.25])
    exact = pb.exact_posterior(model)
    assert exact.method == "closed_form"
    assert_allclose(exact.quantile("rate", 0.3), stats.gamma.ppf(0.3, 11, scale=1 / 7.25))
    assert_allclose(exact.log_evidence, pb.exact_posterior(model, method="quadrature").log_evidence)


def beta_with(likelihood, **options):
    likelihood(pm.Beta("x", 2, 2, **options))


NEAR_MISSES = {
    "noisy labels": (
        lambda: beta_with(lambda x: pm.Bernoulli("y", 0.1 + 0.8 * x, observed=1)),
        lambda x: stats.beta.pdf(x, 2, 2) * (0.1 + 0.8 * x),
    ),
    "a factor just below one": (
        lambda: beta_with(lambda x: pm.Bernoulli("y", 0.999999 * x, observed=0)),
        lambda x: stats.beta.pdf(x, 2, 2) * (1 - 0.999999 * x),
    ),
    "a cut in the far tail": (
        lambda: beta_with(lambda x: pm.Potential("cut", pt.switch(x < 0.99, 0, -np.inf))),
        lambda x: stats.beta.pdf(x, 2, 2) * (x < 0.99),
    ),
    "a value never seen limits the support": (
        lambda: beta_with(lambda x: pm.Categorical("y", [x, x, 1 - 2 * x], observed=0)),
        lambda x: stats.beta.pdf(x, 2, 2) * x * (x < 0.5),
    ),
    "a transform cuts the support": (
        lambda: pm.Normal("x", 0, 0.1, transform=pm.distributions.transforms.log, initval=1),
        lambda x: stats.halfnorm.pdf(x, 0, 0.1),
    ),
    "a slightly curved mean": (
        lambda: pm.Normal("y", (x := pm.Normal("x", 0.5, 0.05)) + 1e-5 * x**2, 1, observed=2),
        lambda x: stats.norm.pdf(x, 0.5, 0.05) * stats.norm.pdf(2, x + 1e-5 * x**2),
    ),
    "an inverse gamma on the SD": (
        lambda: pm.Normal("y", 0, pm.InverseGamma("x", 40, 8), observed=0.3),
        lambda x: stats.invgamma.pdf(x, 40, scale=8) * stats.norm.pdf(0.3, 0, x),
    ),
    "a background rate": (
        lambda: pm.Poisson("y", pm.Gamma("x", 2, 40) + 0.01, observed=1),
        lambda x: stats.gamma.pdf(x, 2, scale=1 / 40) * stats.poisson.pmf(1, x + 0.01),
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_nearly_conjugate_models_get_no_closed_form(name):
    build, density = NEAR_MISSES[name]
    with pm.Model() as model:
        build()
    exact = pb.exact_posterior(model)
    evidence = integrate.quad(density, 0, 1, points=[0.2, 0.5, 0.99], epsabs=1e-13)[0]
    assert exact.method == "quadrature"
    assert_allclose(exact.log_evidence, np.log(evidence), atol=1e-9)
    with pytest.raises(pb.IntractableModelError, match="`x` has no closed form"):
        pb.exact_posterior(model, method="closed_form")


def test_a_prior_that_ignores_the_noise_scale_is_not_conjugate():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 3, 2)
        pm.Normal("y", X @ pm.Normal("w", shape=4), pt.sqrt(variance), observed=Y)
    with pytest.raises(pb.IntractableModelError, match="no closed form"):
        pb.exact_posterior(model, method="closed_form")
    assert pb.exact_posterior(model).method == "nested"


def test_a_gaussian_random_walk_is_linear_gaussian():
    with pm.Model() as model:
        walk = pm.GaussianRandomWalk("walk", sigma=0.5, init_dist=pm.Normal.dist(0, 2), steps=11)
        pm.Normal("y", walk, 1, observed=Y)
    prior = 4 + 0.25 * np.minimum.outer(range(12), range(12))
    exact = pb.exact_posterior(model)
    assert_allclose(exact.log_evidence, stats.multivariate_normal.logpdf(Y, cov=prior + np.eye(12)))
    assert_allclose(exact.mean("walk"), prior @ np.linalg.solve(prior + np.eye(12), Y))


@pytest.mark.parametrize("form", ["log_sd", "sd", "variance"])
def test_jeffreys_prior_on_the_noise_gives_least_squares(form):
    with pm.Model() as model:
        if form == "log_sd":
            sd = pt.exp(pm.Flat(form))
        else:
            scale = pm.HalfFlat(form)
            pm.Potential("jeffreys", -pt.log(scale))
            sd = scale if form == "sd" else pt.sqrt(scale)
        pm.Normal("y", X @ pm.Flat("w", shape=4), sd, observed=Y)
    exact, (best, (squares,), *_) = pb.exact_posterior(model), np.linalg.lstsq(X, Y)
    errors = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 8)
    assert_allclose(exact.quantile("w", 0.9), stats.t.ppf(0.9, 8, best, errors))
    variance = stats.invgamma(4, scale=squares / 2)
    change = {"log_sd": lambda v: np.log(v) / 2, "sd": np.sqrt, "variance": lambda v: v}[form]
    assert_allclose(exact.quantile(form, 0.2), change(variance.ppf(0.2)))
    assert_allclose(exact.mean(form), variance.expect(change), rtol=1e-6)
    assert_allclose(
        exact.ml()[form], change(squares / {"log_sd": 12, "sd": 13, "variance": 14}[form])
    )


def test_a_log_normal_regression_is_gaussian_in_the_logs():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12, 5)), rng.lognormal(size=12)
    with pm.Model() as model:
        pm.LogNormal("y", X @ pm.Normal("w", 0, 1, shape=5), 0.7, observed=y)
    covariance = X @ X.T + 0.49 * np.eye(12)
    exact = pb.exact_posterior(model)
    assert exact.method == "closed_form"
    assert_allclose(exact.mean("w"), X.T @ np.linalg.solve(covariance, np.log(y)))
    evidence = stats.multivariate_normal(cov=covariance).logpdf(np.log(y)) - np.log(y).sum()
    assert_allclose(exact.log_evidence, evidence)
