"""The studies' own mathematics, and short runs of their scripts."""

import importlib
import json
import sys

import numpy as np
import pandas as pd
import pytest
from _study import Finding, launch
from numpy.testing import assert_allclose


@pytest.fixture
def run(tmp_path, monkeypatch, seed):
    def run(name, *options):
        module = importlib.import_module(name)
        words = ["--quick", "--jobs", 1, "--seed", seed, "--out", tmp_path, *options]
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        monkeypatch.setitem(sys.modules, "__main__", module)
        launch(module.main)
        assert json.loads((tmp_path / name / "settings.json").read_text())["versions"]["pymc"]
        assert (tmp_path / name / "figure.pdf").read_bytes().startswith(b"%PDF")
        return pd.read_csv(tmp_path / name / "comparison.csv", index_col="quantity")

    return run


@pytest.mark.parametrize(
    ("value", "error", "outcome"),
    [(1.5, 0.1, "reproduces"), (1.95, 0.1, "too noisy to tell"), (2.2, 0.1, "too noisy to tell"),
     (2.4, 0.1, "DOES NOT REPRODUCE"), (0.999, 0, "DOES NOT REPRODUCE"), (np.nan, 0, "too noisy to tell")],
)  # fmt: skip
def test_a_finding_is_judged_with_its_error(value, error, outcome):
    assert Finding("x", value, error, "1 to 2", (1, 2)).outcome == outcome


def test_the_number_game_reproduces(run):
    assert set(run("number_game")["outcome"]) == {"reproduces"}


def test_before_any_example_the_errors_are_those_of_the_prior(seed):
    from factor_of_two import learn

    rows = pd.DataFrame(learn(np.random.default_rng(seed), "most likely label", 1))
    first, share = rows[rows["examples"] == 0].set_index("rule")["error"], 0.55 / 32
    assert_allclose(first[["optimal", "Gibbs"]], [share, share + (1 - 2 * share) / 32])


def test_the_perceptron_theory_matches_its_table():
    from perceptron import theory

    expected = [[0.3384, 0.2544], [0.2403, 0.1745], [0.1180, 0.0839]]
    assert_allclose([theory(load) for load in (1, 2, 5)], expected, atol=6e-5)


def test_the_monks_concepts_have_their_published_sizes():
    from tree_rules import concept

    assert [concept(problem)[1].sum() for problem in (1, 2, 3)] == [216, 142, 228]


def test_naive_bayes_and_logistic_regression_both_learn(run, tmp_path):
    run("naive_or_logistic")
    table = pd.read_csv(tmp_path / "naive_or_logistic" / "table.csv")
    errors = table.pivot_table("error", ["data", "learner"], "examples")
    assert (errors[280] < np.minimum(errors[5], 0.12)).all()


def test_a_change_point_in_made_up_dates_matches_its_formula(run, tmp_path):
    dates = [*np.linspace(1900, 1919.9, 70), *np.linspace(1921, 1940, 8)]
    pd.DataFrame({"date": dates}).to_csv(tmp_path / "coal.csv")
    outcomes = run("coal_mining", "--data", tmp_path)["outcome"]
    assert outcomes.filter(like="exact").tolist() == ["reproduces"] * 3
    assert "DOES NOT REPRODUCE" not in set(outcomes)


def test_a_study_names_the_file_that_it_lacks(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("us_crime")
    assert "needs UScrime.csv" in capsys.readouterr().err


def test_us_crime_reproduces_by_laplace_and_says_that_the_exact_integral_does_not(run, shared):
    outcomes = run("us_crime", "--data", shared / "data")["outcome"]
    assert outcomes.filter(like="Laplace").tolist() == ["reproduces"] * 17
    assert outcomes["Its log Bayes factor, exact"] == "DOES NOT REPRODUCE"


def test_naive_bayes_has_its_known_accuracy_on_the_monks_problems(run, shared):
    found = run("monks", "--data", shared / "data")["reproduced"]
    assert_allclose(found.filter(like="naive Bayes"), [71.3, 61.6, 97.2], atol=0.05)
