"""Independent weighted draws of a whole model that has a nearly Gaussian block.

    w = (the block's annealing weight at u) / q(u),   u drawn from q

Each draw has an outer point of its own, so the weights are independent, and their mean is unbiased for
the evidence (Tran and others 2013). Laplace's estimate only says where q starts. The rows' parabolas
are fitted at a few outer points, and are quadratic in q's scores between them.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.workers import in_threads, single_threaded_blas
from ppl_bayes.collapse.block.algebra import algebra_for
from ppl_bayes.collapse.block.conditional import Conditional, Gaussian, Parabolas, Schedule
from ppl_bayes.collapse.block.terms import BlockTerms
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.pymc.verify import mismatch, verify_terms
from ppl_bayes.integrate.copula import Copula
from ppl_bayes.integrate.landscape import TRANSFORMED_REACH, defined
from ppl_bayes.integrate.peaks.newton import Newton, Peak
from ppl_bayes.integrate.weights import efficiency

MAX_OUTER = 24
MAX_COST = 5e7  # of one draw, in nodes
_LANE_VALUES = 2**19  # held by one batch, which then stays in the processor's cache
_STARTS, _BLOCK_STARTS = 3, 8
_RIVAL = 9.0  # nats below the best, within which another peak matters
_STRAY = 5.0  # nats, by which a weight must exceed the usual largest
_PILOT, _ROUNDS = 384, 5
_GOOD = 0.5  # an efficiency, of the outer points alone
_PILOT_WORK = 2e9  # nodes
_REACH = 2.2  # in scores, beyond which the parabolas stay as they are
_CHEAP = 2e4  # nodes: so cheap a draw is annealed anyway, since other outer points may need that
_ITERATIONS, _TRIAL_DRAWS = 25, 48
_VARIANCE, _MAX_VARIANCE = 0.3, 3.0  # of the log weights at one outer point: low enough; hopeless
_SCHEDULES = (
    *(Schedule(n_steps) for n_steps in (0, 3, 6, 12)),
    Schedule(20, 0.7),
    Schedule(28, 0.3),
    Schedule(48, 0.5),
    Schedule(80, 0.3, 0.1),
    Schedule(240, 0.15, 0.2),
)


class BlockProposal:
    """Raises ``IntractableModelError``, whose message is a clause, if there is none.

    Attributes
    ----------
    cost : of one draw, in nodes
    efficiency : of the last pilot run
    schedule : of the annealing
    is_concave : whether the block is proved to have one peak at each outer point
    """

    def __init__(self, coordinates: Unconstrained, n_jobs: int) -> None:
        self.coordinates, self._n_jobs = coordinates, n_jobs
        density = coordinates.density
        if density.discrete.any():
            raise IntractableModelError("some variables are discrete")
        try:
            self.terms = terms = BlockTerms(coordinates.branch())
        except NotScalarError:
            raise IntractableModelError(
                "no Gaussian prior lies under a likelihood of a few sums"
            ) from None
        if len(terms.outer) > MAX_OUTER:
            raise IntractableModelError(
                f"{len(terms.outer):,} dimensions have no Gaussian prior, and {MAX_OUTER} may"
            )
        self.outer_places = np.searchsorted(coordinates.slots, terms.outer)
        self._algebra, self.schedule = algebra_for(terms), _SCHEDULES[0]
        self._require_affordable()
        self.is_concave = terms.is_concave
        if terms.row_features.shape[1] > 1 and not self.is_concave:
            # Its peak then lies in a funnel, and the weights have heavy tails.
            raise IntractableModelError("the likelihood multiplies effects, or bends them together")
        held = (
            terms.rows.n_variable
            + 4 * terms.features.matrix.shape[0]
            + self._algebra.solve_cost * bool(len(terms.outer))
        )
        self._width = int(np.clip(_LANE_VALUES // held, 4, 64))

    @property
    def cost(self) -> float:
        terms, algebra = self.terms, self._algebra
        fit = (
            algebra.cost
            + terms.features.coefficients.cost
            + sum(x.cost + x.n_variable**1.5 // 20 for _, x in terms.normals)
        )
        moves = max(self.schedule.n_steps, 0.5) * (
            terms.cost + algebra.solve_cost + 20 * len(terms.inner)
        )
        return fit * bool(len(terms.outer)) + moves

    def _require_affordable(self) -> None:
        if (share := max(self.cost, self._algebra.cost / 1000) / MAX_COST) > 1:
            raise IntractableModelError(f"each draw would take {share:.2g} times the limit of work")

    def _given(self, points: Points) -> Conditional:
        return Conditional(self.terms, self._algebra, points)

    @np.errstate(all="ignore")
    def fit(self, rng: np.random.Generator) -> None:
        with single_threaded_blas():
            self._top = peak = self._peak(rng)
            if not self.is_concave:  # from the prior's draws, and from the mirror image of the peak
                starts = np.hstack(
                    [-self._x, self._prior_points(self.terms.inner)[:, :_BLOCK_STARTS]]
                )
                self._require_one_peak(peak.point[:, None], starts)
            self._middle = self._given(peak.point[:, None]).variational(
                cast(Parabolas, self._start), 128, rng
            )
            warped = self.coordinates.warped[self.terms.outer]
            self._copula = Copula.around(peak.point, 1.3 * peak.frame @ peak.frame.T, warped)
            for number in range(_ROUNDS):
                self._fit_parabolas(rng)
                if number < 2:
                    variance = self._choose_schedule(rng)
                if not len(peak.point):
                    self.efficiency = np.exp(-variance)
                    break
                points, logs = map(np.hstack, zip(*self.draw(_PILOT, rng)))
                self.efficiency = efficiency(logs)
                if not self.efficiency > 0:
                    raise IntractableModelError("no draw had any weight")
                weights = special.softmax(np.minimum(logs, np.sort(logs[logs > -np.inf])[-3:][0]))
                self._copula = self._copula.refitted(points[self.outer_places], weights)
                if (
                    self.efficiency > _GOOD * np.exp(-variance)
                    or (number + 1) * _PILOT * self.cost > _PILOT_WORK
                ):
                    break
            self._verify(rng)

    def _in_batches(self, points: Points) -> Iterator[Points]:
        for start in range(0, points.shape[1], self._width):
            yield points[:, start : start + self._width]

    def _laplace(
        self, points: Points, start: Parabolas | None, arrived: float = 2e-3
    ) -> tuple[Points, LogValues]:
        found = []
        for some in self._in_batches(points):
            given, x = self._given(some), np.zeros((len(self.terms.inner), some.shape[1]))
            if start and self.terms.n_own:
                near = given.gaussian(start)[0].mean
                x = np.where(given.log_density(near) > given.log_density(x), near, x)
            found.append(given.laplace(x, arrived))
        peaks, masses = map(np.hstack, zip(*found))
        return peaks, masses

    def _peak(self, rng: np.random.Generator) -> Peak:
        """Of Laplace's estimate, from several starts. It also sets the parabolas there."""
        coordinates, outer = self.coordinates, self.terms.outer
        self._start: Parabolas | None = None
        best = -np.inf

        def objective(points: Points, _: object) -> LogValues:
            nonlocal best
            peaks, masses = self._laplace(points, self._start)
            if masses[top := [int(masses.argmax())]] > best:
                best, self._x = masses.max(), peaks[:, top]
                self._start = self._given(points[:, top]).parabolas(self._x)
            return masses

        reach = np.where(coordinates.warped[outer], TRANSFORMED_REACH, np.inf)
        if len(outer):
            drawn = self._prior_points(outer)
            starts = np.column_stack([np.median(drawn, axis=1), drawn[:, : _STARTS - 1]])
            starts = np.clip(starts.T, -reach / 2, reach / 2).T
            newton = Newton(
                objective,
                starts,
                np.zeros(_STARTS, int),
                ends=(-reach, reach),
                tolerance=0.4,
                difference=0.6,
            )
            peaks = newton.run(_ITERATIONS)
        else:
            objective(np.zeros((0, 1)), None)
            peaks = [Peak(np.zeros(0), best, np.zeros((0, 0)), True)] * bool(best > -np.inf)
        if not peaks or (np.abs(peaks[0].point) > reach - 3).any():
            raise IntractableModelError("no peak was found, and the posterior may be improper")
        for other in (x for x in peaks[1:] if x.log_mass > peaks[0].log_mass - _RIVAL):
            if objective((peaks[0].point + other.point)[:, None] / 2, None) < other.value - 0.5:
                raise IntractableModelError("the outer variables have several peaks")
        return peaks[0]

    def _prior_points(self, slots: Indices) -> Points:
        coordinates = self.coordinates
        variables = coordinates.density.variables.values()
        sites = [
            x.sites.flat[0]
            for x in variables
            if np.isin(coordinates.coordinates[x.name], slots).any()
        ]
        return np.nan_to_num(coordinates.prior_points(sites, slots.tolist()), posinf=0, neginf=0)

    def _require_one_peak(self, point: Points, starts: Points) -> None:
        """Of the block, at one outer point."""
        starts = np.hstack([self._x, starts])
        given = self._given(np.repeat(point, starts.shape[1], axis=1))
        peaks, masses = given.laplace(starts, 1e-3)
        heights, between = given.log_density(peaks), given.log_density((peaks + peaks[:, :1]) / 2)
        is_apart = (masses > masses[0] - _RIVAL) & (between < np.minimum(heights, heights[0]) - 0.5)
        if (is_apart | (heights > heights[0] + 1)).any():  # the search may have stopped on a saddle
            raise IntractableModelError("the variables with a Gaussian prior have several peaks")

    def _design(self, points: Points) -> Floats:
        scores = np.clip(self._copula.scores(points), -_REACH, _REACH)
        return np.vstack([np.ones(points.shape[1]), scores, scores**2])

    def _fit_parabolas(self, rng: np.random.Generator) -> None:
        size = len(self.terms.outer)
        if not (size and self.terms.n_own):
            self._lines = [np.repeat(x, 1 + 2 * size, axis=-1) for x in vars(self._middle).values()]
            return
        scores = rng.standard_normal((size, 6 + 3 * size)) * 1.3
        points, found = (
            self._copula.at(
                np.clip(self._copula.root @ np.hstack([scores, -scores]), -_REACH, _REACH)
            ),
            [],
        )
        for some in self._in_batches(points):
            found.append(vars(self._given(some).variational(self._middle, 12, rng)).values())
        fits = [np.concatenate(each, axis=-1) for each in zip(*found)]
        is_sound = np.all([np.isfinite(x).all(axis=tuple(range(x.ndim - 1))) for x in fits], axis=0)
        self._lines = [
            x[..., is_sound] @ np.linalg.pinv(self._design(points[:, is_sound])) for x in fits
        ]

    def _gaussians(self, points: Points) -> tuple[Conditional, Gaussian]:
        given, design = self._given(points), self._design(points)
        return given, given.gaussian(Parabolas(*(x @ design for x in self._lines)))[0]

    def _choose_schedule(self, rng: np.random.Generator) -> float:
        """By the variance of the log weights at the middle outer point, which is returned."""
        middle = self._copula.at(np.zeros((len(self.terms.outer), 1)))
        self._only = given, fit = self._gaussians(middle)
        tried: list[tuple[float, float, Schedule]] = []
        for schedule in _SCHEDULES[_SCHEDULES.index(self.schedule) :]:
            self.schedule = schedule
            if self.cost > MAX_COST:
                break
            if self.terms.n_own and schedule.n_steps < 6 and self.terms.cost < _CHEAP:
                continue
            runs = range(-(-_TRIAL_DRAWS // self._width))
            logs = np.hstack([given.annealed(fit, self._width, schedule, rng)[1] for _ in runs])
            # A draw that is lost only wastes its time, so the lowest tenth counts no more than the next.
            variance = np.nan_to_num(
                1.15 * np.var(np.maximum(logs, np.sort(logs)[len(logs) // 10])), nan=np.inf
            )
            tried.append((np.log(self.cost) + 2 * variance, variance, schedule))
            if variance < _VARIANCE or (
                variance < 1 and tried[-1][0] > min(x[0] for x in tried) + 0.3
            ):
                break
        _, variance, self.schedule = min(tried, key=lambda x: x[0])
        if variance > _MAX_VARIANCE:
            raise IntractableModelError("the posterior is too far from Gaussian")
        return variance

    @np.errstate(all="ignore")
    def _batch(self, rng: np.random.Generator) -> tuple[Points, LogValues]:
        points = self._copula.draw(self._width, rng)
        given, fit = self._gaussians(points) if len(points) else self._only
        x, logs = given.annealed(fit, self._width, self.schedule, rng)
        whole = np.empty((len(self.coordinates.slots), self._width))
        (
            whole[self.outer_places],
            whole[np.searchsorted(self.coordinates.slots, self.terms.inner)],
        ) = points, x
        return whole, defined(logs - self._copula.log_pdf(points))

    def draw(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Points, LogValues]]:
        """Batches of at least so many draws of all the coordinates, with their log weights."""
        with single_threaded_blas():
            yield from in_threads(self._batch, rng.spawn(-(-count // self._width)), self._n_jobs)

    @np.errstate(all="ignore")
    def require_no_strays(self, hints: Points, own: Points) -> None:
        """Raise if another sampler's draws lead to a peak that one's ``own`` draws do not reach."""
        heights = []
        for points in (hints, own):
            outer, x = points[self.outer_places], np.delete(points, self.outer_places, 0)
            heights.append(self._given(outer).laplace(x, 0.01)[1] - self._copula.log_pdf(outer))
        if heights[0].max() > heights[1].max() + _STRAY:
            raise IntractableModelError(
                "The draws stand where the density is high, and it found none."
            )
        if not self.is_concave:
            self._require_one_peak(self._top.point[:, None], np.delete(hints, self.outer_places, 0))

    def _verify(self, rng: np.random.Generator) -> None:
        """Raise unless the terms add up to the model's density at a few draws, and that to PyMC's."""
        coordinates, (points, logs) = self.coordinates, self._batch(rng)
        points = points[:, np.argsort(-logs)[:2]]
        verify_terms(coordinates.density, states := coordinates.to_natural(points))
        theirs = coordinates.density.program.total(states)
        theirs += Program(coordinates.tape, coordinates.jacobians, coordinates.slots).total(points)
        ours = self._given(points[self.outer_places]).log_density(
            np.delete(points, self.outer_places, 0)
        )
        if not np.allclose(ours, defined(theirs), 1e-7, 1e-4):
            raise mismatch("the density of the variables with a Gaussian prior")
