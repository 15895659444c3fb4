"""Hierarchical, mixture and latent-state models, and the questions that can be asked of them."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import applied_cases
from cases.sweeps import with_deep
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppl_bayes as pb
from ppl_bayes.collapse.parts import sparse_gaussian
from ppl_bayes.graph.pymc import reader
from ppl_bayes.integrate.peaks import search

TRUTHS = {name: load()[1] for name, load in applied_cases.CASES.items()}
SCORES, ERRORS = (
    np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
)


@pytest.mark.parametrize(
    "name",
    with_deep([name for name, truth in TRUTHS.items() if truth["outer"] <= 3], "hospital_logits"),
)
def test_applied_cases(name, seed):
    model, truth = applied_cases.CASES[name]()
    exact = pb.exact_posterior(model)
    allowed = exact.error + 5 * truth["error"]
    assert abs(exact.log_evidence - truth["log_evidence"]) <= allowed and exact.error < 1e-4
    for variable, known in truth.items():
        if isinstance(known, dict):
            sd = exact.sd(variable).values
            assert (np.abs(exact.mean(variable) - known["mean"]) <= 1e-3 * sd + 1e-8).all()
            assert_allclose(sd, known.get("sd", sd), rtol=2e-3)
    if name in ("schools_centred", "pump_failures", "hospital_logits", "repeated_counts"):
        pb.check_draws(exact.sample(random_seed=seed), exact, alpha=1e-4).raise_unless_agrees()


@pytest.mark.parametrize(
    ("name", "left"), [("logistic", "`beta`"), ("raters", "`prevalence`, `hits`, `alarms`")]
)
def test_a_refusal_names_the_outer_variables(name, left):
    with pytest.raises(pb.IntractableModelError, match=f"{left} remain"):
        pb.exact_posterior(applied_cases.CASES[name]()[0])


@pytest.fixture(scope="module")
def schools():
    """The posterior; and on a grid of tau, its weights and the Gaussian law of (mu, theta)."""
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5)
        theta = pm.Normal("theta", mu, pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal(
            "y", theta[pm.Data("school", np.arange(8))], pm.Data("se", ERRORS), observed=SCORES
        )
        pm.Deterministic("gap", theta[0] - theta[2])
        pm.Deterministic("better", theta[0] > theta[2])
        pm.Deterministic("factor", pt.exp(mu / 10))
        pm.Deterministic("product", theta[0] * theta[1])
    tau = np.exp(np.linspace(-18, 9, 700))
    prior = 25 + tau[:, None, None] ** 2 * np.diag([0] + [1] * 8)
    seen = prior[:, 1:, 1:] + np.diag(ERRORS**2)
    gain = prior[:, :, 1:] @ np.linalg.inv(seen)
    logs = [stats.multivariate_normal.logpdf(SCORES, cov=each) for each in seen]
    weights = special.softmax(logs + stats.halfcauchy.logpdf(tau, 0, 5) + np.log(tau))

    def law(*pairs, noise=0.0):
        c = np.bincount(*zip(*pairs), minlength=9)
        variance = (prior - gain @ prior[:, 1:]) @ c @ c
        return stats.norm(gain @ SCORES @ c, np.sqrt(np.maximum(variance, 1e-30) + noise**2))

    return pb.exact_posterior(model), weights, law


def test_functions_of_inner_variables(schools):
    exact, weights, law = schools
    gap, levels = law((1, 1), (3, -1)), np.array([0.01, 0.3, 0.9])
    assert_allclose(exact.mean("gap"), weights @ gap.mean(), rtol=1e-7)
    assert_allclose(exact.probability({"better": 1}), weights @ gap.sf(0), atol=1e-6)
    assert_allclose(
        gap.cdf(exact.quantile("gap", levels).values[:, None]) @ weights, levels, atol=1e-5
    )
    mu = law((0, 0.1))
    assert_allclose(exact.mean("factor"), weights @ np.exp(mu.mean() + mu.var() / 2), rtol=1e-7)
    assert_allclose(
        mu.cdf(np.log(exact.quantile("factor", levels).values)[:, None]) @ weights,
        levels,
        atol=1e-5,
    )
    with pytest.warns(UserWarning, match="`product` has no exact form here. It is estimated"):
        exact.mean("product")


def test_prediction_and_explanation(schools):
    exact, weights, law = schools
    new = pb.predict(exact, "y", data={"school": [0, 0], "se": [1.0, 20.0]})
    assert_allclose(new.mean, weights @ law((1, 1)).mean(), rtol=1e-7)
    for noise, ends in zip((1, 20), new.interval(0.8).values):
        inner = law((1, 1))
        seen = stats.norm(inner.mean(), np.hypot(inner.std(), noise))
        assert_allclose(seen.cdf(ends[:, None]) @ weights, [0.1, 0.9], atol=1e-5)
    assert exact.explain().splitlines()[:2] == [
        "`mu`, `theta` (9 elements): integrated by Gaussian algebra, given `tau`.",
        "`tau`: integrated by quadrature in 1 dimension.",
    ]
    with pytest.raises(pb.IntractableModelError, match="no single maximum"):
        exact.map()  # the funnel's neck


def test_the_maxima_of_a_regression(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 5))
    y = x @ rng.normal(size=5) + rng.normal(size=40)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("w", shape=5), pm.HalfNormal("sd"), observed=y)
    exact, (w, (squares,), *_) = pb.exact_posterior(model), np.linalg.lstsq(x, y)
    assert_allclose([*exact.ml()["w"], exact.ml()["sd"]], [*w, np.sqrt(squares / 40)], rtol=1e-7)

    def loss(p):
        return -stats.norm.logpdf(y, x @ p[:5], p[5]).sum() + p @ p / 2

    best = optimize.minimize(
        loss, [*w, 1], method="Powell", bounds=[(-9, 9)] * 5 + [(0.1, 9)], tol=1e-14
    ).x
    assert_allclose([*exact.map()["w"], exact.map()["sd"]], best, atol=1e-5)


def test_conditioning_on_indicators_and_on_their_sum():
    y = np.array([0, 0, 0, 2, 1, 0, 3, 0, 0, 0, 1, 0, 0, 0, 0, 0, 2, 0])
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=len(y))
        pm.Binomial("y", 3, z * pm.Beta("p", 1, 1), observed=y)
        pm.Deterministic("total", z.sum())
    exact, n = pb.exact_posterior(model, method="nested"), np.arange(5, 19)
    logs = (
        special.betaln(1 + n, 19 - n)
        + special.betaln(10, 3 * n - 8)
        + np.log(special.comb(13, n - 5))
    )
    assert_allclose(exact.marginal("total").sel(value=n), special.softmax(logs), atol=1e-7)
    assert exact.map(var_names="total")["total"] == n[logs.argmax()]
    assert_allclose(exact.given({"total": 15}).mean("psi"), 16 / 20, rtol=1e-6)
    assert_allclose(exact.given({"z": np.ones(18)}).mean("p"), 10 / 56, rtol=1e-6)
    assert_allclose(exact.probability({"z": np.ones(18)}), special.softmax(logs)[-1], rtol=1e-5)
    with pytest.raises(pb.ImpossibleDataError):
        exact.given({"z": np.zeros(18)})


def test_a_noisy_total_of_many_coins(seed):
    chances, totals = np.linspace(0.05, 0.6, 120), np.arange(121)
    with pm.Model() as model:
        coins = pm.Bernoulli("coins", chances)
        pm.Normal("y", pm.Deterministic("total", coins.sum()), 3, observed=55)
    exact = pb.exact_posterior(model)
    joint = stats.poisson_binom.pmf(totals, chances) * stats.norm.pdf(55, totals, 3)
    first = (
        chances[0]
        * stats.poisson_binom.pmf(totals - 1, chances[1:])
        @ stats.norm.pdf(55, totals, 3)
    )
    assert exact.error == 0
    assert_allclose(exact.log_evidence, np.log(joint.sum()))
    assert_allclose(exact.marginal("total"), joint / joint.sum(), atol=1e-14)
    assert_allclose(exact.mean("coins")[0], first / joint.sum())
    scores = [
        stats.bernoulli.logpmf(totals[1:] > 120 - k, chances).sum() + stats.norm.logpdf(55, k, 3)
        for k in totals
    ]
    assert_allclose(exact.map().log_score, max(scores))


def test_the_law_of_a_weighted_sum_along_a_chain(seed):
    rng = np.random.default_rng(seed)
    links, weights = rng.normal(size=(3, 3)), rng.integers(-3, 4, 9)
    with pm.Model() as model:
        z = pm.Categorical("z", np.ones(3) / 3, shape=9)
        pm.Potential("links", pt.as_tensor(links)[z[:-1], z[1:]].sum())
        pm.Deterministic("size", abs(weights @ z))
    states = np.array(list(itertools.product(range(3), repeat=9)))
    law = np.bincount(
        abs(states @ weights), special.softmax(links[states[:, :-1], states[:, 1:]].sum(axis=1))
    )
    found = pb.exact_posterior(model, method="elimination").marginal("size")
    assert_allclose(found.sel(value=np.arange(len(law))), law, atol=1e-14)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # PyMC's, of the gaps
def test_missing_counts_at_a_change_point():
    counts = pd.Series([4, 2, np.nan, 5, 3, 1, 0, np.nan, 1, 0] * 2)
    with pm.Model() as model:
        early = pm.DiscreteUniform("change", 0, 19) > np.arange(20)
        pm.Poisson(
            "y", pt.switch(early, pm.Exponential("a", 1), pm.Exponential("b", 1)), observed=counts
        )
    sides = [[counts[:t].dropna(), counts[t:].dropna()] for t in range(20)]
    logs = [
        sum(special.gammaln(x.sum() + 1) - (x.sum() + 1) * np.log(len(x) + 1) for x in both)
        for both in sides
    ]
    assert_allclose(pb.exact_posterior(model).marginal("change"), special.softmax(logs), atol=1e-6)


def on_a_grid_of_scales(y, covariance):
    """The log evidence of y ~ N(0, covariance(scale)), under a HalfNormal(1) scale."""
    u, step = np.linspace(-25, 3, 200, retstep=True)
    logs = [stats.multivariate_normal.logpdf(y, cov=covariance(np.exp(each))) for each in u]
    return special.logsumexp(logs + stats.halfnorm.logpdf(np.exp(u)) + u) + np.log(step)


def test_a_running_sum_stays_sparse(seed):
    y = np.random.default_rng(seed).normal(size=60).cumsum()
    with pm.Model() as model:
        steps = pm.Normal("trend") + pm.HalfNormal("drift") * pm.Normal("push", shape=60)
        pm.Normal("y", pm.Deterministic("level", steps.cumsum()), 1, observed=y)
    exact, t = pb.exact_posterior(model), np.arange(1, 61)
    evidence = on_a_grid_of_scales(
        y, lambda s: np.outer(t, t) + s**2 * np.minimum.outer(t, t) + np.eye(60)
    )
    assert_allclose(exact.log_evidence, evidence, atol=1e-3)
    assert exact.solution.collapsed.cost < 60 * 50
    pb.check_draws(
        exact.sample(random_seed=seed), exact, var_names=["level", "push"], alpha=1e-4
    ).raise_unless_agrees()


def test_effects_that_sum_to_zero(seed):
    group = np.arange(20) % 5
    y = np.random.default_rng(seed).normal(group)
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("a", pm.HalfNormal("tau"), shape=5)[group], 1, observed=y)
    exact = pb.exact_posterior(model)
    evidence = on_a_grid_of_scales(
        y, lambda s: s**2 * (np.equal.outer(group, group) - 0.2) + np.eye(20)
    )
    assert_allclose([exact.log_evidence, exact.mean("a").sum()], [evidence, 0], atol=1e-7)


def test_long_data_are_nested_too(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(70, 4)), rng.normal(size=70)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("w", shape=4), pm.HalfNormal("sd"), observed=y)
    written = pb.exact_posterior(model)
    monkeypatch.setattr(reader, "MANY_ROWS", 50)
    templated = pb.exact_posterior(model)
    assert templated.solution.density.by_rows
    assert_allclose(templated.summary(), written.summary(), atol=1e-7)


def test_a_narrow_peak_behind_a_switch_is_found():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.5) * pm.Cauchy("x", 0, 1000), 0.01, observed=0.05)
        pm.Normal("other", pm.Normal("a", 0, 1, shape=4), observed=np.zeros(4))
    odds = stats.cauchy.pdf(0.05, 0, 1000) / stats.norm.pdf(0.05, 0, 0.01)
    assert_allclose(
        pb.exact_posterior(model, method="nested").mean("on"), odds / (1 + odds), rtol=1e-5
    )


def test_a_wrong_collapse_is_caught(monkeypatch):
    honest = sparse_gaussian.GaussianPart.log_masses
    monkeypatch.setattr(
        sparse_gaussian.GaussianPart, "log_masses", lambda *args: honest(*args) + 1e-3
    )
    with pytest.raises(pb.VerificationError, match="differently from PyMC"):
        pb.exact_posterior(applied_cases.CASES["schools_centred"]()[0])


def test_the_audit_finds_what_a_blind_search_misses(monkeypatch):
    monkeypatch.setattr(search.PeakSearch, "_from_scan", lambda self: np.array([[0.0]]))
    monkeypatch.setattr(search.PeakSearch, "_from_components", lambda self: np.zeros((1, 0)))
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [0, 40], 1)
    assert_allclose(pb.exact_posterior(model).mean("x"), 20)


def test_flat_priors_that_the_data_leave_free_are_refused():
    with pm.Model() as model:
        pm.Normal(
            "y",
            pm.Flat("a", shape=4).sum() * np.arange(6),
            pm.HalfNormal("sd"),
            observed=np.arange(6),
        )
    with pytest.raises(pb.IntractableModelError, match="`a` is improper"):
        pb.exact_posterior(model)


def test_a_change_point_in_continuous_time(seed):
    """The density is level between whole years, so the evidence is a sum over them."""
    y = np.random.default_rng(seed).poisson(np.repeat([3, 1], [20, 25]))
    with pm.Model():
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson("y", pt.switch(np.arange(45) < pm.Uniform("k", 0, 44), early, late), observed=y)
        exact = pb.exact_posterior()
    n, a = np.arange(1, 45), 1 + y.cumsum()[:-1]
    b = 2 + y.sum() - a
    logs = special.gammaln([a, b]).sum(0) - a * np.log(n + 1) - b * np.log(46 - n)
    truth = special.logsumexp(logs) - special.gammaln(y + 1).sum() - np.log(44)
    assert exact.method == "nested" and abs(exact.log_evidence - truth) <= exact.error


def test_units_and_offsets_change_only_the_evidence():
    def solved(unit, offset):
        with pm.Model():
            start, ordered = offset + unit * np.array([0, 20]), pm.distributions.transforms.ordered
            pair = pm.Normal("pair", start, 20 * unit, transform=ordered, initval=start)
            pm.NormalMixture("z", [0.4, 0.6], pair, sigma=6 * unit, observed=offset + unit * SCORES)
            first = pb.exact_posterior()
        with pm.Model():
            tau = pm.HalfNormal("tau", 5 * unit)
            theta = pm.Normal("theta", pm.Normal("mu", offset, 5 * unit), tau, shape=8)
            pm.Normal("y", theta, unit * ERRORS, observed=offset + unit * SCORES)
            second = pb.exact_posterior()
        return np.array([first.log_evidence, second.log_evidence]) + 8 * np.log(unit)

    assert_allclose([solved(1e4, 0), solved(1e-3, 2459000.5)], [solved(1, 0)] * 2, atol=1e-4)


def test_a_quantile_that_rounds_to_a_bound_stays_on_it():
    with pm.Model():
        shares = pm.Beta("shares", pm.Uniform("a", 0.1, 2), pm.Uniform("b", 0.1, 2), shape=5)
        pm.Binomial("y", 200, shares, observed=[0, 1, 200, 0, 50])
        assert pb.exact_posterior().quantile("shares", [0.995, 0.9999]).max() == 1
