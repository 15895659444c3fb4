from functools import partial

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ppl_bayes as pb

TOSSES = np.array([1, 1, 0, 1, 1, 1])


def coin(chance, tosses=TOSSES, name="toss"):
    with pm.Model() as model:
        pm.Bernoulli(name, chance() if callable(chance) else chance, observed=tosses)
    return model


def test_bayes_rule_over_models():
    with pm.Model() as halves:
        pm.Bernoulli("late", pm.Uniform("q"), observed=TOSSES[3:])
        pm.Bernoulli("early", pm.Uniform("p"), observed=TOSSES[:3])
    bent = pb.exact_posterior(coin(lambda: pm.Uniform("p"), name="flip"))
    models = {"fair": coin(0.5), "bent": bent, "halves": halves, "two heads": coin(1.0)}
    evidence = np.array([0.5**6, special.beta(6, 2), special.beta(3, 2) * special.beta(4, 1), 0])
    table = pb.compare(models, prior=dict(zip(models, [4, 1, 1, 1])))
    assert list(table.index) == ["fair", "bent", "halves", "two heads"]
    assert list(table) == ["log_evidence", "error", "probability", "log_bayes_factor"]
    assert_allclose(np.exp(table["log_evidence"]), evidence)
    assert_allclose(table["probability"], evidence * [4, 1, 1, 1] / (evidence @ [4, 1, 1, 1]))
    assert_allclose(np.exp(table["log_bayes_factor"]), evidence / evidence.max())


def with_a_potential():
    pm.Potential("lean", pm.math.log(p := pm.Uniform("p")))
    return p


def two_chances():
    return pm.math.switch(pm.Bernoulli("z", 0.1), 0.8, 0.5)


@pytest.mark.parametrize(
    ("rival", "cause"),
    [
        (lambda: coin(0.4, TOSSES[::-1]), "different data"),
        (lambda: coin(0.4, TOSSES[:4]), "6 of `toss`, against 4 of `toss`"),
        (lambda: coin(lambda: pm.math.sigmoid(pm.Flat("x"))), "`x` is improper"),
        (lambda: coin(lambda: pm.Normal("p", 0.5, 0.3)), "prior gives `toss` invalid parameters"),
        (lambda: coin(lambda: pm.math.sigmoid(pm.math.log(pm.Normal("x")))), "invalid parameters"),
        (lambda: coin(with_a_potential), "Potential `lean` is prior or data"),
        (lambda: pb.exact_posterior(coin(two_chances)).given({"z": 1}), "not given the same `z`"),
    ],
)
def test_unfair_comparisons_are_refused(rival, cause):
    with pytest.raises(ValueError, match=cause):
        pb.compare({"fair": coin(0.5), "rival": rival()})


@pytest.mark.parametrize("prior", [{"other": 1}, {"fair": -1}, {"fair": 0}, [1]])
def test_a_bad_prior(prior):
    with pytest.raises(ValueError, match="`prior`"):
        pb.compare({"fair": coin(0.5)}, prior=prior)


def test_what_both_are_given_counts_as_data():
    first, second = (pb.exact_posterior(coin(two_chances)) for _ in range(2))
    table = pb.compare({"a": first.given({"z": 1}), "b": second.given({"z": True})})
    assert_allclose(np.exp(table["log_evidence"]), 0.1 * 0.8**5 * 0.2)


def observing(build, data):
    with pm.Model() as model:
        build("y", observed=data)
    return model


PLAIN = partial(pm.Exponential, lam=1)
HURDLE = partial(pm.HurdleGamma, psi=0.5, alpha=1, beta=1)


def censored(name, observed, lower=None, upper=3):
    pm.Censored(name, pm.Exponential.dist(1), lower, upper, observed=observed)


@pytest.mark.parametrize(
    ("first", "second", "data"),
    [
        (PLAIN, HURDLE, [0, 1.5]),
        (PLAIN, censored, [3, 1.5]),
        (HURDLE, censored, [0, 3]),
        (PLAIN, partial(pm.Poisson, mu=1), [0, 2]),
        (partial(pm.Dirichlet, a=[1, 1]), pm.Uniform, [0.3, 0.7]),
    ],
)
def test_a_probability_is_not_weighed_against_a_density(first, second, data):
    with pytest.raises(ValueError, match="depend on the data's units"):
        pb.compare({"a": observing(first, data), "b": observing(second, data)})


def test_censoring_that_no_datum_meets_is_no_obstacle():
    table = pb.compare({"a": observing(PLAIN, [1, 2.0]), "b": observing(censored, [1, 2.0])})
    assert_allclose(table["log_evidence"], -3)


GAP = np.array([0.3, np.nan])


@pytest.mark.parametrize(
    "centre",
    [
        lambda: GAP.mean(),
        lambda: pm.math.switch(pm.Bernoulli("z", 0.5), GAP.mean(), 0),
        lambda: ((x := pm.Data("x", [2.0, 2.0])) - x.mean())[0] / x.std(),
    ],
)
def test_a_nan_is_named(centre):
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("scale", 1 + centre()), observed=[0.5, 1])
    with pytest.raises(ValueError, match=r"`scale` depends, has a missing value \(NaN\)"):
        pb.compare({"gap": model})


def test_an_observed_nan_is_named():
    with pm.Model() as model:
        pm.Gamma("y", 2, pm.Exponential("rate"), shape=2)
    with pytest.raises(ValueError, match=r"observed `y` has a missing value \(NaN\) at \[1\]"):
        pb.exact_posterior(pm.observe(model, {"y": GAP}))
