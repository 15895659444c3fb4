"""Two published evidences of counts with latent Gaussian rates, and the error of Laplace's method.

The seizures are those of Thall and Vail (1990), in the model of Chib, Greenberg and Winkelmann (1998).
The pines are those of Møller, Syversveen and Waagepetersen (1998), on the grid of Heng, Bishop,
Deligiannidis and Doucet (2020).
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from _study import Finding, Study, launch, near, panels
from scipy import linalg, optimize, special, stats

import ppl_bayes as pb
from ppl_bayes.base.colours import GREEN, GREY

SEIZURES_PUBLISHED = -915.49, -915.23  # by two methods
PINES_PUBLISHED = 497.621  # without the Poisson's constants
SIDE = 30  # cells
IS_TREATMENT_PERIOD, WEEKS = np.minimum(np.arange(5), 1), np.array([8, 2, 2, 2, 2])


def laplace(counts: np.ndarray, offset: np.ndarray, design: np.ndarray) -> float:
    """For counts with the log rates ``offset + design @ z``, and z standard Normal."""
    z = np.zeros(design.shape[1])
    for _ in range(200):
        rates = np.exp(offset + design @ z)
        curvature = np.eye(len(z)) + design.T * rates @ design
        step = linalg.solve(curvature, design.T @ (counts - rates) - z, assume_a="pos")
        if (reach := np.abs(design @ step).max()) < 1e-8:
            break
        z += step / max(reach, 1)
    height = stats.poisson.logpmf(counts, rates).sum() - z @ z / 2
    return height - np.linalg.slogdet(curvature)[1] / 2


def seizures(table: pd.DataFrame) -> tuple[pm.Model, float]:
    """The model, and its log evidence with Laplace's method for the effects."""
    table = table[table["base"] < table["base"].max()]  # the published fits omit this outlier
    counts, size = table[["base", "y1", "y2", "y3", "y4"]].to_numpy(), len(table)
    periods, treated = np.column_stack([np.ones(5), IS_TREATMENT_PERIOD]), table["trt"].to_numpy()
    with pm.Model() as model:
        # A Wishart precision, with four degrees of freedom, by Bartlett's decomposition.
        first, second = pm.ChiSquared("first", 4) ** 0.5, pm.ChiSquared("second", 3) ** 0.5
        root = pt.stacklists([[first, 0.0], [pm.Normal("between"), second]])
        own = pm.MvNormal(
            "own", pm.Normal("usual", 0, 10, shape=2), tau=root @ root.T, shape=(size, 2)
        )
        effects = own + treated[:, None] * pm.Normal("drug", 0, 10, shape=2)
        pm.Poisson("seizures", WEEKS * pt.exp(effects @ periods.T), observed=counts)
    fixed = 10 * np.kron(np.column_stack([np.ones(size), treated]), periods)

    def height(u: np.ndarray) -> float:
        spread = np.linalg.inv([[np.exp(u[0] / 2), 0], [u[2], np.exp(u[1] / 2)]]).T
        design = np.hstack([fixed, np.kron(np.eye(size), periods @ spread)])
        prior = (stats.chi2.logpdf(np.exp(u[:2]), [4, 3]) + u[:2]).sum() + stats.norm.logpdf(u[2])
        return prior + laplace(counts.ravel(), np.log(np.tile(WEEKS, size)), design)

    top, (nodes, weights) = (
        optimize.minimize(lambda u: -height(u), [1, 1, 0]),
        special.roots_hermitenorm(5),
    )
    frame, grid = np.linalg.cholesky(top.hess_inv), np.indices((5, 5, 5)).reshape(3, -1).T
    logs = [
        height(top.x + frame @ nodes[x]) + (np.log(weights) + nodes**2 / 2)[x].sum() for x in grid
    ]
    return model, special.logsumexp(logs) + np.log(frame.diagonal()).sum()


def pines(table: pd.DataFrame) -> tuple[pm.Model, float, float]:
    """The same, and the constant that the published value leaves out."""
    cells = np.indices((SIDE, SIDE)).reshape(2, -1).T
    counts = np.bincount(
        (table[["x", "y"]].to_numpy() * SIDE).astype(int) @ [SIDE, 1], minlength=SIDE**2
    )
    covariance = 1.91 * np.exp(-33 * np.hypot(*(cells[:, None] - cells).T) / SIDE)
    level = np.full(SIDE**2, np.log(len(table) / SIDE**2) - 1.91 / 2)
    with pm.Model() as model:
        pm.Poisson("trees", pt.exp(pm.MvNormal("field", level, covariance)), observed=counts)
    constant = len(table) * np.log(SIDE**2) + special.gammaln(counts + 1).sum()
    return model, laplace(counts, level, np.linalg.cholesky(covariance)), constant


def main(study: Study) -> None:
    cases = {}
    if path := study.file("seizure.csv"):
        published = {"published": "-915.49 and -915.23", "allowed": SEIZURES_PUBLISHED}
        cases["seizures"] = *seizures(pd.read_csv(path)), 0.0, published
    if not study.quick and (path := study.file("pines.csv")):
        cases["pines"] = *pines(pd.read_csv(path)), near(PINES_PUBLISHED, 0.1)
    if not cases:
        return
    findings, rows, (figure, all_axes) = [], [], panels(1, len(cases))
    for axes, (name, (model, rough, constant, published)) in zip(all_axes, cases.items()):
        found = pb.reference_posterior(
            model, random_seed=study.options.seed, n_jobs=study.options.jobs
        )
        ours, rough = found.log_evidence + constant, rough + constant
        findings.append(Finding(f"Log evidence, {name}", ours, found.error, **published))
        findings.append(Finding(f"Laplace's error, {name}", rough - ours, found.error))
        rows.append({"model": name, "annealed": ours, "error": found.error, "laplace": rough})
        axes.axhspan(*published["allowed"], color=GREY, alpha=0.25, label="published")
        axes.errorbar("annealed", ours, 2 * found.error, fmt="o", color=GREEN, capsize=4)
        axes.plot("Laplace", rough, "ks")
        axes.set(title=name.capitalize(), ylabel="log evidence", xlim=(-0.5, 1.5))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.legend(frameon=False)
    study.report(pd.DataFrame(rows), findings, figure)


if __name__ == "__main__":
    launch(main, ["seizure.csv", "pines.csv"])
