"""Pictures of a check and of a calibration, with one panel for each element."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.axes import Axes

from ppl_bayes.arrays import Array, Floats
from ppl_bayes.checking.calibration.uniformity import GRID, counts_below
from ppl_bayes.graph.draws import aligned
from ppl_bayes.runtime import as_names, listing

SAMPLED, EXACT = "#6BAED6", "#1A1A1A"
_PANELS, _BARS, _NAMED_BARS = 12, 120, 16


def overlay(
    draws: xr.Dataset,
    exact: Mapping[str, xr.Dataset],
    table: pd.DataFrame,
    var_names: str | Sequence[str] | None,
    kind: str,
) -> PlotCollection:
    panels: dict[str, tuple[Array, xr.Dataset]] = {}
    for name in as_names(var_names or exact):
        if name not in exact:
            raise ValueError(f"`{name}` was not checked. The report has {listing(exact)}.")
        panels |= _elements(name, draws[name], exact[name])
    worst = set(table.index[table.index.isin(panels)][:_PANELS])
    rows = [row for row in panels if row in worst]
    collection, all_axes = _panels(
        table.loc[rows, "verdict"], [(("chain", "draw"), panels[row][0]) for row in rows]
    )
    for axes, row in zip(all_axes, rows):
        values, truth = panels[row]
        (_bars if "probability" in truth else _histogram)(axes, values.ravel(), truth, kind)
        axes.set_ylim(bottom=0)
    return _with_legend(collection, axes)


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
        :_PANELS
    ]
    if not chosen:
        raise ValueError(f"{listing(names)} was not ranked. The calibration has {listing(ranks)}.")
    rows, grid = (
        [row for row in ranks.columns if row in chosen],
        np.pad(GRID, 1, constant_values=(0, 1)),
    )
    collection, all_axes = _panels(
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
    return _with_legend(collection, axes)


def _panels(
    verdicts: pd.Series, data: list[tuple[Any, Array]]
) -> tuple[PlotCollection, list[Axes]]:
    """One titled panel for each row."""
    count = len(verdicts)
    columns = min(count, 3 if count in (5, 6, 9) else 4)
    size = (3.3 * columns + 1.2, 2.5 * -(-count // columns) + 0.6)
    # ArviZ cannot hold a name with a slash, and matplotlib reads dollars as mathematics.
    keys = [row.replace("/", "\N{DIVISION SLASH}") for row in verdicts.index]
    collection = PlotCollection.wrap(
        xr.Dataset(dict(zip(keys, data))),
        cols=["__variable__"],
        col_wrap=columns,
        backend="matplotlib",
        figure_kwargs={"figsize": size, "layout": "constrained"},
    )
    all_axes = [collection.get_target(key, {}) for key in keys]
    for axes, (row, verdict) in zip(all_axes, verdicts.items()):
        title = row if verdict == "agrees" else f"{row}: {verdict}"
        axes.set_title(
            title, parse_math=False, color="#B2182B" if verdict == "disagrees" else EXACT
        )
        axes.spines[["top", "right"]].set_visible(False)
    return collection, all_axes


def _with_legend(collection: PlotCollection, axes: Axes) -> PlotCollection:
    collection.viz["figure"].item().legend(
        *axes.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    return collection


def _elements(
    name: str, draws: xr.DataArray, exact: xr.Dataset
) -> dict[str, tuple[Array, xr.Dataset]]:
    template = exact["probability"].isel(value=0) if "probability" in exact else exact["mean"]
    draws = aligned(draws, {dim: template.indexes[dim] for dim in template.dims})
    found = {}
    for position in np.ndindex(template.shape):
        where = dict(zip(template.dims, position))
        labels = ", ".join(str(template.indexes[dim][i]) for dim, i in where.items())
        found[f"{name}[{labels}]" if where else name] = draws.values[position], exact.isel(where)
    return found


def _bars(axes: Axes, draws: Array, truth: xr.Dataset, kind: str) -> None:
    exact = truth["probability"].to_series()
    shares = pd.Series(draws.astype(float)).round(9).value_counts(normalize=True)
    both = pd.DataFrame(
        {"exact": exact.set_axis(exact.index.to_numpy(float).round(9)), "sampled": shares}
    )
    both = both.fillna(0).sort_index()
    if len(both) > _NAMED_BARS:
        visible = np.flatnonzero(both.max(axis=1) > 1e-3 * both.max(axis=None))
        both = both.iloc[visible[0] : visible[-1] + 1]
    if len(both) > _BARS and (likely := both.max(axis=1).nlargest(_NAMED_BARS)).sum() > 0.5:
        both = both.loc[likely.index].sort_index()
        axes.set_xlabel(f"the {_NAMED_BARS} most probable values")
    places, width = both.index.to_numpy(), 0.8
    if len(both) <= _NAMED_BARS:
        names = dict(zip(exact.index, truth["state"].values)) if "state" in truth.coords else {}
        ticks = [str(names.get(value, f"{value:g}")) for value in places]
        places = np.arange(len(both))
        slant: dict[str, Any] = (
            {"rotation": 45, "ha": "right"} if sum(len(tick) + 1 for tick in ticks) > 30 else {}
        )
        axes.set_xticks(places, ticks, parse_math=False, **slant)
    else:
        if len(both) > _BARS:
            edges = np.linspace(0, len(both), _BARS // 2, endpoint=False).astype(int)
            both = both.groupby(
                places[edges[edges.searchsorted(range(len(both)), "right") - 1]]
            ).sum()
            places = both.index.to_numpy()
            axes.set_xlabel("neighbouring values pooled")
        width *= np.diff(places).min()
    axes.bar(places, both["sampled"], width, color=SAMPLED, label="sampled")
    size = 7 if len(both) <= _NAMED_BARS else 3
    axes.plot(places, both["exact"], "o", color=EXACT, markersize=size, label=kind, clip_on=False)
    axes.set_ylabel("probability")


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
