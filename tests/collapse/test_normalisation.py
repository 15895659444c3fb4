"""An evidence is a probability: over all possible data it adds up to one. Otherwise there is none."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import families
from cases.sweeps import IS_DEEP, trials
from pymc.distributions import transforms
from scipy import special, stats

import ppl_bayes as pb

RING = np.eye(3, k=1) + np.eye(3, k=-1)
ORDERED = {"transform": transforms.ordered}


def ordered(family, size, *args, **options):
    return family("x", *args, **options, **ORDERED, shape=size, initval=np.linspace(0.2, 0.8, size))


def own_prior(value, t):
    return -(value**4) * t


def lkj_factor(t):
    return pm.LKJCholeskyCov(
        "x", n=2, eta=1 + t, sd_dist=pm.Gamma.dist(4, t, shape=2), compute_corr=False
    )


STEP = pm.Normal.dist(0, 1)
PRIORS = {
    **{
        name: lambda t, name=name: families.variable(name, "x", t)
        for name in families.REAL | families.WHOLE
    },
    "Interpolated": lambda t: pm.Interpolated("x", np.array([0.0, 1, 3]), np.array([1, t, 0.5])),
    "Dirichlet": lambda t: pm.Dirichlet("x", [1, t, 2]),
    "Multinomial": lambda t: pm.Multinomial("x", 3, np.array([1, t, 2]) / (3 + t)),
    "DirichletMultinomial": lambda t: pm.DirichletMultinomial("x", 3, [1, t, 2]),
    "StickBreakingWeights": lambda t: pm.StickBreakingWeights("x", 1 + t, 2),
    "MvNormal": lambda t: pm.MvNormal("x", [0, 1], tau=np.eye(2) + t),
    "MvStudentT": lambda t: pm.MvStudentT("x", nu=6, mu=[0, 1], scale=np.eye(2) + t),
    "MatrixNormal": lambda t: pm.MatrixNormal(
        "x", np.zeros((2, 1)), rowcov=np.eye(2) + t, colcov=[[2.0]]
    ),
    "KroneckerNormal": lambda t: pm.KroneckerNormal(
        "x", np.zeros(2), covs=[np.eye(2) + t, np.eye(1)], sigma=0.5
    ),
    "ZeroSumNormal": lambda t: pm.ZeroSumNormal("x", t, shape=3),
    "CAR": lambda t: pm.CAR("x", np.zeros(3), RING, 0.5, t),
    "LKJCorr": lambda t: pm.LKJCorr("x", n=2, eta=1 + t),
    "LKJCorr of three": lambda t: pm.LKJCorr("x", n=3, eta=1 + t),
    "LKJCholeskyCov": lkj_factor,
    "Wishart": lambda t: pm.Wishart("x", nu=4, V=np.eye(2) + t),
    "walk": lambda t: pm.GaussianRandomWalk("x", 0, t, init_dist=STEP, shape=3),
    "AR": lambda t: pm.AR("x", [0.5], sigma=t, init_dist=STEP, shape=3),
    "GARCH11": lambda t: pm.GARCH11("x", t, 0.2, 0.3, 1.0, shape=2),
    "EulerMaruyama": lambda t: pm.EulerMaruyama(
        "x", 0.5, lambda x, a: (-x, a), (t,), init_dist=STEP, shape=2
    ),
    "derived": lambda t: pm.CustomDist(
        "x", t, dist=lambda t, size: t * pm.Laplace.dist(0, 1, size=size)
    ),
    "own density": lambda t: pm.CustomDist("x", t, logp=own_prior),
    "ordered": lambda t: ordered(pm.Normal, 3, 0, t),
    "ordered rows": lambda t: pm.Normal(
        "x", [[0], [t]], **ORDERED, shape=(2, 2), initval=[[0, 1]] * 2
    ),
    "ordered, unlike": lambda t: ordered(pm.Normal, 2, [t, 0], [1, 2]),
    "ordered, five unlike": lambda t: ordered(pm.Normal, 5, np.arange(5) / t, 1),
    "ordered, positive": lambda t: ordered(pm.Gamma, 2, 3, t),
    "ordered shares": lambda t: ordered(pm.Beta, 2, 3, t),
    "ordered under a scale": lambda t: ordered(pm.Normal, 2, [0, 1], pm.Gamma("s", 9, 3 * t)),
    "ordered, correlated": lambda t: ordered(pm.MvNormal, 2, [t, 0], np.eye(2) + t),
    "ordered from zero": lambda t: pm.Normal(
        "x", 1, t, transform=transforms.Ordered(positive=True), initval=[1, 2], shape=2
    ),
    "zero sum": lambda t: pm.Normal("x", [0, 1, t], t, transform=transforms.ZeroSumTransform([-1])),
    "simplex": lambda t: pm.Gamma(
        "x", 2, [1, 2, t], default_transform=transforms.simplex, initval=[0.2, 0.3, 0.5]
    ),
    "logarithm": lambda t: pm.Normal("x", 0.5, t, transform=transforms.log),
    "interval": lambda t: pm.Normal("x", 0.5, t, transform=transforms.Interval(0, 2)),
    "softplus": lambda t: pm.Gamma("x", 2, t, default_transform=transforms.log_exp_m1),
}
QUICK = (
    "Wald",
    "Truncated",
    "CAR",
    "LKJCorr",
    "own density",
    "ordered",
    "ordered, unlike",
    "zero sum",
    "simplex",
    "interval",
)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.deep) for x in PRIORS]
)
def test_the_evidences_of_all_possible_data_add_up_to_one(name, seed):
    for number in trials(1, 2):
        t, slope = np.random.default_rng([seed, number]).uniform([1, -1], [2.5, 1])
        evidences, error = [], 1e-7
        for outcome in (0, 1):
            with pm.Model():
                x = pt.as_tensor(PRIORS[name](t)).ravel()[-1]
                pm.Bernoulli("y", 0.5 + 0.4 * pt.tanh(slope * x), observed=outcome)
                try:
                    found = pb.reference_posterior(random_seed=seed, n_jobs=1)
                except pb.IntractableModelError:
                    assert name in families.WHOLE  # some counts have no bound on their tails
                    return
            evidences.append(found.log_evidence)
            error += found.error
        assert special.logsumexp(evidences) == pytest.approx(0, abs=3 * error)


def test_ordered_cutpoints_in_every_place_that_gives_an_evidence():
    counts = np.array([2, 3, 4])
    with pm.Model() as model:
        cuts = ordered(pm.Normal, 2, [-1, 1], 1.5)
        pm.OrderedLogistic("y", 0, cuts, observed=np.repeat(range(3), counts), compute_p=False)
    low, gap = np.meshgrid(np.arange(-12, 12, 0.02), np.arange(0.01, 16, 0.02))
    prior = stats.norm.pdf(low, -1, 1.5) * stats.norm.pdf(low + gap, 1, 1.5)
    chances = np.diff(special.expit([low, low + gap]), axis=0, prepend=0, append=1)
    truth = np.log((prior * (chances.T**counts).prod(axis=-1).T).sum() / prior.sum())
    assert pb.compare({"m": model})["log_evidence"].item() == pytest.approx(truth, abs=1e-4)
    for method in ("collapsed", "tempered")[: 1 + IS_DEEP]:
        attrs = pb.sample(model, method=method, random_seed=1, progressbar=False).sample_stats.attrs
        assert attrs["log_evidence"] == pytest.approx(
            truth, abs=0.01 + 4 * attrs["log_evidence_se"]
        )


DATA = np.array([1, 0, 3, 2])
FLAT = pm.Flat.dist()


def own(logp, data=DATA, **options):
    return lambda: pm.CustomDist("y", pm.Gamma("t", 2, 1), logp=logp, observed=data, **options)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda: pm.Normal(
                "y", pm.GaussianRandomWalk("x", init_dist=FLAT, shape=4), observed=DATA
            ),
            "`x` is improper",
        ),
        (lambda: pm.AR("y", [pm.Uniform("rho")], init_dist=FLAT, observed=DATA), "`y` is improper"),
        (
            lambda: pm.Mixture(
                "y", [0.5, 0.5], [FLAT, pm.Normal.dist(pm.Normal("x"))], observed=DATA
            ),
            "`y` is improper",
        ),
        (
            lambda: pm.Normal(
                "y",
                pm.CustomDist("x", dist=lambda size: 2 * pm.Flat.dist(size=size)),
                observed=DATA,
            ),
            "`x` is improper",
        ),
        (
            lambda: pm.Normal("y", pm.CustomDist("x", logp=lambda x: 0 * x), observed=DATA),
            "total is infinite",
        ),
        (lambda: pm.Normal("y", pm.Normal("x"), observed=DATA, total_size=40), "total_size"),
        (
            lambda: pm.Normal(
                "y", pm.CustomDist("x", logp=lambda x: -pt.log1p(x**2) / 2), observed=DATA
            ),
            "total is infinite",
        ),
        (own(lambda y, t: y * pt.log(t) - t), "cannot be shown to add up to one"),
        (own(lambda y, t: -t * y, DATA + 0.5), "cannot be shown to add up to one"),
    ],
)
def test_no_evidence_and_why(build, cause):
    with pm.Model() as model:
        build()
    exact = pb.exact_posterior(model)
    assert exact.log_evidence is None and cause in exact.explain()
    with pytest.raises(ValueError, match=cause):
        pb.compare({"m": model})


@pytest.mark.parametrize(
    ("build", "plain"),
    [
        (own(lambda y, t: y * pt.log(t) - t - pt.gammaln(y + 1)), pm.Poisson),
        (own(lambda y, t: pt.log(t) - t * y, DATA + 0.5), pm.Exponential),
        (
            own(lambda y, t: y * pt.log(30 + t) - 30 - t - pt.gammaln(y + 1), DATA + 30),
            lambda name, t, observed: pm.Poisson(name, 30 + t, observed=observed),
        ),
        (own(lambda y, t: pt.sum(pt.log(t) - t * y), DATA + 0.5), pm.Exponential),
        (own(lambda y, t: -((y - t) ** 2 + np.log(2 * np.pi)) / 2), pm.Normal),
        (
            own(lambda y, t: pt.log(t) + (t - 1) * pt.log(y), (DATA + 1) / 5),
            lambda *x, observed: pm.Beta(*x, 1, observed=observed),
        ),
    ],
)
def test_an_own_density_that_adds_up_to_one_has_an_evidence(build, plain):
    with pm.Model() as written:
        data = written.rvs_to_values[build()].eval()
    with pm.Model() as built_in:
        plain("y", pm.Gamma("t", 2, 1), observed=data)
    table = pb.compare({"written": written, "built in": built_in})
    assert table["probability"].tolist() == pytest.approx([0.5, 0.5], abs=1e-5)
