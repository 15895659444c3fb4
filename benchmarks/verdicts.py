"""How often the verdict is right, on draws whose faults are known.

python benchmarks/verdicts.py [seeds] [identities]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from _common import hard_cases, timed
from cases import applied_cases
from joblib import Parallel, delayed

import ppl_bayes as pb

LAYOUT = (4, 1000)


def sticky(draws: xr.Dataset, chance: float, rng: np.random.Generator) -> xr.Dataset:
    fresh = np.where(rng.random(LAYOUT) > chance, np.arange(LAYOUT[1]), 0)
    return draws.drop_vars("draw").isel(
        draw=xr.DataArray(np.maximum.accumulate(fresh, axis=1), dims=["chain", "draw"])
    )


def one_frozen(draws: xr.Dataset) -> xr.Dataset:
    places = np.tile(np.arange(LAYOUT[1]), (LAYOUT[0], 1))
    places[0] = 0
    return draws.drop_vars("draw").isel(draw=xr.DataArray(places, dims=["chain", "draw"]))


def on_hard_case(name: str, seeds: int) -> dict[str, Counter[str]]:
    try:
        exact = pb.exact_posterior(hard_cases()[name]()[0], n_jobs=1)
    except (pb.IntractableModelError, pb.ImpossibleDataError):
        return {}
    rng, found = np.random.default_rng(list(name.encode())), {}
    faults = {"independent": lambda x: x, "one frozen chain": one_frozen}
    faults |= {
        f"repeated with probability {p}": lambda x, p=p: sticky(x, p, rng) for p in (0.5, 0.9, 0.99)
    }
    for label, change in faults.items():
        runs = (
            exact.sample(random_seed=rng).posterior.to_dataset()
            for _ in range(seeds * (3 if label == "independent" else 1))
        )
        found[label] = Counter(pb.check_draws(change(draws), exact).verdict for draws in runs)
    return found


def on_applied_case(name: str, seeds: int) -> dict[str, Counter[str]]:
    """The collapsed sampler's draws are held against a reference that shares none of their noise."""
    model = applied_cases.CASES[name]()[0]
    reference = pb.reference_posterior(model, random_seed=0, n_jobs=1)
    runs = (
        pb.sample(model, method="collapsed", random_seed=seed, n_jobs=1, progressbar=False)
        for seed in range(1, 1 + seeds // 2)
    )
    kind = "an estimate" if reference.method == "importance" else "the exact posterior"
    return {
        f"applied cases against {kind}": Counter(pb.check_draws(x, reference).verdict for x in runs)
    }


def planted() -> dict[str, tuple[Callable[[], Any], Callable[[np.random.Generator], np.ndarray]]]:
    def shifted(size: int) -> tuple[Callable[[], Any], Callable[[np.random.Generator], np.ndarray]]:
        chances = np.append(0.55, np.full(size - 1, 0.5))
        return lambda: pm.Bernoulli(
            "x", 0.5, shape=size
        ), lambda rng: 1 * (rng.random((*LAYOUT, size)) < chances)

    return {
        **{f"a shift from .5 to .55 among {size:,}": shifted(size) for size in (1, 30, 1000)},
        "right, of 1,000 variables": (
            lambda: pm.Bernoulli("x", 0.4, shape=1000),
            lambda rng: 1 * (rng.random((*LAYOUT, 1000)) < 0.4),
        ),
        "two coins in lockstep": (
            lambda: pm.Bernoulli("x", 0.5, shape=2),
            lambda rng: rng.integers(2, size=(*LAYOUT, 1)).repeat(2, -1),
        ),
        "a missed mode of mass .05": (
            lambda: pm.NormalMixture("x", [0.95, 0.05], [0, 9], 1),
            lambda rng: rng.normal(size=LAYOUT),
        ),
        "a variance 30% too small": (
            lambda: pm.Normal("x"),
            lambda rng: rng.normal(0, 0.7**0.5, LAYOUT),
        ),
    }


def on_planted(label: str, seeds: int) -> dict[str, Counter[str]]:
    build, draw = planted()[label]
    with pm.Model():
        build()
        exact = pb.exact_posterior(n_jobs=1)
    rng = np.random.default_rng(list(label.encode()))
    runs = (draw(rng) for _ in range(5 * seeds))
    datasets = (xr.Dataset({"x": (("chain", "draw", "x_dim_0")[: x.ndim], x)}) for x in runs)
    return {label: Counter(pb.check_draws(draws, exact).verdict for draws in datasets)}


def on_proportional_proposal(seeds: int) -> dict[str, Counter[str]]:
    warnings.simplefilter("ignore")
    with pm.Model() as model:
        step = pm.CategoricalGibbsMetropolis(
            [pm.Categorical("x", [0.2, 0.3, 0.5])], proposal="proportional"
        )
        runs = [
            pm.sample(step=step, chains=4, cores=1, random_seed=seed, quiet=True)
            for seed in range(seeds)
        ]
    return {
        "PyMC's proportional proposal": Counter(
            pb.check_draws(draws, model).verdict for draws in runs
        )
    }


def by_identities(size: int, seeds: int) -> str:
    """Counts with an effect for each group. Each seed has a run of NUTS, which is then spoilt."""
    warnings.simplefilter("ignore")
    rng, groups = np.random.default_rng(size), size - 2
    counts = rng.poisson(np.exp(rng.normal(0.5, 0.5, (groups, 1))), (groups, 4))
    with pm.Model() as model:
        effects = pm.HalfNormal("scale") * pm.Normal("z", shape=(groups, 1))
        pm.Poisson("y", pm.math.exp(pm.Normal("level") + effects), observed=counts)
        mean_field = pm.fit(20_000, random_seed=size, progressbar=False)
    caught, seconds = Counter[str](), np.zeros(2)
    for seed in range(seeds):
        sampling, run = timed(
            partial(pm.sample, model=model, chains=4, cores=1, random_seed=seed, quiet=True)
        )
        right = run.posterior.to_dataset()
        level, z = right["level"], right["z"]
        spoilt = {
            "right": right,
            "shifted": right.assign(level=level + 0.2 * level.std()),
            "narrow": right.assign(z=0.9 * z + 0.1 * z.mean(("chain", "draw"))),
            "shuffled": right.assign(level=level.copy(data=rng.permuted(level.to_numpy(), axis=1))),
            "ADVI": mean_field.sample(4000, random_seed=seed).posterior.to_dataset(),
        }
        for label, draws in spoilt.items():
            checking, report = timed(partial(pb.check_draws, draws, model, method="identities"))
            caught[label] += report.verdict == "disagrees"
            seconds += [checking, sampling] if label == "right" else 0
    shares = " | ".join(f"{count} of {seeds}" for count in caught.values())
    return f"| {size:,} | {shares} | {seconds[0] / seconds[1]:.2f} |"


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 10
    print("| Dimensions | Right | Shifted | Narrow | Shuffled | ADVI | Time over the sampling's |")
    for size in (10, 100, 1000):
        print(by_identities(size, seeds), flush=True)
    if "identities" in sys.argv:
        sys.exit(0)
    jobs = [delayed(on_planted)(label, seeds) for label in planted()] + [
        delayed(on_proportional_proposal)(seeds)
    ]
    jobs += [delayed(on_applied_case)(name, seeds) for name in applied_cases.CASES]
    totals: dict[str, Counter[str]] = {}
    for found in Parallel(-1)(jobs + [delayed(on_hard_case)(name, seeds) for name in hard_cases()]):
        for label, counts in found.items():
            totals.setdefault(label, Counter()).update(counts)
    print("| Draws | Runs | agrees | inconclusive | disagrees |")
    for label, counts in totals.items():
        shares = " | ".join(
            f"{counts[x] / counts.total():.1%}" for x in ("agrees", "inconclusive", "disagrees")
        )
        print(f"| {label} | {counts.total()} | {shares} |")
