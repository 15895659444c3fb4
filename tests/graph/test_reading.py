"""Models that are easy to read differently from PyMC."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from pytensor.conditional.op import ifelse
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.graph.pymc import distributions

AWKWARD = {
    "digits": (lambda a, b: pt.floor(pt.log10(10**a)), lambda a, b: a, 0, 5),
    "crossed clip": (lambda a, b: pt.clip(a, b, 2), lambda a, b: b if a < b else min(a, 2), 0, 5),
    "guarded 0/0": (
        lambda a, b: pt.switch(a / (a + b) >= 0, a / (a + b), 7),
        lambda a, b: a / (a + b) if a + b else 7, 0, 3,
    ),
    "division by 0": (lambda a, b: a // b + a % b, lambda a, b: b and a // b + a % b, -2, 3),
    "past 53 bits": (lambda a, b: 7**a % 11, lambda a, b: pow(7, a, 11), 0, 20),
    "int8": (
        lambda a, b: a.astype("int8") * b.astype("int8"), lambda a, b: (a * b + 128) % 256 - 128, 9, 13,
    ),
    "single": (
        lambda a, b: (a / 10).astype("float32") > b / 10,
        lambda a, b: float(np.float32(a / 10)) > b / 10, 0, 5,
    ),
    "indefinite": (
        lambda a, b: pt.linalg.inv(np.eye(2) - a * (1 - np.eye(2)))[0, 0], lambda a, b: 1 / (1 - a * a), 2, 4,
    ),
    "complex": (lambda a, b: pt.abs(3 + 1j * a), lambda a, b: np.hypot(3, a), 0, 4),
    "ifelse": (lambda a, b: ifelse(a < 3, a, -b), lambda a, b: a if a < 3 else -b, 0, 4),
}  # fmt: skip


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_arithmetic(name):
    graph, plain, low, high = AWKWARD[name]
    with pm.Model() as model:
        pm.Deterministic("d", graph(*(pm.DiscreteUniform(x, low, high) for x in "ab")))
    values = [plain(*pair) for pair in itertools.product(range(low, high + 1), repeat=2)]
    assert_allclose(pb.exact_posterior(model).mean("d"), np.mean(values))


def test_a_sparse_design():
    with pm.Model() as model:
        design = pytensor.sparse.as_sparse_variable(scipy.sparse.eye(2, format="csr"))
        z = pm.Bernoulli("z", 0.5, shape=2)
        pm.Normal(
            "y", pytensor.sparse.structured_dot(design, z[:, None] * 1.0)[:, 0], observed=[1, 0]
        )
    assert_allclose(pb.exact_posterior(model).mean("z"), special.expit([0.5, -0.5]))


def test_unchecked_bounds_are_left_unchecked():
    with pm.Model(check_bounds=False) as model:
        pm.Categorical("y", pt.stack([pm.DiscreteUniform("k", 1, 3) / 4, 0.5]), observed=0)
    assert_allclose(pb.exact_posterior(model).marginal("k"), np.array([1, 2, 3]) / 6)


def test_what_is_discrete_does_not_depend_on_the_dtype():
    with pm.Model() as model:
        pm.Truncated("late", pm.Geometric.dist(0.5), lower=3)
        pm.Mixture("mixed", [0.3, 0.7], pm.Poisson.dist([1, 10.0]))
        pm.Normal("child", pm.Censored("seen", pm.Normal.dist(), 0.0, None, observed=np.array(1.0)))
    exact = pb.exact_posterior(model)
    assert_allclose(exact.summary()["mean"], [4, 7.3, 1])
    assert_allclose(exact.marginal("late").sel(value=[3, 4]), [0.5, 0.25])


@pytest.mark.parametrize(
    "dist",
    [
        lambda size: pt.clip(pm.Normal.dist(size=size), -np.inf, 6),
        lambda size: pt.maximum(pm.Normal.dist(size=size), 0),
        lambda size: pm.Censored.dist(pm.Normal.dist(), 0, None, size=size) + 1,
        lambda size: pm.Poisson.dist(3, size=size) / 2,
    ],
)
def test_point_masses_are_refused_wherever_they_hide(dist):
    with pm.Model() as model:
        pm.CustomDist("x", dist=dist)
    with pytest.raises((pb.IntractableModelError, NotImplementedError, RuntimeError)) as caught:
        pb.exact_posterior(model)
    assert "`x` mixes point masses" in str(caught.value) or "logp" in str(caught.value).lower()


def test_a_support_that_is_read_too_narrow_is_caught(monkeypatch):
    monkeypatch.setattr(distributions, "support", lambda reader, rv: (0.0, 4.0))
    with pm.Model() as model:
        pm.Binomial("k", 5, 0.5)
    with pytest.raises(pb.VerificationError, match="the support of `k` differently"):
        pb.exact_posterior(model)


def test_questions_leave_the_posterior_as_it_was():
    chances = np.linspace(0.1, 0.9, 10)
    with pm.Model() as model:
        z, rate = pm.Bernoulli("z", chances), pm.Gamma("rate", 2, 1)
        pm.Deterministic("total", z.sum())
        pm.Deterministic("scaled", rate * z[0])
    exact = pb.exact_posterior(model)
    tape = exact.solution.density.tape
    before = pickle.dumps(vars(tape))

    def ask(k):
        return exact.probability({"total": k}), float(exact.given({"total": k}).mean("total"))

    asked = [k % 11 for k in range(200)]
    with ThreadPoolExecutor(2) as pool:
        found = np.array(list(pool.map(ask, asked)))
    assert_allclose(found.T, [stats.poisson_binom.pmf(asked, chances), asked])
    pb.check_draws(exact.sample(random_seed=1), exact, var_names=["scaled", "total"])
    pb.predict(exact, "scaled").interval()
    exact.ml(var_names="z")
    assert pickle.dumps(vars(tape)) == before
    with pytest.raises(RuntimeError, match="frozen"):
        tape.const(1.0)


def test_explain_names_each_variable_and_its_method():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=2)
        early = np.arange(4) < pm.DiscreteUniform("change", 1, 3)
        pm.Poisson("y", pt.switch(early, rate[0], rate[1]), observed=[5, 4, 1, 0])
    assert pb.exact_posterior(model).explain().splitlines() == [
        "`rate` (2 elements): integrated in closed form (Gamma), given `change`.",
        "`change`: summed over 3 states by enumeration.",
        "There is no error but rounding.",
    ]


@pytest.mark.parametrize(
    ("chance", "log_miss"),
    [
        (lambda x: 1 - pt.exp(-x), lambda x: -x),
        (lambda x: -pt.expm1(-x), lambda x: -x),
        (lambda x: pt.exp(x + 1) / (1 + pt.exp(x + 1)), lambda x: special.log_expit(-x - 1)),
        (lambda x: pm.math.invprobit(x - 29), lambda x: special.log_ndtr(29 - x)),
    ],
)
def test_a_chance_next_to_one_keeps_its_complement(chance, log_miss):
    with pm.Model() as model:
        pm.Bernoulli("y", chance(31.0 + 8 * pm.Bernoulli("k", 0.5)), observed=0)
    expected = special.softmax(log_miss(np.array([31.0, 39.0])))
    assert_allclose(pb.exact_posterior(model).marginal("k"), expected)
