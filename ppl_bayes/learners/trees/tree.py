"""One decision tree, in the table's own words."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ppl_bayes.base.arrays import Array
from ppl_bayes.learners.trees.node import Node

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
