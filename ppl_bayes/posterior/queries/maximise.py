"""The most probable and the most likely states of some variables, with their ties."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Array, Floats
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import tie_margin, ties_for_best
from ppl_bayes.collapse.discrete.solver import (
    MAX_LISTED_TIES,
    DiscreteSolver,
    Ranking,
)
from ppl_bayes.collapse.groups import Block, Maxima
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.pymc.quantities import Quantity, values_of
from ppl_bayes.integrate.peaks.maxima import SEARCH_ERROR
from ppl_bayes.posterior.hypothesis import Hypothesis
from ppl_bayes.posterior.queries.tables import joint
from ppl_bayes.posterior.solution import Solution, Table, block_table

_TIE_IN_ERRORS = 5.0  # standard errors of one probability, which is 3.5 of a difference


def no_maximum(names: str, *, likelihood: bool) -> IntractableModelError:
    return IntractableModelError(
        f"The {'likelihood' if likelihood else 'posterior density'} has no single maximum over {names}: "
        "it is level along some direction, or rises without end, as when classes are separable."
    )


_TIE_IN_ERRORS = 5.0  # standard errors of one probability, which is 3.5 of a difference


class Search:
    """Maximises over the named variables; ``likelihood`` leaves their priors out, but for support."""

    def __init__(self, solution: Solution, names: Sequence[str], *, likelihood: bool) -> None:
        self.solution = solution = solution.branch()
        self.density, self.names = solution.density, names
        self.likelihood = likelihood
        sites = [self.density.variables[name].sites.ravel() for name in names]
        self.named = np.zeros(self.density.n_sites, bool)
        self.named[np.concatenate(sites)] = True
        self.blocks = [b for b in solution.blocks if self.named[list(b.group.sites)].any()]
        owners = [
            number
            for number, (name, variable) in enumerate(self.density.variables.items())
            if likelihood and name in names and not solution.given_sites >= set(variable.sites.flat)
        ]
        self.dropped = np.isin(self.density.owners, owners)
        self._require_separable()

    def _require_separable(self) -> None:
        density, sizes = self.density, self.solution.domains.sizes
        for block in self.blocks:
            if rest := [s for s in block.group.scope if sizes[s] > 1 and not self.named[s]]:
                raise IntractableModelError(
                    f"{density.names(block.group.sites)} cannot be maximised with "
                    f"{density.names(rest)} summed out. Name them all in var_names."
                )
        if not self.likelihood:
            return
        if cut := [s for s in self.solution.truncated_sites if self.named[s] and sizes[s] > 1]:
            raise IntractableModelError(
                f"ml() would have to search all of the infinitely many values of {density.names(cut)}. "
                "Bound it with pm.Truncated or pm.DiscreteUniform."
            )
        for term in np.flatnonzero(self.dropped):
            if rest := [
                s for s in density.scopes[term] if not self.named[s] and sizes.get(s, 2) > 1
            ]:
                raise IntractableModelError(
                    f"The prior of `{density.owner_list[density.owners[term]].name}` depends on "
                    f"{density.names(rest)}, so ml() needs both in var_names."
                )
        for block in self.blocks:
            if not self.named[list(block.group.sites)].all():
                raise IntractableModelError(
                    f"ml() can maximise {density.names(block.group.sites)} only together."
                )

    def _maxima(self, block: Block, values: Floats) -> Maxima:
        terms = block.group.terms
        likelihood = self.density.terms[terms[~self.dropped[terms]]] if self.likelihood else None
        return block.maximum(values, self.named[list(block.group.sites)], likelihood)

    def _table(self, number: int) -> Table:
        block = self.solution.blocks[number]
        if block not in self.blocks:
            return self.solution.mass_table(number)

        def scores(values: Floats) -> Floats:
            found = self._maxima(block, values).scores
            if not (found < np.inf).all():
                raise self._no_maximum(block)
            return found

        return block_table(block, self.solution.domains, scores)

    def _no_maximum(self, block: Block) -> IntractableModelError:
        return no_maximum(self.density.names(block.group.sites), likelihood=self.likelihood)

    def _solver(self) -> DiscreteSolver:
        solution, tape = self.solution, self.density.tape
        if not (self.likelihood or self.blocks):
            return solution.product
        nodes = self.density.terms[solution.discrete_terms]
        priors = self.dropped[solution.discrete_terms]
        impossible = tape.const(-np.inf)
        possible = tape.apply(Op.LT, impossible, nodes[priors])
        nodes[priors] = tape.apply(Op.SWITCH, possible, tape.zero, impossible)
        return solution.solver_for(nodes, [self._table(n) for n in range(len(solution.blocks))])

    def top(self, k: int) -> list[Hypothesis]:
        solution = self.solution
        slack = SEARCH_ERROR * bool(self.blocks) + 2 * solution.quadrature_error * (not self.blocks)
        with solution.explained("That maximum"):
            solver = self._solver()
            keep = tuple(site for site in solver.sites if self.named[site])
            ranking = solver.best(k + 1, keep, slack)
            if (np.abs(np.diff(ranking.scores)) <= tie_margin(ranking.scores[0], slack)).any():
                ranking = solver.best(k + MAX_LISTED_TIES, keep, slack)
            states = np.repeat(solution.domains.low[:, None], len(ranking.scores), axis=1)
            states[list(keep)] += ranking.states
            if self.blocks:
                self._require_clear_of_cuts(states[:, 0])

            def labelled(place: int) -> list[dict[str, Any]]:
                return [
                    {
                        name: values_of(self.density, name, state[:, None])[0][()]
                        for name in self.names
                    }
                    for state in self._completed(states[:, place])
                ]

            total = None if self.blocks or self.likelihood else solver.log_total
            return _hypotheses(ranking, labelled, total, slack, k)

    def _require_clear_of_cuts(self, best: Array) -> None:
        """A density, unlike a probability, can keep rising where the mass has run out."""
        edges = {} if self.likelihood else self.solution.edges
        if cut := [site for site, edge in edges.items() if self.named[site] and best[site] > edge]:
            raise IntractableModelError(
                f"The posterior density is highest in the tail of {self.density.names(cut)} that was "
                "cut off, and may have no maximum. Name only discrete variables in var_names."
            )

    def _completed(self, state: Array) -> Iterator[Array]:
        """A discrete state with each of the best points of its blocks."""
        points = [self._maxima(b, state[list(b.group.scope), None]).points[0] for b in self.blocks]
        for block, found in zip(self.blocks, points):
            if np.isnan(found[self.named[list(block.group.sites)]]).any():
                raise self._no_maximum(block)
        for choice in itertools.islice(itertools.product(*(p.T for p in points)), MAX_LISTED_TIES):
            whole = state.copy()
            for block, point in zip(self.blocks, choice):
                whole[list(block.group.sites)] = point
            yield whole


def top_of_quantities(
    solution: Solution, quantities: Sequence[Quantity], k: int
) -> list[Hypothesis]:
    """The most probable joint values of quantities that need not be free variables."""
    distinct, chances, error = joint(solution, quantities)
    total, scores = solution.solver.log_total, np.log(chances) + solution.solver.log_total
    slack = 2 * solution.quadrature_error + _TIE_IN_ERRORS * error / chances.max()
    order = np.argsort(-scores, kind="stable")[: k + MAX_LISTED_TIES]
    n_best = int(ties_for_best(scores, slack).sum())
    ends = np.cumsum([each.nodes.size for each in quantities])

    def labelled(place: int) -> list[dict[str, Any]]:
        parts = zip(quantities, np.split(distinct[:, order[place]], ends))
        return [{x.name: part.reshape(x.nodes.shape).astype(x.dtype)[()] for x, part in parts}]

    return _hypotheses(Ranking(scores[order], order, n_best), labelled, total, slack, k)


def _hypotheses(
    ranking: Ranking,
    labelled: Callable[[int], list[dict[str, Any]]],
    log_total: float | None,
    slack: float,
    k: int,
) -> list[Hypothesis]:
    scores, start = ranking.scores, 0
    found: list[Hypothesis] = []
    while start < len(scores) and len(found) < k:
        score = float(scores[start])
        stop = int((scores >= score - tie_margin(score, slack)).sum())
        level = [state for place in range(start, stop) for state in labelled(place)]
        count = None if stop == k + MAX_LISTED_TIES else len(level)
        if start == 0:
            count = max(ranking.n_best, stop) + len(level) - stop
        probability = None if log_total is None else math.exp(min(score - log_total, 0))
        for place, state in enumerate(level):
            ties = level[:MAX_LISTED_TIES]
            ties[min(place, len(ties) - 1)] = state
            found.append(Hypothesis(state, score, probability, count, tuple(ties)))
        start = stop
    return found[:k]
