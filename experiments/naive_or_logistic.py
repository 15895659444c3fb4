"""Naive Bayes against logistic regression as the sample grows (Ng and Jordan 2001).

They find that logistic regression ends with the lower error, and that naive Bayes nears its own
sooner. Their logistic regression has no prior; the toolkit's MAP fit is shown beside it. Unlike
theirs, the Gaussians of naive Bayes have a variance for each class.
"""

import warnings

import numpy as np
import pandas as pd
from _study import Finding, Rows, Study, curve, launch, mean_and_error, panels
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ppl_bayes.base.colours import BLUE, GREEN, RED
from ppl_bayes.learners import NaiveBayesClassifier, ProbabilityClassifier

FILES = {"house-votes-84.data": 0, "tic-tac-toe.data": 9}  # with the position of the class
COLOURS = {"naive Bayes": GREEN, "logistic": RED, "logistic, MAP": BLUE}
SIZES, FEW = (5, 10, 20, 40, 80, 160, 280), 20


def tables(study: Study) -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    pixels, digit = load_digits(return_X_y=True, as_frame=True)
    inked, pair = pixels > 7, digit.isin([3, 8])
    found = {
        "breast cancer": load_breast_cancer(return_X_y=True, as_frame=True),
        "digits 3 and 8": (inked[pair].astype(pd.CategoricalDtype([False, True])), digit[pair]),
    }
    for name, target in FILES.items():
        if path := study.file(name):
            cells = pd.read_csv(path, header=None, dtype="category")
            found[name.removesuffix(".data")] = (
                cells.drop(columns=target).add_prefix("a"),
                cells[target],
            )
    return found


def split(rng: np.random.Generator, data: str, tables: dict) -> Rows:
    """Nested training sets that start with one row of each class; the other rows are the test."""
    X, y = tables[data][0], pd.factorize(tables[data][1], sort=True)[0]
    order = rng.permutation(len(y))
    firsts = np.unique(y[order], return_index=True)[1]
    order = np.append(order[firsts], np.delete(order, firsts))
    numbers, test, rows = pd.get_dummies(X).to_numpy(float), order[SIZES[-1] :], []
    for size in SIZES:
        train = order[:size]
        scaled = StandardScaler().fit(numbers[train]).transform(numbers)
        for name, learner, inputs in (
            ("naive Bayes", NaiveBayesClassifier(), X),
            ("logistic", LogisticRegression(alpha=0, max_iter=300), scaled),
            ("logistic, MAP", ProbabilityClassifier(rule="map", random_state=0), numbers),
        ):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # separable
                learner.fit(inputs.take(train, axis=0), y[train])
            error = np.mean(learner.predict(inputs.take(test, axis=0)) != y[test])
            rows.append({"examples": size, "learner": name, "error": error})
    return rows


def main(study: Study) -> None:
    known = tables(study)
    table = study.run(
        split, [{"data": name} for name in known], 3 if study.quick else 100, tables=known
    )
    figure, grid = panels(1, len(known))
    findings = []
    for axes, (data, rows) in zip(grid, table.groupby("data", sort=False)):
        errors = rows.pivot_table("error", "replicate", ["learner", "examples"])
        lead = errors["logistic"] - errors["naive Bayes"]
        for quantity, values, published in (
            (f"lead of logistic at {SIZES[-1]} rows", -lead[SIZES[-1]], "positive in the limit"),
            (f"more left to learn for logistic at {FEW}", lead[FEW] - lead[SIZES[-1]], "positive"),
        ):
            findings.append(
                Finding(f"{data}: {quantity}", *mean_and_error(values), published, (0, np.inf))
            )
        for name, colour in COLOURS.items():
            curve(
                axes, rows[rows["learner"] == name], "examples", "error", color=colour, label=name
            )
        axes.set(title=data, xscale="log", xlabel="training examples", ylim=(0, None))
        axes.set_xticks(SIZES, map(str, SIZES))
        axes.minorticks_off()
    grid[0].set_ylabel("test error")
    grid[0].legend(frameon=False)
    study.report(table, findings, figure)


if __name__ == "__main__":
    launch(main, list(FILES))
