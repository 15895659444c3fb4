"""A picture of a posterior: bars, densities, and one panel for all the elements of a long vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.axes import Axes
from scipy import integrate

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.colours import EXACT, SAMPLED
from ppl_bayes.base.panels import bars, name_ticks, panels, with_legend
from ppl_bayes.graph.draws import read_draws, read_states
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.quantities import Quantity
from ppl_bayes.posterior.queries import questions, tables
from ppl_bayes.posterior.solution import Solution

_MAX_PANELS = 40
_OWN_PANELS = 8  # the elements of a longer vector share one panel
_MAX_ELEMENTS = 2000  # in that panel
_TICKS = 12
_LONG_TAIL = 200  # times the median: a tail that reaches so far would flatten all else
_LEVELS = np.array([0.055, 0.25, 0.5, 0.75, 0.945])
_LEAST_ATOM = 0.005  # of the mass, that the density must miss for a point mass to be marked


@dataclass(frozen=True)
class _Shown:
    """A flat quantity. ``draws`` is ``(elements, draws)``."""

    solution: Solution
    quantity: Quantity
    rows: list[str]
    draws: Floats | None

    @property
    def kind(self) -> str:
        return "reference" if self.solution.accuracy.is_random else "exact"


def plot_posterior(
    solution: Solution, quantities: Sequence[Quantity], draws: xr.Dataset | None
) -> PlotCollection:
    quantities = [each for each in quantities if each.nodes.size]
    if not quantities:
        raise ValueError("There is nothing to plot.")
    counts = np.cumsum([x.nodes.size if x.nodes.size <= _OWN_PANELS else 1 for x in quantities])
    shown = [_shown(solution, x, draws) for x, n in zip(quantities, counts) if n <= _MAX_PANELS]
    titles = [row for x in shown for row in (x.rows if len(x.rows) <= _OWN_PANELS else [_title(x)])]
    has_vector = any(len(each.rows) > _OWN_PANELS for each in shown)
    width = 6.5 if has_vector and len(titles) <= 4 else 3.3
    collection, all_axes = panels(titles, [(("chain", "draw"), [[0]])] * len(titles), width)
    free = iter(all_axes)
    for each in shown:
        is_tabular = tables.is_tabular(solution, each.quantity)
        if len(each.rows) > _OWN_PANELS:
            _vector(next(free), each, is_tabular=is_tabular)
        else:
            (_tables if is_tabular else _densities)([next(free) for _ in each.rows], each)
    if len(shown) < len(quantities):
        collection.viz["figure"].item().supxlabel(
            f"The first {len(shown)} of {len(quantities):,} variables. Choose others with var_names."
        )
    return collection if draws is None else with_legend(collection, all_axes)


def _shown(solution: Solution, quantity: Quantity, draws: xr.Dataset | None) -> _Shown:
    density, values = solution.density, None
    flat = replace(quantity, nodes=quantity.nodes.ravel()[:_MAX_ELEMENTS])
    if (
        draws is not None
        and quantity.name in draws
        and quantity.name in density.snapshot.quantities
    ):
        values = read_draws(density, draws, quantity.name)
    elif draws is not None:
        program = Program(density.tape, flat.nodes)
        values = program(read_states(density, draws).reshape(density.n_sites, -1)[program.slots])
    values = None if values is None else values.reshape(len(values), -1)[:_MAX_ELEMENTS]
    rows = quantity.labels.elements(quantity.name, quantity.nodes.shape)
    return _Shown(solution, flat, rows, values)


def _title(shown: _Shown) -> str:
    is_cut = len(shown.rows) > _MAX_ELEMENTS
    return shown.quantity.name + f", the first {_MAX_ELEMENTS:,} of {len(shown.rows):,}" * is_cut


def _tables(all_axes: list[Axes], shown: _Shown) -> None:
    quantity = shown.quantity
    values, chances = tables.marginal(shown.solution, quantity)
    states = dict(enumerate(quantity.labels.states(quantity.name)))
    for place, axes in enumerate(all_axes):
        draws = None if shown.draws is None else shown.draws[place]
        bars(axes, pd.Series(chances[place], values), draws, states, shown.kind)


def _densities(all_axes: list[Axes], shown: _Shown) -> None:
    curves = questions.curve(shown.solution, shown.quantity)
    for place, axes in enumerate(all_axes):
        x, density, below = curves[..., place]
        draws, label = None if shown.draws is None else shown.draws[place], "density"
        if x[0] > 0 and x[-1] > _LONG_TAIL * x[np.searchsorted(below, 0.5)]:
            x, density, label = np.log10(x), density * x * np.log(10), "density of the logarithm"
            draws = None if draws is None else np.log10(np.maximum(draws, 1e-300))
            axes.xaxis.set_major_formatter("$10^{{{x:g}}}$")
        if draws is None:
            axes.fill_between(x, density, color="C0", alpha=0.2, linewidth=0)
        else:
            _histogram(axes, draws, x)
        axes.plot(x, density, color="C0" if draws is None else EXACT, label=shown.kind)
        axes.margins(y=0.12)
        _mark_point_mass(axes, x, density, below)
        axes.set(ylabel=label, ylim=(0, None))
        axes.locator_params(axis="x", nbins=5)


def _histogram(axes: Axes, draws: Floats, x: Floats) -> None:
    finite = draws[np.isfinite(draws)]
    ends = np.append(x, np.quantile(finite, [0.003, 0.997]) if len(finite) else [])
    edges = np.histogram_bin_edges(ends, 36)
    heights = np.histogram(finite, edges)[0] / len(draws) / np.diff(edges)
    axes.stairs(heights, edges, fill=True, color=SAMPLED, label="sampled")


def _mark_point_mass(axes: Axes, x: Floats, density: Floats, below: Floats) -> None:
    """Such as the zero of a spike and slab, which no density can show."""
    with np.errstate(invalid="ignore"):
        jumps = np.diff(below, prepend=0) - np.diff(
            integrate.cumulative_trapezoid(density, x, initial=0), prepend=0
        )
    repeated = np.append(x[1:] == x[:-1], False)
    for place in np.flatnonzero(repeated & (jumps > _LEAST_ATOM)):
        axes.axvline(x[place], color=EXACT, linewidth=1, linestyle="--")
        text = f" {jumps[place]:.0%} at {x[place]:.3g}"
        axes.text(x[place], 1, text, transform=axes.get_xaxis_transform(), va="top")


def _vector(axes: Axes, shown: _Shown, *, is_tabular: bool) -> None:
    quantity, count = shown.quantity, shown.quantity.nodes.size
    names = [row[len(quantity.name) + 1 : -1] for row in shown.rows[:count]]
    places = name_ticks(axes, names, -(-count // _TICKS))
    dots = partial(
        axes.plot, linestyle="", marker="o", markersize=float(np.clip(100 / count, 1.5, 5))
    )
    if (
        is_tabular
        and shown.solution.density.tape.is_boolean(quantity.nodes).all()
        and quantity.is_whole
    ):
        chances = questions.mean(shown.solution, quantity.nodes, f"The mean of `{quantity.name}`")
        if shown.draws is None:
            axes.bar(places, chances, 0.8 if count < 100 else 1, color="C0")
        else:
            axes.bar(places, shown.draws.mean(axis=1), 1, color=SAMPLED, label="sampled")
            dots(places, chances, color=EXACT, label=shown.kind, clip_on=False)
        state = quantity.labels.state(quantity.name, 1)
        axes.set_ylabel(f"probability of {state}", parse_math=False)
    elif (
        is_tabular
        and 1 < len(states := quantity.labels.states(quantity.name) or _classes(shown)) <= 10
    ):
        _stacked(axes, shown, places, states)
    else:
        ends = questions.quantile(shown.solution, quantity, _LEVELS)
        width, colour = float(np.clip(60 / count, 0.4, 1.2)), "C0" if shown.draws is None else EXACT
        axes.vlines(places, ends[0], ends[4], colour, linewidth=width)
        axes.vlines(places, ends[1], ends[3], colour, linewidth=2.5 * width)
        dots(places, ends[2], color=EXACT, label=shown.kind)
        if shown.draws is not None:
            sampled = np.quantile(shown.draws, _LEVELS[::2], axis=1, method="inverted_cdf")
            dots(np.tile(places + 0.3, 3), sampled.ravel(), color=SAMPLED, label="sampled")
        axes.set_ylabel("median, 50% and 89%")


def _classes(shown: _Shown) -> list[int]:
    """Those of a Categorical, whose values have no order for an interval to follow."""
    variable = shown.solution.density.variables.get(shown.quantity.name)
    if variable is None or variable.family != "Categorical":
        return []
    return list(range(int(shown.solution.density.high[variable.sites].max()) + 1))


def _stacked(axes: Axes, shown: _Shown, places: Floats, states: Sequence[object]) -> None:
    values, chances = tables.marginal(shown.solution, shown.quantity)
    chances, name = chances[: len(places)], shown.quantity.name
    tops, handles = chances.cumsum(axis=1), []
    for column, value in enumerate(values):
        height = chances[:, column]
        handles.append(axes.bar(places, height, 1, tops[:, column] - height, color=f"C{column}"))
        if shown.draws is not None and column < len(values) - 1:
            shares = (shown.draws <= value).mean(axis=1)
            axes.plot(places, shares, "_", color="white", markersize=3)
    legend = axes.legend(
        handles, [shown.quantity.labels.state(name, x) for x in values], loc=(1, 0), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(ylabel="probability", xlabel="white marks: sampled" * (shown.draws is not None))
