"""Enumeration and elimination against slow sums."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases.random_models import random_model
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_expit, logsumexp, softmax

import ppl_bayes as pb

METHODS = ["enumeration", "elimination"]
seeds = st.integers(0, 10**6)


def mass_by_value(states, weights, *names):
    found = {}
    for state, weight in zip(states, weights):
        key = tuple(state[name] for name in names)
        found[key] = found.get(key, 0) + weight
    return found


@given(seeds, st.sampled_from(METHODS))
def test_random_models_equal_the_slow_sum(seed, method):
    model, states, log_prior, log_likelihood = random_model(seed)
    exact = pb.exact_posterior(model, method=method)
    weights = softmax(log_prior + log_likelihood)
    assert (exact.method, exact.error, exact.error_kind) == (method, 0, "zero")
    assert_allclose(exact.log_evidence, logsumexp(log_prior + log_likelihood), atol=1e-11)
    for name, marginal in exact.marginals().items():
        expected = mass_by_value(states, weights, name)
        found = dict(zip(marginal["value"].values, marginal.values))
        assert_allclose([found.get(v, 0) for (v,) in expected], list(expected.values()), atol=1e-12)
        assert_allclose(exact.mean(name), weights @ [s[name] for s in states], atol=1e-12)
    ranked = np.sort(weights[weights > 0])[::-1][:5]
    assert_allclose([h.probability for h in exact.top(5)], ranked, rtol=1e-9)
    assert exact.map().n_ties == np.isclose(weights, weights.max(), 1e-11, 0).sum()
    possible = log_likelihood[log_prior > -np.inf]
    assert_allclose(exact.ml().log_score, possible.max(), atol=1e-11)
    assert exact.ml().n_ties == np.isclose(possible, possible.max(), 0, 1e-11).sum()
    last = model.free_RVs[-1].name
    for name in (last, "total"):
        best = max(mass_by_value(states, weights, name).values())
        assert_allclose(exact.map(var_names=name).probability, best, rtol=1e-9)


@given(seeds, st.sampled_from(METHODS), st.sampled_from(["v0", "total"]))
def test_given_equals_conditioning_the_slow_sum(seed, method, name):
    model, states, log_prior, log_likelihood = random_model(seed)
    exact = pb.exact_posterior(model, method=method)
    weights = softmax(log_prior + log_likelihood)
    value = states[np.random.default_rng(seed).choice(len(states), p=weights)][name]
    kept = weights * [state[name] == value for state in states]
    learned = exact.given({name: value})
    assert_allclose(exact.probability({name: value}), kept.sum(), rtol=1e-9)
    assert_allclose(learned.log_evidence, exact.log_evidence + np.log(kept.sum()), atol=1e-10)
    assert_allclose(learned.map().probability, kept.max() / kept.sum(), rtol=1e-9)
    for other in states[0]:
        expected = kept @ [state[other] for state in states] / kept.sum()
        assert_allclose(learned.mean(other), expected, atol=1e-10)
    assert (learned.sample(20, random_seed=seed).posterior[name] == value).all()


@given(seeds)
def test_supports_contain_every_prior_draw(seed):
    model, *_ = random_model(seed)
    exact = pb.exact_posterior(model)
    draws = pm.draw(model.free_RVs, 50, random_seed=seed, mode="FAST_COMPILE")
    for rv, values in zip(model.free_RVs, draws):
        assert (exact.marginal(rv.name).sel(value=values) > 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_independent_draws_follow_the_joint(method, seed):
    model, states, log_prior, log_likelihood = random_model(5)
    names = [rv.name for rv in model.free_RVs]
    weights = softmax(log_prior + log_likelihood)
    draws = pb.exact_posterior(model, method=method).sample(10_000, random_seed=seed).posterior
    rows = np.column_stack([draws[name].values.ravel() for name in names])
    counts = np.array([(rows == [s[n] for n in names]).all(axis=1).sum() for s in states])
    assert len(names) > 2
    assert counts[weights == 0].sum() == 0
    assert stats.binom.sf(counts - 1, len(rows), weights).min() > 1e-7


TABLE = np.random.default_rng(0).normal(size=(3, 3, 2))
ARRAY_EXPRESSIONS = {
    "slices": lambda z, xp: xp.sum(z[1:] * z[:-1]) - z[::-2].sum() * 0.3,
    "two indices": lambda z, xp: xp.asarray(TABLE)[z[1:], z[:-1], 1].sum(),
    "split indices": lambda z, xp: xp.asarray(TABLE)[z, :, z % 2][:, 1].sum(),
    "negative index": lambda z, xp: xp.asarray(TABLE[0, :, 0])[z - 3].sum(),
    "index of itself": lambda z, xp: 0.7 * z[z].sum(),
    "index grid": lambda z, xp: xp.asarray(TABLE[..., 0])[z[:, None], z[None, :2]].sum(),
    "running sum": lambda z, xp: -0.1 * (xp.cumsum(z) ** 2).sum(),
    "product": lambda z, xp: xp.log(xp.prod(z + 0.5)),
    "matrix product": lambda z, xp: xp.tanh(z.reshape((2, 2)) @ TABLE[0, :2]).sum(),
    "extremes": lambda z, xp: z.max() * 0.4 - z.min() + xp.any(z > 1) * 0.2 + xp.all(z) * 0.1,
    "bits": lambda z, xp: ((z[0] & z[1]) + (z[1] | z[2]) * (z[2] ^ z[3])) * 0.3,
    "division": lambda z, xp: ((z.sum() - 4) // 3 + (z.sum() - 4) % 3) * 0.5,
    "joins": lambda z, xp: xp.concatenate([z[2:], z[:1]]) @ np.array([0.1, -0.5, 0.9]),
    "casts": lambda z, xp: ((z - 1.5) * 1.3).astype("int64").sum() * 0.2,
    "sort (a black box)": lambda z, xp: 0.5 * xp.sort(z)[1],
    "varying length (a black box)": lambda z, xp: 0.5 * z[: z[0]].sum(),
}


class Symbolic:
    asarray = staticmethod(pt.as_tensor)

    def __getattr__(self, name):
        return getattr(pt, name)


@pytest.mark.parametrize("name", ARRAY_EXPRESSIONS)
def test_array_expressions_mean_what_numpy_means(name):
    expression = ARRAY_EXPRESSIONS[name]
    with pm.Model() as model:
        pm.Potential("score", expression(pm.DiscreteUniform("z", 0, 2, shape=4), Symbolic()))
    states = np.array(list(itertools.product(range(3), repeat=4)))
    scores = np.array([expression(state, np) for state in states])
    for method in METHODS:
        exact = pb.exact_posterior(model, method=method)
        assert_allclose(exact.log_evidence, logsumexp(scores) - np.log(81), atol=1e-7)
        assert_allclose(exact.mean("z"), softmax(scores) @ states, atol=1e-7)


def test_a_scan_over_discrete_variables():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=3)
        level = pytensor.scan(
            lambda bit, last: 0.5 * last + bit, z, pt.zeros((), "float64"), return_updates=False
        )
        pm.Normal("y", level[-1], 1, observed=1.0)
    states = np.array(list(itertools.product(range(2), repeat=3)))
    weights = softmax(stats.norm.logpdf(1.0, states @ [0.25, 0.5, 1]))
    assert_allclose(pb.exact_posterior(model).mean("z"), weights @ states)


def test_streaming_equals_elimination_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        z = pm.Bernoulli("z", rng.uniform(0.2, 0.8, 23))
        pm.Potential("links", (rng.normal(size=22) * z[1:] * z[:-1]).sum())
        pm.Deterministic("ends", z[0] + z[-1])
    one, two = (pb.exact_posterior(model, method="enumeration", n_jobs=n) for n in (1, 2))
    eliminated = pb.exact_posterior(model)
    assert eliminated.method == "elimination"
    assert one.log_evidence == two.log_evidence
    assert one.sample(5, random_seed=1).posterior.equals(two.sample(5, random_seed=1).posterior)
    for name in ("z", "ends"):
        assert_allclose(two.marginal(name), eliminated.marginal(name), rtol=1e-10)
    for ours, theirs in zip(two.top(3), eliminated.top(3), strict=True):
        assert (ours["z"] == theirs["z"]).all()


def test_a_factor_too_large_to_store_is_streamed():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.3, shape=24)
        pm.Normal("y", z.sum(), 2, observed=15)
    counts = np.arange(25)
    scores = stats.binom.logpmf(counts, 24, 0.3) + stats.norm.logpdf(15, counts, 2)
    exact = pb.exact_posterior(model)
    assert_allclose(exact.log_evidence, logsumexp(scores), atol=1e-10)
    assert_allclose(exact.mean("z"), softmax(scores) @ counts / 24, atol=1e-10)


def test_a_long_chain_does_not_underflow():
    rng = np.random.default_rng(0)
    steps, move = 3000, rng.dirichlet(np.ones(3), 3)
    y = rng.normal(1, 2, steps)
    with pm.Model() as model:
        z = pm.Categorical("z", np.full(3, 1 / 3), shape=steps)
        pm.Potential("links", pt.as_tensor(np.log(3 * move))[z[:-1], z[1:]].sum())
        pm.Normal("y", z, 0.5, observed=y)
        pm.Deterministic("visits", z.sum())
    emit = stats.norm.logpdf(y[:, None], np.arange(3), 0.5)
    forward = best = emit[0] - np.log(3)
    for row in emit[1:]:
        forward = row + logsumexp(forward[:, None] + np.log(move), axis=0)
        best = row + (best[:, None] + np.log(move)).max(axis=0)
    exact = pb.exact_posterior(model)
    assert_allclose(exact.log_evidence, logsumexp(forward), rtol=1e-12)
    assert_allclose(exact.marginal("z")[-1], softmax(forward), atol=1e-9)
    assert_allclose(exact.map().log_score, best.max(), rtol=1e-12)
    assert_allclose(exact.mean("visits"), exact.mean("z").sum())
    visits = exact.marginal("visits")
    assert_allclose([visits.sum(), visits @ visits["value"]], [1, exact.mean("z").sum()])


def test_equal_factors_stay_distinct():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5)
        pm.Bernoulli("y", pt.switch(z, 0.8, 0.4), observed=[1, 1, 1])
        pm.Potential("a", pt.stack([z, z]).sum())
        pm.Potential("b", 1.0 * z)
    odds = 8 * np.exp(3)
    for method in METHODS:
        assert_allclose(pb.exact_posterior(model, method=method).mean("z"), odds / (1 + odds))


def test_ties_are_counted_beyond_what_can_be_listed():
    with pm.Model() as model:
        pm.Bernoulli("z", 0.5, shape=70)
    best = pb.exact_posterior(model).map()
    assert best.n_ties == 2**70
    assert len({tie["z"].tobytes() for tie in best.ties}) == 100


def test_extreme_logits_keep_their_precision():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5)
        pm.Bernoulli("y", logit_p=800 + z, observed=0)
        pm.Categorical("c", logit_p=pt.stack([0.0, -900.0 - z]), observed=1)
    scores = log_expit(-800 - np.arange(2)) - 900 - np.arange(2) + np.log(0.5)
    assert_allclose(pb.exact_posterior(model).log_evidence, logsumexp(scores), rtol=1e-13)


def test_results_keep_labels_and_ignore_later_changes_to_the_model():
    with pm.Model(coords={"town": ["Ayr", "Bray"], "wet_states": ["dry", "wet"]}) as model:
        chance = pm.Data("chance", [0.1, 0.6], dims="town")
        wet = pm.Bernoulli("wet", chance, dims="town")
        pm.Deterministic("scaled", wet * chance, dims="town")
        exact = pb.exact_posterior()
    pm.set_data({"chance": [0.9, 0.9]}, model=model)
    assert exact.marginal("wet").dims == ("town", "value")
    assert_allclose(exact.marginal("wet").sel(town="Bray", value=1), 0.6)
    assert_allclose(exact.mean("scaled"), [0.01, 0.36])
    assert_allclose(exact.probability({"wet": ["dry", "wet"]}), 0.54)
    assert list(exact.summary().index) == ["wet[Ayr]", "wet[Bray]"]
    with pytest.raises(ValueError, match="no state 'damp'. Its states are dry, wet"):
        exact.given({"wet": ["damp", "wet"]})


def test_imputed_values_and_truncated_supports():
    with pm.Model() as model:
        x = pm.Bernoulli("x", 0.3, observed=np.ma.masked_less([1, -1], 0))
        n = pm.Truncated("n", pm.Poisson.dist(2), upper=3)
        pm.Normal("y", x.sum() + n, 1, observed=2.0)
    prior = np.outer([0.7, 0.3], stats.poisson.pmf(range(4), 2))
    joint = prior * stats.norm.pdf(2.0, 1 + np.add.outer(range(2), range(4)))
    exact = pb.exact_posterior(model)
    assert exact.error_kind == "zero"
    assert_allclose(exact.marginal("n"), joint.sum(axis=0) / joint.sum())
    assert_allclose(exact.mean("x"), [1, joint[1].sum() / joint.sum()])


@pytest.mark.parametrize("method", METHODS)
def test_an_index_beyond_its_array_matters_only_where_it_is_possible(method):
    def build(weights):
        with pm.Model() as model:
            row = pm.Categorical("row", weights)
            pm.Bernoulli("y", pt.as_tensor([0.2, 0.6])[row], observed=1)
        return model

    assert_allclose(pb.exact_posterior(build([0.5, 0.5, 0]), method=method).mean("row"), 0.75)
    with pytest.raises(ValueError, match="undefined .* row = 2"):
        pb.exact_posterior(build([0.4, 0.4, 0.2]), method=method)


def test_impossible_data_name_the_rows_that_conflict():
    with pm.Model(coords={"day": list("abcde")}) as model:
        h = pm.Bernoulli("h", 0.5, shape=3)
        pm.Bernoulli("play", 1.0 * h[[0, 1, 2, 1, 0]], observed=[1, 1, 0, 0, 1], dims="day")
    with pytest.raises(pb.ImpossibleDataError, match=r"`play\[b\]` = 1, `play\[d\]` = 0 together"):
        pb.exact_posterior(model)


def test_a_model_that_is_too_large_is_refused_by_name():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("h", 0.5, shape=40) @ np.sqrt(np.arange(1, 41)), 1, observed=3)
    with pytest.raises(pb.IntractableModelError, match="1,099,511,627,776 .* limit .* `h`"):
        pb.exact_posterior(model)


def test_a_misreading_of_the_model_raises(monkeypatch):
    from ppl_bayes.graph.pymc import tracer

    honest = tracer.elementwise
    monkeypatch.setattr(
        tracer, "elementwise", lambda t, name, *rest: honest(t, name.replace("Sub", "Add"), *rest)
    )
    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("k", 1, 5), 1, observed=3)
    with pytest.raises(pb.VerificationError, match="reads the density of `y` differently"):
        pb.exact_posterior(model)


def test_missing_predictors_are_named():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.5) * np.array([1, np.nan]), 1, observed=[0, 1])
    with pytest.raises(ValueError, match=r"`y` depends, has a missing value \(NaN\) at \[1\]"):
        pb.exact_posterior(model)


def test_a_network_of_many_separate_variables():
    move = np.array([[0.9, 0.1], [0.3, 0.7]])
    with pm.Model() as model:
        state = pm.Bernoulli("s0", 0.0)
        for step in range(1, 40):
            state = pm.Categorical(f"s{step}", pt.as_tensor(move)[state])
        pm.Normal("y", state, 1, observed=1.0)
    joint = np.linalg.matrix_power(move, 39)[0] * stats.norm.pdf(1, [0, 1])
    assert_allclose(pb.exact_posterior(model).marginal("s39"), joint / joint.sum())
