"""Integrates a group of up to three continuous dimensions, once for each state of its scope."""

from functools import partial

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Mask, NodeIds, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import plural
from ppl_bayes.collapse.groups import Group, Maxima
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.squares import with_sufficient_statistics
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.integrand import Conditioned, TapeIntegrand, Terms
from ppl_bayes.integrate.nodes import WeightedNodes
from ppl_bayes.integrate.peaks.maxima import Objective, highest_peaks
from ppl_bayes.integrate.quadrature import Integral

MAX_DIMENSIONS = 3
TYPICAL_EVALUATIONS = {1: 2e3, 2: 8e3, 3: 3e4}  # by the search, the lattices and the audit
_OVERHEAD = {1: 1e7, 2: 3e7, 3: 6e7}  # of one integral's many small steps, in nodes
MAX_WORK = 3e10  # nodes: about a minute


class Quadrature:
    """A ``Block`` whose group is integrated numerically."""

    def __init__(self, coordinates: Unconstrained, group: Group) -> None:
        self.group, self.coordinates, self.error = group, coordinates, 0.0
        self.names = coordinates.density.names(group.sites)
        self.warped = coordinates.warped[list(group.coordinates)]
        self.method = f"by quadrature in {plural(len(self.warped), 'dimension')}"
        self.is_audited = True
        self._slots = [*group.scope, *group.coordinates]
        density, tape = coordinates.density, coordinates.tape
        is_check = density.is_check[group.terms]
        terms = with_sufficient_statistics(tape, density.terms[group.terms[~is_check]])
        terms = coordinates.rewrite(terms)
        checks = coordinates.rewrite(density.terms[group.terms[is_check]])
        self._joint = Terms(
            tape, np.append(terms, group.jacobians), checks, self._slots, self.warped
        )
        self._terms = Program(tape, np.append(terms, checks), self._slots)
        self._natural = Program(tape, coordinates.natural[list(group.sites)], self._slots)
        self._solved: dict[bytes, Integral] = {}

    def cost(self, n_states: int) -> float:
        size = len(self.warped)
        return (
            n_states
            * (TYPICAL_EVALUATIONS[size] * self._joint.program.cost + _OVERHEAD[size])
            / MAX_WORK
        )

    def _integrand(self, state: Floats) -> TapeIntegrand:
        prior = partial(self.coordinates.prior_points, self.group.sites, self.group.coordinates)
        return TapeIntegrand(self._joint, state, prior)

    def has_jumps(self, state: Floats) -> bool:
        integrand = self._integrand(state)
        return not (integrand.is_smooth or integrand.may_hide_windows)

    def integral(self, state: Floats) -> Integral:
        key = np.asarray(state, float).tobytes()
        if key not in self._solved:
            self._solved[key] = Integral(
                self._integrand(state), self.names, audited=self.is_audited
            )
            self.error = max(self.error, self._solved[key].error)
        return self._solved[key]

    def log_mass(self, values: Floats) -> LogValues:
        return np.array([self.integral(state).log_mass for state in values.T])

    def sample(self, values: Floats, rng: np.random.Generator) -> Floats:
        distinct, which = np.unique(values, axis=1, return_inverse=True)
        points = np.empty((len(self.warped), values.shape[1]))
        for number, state in enumerate(distinct.T):
            takers = np.flatnonzero(which == number)
            points[:, takers] = self.integral(state).sample(len(takers), rng)
        return self._natural(np.vstack([values, points]))

    def maximum(self, values: Floats, chosen: Mask, likelihood: NodeIds | None) -> Maxima:
        if not chosen.all():
            raise IntractableModelError(
                f"{self.names} are integrated together, and can be maximised only together."
            )
        program = self._terms
        if likelihood is not None:
            branch = self.coordinates.branch()
            terms = branch.rewrite(with_sufficient_statistics(branch.tape, likelihood))
            program = Program(branch.tape, terms, self._slots)
        found = [
            maximum_over(
                self.integral(state),
                Conditioned(program, state).log_density,
                Conditioned(self._natural, state),
            )
            for state in values.T
        ]
        return Maxima(np.array([score for score, _ in found]), [points for _, points in found])


def maximum_over(
    integral: WeightedNodes, objective: Objective, natural: Objective
) -> tuple[float, Floats]:
    """An objective's maximum, and the ``natural`` points that reach it; NaN unless they are points."""
    nowhere = np.full_like(natural(np.zeros((integral.size, 1))), np.nan)
    if integral.log_mass == -np.inf:
        return -np.inf, nowhere
    points, weights = integral.nodes
    centre = points[:, weights.argmax()]
    starts = [
        centre,
        *(peak.point for peak in integral.peaks[:8]),
        *_highest_nodes(points, objective),
    ]
    top, peaks = highest_peaks(objective, natural, starts, centre)
    return top, natural(np.column_stack([peak.point for peak in peaks])) if peaks else nowhere


def _highest_nodes(points: Points, objective: Objective, most: int = 6) -> list[Floats]:
    """The best nodes that a valley separates from every better one."""
    points = points[:, :: 1 + points.shape[1] // 20_000]
    values = objective(points)
    values = np.where(values < np.inf, values, -np.inf)
    order = np.argsort(-values, kind="stable")[:400]
    candidates, heights = points[:, order], values[order]
    found: list[Floats] = []
    between = np.linspace(0.1, 0.9, 9)
    while len(heights) and len(found) < most:
        found.append(candidates[:, 0])
        paths = candidates[..., None] + (candidates[:, :1] - candidates)[..., None] * between
        lowest = objective(paths.reshape(len(paths), -1)).reshape(paths.shape[1:]).min(axis=1)
        apart = (lowest < heights - 0.01) & (heights > heights[0] - 20)
        candidates, heights = candidates[:, apart], heights[apart]
    return found
