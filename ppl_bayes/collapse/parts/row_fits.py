"""A model's prior with a few of its rows, from whose peaks the search for the model's own starts."""

from copy import copy

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds, Points
from ppl_bayes.base.streams import stream
from ppl_bayes.collapse.parts.group_integrand import by_component
from ppl_bayes.graph.expressions.kernel import for_lanes
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_MOST_ROWS = 64  # enough to stand for any number
_LANES = 1000  # of a search, times two for each dimension
_MOST_VALUES = 4  # of an indicator


class TapeRowFits:
    """``RowFits`` over the continuous ``sites``, from those terms that use no other such site.

    A row's component is that of its mixture, or the value of every discrete site that is not held.
    """

    def __init__(
        self,
        coordinates: Unconstrained,
        sites: Scope,
        slots: Indices,
        terms: Indices,
        jacobians: NodeIds,
    ) -> None:
        coordinates, own = coordinates.branch(), set(sites)
        density, tape = coordinates.density, coordinates.tape
        is_own = {
            scope: not own.isdisjoint(scope) and all(x in own or density.discrete[x] for x in scope)
            for scope in {density.scopes[term] for term in terms.tolist()}
        }
        terms = terms[np.array([is_own[density.scopes[term]] for term in terms.tolist()], bool)]
        terms = terms[~density.is_check[terms]]
        priors = {density.owner_list.index(x.rv) for x in density.variable_of[list(sites)]}
        is_prior = np.isin(density.owners[terms], list(priors))
        rows = stream("fitted rows").permutation(terms[~is_prior])[:_MOST_ROWS]
        nodes = coordinates.rewrite(density.terms[np.append(rows, terms[is_prior])])
        whole = Program(tape, np.append(nodes, jacobians))
        self._others = np.setdiff1d(whole.slots, slots)
        self._low, self._high = density.low[self._others, None], density.high[self._others, None]
        whole = Program(tape, np.append(nodes, jacobians), [*slots, *self._others])
        program, n_parts = by_component(tape, whole, alike=True)
        self._program = for_lanes(program, 2 ** len(slots) * _LANES)
        n_values = min((self._high - self._low + 1).max(initial=1), _MOST_VALUES)
        self.n_rows, self.cost = len(rows), self._program.cost
        self.n_components, self._n_parts = int(max(n_parts, n_values)), n_parts

    def holding(self, scope: Scope, state: Floats) -> "TapeRowFits":
        other = copy(self)
        other._low = other._high = state[np.searchsorted(scope, self._others), None]
        other.n_components = max(self._n_parts, 1)
        return other

    def log_density(self, points: Points, rows: Mask, components: Indices) -> LogValues:
        inputs = [points, np.minimum(self._low + components, self._high)]
        inputs += [components[None] % self._n_parts] if self._n_parts else []
        terms = self._program(np.vstack(inputs))
        return np.where(rows, terms[: self.n_rows], 0).sum(axis=0) + terms[self.n_rows :].sum(
            axis=0
        )
