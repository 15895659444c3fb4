"""The training rows with the prior over trees, and the score of any one tree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from ppl_bayes.base.arrays import Array
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.trees.attributes import Attributes, Cell
from ppl_bayes.learners.trees.node import Node

# From a node's key and its valid splits: None for a leaf, or a split and the keys of both sides.
type Chooser = Callable[[int, list[int]], tuple[int, int, int] | None]

_MISSING_GAP = (
    0.2  # the prior mass between the highest number and "missing"; that of all others is 1
)


@dataclass(frozen=True)
class Problem:
    attributes: Attributes
    values: Array  # (rows, columns)
    labels: Array
    n_classes: int
    depth: int | None
    split_probability: float
    concentrations: Array

    @cached_property
    def class_counts(self) -> Array:
        return np.bincount(self.labels, minlength=self.n_classes)

    @cached_property
    def frequencies(self) -> Array:
        """Each value's share of the training rows."""
        counts = np.bincount(self.values.ravel(), minlength=self.attributes.starts[-1])
        return counts / len(self.values)

    @cached_property
    def marks(self) -> Array:
        """Of each number, the share of a threshold's prior that lies below it: half by the rows below,
        which no outlier upsets, and half by its size, which favours a wide gap. A level is its own mark.
        """
        attributes, found = self.attributes, np.arange(self.attributes.starts[-1], dtype=float)
        for place, gaps in attributes.gaps.items():
            start, stop = attributes.starts[place : place + 2]
            shares, widths = (
                self.frequencies[start : start + len(gaps) + 1],
                gaps[:, 1] / 2 - gaps[:, 0] / 2,
            )
            masses = sum(x / x.sum() for x in (shares[1:] + shares[:-1], widths)) / 2
            found[start:stop] = np.cumsum([0, *np.ravel(masses), _MISSING_GAP])[: stop - start]
        return found

    def marks_of(self, cells: Cells) -> Array:
        """``(rows, columns)``, with NaN where a value is unknown."""
        values = self.attributes.values(cells)
        return np.where(
            np.isnan(values), np.nan, np.interp(values, np.arange(len(self.marks)), self.marks)
        )

    def chances(self, values: Array, wanted: Array) -> Array:
        """That each row has each of some values, ``(rows, wanted)``."""
        own = values[:, self.attributes.column_of[wanted]]
        return np.where(
            np.isnan(own), self.frequencies[wanted], np.maximum(1 - np.abs(own - wanted), 0)
        )

    @cached_property
    def log_rising(self) -> tuple[Array, Array]:
        """Rising factorials of one class's concentration, and of their sum, by number of rows."""
        rows, alpha = np.arange(len(self.labels) + 1)[:, None], self.concentrations
        one, every = (gammaln(rows + a) - gammaln(a) for a in (alpha, self.n_classes * alpha))
        return one, every

    def log_leaf(self, counts: Array) -> Array:
        """The probability of a leaf's labels, ``(leaves, concentrations)``, from their counts."""
        one, every = self.log_rising
        return sum(one[column] for column in counts.T) - every[counts.sum(axis=1)]

    def grow(self, choose: Chooser, kind: int) -> tuple[Node, float, float]:
        """A tree from key 0, with the concentration ``kind``: its root, log prior and log likelihood."""
        attributes, log_priors, leaves = self.attributes, [-math.log(len(self.concentrations))], []

        def node(key: int, cell: Cell, rows: Array, level: int, words: str) -> Node:
            counts = np.bincount(self.labels[rows], minlength=self.n_classes)
            splits = attributes.splits(cell) if level != self.depth else []
            if not splits or (choice := choose(key, splits)) is None:
                log_priors.append(math.log1p(-self.split_probability) if splits else 0.0)
                leaves.append(counts)
                return Node(words, tuple(counts.tolist()))
            split, yes_key, no_key = choice
            log_priors.append(math.log(self.split_probability / len(splits)))
            passing = attributes.passes(split, self.values[rows, attributes.column_of[split]])
            yes, no = attributes.sides(cell, split)
            sides = (
                node(yes_key, yes, rows[passing], level + 1, attributes.words(split)),
                node(no_key, no, rows[~passing], level + 1, attributes.opposite_words(split, no)),
            )
            return Node(words, tuple(counts.tolist()), split, sides)

        root = node(0, attributes.root, np.arange(len(self.labels)), 0, "")
        return root, math.fsum(log_priors), math.fsum(self.log_leaf(np.array(leaves))[:, kind])

    def probabilities(self, root: Node, concentration: float, values: Array) -> Array:
        """One tree's class probabilities. An unknown value is averaged over its column's frequencies."""
        attributes, found = self.attributes, np.zeros((len(values), self.n_classes))

        def visit(node: Node, cell: Cell, reach: Array) -> None:
            if node.split is None:
                found[:] += np.outer(reach, node.probabilities(concentration))
                return
            place = attributes.column_of[node.split]
            parts = attributes.sides(cell, node.split)
            masses = [self.chances(values, np.array(part[place])).sum(axis=1) for part in parts]
            for side, part, mass in zip(node.sides, parts, masses):
                visit(side, part, reach * mass / np.maximum(sum(masses), 1e-300))

        visit(root, attributes.root, np.ones(len(values)))
        return found
