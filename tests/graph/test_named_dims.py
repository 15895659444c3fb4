"""Models written with ``pymc.dims``, against PyMC's own density of them and against closed forms."""

import itertools
import warnings

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import ppl_bayes as pb

with warnings.catch_warnings(action="ignore"):
    import pymc.dims as pmd

COORDS = {"group": ["a", "b"], "row": range(4), "kind": list("xyz")}


def test_a_discrete_model_with_reordered_dims_equals_a_sum_of_its_density(seed):
    with pm.Model(coords=COORDS) as model:
        on = pmd.Bernoulli("on", pmd.as_xtensor(np.array([0.2, 0.5, 0.7]), dims="kind"))
        used = pmd.Bernoulli("used", 0.2 + 0.5 * on, dims=("kind", "group"))
        x = pmd.Data("x", np.arange(8).reshape(4, 2) / 4, dims=("row", "group"))
        mean = pmd.Deterministic("mean", (x * used.sum("kind")).sum("group"))
        pmd.Normal("y", mean, 1.0, observed=pmd.Data("seen", np.array([0, 2, 4, 5.0]), dims="row"))
        pmd.Potential("few", -0.3 * on.sum())
    states, logp = np.array(list(itertools.product((0, 1), repeat=9))), model.compile_logp()
    logs = [logp({"on": each[:3], "used": each[3:].reshape(3, 2)}) for each in states]
    exact, expected = pb.exact_posterior(model), (softmax(logs) @ states[:, 3:]).reshape(3, 2)
    assert_allclose(exact.log_evidence, logsumexp(logs))
    assert_allclose(exact.mean("used").transpose("kind", "group"), expected)
    assert_allclose(pb.predict(exact, "y", data={"x": [[1, 0]]}).mean, [expected[:, 0].sum()])
    pb.check_draws(pb.sample(model, random_seed=seed), exact, alpha=1e-4).raise_unless_agrees()


def test_default_transforms_are_kept_and_others_refused():
    with pm.Model(coords=COORDS) as model:
        shares = pmd.Dirichlet("shares", pmd.as_xtensor(np.ones(3), dims="kind"), core_dims="kind")
        seen = pmd.as_xtensor(np.array([0, 1, 1, 2]), dims="row")
        pmd.Categorical("seen", p=shares, core_dims="kind", observed=seen)
        pm.Bernoulli("plain", pmd.Uniform("rate", 0, 1).values, observed=1)
    exact = pb.exact_posterior(model)
    assert_allclose(exact.mean("shares").sel(kind=list("xyz")), np.array([2, 3, 2]) / 7)
    assert_allclose(exact.mean("rate"), 2 / 3)
    with model:
        pmd.Normal("positive", transform=pmd.distributions.transforms.log_transform)
    with pytest.raises(pb.IntractableModelError, match="`positive` is a `pymc.dims` variable"):
        pb.exact_posterior(model)
