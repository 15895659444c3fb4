import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import ppl_bayes as pb


@pytest.fixture(params=["exact", "draws"])
def source_of(request, seed):
    def source(model):
        exact = pb.exact_posterior(model)
        return exact if request.param == "exact" else exact.sample(2500, random_seed=seed)

    return source


@pytest.fixture
def coins():
    """Three hypotheses about two kinds of toss. The posterior is (.45, .35, .2); ML is the third."""
    chances = np.array([[0.3, 0.9], [0.5, 0.1], [0.8, 0.2]])
    prior = np.array([0.45, 0.35, 0.2]) / chances[:, 0]
    with pm.Model(coords={"toss": ["first"], "y_states": ["tails", "heads"]}) as model:
        kind = pm.Data("kind", np.array([0]), dims="toss")
        h = pm.Categorical("h", prior / prior.sum())
        pm.Bernoulli("y", pt.as_tensor(chances)[h, kind], observed=[1], dims="toss")
    return model


@pytest.mark.parametrize(
    ("rule", "expected"), [("optimal", [0.47, 0.48]), ("map", [0.3, 0.9]), ("ml", [0.8, 0.2])]
)
def test_the_rules_on_new_inputs(coins, source_of, rule, expected):
    result = pb.predict(source_of(coins), "y", model=coins, data={"kind": [0, 1]}, rule=rule)
    assert result.probabilities.dims == ("toss", "value")
    assert_allclose(
        result.probabilities.sel(value=1), expected, atol=0.015 * result.approximate + 1e-12
    )
    assert_array_equal(result.labels, np.greater(expected, 0.5))
    assert_array_equal(coins["kind"].get_value(), [0])


def test_gibbs_draws_a_fresh_hypothesis_and_then_the_label(coins, source_of, seed):
    options = {
        "model": coins,
        "data": {"kind": np.zeros(4000, int)},
        "rule": "gibbs",
        "random_seed": seed,
    }
    labels = pb.predict(source_of(coins), "y", **options).labels
    # One hypothesis for all would give .3, .5 or .8, and each one's likeliest label .2 to .55.
    assert labels.mean() == pytest.approx(0.47, abs=0.03)
    assert labels.equals(pb.predict(source_of(coins), "y", **options).labels)


@pytest.mark.parametrize(
    "loss",
    [
        [[0, 1], [5, 0]],
        pd.DataFrame([[0, 5], [1, 0]], index=["heads", "tails"], columns=["heads", "tails"]),
        {"tails": {"tails": 0, "heads": 1}, "heads": {"heads": 0, "tails": 5}},
        {(0, 0): 0, (0, 1): 1, (1, 0): 5, (1, 1): 0},
    ],
)
def test_a_loss_matrix_is_read_by_label(coins, loss):
    assert pb.predict(pb.exact_posterior(coins), "y", loss=loss).labels.item() == 1


def test_ties_are_flagged(source_of):
    with pm.Model() as model:
        row, h = pm.Data("row", np.array([0])), pm.Bernoulli("h", 0.5, shape=2)
        pm.Bernoulli("y", h[row], observed=[1], shape=row.shape)
    for rule in ("optimal", "map", "ml"):
        result = pb.predict(source_of(model), "y", model=model, data={"row": [0, 1]}, rule=rule)
        assert_array_equal(result.tied, [False, True])
        assert_array_equal(result.labels, [1, 0])


def test_a_hypothesis_can_leave_other_variables_averaged(source_of):
    with pm.Model() as model:
        h, noisy = pm.Bernoulli("h", 0.6), pm.Bernoulli("noisy", 0.2)
        pm.Bernoulli("y", pt.switch(noisy, 0.5, h))
    result = pb.predict(source_of(model), "y", model=model, rule="map", hypothesis="h")
    assert result.hypothesis == {"h": 1}
    assert result.mean.item() == pytest.approx(0.9, abs=0.02 * result.approximate + 1e-12)


def test_real_valued_targets_get_the_student_t_interval(source_of):
    x, y = np.arange(6.0), np.array([0.1, 2.3, 3.6, 6.4, 7.7, 10.2])
    with pm.Model() as model:
        inputs, sigma = pm.Data("x", x), pt.sqrt(pm.InverseGamma("variance", 2, 1))
        pm.Normal("y", pm.Normal("w", 0, sigma) * inputs, sigma, observed=y)
    precision = 1 + x @ x
    mean, rate = x @ y / precision, 1 + (y @ y - (x @ y) ** 2 / precision) / 2
    truth = stats.t(10, 10 * mean, np.sqrt(rate / 5 * (1 + 100 / precision)))
    source = source_of(model)
    result = pb.predict(source, "y", model=model, data={"x": [10.0]})
    assert result.probabilities is None
    assert_allclose(
        result.interval(0.8)[0], truth.interval(0.8), atol=0.12 * result.approximate + 1e-9
    )
    best = pb.predict(source, "y", model=model, data={"x": [10.0]}, rule="ml")
    slope = x @ y / (x @ x)
    assert_allclose(
        best.interval(0.8)[0],
        stats.norm.interval(0.8, 10 * slope, np.sqrt(np.mean((y - slope * x) ** 2))),
    )


def test_an_interval_by_quadrature():
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("mean", 0, 1), 1, observed=1.5)
    upper = pb.predict(pb.exact_posterior(model), "y").interval(0.9).sel(ci_bound="upper").item()

    def integral(weight):
        return integrate.quad(
            lambda m: weight(m) * np.exp(-abs(m) - (m - 1.5) ** 2 / 2), -12, 12, points=[0]
        )[0]

    assert integral(lambda m: stats.norm.cdf(upper, m)) / integral(lambda m: 1) == pytest.approx(
        0.95
    )


def test_a_binomial_target_is_beta_binomial():
    with pm.Model() as model:
        pm.Binomial("y", pm.Data("n", np.array(4)), pm.Beta("p", 1, 1), observed=3)
    result = pb.predict(pb.exact_posterior(model), "y", data={"n": 6})
    assert_allclose(result.probabilities, stats.betabinom.pmf(range(7), 6, 4, 2), rtol=1e-8)


def test_bad_requests_are_named(coins):
    exact = pb.exact_posterior(coins)
    for options, message in [
        ({"data": {"knid": [0]}}, "`knid` is no pm.Data of the model, which has kind"),
        ({"data": {"kind": [0.5]}}, "`kind` holds whole numbers"),
        ({"data": {"kind": [7]}}, r"`kind` \(1,\), do not fit `y`"),
        ({"loss": {"a": {"a": 0}}}, "the classes are tails, heads"),
        ({"rule": "best"}, "optimal, gibbs, map, ml"),
    ]:
        with pytest.raises(ValueError, match=message):
            pb.predict(exact, "y", **options)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_best_threshold_balances_the_weighted_densities(sign):
    with pm.Model() as model:
        pm.Normal("score", sign * 2 * pm.Bernoulli("ill", 0.1), 1, observed=0.0)
    rule = pb.best_threshold(model, score="score", label="ill", loss=[[0, 1], [3, 0]])
    cut = 1 + np.log(0.9 / 0.3) / 2
    assert rule.positive_above == (sign == 1)
    rates = stats.norm.sf(cut), stats.norm.cdf(cut - 2)
    assert_allclose(
        [rule.cut, rule.false_positive_rate, rule.false_negative_rate], [sign * cut, *rates]
    )
    assert_allclose(rule.expected_loss, 0.9 * rates[0] + 0.3 * rates[1])


def test_new_data_cannot_reuse_the_old_rows_latent_variables():
    with pm.Model() as model:
        x = pm.Data("x", [1.0, 2.0])
        pm.Normal("y", pm.Normal("latent", pm.Normal("w") * x, 1), 1, observed=[1, 2])
    with pytest.raises(ValueError, match="free variable `latent`, which belongs to the old data"):
        pb.predict(pb.exact_posterior(model), "y", data={"x": [100.0, 200.0]})


def test_a_binomial_of_many_trials_is_predicted():
    with pm.Model() as model:
        trials = pm.Data("trials", [1, 2, 3])
        pm.Binomial("y", trials, pm.Beta("p", 1, 1), observed=[1, 1, 3])
    exact, new = pb.exact_posterior(model), {"trials": [20_000]}
    assert_allclose(pb.predict(exact, "y", data=new).mean, 20_000 * 6 / 8)
    drawn = pb.predict(exact.sample(random_seed=1), "y", model=model, data=new)
    assert_allclose(drawn.interval(0.5)[0], 20_000 * stats.beta.ppf([0.25, 0.75], 6, 2), rtol=0.03)


def test_new_rows_cannot_reuse_the_old_rows_latents_but_can_choose_groups():
    with pm.Model() as model:
        x, group = pm.Data("x", [1, 2, 3]), pm.Data("group", [0, 1, 2])
        odd, level = pm.Bernoulli("odd", 0.3, shape=3), pm.Normal("level", shape=3)
        pm.Normal("y", x + 5 * odd, 1, observed=[1, 7, 3])
        pm.Normal("z", level[group], 1, observed=[2, 4, 6])
    exact = pb.exact_posterior(model)
    with pytest.raises(ValueError, match="`odd`, which belongs to the old data"):
        pb.predict(exact, "y", data={"x": [0, 0, 0]})
    assert_allclose(pb.predict(exact, "z", data={"group": [0, 1, 2]}).mean, [1, 2, 3])
