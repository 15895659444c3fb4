"""The summary of each applied case against stock sampling, and its growth with the data.

It is exact up to three outer dimensions, and beyond that an estimate.

Both sides run in fresh processes on all cores, with compile caches warm from a run before.
"""

import sys
import tracemalloc
import warnings

import numpy as np
import pymc as pm
from _common import in_fresh_process, timed
from cases import applied_cases
from pymc.sampling.parallel import ParallelSamplingError

import ppl_bayes as pb

GROWN = {"site_occupancy": 2500, "local_level": 300, "regimes": 300, "two_normals": 200}


def exact(name: str) -> float:
    model = applied_cases.CASES[name]()[0]
    return timed(lambda: pb.reference_posterior(model, random_seed=1).summary())[0]


def stock(name: str, draws: int) -> float | None:
    warnings.simplefilter("ignore")
    model = applied_cases.CASES[name]()[0]
    options = {"chains": 4, "cores": 2, "random_seed": 1, "quiet": True}
    try:
        return timed(lambda: pm.sample(draws, tune=draws, model=model, **options))[0]
    except (pm.exceptions.SamplingError, ParallelSamplingError):
        return None


def grown(name: str, size: int) -> tuple[float, float]:
    """Seconds, and the most MB held at once, with the code already loaded."""
    model = applied_cases.BUILDERS[name](size)[0]
    pb.exact_posterior(applied_cases.BUILDERS[name](20)[0]).summary()
    seconds = timed(lambda: pb.exact_posterior(model).summary())[0]
    tracemalloc.start()
    pb.exact_posterior(model).summary()
    return seconds, tracemalloc.get_traced_memory()[1] / 2**20


if __name__ == "__main__":
    ratios = []
    print("| Case | Outer dimensions | Ours, s | pm.sample, s | Ratio |")
    for name in sys.argv[1:] or applied_cases.CASES:
        outer = applied_cases.CASES[name]()[1]["outer"]
        in_fresh_process(exact, name)
        in_fresh_process(stock, name, 5)
        ours, theirs = in_fresh_process(exact, name)[0], in_fresh_process(stock, name, 1000)[0]
        ratios += [theirs / ours] if theirs and outer <= 3 else []
        peer = f"{theirs:.1f} | {theirs / ours:.1f}" if theirs else "fails |"
        print(f"| {name} | {outer} | {ours:.2f} | {peer} |", flush=True)
    print(
        f"Exact: geometric mean {np.exp(np.log(ratios or 1).mean()):.1f}, least {min(ratios or [1]):.1f}"
    )
    for name, size in {} if sys.argv[1:] else GROWN.items():
        small, large = (np.array(in_fresh_process(grown, name, n)[0]) for n in (size, 10 * size))
        seconds, memory = large / small
        print(
            f"{name}, {size:,} to {10 * size:,}: {seconds:.1f} times the time, {memory:.1f} the memory"
        )
