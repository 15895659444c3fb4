"""The law of nodes that are, in each lane, an offset plus a weighted sum of inner variables.

A lane is a node u of the outer rule and a state z of the discrete sites that matter, and has the
weight w = w(u) P(z | u). With the lane's conditional mean m and variance v,

    E[y] = sum of w m        Var[y] = sum of w ((m - E[y])^2 + v)

Where there are outer variables, an answer stands once two rules agree on it.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import islice

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask, NodeIds, Probabilities
from ppl_bayes.base.errors import FarTailError, IntractableModelError, outcome
from ppl_bayes.base.workers import in_threads, single_threaded_blas
from ppl_bayes.collapse.parts.part import Given
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.integrate.cubature import MAX_ERROR
from ppl_bayes.integrate.scalar_laws import ScalarLaws
from ppl_bayes.integrate.scalar_sums import Convolution, Pair
from ppl_bayes.posterior.laws.by_state import average, require_before_cuts
from ppl_bayes.posterior.laws.distribution import Distribution
from ppl_bayes.posterior.laws.inner_sums import InnerSums
from ppl_bayes.posterior.laws.mixture import Mixture
from ppl_bayes.posterior.laws.numeric import JUMPING, NumericLaw
from ppl_bayes.posterior.solution import Lanes, Solution

_MAX_RULES = 6
_TAIL, _TAIL_SHARE = 1e-7, 2e-3  # a moment that owes this share to so little mass may not exist
_OUTER_GAP = 3e-4  # of a CDF by the coarser outer rule; the finer one's is far smaller
_PAIR_GAP = 2e-5  # the same within a sum of two, where a kink leaves a quarter of it
_FINEST_PAIR, _FEW_PAIRS = 6, 16  # a level; and nodes times lanes that can afford it at once
_MAX_PAIR_VALUES = 2**24
_NEGLIGIBLE = 1e-7  # of the mass, in the outer lanes that a CDF leaves out

type LaneMoments = tuple[Floats, Floats | None, Lanes]  # means and variances, ``(nodes, lanes)``


class AffineLaw:
    """``states`` are the lanes of a solution that is not nested."""

    def __init__(
        self, solution: Solution, nodes: NodeIds, scope: Scope, states: Lanes | None
    ) -> None:
        self.solution, self.nodes, self.scope, self._states = solution, nodes, scope, states
        self._is_exact, self._rules = not solution.outer.size, self._finer_lanes()
        self._laws: list[tuple[ScalarLaws | Pair, Probabilities]] = []
        self._mixtures: dict[tuple[int, int], Mixture] = {}

    @cached_property
    def _sums(self) -> InnerSums:
        solution = self.solution
        return InnerSums(solution, solution.collapsed.rewrite(solution.density.tape, self.nodes))

    def _refusal(self, fault: str = "is too irregular for quadrature") -> IntractableModelError:
        density = self.solution.density
        names = density.names(Program(density.tape, self.nodes).slots)
        return IntractableModelError(f"That function of {names} {fault}.")

    def _finer_lanes(self) -> Iterator[Lanes]:
        if not self.solution.outer.sees_tails and any(
            step.op in JUMPING for step in Program(self.solution.density.tape, self.nodes).steps
        ):
            raise self._refusal()
        for rule in islice(self.solution.outer.rules(), _MAX_RULES):
            yield self._states or self.solution.lanes(self.scope, rule)

    def _conditional(self, given: Given) -> tuple[Floats, Floats | None]:
        return self._sums.moments(given)

    def moments(self, lanes: Lanes) -> LaneMoments:
        conditional, count = np.errstate(all="ignore")(self._conditional), len(lanes.weights)
        passes = (
            [slice(None)]
            if self._states
            else self.solution.collapsed.passes(count, 8 * len(self.nodes))
        )
        first, *rest = (lanes.given[x] for x in passes)
        parts = [conditional(first)]  # alone, since it adds to the question's tape
        with single_threaded_blas() if rest else nullcontext():
            parts += in_threads(conditional, rest, self.solution.limits.n_jobs) if rest else ()
        variances = [each for _, each in parts if each is not None]
        return np.hstack([x for x, _ in parts]), np.hstack(variances) if variances else None, lanes

    @cached_property
    @np.errstate(all="ignore")
    def _settled_moments(self) -> tuple[LaneMoments, Mask]:
        """By the first rule that agrees with the one before; and whether the mean and SD exist."""
        outer, earlier, gap = self.solution.outer, None, np.inf
        for lanes in self._finer_lanes():
            moments = self.moments(lanes)
            if self._is_exact:
                return moments, np.ones((2, 1), bool)
            found = _mean_and_sd(*moments)
            if earlier is not None:
                spread = np.abs(moments[0] - found[0][:, None]) @ lanes.weights  # if there is no SD
                scale = np.fmax.reduce([found[1], spread, 1e-6 * np.abs(found[0])]) + 1e-300
                gap = np.fmax.reduce(np.abs(found - earlier) / scale, None, initial=0)
                if gap <= max(30 * outer.target, 10 * outer.error):
                    break
            earlier = found
        if gap > 3 * MAX_ERROR:
            raise self._refusal()
        return moments, ~np.isnan(found)

    @np.errstate(all="ignore")
    def mean(self) -> Floats:
        (means, _, lanes), exists = self._settled_moments
        return np.where(
            exists[0], average(self.solution, self.nodes, self.scope, lanes, means), np.nan
        )

    @np.errstate(all="ignore")
    def sd(self) -> Floats:
        (means, variances, lanes), exists = self._settled_moments
        if variances is None:
            raise self._refusal("has no exact SD")
        squares = (means - self.mean()[:, None]) ** 2 + variances
        variance = average(self.solution, self.nodes, self.scope, lanes, squares)
        return np.where(exists[1], np.sqrt(variance), np.nan)

    def _laws_by(self, rule: int) -> tuple[ScalarLaws | Pair, Probabilities]:
        while len(self._laws) <= rule:
            if (lanes := next(self._rules, None)) is None:
                raise self._refusal()
            order, least = np.argsort(lanes.weights), 0 if self._is_exact else _NEGLIGIBLE
            kept = np.sort(order[np.cumsum(lanes.weights[order]) >= least])
            if (laws := self._sums.laws(lanes.given[kept])) is None:
                self._rules = iter(())
                raise self._refusal("has no exact law")
            self._laws.append((laws, lanes.weights[kept] / lanes.weights[kept].sum()))
        return self._laws[rule]

    def _mixture(self, rule: int, level: int) -> Mixture:
        """By that outer rule; the level is that of the rule within a sum of two."""
        if (rule, level) not in self._mixtures:
            (laws, weights), count = self._laws_by(rule), len(self.nodes)
            if not isinstance(laws, Pair):
                return Mixture(laws, weights, count, self._is_exact)
            if level > _FINEST_PAIR or count * len(weights) * 128 * 2**level > _MAX_PAIR_VALUES:
                raise self._refusal()
            self._mixtures[rule, level] = Mixture(
                laws.convolved(level), weights, count, self._is_exact
            )
        return self._mixtures[rule, level]

    @np.errstate(all="ignore")
    def _settled(
        self, ask: Callable[[Mixture], Floats], gap: Callable[[Mixture, Mixture, Floats], float]
    ) -> Floats:
        """The first answer from which the next coarser rules have a small ``gap``."""
        rule, (laws, weights) = int(not self._is_exact), self._laws_by(0)
        level = _FINEST_PAIR if len(self.nodes) * len(weights) <= _FEW_PAIRS else 1
        while True:
            found = ask(fine := self._mixture(rule, level))
            if (
                isinstance(laws, Pair)
                and not gap(self._mixture(rule, level - 1), fine, found) <= _PAIR_GAP
            ):
                level += 1
            elif rule and not gap(self._mixture(rule - 1, level), fine, found) <= _OUTER_GAP:
                rule += 1
            else:
                return found

    def _or_node_by_node(
        self, together: Callable[[], Floats], ask: Callable[[Distribution, int], Floats]
    ) -> Floats:
        """With few states, what has no known law can still go to quadrature."""
        if not isinstance(found := outcome(together), IntractableModelError):
            return found
        if self._states is None:
            raise found
        kind = AffineLaw if len(self.nodes) > 1 else NumericLaw
        laws = (kind(self.solution, node, self.scope, self._states) for node in self.nodes[:, None])
        return np.hstack([ask(law, number) for number, law in enumerate(laws)])

    def quantiles(self, levels: Probabilities) -> Floats:
        require_before_cuts(self.solution, self.nodes, self.scope, levels)
        if not self._is_exact and (np.minimum(levels, 1 - levels) < 100 * _NEGLIGIBLE).any():
            raise FarTailError("That quantile is too far in the tail for quadrature.")

        def gap(coarse: Mixture, fine: Mixture, x: Floats) -> float:
            return np.abs(coarse.cdf(x) - fine.cdf(x)).max()

        together = partial(self._settled, lambda fine: fine.quantiles(levels), gap)
        return self._or_node_by_node(together, lambda law, _: law.quantiles(levels))

    def cdf(self, x: Floats) -> Probabilities:
        def gap(coarse: Mixture, fine: Mixture, found: Probabilities) -> float:
            return np.abs(coarse.cdf(x) - found).max()

        def ask(fine: Mixture) -> Probabilities:
            blur = fine.laws.blur(x[..., None]) if isinstance(fine.laws, Convolution) else None
            if blur is not None and (blur @ fine.weights > _PAIR_GAP).any():
                raise FarTailError(
                    "Both variables lie so often within rounding of a bound that neither a sum nor "
                    "draws can compare them. Use priors with less mass at the bounds."
                )
            return fine.cdf(x)

        together = partial(self._settled, ask, gap)
        return self._or_node_by_node(together, lambda law, node: law.cdf(x[:, [node % x.shape[1]]]))

    def density(self, x: Floats) -> Floats:
        def gap(coarse: Mixture, fine: Mixture, found: Floats) -> float:
            low, high = coarse.bracket(np.array([[0.3], [0.7]]))
            return (np.abs(coarse.density(x) - found) / (10 * found + 1 / (high[1] - low[0]))).max()

        def together() -> Floats:
            laws, n_states = self._laws_by(0)[0], self.solution.domains.count(self.scope)
            # With no spread in its own lanes, a node may still vary from one outer value to the next.
            if (
                not self._is_exact
                and isinstance(laws, ScalarLaws)
                and any(
                    len(np.unique(means[variances == 0])) > n_states
                    for means, variances in zip(*laws.moments())
                )
            ):
                raise self._refusal()
            return self._settled(lambda fine: fine.density(x), gap)

        return self._or_node_by_node(
            together, lambda law, node: law.density(x[:, [node % x.shape[1]]])
        )


def _mean_and_sd(means: Floats, variances: Floats | None, lanes: Lanes) -> Floats:
    """NaN where a moment leans on the lightest lanes of an outer rule, since those run on."""
    weights, variances = lanes.weights, np.zeros(1) if variances is None else variances
    mean, order = means @ weights, np.argsort(weights)
    gaps, tail = np.abs(means - mean[:, None]), order[np.cumsum(weights[order]) < _TAIL]
    sizes = np.array([gaps + np.nan_to_num(variances) ** 0.5, gaps**2 + variances])
    totals = sizes @ weights
    exists = (sizes[..., tail] @ weights[tail] <= _TAIL_SHARE * totals) | (totals < 1e-12)
    return np.where(exists, [mean, np.sqrt(totals[1])], np.nan)
