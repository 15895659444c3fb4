"""Beta, Dirichlet and Gamma groups whose priors depend on outer values, all groups at once.

The rows are those that :mod:`ppl_bayes.collapse.conjugate` reads, and the integral is again the
terms over the posterior density at one point. A row uses one group, so setting the k-th site of
every group to one finds all the slopes in as many passes as the largest group has sites.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, NodeIds
from ppl_bayes.collapse.conjugate import beta_dirichlet, gamma_poisson
from ppl_bayes.collapse.conjugate.family import Family
from ppl_bayes.collapse.conjugate.rows import NotConjugateError, Rows
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.inner.laws import Betas, Gammas, ScalarLaws
from ppl_bayes.collapse.inner.part import Given, Part, adder
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density

_GAMMA_FUNCTION_COST = 100  # for each site, in nodes


class ConjugatePart(Part):
    """``rewrite`` puts an expression in the outer coordinates."""

    family: Family

    def __init__(
        self, density: Density, rows: dict[Group, list[Rows]], rewrite: Callable[[NodeIds], NodeIds]
    ) -> None:
        self.groups, self.method = list(rows), f"in closed form ({self.family.name})"
        sizes = np.array([len(group.sites) for group in self.groups])
        self.sites = np.concatenate([group.sites for group in self.groups])
        self._variables = density.variable_of[self.sites]
        self._group_of = np.repeat(np.arange(len(sizes)), sizes)
        first = np.cumsum(sizes) - sizes
        self._place = np.arange(len(self.sites)) - first[self._group_of]
        nodes = np.hstack([each.nodes for found in rows.values() for each in found])
        repeats = np.concatenate([each.repeats for found in rows.values() for each in found])
        owner = np.repeat(
            np.arange(len(sizes)), [sum(len(x.repeats) for x in found) for found in rows.values()]
        )
        self._to_sites = [
            adder(
                np.minimum(first[owner] + k, len(self.sites) - 1),
                len(self.sites),
                repeats * (k < sizes[owner]),
            )
            for k in range(sizes.max())
        ]
        nodes = rewrite(nodes)
        self._parameter, self._numbers = (Program(density.tape, x) for x in (nodes[0], nodes[1:]))
        terms = [group.terms for group in self.groups]
        self._terms = Program(density.tape, rewrite(density.terms[np.concatenate(terms)]))
        self._to_groups = adder(np.repeat(np.arange(len(sizes)), list(map(len, terms))), len(sizes))
        self.cost = (
            self._terms.cost
            + 4 * (sizes.max() + 1) * len(repeats)
            + _GAMMA_FUNCTION_COST * len(self.sites)
        )

    @abstractmethod
    def _posterior(self, given: Given) -> tuple[Floats, Floats]:
        """Two parameters of each site's marginal."""

    @abstractmethod
    def _central(self, first: Floats, second: Floats) -> Floats:
        """A point where the density is positive."""

    @abstractmethod
    def _log_pdfs(self, points: Floats, first: Floats, second: Floats) -> LogValues:
        """Each site's share of the joint log density."""

    def _slopes(self, given: Given) -> Iterator[tuple[Floats, Floats]]:
        """For each place in a group, the rows' offsets and their slopes in the site at that place."""

        def at(is_one: Floats) -> Floats:
            values = np.broadcast_to(is_one[:, None], (len(is_one), given.n_lanes))
            return given.plus(self.sites, values).run(self._parameter)

        offsets = at(np.zeros(len(self.sites)))
        return ((offsets, at(self._place == k) - offsets) for k in range(len(self._to_sites)))

    def log_masses(self, given: Given) -> LogValues:
        parameters = self._posterior(given)
        points = self._central(*parameters)
        joint = self._to_groups @ given.plus(self.sites, points).run(self._terms)
        return joint - adder(self._group_of, len(self.groups)) @ self._log_pdfs(points, *parameters)


class SharesPart(ConjugatePart):
    family = beta_dirichlet.FAMILY

    def __init__(
        self, density: Density, rows: dict[Group, list[Rows]], rewrite: Callable[[NodeIds], NodeIds]
    ) -> None:
        super().__init__(density, rows, rewrite)
        self._is_beta = np.array([[each.family != "Dirichlet"] for each in self._variables])
        first = beta_dirichlet.simplexes(self.sites, self._variables)
        self.simplex = np.unique(first, return_inverse=True)[1]
        self._to_simplexes = adder(self.simplex, int(self.simplex.max()) + 1)
        self._n_sharing = np.bincount(self.simplex)[self.simplex, None]

    def _totals(self, cells: Floats) -> Floats:
        return (self._to_simplexes @ cells)[self.simplex]

    def _posterior(self, given: Given) -> tuple[Floats, Floats]:
        counts, (a, b) = given.run(self._numbers), np.zeros((2, len(self.sites), given.n_lanes))
        for to_sites, (offsets, slopes) in zip(self._to_sites, self._slopes(given)):
            direct, complement = (slopes == 1) & (offsets == 0), (slopes == -1) & (offsets == 1)
            if ((np.abs(slopes) > 0) & ~direct & ~complement).any():
                raise NotConjugateError
            a += to_sites @ np.where(direct, counts, 0)
            b += to_sites @ np.where(complement, counts, 0)
        if b[~self._is_beta[:, 0]].any():
            raise NotConjugateError
        return a, np.where(self._is_beta, b, self._totals(a) - a)

    def _central(self, first: Floats, second: Floats) -> Floats:
        return (first + 1) / (first + second + np.maximum(self._n_sharing, 2))

    def _log_pdfs(self, points: Floats, first: Floats, second: Floats) -> LogValues:
        own = (first - 1) * np.log(points) - special.gammaln(first)
        complement = (second - 1) * np.log1p(-points) - special.gammaln(second)
        shared = special.gammaln(first + second) / self._n_sharing
        return own + shared + np.where(self._is_beta, complement, 0)

    def laws(self, given: Given, sites: Indices) -> ScalarLaws:
        return Betas(*(each[self.places(sites)] for each in self._posterior(given)))

    def sample(self, given: Given, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        a, b = self._posterior(given)
        # In logs, since a Gamma draw of small shape underflows.
        own, rest = (np.log(rng.gamma(x + 1)) - rng.exponential(size=x.shape) / x for x in (a, b))
        rest = np.where(self._is_beta, rest, -np.inf)
        top = np.full((self.simplex.max() + 1, given.n_lanes), -np.inf)
        np.maximum.at(top, self.simplex, np.maximum(own, rest))
        own, rest = np.exp(own - top[self.simplex]), np.exp(rest - top[self.simplex])
        points = np.clip(own / self._totals(own + rest), 1e-300, 1 - 1e-16)
        return points, self._log_pdfs(points, a, b).sum(axis=0)


class RatesPart(ConjugatePart):
    family = gamma_poisson.FAMILY

    def _posterior(self, given: Given) -> tuple[Floats, Floats]:
        events, exposure = np.split(given.run(self._numbers), 2)
        shape, rate = np.zeros((2, len(self.sites), given.n_lanes))
        n_used = np.zeros(events.shape)
        for to_sites, (offsets, slopes) in zip(self._to_sites, self._slopes(given)):
            n_used += (used := np.abs(slopes) > 0)
            if (used & ((offsets != 0) | (n_used > 1))).any():
                raise NotConjugateError
            shape += to_sites @ np.where(used, events, 0)
            rate += to_sites @ np.where(used, exposure * slopes, 0)
        return shape, rate

    def _central(self, first: Floats, second: Floats) -> Floats:
        return (first + 1) / second

    def _log_pdfs(self, points: Floats, first: Floats, second: Floats) -> LogValues:
        return (
            first * np.log(second * points)
            - second * points
            - np.log(points)
            - special.gammaln(first)
        )

    def laws(self, given: Given, sites: Indices) -> ScalarLaws:
        return Gammas(*(each[self.places(sites)] for each in self._posterior(given)))

    def sample(self, given: Given, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        shape, rate = self._posterior(given)
        points = np.maximum(rng.gamma(shape) / rate, 1e-300)
        return points, self._log_pdfs(points, shape, rate).sum(axis=0)
