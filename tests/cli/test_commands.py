import json
import os
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from typer.testing import CliRunner

import ppl_bayes as pb
from ppl_bayes.cli.app import app

EXAMPLES = Path(__file__).parents[2] / "examples"
MODELS = """
import pymc as pm
print("building")
def model():
    with pm.Model(coords={"side": ["=cmd()", "<i>x</i>"]}) as built:
        pm.Bernoulli("=z", [0.3, 0.6], dims="side")
    return built
other = model()
number = 3
"""


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def models(tmp_path):
    (tmp_path / "mine.py").write_text(MODELS)
    return tmp_path / "mine.py"


def write_draws(path, values):
    group = xr.Dataset({"=z": (("chain", "draw", "side"), values.astype(int))})
    xr.DataTree.from_dict({"posterior": group}).to_netcdf(path)
    return path


def test_help_imports_nothing_heavy():
    code = (
        "import sys, ppl_bayes.cli.app; print([x for x in ('pymc', 'numpy') if x in sys.modules])"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "[]\n"
    )


def test_results_are_utf8_whatever_the_locale(tmp_path):
    source = "import pymc as pm\nwith pm.Model() as model:\n    pm.Bernoulli('θ', 0.3)\n"
    (tmp_path / "greek.py").write_text(source, "utf-8")
    code = "from ppl_bayes.cli.app import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", code, "query", tmp_path / "greek.py"],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},  # as a pipe has on Windows
    )
    assert result.returncode == 0
    assert "θ" in result.stdout.decode("utf-8")


def test_reproduce_writes_its_three_kinds_of_file(tmp_path):
    result = run("reproduce", "three_hypotheses", "--out", tmp_path / "new", "--json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "agrees")
    claims = pd.read_csv(tmp_path / "new" / "claims.csv")
    assert list(claims) == ["scenario", "claim", "printed", "exact", "sampled", "mcse", "verdict"]
    assert claims["sampled"][0] == pytest.approx(0.4, abs=0.04)
    with az.from_netcdf(tmp_path / "new" / "three_hypotheses.nc") as stored:
        assert stored.attrs["ppl_bayes_format_version"] == 2
        assert stored.posterior["label"].mean() == claims["sampled"][0]
        np.testing.assert_allclose(stored["variants/second/exact/h/probability"], [0.3, 0.4, 0.3])
    page = (tmp_path / "new" / "index.html").read_text()
    assert "data:image/png" in page
    assert 'src="http' not in page


def test_check_samples_a_model_and_keeps_names_as_text(models, tmp_path):
    result = run("check", f"{models}:other", "--out", tmp_path / "out", "--json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "agrees")
    assert "<i>" not in (tmp_path / "out" / "index.html").read_text()
    assert "'=z[=cmd()]" in pd.read_csv(tmp_path / "out" / "table.csv")["row"].tolist()
    assert pb.load(tmp_path / "out" / "report.nc").verdict == "agrees"


@pytest.mark.parametrize(
    ("draws", "chances", "status"), [(1000, [0.5, 0.5], 1), (20, [0.3, 0.6], 3)]
)
def test_the_exit_status_is_the_verdict(models, tmp_path, draws, chances, status):
    values = np.random.default_rng(0).random((4, draws, 2)) < chances
    assert (
        run("check", models, "--draws", write_draws(tmp_path / "d.nc", values)).exit_code == status
    )


def test_bad_input_gets_one_line(models, tmp_path):
    (tmp_path / "empty.py").write_text("x = 1")
    (tmp_path / "broken.py").write_text("\n\n1 / 0")
    for words, message in [
        (["check", tmp_path / "absent.py"], "There is no file"),
        (["check", tmp_path / "empty.py"], "has no pm.Model called `model`"),
        (["check", tmp_path / "broken.py"], "line 3: ZeroDivisionError"),
        (["check", f"{models}:number"], "gives int, not a pm.Model"),
        (["check", models, "--draws", models], "is not a netCDF file"),
        (
            ["check", models, "--draws", write_draws(tmp_path / "d.nc", np.ones((1, 9, 3)))],
            "has shape (2,)",
        ),
        (["check", models, "--exact-method", "quadrature"], "`=z` is discrete"),
        (["query", EXAMPLES / "cellar.bif", "--given", "floor=wet"], "dry, damp, flooded"),
        (
            ["query", EXAMPLES / "cellar.bif", "--given", "leak=no", "--given", "burst_pipe=yes"],
            "probability zero",
        ),
        (["reproduce", "cancer"], "cancer_test, lab_threshold"),
    ]:
        result = run(*words)
        errors = result.stderr.replace("building\n", "").splitlines()
        assert (result.exit_code, result.stdout, len(errors)) == (2, "", 1)
        assert message in errors[0]


def test_query_a_network_and_a_model_file():
    found = json.loads(
        run("query", EXAMPLES / "cellar.bif", "--given", "burst_pipe=yes", "--json").stdout
    )
    assert found["evidence_probability"] == pytest.approx(0.3 * 0.05 + 0.7 * 0.01)
    assert found["marginals"]["old_house"]["yes"] == pytest.approx(15 / 22)
    assert found["most_probable_explanation"]["state"]["floor"] == "flooded"
    assert found["most_probable_explanation"]["probability"] == pytest.approx(
        15 / 22 * 0.6 * 0.995 * 0.5
    )
    assert "one of 6 that tie" in run("query", EXAMPLES / "dice.py").stdout
    assert (
        "P(evidence) = 0.1666667"
        in run("query", EXAMPLES / "dice.py", "--given", "dice=[2,5]").stdout
    )


@pytest.fixture(scope="module")
def report():
    with pm.Model(coords={"pair": [(1, 2), (3, 4)], "k_states": ["é", "b"]}) as model:
        pm.Normal("x", pm.Bernoulli("k", 0.3), dims="pair")
    exact = pb.exact_posterior(model)
    return pb.check_draws(exact.sample(100, random_seed=1), exact)


def test_a_report_comes_back_whole(report, tmp_path):
    pb.save(report, tmp_path / "r.nc")
    loaded = pb.load(tmp_path / "r.nc")
    assert str(loaded) == str(report)
    pd.testing.assert_frame_equal(
        loaded.table, report.table, check_dtype=False, check_index_type=False
    )
    np.testing.assert_array_equal(loaded.draws.posterior["x"], report.draws.posterior["x"])
    assert len(loaded.plot().viz["figure"].item().axes) == 3


def test_a_failed_save_loses_nothing_and_bad_files_are_named(report, tmp_path):
    path = tmp_path / "d.nc"
    pb.save(report.draws, path)
    unstorable = report.draws.copy()
    unstorable.attrs["odd"] = object()
    with pytest.raises(TypeError):
        pb.save(unstorable, path)
    tree = pb.load(path)
    assert tree.posterior["k"].equals(report.draws.posterior["k"])
    assert [each.name for each in tmp_path.iterdir()] == ["d.nc"]
    tree.attrs["ppl_bayes_format_version"] = 3
    tree.to_netcdf(path)
    with pytest.raises(ValueError, match="format version 3"):
        pb.load(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ValueError, match="damaged"):
        pb.load(path)


def test_calibrate_writes_a_page_and_refuses_a_potential(tmp_path):
    options = "--sampler", "collapsed", "--simulations", 4, "--jobs", 1, "--json"
    result = run("calibrate", EXAMPLES / "doses.py", *options, "--out", tmp_path)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["failed"], len(found["table"])) == (3, 0, 3)
    assert "too few" in (tmp_path / "index.html").read_text(encoding="utf-8")
    refused = run("calibrate", EXAMPLES / "dice.py")
    assert refused.exit_code == 2 and "Potential `seven`" in refused.stderr


def test_query_writes_a_page(tmp_path):
    command = [
        "query",
        str(EXAMPLES / "cellar.bif"),
        "--given",
        "floor=damp",
        "--out",
        str(tmp_path),
    ]
    printed = CliRunner().invoke(app, command).stdout
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "data:image/png" in page and "floor = damp" in page
    assert next(line for line in printed.splitlines() if line.startswith("P(evidence)")) in page


def test_check_judges_draws_of_a_model_with_no_reference(tmp_path):
    (tmp_path / "wide.py").write_text(
        "import pymc as pm\nwith pm.Model() as model:\n    x = pm.StudentT('x', 4, shape=40)\n"
        "    pm.Potential('link', 1e-9 * pm.math.sin(x.sum()))\n"
    )
    values = np.random.default_rng(0).standard_t(4, (4, 500, 40)) + 0.5 * (np.arange(40) == 7)
    group = xr.Dataset({"x": (("chain", "draw", "x_dim_0"), values)})
    xr.DataTree.from_dict({"posterior": group}).to_netcdf(tmp_path / "draws.nc")
    result = run(
        "check", tmp_path / "wide.py", "--draws", tmp_path / "draws.nc", "--out", tmp_path, "--json"
    )
    found = json.loads(result.stdout)
    assert (result.exit_code, found["method"]) == (1, "identities")
    assert "x[7] lie too high" in found["reasons"][0]
    assert "By identities" in (tmp_path / "index.html").read_text()
