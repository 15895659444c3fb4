"""The page that ``ppl-bayes fit --report`` writes."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone

import ppl_bayes as pb
from ppl_bayes.base.colours import RULE_COLOURS
from ppl_bayes.base.errors import unless_refused
from ppl_bayes.base.words import plural
from ppl_bayes.checking.report import Report
from ppl_bayes.cli import output
from ppl_bayes.cli.pages import embedded, report_view, write_page
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.learners import ProbabilityClassifier, TreeClassifier, validation
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.classifier import Classifier
from ppl_bayes.learners.trees.drawing import MAX_LEAVES

_MAX_CELLS = 2000  # of the table, whose model is then read in a second or two
_FIRST_PART, _FEWEST_ROWS = (80, 3), 20  # rows and columns of a smaller table
# Tempering takes a few seconds up to these: operations in the log density, and those times the unknowns.
_MAX_COST, _MAX_SWEEP = 1000, 10_000
_MARKERS = {"optimal": "o", "gibbs": "x", "map": "s", "ml": "^"}


def write_report(learner: Learner, X: pd.DataFrame, y: pd.Series, name: str, path: Path) -> None:
    matplotlib.use("Agg")
    output.notice_of_step("Checking the draws against the exact posterior")
    try:
        (report, scope), refusal = _checked(learner, X, y), None
    except ValueError as error:
        report, scope, refusal = None, "", str(error)
        output.notice(f"The draws cannot be checked. {refusal}")
    scores = validation.cross_validate(learner, X, y, learner.random_state, output.notice_of_step)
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
        scope=scope,
        calibration=embedded(_calibration(scores, is_classifier=isinstance(learner, Classifier))),
    )


def _checked(learner: Learner, X: pd.DataFrame, y: pd.Series) -> tuple[Report, str]:
    """The verdict, and what it is of if not the fit itself. Counted work decides, never the clock."""
    if X.size <= _MAX_CELLS and _is_quick_to_sample(learner):
        return learner.check(), ""
    if isinstance(learner, ProbabilityClassifier) and X.size <= 50 * _MAX_CELLS:
        return pb.check_draws(learner.draws_, learner.model_, method="identities"), ""
    options, (n_rows, n_columns) = {}, np.minimum(X.shape, _FIRST_PART)
    if isinstance(learner, TreeClassifier):
        options = {"max_depth": 2, "bins": 3}
    rows = X.sample(n_rows, random_state=learner.random_state).index
    while True:
        part = X.loc[rows[:n_rows]].iloc[:, :n_columns]
        kinds = {column.name: column.values or "numbers" for column in learner.columns_[:n_columns]}
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            small = clone(learner).set_params(categories=kinds, **options).fit(part, y[part.index])
        if _is_quick_to_sample(small) or (n_columns == 1 and n_rows <= _FEWEST_ROWS):
            break
        n_rows, n_columns = max(n_rows // 2, min(n_rows, _FEWEST_ROWS)), max(n_columns - 1, 1)
    scope = f"{n_rows} rows at random and the first {plural(n_columns, 'column')}"
    return small.check(), (
        f"The whole model would take too long to sample, so this is of the same learner on {scope}"
        f"{', at depth 2' * bool(options)}. In Python, ppl_bayes.load(FIT).check() tries the whole."
    )


def _is_quick_to_sample(learner: Learner) -> bool:
    if (model := unless_refused(lambda: learner.model_)) is None:
        return False
    density = read_model(model)[0]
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
