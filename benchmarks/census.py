"""Models from PyMC's and Bambi's galleries and three textbooks: our answer and our verdict against nutpie.

    python benchmarks/census.py [part of a name ...]

Each side has a fresh process, one core and warm caches, and is timed in CPU seconds once the model is built.
"""

import importlib.util
import sys
import time
import warnings
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
from _common import ONE_CORE, in_fresh_process, require_shared, shared_cases

import ppl_bayes as pb

LIMIT = 600  # seconds


def answered(name: str) -> dict[str, Any] | None:
    model, start = shared_cases("census")[name](), time.process_time()
    try:
        found = pb.reference_posterior(model, random_seed=1, n_jobs=1)
        found.summary()
    except pb.IntractableModelError:
        return None
    seconds = time.process_time() - start
    means = {rv.name: found.mean(rv.name).to_numpy().ravel().tolist() for rv in model.free_RVs}
    return {"seconds": seconds, "method": found.method, "error": found.error, "means": means}


def compiled(name: str) -> tuple[pm.Model, Any, float]:
    import nutpie

    warnings.simplefilter("ignore")
    model, start = shared_cases("census")[name](), time.process_time()
    return model, nutpie.compile_pymc_model(model), time.process_time() - start


def warm(name: str) -> None:
    compiled(name)


def sampled(name: str) -> dict[str, Any]:
    import nutpie

    (model, program, compiling), start = compiled(name), time.process_time()
    draws = nutpie.sample(program, chains=4, cores=1, seed=1, progress_bar=False, save_warmup=False)
    middle = time.process_time()
    verdict = pb.check_draws(draws, model, n_jobs=1).verdict
    seconds = {"compiling": compiling, "sampling": middle - start}
    seconds["checking"], names = time.process_time() - middle, [rv.name for rv in model.free_RVs]
    values, errors = draws["posterior"].to_dataset(), az.mcse(draws, var_names=names)
    moments = {
        name: [
            x.to_numpy().ravel().tolist()
            for x in (values[name].mean(pair), values[name].std(pair), errors[name])
        ]
        for name in names
        for pair in [("chain", "draw")]
    }
    return seconds | {"verdict": verdict, "moments": moments}


def largest_gap(ours: dict[str, Any], peer: dict[str, Any]) -> float:
    """Between two means, in their combined standard errors."""
    return max(
        np.max(
            np.abs(np.subtract(ours["means"][name], mean))
            / np.hypot(mcse, ours["error"] * np.array(sd))
        )
        for name, (mean, sd, mcse) in peer["moments"].items()
    )


if __name__ == "__main__":
    require_shared()
    if not importlib.util.find_spec("nutpie"):
        print("Skipped: census.py needs nutpie.")
        sys.exit(0)
    print(
        "| Case | Method | Ours | nutpie | Of that, sampling | Ratio | Gap | Verdict | Its seconds |"
    )
    ratios = []
    for name in shared_cases("census"):
        if sys.argv[1:] and not any(part in name for part in sys.argv[1:]):
            continue
        in_fresh_process(warm, name, **ONE_CORE)
        runs = [in_fresh_process(x, name, limit=LIMIT, **ONE_CORE) for x in (answered, sampled)]
        ours, peer = (run and run[0] for run in runs)
        if not (ours and peer):
            print(f"| {name} | {'nutpie and the verdict are late' if ours else 'no answer'} |")
            continue
        whole = peer["compiling"] + peer["sampling"]
        ratios.append(
            [whole / ours["seconds"], peer["sampling"] / ours["seconds"], peer["checking"] / whole]
        )
        print(
            f"| {name} | {ours['method']} | {ours['seconds']:.2f} | {whole:.1f} | {peer['sampling']:.1f} | "
            f"{ratios[-1][0]:.1f} | {largest_gap(ours, peer):.1f} | {peer['verdict']} | "
            f"{peer['checking']:.1f} |",
            flush=True,
        )
    with_compiling, without, checking = np.exp(np.log(ratios).mean(axis=0))
    slower, late = (np.array(ratios)[:, 0] < 1).sum(), (np.array(ratios)[:, 2] > 1).sum()
    print(f"{len(ratios)} answered: {with_compiling:.1f} times as fast, and slower on {slower}.")
    print(f"Without nutpie's compiling: {without:.1f} times.")
    print(f"The verdict takes {checking:.2f} of nutpie's time, and longer than it on {late}.")
