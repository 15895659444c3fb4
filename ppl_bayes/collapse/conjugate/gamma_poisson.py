"""Gamma priors on the rates of Poisson counts or of waiting times.

    rate ~ Gamma(a, b),  k events in an exposure t   gives   rate | data ~ Gamma(a + k, b + t)

A row (rate, events, exposure) contributes ``rate ** events * exp(-rate * exposure)``; a prior's
row holds (a, b), where a counts as one event more.

Gelman et al. (2013), "Bayesian Data Analysis", third edition, section 2.6.
"""

from typing import Any

import numpy as np
from scipy import stats

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.conjugate.family import Conjugate, Family, Update, weighted_sum
from ppl_bayes.collapse.conjugate.rows import Distribution, GroupRows, NotConjugateError, RowParts
from ppl_bayes.graph.expressions.operations import Op


def _rows_of(each: Distribution) -> RowParts:
    match each.name, each.parameters:
        case "Poisson", [rate]:
            return "rate", [(rate, each.value, each.ones)]
        case (("Gamma" | "Exponential"), [*shape, scale]):
            events = shape[0] if shape else each.ones
            rate = each.tape.apply(Op.DIV, each.tape.one, scale)
            if each.is_prior:
                return "rate", [(each.value, events, rate)]
            return "rate", [(rate, events, each.value)]
    raise NotConjugateError


def _recognise(group: GroupRows) -> Update:
    table = group.table()
    rate, events, exposure = table.columns
    return lambda states: Rates(
        *rate.linear(states),
        events.values(states) * table.repeats,
        exposure.values(states) * table.repeats,
        table.is_prior,
    )


class Rates(Conjugate):
    """Independent Gamma sites. Each row's rate is ``offset + slopes @ sites``."""

    def __init__(
        self, offset: Floats, slopes: Floats, events: Floats, exposure: Floats, is_prior: Mask
    ) -> None:
        used = slopes != 0
        if (used.sum(axis=-1) > 1).any() or (used.any(axis=-1) & (offset != 0)).any():
            raise NotConjugateError

        def totals(rows: Mask) -> tuple[Floats, Floats]:
            return (
                np.einsum("sr,srj->sj", events * rows, used),
                np.einsum("sr,srj->sj", exposure * rows, slopes),
            )

        self._events, self._exposure = totals(~is_prior)
        # A state with other values is impossible, which the model's own density will say.
        self._shape, self._rate = (np.where(x > 0, x, 1.0) for x in totals(np.array(True)))

    def _log_pdfs(self, points: Floats) -> Floats:
        return stats.gamma.logpdf(points, self._shape, scale=1 / self._rate)

    def inner_points(self) -> tuple[Floats, Floats]:
        tilt = np.cos(np.arange(self._shape.shape[1]))
        return self.mean(), (self._shape + 2 + tilt) / self._rate

    def log_pdf(self, points: Floats) -> LogValues:
        return self._log_pdfs(points).sum(axis=1)

    def mean(self) -> Floats:
        return self._shape / self._rate

    def variance(self, sites: Indices, slopes: Floats) -> Floats:
        return weighted_sum(slopes**2, (self._shape / self._rate**2)[:, sites])

    def site_law(self, site: int) -> Any:
        return stats.gamma(self._shape[:, [site]], scale=1 / self._rate[:, [site]])

    def are_independent(self, sites: Indices) -> bool:
        return True

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return np.maximum(rng.gamma(self._shape[states]) / self._rate[states], 1e-300)

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        points = np.maximum(self._shape - 1, 0) / self._rate
        log_pdf = self._log_pdfs(points)[:, chosen].sum(axis=1)
        points[log_pdf == np.inf] = np.nan
        return points, log_pdf

    def likeliest(self) -> tuple[Floats, Mask]:
        exposed = self._exposure > 0
        return self._events / np.where(exposed, self._exposure, 1), exposed.all(axis=1)


FAMILY = Family("Gamma", frozenset({"Gamma", "Exponential"}), _rows_of, _recognise)
