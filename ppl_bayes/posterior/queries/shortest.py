"""The shortest interval with a given probability:  minimise Q(p + prob) - Q(p) over p.

The ends are worked out at levels that are evenly spaced in asinh(logit(p / (1 - prob))), and around the
best of those a spline of the CDF takes over.

Chen and Shao (1999), "Monte Carlo estimation of Bayesian credible and HPD intervals".
"""

from contextlib import suppress

import numpy as np
import scipy
from scipy import special

from ppl_bayes.base.arrays import Floats, Probabilities
from ppl_bayes.base.errors import FarTailError
from ppl_bayes.base.ties import ROUNDING
from ppl_bayes.posterior.laws.distribution import Distribution

_N_LEVELS, _N_PLACES, _N_INTERPOLATED = 17, 33, 10_001
_TAILS = (1.1e-5, 1e-4, 1e-3, 1e-2)  # the least level, as far out as the law can go
_COVERAGE_ERROR = 3e-4  # beyond that of a CDF, so the spline has crossed a point mass


def shortest_interval(law: Distribution, prob: float) -> Floats:
    """``(2, nodes)``: the lower ends, and the upper."""
    for tail in [x for x in _TAILS if x < (1 - prob) / 4] or [(1 - prob) / 4]:
        reach = np.arcsinh(-special.logit(tail / (1 - prob)))
        t = np.linspace(-reach, reach, _N_LEVELS)
        try:
            ends = _ends(law, (1 - prob) * special.expit(np.sinh(t)), prob)
        except FarTailError as error:
            failure = error
            continue
        best = _refined(law, ends, prob)
        with suppress(FarTailError):  # it may start or stop at a bound
            best = np.concatenate([best, _ends(law, np.array([0, 1 - prob]), prob)], axis=1)
        return _shortest(best)[:, 0]
    raise failure


def _ends(law: Distribution, lower_levels: Probabilities, prob: float) -> Floats:
    """``(2, levels, nodes)``."""
    found = law.quantiles(np.append(lower_levels, np.minimum(lower_levels + prob, 1)))
    return found.reshape(2, len(lower_levels), -1)


def _shortest(ends: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.take_along_axis(ends, (ends[1] - ends[0]).argmin(axis=0)[None, None], axis=1)


def _refined(law: Distribution, ends: Floats, prob: float) -> Floats:
    """Between the levels on either side of the best one."""
    rough = _shortest(ends)
    if not np.isfinite(ends).all():
        return rough
    best = (ends[1] - ends[0]).argmin(axis=0)
    sides = np.clip(best + np.array([[-1], [1]]), 0, ends.shape[1] - 1)
    around = np.take_along_axis(ends, sides[None], axis=1)
    x = np.linspace(around[:, 0], around[:, 1], _N_PLACES, axis=1)
    below = law.cdf(x.reshape(2 * _N_PLACES, -1)).reshape(x.shape)
    found = rough.copy()
    for node in np.flatnonzero((np.diff(x, axis=1) > 0).all(axis=(0, 1))):
        low, high = np.linspace(x[:, 0, node], x[:, -1, node], _N_INTERPOLATED, axis=1)
        at_low, at_high = (
            scipy.interpolate.CubicSpline(x[end, :, node], below[end, :, node])(places)
            for end, places in enumerate((low, high))
        )
        high = np.interp(at_low + prob, np.maximum.accumulate(at_high), high, right=np.inf)
        found[:, :, node] = _shortest(np.array([low, high])[..., None])[..., 0]
    found = np.where(np.isfinite(found).all(axis=0), found, rough)
    low, high = law.cdf(found[:, 0])
    return np.where(np.abs(high - low - prob) < _COVERAGE_ERROR, found, rough)


def shortest_run(values: Floats, chances: Probabilities, prob: float) -> Floats:
    """The same for one discrete law. Of runs that are equally short, the most probable."""
    values, chances = values[chances > 0], chances[chances > 0]
    cumulative = np.cumsum(chances) / chances.sum()
    before = np.append(0, cumulative[:-1])
    stop = np.searchsorted(cumulative, before + prob - ROUNDING)
    start, stop = np.flatnonzero(stop < len(values)), stop[stop < len(values)]
    best = np.lexsort((before[start] - cumulative[stop], values[stop] - values[start]))[0]
    return values[[start[best], stop[best]]]
