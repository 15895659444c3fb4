"""Stock PyMC, its SMC and the tempered sampler against the truth, on four small models."""

import logging
import warnings
from collections.abc import Callable

import numpy as np
import pymc as pm
from _study import Finding, Rows, Study, launch, panels

import ppl_bayes as pb
from ppl_bayes.base.colours import GREY, VERDICT_COLOURS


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


SAMPLERS = ("pm.sample", "pm.sample_smc", "pb.sample")


def audit(rng: np.random.Generator, case: str, sampler: str) -> Rows:
    build, name = CASES[case]
    exact = pb.exact_posterior(model := build())
    truth = exact.marginal(name).to_series().loc[lambda chance: chance > 0]
    options = {"draws": 1000, "model": model, "random_seed": rng, "progressbar": False}
    logging.getLogger("pymc").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            if sampler == "pm.sample_smc":
                sampled = pm.sample_smc(chains=4, cores=1, **options)
            else:
                sampled = pb.sample(
                    method="pymc" if sampler == "pm.sample" else "auto", n_jobs=1, **options
                )
    except Exception as error:  # a sampler that crashes is part of the picture
        verdict, shares = f"raises {type(error).__name__}", np.full(len(truth) + 1, np.nan)
    else:
        verdict, values = (
            pb.check_draws(sampled, exact).verdict,
            sampled["posterior"][name].to_numpy(),
        )
        shares = [(values == value).mean() for value in truth.index]
        shares.append(np.isin(values, truth.index, invert=True).mean())
    return [
        {"value": str(value), "exact": chance, "sampled": share, "verdict": verdict}
        for value, chance, share in zip([*truth.index, "other"], [*truth, 0], shares)
    ]


def main(study: Study) -> None:
    cases = list(CASES)[: 2 if study.quick else None]
    settings = [{"case": c, "sampler": s} for s in SAMPLERS for c in cases]
    table, findings = study.run(audit, settings), []
    figure, grid = panels(len(SAMPLERS), len(cases), 3.1, sharey="col")
    for axes, ((sampler, case), rows) in zip(grid, table.groupby(["sampler", "case"], sort=False)):
        verdict = rows["verdict"].iloc[0]
        colour, gap = (
            VERDICT_COLOURS.get(verdict, GREY),
            (rows["sampled"] - rows["exact"]).abs().max(),
        )
        findings.append(Finding(f"{case}, {sampler} ({verdict}): largest error", gap, np.nan))
        axes.plot(rows["value"], rows["exact"], "ko", markersize=5, clip_on=False)
        axes.bar(rows["value"], rows["sampled"].fillna(0), color=colour, alpha=0.75)
        axes.tick_params("x", labelsize=7 if len(rows) > 7 else 10)
        axes.text(1, 1.04, verdict, color=colour, ha="right", transform=axes.transAxes)
        axes.set_title(case if sampler == SAMPLERS[0] else "", pad=22)
        axes.set_xlabel(CASES[case][1] if sampler == SAMPLERS[-1] else "")
        axes.set_ylabel(sampler if case == cases[0] else "", size="large")
    figure.set_figheight(6.6)
    figure.supxlabel(
        "Bars are the shares of the draws, and dots the exact probabilities.", size="medium"
    )
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main)
