"""A group's terms as an ``Integrand``, with what their expression tells of how they may deceive."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds, Points
from ppl_bayes.base.streams import stream
from ppl_bayes.graph.expressions import features
from ppl_bayes.graph.expressions.curvature import are_concave
from ppl_bayes.graph.expressions.kernel import for_lanes
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, add_logs
from ppl_bayes.graph.expressions.structure import is_transparent
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.integrate.integrand import Conditioned
from ppl_bayes.integrate.landscape import RowFits
from ppl_bayes.integrate.quadrature import TYPICAL_EVALUATIONS

_MAX_COMPONENTS = 27


class Terms:
    """The terms of a group in unconstrained coordinates, shared by all the states of its scope.

    ``slots`` are the scope and then the coordinates. Checks of parameters are kept apart, since
    they only ever cut the support, and intervals can seldom prove that they hold.
    """

    def __init__(
        self, tape: Tape, terms: NodeIds, checks: NodeIds, slots: list[int], warped: Mask
    ) -> None:
        whole = Program(tape, np.append(terms, checks), slots)
        self.warped, self.program = warped, for_lanes(whole, TYPICAL_EVALUATIONS[len(warped)])
        self.without_checks = Program(tape, terms, slots)
        self.has_bounds = is_transparent(tape, np.append(terms, checks))
        moving = np.array(slots[len(slots) - len(warped) :])
        self.is_concave = bool(are_concave(self.without_checks, moving).all())
        self.components, self.n_components = (
            (self.program, 0) if self.is_concave else by_component(tape, self.program)
        )
        self.landmarks = (
            [] if self.is_concave else features.landmarks(tape, self.program, moving, warped)
        )


class TapeIntegrand(Conditioned):
    """Those terms in one state."""

    placements, gradient, noise = (), None, 0.0

    def __init__(
        self,
        terms: Terms,
        state: Floats,
        prior_points: Callable[[], Points],
        row_fits: RowFits | None = None,
    ) -> None:
        super().__init__(terms.program, state)
        self._terms, self._prior_points = terms, prior_points
        self._moving = terms.program.slots[len(state) :]
        self.warped, self.cost = terms.warped, terms.program.cost
        self.is_log_concave, self.row_fits = terms.is_concave, row_fits
        self.landmarks, self.has_bounds = terms.landmarks, terms.has_bounds
        self.switch_sizes = (terms.n_components,) * bool(terms.n_components)

    @property
    def prior_points(self) -> Points:
        return self._prior_points()

    def log_given(self, points: Points, states: Indices) -> LogValues:
        return self._terms.components.total(np.vstack([self.with_state(points), states]))

    def cycles(self, low: Floats, high: Floats) -> Floats:
        ends = self.with_state(np.column_stack([low, high]))
        return features.cycles(self.program, ends[:, 0], ends[:, 1], self._moving)

    def ceilings(self, low: Points, high: Points) -> LogValues:
        return add_logs(self.program.bounds(self.with_state(low), self.with_state(high))[1])

    @cached_property
    def _roughness(self) -> features.Roughness:
        low, high = self.with_state(features.widest_ends(self.warped)).T
        return features.roughness(self._terms.without_checks, low, high, self._moving)

    @property
    def is_smooth(self) -> bool:
        return self._roughness == features.Roughness.SMOOTH

    @property
    def may_hide_windows(self) -> bool:
        return self._roughness == features.Roughness.WINDOWS


def by_component(tape: Tape, program: Program, *, alike: bool = False) -> tuple[Program, int]:
    """The program with one more slot, which says which part of each mixture to keep alone."""
    mixtures = features.mixtures(program)
    if not mixtures:
        return program, 0
    sizes = [len(parts) for parts in mixtures.values()]
    if alike:
        choices = np.arange(max(sizes))[:, None] % sizes
    elif len(sizes) < 5 and math.prod(sizes) <= _MAX_COMPONENTS:
        choices = np.array(list(itertools.product(*map(range, sizes))))
    else:
        choices = _some_choices(np.array(sizes))
    slot = max(program.slots, default=0) + 1
    branch = tape.branch()
    component = branch.inputs(np.array([slot]), 0, len(choices) - 1)
    chosen = branch.look_up(choices.T, np.arange(len(sizes)), component)
    parts = np.array([np.resize(each, max(sizes)) for each in mixtures.values()])
    kept = parts[:, 0]
    for place in range(1, max(sizes)):
        is_chosen = branch.apply(Op.EQ, chosen, branch.const(place))
        kept = branch.apply(Op.SWITCH, is_chosen, parts[:, place], kept)
    outputs = features.replace_nodes(branch, program, np.array(list(mixtures)), kept)
    return Program(branch, outputs, [*program.slots, slot]), len(choices)


def _some_choices(sizes: Indices) -> Indices:
    """Among many mixtures: the same part of them all, and one part of each of the odd ones out."""
    alike = np.arange(min(sizes.max(), _MAX_COMPONENTS // 2))[:, None] % sizes
    return np.vstack([alike, stream("switch states").integers(sizes, size=(4, len(sizes)))])
