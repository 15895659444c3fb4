"""A long study on two workers against one: joblib's processes, and a Dask cluster on loopback."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
from _common import timed
from distributed import LocalCluster

STUDY = Path(__file__).parents[1] / "experiments" / "tree_rules.py"
# Dask's own housekeeping has no spare core here, so it is turned down, for one worker and for two.
SHARED_CORES = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "5s",
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


def run(*options: str) -> tuple[float, str]:
    """The whole command's seconds, and its table."""
    with TemporaryDirectory() as out:
        command = [sys.executable, STUDY, "--out", out, *options]
        seconds, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        return seconds, Path(out, STUDY.stem, "table.csv").read_text()


def on_processes(n_workers: int) -> tuple[float, str]:
    run("--quick", "--jobs", "1")  # fills the compile cache
    return run("--jobs", str(n_workers))


def on_cluster(n_workers: int) -> tuple[float, str]:
    """A cluster that is already in use."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set(SHARED_CORES),
        LocalCluster(n_workers=n_workers, **options) as cluster,
    ):
        run("--quick", "--scheduler", cluster.scheduler_address)
        return run("--scheduler", cluster.scheduler_address)


if __name__ == "__main__":
    ways, tables = {"joblib": on_processes, "Dask": on_cluster}, set()
    print("| Workers | One, s | Two, s | Ratio |")
    for name in sys.argv[1:] or ways:
        (one, first), (two, second) = map(ways[name], (1, 2))
        tables |= {first, second}
        print(f"| {name} | {one:.0f} | {two:.0f} | {one / two:.2f} |", flush=True)
    print("The tables are identical." if len(tables) == 1 else "The tables DIFFER.")
