"""Every kind of model against every kind of question, with truths from plain sums on grids."""

import subprocess
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pymc as pm
import pytest
from cases.kinds import KINDS

import ppl_bayes as pb

QUESTIONS = {
    "evidence": lambda exact, x, kind: (exact.log_evidence, kind.log_evidence()),
    "mean": lambda exact, x, kind: (exact.mean(x[0]), kind.mean()),
    "sd": lambda exact, x, kind: (exact.sd(x[0]), kind.sd()),
    "cdf": lambda exact, x, kind: (exact.probability(x[0] < kind.mean()), kind.cdf(kind.mean())),
    "quantile": lambda exact, x, kind: (exact.quantile(x[0], 0.3), kind.quantile(0.3)),
    "function": lambda exact, x, kind: (exact.mean(pm.math.tanh(x[0])), kind.mean_of_function()),
    "product": lambda exact, x, kind: (exact.mean(x[0] * x[1]), kind.mean_of_product()),
    "greater": lambda exact, x, kind: (exact.probability(x[1] > x[0]), kind.chance_of_greater()),
    "map": lambda exact, x, kind: (exact.map().log_score, kind.highest_log_density()),
}
_SLOPES = ["logit with slopes", "logit with slopes, chosen prior"]
_CONTINUOUS = ("Beta", "Gamma", "Pareto", "Normal", "logit", "logit with slopes")
ESTIMATED = {(name, question) for name in _SLOPES for question in ("product", "greater")}
ESTIMATED |= {(f"{name}, hyperprior", "product") for name in _CONTINUOUS}
REFUSED = {(f"{x}, hyperprior", "map") for x in ("unbounded counts", "logit", "logit with slopes")}


@cache
def solved(name):
    model = KINDS[name].model()
    return pb.exact_posterior(model), model["x"]


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_model_answers_each_kind_of_question(name):
    for question, ask in QUESTIONS.items():
        if (name, question) in REFUSED:
            with pytest.raises(pb.IntractableModelError):
                ask(*solved(name), KINDS[name])
            continue
        is_estimate = (name, question) in ESTIMATED
        with pytest.warns(UserWarning, match="estimate") if is_estimate else nullcontext():
            found, truth = ask(*solved(name), KINDS[name])
        assert float(found) == pytest.approx(truth, abs=5e-2 if is_estimate else 1e-5), question


def test_models_with_no_outer_variable_do_not_import_numba():
    code = """
import sys
import ppl_bayes as pb
from cases.kinds import KINDS
for name in ("finite", "Beta, chosen prior", "Normal", "logit"):
    exact = pb.exact_posterior(KINDS[name].model())
    exact.summary(), exact.map(), exact.sample(10)
assert "ppl_bayes.base.compiling" not in sys.modules  # xarray may import numba for ends of its own
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


def test_a_small_hierarchy_is_solved_alike_with_and_without_numba():
    code = """
import sys
import numpy as np, pymc as pm, ppl_bayes as pb
with pm.Model():
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=4)
    pm.Deterministic("gap", theta[0] - theta[1])
    pm.Normal("y", theta, 2, observed=[3, -1, 0, 8])
    plain = pb.exact_posterior().summary()
    assert "ppl_bayes.base.compiling" not in sys.modules
    import numba
    assert plain.equals(pb.exact_posterior().summary())
    assert "ppl_bayes.collapse.parts.compiled_qr" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
