import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import ppl_bayes as pb
from ppl_bayes.posterior.laws.quantiles import by_bisection


def test_many_independent_mixed_groups():
    y = np.random.default_rng(0).normal(0, 2, 60)
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.3, shape=60)
        effect = pm.Normal("effect", 0, 3, shape=60)
        pm.Normal("y", on * effect, 1, observed=y)
    scores = np.log([[0.7], [0.3]]) + stats.norm.logpdf(y, 0, [[1], [np.sqrt(10)]])
    chance = softmax(scores, axis=0)[1]
    exact = pb.exact_posterior(model)
    assert (exact.method, exact.error) == ("mixed", 0)
    assert_allclose(exact.log_evidence, logsumexp(scores, axis=0).sum())
    assert_allclose(exact.mean("effect"), chance * 0.9 * y)
    cut = exact.quantile("effect", 0.3).values
    below = chance * stats.norm.cdf(cut, 0.9 * y, 0.9**0.5) + (1 - chance) * stats.norm.cdf(
        cut, 0, 3
    )
    assert_allclose(below, 0.3)
    assert (exact.map(var_names="on")["on"] == (chance > 0.5)).all()
    with pytest.raises(pb.IntractableModelError, match="`effect` cannot be maximised with `on`"):
        exact.map(var_names="effect")


def test_a_model_indicator_and_integrated_noise():
    with pm.Model() as model:
        biased = pm.Bernoulli("biased", 0.5)
        pm.Binomial("heads", 10, pt.switch(biased, pm.Beta("bias", 1, 1), 0.5), observed=9)
    odds = (1 / 11) / stats.binom.pmf(9, 10, 0.5)
    exact = pb.exact_posterior(model)
    assert exact.error == 0
    assert_allclose(exact.mean("biased"), odds / (1 + odds))
    assert_allclose(exact.mean("bias"), (odds * 10 / 12 + 0.5) / (1 + odds))


def test_a_thinned_poisson_count_is_truncated_with_a_bound():
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("n", 8), 0.25, observed=60)
    exact = pb.exact_posterior(model)
    assert exact.error_kind == "bound"
    assert 0 < exact.error < 1e-12
    assert_allclose(exact.log_evidence, stats.poisson.logpmf(60, 2), atol=1e-11)
    assert_allclose(exact.mean("n"), 66)
    with pytest.raises(pb.IntractableModelError, match="tail that was cut off"):
        exact.given({"n": 10_000})


@pytest.mark.parametrize(
    ("build", "law"),
    [
        (lambda: pm.Geometric("n", 0.05), stats.geom(0.05)),
        (lambda: pm.NegativeBinomial("n", n=3, p=0.2), stats.nbinom(3, 0.2)),
        (lambda: pm.Poisson("n", pm.Gamma("rate", 3, 0.25)), stats.nbinom(3, 0.2)),
        (lambda: pm.Binomial("n", pm.Poisson("all", 20), 0.5), stats.poisson(10)),
    ],
)
def test_the_bound_covers_the_mass_that_is_cut_off(build, law):
    with pm.Model() as model:
        pm.Normal("y", build(), 30, observed=50)
    counts = np.arange(5000)
    scores = law.logpmf(counts) + stats.norm.logpdf(50, counts, 30)
    exact = pb.exact_posterior(model)
    last = int(exact.marginal("n")["value"][-1])
    assert softmax(scores)[last + 1 :].sum() <= exact.error < 1e-12
    assert_allclose(exact.log_evidence, logsumexp(scores), atol=1e-10)


def test_a_count_is_refused_where_no_bound_exists():
    with pm.Model() as model:
        n = pm.Poisson("n", 2)
        pm.Potential("reward", 0.001 * n**2)
    with pytest.raises(pb.IntractableModelError, match="`n` has infinitely many .* `reward`"):
        pb.exact_posterior(model)


def test_answers_that_live_in_the_cut_tail_are_refused():
    with pm.Model() as model:
        tosses = pm.Geometric("tosses", 0.5)
        pm.Deterministic("prize", 2.0**tosses)
        pm.Deterministic("square", tosses**2)
        pm.Bernoulli("won", 1 - 0.9**tosses, observed=1)
    exact, counts = pb.exact_posterior(model), np.arange(1, 200)
    weights = 0.5**counts * (1 - 0.9**counts)
    assert_allclose(exact.mean("square"), weights @ counts**2 / weights.sum())
    for ask in (exact.ml, lambda: exact.mean("prize"), lambda: exact.quantile("tosses", 1)):
        with pytest.raises(pb.IntractableModelError, match="`tosses`"):
            ask()


COUNTS = np.arange(3000)


def at_least(floor, law):
    return np.where(floor <= COUNTS, law.pmf(COUNTS) / law.sf(floor - 1), 0)


@pytest.mark.parametrize(
    ("build", "prior"),
    [
        (lambda: pm.Truncated("n", pm.Poisson.dist(3), lower=12), at_least(12, stats.poisson(3))),
        (
            lambda: pm.Truncated("n", pm.NegativeBinomial.dist(n=0.2, p=0.1), lower=30),
            at_least(30, stats.nbinom(0.2, 0.1)),
        ),
        (
            lambda: pm.ZeroInflatedPoisson("n", 0.6, 9),
            0.4 * (COUNTS == 0) + 0.6 * stats.poisson(9).pmf(COUNTS),
        ),
        (
            lambda: pm.HurdlePoisson("n", 0.6, 2),
            0.4 * (COUNTS == 0) + 0.6 * at_least(1, stats.poisson(2)),
        ),
        (
            lambda: pm.Mixture("n", [0.9, 0.1], [pm.Poisson.dist(2), pm.Geometric.dist(0.1)]),
            0.9 * stats.poisson(2).pmf(COUNTS) + 0.1 * stats.geom(0.1).pmf(COUNTS),
        ),
    ],
)
def test_counts_that_are_mixed_or_have_a_floor(build, prior):
    with pm.Model() as model:
        pm.Bernoulli("missed", pt.sigmoid(2 - build() / 20), observed=0)
    joint = prior * expit(COUNTS / 20 - 2)
    exact = pb.exact_posterior(model)
    last = int(exact.marginal("n")["value"][-1])
    assert joint[last + 1 :].sum() / joint.sum() <= exact.error < 1e-12
    assert_allclose(exact.log_evidence, np.log(joint.sum()), atol=1e-10)
    assert_allclose(exact.mean("n"), joint @ COUNTS / joint.sum())


def test_the_cut_tail_also_counts_through_continuous_variables():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        n = pm.Poisson("n", rate)
        pm.Exponential("wild", 3.0**-n)
        pm.Normal("tame", 1.1**n, 1)
        pm.Deterministic("growth", pt.exp(0.9 * rate))
        pm.Deterministic("share", 1 / (1 + n))
    exact = pb.exact_posterior(model)
    assert_allclose(exact.mean("tame"), 1 / 0.9**2)
    assert_allclose([exact.mean("rate"), exact.sd("rate")], [2, 2**0.5])
    assert exact.quantile("n", 0) == 0
    for ask in (
        lambda: exact.mean("wild"),
        lambda: exact.mean("growth"),
        lambda: exact.quantile("share", 0),
    ):
        with pytest.raises(pb.IntractableModelError, match="`n` .*cut off"):
            ask()


def test_a_large_count_has_its_moments():
    with pm.Model() as model:
        pm.Deterministic("square", pm.Poisson("n", 10_000) ** 2)
    assert_allclose(pb.exact_posterior(model).mean("square"), 10_000**2 + 10_000)


def test_a_rare_state_counts_where_it_makes_a_function_huge():
    with pm.Model() as model:
        pm.Deterministic("size", pt.exp(pm.Normal("x", 60 * pm.Bernoulli("rare", 1e-20), 1)))
    assert_allclose(pb.exact_posterior(model).mean("size"), np.exp(0.5) + 1e-20 * np.exp(60.5))


def test_a_far_bound_gives_way_to_the_priors_tail():
    with pm.Model() as model:
        n = pm.Truncated("n", pm.Poisson.dist(3), upper=10**6, shape=2)
        pm.Binomial("seen", n.sum(), 0.5, observed=4)
    exact = pb.exact_posterior(model)
    assert exact.error_kind == "bound"
    assert_allclose(exact.mean("n"), (4 + 3) / 2)


def test_a_density_that_rises_into_the_cut_tail_has_no_map():
    with pm.Model() as model:
        pm.Normal("x", 0, 0.45 ** pm.Geometric("n", 0.5))
    exact = pb.exact_posterior(model)
    assert exact.map(var_names="n")["n"] == 1
    with pytest.raises(pb.IntractableModelError, match="highest in the tail of `n`"):
        exact.map()


def test_quantiles_of_a_mixture_far_below_one():
    with pm.Model() as model:
        used, rate = pm.Bernoulli("used", 0.5), pm.Gamma("rate", 0.01, 0.01)
        pm.Poisson("y", pt.switch(used, rate, 1.0), observed=[1, 0, 2])
    exact, levels = pb.exact_posterior(model), [0.01, 0.055, 0.5]
    cuts = exact.quantile("rate", levels).values
    below = stats.gamma.cdf(cuts[:, None], [0.01, 3.01], scale=[100, 1 / 3.01])
    assert_allclose(below @ exact.marginal("used").values, levels)


@given(st.floats(-1e299, 1e299), st.floats(0, 1e299), st.floats(0, 1e299))
def test_bisection_finds_a_step_to_the_last_bit(step, below, above):
    ends = np.array([step - below]), np.array([step + above])
    assert by_bisection(lambda x: 1.0 * (x >= step), np.array(0.5), *ends) == step


@pytest.mark.parametrize("noise", ["known", "unknown"])
def test_a_mean_far_from_zero_is_averaged_over_states_to_its_last_digits(noise, seed):
    gaps = (1e9 + np.random.default_rng(seed).normal(0, 0.1, 3000)) - 1e9

    def mean(origin):
        with pm.Model():
            centre = pm.Normal("centre", origin + 0.1 * pm.Bernoulli("high", 0.5), 0.1)
            scale = 0.1 if noise == "known" else pm.HalfNormal("scale")
            pm.Normal("y", centre, scale, observed=origin + gaps)
            return float(pb.exact_posterior().mean("centre")) - origin

    assert mean(1e9) == pytest.approx(mean(0), abs=2e-6)
