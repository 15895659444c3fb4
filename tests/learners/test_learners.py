"""Each learner's own solver against the general engine on its PyMC model, and against plain sums."""

import itertools
import pickle
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases.sweeps import with_deep
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ppl_bayes as pb
from ppl_bayes.learners import (
    DNF,
    ConceptClassifier,
    GaussianRegressor,
    JointBayesClassifier,
    NaiveBayesClassifier,
    ProbabilityClassifier,
    Rectangles,
    TreeClassifier,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
PICNICS, SEEDLINGS = (pd.read_csv(EXAMPLES / f"{name}.csv") for name in ("picnics", "seedlings"))
DAYS = PICNICS.iloc[:, :3], PICNICS["picnic"].mask(PICNICS.index == 2, "yes")
GROWTH = SEEDLINGS[["light", "water", "soil"]], SEEDLINGS["height"]
FLOWERS = SEEDLINGS[["light", "soil"]], SEEDLINGS["flowered"]
RULES = {"sunny": lambda t: t["sky"] == "sunny", "warm": lambda t: t["air"] == "warm"}

CASES = {
    "conjunctions": (ConceptClassifier(), DAYS),
    "short disjunctions": (
        ConceptClassifier("disjunctions", noise=0.1, prior="description_length"),
        DAYS,
    ),
    "dnf": (ConceptClassifier(DNF(2), noise=0.05), (DAYS[0].iloc[:, :2], DAYS[1])),
    "all functions": (ConceptClassifier("all"), DAYS),
    "intervals": (ConceptClassifier("intervals"), (SEEDLINGS[["light"]], FLOWERS[1])),
    "rectangles": (
        ConceptClassifier(Rectangles(3), noise=0.1),
        (SEEDLINGS[["light", "water"]], FLOWERS[1]),
    ),
    "gaps": (ConceptClassifier(), (DAYS[0].mask(np.eye(10, 3, dtype=bool)), DAYS[1])),
    "dnf with gaps": (
        ConceptClassifier(DNF(2), noise=0.1),
        (DAYS[0].iloc[:, :2].mask(np.eye(10, 2, dtype=bool)), DAYS[1]),
    ),
    "strong dnf": (
        ConceptClassifier(DNF(2), noise=0.1, sampling="strong"),
        (DAYS[0].iloc[:, :2].astype("category"), DAYS[1]),
    ),
    "own rules": (ConceptClassifier(RULES), DAYS),
    "positive only": (
        ConceptClassifier(categories={name: sorted(set(x)) for name, x in DAYS[0].items()}),
        (DAYS[0].iloc[:2], ["yes"] * 2),
    ),
    "tree": (
        TreeClassifier(max_depth=2, bins=3),
        (FLOWERS[0].mask(np.eye(14, 2, dtype=bool)), FLOWERS[1]),
    ),
    "naive": (NaiveBayesClassifier(), (FLOWERS[0].mask(np.eye(14, 2, dtype=bool)), FLOWERS[1])),
    "mostly zero": (
        NaiveBayesClassifier(),
        (FLOWERS[0].assign(fee=[0] * 10 + [1.5, 2, 4, 7]), FLOWERS[1]),
    ),
    "joint": (JointBayesClassifier(concentration=1.5), (DAYS[0].iloc[:, :2], DAYS[1])),
    "adaptive": (GaussianRegressor(), GROWTH),
    "adaptive subsets": (GaussianRegressor(select=True), GROWTH),
    "pooled subsets": (
        GaussianRegressor(select=True),
        (GROWTH[0].assign(tray=list("abcdabcdabcdab")), GROWTH[1]),
    ),
    "weak": (GaussianRegressor(prior="weak"), GROWTH),
    "flat": (GaussianRegressor(prior="flat"), GROWTH),
    "g": (GaussianRegressor(prior="g"), GROWTH),
    "g subsets": (GaussianRegressor(prior="g", select=True), GROWTH),
}


@pytest.mark.parametrize("name", with_deep(CASES, "adaptive"))
def test_a_solver_equals_its_model_and_its_draws_agree(name, seed, tmp_path):
    learner, (X, y) = CASES[name]
    exact, sampled = (
        clone(learner).set_params(inference=x, random_state=seed).fit(X, y)
        for x in ("exact", "mcmc")
    )
    assert "model_" not in vars(exact)
    general = exact.posterior_
    assert general.error < 1e-9
    assert exact.log_evidence_ == pytest.approx(general.log_evidence, abs=1e-9)
    sampled.check(alpha=1e-4).raise_unless_agrees()
    if isinstance(exact, GaussianRegressor):
        assert_allclose(exact.predict(X), pb.predict(general, "target").mean)
        assert_allclose(
            exact.predict_interval(X), pb.predict(general, "target").interval(), rtol=1e-7
        )
        assert_allclose(exact.predict(X), sampled.predict(X), atol=0.1)
    else:
        if isinstance(exact, ConceptClassifier) and not exact._is_strong:
            assert_allclose(exact.predict_proba(X), pb.predict(general, "label").probabilities)
        assert_allclose(exact.predict_proba(X), sampled.predict_proba(X), atol=0.05)
    for fit in (exact, sampled) if name != "own rules" else ():
        pb.save(fit, tmp_path / "fit.nc")
        for again in (pb.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
            assert again.summary() == fit.summary()
            for rule in ("gibbs", "map", "ml", "optimal"):
                assert_array_equal(
                    *(x.set_params(rule=rule).predict(X.iloc[:, ::-1]) for x in (again, fit))
                )


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([0.2, None]))
def test_conjunctions_equal_a_plain_sum(seed, noise):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(3, size=(70, 3)), np.append([0, 1], rng.integers(2, size=68))
    rules = np.array(list(itertools.product(range(-1, 3), repeat=3)))
    says = np.vstack([((rules[:, None] == X) | (rules[:, None] < 0)).all(axis=2), np.zeros(70)])
    errors = (says != y).sum(axis=1)

    def moment(k, power):
        def term(e):
            return e ** (k + power) * (1 - e) ** (70 - k)

        return term(noise) if noise else 2 * integrate.quad(term, 0, 0.5, epsabs=0)[0]

    mass, first = (np.array([moment(k, power) for k in errors]) for power in (0, 1))
    fit = ConceptClassifier(noise=noise, categories=[range(3)] * 3).fit(X, y)
    assert_allclose(fit.log_evidence_, np.log(mass.mean()))
    assert_allclose(
        fit.predict_proba(X)[:, 1], (first.sum() + (mass - 2 * first) @ says) / mass.sum()
    )
    best, rate = errors == errors.min(), (first / mass)[errors.argmin()]
    assert_allclose(
        fit.set_params(rule="ml").predict_proba(X)[:, 1],
        rate + (1 - 2 * rate) * says[best].mean(axis=0),
    )


def test_enjoy_sport():
    """Mitchell (1997), chapter 2."""
    rows = [
        "Sunny Warm Normal Strong Warm Same",
        "Sunny Warm High Strong Warm Same",
        "Rainy Cold High Strong Warm Change",
        "Sunny Warm High Strong Cool Change",
    ]
    new = [
        "Sunny Warm Normal Strong Cool Change",
        "Rainy Cold Normal Light Warm Same",
        "Sunny Warm Normal Light Warm Same",
        "Sunny Cold Normal Strong Warm Same",
    ]
    categories = {0: ["Sunny", "Cloudy", "Rainy"], 3: ["Strong", "Light"]}
    fit = ConceptClassifier(noise=0, categories=categories).fit(
        [row.split() for row in rows], [1, 1, 0, 1]
    )
    assert (fit.n_hypotheses_, fit.version_space_size_) == (973, 6)
    decided = fit.decide([row.split() for row in new])
    assert_allclose(6 * decided["p_1"], [6, 0, 3, 2], atol=1e-12)
    assert decided["tied"].tolist() == [False, False, True, False]
    assert fit.boundaries() == {
        "S": ["x0 = Sunny and x1 = Warm and x3 = Strong"],
        "G": ["x0 = Sunny", "x1 = Warm"],
    }
    assert fit.posterior_by_row()["version_space_size"].tolist() == [64, 32, 28, 6]


def test_the_size_principle_prefers_small_concepts():
    fit = ConceptClassifier("intervals", categories=[range(1, 11)]).fit([[4], [6], [5]], [1, 1, 1])
    spans = [(a, b) for a in range(1, 5) for b in range(6, 11)]
    weights = np.array([(b - a + 1.0) ** -3 for a, b in spans])
    assert_allclose(
        fit.predict_proba([[8]])[0, 1], weights @ [b >= 8 for _, b in spans] / weights.sum()
    )
    assert fit.hypotheses(1)["rule"].item() == "3.5 < x0 < 6.5"


def test_all_functions_of_many_inputs_are_never_listed():
    X = np.vstack([np.eye(60, dtype=int), np.zeros((1, 60), int)])
    fit = ConceptClassifier("all", noise=0).fit(X[:60], np.arange(60) % 2)
    assert_allclose(fit.log_evidence_, -60 * np.log(2))
    assert_allclose(fit.predict_proba(X[-2:])[:, 1], [1, 0.5])


def test_rows_that_no_noise_free_concept_fits_are_named():
    X = pd.DataFrame({"a": [0, 1, 1, 0], "b": [0, 0, 0, 1]}, index=list("wxyz"))
    with pytest.raises(pb.ImpossibleDataError, match="Rows x and y have the same attributes"):
        ConceptClassifier(noise=0).fit(X, [0, 1, 0, 1])
    with pytest.raises(pb.ImpossibleDataError, match=r"rows w, x, z without noise"):
        ConceptClassifier(noise=0).fit(X, [0, 1, 1, 1])


@given(st.integers(0, 10**6))
def test_naive_bayes_equals_scikit_learn_and_sums_missing_values_out(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(3, size=(30, 3)), np.arange(30) % 3 * (np.arange(30) < 20)
    fit = NaiveBayesClassifier(categories=[range(3)] * 3).fit(X, y)
    peer = CategoricalNB(min_categories=3, class_prior=(np.bincount(y) + 1) / 33)
    assert_allclose(fit.predict_proba(X), peer.fit(X, y).predict_proba(X))
    assert_allclose(
        fit.predict_proba(X * [1, 1, np.nan]), peer.fit(X[:, :2], y).predict_proba(X[:, :2])
    )


@pytest.mark.parametrize("kind", [NaiveBayesClassifier, JointBayesClassifier])
def test_learning_in_parts_equals_one_fit(kind):
    X, y = DAYS[0].assign(light=SEEDLINGS["light"]), DAYS[1]
    whole, parts = kind().fit(X, y), kind().partial_fit(X[:2], y[:2], classes=["no", "yes"])
    parts.partial_fit(X[2:], y[2:])
    assert_allclose(parts.predict_proba(X), whole.predict_proba(X))
    assert_allclose(parts.log_evidence_, whole.log_evidence_)
    low, high = np.moveaxis(whole.predict_interval(X), -1, 0)
    assert ((low < whole.predict_proba(X)) & (whole.predict_proba(X) < high)).all()


def test_joint_bayes_sums_over_a_missing_or_unseen_value():
    fit = JointBayesClassifier(categories={1: [0, 1]}).fit(
        [[0, 0], [0, 1], [1, 1], [0, 0]], [1, 1, 0, 0]
    )
    with pytest.warns(UserWarning, match="`x1` has value.* never saw"):
        assert_allclose(fit.predict_proba([[0, 7], [0, np.nan]])[:, 1], (2 + 2) / (2 + 2 + 1 + 2))


def test_a_flat_prior_gives_the_textbook_prediction_interval():
    x, y = SEEDLINGS["light"].to_numpy(), SEEDLINGS["height"].to_numpy()
    line = stats.linregress(x, y)
    spread = (
        line.stderr
        * np.sqrt(14 * x.var())
        * np.sqrt(1 + 1 / 14 + (10 - x.mean()) ** 2 / (14 * x.var()))
    )
    fit = GaussianRegressor(prior="flat").fit(x[:, None], y)
    assert_allclose(
        fit.predict_interval([[10]], prob=0.95)[0],
        stats.t.interval(0.95, 12, line.intercept + 10 * line.slope, spread),
    )
    with pytest.raises(ValueError, match="`x1` is constant, or a combination"):
        fit.fit(np.column_stack([x, 2 * x]), y)


def test_subsets_by_mcmc_beyond_the_limit(seed):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 24))
    fit = GaussianRegressor(prior="g", select=True, random_state=seed).fit(
        X, 3 * X[:, 5] + rng.normal(size=80)
    )
    assert fit.inference_ == "mcmc"
    assert fit.inclusion_probabilities_["x5"] == 1
    assert fit.inclusion_probabilities_.median() < 0.2


def test_maximum_likelihood_is_logistic_regression_unless_classes_separate():
    rng = np.random.default_rng(0)
    X, y = rng.normal(50, 10, (90, 2)), rng.integers(3, size=90)
    peer = make_pipeline(StandardScaler(), LogisticRegression(alpha=0, tol=1e-10)).fit(X, y)
    assert_allclose(
        ProbabilityClassifier(rule="ml").fit(X, y).predict_proba(X),
        peer.predict_proba(X),
        atol=1e-5,
    )
    with pytest.raises(ValueError, match="separated"):
        ProbabilityClassifier(rule="ml").fit([[0], [1], [1], [2]], [0, 0, 1, 1])


def test_nuts_agrees_with_quadrature_and_a_network_learns_xor(seed):
    X, y = SEEDLINGS[["light"]], FLOWERS[1]
    sampled, exact = (
        ProbabilityClassifier(inference=x, random_state=seed).fit(X, y) for x in ("auto", "exact")
    )
    assert sampled.check(alpha=1e-4).verdict == "agrees"
    assert_allclose(sampled.predict_proba(X), exact.predict_proba(X), atol=0.02)
    corners, labels = [[0, 0], [0, 1], [1, 0], [1, 1]] * 20, [0, 1, 1, 0] * 20
    assert (
        ProbabilityClassifier(hidden=(4,), rule="map", random_state=seed)
        .fit(corners, labels)
        .score(corners, labels)
        == 1
    )


@pytest.mark.parametrize(
    "learner",
    [
        ConceptClassifier("thresholds"),
        NaiveBayesClassifier(),
        JointBayesClassifier(),
        GaussianRegressor(),
        ProbabilityClassifier(rule="map"),
        TreeClassifier(max_depth=2),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_scikit_learn_accepts_it(learner):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(learner, on_fail=None, on_skip=None)
        X, y = (
            SEEDLINGS[["light"]],
            SEEDLINGS["height" if isinstance(learner, GaussianRegressor) else "flowered"],
        )
        assert np.isfinite(
            cross_val_score(make_pipeline(StandardScaler(), learner), X, y, cv=3)
        ).all()
    assert not [
        (r["check_name"], str(r["exception"])[:300]) for r in results if r["status"] == "failed"
    ]


@pytest.mark.parametrize("name", ["conjunctions", "tree", "naive", "weak"])
def test_showing_a_fit_in_a_notebook_works_nothing_out(name):
    learner, (X, y) = CASES[name]
    fit = clone(learner).fit(X, y)
    assert "n_features_in_" in make_pipeline(fit)._repr_html_() + fit._repr_html_()
    assert {"predict", "summary"} <= set(dir(fit))
    assert not {"model_", "posterior_", "draws_"} & set(vars(fit))


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a", "b", np.nan], "missing"), (pd.Series(["a", 1, "a"]), "mixes text and numbers")],
)
def test_faulty_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        NaiveBayesClassifier().fit([[0], [1], [0]], y)


def test_numbers_are_numbers_unless_declared():
    X = pd.DataFrame(
        {"price": [Decimal(n) / 4 for n in range(14)], "grade": range(14), "code": range(14)}
    )
    fit = NaiveBayesClassifier(categories={"code": range(14)}).fit(X, FLOWERS[1])
    assert [column.values is None for column in fit.columns_] == [True, True, False]


def test_tuples_as_values_survive_saving(tmp_path):
    X = pd.DataFrame({"place": [(0, 1), (1, 0)] * 3})
    pb.save(NaiveBayesClassifier().fit(X, [0, 1] * 3), tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc").predict(X).tolist() == [0, 1] * 3


def test_a_model_too_wide_for_quadrature_is_checked_against_an_estimate(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 3))
    y = X @ [1.0, -1.0, 0.5] + rng.logistic(size=80) > 0
    fit = ProbabilityClassifier(random_state=seed, progressbar=False).fit(X, y)
    report = fit.check(alpha=1e-4)
    assert (report.method, report.verdict) == ("importance", "agrees")
    fit.draws_["posterior"]["layer_1"] = fit.draws_["posterior"]["layer_1"] * 1.2
    assert fit.check().verdict == "disagrees"
