"""Estimates with a standard error, against answers that need no sampling."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from cases import applied_cases, random_spaces
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.integrate.peaks import search

TRUTHS = {name: load()[1] for name, load in applied_cases.CASES.items()}


@pytest.mark.parametrize("name", [name for name, truth in TRUTHS.items() if truth["outer"] > 3])
def test_applied_cases(name, seed):
    model, truth = applied_cases.CASES[name]()
    found = pb.reference_posterior(model, random_seed=seed)
    assert (found.method, found.error_kind) == ("importance", "standard error")
    assert abs(found.log_evidence - truth["log_evidence"]) < 0.02 and found.error < 0.01
    for variable, known in truth.items():
        if isinstance(known, dict):
            sd = found.sd(variable).values if "sd" in known else 0.5  # the most for an indicator
            assert (np.abs(found.mean(variable) - known["mean"]) <= 0.02 * sd).all()
            assert_allclose(sd, known.get("sd", sd), rtol=0.03)


def test_standard_errors_cover_the_truth(seed):
    scores, refused, numbers = [], [], trials(len(random_spaces.KINDS), 200)
    for number in numbers:
        build = random_spaces.KINDS[number % len(random_spaces.KINDS)]
        with pm.Model(), np.errstate(all="ignore"):
            evidence, means, sds = build(np.random.default_rng([seed, number]))
            try:
                found = pb.reference_posterior(random_seed=seed + number, n_jobs=1)
            except pb.IntractableModelError as refusal:
                refused.append(f"{build.__name__} {number}: {refusal}")
                continue
        gaps = found.log_evidence - evidence, (found.mean("x").values[0] - means[0]) / sds[0]
        scores.append(np.abs(gaps) / (found.error + 1e-4))  # the grids are no better than that
        assert scores[-1].max() < 6, (build.__name__, number, gaps, found.error)
    covered = (np.array(scores) < 2).mean(axis=0)
    print(f"Within two SEs: {covered}; the worst is {np.max(scores):.1f}", *refused, sep="\n")
    assert (
        covered.min() >= (0.9 if len(numbers) > 100 else 0.5)
        and len(refused) <= 0.05 * len(numbers) + 1
    )


@pytest.fixture(scope="module")
def skewed():
    """Five log rates, sheared so that they are linked. Each rate's posterior is Gamma(1 + y, 2)."""
    counts = np.array([0, 1, 3, 8, 2])
    with pm.Model() as model:
        logs = pt.cumsum(pm.Flat("steps", shape=5))
        rate = pm.Deterministic("rate", pt.exp(logs))
        pm.Potential("prior", (logs - rate).sum())
        pm.Poisson("y", rate, observed=counts)
        pm.Deterministic("higher", rate[2] > rate[4])
        pm.Deterministic("wait", 1 / rate[0])
        pm.Bernoulli("hit", 1 - pt.exp(-rate[1]))
    return model, pb.reference_posterior(model, random_seed=0), stats.gamma(1 + counts, scale=0.5)


def test_an_estimate_answers_every_question(skewed, seed):
    _, found, law = skewed
    assert (
        found.log_evidence is None
        and "estimate" in found.explain()
        and "exact" not in found.explain()
    )
    table = found.summary(var_names="rate")
    assert_allclose(table[["mean", "sd"]].T, [law.mean(), law.std()], rtol=0.04)
    assert_allclose(law.cdf(table["eti89_ub"]), 0.945, atol=0.008)
    assert_allclose(found.probability({"higher": 1}), stats.beta(4, 3).sf(0.5), atol=0.012)
    assert_allclose(found.marginal("hit")[0], (2 / 3) ** 2, atol=0.01)
    assert_allclose(found.given({"hit": 0}).mean("rate")[1], 2 / 3, rtol=0.03)
    assert_allclose(np.exp(found.map(var_names="steps")["steps"].cumsum()), law.mean(), rtol=1e-4)
    with pytest.raises(ValueError, match="does not exist"):
        found.sd("wait")
    draws = found.sample(random_seed=seed)
    assert draws.attrs["sampling_method"] == "importance"
    assert (
        stats.kstest(law.cdf(draws.posterior["rate"].values)[..., 3].ravel(), "uniform").pvalue
        > 1e-5
    )


def test_the_verdict_counts_an_estimates_noise_and_says_so(skewed, seed):
    _, found, law = skewed
    rng = np.random.default_rng(seed)

    def check(stretch):
        rates = stretch * law.rvs((4, 10_000, 5), rng)
        steps, hit = (
            np.diff(np.log(rates), prepend=0),
            1 * (rng.random((4, 10_000)) > np.exp(-rates[..., 1])),
        )
        draws = xr.Dataset(
            {"steps": (("chain", "draw", "steps_dim_0"), steps), "hit": (("chain", "draw"), hit)}
        )
        return pb.check_draws(draws, found, alpha=1e-4)

    right, wrong = check(1), check(1.15)
    assert (right.verdict, wrong.verdict, right.method) == ("agrees", "disagrees", "importance")
    assert (right.table["exact_se"] > 0).all() and "importance sampling" in right.reasons[-1]
    assert "in the reference posterior" in wrong.reasons[0]


def test_the_result_follows_the_seed_and_not_the_workers(skewed):
    first, second = (pb.reference_posterior(skewed[0], random_seed=3, n_jobs=n) for n in (1, 2))
    assert first.mean("rate").equals(second.mean("rate"))


@pytest.mark.deep
def test_a_summary_of_group_effects_does_not_follow_the_workers():
    model = applied_cases.CASES["germination"]()[0]
    first, second = (pb.reference_posterior(model, random_seed=3, n_jobs=n) for n in (1, 2))
    assert first.summary().equals(second.summary())


def test_censored_survival_times(seed):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(8, 3)), np.minimum(rng.weibull(1.5, 8), 1.2)
    with pm.Model():
        law = pm.Weibull.dist(
            pm.LogNormal("k", 0, 0.3), pt.exp(x @ pm.Normal("b", 0, 0.3, shape=3))
        )
        pm.Censored("t", law, None, 1.2, observed=t)
        found = pb.reference_posterior(random_seed=seed)
    shape, b = rng.lognormal(0, 0.3, (10**6, 1)), rng.normal(0, 0.3, (10**6, 3))
    hazards = (t / np.exp(b @ x.T)) ** shape
    logs = ((t < 1.2) * np.log(shape * hazards / t) - hazards).sum(axis=1)
    assert_allclose(found.log_evidence, special.logsumexp(logs) - np.log(10**6), atol=0.03)


def test_it_is_exact_where_that_is_possible():
    with pm.Model():
        pm.Binomial("heads", 10, pm.Uniform("p"), observed=9)
        found = pb.reference_posterior()
    assert (found.method, found.error, found.log_evidence) == (
        "closed_form",
        0,
        pytest.approx(-np.log(11)),
    )


@pytest.mark.parametrize("size", [2, 4])
def test_draws_correct_a_reference_that_missed_a_needle(size, seed):
    """Nothing leads a search to a spike this narrow, when its place is hidden in a black box."""
    place, width = np.array([1.3, -2.1, 0.4, 1.7])[:size], 1e-4
    with pm.Model() as model:
        x = pm.Normal("x", shape=size)
        spike = pt.exp(-(((x - place) / width) ** 2).sum() / 2) / (2 * np.pi * width**2) ** (
            size / 2
        )
        pm.Potential("needle", pt.log1p(pt.minimum(spike / stats.norm.pdf(place).prod(), 1e300)))
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(4, 1000, size))
    values = np.where(rng.random((4, 1000, 1)) < 0.5, values, place + width * values)
    draws = xr.Dataset({"x": (("chain", "draw", "x_dim_0"), values)})
    assert pb.check_draws(draws, model, alpha=1e-4).verdict == "agrees"
    assert_allclose(
        pb.reference_posterior(model, draws=draws, random_seed=seed).log_evidence,
        np.log(2),
        atol=0.03,
    )


def test_the_audit_finds_what_a_blind_search_misses(monkeypatch, seed):
    monkeypatch.setattr(search.PeakSearch, "_from_scan", lambda self: np.ones((4, 1)))
    monkeypatch.setattr(search, "relabellings", lambda *_: [])
    with pm.Model():
        x = pm.Normal("x", 0, 2, shape=4)
        pm.Potential("two", pt.logaddexp(*(-(((x - c) / 0.3) ** 2).sum() / 2 for c in (1, -1))))
        found = pb.reference_posterior(random_seed=seed)
    one = 4 * (stats.norm.logpdf(1, 0, np.hypot(2, 0.3)) + np.log(0.3 * np.sqrt(2 * np.pi)))
    assert_allclose(found.log_evidence, special.logsumexp([one, one]), atol=0.03)


@pytest.mark.parametrize(
    ("prior", "size", "cause"),
    [(pm.Logistic, 40, "40 linked continuous dimensions"), (pm.Flat, 5, "cannot be trusted")],
)
def test_refusals(prior, size, cause, seed):
    with pm.Model(), pytest.raises(pb.IntractableModelError, match=cause):
        pm.Bernoulli("y", logit_p=prior("x", shape=size).sum(), observed=1)
        pb.reference_posterior(random_seed=seed)


def test_a_low_plateau_under_a_wide_prior_leaves_the_moments(seed):
    y = np.repeat([-1e-3, 1e-3], 20) + 1e-6 * np.tile(np.linspace(-1.6, 1.6, 20), 2)
    with pm.Model():
        centres, scales = (
            pm.Normal("centres", 0, 100, shape=2),
            pm.LogNormal("scales", np.log(1e-6), 2, shape=2),
        )
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), centres, scales, observed=y)
        found = pb.reference_posterior(random_seed=seed)
    assert_allclose(found.mean("w"), 0.5, atol=0.01)
    assert_allclose(found.sd("centres"), 1e-3, rtol=0.02)
