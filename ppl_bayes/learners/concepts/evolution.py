"""The posterior after each row, as a table and as a picture."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_bayes.base.arrays import Indices
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import ties_for_best
from ppl_bayes.learners.concepts.problem import MAX_WORK, Problem

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_MAX_LINES, _MAX_MARKED = 10, 30


def posterior_by_row(
    after: Callable[[int], Problem], n_rows: int, final: Indices, *, from_prior: bool
) -> pd.DataFrame:
    """``after(n)`` is the problem of the first n rows. The ``final`` hypotheses are always followed."""
    whole = after(n_rows)
    if whole.work_by_row > MAX_WORK:
        raise IntractableModelError(
            "The posterior after each row takes one exact fit for each row, which is too much here. "
            "Fit the first rows alone."
        )
    counts, followed, totals = range(1 - from_prior, n_rows + 1), final, []
    for count in counts:
        solved = (problem := after(count)).solve()
        log_evidence = float(solved["log_evidence"]) if count else 0.0
        totals.append((log_evidence, int(solved["version_space_size"])))
        if from_prior:
            # Where rules tie for the lead, one that is already followed stands for them all.
            candidates = np.vstack([followed, problem.ranking(solved)[0][:1]])
            if ties_for_best(problem.log_joints(candidates)).argmax() == len(followed):
                followed = candidates
    shares = [np.exp(after(n).log_joints(followed) - log) for n, (log, _) in zip(counts, totals)]
    index = pd.RangeIndex(counts.start, counts.stop, name="rows")
    return pd.concat(
        [
            pd.DataFrame(totals, index, ["log_evidence", "version_space_size"]),
            pd.DataFrame(shares, index, list(map(whole.rule, followed))),
        ],
        axis=1,
    )


def plot_by_row(table: pd.DataFrame) -> "PlotCollection":
    """The rules that rise highest, beside the size of the version space."""
    from matplotlib.ticker import MaxNLocator

    from ppl_bayes.base.colours import EXACT
    from ppl_bayes.base.panels import panels

    sizes, rules = table.iloc[:, 1].astype(float), table.iloc[:, 2:]
    rules = rules.iloc[:, np.sort(np.argsort(-rules.max().to_numpy(), kind="stable")[:_MAX_LINES])]
    titles = ["P(rule | rows so far)", "Rules that fit every row so far"]
    collection, (left, right) = panels(titles, [("rows", sizes.to_numpy())] * 2, width=4.2)
    is_short, lines = len(table) <= _MAX_MARKED, []
    for place, (_, shares) in enumerate(rules.items()):
        # Tied rules coincide, so each is drawn thinner than the one under it.
        width = np.interp(place, [0, max(rules.shape[1] - 1, 1)], [3.2, 1.0])
        style: Any = {"marker": "o" * is_short, "markersize": 2.4 * width, "linewidth": width}
        lines += left.plot(shares, color=f"C{place}", clip_on=False, **style)
    left.set(ylabel="probability", ylim=(0, None))
    right.plot(sizes, color=EXACT, marker="o" * is_short, markersize=4, clip_on=False)
    right.set_yscale("symlog", linthresh=1, linscale=0.4)
    right.set(ylabel="size of the version space", ylim=(0, 1.5 * sizes.max()))
    for axes in (left, right):
        axes.set_xlabel("rows seen")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure = collection.viz["figure"].item()
    figure.set_figheight(3.4 + 0.22 * len(lines))
    names = [name.replace("$", r"\$") for name in rules.columns]
    figure.legend(lines, names, loc="outside lower left", frameon=False)
    return collection
