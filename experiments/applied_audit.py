"""Stock PyMC and our sampler on 21 ordinary applied models, against posteriors worked out by hand.

Each run gets the verdict of `check_draws`, ArviZ's worst R-hat, and its largest error in a mean.
The models and their answers are in tests/cases/applied_cases.py.
"""

import logging
import sys
import warnings
from pathlib import Path

import arviz as az
import cloudpickle
import numpy as np
from _study import Finding, Rows, Study, launch, panels

import ppl_bayes as pb
from ppl_bayes.base.colours import GREY, VERDICT_COLOURS

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from cases import applied_cases

cloudpickle.register_pickle_by_value(applied_cases)  # a cluster does not have the tests

SAMPLERS = {"pm.sample": "pymc", "pb.sample": "auto"}
QUICK = ("schools_centred", "pump_failures")
ALLOWED = 0.2  # SDs: the verdict asks for a standard error of .05, and this is four of those


def audit(rng: np.random.Generator, case: str, sampler: str, truths: dict) -> Rows:
    model = applied_cases.BUILDERS[case]()[0]
    options = {"n_jobs": 1, "progressbar": False}
    reference = pb.reference_posterior(model, random_seed=rng, **options)
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        try:
            draws = pb.sample(model, method=SAMPLERS[sampler], random_seed=rng, **options)
        except Exception as error:  # a sampler that crashes is part of the picture
            return [{"verdict": f"raises {type(error).__name__}", "error": np.nan, "r_hat": np.nan}]
        outer = [name for name in truths[case] if name in draws["posterior"]]
        r_hats = az.rhat(draws, var_names=outer)
    means = draws["posterior"].to_dataset().mean(["chain", "draw"])
    errors = [
        np.abs(means[name].to_numpy().ravel() - known["mean"].ravel()) / known["sd"].ravel()
        for name, known in truths[case].items()
        if name in outer
    ]
    return [
        {
            "verdict": pb.check_draws(draws, reference).verdict,
            "error": np.concatenate(errors).max(),
            "r_hat": max(float(r_hats[name].max()) for name in outer),
        }
    ]


def main(study: Study) -> None:
    cases = QUICK if study.quick else list(applied_cases.CASES)
    truths = {
        case: {
            name: known
            for name, known in applied_cases.CASES[case]()[1].items()
            if isinstance(known, dict) and "sd" in known
        }
        for case in cases
    }
    settings = [{"case": case, "sampler": sampler} for sampler in SAMPLERS for case in cases]
    table = study.run(audit, settings, truths=truths)
    findings = [
        Finding(
            f"{row.case}, {row.sampler} ({row.verdict}; R-hat {row.r_hat:.2f}): error in SDs",
            row.error,
            published="0 (by hand)",
            allowed=(-ALLOWED, ALLOWED),
            holds=None if row.verdict in ("agrees", "inconclusive") else False,
        )
        for row in table.itertuples()
    ]
    figure, grid = panels(1, 2, 4.6, sharex=True, sharey=True)
    for axes, (sampler, rows) in zip(grid, table.groupby("sampler", sort=False)):
        colours = [VERDICT_COLOURS.get(verdict, GREY) for verdict in rows["verdict"]]
        bars = axes.barh(rows["case"], rows["error"].fillna(1e-3).clip(1e-3), color=colours)
        axes.bar_label(bars, rows["verdict"], padding=3, size=8)
        axes.set(title=sampler, xscale="log", xlim=(1e-3, 30), ylim=(len(cases) - 0.4, -0.6))
        axes.set_xlabel("largest error in a mean, in posterior SDs")
    figure.set_figheight(1.4 + 0.25 * len(cases))
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main)
