import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("EXAMPLES", "30")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def seed():
    """Statistical tests must hold for any seed: try others with SEED=n."""
    return int(os.environ.get("SEED", "1"))


@pytest.fixture(scope="session")
def trials():
    """How many random models a sweep tries: a few, or with DEEP=1 the many that it names."""
    return lambda quick, deep: range(deep if os.environ.get("DEEP") else quick)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return SHARED
