import numpy as np
import xarray as xr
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
