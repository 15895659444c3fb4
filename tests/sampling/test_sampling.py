from contextlib import contextmanager

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.random_models import random_model
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppl_bayes as pb
from ppl_bayes.sampling import choice
from ppl_bayes.sampling.tempering import sampler

QUIET = {"progressbar": False, "n_jobs": 1}


def assert_right(model, seed, **options):
    draws = pb.sample(model, random_seed=seed, **QUIET, **options)
    report = pb.check_draws(draws, model, alpha=1e-4)
    report.raise_unless_agrees()
    assert report.sampled_log_evidence == pytest.approx(report.log_evidence, abs=0.35)
    return draws


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_random_models(seed):
    assert_right(random_model(seed)[0], seed)


def parity():
    bits = pm.Bernoulli("bits", np.linspace(0.2, 0.6, 8))
    pm.Bernoulli("odd", bits.sum() % 2, observed=1)


def all_alike():
    bits = pm.Bernoulli("bits", 0.52, shape=18)
    pm.Potential("alike", pt.switch(pt.neq(bits[1:], bits[:-1]), -1e9, 0))


def far_count():
    pm.Binomial("seen", pm.Poisson("n", 5), 0.5, observed=30)


def mirrored_modes():
    pm.Normal("y", pm.Normal("x", 0.5, 2) ** 2, 0.1, observed=9.0)


def split_support():
    pm.Potential("gap", pt.switch(abs(pm.Normal("x", 0.5)) > 1.5, 0, -np.inf))


def special_functions():
    pm.Censored(
        "y",
        pm.Gamma.dist(2, 1 + pm.Bernoulli("z", 0.5) * pm.Beta("b", 2, 2)),
        upper=1,
        observed=1.0,
    )


@pytest.mark.parametrize(
    "build", [parity, all_alike, far_count, mirrored_modes, split_support, special_functions]
)
def test_auto_tempers_what_defeats_local_moves(build, seed):
    with pm.Model() as model:
        build()
    assert assert_right(model, seed).attrs["sampling_method"] == "tempered"


def test_a_multinomial_keeps_its_total(seed):
    with pm.Model() as model:
        pm.Binomial("seen", pm.Multinomial("count", 12, [0.2, 0.3, 0.5]), 0.5, observed=[4, 0, 1])
    assert_right(model, seed)


def test_auto_uses_nuts_on_one_mode_and_never_nutpie(seed, monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 50), pm.HalfNormal("sd", 5), observed=[9, 11, 14, 8.0])
    calls, stock = [], pm.sample
    monkeypatch.setattr(pm, "sample", lambda **options: calls.append(options) or stock(**options))
    draws = pb.sample(model, draws=2000, random_seed=seed, **QUIET)
    assert draws.attrs["sampling_method"] == "nuts"
    assert calls[0]["nuts_sampler"] == "pymc"
    assert len({start["mean"].item() for start in calls[0]["initvals"]}) == 4
    pb.check_draws(draws, model, alpha=1e-4).raise_unless_agrees()
    mean, sd = (draws.posterior[name].values[..., None] for name in ("mean", "sd"))
    expected = stats.norm.logpdf([9, 11, 14, 8], mean, sd)
    np.testing.assert_allclose(draws.log_likelihood["y"], expected)


def test_a_vague_prior_that_overflows_does_not_cut_the_ladder(seed):
    with pm.Model() as model:
        rate, change = pm.Gamma("rate", 0.001, 0.001, shape=2), pm.DiscreteUniform("change", 0, 6)
        pm.Poisson("y", rate[1 * (np.arange(6) >= change)], observed=[0, 0, 1, 5, 4, 6])
    assert len(assert_right(model, seed)["sample_stats"].attrs["ladder"]) < 30


def test_a_prior_whose_draws_overflow(seed):
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 0.001, 0.001)
        pm.Normal("y", 0, variance**0.5, observed=[4, 0, -3, 1, 2, -2])
    draws = pb.sample(model, method="tempered", random_seed=seed, **QUIET).posterior["variance"]
    assert stats.kstest(draws[:, ::4].values.ravel(), stats.invgamma(3, scale=17).cdf).pvalue > 1e-5


def test_no_draw_is_rounded_onto_the_end_of_its_range(seed):
    with pm.Model() as model:
        rate, share = pm.Gamma("rate", 0.001, 0.001), pm.Beta("share", 0.01, 0.01)
        pm.Poisson("y", pt.switch(pm.Bernoulli("used", 0.5), rate + share, 1.0), observed=[1, 0, 2])
    posterior = pb.sample(model, random_seed=seed, **QUIET).posterior
    assert 0 < posterior["rate"].min() < 1e-290
    assert 1 - 1e-15 < posterior["share"].max() < 1


def test_a_funnel_is_one_mode(seed, monkeypatch):
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mean", 0, 5), pm.HalfCauchy("spread", 5), shape=8)
        pm.Normal("y", effect, 12, observed=[28, 8, -3, 7, -1, 1, 18, 12])
    monkeypatch.setattr(choice, "_nuts", lambda *_: "NUTS was chosen")
    assert pb.sample(model, random_seed=seed, **QUIET) == "NUTS was chosen"


@pytest.fixture
def mixed():
    with pm.Model(coords={"row": list("abcdef")}) as model:
        x = pm.Data("x", np.linspace(-1, 1, 6), dims="row")
        line = pm.Deterministic("line", pm.Bernoulli("on", 0.5) * pm.Normal("w") * x, dims="row")
        pm.Normal("y", line, 3, observed=[-1, 0, 0.5, 0, 1, 0.4], dims="row")
    return model


def test_the_result_works_with_arviz_and_pymc(mixed, seed):
    draws = pb.sample(mixed, random_seed=seed, **QUIET)
    assert draws.posterior["line"].dims == ("chain", "draw", "row")
    assert "line[b]" in az.summary(draws).index
    assert draws.constant_data["x"].sel(row="f") == 1
    expected = stats.norm.logpdf(draws.observed_data["y"], draws.posterior["line"], 3)
    np.testing.assert_allclose(draws.log_likelihood["y"], expected)
    assert az.loo(draws).elpd == pytest.approx(expected.mean(axis=(0, 1)).sum(), abs=0.3)
    new = pm.sample_posterior_predictive(draws, mixed, random_seed=seed, progressbar=False)
    assert new.posterior_predictive["y"].std() == pytest.approx(3, abs=0.15)


def test_a_seed_gives_the_same_draws_on_any_number_of_workers(mixed):
    one, two = (
        pb.sample(mixed, draws=200, random_seed=3, n_jobs=n, progressbar=False) for n in (1, 2)
    )
    assert one.posterior.equals(two.posterior)


def test_impossible_data_raise_and_initvals_can_find_a_needle(monkeypatch):
    monkeypatch.setattr(sampler, "_SEARCH_WORK", 1e6)
    with pm.Model() as model:
        code = pm.DiscreteUniform("code", 0, 10**9, shape=2)
        pm.Potential("lock", pt.switch(pt.eq(code[0] * 3 + code[1], 7), 0, -np.inf))
    with pytest.raises(pb.ImpossibleDataError, match="`lock` ruled out"):
        pb.sample(model, tune=100, random_seed=1, **QUIET)
    monkeypatch.setattr(sampler, "_WORK_PER_DRAW", 1e4)
    with pytest.warns(UserWarning, match="only 0 round trip"):
        draws = pb.sample(
            model, draws=40, tune=100, initvals={"code": [2, 1]}, random_seed=1, **QUIET
        )
    assert (draws.posterior["code"].values @ [3, 1] == 7).all()
    with pytest.raises(ValueError, match="outside the support"):
        pb.sample(model, initvals={"code": [-1, 10]}, **QUIET)


def test_chains_that_disagree_are_warned_of(monkeypatch):
    monkeypatch.setattr(sampler, "_WORK_PER_DRAW", 1e4)
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 10**12)
        pm.Potential("either", pt.switch(pt.eq(k % 10**11, 12345), 0, -np.inf))
    starts = [{"k": 12345 + n * 10**11} for n in range(4)]
    with (
        pytest.warns(UserWarning, match="round trip"),
        pytest.warns(UserWarning, match="disagree about k"),
    ):
        pb.sample(model, draws=100, tune=50, initvals=starts, random_seed=1, **QUIET)


def test_ctrl_c_returns_the_draws_so_far(mixed, monkeypatch):
    @contextmanager
    def interrupting(stage, *_, **__):
        def advance(amount):
            if stage == "Sampling":
                raise KeyboardInterrupt

        yield advance

    monkeypatch.setattr(sampler, "progress", interrupting)
    with pytest.warns(UserWarning, match="interrupted"):
        draws = pb.sample(mixed, draws=100_000, random_seed=1, **QUIET)
    assert 0 < draws.posterior.sizes["draw"] < 100_000
    assert draws.posterior["w"].std() == pytest.approx(1, abs=0.35)


def test_bad_arguments_are_named(mixed):
    with pytest.raises(ValueError, match="NUTS cannot sample the discrete `on`"):
        pb.sample(mixed, method="nuts")
    with pytest.raises(ValueError, match="`draws` must be a whole number"):
        pb.sample(mixed, draws=0)
    with pytest.raises(ValueError, match="above the limit"):
        pb.sample(mixed, draws=10**9)


@pytest.mark.parametrize("attempt", range(6))
def test_both_sides_of_a_conflict_are_named(attempt, seed, monkeypatch):
    monkeypatch.setattr(sampler, "_SEARCH_WORK", 1e6)
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.5)
        pm.Bernoulli("lit", 1.0 * on, observed=1)
        pm.Bernoulli("dark", 1.0 - on, observed=1)
    with pytest.raises(pb.ImpossibleDataError, match="`lit`.*`dark` ruled out"):
        pb.sample(model, chains=1, tune=100, random_seed=seed + attempt, **QUIET)
