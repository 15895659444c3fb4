"""Solves a model by quadrature over a few outer variables, with all the rest collapsed at each node.

    p(data) = integral of p(data, u) du        E[f | data] = integral of E[f | u, data] p(u | data) du

This is the nesting of Rue, Martino and Chopin (2009), "Approximate Bayesian inference for latent
Gaussian models by using integrated nested Laplace approximations", with no Laplace approximation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl_bayes.arrays import Floats, Mask, Points, States
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.conjugate.rows import NotConjugateError
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.inner.gaussian import GaussianPart
from ppl_bayes.collapse.inner.lines import MAX_LEVEL, LinesPart
from ppl_bayes.collapse.plan import Plan, Step, integration_steps, summation_steps
from ppl_bayes.collapse.split import Split, Splitter
from ppl_bayes.collapse.truncation import prior_cuts
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.averaged import AveragedSolver
from ppl_bayes.exact.outer_integral import CollapsedIntegrand, OuterIntegral, PointMass
from ppl_bayes.exact.quadrature.block import MAX_DIMENSIONS, TYPICAL_EVALUATIONS
from ppl_bayes.exact.quadrature.cubature import GOOD_ENOUGH, MAX_ERROR
from ppl_bayes.exact.quadrature.integral import Integral
from ppl_bayes.exact.solution import Solution, in_users_words
from ppl_bayes.graph.expressions.features import Roughness
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.modes.search import PeakSearch
from ppl_bayes.runtime import plural, progress

_MAX_WORK = 5e10  # nodes: about two minutes
_LONG_WORK = 2e9  # from which progress is shown
_VERIFIED_POINTS, _AUDITED_POINTS = 5, 48
_FIRST_VALUES = 24  # of a count, beyond twice its least
_MAX_CUTS = 8
_CUT_DEPTH = (
    16.0  # nats of a count's prior tail that are left out, at the least favourable outer value
)
_OUTER_TAIL = 1e-6  # of the outer posterior, beyond which a value is not counted as one
_EDGE_MASS = 1e-9  # of the posterior, that the last value before a cut may hold
_WAY_OUT = "Fix some of them, or use pb.sample, which needs no exact reference."


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedSolution(Solution):
    """``solver`` has the discrete sites, averaged over the outer values. It has no ``blocks``."""

    collapsed: Collapsed
    integral: OuterIntegral
    inner_error: float

    @property
    def quadrature_error(self) -> float:
        return self.integral.error + self.inner_error

    @property
    def plan(self) -> Plan:
        collapsed, outer = self.collapsed, self.collapsed.split.outer
        methods = [(part.method, group) for part in collapsed.parts for group in part.groups]
        steps = integration_steps(self.density, methods)
        steps += summation_steps(self.first_domains, "elimination", self.truncated_sites, outer)
        if outer:
            method = f"by quadrature in {plural(len(collapsed.slots), 'dimension')}"
            steps.append(Step(outer, "integrated", method))
        return Plan(self.density, tuple(steps))

    def given(self, indices: Mapping[int, int], terms: Sequence[int]) -> "NestedSolution":
        """Integrates anew, since what is learned may move the outer variables far."""
        domains = self.domains.fixed(
            {x: k for x, k in indices.items() if self.domains.sizes[x] > 1}
        )
        learned = (*self.learned, *terms)
        solver = NestedSolver(self.coordinates.branch(), self.limits, self.collapsed.split)
        found = solver.solve_on(domains, learned, self.integral.typical_points(_AUDITED_POINTS))
        return replace(
            found,
            first_domains=self.first_domains,
            log_neglected=self.log_neglected,
            given_sites=self.given_sites.union(indices),
        )

    def sample(self, count: int, rng: np.random.Generator) -> States:
        return self.collapsed.sample(self.integral.sample(count, rng), rng)[0]


def solve_nested(coordinates: Unconstrained, limits: Limits) -> NestedSolution:
    try:
        return _solve(coordinates, limits, use_conjugacy=True)
    except NotConjugateError:  # the rows had the right form, but not the right coefficients
        return _solve(coordinates, limits, use_conjugacy=False)


def _solve(coordinates: Unconstrained, limits: Limits, *, use_conjugacy: bool) -> NestedSolution:
    splitter, density = Splitter(coordinates, use_conjugacy=use_conjugacy), coordinates.density
    split = splitter.best()
    if split is None:
        raise IntractableModelError(
            f"The range of one of {density.names(np.flatnonzero(~density.discrete))} depends on a "
            "discrete variable, so it cannot be integrated outside the sum. Use pb.sample."
        )
    if split.n_dimensions > MAX_DIMENSIONS:
        raise IntractableModelError(
            f"With all else summed or integrated out, {density.names(split.outer)} remain: "
            f"{split.n_dimensions:,} linked continuous dimensions, above the limit of "
            f"{MAX_DIMENSIONS} for quadrature. {_WAY_OUT}"
        )
    return NestedSolver(splitter.coordinates, limits, split).solve()


class NestedSolver:
    def __init__(self, coordinates: Unconstrained, limits: Limits, split: Split) -> None:
        self.coordinates, self.density = coordinates, coordinates.density
        self.limits, self.split = limits, split
        self.names = self.density.names(split.outer)

    def solve(self) -> NestedSolution:
        density = self.density
        counts = density.discrete & (density.is_count | np.isinf(density.high - density.low))
        if not counts.any():
            return self.solve_on(Domains.between(density.low, density.high, density.discrete))
        if np.isinf(density.low[counts]).any():
            names = density.names(np.flatnonzero(counts & np.isinf(density.low)))
            raise IntractableModelError(f"{names} has no least value. Bound it with pm.Truncated.")
        return self._solve_with_cuts(counts)

    def _solve_with_cuts(self, counts: Mask) -> NestedSolution:
        """Move the cuts out until neither the conditional priors nor the posterior reach them."""
        density = self.density
        first = 2 * np.abs(np.where(counts, density.low, 0)).max() + _FIRST_VALUES
        high = np.where(counts, np.minimum(density.high, first), density.high)
        for _ in range(_MAX_CUTS):  # cheaply at first, from the peaks alone
            wanted = self._wanted(
                counts, self._around_peaks(Domains.between(density.low, high, density.discrete))
            )
            if (wanted <= high).all():
                break
            high = np.maximum(high, np.minimum(np.ceil(1.25 * wanted), density.high))
        for _ in range(_MAX_CUTS):
            found = self.solve_on(Domains.between(density.low, high, density.discrete))
            if found.solver.log_total == -np.inf:
                return found
            cut = np.flatnonzero(counts & (high < density.high))
            last = np.array([found.marginal(site)[-1] for site in cut.tolist()])
            wanted = self._wanted(counts, found.integral.central_points(_OUTER_TAIL))
            wanted[cut] = np.maximum(wanted[cut], (last > _EDGE_MASS) * 1.5 * high[cut])
            if (wanted <= high).all():
                neglected = 10 * last.sum() + len(cut) * np.exp(-_CUT_DEPTH) * _OUTER_TAIL**0.5
                return replace(
                    found,
                    log_neglected=np.log(neglected) + found.solver.log_total
                    if len(cut)
                    else -np.inf,
                )
            high = np.maximum(high, np.minimum(np.ceil(1.25 * wanted), density.high))
        raise IntractableModelError(
            f"The posterior of {density.names(np.flatnonzero(counts))} does not fall off as its values "
            "grow. Bound it with pm.Truncated(..., upper=), or use pb.sample."
        )

    def _around_peaks(self, domains: Domains) -> Points:
        collapsed = self._collapse(domains, ())
        if not len(collapsed.slots):
            return np.zeros((0, 1))
        peaks = PeakSearch(CollapsedIntegrand(collapsed)).peaks
        near = [
            x for x in peaks if x.smooth and x.log_mass > peaks[0].log_mass + np.log(_OUTER_TAIL)
        ]
        points = [x.point[:, None] + 5 * np.hstack([x.frame, -x.frame]) for x in near]
        return (
            np.hstack(points)
            if points
            else np.median(np.nan_to_num(collapsed.prior_points), 1, keepdims=True)
        )

    def _wanted(self, counts: Mask, points: Points) -> Floats:
        """Where each count's prior may be cut, if the outer values lie among these points."""
        coordinates, outer = self.coordinates.branch(), list(self.split.outer)
        natural = coordinates.natural_values(outer, points)
        high = prior_cuts(
            coordinates, counts, _CUT_DEPTH, outer, natural.min(axis=1), natural.max(axis=1)
        )
        return np.where(counts, high, -np.inf)

    def _collapse(self, domains: Domains, learned: Sequence[int]) -> Collapsed:
        doing = f"Summing for each value of {self.names}" if self.names else "The exact posterior"
        try:
            with in_users_words(self.density, domains, doing):
                collapsed = Collapsed(
                    self.coordinates.branch(), self.split, domains, self.limits, learned
                )
        except NotScalarError:
            raise IntractableModelError(
                f"What is integrated out for each value of {self.names} is too large to write down. "
                f"{_WAY_OUT}"
            ) from None
        if collapsed.roughness == Roughness.WINDOWS:
            raise IntractableModelError(
                f"The density rounds {self.names}, or tests for a narrow range of values, and quadrature "
                "around an inner sum or integral could step over such a range. Use pb.sample."
            )
        if (share := self._work(collapsed) / _MAX_WORK) > 1:
            raise IntractableModelError(
                f"With all else summed or integrated out, {self.names} remain, and quadrature over them "
                f"would take {share:.2g} times the limit of work. Use less data, or pb.sample."
            )
        return collapsed

    def _work(self, collapsed: Collapsed) -> float:
        return collapsed.cost * TYPICAL_EVALUATIONS.get(len(collapsed.slots), 1)

    def solve_on(
        self, domains: Domains, learned: Sequence[int] = (), tried: Points | None = None
    ) -> NestedSolution:
        """If the density is zero at all of the points ``tried``, it counts as zero everywhere."""
        collapsed = self._collapse(domains, learned)
        self._require_proper(collapsed)
        integral: OuterIntegral
        if tried is not None and not (collapsed.log_density(tried) > -np.inf).any():
            integral, error = PointMass(-np.inf), 0.0
        else:
            work = self._work(collapsed)
            with progress(
                "Integrating", work, show=self.limits.progressbar and work > _LONG_WORK
            ) as advance:
                integral, error = self._integrate(collapsed, advance)
        if integral.log_mass > -np.inf:
            collapsed.verify(integral.typical_points(_VERIFIED_POINTS), 1e-6)
        solver = AveragedSolver(collapsed, integral)
        return NestedSolution(
            collapsed.coordinates, domains, [], solver, self.limits, [], domains, learned=tuple(learned),
            collapsed=collapsed, integral=integral, inner_error=error,
        )  # fmt: skip

    def _require_proper(self, collapsed: Collapsed) -> None:
        for part in collapsed.parts if self.density.is_improper else ():
            if not isinstance(part, GaussianPart):
                continue
            centre = (
                np.median(np.nan_to_num(collapsed.prior_points), 1, keepdims=True)
                if self.names
                else np.zeros((0, 1))
            )
            if len(loose := part.undetermined(collapsed.given(centre + 0.1))):
                raise IntractableModelError(
                    f"The posterior of {self.density.names(loose)} is improper: the data do not "
                    "determine every variable that has a flat prior. Use proper priors."
                )

    def _integrate(
        self, collapsed: Collapsed, advance: Callable[[float], None]
    ) -> tuple[OuterIntegral, float]:
        """The outer integral, and the error of the inner ones, which are refined until it is small."""
        lines = next((part for part in collapsed.parts if isinstance(part, LinesPart)), None)
        while True:
            integrand = CollapsedIntegrand(collapsed, advance)
            integral: OuterIntegral = (
                Integral(integrand, self.names)
                if self.names
                else PointMass(float(collapsed.log_density(np.zeros((0, 1)))[0]))
            )
            integrand.advance = None
            if lines is None or integral.log_mass == -np.inf:
                return integral, 0.0
            points = integral.typical_points(_AUDITED_POINTS)
            states = collapsed.sample(points, np.random.default_rng(0))[0]
            sites = list(collapsed.domains.sizes)
            with np.errstate(all="ignore"):
                gaps = lines.errors(collapsed.given(points, sites, states[sites]))
            error = 2 * float(np.nan_to_num(gaps, nan=1).mean()) + 1e-9 * len(lines.groups)
            if error <= GOOD_ENOUGH or (lines.level >= MAX_LEVEL and error <= MAX_ERROR):
                return integral, error
            if (
                lines.level >= MAX_LEVEL
                or self._work(collapsed) * 4 ** (lines.level // 2 + 1) > _MAX_WORK
            ):
                raise IntractableModelError(
                    f"The integrals over {self.density.names(lines.sites)} have an estimated error of "
                    f"{min(error, 1):.2g}: their densities are too sharp or irregular. Use pb.sample."
                )
            lines.level += 2
