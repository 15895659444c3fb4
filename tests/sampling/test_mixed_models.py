"""Models with discrete and continuous variables: no sampler may be wrong without a warning."""

import time
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
from cases import applied_cases, random_mixed
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.sampling.collapsed import sampler
from ppl_bayes.sampling.tempering import peaks

QUIET = {"progressbar": False, "n_jobs": 1}


def assert_means_are_the_recorded_ones(draws, truth, least_ess):
    """Those owe nothing to the collapse that the sampler shares with the exact posterior."""
    for variable, known in truth.items():
        if isinstance(known, dict) and "sd" in known:
            ess = az.ess(draws, var_names=variable)[variable].values
            gaps = np.abs(draws.posterior[variable].mean(("chain", "draw")) - known["mean"])
            assert ess.min() >= least_ess and (gaps <= 5 * known["sd"] / np.sqrt(ess)).all()


def test_random_models(seed):
    outcomes, numbers = (
        {"auto": [], "collapsed": [], "tempered": []},
        trials(len(random_mixed.KINDS), 300),
    )
    for number in numbers:
        build, runs = random_mixed.KINDS[number % len(random_mixed.KINDS)], {}
        with pm.Model() as model:
            build(np.random.default_rng([seed, number]))
        exact = pb.exact_posterior(model, n_jobs=1)
        for method, found in outcomes.items():
            if method not in runs:  # what "auto" chose need not be run again
                with warnings.catch_warnings(record=True, action="always") as caught:
                    start = time.process_time()
                    draws = pb.sample(
                        model, method=method, draws=500, random_seed=seed + number, **QUIET
                    )
                report = pb.check_draws(draws, exact, alpha=1e-5, tolerance=0.04)
                runs[method] = runs[draws.attrs["sampling_method"]] = report.verdict, bool(caught)
                if runs[method] != ("agrees", False) or time.process_time() - start > 20:
                    print(
                        build.__name__,
                        number,
                        method,
                        runs[method],
                        round(time.process_time() - start),
                        report.reasons[0],
                        flush=True,
                    )
            found.append(runs[method])
    print({method: {x: found.count(x) for x in set(found)} for method, found in outcomes.items()})
    assert all(("disagrees", False) not in found for found in outcomes.values())
    assert np.mean([verdict == "agrees" for verdict, _ in outcomes["auto"]]) >= 0.98


@pytest.mark.parametrize(
    "name",
    list(applied_cases.CASES)
    if len(trials(0, 1))
    else ["schools_centred", "repeated_counts", "two_normals", "raters"],
)
def test_applied_cases(name, seed):
    model, truth = applied_cases.CASES[name]()
    draws = pb.sample(model, random_seed=seed, **QUIET)
    assert set(draws.posterior) == {x.name for x in model.free_RVs + model.deterministics}
    assert_means_are_the_recorded_ones(draws, truth, least_ess=625)
    if draws.attrs["sampling_method"] == "collapsed":
        assert "summed or integrated out" in draws.attrs["sampling_reason"]
        assert_allclose(
            draws["sample_stats"].attrs["log_evidence"], truth["log_evidence"], atol=0.05
        )
    else:
        assert not model.discrete_value_vars and "schools" not in name


def wide_effects(size):
    """The model, and the probability that the effects are real."""
    y = np.random.default_rng(2).normal(np.resize([0.9, -0.8, 0.7, 0.6], size), 1, (25, size))
    with pm.Model() as model:
        real = pm.Bernoulli("real", 0.5)
        pm.Normal("y", real * pm.Normal("effect", 0, 20, shape=size), 1, observed=y)
    log_odds = (
        stats.multivariate_normal.logpdf(y.T, cov=np.eye(25) + 400).sum()
        - stats.norm.logpdf(y).sum()
    )
    return model, special.expit(log_odds)


@pytest.mark.parametrize("method", ["auto", "collapsed", "tempered"])
def test_a_narrow_mode_behind_an_indicator_is_found(method, seed):
    model, chance = wide_effects(4)
    draws = pb.sample(model, method=method, random_seed=seed, **QUIET)
    assert chance > 0.99 and draws.posterior["real"].mean() == pytest.approx(chance, abs=0.01)


def test_tempering_warns_where_it_cannot_search(monkeypatch, seed):
    monkeypatch.setattr(peaks, "_MAX_DIMENSIONS", 3)
    with pytest.warns(UserWarning, match="`real` seldom or never change"):
        pb.sample(wide_effects(6)[0], method="tempered", draws=200, random_seed=seed, **QUIET)


@pytest.mark.parametrize(("name", "most_fitted"), [("site_occupancy", 0), ("schools_centred", 64)])
def test_nuts_takes_over_from_a_mixture_that_does_not_fit(name, most_fitted, monkeypatch, seed):
    monkeypatch.setattr(sampler, "MAX_FITTED", most_fitted)
    monkeypatch.setattr(sampler, "independence_chains", lambda *_: None)
    model, truth = applied_cases.CASES[name]()
    with warnings.catch_warnings(action="ignore"):  # a rare divergence
        draws = pb.sample(
            model, method="collapsed", draws=400, tune=200, chains=2, random_seed=seed, **QUIET
        )
    assert "tree_depth" in draws["sample_stats"]
    assert_means_are_the_recorded_ones(draws, truth, least_ess=60)


def test_collapsed_draws_follow_the_seed_and_have_the_usual_groups():
    model = applied_cases.CASES["pump_failures"]()[0]
    first, second = (
        pb.sample(model, method="collapsed", random_seed=5, n_jobs=n, draws=7, tune=0, chains=3)
        for n in (1, 2)
    )
    assert first.posterior.equals(second.posterior) and dict(first.posterior.sizes)["draw"] == 7
    assert {"posterior", "sample_stats", "observed_data", "log_likelihood"} <= set(first.children)
