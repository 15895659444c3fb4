"""A probability that is uniform below some bound, such as label noise below one half.

The posterior is a Beta(a, b) cut at ``top``. With I the regularised incomplete beta function,

    E[p^(k + 1)] / E[p^k] = (a + k) / (a + b + k) * I(a + k + 1, b; top) / I(a + k, b; top)
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from ppl_bayes.base.arrays import Floats, LogValues, Mask, Probabilities
from ppl_bayes.collapse.parts.conjugate import beta_dirichlet
from ppl_bayes.collapse.parts.conjugate.family import Family, Independent, Tally
from ppl_bayes.collapse.parts.conjugate.rows import Owner, RowParts
from ppl_bayes.integrate.scalar_laws import ScalarLaws


def _rows_of(each: Owner) -> RowParts | None:
    """Those of a Beta, with ``top`` as a third node, which is zero in a likelihood."""
    tape = each.tape
    if each.name == "Uniform" and each.is_prior:
        low, top = each.parameters
        if not (tape.is_const(low, 0).all() and (tape.high[top] <= 1).all()):
            return None
        found = beta_dirichlet.trials(tape, each.value, each.ones, each.ones)
        return found[0], [(*row, top) for row in found[1]]
    read = beta_dirichlet.FAMILY.rows_of(each)
    return read and (read[0], [(*row, np.asarray(tape.zero)) for row in read[1]])


@dataclass(frozen=True)
class _CutBetas(ScalarLaws):
    a: Floats
    b: Floats
    top: Floats

    def kept(self, power: int = 0) -> Probabilities:
        return special.betainc(self.a + power, self.b, self.top)

    def moments(self) -> tuple[Floats, Floats]:
        a, b = self.a, self.b
        mean, ratio = ((a + k) / (a + b + k) * self.kept(k + 1) / self.kept(k) for k in (0, 1))
        return mean, mean * (ratio - mean)

    def cdf(self, x: Floats) -> Probabilities:
        return special.betainc(self.a, self.b, np.clip(x, 0, self.top)) / self.kept()

    def density(self, x: Floats) -> Floats:
        logs = scipy.stats.beta.logpdf(x, self.a, self.b) - np.log(self.kept())
        return np.where(x > self.top, 0, np.exp(logs))

    def at_scores(self, scores: Floats) -> Floats:
        levels = special.ndtr(scores) * self.kept()
        return np.minimum(special.betaincinv(self.a, self.b, levels), self.top)


class CutShares(Independent):
    def __init__(self, rows: Tally) -> None:
        counts, tops = rows.numbers
        self.laws = self._cut = _CutBetas(
            *beta_dirichlet.tallied(rows, counts), rows.greatest(tops)
        )
        rows.require(rows.of_site(~(self._cut.kept(2) < 1e-290).any(axis=1)))  # or it underflows

    def peaks(self) -> Floats:
        return self.likeliest()[0]

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        points, log_pdf = super().mode(chosen)
        return np.where(self.likeliest()[1], points, np.nan), log_pdf

    def likeliest(self) -> tuple[Floats, Mask]:
        trials = self._cut.a + self._cut.b - 2
        return np.minimum((self._cut.a - 1) / np.maximum(trials, 1), self._cut.top), trials > 0


FAMILY = Family("Beta or Dirichlet", frozenset({"Uniform"}), _rows_of, CutShares)
