import numpy as np
import pymc as pm
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import integrate, stats

import ppl_bayes as pb


@pytest.mark.parametrize("number", trials(4, 100))
def test_a_precision_for_each_reading_is_a_student_t(number, seed):
    rng = np.random.default_rng([seed, number])
    count, shape, unit = rng.integers(4, 9), rng.uniform(1, 4), 10 ** rng.uniform(-3, 3)
    place, factors = unit * rng.normal(0, 100), rng.uniform(0.5, 2, count)
    y, rate = place + unit * rng.standard_t(3, count), shape * unit**2
    with pm.Model() as model:
        tau = factors * pm.Gamma("precision", shape, rate, shape=int(count))
        spread = {"tau": tau} if number % 2 else {"sigma": tau**-0.5}
        pm.Normal("y", pm.Normal("mu", place, 5 * unit), observed=y, **spread)
    exact, mu = pb.exact_posterior(model), place + unit * np.linspace(-40, 40, 16001)
    joint = stats.t.pdf(y[:, None], 2 * shape, mu, unit / np.sqrt(factors[:, None])).prod(axis=0)
    joint *= stats.norm.pdf(mu, place, 5 * unit)
    total = integrate.simpson(joint, x=mu)
    means = (shape + 0.5) / (rate + factors[:, None] * (y[:, None] - mu) ** 2 / 2)
    assert "closed form (Gamma)" in exact.explain()
    assert_allclose(exact.log_evidence, np.log(total), atol=1e-7, rtol=0)
    assert_allclose(
        exact.mean("precision"), integrate.simpson(means * joint, x=mu) / total, rtol=1e-6
    )
