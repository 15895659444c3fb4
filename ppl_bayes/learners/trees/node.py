"""A node of a decision tree, with all that lies under it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Array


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
