"""What the posterior law of some nodes can be asked. Nodes run along the last axis of every array."""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, NodeIds, Probabilities


class Moments(Protocol):
    """A moment that does not exist is NaN."""

    def mean(self) -> Floats: ...

    def sd(self) -> Floats: ...


class Distribution(Protocol):
    """``x`` is ``(points, nodes)``, or ``(points, 1)`` for the same points at every node."""

    def quantiles(self, levels: Probabilities) -> Floats: ...

    def cdf(self, x: Floats) -> Probabilities: ...

    def density(self, x: Floats) -> Floats:
        """Of the continuous part: a value with a probability of its own adds nothing."""


class Law(Moments, Distribution, Protocol):
    pass


def gather[L](
    nodes: NodeIds,
    laws_of: Callable[[NodeIds], Iterable[tuple[Indices, L]]],
    ask: Callable[[L], Floats],
    *leading: int,
) -> Floats:
    """Each node's answer, as ``(*leading, *nodes.shape)``. ``laws_of`` yields positions and their law."""
    distinct, inverse = np.unique(nodes, return_inverse=True)
    result = np.empty((*leading, len(distinct)))
    for places, law in laws_of(distinct):
        result[..., places] = ask(law)
    return result[..., inverse.ravel()].reshape((*leading, *nodes.shape))
