"""The law of nodes that no closed form covers, by quadrature over the sites that they use."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.arrays import Floats, Mask, NodeIds
from ppl_bayes.collapse.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.groups import Block, merge
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.quadrature.block import MAX_DIMENSIONS, Quadrature
from ppl_bayes.exact.quadrature.integral import MAX_ERROR, Integral, RangedFunction
from ppl_bayes.exact.quadrature.integrand import Conditioned, TapeIntegrand, Terms
from ppl_bayes.exact.queries import quantiles
from ppl_bayes.exact.queries.mixture import Mixture
from ppl_bayes.exact.solution import Solution
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.expressions.tape import Tape

_SEGMENTS = {1: 2**16, 2: 2**20, 3: 2**21}  # for quantiles whose levels are good to 1e-4
_NEGLIGIBLE = (
    1e-18  # the probability of a state that may be dropped, unless the nodes are huge there
)
_MAX_STATES = 2000  # of a mixture whose every component needs an integral of its own


@cache
def _standard_normal() -> Integral:
    tape = Tape()
    score = tape.inputs(np.zeros(1, int), -np.inf, np.inf)
    log_density = tape.apply(Op.MUL, tape.apply(Op.SQR, score), tape.const(-0.5))
    terms = Terms(tape, log_density, score[:0], [0], np.array([True]))
    integrand = TapeIntegrand(terms, np.zeros(0), lambda: np.linspace(-2, 2, 9)[None])
    return Integral(integrand, "a normal score", audited=False)


def _values_of(ranged: RangedFunction, points: Floats) -> Floats:
    return ranged(points[:, None])[0].ravel()


class NumericLaw(Mixture):
    def __init__(
        self, solution: Solution, nodes: NodeIds, scope: Scope, states: Floats, weights: Floats
    ) -> None:
        super().__init__(solution, nodes, scope, states, weights)
        used = Program(solution.density.tape, nodes).slots.tolist()
        self._sites = [site for site in used if site not in scope]
        self._names = solution.density.names(self._sites)
        if (weights < _NEGLIGIBLE).any():
            matters = (weights > _NEGLIGIBLE) | self._is_large()
            self.states, self.weights = states[:, matters], weights[matters]

    @cached_property
    def _blocks(self) -> list[Block]:
        return list(dict.fromkeys(self.solution.block_of[site] for site in self._sites))

    def _is_large(self) -> Mask:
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

    def _own_values(self, scope: Scope) -> Floats:
        return self.states[np.searchsorted(self.scope, scope)]

    def _too_many(self) -> IntractableModelError:
        return IntractableModelError(
            f"That function of {self._names} needs a quadrature for each of {len(self.weights):,} "
            "discrete states, which is too many. Use Posterior.sample for independent draws of it."
        )

    @cached_property
    def _components(self) -> list[tuple[Integral, RangedFunction]]:
        """For each discrete state, a distribution of points and the nodes as a function of them."""
        blocks = self._blocks
        # In its logit, a lone probability keeps its distance from 1, which as a double it loses.
        first = self.solution.density.variable_of[self._sites[0]]
        by_logit = first.family == "Beta" and len(blocks[0].group.sites) == len(self.weights) == 1
        if len(self._sites) == 1 and isinstance(blocks[0], ClosedForm) and not by_logit:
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
            (block.integral(own), Conditioned(program, state).ranged_terms)
            for own, state in zip(self._own_values(group.scope).T, self.states.T)
        ]

    def _through_normal_scores(self, block: ClosedForm) -> list[tuple[Integral, RangedFunction]]:
        """One conjugate site is its own quantile function of Phi(score), for a Gaussian score."""
        if len(self.weights) > _MAX_STATES:
            raise self._too_many()
        integral = _standard_normal()
        program = Program(self.solution.density.tape, self.nodes, [*self.scope, *self._sites])
        site = block.group.sites.index(self._sites[0])

        def function(law: Any, row: int, state: Floats) -> RangedFunction:
            args = [arg[row] for arg in law.args]
            keywords = {name: arg[row] for name, arg in law.kwds.items()}

            def ranged(scores: Floats) -> tuple[Floats, Floats, Floats]:
                tail, upper = special.ndtr(-np.abs(scores)), scores > 0
                points = np.empty(scores.shape)
                points[upper] = law.dist.isf(tail[upper], *args, **keywords)
                points[~upper] = law.dist.ppf(tail[~upper], *args, **keywords)
                return Conditioned(program, state).ranged_terms(points)

            return ranged

        found = []
        for part, posterior in block.batches(self._own_values(block.group.scope)):
            law = posterior.site_law(site)
            states = self.states[:, part].T
            found += [(integral, function(law, row, state)) for row, state in enumerate(states)]
        return found

    def _expect(self, transform: Callable[[Floats], Floats]) -> Floats:
        found, count = [], len(self.nodes)
        for integral, ranged in self._components:

            def function(
                points: Floats, ranged: RangedFunction = ranged
            ) -> tuple[Floats, Floats, Floats]:
                values, least, most = ranged(points)
                values, ends = transform(values), transform(np.stack([least, most], axis=-1))
                return values, ends.min(axis=-1), ends.max(axis=-1)

            value, error, tail = integral.expect(function, count)
            exists = (tail <= 1e-6) & np.isfinite(value)
            if not (error[exists] <= 10 * MAX_ERROR).all():
                raise IntractableModelError(
                    f"Quadrature cannot integrate that function of {self._names}: it is too "
                    "irregular, or its expectation does not exist."
                )
            found.append(np.where(exists, value, np.nan))
        return np.array(found).T

    def _means(self) -> Floats:
        return self._expect(lambda values: values)

    def _squares(self, centre: Floats) -> Floats:
        origin = np.nan_to_num(centre)[:, None, None]
        return self._expect(lambda values: (values - origin) ** 2) + 0 * centre[:, None]

    def _quantiles(self, levels: Floats) -> Floats:
        found = []
        shares = self.weights ** (1 / 3) / (self.weights ** (1 / 3)).sum()
        for output in range(len(self.nodes)):
            alone = self if len(self.nodes) == 1 else self._only(output)
            pieces = []
            for weight, share, (integral, ranged) in zip(self.weights, shares, alone._components):
                if weight > integral.target / len(shares):
                    budget = int(_SEGMENTS[integral.size] * share)
                    piece = integral.segments(partial(_values_of, ranged), budget)
                    pieces.append(piece * [[1], [1], [weight]])
            found.append(quantiles.of_segments(np.hstack(pieces), levels))
        return np.array(found).T

    def _only(self, output: int) -> "NumericLaw":
        nodes = self.nodes[output : output + 1]
        return type(self)(self.solution, nodes, self.scope, self.states, self.weights)
