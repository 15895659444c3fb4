"""When did British coal-mining disasters become rarer? One change point, exact against sampled.

The dates are Jarrett's (1979). Yearly counts are Poisson, with Exponential(1) priors on the rates
before and from the change. The reference is the Gamma-Poisson sum, written out here.
"""

import numpy as np
import pandas as pd
import pymc as pm
from _study import Finding, Rows, Study, launch, mean_and_error, near, panels
from scipy.special import gammaln, softmax

import ppl_bayes as pb
from ppl_bayes.base.colours import GREEN, GREY


def model(counts: pd.Series) -> pm.Model:
    years = counts.index.to_numpy()
    with pm.Model() as built:
        change = pm.DiscreteUniform("change", years[0], years[-1])
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson(
            "disasters", pm.math.switch(years < change, early, late), observed=counts.to_numpy()
        )
    return built


def by_formula(counts: pd.Series) -> dict[str, float]:
    before, n_before = np.cumsum(counts.to_numpy()) - counts.to_numpy(), np.arange(len(counts))
    shapes = 1 + np.array([before, counts.sum() - before])
    rates = 1 + np.array([n_before, len(counts) - n_before])
    chances = softmax((gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    return dict(
        zip(("change", "early", "late"), np.vstack([counts.index, shapes / rates]) @ chances)
    )


def draw(rng: np.random.Generator, draws: int, counts: pd.Series) -> Rows:
    built = model(counts)
    sampled = pb.sample(
        built, draws=draws, tune=draws, random_seed=rng, n_jobs=1, progressbar=False
    )
    posterior = sampled["posterior"]
    found = {name: float(posterior[name].mean()) for name in ("change", "early", "late")}
    found |= {str(year): float((posterior["change"] == year).mean()) for year in counts.index}
    found["agrees"] = 1.0 * (pb.check_draws(sampled, built).verdict == "agrees")
    return [{"quantity": name, "value": value} for name, value in found.items()]


def main(study: Study) -> None:
    years = pd.read_csv(study.required_file("coal.csv"))["date"].astype(int)
    counts = years.value_counts().reindex(range(years.min(), years.max() + 1), fill_value=0)
    exact = pb.exact_posterior(model(counts))
    table = study.run(
        draw, [{"draws": 500 if study.quick else 1000}], 2 if study.quick else 8, counts=counts
    )
    runs, findings = table.pivot_table("value", "replicate", "quantity"), []
    for name, expected in by_formula(counts).items():
        findings += [
            Finding(
                f"Mean of {name}, exact", float(exact.mean(name)), **near(expected, 1e-9, "formula")
            ),
            Finding(
                f"Mean of {name}, sampled",
                *mean_and_error(runs[name]),
                **near(expected, 0.1 * float(exact.sd(name)), "formula"),
            ),
        ]
    findings.append(Finding('Share of runs that get "agrees"', *mean_and_error(runs["agrees"])))
    figure, (left, right) = panels(1, 2, 5)
    left.bar(counts.index, counts, color=GREY, width=0.7)
    change, rates = (
        exact.map(var_names="change")["change"],
        [float(exact.mean(x)) for x in ("early", "late")],
    )
    left.step(counts.index, np.where(counts.index < change, *rates), "k", where="mid")
    left.set(
        title=f"Mean rates, and the likeliest change, {change}", xlabel="year", ylabel="disasters"
    )
    chances = exact.marginal("change").to_series().loc[change - 10 : change + 10]
    right.bar(chances.index, runs[chances.index.astype(str)].mean(), color=GREEN, label="sampled")
    right.plot(chances, "ko", markersize=4, label="exact")
    right.set(
        title="Posterior of the change", xlabel="first year of the lower rate", ylabel="probability"
    )
    right.xaxis.get_major_locator().set_params(integer=True)
    right.legend(frameon=False)
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main, ["coal.csv"])
