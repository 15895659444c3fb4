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

from ppl_bayes.base.arrays import Floats, LogValues, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.workers import in_threads, single_threaded_blas
from ppl_bayes.collapse.block.algebra import algebra_for
from ppl_bayes.collapse.block.annealing import Annealing, Force, Schedule
from ppl_bayes.collapse.block.conditional import Conditional, Gaussian, Parabolas
from ppl_bayes.collapse.block.search import BlockSearch
from ppl_bayes.collapse.block.terms import BlockTerms
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.pymc.verify import mismatch, verify_terms
from ppl_bayes.integrate.copula import Copula
from ppl_bayes.integrate.landscape import defined
from ppl_bayes.integrate.weights import efficiency

MAX_OUTER = 24
MAX_COST = 5e7  # of one draw, in nodes
_LANE_VALUES = 2**19  # held by one batch, which then stays in the processor's cache
_STRAY = 5.0  # nats, by which a weight must exceed the usual largest
_PILOT, _ROUNDS = 384, 5
_GOOD = 0.5  # an efficiency, of the outer points alone
_PILOT_WORK = 2e9  # nodes
_REACH = 2.2  # in scores, beyond which the parabolas stay as they are
_CHEAP = 2e4  # nodes: so cheap a draw is annealed anyway, since other outer points may need that
_TRIAL_DRAWS = 48
_VARIANCE, _MAX_VARIANCE = 0.3, 3.0  # of the log weights at one outer point: low enough; hopeless
_SCHEDULES = (
    *(Schedule(n_steps) for n_steps in (0, 3, 6, 12)),
    Schedule(20, 0.7),
    Schedule(28, 0.3),
    Schedule(48, 0.5),
    Schedule(90, 0.55, is_checked=True),
    Schedule(270, 0.4, is_checked=True),
)
_BENT = [Schedule(n_steps, 0.7, is_checked=True) for n_steps in (18, 18, 30, 36)]
_BENT_FINAL, _WIDER = Schedule(105, 0.7, is_checked=True), 1.35


class BlockProposal:
    """Raises ``IntractableModelError``, whose message is a clause, if there is none.

    Attributes
    ----------
    cost : of one draw, in nodes
    efficiency : of the last pilot run
    schedule : of the annealing
    """

    def __init__(self, coordinates: Unconstrained, n_jobs: int) -> None:
        self.coordinates, self._n_jobs = coordinates, n_jobs
        density = coordinates.density
        if density.discrete.any():
            raise IntractableModelError("some variables are discrete")
        _require_few(coordinates.warped[coordinates.slots].sum())  # before the dear reading
        try:
            self.terms = terms = BlockTerms(coordinates.branch())
        except NotScalarError:
            raise IntractableModelError(
                "no Gaussian prior lies under a likelihood of a few sums"
            ) from None
        _require_few(len(terms.outer))
        self.outer_places = np.searchsorted(coordinates.slots, terms.outer)
        self._algebra, self.schedule = algebra_for(terms), _SCHEDULES[0]
        self._require_affordable()
        held = (
            terms.rows.n_variable
            + 4 * terms.features.matrix.shape[0]
            + self._algebra.solve_cost * bool(len(terms.outer))
        )
        self._width = int(np.clip(_LANE_VALUES // held, 4, 64))
        self._search = BlockSearch(coordinates, terms, self._algebra, self._width)

    @property
    def cost(self) -> float:
        terms, algebra = self.terms, self._algebra
        fit = (
            algebra.cost
            + terms.features.coefficients.cost
            + sum(x.cost + x.n_variable**1.5 // 20 for _, x in terms.normals)
        )
        step = terms.push_cost + terms.cost * self.schedule.is_checked // 3
        moves = terms.cost + max(self.schedule.n_steps, 0.5) * (
            step + algebra.solve_cost + 20 * len(terms.inner)
        )
        return fit * bool(len(terms.outer)) + moves

    def _require_affordable(self) -> None:
        if (share := max(self.cost, self._algebra.cost / 1000) / MAX_COST) > 1:
            raise IntractableModelError(f"each draw would take {share:.2g} times the limit of work")

    @np.errstate(all="ignore")
    def require_one_peak(self, rng: np.random.Generator) -> None:
        """The search with which ``fit`` starts."""
        with single_threaded_blas():
            self._search.run(rng)

    @np.errstate(all="ignore")
    def fit(self, rng: np.random.Generator) -> None:
        with single_threaded_blas():
            peak = self._search.run(rng)
            self._middle = self._search.given(peak.point[:, None]).variational(
                cast(Parabolas, self._search.parabolas), 128, rng
            )
            warped = self.coordinates.warped[self.terms.outer]
            self._copula = Copula.around(peak.point, 1.3 * peak.frame @ peak.frame.T, warped)
            self._choose_precision(rng)
            (self._adapt_bent if self.terms.is_bent else self._adapt)(rng)
            self._verify(rng)

    def _choose_precision(self, rng: np.random.Generator) -> None:
        """Single, unless the rows lie so far from zero that its rounding would jolt the draws."""
        fit = self._search.given(point := self._search.top.point[:, None]).gaussian(self._middle)[0]
        forces = [Force(self.terms, is_single=x) for x in (False, True)]
        offsets = fit.factor.solve(fit.factor.noise(rng, 8))
        gaps = np.subtract(*(each.given(point, fit)(offsets) for each in forces))
        self._force = forces[bool((gaps * fit.factor.solve(gaps)).sum() < 1e-3)]

    def _adapt(self, rng: np.random.Generator) -> None:
        for number in range(_ROUNDS):
            self._fit_parabolas(rng)
            if number < 2:
                variance = self._choose_schedule(rng)
            if not len(self.terms.outer):
                self.efficiency = np.exp(-variance)
                return
            self._pilot(_PILOT, rng)
            is_spent = (number + 1) * _PILOT * self.cost > _PILOT_WORK
            if is_spent or self.efficiency > _GOOD * np.exp(-variance):
                return

    def _adapt_bent(self, rng: np.random.Generator) -> None:
        self._fit_parabolas(rng)
        for self.schedule in _BENT:
            self._only = self._gaussians(self._search.top.point[:, None])
            self._require_affordable()
            points, weights = self._pilot(_PILOT, rng)
            # The weights are noisiest at far outer points, so those need more than their share.
            self._copula = self._copula.widened(_WIDER)
            self._refit_parabolas(points, np.where(weights > 1e-2 / _PILOT, np.sqrt(weights), 0))
        self._only, self.schedule = self._gaussians(self._search.top.point[:, None]), _BENT_FINAL

    def _pilot(self, count: int, rng: np.random.Generator) -> tuple[Points, Floats]:
        """Refits the outer points' law. Returns the draws, with their largest weights cut down."""
        points, logs = map(np.hstack, zip(*self.draw(count, rng)))
        self.efficiency = efficiency(logs)
        if not self.efficiency > 0:
            raise IntractableModelError("no draw had any weight")
        weights = special.softmax(np.minimum(logs, np.sort(logs[logs > -np.inf])[-3:][0]))
        if len(self.terms.outer):
            self._copula = self._copula.refitted(points[self.outer_places], weights)
        return points, weights

    def _inner(self, points: Points) -> Points:
        return np.delete(self.terms.levels.from_steps(points), self.outer_places, 0)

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
        for some in self._search.in_batches(points):
            found.append(vars(self._search.given(some).variational(self._middle, 12, rng)).values())
        fits = [np.concatenate(each, axis=-1) for each in zip(*found)]
        is_sound = np.all([np.isfinite(x).all(axis=tuple(range(x.ndim - 1))) for x in fits], axis=0)
        self._lines = [
            x[..., is_sound] @ np.linalg.pinv(self._design(points[:, is_sound])) for x in fits
        ]

    def _refit_parabolas(self, points: Points, weights: Floats) -> None:
        """To the rows' slopes and curvatures at weighted draws.

        Where the mass lies along a curved ridge, the variational fit sits off its middle, and is
        too flat for the places that annealing reaches.
        """
        points, roots = points[:, weights > 0], np.sqrt(weights[weights > 0])
        outer, x = points[self.outer_places], self._inner(points)
        shares = roots[:, None] * np.linalg.pinv(self._design(outer) * roots)
        self._lines = [np.zeros(each.shape) for each in self._lines]
        for some in zip(*map(self._search.in_batches, (outer, x, shares.T))):
            for line, own in zip(
                self._lines, vars(self._search.given(some[0]).parabolas(some[1])).values()
            ):
                line += own @ some[2].T

    def _gaussians(self, points: Points) -> tuple[Conditional, Gaussian]:
        given, design = self._search.given(points), self._design(points)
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
            if self.terms.n_own and schedule.n_steps < 6 and self.terms.push_cost < _CHEAP:
                continue
            runs = range(-(-_TRIAL_DRAWS // self._width))
            logs = np.hstack(
                [
                    Annealing(given, fit, self._force, self._width, rng).run(schedule)[1]
                    for _ in runs
                ]
            )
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
        x, logs = Annealing(given, fit, self._force, self._width, rng).run(self.schedule)
        whole = np.empty((len(self.coordinates.slots), self._width))
        (
            whole[self.outer_places],
            whole[np.searchsorted(self.coordinates.slots, self.terms.inner)],
        ) = points, x
        return self.terms.levels.to_steps(whole), defined(logs - self._copula.log_pdf(points))

    def draw(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Points, LogValues]]:
        """Batches of at least so many draws of all the coordinates, with their log weights."""
        with single_threaded_blas():
            yield from in_threads(self._batch, rng.spawn(-(-count // self._width)), self._n_jobs)

    @np.errstate(all="ignore")
    def require_no_strays(self, hints: Points, own: Points) -> None:
        """Raise if another sampler's draws lead to a peak that one's ``own`` draws do not reach."""
        heights = []
        for points in (hints, own):
            outer, x = points[self.outer_places], self._inner(points)
            heights.append(
                self._search.given(outer).laplace(x, 0.01)[1] - self._copula.log_pdf(outer)
            )
        if heights[0].max() > heights[1].max() + _STRAY:
            raise IntractableModelError(
                "The draws stand where the density is high, and it found none."
            )
        if not self.terms.is_concave:
            self._search.require_one_peak(self._inner(hints))

    def _verify(self, rng: np.random.Generator) -> None:
        """Raise unless the terms add up to the model's density at a few draws, and that to PyMC's."""
        coordinates, (points, logs) = self.coordinates, self._batch(rng)
        points = points[:, np.argsort(-logs)[:2]]
        verify_terms(coordinates.density, states := coordinates.to_natural(points))
        theirs = coordinates.density.program.total(states)
        theirs += self.terms.levels.log_jacobian.total(points)
        ours = self._search.given(points[self.outer_places]).log_density(self._inner(points))
        if not np.allclose(ours, defined(theirs), 1e-7, 1e-4):
            raise mismatch("the density of the variables with a Gaussian prior")


def _require_few(n_outer: int) -> None:
    if n_outer > MAX_OUTER:
        raise IntractableModelError(
            f"{n_outer:,} dimensions have no Gaussian prior, and {MAX_OUTER} may"
        )
