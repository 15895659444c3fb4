"""Averaging over the 2^15 regressions of Ehrlich's US crime data, beside the vignette of R's BAS.

The vignette integrates g under the Zellner-Siow prior by Laplace's approximation. The same
approximation reproduces it; the exact integral differs in the third decimal.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from _study import Finding, Rows, Study, launch, mean_and_error, near, panels
from scipy import stats
from scipy.special import logsumexp

import ppl_bayes as pb
from ppl_bayes.base.colours import BLUE, GREEN
from ppl_bayes.learners import GaussianRegressor

VIGNETTE = {
    "M": 0.853572, "So": 0.2737083, "Ed": 0.9746605, "Po1": 0.6651553, "Po2": 0.4490097,
    "LF": 0.2022374, "M.F": 0.2049659, "Pop": 0.369615, "NW": 0.6944069, "U1": 0.2525834,
    "U2": 0.6149388, "GDP": 0.3601179, "Ineq": 0.9965359, "Prob": 0.8991841, "Time": 0.3717976,
}  # fmt: skip
BEST_PROBABILITY, BEST_LOG_FACTOR = 0.0182, 23.65111


def log_bayes_factors(X: pd.DataFrame, y: pd.Series) -> dict[str, np.ndarray]:
    """Of each subset against the empty one. Bit ``i`` of its number says whether it has column ``i``."""
    n, r = len(y), np.corrcoef(X.T, y)
    used = np.arange(1, 2 ** X.shape[1])[:, None] >> np.arange(X.shape[1]) & 1
    matrices = np.where(used[:, None] & used[:, :, None], r[:-1, :-1], np.eye(X.shape[1]))
    unexplained = 1 - np.linalg.solve(matrices, (used * r[-1, :-1])[..., None])[..., 0] @ r[-1, :-1]

    def log_joint(g: np.ndarray) -> np.ndarray:
        factor = (n - 1 - used.sum(axis=1)) * np.log1p(g) - (n - 1) * np.log1p(g * unexplained)
        return factor / 2 + stats.invgamma.logpdf(g, 0.5, scale=n / 2)

    logs = np.arange(-2, 25, 0.1)[:, None]  # the trapezoid rule converges geometrically on log g
    heights = log_joint(np.exp(logs))
    mode = np.exp(logs[heights.argmax(axis=0), 0])
    for _ in range(6):  # Newton's method, with steps of a thousandth of g
        below, at, above = log_joint(mode * np.array([[0.999], [1], [1.001]]))
        bend = (below - 2 * at + above) / (0.001 * mode) ** 2
        mode -= (above - below) / (0.002 * mode) / bend
    found = {
        "Laplace": at + np.log(2 * np.pi / -bend) / 2,
        "exact": logsumexp(heights + logs, 0, 0.1),
    }
    return {name: np.append(0, each) for name, each in found.items()}


def model(log_factors: np.ndarray) -> pm.Model:
    with pm.Model(coords={"predictor": list(VIGNETTE)}) as built:
        used = pm.Bernoulli("used", 0.5, dims="predictor")
        pm.Potential("fit", pt.as_tensor(log_factors)[used @ 2 ** np.arange(len(VIGNETTE))])
    return built


def draw(rng: np.random.Generator, log_factors: np.ndarray) -> Rows:
    sampled = pb.sample(model(log_factors), random_seed=rng, n_jobs=1, progressbar=False)
    shares = sampled["posterior"]["used"].mean(("chain", "draw")).to_series()
    return [{"predictor": name, "sampled": share} for name, share in shares.items()]


def main(study: Study) -> None:
    data = pd.read_csv(study.required_file("UScrime.csv"))[[*VIGNETTE, "y"]]
    data = np.log(data.drop(columns="So")).assign(So=data["So"])
    X, y = data[list(VIGNETTE)], data["y"]
    factors = log_bayes_factors(X, y)
    exact = {name: pb.exact_posterior(model(each)) for name, each in factors.items()}
    runs = study.run(draw, [{}], 2 if study.quick else 10, log_factors=factors["exact"])
    table = pd.DataFrame({name: each.mean("used").to_series() for name, each in exact.items()})
    table["vignette"] = pd.Series(VIGNETTE)
    table[["sampled", "sampled_error"]] = runs.groupby("predictor")["sampled"].agg(["mean", "sem"])
    table["fixed_g"] = GaussianRegressor(prior="g", select=True).fit(X, y).inclusion_probabilities_
    findings = [
        Finding(f"P({name} is used), Laplace", p, **near(VIGNETTE[name], 1e-4))
        for name, p in table["Laplace"].items()
    ]
    for name, posterior in exact.items():
        findings += [
            Finding(
                f"Best model's probability, {name}",
                posterior.map().probability,
                **near(BEST_PROBABILITY, 5e-5),
            ),
            Finding(
                f"Its log Bayes factor, {name}", factors[name].max(), **near(BEST_LOG_FACTOR, 1e-4)
            ),
        ]
    gap = (table["exact"] - table["vignette"]).abs().max()
    findings.append(
        Finding("Largest gap of the exact integral from the vignette", gap, **near(0, 1e-4))
    )
    findings += [
        Finding(
            f"P({name} is used), sampled",
            *mean_and_error(own),
            **near(table["exact"][name], 0.02, "exact"),
        )
        for name, own in runs.groupby("predictor", sort=False)["sampled"]
    ]
    figure, (axes,) = panels(1, 1, 9)
    ranked = table.sort_values("exact", ascending=False)
    axes.bar(ranked.index, ranked["sampled"], color=GREEN, alpha=0.55, label="sampled")
    axes.plot(ranked["exact"], "ko", markersize=4, label="exact")
    axes.plot(ranked["vignette"], "_", color="k", markersize=22, label="published, by Laplace")
    axes.plot(ranked["fixed_g"], "x", color=BLUE, label=f"exact, with g fixed at {len(y)}")
    axes.set(title="Which predictors explain the crime rate?", ylabel="P(the predictor is used)")
    axes.legend(frameon=False)
    study.report(table.reset_index(), findings, figure)


if __name__ == "__main__":
    launch(main, ["UScrime.csv"])
