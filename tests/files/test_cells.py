"""A cell with one sensible reading gets it. One with two is refused, with the flag that settles it."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import ppl_bayes as pb
from ppl_bayes.cli.app import app
from ppl_bayes.files.numerals import readings


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def fit_file(folder, *options):
    learner = "--target", "y", "--learner", "regression"
    return run("fit", folder / "t.csv", *learner, "--out", folder / "f.nc", *options)


@pytest.fixture
def fit(tmp_path):
    """Of y = 2 * value, where the column x has these cells. Another column says nothing."""

    def fit(cells, values, *options, name="x", separator=","):
        rows = [
            (cell, i % 3, round(2 * value + i % 2))
            for i, (cell, value) in enumerate(zip(cells, values))
        ]
        text = "".join(
            separator.join(map(str, row)) + "\n" for row in [(name, "shift", "y"), *rows]
        )
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return fit_file(tmp_path, *options)

    return fit


@pytest.fixture
def predict(tmp_path):
    def predict(text):
        (tmp_path / "new.csv").write_text(text, "utf-8")
        result = run("predict", tmp_path / "f.nc", tmp_path / "new.csv")
        return (
            result.stderr
            if result.exit_code
            else pd.read_csv(io.StringIO(result.stdout))["mean"].tolist()
        )

    return predict


@given(
    st.integers(-(10**11), 10**11),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "$ {}", "{} kg", "{}%"]),
)
def test_a_number_comes_back_however_it_is_written(cents, marks, form):
    digits = f"{abs(cents) / 100:,.2f}".translate(str.maketrans(",.", marks))
    for text in (
        (f"({form.format(digits)})", f"-{form.format(digits)}")
        if cents < 0
        else (form.format(digits),)
    ):
        found = readings(pd.Series([text], dtype="str")).iloc[0]
        assert (found[marks[1]], found["unit"]) == (cents / 100, form.strip("{} "))


@pytest.mark.parametrize(
    ("write", "separator", "options"),
    [
        ("{} kg".format, ",", ()),
        (lambda x: f'"${x:,}.00"', ",", ()),
        (lambda x: f"{x:,},0".replace(",", ".", x > 999), ";", ()),
        (lambda x: f"{x:,}".replace(",", "."), ";", ("--decimal", "comma")),
        (lambda x: f"{x:,}".replace(",", "."), "\t", ("--decimal", "comma")),
        (lambda x: f"{x:,}", ";", ("--decimal", "point")),
    ],
)
def test_written_numbers_are_numbers(write, separator, options, fit, predict):
    values = range(600, 1600, 50)
    assert ("--decimal" in fit(map(write, values), values, separator=separator).stderr) == bool(
        options
    )
    assert fit(map(write, values), values, *options, separator=separator).exit_code == 0
    assert predict(f"x{separator}shift\n{write(725)}{separator}1\n") == pytest.approx([1450], abs=2)
    if "point" not in options:
        assert predict(f"x{separator}shift\n{write(1525)}{separator}1\n") == pytest.approx(
            [3050], abs=2
        )


def test_units_must_agree(fit, predict):
    values = range(10, 210, 10)
    assert "line 21" in fit([*(f"{x} kg" for x in values[:-1]), "9 g"], values).stderr
    fit([f"{x} kg" for x in values], values)
    assert "in kg, but line 2" in predict("x,shift\n35 lb,1\n")


@pytest.mark.parametrize(
    ("cells", "flag", "settled", "is_apart"),
    [
        (["EU", "NA", "AS"], "--missing", ["--missing", ""], True),
        (["EU", "NA", "AS"], "--missing", ["--missing", "NA"], False),
        (['"EU"', "NA", '"AS"'], None, [], False),
        (["YES", "NA", "NO"], None, [], False),
        (["K", "Na", "Li"], None, [], True),
        (["AA", "Aa", "aa"], "--ignore-case", ["--values", "x=AA,Aa,aa"], True),
        (["Co", "CO", "Ni"], "--values", ["--ignore-case"], False),
        (["yes", "Yes", "no"], None, [], False),
    ],
)
def test_a_code_that_may_be_missing_or_another_is_asked_about(
    cells, flag, settled, is_apart, fit, predict
):
    rows = np.repeat(cells, 9), np.repeat([10, 90, 20], 9)
    first = fit(*rows)
    assert first.exit_code == 0 if flag is None else flag in first.stderr
    assert fit(*rows, *settled).exit_code == 0
    assert (abs(predict(f"x,shift\n{cells[1]},1\n")[0] - 180) < 2) == is_apart


def test_a_mark_for_missing_is_remembered(fit, predict):
    fit([*range(20), -999], [*range(20), 9], "--missing", "-999")
    assert predict("x,shift\n-999,1\n") == predict("x,shift\n,1\n")


def test_only_a_counter_is_taken_for_one(fit):
    gas = np.random.default_rng(0).permutation(900)[:30]
    for cells, is_left_out in ((gas, False), (gas / 100, False), (range(1, 31), True)):
        assert ("left out" in fit(cells, gas, name="NO").stderr) == is_left_out


@pytest.mark.parametrize("layout", ["T12", "1a2b", "a1b2", "1a2bT", "T1a2b"])
def test_totals_are_left_out_wherever_they_stand(layout, tmp_path):
    rows = pd.DataFrame(
        {"kind": "flat", "area": 30 + 5 * np.arange(12), "y": 1300 + np.arange(12) ** 3}
    )
    parts = {"1": rows[:5], "2": rows[5:]}
    for key, label, part in (
        ("a", "Subtotal", rows[:5]),
        ("b", "West Total", rows[5:]),
        ("T", "Total", rows),
    ):
        parts[key] = part.sum().to_frame().T.assign(kind=label)
    pd.concat(parts[key] for key in layout).to_csv(tmp_path / "t.csv", index=False)
    fit_file(tmp_path)
    assert "on 12 rows" in pb.load(tmp_path / "f.nc").summary()


def test_predictions_keep_their_rows(fit, predict):
    fit(range(20), range(20), "--ignore", "shift")
    for text in ('x\n1\n""\n3\n', "x\n1\n\n3\n\n", "x,note\n1,a\n,\n \n\n3,c\n,\n"):
        assert predict(text) == pytest.approx([2.5, 19.5, 6.5], abs=0.1)


def test_a_file_of_one_column_is_not_split(fit, predict):
    fit(
        [f"{x} year{'s' * (x != 1)}" for x in range(20)],
        range(20),
        "--ignore",
        "shift",
        name="time at sea",
    )
    assert predict("time at sea\n2,5 years\n1 year\n") == pytest.approx([5.5, 2.5], abs=0.1)
    assert "--decimal" in predict("time at sea;note\n1.500;a\n")
