"""The MONK's problems on their own files, beside the comparison of Thrun and others (1991)."""

import numpy as np
import pandas as pd
from _study import RULE_COLOURS, Finding, Rows, Study, launch, mean_and_error, near, panels

from ppl_bayes.base.colours import GREY, RED
from ppl_bayes.learners import NaiveBayesClassifier, TreeClassifier

# Percent right, for every method in the report's overview that tried the problem.
IN_1991 = {
    1: [100] * 9 + [81.7, 97.2, 90.3, 75.7, 98.6, 83.2, 79.7, 95.9, 71.8, 65.7, 63.0, 86.3, 71.8, 82.7],
    2: [100] * 4 + [93.1, 92.6, 86.8, 81.3, 69.2, 61.8, 66.2, 65.7, 66.7, 67.9, 69.1, 69.2, 79.7, 69.0,
                    64.8, 61.6, 57.2, 72.7, 67.4, 71.3],
    3: [100] * 5 + [94.2, 97.2, 94.4, 95.6, 95.2, 87.0, 89.1, 80.8, 85.4, 75.2, 90.3, 68.2, 68.0, 93.1,
                    97.2, 97.2],
}  # fmt: skip
ID3 = {1: 98.6, 2: 67.9, 3: 94.4}
FLIPPED = {1: 0, 2: 0, 3: 5}  # percent of the training labels
COLOURS = {f"trees, {rule}": RULE_COLOURS[rule] for rule in ("optimal", "Gibbs", "MAP")} | {
    "naive Bayes": RED
}


def score(rng: np.random.Generator, problem: int, n_trees: int, tables: dict) -> Rows:
    (X, y), (new, truth) = (
        (each.iloc[:, 1:7].astype("category"), each[0])
        for each in (tables[problem, "train"], tables[problem, "test"])
    )
    trees = TreeClassifier(n_jobs=1).fit(X, y)
    is_true = trees.classes_ == truth.to_numpy()[:, None]
    drawn = trees.sample_trees(n_trees, random_state=rng)
    rows = [("trees, Gibbs", tree.predict_proba(new)[is_true].mean()) for tree in drawn]
    rows += [
        ("trees, optimal", trees.score(new, truth)),
        ("trees, MAP", trees.set_params(rule="map").score(new, truth)),
        ("naive Bayes", NaiveBayesClassifier().fit(X, y).score(new, truth)),
    ]
    return [{"learner": name, "percent_right": 100 * right} for name, right in rows]


def main(study: Study) -> None:
    tables = {
        (n, part): pd.read_csv(study.required_file(f"monks-{n}.{part}"), sep=r"\s+", header=None)
        for n in IN_1991
        for part in ("train", "test")
    }
    settings = [{"problem": n, "n_trees": 20 if study.quick else 500} for n in IN_1991]
    table, findings = study.run(score, settings, tables=tables), []
    figure, grid = panels(1, 3, sharex=True, sharey=True)
    for axes, (n, rows) in zip(grid, table.groupby("problem")):
        train, labels = tables[n, "train"], tables[n, "test"].set_index(7)[0]
        flipped = 100 * (train[0] != train[7].map(labels)).mean()
        findings.append(
            Finding(f"M{n}: training labels flipped, %", flipped, **near(FLIPPED[n], 0.5))
        )
        field = f"ID3 {ID3[n]}; median {np.median(IN_1991[n]):.1f}; best {max(IN_1991[n])}"
        axes.plot(IN_1991[n], ["methods of 1991"] * len(IN_1991[n]), "|", color=GREY, markersize=16)
        axes.annotate("ID3", (ID3[n], 0), (0, 11), textcoords="offset points", ha="center", size=8)
        for name, colour in COLOURS.items():
            values = rows.loc[rows["learner"] == name, "percent_right"]
            right, error = mean_and_error(values) if len(values) > 1 else (values.item(), 0)
            findings.append(Finding(f"M{n}: {name}, % right", right, error, field))
            axes.plot([right], [name], "o", color=colour)
            axes.annotate(
                f"{right:.1f}", (right, name), (-7, -3), textcoords="offset points", ha="right"
            )
        axes.set(
            title=f"MONK-{n}",
            xlabel="% right on all 432 instances",
            xlim=(50, 102),
            ylim=(4.5, -0.7),
        )
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main, [f"monks-{n}.{part}" for n in IN_1991 for part in ("train", "test")])
