"""Pictures of a check, with one panel for each element."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.axes import Axes

from ppl_bayes.base.arguments import as_names
from ppl_bayes.base.arrays import Array
from ppl_bayes.base.colours import EXACT, SAMPLED
from ppl_bayes.base.panels import bars, panels, with_legend
from ppl_bayes.base.words import listing
from ppl_bayes.graph.draws import aligned

MAX_PANELS = 12


def overlay(
    draws: xr.Dataset,
    exact: Mapping[str, xr.Dataset],
    table: pd.DataFrame,
    var_names: str | Sequence[str] | None,
    kind: str,
) -> PlotCollection:
    shown: dict[str, tuple[Array, xr.Dataset]] = {}
    for name in as_names(var_names or exact):
        if name not in exact:
            raise ValueError(f"`{name}` was not checked. The report has {listing(exact)}.")
        shown |= _elements(name, draws[name], exact[name])
    worst = set(table.index[table.index.isin(shown)][:MAX_PANELS])
    rows = [row for row in shown if row in worst]
    collection, all_axes = verdict_panels(
        table.loc[rows, "verdict"], [(("chain", "draw"), shown[row][0]) for row in rows]
    )
    for axes, row in zip(all_axes, rows):
        values, truth = shown[row]
        (_bars if "probability" in truth else _histogram)(axes, values.ravel(), truth, kind)
        axes.set_ylim(bottom=0)
    return with_legend(collection, [axes])


def z_scores(table: pd.DataFrame, var_names: str | Sequence[str] | None) -> PlotCollection:
    if var_names:
        table = table[table.index.str.split("[").str[0].isin(as_names(var_names))]
    table = table.head(MAX_PANELS)[::-1]
    collection, (axes,) = panels(["Worst identities"], [(("element",), table["z"].to_numpy(float))])
    colours = ["#B2182B" if x == "disagrees" else SAMPLED for x in table["verdict"]]
    axes.barh(range(len(table)), table["z"].abs(), color=colours)
    axes.set_yticks(range(len(table)), table["test"], parse_math=False, fontsize="small")
    axes.set_xlabel("standard errors from zero")
    return collection


def verdict_panels(
    verdicts: pd.Series, data: list[tuple[Any, Array]]
) -> tuple[PlotCollection, list[Axes]]:
    """One panel for each row, whose title says if it does not agree."""
    collection, all_axes = panels(list(verdicts.index), data)
    for axes, (row, verdict) in zip(all_axes, verdicts.items()):
        if verdict != "agrees":
            colour = "#B2182B" if verdict == "disagrees" else EXACT
            axes.set_title(f"{row}: {verdict}", parse_math=False, color=colour)
    return collection, all_axes


def _elements(
    name: str, draws: xr.DataArray, exact: xr.Dataset
) -> dict[str, tuple[Array, xr.Dataset]]:
    template = exact["probability"][..., 0] if "probability" in exact else exact["mean"]
    draws = aligned(draws, {dim: template.indexes[dim] for dim in template.dims})
    found = {}
    for position in np.ndindex(template.shape):
        where = dict(zip(template.dims, position))
        labels = ", ".join(str(template.indexes[dim][i]) for dim, i in where.items())
        found[f"{name}[{labels}]" if where else name] = draws.values[position], exact.isel(where)
    return found


def _bars(axes: Axes, draws: Array, truth: xr.Dataset, kind: str) -> None:
    exact = truth["probability"].to_series()
    # Once an element is chosen, the names of its states are the only other labels along the values.
    names = [x.values for key, x in truth.coords.items() if x.ndim and key not in truth.dims]
    states = dict(zip(exact.index, names[0])) if names else {}
    bars(axes, exact, draws, states, kind)


def _histogram(axes: Axes, draws: Array, truth: xr.Dataset, kind: str) -> None:
    reference, draws = truth["draws"].to_numpy().astype(float), draws[np.isfinite(draws)]
    ends = np.concatenate([np.quantile(x, [0.003, 0.997]) for x in (reference, draws) if len(x)])
    edges = np.histogram_bin_edges(ends, 36)
    sampled, exact = (
        np.histogram(x, edges)[0] / max(len(x), 1) / np.diff(edges) for x in (draws, reference)
    )
    axes.stairs(sampled, edges, fill=True, color=SAMPLED, label="sampled")
    axes.stairs(exact, edges, color=EXACT, linewidth=1.4, label=kind)
    axes.locator_params(axis="x", nbins=5)
    axes.set_ylabel("density")
