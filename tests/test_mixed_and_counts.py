import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import ppl_bayes as pb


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
