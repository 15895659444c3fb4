"""Concepts on rows with gaps, between values and with every cut, against sums that are written out."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import integrate, stats

import ppl_bayes as pb
from ppl_bayes.learners import DNF, ConceptClassifier, Intervals, Rectangles, Thresholds


def truth_tables(space, sizes):
    """Each hypothesis's answer on every instance, once for each way to spell it."""
    grid = np.indices(sizes).reshape(len(sizes), -1)

    def ranges(column, size):
        ends = itertools.combinations(range(size + 1), 2)
        return [
            (a <= column) & (column < b)
            for a, b in ends
            if space != "thresholds" or a == 0 or b == size
        ]

    never, always = grid[0] < 0, grid[0] >= 0
    if space in ("thresholds", "intervals"):
        found = [h for each in zip(grid, sizes) for h in ranges(*each) if not h.all()]
        return np.array([*found, never, always])
    tests = [[always, *(column == v for v in range(size))] for column, size in zip(grid, sizes)]
    if space == "disjunctions":
        return np.array(
            [np.any(x, axis=0) for x in itertools.product(*([never, *x[1:]] for x in tests))]
        )
    tests = list(map(ranges, grid, sizes)) if space == "rectangles" else tests
    terms = [*(np.all(x, axis=0) for x in itertools.product(*tests)), never]
    return np.array([a | b for a in terms for b in terms] if space == "dnf" else terms)


def over_instances(rows, frequencies, levels):
    """``(rows, instances)``. A number between two values is the upper one by its share of the way."""
    found = []
    for row in rows:
        laws = [
            shares if np.isnan(x) else [np.interp(x, known, unit) for unit in np.eye(len(known))]
            for x, shares, known in zip(row, frequencies, levels)
        ]
        found.append(np.prod(list(itertools.product(*laws)), axis=1))
    return np.array(found)


@pytest.mark.parametrize("trial", trials(24, 1500))
def test_everything_equals_a_sum_over_hypotheses_and_completions(trial, tmp_path):
    rng = np.random.default_rng(trial)
    space = ["conjunctions", "disjunctions", "dnf", "thresholds", "intervals", "rectangles"][
        trial % 6
    ]
    is_range, noise = trial % 6 > 2, rng.choice([None, 0.15])
    sizes = rng.integers(
        2, 7 if is_range else 4, rng.integers(1, 3 if space in ("dnf", "rectangles") else 4)
    )
    levels = [np.sort(rng.normal(rng.normal(0, 100), 10 ** rng.uniform(-2, 2), n)) for n in sizes]
    count = rng.choice([5, 12, 70])
    X = np.column_stack([rng.choice(x, count + 9) for x in levels])
    X[1:][rng.random(X[1:].shape) < rng.choice([0, 0.3])] = np.nan
    X[-2:, 0] = np.nan
    X[count : count + 4] += (
        is_range * rng.normal(size=(4, len(sizes))) * [np.ptp(x) / 3 for x in levels]
    )
    is_strong = rng.random() < 0.4
    only_positive = is_strong and rng.random() < 0.5
    y = np.ones(count, int) if only_positive else np.append([0, 1], rng.integers(2, size=count - 2))
    if is_strong:
        X = np.clip(X, [x[0] for x in levels], [x[-1] for x in levels])
    shares = [(X[:count, [i]] == x).sum(axis=0) + 1e30 * is_strong for i, x in enumerate(levels)]
    tables = truth_tables(space, sizes)
    says = tables @ over_instances(X, [x / x.sum() for x in shares], levels).T

    def joint(rate):
        """Each hypothesis's likelihood, and that times its predictions."""
        chances = drawn = rate + (1 - 2 * rate) * says
        if is_strong:
            drawn = (1 - rate) * says / np.maximum(tables.sum(axis=1), 1)[
                :, None
            ] + rate / sizes.prod()
            drawn *= np.where(np.isnan(X), sizes, 1).prod(axis=1)
        likelihood = np.where(y, drawn[:, :count], 1 - chances[:, :count]).prod(axis=1)
        return likelihood @ np.column_stack([np.ones(len(says)), chances]) / len(says)

    is_known = only_positive or noise
    sums = (
        joint(noise or 0)
        if is_known
        else 2
        * integrate.fixed_quad(lambda e: np.transpose([joint(x) for x in e]), 0, 0.5, n=50)[0]
    )
    sampling = "strong" if is_strong else "weak"
    fit = ConceptClassifier(space, noise=noise, categories=levels, sampling=sampling)
    if not sums[0]:
        with pytest.raises(pb.ImpossibleDataError):
            fit.fit(X[:count], y)
        return
    fit.fit(X[:count], y)
    assert fit.n_hypotheses_ == len(tables)
    assert_allclose(fit.log_evidence_, np.log(sums[0]), rtol=1e-9)
    pb.save(fit, tmp_path / "fit.nc")
    assert_allclose(
        pb.load(tmp_path / "fit.nc").predict_proba(X)[:, 1], sums[1:] / sums[0], atol=1e-9
    )
    best = fit.hypotheses(3)
    assert_allclose(best["probability"], best["prior"] * best["likelihood"] / sums[0])


@pytest.mark.parametrize("trial", trials(4, 300))
def test_ranges_equal_their_listing_under_every_rule_and_prior(trial):
    rng, kind = np.random.default_rng(trial), (Thresholds, Intervals)[trial % 2]
    X = rng.normal(size=(rng.choice([8, 150]), 2)).round(rng.choice([1, 3]))
    y = (np.abs(X[:, 0] - 0.4) < 0.8) ^ (rng.random(len(X)) < rng.choice([0, 0.1, 0.5]))
    y[:2], new = (y[0], not y[0]) if y.all() or not y.any() else y[:2], rng.normal(size=(30, 2))
    options = {
        "prior": rng.choice(["uniform", "description_length"]),
        "noise": rng.choice([None, 0.05]),
    }
    summed, listed = (ConceptClassifier(kind(x), **options).fit(X, y) for x in (None, 200))
    assert (summed.version_space_size_, summed.boundaries()) == (
        listed.version_space_size_,
        listed.boundaries(),
    )
    assert_allclose(summed.hypotheses()["probability"], listed.hypotheses()["probability"])
    for rule in ("optimal", "map", "ml"):
        assert_allclose(
            *(x.set_params(rule=rule).predict_proba(new) for x in (summed, listed)), atol=1e-10
        )


def test_a_narrow_interval_is_found_among_many_rows():
    x = np.arange(50_000)[:, None]
    fit = ConceptClassifier("intervals").fit(x, abs(x[:, 0] - 504.5) < 2)
    assert fit.hypotheses(1)["rule"].item() == "502.5 < x0 < 506.5"
    assert_allclose(fit.predict_proba([[504], [506.25], [507]])[:, 1], [1, 0.75, 0], atol=1e-3)


@pytest.mark.parametrize("trial", trials(3, 60))
def test_a_rectangle_with_placed_cuts_is_close_to_one_with_all(trial, monkeypatch):
    rng = np.random.default_rng(trial)
    X = rng.integers(90, size=(400, 2))
    low = rng.integers(70, size=2)
    inside = ((low <= X) & (low + rng.integers(12, 50, 2) > X)).all(axis=1)
    rows, y = (
        (X[inside][:6], np.ones(6)[: inside.sum()])
        if trial % 3 == 0
        else (X, inside ^ (rng.random(400) < 0.03 * (trial % 3 - 1)))
    )
    whole = (
        ConceptClassifier("rectangles", categories=[range(90)] * 2).fit(rows, y).predict_proba(X)
    )
    monkeypatch.setattr(Rectangles, "n_cuts", lambda *_: 20)
    few = ConceptClassifier("rectangles", categories=[range(90)] * 2).fit(rows, y)
    assert "The labels placed them" in few.summary()
    assert np.abs(few.predict_proba(X) - whole).mean() < 0.02


def test_own_rules_may_give_chances_and_see_new_values():
    rules = {"often": lambda t: np.full(len(t), 0.9), "seldom": lambda t: 0.2}
    fit = ConceptClassifier(rules, noise=0).fit([[0]] * 4, [0, 0, 0, 1])
    assert_allclose(fit.hypotheses()["likelihood"], [0.8**3 * 0.2, 0.1**3 * 0.9])
    assert_allclose(fit.log_evidence_, fit.posterior_.log_evidence)
    with pytest.raises(ValueError, match="'count' returns 3, which is neither"):
        ConceptClassifier({"count": lambda t: t["x0"]}).fit([[0], [3]], [0, 1])
    words = pd.DataFrame({"word": ["tree", "cat", "house", "ox"]})
    fit = ConceptClassifier({"long": lambda t: t["word"].str.len() > 3}, noise=0).fit(
        words, [1, 0, 1, 0]
    )
    assert_allclose(
        fit.predict_proba(pd.DataFrame({"word": ["garden", "bee", None]}))[:, 1], [1, 0, 0.5]
    )


@pytest.mark.parametrize("names", [("ant", "bee"), ("bee", "ant"), (1, 2), (2, 1)])
def test_the_positive_class_is_the_one_that_concepts_describe(names):
    X = np.array(list(itertools.product("ab", repeat=3)) * 3)
    y = np.where((X[:, :2] == "a").all(axis=1), *names)
    assert ConceptClassifier().fit(X, y).score(X, y) == 1
    with pytest.raises(ValueError, match="Say which class"):
        ConceptClassifier().fit(X, np.where(X[:, 0] == "a", *names))


def test_equality_tests_refuse_measurements_and_all_functions_average_over_a_gap():
    with pytest.raises(ValueError, match="`x0` holds 20 different numbers"):
        ConceptClassifier(DNF(1)).fit(np.c_[np.arange(20) / 3], np.arange(20) > 5)
    fit = ConceptClassifier("all", noise=0).fit([[0, 0], [0, 1], [0, 1], [0, 1]], [0, 1, 1, 1])
    assert_allclose(fit.predict_proba([[0, np.nan]])[0], [0.25, 0.75])


def test_the_labels_need_not_choose_the_likelihood():
    rules = {
        "even": lambda t: t["x0"] % 2 == 0,
        "power of 2": lambda t: t["x0"].isin(2 ** np.arange(1, 7)),
    }
    rows, odds = [[16], [8], [2], [64], [7]], (6 / 50) ** 4

    def chance_of_ten(count, **options):
        fit = ConceptClassifier(rules, categories=[range(1, 101)], **options)
        return fit.fit(rows[:count], [1, 1, 1, 1, 0][:count]).predict_proba([[10]])[0, 1]

    assert_allclose(
        [chance_of_ten(4), chance_of_ten(5, noise=0, sampling="strong")], odds / (1 + odds)
    )
    assert_allclose([chance_of_ten(5, noise=0), chance_of_ten(4, noise=0, sampling="weak")], 0.5)
    assert chance_of_ten(4, noise=0.001) < 0.002


@pytest.mark.parametrize(
    ("space", "gaps"), [("conjunctions", 0), ("conjunctions", 1), ("dnf", 0), ("intervals", 0)]
)
def test_rules_are_listed_in_full_and_drawn_as_often_as_they_are_probable(space, gaps, seed):
    rng = np.random.default_rng(0)
    X = rng.integers(40 if space == "intervals" else 3, size=(24, 2 if space == "dnf" else 4))
    X, y = (
        np.where(gaps * np.eye(*X.shape), np.nan, X)[: 24 if space == "intervals" else 7],
        np.arange(24) % 3 == 0,
    )
    fit = ConceptClassifier(space, noise=0.2).fit(X, y[: len(X)])
    table = fit.hypotheses(10**4).set_index("rule")["probability"]
    assert len(table) > 100 and table.index.is_unique and table.sum() == pytest.approx(1)
    assert_allclose(fit.hypotheses(101)["probability"], table[:101])
    seen = pd.Series(fit.sample_hypotheses(20_000, random_state=seed)).value_counts()
    assert seen.index.isin(table.index).all()
    groups = (table.cumsum() * 10).astype(int).clip(upper=9)
    expected = table.groupby(groups).sum() * 20_000
    assert stats.chisquare(seen.reindex(table.index).groupby(groups).sum(), expected).pvalue > 1e-3
