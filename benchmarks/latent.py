"""Models with discrete latent variables: pb.sample against JAGS, and against NUTS on sums made by hand.

The measure is the least ESS of an outer variable for each CPU second of the whole call, on one core.
Ours is timed twice in a fresh process: its first call also imports the sampler and loads its code.
"""

import shutil
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from _common import in_fresh_process
from _jags import run_jags
from cases import applied_cases

import ppl_bayes as pb

ONE_CORE = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
DETECTION = """{0} ~ dbeta(1, 1)
    p ~ dbeta(1, 1)
    for (i in 1:n) {{ z[i] ~ dbern({0})
                      y[i] ~ dbin(p * z[i], {1}) }}"""
BUGS = {
    "site_occupancy": DETECTION.format("psi", 4),
    "capture_recapture": DETECTION.format("omega", 5),
    "repeated_counts": """density ~ dgamma(2, 0.4)
        p ~ dbeta(2, 2)
        for (i in 1:n) { z[i] ~ dpois(density)
                         for (visit in 1:3) { y[i, visit] ~ dbin(p, z[i]) } }""",
    "regimes": """stay ~ dbeta(8, 2)
        for (k in 1:2) { mu[k] ~ dnorm(2 * k - 3, pow(0.7, -2)) }
        z[1] ~ dbern(0.5)
        for (i in 2:n) { z[i] ~ dbern(z[i - 1] * stay + (1 - z[i - 1]) * (1 - stay)) }
        for (i in 1:n) { y[i] ~ dnorm(mu[1 + z[i]], 1) }""",
    "raters": """prevalence ~ dbeta(1, 1)
        for (r in 1:5) { hits[r] ~ dbeta(4, 1)
                         alarms[r] ~ dbeta(1, 4) }
        for (i in 1:n) { z[i] ~ dbern(prevalence)
                         for (r in 1:5) { y[i, r] ~ dbern(ifelse(z[i] == 1, hits[r], alarms[r])) } }""",
}
REGRESSIONS = """w ~ ddirch(rep(2, 3))
    for (k in 1:3) { sigma[k] ~ dnorm(0, 1) T(0, )
                     for (j in 1:12) { beta[k, j] ~ dnorm(0, 0.25) } }
    for (i in 1:n) { z[i] ~ dcat(w)
                     y[i] ~ dnorm(inprod(beta[z[i], ], x[i, ]), pow(sigma[z[i]], -2)) }"""


def regression_data() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, beta, z = (
        rng.normal(size=(2000, 12)),
        rng.normal(size=(3, 12)),
        rng.choice(3, 2000, p=[0.5, 0.3, 0.2]),
    )
    return {
        "n": 2000,
        "x": x,
        "y": rng.normal((x * beta[z]).sum(axis=1), np.array([0.6, 0.9, 1.2])[z]),
    }


def case(name: str) -> tuple[pm.Model, list[str]]:
    """A model and its outer variables. The mixture of regressions has 41 outer dimensions."""
    if name != "regressions":
        model, truth = applied_cases.CASES[name]()
        return model, [x for x, known in truth.items() if isinstance(known, dict) and "sd" in known]
    data = regression_data()
    with pm.Model() as model:
        beta, sigma = pm.Normal("beta", 0, 2, shape=(3, 12)), pm.HalfNormal("sigma", 1, shape=3)
        z = pm.Categorical("z", pm.Dirichlet("w", np.full(3, 2.0)), shape=2000)
        pm.Normal("y", (beta[z] * data["x"]).sum(axis=1), sigma[z], observed=data["y"])
    return model, ["w", "sigma", "beta"]


def least_ess(draws: np.ndarray) -> float:
    return float(az.ess(xr.Dataset({"x": (("element", "chain", "draw"), draws)}))["x"].min())


def by_weight(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Order the components, on the first axis, by weight. JAGS keeps one labelling in each chain."""
    order = np.argsort(weights, axis=0)[:, None]
    return np.take_along_axis(draws, order, axis=0).reshape(-1, *draws.shape[-2:])


def rate(name: str, outer: list[str], work: Callable[[], xr.DataTree]) -> float:
    start = time.process_time()
    draws = work().posterior
    seconds = time.process_time() - start
    arrays = [draws[x].transpose(..., "chain", "draw").values for x in outer]
    if name == "regressions":
        arrays = [by_weight(x.reshape(3, -1, *x.shape[-2:]), arrays[0]) for x in arrays]
    return least_ess(np.concatenate([x.reshape(-1, *x.shape[-2:]) for x in arrays])) / seconds


def ours(name: str) -> list[float]:
    model, outer = case(name)
    warnings.simplefilter("error", UserWarning)
    return [
        rate(
            name,
            outer,
            lambda seed=seed: pb.sample(model, random_seed=seed, n_jobs=1, progressbar=False),
        )
        for seed in (1, 2)[: 1 if name == "regressions" else 2]
    ]


def jags(name: str) -> float:
    model, outer = case(name)
    if name == "regressions":
        # Block updates and a short adaptation are the best for JAGS here.
        seconds, draws = run_jags(REGRESSIONS, regression_data(), {}, outer, 1000, "glm", 100)
        return least_ess(by_weight(draws.reshape(14, 3, 4, -1).swapaxes(0, 1), draws[:3])) / seconds
    y = model.rvs_to_values[model["y"]].eval()
    start = {"site_occupancy": np.ones(len(y)), "capture_recapture": np.ones(len(y))}
    start |= {"repeated_counts": y.max(axis=-1) + 1}
    seconds, draws = run_jags(
        BUGS[name], {"n": len(y), "y": y}, {"z": start[name]} if name in start else {}, outer, 5000
    )
    return least_ess(draws) / seconds


def by_hand(name: str) -> float:
    """Both detection models are zero-inflated Binomials, whose rows an expert would also count."""
    y = (model := case(name)[0]).rvs_to_values[model["y"]].eval()
    values, counts = np.unique(y, return_counts=True)
    with pm.Model():
        law = pm.ZeroInflatedBinomial.dist(
            pm.Uniform("psi"), 4 + (name != "site_occupancy"), pm.Uniform("p")
        )
        pm.Potential("y", pt.dot(counts, pm.logp(law, values)))
        return rate(
            name, ["psi", "p"], lambda: pm.sample(chains=4, cores=1, random_seed=1, quiet=True)
        )


if __name__ == "__main__":
    if not shutil.which("jags"):
        sys.exit(print("Skipped: latent.py needs JAGS. On Debian, apt-get install jags."))
    ratios = []
    print("| Case | Ours, first call | Later calls | JAGS | Ratios | NUTS, summed by hand |")
    for name in sys.argv[1:] or [*BUGS, "regressions"]:
        if name != "regressions":
            in_fresh_process(ours, name, **ONE_CORE)  # warms the caches on disk
        own, peer, expert = np.array(in_fresh_process(ours, name, **ONE_CORE)[0]), jags(name), ""
        if name in ("site_occupancy", "capture_recapture"):
            expert = f"{[in_fresh_process(by_hand, name, **ONE_CORE)[0] for _ in range(2)][1]:.0f}"
        ratios += [own / peer] * (name in BUGS)
        print(
            f"| {name} | {' | '.join(f'{x:.3g}' for x in own)} | {peer:.3g} | "
            f"{(own / peer).round(1)} | {expert} |",
            flush=True,
        )
    print(
        f"Geometric mean of the first five: {np.exp(np.log(ratios or [1]).mean(axis=0)).round(1)}"
    )
