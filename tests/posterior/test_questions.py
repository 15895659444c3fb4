"""Expressions, joint tables, CDFs, densities and intervals, against closed forms and fine points."""

import pickle
import re
import warnings
from contextlib import contextmanager

import arviz as az
import joblib
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import applied_cases, random_questions
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import ppl_bayes as pb


@contextmanager
def stated_errors():
    """A list that ends up with the standard error of each estimate made within."""
    errors = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield errors
    for each in caught:
        errors.append(float(re.findall(r"[\d.]+(?:e.\d+)?(?=\.$)", str(each.message))[0]))


def shortest(points, prob):
    points, count = np.sort(points), int(prob * len(points))
    return (points[count:] - points[:-count]).min()


@pytest.mark.parametrize("number", trials(len(random_questions.EXPRESSIONS), 210))
def test_random_questions(number, seed):
    rng = np.random.default_rng([seed, number])
    build = random_questions.MODELS[3 * number % len(random_questions.MODELS)]
    formula = random_questions.EXPRESSIONS[number % len(random_questions.EXPRESSIONS)]
    with pm.Model():
        a, b, *points = build(rng)
        exact = pb.exact_posterior()
    asked, truth = formula(a, b, pt), formula(*points, np)
    cuts = np.quantile(truth, np.sort(rng.uniform(0.05, 0.95, 2))) + 1e-9

    def check(ask, wanted, tolerance=6e-4):
        with stated_errors() as errors:
            found = ask()
        assert sum(errors) <= 4 * tolerance  # or a vague enough estimate would always pass
        assert_allclose(found, wanted, 0, tolerance + 5 * sum(errors))

    below = (truth[:, None] <= cuts).mean(axis=0)
    check(lambda: exact.cdf(asked, cuts), below)
    check(lambda: exact.probability(asked > cuts[0]), 1 - below[0])
    check(lambda: exact.probability((asked > cuts[0]) & (asked <= cuts[1])), np.ptp(below), 1.2e-3)
    spread = np.ptp(np.quantile(truth, [0.1, 0.9]))
    check(lambda: exact.quantile(asked, 0.8), np.quantile(truth, 0.8), 3e-3 * spread)
    check(lambda: np.ptp(exact.hdi(asked, 0.8).values) / 2, shortest(truth, 0.8) / 2, 4e-3 * spread)
    # A density is held against the mass that it gives to a stretch with no atom in it.
    x = np.linspace(*np.quantile(truth, [0.9, 0.95]), 9)
    wanted, share = 0.05 / np.ptp(x), integrate.simpson(np.eye(9), dx=1 / 8)
    check(lambda: share @ exact.density(asked, x).values, wanted, 0.015 * wanted)


@pytest.fixture(scope="module")
def arms():
    with pm.Model(coords={"arm": ["a", "b", "c"]}) as model:
        p = pm.Beta("p", 1, 1, dims="arm")
        pm.Binomial("y", 20, p, observed=[0, 7, 12], dims="arm")
    return pb.exact_posterior(model), p, stats.beta([1, 8, 13], [21, 14, 9])


def test_closed_forms_are_exact_and_keep_their_labels(arms):
    exact, p, law = arms
    x = np.array([-1, 0.01, 0.4, 0.97, 2])
    assert_allclose(exact.cdf("p", x), law.cdf(x[:, None]), atol=1e-14)
    assert_allclose(exact.density(p, x), law.pdf(x[:, None]), rtol=1e-10)
    odds, q = np.array([[0.2], [3]]), np.array([[1 / 6], [0.75]])
    assert_allclose(exact.density(p / (1 - p), odds[:, 0]), law.pdf(q) * (1 - q) ** 2, atol=1e-4)
    assert_allclose(exact.density(-pt.log(p), 0.5), law.pdf(np.exp(-0.5)) * np.exp(-0.5))
    chances = exact.probability(p > 0.5)
    assert_allclose(chances, law.sf(0.5), atol=1e-12)
    assert chances["arm"].values.tolist() == ["a", "b", "c"]
    ends = exact.hdi("p", 0.9)
    best = optimize.minimize_scalar(
        lambda level: np.ptp(stats.beta.ppf([level, level + 0.9], 8, 14)),
        bounds=(0, 0.1),
        options={"xatol": 1e-10},
    )
    assert_allclose(ends.sel(arm="b"), stats.beta.ppf([best.x, best.x + 0.9], 8, 14), atol=2e-5)
    assert_allclose(ends.sel(arm="a"), [0, 1 - 0.1 ** (1 / 21)], atol=1e-12)
    table = exact.summary(var_names=[p[2] - p[1], "p"], prob=0.95)
    assert list(table.index) == ["p[2] - p[1]", "p[a]", "p[b]", "p[c]"]
    assert_allclose(table["eti95_ub"][1:], law.ppf(0.975))


def test_a_comparison_in_a_change_point_is_exact():
    y = np.random.default_rng(1).poisson(np.repeat([18, 19], [45, 29]))
    with pm.Model():
        early, late = pm.Exponential("early", 0.05), pm.Exponential("late", 0.05)
        day = pm.DiscreteUniform("day", 0, 73)
        pm.Poisson("y", pt.switch(day > np.arange(74), early, late), observed=y)
        exact = pb.exact_posterior()
    before, days = np.cumsum(y) - y, np.arange(74)
    shapes, rates = 1 + np.array([before, y.sum() - before]), 0.05 + np.array([days, 74 - days])
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    wanted = weights @ special.betainc(*shapes, rates[0] / rates.sum(axis=0))
    assert_allclose(exact.probability(late > early), wanted, atol=1e-5)


def test_a_whole_function_of_continuous_variables_is_discrete(arms):
    exact, p, _ = arms
    tenths = exact.marginal(pt.floor(10 * p[1]))
    values = tenths["value"].values
    assert_allclose(tenths, np.diff(stats.beta.cdf(np.append(values, 10) / 10, 8, 14)), atol=1e-7)
    assert (
        exact.quantile(pt.floor(10 * p[1]), 0.5)
        == 3
        == exact.map(var_names=pt.floor(10 * p[1])).ties[0].popitem()[1]
    )
    with pm.Model():
        rates = pm.Exponential("rates", np.arange(1.0, 6), shape=5)
        race = pb.exact_posterior()
    with pytest.warns(
        UserWarning, match="1,048,576 independent draws, with a standard error of up to 0.0004"
    ) as caught:
        first = race.marginal(pt.argmin(rates))
    assert_allclose(first, np.arange(1, 6) / 15, atol=2e-3)
    assert caught[0].filename == __file__


def test_densities_at_a_bound_and_the_shortest_interval_of_two_modes():
    with pm.Model():
        x, scale = pm.Normal("x", 0.5), pm.HalfNormal("scale")
        pair = pm.NormalMixture("pair", [0.6, 0.4], [0, 8], 1)
        exact = pb.exact_posterior()
    assert_allclose(
        exact.density(abs(x), [-1e-6, 0, 1e-5]), 2 * stats.norm.pdf(0.5) * np.array([0, 1, 1]), 2e-3
    )
    assert_allclose(exact.density(scale, [-0.01, 0]), [0, stats.halfnorm.pdf(0)], 1e-3)
    assert_allclose(exact.hdi(pair, 0.5), stats.norm.interval(0.5 / 0.6), atol=2e-3)


def test_a_rate_that_a_discrete_variable_chooses():
    with pm.Model():
        rates, z = pm.Gamma("rates", [2, 9], 1), pm.Bernoulli("z", 0.3)
        exact = pb.exact_posterior()
    ends = exact.quantile(rates[z], [0.1, 0.9]).values[:, None]
    assert_allclose(stats.gamma.cdf(ends, [2, 9]) @ [0.7, 0.3], [0.1, 0.9], atol=1e-12)


def test_argmax_breaks_ties_as_numpy_does():
    with pm.Model():
        dice = pm.DiscreteUniform("dice", 0, 2, shape=(2, 3))
        exact = pb.exact_posterior()
    states = np.indices((3,) * 6).reshape(2, 3, -1)
    assert_allclose(exact.mean(pt.argmax(dice, axis=1)), states.argmax(axis=1).mean(axis=-1))
    assert_allclose(exact.mean(pt.argmin(dice)), states.reshape(6, -1).argmin(axis=0).mean())


@pytest.fixture(scope="module")
def dice():
    with pm.Model(coords={"coin_states": ["tails", "heads"]}) as model:
        coin, die = pm.Bernoulli("coin", 0.3), pm.DiscreteUniform("die", 1, 4)
        noise = pm.Normal("noise", die)
        pm.Bernoulli("seen", (die + coin) / 6, observed=1)
    weights = np.outer([0.7, 0.3], np.ones(4)) * np.add.outer([0, 1], np.arange(1, 5))
    return pb.exact_posterior(model), coin, die, noise, weights / weights.sum()


def test_joint_tables_and_events(dice):
    exact, coin, die, noise, joint = dice
    table = exact.marginal(["coin", die])
    assert table.dims == ("coin", "die") and list(table["coin_state"]) == ["tails", "heads"]
    assert_allclose(table, joint)
    high = stats.norm.sf(2, np.arange(1, 5))
    assert_allclose(
        exact.marginal([noise > 2, "coin"]), [joint @ (1 - high), joint @ high], atol=1e-7
    )
    assert_allclose(
        exact.probability({noise > 2: True, "coin": "heads"}), joint[1] @ high, atol=1e-7
    )
    assert_allclose(exact.given(die > 2).marginal("coin"), joint[:, 2:].sum(1) / joint[:, 2:].sum())
    assert_allclose(exact.cdf(die, [0, 2, 2.5]), [0, joint[:, :2].sum(), joint[:, :2].sum()])
    assert_allclose(exact.density("coin", "heads"), joint[1].sum())
    assert exact.hdi(die, 0.6).values.tolist() == [3, 4]
    assert_allclose(exact.map(var_names=coin + die).probability, joint[0, 3] + joint[1, 2])


def test_mistaken_questions_are_named(dice):
    exact, _, die, noise, _ = dice
    for error, words, ask in [
        (TypeError, "pm.math.eq", lambda: exact.probability(die == 2)),
        (ValueError, "`die` is not true or false", lambda: exact.probability(die)),
        (ValueError, "random and no variable", lambda: exact.mean(die + pm.Normal.dist())),
        (ValueError, "`noise` is continuous", lambda: exact.marginal(["die", "noise"])),
        (ValueError, "only discrete values", lambda: exact.given(noise > 0)),
        (ValueError, "undefined", lambda: exact.cdf(pt.log(noise), 1)),
        (ValueError, "`x` must be", lambda: exact.cdf(noise, np.nan)),
        (ValueError, "`prob` must", lambda: exact.hdi(noise, 89)),
    ]:
        with pytest.raises(error, match=words):
            ask()


def test_an_estimate_answers_these_questions_too(seed):
    with pm.Model():
        logs = pt.cumsum(pm.Flat("steps", shape=4))
        pm.Potential("prior", (3 * logs - pt.exp(logs)).sum())
        found = pb.reference_posterior(random_seed=seed)
    rate, law = pt.exp(logs), stats.gamma(3)
    assert_allclose(found.cdf(rate, 2), law.cdf(2), atol=0.015)
    assert_allclose(found.density(rate, 2), law.pdf(2), rtol=0.12)
    assert_allclose(np.diff(law.cdf(found.hdi(rate))), 0.89, atol=0.015)
    assert_allclose(found.marginal(pt.argmax(rate)), 0.25, atol=0.015)


def test_a_posterior_travels_and_serves_arviz(arms, tmp_path):
    exact, p, law = arms
    schools = pb.exact_posterior(applied_cases.CASES["schools_centred"]()[0])
    for each in (exact, schools):
        joblib.dump(each, tmp_path / "posterior")
        for copy in (pickle.loads(pickle.dumps(each)), joblib.load(tmp_path / "posterior")):
            assert copy.summary().equals(each.summary())
    assert_allclose(pickle.loads(pickle.dumps(exact)).probability(p[1] > 0.5), law.sf(0.5)[1])
    y = np.random.default_rng(0).normal(size=30)
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=y)
        draws = pb.exact_posterior().sample(random_seed=1)
    others = (y.sum() - y) / 29
    assert_allclose(
        az.loo(draws).elpd, stats.norm.logpdf(y, others, (30 / 29) ** 0.5).sum(), atol=0.1
    )


def test_a_model_with_nothing_to_infer_has_an_evidence():
    with pm.Model():
        pm.Binomial("heads", 250, 0.5, observed=140)
        exact = pb.exact_posterior()
    assert_allclose(exact.log_evidence, stats.binom.logpmf(140, 250, 0.5))
    assert exact.summary().empty and exact.error == 0


def test_pictures_show_the_true_values(dice):
    exact, _, _, noise, joint = dice
    coin, die, density = exact.plot().viz["figure"].item().axes
    assert [tick.get_text() for tick in coin.get_xticklabels()] == ["tails", "heads"]
    assert_allclose([bar.get_height() for bar in die.patches], joint.sum(axis=0))
    x, heights = density.lines[0].get_data()
    assert_allclose(heights, stats.norm.pdf(x[:, None], np.arange(1, 5)) @ joint.sum(axis=0))
    draws = exact.sample(random_seed=1)
    (axes,) = exact.plot(var_names=2 * noise, draws=draws).viz["figure"].item().axes
    heights, edges, _ = axes.patches[0].get_data()
    assert_allclose(
        heights * np.diff(edges) * 4000, np.histogram(2 * draws.posterior["noise"], edges)[0]
    )
    with pm.Model():
        pm.Normal("long", np.arange(200.0))
        long = pb.exact_posterior()
    (axes,) = long.plot().viz["figure"].item().axes
    assert_allclose(axes.lines[0].get_ydata(), np.arange(200), atol=1e-9)
    plt.close("all")
    assert "the first 20 of 200 rows" in long._repr_html_()


def test_a_notebook_shows_the_users_text_as_text():
    with pm.Model(coords={"tag": ["<i>"]}):
        pm.Normal("<b>", 1.5, dims="tag")
        page = pb.exact_posterior()._repr_html_()
    assert (
        "&lt;b&gt;[&lt;i&gt;]" in page
        and "<b>" not in page
        and "1.5" in page
        and "no error" in page
    )
