"""``pb.sample`` in place of ``pm.sample``, and the groups that ArviZ needs."""

import copy
import inspect
import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.graph import arviz_groups
from ppl_bayes.graph.pymc.reading import read_model, read_snapshot
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.sampling.starts import with_initvals

SCORES, ERRORS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
QUICK = {"chains": 2, "tune": 100, "random_seed": 1, "cores": 1, "quiet": True}


@pytest.fixture(scope="module")
def schools():
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, ERRORS, observed=SCORES)
    return model


def test_every_argument_of_pymc_is_taken_at_its_default(schools):
    theirs = inspect.signature(pm.sample).parameters.values()
    defaults = {x.name: x.default for x in theirs if x.kind == x.KEYWORD_ONLY}
    with schools:
        draws = pb.sample(60, **defaults | QUICK | {"target_accept": 0.9, "max_treedepth": 8})
    assert draws.posterior.sizes["draw"] == 60 and draws.attrs["sampling_method"] == "collapsed"


@pytest.mark.parametrize(
    ("options", "error", "word"),
    [
        ({"return_inferencedata": False}, ValueError, "return_inferencedata"),
        ({"callback": print}, ValueError, "callback"),
        ({"drawz": 5}, TypeError, "drawz"),
        ({"var_names": ["tua"]}, ValueError, "tua"),
        ({"idata_kwargs": {"log_likelihood": ["mu"]}}, ValueError, "mu"),
    ],
)
def test_what_cannot_be_met_is_named(schools, options, error, word):
    with pytest.raises(error, match=word):
        pb.sample(schools, **options)


def test_names_and_groups_are_chosen(schools):
    extras = {"include_transformed": True, "log_prior": False, "dims": {"y": ["school"]}}
    extras["coords"] = {"school": list("ABCDEFGH")}
    draws = pb.sample(
        50,
        model=schools,
        var_names=["tau"],
        initvals={"tau_log__": 1.0},
        idata_kwargs=extras,
        **QUICK,
    )
    assert set(draws.posterior) == {"tau", "tau_log__"} and "log_prior" not in draws.children
    assert_allclose(np.exp(draws.posterior["tau_log__"]), draws.posterior["tau"])
    assert draws.log_likelihood["y"].sel(school="C").shape == (2, 50)


def test_hiding_the_bar_does_not_hide_divergences(schools, caplog):
    options = QUICK | {"quiet": False, "progressbar": False, "target_accept": 0.4}
    draws = pb.sample(schools, method="nuts", draws=200, **options)
    assert draws.sample_stats["diverging"].any() and "divergences" in caplog.text


@pytest.mark.filterwarnings("ignore:DataTree.ds")
def test_arviz_has_what_it_needs(schools, tmp_path):
    draws = pb.sample(400, model=schools, **QUICK)
    mu, tau = (draws.posterior[x].to_numpy()[..., None] for x in ("mu", "tau"))
    pb.save(draws, tmp_path / "draws.nc")
    for each in (
        draws,
        pb.load(tmp_path / "draws.nc"),
        pickle.loads(pickle.dumps(draws)),
        copy.deepcopy(draws),
    ):
        assert_allclose(each.log_prior["tau"], stats.halfcauchy.logpdf(tau[..., 0], scale=5))
        expected = stats.norm.logpdf(SCORES, mu, np.hypot(tau, ERRORS))
        assert_allclose(each.log_likelihood["y"], expected, atol=1e-5)
    assert not draws.sample_stats["diverging"].any()
    assert np.isfinite(az.psense(draws, var_names=["mu"])["mu"]) and np.isfinite(az.loo(draws).elpd)


def label(rng, centre, y):
    shifts, chances = rng.normal(0, 6, 3), rng.dirichlet(np.ones(3))
    pm.Normal("y", centre + pt.as_tensor(shifts)[pm.Categorical("z", chances, shape=5)], observed=y)
    return lambda c: np.log(stats.norm.pdf(y[:, None], c + shifts) @ chances)


def count(rng, centre, y):
    seen, chance = np.abs(y).astype(int), rng.uniform(0.2, 0.8)
    pm.Binomial("y", pm.Poisson("z", 4 * pt.exp(centre), shape=5), chance, observed=seen)
    return lambda c: stats.poisson.logpmf(seen, 4 * chance * np.exp(c))


def effect(rng, centre, y):
    wide, narrow, place = 10 ** rng.uniform([-2, -3, 0], [2, 1, 4])
    if rng.random() < 0.5:
        own = pm.Normal("z", centre + place, wide, shape=5)
    else:
        own = centre + place + wide * pm.Normal("z", shape=5)
    pm.Normal("y", own, narrow, observed=place + wide * y)
    return lambda c: stats.norm.logpdf(wide * y, c, np.hypot(wide, narrow))


def rate(rng, centre, y):
    seen, shape = np.abs(3 * y).astype(int), rng.uniform(1, 9)
    pm.Poisson("y", pm.Gamma("z", shape, pt.exp(centre), shape=5), observed=seen)
    return lambda c: stats.nbinom.logpmf(seen, shape, special.expit(c))


@pytest.mark.parametrize("number", trials(4, 120))
def test_what_belongs_to_one_row_is_summed_or_integrated_out(number, seed):
    rng = np.random.default_rng([seed, number])
    with pm.Model():
        build = (label, count, effect, rate)[number % 4]
        truth = build(rng, pm.Normal("centre", 0, 0.5), rng.normal(0, 2, 5))
        draws = pb.exact_posterior().sample(10, chains=1, random_seed=rng)
    expected = [truth(c) for c in draws.posterior["centre"].to_numpy()[0]]
    assert_allclose(draws.log_likelihood["y"][0], expected, atol=1e-4)


@pytest.mark.parametrize("noise", [1, 0.1])
def test_a_rows_effect_may_have_two_peaks(noise, seed):
    """A sum of two Cauchy variables is Cauchy, and an outlier may be due to either."""
    y = np.array([0.3, -1, 9])
    with pm.Model() as model:
        pm.Cauchy("y", pm.Cauchy("effect", 0, 1, shape=3), noise, observed=y)
    found = row_log_likelihoods(
        model, np.where(np.random.default_rng(seed).random((20, 3)) < 0.5, y, 0.1)
    )
    assert_allclose(found, np.tile(stats.cauchy.logpdf(y, 0, 1 + noise), (20, 1)), atol=0.01)


def test_a_row_with_a_flat_prior_has_no_prediction():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("effect", shape=2), observed=[0.0, 1.0])
    with pytest.warns(UserWarning, match="NaN for 2 rows of `y`"):
        assert np.isnan(row_log_likelihoods(model, np.array([[0.0, 1.0], [1.0, 2.0]]))).all()


def test_a_rounded_value_is_integrated_between_its_ends(seed):
    y = np.array([0.0, -1, 3])
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, 2, shape=3)
        pm.Uniform("y", effect - 0.5, effect + 0.5, observed=y)
    found = row_log_likelihoods(model, y + np.random.default_rng(seed).uniform(-0.5, 0.5, (30, 3)))
    assert (
        np.abs(found - np.log(stats.norm.cdf(y + 0.5, 0, 2) - stats.norm.cdf(y - 0.5, 0, 2))).max()
        < 2e-3
    )


def test_a_label_behind_a_rows_effect_is_summed_out_too(seed):
    y = np.array([0.2, 2.9, 1.5])
    with pm.Model():
        pm.Normal("y", pm.Normal("z", 3 * pm.Bernoulli("kind", 0.3, shape=3), 0.4), 0.3, observed=y)
        found = pb.exact_posterior().sample(5, chains=1, random_seed=seed).log_likelihood["y"][0]
    assert np.abs(found - np.log(stats.norm.pdf(y[:, None], [0, 3], 0.5) @ [0.7, 0.3])).max() < 1e-4


def row_log_likelihoods(model, effects):
    tree = az.from_dict({"posterior": {"effect": effects[None]}})
    arviz_groups.add_groups(tree, read_snapshot(Snapshot(model))[1], effects.T[:, None])
    return tree.log_likelihood["y"][0].to_numpy()


def test_a_hidden_state_is_summed_out_given_its_neighbours(seed):
    y, moves = np.array([0.1, 2.0, 1.1]), np.array([[0.9, 0.1], [0.3, 0.7]])
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=3)
        pm.Potential("moves", pt.log(pt.as_tensor(moves)[z[:-1], z[1:]]))
        pm.Normal("y", 2.0 * z, observed=y)
        draws = pb.exact_posterior().sample(20, chains=1, random_seed=seed)
    z = draws.posterior["z"].to_numpy()[0]
    weights = moves[z[:, 0]] * moves.T[z[:, 2]]
    expected = np.log(weights @ stats.norm.pdf(y[1], [0, 2]) / weights.sum(axis=1))
    assert_allclose(draws.log_likelihood["y"][0, :, 1], expected)


def test_a_wide_normal_has_a_log_likelihood_for_each_row(seed, monkeypatch):
    y = np.random.default_rng(seed).normal(size=(4, 15))
    with pm.Model():
        pm.MvNormal("y", np.zeros(15), pm.HalfNormal("noise") * np.eye(15) + 1, observed=y)
        exact = pb.exact_posterior()
    draws = exact.sample(3, random_seed=seed)
    spread = float(draws.posterior["noise"][0, 0]) * np.eye(15) + 1
    assert_allclose(
        draws.log_likelihood["y"][0, 0], stats.multivariate_normal.logpdf(y, cov=spread)
    )
    monkeypatch.setattr(arviz_groups, "_MAX_VALUES", 20)
    with pytest.warns(UserWarning, match="no `log_likelihood`"):
        exact.sample(3)


def test_swapped_labels_are_pointed_out(schools, seed, caplog):
    pb.exact_posterior(schools).sample(100, random_seed=seed)
    assert "swap" not in caplog.text
    with pm.Model():
        pm.NormalMixture(
            "y", [0.5, 0.5], pm.Normal("mu", 0, 5, shape=2), 0.5, observed=[-3, -3.2, 3, 2.7]
        )
        pb.exact_posterior().summary()
    assert "`mu` swap places" in caplog.text and "pt.sort" in caplog.text


def test_a_start_for_a_bound_moves_what_lies_within_it():
    with pm.Model() as model:
        bound = pm.Gamma("bound", 50, 1)
        pm.Uniform("inner", 0, bound)
    coordinates = read_model(model)[1]
    start = with_initvals(coordinates, np.array([[np.log(50), 0.0]]), {"bound": 2.0})
    assert coordinates.to_natural(start.T).ravel() == pytest.approx([2, 1])
