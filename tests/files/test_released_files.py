"""Files of each released format, which every later release must open. Never rewrite them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ppl_bayes as pb

FOLDER = Path(__file__).parents[1] / "format_1"
SEEDLINGS = pd.read_csv(Path(__file__).parents[2] / "examples" / "seedlings.csv")
# As the release that wrote the fits predicted these rows.
RECORDED = pd.read_csv(FOLDER.with_name("format_1_predictions") / "seedlings.csv")


@pytest.mark.parametrize("name", ["concept", "naive", "joint", "probability", "tree", "regression"])
def test_a_fit_predicts_as_its_release_did(name):
    old, X = pb.load(FOLDER / f"{name}.nc"), SEEDLINGS[["light", "soil"]]
    found = old.predict_interval(X) if name == "regression" else old.predict_proba(X)
    assert_allclose(found, RECORDED.filter(like=name), 1e-9, 1e-9)
    assert old.summary().startswith(f"{type(old).__name__} on 14 rows")


def test_a_report_has_its_draws_and_exact_values():
    report = pb.load(FOLDER / "report.nc")
    assert_allclose(report.exact["coin"]["probability"], [0.7, 0.3])
    assert report.draws["posterior"]["coin"].shape == (4, 20)
    assert str(report).startswith("Verdict: inconclusive")


@pytest.mark.parametrize("name", ["idle", "precise", "positive"])
def test_a_fit_keeps_predictions_that_a_fresh_one_would_not_make(name):
    """The first release wrote these fits and their predictions. The data have a constant column and a
    class with no rows; little noise and a missing category; and positive examples alone.
    """
    folder = FOLDER.with_name("format_1_predictions")
    old, table = pb.load(folder / f"{name}.nc"), pd.read_csv(folder / f"{name}.csv")
    if name == "precise":  # the release took the missing category for known, which was too sure
        assert np.ptp(old.predict_interval(table[1:])) > 3 * np.ptp(
            table.filter(like="expected")[1:]
        )
        table = table[:1]
    found = old.predict_interval(table) if name == "precise" else old.predict_proba(table)
    assert_allclose(found, table.filter(like="expected"), 1e-9, 1e-12)


@pytest.mark.filterwarnings("ignore:Numbers are missing")
@pytest.mark.parametrize("name", ["softmax", "network", "adaptive", "cuts", "nb", "intervals"])
def test_a_migrated_fit_predicts_as_before_and_again_once_saved(name, tmp_path):
    """The last release of format 1 wrote these. Most have gaps, levels and three classes."""
    folder = FOLDER.with_name("format_1_predictions")
    old, table = pb.load(folder / f"{name}.nc"), pd.read_csv(folder / f"{name}.csv")
    pb.save(old, tmp_path / "fit.nc")
    for fit in (old, pb.load(tmp_path / "fit.nc")):
        found = fit.predict_interval(table) if name == "adaptive" else fit.predict_proba(table)
        assert_allclose(found, table.filter(like="expected"), 1e-9, 1e-12)


def test_a_concept_that_took_missing_for_false_is_solved_again():
    folder = FOLDER.with_name("format_1_predictions")
    old, table = pb.load(folder / "blanks.nc"), pd.read_csv(folder / "blanks.csv")
    assert_allclose(old.log_evidence_, old.posterior_.log_evidence)
    assert_allclose(old.predict_proba(table), pb.predict(old.posterior_, "label").probabilities)
