"""Fits a proposal q to a density f, so that the weights f / q are nearly even and no peak is left out.

1. Put a Student's t on every peak, also on those under each state of the switches.
2. Draw, weigh, and refit by EM. Where the weights are largest, split off a new component.
3. Audit by tempering from the prior. A particle with a huge weight stands where q has no mass, and
   starts a new search.

Hoogerheide, Opschoor and van Dijk (2012), "A class of adaptive importance sampling weighted EM
algorithms for efficient and robust posterior and predictive simulation".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import LogValues, Points, Probabilities
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.integrate.landscape import Landscape, defined
from ppl_bayes.integrate.peaks.newton import Peak, are_one
from ppl_bayes.integrate.peaks.search import HEAVY, MAX_PEAKS, PeakSearch, TooPeriodicError
from ppl_bayes.integrate.peaks.switches import SwitchSearch
from ppl_bayes.integrate.peaks.tempering import AUDIT_MARGIN, temper
from ppl_bayes.integrate.student_mixture import StudentMixture, fitted, joined
from ppl_bayes.integrate.weights import efficiency

NOTHING_POSSIBLE = "no state of positive probability was found, so the data may be impossible"
_DEPTH = 14.0  # nats below the best peak: Laplace's estimate of a curved ridge may be far too low
_PRIOR_SHARE = 0.02  # of the draws, that go wherever the prior does
_EVEN_SHARE = 0.06  # of the draws, that the components share evenly, so that none starves
_SWITCH_WORK, _MOST_STATES = 3e9, 256  # nodes; states of the switches to search
_ROUND_WORK, _LEAST_ROUND, _MOST_ROUND = 1e9, 512, 16384  # nodes; draws
_MAX_ROUNDS, _POOLED_ROUNDS, _EM_STEPS = 16, 3, 3
_GOOD, _USABLE = 0.78, 0.1  # efficiencies. A Gaussian target reaches about 0.85
_MAX_COMPONENTS = 24  # beyond those of the peaks
_STRAY_WEIGHT = 300.0  # times the usual one. By Markov's inequality, under 1/300 of f has it
_FEW_STRAYS = 0.03  # of the particles, which come in clusters
_AUDITS = 3
_MAX_STARTS = 16
_EDGE, _EDGE_MASS = 3.0, 1e-3  # this near the end of the searched region, so much mass is too much


class NoProposalError(Exception):
    """Its message is the cause, as a clause."""


@contextmanager
def _fitting() -> Iterator[None]:
    try:
        with single_threaded_blas(), np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError:
        raise NoProposalError(
            "the density is level in some direction, and may be improper"
        ) from None
    except TooPeriodicError:
        raise NoProposalError("the density repeats too often within the prior") from None


class Proposal:
    """``wanted`` is the effective size that will be drawn, which says how much fitting is worth.

    Attributes
    ----------
    mixture : to draw from
    efficiency, log_mass : estimated from the last round of fitting
    doubt : why some mass may have been missed, if there is a reason to think so
    """

    def __init__(
        self, landscape: Landscape, rng: np.random.Generator, wanted: float, hints: Points
    ) -> None:
        self.landscape, self._rng, self._wanted = landscape, rng, wanted
        self.doubt: str | None = None
        with _fitting():
            self.search = search = PeakSearch(landscape)
            self.region = search.region
            if not search.peaks:
                search.search_from(hints[:, :_MAX_STARTS])
            if not search.peaks:
                raise NoProposalError(NOTHING_POSSIBLE)
            self._covered = self._first_peaks()
            self._fitted = _around(self._covered)
            self._adapt()
            self._audit(hints)

    @property
    def peaks(self) -> list[Peak]:
        return self.search.weighty(_DEPTH)

    @np.errstate(all="ignore")
    def log_weights(self, points: Points) -> LogValues:
        return defined(
            self.region.log_density(self.landscape, points) - self.mixture.log_pdf(points)
        )

    def reaches_the_edge(self, points: Points, weights: Probabilities) -> bool:
        """Whether the density still has mass where the region ends."""
        room = np.minimum(points.T - self.region.low, self.region.high - points.T).min(axis=1)
        return bool(weights[room < _EDGE].sum() > _EDGE_MASS)

    def learn(self, points: Points, log_weights: LogValues) -> None:
        """Fit again, after a larger sample has shown where the weights are too high."""
        with _fitting():
            self._cover(points[:, np.argsort(-log_weights)[:_MAX_STARTS]])

    def _first_peaks(self) -> list[Peak]:
        search, sizes = self.search, self.landscape.switch_sizes
        if not sizes:
            return self.peaks[:MAX_PEAKS]
        starts = np.column_stack([search.peaks[0].point, self.region.centre])
        most = int(np.clip(_SWITCH_WORK / search.cost_of_start / 2, 4, _MOST_STATES))
        switches = SwitchSearch(self.landscape.log_given, sizes, self.region, starts, most)
        # With more switches than dimensions they label rows, and cannot each have a parameter.
        if not switches.is_complete and len(self.region.centre) >= max(4, len(sizes)):
            self.doubt = (
                "too many states of the discrete variables may each have a peak of their own"
            )
        hidden = [peak for _, peak in switches.weighty(_DEPTH)][:MAX_PEAKS]
        search.search_from(np.reshape([x.point for x in hidden[:_MAX_STARTS]], (-1, len(starts))).T)
        peaks = self.peaks[:MAX_PEAKS]
        for peak in hidden:
            if peak.log_mass > peaks[0].log_mass - _DEPTH and not any(
                _are_alike(peak, x) for x in peaks
            ):
                peaks.append(peak)
        return peaks

    def _adapt(self) -> None:
        """Rounds of drawing and fitting; the best proposal of them is kept."""
        size, n_fitted = self._fitted.size, len(self._fitted.weights)
        count = min(256 * max(size, 4) * n_fitted**0.5, _ROUND_WORK / self.landscape.cost)
        count = int(np.clip(count, _LEAST_ROUND, _MOST_ROUND))
        pool: list[tuple[Points, LogValues]] = []
        rounds: list[tuple[float, float, StudentMixture]] = []
        for number in range(1, _MAX_ROUNDS + 1):
            self._use(self._fitted)
            points = self.mixture.draw(count, self._rng)
            logs = self.log_weights(points)
            pool = [*pool, (points, logs)][-_POOLED_ROUNDS:]
            rounds.append((efficiency(logs), special.logsumexp(logs) - np.log(count), self._fitted))
            latest, before = rounds[-1][0], max((x[0] for x in rounds[:-3]), default=0)
            has_stalled = max(x[0] for x in rounds[-3:]) < 1.05 * before
            is_cheap_to_use = self._wanted / max(latest, 1e-9) < 5 * number * count
            if latest > _GOOD or (latest > _USABLE and (has_stalled or is_cheap_to_use)):
                break
            self._refit(*_pooled(pool, size), may_split=number > 1)
        # A round that missed some mass looks the more efficient for it.
        floor = np.median([x[1] for x in rounds[-3:]]) - 0.2
        self.efficiency, self.log_mass, best = max(
            (x for x in rounds[-3:] if x[1] >= floor), key=lambda x: x[0]
        )
        self._use(best)

    def _use(self, own: StudentMixture) -> None:
        even = replace(
            own, weights=(1 - _EVEN_SHARE) * own.weights + _EVEN_SHARE / len(own.weights)
        )
        wide = StudentMixture(
            np.ones(1), self.region.centre[None], np.diag(self.region.scale)[None]
        )
        self._fitted, self.mixture = own, joined([(1 - _PRIOR_SHARE, even), (_PRIOR_SHARE, wide)])

    def _refit(self, points: Points, weights: Probabilities, *, may_split: bool) -> None:
        if not len(weights):
            return
        mixture = self._fitted
        if may_split and len(mixture.weights) < len(self._covered) + _MAX_COMPONENTS:
            mixture = _with_children(mixture, points, weights)
        for _ in range(_EM_STEPS):
            mixture = mixture.refitted(points, weights)
        self._fitted = mixture

    def _audit(self, hints: Points) -> None:
        for attempt in range(_AUDITS):
            particles = temper(self.landscape, self.region, int(self._rng.integers(2**31)))
            points = np.hstack([particles.points, hints])
            excess = self.log_weights(points) - self.log_mass + np.log(max(self.efficiency, 0.01))
            is_stray = excess > np.log(_STRAY_WEIGHT)
            is_heavier = particles.log_mass > self.log_mass + AUDIT_MARGIN
            if not is_heavier and is_stray.mean() <= _FEW_STRAYS * (attempt == _AUDITS - 1):
                break
            if attempt == _AUDITS - 1:
                self.doubt = "tempering finds mass that the search for peaks does not"
                break
            strays = np.unique(points[:, is_stray] if is_stray.any() else particles.points, axis=1)
            self._cover(self._rng.permutation(strays, axis=1))
        if not self.search.is_settled:
            self.doubt = "there are too many peaks to find"
        if len(self.search.weighty(HEAVY)) > MAX_PEAKS:
            self.doubt = f"the density has over {MAX_PEAKS} peaks"

    def _cover(self, strays: Points) -> None:
        """Add the peaks above these points, and components on the points themselves."""
        self.search.search_from(strays[:, :_MAX_STARTS])
        new = [x for x in self.peaks if not any(x is y for y in self._covered)][:MAX_PEAKS]
        own = self._fitted
        nearest = own.responsibilities(strays).argmax(axis=0)
        fits = [
            (
                strays[:, nearest == k].mean(axis=1),
                fitted(own.centres[k], own.roots[k], strays, 1.0 * (nearest == k))[1],
            )
            for k in np.unique(nearest)
        ]
        on_strays = StudentMixture(np.full(len(fits), 1 / len(fits)), *map(np.array, zip(*fits)))
        self._covered += new
        self._fitted = joined(
            [(1.0, own), (0.2, on_strays), *([(1.0, _around(new))] if new else [])]
        )
        self._adapt()


def _around(peaks: list[Peak]) -> StudentMixture:
    weights = special.softmax([peak.log_mass for peak in peaks])
    return StudentMixture(
        weights, np.array([x.point for x in peaks]), np.array([x.frame for x in peaks])
    )


def _are_alike(peak: Peak, other: Peak) -> bool:
    """In place and in width: a spike may stand on the very top of a broad peak."""
    stretches = np.linalg.svd(np.linalg.solve(peak.frame, other.frame), compute_uv=False)
    return are_one(peak, other) and bool(np.abs(np.log(stretches)).max() < 0.5)


def _pooled(rounds: list[tuple[Points, LogValues]], size: int) -> tuple[Points, Probabilities]:
    """The points of some rounds, each round counted by its effective size.

    The largest weights are clipped, the more of them the fewer are effective, so that a poor
    proposal moves towards the mass and does not shrink onto one point.
    """
    found = [(np.zeros((size, 0)), np.zeros(0))]
    for points, logs in rounds:
        if (effective := efficiency(logs) * len(logs)) > 0:
            possible = np.sort(logs[logs > -np.inf])
            ceiling = possible[
                -min(3 if effective > 10 * size + 50 else 3 * size + 10, len(possible))
            ]
            weights = special.softmax(np.minimum(logs, ceiling))
            found.append((points[:, weights > 1e-12], effective * weights[weights > 1e-12]))
    weights = np.concatenate([x[1] for x in found])
    return np.hstack([x[0] for x in found]), weights / weights.sum()


def _with_children(
    mixture: StudentMixture, points: Points, weights: Probabilities
) -> StudentMixture:
    """A new component on the heaviest points of each one that adds much to the weights' variance."""
    shares = mixture.responsibilities(points)
    blame, fits = shares @ weights**2, []
    for k in np.argsort(-blame)[: min((blame > 0.3 * blame.max()).sum(), 6)]:
        own = shares[k] * weights
        if own.sum() ** 2 / (own**2).sum() > 5 * mixture.size:  # enough to fit two
            heaviest = np.argsort(-own)[: max(4 * mixture.size, int((shares[k] > 0.5).sum()) // 25)]
            fits.append(
                fitted(mixture.centres[k], mixture.roots[k], points[:, heaviest], own[heaviest])
            )
    if not fits:
        return mixture
    children = StudentMixture(np.full(len(fits), 1 / len(fits)), *map(np.array, zip(*fits)))
    return joined([(0.8, mixture), (0.2, children)])
