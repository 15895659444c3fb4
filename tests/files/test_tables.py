"""Tables as people save them, and the fit and predict commands."""

import io
import json
import re
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from typer.testing import CliRunner

import ppl_bayes as pb
from ppl_bayes.cli.app import app
from ppl_bayes.files.tables import read_table
from ppl_bayes.learners import (
    GaussianRegressor,
    NaiveBayesClassifier,
    ProbabilityClassifier,
    TreeClassifier,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
CLEAN = (EXAMPLES / "seedlings.csv").read_text()


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def fit(path, *options, target="flowered", learner="naive-bayes", out=None):
    out = out or path.parent / "fit.nc"
    return run("fit", path, "--target", target, "--learner", learner, "--out", out, *options)


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.fixture(scope="module")
def evidence():
    table = pd.read_csv(io.StringIO(CLEAN))
    return NaiveBayesClassifier().fit(table.iloc[:, :-1], table["flowered"]).log_evidence_


FORMS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "full-width letters": CLEAN.replace("loam", "\uff4coam", 1),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   ").replace("\n", "\n "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a title": "Seedlings, spring trial\n\n" + CLEAN,
    "a padded title": "Seedlings,,,,\n,,,,\n" + CLEAN,
    "blank rows and stray spaces": CLEAN.replace("no\n", "no \n\n,,,,\n").replace(",", " , "),
    "letter case": CLEAN.replace("yes", "YES", 1)
    .replace("yes", "Yes", 1)
    .replace("flowered", "Flowered"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "an id": "".join(
        f"{f'plant {i}' if i else 'name'},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "no target": CLEAN + "5.0,1.0,sand,9.0,NA\n5.0,1.0,sand,9.0,?\n",
}


@pytest.mark.parametrize("form", [*FORMS, "xlsx", "parquet", "arff"])
def test_every_form_gives_the_clean_result(form, evidence, tmp_path):
    path, table = tmp_path / f"table.{form}", pd.read_csv(io.StringIO(CLEAN))
    if form == "xlsx":
        table.to_excel(path, startrow=2, startcol=1, index=False)
    elif form == "parquet":
        table.to_parquet(path)
    elif form == "arff":
        kinds = ["numeric", "real", "{sand, 'loam'}", "numeric", "{yes,no}"]
        head = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(table, kinds))
        path.write_text(f"% note\n@relation r\n{head}@data\n{CLEAN.split(maxsplit=1)[1]}% end\n")
    else:
        path = saved(tmp_path, FORMS[form])
    result = fit(path, "--json")
    assert json.loads(result.stdout)["log_evidence"] == pytest.approx(evidence)
    assert ("Notice" in result.stderr) == any(
        x in form for x in ("title", "letter", "id", "no target")
    )


@given(
    st.lists(
        st.lists(st.text('ab,; "é', min_size=1, max_size=4), min_size=3, max_size=3),
        min_size=2,
        max_size=5,
    ),
    st.sampled_from(",;\t"),
)
def test_quoted_cells_come_back(tmp_path_factory, rows, separator):
    table = pd.DataFrame(rows, columns=["one", "two", "three"]).map(lambda cell: f"x{cell}x")
    path = tmp_path_factory.mktemp("cells") / "table.txt"
    table.to_csv(path, sep=separator, index=False)
    assert read_table(path, header=True, notify=print).cells.to_dict("list") == table.to_dict(
        "list"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("13.4", "tall", "line 3 of"),
        ("13.4", '"1,340"', "may mark thousands or decimals"),
        ("13.4", "13,4", "has 6 cells, where the others have 5"),
        ("2.5,loam,", "", "Line 3 of"),
        ("water", "light", "two columns called `light`"),
        ("flowered", "bloomed", "no column `flowered`"),
    ],
)
def test_a_faulty_table_is_refused_by_line(old, new, message, tmp_path):
    result = fit(saved(tmp_path, CLEAN.replace(old, new)))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "fit.nc").exists()


def test_predictions_match_by_name_and_keep_text_as_text(tmp_path):
    table = saved(tmp_path, CLEAN.replace("yes", "=1+1").replace("sand", "<b>"))
    assert (
        fit(
            table, "--ignore", "water,height", "--report", tmp_path / "page.html", "--seed", 2
        ).exit_code
        == 0
    )
    page = (tmp_path / "page.html").read_text()
    assert ("&lt;b&gt;" in page, "= <b>" in page, "log loss" in page) == (True, False, True)
    new = saved(tmp_path, "Soil;extra;light\nLOAM;1;9,5\nclay;2;3\n", "new.csv")
    result = run("predict", tmp_path / "fit.nc", new)
    found = pd.read_csv(io.StringIO(result.stdout))
    assert list(found) == ["prediction", "p_=1+1", "p_no", "tied"]
    assert found["prediction"].tolist() == ["'=1+1", "no"]
    assert "never saw" in result.stderr
    expected = pb.load(tmp_path / "fit.nc").predict_proba(
        pd.DataFrame({"light": [9.5, 3], "soil": ["loam", None]})
    )
    assert_allclose(found.iloc[:, 1:3], expected)
    loss = saved(tmp_path, "true,no,=1+1\n=1+1,1,0\nno,0,1e9\n", "loss.csv")
    assert "'=" not in run("predict", tmp_path / "fit.nc", new, "--loss", loss).stdout


def test_a_regression_predicts_intervals_and_a_damaged_fit_is_refused(tmp_path):
    table = saved(tmp_path, CLEAN)
    assert fit(table, "--select", target="height", learner="regression").exit_code == 0
    found = pd.read_csv(io.StringIO(run("predict", tmp_path / "fit.nc", table).stdout))
    assert ((found["lower"] < found["mean"]) & (found["mean"] < found["upper"])).all()
    assert fit(table, out=table).exit_code == 2
    assert "--noise does not apply" in fit(table, "--noise", 0).stderr
    with h5py.File(tmp_path / "fit.nc", "r+") as stored:
        stored["fit/mean"][0] += 1
    assert "is damaged" in run("predict", tmp_path / "fit.nc", table).stderr


UCI = {
    "agaricus-lepiota.data": ("1", 8124),
    "car.data": ("7", 1728),
    "house-votes-84.data": ("1", 435),
    "tic-tac-toe.data": ("10", 958),
    "monks-1.train": ("1", 124),
    "monks-3.test": ("1", 432),
    "vote.arff": ("Class", 435),
    "weather.nominal.arff": ("play", 14),
}


@pytest.mark.parametrize("name", UCI)
@pytest.mark.parametrize("learner", ["naive-bayes", "joint-bayes"])
def test_public_tables_fit_as_they_are(shared, name, learner, tmp_path):
    options = ["--json"] if name.endswith("arff") else ["--json", "--no-header"]
    result = fit(
        shared / "data" / "uci" / name,
        *options,
        target=UCI[name][0],
        learner=learner,
        out=tmp_path / "f.nc",
    )
    assert json.loads(result.stdout)["rows"] == UCI[name][1]
    if name.startswith("weather") and learner == "naive-bayes":
        day = saved(tmp_path, "outlook,temperature,humidity,windy\nsunny,cool,high,TRUE\n")
        found = pd.read_csv(
            io.StringIO(run("predict", tmp_path / "f.nc", day, "--rule", "ml").stdout)
        )
        assert found["p_no"].item() == pytest.approx(0.79541735)


def test_challenger(shared, tmp_path):
    path = shared / "data" / "uci" / "challenger_data.csv"
    assert (
        "'Challenger Accident'" in fit(path, target="Damage Incident", out=tmp_path / "f.nc").stderr
    )
    table = pd.read_csv(path).iloc[:-1].dropna()
    best = ProbabilityClassifier(rule="ml").fit(table[["Temperature"]], table["Damage Incident"])
    assert_allclose([best.intercept_[0], best.coef_[0, 0]], [15.0429, -0.2322], atol=5e-5)


def test_us_crime_inclusion_probabilities(shared):
    table = pd.read_csv(shared / "data" / "misc" / "UScrime.csv", index_col=0)
    logs = np.log(table.drop(columns="So")).assign(So=table["So"])[table.columns]
    found = GaussianRegressor(prior="g", select=True).fit(logs.drop(columns="y"), logs["y"])
    published = "8504 2307 9776 6655 4216 1567 1603 3302 6793 2083 5996 3125 9975 8963 3333"
    assert_allclose(
        1e4 * found.inclusion_probabilities_, list(map(int, published.split())), atol=0.5
    )


def certified_regression(shared, name, degree):
    lines = (shared / "data" / "nist" / f"{name}.dat").read_text().splitlines()
    certified = [float(x.split()[1]) for x in lines[30:59] if x.split() and x.split()[0][0] == "B"]
    data = np.loadtxt(lines[60:])
    return data[:, 1:] ** np.arange(1, degree + 1), data[:, 0], certified


@pytest.mark.parametrize(
    ("name", "degree", "digits"),
    [("Norris", 1, 9), ("Longley", 1, 9), ("Filip", 10, 6), ("Wampler1", 5, 8)],
)
def test_certified_regressions(shared, name, degree, digits):
    X, y, certified = certified_regression(shared, name, degree)
    found = GaussianRegressor(prior="flat").fit(X, y)
    assert_allclose([found.intercept_, *found.coef_], certified, rtol=10.0**-digits)
    assert np.isfinite(found.predict_interval(X)).all()


def test_a_tree_fit_is_checked_drawn_and_used(tmp_path):
    table, page = saved(tmp_path, CLEAN), tmp_path / "fit.html"
    options = (
        "--values",
        "flowered=no,yes",
        "--max-depth",
        2,
        "--bins",
        2,
        "--ignore",
        "height",
        "--report",
        page,
    )
    assert "of depth at most 2" in fit(table, *options, learner="tree").stdout
    assert 'alt="The MAP tree"' in page.read_text()
    assert "says of flowered" in page.read_text()
    assert "were not checked" not in page.read_text()
    rows = pd.read_csv(table).drop(columns="height")
    expected = TreeClassifier(max_depth=2, bins=2).fit(rows.iloc[:, :-1], rows["flowered"])
    found = pd.read_csv(io.StringIO(run("predict", tmp_path / "fit.nc", table).stdout))
    assert found["p_yes"].tolist() == pytest.approx(expected.predict_proba(rows)[:, 1], abs=1e-6)
    assert "--max-depth takes" in fit(table, "--max-depth", "deep", learner="tree").stderr
    assert "--max-depth does not apply" in fit(table, "--max-depth", 2).stderr


def test_whole_numbers_keep_their_order_unless_declared_categorical(tmp_path):
    table = saved(tmp_path, "age,flowered\n" + "".join(f"{n},{n > 4}\n" for n in [*range(9)] * 3))
    assert "age <= 4.5" not in fit(table, "--categorical", "Age", learner="tree").stdout
    assert "age <= 4.5" in fit(table, learner="tree").stdout
    found = json.loads(
        run(
            "predict", tmp_path / "fit.nc", saved(tmp_path, "age\n40\n", "new.csv"), "--json"
        ).stdout
    )
    assert found["predictions"][0]["p_True"] > 0.95
    assert "cannot be numbers" in fit(table, "--numeric", "age", learner="concept").stderr
    assert "both" in fit(table, "--numeric", "age", "--categorical", "age").stderr


def two_columns(tmp_path, values, labels):
    rows = "".join(f"{value};{label}\n" for value, label in zip(values, labels))
    return saved(tmp_path, "code;y\n" + rows * 10)


@pytest.mark.parametrize(
    ("values", "labels", "options"),
    [
        (["1.1", "1.10", "2.1", "2.10"], "abcd", ["--categorical", "code"]),
        (["1.1", "1.10"], "ab", ["--values", "code=1.1,1.10"]),
        (["01", "1", "001"], "abc", ["--categorical", "code"]),
        (["89014103211118510", "89014103211118511"], "ab", []),
        (["AA", "Aa", "aa"], "abc", ["--values", "code=AA,Aa,aa"]),
        (["NA", "EU", ""], "abc", ["--values", "code=NA,EU"]),
        ("pq", ["01", "02"], []),
        ("pq", ["0.5", "1.5"], ["--categorical", "y"]),
    ],
)
def test_codes_that_look_alike_stay_apart(values, labels, options, tmp_path):
    table = two_columns(tmp_path, values, labels)
    assert fit(table, *options, target="y", learner="tree").exit_code == 0
    found = pd.read_csv(io.StringIO(run("predict", tmp_path / "fit.nc", table).stdout), dtype=str)
    assert found["prediction"].tolist() == list(labels) * 10
    assert set(found["tied"]) == {"False"}


def test_a_fit_made_in_python_keeps_its_values_at_the_command(tmp_path):
    for values in ([89014103211118510, 89014103211118511], ["NA", "EU"]):
        X = pd.DataFrame({"code": values * 10})
        pb.save(NaiveBayesClassifier().fit(X, ["a", "b"] * 10), tmp_path / "fit.nc")
        result = run("predict", tmp_path / "fit.nc", two_columns(tmp_path, values, "ab"))
        assert_allclose(pd.read_csv(io.StringIO(result.stdout))["p_a"][:2], [11 / 12, 1 / 12])
    assert (
        "--prob is for"
        in run("predict", tmp_path / "fit.nc", tmp_path / "table.csv", "--prob", 0.5).stderr
    )


def test_an_id_in_camel_case_is_left_out(tmp_path):
    rows = "".join(f"{n},{n},{n > 4}\n" for n in range(30))
    result = fit(saved(tmp_path, "PlantId,acid,flowered\n" + rows), "--json")
    assert list(json.loads(result.stdout)["columns"]) == ["acid"]


def facts(path, *options, **names):
    result = fit(path, "--json", *options, **names)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("label", ["Total", "Summe", "Average", "All"])
def test_a_row_of_totals_is_left_out(label, evidence, tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN))
    last = table.agg("mean" if label[0] == "A" else "sum", numeric_only=True).round(2)
    line = f"{last['light']},{last['water']},{label},{last['height']},no\n"
    line += "1.0,2.0,SD,3.0,no\n" + "".join(f",,note {n},,\n" for n in range(4))
    found, notices = facts(saved(tmp_path, CLEAN + line))
    assert found["log_evidence"] == pytest.approx(evidence)
    assert "Line 16 holds totals" in notices


def test_a_row_that_only_resembles_totals_is_kept(tmp_path):
    assert facts(saved(tmp_path, CLEAN + "1.5,2.5,total loss,3.5,no\n"))[0]["rows"] == 15
    table = saved(tmp_path, CLEAN + "1.5,2.5,Total,3.5,no\n")
    assert "Line 16" in fit(table).stderr
    assert [facts(table, "--totals", x)[0]["rows"] for x in ("keep", "drop")] == [15, 14]


def test_values_that_differ_by_a_full_stop_are_one(tmp_path):
    assert "loam. is read as loam" in facts(saved(tmp_path, CLEAN.replace("loam", "loam.", 1)))[1]


def test_a_typographic_minus_is_a_minus(tmp_path):
    text = "x,y\n" + "".join(f"{n - 5.5},{2 * n + n % 2}\n" for n in range(12))
    plain, typeset = (
        facts(saved(tmp_path, each), target="y", learner="regression")[0]
        for each in (text, text.replace("-", "\N{MINUS SIGN}"))
    )
    assert plain == typeset


def test_free_text_with_a_repeat_is_left_out(tmp_path):
    rows = "".join(f"{f'A/{n}' if n % 2 else max(n, 2)},{n % 3},{n % 2}\n" for n in range(60))
    found, notices = facts(saved(tmp_path, "ticket,deck,flowered\n" + rows))
    assert (list(found["columns"]), "`ticket` seldom" in notices) == (["deck"], True)


def test_a_named_parquet_index_is_a_column(evidence, tmp_path):
    pd.read_csv(io.StringIO(CLEAN)).set_index("soil").to_parquet(tmp_path / "t.parquet")
    assert facts(tmp_path / "t.parquet")[0]["log_evidence"] == pytest.approx(evidence)


def test_a_workbook_loses_nothing_in_silence(tmp_path):
    book, notices = openpyxl.Workbook(), []
    rows = [
        ["Trial"],
        ["plot", "ratio", "twice"],
        ["a", 1, "=B3*2"],
        [None, "#DIV/0!", 4],
        ["b", 3, 6],
    ]
    for row in rows:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "t.xlsx")
    cells = read_table(tmp_path / "t.xlsx", header=True, notify=notices.append).cells.fillna("?")
    assert cells.to_numpy().tolist() == [["a", "1", "?"], ["a", "?", "4"], ["b", "3", "6"]]
    expected = "title", "`plot`, a merged", "`ratio` has #DIV/0! in line 4", "`twice` has a formula"
    assert [part in notice for part, notice in zip(expected, notices)] == [True] * 4


def test_arff_remarks_dates_and_fractions(tmp_path):
    head = (
        "@relation r\n@attribute 'a % b' {5%,'c % d'}% remark\n@ATTRIBUTE n INTEGER [0,9] % too\n"
    )
    text = f"{head}@attribute day date 'yyyy-MM-dd'\n@data\n5%,1.7,2020-01-01 % row\n'c % d',?,?\n"
    cells = read_table(saved(tmp_path, text, "t.arff"), header=True, notify=print).cells.fillna("?")
    assert cells.to_dict("list") == {
        "a % b": ["5%", "c % d"],
        "n": ["1.7", "?"],
        "day": ["2020-01-01", "?"],
    }


def test_a_declared_class_with_no_rows_keeps_its_column_and_never_wins(tmp_path):
    fit(table := saved(tmp_path, CLEAN), "--values", "flowered=no,yes,maybe")
    found = pd.read_csv(io.StringIO(run("predict", tmp_path / "fit.nc", table).stdout))
    assert found["p_maybe"].tolist() == [0] * 14


def test_a_report_on_a_larger_table_checks_a_part_and_gives_the_true_score(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    echoes = (
        pd.DataFrame(rng.normal(y)[:, None] + rng.normal(0, 0.05, (300, 70)))
        .round(3)
        .add_prefix("x")
    )
    echoes.assign(y=y).to_csv(table := tmp_path / "t.csv", index=False)
    assert "fold 5 of 5" in fit(table, "--report", tmp_path / "page.html", target="y").stderr
    page = (tmp_path / "page.html").read_text()
    assert "rows at random" in page and "verdict agrees" in page
    loss = float(re.findall(r">([\d.]+)</td>", page[page.index("<td>optimal") :])[1])
    folds = StratifiedKFold(5, shuffle=True, random_state=1)
    logs = cross_val_predict(
        NaiveBayesClassifier(), echoes, y, cv=folds, method="predict_log_proba"
    )
    assert loss == pytest.approx(-logs[range(300), y].mean(), rel=0.01) and loss > 4


@pytest.mark.parametrize(
    ("name", "degree"), [("Norris", 1), ("Longley", 1), ("Filip", 10), ("Wampler1", 5)]
)
def test_the_default_prior_keeps_to_certified_regressions(shared, name, degree):
    X, y, certified = certified_regression(shared, name, degree)
    assert_allclose(GaussianRegressor().fit(X, y).coefficients()["estimate"], certified, rtol=0.002)
