"""Every distribution of PyMC, alone and wrapped, is a prior that sums to 1, or else is refused."""

import numpy as np
import pymc as pm
import pytest
from cases.random_graphs import PLAIN
from cases.sweeps import SEED, trials

import ppl_bayes as pb

CONTINUOUS = {
    "AsymmetricLaplace": {"kappa": 1.5, "mu": 1, "b": 2}, "Beta": {"alpha": 2, "beta": 3},
    "Cauchy": {"alpha": 1, "beta": 2}, "ChiSquared": {"nu": 3}, "ExGaussian": {"mu": 1, "sigma": 1, "nu": 2},
    "Exponential": {"lam": 0.7}, "Gamma": {"alpha": 2.5, "beta": 2}, "Gumbel": {"mu": 1, "beta": 2},
    "HalfCauchy": {"beta": 2}, "HalfNormal": {"sigma": 2}, "HalfStudentT": {"nu": 7, "sigma": 2},
    "Interpolated": {"x_points": np.array([0.0, 1, 3]), "pdf_points": np.array([0.0, 1, 0])},
    "InverseGamma": {"alpha": 7, "beta": 5}, "Kumaraswamy": {"a": 2, "b": 3}, "Laplace": {"mu": 1, "b": 2},
    "Logistic": {"mu": 1, "s": 2}, "LogitNormal": {"mu": 0.3, "sigma": 1},
    "LogNormal": {"mu": 0, "sigma": 0.5},
    "Moyal": {"mu": 1, "sigma": 2}, "Normal": {"mu": 1, "sigma": 2}, "Pareto": {"alpha": 7, "m": 0.5},
    "Rice": {"nu": 1, "sigma": 1.0}, "SkewNormal": {"mu": 1, "sigma": 2, "alpha": 3},
    "SkewStudentT": {"a": 5, "b": 6, "mu": 0, "sigma": 1}, "StudentT": {"nu": 7, "mu": 1, "sigma": 2},
    "Triangular": {"lower": 0, "c": 1, "upper": 4}, "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 0},
    "Uniform": {"lower": -1, "upper": 3}, "VonMises": {"mu": 0.5, "kappa": 2}, "Wald": {"mu": 1, "lam": 3},
    "Weibull": {"alpha": 1.5, "beta": 2}, "HurdleGamma": {"psi": 0.6, "alpha": 2, "beta": 1},
    "HurdleLogNormal": {"psi": 0.6, "mu": 0, "sigma": 1}, "DiracDelta": {"c": 0.5},
}  # fmt: skip
DISCRETE = {
    "Bernoulli": {"p": 0.3}, "BetaBinomial": {"n": 6, "alpha": 2, "beta": 3}, "Binomial": {"n": 7, "p": 0.4},
    "Categorical": {"p": [0.1, 0.2, 0.3, 0.4]}, "DiscreteUniform": {"lower": -2, "upper": 5},
    "DiscreteWeibull": {"q": 0.8, "beta": 1.5}, "Geometric": {"p": 0.4},
    "HyperGeometric": {"N": 12, "k": 5, "n": 6}, "NegativeBinomial": {"mu": 3, "alpha": 2},
    "Poisson": {"mu": 2.5}, "OrderedLogistic": {"eta": 0.3, "cutpoints": [-1.0, 0, 1]},
    "OrderedProbit": {"eta": 0.3, "cutpoints": [-1.0, 0, 1]}, "ZeroInflatedPoisson": {"psi": 0.6, "mu": 3},
    "ZeroInflatedBinomial": {"psi": 0.6, "n": 6, "p": 0.5}, "HurdlePoisson": {"psi": 0.6, "mu": 3},
    "ZeroInflatedNegativeBinomial": {"psi": 0.6, "mu": 3, "alpha": 2},
    "HurdleNegativeBinomial": {"psi": 0.6, "mu": 3, "alpha": 2},
}  # fmt: skip
MULTIVARIATE = {
    "Dirichlet": {"a": np.array([2.0, 3, 4])}, "Multinomial": {"n": 4, "p": [0.2, 0.3, 0.5]},
    "DirichletMultinomial": {"n": 4, "a": [2.0, 3, 4]},
    "OrderedMultinomial": {"eta": 0.3, "cutpoints": [-1.0, 1], "n": 3},
    "MvNormal": {"mu": [1, 2], "cov": np.array([[2, 1], [1, 3.0]])},
    "MvStudentT": {"nu": 8, "mu": [1, 2], "scale": np.array([[2, 1], [1, 3.0]])},
    "MatrixNormal": {"mu": np.zeros((2, 1)), "rowcov": np.eye(2) + 1, "colcov": np.eye(1)},
    "KroneckerNormal": {"mu": np.zeros(2), "covs": [np.eye(2) + 1, np.eye(1)]},
    "ZeroSumNormal": {"sigma": 2, "shape": 3}, "StickBreakingWeights": {"alpha": 2.0, "K": 2},
    "LKJCorr": {"n": 2, "eta": 2}, "Wishart": {"nu": 5, "V": np.eye(2)},
    "CAR": {"mu": np.zeros(2), "W": 1 - np.eye(2), "alpha": 0.5, "tau": 1},
    "GaussianRandomWalk": {"sigma": 2, "init_dist": pm.Normal.dist(1, 1), "steps": 2},
    "AR": {"rho": [0.5], "init_dist": pm.Normal.dist(1, 1), "steps": 2},
}  # fmt: skip
SCALAR = CONTINUOUS | DISCRETE


def wrapped(wrapper, name):
    distribution, parameters = getattr(pm, name), (SCALAR | MULTIVARIATE)[name]
    low, high = (1, 3) if name in DISCRETE else (0.6, 2.5)

    def dist(size=None):
        return distribution.dist(**parameters, size=size)

    match wrapper:
        case "plain":
            return distribution("x", **parameters)
        case "Truncated":
            return pm.Truncated("x", dist(), low, high)
        case "Truncated below":
            return pm.Truncated("x", dist(), low)
        case "Censored":
            return pm.Censored("x", dist(), low, high)
        case "Mixture":
            other = pm.Poisson.dist(9) if name in DISCRETE else pm.Normal.dist(5, 1)
            return pm.Mixture("x", [0.3, 0.7], [dist(), other])
    return pm.CustomDist("x", dist=lambda size: dist(size) + 2)


WRAPPERS = ["Truncated", "Truncated below", "Censored", "Mixture", "CustomDist"]
CASES = [("plain", x) for x in SCALAR | MULTIVARIATE] + [(w, x) for w in WRAPPERS for x in SCALAR]
ALWAYS = {
    ("plain", "Gamma"), ("plain", "ZeroInflatedPoisson"), ("Truncated below", "Geometric"),
    ("Censored", "Poisson"), ("Mixture", "Binomial"), ("CustomDist", "Normal"), ("Truncated", "Gamma"),
}  # fmt: skip


SOME = {
    CASES[i] for i in np.random.default_rng(SEED).permutation(len(CASES))[trials(10, len(CASES))]
}


def outcome(wrapper, name, seed):
    try:
        with pm.Model() as model:
            x = wrapped(wrapper, name)
        model.logp()
        many = pm.distributions.shape_utils.change_dist_size(x, 4000, expand=True)
        draws = pm.draw(many, random_seed=seed, mode=PLAIN)
        if name in SCALAR:  # a few of PyMC's own draws or densities are NaN
            own = pm.logp(many, draws).eval(mode=PLAIN)
            if np.isnan(draws).any() or np.isnan(own).any():
                return "not in PyMC"
    except Exception:
        return "not in PyMC"
    try:
        exact = pb.exact_posterior(model)
    except pb.IntractableModelError as refusal:
        return f"refused: {refusal}"
    assert abs(exact.log_evidence) <= 1e-6 + exact.error, "does not sum to 1"
    if "Cauchy" not in name or wrapper == "Truncated":
        mean, sd = exact.mean("x").values, exact.sd("x").values
        assert (np.abs(draws.mean(axis=0) - mean) <= 5 * sd / np.sqrt(4000) + 1e-9).all(), "mean"
        assert (np.abs(draws.std(axis=0) - sd) <= 0.2 * sd + 1e-9).all(), "SD"
    return "right"


def known_limits(wrapper, name):
    """The only reasons for which this prior may be refused."""
    has_atoms = name in ("DiracDelta", "HurdleGamma", "HurdleLogNormal")
    if name in CONTINUOUS and (has_atoms or wrapper == "Censored"):
        yield "mixes point masses with a density"
    is_count = any(x in name for x in ("Poisson", "Geometric", "NegativeBinomial", "Weibull"))
    has_tail_bound = wrapper == "plain" and name not in ("DiscreteWeibull", "HyperGeometric")
    if name in DISCRETE and is_count and not has_tail_bound:
        yield "has infinitely many values"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", sorted(ALWAYS | SOME), ids=" ".join)
def test_a_prior_sums_to_one_and_has_the_moments_of_its_draws(case, seed):
    found = outcome(*case, seed)
    print(case, found)
    assert found in ("right", "not in PyMC") or any(x in found for x in known_limits(*case))
    assert found == "right" or case not in ALWAYS
