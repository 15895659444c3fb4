"""One state of some variables, as ``top``, ``map`` and ``ml`` return it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Hypothesis(Mapping[str, Any]):
    """One state of some variables, as a mapping from their names to their values.

    Attributes
    ----------
    log_score : float
        log P(h) P(D | h) from ``top`` and ``map``; log P(D | h) from ``ml``. It is a log density
        where ``h`` has continuous parts.
    probability : float or None
        P(h | D), where all of ``h`` is discrete.
    n_ties : int or None
        How many states have this score, this one included. Always known for first place; further
        down it is None where the tie runs on past the states that were listed.
    ties : tuple of dict
        Up to 100 of those states, this one included.
    """

    state: Mapping[str, Any]
    log_score: float
    probability: float | None
    n_ties: int | None
    ties: tuple[Mapping[str, Any], ...]

    @property
    def tied(self) -> bool:
        """Whether another state has the same score."""
        return self.n_ties != 1

    def __getitem__(self, name: str) -> Any:
        return self.state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.state)

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        parts = [f"{name}={np.asarray(value).tolist()}" for name, value in self.state.items()]
        if self.probability is not None:
            parts.append(f"probability={self.probability:.6g}")
        if self.tied:
            parts.append(f"one of {self.n_ties or 'several'} tied")
        return f"Hypothesis({', '.join(parts)})"
