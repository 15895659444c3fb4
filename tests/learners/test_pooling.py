"""Learned scales, whole-column subsets and gaps in a regression, against dense formulas and coverage."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, softmax

from ppl_bayes.learners import GaussianRegressor, ProbabilityClassifier

pytestmark = pytest.mark.filterwarnings("ignore:Numbers are missing")


@pytest.mark.parametrize("trial", trials(4, 300))
def test_pooled_levels_are_those_of_a_mixed_model(trial):
    rng = np.random.default_rng(trial)
    count, size = rng.integers(30, 120), rng.integers(3, 15)
    shop = np.append(range(size), rng.integers(size, size=count - size))
    x, same = (
        rng.normal(rng.normal(0, 100), 10 ** rng.uniform(-2, 2), count),
        1.0 * (shop[:, None] == shop),
    )
    y = (
        stats.zscore(x)
        + rng.normal(0, 10 ** rng.uniform(-1.5, 1), size)[shop]
        + rng.normal(size=count)
    )
    fixed = np.column_stack([np.ones(count), stats.zscore(x)])

    def solved(log):
        """The restricted log posterior of the log ratio of variances, and the best linear predictions."""
        ratio = np.exp(log) * size / (size - 1)  # of one level's effect
        inverse = np.linalg.inv(np.eye(count) + ratio * same)
        gram = fixed.T @ inverse @ fixed
        misses = y - fixed @ np.linalg.solve(gram, fixed.T @ inverse @ y)
        fit = (
            np.linalg.slogdet(inverse)[1]
            - np.linalg.slogdet(gram)[1]
            - (count - 2) * np.log(misses @ inverse @ misses)
        )
        return (fit + log) / 2 - np.log1p(np.exp(log)), y - inverse @ misses

    best = optimize.minimize_scalar(lambda log: -solved(log)[0], bounds=(-12, 12)).x
    X = pd.DataFrame({"x": x, "shop": pd.Categorical(shop)})
    assert_allclose(GaussianRegressor().fit(X, y).predict(X), solved(best)[1], atol=0.01)


@pytest.mark.parametrize("trial", trials(4, 200))
def test_subsets_take_a_column_whole_and_equal_a_plain_sum(trial):
    rng = np.random.default_rng(trial)
    X = pd.DataFrame(rng.normal(size=(40, 1)) + rng.normal(size=(40, 3))).add_prefix("x")
    X = X.assign(a=rng.choice(list("pqr"), 40), b=rng.choice(list("pqrst"), 40)).sample(
        frac=1, axis=1, random_state=rng
    )
    y = 0.5 * X["x0"] + (X["b"] == "q") + rng.normal(size=40)
    subsets, scores, fitted = np.array(list(itertools.product([False, True], repeat=5))), [], []
    for chosen in subsets:  # Zellner's prior, with g = 40
        design = np.hstack(
            [
                np.ones((40, 1)),
                *(
                    pd.get_dummies(X[c], drop_first=True) if c in "ab" else X[[c]]
                    for c in X.columns[chosen]
                ),
            ]
        ).astype(float)
        line = design @ np.linalg.lstsq(design, y)[0]
        scores.append(
            (40 - design.shape[1]) * np.log(41) - 39 * np.log1p(40 * (y - line).var() / y.var())
        )
        fitted.append(y.mean() + 40 / 41 * (line - y.mean()))
    shares = softmax(np.array(scores) / 2)
    for inference, slack in (("exact", 1e-9), ("mcmc", 0.06))[: 2 if trial % 4 == 0 else 1]:
        fit = GaussianRegressor(
            prior="g", select=True, inference=inference, random_state=trial
        ).fit(X, y)
        by_column = dict(zip(X, shares @ subsets))
        found = fit.inclusion_probabilities_
        assert_allclose(
            found, [by_column[name.split(" = ")[0]] for name in found.index], atol=slack
        )
        assert_allclose(fit.predict(X), shares @ fitted, atol=2 * slack)


@pytest.mark.parametrize("inference", ["exact", "mcmc"])
@pytest.mark.parametrize("noise", [0.1, 1e-6])
def test_subsets_do_not_swamp_precise_data(noise, inference):
    rng = np.random.default_rng(0)
    start, use, z, idle = (
        rng.uniform(0, 1e6, 80),
        rng.uniform(0, 100, 80),
        *rng.normal(size=(2, 80)),
    )
    X, y = np.column_stack([start, start + use, z, idle]), use + z / 2 + rng.normal(0, noise, 80)
    fit = GaussianRegressor(select=True, inference=inference, random_state=0).fit(X, y)
    assert_allclose(fit.coef_, [-1, 1, 0.5, 0], atol=noise / 2)
    assert_allclose(fit.predict(X, return_std=True)[1], noise, rtol=0.3)


@pytest.mark.parametrize("noise", [0.1, 1, 5])
@pytest.mark.parametrize(("count", "width"), [(30, 29), (30, 20), (20, 60)])
def test_intervals_cover_with_as_many_predictors_as_rows(count, width, noise):
    rng, inside = np.random.default_rng(0), []
    for _ in range(40):
        X = rng.normal(size=(count + 50, width))
        y = X @ rng.normal(size=width) + rng.normal(0, noise, len(X))
        low, high = GaussianRegressor().fit(X[:count], y[:count]).predict_interval(X[count:]).T
        inside.append((low < y[count:]) & (y[count:] < high))
    assert 0.82 < np.mean(inside) < 0.99


@pytest.mark.parametrize("trial", trials(3, 100))
def test_gaps_that_depend_on_the_target_bias_no_slope(trial):
    rng = np.random.default_rng(trial)
    width, noise = rng.integers(1, 4), 10 ** rng.uniform(-1, 0.3)
    X = rng.normal(size=(4000, 1)) * rng.random() + rng.normal(size=(4000, width))
    slopes = rng.choice([-1, 1], width) * rng.uniform(0.5, 2, width)
    y, units = X @ slopes + rng.normal(0, noise, 4000), 10 ** rng.uniform(-3, 3, width)
    X[(y[:, None] > np.quantile(y, 0.55)) & (rng.random(X.shape) < 0.8)] = np.nan
    assert_allclose(GaussianRegressor().fit((X + 50) * units, y).coef_ * units, slopes, atol=0.15)


def test_gaps_that_depend_on_the_class_bias_no_log_odds():
    rng = np.random.default_rng(0)
    y = rng.random(20_000) < expit(1.5 * (x := rng.normal(size=20_000)))
    x[y & (rng.random(20_000) < 0.6)] = np.nan
    assert_allclose(
        ProbabilityClassifier(rule="map").fit(x[:, None], y).coefficients()["estimate"],
        [0, 1.5],
        atol=0.15,
    )


def test_few_complete_rows_give_intervals_that_are_narrow_and_cover():
    rng, inside, widths = np.random.default_rng(0), [], []
    for _ in range(15):
        X = rng.normal(size=(300, 10))
        y = X.sum(axis=1) + rng.normal(0, 0.1, 300)
        fit = GaussianRegressor().fit(
            np.where(rng.random((200, 10)) < 0.25, np.nan, X[:200]), y[:200]
        )
        low, high = fit.predict_interval(X[200:]).T
        inside.append((low < y[200:]) & (y[200:] < high))
        widths.append(np.median(high - low))
    assert np.mean(inside) > 0.8 and np.median(widths) < 1.5


def test_the_sd_is_that_of_the_predictive_law():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12, 2)), rng.normal(size=12)
    fit = GaussianRegressor(select=True, rule="gibbs", random_state=0).fit(X, y + X[:, 0] / 2)
    draws, sds = fit.predict(np.tile([3.0, 1], (40_000, 1)), return_std=True)
    assert draws.std() == pytest.approx(sds[0], rel=0.02)


@pytest.mark.parametrize("trial", trials(2, 30))
def test_pooling_keeps_the_difference_of_two_correlated_columns(trial):
    rng = np.random.default_rng(trial)
    X, change = rng.normal(0, 300, (180, 10)), rng.normal(0, 3, 180)
    X[:, 1] = X[:, 0] + change
    assert_allclose(GaussianRegressor().fit(X, rng.normal(change, 2)).coef_[:2], [-1, 1], atol=0.2)
    fit = ProbabilityClassifier(rule="map").fit(X[:, :3], rng.random(180) < expit(change))
    assert_allclose(fit.coef_[0, :2], [-1, 1], atol=0.6)


def test_intervals_of_pooled_weights_cover_among_correlated_columns():
    rng, inside = np.random.default_rng(0), []
    for _ in range(40):
        X, weights = rng.normal(size=(150, 1)) + rng.normal(0, 0.1, (150, 10)), rng.normal(size=10)
        table = GaussianRegressor().fit(X, rng.normal(X @ weights)).coefficients()[1:]
        inside.append((table["lower"] < weights) & (weights < table["upper"]))
    assert np.mean(inside) > 0.8


def test_a_far_row_on_its_own_side_flattens_nothing():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 10, 500), 99_999)
    fit = ProbabilityClassifier(random_state=0).fit(
        x[:, None], rng.random(501) < expit(2 * (x - 5))
    )
    assert_allclose(fit.predict_proba([[2], [8]])[:, 1], [0, 1], atol=0.02)
