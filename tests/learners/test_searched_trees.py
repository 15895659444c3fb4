"""The search for trees: against the whole sum where that is small, and on cuts that quantiles miss."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln, softmax

import ppl_bayes as pb
from ppl_bayes.learners import TreeClassifier
from ppl_bayes.learners.trees import budget, search

ALPHAS = (0.1, 1.0)


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 0)
    monkeypatch.setattr(search, "BUDGET", 10**7)


def whole_sum(X, y, new, depth, alpha):
    """The evidence of all trees, and that times their predictions. The last column has levels."""
    count, n_classes = len(y), y.max() + 1

    def marks(column, x):
        values, repeats = np.unique(column, return_counts=True)
        below = np.cumsum(repeats) - repeats / 2
        return sum(np.interp(x, values, (t - t[0]) / np.ptp(t)) for t in (below, values)) / 2

    def splits(rows, place):
        own, values = X[rows, place], np.unique(X[rows, place])
        if place == X.shape[1] - 1:
            return [(1 / len(values), own == v, 1.0 * (new[:, place] == v)) for v in values]
        ends, asked = marks(X[:, place], values), marks(X[:, place], new[:, place])
        return [
            ((b - a) / np.ptp(ends), own <= v, np.clip((b - asked) / (b - a), 0, 1))
            for v, a, b in zip(values, ends, ends[1:])
        ]

    @cache
    def node(rows, room):
        rows = np.array(rows)
        counts = np.bincount(y[rows], minlength=n_classes) + alpha
        leaf = np.exp(
            (gammaln(counts) - gammaln(alpha)).sum()
            + gammaln(n_classes * alpha)
            - gammaln(counts.sum())
        )
        places = [place for place in range(X.shape[1]) if room and np.ptp(X[rows, place])]
        mass = leaf * (0.5 if places else 1)
        predictions = mass * np.tile(counts / counts.sum(), (len(new), 1))
        for place in places:
            for prior, passing, chances in splits(rows, place):
                (a, of_a), (b, of_b) = (
                    node(tuple(rows[side]), room - 1) for side in (passing, ~passing)
                )
                weight = 0.5 * prior / len(places)
                mass += weight * a * b
                predictions += weight * (
                    chances[:, None] * of_a * b + (1 - chances[:, None]) * of_b * a
                )
        return mass, predictions

    return node(tuple(range(count)), depth)


def random_rows(rng, count):
    X = np.column_stack([rng.lognormal(size=count + 12), rng.integers(4, size=(count + 12, 2))])
    X[:4, 1:] = np.arange(4)[:, None]
    y = (X[:count, 0] > 1) * 1 + (X[:count, 2] == 1) * rng.integers(2)
    y = np.unique(np.where(rng.random(count) < 0.1, np.arange(count) % 2, y), return_inverse=True)[
        1
    ]
    X[:, 0] = 10 ** rng.uniform(-3, 3) * (X[:, 0] + rng.normal(0, 50))
    return X[:count], y, X[count:]


@pytest.mark.parametrize("trial", trials(4, 300))
def test_a_search_finds_nearly_all_of_a_small_sum(trial):
    rng = np.random.default_rng(trial)
    (X, y, new), depth = random_rows(rng, rng.integers(8, 20)), int(rng.integers(1, 4))
    fit = TreeClassifier(max_depth=depth, concentration=ALPHAS, categories={2: range(4)}).fit(X, y)
    masses, predictions = zip(*(whole_sum(X, y, new, depth, alpha) for alpha in ALPHAS))
    assert (fit.inference_, fit.log_evidence_) == ("approximate", None)
    assert 0.85 < np.exp(fit._belief._weights("optimal").log_mass) / sum(masses) < 1 + 1e-9
    assert_allclose(fit.predict_proba(new), sum(predictions) / sum(masses), atol=0.04)


def test_the_model_of_a_searched_fit_has_its_prior():
    X, y, new = random_rows(np.random.default_rng(0), 9)
    fit = TreeClassifier(max_depth=2, concentration=ALPHAS, categories={2: range(4)}).fit(X, y)
    masses = [whole_sum(X, y, new, 2, alpha)[0] for alpha in ALPHAS]
    assert_allclose(fit.posterior_.log_evidence, np.log(np.mean(masses)))
    assert_allclose(fit.concentration_probabilities_, softmax(np.log(masses)), atol=0.02)


def test_drawn_trees_average_to_the_fit_and_a_saved_one_needs_no_search(
    tmp_path, monkeypatch, seed
):
    X, y, new = random_rows(np.random.default_rng(1), 40)
    X[::7, 0], new[::3, :2] = np.nan, np.nan
    fit = TreeClassifier(max_depth=3, categories={2: range(4)}).fit(X, y)
    trees = fit.sample_trees(300, random_state=seed)
    assert_allclose(
        np.mean([x.predict_proba(new) for x in trees], axis=0), fit.predict_proba(new), atol=0.1
    )
    uses = [[name in str(tree) for name in ("x0 ", "x1 ", "x2 ")] for tree in trees]
    assert_allclose(np.mean(uses, axis=0), fit.inclusion_probabilities_, atol=0.12)
    pb.save(fit, tmp_path / "fit.nc")
    monkeypatch.delattr(search, "_Search")
    again = pb.load(tmp_path / "fit.nc")
    assert again.summary() == fit.summary()
    for rule in ("optimal", "map", "ml"):
        assert_array_equal(*(x.set_params(rule=rule).predict_proba(new) for x in (again, fit)))


def test_cuts_lie_in_a_rare_tail_within_a_branch_and_on_a_checkerboard():
    rng = np.random.default_rng(0)
    X, new = (pd.DataFrame(rng.uniform(0, 100, (2000, 5)), columns=list("abcde")) for _ in range(2))
    for rule in ("a > 97", "(a > 90) & (b > 93) | (a < 4) & (c < 11)", "(a > 45) != (b > 52)"):
        chances = TreeClassifier().fit(X, X.eval(rule)).predict_proba(new)[:, 1]
        assert chances[new.eval(rule)].mean() > 0.8 and chances[~new.eval(rule)].mean() < 0.02


@pytest.mark.parametrize("steps", [0, 10**9])
def test_a_threshold_lies_anywhere_in_its_gap(steps, monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", steps)
    fit = TreeClassifier().fit([[1], [3], [103]] * 30, [0, 0, 1] * 30)
    assert_allclose(
        fit.predict_proba([[3], [28], [78], [200]])[:, 1], [0, 0.25, 0.75, 1], atol=0.01
    )


def test_a_checkerboard_is_found_however_few_passes_the_rows_allow():
    X = np.random.default_rng(0).normal(size=(31_000, 8))
    y = X[:, 0] * X[:, 1] > 0
    assert TreeClassifier().fit(X[1000:], y[1000:]).score(X[:1000], y[:1000]) > 0.98
