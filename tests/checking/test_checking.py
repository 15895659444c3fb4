"""The verdict must accept right draws, and reject each way of being wrong."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import ppl_bayes as pb
from ppl_bayes.base.autocorrelation import autocorrelation_times

STRICT = {"alpha": 1e-4}  # so that a test of right draws holds for nearly any seed


def as_draws(**arrays):
    dims = ("chain", "draw")
    variables = {
        name: ([*dims, *(f"{name}_dim_{i}" for i in range(x.ndim - 2))], x)
        for name, x in arrays.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def exact_of(build):
    with pm.Model():
        build()
        return pb.exact_posterior()


def repeated(values, chance, rng):
    fresh = np.where(rng.random(values.shape[:2]) > chance, np.arange(values.shape[1]), 0)
    return values[np.arange(len(values))[:, None], np.maximum.accumulate(fresh, axis=1)]


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture(scope="module")
def coins():
    return exact_of(lambda: pm.Bernoulli("c", 0.5, shape=3))


@pytest.fixture(scope="module")
def gaussian():
    return exact_of(lambda: pm.Normal("x", shape=2))


def test_right_draws_agree(coins, gaussian, rng):
    for draws, exact in (
        (as_draws(c=rng.integers(2, size=(4, 1000, 3))), coins),
        (as_draws(x=rng.normal(size=(4, 1000, 2))), gaussian),
    ):
        report = pb.check_draws(draws, exact, **STRICT)
        report.raise_unless_agrees()
        rows = report.table.dropna(subset="distance")
        assert (rows["distance"] < 5 * rows["noise_floor"]).all()
        assert (rows["r_hat"] < 1.01).all()


def test_false_alarms_are_as_rare_as_alpha_says(coins, rng):
    runs = [as_draws(c=rng.integers(2, size=(4, 250, 3))) for _ in range(60)]
    assert sum(pb.check_draws(x, coins, alpha=0.05).verdict == "disagrees" for x in runs) <= 10


def test_a_shifted_probability_disagrees_and_leads_the_report(rng):
    exact = exact_of(lambda: pm.Bernoulli("c", 0.5, shape=200))
    chances = np.where(np.arange(200) == 77, 0.58, 0.5)
    report = pb.check_draws(as_draws(c=(rng.random((4, 1000, 200)) < chances).astype(int)), exact)
    assert report.verdict == "disagrees"
    assert report.table.index[0] == "c[77]"
    assert "P(c[77] = 1)" in report.reasons[0]
    with pytest.raises(AssertionError, match="disagrees"):
        report.raise_unless_agrees()


@pytest.mark.parametrize("third", [lambda a, b: a, lambda a, b: a ^ b], ids=["lockstep", "parity"])
def test_right_marginals_with_a_wrong_joint_disagree(coins, third, rng):
    a, b = rng.integers(2, size=(2, 4, 1000))
    report = pb.check_draws(as_draws(c=np.stack([a, b, third(a, b)], axis=-1)), coins, **STRICT)
    assert report.verdict == "disagrees"
    assert report.table.loc["c[2]", "verdict"] == "agrees"


@pytest.mark.parametrize(
    "distort",
    [lambda x: x * 0.7**0.5, lambda x: x + 0.12, lambda x: x @ [[1, 0.3], [0, 0.91**0.5]], np.abs],
    ids=["variance", "mean", "correlation", "missed half"],
)
def test_wrong_continuous_draws_disagree(gaussian, distort, rng):
    assert (
        pb.check_draws(as_draws(x=distort(rng.normal(size=(4, 1000, 2)))), gaussian).verdict
        == "disagrees"
    )


@pytest.mark.parametrize("value", [1, 2, -1, 0.5, np.nan])
def test_one_impossible_draw_disagrees(value, rng):
    exact = exact_of(lambda: pm.Bernoulli("y", 0.5 * (1 - pm.Bernoulli("z", 0.5)), observed=1))
    draws = np.zeros((4, 1000))
    draws[2, 5] = value
    report = pb.check_draws(as_draws(z=draws), exact)
    assert report.verdict == "disagrees"
    assert report.reasons[0].startswith("1 of 4,000 draws have probability zero")


def test_many_rare_states_never_visited_disagree(rng):
    exact = exact_of(lambda: pm.DiscreteUniform("k", 0, 999))
    report = pb.check_draws(as_draws(k=2 * rng.integers(500, size=(4, 1000))), exact)
    assert report.verdict == "disagrees"
    assert report.table.loc["k", "unvisited"] >= 0.5


def test_certain_and_very_rare_states_may_stay_constant(rng):
    exact = exact_of(lambda: pm.Bernoulli("z", [1, 1e-4]))
    draws = as_draws(z=np.broadcast_to([1, 0], (4, 1000, 2)))
    assert pb.check_draws(draws, exact).verdict == "agrees"


@pytest.mark.parametrize("chances", [[0.5], [0.97], [0.02] * 30])
def test_frozen_chains_never_agree(chances, rng):
    exact = exact_of(lambda: pm.Bernoulli("z", chances))
    draws = (rng.random((4, 1000, len(chances))) < chances).astype(int)
    draws[3] = np.round(chances)
    assert pb.check_draws(as_draws(z=draws), exact).verdict != "agrees"
    draws[:] = draws[3]
    assert pb.check_draws(as_draws(z=draws), exact).verdict != "agrees"


def test_sticky_draws_are_inconclusive_until_there_are_enough(coins, rng):
    def check(draws):
        values = repeated(rng.integers(2, size=(4, draws, 3)), 0.9, rng)
        return pb.check_draws(as_draws(c=values), coins, **STRICT)

    report = check(1000)
    assert report.verdict == "inconclusive"
    assert f"{report.draws_needed:,} draws" in report.reasons[0]
    assert check(2 * report.draws_needed).verdict == "agrees"


@given(st.floats(0.3, 0.9), st.integers(0, 100))
def test_autocorrelation_time_of_an_autoregression(rho, seed):
    series = signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=(1, 4, 20_000)))
    assert autocorrelation_times(series)[0] == pytest.approx((1 + rho) / (1 - rho), rel=0.2)


def test_draws_are_matched_by_label_and_deterministics_can_be_checked(seed):
    with pm.Model(coords={"town": ["a", "b"]}) as model:
        on = pm.Bernoulli("on", [0.1, 0.8], dims="town")
        pm.Deterministic("effect", on * pm.Normal("size"), dims="town")
    draws = pb.exact_posterior(model).sample(random_seed=seed).posterior.to_dataset()
    shuffled = draws.isel(town=[1, 0]).transpose("town", ...)
    assert pb.check_draws(shuffled, model, **STRICT).verdict == "agrees"
    assert pb.check_draws(draws, model, var_names="effect", **STRICT).verdict == "agrees"
    assert (
        pb.check_draws(draws.assign(effect=draws.effect * 2), model, var_names="effect").verdict
        == "disagrees"
    )


def test_draws_that_do_not_fit_are_named(coins):
    with pytest.raises(ValueError, match="no variable `c`"):
        pb.check_draws(as_draws(d=np.zeros((2, 9, 3))), coins)
    with pytest.raises(ValueError, match=r"`c` has shape \(3,\) in the model, but \(2,\)"):
        pb.check_draws(as_draws(c=np.zeros((2, 9, 2))), coins)


def test_the_plot_and_the_notebook_view_keep_names_as_text(seed):
    with pm.Model(coords={"k_states": ["$a$", "<b>", "c/d"]}) as model:
        pm.Normal("x", pm.Categorical("k", [0.2, 0.3, 0.5]))
    exact = pb.exact_posterior(model)
    report = pb.check_draws(exact.sample(random_seed=seed), exact)
    axes = report.plot().get_target("k", {})
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["$a$", "<b>", "c/d"]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [0.2, 0.3, 0.5])
    np.testing.assert_allclose(
        [bar.get_height() for bar in axes.patches], [0.2, 0.3, 0.5], atol=0.04
    )
    assert "= <b>" not in report._repr_html_()
    plt.close("all")


def test_draws_that_round_onto_a_bound_agree(rng):
    exact = exact_of(
        lambda: pm.Binomial("y", 10, pm.Beta("p", 0.1, 0.1, shape=2), observed=[10, 10])
    )
    draws = rng.beta(10.1, 0.1, (4, 1000, 2))
    assert (draws == 1).any()
    assert pb.check_draws(as_draws(p=draws), exact, **STRICT).verdict == "agrees"


def test_only_exact_values_are_shown_as_exact(seed):
    with pm.Model() as model:
        pm.Bernoulli("coins", 0.3, shape=2)
    report = pb.check_draws(pb.exact_posterior(model).sample(random_seed=seed), model)
    estimated = report.table["exact_se"] > 0
    assert estimated.tolist() == report.table.index.str.startswith("joint").tolist()
    assert str(report).count("~0.") + str(report).count("~1") == estimated.sum() == 3
    pair = report.table.loc["joint: dependence"]
    assert abs(pair["exact"] - (0.3**2 + 0.7**2)) < 4 * pair["exact_se"] < 0.011


@pytest.mark.parametrize("shape", [0.001, 0.01])
def test_right_draws_that_underflow_to_zero_are_possible(shape):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", shape, shape), observed=[0, 0, 0])
    rates = np.random.default_rng(0).gamma(shape, 1 / (3 + shape), (4, 2000))
    assert (rates == 0).any()
    draws = xr.DataTree.from_dict({"posterior": xr.Dataset({"rate": (("chain", "draw"), rates)})})
    assert pb.check_draws(draws, model).verdict == "agrees"
    draws["posterior"]["rate"][0, 0] = -1e-9
    assert "probability zero" in pb.check_draws(draws, model).reasons[0]
