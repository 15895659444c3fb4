"""Grids of panels in ArviZ's manner, and the look that every picture of a posterior shares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.axes import Axes

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.colours import EXACT, SAMPLED

_BARS, _NAMED_BARS = 120, 16


def panels(
    titles: Sequence[str], data: Sequence[tuple[Any, Any]], width: float = 3.3
) -> tuple[PlotCollection, list[Axes]]:
    """One titled panel for each of the data, which are dims and values as xarray takes them."""
    count = len(titles)
    columns = min(count, 3 if count in (5, 6, 9) else 4, int(14 / width))
    size = (width * columns + 1.2, 2.5 * -(-count // columns) + 0.6)
    # ArviZ cannot hold a name with a slash, and matplotlib reads dollars as mathematics.
    keys = [title.replace("/", "\N{DIVISION SLASH}") for title in titles]
    keys = [key + " " * keys[:place].count(key) for place, key in enumerate(keys)]
    collection = PlotCollection.wrap(
        xr.Dataset(dict(zip(keys, data))),
        cols=["__variable__"],
        col_wrap=columns,
        backend="matplotlib",
        figure_kwargs={"figsize": size, "layout": "constrained"},
    )
    all_axes = [collection.get_target(key, {}) for key in keys]
    for axes, title in zip(all_axes, titles):
        axes.set_title(title, parse_math=False, color=EXACT)
        axes.spines[["top", "right"]].set_visible(False)
    return collection, all_axes


def with_legend(collection: PlotCollection, all_axes: Sequence[Axes]) -> PlotCollection:
    entries = {
        label: handle
        for axes in all_axes
        for handle, label in zip(*axes.get_legend_handles_labels())
    }
    collection.viz["figure"].item().legend(
        entries.values(), entries, loc="outside upper right", ncols=len(entries), frameon=False
    )
    return collection


def bars(
    axes: Axes, exact: pd.Series, draws: Floats | None, states: Mapping[Any, Any], kind: str
) -> None:
    """Probabilities by value. With draws, the bars are theirs, and dots mark the ``exact`` ones."""
    both = pd.DataFrame({"exact": exact.set_axis(exact.index.to_numpy(float).round(9))})
    if draws is not None:
        shares = pd.Series(draws.astype(float)).round(9).value_counts(normalize=True)
        both = pd.DataFrame({"exact": both["exact"], "sampled": shares}).fillna(0)
    both = both.sort_index()
    if len(both) > _NAMED_BARS:
        visible = np.flatnonzero(both.max(axis=1) > 1e-3 * both.max(axis=None))
        both = both.iloc[visible[0] : visible[-1] + 1]
    if len(both) > _BARS and (likely := both.max(axis=1).nlargest(_NAMED_BARS)).sum() > 0.5:
        both = both.loc[likely.index].sort_index()
        axes.set_xlabel(f"the {_NAMED_BARS} most probable values")
    places, width = both.index.to_numpy(), 0.8
    if len(both) <= _NAMED_BARS:
        places = name_ticks(axes, [str(states.get(value, f"{value:g}")) for value in places])
    else:
        if len(both) > _BARS:
            edges = np.linspace(0, len(both), _BARS // 2, endpoint=False).astype(int)
            pools = places[edges[edges.searchsorted(range(len(both)), "right") - 1]]
            both = both.groupby(pools).sum()
            places = both.index.to_numpy()
            axes.set_xlabel("neighbouring values pooled")
        width *= np.diff(places).min()
    axes.set_ylabel("probability")
    if draws is None:
        axes.bar(places, both["exact"], width, color="C0")
        return
    axes.bar(places, both["sampled"], width, color=SAMPLED, label="sampled")
    size = 7 if len(both) <= _NAMED_BARS else 3
    axes.plot(places, both["exact"], "o", color=EXACT, markersize=size, label=kind, clip_on=False)


def name_ticks(axes: Axes, names: Sequence[str], every: int = 1) -> Floats:
    """Put the names at 0, 1, ..., and return those places."""
    places, shown = np.arange(len(names)), names[::every]
    is_crowded = sum(len(name) + 1 for name in shown) > 30
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
    axes.set_xticks(places[::every], shown, parse_math=False, **slant)
    return places
