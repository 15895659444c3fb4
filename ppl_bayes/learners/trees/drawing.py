"""Draws a tree sideways, so that long labels and many leaves never overlap."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from ppl_bayes.learners.trees.node import Node

MAX_LEAVES = 400
_SIZE, _LINE, _GAP = 9, 20, 16  # points


def _width(text: str) -> float:
    font = FontProperties(size=_SIZE)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def draw(root: Node, classes: tuple[str, ...], concentration: float, title: str) -> Figure:
    if (n_leaves := sum(not node.sides for _, node in root.walk())) > MAX_LEAVES:
        raise ValueError(
            f"The tree has {n_leaves:,} leaves, and at most {MAX_LEAVES} can be drawn. Print it instead."
        )
    figure = plt.figure()
    axes = figure.add_axes((0, 0, 1, 1))
    style: dict[str, Any] = {"size": _SIZE, "parse_math": False}
    ends: list[float] = []

    def place(node: Node, left: float) -> float:
        """Draw a node's branch from ``left``, and all under it. Returns the line that it is on."""
        right = left + _width(node.words) + _GAP
        if node.sides:
            lines = [place(side, right) for side in node.sides]
            axes.plot([right, right], lines, color="0.45", linewidth=1)
            line = float(np.mean(lines))
        else:
            line, text = _LINE * len(ends), node.outcome(classes, concentration)
            is_tied = node.counts.count(max(node.counts)) > 1
            colour = "0.93" if is_tied else colormaps["Pastel2"](int(np.argmax(node.counts)) % 7)
            box = {"boxstyle": "round,pad=0.3", "facecolor": colour, "edgecolor": "none"}
            axes.text(right + 3, line, text, va="center", bbox=box, **style)
            ends.append(right + _width(text) + _GAP)
        axes.plot([left, right], [line, line], color="0.45", linewidth=1)
        axes.text(left + _GAP / 3, line - 1.5, node.words, va="bottom", **style)
        return line

    place(root, 0)
    width = max(*ends, 360)
    heading = textwrap.wrap(title, int(width / (0.62 * _SIZE)))
    axes.text(0, -_LINE, "\n".join(heading), va="bottom", weight="bold", **style)
    top, bottom = -_LINE - 8 - 1.25 * _SIZE * len(heading), _LINE * len(ends)
    axes.set(xlim=(-8, width), ylim=(bottom, top))
    axes.set_axis_off()
    figure.set_size_inches((width + 8) / 72, (bottom - top) / 72)
    return figure
