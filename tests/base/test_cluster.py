"""Chains, shards and replicates on processes, and on a Dask cluster that the tests start on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from distributed import Client
from joblib import parallel_config
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import ppl_bayes as pb
from ppl_bayes.cli.app import app

ROOT = Path(__file__).parents[2]
STUDY = """
import os, time
from pathlib import Path
from _study import Finding, Rows, launch, mean_and_error, panels

def throw(rng, sides, offset) -> Rows:
    (Path({log!r}) / f"{{os.getpid()}}-{{time.time_ns()}}").touch()
    time.sleep({pause})
    return [{{"value": mean_and_error(sides * rng.random(3))[0] + offset}}]

def main(study):
    offset = float(study.file("offset").read_text()) if study.options.data else 0
    table = study.run(throw, [{{"sides": 6}}, {{"sides": 20}}], 12, offset=offset)
    study.report(table, [Finding("mean", *mean_and_error(table["value"]))], panels(1, 1)[0])

launch(main)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def cluster(tmp_path):
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*words):
            command = [sys.executable, "-m", "dask", *map(str, words), *local]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **quiet))
            stack.callback(process.kill)
            return process

        file = tmp_path / "scheduler.json"
        start("scheduler", "--port", 0, "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        workers = [start("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(2)]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, workers=workers)


class Dice:
    """A small study, whose replicates log which process ran them."""

    def __init__(self, folder, pause):
        self.folder, self.log, self.script = folder, folder / "log", folder / "dice.py"
        self.log.mkdir()
        self.script.write_text(STUDY.format(log=str(self.log), pause=pause))

    def start(self, out, *options):
        command = [sys.executable, self.script, "--out", self.folder / out, *map(str, options)]
        return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT / "experiments")})

    def table(self, out, *options):
        assert self.start(out, *options).wait(180) == 0
        return (self.folder / out / "dice" / "table.csv").read_text()

    def calls(self, process="*"):
        return len(list(self.log.glob(f"{process}-*")))


def test_a_study_is_the_same_on_one_process_two_and_a_cluster_that_loses_a_worker(
    cluster, tmp_path
):
    dice = Dice(tmp_path, pause=0.1)
    doomed, survivor = cluster.workers
    running = dice.start("cluster", "--scheduler", cluster.address)
    wait_for(lambda: dice.calls(doomed.pid) >= 3)
    doomed.kill()
    assert running.wait(180) == 0
    assert dice.calls(survivor.pid) > dice.calls(doomed.pid)
    assert dice.calls(survivor.pid) + dice.calls(doomed.pid) == dice.calls()
    found = (tmp_path / "cluster" / "dice" / "table.csv").read_text()
    assert len(set(found.splitlines())) == 25
    assert found == dice.table("one", "--jobs", 1) == dice.table("two", "--jobs", 2)


def test_a_killed_study_resumes_and_changed_settings_start_afresh(tmp_path):
    dice = Dice(tmp_path, pause=0.05)
    running = dice.start("out", "--jobs", 1)
    wait_for(lambda: dice.calls() >= 8)
    running.kill()
    running.wait()
    assert dice.calls() < 24
    resumed = dice.table("out", "--jobs", 1)
    assert dice.calls() <= 25  # one was under way
    (tmp_path / "offset").write_text("100")
    for options in (("--seed", 2), ("--data", tmp_path)):
        before = dice.calls()
        assert dice.table("out", "--jobs", 1, *options) != resumed
        assert dice.calls() == before + 24
    dice.script.write_text(dice.script.read_text() + "# edited\n")
    assert dice.table("out", "--jobs", 1) == resumed
    assert dice.calls() == before + 48


def test_chains_and_shards_do_not_depend_on_where_they_run(cluster):
    rng = np.random.default_rng(0)
    with pm.Model() as wide:
        bits = pm.Bernoulli("bits", 0.4, shape=23)
        pm.Normal("sum", bits @ rng.normal(size=23), observed=1.0)
    with pm.Model() as mixed:
        on, size = pm.Bernoulli("on", 0.5, shape=3), pm.Normal("size", shape=2)
        pm.Normal("seen", on.sum() * size[0] + size[1], observed=rng.normal(size=30))
    with pm.Model() as boxed:  # the compiled loop calls back into Python for this
        dice = pm.DiscreteUniform("dice", 1, 3, shape=2)
        pm.Normal("least", pt.sort(dice)[0], observed=2.0)

    def results(n_jobs):
        exact = pb.exact_posterior(wide, method="enumeration", n_jobs=n_jobs)
        options = {"draws": 150, "tune": 100, "chains": 2, "random_seed": 1, "n_jobs": n_jobs}
        runs = [(mixed, "size", "tempered"), (mixed, "size", "collapsed"), (boxed, "dice", "auto")]
        drawn = [pb.sample(x, method=method, **options).posterior[name] for x, name, method in runs]
        return [exact.log_evidence, exact.marginal("bits"), *drawn]

    expected = results(1)
    with pb.use_cluster(cluster.address):
        remote = results(-1)
    with parallel_config(backend="loky"):
        on_processes = results(2)
    for found in (remote, on_processes):
        for one, other in zip(found, expected):
            assert_array_equal(one, other)
    command = ["check", str(ROOT / "examples" / "dice.py"), "--json"]
    there, here = (
        CliRunner().invoke(app, command + x) for x in (["--scheduler", cluster.address], [])
    )
    assert json.loads(there.stdout) == json.loads(here.stdout)
    with Client(cluster.address) as client:
        loaded = client.run(
            lambda: [
                "ppl_bayes.sampling.tempering.scans" in sys.modules,
                "ppl_bayes.collapse.discrete.enumeration" in sys.modules,
            ]
        )
    assert np.any(list(loaded.values()), axis=0).all()
