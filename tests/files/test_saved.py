import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from cases.sweeps import trials
from numpy.testing import assert_array_equal

import ppl_bayes as pb


def test_statistics_that_smc_keeps_as_objects_stay_numbers(tmp_path):
    ragged = np.array([[0.1, 1.0], [1.0]], object)
    stats = {
        "evidence": (("chain", "draw"), np.array([[-1.5], [np.nan]], object)),
        "beta": ("chain", ragged),
    }
    pb.save(xr.DataTree.from_dict({"sample_stats": xr.Dataset(stats)}), tmp_path / "draws.nc")
    found = pb.load(tmp_path / "draws.nc")["sample_stats"]
    assert_array_equal(found["evidence"], [[-1.5], [np.nan]])
    assert_array_equal(found["beta"], [[0.1, 1], [1, np.nan]])


@pytest.fixture(scope="module")
def draws():
    hours = pd.date_range("2020-03-29", periods=3, freq="h", tz="Europe/Rome")
    with pm.Model(coords={"hour": hours, "site": ["north", "süd"]}):
        level = pm.Normal("level", 0, pm.Data("spread", 2.5), dims=("site", "hour"))
        pm.Normal("y", level, 1, observed=[[0.0, 2, 4], [1, 1, 3]], dims=("site", "hour"))
        return pb.exact_posterior().sample(100, random_seed=1)


def test_labels_come_back_with_their_time_zone(draws, tmp_path):
    pb.save(draws, tmp_path / "draws.nc")
    found = pb.load(tmp_path / "draws.nc")
    assert found.equals(draws) and str(found.posterior.indexes["hour"].tz) == "Europe/Rome"


def test_a_file_with_a_zeroed_stretch_is_refused_or_whole(draws, tmp_path, seed):
    pb.save(draws, path := tmp_path / "draws.nc")
    content, rng, refused = path.read_bytes(), np.random.default_rng(seed), 0
    stretches = [(3 * len(content) // 4, len(content))]
    stretches += [(rng.integers(len(content)), 2 ** rng.integers(3, 13)) for _ in trials(25, 2000)]
    for number, (start, length) in enumerate(stretches):
        (path := tmp_path / f"{number}.nc").write_bytes(
            content[:start]
            + bytes(len(content[start : start + length]))
            + content[start + length :]
        )
        try:
            assert pb.load(path).equals(draws)
        except ValueError as error:
            refused += "damaged" in str(error)
        path.unlink()
    assert refused > len(stretches) / 3
