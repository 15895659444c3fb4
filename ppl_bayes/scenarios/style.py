"""What the scenarios' figures have in common."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_bayes.base.colours import BLUE


def panels(columns: int, rows: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    size = (11, 3.9 if rows == 1 else 2.1 * rows)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, layout="constrained", squeeze=False, **options
    )
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat)


def labelled_bars(
    axes: Axes, names: Sequence[str], heights: Any, colours: Any = BLUE, digits: int = 3
) -> None:
    bars = axes.bar(names, [float(height) for height in heights], color=colours, width=0.65)
    axes.bar_label(bars, fmt=f"%.{digits}g", padding=2)
    axes.margins(y=0.12)
