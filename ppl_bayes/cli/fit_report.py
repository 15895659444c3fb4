"""The page that ``ppl-bayes fit --report`` writes."""

from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from ppl_bayes.base.colours import RULE_COLOURS
from ppl_bayes.checking.report import Report
from ppl_bayes.cli import output
from ppl_bayes.cli.pages import embedded, report_view, write_page
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.learners import TreeClassifier, validation
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.trees.drawing import MAX_LEAVES

_MAX_CELLS = 20_000  # of the table, whose model is then read in a second or two
# Tempering takes a few seconds up to these: operations in the log density, and those times the unknowns.
_MAX_COST, _MAX_SWEEP = 1000, 10_000
_MARKERS = {"optimal": "o", "gibbs": "x", "map": "s", "ml": "^"}


def write_report(learner: Learner, X: pd.DataFrame, y: pd.Series, name: str, path: Path) -> None:
    matplotlib.use("Agg")
    output.notice_of_step("Checking the draws against the exact posterior")
    report, refusal = _checked(learner, X.size)
    if refusal:
        output.notice(f"The report leaves out the check of the draws. {refusal}")
    scores = validation.cross_validate(learner, X, y, learner.random_state, output.notice_of_step)
    if scores.n_done < scores.n_folds:
        output.notice(f"To be quick, the report scores {scores.n_done} of {scores.n_folds} folds.")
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
        floor=validation.FLOOR,
        calibration=embedded(_calibration(scores, is_classifier=isinstance(learner, Classifier))),
    )


def _checked(learner: Learner, n_cells: int) -> tuple[Report | None, str | None]:
    """The verdict on the draws, or else why there is none."""
    try:
        if n_cells <= _MAX_CELLS and ("draws_" in vars(learner) or _is_quick_to_sample(learner)):
            return learner.check(), None
    except ValueError as error:
        return None, str(error)
    return None, (
        "A model of this size can take minutes to sample and check. "
        "In Python, ppl_bayes.load(FIT).check() does it."
    )


def _is_quick_to_sample(learner: Learner) -> bool:
    density = read_model(learner.model_)[0]
    return density.program.cost <= min(_MAX_COST, _MAX_SWEEP / density.n_sites)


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
            promised,
            happened,
            color=RULE_COLOURS[rule],
            marker=_MARKERS[rule],
            alpha=0.8,
            label=rule,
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
