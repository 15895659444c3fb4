"""Mixed, spatial and time-series models: our reference against known answers, and pb.sample against nutpie.

    python benchmarks/large.py [growth | part of a name ...]

Each call runs in a fresh process on one core, and is timed in CPU seconds, compiling included.
"""

import importlib.util
import itertools
import sys
import time
import warnings
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
from _common import ONE_CORE, in_fresh_process, require_shared, shared_cases
from scipy import signal

import ppl_bayes as pb

LIMIT = 600  # seconds


def reference(name: str) -> tuple[float, str]:
    """Its time, and how it stands against the known answer, in their combined standard errors."""
    (model, truth), start = shared_cases("large")[name](), time.process_time()
    try:
        found = pb.reference_posterior(model, random_seed=1, n_jobs=1)
    except pb.IntractableModelError:
        return time.process_time() - start, "refused | | "
    seconds, worst = time.process_time() - start, 0.0
    for variable, known in truth.items():
        if isinstance(known, dict):
            gaps = found.mean(variable).to_numpy().ravel()[:12] - known["mean"]
            errors = np.hypot(known["mcse"], found.error * np.array(known["sd"]))
            worst = max(worst, np.abs(gaps / errors).max())
    evidence = "none"
    if found.log_evidence is not None:
        gap = found.log_evidence - truth["log_evidence"]
        evidence = f"{gap / np.hypot(found.error, truth['error']):.1f}"
    return seconds, f"{found.error:.3f} | {evidence} | {worst:.1f}"


def sampled(name: str, is_ours: bool) -> tuple[float, str]:
    """The least ESS of any free element for each CPU second, and the method."""
    warnings.simplefilter("ignore")
    model, start = shared_cases("large")[name]()[0], time.process_time()
    options: dict[str, Any] = {"model": model, "random_seed": 1, "progressbar": False, "chains": 4}
    if is_ours:
        draws = pb.sample(n_jobs=1, **options)
    else:
        draws = pm.sample(nuts_sampler="nutpie", cores=1, **options)
    seconds = time.process_time() - start
    sizes = az.ess(draws, var_names=[rv.name for rv in model.free_RVs]).to_dataset()
    return min(float(x.min()) for x in sizes.values()) / seconds, draws.attrs.get(
        "sampling_method", ""
    )


def grown(kind: str, size: int) -> float:
    """Seconds for the reference of counts with so many nested groups, or so many steps of a path."""
    rng = np.random.default_rng(0)
    with pm.Model():
        if kind == "path":
            truth = signal.lfilter([0.3], [1, -0.9], rng.normal(size=size))
            start = pm.Normal.dist(0, 0.7)
            effects = pm.AR("path", [0.9], pm.HalfNormal("sd"), init_dist=start, shape=size)
        else:
            school = np.arange(size) // 10
            truth = rng.normal(0, 0.5, size // 10)[school] + rng.normal(0, 0.5, size)
            effects = pm.HalfNormal("school_sd") * pm.Normal("school", shape=size // 10)[school]
            effects += pm.HalfNormal("class_sd") * pm.Normal("class", shape=size)
        rates = pm.math.exp(pm.Normal("level", 0, 3) + effects)
        pm.Poisson("y", rates, observed=rng.poisson(np.exp(2 + truth)))
        seconds = time.process_time()
        pb.reference_posterior(random_seed=1, n_jobs=1)
    return time.process_time() - seconds


def growth() -> None:
    print("| Model | Size | Seconds | MB |")
    for kind, size in itertools.product(("nested", "path"), (500, 5000)):
        seconds, megabytes = in_fresh_process(grown, kind, size, **ONE_CORE)
        print(f"| {kind} | {size:,} | {seconds:.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] in ([], ["growth"]):
        growth()
    if sys.argv[1:] == ["growth"]:
        sys.exit(0)
    require_shared()
    if not importlib.util.find_spec("nutpie"):
        print("Skipped: large.py needs nutpie.")
        sys.exit(0)
    print("| Case | Reference, s | MB | Error | Evidence | Worst mean | Ours | nutpie | Ratio |")
    ratios = []
    for name in (
        x
        for x in shared_cases("large")
        if not sys.argv[1:] or any(part in x for part in sys.argv[1:])
    ):
        (seconds, scores), megabytes = in_fresh_process(reference, name, **ONE_CORE)
        row = f"| {name} | {seconds:.0f} | {megabytes:.0f} | {scores} |"
        ours = in_fresh_process(sampled, name, True, limit=LIMIT, **ONE_CORE)
        peer = ours and in_fresh_process(sampled, name, False, limit=LIMIT, **ONE_CORE)
        if not peer:
            print(f"{row} over {LIMIT} s | | |", flush=True)
            continue
        ratios.append(ours[0][0] / peer[0][0])
        print(
            f"{row} {ours[0][0]:.3g} ({ours[0][1]}) | {peer[0][0]:.3g} | {ratios[-1]:.1f} |",
            flush=True,
        )
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.1f}, least {min(ratios):.1f}")
