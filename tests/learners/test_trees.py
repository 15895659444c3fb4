"""The average over trees against a sum over trees that are listed one by one."""

import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import ppl_bayes as pb
from ppl_bayes.base.words import Count
from ppl_bayes.learners import TreeClassifier

ALPHAS = (0.1, 1.0)


def divisions(values, ordered):
    """The distinct ways for one test to leave values on both sides."""
    firsts = [values[: i + 1] if ordered else values[i : i + 1] for i in range(len(values))]
    pairs = [(first, tuple(v for v in values if v not in first)) for first in firsts]
    return {frozenset(pair) for pair in pairs if all(pair)}


def listed(cell, ordered, depth, chance):
    """Every tree, as its prior, its leaves' cells and the columns that it uses."""
    splits = [(j, pair) for j, values in enumerate(cell) for pair in divisions(values, ordered[j])]
    if depth == 0 or not splits:
        return [(1.0, [cell], set())]
    trees = [(1 - chance, [cell], set())]
    for j, pair in splits:
        one, other = (
            listed((*cell[:j], side, *cell[j + 1 :]), ordered, depth and depth - 1, chance)
            for side in pair
        )
        trees += [
            (chance / len(splits) * a[0] * b[0], a[1] + b[1], a[2] | b[2] | {j})
            for a in one
            for b in other
        ]
    return trees


def urn(labels, n_classes, alpha):
    """The probability of the labels in turn, and of the next one."""
    weights, chance = np.full(n_classes, alpha), 1.0
    for label in labels:
        chance *= weights[label] / weights.sum()
        weights[label] += 1
    return chance, weights / weights.sum()


def brute_force(codes, labels, sizes, ordered, n_classes, depth, chance):
    grid = np.indices(sizes).reshape(len(sizes), -1).T

    def inside(rows, cell):
        return np.all([np.isin(column, values) for column, values in zip(rows.T, cell)], axis=0)

    found, known = [], {}
    for prior, leaves, used in listed(
        tuple(tuple(range(n)) for n in sizes), ordered, depth, chance
    ):
        for alpha in ALPHAS:
            likelihood, predictions = 1.0, np.zeros((len(grid), n_classes))
            for leaf in leaves:
                if (leaf, alpha) not in known:
                    own = urn(labels[inside(codes, leaf)], n_classes, alpha)
                    known[leaf, alpha] = (*own, inside(grid, leaf))
                factor, next_label, covered = known[leaf, alpha]
                likelihood *= factor
                predictions[covered] = next_label
            uses = [j in used for j in range(len(sizes))]
            found.append((prior / len(ALPHAS) * likelihood, likelihood, predictions, uses))
    return grid, *map(np.array, zip(*found))


def as_table(codes, sizes, ordered, missing):
    """The last value of a column in ``missing`` is written as NaN."""
    table = {}
    for j, column in enumerate(codes.T):
        lost = (column == sizes[j] - 1) & missing[j]
        table[f"c{j}"] = (
            np.where(lost, np.nan, column + 0.5)
            if ordered[j]
            else pd.Categorical.from_codes(
                np.where(lost, -1, column), list("abcd")[: sizes[j] - missing[j]]
            )
        )
    return pd.DataFrame(table)


SHAPES = [((2, 2), None), ((3, 2), None), ((4,), None), ((2, 2, 2), None), ((4, 3, 2), 2),
          ((3, 3), 3), ((4, 1, 3), 1), ((3, 2), 0), ((4, 2), 3)]  # fmt: skip


@given(
    st.integers(0, 2**32),
    st.sampled_from(SHAPES),
    st.integers(2, 3),
    st.sampled_from([0.2, 0.5, 0.9]),
)
def test_everything_equals_a_sum_over_listed_trees(seed, shape, n_classes, chance):
    rng, (sizes, depth) = np.random.default_rng(seed), shape
    ordered, missing = rng.random((2, len(sizes))) < [[0.4], [0.3]]
    missing &= np.array(sizes) > 1
    codes = rng.integers(sizes, size=(rng.choice([4, 9, 70]), len(sizes)))
    for j in np.flatnonzero(ordered | missing):  # bins, and missing, exist only where they are seen
        codes[: sizes[j], j] = range(sizes[j])
    labels = np.where(rng.random(len(codes)) < 0.7, codes.sum(axis=1), codes[:, 0] + 1) % n_classes
    grid, joint, likelihood, predictions, uses = brute_force(
        codes, labels, sizes, ordered, n_classes, depth, chance
    )
    fit = TreeClassifier(max_depth=depth, split_probability=chance, concentration=ALPHAS)
    fit._keeps_empty_classes = True
    fit.fit(
        as_table(codes, sizes, ordered, missing),
        pd.Series(pd.Categorical(labels, range(n_classes))),
    )
    posterior, new = joint / joint.sum(), as_table(grid, sizes, ordered, missing)
    assert fit.n_trees_ == len(joint) // len(ALPHAS)
    assert_allclose(fit.log_evidence_, np.log(joint.sum()), rtol=1e-11)
    assert_allclose(fit.predict_proba(new), np.tensordot(posterior, predictions, 1), atol=1e-11)
    assert_allclose(fit.inclusion_probabilities_, posterior @ uses, atol=1e-11)
    assert_allclose(
        fit.concentration_probabilities_, posterior.reshape(-1, 2).sum(axis=0), atol=1e-11
    )
    assert_allclose(fit.map_tree_.probability, posterior.max(), rtol=1e-10)
    for rule, scores in (("ml", likelihood), ("map", joint)):
        best = np.isclose(scores, scores.max(), rtol=1e-9, atol=0)
        assert_allclose(
            fit.set_params(rule=rule).predict_proba(new), predictions[best].mean(axis=0), atol=1e-11
        )
    assert fit.map_tree_.n_ties == best.sum()
    assert (f"one of {best.sum():,} that tie" in str(fit.map_tree_)) == (best.sum() > 1)
    assert np.isclose(fit.map_tree_.predict_proba(new), predictions[best]).all(axis=(1, 2)).any()


@pytest.fixture(scope="module")
def weather():
    X = pd.DataFrame({"sky": list("ssrrcsc"), "heat": [1.5, 2.5, 1.5, 2.5, 2.5, 2.5, 1.5]})
    return X, np.array(list("nyyynyn"))


def test_sampled_trees_come_as_often_as_their_exact_probabilities(weather, seed):
    trees = Counter(TreeClassifier().fit(*weather).sample_trees(4000, random_state=seed))
    common = [tree for tree in trees if tree.probability > 0.003]
    expected, seen = [4000 * tree.probability for tree in common], [trees[tree] for tree in common]
    assert len(common) > 20
    assert (
        stats.chisquare([*seen, 4000 - sum(seen)], [*expected, 4000 - sum(expected)]).pvalue > 1e-3
    )


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_the_pymc_model_has_the_same_evidence_and_map(weather, depth):
    fit = TreeClassifier(max_depth=depth, split_probability=0.7).fit(*weather)
    assert_allclose(fit.posterior_.log_evidence, fit.log_evidence_, rtol=1e-11)
    assert_allclose(fit.posterior_.marginal("concentration"), fit.concentration_probabilities_)
    assert_allclose(fit.posterior_.map().probability, fit.map_tree_.probability)


def test_an_unknown_value_is_averaged_over_its_columns_frequencies(weather):
    X, y = weather
    fit = TreeClassifier().fit(X, y)
    blanks = pd.DataFrame({"sky": [None, None], "heat": [2.5, np.nan]})
    every = pd.DataFrame({"sky": list("crscrs"), "heat": [1.5] * 3 + [2.5] * 3})
    shares = np.outer([3 / 7, 4 / 7], [2 / 7, 2 / 7, 3 / 7]).ravel()
    for predict in (
        fit.predict_proba,
        *(t.predict_proba for t in fit.sample_trees(5, random_state=0)),
    ):
        known = predict(every)
        assert_allclose(predict(blanks), [shares[3:] @ known[3:] * 7 / 4, shares @ known])


def test_many_rows_and_values_neither_underflow_nor_depend_on_the_cores():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.integers(150, size=9000).astype(str), "age": rng.random(9000)})
    chance = np.where(X["town"] == "77", 0.95, np.where(X["age"] > 0.5, 0.7, 0.2))
    y = rng.random(9000) < chance
    one, two = (TreeClassifier(max_depth=3, bins=12, n_jobs=n).fit(X, y) for n in (1, 2))
    assert one.log_evidence_ == two.log_evidence_ < -4000
    assert_array_equal(found := one.predict_proba(X[:500]), two.predict_proba(X[:500]))
    assert np.abs(found[:, 1] - chance[:500]).mean() < 0.02
    assert "town = 77" in str(one.map_tree_)


def test_a_depth_is_chosen_or_refused_by_counting():
    X = pd.DataFrame(np.random.default_rng(0).integers(2, size=(12, 700)))
    fit = TreeClassifier(inference="exact").fit(X, X[3])
    assert fit.max_depth_ == 2
    assert "depth at most 2, the greatest that fits" in fit.summary()
    for depth in (3, 10**9, None):
        with pytest.raises(pb.IntractableModelError, match="too deep.*max_depth=2 fits"):
            fit.set_params(max_depth=depth).fit(X, X[3])
    with pytest.raises(NotFittedError):
        fit.predict(X)
    with pytest.raises(pb.IntractableModelError, match="PyMC model would have depth"):
        TreeClassifier(inference="mcmc").fit(X, X[3])


@pytest.mark.parametrize(
    "option", [{"max_depth": -1}, {"max_depth": 2.5}, {"bins": 1}, {"split_probability": 1},
               {"concentration": []}, {"concentration": "1"}, {"concentration": [1, math.nan]}]
)  # fmt: skip
def test_a_bad_option_is_named(weather, option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}` must"):
        TreeClassifier(**option).fit(*weather)


def test_the_map_tree_is_in_the_tables_words_and_outlives_its_fit():
    X = pd.DataFrame({"cost $": [1.5, 2.5, 9.5, None] * 20, "$a_b$": ["p"] * 40 + ["q"] * 40})
    y = np.where(X["cost $"] < 5, X["$a_b$"], "far")
    fit = TreeClassifier().fit(X, y)
    tree = fit.map_tree_
    assert str(tree).splitlines()[1:] == [
        "cost $ <= 6",
        "|  $a_b$ = p: p (p = 0.999; 20 of 20 rows)",
        "|  $a_b$ = q: q (p = 0.999; 20 of 20 rows)",
        "cost $ > 6 or missing: far (p = 1.000; 40 of 40 rows)",
    ]
    assert "jointly with its concentration 0.01" in str(tree)
    figure = tree.plot()
    figure.draw_without_rendering()
    assert "$a_b$ = q" in [text.get_text() for text in figure.axes[0].texts]
    before = tree.predict_proba(X)
    fit.fit(X[["$a_b$"]], y)
    assert_array_equal(pickle.loads(pickle.dumps(tree)).predict_proba(X), before)


@pytest.mark.parametrize(("number", "loss"), [(1, 0.004), (2, 0.229), (3, 0.107)])
def test_monks_problems_match_an_independent_trial(shared, number, loss):
    train, test = (
        pd.read_csv(shared / f"data/uci/monks-{number}.{part}", sep=r"\s+", header=None)
        for part in ("train", "test")
    )
    fit = TreeClassifier().fit(train.iloc[:, 1:7].astype("category"), train[0])
    assert round(math.log10(fit.n_trees_)) == 213
    chances = np.clip(fit.predict_proba(test.iloc[:, 1:7])[:, 1], 0.001, 0.999)
    assert log_loss(test[0], chances) == pytest.approx(loss, abs=0.001)


def test_a_common_value_leaves_the_other_bins_to_the_rest():
    x = np.append(np.zeros(950), np.arange(1.5, 56))
    fit = TreeClassifier(bins=12).fit(x[:, None], x > 26)
    assert "Bins: x0 (12)" in fit.summary()
    assert fit.score(x[:, None], x > 26) == 1


def test_a_vast_count_of_trees_still_prints():
    count = Count(10**5000)
    assert (str(count), f"{count}", repr(Count(12)), count // 10**4999) == (
        *["about 10^5000"] * 2,
        "12",
        10,
    )


def test_a_depth_too_small_for_the_classes_is_warned_of():
    X = np.random.default_rng(0).normal(size=(30, 2000))
    with pytest.warns(UserWarning, match="depth 1, whose 2 leaves cannot tell 3 classes"):
        TreeClassifier(bins=12).fit(X, np.arange(30) % 3)
