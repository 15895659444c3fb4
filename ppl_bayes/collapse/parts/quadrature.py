"""Integrates a group of up to three continuous dimensions, once for each state of its scope."""

from functools import cached_property, partial

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Mask
from ppl_bayes.base.words import plural
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.group_integrand import TapeIntegrand, Terms
from ppl_bayes.collapse.parts.part import Claim, Draws, Given, Maxima, Maximiser, Part, Setting
from ppl_bayes.collapse.parts.row_fits import TapeRowFits
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.squares import with_sufficient_statistics
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.integrand import Conditioned
from ppl_bayes.integrate.maxima import maximum_over
from ppl_bayes.integrate.nodes import Accuracy
from ppl_bayes.integrate.quadrature import MAX_DIMENSIONS, TYPICAL_EVALUATIONS, Integral

_OVERHEAD = {1: 1e7, 2: 3e7, 3: 6e7}  # of one integral's many small steps, in nodes


def claim(setting: Setting, groups: list[Group]) -> list[Claim]:
    """A ``Method``. Each integral has its own search and audit, which is too slow for many lanes."""
    small = [x for x in groups if len(x.coordinates) <= MAX_DIMENSIONS and not setting.is_nested]
    return [Claim([group], partial(_part, group)) for group in small]


def _part(group: Group, setting: Setting) -> Part:
    return Quadrature(setting.coordinates, group)


class Quadrature(Part):
    has_laws = False

    def __init__(self, coordinates: Unconstrained, group: Group) -> None:
        self.group, self.coordinates = group, coordinates
        self.groups, self.sites = [group], np.array(group.sites)
        self.names = coordinates.density.names(group.sites)
        self.warped = coordinates.warped[list(group.coordinates)]
        self.method = f"by quadrature in {plural(len(self.warped), 'dimension')}"
        self._slots = [*group.scope, *group.coordinates]
        density, tape = coordinates.density, coordinates.tape
        is_check = density.is_check[group.terms]
        terms = with_sufficient_statistics(tape, density.terms[group.terms[~is_check]])
        both = coordinates.rewrite(np.append(terms, density.terms[group.terms[is_check]]))
        terms, checks = np.split(both, [len(terms)])
        self._joint = Terms(
            tape, np.append(terms, group.jacobians), checks, self._slots, self.warped
        )
        self._terms = Program(tape, np.append(terms, checks), self._slots)
        self._natural = Program(tape, coordinates.natural[list(group.sites)], self._slots)
        self._solved: dict[bytes, Integral] = {}
        size = len(self.warped)
        self.cost = TYPICAL_EVALUATIONS[size] * self._joint.program.cost + _OVERHEAD[size]

    def _integrand(self, state: Floats) -> TapeIntegrand:
        prior = partial(self.coordinates.prior_points, self.group.sites, self.group.coordinates)
        fits = self._row_fits and self._row_fits.holding(self.scope, state)
        return TapeIntegrand(self._joint, state, prior, fits)

    @cached_property
    def _row_fits(self) -> TapeRowFits | None:
        group = self.group
        if self._joint.is_concave or len(self.warped) == 1:  # a line is scanned finely enough
            return None
        slots = np.array(group.coordinates)
        return TapeRowFits(self.coordinates, group.sites, slots, group.terms, group.jacobians)

    def is_awkward(self, given: Given) -> bool:
        if len(self.warped) == 1:
            return False
        integrand = self._integrand(self._states(given)[:, 0])
        return not (integrand.is_smooth or integrand.may_hide_windows)

    def _states(self, given: Given) -> Floats:
        return given.rows(np.array(self.scope, int))

    def integral(self, state: Floats) -> Integral:
        key = np.asarray(state, float).tobytes()
        if key not in self._solved:
            found = self._solved[key] = Integral(self._integrand(state), self.names)
            worst = max(self.accuracy.estimated, found.error)
            self.accuracy = Accuracy(
                0, worst, is_proved=self.accuracy.is_proved and found.is_proved
            )
        return self._solved[key]

    def log_masses(self, given: Given) -> LogValues:
        return np.array([[self.integral(state).log_mass for state in self._states(given).T]])

    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        distinct, which = np.unique(values := self._states(given), axis=1, return_inverse=True)
        points = np.empty((len(self.warped), given.n_lanes))
        for number, state in enumerate(distinct.T):
            takers = np.flatnonzero(which == number)
            points[:, takers] = self.integral(state).sample(len(takers), rng)
        inputs = np.vstack([values, points])
        return self._natural(inputs), lambda: self._terms.total(inputs) - self.log_masses(given)[0]

    def maximiser(self, chosen: Mask, terms: Mask | None) -> Maximiser | None:
        if not chosen.all():
            return None
        program = self._terms
        if terms is not None:
            branch, own = self.coordinates.branch(), self.group.terms
            likelihood = with_sufficient_statistics(
                branch.tape, branch.density.terms[own[terms[own]]]
            )
            program = Program(branch.tape, branch.rewrite(likelihood), self._slots)

        def maxima(given: Given) -> Maxima:
            found = [
                maximum_over(
                    self.integral(state),
                    Conditioned(program, state).log_density,
                    Conditioned(self._natural, state),
                    likelihood_of=None if terms is None else self._integrand(state),
                )
                for state in self._states(given).T
            ]
            return Maxima(np.array([score for score, _ in found]), [points for _, points in found])

        return maxima
