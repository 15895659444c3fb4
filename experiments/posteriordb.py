"""Fifty-two posteriors of posteriordb, solved without MCMC, beside Stan's reference draws.

The data, the models and the published means, SDs and Monte Carlo errors are those of Magnusson and
others (2025). Of those with reference draws, four are left out: the diamonds, a large Gaussian process
and two differential equations.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from _posteriordb_models import MODELS, Data
from _study import Finding, Rows, Study, launch, panels

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREY, ORANGE

PUBLISHED = Path(__file__).with_name("posteriordb_published.csv")
QUICK = 3  # posteriors
ALLOWED = 4  # of Stan's Monte Carlo errors, since some 300 means are compared


def solve(rng: np.random.Generator, posterior: str, variables: list[str], data: Data) -> Rows:
    data_name, model_name = posterior.split("-")
    with pm.Model() as model:
        MODELS[model_name]({key: np.array(value) for key, value in data[data_name].items()})
    found = pb.reference_posterior(model, random_seed=rng, n_jobs=1, progressbar=False)
    about = {"method": found.method, "stated_error": found.error}
    return [
        {"variable": name, "element": element, "our_mean": mean, "our_sd": sd, **about}
        for name in variables
        for element, (mean, sd) in enumerate(zip(found.mean(name).values.flat, sds(found, name)))
    ]


def sds(found: pb.Posterior, name: str) -> np.ndarray:
    """NaN where an estimate's weights are too uneven to show that the SD exists."""
    try:
        return found.sd(name).values.ravel()
    except ValueError:
        return np.full(found.mean(name).size, np.nan)


def file_of(posterior: str) -> str:
    return f"{posterior.split('-')[0]}.json"


def main(study: Study) -> None:
    published = pd.read_csv(PUBLISHED)
    variables = published.groupby("posterior", sort=False)["variable"].unique()
    variables = variables[: QUICK if study.quick else None]
    paths = [study.required_file(file_of(posterior)) for posterior in variables.index]
    settings = [{"posterior": name, "variables": list(each)} for name, each in variables.items()]
    table = study.run(solve, settings, data={x.stem: json.loads(x.read_bytes()) for x in paths})
    table = table.drop(columns="variables").merge(published)
    noise = np.hypot(table["mcse"], table["stated_error"] * table["sd"])
    table["gap"] = (table["our_mean"] - table["mean"]) / noise
    table["sd_ratio"] = table["our_sd"] / table["sd"]
    findings = [Finding("SDs that were refused", table["our_sd"].isna().sum(), allowed=(0, 0))]
    for (name, method), rows in table.groupby(["posterior", "method"], sort=False):
        findings += [
            Finding(
                f"{name} ({method}): largest gap in a mean, in Monte Carlo errors",
                rows["gap"].abs().max(),
                allowed=(0, ALLOWED),
            ),
            Finding(
                f"{name}: largest relative gap in an SD",
                (rows["sd_ratio"] - 1).abs().max(),
                allowed=(0, 0.05),
            ),
        ]
    figure, (left, right) = panels(1, 2, 5, sharey=True)
    for is_estimate, rows in table.groupby(table["method"] == "importance"):
        style = {"color": ORANGE if is_estimate else BLUE, "markersize": 4, "alpha": 0.8}
        left.plot(rows["gap"], rows["posterior"], "o", **style)
        right.plot(
            rows["sd_ratio"],
            rows["posterior"],
            "o",
            label="estimated" if is_estimate else "exact",
            **style,
        )
    left.axvspan(-2, 2, color=GREY, alpha=0.15, linewidth=0)
    left.set(xlabel="our mean less Stan's, in Monte Carlo errors")
    left.invert_yaxis()
    right.axvline(1, color=GREY, linewidth=1)
    right.set(xlabel="our SD over Stan's")
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    figure.set_figheight(1.5 + 0.25 * len(variables))
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main, [file_of(posterior) for posterior in pd.read_csv(PUBLISHED)["posterior"].unique()])
