"""The law of nodes that no closed form covers, by quadrature over the sites that they use."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.arrays import Array
from ppl_bayes.collapse.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.groups import merge
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.quadrature.block import MAX_DIMENSIONS, Conditioned, Quadrature
from ppl_bayes.exact.quadrature.cubature import FAR, MAX_ERROR, NEAR, Cubature, Frame, Survey
from ppl_bayes.exact.queries import quantiles
from ppl_bayes.exact.queries.mixture import Mixture
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope

_SEGMENTS = {1: 2**16, 2: 2**20, 3: 2**21}
_NEGLIGIBLE = 1e-18
_MAX_STATES = 2000  # of a mixture whose every component needs an integral of its own


class _StandardNormal:
    cost, warped = 1, np.array([True])

    def log_density(self, points: Array) -> Array:
        return -(points[0] ** 2) / 2

    def survey(self, points: Array) -> tuple[Array, Array, Array]:
        terms = self.log_density(points)[None]
        return terms, terms.min(axis=-1), terms.max(axis=-1)


def _values_of(survey: Survey, points: Array) -> Array:
    return survey(points[:, None])[0].ravel()


class NumericLaw(Mixture):
    def __init__(
        self, solution: Solution, nodes: Array, scope: Scope, states: Array, weights: Array
    ) -> None:
        super().__init__(solution, nodes, scope, states, weights)
        used = Program(solution.density.tape, nodes).slots.tolist()
        self._sites = [site for site in used if site not in scope]
        self._names = solution.density.names(self._sites)
        self._blocks = list(dict.fromkeys(solution.block_of[site] for site in self._sites))
        if (weights < _NEGLIGIBLE).any():
            matters = (weights > _NEGLIGIBLE) | self._is_large()
            self.states, self.weights = states[:, matters], weights[matters]

    def _is_large(self) -> Array:
        """Whether, by a few draws, some node is so large in a state that it outweighs its rarity."""
        sites = [site for block in self._blocks for site in block.group.sites]
        program = Program(self.solution.density.tape, self.nodes, [*self.scope, *sites])
        rng, sizes = np.random.default_rng(0), np.zeros((len(self.nodes), len(self.weights)))
        for _ in range(3):
            points = [b.sample(self._own_values(b.group.scope), rng) for b in self._blocks]
            sizes = np.fmax(sizes, np.abs(program(np.vstack([self.states, *points]))))
        sizes *= np.sqrt(self.weights)
        return (
            sizes > _NEGLIGIBLE**0.5 * sizes[:, self.weights > _NEGLIGIBLE].max(1)[:, None]
        ).any(0)

    def _own_values(self, scope: Scope) -> Array:
        return self.states[np.searchsorted(self.scope, scope)]

    def _too_many(self) -> IntractableModelError:
        return IntractableModelError(
            f"That function of {self._names} needs a quadrature for each of {len(self.weights):,} "
            "discrete states, which is too many. Use Posterior.sample for independent draws of it."
        )

    @cached_property
    def _components(self) -> list[tuple[Cubature, Survey]]:
        """For each discrete state, a distribution of points and the nodes as a function of them."""
        blocks = self._blocks
        if len(self._sites) == 1 and isinstance(blocks[0], ClosedForm):
            return self._through_normal_scores(blocks[0])
        coordinates, group = self.solution.coordinates, merge([block.group for block in blocks])
        if len(group.coordinates) > MAX_DIMENSIONS:
            raise IntractableModelError(
                f"That function of {self._names} has no closed form, and spans "
                f"{len(group.coordinates)} continuous dimensions, above the limit of {MAX_DIMENSIONS} "
                "for quadrature. Use Posterior.sample for independent draws of it."
            )
        block = blocks[0]
        if len(blocks) > 1 or not isinstance(block, Quadrature):
            block = Quadrature(coordinates, group)
        if block.cost(len(self.weights)) > 2:
            raise self._too_many()
        slots = [*self.scope, *group.coordinates]
        program = Program(coordinates.tape, coordinates.rewrite(self.nodes), slots)
        return [
            (block.cubature(own), Conditioned(program, state, block.warped).survey)
            for own, state in zip(self._own_values(group.scope).T, self.states.T)
        ]

    def _through_normal_scores(self, block: ClosedForm) -> list[tuple[Cubature, Survey]]:
        if len(self.weights) > _MAX_STATES:
            raise self._too_many()
        cubature = Cubature(_StandardNormal(), Frame(np.zeros(1), np.eye(1), NEAR))
        program = Program(self.solution.density.tape, self.nodes, [*self.scope, *self._sites])
        site = block.group.sites.index(self._sites[0])

        def function(law: Any, row: int, state: Array) -> Survey:
            args = [arg[row] for arg in law.args]
            keywords = {name: arg[row] for name, arg in law.kwds.items()}

            def survey(scores: Array) -> tuple[Array, Array, Array]:
                tail, upper = special.ndtr(-np.abs(scores)), scores > 0
                points = np.empty(scores.shape)
                points[upper] = law.dist.isf(tail[upper], *args, **keywords)
                points[~upper] = law.dist.ppf(tail[~upper], *args, **keywords)
                return Conditioned(program, state, np.array([True])).survey(points)

            return survey

        found = []
        for part, posterior in block.batches(self._own_values(block.group.scope)):
            law = posterior.site_law(site)
            states = self.states[:, part].T
            found += [(cubature, function(law, row, state)) for row, state in enumerate(states)]
        return found

    def _expect(self, transform: Callable[[Array], Array]) -> Array:
        found, count = [], len(self.nodes)
        for cubature, survey in self._components:

            def function(points: Array, survey: Survey = survey) -> tuple[Array, Array, Array]:
                values, least, most = survey(points)
                values, ends = transform(values), transform(np.stack([least, most], axis=-1))
                return values, ends.min(axis=-1), ends.max(axis=-1)

            value, error, tail = cubature.expect(function, count)
            if (
                not (tail <= 1e-9).all()
                and cubature.frame.reach < FAR
                and cubature.integrand.warped.any()
            ):
                wider = Cubature(cubature.integrand, replace(cubature.frame, reach=FAR))
                if wider.error < MAX_ERROR:
                    value, error, tail = wider.expect(function, count)
            exists = (tail <= 1e-6) & np.isfinite(value)
            if not (error[exists] <= 10 * MAX_ERROR).all():
                raise IntractableModelError(
                    f"Quadrature cannot integrate that function of {self._names}: it is too "
                    "irregular, or its expectation does not exist."
                )
            found.append(np.where(exists, value, np.nan))
        return np.array(found).T

    def _means(self) -> Array:
        return self._expect(lambda values: values)

    def _squares(self, centre: Array) -> Array:
        origin = np.nan_to_num(centre)[:, None, None]
        return self._expect(lambda values: (values - origin) ** 2) + 0 * centre[:, None]

    def _quantiles(self, levels: Array) -> Array:
        found = []
        shares = self.weights ** (1 / 3) / (self.weights ** (1 / 3)).sum()
        for output in range(len(self.nodes)):
            alone = self if len(self.nodes) == 1 else self._only(output)
            pieces = []
            for weight, share, (cubature, survey) in zip(self.weights, shares, alone._components):
                if weight > cubature.target / len(shares):
                    budget = int(_SEGMENTS[cubature.rule.dimensions] * share)
                    piece = cubature.segments(partial(_values_of, survey), budget)
                    pieces.append(piece * [[1], [1], [weight]])
            found.append(quantiles.of_segments(np.hstack(pieces), levels))
        return np.array(found).T

    def _only(self, output: int) -> "NumericLaw":
        nodes = self.nodes[output : output + 1]
        return NumericLaw(self.solution, nodes, self.scope, self.states, self.weights)
