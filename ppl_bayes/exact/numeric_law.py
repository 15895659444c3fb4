"""The law of nodes that no closed form covers, by quadrature over the sites that they use."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact import quantiles
from ppl_bayes.exact.closed_form import ClosedForm
from ppl_bayes.exact.cubature import FAR, MAX_ERROR, NEAR, Cubature, Frame, Survey
from ppl_bayes.exact.groups import merge
from ppl_bayes.exact.quadrature import MAX_DIMENSIONS, Conditioned, Quadrature
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.ops import Array
from ppl_bayes.graph.program import Program
from ppl_bayes.graph.structure import Scope

_SEGMENTS = {1: 2**16, 2: 2**20, 3: 2**21}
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


class NumericLaw:
    def __init__(
        self, solution: Solution, nodes: Array, scope: Scope, values: Array, weights: Array
    ):
        self._solution, self._nodes, self._scope = solution, nodes, scope
        likely = weights > 1e-18
        self._values, self._weights = values[:, likely], weights[likely]
        used = Program(solution.density.tape, nodes).slots.tolist()
        self._sites = [site for site in used if site not in scope]
        self._names = solution.density.names(self._sites)

    def _own_values(self, scope: Scope) -> Array:
        return self._values[np.searchsorted(self._scope, scope)]

    def _too_many(self) -> IntractableModelError:
        return IntractableModelError(
            f"That function of {self._names} needs a quadrature for each of {len(self._weights):,} "
            "discrete states, which is too many. Use Posterior.sample for independent draws of it."
        )

    @cached_property
    def _components(self) -> list[tuple[Cubature, Survey]]:
        """For each discrete state, a distribution of points and the nodes as a function of them."""
        blocks = list(dict.fromkeys(self._solution.block_of[site] for site in self._sites))
        if len(self._sites) == 1 and isinstance(blocks[0], ClosedForm):
            return self._through_normal_scores(blocks[0])
        coordinates, group = self._solution.coordinates, merge([block.group for block in blocks])
        if len(group.coordinates) > MAX_DIMENSIONS:
            raise IntractableModelError(
                f"That function of {self._names} has no closed form, and spans "
                f"{len(group.coordinates)} continuous dimensions, above the limit of {MAX_DIMENSIONS} "
                "for quadrature. Use Posterior.sample for independent draws of it."
            )
        block = blocks[0]
        if len(blocks) > 1 or not isinstance(block, Quadrature):
            block = Quadrature(coordinates, group)
        if block.cost(len(self._weights)) > 2:
            raise self._too_many()
        slots = [*self._scope, *group.coordinates]
        program = Program(coordinates.tape, coordinates.rewrite(self._nodes), slots)
        return [
            (block.cubature(own), Conditioned(program, state, block.warped).survey)
            for own, state in zip(self._own_values(group.scope).T, self._values.T)
        ]

    def _through_normal_scores(self, block: ClosedForm) -> list[tuple[Cubature, Survey]]:
        if len(self._weights) > _MAX_STATES:
            raise self._too_many()
        cubature = Cubature(_StandardNormal(), Frame(np.zeros(1), np.eye(1), NEAR))
        program = Program(self._solution.density.tape, self._nodes, [*self._scope, *self._sites])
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
            states = self._values[:, part].T
            found += [(cubature, function(law, row, state)) for row, state in enumerate(states)]
        return found

    def _expect(self, transform: Callable[[Array], Array]) -> Array:
        total, count = np.zeros(len(self._nodes)), len(self._nodes)
        for weight, (cubature, survey) in zip(self._weights, self._components):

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
            total += weight * np.where(exists, value, np.nan)
        return total

    def mean(self) -> Array:
        return self._expect(lambda values: values)

    def sd(self) -> Array:
        centre = self.mean()
        origin = np.nan_to_num(centre)[:, None, None]
        return np.sqrt(self._expect(lambda values: (values - origin) ** 2)) + 0 * centre

    def quantiles(self, levels: Array) -> Array:
        found = []
        shares = self._weights ** (1 / 3) / (self._weights ** (1 / 3)).sum()
        for output in range(len(self._nodes)):
            alone = self if len(self._nodes) == 1 else self._only(output)
            pieces = []
            for weight, share, (cubature, survey) in zip(self._weights, shares, alone._components):
                if weight > cubature.target / len(shares):
                    budget = int(_SEGMENTS[cubature.rule.dimensions] * share)
                    piece = cubature.segments(partial(_values_of, survey), budget)
                    pieces.append(piece * [[1], [1], [weight]])
            found.append(quantiles.of_segments(np.hstack(pieces), levels))
        return np.array(found).T

    def _only(self, output: int) -> "NumericLaw":
        nodes = self._nodes[output : output + 1]
        return NumericLaw(self._solution, nodes, self._scope, self._values, self._weights)
