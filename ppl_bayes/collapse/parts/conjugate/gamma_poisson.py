"""Gamma priors on the rates of Poisson counts or of waiting times, and on Normal precisions.

    rate ~ Gamma(a, b),  k events in an exposure t   gives   rate | data ~ Gamma(a + k, b + t)

A row (rate, events, exposure) contributes ``rate ** events * exp(-rate * exposure)``; a prior's
row holds (a, b), where a counts as one event more. A residual r is half an event in an exposure r^2 / 2.

Gelman et al. (2013), "Bayesian Data Analysis", third edition, section 2.6.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.collapse.parts.conjugate.family import Family, Independent, Tally
from ppl_bayes.collapse.parts.conjugate.rows import Owner, RowParts
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.integrate.scalar_laws import gammas


def _precision(tape: Tape, sd: NodeIds) -> NodeIds | None:
    """If the SD is a power of one. Given ``tau``, PyMC writes it as sign(tau) * |tau|^-0.5."""
    is_signed = (tape.op[sd] == Op.MUL) & (tape.op[tape.a[sd]] == Op.SIGN)
    root = np.where(is_signed, tape.b[sd], sd)
    precision = np.where(is_signed, tape.a[tape.a[sd]], tape.a[root])
    fits = (tape.op[root] == Op.POW) & tape.is_const(tape.b[root], -0.5)
    fits &= ~is_signed | ((tape.op[tape.a[root]] == Op.ABS) & (tape.a[tape.a[root]] == precision))
    return precision if fits.all() else None


def _rows_of(each: Owner) -> RowParts | None:
    match each.name, each.parameters:
        case "Poisson", [rate]:
            return "rate", [(rate, each.value, each.ones)]
        case (("Gamma" | "Exponential"), [*shape, scale]):
            events = shape[0] if shape else each.ones
            rate = each.tape.apply(Op.DIV, each.tape.one, scale)
            if each.is_prior:
                return "rate", [(each.value, events, rate)]
            return "rate", [(rate, events, each.value)]
        case "Normal", [mean, sd]:
            tape, half = each.tape, each.tape.const(0.5)
            if (precision := _precision(tape, sd)) is not None:
                square = tape.apply(Op.SQR, tape.apply(Op.SUB, each.value, mean))
                return "rate", [(precision, half, tape.apply(Op.MUL, square, half))]
    return None


class Rates(Independent):
    def __init__(self, rows: Tally) -> None:
        rows.require(rows.offsets == 0)
        self._rows, self._numbers = rows, (rows.numbers[0], rows.numbers[1] * rows.slopes)
        # A lane with other values is impossible, which the model's own density will say.
        self._shape, self._rate = (np.where(x > 0, x, 1) for x in map(rows.total, self._numbers))
        self.laws = gammas(self._shape, self._rate)

    def peaks(self) -> Floats:
        return np.maximum(self._shape - 1, 0) / self._rate

    def likeliest(self) -> tuple[Floats, Mask]:
        events, exposure = (self._rows.total(x * ~self._rows.is_prior) for x in self._numbers)
        return events / np.where(exposure > 0, exposure, 1), exposure > 0

    # The defaults of these three invert the CDF, or lose a density that is far from one.
    def inner_points(self) -> Iterator[Floats]:
        yield (self._shape + 1) / self._rate
        yield (self._shape + 3 + np.cos(np.arange(len(self._shape)))[:, None]) / self._rate

    def log_pdfs(self, points: Floats) -> LogValues:
        shape, scaled = self._shape, self._rate * points
        return (
            special.xlogy(shape - 1, scaled) - scaled + np.log(self._rate) - special.gammaln(shape)
        )

    def sample(self, lanes: Indices, rng: np.random.Generator) -> Floats:
        return np.maximum(rng.gamma(self._shape[:, lanes]) / self._rate[:, lanes], 1e-300)


FAMILY = Family("Gamma", frozenset({"Gamma", "Exponential"}), _rows_of, Rates)
