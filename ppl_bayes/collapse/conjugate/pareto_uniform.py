"""A Pareto prior on the upper end of uniform observations.

    bound ~ Pareto(a, m),  y_i ~ Uniform(0, c_i * bound)
    bound | y ~ Pareto(a + n, max(m, y_1 / c_1, ..., y_n / c_n))

A row (end, power, least) contributes ``end ** -power`` where ``end >= least``, and nothing below.

DeGroot (1970), "Optimal Statistical Decisions", section 9.7.
"""

from typing import Any

import numpy as np
from scipy import stats

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.collapse.conjugate.family import Conjugate, Family, Update, weighted_sum
from ppl_bayes.collapse.conjugate.rows import Distribution, GroupRows, NotConjugateError, RowParts


def _rows_of(each: Distribution) -> RowParts:
    match each.name, each.parameters:
        case "Pareto", [shape, least] if each.is_prior:
            return "bound", [(each.value, shape, least)]
        case "Uniform", [low, high] if each.is_observed and each.tape.is_const(low, 0).all():
            return "bound", [(high, each.ones, each.value)]
    raise NotConjugateError


def _recognise(rows: GroupRows) -> Update:
    table = rows.table()
    end, power, least = table.columns
    return lambda states: UpperBounds(
        *end.linear(states),
        power.values(states) * table.repeats,
        least.values(states),
        table.is_prior,
    )


class UpperBounds(Conjugate):
    """Independent Pareto sites. Each row's end is ``offset + slopes @ sites``."""

    def __init__(
        self, offset: Floats, slopes: Floats, powers: Floats, least: Floats, is_prior: Mask
    ) -> None:
        used = slopes != 0
        if (slopes < 0).any() or (used.sum(axis=-1) + (offset != 0) > 1).any():
            raise NotConjugateError
        floors = np.where(used, least[..., None] / np.where(used, slopes, 1), 0)
        self._shape, self._least = np.einsum("sr,srj->sj", powers, used), floors.max(axis=1)
        self._is_seen = used[:, ~is_prior].any(axis=1)

    def inner_points(self) -> tuple[Floats, Floats]:
        return self._least * 2 ** (1 / (self._shape + 1)), self._least * 5 ** (
            1 / (self._shape + 1)
        )

    def _log_pdfs(self, points: Floats) -> LogValues:
        return stats.pareto.logpdf(points, self._shape, scale=self._least)

    def log_pdf(self, points: Floats) -> LogValues:
        return self._log_pdfs(points).sum(axis=1)

    def mean(self) -> Floats:
        return self._least * self._shape / np.where(self._shape > 1, self._shape - 1, np.nan)

    def variance(self, sites: Indices, slopes: Floats) -> Floats:
        spread = self._shape * np.where(self._shape > 2, self._shape - 2, np.nan)
        return weighted_sum(slopes**2, (self.mean() ** 2 / spread)[:, sites])

    def site_law(self, site: int) -> Any:
        return stats.pareto(self._shape[:, [site]], scale=self._least[:, [site]])

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return self._least[states] * (1 + rng.pareto(self._shape[states]))

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        return self._least, np.log(self._shape / self._least)[:, chosen].sum(axis=1)

    def likeliest(self) -> tuple[Floats, Mask]:
        # One step up, or rounding in ``c * (y / c)`` could leave the largest value outside.
        return np.nextafter(self._least, np.inf), self._is_seen.all(axis=1)


FAMILY = Family("Pareto-Uniform", frozenset({"Pareto"}), _rows_of, _recognise)
