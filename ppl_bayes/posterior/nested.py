"""Solves a model by quadrature over a few outer variables, with all the rest collapsed at each node.

    p(data) = integral of p(data, u) du        E[f | data] = integral of E[f | u, data] p(u | data) du

This is the nesting of Rue, Martino and Chopin (2009), "Approximate Bayesian inference for latent
Gaussian models by using integrated nested Laplace approximations", with no Laplace approximation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl_bayes.base.arrays import Points, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import plural
from ppl_bayes.base.workers import progress
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser, with_best_split
from ppl_bayes.collapse.count_cuts import CUT_DEPTH, OUTER_TAIL, CountCuts
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.inner.lines import MAX_LEVEL
from ppl_bayes.collapse.plan import Plan, Step, integration_steps, summation_steps
from ppl_bayes.collapse.quadrature import MAX_DIMENSIONS, TYPICAL_EVALUATIONS
from ppl_bayes.collapse.split import fewest_dimensions
from ppl_bayes.graph.expressions.features import Roughness
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.cubature import GOOD_ENOUGH, MAX_ERROR
from ppl_bayes.integrate.nodes import WeightedNodes
from ppl_bayes.integrate.quadrature import Integral
from ppl_bayes.posterior.averaged import AveragedSolver
from ppl_bayes.posterior.outer_integral import CollapsedIntegrand, PointMass
from ppl_bayes.posterior.solution import SITE_COST, Solution

_MAX_WORK = 5e10  # nodes: about two minutes
_LONG_WORK = 2e9  # from which progress is shown
_VERIFIED_POINTS, _AUDITED_POINTS = 5, 48
_EDGE_MASS = 1e-9  # of the posterior, that the last value before a cut may hold


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedSolution(Solution):
    """``solver`` has the discrete sites, averaged over the outer values. It has no ``blocks``."""

    collapsed: Collapsed
    integral: WeightedNodes
    inner_error: float
    solved_by: "NestedSolver"

    @property
    def quadrature_error(self) -> float:
        return self.integral.error + self.inner_error

    @property
    def effective_size(self) -> float:
        return self.integral.effective_size

    @property
    def plan(self) -> Plan:
        collapsed, outer = self.collapsed, self.collapsed.split.outer
        methods = [(part.method, group) for part in collapsed.parts for group in part.groups]
        steps = integration_steps(self.density, methods)
        steps += summation_steps(self.first_domains, "elimination", self.truncated_sites, outer)
        size = plural(len(collapsed.slots), "dimension")
        if self.is_estimate:
            worth = f"worth {self.effective_size:,.0f} independent draws"
            steps.append(Step(outer, "estimated", f"by importance sampling in {size}, {worth}"))
        elif outer:
            steps.append(Step(outer, "integrated", f"by quadrature in {size}"))
        return Plan(self.density, tuple(steps))

    def given(self, indices: Mapping[int, int], terms: Sequence[int]) -> "NestedSolution":
        """Integrates anew, since what is learned may move the outer variables far."""
        domains = self.domains.fixed(
            {x: k for x, k in indices.items() if self.domains.sizes[x] > 1}
        )
        collapser = replace(self.solved_by.collapser, coordinates=self.coordinates.branch())
        found = replace(self.solved_by, collapser=collapser).solve_on(
            domains, (*self.learned, *terms), self.integral.typical_points(_AUDITED_POINTS)
        )
        return replace(
            found,
            first_domains=self.first_domains,
            log_neglected=self.log_neglected,
            given_sites=self.given_sites.union(indices),
        )

    @property
    def cost_of_draw(self) -> float:
        return SITE_COST * self.density.n_sites + 5 * self.collapsed.cost

    def sample(self, count: int, rng: np.random.Generator) -> States:
        return self.collapsed.sample(self.integral.sample(count, rng), rng)[0]


def solve_nested(coordinates: Unconstrained, limits: Limits) -> NestedSolution:
    return with_best_split(
        coordinates, limits, fewest_dimensions, lambda x: NestedSolver(x).solve()
    )


@dataclass(frozen=True)
class NestedSolver:
    """By quadrature. Another way to take the outer integral overrides the first four methods."""

    collapser: Collapser

    def __post_init__(self) -> None:
        if (size := self.collapser.split.n_dimensions) > MAX_DIMENSIONS:
            raise IntractableModelError(
                f"With all else summed or integrated out, {self.collapser.names} remain: {size:,} "
                f"linked continuous dimensions, above the limit of {MAX_DIMENSIONS} for quadrature. "
                "Use pb.reference_posterior for an estimate with a standard error, or pb.sample."
            )

    def require_feasible(self, collapsed: Collapsed) -> None:
        names = self.collapser.names
        if collapsed.roughness == Roughness.WINDOWS:
            raise IntractableModelError(
                f"The density rounds {names}, or tests for a narrow range of values, and quadrature "
                "around an inner sum or integral could step over such a range. Use pb.sample."
            )
        if (share := self.work(collapsed) / _MAX_WORK) > 1:
            raise IntractableModelError(
                f"With all else summed or integrated out, {names} remain, and quadrature over them "
                f"would take {share:.2g} times the limit of work. Use less data, or pb.sample."
            )

    def work(self, collapsed: Collapsed) -> float:
        return collapsed.cost * TYPICAL_EVALUATIONS.get(len(collapsed.slots), 1)

    def outer_integral(
        self, collapsed: Collapsed, advance: Callable[[float], None]
    ) -> WeightedNodes:
        integrand = CollapsedIntegrand(collapsed, advance)
        integral = Integral(integrand, self.collapser.names)
        integrand.advance = None
        return integral

    def solve(self) -> NestedSolution:
        cuts = CountCuts(self.collapser, self._collapse)
        while True:
            found, sites = self.solve_on(cuts.domains), cuts.sites.tolist()
            if not sites or found.solver.log_total == -np.inf:
                return found
            last = np.array([found.marginal(site)[-1] for site in sites])
            if not cuts.widen(found.integral.central_points(OUTER_TAIL), last > _EDGE_MASS):
                neglected = 10 * last.sum() + len(sites) * np.exp(-CUT_DEPTH) * OUTER_TAIL**0.5
                return replace(found, log_neglected=np.log(neglected) + found.solver.log_total)

    def _collapse(self, domains: Domains, learned: Sequence[int] = ()) -> Collapsed:
        collapsed = self.collapser.collapse(domains, learned)
        self.require_feasible(collapsed)
        return collapsed

    def solve_on(
        self, domains: Domains, learned: Sequence[int] = (), tried: Points | None = None
    ) -> NestedSolution:
        """If the density is zero at all of the points ``tried``, it counts as zero everywhere."""
        collapsed, limits = self._collapse(domains, learned), self.collapser.limits
        integral: WeightedNodes
        if tried is not None and not (collapsed.log_density(tried) > -np.inf).any():
            integral, error = PointMass(-np.inf), 0.0
        else:
            work = self.work(collapsed)
            with progress(
                "Integrating", work, show=limits.progressbar and work > _LONG_WORK
            ) as advance:
                integral, error = self._integrate(collapsed, advance)
        if integral.log_mass > -np.inf:
            error += collapsed.verify(integral.typical_points(_VERIFIED_POINTS), 1e-6)
        solver = AveragedSolver(collapsed, integral)
        return NestedSolution(
            collapsed.coordinates, domains, [], solver, limits, [], domains, learned=tuple(learned),
            collapsed=collapsed, integral=integral, inner_error=error, solved_by=self,
        )  # fmt: skip

    def _integrate(
        self, collapsed: Collapsed, advance: Callable[[float], None]
    ) -> tuple[WeightedNodes, float]:
        """The outer integral, and the error of the inner ones, which are refined until it is small."""
        lines = collapsed.lines
        while True:
            if len(collapsed.slots):
                integral = self.outer_integral(collapsed, advance)
            else:
                integral = PointMass(float(collapsed.log_density(np.zeros((0, 1)))[0]))
            if lines is None or integral.log_mass == -np.inf:
                return integral, 0.0
            error = collapsed.inner_error(integral.typical_points(_AUDITED_POINTS))
            if error <= GOOD_ENOUGH or (lines.level >= MAX_LEVEL and error <= MAX_ERROR):
                return integral, error
            if (
                lines.level >= MAX_LEVEL
                or self.work(collapsed) * 4 ** (lines.level // 2 + 1) > _MAX_WORK
            ):
                raise IntractableModelError(
                    f"The integrals over {collapsed.density.names(lines.sites)} have an estimated error of "
                    f"{min(error, 1):.2g}: their densities are too sharp or irregular. Use pb.sample."
                )
            lines.level += 2
