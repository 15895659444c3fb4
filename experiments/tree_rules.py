"""Learning curves of the optimal, Gibbs and MAP rules over all trees, on the MONK's concepts.

The concepts come from their definitions in Thrun and others (1991); the third has 5% of its training
labels flipped. Errors are on the instances that were not trained on. The targets are not drawn from
the prior, so nothing bounds the Gibbs rule by twice the optimal one.
"""

import itertools

import numpy as np
import pandas as pd
from _study import RULE_COLOURS, Finding, Rows, Study, curve, launch, mean_and_error, panels

from ppl_bayes.learners import TreeClassifier

SIZES = (10, 20, 40, 60, 80, 120, 170, 240, 320)
REPORTED = 120  # the original training files have 122 to 169 rows


def concept(problem: int) -> tuple[pd.DataFrame, pd.Series]:
    values = (range(1, size + 1) for size in (3, 3, 2, 3, 4, 2))
    X = pd.DataFrame(itertools.product(*values), columns=[f"a{i}" for i in range(1, 7)])
    truth = {
        1: (X["a1"] == X["a2"]) | (X["a5"] == 1),
        2: (X == 1).sum(axis=1) == 2,
        3: ((X["a5"] == 3) & (X["a4"] == 1)) | ((X["a5"] != 4) & (X["a2"] != 3)),
    }
    return X.astype("category"), truth[problem]


def learn(rng: np.random.Generator, problem: int) -> Rows:
    X, truth = concept(problem)
    labels = (truth ^ (rng.random(len(X)) < 0.05 * (problem == 3))).astype("category")
    order, rows = rng.permutation(len(X)), []
    for size in SIZES:
        train, test = order[:size], order[size:]
        fit = TreeClassifier(n_jobs=1).fit(X.iloc[train], labels.iloc[train])
        is_true = fit.classes_ == truth.to_numpy()[test, None]
        average, best = (
            fit.set_params(rule=rule).predict_proba(X.iloc[test])[is_true].round(10)
            for rule in ("optimal", "map")
        )
        # The Gibbs rule draws a tree and then a label, so it is right with the average's probability.
        wrong = {"optimal": np.heaviside(0.5 - average, 0.5), "Gibbs": 1 - average}
        wrong["MAP"] = np.heaviside(0.5 - best, 0.5)
        rows += [{"examples": size, "rule": rule, "error": x.mean()} for rule, x in wrong.items()]
    return rows


def main(study: Study) -> None:
    table = study.run(learn, [{"problem": n} for n in (1, 2, 3)], 2 if study.quick else 40)
    figure, grid = panels(1, 3, sharey=True)
    findings = []
    for axes, ((n,), rows) in zip(grid, table.groupby(["problem"])):
        for (rule,), own in rows.groupby(["rule"], sort=False):
            curve(axes, own, "examples", "error", color=RULE_COLOURS[rule], label=rule)
            errors = own.loc[own["examples"] == REPORTED, "error"]
            findings.append(
                Finding(f"M{n}: {rule} error at {REPORTED} rows", *mean_and_error(errors))
            )
        axes.set(title=f"MONK-{n}", xlabel="training examples", xlim=(0, None), ylim=(-0.005, 0.52))
    grid[0].set_ylabel("error on unseen instances")
    grid[0].legend(frameon=False)
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main)
