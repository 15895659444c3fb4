"""Quadrature of a smooth density that is dear to evaluate, and that much data have made nearly Gaussian.

In the frame of its peak,  log f(z) = -|z|^2 / 2 + r(z),  where the terms of degree k in r fall like
n^(1 - k/2) with n observations. So a polynomial through a few hundred values stands in for r, and the
lattices run on that. Its error is measured at each value in turn, with that value left out.

Naylor and Smith (1982), "Applications of a method for the efficient computation of posterior
distributions", for the Gauss-Hermite rules that average whatever else is dear.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.integrate.cubature import GOOD_ENOUGH
from ppl_bayes.integrate.landscape import Landscape, Region, defined
from ppl_bayes.integrate.nodes import Rule
from ppl_bayes.integrate.peaks.newton import Newton, Peak, are_one
from ppl_bayes.integrate.quadrature import Integral

EVALUATIONS = {1: 300, 2: 600, 3: 1000}
_SCAN, _ITERATIONS = 48, 30
_SPREAD, _REACH = 2.0, 7.0  # in the peak's widths: of the fitted values; of the polynomial
_DEPTH = 15.0  # nats below the top, where all that lies beyond that reach must stay
_DEGREES, _ORDERS = (4, 6, 8, 10), (3, 4, 5, 6, 8)


class Interpolant:
    """An ``Integrand`` that is cheap, and stands in for one that is dear."""

    switch_sizes: tuple[int, ...] = ()
    placements, gradient, row_fits = (), None, None
    is_smooth, is_log_concave, has_bounds, may_hide_windows = True, False, False, False

    def __init__(
        self, dear: Landscape, evaluate: Callable[[Points], LogValues], names: str
    ) -> None:
        self.warped, self._names, size = dear.warped, names, len(dear.warped)
        self.landmarks: list[Floats] = []
        self.peak = peak = self._only_peak(Region.of(dear), evaluate)
        scores = _SPREAD * special.ndtri(
            scipy.stats.qmc.Sobol(size, rng=0).random(1024).T + 2.0**-32
        )
        scores, logs = scores[:, np.linalg.norm(scores, axis=0) < _REACH], np.zeros(0)
        for degree in _DEGREES:
            powers = itertools.product(range(degree + 1), repeat=size)
            self._powers = np.array([x for x in powers if sum(x) <= degree])
            count = 2 * len(self._powers) + 16
            logs = np.append(logs, evaluate(self.at(scores[:, len(logs) : count])) - peak.value)
            self.noise = self._fit(scores[:, :count], logs) if np.isfinite(logs).all() else np.inf
            if not GOOD_ENOUGH / 5 < self.noise < 0.1:
                break
        if not self.noise < GOOD_ENOUGH:
            raise self._refusal()
        self.cost, self.prior_points = size * len(self._powers), self.at(scores[:, :64])

    def _refusal(self) -> IntractableModelError:
        return IntractableModelError(
            f"The density of {self._names} is too dear for quadrature, and too far from Gaussian "
            "to be interpolated. Use pb.reference_posterior, or pb.sample."
        )

    def _only_peak(self, region: Region, evaluate: Callable[[Points], LogValues]) -> Peak:
        """From the prior's centre, two of its draws, and the best point of a scan."""
        size, scan = len(region.centre), region.spread_out(_SCAN // 2)[:, -_SCAN:]
        heights = defined(evaluate(scan))
        starts = np.column_stack([region.centre, region.draws[:, :2], scan[:, heights.argmax()]])
        newton = Newton(
            lambda points, _: evaluate(points),
            starts,
            np.zeros(4, int),
            ends=(region.low, region.high),
            tolerance=0.3,
            difference=0.3,
        )
        if not (peaks := newton.run(_ITERATIONS)) or not (top := peaks[0]).smooth:
            raise self._refusal()
        ways = np.array([x for x in itertools.product((-1, 0, 1), repeat=size) if any(x)]).T
        rim = top.point[:, None] + top.frame @ (_REACH * ways / np.linalg.norm(ways, axis=0))
        distances = np.linalg.norm(np.linalg.solve(top.frame, scan - top.point[:, None]), axis=0)
        others = [x.log_mass - top.log_mass for x in peaks if not are_one(x, top)]
        far = np.append(heights[distances > _REACH], defined(evaluate(rim))) - top.value
        if max([*others, *far]) > -_DEPTH:
            raise self._refusal()
        return top

    def at(self, scores: Floats) -> Points:
        return self.peak.point[:, None] + self.peak.frame @ scores

    def _basis(self, scores: Floats) -> Floats:
        each = np.polynomial.hermite_e.hermevander(scores / _SPREAD, self._powers.max())
        return np.prod([own[:, powers] for own, powers in zip(each, self._powers.T)], axis=0)

    def _fit(self, scores: Floats, logs: LogValues) -> float:
        """Returns twice the posterior mean of the absolute error."""
        squares = (scores**2).sum(axis=0)
        weights = np.exp(-squares / 8)
        q, r = np.linalg.qr(self._basis(scores) * weights[:, None])
        wanted = weights * (logs + squares / 2)
        self._coefficients = np.linalg.solve(r, q.T @ wanted)
        errors = (wanted - q @ (q.T @ wanted)) / weights / (1 - (q**2).sum(axis=1))
        return 2 * float(special.softmax(logs + squares / (2 * _SPREAD**2)) @ np.abs(errors))

    def log_density(self, points: Points) -> LogValues:
        scores = np.linalg.solve(self.peak.frame, points - self.peak.point[:, None])
        lengths = np.linalg.norm(scores, axis=0)
        near = np.array_split(scores / np.maximum(lengths / _REACH, 1), 1 + len(lengths) // 2048, 1)
        rest = np.concatenate([self._basis(x) @ self._coefficients for x in near])
        return self.peak.value - lengths**2 / 2 + rest

    def log_given(self, points: Points, states: Indices) -> LogValues:
        return self.log_density(points)

    def cycles(self, low: Floats, high: Floats) -> Floats:
        return np.zeros(len(low))

    def ranged_terms(self, points: Points) -> tuple[Floats, Floats, Floats]:
        terms = self.log_density(points.reshape(len(points), -1)).reshape(1, *points.shape[1:])
        return terms, terms.min(axis=-1), terms.max(axis=-1)

    def ceilings(self, low: Points, high: Points) -> LogValues:
        return np.full(low.shape[1], np.inf)


class InterpolatedIntegral(Integral):
    """Functions of the outer variables alone are averaged on lattices, and all else by short rules."""

    sees_tails = False

    def __init__(self, interpolant: Interpolant, names: str) -> None:
        super().__init__(interpolant, names)
        self._interpolant, self.error = interpolant, self.error + interpolant.noise

    def _hermite(self, order: int) -> Rule:
        nodes, weights = special.roots_hermitenorm(order)
        grid = np.indices([order] * self.size).reshape(self.size, -1)
        points = self._interpolant.at(nodes[grid])
        logs = (np.log(weights) + nodes**2 / 2)[grid].sum(axis=0)
        return points, special.softmax(logs + self._interpolant.log_density(points))

    @cached_property
    def rule(self) -> Rule:
        return self._hermite(_ORDERS[2])

    def rules(self) -> Iterator[Rule]:
        return map(self._hermite, _ORDERS)
