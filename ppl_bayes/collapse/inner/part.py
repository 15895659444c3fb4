"""What every way of integrating inner groups offers. Each array has the lanes along its last axis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Floats, Indices, LogValues, NodeIds
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.inner.laws import ScalarLaws
from ppl_bayes.graph.expressions.program import Program


@dataclass(frozen=True)
class Given:
    """Values of the outer coordinates and of some discrete sites, ``(slots, lanes)``.

    Any other slot has its ``default``, since nothing that is asked depends on it.
    """

    slots: Indices
    values: Floats
    default: Floats

    @property
    def n_lanes(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, lanes: slice | Indices) -> "Given":
        return Given(self.slots, self.values[:, lanes], self.default)

    def plus(self, slots: Indices, values: Floats) -> "Given":
        return Given(np.append(self.slots, slots), np.vstack([self.values, values]), self.default)

    def rows(self, slots: Indices) -> Floats:
        place = np.full(len(self.default), -1)
        place[self.slots] = np.arange(len(self.slots))
        if (place[slots] >= 0).all():
            return self.values[place[slots]]
        rows = np.repeat(self.default[slots, None], self.n_lanes, axis=1)
        rows[place[slots] >= 0] = self.values[place[slots][place[slots] >= 0]]
        return rows

    def run(self, program: Program) -> Floats:
        return program(self.rows(program.slots))


class Part(ABC):
    """All the groups that one method integrates.

    Attributes
    ----------
    sites : those of all the groups, in the order of the rows of draws
    free_terms : what is left of the groups' terms, which uses no inner site
    cost : of one lane, in nodes
    """

    method: str
    groups: list[Group]
    sites: Indices
    free_terms: NodeIds = np.zeros(0, int)
    cost: int

    @abstractmethod
    def log_masses(self, given: Given) -> LogValues:
        """The integral of each group's terms, ``(groups, lanes)``."""

    @abstractmethod
    def laws(self, given: Given, sites: Indices) -> ScalarLaws:
        """The conditional law of each of these sites."""

    @abstractmethod
    def sample(self, given: Given, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        """A draw of all the sites in each lane, and its conditional log density."""

    def places(self, sites: Indices) -> Indices:
        order = np.argsort(self.sites)
        return order[np.searchsorted(self.sites[order], sites)]


def adder(targets: Indices, n_targets: int, weights: Floats | None = None) -> csr_array:
    """The matrix that adds row k of an array, times its weight, to row ``targets[k]``."""
    weights = np.ones(len(targets)) if weights is None else weights
    return csr_array((weights, (targets, np.arange(len(targets)))), (n_targets, len(targets)))
