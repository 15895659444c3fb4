"""The page that ``ppl-bayes fit --report`` writes."""

import sys
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from ppl_bayes.cli.pages import embedded, report_view, write_page
from ppl_bayes.learners import TreeClassifier, validation
from ppl_bayes.learners.base import Classifier, Learner
from ppl_bayes.learners.trees.drawing import MAX_LEAVES

_MARKS = {
    "optimal": ("#009E73", "o"),
    "gibbs": ("#E69F00", "x"),
    "map": ("#0072B2", "s"),
    "ml": ("#D55E00", "^"),
}


def write_report(learner: Learner, X: pd.DataFrame, y: pd.Series, name: str, path: Path) -> None:
    matplotlib.use("Agg")
    print("Checking the draws, then cross-validating.", file=sys.stderr)
    try:
        report, refusal = learner.check(), None
    except ValueError as error:
        report, refusal = None, str(error)
    scores = validation.cross_validate(learner, X, y, seed=learner.random_state)
    write_page(
        "fit.html",
        path,
        name=name,
        target=y.name,
        summary=learner.summary(),
        tree=_tree(learner),
        report=report,
        check=report and report_view(report),
        refusal=refusal,
        validation=scores,
        folds=min(validation.FOLDS, len(y)),
        floor=validation.FLOOR,
        calibration=embedded(_calibration(scores, is_classifier=isinstance(learner, Classifier))),
    )


def _tree(learner: Learner) -> dict[str, Any] | None:
    if isinstance(learner, TreeClassifier) and learner.map_tree_.n_leaves <= MAX_LEAVES:
        return embedded(learner.map_tree_.plot())
    return None


def _calibration(scores: validation.Validation, *, is_classifier: bool) -> Figure:
    figure = Figure(figsize=(5.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="grey", label="calibrated")
    for rule, (promised, happened) in scores.calibration.items():
        axes.plot(
            promised, happened, color=_MARKS[rule][0], marker=_MARKS[rule][1], alpha=0.8, label=rule
        )
    if is_classifier:
        axes.set(
            xlabel="probability given to the likeliest class",
            ylabel="how often that class was right",
        )
    else:
        axes.set(xlabel="probability of the interval", ylabel="how often it held the target")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    return figure
