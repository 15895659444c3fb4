"""The studies' own mathematics, and short runs of their scripts."""

import hashlib
import importlib
import json
import sys
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import _data
import numpy as np
import pandas as pd
import pytest
from _study import Finding, launch
from numpy.testing import assert_allclose
from scipy import stats

import ppl_bayes as pb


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


def test_the_studies_of_grammars(run, tmp_path):
    assert set(run("six_types")["outcome"]) == {"reproduces"}
    gaps = run("subtree_sampler")["reproduced"]
    assert gaps["5-4, seen once: plain, 10,000 steps"] < 0.2 and gaps.iloc[-1] < 1e-9
    run("five_four")
    chances = pd.read_csv(tmp_path / "five_four" / "table.csv", index_col="object")["chance"]
    assert_allclose(chances[["T1", "T7"]], [0.566200, 0.072650], atol=1e-6)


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


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder on loopback, in place of a file's public source."""
    (folder := tmp_path / "public").mkdir()
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=[0.02], daemon=True).start()

        def publish(name, sha256, *served):
            urls = tuple(f"http://127.0.0.1:{http.server_port}/{each}" for each in served)
            monkeypatch.setitem(
                _data.SOURCES, name, _data.Source("the test's archive", urls, sha256)
            )
            return folder / served[-1]

        yield publish
        http.shutdown()


def test_a_file_is_fetched_once_and_again_if_the_cache_is_damaged(server):
    served = server("coal.csv", hashlib.sha256(b"date").hexdigest(), "gone.csv", "coal.csv")
    served.write_bytes(b"date")
    _data.fetch("coal.csv").write_bytes(b"dat")
    assert _data.fetch("coal.csv").read_bytes() == b"date"
    served.unlink()
    assert _data.fetch("coal.csv").read_bytes() == b"date"


def test_zipped_json_is_checked_by_its_content(server):
    served = server("d.json", hashlib.sha256(b'{"a": 1.0, "b": []}').hexdigest(), "d.json.zip")
    with zipfile.ZipFile(served, "w") as archive:
        archive.writestr("d.json", '{"b":[],\n"a":1}')
    assert json.loads(_data.fetch("d.json").read_text()) == {"a": 1, "b": []}


@pytest.mark.parametrize(("content", "cause"), [(None, "HTTPError"), (b"other", "checksum")])
def test_a_study_names_the_file_that_it_cannot_get(server, run, capsys, tmp_path, content, cause):
    served = server("UScrime.csv", hashlib.sha256(b"right").hexdigest(), "UScrime.csv")
    if content:
        served.write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        run("us_crime")
    said = capsys.readouterr().err
    assert [x in said for x in ("needs UScrime.csv", cause, "test's archive: http")] == [True] * 3
    assert not list((tmp_path / "cache").iterdir())


def test_the_checksums_are_those_of_the_public_files(shared):
    for name, source in _data.SOURCES.items():
        assert _data.checksum(next((shared / "data").rglob(name))) == source.sha256, name


def test_the_turtles_bayes_factor_reproduces(run, shared):
    assert run("turtles", "--data", shared / "data")["outcome"].iloc[0] == "reproduces"


def test_the_evidence_of_the_seizures_reproduces(run, shared):
    found = run("latent_counts", "--data", shared / "data")
    assert found["outcome"].iloc[0] == "reproduces"


def test_laplaces_method_errs_as_stirlings_formula_does():
    """Under a flat prior on its log rate, a count of 5 has the evidence 4! / 5!."""
    from latent_counts import laplace

    found = laplace(np.array([5]), np.zeros(1), np.array([[1e4]])) + np.log(
        1e4 * (2 * np.pi) ** 0.5
    )
    assert found == pytest.approx(np.log(1 / 5) - 1 / 60, abs=1e-4)


def test_without_clutch_effects_the_turtles_evidence_is_a_double_integral():
    from turtles import models

    table = pd.DataFrame(
        {"y": [0, 1, 1, 0, 1], "x": [-1, 0.5, 2, 0, -0.3], "clutch": [1, 1, 2, 2, 3]}
    )
    a, b = np.meshgrid(*[np.arange(-20, 20, 0.05)] * 2)
    fits = [stats.norm.cdf((2 * y - 1) * (a + b * x)) for y, x in zip(table["y"], table["x"])]
    total = (np.prod(fits, 0) * stats.norm.pdf([a, b], 0, 10**0.5).prod(0)).sum() * 0.05**2
    found = pb.compare({"plain": models(table)["weight alone"]})["log_evidence"].item()
    assert found == pytest.approx(np.log(total), abs=1e-6)


def test_posteriordb_reproduces(run, shared):
    assert set(run("posteriordb", "--data", shared / "data")["outcome"]) == {"reproduces"}


def test_a_posteriordb_regression_on_made_up_data_is_least_squares():
    from posteriordb import solve

    income, male = np.random.default_rng(0).lognormal(size=40), np.arange(40) % 2
    data = {"earn": income, "height": np.arange(40.0), "male": male}
    rows = solve(np.random.default_rng(0), "made-logearn_interaction", ["beta"], {"made": data})
    x = np.column_stack([np.ones(40), data["height"], male, data["height"] * male])
    assert_allclose([row["our_mean"] for row in rows], np.linalg.lstsq(x, np.log(income))[0], 1e-5)


def test_the_audit_of_applied_models_sees_a_wrong_answer(seed):
    from applied_audit import audit
    from cases.applied_cases import CASES

    truth = CASES["pump_failures"]()[1]
    name = next(name for name, x in truth.items() if isinstance(x, dict) and "sd" in x)
    truths = {
        "pump_failures": {name: truth[name] | {"mean": truth[name]["mean"] + truth[name]["sd"]}}
    }
    (row,) = audit(np.random.default_rng(seed), "pump_failures", "pb.sample", truths)
    assert row["error"] == pytest.approx(1, abs=0.15)


def test_us_crime_reproduces_by_laplace_and_says_that_the_exact_integral_does_not(run, shared):
    outcomes = run("us_crime", "--data", shared / "data")["outcome"]
    assert outcomes.filter(like="Laplace").tolist() == ["reproduces"] * 17
    assert outcomes["Its log Bayes factor, exact"] == "DOES NOT REPRODUCE"


def test_naive_bayes_has_its_known_accuracy_on_the_monks_problems(run, shared):
    found = run("monks", "--data", shared / "data")["reproduced"]
    assert_allclose(found.filter(like="naive Bayes"), [71.3, 61.6, 97.2], atol=0.05)
