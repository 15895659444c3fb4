"""Gibbs and Bayes errors of a noise-free perceptron, beside the theory of Opper and Haussler (1991).

The theory is for infinitely many weights, and its equations are restated here from memory; they
give the known limits .625 and .442 over the examples per weight. Teachers and inputs are isotropic.
"""

import numpy as np
import pymc as pm
from _study import Finding, Rows, Study, launch, mean_and_error, near, panels, ratio_and_error
from scipy import optimize, special

import ppl_bayes as pb
from ppl_bayes.base.colours import GREEN, GREY, ORANGE

N_WEIGHTS, LOADS, N_TESTS = 50, (1, 2, 5), 20_000


def theory(load: float) -> tuple[float, float]:
    """The Gibbs and Bayes errors at ``load`` examples a weight, from the replica-symmetric overlap q."""
    t = np.linspace(-12, 12, 4001)

    def excess(q: float) -> float:
        inner = np.exp(-(1 + q) * t**2 / 2 - special.log_ndtr(-np.sqrt(q) * t))
        return q / np.sqrt(1 - q) - load / np.pi * np.trapezoid(inner, t) / np.sqrt(2 * np.pi)

    q = optimize.brentq(excess, 1e-9, 1 - 1e-9)
    return np.arccos(q) / np.pi, np.arccos(np.sqrt(q)) / np.pi


def learn(rng: np.random.Generator, load: int, draws: int) -> Rows:
    teacher, inputs = (
        rng.standard_normal(N_WEIGHTS),
        rng.standard_normal((load * N_WEIGHTS, N_WEIGHTS)),
    )
    signed = inputs * np.sign(inputs @ teacher)[:, None]
    with pm.Model() as model:
        weights = pm.Normal("weights", shape=N_WEIGHTS)
        # Walls that NUTS can bounce off. They leave the density inside the version space untouched,
        # so the draws that fall inside are from the noise-free posterior.
        shortfall = pm.math.minimum(pm.Data("signed", signed) @ weights, 0)
        pm.Potential("walls", -((shortfall * pm.Data("steepness", 12.0 * load)) ** 2).sum() / 2)
    start = {
        "weights": signed.sum(axis=0) * np.sqrt(N_WEIGHTS) / np.linalg.norm(signed.sum(axis=0))
    }
    sampled = pb.sample(
        model, draws=draws, tune=min(draws, 200), chains=1, method="nuts", initvals=start, random_seed=rng,
        n_jobs=1, progressbar=False,
    )  # fmt: skip
    students = sampled["posterior"]["weights"].to_numpy()[0]
    students = students[(students @ signed.T > 0).all(axis=1)]
    tests = rng.standard_normal((N_WEIGHTS, N_TESTS))
    wrong_share = ((students @ tests > 0) != (teacher @ tests > 0)).mean(axis=0)
    bayes = np.heaviside(wrong_share - 0.5, 0.5).mean()
    return [{"students": len(students), "Gibbs": wrong_share.mean(), "Bayes": bayes}]


def main(study: Study) -> None:
    settings = [{"load": load, "draws": 120 if study.quick else 500} for load in LOADS]
    table, findings = study.run(learn, settings, 2 if study.quick else 30), []
    figure, (left, right) = panels(1, 2, 4.6)
    for load, rows in table.groupby("load"):
        expected = theory(load)
        for rule, value, colour in zip(("Gibbs", "Bayes"), expected, (ORANGE, GREEN)):
            mean, error = mean_and_error(rows[rule])
            findings.append(
                Finding(
                    f"{rule} error at {load} a weight", mean, error, **near(value, 0.02, "theory")
                )
            )
            left.errorbar(load, mean, 2 * error, color=colour, marker="o", capsize=3)
        ratio, error = ratio_and_error(rows["Gibbs"], rows["Bayes"])
        findings.append(
            Finding(
                f"Their ratio at {load}", ratio, error, **near(np.divide(*expected), 0.07, "theory")
            )
        )
        right.errorbar(load, ratio, 2 * error, color="k", marker="o", capsize=3)
    findings += [
        Finding(f"Theory: {rule} error times the load, at 1000", 1000 * value, **near(limit, 5e-4))
        for rule, value, limit in zip(("Gibbs", "Bayes"), theory(1000), (0.625, 0.442))
    ]
    loads = np.linspace(0.05, 6, 80)
    gibbs, bayes = np.transpose([theory(load) for load in loads])
    left.plot(loads, gibbs, color=ORANGE, label="Gibbs")
    left.plot(loads, bayes, color=GREEN, label="Bayes")
    left.set(xlabel="examples per weight", ylabel="generalisation error", ylim=(0, 0.5))
    left.legend(frameon=False)
    right.plot(loads, gibbs / bayes, "k")
    right.axhline(np.sqrt(2), linestyle="--", color=GREY, label="square root of two")
    right.set(xlabel="examples per weight", ylabel="Gibbs error / Bayes error")
    right.legend(frameon=False, loc="lower right")
    figure.suptitle(
        f"Lines are theory; points are {N_WEIGHTS} weights, with two standard errors", size="medium"
    )
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main)
