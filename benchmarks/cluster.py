"""A long study on two workers against one: joblib's processes, and a Dask cluster on loopback."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from _common import timed
from distributed import LocalCluster

STUDY = Path(__file__).parents[1] / "experiments" / "tree_rules.py"


def run(*options: str) -> tuple[float, str]:
    """The whole command's seconds, and its table."""
    with TemporaryDirectory() as out:
        command = [sys.executable, STUDY, "--out", out, *options]
        seconds, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        return seconds, Path(out, STUDY.stem, "table.csv").read_text()


def on_cluster(n_workers: int) -> tuple[float, str]:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **options) as cluster:
        return run("--scheduler", cluster.scheduler_address)


if __name__ == "__main__":
    run("--quick", "--jobs", "1")  # fills the compile cache
    runs = {"joblib": [run("--jobs", n) for n in "12"], "Dask": [on_cluster(n) for n in (1, 2)]}
    print("| Workers | One, s | Two, s | Ratio |")
    for name, ((one, _), (two, _)) in runs.items():
        print(f"| {name} | {one:.0f} | {two:.0f} | {one / two:.2f} |")
    tables = {table for pair in runs.values() for _, table in pair}
    print("The four tables are identical." if len(tables) == 1 else "The tables DIFFER.")
