"""The most probable and the most likely values of some free variables.

Each part maximises its own sites in every lane. What is left is a ranking of the discrete states,
or in a nested solution a search over the outer variables.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Array, Indices, LogValues, Points, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import tie_margin
from ppl_bayes.collapse.discrete.solver import MAX_LISTED_TIES, DiscreteSolver
from ppl_bayes.collapse.parts.part import Given, Part
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.integrate.landscape import Region
from ppl_bayes.integrate.maxima import SEARCH_ERROR, maximum_over, rises_without_end
from ppl_bayes.posterior.hypothesis import Hypothesis
from ppl_bayes.posterior.maxima.ranking import hypotheses
from ppl_bayes.posterior.solution import Solution, part_table


def no_maximum(names: str, *, likelihood: bool) -> IntractableModelError:
    return IntractableModelError(
        f"The {'likelihood' if likelihood else 'posterior density'} has no single maximum over {names}: "
        "it is level or periodic along some direction, or rises without end, as when classes are "
        "separable."
    )


class Maximiser:
    """Over the named variables; ``likelihood`` leaves their priors out, but for their support."""

    def __init__(self, solution: Solution, names: Sequence[str], *, likelihood: bool) -> None:
        self._solution, self._collapsed = solution.branch(), solution.collapsed
        self._density, self._names, self._likelihood = self._solution.density, names, likelihood
        variables, self._named = self._density.variables, np.zeros(solution.density.n_sites, bool)
        self._named[np.concatenate([variables[name].sites.ravel() for name in names])] = True
        owners = [
            number
            for number, (name, variable) in enumerate(variables.items())
            if likelihood and name in names and not solution.given_sites >= set(variable.sites.flat)
        ]
        self._dropped = np.isin(self._density.owners, owners)
        parts = [part for part in self._collapsed.parts if self._named[part.sites].any()]
        self._require_separable(parts)
        self._maximisers = {}
        for part in parts:
            found = part.maximiser(self._named[part.sites], ~self._dropped if likelihood else None)
            if found is None:
                raise self._not_readable(part.sites)
            self._maximisers[part] = found

    def _free(self, sites: Sequence[int] | Indices) -> list[int]:
        """Those of the sites that are neither named nor fixed."""
        return [
            x for x in sites if not self._named[x] and self._solution.domains.sizes.get(x, 2) > 1
        ]

    def _require_separable(self, parts: list[Part]) -> None:
        density, solution = self._density, self._solution
        groups = [x for part in parts for x in part.groups if self._named[list(x.sites)].any()]
        for group in groups:
            if rest := self._free(group.scope):
                raise IntractableModelError(
                    f"{density.names(group.sites)} cannot be maximised with "
                    f"{density.names(rest)} summed out. Name them all in var_names."
                )
        if not self._likelihood:
            return
        if cut := [x for x in solution.domains.varying(solution.truncated_sites) if self._named[x]]:
            raise IntractableModelError(
                f"ml() would have to search all of the infinitely many values of {density.names(cut)}. "
                "Bound it with pm.Truncated or pm.DiscreteUniform."
            )
        for term in np.flatnonzero(self._dropped):
            if rest := self._free(density.scopes[term]):
                raise IntractableModelError(
                    f"The prior of `{density.owner_list[density.owners[term]].name}` depends on "
                    f"{density.names(rest)}, so ml() needs both in var_names."
                )
        for group in groups:
            if self._free(group.sites):
                raise IntractableModelError(
                    f"ml() can maximise {density.names(group.sites)} only together."
                )

    def _not_readable(self, sites: Indices) -> IntractableModelError:
        names, outer = self._density.names(sites), self._collapsed.names
        way_out = f"name only {outer} in map()" if outer else "name all of their group"
        return IntractableModelError(
            f"{names} cannot be maximised: what is summed and integrated together leaves no such "
            f"maximum to read off. Use mean or marginal, or {way_out}."
        )

    def _no_maximum(self, sites: Indices) -> IntractableModelError:
        names = self._density.names(sites[self._named[sites]])
        return no_maximum(names, likelihood=self._likelihood)

    def _labelled(self, state: Array) -> dict[str, Any]:
        return {x: values_of(self._density, x, state[:, None])[0][()] for x in self._names}

    def _own_terms(self) -> Array:
        """Those of no part. Of a prior that is left out, only the support remains."""
        own, tape = self._collapsed.own_terms, self._density.tape
        nodes, priors, impossible = (
            self._density.terms[own],
            self._dropped[own],
            tape.const(-np.inf),
        )
        possible = tape.apply(Op.LT, impossible, nodes[priors])
        nodes[priors] = tape.apply(Op.SWITCH, possible, tape.zero, impossible)
        return nodes

    def top(self, k: int) -> list[Hypothesis]:
        return self._search_outer()[:k] if self._collapsed.is_nested else self._rank_states(k)

    def _search_outer(self) -> list[Hypothesis]:
        """One hypothesis for each point that ties: of the outer sites' marginal, or of the joint."""
        solution, collapsed, sites = self._solution, self._collapsed, np.arange(len(self._named))
        is_joint = not (self._free(sites) or solution.domains.varying(sites))
        is_marginal = (
            np.array_equal(sites[self._named], np.sort(collapsed.outer)) and not self._likelihood
        )
        if not (is_joint or is_marginal):
            raise self._not_readable(sites[self._named])
        own = Program(self._density.tape, collapsed.rewrite(self._density.tape, self._own_terms()))

        @np.errstate(all="ignore")
        def score(points: Points) -> LogValues:
            if not is_joint:
                return collapsed.log_density(points) - collapsed.log_jacobian.total(points)
            given = collapsed.given(points)
            inner = (maxima(given).scores for maxima in self._maximisers.values())
            return sum(inner, own.total(given.rows(own.slots)))

        @np.errstate(all="ignore")
        def states(points: Points) -> States:
            found = np.repeat(solution.domains.low[:, None], points.shape[1], axis=1)
            found[collapsed.outer] = collapsed.to_natural(points)
            for part, maxima in self._maximisers.items():
                found[part.sites] = np.hstack(list(maxima(collapsed.given(points)).points))
            return found

        # A joint density can be highest where there is no mass, as in the neck of a funnel.
        further = Region.of(collapsed).spread_out() if is_joint and len(collapsed.outer) else None
        if further is not None and rises_without_end(score, solution.outer, collapsed.warped):
            raise self._no_maximum(sites)
        landscape = collapsed if self._likelihood else None
        height, best = maximum_over(solution.outer, score, states, further, landscape)
        if np.isnan(best).any() or not np.isfinite(height):
            raise self._no_maximum(sites)
        ties = tuple(map(self._labelled, best.T))
        return [Hypothesis(state, height, None, len(ties), ties) for state in ties]

    def _scores(self, part: Part, given: Given) -> LogValues:
        if not ((found := self._maximisers[part](given).scores) < np.inf).all():
            raise self._no_maximum(part.sites)
        return found

    def _solver(self) -> DiscreteSolver:
        solution = self._solution
        if not (self._likelihood or self._maximisers):
            return solution.product
        tables = [
            part_table(self._collapsed, solution.domains, part, partial(self._scores, part))
            if part in self._maximisers
            else solution.mass_table(part)
            for part in self._collapsed.parts
        ]
        return solution.solver_for(self._own_terms(), tables)

    def _rank_states(self, k: int) -> list[Hypothesis]:
        solution, is_density = self._solution, bool(self._maximisers)
        slack = SEARCH_ERROR if is_density else 2 * solution.accuracy.estimated
        with solution.explained("That maximum"):
            solver = self._solver()
            keep = tuple(site for site in solver.sites if self._named[site])
            ranking = solver.best(k + 1, keep, slack)
            if (np.abs(np.diff(ranking.scores)) <= tie_margin(ranking.scores[0], slack)).any():
                ranking = solver.best(k + MAX_LISTED_TIES, keep, slack)
        states = np.repeat(solution.domains.low[:, None], len(ranking.scores), axis=1)
        states[list(keep)] += ranking.states
        if is_density and not self._likelihood:
            self._require_clear_of_cuts(states[:, 0])

        def labelled(place: int) -> list[dict[str, Any]]:
            return list(map(self._labelled, self._completed(states[:, place])))

        total = None if is_density or self._likelihood else solver.log_total
        return hypotheses(ranking, labelled, total, slack, k)

    def _require_clear_of_cuts(self, best: Array) -> None:
        """A density, unlike a probability, can keep rising where the mass has run out."""
        if cut := [
            x for x, edge in self._solution.edges.items() if self._named[x] and best[x] > edge
        ]:
            raise IntractableModelError(
                f"The posterior density is highest in the tail of {self._density.names(cut)} that was "
                "cut off, and may have no maximum. Name only discrete variables in var_names."
            )

    def _completed(self, state: Array) -> Iterator[Array]:
        """A discrete state with each of the best points of its parts."""
        given = self._solution.given_states(range(len(state)), state[:, None])
        points = {part: maxima(given).points[0] for part, maxima in self._maximisers.items()}
        for part, found in points.items():
            if (is_lost := np.isnan(found).any(axis=1) & self._named[part.sites]).any():
                raise self._no_maximum(part.sites[is_lost])
        choices = itertools.product(*(each.T for each in points.values()))
        for choice in itertools.islice(choices, MAX_LISTED_TIES):
            whole = state.copy()
            for part, point in zip(points, choice):
                whole[part.sites] = point
            yield whole
