"""Effective draws a second against pm.sample and pm.sample_smc, each in a fresh process.

Times are of the whole call, compiling included, with caches warm from a short run before.
"""

import sys
import warnings

import _networks
import numpy as np
import pymc as pm
from _common import NETWORKS, hard_cases, in_fresh_process, timed

import ppl_bayes as pb

PROBLEMS = ("alarm:0", "alarm:1", "alarm:2", "hepar2:0", "noisy_network", "rare_state")
LIMIT = 100  # seconds, for SMC alone


def build(name: str) -> pm.Model:
    """A network may be followed by the seed of its evidence, as in ``alarm:1``."""
    name, _, seed = name.partition(":")
    if name not in _networks.NAMES:
        return hard_cases()[name]()[0]
    path = NETWORKS / f"{name}.bif"
    return pb.read_bif(
        path,
        evidence=_networks.drawn_evidence(
            _networks.read_with_pgmpy(path), np.random.default_rng(int(seed or 0))
        ),
    )


def run(name: str, sampler: str, size: int) -> tuple[float, float, str]:
    warnings.simplefilter("ignore")
    model, options = (
        build(name),
        {"draws": size, "chains": 4, "random_seed": 1, "progressbar": False},
    )
    call = {
        "ours": lambda: pb.sample(model, tune=size, **options),
        "stock": lambda: pm.sample(model=model, tune=size, cores=2, **options),
        "smc": lambda: pm.sample_smc(model=model, cores=2, **options),
    }[sampler]
    try:
        seconds, draws = timed(call)
    except Exception as error:
        return 0.0, 0.0, f"raises {type(error).__name__}"
    import arviz as az

    sizes = az.ess(draws, var_names=[rv.name for rv in model.free_RVs]).to_dataset()
    return (
        seconds,
        min(float(each.min()) for each in sizes.values()),
        pb.check_draws(draws, model).verdict,
    )


if __name__ == "__main__":
    print("| Model | Sampler | Seconds | Least ESS | ESS a second | Verdict |")
    for name in sys.argv[1:] or PROBLEMS:
        if name.partition(":")[0] in _networks.NAMES and not NETWORKS.is_dir():
            print(f"| {name} | | | | | skipped: needs ../shared/data/networks |")
            continue
        for sampler in ("ours", "stock", "smc"):
            limit = LIMIT if sampler == "smc" else None
            result = in_fresh_process(run, name, sampler, 20, limit=limit) and in_fresh_process(
                run, name, sampler, 1000, limit=limit
            )
            if result is None:
                print(f"| {name} | {sampler} | | | | takes over {LIMIT} s |", flush=True)
                continue
            seconds, size, verdict = result[0]
            counted = size if sampler != "ours" or verdict == "agrees" else 0
            print(
                f"| {name} | {sampler} | {seconds:.1f} | {size:.0f} "
                f"| {counted / (seconds or 1):.3g} | {verdict} |",
                flush=True,
            )
