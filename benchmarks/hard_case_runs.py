"""Every sampler on every hard case: how often it is right, and what the verdict says when it is not."""

import sys
import warnings
from typing import Any

import numpy as np
from _common import hard_cases, timed
from joblib import Parallel, delayed

import ppl_bayes as pb

SEEDS = {"tempered": 5, "auto": 2, "pymc": 1}


def is_right(model: Any, draws: Any, truth: dict[str, Any]) -> bool:
    """No probability off by .1, no mean by .25 SD, and no impossible draw; by the stored truth alone."""
    for name, known in truth.items():
        if name == "log_evidence":
            continue
        values = draws.posterior[name].values
        if "pmf" in known:
            right = (
                max(abs((values == value).mean() - p) for value, p in known["pmf"].items()) <= 0.1
            )
        else:
            is_bit = np.isin(values, (0, 1)).all()
            allowed = 0.1 if is_bit else 0.25 * values.std(axis=(0, 1))
            right = (np.abs(values.mean(axis=(0, 1)) - known["mean"]) <= allowed).all()
        if not right:
            return False
    if model.continuous_value_vars:
        return True
    logp, some = model.compile_logp(), draws.posterior.isel(draw=-1)
    return all(
        logp({rv.name: some[rv.name].values[chain] for rv in model.free_RVs}) > -np.inf
        for chain in range(4)
    )


def run(name: str, method: str) -> str:
    model, truth = hard_cases()[name]()
    try:
        exact = pb.exact_posterior(model, n_jobs=1)
    except (pb.IntractableModelError, pb.ImpossibleDataError):
        exact = None
    if method == "auto" and not model.continuous_value_vars:
        return "as tempered"
    outcomes = []
    for seed in range(SEEDS[method]):
        with warnings.catch_warnings(record=True):
            try:
                seconds, draws = timed(
                    lambda seed=seed: pb.sample(
                        model, method=method, random_seed=seed, n_jobs=1, progressbar=False
                    )
                )
            except Exception as error:
                return f"raises {type(error).__name__}"
        verdict = pb.check_draws(draws, exact).verdict if exact else "no reference"
        outcomes.append(f"{'right' if is_right(model, draws, truth) else 'WRONG'}, {verdict}")
    return (
        "; ".join(f"{outcomes.count(x)} {x}" for x in sorted(set(outcomes))) + f" ({seconds:.1f} s)"
    )


if __name__ == "__main__":
    names = sys.argv[1:] or list(hard_cases())
    cells = Parallel(-1, return_as="generator")(
        delayed(run)(name, method) for name in names for method in SEEDS
    )
    print("| Case | " + " | ".join(SEEDS) + " |")
    for name in names:
        print(f"| {name} | " + " | ".join(next(cells) for _ in SEEDS) + " |", flush=True)
    list(cells)
