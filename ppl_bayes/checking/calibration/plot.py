"""The picture of a calibration, with one panel for each element."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from ppl_bayes.base.arguments import as_names
from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.colours import EXACT, SAMPLED
from ppl_bayes.base.panels import with_legend
from ppl_bayes.base.words import listing
from ppl_bayes.checking.calibration.uniformity import GRID, counts_below
from ppl_bayes.checking.plots import MAX_PANELS, verdict_panels


def rank_ecdfs(
    ranks: pd.DataFrame,
    bands: Mapping[str, Floats],
    table: pd.DataFrame,
    var_names: str | Sequence[str] | None,
) -> PlotCollection:
    """ArviZ's own plot of this draws a band that is not the test's, and could contradict the verdict."""
    if not len(ranks):
        raise ValueError("No fit succeeded, so there are no ranks to plot.")
    names = as_names(var_names or ranks.columns)
    chosen = [row for row in table.index if row in names or row.partition("[")[0] in names][
        :MAX_PANELS
    ]
    if not chosen:
        raise ValueError(f"{listing(names)} was not ranked. The calibration has {listing(ranks)}.")
    rows, grid = (
        [row for row in ranks.columns if row in chosen],
        np.pad(GRID, 1, constant_values=(0, 1)),
    )
    collection, all_axes = verdict_panels(
        table.loc[rows, "verdict"], [("simulation", ranks[row].to_numpy()) for row in rows]
    )
    for axes, row in zip(all_axes, rows):
        low, high = (np.pad(end - GRID, 1) for end in bands[row])
        axes.fill_between(
            grid, low, high, color=SAMPLED, alpha=0.35, linewidth=0, label="a right sampler"
        )
        axes.plot(
            grid,
            np.pad(counts_below(ranks[row].to_numpy()) / len(ranks) - GRID, 1),
            color=EXACT,
            label="this sampler",
        )
        axes.set(xlabel="rank of the truth", ylabel="ECDF less uniform")
    return with_legend(collection, [axes])
