"""Fourteen posteriors of posteriordb, solved without MCMC, beside Stan's reference draws.

The data, the models and the published means, SDs and Monte Carlo errors are those of Magnusson and
others (2025). The posteriors are chosen to cover its kinds of model, each on a data set of its own.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from _study import Finding, Rows, Study, launch, panels

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREY, ORANGE

Data = dict[str, Any]

PUBLISHED = Path(__file__).with_name("posteriordb_published.csv")
QUICK = 3  # posteriors
ALLOWED = 4  # of Stan's Monte Carlo errors, since some sixty means are compared


def linear(y: Any, columns: list[Any], sigma: Any = None) -> None:
    x = np.column_stack([np.ones(len(y)), *columns])
    beta = pm.Flat("beta", shape=x.shape[1])
    pm.Normal("y", x @ beta, pm.HalfFlat("sigma") if sigma is None else sigma, observed=y)


def logistic(y: Any, columns: list[Any]) -> None:
    x = np.column_stack(columns)
    pm.Bernoulli("y", logit_p=pm.Flat("alpha") + x @ pm.Flat("beta", shape=x.shape[1]), observed=y)


def logearn_interaction(d: Data) -> None:
    linear(np.log(d["earn"]), [d["height"], d["male"], d["height"] * d["male"]])


def kidscore_momhsiq(d: Data) -> None:
    linear(d["kid_score"], [d["mom_hs"], d["mom_iq"]], pm.HalfCauchy("sigma", 2.5))


def logmesquite_logvolume(d: Data) -> None:
    linear(np.log(d["weight"]), [np.log(d["diam1"] * d["diam2"] * d["canopy_height"])])


def kilpisjarvi(d: Data) -> None:
    alpha = pm.Normal("alpha", d["pmualpha"], d["psalpha"])
    beta = pm.Normal("beta", d["pmubeta"], d["psbeta"])
    pm.Normal("y", alpha + beta * d["x"], pm.HalfFlat("sigma"), observed=d["y"])


def radon_pooled(d: Data) -> None:
    mean = pm.Normal("alpha", 0, 10) + pm.Normal("beta", 0, 10) * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=d["log_radon"])


def eight_schools_noncentered(d: Data) -> None:
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("offset", shape=8)
    pm.Normal("y", pm.Deterministic("theta", theta), d["sigma"], observed=d["y"])


def autoregression(d: Data) -> None:
    lags = np.column_stack([d["y"][5 - k : -k] for k in range(1, 6)])
    mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d["y"][5:])


def nes_logit_model(d: Data) -> None:
    logistic(d["vote"], [d["income"]])


def wells_dist100ars_model(d: Data) -> None:
    logistic(d["switched"], [d["dist"] / 100, d["arsenic"]])


def dogs(d: Data) -> None:
    shocks = d["y"].cumsum(axis=1) - d["y"]
    avoided, beta = np.arange(shocks.shape[1]) - shocks, pm.Normal("beta", 0, 100, shape=3)
    pm.Bernoulli("y", logit_p=beta[0] + beta[1] * avoided + beta[2] * shocks, observed=d["y"])


def captures(d: Data) -> None:
    exists = pm.Bernoulli("exists", pm.Uniform("omega"), shape=len(d["y"]))
    pm.Bernoulli("y", exists[:, None] * pm.Uniform("p"), observed=d["y"])


def low_dim_gauss_mix(d: Data) -> None:
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=[-1, 1])
    theta, sigma = pm.Beta("theta", 5, 5), pm.HalfNormal("sigma", 2, shape=2)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma=sigma, observed=d["y"])


def hmm_example(d: Data) -> None:
    moves = pt.stack([pm.Dirichlet(name, np.ones(2)) for name in ("theta1", "theta2")])
    state = pm.Bernoulli("state", 0.5, shape=len(d["y"]))
    pm.Potential("chain", pt.log(moves[state[:-1], state[1:]]).sum())
    mu = pm.Normal("mu", [3, 10], 1, shape=2)
    pm.Potential("order", pt.switch((mu[0] > 0) & (mu[0] < mu[1]), 0, -np.inf))
    pm.Normal("y", mu[state], 1, observed=d["y"])


def gp_regr(d: Data) -> None:
    gaps, unit = (d["x"][:, None] - d["x"]) ** 2, np.eye(len(d["x"]))
    kernel = pm.HalfNormal("alpha", 2) ** 2 * pt.exp(-gaps / (2 * pm.Gamma("rho", 25, 4) ** 2))
    pm.MvNormal("y", 0 * d["x"], cov=kernel + pm.HalfNormal("sigma", 1) * unit, observed=d["y"])


MODELS = {"arK": autoregression, "M0_model": captures} | {
    build.__name__: build
    for build in (
        logearn_interaction, kidscore_momhsiq, logmesquite_logvolume, kilpisjarvi, radon_pooled,
        eight_schools_noncentered, nes_logit_model, wells_dist100ars_model, dogs, low_dim_gauss_mix,
        hmm_example, gp_regr,
    )
}  # fmt: skip


def solve(rng: np.random.Generator, posterior: str, variables: list[str], data: Data) -> Rows:
    data_name, model_name = posterior.split("-")
    with pm.Model() as model:
        MODELS[model_name]({key: np.array(value) for key, value in data[data_name].items()})
    found = pb.reference_posterior(model, random_seed=rng, n_jobs=1, progressbar=False)
    about = {"method": found.method, "stated_error": found.error}
    return [
        {"variable": name, "element": element, "our_mean": mean, "our_sd": sd, **about}
        for name in variables
        for element, (mean, sd) in enumerate(
            zip(found.mean(name).values.flat, found.sd(name).values.flat)
        )
    ]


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
    findings = []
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
