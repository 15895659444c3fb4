"""A new observation's quantiles and mean, from its own CDF averaged over a belief.

    F(x) = E[P(y <= x | state) | data]
    E[y] = m + integral above m of (1 - F) - integral below m of F,   for any m

F is solved by the secant method within a bracket, and the integrals are by the tanh-sinh rule of
Takahasi and Mori (1974). A few states say where to start; no answer is sampled.
Points are ``(points, instances)``.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask, Probabilities
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.streams import stream
from ppl_bayes.decisions.beliefs import Belief
from ppl_bayes.decisions.targets import Target
from ppl_bayes.posterior.laws.quantiles import between, by_bisection

_PILOT_STATES = 64
_MAX_STEPS = 150  # enough to halve the doubles every other time
_TOLERANCE = 1e-9  # of a probability, beside the belief's own error
_FAR = 1e-12  # the share beyond where a tail is followed at first
_MEAN_ERROR, _TOLERATED_ERROR = 1e-7, 1e-4  # in mean absolute deviations
_STRETCH, _MAX_STRETCHES = 8, 40  # by which a tail is then followed further; and how often


class PredictiveLaw:
    """Of a target that has a CDF. It raises ``IntractableModelError`` if a belief cannot average that."""

    def __init__(self, target: Target, beliefs: Sequence[Belief]) -> None:
        self._target, self._beliefs = target, beliefs

    def _tails(self, x: Floats, is_upper: Mask) -> Probabilities:
        """P(y <= x), or else P(y > x), which keeps its precision where it is small."""
        branch = self._target.branch()
        nodes = branch.tails(x, is_upper)
        found = np.mean([each.on(branch).exact_mean(branch, nodes) for each in self._beliefs], 0)
        return np.nan_to_num(found)  # a chance that is owed to the far tails of a posterior alone

    @cached_property
    def _pilot(self) -> Floats:
        rng, each = stream("predictive pilot"), -(-_PILOT_STATES // len(self._beliefs))
        return np.hstack([belief.states(each, rng) for belief in self._beliefs])

    def rough_quantiles(self, levels: Probabilities) -> Floats:
        """By the pilot states alone."""
        cdf, ends = (
            self._target.cdf_in(self._pilot),
            np.full((len(levels), self._target.size), np.inf),
        )
        return by_bisection(lambda x: cdf(x[..., None]).mean(-1), levels[:, None], -ends, ends)

    @np.errstate(all="ignore")
    def quantiles(self, levels: Probabilities) -> Floats:
        """The least x with F(x) >= level."""
        is_whole, level = self._target.is_count, levels[:, None]
        margin = np.minimum(levels, 1 - levels) / 2
        x, left, right = np.split(
            self.rough_quantiles(np.r_[levels, levels - margin, levels + margin]), 3
        )
        slope = 2 * margin[:, None] / (right - left + is_whole)
        tolerance = _TOLERANCE + max(each.error for each in self._beliefs) / 10

        def miss_at(x: Floats) -> Floats:
            return self._tails(x, np.array(False)) - level

        def before(x: Floats) -> Floats:
            return x - 1 if is_whole else np.nextafter(x, -np.inf)

        # The pilot finds a point mass exactly, and the level may lie within its jump.
        miss, low, high = miss_at(x), np.full(x.shape, -np.inf), np.full(x.shape, np.inf)
        low = np.where(miss_at(before(x)) < 0, before(x), low)
        is_slow = np.zeros(x.shape, bool)
        for _ in range(_MAX_STEPS):
            low, high = np.where(miss < 0, x, low), np.where(miss < 0, high, x)
            is_tight = low >= before(high)
            is_done = is_tight | ((np.abs(miss) < tolerance) & (not is_whole))
            if is_done.all():
                return np.where(is_tight, high, x)
            step = x - miss / slope
            step = (
                np.where(miss < 0, np.ceil(step), np.minimum(np.floor(step), x - 1))
                if is_whole
                else step
            )
            middle = np.floor((low + high) / 2) if is_whole else between(low, high)
            outward = x - np.sign(miss + 1e-300) * (1 + np.abs(x))
            is_useful = (low < step) & (step < high) & ~(is_slow & np.isfinite(high - low))
            step = np.where(is_useful, step, np.where(np.isfinite(high - low), middle, outward))
            step = np.where(is_done, x, step)
            last, miss = miss, miss_at(step)
            secant, is_slow = (miss - last) / (step - x), np.abs(miss) > np.abs(last) / 2
            x, slope = step, np.where(secant > 0, secant, slope / 4)
        raise IntractableModelError("The predictive quantile did not settle.")

    @np.errstate(all="ignore")
    def mean(self) -> Floats:
        """NaN where a tail falls too slowly to show that there is one."""
        *ends, middle = self.rough_quantiles(np.array([_FAR, 1 - _FAR, 0.5]))
        is_upper, reach = np.array([[False], [True]]), np.array(ends) - middle
        reach = np.where(np.abs(reach) < 1e299, reach, np.nan)
        areas = self._areas(middle + 0 * reach, middle + reach, is_upper, 0)
        # Other states may reach further than the pilot's, or have weight where those have none.
        reach = np.where(reach == 0, np.where(is_upper, 1e-6, -1e-6) * (1 + np.abs(middle)), reach)
        for _ in range(_MAX_STRETCHES):
            tails, size = self._tails(middle + reach, is_upper), np.abs(areas).sum(axis=0)
            rest = np.abs(reach) * tails
            if not (goes_on := (rest > _MEAN_ERROR * size) & (tails > _FAR / 10)).any():
                break
            further = np.where(goes_on, _STRETCH * reach, reach)
            areas += self._areas(middle + reach, middle + further, is_upper, size)
            reach = further
        return np.where(
            (rest <= _TOLERATED_ERROR * size).all(axis=0), middle + areas.sum(0), np.nan
        )

    def _areas(self, start: Floats, end: Floats, is_upper: Mask, size: Floats | float) -> Floats:
        """The integrals of both tails, each from its start to its end: ``(2, instances)``."""

        def total(t: Floats) -> Floats:
            u = np.pi / 2 * np.sinh(t)[:, None, None]
            x = start + (end - start) / (1 + np.exp(-2 * u))
            sides = np.broadcast_to(is_upper, x.shape).reshape(-1, x.shape[-1])
            tails = self._tails(x.reshape(sides.shape), sides).reshape(x.shape)
            return (
                (tails * np.cosh(t)[:, None, None] / np.cosh(u) ** 2).sum(0)
                * (end - start)
                * np.pi
                / 4
            )

        step = 1 / 4
        areas = step * total(np.arange(-3.5, 3.6, step))
        for _ in range(4):
            last, step = areas, step / 2
            areas = last / 2 + step * total(np.arange(step - 3.5, 3.5, 2 * step))
            gap = np.fmax.reduce(
                np.abs(areas - last) / (size + np.abs(areas).sum(0)), None, initial=0
            )
            if gap < _TOLERATED_ERROR / 10:
                break
        if gap > _TOLERATED_ERROR:
            raise IntractableModelError("The predictive CDF is too irregular to integrate.")
        return areas
