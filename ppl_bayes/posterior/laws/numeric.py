"""The law of nodes that no closed form covers, by quadrature over the sites that they use."""

from collections.abc import Callable
from copy import copy
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask, NodeIds, Probabilities
from ppl_bayes.base.errors import FarTailError, IntractableModelError
from ppl_bayes.base.streams import stream
from ppl_bayes.collapse.groups import merge
from ppl_bayes.collapse.parts.group_integrand import TapeIntegrand, Terms
from ppl_bayes.collapse.parts.part import Part, Sums
from ppl_bayes.collapse.parts.quadrature import Quadrature
from ppl_bayes.graph.expressions.features import Roughness, roughness
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, all_degrees
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.integrate.integrand import Conditioned
from ppl_bayes.integrate.quadrature import MAX_DIMENSIONS, MAX_ERROR, Integral, RangedFunction
from ppl_bayes.posterior.laws.by_state import ByState
from ppl_bayes.posterior.laws.segments import Segments
from ppl_bayes.posterior.solution import Lanes, Solution

_SEGMENTS = {1: 2**16, 2: 2**20, 3: 2**21}  # for quantiles whose levels are good to 1e-4
_NEGLIGIBLE = 1e-18  # a state as rare as this is dropped, unless the nodes are huge there
JUMPING = (Op.LT, Op.LE, Op.SIGN, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.MIN, Op.MAX, Op.ABS, Op.OPAQUE)
_FOLLOW_UP = 4  # a new integral and the question put to it, beside that integral alone
_FURTHEST_LEVEL = 0.999e-5
_AUDIT_DRAWS = 2**17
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
    return Integral(integrand, "a normal score")


def _values_of(ranged: RangedFunction, points: Floats) -> Floats:
    return ranged(points[:, None])[0].ravel()


def _draws_agree(integral: Integral, function: RangedFunction, means: Floats) -> bool:
    values = function(integral.sample(_AUDIT_DRAWS, stream("audit of a function"))[:, None])[0][
        :, 0
    ]
    errors = values.std(axis=1) / _AUDIT_DRAWS**0.5
    gaps = np.abs(values.mean(axis=1) - means)
    return not (gaps > 4 * errors + 10 / _AUDIT_DRAWS * (1 + np.abs(means))).any()


class NumericLaw(ByState):
    """Of inner sites where there is no outer variable, or else of the outer sites alone."""

    def __init__(self, solution: Solution, nodes: NodeIds, scope: Scope, lanes: Lanes) -> None:
        super().__init__(solution, nodes, scope, lanes)
        used, collapsed = Program(solution.density.tape, nodes).slots.tolist(), solution.collapsed
        self._sites = [site for site in used if site not in scope]
        self._names = solution.density.names(self._sites)
        inner = [site for site in self._sites if site in collapsed.group_of]
        self._groups = list(dict.fromkeys(collapsed.group_of[site] for site in inner))
        self._parts = list(dict.fromkeys(collapsed.part_of[site] for site in inner))
        if (self.weights < _NEGLIGIBLE).any():
            matters = np.flatnonzero((self.weights > _NEGLIGIBLE) | self._is_large())
            self.lanes = Lanes(lanes.given[matters], self.weights[matters])

    def _is_large(self) -> Mask:
        """Whether, by a few draws, some node is so large in a state that it outweighs its rarity."""
        program, given = Program(self.solution.density.tape, self.nodes), self.lanes.given
        rng, sizes = stream("sizes of a function"), np.zeros((len(self.nodes), len(self.weights)))
        sites = np.concatenate([part.sites for part in self._parts])
        for _ in range(3):
            points = np.vstack([part.sample(given, rng)[0] for part in self._parts])
            sizes = np.fmax(sizes, np.abs(given.plus(sites, points).run(program)))
        sizes *= np.sqrt(self.weights)
        largest = sizes[:, self.weights > _NEGLIGIBLE].max(axis=1, keepdims=True)
        return (sizes > _NEGLIGIBLE**0.5 * largest).any(axis=0)

    @cached_property
    def _quadrature(self) -> Quadrature:
        """Over all the sites, made anew unless the solution has just that."""
        if len(self._groups) == 1 and isinstance(self._parts[0], Quadrature):
            return self._parts[0]
        group = merge(self._groups)
        if len(group.coordinates) > MAX_DIMENSIONS:
            raise IntractableModelError(
                f"That function of {self._names} has no closed form, and spans "
                f"{len(group.coordinates)} continuous dimensions, above the limit of {MAX_DIMENSIONS} "
                "for quadrature."
            )
        part = Quadrature(self.solution.coordinates, group)
        self.solution.allowance.spend(_FOLLOW_UP * part.cost * len(self.weights))
        return part

    @cached_property
    def _components(self) -> list[tuple[Integral, RangedFunction]]:
        """For each discrete state, a distribution of points and the nodes as a function of them."""
        solution, coordinates = self.solution, self.solution.coordinates
        if not self._groups:
            integrals, slots = [cast(Integral, solution.outer)], solution.collapsed.slots.tolist()
        elif len(self._sites) == 1 and self._parts[0].has_laws and not self._is_lone_share():
            return self._through_normal_scores(self._parts[0])
        else:
            group = self._quadrature.group
            own = self.lanes.given.rows(np.array(group.scope, int))
            integrals, slots = [*map(self._quadrature.integral, own.T)], list(group.coordinates)
        program = Program(coordinates.tape, coordinates.rewrite(self.nodes), [*self.scope, *slots])
        return [(x, Conditioned(program, y).ranged_terms) for x, y in zip(integrals, self.states.T)]

    def _is_lone_share(self) -> bool:
        """In its logit, a probability keeps its distance from 1, which as a double it loses."""
        is_share = self.solution.density.variable_of[self._sites[0]].family == "Beta"
        return is_share and len(self._groups[0].sites) == len(self.weights) == 1

    def _through_normal_scores(self, part: Part) -> list[tuple[Integral, RangedFunction]]:
        """One conjugate site is its own quantile function of Phi(score), for a Gaussian score."""
        self.solution.allowance.spend(_STATE_WORK * (len(self.weights) - 1))
        program = Program(self.solution.density.tape, self.nodes, [*self.scope, *self._sites])
        slopes, places = np.ones((1, len(self.weights))), part.places(np.array(self._sites))
        summands = part.summands(self.lanes.given, Sums(1, np.zeros(1, int), places, slopes))
        assert summands

        def function(lane: int) -> RangedFunction:
            law, nodes = summands[0][:, [lane]], Conditioned(program, self.states[:, lane])
            return lambda scores: nodes.ranged_terms(law.at_scores(scores))

        return [(_standard_normal(), function(lane)) for lane in range(len(self.weights))]

    @cached_property
    def _jumps(self) -> bool:
        program = Program(self.solution.density.tape, self.nodes)
        moves = all_degrees(program, self._sites) > 0
        return any(step.op in JUMPING and moves[step.out].any() for step in program.steps)

    def _has_windows(self, tape: Tape, nodes: NodeIds) -> bool:
        program, density = Program(tape, nodes), self.solution.density
        low, high = (np.clip(end[program.slots], -1e8, 1e8) for end in (density.low, density.high))
        return roughness(program, low, high, np.array(self._sites)) == Roughness.WINDOWS

    @property
    def turns(self) -> bool:
        """Whether a test of it may hold only in a narrow range, as one of a distance may."""
        tape = self.solution.density.tape.branch()
        middles = np.clip(1.0, *(np.nextafter(x[self.nodes], 1) for x in (tape.low, tape.high)))
        return self._has_windows(tape, tape.apply(Op.LT, self.nodes, tape.const(middles)))

    @property
    def n_dimensions(self) -> int:
        return self._components[0][0].size

    def _expect(self, transform: Callable[[Floats], Floats]) -> Floats:
        found, count = [], len(self.nodes)
        # A thin slanting strip can pass between the nodes of more boxes than can be halved.
        may_hide = self.n_dimensions > 1 and self._has_windows(
            self.solution.density.tape, self.nodes
        )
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
            if may_hide and not _draws_agree(integral, function, value):
                raise IntractableModelError(
                    f"That window of {self._names} is too narrow for quadrature."
                )
            found.append(np.where(exists, value, np.nan))
        return np.array(found).T

    def _quantiles(self, levels: Floats) -> Floats:
        tails = np.minimum(levels, 1 - levels)
        if self.n_dimensions > 1 and ((tails > 0) & (tails < _FURTHEST_LEVEL)).any():
            raise FarTailError(
                f"That quantile of {self._names} is too far in the tail for quadrature."
            )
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
