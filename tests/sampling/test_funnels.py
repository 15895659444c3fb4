"""Centred effects under a likelihood that is not Gaussian, against importance sampling from the prior."""

import numpy as np
import pymc as pm
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.sampling.collapsed.sampler import CollapsedSampler

SIZE = 4
CORRELATION = 0.6 ** np.abs(np.subtract.outer(np.arange(SIZE), np.arange(SIZE)))


def recursion(z, scale, drift, weight):
    for t in range(1, SIZE):
        z[:, t] = drift + weight * z[:, t - 1] + scale[:, 0] * z[:, t]
    return z


# From a scale: PyMC's effects; and the same from a column of scales and standard Normal draws.
EFFECTS = {
    "Normal": (
        lambda s: pm.Normal("u", pm.Normal("mu"), s, shape=SIZE),
        lambda s, z, rng: rng.normal(size=s.shape) + s * z,
    ),
    "random walk": (
        lambda s: pm.GaussianRandomWalk("u", 0.1, s, init_dist=pm.Normal.dist(), shape=SIZE),
        lambda s, z, rng: recursion(z, s, 0.1, 1),
    ),
    "AR": (
        lambda s: pm.AR("u", [0.2, 0.5], s, constant=True, init_dist=pm.Normal.dist(), shape=SIZE),
        lambda s, z, rng: recursion(z, s, 0.2, 0.5),
    ),
    "zero-sum": (
        lambda s: pm.ZeroSumNormal("u", s, shape=SIZE),
        lambda s, z, rng: s * (z - z.mean(axis=1, keepdims=True)),
    ),
    "MvNormal": (
        lambda s: pm.MvNormal("u", np.zeros(SIZE), s**2 * CORRELATION),
        lambda s, z, rng: s * z @ np.linalg.cholesky(CORRELATION).T,
    ),
    "LogNormal": (
        lambda s: pm.math.log(pm.LogNormal("u", 0, s, shape=SIZE)),
        lambda s, z, rng: s * z,
    ),
    "StudentT": (
        lambda s: pm.StudentT("u", 5, mu=0, sigma=s, shape=SIZE),
        lambda s, z, rng: s * rng.standard_t(5, z.shape),
    ),
}


@pytest.mark.parametrize("number", trials(len(EFFECTS), 10 * len(EFFECTS)))
def test_the_neck_of_a_funnel_gets_its_share(number, seed):
    rng = np.random.default_rng([seed, number])
    build, draw = list(EFFECTS.values())[number % len(EFFECTS)]
    design, n = rng.normal(size=(6, SIZE)), rng.choice([2, 6])
    y = rng.binomial(n, special.expit(design @ rng.normal(0, 0.4, SIZE)))
    with pm.Model() as model:
        pm.Binomial("y", n, logit_p=design @ build(pm.HalfNormal("s")), observed=y)
    s = np.abs(rng.normal(size=(400_000, 1)))
    effects = draw(s, rng.normal(size=(len(s), SIZE)), rng)
    weights = stats.binom.pmf(y, n, special.expit(effects @ design.T)).prod(axis=1)
    cuts = np.quantile(s[:, 0], [0.04, 0.5], weights=weights, method="inverted_cdf")
    draws = pb.sample(model, random_seed=seed, n_jobs=1)
    assert "non-centring `u`" in draws.attrs["sampling_reason"]
    shares = (draws.posterior["s"].values.reshape(-1, 1) <= cuts).mean(axis=0)
    assert (np.abs(shares - [0.04, 0.5]) < [0.02, 0.05]).all()
    has_evidence = "tree_depth" not in draws.sample_stats  # NUTS gives none
    if (
        has_evidence and "ZeroSum" not in type(model["u"].owner.op).__name__
    ):  # which lacks a dimension
        noise = weights.std() / weights.mean() / len(weights) ** 0.5
        found = draws.sample_stats.attrs
        tolerance = 5 * np.hypot(noise, found["log_evidence_se"])
        assert_allclose(found["log_evidence"], np.log(weights.mean()), atol=tolerance)


@pytest.mark.filterwarnings("ignore:Do not trust.*diverged")  # a step or two, in the heavy tails
def test_a_funnel_stays_undone_where_no_mixture_fits(seed, monkeypatch):
    monkeypatch.setattr(CollapsedSampler, "_by_metropolis", lambda *_: None)
    with pm.Model() as model:  # the data say nothing, so the scale keeps its prior
        u = pm.StudentT("u", 5, mu=0, sigma=pm.HalfNormal("s"), shape=SIZE)
        pm.Bernoulli("y", logit_p=u.sum(), observed=1)
    draws = pb.sample(model, draws=400, tune=300, chains=2, random_seed=seed, n_jobs=1)
    assert "non-centring `u`" in draws.attrs["sampling_reason"]
    assert (draws.posterior["s"] < stats.halfnorm.ppf(0.1)).mean() == pytest.approx(0.1, abs=0.06)


def test_a_funnel_that_cannot_be_undone_is_not_trusted(seed):
    with pm.Model() as model:
        u = pm.Gumbel("u", 0, pm.HalfNormal("s"), shape=SIZE)
        pm.Bernoulli("y", logit_p=u.sum(), observed=1)
    with pytest.warns(UserWarning) as caught:
        pb.sample(model, method="collapsed", draws=200, tune=200, random_seed=seed)
    assert any("`u` and `s` form a funnel" in str(each.message) for each in caught)
    with pytest.raises(pb.IntractableModelError, match="cannot be trusted"):
        pb.reference_posterior(model, random_seed=seed)
