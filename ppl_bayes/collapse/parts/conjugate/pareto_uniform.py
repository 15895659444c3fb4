"""A Pareto prior on the upper end of uniform observations.

    bound ~ Pareto(a, m),  y_i ~ Uniform(0, c_i * bound)
    bound | y ~ Pareto(a + n, max(m, y_1 / c_1, ..., y_n / c_n))

A row (end, power, least) contributes ``end ** -power`` where ``end >= least``, and nothing below.

DeGroot (1970), "Optimal Statistical Decisions", section 9.7.
"""

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask
from ppl_bayes.collapse.parts.conjugate.family import Family, Independent, Tally
from ppl_bayes.collapse.parts.conjugate.rows import Owner, RowParts
from ppl_bayes.integrate.scalar_laws import Standard, rescaled


def _rows_of(each: Owner) -> RowParts | None:
    match each.name, each.parameters:
        case "Pareto", [shape, least] if each.is_prior:
            return "bound", [(each.value, shape, least)]
        case "Uniform", [low, high] if each.is_observed and each.tape.is_const(low, 0).all():
            return "bound", [(high, each.ones, each.value)]
    return None


class UpperBounds(Independent):
    def __init__(self, rows: Tally) -> None:
        rows.require((rows.offsets == 0) & (rows.slopes > 0))
        powers, least = rows.numbers
        self._rows, self._least = rows, rows.greatest(least / rows.slopes)
        self.laws = rescaled(Standard("pareto", (rows.total(powers),)), self._least)

    def peaks(self) -> Floats:
        return self._least

    def likeliest(self) -> tuple[Floats, Mask]:
        # One step up, or rounding in ``c * (y / c)`` could leave the largest value outside.
        return np.nextafter(self._least, np.inf), self._rows.total(~self._rows.is_prior) > 0


FAMILY = Family("Pareto-Uniform", frozenset({"Pareto"}), _rows_of, UpperBounds)
