"""The law of nodes that no closed form covers, by quadrature over the sites that they use."""

from collections.abc import Callable
from copy import copy
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Mask, NodeIds, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.groups import Block, merge
from ppl_bayes.collapse.quadrature import MAX_DIMENSIONS, MAX_WORK, Quadrature
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, all_degrees
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.integrate.integrand import Conditioned, TapeIntegrand, Terms
from ppl_bayes.integrate.quadrature import MAX_ERROR, Integral, RangedFunction
from ppl_bayes.posterior.queries.mixture import Mixture
from ppl_bayes.posterior.queries.segments import Segments
from ppl_bayes.posterior.solution import Solution

_SEGMENTS = {1: 2**16, 2: 2**20, 3: 2**21}  # for quantiles whose levels are good to 1e-4
_NEGLIGIBLE = 1e-18  # a state as rare as this is dropped, unless the nodes are huge there
_JUMPING = (Op.LT, Op.LE, Op.SIGN, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.MIN, Op.MAX, Op.ABS, Op.OPAQUE)
_FOLLOW_UP = 4  # a new integral and the question put to it, beside that integral alone
_LEVEL_ERROR = 1e-3  # of a CDF by the coarser rule; the finer one's is far smaller
# Work, in nodes: of one segment, of one state's integral, and of one output that jumps, by dimension.
_SEGMENT_WORK, _STATE_WORK, _JUMP_WORK = 250, 2e6, {1: 5e6, 2: 4e8, 3: 1.2e9}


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

    @cached_property
    def _quadrature(self) -> Quadrature:
        """Over all the sites, made anew unless the solution has just that."""
        if len(self._blocks) == 1 and isinstance(self._blocks[0], Quadrature):
            return self._blocks[0]
        block = Quadrature(self.solution.coordinates, merge([x.group for x in self._blocks]))
        self.solution.allowance.spend(_FOLLOW_UP * MAX_WORK * block.cost(len(self.weights)))
        return block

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
                "for quadrature."
            )
        block = self._quadrature
        slots = [*self.scope, *group.coordinates]
        program = Program(coordinates.tape, coordinates.rewrite(self.nodes), slots)
        return [
            (block.integral(own), Conditioned(program, state).ranged_terms)
            for own, state in zip(self._own_values(group.scope).T, self.states.T)
        ]

    def _through_normal_scores(self, block: ClosedForm) -> list[tuple[Integral, RangedFunction]]:
        """One conjugate site is its own quantile function of Phi(score), for a Gaussian score."""
        self.solution.allowance.spend(_STATE_WORK * (len(self.weights) - 1))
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

    @cached_property
    def _jumps(self) -> bool:
        program = Program(self.solution.density.tape, self.nodes)
        moves = all_degrees(program, self._sites) > 0
        return any(step.op in _JUMPING and moves[step.out].any() for step in program.steps)

    @property
    def n_dimensions(self) -> int:
        return self._components[0][0].size

    def _expect(self, transform: Callable[[Floats], Floats]) -> Floats:
        found, count = [], len(self.nodes)
        if self._jumps:
            self.solution.allowance.spend(_JUMP_WORK[self.n_dimensions] * len(self.weights) * count)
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
        return np.array([each.quantiles(levels) for each in self._segments]).T

    def cdf(self, x: Floats) -> Probabilities:
        places = np.broadcast_to(x, (len(x), len(self.nodes))).T
        return np.array([each.cdf(own) for each, own in zip(self._segments, places)]).T

    def density(self, x: Floats) -> Floats:
        places = np.broadcast_to(x, (len(x), len(self.nodes))).T
        tape = self.solution.density.tape
        each = zip(self._segments, places, tape.low[self.nodes], tape.high[self.nodes])
        return np.array([law.density(own, (low, high)) for law, own, low, high in each]).T

    @cached_property
    def _segments(self) -> list[Segments]:
        tape, size = self.solution.density.tape, self.n_dimensions
        is_site = tape.op[self.nodes] == Op.INPUT
        self.solution.allowance.spend(_SEGMENT_WORK * _SEGMENTS[size] * (~is_site).sum())
        found = []
        for output in range(len(self.nodes)):
            alone = self if len(self.nodes) == 1 else self._only(output)
            found.append(alone._cut_up(coarse=False))
            if size > 1 and not is_site[output]:
                alone._require_resolved(found[-1])
        return found

    def _cut_up(self, *, coarse: bool) -> Segments:
        pieces, shares = [], self.weights ** (1 / 3) / (self.weights ** (1 / 3)).sum()
        for weight, share, (integral, ranged) in zip(self.weights, shares, self._components):
            if weight > integral.target / len(shares):
                budget = int(_SEGMENTS[integral.size] * share) // (4 if coarse else 1)
                piece = integral.segments(partial(_values_of, ranged), budget, coarse=coarse)
                pieces.append(piece * [[1], [1], [weight]])
        return Segments(np.hstack(pieces))

    def _require_resolved(self, fine: Segments) -> None:
        """A function that is level along the lines of nodes, as max(a, b) is, gets a CDF in steps."""
        places = fine.quantiles(np.linspace(0.02, 0.98, 9))
        gap = np.abs(fine.cdf(places) - self._cut_up(coarse=True).cdf(places)).max()
        if not max(gap, fine.scattered_atoms(2 * len(self.weights))) <= _LEVEL_ERROR:
            raise IntractableModelError(f"That function of {self._names} is too irregular.")

    def _only(self, output: int) -> "NumericLaw":
        nodes = self.nodes[output : output + 1]
        alone = copy(self)
        alone.nodes = nodes
        del alone._components
        return alone
