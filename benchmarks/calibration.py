"""How often calibration is right about samplers whose faults are known. The argument is the run count."""

import sys
from collections import Counter
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr
from _common import hard_cases

import ppl_bayes as pb

# The share of the data's pull that the draws follow, and their SD beside the one that goes with it.
SAMPLERS = {"right": (0.8, 1.0), "returns the prior": (0.0, 1.0), "30% too narrow": (0.8, 0.7)}


def closed_form(trust: float, width: float, model: pm.Model, random_seed: int) -> xr.DataTree:
    y, rng = model.rvs_to_values[model["y"]].data, np.random.default_rng(random_seed)
    x = rng.normal(trust * y, width * np.sqrt(1 - trust), (4, 250))
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (("chain", "draw"), x)})})


def stock(model: pm.Model, random_seed: int) -> xr.DataTree:
    return pm.sample(
        250,
        tune=100,
        chains=4,
        cores=1,
        model=model,
        random_seed=random_seed,
        quiet=True,
        compute_convergence_checks=False,
    )


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    with pm.Model() as normal:
        pm.Normal("y", pm.Normal("x"), 0.5, observed=0.0)
    for label, fault in SAMPLERS.items():
        seeds = range(runs if label == "right" else runs // 10)
        found = Counter(
            pb.calibrate(normal, sampler=partial(closed_form, *fault), random_seed=x).verdict
            for x in seeds
        )
        print(f"{label}: {dict(found)}", flush=True)
    leak = hard_cases()["or_node"]()[0]
    for label, sampler in {"pm.sample": stock, "pb.sample": None}.items():
        result = pb.calibrate(leak, sampler=sampler, simulations=100, random_seed=0)
        print(f"{label} on or_node: {result.verdict}. {result.reasons[0]}", flush=True)
