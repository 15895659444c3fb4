"""What must not matter to any learner: names, orders, units, and a column of noise."""

import numpy as np
import pandas as pd
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import cross_val_score

from ppl_bayes.learners import (
    ConceptClassifier,
    GaussianRegressor,
    JointBayesClassifier,
    NaiveBayesClassifier,
    ProbabilityClassifier,
    TreeClassifier,
)
from ppl_bayes.learners.trees import search

pytestmark = pytest.mark.filterwarnings("ignore:Numbers are missing", "ignore:.*never saw")
NUMBERS, WORDS = ["x", "rating", "fee"], ["shop", "kind"]
# Each with its columns, and its classes or else 0.
LEARNERS = {
    "conjunctions": (ConceptClassifier(), WORDS, 2),
    "intervals": (ConceptClassifier("intervals"), NUMBERS, 2),
    "naive": (NaiveBayesClassifier(), NUMBERS + WORDS, 3),
    "joint": (JointBayesClassifier(), ["x", *WORDS], 3),
    "regression": (GaussianRegressor(), NUMBERS + WORDS, 0),
    "subsets": (GaussianRegressor(select=True), NUMBERS + WORDS, 0),
    "probability": (ProbabilityClassifier(rule="map"), NUMBERS + WORDS, 3),
    "all trees": (TreeClassifier(max_depth=2), ["rating", *WORDS], 3),
    "searched trees": (TreeClassifier(), NUMBERS + WORDS, 3),
}


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(search, "BUDGET", 3 * 10**6)


def random_table(rng, count, n_classes, gaps):
    shop = rng.choice(5, count, p=rng.dirichlet(np.full(5, 4.0)))
    X = pd.DataFrame({
        "x": rng.normal(size=count),
        "rating": rng.integers(1, 8, count),
        "fee": rng.gamma(2, size=count) * (rng.random(count) < 0.25),
        "shop": np.array(list("abcde"))[shop],
        "kind": rng.choice(["p", "q"], count),
    })  # fmt: skip
    signal = np.column_stack([X["x"], X["rating"] / 2 - 2, shop == 0, X["kind"] == "p"])
    logits = signal @ rng.normal(0, 1.5, (4, n_classes or 1))
    y = (
        (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        if n_classes
        else rng.normal(logits[:, 0])
    )
    y[:n_classes] = range(n_classes)
    return X.mask(rng.random(X.shape) < gaps), y


@pytest.mark.parametrize("trial", trials(2, 40))
@pytest.mark.parametrize("name", LEARNERS)
def test_names_orders_and_units_change_nothing(name, trial):
    rng, (learner, columns, n_classes) = np.random.default_rng(trial), LEARNERS[name]
    X, y = random_table(rng, 90, n_classes, 0.08 * (trial % 2))
    X, order, labels = X[columns], rng.permutation(70), rng.permutation(n_classes)
    other = X[rng.permutation(columns)].copy()
    for column in columns:
        if column in NUMBERS:
            other[column] = (X[column] + rng.normal(0, 100)) * 10 ** rng.uniform(-3, 3)
        else:
            values = X[column].dropna().unique()
            other[column] = X[column].map(dict(zip(values, rng.permutation(list("vwxyz")))))
    if n_classes:
        names = np.array(["ant", "bee", "cat"])
        first = clone(learner).fit(X[:70], names[y[:70]]).predict_proba(X[70:])
        second = (
            clone(learner).fit(other.iloc[order], names[labels[y[order]]]).predict_proba(other[70:])
        )
        # A softmax model averages over a row's gaps at 64 points.
        assert_allclose(
            first, second[:, labels], atol=0.02 if name == "probability" and trial % 2 else 1e-5
        )
    else:
        first = clone(learner).fit(X[:70], y[:70]).predict_interval(X[70:])
        second = (
            clone(learner).fit(other.iloc[order], 1e4 * y[order] - 3e5).predict_interval(other[70:])
        )
        assert_allclose(first, (second + 3e5) / 1e4, atol=1e-5)


@pytest.mark.parametrize("name", [x for x in LEARNERS if x != "joint"])
def test_a_column_of_noise_costs_little(name):
    """Joint Bayes is left out: each column multiplies its cells, which is the lectures' point."""
    (learner, columns, n_classes), ratios = LEARNERS[name], []
    for trial in range(6):
        rng = np.random.default_rng(trial)
        X, y = random_table(rng, 1200, n_classes, 0)
        is_number = name == "intervals" or (trial % 2 and name not in ("conjunctions", "all trees"))
        X["noise"] = (
            rng.normal(size=1200) if is_number else rng.choice(list("abcdefghijklmnopqrst"), 1200)
        )
        losses = []
        for used in (columns, [*columns, "noise"]):
            fit, new = clone(learner).fit(X[used][:200], y[:200]), X[used][200:]
            losses.append(
                log_loss(y[200:], fit.predict_proba(new))
                if n_classes
                else mean_squared_error(y[200:], fit.predict(new))
            )
        ratios.append(losses[1] / losses[0])
    assert np.mean(ratios) < 1.06


def test_the_draws_of_a_softmax_model_do_not_depend_on_the_names(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(40) % 4
    X = rng.normal(0, 2, (4, 3))[y] + rng.normal(size=(40, 3))
    first, second = (
        ProbabilityClassifier(random_state=seed).fit(X, (y + k) % 4).predict_proba(X)
        for k in (0, 1)
    )
    assert_allclose(first, np.roll(second, -1, axis=1), atol=0.04)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_weight_is_a_count(name):
    rng, (learner, columns, n_classes) = np.random.default_rng(0), LEARNERS[name]
    X, y = random_table(rng, 40, n_classes, 0)
    counts, method = rng.integers(4, size=40), "predict_log_proba" if n_classes else "predict"
    weighted = clone(learner).fit(X[columns], y, sample_weight=counts)
    repeated = clone(learner).fit(X[columns].loc[X.index.repeat(counts)], y.repeat(counts))
    assert_allclose(*(getattr(fit, method)(X[columns]) for fit in (weighted, repeated)))
    with pytest.raises(ValueError, match="whole numbers from 0 up, not 0.5"):
        clone(learner).fit(X[columns], y, sample_weight=counts + 0.5 * (counts == 0))


@pytest.mark.parametrize("name", [x for x in LEARNERS if LEARNERS[x][2]])
def test_an_unused_level_of_the_target_is_no_class(name):
    learner, columns, _ = LEARNERS[name]
    X, y = random_table(np.random.default_rng(1), 60, 2, 0)
    target = pd.Series(pd.Categorical(np.where(y, "yes", "no"), ["maybe", "no", "yes"]))
    assert np.isfinite(
        cross_val_score(learner, X[columns], target, cv=2, scoring="neg_log_loss")
    ).all()


@pytest.mark.parametrize(
    "learner", [TreeClassifier(), JointBayesClassifier(), NaiveBayesClassifier()]
)
def test_a_new_value_is_not_a_blank(learner):
    jobs = pd.DataFrame({"job": ["clerk"] * 45 + ["cook"] * 45 + [None] * 10})
    fit = learner.fit(jobs, [0] * 90 + [1] * 10)
    assert fit.predict_proba(pd.DataFrame({"job": ["pilot"]}))[0, 1] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    "learner", [TreeClassifier(), JointBayesClassifier(), NaiveBayesClassifier()]
)
def test_whole_numbers_keep_their_order(learner):
    years = np.tile(np.arange(2005, 2021), 8)[:, None]
    chances = learner.fit(years, years[:, 0] >= 2017).predict_proba([[2021], [2003]])[:, 1]
    assert chances[0] > 0.7 and chances[1] < 0.1


def test_a_value_that_most_rows_share_has_a_probability_of_its_own():
    y = np.arange(200) % 5 == 0
    fee = np.where(np.arange(200) % 20 == 1, np.arange(200) + 0.5, 0)[:, None]
    joint = np.array([161 * 151 / 162, 41 * 41 / 42])  # Laplace's rule, twice
    assert_allclose(NaiveBayesClassifier().fit(fee, y).predict_proba([[0]])[0], joint / joint.sum())
    logs = NaiveBayesClassifier().fit(
        np.c_[y * 50.0 + fee[:, 0] / 50 + np.arange(200) % 7].repeat(90, 1), y
    )
    found = logs.predict_log_proba(np.full((1, 90), 3.0))
    assert -np.inf < found[0, 1] < -800 and softmax(found)[0, 0] == 1


def test_a_far_class_does_not_blur_two_near_ones():
    y = np.arange(150) % 3
    x = np.random.default_rng(0).normal(np.array([1, 2, 100])[y], np.array([0.1, 0.1, 5])[y])
    assert NaiveBayesClassifier().fit(x[:, None], y).predict_proba([[1]])[0, 0] > 0.999
