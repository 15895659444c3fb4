"""One decision tree, in the table's own words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_bayes.base.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Node:
    words: str  # what its parent's split says of its rows
    counts: tuple[int, ...]  # training rows of each class
    split: int | None = None
    sides: tuple["Node", ...] = ()  # the one that passes the split, and the other

    def probabilities(self, concentration: float) -> Array:
        weights = np.array(self.counts) + concentration
        return weights / weights.sum()

    def walk(self, level: int = 0) -> Iterator[tuple[int, "Node"]]:
        yield level, self
        for side in self.sides:
            yield from side.walk(level + 1)

    def outcome(self, classes: tuple[str, ...], concentration: float) -> str:
        """Of a leaf: its likeliest classes, with their probability and its rows."""
        most, n_rows = max(self.counts), sum(self.counts)
        if not n_rows:
            return "no rows"
        tied = [name for name, n in zip(classes, self.counts) if n == most]
        best = " or ".join(tied) if len(tied) <= 3 else f"any of {len(tied)} classes"
        return f"{best} (p = {self.probabilities(concentration).max():.3f}; {most:,} of {n_rows:,} rows)"


@dataclass(frozen=True, repr=False)
class Tree:
    """One tree of a fitted :class:`TreeClassifier`, with its leaves' concentration. It prints as text.

    Attributes
    ----------
    concentration : float
    probability : float or None
        P(this tree and this concentration | D). None under MCMC, which does not know P(D).
    n_ties : int or None
        For the MAP tree, how many pairs are as probable, this one included.
    """

    concentration: float
    probability: float | None
    _root: Node
    _classes: tuple[str, ...]
    _title: str = field(compare=False)
    _predict: Callable[[Any], Array] = field(compare=False)
    n_ties: int | None = field(default=None, compare=False)

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return sum(not node.sides for _, node in self._root.walk())

    @property
    def depth(self) -> int:
        """The most splits on one path."""
        return max(level for level, _ in self._root.walk())

    def predict_proba(self, X: Any) -> Array:
        """P(class | x, this tree, D), ``(rows, classes)``."""
        return self._predict(X)

    def plot(self) -> "Figure":
        """Draw the tree, from its root on the left to one leaf on each line."""
        from ppl_bayes.learners.trees.drawing import draw

        return draw(self._root, self._classes, self.concentration, self._title)

    def __repr__(self) -> str:
        lines = [self._title]
        for level, node in self._root.walk():
            end = "" if node.sides else f": {node.outcome(self._classes, self.concentration)}"
            if level or end:
                lines.append("|  " * (level - 1) + (node.words or "always") + end)
        return "\n".join(lines)
