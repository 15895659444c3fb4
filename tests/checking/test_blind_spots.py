"""Faults that leave every marginal share right, and right draws that only look wrong."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ppl_bayes as pb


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
