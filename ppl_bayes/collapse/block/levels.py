"""Lets the coordinates of a running sum's steps stand for its levels, which keeps a path sparse."""

import numpy as np

from ppl_bayes.base.arrays import NodeIds, Points
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.linear_maps import LinearMap
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_SHORTEST = 25  # steps


class Levels:
    """Points have all the coordinates. ``jacobians`` are the terms that the change adds.

    ``log_jacobian`` has those of the model's own transforms too.
    """

    def __init__(self, coordinates: Unconstrained, *, is_wanted: bool) -> None:
        self._coordinates, density, tape = coordinates, coordinates.density, coordinates.tape
        is_long = np.array([x.sites.size >= _SHORTEST for x in density.variable_of])
        sites = np.flatnonzero(is_long & ~coordinates.has_transform & is_wanted)
        self._map = found = LinearMap(
            coordinates, [Group(tuple(sites), (), sites[:0], (), sites[:0])]
        )
        self.jacobians = coordinates.rewrite(found.log_jacobian)
        both = np.append(coordinates.jacobians, self.jacobians)
        self.log_jacobian = Program(tape, both, coordinates.slots)
        own = np.array(list(found.sums), int)
        self._places = np.searchsorted(
            coordinates.slots, [coordinates.site_scopes[x][0] for x in own]
        )
        self._steps, self._sums = (
            Program(tape, coordinates.rewrite(nodes), coordinates.slots)
            for nodes in (
                found.natural[np.searchsorted(sites, own)],
                np.array([*found.sums.values()], int),
            )
        )

    def rewrite(self, nodes: NodeIds) -> NodeIds:
        """From expressions of the sites."""
        return self._coordinates.rewrite(self._map.rewrite(self._coordinates.tape, nodes))

    def to_steps(self, points: Points) -> Points:
        return self._with(self._steps, points)

    def from_steps(self, points: Points) -> Points:
        return self._with(self._sums, points)

    def _with(self, program: Program, points: Points) -> Points:
        changed = points.copy()
        changed[self._places] = program(points)
        return changed
