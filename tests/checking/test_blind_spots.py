"""Faults that leave every marginal share right, and right draws that only look wrong."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from cases.sweeps import trials
from scipy import stats

import ppl_bayes as pb
from ppl_bayes.integrate.peaks.search import PeakSearch
from ppl_bayes.integrate.quadrature import Integral


def check(model, var_names=None, **draws):
    dataset = xr.Dataset(
        {k: (("chain", "draw", f"{k}_dim_0")[: x.ndim], x) for k, x in draws.items()}
    )
    return pb.check_draws(dataset, model, var_names=var_names, alpha=1e-4)


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("far", [12, 1e6])
def test_one_draw_far_out(far, rng):
    with pm.Model() as model:
        pm.Normal("x", shape=5)
    x = rng.normal(size=(4, 1000, 5))
    x[2, 7, 3] = far
    assert check(model, x=x).reasons[0].startswith(f"A draw has x[3] = {far:.4g}")


def test_far_draws_from_a_heavy_tail_are_no_fault(rng):
    with pm.Model() as model:
        pm.StudentT("x", nu=0.5, mu=0, sigma=1)
    assert check(model, x=rng.standard_t(0.5, (4, 1000))).verdict == "agrees"


def test_one_draw_out_of_order(rng):
    with pm.Model() as model:
        pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    x = np.sort(rng.normal(size=(4, 1000, 2)))
    assert check(model, x=x).verdict == "agrees"
    x[0, 0] = x[0, 0, ::-1]
    assert "1 of 4,000 draws have probability zero: `x`" in check(model, x=x).reasons[0]


@pytest.mark.parametrize("folds", [2, 4, 6])
def test_a_function_of_another_variable(folds, rng):
    with pm.Model() as model:
        pm.Uniform("x", shape=3)
    u, v = rng.random((2, 4, 1000))
    assert "chequered" in " ".join(check(model, x=np.stack([u, v, folds * u % 1], -1)).reasons)


def test_a_deterministic_must_follow_from_its_parents(rng):
    with pm.Model() as model:
        pm.Deterministic("square", pm.Normal("x") ** 2)
    x = rng.normal(size=(4, 1000))
    assert check(model, ["x", "square"], x=x, square=x**2).verdict == "agrees"
    assert "`square` is not what" in check(model, "square", x=x, square=x[::-1] ** 2).reasons[0]


def test_single_precision_is_no_fault(rng):
    with pm.Model() as model:
        pm.Deterministic("total", pm.ZeroSumNormal("effect", 100, shape=3)[:2].sum())
        pm.Dirichlet("share", [0.05, 0.1, 2])
        pm.Beta("chance", 0.05, 0.05)
    exact = pb.exact_posterior(model)
    draws = exact.sample(random_seed=rng).posterior.to_dataset().astype("float32")
    pb.check_draws(draws, exact, var_names=list(draws), alpha=1e-4).raise_unless_agrees()


def test_many_variables_do_not_look_slow_by_chance(rng):
    with pm.Model():
        pm.Bernoulli("x", 0.5, shape=1000)
        exact = pb.exact_posterior()
    x = 1 * (rng.random((4, 1000, 1000)) < 0.5)
    # Among a thousand, one series with its chains this far apart is nothing unusual.
    x[..., 0] = rng.permuted(np.arange(1000) < np.array([[449], [551], [500], [500]]), axis=1)
    assert check(exact, x=x).verdict == "agrees"


def draws_of(**arrays):
    data = {name: (("chain", "draw"), values) for name, values in arrays.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(data)})


@pytest.mark.parametrize("below", [0.1, 0.495, 0.85])
def test_a_missed_mode_of_one_percent_is_caught_and_sticky_chains_are_not_blamed(below, seed):
    rng, shares = np.random.default_rng(seed), np.array([below, 0.01, 0.99 - below])
    with pm.Model():
        pm.NormalMixture("x", shares, [-12, 0, 12], 1)
        exact = pb.exact_posterior()

    def verdict(shares, repeats=1):
        x = rng.normal(rng.choice([-12, 0, 12], (4, 1000 // repeats), p=shares / shares.sum()))
        return pb.check_draws(draws_of(x=np.repeat(x, repeats, axis=1)), exact).verdict

    runs = trials(5, 200)
    assert np.mean([verdict(shares * [1, 0, 1]) == "disagrees" for _ in runs]) >= 0.95
    alarms = sum(verdict(shares, repeats) == "disagrees" for _ in runs for repeats in (1, 20))
    assert alarms <= stats.binom.isf(1e-3, 2 * len(runs), 0.01)


def test_draws_of_other_data_are_not_blamed():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=pm.Data("seen", [1.0, 2.0]))
        draws = pb.exact_posterior().sample(random_seed=1)
        pm.set_data({"seen": [1.0, 5.0]})
    with pytest.raises(ValueError, match="made when `y` had other values"):
        pb.check_draws(draws, model)


def test_the_evidence_of_smc_is_read():
    with pm.Model() as model:
        pm.Binomial("y", 6, pm.Beta("x", 1, 1), observed=1)
        draws = pm.sample_smc(1000, chains=2, cores=1, random_seed=1, progressbar=False)
    assert pb.check_draws(draws, model).sampled_log_evidence == pytest.approx(-np.log(7), abs=0.2)


def test_a_search_cannot_confirm_itself(monkeypatch):
    """The reference and its draws are made to miss a mode, which only the witness can then find."""
    with pm.Model(), monkeypatch.context() as blind:
        pm.Normal("y", pm.Normal("x", 0.5, 2) ** 2, 0.1, observed=4)
        settle = PeakSearch._settle

        def keep_one(search, rng):
            settle(search, rng)
            del search.peaks[1:]
            return True

        blind.setattr(PeakSearch, "_settle", keep_one)
        blind.setattr(Integral, "_audit", lambda *_: np.zeros((1, 0)))
        exact = pb.exact_posterior()
    draws = exact.sample(random_seed=1)
    assert (draws.posterior["x"] > 0).all()
    report = pb.check_draws(draws, exact)
    assert report.verdict == "disagrees" and "first reference had missed" in report.reasons[-1]
