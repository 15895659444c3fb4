"""Crossed Gaussian effects by the normal equations and an interpolant, against dense algebra."""

import numpy as np
import pymc as pm
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import ppl_bayes as pb
from ppl_bayes.collapse.parts import least_squares
from ppl_bayes.collapse.parts.fill import Fill
from ppl_bayes.collapse.parts.schur import Schur
from ppl_bayes.integrate.interpolant import InterpolatedIntegral


@pytest.mark.parametrize("number", trials(8, 300))
def test_the_factor_of_a_random_sparse_matrix(number, seed):
    rng = np.random.default_rng([seed, number])
    size = int(rng.integers(5, 60))
    root = rng.normal(size=(2 * size, size)) * (rng.random((2 * size, size)) < 2.5 / size)
    root[0, :2] = 1
    matrix, x = root.T @ root + np.eye(size), rng.normal(size=(size, 3))
    rows, columns = rng.permutation(np.argwhere(np.triu(matrix))).T
    found = Schur(Fill(rows, columns, size), rows, columns).factor(matrix[rows, columns])
    assert 2 * np.log(found.pivots).sum() == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(found.backward(found.forward(x)), np.linalg.solve(matrix, x), atol=1e-10)
    assert_allclose(found.forward(found.coloured(x)), x, atol=1e-10)
    assert_allclose(
        found.variances(sparse.csr_array(x.T)), np.diag(x.T @ np.linalg.solve(matrix, x))
    )


def test_a_path_hardly_fills_in_and_a_random_graph_does(seed):
    steps, ends = np.arange(2999), np.random.default_rng(seed).integers(3000, size=(2, 30_000))
    assert Fill(steps, steps + 1, 3000).core <= 64 < 1000 < Fill(*ends, 3000).core


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(
        "ppl_bayes.collapse.parts.sparse_gaussian.solver_for", least_squares.NormalEquations
    )


def crossed_model(rng, sizes, n_rows):
    """Returns the design in units of the noise, the data in those units, and that unit."""
    unit, place = 10 ** rng.uniform(-3, 4), rng.choice([0, 50, 3000])
    codes = [rng.integers(size, size=n_rows) for size in sizes]
    y = sum(rng.normal(0, rng.uniform(0.7, 2), n)[x] for n, x in zip(sizes, codes))
    y, mean = y + rng.normal(size=n_rows), pm.Normal("level", place * unit, 3 * unit)
    for name, size, own in zip("ab", sizes, codes):
        scale = pm.HalfNormal(f"{name}_sd", 2 * unit)
        if rng.random() < 0.5:
            effects = pm.Normal(name, 0, scale, shape=size)
        else:
            effects = pm.Deterministic(name, scale * pm.Normal(f"{name}_z", shape=size))
        mean = mean + effects[own]
    pm.Normal("y", mean, unit, observed=unit * (y + place))
    return np.hstack([*(np.eye(n)[x] for n, x in zip(sizes, codes)), np.ones((n_rows, 1))]), y, unit


@pytest.mark.parametrize("number", trials(2, 60))
def test_random_crossed_models(number, seed, as_if_large):
    rng = np.random.default_rng([seed, number])
    sizes = rng.integers(70, 110, 2).tolist()
    with pm.Model():
        design, y, unit = crossed_model(rng, sizes, int(rng.integers(900, 1500)))
        found = pb.exact_posterior()
    assert isinstance(found.solution.outer, InterpolatedIntegral) and found.coverage == "searched"
    steps = np.arange(-8, 8.1) * 0.07
    logs_of = [np.log(float(found.mean(f"{x}_sd")) / unit) + steps for x in "ab"]
    scales = np.exp(np.reshape(np.meshgrid(*logs_of), (2, -1)))
    gram, pull, logs, firsts = design.T @ design, design.T @ y, [], []
    for pair in scales.T:
        prior = np.repeat([*pair, 3], [*sizes, 1]) ** -2.0
        covariance = np.linalg.inv(gram + np.diag(prior))
        volume = np.linalg.slogdet(covariance)[1] + np.log(prior).sum()
        logs.append((volume - y @ y + pull @ covariance @ pull) / 2)
        firsts.append([covariance[0] @ pull, covariance[0, 0] ** 0.5])
    logs += (stats.halfnorm.logpdf(scales, scale=2) + np.log(0.07 * scales)).sum(axis=0)
    weights, (means, sds) = special.softmax(logs), np.transpose(firsts)
    evidence = special.logsumexp(logs) - len(y) * np.log(2 * np.pi * unit**2) / 2
    assert found.log_evidence == pytest.approx(evidence, abs=found.error + 1e-6)
    assert float(found.mean("a_sd")) == pytest.approx(unit * weights @ scales[0], rel=1e-4)
    mean, low = (
        x.to_numpy().ravel()[0] / unit for x in (found.mean("a"), found.quantile("a", 0.1))
    )
    assert mean == pytest.approx(weights @ means, abs=1e-4)
    assert weights @ stats.norm.cdf(low, means, sds) == pytest.approx(0.1, abs=1e-4)


def test_a_scale_that_may_be_zero_is_not_interpolated(seed, as_if_large):
    with pm.Model():
        crossed_model(np.random.default_rng(seed), (3, 4), 9)
        assert not isinstance(pb.exact_posterior().solution.outer, InterpolatedIntegral)


def test_collinear_predictors_are_refused(seed, as_if_large):
    years = 1e6 + np.arange(40.0)
    with pm.Model():
        effects = pm.Normal("effects", 0, pm.HalfNormal("scale"), shape=10)[np.arange(40) % 10]
        mean = effects + pm.Normal("level", 0, 1e7) + pm.Normal("slope", 0, 10) * years
        pm.Normal("y", mean, 1, observed=np.random.default_rng(seed).normal(size=40))
        with pytest.raises(pb.IntractableModelError, match="collinear"):
            pb.exact_posterior()
