"""Names for what an array holds. They are for the reader: a type checker takes them all as one.

A *site* is one element of a free variable, and a *lane* is one of many states evaluated at once.
"""

from dataclasses import dataclass
from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray

type Array = NDArray[Any]  # where none of the names below says more
type Floats = NDArray[Any]
type Indices = NDArray[Any]  # positions in another array, or site numbers
type Mask = NDArray[Any]  # Booleans
type LogValues = NDArray[Any]  # log densities, probabilities or masses; -inf is impossible
type Probabilities = NDArray[Any]
type NodeIds = NDArray[Any]  # nodes of a tape
type States = NDArray[Any]  # (sites, lanes), on the variables' own scales
type Points = NDArray[Any]  # (dimensions, lanes), in unconstrained coordinates
type RandomSeed = int | Generator | None


@dataclass(frozen=True)
class Placement:
    """Where one variable's coordinates lie in a point, in the variable's shape.

    Shares that add up to one have one coordinate fewer along their last axis.
    """

    places: Indices
    kind: type  # of its distribution
    is_simplex: bool
