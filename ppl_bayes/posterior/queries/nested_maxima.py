"""Maxima of a nested solution: of the outer variables' marginal, or with Gaussian sites profiled out."""

from collections.abc import Sequence

import numpy as np

from ppl_bayes.base.arrays import LogValues, Points, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.inner.gaussian import GaussianPart
from ppl_bayes.collapse.inner.linear_maps import is_moot
from ppl_bayes.collapse.quadrature import maximum_over
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.posterior.hypothesis import Hypothesis
from ppl_bayes.posterior.nested import NestedSolution
from ppl_bayes.posterior.queries.maximise import no_maximum


def nested_maximum(
    solution: NestedSolution, names: Sequence[str], *, likelihood: bool
) -> list[Hypothesis]:
    """One hypothesis for each of the points that tie for the maximum."""
    density, collapsed = solution.density, solution.collapsed
    named = {site for name in names for site in density.variables[name].sites.ravel().tolist()}
    is_gaussian = (
        all(isinstance(x, GaussianPart) for x in collapsed.parts) and not density.discrete.any()
    )
    if named == set(collapsed.split.outer) and not likelihood:
        objective: _Marginal | _Profile = _Marginal(solution)
    elif len(named) == density.n_sites and is_gaussian:
        objective = _Profile(solution, likelihood=likelihood)
    else:
        outer = (
            f", or name only {density.names(collapsed.outer)} in map()"
            if len(collapsed.outer)
            else ""
        )
        raise IntractableModelError(
            f"{density.names(sorted(named))} cannot be maximised, since summing and integrating inside "
            f"quadrature leaves no joint maximum to read off. Use mean or marginal{outer}."
        )
    if solution.integral.size:
        score, states = maximum_over(solution.integral, objective.score, objective.states)
    else:
        score, states = (
            float(objective.score(np.zeros((0, 1)))[0]),
            objective.states(np.zeros((0, 1))),
        )
    if np.isnan(states).any():
        raise no_maximum(density.names(sorted(named)), likelihood=likelihood)
    ties = tuple(
        {name: values_of(density, name, x[:, None])[0][()] for name in names} for x in states.T
    )
    return [Hypothesis(state, score, None, len(ties), ties) for state in ties]


class _Marginal:
    def __init__(self, solution: NestedSolution) -> None:
        self._collapsed = solution.collapsed

    @np.errstate(all="ignore")
    def score(self, points: Points) -> LogValues:
        return self._collapsed.log_density(points) - self._collapsed.log_jacobian.total(points)

    def states(self, points: Points) -> States:
        states = np.zeros((self._collapsed.density.n_sites, points.shape[1]))
        states[self._collapsed.outer] = self._collapsed.to_natural(points)
        return states


class _Profile(_Marginal):
    """The joint density, or the likelihood, at the best Gaussian sites for each outer value."""

    def __init__(self, solution: NestedSolution, *, likelihood: bool) -> None:
        super().__init__(solution)
        density, collapsed = solution.density, solution.collapsed
        groups, slots = collapsed.split.gaussian, collapsed.linear_map.slots
        kept = ~(density.is_prior & likelihood) & ~is_moot(density)
        terms = collapsed.rewrite(density.tape, density.terms[kept])
        self._part = GaussianPart(density.tape, groups, slots, terms) if groups else None
        self._free = Program(
            density.tape, self._part.free_terms if self._part else terms, collapsed.slots
        )
        if self._part and len(
            loose := self._part.undetermined(collapsed.given(solution.integral.typical_points(1)))
        ):
            raise no_maximum(density.names(loose), likelihood=likelihood)

    @np.errstate(all="ignore")
    def score(self, points: Points) -> LogValues:
        inner = self._part.maxima(self._collapsed.given(points))[0] if self._part else 0
        return self._free.total(points) + inner

    @np.errstate(all="ignore")
    def states(self, points: Points) -> States:
        states = super().states(points)
        if self._part:
            given = self._collapsed.given(points)
            given = given.plus(self._part.sites, self._part.maxima(given)[1])
            states[self._collapsed.linear_map.sites] = self._collapsed.gaussian_sites(given)
        return states
