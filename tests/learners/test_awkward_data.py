"""Tables on which a learner could mislead in silence, with answers from least squares and plain sums."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax
from sklearn.model_selection import cross_val_score

import ppl_bayes as pb
from ppl_bayes.learners import (
    ConceptClassifier,
    GaussianRegressor,
    Intervals,
    NaiveBayesClassifier,
    ProbabilityClassifier,
)


@pytest.mark.parametrize("volts", [1.5, [0.3, 0.1 + 0.2] * 30, [np.nan, 7.0] * 30])
def test_a_constant_column_changes_nothing(volts):
    y = np.arange(60) % 6 == 0
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(2 * y), "volts": volts})
    new, kinds = pd.DataFrame({"x": [2.5, -1], "volts": [1.5, 3.0]}), {"volts": "numbers"}
    fit, without = (
        NaiveBayesClassifier(categories=kinds).fit(X, y),
        NaiveBayesClassifier().fit(X[["x"]], y),
    )
    assert_allclose(fit.predict_proba(new), without.predict_proba(new))
    assert_allclose([fit.log_evidence_, fit.posterior_.log_evidence], without.log_evidence_)
    assert "left out: volts" in fit.summary()


@pytest.mark.parametrize("learner", [NaiveBayesClassifier(), ProbabilityClassifier(rule="map")])
def test_a_class_with_no_rows_is_left_out(learner):
    X = np.random.default_rng(0).normal(np.arange(60)[:, None] % 2 * 2, 1, (60, 4))
    y = pd.Series(pd.Categorical(list("ab") * 30, ["a", "b", "unused"]))
    assert learner.fit(X, y).classes_.tolist() == ["a", "b"]
    assert np.isfinite(cross_val_score(learner, X, y, scoring="neg_log_loss", cv=2)).all()


def test_a_class_that_no_batch_has_shown_yet_cannot_win():
    X, y = np.random.default_rng(0).normal(size=(60, 2)), list("ab") * 30
    fit = NaiveBayesClassifier().partial_fit(X, y, classes=list("abc"))
    without = NaiveBayesClassifier().fit(X, y).predict_proba([[9, -9]])
    assert_allclose(fit.predict_proba([[9, -9]]), np.append(without, [[0]], axis=1))


@pytest.mark.parametrize("trial", trials(12, 1000))
def test_the_default_regression_follows_least_squares_at_any_precision(trial):
    rng = np.random.default_rng(trial)
    width, noise = rng.integers(1, 7), 10 ** rng.uniform(-8, 1)
    count = width * (2 if noise < 1e-3 else 20) + rng.integers(3, 100)
    X = rng.normal(size=(count, 1)) + 10 ** rng.uniform(-2, 1) * rng.normal(size=(count, width))
    y = 5 + X @ rng.normal(size=width) + noise * rng.normal(size=count)
    design = np.column_stack([np.ones(count), X])
    weights, (squares,), *_ = np.linalg.lstsq(design, y)
    degrees, inverse = count - width - 1, np.linalg.inv(design.T @ design)
    half = stats.t.ppf(0.945, degrees) * np.sqrt(squares / degrees)
    fit = GaussianRegressor().fit(X, y)
    spread = half * np.sqrt(1 + np.einsum("ij,jk,ik->i", design, inverse, design))
    assert_allclose(np.ptp(fit.predict_interval(X), axis=1), 2 * spread, rtol=0.03)
    assert (np.abs(fit.predict(X) - design @ weights) < 0.2 * spread).all()
    if noise < 1e-4:
        table = fit.coefficients()
        assert (np.abs(table["estimate"] - weights) < 0.01 * half * np.diag(inverse) ** 0.5).all()
        assert_allclose(
            table["upper"] - table["estimate"], half * np.diag(inverse) ** 0.5, rtol=0.02
        )


@pytest.mark.parametrize("select", [False, True])
def test_a_regression_with_gaps_equals_its_model(select):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 1)) + rng.normal(size=(30, 3))
    y = X[:, 0] - X[:, 1] + 0.01 * rng.normal(size=30)
    with pytest.warns(UserWarning, match="missing in `x0` .* `x2`"):
        fit = GaussianRegressor(select=select).fit(np.where(np.eye(30, 3), np.nan, X), y)
    assert (fit.inference_, fit.log_evidence_) == ("approximate", None)
    assert_allclose(fit.predict(X[3:]), pb.predict(fit.posterior_, "target").mean[3:], atol=1e-7)


@pytest.mark.parametrize("trial", trials(4, 200))
def test_intervals_cover_where_numbers_are_missing(trial, tmp_path):
    rng = np.random.default_rng(trial)
    width, noise = rng.integers(2, 6), 10 ** rng.uniform(-3, 0)
    X = rng.normal(size=(6000, width)) @ (np.eye(width) + rng.uniform(0, 0.5, (width, width))) + 9
    y = X @ rng.normal(size=width) + noise * rng.normal(size=6000)
    gaps = rng.random(X.shape) < 0.3 * (X[:, :1] > 9)  # at random, given the first column
    gaps[:, 0] = False
    X = np.where(gaps, np.nan, X)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        pb.save(GaussianRegressor().fit(X[:2000], y[:2000]), tmp_path / "fit.nc")
        low, high = pb.load(tmp_path / "fit.nc").predict_interval(X[2000:]).T
    inside, is_whole = (low < y[2000:]) & (y[2000:] < high), ~gaps[2000:].any(axis=1)
    assert_allclose([inside[is_whole].mean(), inside[~is_whole].mean()], 0.89, atol=0.06)
    assert np.median((high - low)[is_whole]) == pytest.approx(3.2 * noise, rel=0.1)


def test_a_probability_averages_over_a_missing_number():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 4000)
    fit = ProbabilityClassifier(rule="map").fit(X, rng.random(4000) < expit(X @ [1, 3]))
    line = stats.linregress(*X.T)
    unknown = stats.norm(line.intercept + line.slope, X[:, 1].std() * (1 - line.rvalue**2) ** 0.5)
    expected = unknown.expect(lambda x: expit(fit.intercept_[0] + fit.coef_[0] @ [1, x]))
    with pytest.warns(UserWarning, match=r"missing in `x1` \(1 row\)"):
        assert_allclose(fit.predict_proba([[0, 0], [1, np.nan]])[1, 1], expected, atol=0.005)


@pytest.mark.parametrize("trial", trials(3, 150))
def test_logistic_draws_match_importance_sampling_from_the_prior(trial):
    rng = np.random.default_rng(trial)
    count, width, n_classes = rng.integers(5, 25), 1 + trial % 2, 2 + (trial % 3 == 2)
    X = stats.zscore(rng.gamma(2, size=(count, width)))
    y = (
        stats.rankdata(X[:, 0] + rng.choice([0, 1, 3]) * rng.normal(size=count))
        * n_classes
        // (count + 1)
    )
    fit = ProbabilityClassifier(random_state=trial).fit(X, y := y.astype(int))
    sds = (
        fit._sds[0][:, :1] / 2**0.5
    )  # of each class's own weights, so that a log odds has the fit's
    layers = rng.normal(0, sds, (400_000, width + 1, n_classes))
    chances = softmax(np.column_stack([np.ones(count), X]) @ layers, axis=2)
    weights = softmax(np.log(chances[:, range(count), y]).sum(axis=1))
    mean = np.tensordot(weights, chances, 1)
    squares = (chances - mean) ** 2
    variance = np.tensordot(
        weights**2 + weights / 1000, squares, 1
    )  # theirs, and that of 1,000 draws
    assert (np.abs(fit.predict_proba(X) - mean) < 5 * np.sqrt(variance) + 1e-4).all()
    assert az.ess(fit.draws_)["layer_1"].min() > 500
    low, high = np.moveaxis(fit.predict_interval(X[:1]), -1, 0)
    inside = weights @ ((low < chances[:, 0]) & (chances[:, 0] < high))
    assert_allclose(inside, 0.89, atol=0.04 + 2 * np.sqrt(weights @ weights))


def test_coefficients_are_named_and_in_their_own_units():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(50, 10, 300), "ward": rng.choice(["a", "b"], 300)})
    fit = ProbabilityClassifier(random_state=0).fit(X, rng.random(300) < expit(X["dose"] / 10 - 5))
    table = fit.coefficients(prob=0.999)
    assert table.index.tolist() == ["(intercept)", "dose", "ward = b"]
    assert ((table["lower"] < [-5, 0.1, 0]) & (table["upper"] > [-5, 0.1, 0])).all()
    assert_allclose(table["estimate"], np.append(fit.intercept_, fit.coef_))
    chance = np.exp(fit.draws_["log_likelihood"]["label"]).mean(["chain", "draw"])
    labels = fit.draws_["observed_data"]["label"].to_numpy()
    assert_allclose(chance, fit.predict_proba(X)[range(300), labels])


def test_an_arrow_table_is_matched_by_name():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (60, 2)), columns=["a", "b"])
    fit = NaiveBayesClassifier().fit(pa.Table.from_pandas(X), X["a"])
    assert fit.score(pa.Table.from_pandas(X[["b", "a"]]), X["a"]) == 1


@pytest.mark.parametrize(
    "form",
    [
        "{} kg",
        "\u2212{}.5",
        "({},200)",
        "$ {}",
        "USD {}",
        "{} m2",
        "10:0{}",
        "2024-01-0{}",
        "{} May 2024",
        "{}.5",
    ],
)
def test_quantities_in_text_are_not_taken_for_categories_in_silence(form):
    X = pd.DataFrame({"amount": [form.format(n) for n in range(1, 7)] * 5})
    with pytest.raises(ValueError, match="`amount` holds numbers or times as text"):
        NaiveBayesClassifier().fit(X, [0, 1] * 15)
    assert NaiveBayesClassifier().fit(X.astype("category"), [0, 1] * 15).columns_[0].size == 6


def test_free_text_is_named_and_ordinary_categories_are_not():
    X = pd.DataFrame({"note": list("aabcdefghijk"), "site": [f"site {n}" for n in range(6)] * 2})
    X["band"] = [f"{n}0-{n}9" for n in range(1, 7)] * 2
    with pytest.warns(UserWarning, match="`note` seldom repeats") as said:
        NaiveBayesClassifier().fit(X, [0, 1] * 6)
    assert len(said) == 1


def test_gaps_in_training_do_not_flatten_a_logistic_slope():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 20_000)
    y = rng.random(len(X)) < expit(4 * X[:, 0] + 1)
    X[::2, 0] = np.nan
    with pytest.warns(UserWarning, match="missing in `x0`"):
        fit = ProbabilityClassifier(rule="map").fit(X, y)
    assert_allclose(fit.coefficients()["estimate"], [1, 4, 0], atol=0.25)


@pytest.mark.filterwarnings("ignore:Numbers are missing")
def test_logistic_draws_with_gaps_follow_their_model(seed):
    X, y = np.c_[[0.0, 1, 2, np.nan, 4, np.nan, 6, 7]], [0, 0, 1, 0, 0, 1, 1, 1]
    sampled, exact = (
        ProbabilityClassifier(inference=x, random_state=seed).fit(X, y) for x in ("auto", "exact")
    )
    sampled.check(alpha=1e-4).raise_unless_agrees()
    assert_allclose(sampled.predict_proba(X), exact.predict_proba(X), atol=0.02)


@pytest.mark.filterwarnings("ignore:Numbers are missing")
@pytest.mark.parametrize(("count", "width", "has_gap"), [(10, 9, 0), (30, 30, 0), (30, 20, 1)])
def test_intervals_cover_with_hardly_more_rows_than_predictors(count, width, has_gap):
    rng, inside = np.random.default_rng(0), []
    for _ in range(40):
        X = rng.normal(size=(count + 50, width))
        y = X.sum(axis=1) + 9 * has_gap * X[:, 0] + rng.normal(size=len(X))
        X[count:, :has_gap] = np.nan
        low, high = GaussianRegressor().fit(X[:count], y[:count]).predict_interval(X[count:]).T
        inside.append((low < y[count:]) & (y[count:] < high))
    assert 0.8 < np.mean(inside) < 0.96


def test_a_missing_category_widens_only_its_own_row():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": rng.choice(["a", "b"], 300), "x": rng.normal(size=300)})
    y = 10 * (X["kind"] == "b") + X["x"] + 0.1 * rng.normal(size=300)
    X.loc[::10, "kind"] = None
    widths = np.ptp(GaussianRegressor().fit(X, y).predict_interval(X[:2]), axis=1)
    assert_allclose(widths, [3.2 * 5, 3.2 * 0.1], rtol=0.15)


def test_too_few_cuts_are_named_as_a_cause():
    with pytest.raises(pb.ImpossibleDataError, match="`cuts`"):
        ConceptClassifier(Intervals(3), noise=0).fit(np.c_[range(40)], np.arange(40) == 7)
