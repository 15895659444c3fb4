"""Two laws that SciPy lacks: a Beta on part of its range, and a multiple of a Gamma's logarithm.

    log_gamma   density exp(a y - exp(y)) / Gamma(a) at y = sign * x, where sign is 1 or -1
    cut_beta    P(X <= x) = I(x; a, b) / I(top; a, b) for 0 <= x <= top

I is the regularised incomplete beta function. Arguments broadcast, as in SciPy.
"""

from typing import Any

import numpy as np
from scipy import special, stats

from ppl_bayes.base.arrays import Floats


class _LogGamma(stats.rv_continuous):
    """Of ``sign * log(g)``, where ``g`` is Gamma(a)."""

    def _argcheck(self, a: Floats, sign: Floats) -> Floats:
        return a > 0

    def _logpdf(self, x: Floats, a: Floats, sign: Floats) -> Floats:
        return stats.loggamma.logpdf(sign * x, a)

    def _cdf(self, x: Floats, a: Floats, sign: Floats) -> Floats:
        return np.where(sign > 0, stats.loggamma.cdf(x, a), stats.loggamma.sf(-x, a))

    def _ppf(self, q: Floats, a: Floats, sign: Floats) -> Floats:
        return np.where(sign > 0, stats.loggamma.ppf(q, a), -stats.loggamma.isf(q, a))

    def _isf(self, q: Floats, a: Floats, sign: Floats) -> Floats:
        return -self._ppf(q, a, -sign)


class _CutBeta(stats.rv_continuous):
    """Beta(a, b), given that it is below ``top``."""

    def _get_support(self, a: Floats, b: Floats, top: Floats) -> tuple[Any, Any]:
        return 0 * top, top

    def _logpdf(self, x: Floats, a: Floats, b: Floats, top: Floats) -> Floats:
        return stats.beta.logpdf(x, a, b) - np.log(special.betainc(a, b, top))

    def _cdf(self, x: Floats, a: Floats, b: Floats, top: Floats) -> Floats:
        return special.betainc(a, b, x) / special.betainc(a, b, top)

    def _ppf(self, q: Floats, a: Floats, b: Floats, top: Floats) -> Floats:
        return np.minimum(special.betaincinv(a, b, q * special.betainc(a, b, top)), top)


log_gamma, cut_beta = _LogGamma(name="log_gamma"), _CutBeta(name="cut_beta")
