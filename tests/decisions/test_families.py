"""Every family through ``predict``, against SciPy; and what else a new observation's law must mean."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import families
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl_bayes as pb

ROWS, LEVELS = np.array([1.0, 1.1]), np.array([0.05, 0.95])
WITHOUT_A_CDF = ("AsymmetricLaplace", "HalfStudentT", "Rice", "SkewNormal", "VonMises")
QUICK = ("Gamma", "Censored", "TruncatedNormal", "HurdlePoisson", "BetaBinomial", "SkewNormal")


def uncertain(kind):
    """A free t, and the nodes and weights of its posterior."""
    if kind == "discrete":
        t, nodes, weights = 1 + pm.Bernoulli("high", 0.3), np.array([1.0, 2]), np.array([0.7, 0.3])
    else:
        t, (nodes, weights) = pm.Uniform("t", 1, 2), special.roots_sh_legendre(24)
        nodes = 1 + nodes
    pm.Normal("reading", t, 0.8, observed=1.7)
    weights = weights * stats.norm.pdf(1.7, nodes, 0.8)
    return t, nodes, weights / weights.sum()


@pytest.mark.parametrize("kind", ["discrete", "continuous"])
@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=() if x in QUICK else pytest.mark.deep) for x in families.FAMILIES],
)
def test_every_family(name, kind):
    seen = {"Beta": 0.5, "Kumaraswamy": 0.5, "LogitNormal": 0.5}.get(name, 1)
    with pm.Model():
        t, nodes, weights = uncertain(kind)
        # The old row does not depend on t, so that it leaves the posterior as it is.
        x = pm.Data("x", [0.0])
        scale = pt.switch(x > 0, t * x, 1.5)
        families.variable(name, "y", scale, observed=[seen], shape=x.shape)
        exact = pb.exact_posterior()
    truths = [families.Mixed(weights, [families.law(name, t * x) for t in nodes]) for x in ROWS]
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", UserWarning)
        found = pb.predict(exact, "y", data={"x": ROWS})
        ends = found.interval(0.9).values
    is_simulated = any("independent draws" in str(each.message) for each in notices)
    assert is_simulated == (name in WITHOUT_A_CDF)
    has_a_kink = kind == "continuous" and name in ("Triangular", "Uniform", "Laplace")
    slack = 0.006 if is_simulated else 5e-4 if has_a_kink else 1e-6
    for truth, mean, own in zip(truths, found.mean.values, ends):
        wanted = truth.mean() if np.isfinite(truth.mean()) else np.nan
        assert mean == pytest.approx(wanted, rel=0.05 if found.approximate else 1e-5, nan_ok=True)
        assert (truth.cdf(own) > LEVELS - slack).all()
        assert (truth.cdf(own - (1 if name in families.WHOLE else 1e-9)) < LEVELS + slack).all()


def test_simulated_noise_is_independent_of_the_states():
    with pm.Model():
        scale = (1 + 4 * pm.Bernoulli("wide", 0.5)) * pm.Data("x", [1.0, 1.0001, 1.0002])
        pm.HalfStudentT("y", 30, sigma=scale, observed=[1.8, 1.9, 2.0])
        exact = pb.exact_posterior()
    with pytest.warns(UserWarning, match="independent draws"):
        ends = pb.predict(exact, "y").interval(0.8).values
    below = (2 * stats.t.cdf(ends[..., None] / [1, 5], 30) - 1) @ exact.marginal("wide").values
    assert_allclose(below, [[0.1, 0.9]] * 3, atol=0.007)


@pytest.mark.parametrize(
    "build",
    [
        lambda z, **k: pm.SkewStudentT("y", a=0.4, b=3, mu=z, sigma=1, **k),
        lambda z, **k: pm.StudentT("y", 1 + 4 * z, **k),
        lambda z, **k: pm.Mixture("y", [0.9, 0.1], pm.StudentT.dist([5, 1], mu=z), **k),
        lambda z, **k: pm.Censored("y", pm.Cauchy.dist(z, 1), 0, None, **k),
        lambda z, **k: pm.MvStudentT("y", nu=1, mu=[z], scale=[[1.0]], **k),
    ],
)
@pytest.mark.filterwarnings("ignore:The predictive interval")
def test_no_mean_is_given_where_there_is_none(build):
    with pm.Model():
        build(pm.Bernoulli("z", 0.4), observed=[1.5])
        with pytest.warns(UserWarning, match="mean of `y` does not exist"):
            found = pb.predict(pb.exact_posterior(), "y")
    assert np.isnan(found.mean).all() and (np.abs(found.labels) < 3).all()


def test_draws_give_no_mean_where_there_is_none(seed):
    with pm.Model():
        pm.LogNormal("y", 0, pm.HalfCauchy("s", 1), observed=[0.4, 1.1, 3.0, 0.8])
        draws = pb.exact_posterior().sample(random_seed=seed)
        with pytest.warns(UserWarning, match="mean of `y` does not exist"):
            assert_allclose(pb.predict(draws, "y").labels, 1, atol=1e-6)


def test_many_trials_have_valid_probabilities():
    with pm.Model():
        pm.Binomial("y", pm.Data("n", 20), pm.Beta("p", 1, 1), observed=6)
        found = pb.predict(pb.exact_posterior(), "y", data={"n": 1500}).probabilities
    assert_allclose(found, stats.betabinom.pmf(np.arange(1501), 1500, 7, 15), atol=1e-7)


def test_a_hurdle_is_drawn_without_rejection():
    with pm.Model():
        rate = pm.DiscreteUniform("k", 1, 1) * pm.Data("x", np.ones(3))
        pm.HurdlePoisson("y", 0.6, rate, observed=[0, 1, 2])
        exact = pb.exact_posterior()
    drawn = pb.predict(exact, "y", data={"x": np.ones(500)}, rule="gibbs", random_seed=1).labels
    assert_allclose(np.bincount(drawn.astype(int))[:2] / 500, [0.4, 0.6 / np.expm1(1)], atol=0.08)


@pytest.mark.parametrize("n_new", [1, 3])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_square_table_is_resized_along_its_data(n_new, axis):
    with pm.Model():
        x = pm.Data("x", [-1.0, 1.0])
        centre = pm.DiscreteUniform("slope", 2, 2) * (x if axis else x[:, None])
        pm.Censored("y", pm.Normal.dist(centre, 1), None, 50, observed=np.eye(2))
        exact = pb.exact_posterior()
    wanted = np.tile(2.0 * np.arange(n_new), (2, 1))
    found = pb.predict(exact, "y", data={"x": np.arange(n_new)}).mean
    assert_allclose(found, wanted if axis else wanted.T, atol=1e-6)


@pytest.mark.parametrize("rule", ["optimal", "map", "ml"])
def test_data_that_were_set_after_sampling_are_new_data(rule):
    x, y = np.array([-2.0, -1, 0, 1, 2]), np.array([-4.1, -1.8, 0.2, 2.1, 3.9])
    with pm.Model(coords={"row": list("abcde")}):
        centre = pm.Normal("slope", 0, 100) * pm.Data("x", x, dims="row")
        pm.Normal("y", centre, 1, observed=pm.Data("seen", y, dims="row"), dims="row")
        draws = pb.exact_posterior().sample(random_seed=1)
        pm.set_data({"x": [1.0, 2.0, 3.0], "seen": np.zeros(3)}, coords={"row": list("pqr")})
        labels = pb.predict(draws, "y", rule=rule).labels
    assert_allclose(labels, x @ y / (x @ x) * np.arange(1, 4), rtol=0.01)
    assert labels["row"].values.tolist() == list("pqr")


@pytest.mark.parametrize("dim", ["state", "value", "ci_bound"])
def test_a_dimension_keeps_its_labels_whatever_its_name(dim):
    with pm.Model(coords={dim: ["north", "south"], "open_states": ["no", "yes"]}):
        pm.Normal("y", pm.Bernoulli("open", 0.3, dims=dim), 1, observed=[0.0, 2], dims=dim)
        exact = pb.exact_posterior()
    tables = [exact.marginal("open"), exact.hdi("open"), pb.predict(exact, "y").interval()]
    for table in [*tables, pb.predict(exact, "open").probabilities]:
        assert table[dim].values.tolist() == ["north", "south"] and len(set(table.dims)) == 2
    figure = pb.check_draws(exact.sample(random_seed=1), exact).plot().viz["figure"].item()
    assert [x.get_text() for x in figure.axes[0].get_xticklabels()] == ["no", "yes"]
