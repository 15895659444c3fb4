"""Every family of one number that PyMC has, beside the same law in SciPy.

Each is a pair of functions of a positive ``t``: PyMC's class with its arguments, and the law.
"""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import integrate, special, stats


@dataclass
class Mixed:
    """A mixture of laws."""

    shares: tuple
    laws: tuple

    def cdf(self, x):
        return sum(share * law.cdf(x) for share, law in zip(self.shares, self.laws))

    def mean(self):
        return sum(share * law.mean() for share, law in zip(self.shares, self.laws))


@dataclass
class ByCdf:
    """A law between two ends, outside which its CDF is as good as 0 or 1."""

    formula: object
    low: float
    high: float

    def cdf(self, x):
        return np.where(
            x < self.low,
            0,
            np.where(x >= self.high, 1, self.formula(np.clip(x, self.low, self.high))),
        )

    def mean(self):
        return self.high - integrate.quad(self.formula, self.low, self.high, epsabs=1e-11)[0]


def cut(law, low, high):
    return ByCdf(lambda x: (law.cdf(x) - law.cdf(low)) / (law.cdf(high) - law.cdf(low)), low, high)


def listed(weights, first=0):
    return stats.rv_discrete(values=(first + np.arange(len(weights)), weights / np.sum(weights)))


def from_one(law):
    return listed(law.pmf(np.arange(1, 400)), 1)


ZERO = listed(np.ones(1))


def overdispersed(mean, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mean))


def of(family, *args, **options):
    return family, args, options


# fmt: off
REAL = {
    "AsymmetricLaplace": (lambda t: of(pm.AsymmetricLaplace, kappa=2, mu=t, b=0.5), lambda t: stats.laplace_asymmetric(2, t, 2)),
    "Beta": (lambda t: of(pm.Beta, t, 2), lambda t: stats.beta(t, 2)),
    "Cauchy": (lambda t: of(pm.Cauchy, t, 2), lambda t: stats.cauchy(t, 2)),
    "ChiSquared": (lambda t: of(pm.ChiSquared, 2 + t), lambda t: stats.chi2(2 + t)),
    "ExGaussian": (lambda t: of(pm.ExGaussian, t, 2, nu=1), lambda t: stats.exponnorm(0.5, t, 2)),
    "Exponential": (lambda t: of(pm.Exponential, t), lambda t: stats.expon(0, 1 / t)),
    "Gamma": (lambda t: of(pm.Gamma, 3, t), lambda t: stats.gamma(3, 0, 1 / t)),
    "Gumbel": (lambda t: of(pm.Gumbel, t, 2), lambda t: stats.gumbel_r(t, 2)),
    "HalfCauchy": (lambda t: of(pm.HalfCauchy, t), lambda t: stats.halfcauchy(0, t)),
    "HalfNormal": (lambda t: of(pm.HalfNormal, t), lambda t: stats.halfnorm(0, t)),
    "HalfStudentT": (lambda t: of(pm.HalfStudentT, 4, sigma=t), lambda t: cut(stats.t(4, 0, t), 0, 2000)),
    "InverseGamma": (lambda t: of(pm.InverseGamma, 3, t), lambda t: stats.invgamma(3, 0, t)),
    "Kumaraswamy": (lambda t: of(pm.Kumaraswamy, t, 2), lambda t: ByCdf(lambda x: 1 - (1 - x**t) ** 2, 0, 1)),
    "Laplace": (lambda t: of(pm.Laplace, t, 2), lambda t: stats.laplace(t, 2)),
    "Logistic": (lambda t: of(pm.Logistic, t, 2), lambda t: stats.logistic(t, 2)),
    "LogitNormal": (lambda t: of(pm.LogitNormal, t, 1), lambda t: ByCdf(lambda x: special.ndtr(special.logit(x) - t), 0, 1)),
    "LogNormal": (lambda t: of(pm.LogNormal, t, 0.5), lambda t: stats.lognorm(0.5, 0, np.exp(t))),
    "Moyal": (lambda t: of(pm.Moyal, t, 2), lambda t: stats.moyal(t, 2)),
    "Normal": (lambda t: of(pm.Normal, t, t), lambda t: stats.norm(t, t)),
    "Pareto": (lambda t: of(pm.Pareto, 2 + t, 0.5), lambda t: stats.pareto(2 + t, 0, 0.5)),
    "Rice": (lambda t: of(pm.Rice, nu=t, sigma=2), lambda t: stats.rice(t / 2, 0, 2)),
    "SkewNormal": (lambda t: of(pm.SkewNormal, mu=t, sigma=2, alpha=3), lambda t: stats.skewnorm(3, t, 2)),
    "SkewStudentT": (lambda t: of(pm.SkewStudentT, a=2, b=3, mu=t, sigma=2), lambda t: stats.jf_skew_t(2, 3, t, 2)),
    "StudentT": (lambda t: of(pm.StudentT, 4, mu=t, sigma=2), lambda t: stats.t(4, t, 2)),
    "Triangular": (lambda t: of(pm.Triangular, lower=0, upper=4, c=t), lambda t: stats.triang(t / 4, 0, 4)),
    "TruncatedNormal": (lambda t: of(pm.TruncatedNormal, t, 2, lower=0), lambda t: stats.truncnorm(-t / 2, np.inf, t, 2)),
    "Uniform": (lambda t: of(pm.Uniform, 0, 1 + t), lambda t: stats.uniform(0, 1 + t)),
    "VonMises": (lambda t: of(pm.VonMises, t, 2), lambda t: cut(stats.vonmises(2, t), -np.pi, np.pi)),
    "Wald": (lambda t: of(pm.Wald, t, 2), lambda t: stats.invgauss(t / 2, 0, 2)),
    "Weibull": (lambda t: of(pm.Weibull, 2, t), lambda t: stats.weibull_min(2, 0, t)),
    "Truncated": (lambda t: of(pm.Truncated, pm.Gamma.dist(3, t), 0.5, 4), lambda t: cut(stats.gamma(3, 0, 1 / t), 0.5, 4)),
    "NormalMixture": (lambda t: of(pm.NormalMixture, [0.3, 0.7], pt.stack([t, -t], -1), 0.5), lambda t: Mixed((0.3, 0.7), (stats.norm(t, 0.5), stats.norm(-t, 0.5)))),
}
WITH_ATOMS = {
    "Censored": (lambda t: of(pm.Censored, pm.Normal.dist(t, 2), -1, 5), lambda t: ByCdf(stats.norm(t, 2).cdf, -1, 5)),
    "HurdleGamma": (lambda t: of(pm.HurdleGamma, 0.7, 3, t), lambda t: Mixed((0.3, 0.7), (ZERO, stats.gamma(3, 0, 1 / t)))),
    "HurdleLogNormal": (lambda t: of(pm.HurdleLogNormal, 0.7, t, 0.5), lambda t: Mixed((0.3, 0.7), (ZERO, stats.lognorm(0.5, 0, np.exp(t))))),
}
WHOLE = {
    "Bernoulli": (lambda t: of(pm.Bernoulli, t / 4), lambda t: stats.bernoulli(t / 4)),
    "BetaBinomial": (lambda t: of(pm.BetaBinomial, n=300, alpha=t, beta=20), lambda t: stats.betabinom(300, t, 20)),
    "Binomial": (lambda t: of(pm.Binomial, 9, t / 4), lambda t: stats.binom(9, t / 4)),
    "Categorical": (lambda t: of(pm.Categorical, pt.stack([t, 1 + 0 * t, 2 + 0 * t], -1) / pt.shape_padright(t + 3)), lambda t: listed(np.array([t, 1, 2]))),
    "DiscreteUniform": (lambda t: of(pm.DiscreteUniform, 0, 3 + (t > 9)), lambda t: stats.randint(0, 4)),
    "DiscreteWeibull": (lambda t: of(pm.DiscreteWeibull, t / 4, 0.8), lambda t: listed(-np.diff((t / 4) ** np.arange(400) ** 0.8))),
    "Geometric": (lambda t: of(pm.Geometric, t / 4), lambda t: stats.geom(t / 4)),
    "HyperGeometric": (lambda t: of(pm.HyperGeometric, 20, 7 + (t > 9), 5), lambda t: stats.hypergeom(20, 7, 5)),
    "NegativeBinomial": (lambda t: of(pm.NegativeBinomial, mu=t, alpha=2), lambda t: overdispersed(t, 2)),
    "OrderedLogistic": (lambda t: of(pm.OrderedLogistic, t, [0, 2]), lambda t: listed(np.diff(special.expit(np.array([-np.inf, 0, 2, np.inf]) - t)))),
    "OrderedProbit": (lambda t: of(pm.OrderedProbit, t, [0, 2]), lambda t: listed(np.diff(special.ndtr(np.array([-np.inf, 0, 2, np.inf]) - t)))),
    "Poisson": (lambda t: of(pm.Poisson, t), stats.poisson),
    "ZeroInflatedPoisson": (lambda t: of(pm.ZeroInflatedPoisson, 0.7, t), lambda t: Mixed((0.3, 0.7), (ZERO, stats.poisson(t)))),
    "ZeroInflatedBinomial": (lambda t: of(pm.ZeroInflatedBinomial, 0.7, 9, t / 4), lambda t: Mixed((0.3, 0.7), (ZERO, stats.binom(9, t / 4)))),
    "ZeroInflatedNegativeBinomial": (lambda t: of(pm.ZeroInflatedNegativeBinomial, 0.7, mu=t, alpha=2), lambda t: Mixed((0.3, 0.7), (ZERO, overdispersed(t, 2)))),
    "HurdlePoisson": (lambda t: of(pm.HurdlePoisson, 0.7, t), lambda t: Mixed((0.3, 0.7), (ZERO, from_one(stats.poisson(t))))),
    "HurdleNegativeBinomial": (lambda t: of(pm.HurdleNegativeBinomial, 0.7, mu=t, alpha=2), lambda t: Mixed((0.3, 0.7), (ZERO, from_one(overdispersed(t, 2))))),
    "truncated count": (lambda t: of(pm.Truncated, pm.Poisson.dist(t), lower=1), lambda t: from_one(stats.poisson(t))),
    "censored count": (lambda t: of(pm.Censored, pm.Poisson.dist(t), None, 3), lambda t: listed(np.append(stats.poisson.pmf([0, 1, 2], t), stats.poisson.sf(2, t)))),
}
# fmt: on
FAMILIES = REAL | WITH_ATOMS | WHOLE


def variable(family, name, t, **more):
    kind, args, options = FAMILIES[family][0](t)
    return kind(name, *args, **options, **more)


def law(family, t):
    return FAMILIES[family][1](t)
