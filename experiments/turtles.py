"""Does a turtle's clutch matter to its survival, beyond its weight at birth? A Bayes factor.

The data are those of Janzen, Tucker and Paukstis (2000). The models, and the published value by
bridge sampling, are those of Gronau, Singmann and Wagenmakers (2020).
"""

import numpy as np
import pandas as pd
import pymc as pm
from _study import Finding, Study, launch, near, panels

import ppl_bayes as pb
from ppl_bayes.base.colours import GREEN, GREY

PUBLISHED = 1.273


def models(turtles: pd.DataFrame) -> dict[str, pm.Model]:
    clutch, clutches = pd.factorize(turtles["clutch"])
    found = {}
    for name in ("weight alone", "weight and clutch"):
        with pm.Model() as found[name]:
            intercept, slope = (pm.Normal(x, 0, 10**0.5) for x in ("intercept", "slope"))
            score = intercept + slope * turtles["x"].to_numpy()
            if name == "weight and clutch":
                # The odds of a uniform share have the density (1 + v)^-2.
                share = pm.Uniform("share")
                sd = pm.Deterministic("sd", pm.math.sqrt(share / (1 - share)))
                score += pm.Normal("effect", 0, sd, shape=len(clutches))[clutch]
            pm.Bernoulli("survived", pm.math.invprobit(score), observed=turtles["y"].to_numpy(int))
    return found


def main(study: Study) -> None:
    if (path := study.file("turtles.csv")) is None:
        return
    solved = {name: pb.exact_posterior(x) for name, x in models(pd.read_csv(path)).items()}
    table = pb.compare(solved).loc[list(solved)]
    factor = np.exp(-table["log_evidence"].diff().iloc[-1])
    error = factor * table["error"].sum()
    findings = [
        # Bridge sampling's own error is about a hundredth.
        Finding(
            "Bayes factor for weight alone",
            factor,
            error,
            **near(PUBLISHED, 0.01),
        ),
        *(Finding(f"Log evidence, {name}", x.log_evidence, x.error) for name, x in solved.items()),
    ]
    figure, (axes,) = panels(1, 1, 5)
    sds = np.linspace(0.005, 1, 100)
    axes.plot(sds, solved["weight and clutch"].density("sd", sds), color=GREEN, label="posterior")
    axes.plot(sds, 2 * sds / (1 + sds**2) ** 2, color=GREY, label="prior")
    axes.set(title="How much clutches differ", xlabel="SD of the clutch effects", ylabel="density")
    axes.legend(frameon=False)
    study.report(table.reset_index(names="model"), findings, figure)


if __name__ == "__main__":
    launch(main, ["turtles.csv"])
