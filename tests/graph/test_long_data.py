"""Data with so many rows that they are read as one template row."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.graph.pymc import reader, tracer
from ppl_bayes.graph.pymc.reading import read_model

ROWS = 60_000


def test_a_long_regression_has_the_normal_inverse_gamma_posterior(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, 4))])
    y = x @ [3, 1, -1, 0, 0.5] + rng.normal(0, 2, ROWS)
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("variance", 3, 2))
        pm.Normal("y", pm.Data("x", x) @ pm.Normal("w", 0, 5 * sd, shape=5), sd, observed=y)
    exact = pb.exact_posterior(model)
    precision = x.T @ x + np.eye(5) / 25
    w = np.linalg.solve(precision, x.T @ y)
    shape, rate = 3 + ROWS / 2, 2 + (y @ y - w @ precision @ w) / 2
    log_evidence = (
        special.gammaln(shape) - special.gammaln(3) + 3 * np.log(2) - shape * np.log(rate)
    )
    log_evidence -= (ROWS * np.log(2 * np.pi) + np.linalg.slogdet(25 * precision)[1]) / 2
    assert exact.error == 0 and exact.solution.density.tape.size < 1000
    assert_allclose(exact.mean("w"), w, atol=1e-10)
    assert_allclose(
        [exact.log_evidence, exact.mean("variance")], [log_evidence, rate / (shape - 1)]
    )
    assert_allclose(pb.predict(exact, "y", data={"x": x[:2]}).mean, x[:2] @ w)


def written_in_many_ways(rng, rows):
    x, t = rng.normal(size=(rows, 2)), rng.uniform(1, 2, rows)
    y, counts = rng.normal(size=rows), rng.poisson(3, rows)

    def w():
        return pm.Normal("w", shape=2)

    return {
        "columns": lambda: pm.Normal(
            "y", (v := w())[0] + v[1] * pm.Data("x", x)[:, 0], t, observed=y
        ),
        "summed": lambda: pm.Normal("y", (x * w()).sum(axis=1), 1, observed=y),
        "transposed": lambda: pm.Normal("y", w() @ x.T, 1, observed=y),
        "two outcomes": lambda: pm.Normal("y", w(), 1, observed=x),
        "exposure": lambda: pm.Poisson("y", pm.Gamma("w", 2, 1) * t, observed=counts),
        "waiting": lambda: pm.Exponential("y", pm.Gamma("w", 2, 1), observed=t),
        "bound": lambda: pm.Uniform("y", 0, pm.Pareto("w", 3, 1), observed=t),
        "logistic": lambda: pm.Bernoulli("y", logit_p=x @ w(), observed=y > 0),
        "potential": lambda: pm.Potential("y", -pt.abs(y - x @ w()).sum()),
    }


@pytest.mark.parametrize("name", list(written_in_many_ways(np.random.default_rng(0), 1)))
def test_a_template_gives_what_the_written_out_rows_give(name, monkeypatch, seed):
    with pm.Model() as model:
        written_in_many_ways(np.random.default_rng(seed), 61)[name]()
    plain = pb.exact_posterior(model)
    monkeypatch.setattr(reader, "MANY_ROWS", 50)
    templated = pb.exact_posterior(model)
    assert templated.solution.density.by_rows
    tolerance = 1e-10 + 10 * max(plain.error, templated.error)
    assert_allclose(templated.log_evidence, plain.log_evidence, rtol=0, atol=tolerance)
    assert_allclose(templated.mean("w"), plain.mean("w"), rtol=0, atol=tolerance)


def test_rows_that_mix_are_written_out(monkeypatch, seed):
    monkeypatch.setattr(reader, "MANY_ROWS", 50)
    x, y = np.random.default_rng(seed).normal(size=(2, 60))
    with pm.Model() as model:
        pm.Normal("y", pt.cumsum(pm.Normal("w") * x), 1, observed=y)
    assert not read_model(model)[0].by_rows
    covariance = np.eye(60) + np.outer(x.cumsum(), x.cumsum())
    assert_allclose(
        pb.exact_posterior(model).log_evidence, stats.multivariate_normal.logpdf(y, cov=covariance)
    )


def test_too_many_rows_are_refused_as_such(monkeypatch, seed):
    monkeypatch.setattr(tracer, "MAX_ROWS", 100)
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("a", shape=5)[rng.integers(5, size=101)], observed=rng.normal(size=101)
        )
    with pytest.raises(
        pb.IntractableModelError, match="`y` has more than .* distinct rows"
    ) as caught:
        pb.exact_posterior(model)
    assert "conjugate" not in str(caught.value)


@pytest.mark.parametrize(("bits", "helps"), [(28, True), (60, False)])
def test_more_states_are_advised_only_where_they_help(bits, helps):
    with pm.Model() as model:
        pm.Normal(
            "y",
            pt.sin(pm.Bernoulli("h", 0.5, shape=bits) @ np.sqrt(np.arange(bits) + 2)),
            observed=0,
        )
    with pytest.raises(pb.IntractableModelError) as caught:
        pb.exact_posterior(model)
    assert ("max_states" in str(caught.value)) == helps
