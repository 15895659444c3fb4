"""A ``scan`` that is written out, against the same recursion in Python."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases.sweeps import trials
from numpy.testing import assert_allclose
from pytensor.scan.utils import until
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.collapse.groups import find_groups
from ppl_bayes.collapse.parts import effects
from ppl_bayes.collapse.parts.part import Setting
from ppl_bayes.graph.pymc import loops
from ppl_bayes.graph.pymc.reading import read_model

GRID = np.linspace(-0.9, 0.9, 7)


def is_written_out(model):
    return not any(step.opaque for step in read_model(model)[0].program.steps)


def step(x, earlier, last, total, rate):
    level = rate * last - 0.3 * earlier + x
    return level, total + level * rate, level**2


@pytest.mark.parametrize("trial", trials(6, 200))
def test_random_recursions(trial, seed):
    rng = np.random.default_rng([seed, trial])
    n_steps, lag, shape = rng.integers(1, 9), rng.integers(2, 4), [(), (2,)][rng.integers(2)]
    inputs, first = rng.normal(size=(n_steps, *shape)), rng.normal(size=(lag, *shape))
    data, backwards = rng.normal(size=(3, *inputs.shape)), bool(rng.integers(2))
    moves_first, moves_inputs = rng.integers(2, size=2)
    with pm.Model() as model:
        rate = pt.as_tensor(GRID)[pm.DiscreteUniform("k", 0, len(GRID) - 1)]
        start = {"initial": first + rate * moves_first, "taps": [-int(lag), -1]}
        outputs = pytensor.scan(
            step,
            [inputs + rate * moves_inputs],
            [start, pt.zeros(shape), None],
            [rate],
            go_backwards=backwards,
            return_updates=False,
        )
        pm.Normal("y", pt.stack(outputs), 3, observed=data)
    logs = []
    for rate in GRID:
        levels, total, rows = list(first + rate * moves_first), np.zeros(shape), []
        for x in (inputs + rate * moves_inputs)[:: -1 if backwards else 1]:
            rows.append(step(x, levels[-lag], levels[-1], total, rate))
            levels, total = [*levels, rows[-1][0]], rows[-1][1]
        logs.append(stats.norm.logpdf(data, np.swapaxes(rows, 0, 1), 3).sum())
    assert is_written_out(model)
    assert_allclose(pb.exact_posterior(model).log_evidence, special.logsumexp(logs, b=1 / 7))


def decay(n_steps, stops=False):
    def halve(level, rate):
        return (level * rate, until(level < 0.1)) if stops else level * rate

    with pm.Model() as model:
        rate = pm.DiscreteUniform("k", 1, 3) / 4
        levels = pytensor.scan(
            halve, None, pt.ones((), "float64"), rate, n_steps=n_steps, return_updates=False
        )
        pm.Normal("y", levels.sum(), 1, observed=1.0)
    return model


def test_a_long_loop_stays_a_black_box(monkeypatch):
    monkeypatch.setattr(loops, "MAX_OPERATIONS", 5)
    sums = [sum((k / 4) ** np.arange(1, 7)) for k in (1, 2, 3)]
    assert is_written_out(decay(5))
    assert not is_written_out(decay(6))
    assert_allclose(
        pb.exact_posterior(decay(6)).marginal("k"), special.softmax(stats.norm.logpdf(sums, 1))
    )


def test_a_loop_that_may_stop_early_stays_a_black_box():
    assert not is_written_out(decay(6, stops=True))


def test_a_latent_autoregression_in_a_scan_is_gaussian(seed):
    data = np.random.default_rng(seed).normal(size=12)
    with pm.Model() as model:
        shocks = pm.Normal("shocks", shape=12)
        path = pytensor.scan(
            lambda x, last: 0.7 * last + x, shocks, pt.zeros((), "float64"), return_updates=False
        )
        pm.Normal("y", path, 0.5, observed=data)
    weights = np.tril(0.7 ** np.subtract.outer(np.arange(12), np.arange(12)))
    law = stats.multivariate_normal(cov=weights @ weights.T + 0.25 * np.eye(12))
    assert_allclose(pb.exact_posterior(model).log_evidence, law.logpdf(data))


def test_no_effect_is_integrated_through_a_long_recursion():
    with pm.Model() as model:
        start, rate = pm.Laplace("start", 0, 1), pm.Beta("rate", 2, 2)
        path = pytensor.scan(
            lambda x, r: pt.tanh(r * x + 1), None, start, rate, n_steps=60, return_updates=False
        )
        pm.Normal("y", path[-1], 1, observed=1.0)
    setting = Setting(coordinates := read_model(model)[1], (1,), is_nested=True, most_effects=1)
    assert is_written_out(model)
    assert not effects.claim(setting, find_groups(coordinates, setting.outer))
