"""Models from PyMC's and Bambi's galleries and three textbooks: our answer and our verdict against nutpie.

    python benchmarks/census.py [part of a name ...]

All run in one process, and are timed in CPU seconds once the model is built. Both sides' code is
loaded beforehand, and nutpie has compiled the same model once already, so its caches are warm.
"""

import importlib.util
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from _common import require_shared, shared_cases
from threadpoolctl import threadpool_limits

import ppl_bayes as pb

WARM_UP = ("divorce", "gasoline")  # between them they load all of our code that the rest use


def cpu_timed[T](work: Callable[[], T]) -> tuple[float, T]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def answer(model: pm.Model) -> pb.Posterior:
    found = pb.reference_posterior(model, random_seed=1, n_jobs=1, progressbar=False)
    found.summary()
    return found


def largest_gap(found: pb.Posterior, draws: xr.DataTree, names: list[str]) -> float:
    """Between two means, in their combined standard errors."""
    errors, gaps = az.mcse(draws, var_names=names), []
    for name in names:
        values, ours = (
            draws["posterior"][name].to_numpy(),
            found.summary(var_names=name)["mean"].to_numpy(),
        )
        noise = np.hypot(errors[name].to_numpy(), found.error * values.std(axis=(0, 1))).ravel()
        gaps += list(np.abs(ours - values.mean(axis=(0, 1)).ravel()) / noise)
    return float(np.nanmax(gaps))


def compared(build: Callable[[], pm.Model]) -> dict[str, Any]:
    import nutpie

    nutpie.compile_pymc_model(build())
    mine, theirs = build(), build()
    ours, found = cpu_timed(lambda: answer(mine))
    compiling, program = cpu_timed(lambda: nutpie.compile_pymc_model(theirs))
    options: dict[str, Any] = {"chains": 4, "cores": 1, "seed": 1, "progress_bar": False}
    sampling, draws = cpu_timed(lambda: nutpie.sample(program, save_warmup=False, **options))
    checking, report = cpu_timed(lambda: pb.check_draws(draws, theirs))
    return {
        "method": found.method,
        "ours": ours,
        "nutpie": compiling + sampling,
        "sampling": sampling,
        "ratio": (compiling + sampling) / ours,
        "gap": largest_gap(found, draws, [rv.name for rv in mine.free_RVs]),
        "verdict": report.verdict,
        "checking": checking,
    }


if __name__ == "__main__":
    require_shared()
    if not importlib.util.find_spec("nutpie"):
        print("Skipped: census.py needs nutpie.")
        sys.exit(0)
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    cases, rows = shared_cases("census"), []
    for name in WARM_UP:
        compared(cases[name])
    print(
        "| Case | Method | Ours | nutpie | Its sampling alone | Ratio | Gap | Verdict | Its time |"
    )
    for name in (x for x in cases if not sys.argv[1:] or any(part in x for part in sys.argv[1:])):
        rows.append(compared(cases[name]))
        cells = (x if isinstance(x, str) else f"{x:.{1 + (x < 1)}f}" for x in rows[-1].values())
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    ours, peer, sampling, checking = (
        np.array([row[key] for row in rows]) for key in ("ours", "nutpie", "sampling", "checking")
    )
    for what, ratios in {
        "nutpie over our answer": peer / ours,
        "its sampling alone over our answer": sampling / ours,
        "nutpie over our verdict": peer / checking,
    }.items():
        print(
            f"{what}: geometric mean {np.exp(np.log(ratios).mean()):.2g}, below 1 on {(ratios < 1).sum()}"
        )
