"""The one site that scales every row of a Gaussian group, in terms of the precision that it sets.

With precision t ~ Gamma(a, rate b) and power p, the site is t^(1/p), which is generalised Gamma,
or else log(t) / p. The power is 1 for a precision, -1 for a variance and -2 for an SD.

    E[t^r] = Gamma(a + r) / (Gamma(a) b^r), if a + r > 0
    E[log t] = digamma(a) - log b,   Var[log t] = trigamma(a)

``shape`` (a) and ``rate`` (b) have one entry for each discrete state.

Stacy (1962), "A generalization of the gamma distribution", Ann. Math. Statist. 33.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from ppl_bayes.base.arrays import Floats
from ppl_bayes.integrate.scalar_laws import ScalarLaws, Standard, rescaled


@dataclass(frozen=True)
class Scale:
    """The precision is ``site ** power``, or ``exp(power * site)`` if the site is a logarithm.

    It is Gamma(shape, rate) in each state. As a prior that may be improper, as Jeffreys's is.
    """

    site: int
    power: float
    is_log: bool
    shape: Floats
    rate: Floats
    pull: float = 0.0  # the power of the precision that Potentials add, which ml() must count

    def value(self, precision: Floats) -> Floats:
        """The site's value at this precision."""
        return np.log(precision) / self.power if self.is_log else precision ** (1 / self.power)

    def precision(self, value: Floats) -> Floats:
        return np.exp(self.power * value) if self.is_log else value**self.power

    def laws(self) -> ScalarLaws:
        """The site's, as ``(1, states)``."""
        shape, unit = self.shape[None], self.value(1 / self.rate)[None]
        power = np.full_like(shape, self.power)
        if self.is_log:
            return rescaled(Standard("loggamma", (shape,)), 1 / power, unit)
        return rescaled(Standard("gengamma", (shape, power)), unit)

    def log_pdf(self, value: Floats) -> Floats:
        precision = self.precision(value)
        stretch = abs(self.power) * precision / (1 if self.is_log else value)
        return scipy.stats.gamma.logpdf(precision, self.shape, scale=1 / self.rate) + np.log(
            stretch
        )

    def moments(self) -> tuple[Floats, Floats]:
        """The site's mean and variance; NaN where they do not exist."""
        unit, shape = self.value(1 / self.rate), self.shape
        if self.is_log:
            return unit + special.psi(shape) / self.power, special.polygamma(
                1, shape
            ) / self.power**2
        first, second = (
            np.where(shape + k / self.power > 0, special.poch(shape, k / self.power), np.nan)
            for k in (1, 2)
        )
        return unit * first, unit**2 * (second - first**2)

    def likeliest_precision(self, n_weights: int) -> Floats:
        """At the joint mode of the site and that many weights; NaN if the density has no top."""
        found = (self.shape + n_weights / 2 - (0 if self.is_log else 1 / self.power)) / self.rate
        return np.where(found > 0, found, np.nan)
