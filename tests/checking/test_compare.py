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


def ordered_chance():
    return pm.math.sigmoid(
        pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])[0]
    )


@pytest.mark.parametrize(
    ("rival", "cause"),
    [
        (lambda: coin(0.4, TOSSES[::-1]), "different data"),
        (lambda: coin(0.4, TOSSES[:4]), "6 of `toss`, against 4 of `toss`"),
        (lambda: coin(lambda: pm.math.sigmoid(pm.Flat("x"))), "`x` is improper"),
        (lambda: coin(ordered_chance), "cuts off part of the prior"),
    ],
)
def test_unfair_comparisons_are_refused(rival, cause):
    with pytest.raises(ValueError, match=cause):
        pb.compare({"fair": coin(0.5), "rival": rival()})


@pytest.mark.parametrize("prior", [{"other": 1}, {"fair": -1}, {"fair": 0}, [1]])
def test_a_bad_prior(prior):
    with pytest.raises(ValueError, match="`prior`"):
        pb.compare({"fair": coin(0.5)}, prior=prior)


def test_a_density_without_its_constant_has_no_evidence():
    neighbours = np.eye(3, k=1) + np.eye(3, k=-1)
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("u", np.zeros(3), neighbours, 0.5, 1.0), observed=[0.5, 1, 0])
    assert pb.exact_posterior(model).log_evidence is None
    with pytest.raises(ValueError, match="leaves a constant out of the density of `u`"):
        pb.compare({"car": model})


def test_a_hurdle_against_a_plain_density_warns():
    with pm.Model() as hurdle:
        pm.HurdleGamma("y", pm.Beta("p", 1, 1), 1, 1, observed=[0, 1.5])
    with pm.Model() as plain:
        pm.Exponential("y", pm.Gamma("rate", 1, 1), observed=[0, 1.5])
    with pytest.warns(UserWarning, match="depends on the data's units"):
        pb.compare({"hurdle": hurdle, "plain": plain})
