import numpy as np
import pymc as pm
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import integrate, stats

import ppl_bayes as pb


def test_random_bounds_against_integration(seed):
    for number in trials(6, 200):
        rng = np.random.default_rng([seed, number])
        shape, least, factors = rng.uniform(2.5, 6), rng.uniform(0.5, 3), rng.uniform(0.5, 2, 4)
        y = factors * rng.uniform(0, 3, 4)
        with pm.Model() as model:
            pm.Uniform("y", 0, factors * pm.Pareto("bound", shape, least), observed=y)
        exact, start = pb.exact_posterior(model), max(least, *(y / factors))

        def joint(x, k, shape=shape, least=least, factors=factors):
            return x**k * stats.pareto.pdf(x, shape, scale=least) / np.prod(factors * x)

        total, first, second = (
            integrate.quad(joint, start, np.inf, (k,), epsabs=0)[0] for k in range(3)
        )
        assert (exact.method, exact.error) == ("closed_form", 0)
        assert_allclose(exact.log_evidence, np.log(total), rtol=1e-7)
        assert_allclose(exact.mean("bound"), first / total, rtol=1e-7)
        assert_allclose(exact.sd("bound") ** 2, second / total - (first / total) ** 2, rtol=1e-5)
        assert_allclose([exact.map()["bound"], exact.ml()["bound"]], start)
    assert pb.check_draws(exact.sample(random_seed=seed), exact, alpha=1e-4).verdict == "agrees"


def test_a_discrete_variable_may_choose_the_bound():
    with pm.Model() as model:
        bounds = pm.Pareto("bounds", 3, [1, 2])
        pm.Uniform("y", 0, bounds[pm.Bernoulli("z", 0.5)], observed=[1.5])
    evidence = np.array([3 * m**3 / (4 * max(m, 1.5) ** 4) for m in (1, 2)])
    assert_allclose(pb.exact_posterior(model).marginal("z"), evidence / evidence.sum())


def test_a_shifted_bound_is_not_conjugate():
    with pm.Model() as model:
        pm.Uniform("y", 0, 1 + pm.Pareto("bound", 3, 1), observed=[1.5])
    with pytest.raises(pb.IntractableModelError, match="no closed form"):
        pb.exact_posterior(model, method="closed_form")
