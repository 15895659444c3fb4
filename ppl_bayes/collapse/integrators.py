"""The ways to integrate a collapsed model over its outer variables, and their limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Points, States
from ppl_bayes.base.errors import IntractableModelError, outcome
from ppl_bayes.base.workers import in_threads, progress, single_threaded_blas
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.funnels import open_neck
from ppl_bayes.collapse.parts.part import GAUSSIAN_ALGEBRA
from ppl_bayes.graph.expressions.features import Roughness
from ppl_bayes.integrate import importance, quadrature
from ppl_bayes.integrate.interpolant import EVALUATIONS, Interpolant, InterpolatedIntegral
from ppl_bayes.integrate.landscape import RowFits
from ppl_bayes.integrate.nodes import PointMass, WeightedNodes

_NECK_POINTS = 256
_DEAR_WORK = 2e10  # from which lattices run on an interpolant, where one fits
_LONG_WORK = 2e9  # from which progress is shown

type Advance = Callable[[float], None]  # a progress bar, by so many nodes of work


@dataclass(frozen=True)
class Integrator:
    """``evaluations`` is typical for a model, and ``max_work`` is in nodes."""

    name: str
    integrate: Callable[[Collapsed, Advance], WeightedNodes]
    max_dimensions: int
    evaluations: Callable[[Collapsed], float]
    max_work: float
    way_out: str

    def work(self, collapsed: Collapsed) -> float:
        return collapsed.cost * self.evaluations(collapsed)

    def nodes(self, collapsed: Collapsed, tried: Points | None = None) -> WeightedNodes:
        """If the density is zero at all of the points ``tried``, it counts as zero everywhere."""
        if not len(collapsed.slots):
            return PointMass(float(collapsed.log_density(np.zeros((0, 1)))[0]))
        if tried is not None and not (collapsed.log_density(tried) > -np.inf).any():
            return PointMass(-np.inf)
        work = self.work(collapsed)
        is_shown = collapsed.limits.progressbar and work > _LONG_WORK
        with progress("Integrating", work, show=is_shown) as bar:
            return self.integrate(collapsed, bar)

    def guarding(self, collapser: Collapser) -> Collapser:
        """The same collapser, which now refuses what is beyond this method."""
        size, names = collapser.split.n_dimensions, collapser.names
        if size > self.max_dimensions:
            raise IntractableModelError(
                f"With all else summed or integrated out, {names} remain: {size:,} linked continuous "
                f"dimensions, above the limit of {self.max_dimensions} for {self.name}. {self.way_out}"
            )
        return replace(collapser, require=self._require_feasible)

    def _require_feasible(self, collapsed: Collapsed) -> None:
        if collapsed.roughness == Roughness.WINDOWS:
            raise IntractableModelError(
                f"The density rounds {collapsed.names}, or tests for a narrow range of values, which "
                f"{self.name} around an inner sum or integral could step over. Use pb.sample."
            )
        if (share := self.work(collapsed) / self.max_work) > 1:
            raise IntractableModelError(
                f"With all else summed or integrated out, {collapsed.names} remain, and {self.name} "
                f"would take {share:.2g} times the limit of work. Use less data, or pb.sample."
            )


def _lattice_work(collapsed: Collapsed) -> float:
    return collapsed.cost * quadrature.TYPICAL_EVALUATIONS[len(collapsed.slots)]


def _is_dear_and_smooth(collapsed: Collapsed) -> bool:
    """Sums over states and inner quadrature can hide peaks, which only the full search finds."""
    return (
        (_lattice_work(collapsed) > _DEAR_WORK or any(x.is_dense for x in collapsed.parts))
        and len(collapsed.slots) > 0
        and not collapsed.density.discrete.any()
        and {x.method for x in collapsed.parts} == {GAUSSIAN_ALGEBRA}
        and collapsed.roughness == Roughness.SMOOTH
        and not collapsed.cycles(*np.outer([-1, 1], np.ones(len(collapsed.slots)))).any()
    )


def _quadrature_evaluations(collapsed: Collapsed) -> float:
    typical = EVALUATIONS if _is_dear_and_smooth(collapsed) else quadrature.TYPICAL_EVALUATIONS
    return typical[len(collapsed.slots)]


def _by_quadrature(collapsed: Collapsed, advance: Advance) -> WeightedNodes:
    integrand = _CollapsedIntegrand(collapsed, advance)
    if _is_dear_and_smooth(collapsed):

        def evaluate(points: Points) -> LogValues:
            with single_threaded_blas():
                each = in_threads(
                    integrand.log_density, list(points.T[..., None]), collapsed.limits.n_jobs
                )
                return np.concatenate(list(each))

        found = outcome(lambda: Interpolant(integrand, evaluate, collapsed.names))
        if isinstance(found, Interpolant):
            return InterpolatedIntegral(found, collapsed.names)
        if _lattice_work(collapsed) > QUADRATURE.max_work:
            raise found
    integral = quadrature.Integral(integrand, collapsed.names)
    integrand.advance = None
    return integral


QUADRATURE = Integrator(
    "quadrature",
    _by_quadrature,
    quadrature.MAX_DIMENSIONS,
    _quadrature_evaluations,
    max_work=5e10,  # about two minutes
    way_out="Use pb.reference_posterior for an estimate with a standard error, or pb.sample.",
)


def importance_sampling(hints: States, rng: np.random.Generator) -> Integrator:
    """``hints`` only suggest where to look."""
    seed = int(rng.integers(2**31))  # so that solving again, as ``given`` does, is repeatable

    def integrate(collapsed: Collapsed, advance: Advance) -> WeightedNodes:
        starts, n_jobs = collapsed.points_of(hints), collapsed.limits.n_jobs
        found = importance.ImportanceSample(
            collapsed, collapsed.names, starts, seed, n_jobs, advance
        )
        if cause := open_neck(collapsed, found.typical_points(_NECK_POINTS)):
            raise IntractableModelError(f"Importance sampling cannot be trusted: {cause}.")
        return found

    return Integrator(
        "importance sampling",
        integrate,
        24,
        lambda _: importance.TYPICAL_EVALUATIONS,
        max_work=2e6 * importance.TYPICAL_EVALUATIONS,  # the fewest points then take two minutes
        way_out="Use pb.sample, and pb.calibrate to check it.",
    )


class _CollapsedIntegrand:
    """An ``Integrand``. No range check can see through the inner sums and integrals."""

    placements, gradient, has_bounds = (), None, False

    def __init__(self, collapsed: Collapsed, advance: Advance | None) -> None:
        self._collapsed, self.advance = collapsed, advance
        self.warped, self.cost = collapsed.warped, collapsed.cost
        self.switch_sizes, self.is_log_concave = collapsed.switch_sizes, collapsed.is_log_concave
        self.noise = sum((part.noise for part in collapsed.parts), 0.0)
        self.is_smooth = collapsed.roughness == Roughness.SMOOTH
        self.may_hide_windows = False  # or it would have been refused

    @property
    def row_fits(self) -> RowFits | None:
        return self._collapsed.row_fits if len(self.warped) > 1 else None

    @property
    def landmarks(self) -> list[Floats]:
        return self._collapsed.landmarks

    @property
    def prior_points(self) -> Points:
        return self._collapsed.prior_points

    def log_density(self, points: Points) -> LogValues:
        if self.advance:
            self.advance(self.cost * points.shape[1])
        return self._collapsed.log_density(points)

    def log_given(self, points: Points, states: Indices) -> LogValues:
        return self._collapsed.log_given(points, states)

    def cycles(self, low: Floats, high: Floats) -> Floats:
        return self._collapsed.cycles(low, high)

    def ranged_terms(self, points: Points) -> tuple[Floats, Floats, Floats]:
        terms = self.log_density(points.reshape(len(points), -1)).reshape(1, *points.shape[1:])
        return terms, np.fmin.reduce(terms, -1), np.fmax.reduce(terms, -1)

    def ceilings(self, low: Points, high: Points) -> LogValues:
        return np.full(low.shape[1], np.inf)
