"""Stock PyMC, its SMC and the tempered sampler against the truth, on four small models."""

import argparse
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import xarray as xr

import ppl_bayes as pb

COLOURS = {"agrees": "#009E73", "inconclusive": "#E69F00", "disagrees": "#D55E00"}


def dice() -> pm.Model:
    with pm.Model() as model:
        first, second = (pm.DiscreteUniform(name, 1, 6) for name in ("first", "second"))
        pm.Potential("six", pm.math.switch(pm.math.eq(first + second, 6), 0, -np.inf))
    return model


def two_faults() -> pm.Model:
    with pm.Model() as model:
        pipe, wall = pm.Bernoulli("pipe", 0.02), pm.Bernoulli("wall", 0.03)
        leak = pm.Bernoulli("leak", 1.0 * (pipe + wall > 0))
        pm.Bernoulli("wet", pm.math.switch(leak, 0.95, 0.03), observed=1)
    return model


def square_root() -> pm.Model:
    with pm.Model() as model:
        root = pm.Normal("root", 0.7, 2)
        pm.Normal("square", root**2, 0.2, observed=9.0)
        pm.Deterministic("positive", (root > 0).astype("int64"))
    return model


CASES: dict[str, tuple[Callable[[], pm.Model], str]] = {
    "Two dice add up to six": (dice, "first"),
    "A logical OR": (two_faults, "leak"),
    "A noisy square": (square_root, "positive"),
    "256 Boolean functions": (pb.load_scenario("boolean_functions").model, "h"),
}


def draw(sampler: str, model: pm.Model, seed: int) -> xr.DataTree:
    if sampler == "pm.sample_smc":
        return pm.sample_smc(1000, chains=4, model=model, random_seed=seed, progressbar=False)
    method = "pymc" if sampler == "pm.sample" else "auto"
    return pb.sample(model, method=method, random_seed=seed, progressbar=False)


def main(seed: int, out: Path) -> None:
    samplers = ("pm.sample", "pm.sample_smc", "pb.sample")
    figure, grid = plt.subplots(
        3, len(CASES), figsize=(12.5, 6.6), layout="constrained", sharey="col"
    )
    for column, (title, (build, name)) in zip(grid.T, CASES.items()):
        model = build()
        exact = pb.exact_posterior(model)
        truth = exact.marginal(name).to_series()
        truth = truth[truth > 0]
        for axes, sampler in zip(column, samplers):
            try:
                draws = draw(sampler, model, seed)
            except Exception as error:  # a sampler that crashes is part of the picture
                verdict, shares = f"raises {type(error).__name__}", np.zeros(len(truth) + 1)
            else:
                verdict, values = pb.check_draws(draws, exact).verdict, draws.posterior[name].values
                shares = np.array(
                    [
                        *((values == value).mean() for value in truth.index),
                        np.isin(values, truth.index, invert=True).mean(),
                    ]
                )
            places, colour = np.arange(len(truth) + 1), COLOURS.get(verdict, "grey")
            axes.bar(places, shares, color=colour, alpha=0.75)
            axes.plot(places, [*truth, 0], "ko", markersize=5, clip_on=False)
            axes.set_xticks(
                places, [*map(str, truth.index), "other"], fontsize=7 if len(truth) > 6 else 10
            )
            axes.text(1, 1.04, verdict, color=colour, ha="right", transform=axes.transAxes)
            axes.spines[["top", "right"]].set_visible(False)
            print(f"{title:26}{sampler:16}{verdict}")
        column[0].set_title(title, pad=22)
        column[-1].set_xlabel(name)
    for axes, sampler in zip(grid[:, 0], samplers):
        axes.set_ylabel(sampler, fontsize="large")
    figure.supxlabel(
        "Bars are the shares of the draws, and dots the exact probabilities.", fontsize="medium"
    )
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "sampler_audit.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results"))
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    main(**vars(parser.parse_args()))
