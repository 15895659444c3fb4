"""The verdict that needs no reference, on draws whose law is known."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from cases.sweeps import trials
from scipy import signal, special, stats

import ppl_bayes as pb

SIZE = 30
COVARIANCE = 0.7 ** np.abs(np.arange(SIZE) - np.arange(SIZE)[:, None])


def tree(**arrays):
    dims = {
        k: ["chain", "draw", *(f"{k}_dim_{n}" for n in range(x.ndim - 2))]
        for k, x in arrays.items()
    }
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset({k: (dims[k], x) for k, x in arrays.items()})}
    )


def normals(rng, size, memory=0.0):
    found = signal.lfilter(
        [np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(4, 1100, size)), 1
    )
    return found[:, 100:]


def check(draws, model=None):
    return pb.check_draws(draws, model, method="identities")


@pytest.fixture(scope="module")
def chain():
    with pm.Model() as model:
        pm.AR("x", [0.7], 0.51**0.5, init_dist=pm.Normal.dist(), shape=SIZE)
    return model


@pytest.mark.parametrize("fault", ["none", "shift", "narrow", "shuffled", "mean field"])
def test_faults_are_caught_and_named(chain, fault, seed, tmp_path):
    rng = np.random.default_rng(seed)
    x = normals(rng, SIZE) @ np.linalg.cholesky(COVARIANCE).T
    if fault == "shift":
        x[..., 7] += 0.2
    if fault == "narrow":
        x *= 0.9
    if fault == "shuffled":
        x[..., 7] = rng.permuted(x[..., 7], axis=1)
    if fault == "mean field":
        x = normals(rng, SIZE) / np.linalg.inv(COVARIANCE).diagonal() ** 0.5
    report = check(tree(x=x), chain)
    assert report.verdict == ("inconclusive" if fault == "none" else "disagrees"), report
    assert fault not in ("shift", "shuffled") or "x[7]" in report.reasons[0], report
    if fault == "none":
        assert "would have caught" in report.reasons[1] and report.plot()
        pb.save(report, tmp_path / "report.nc")
        assert str(pb.load(tmp_path / "report.nc")) == str(report)


def random_model(rng):
    """Independent parts with known quantiles. Returns right draws, which may be correlated."""
    levels = special.ndtr(np.moveaxis(normals(rng, 9, rng.choice([0, 0.5, 0.9])), -1, 0))
    place, unit, shape = rng.normal(0, 1e3), 10 ** rng.uniform(-3, 3), rng.uniform(0.5, 5)
    pm.StudentT("heavy", shape, mu=place, sigma=unit)
    pm.Gamma("skewed", shape, unit)
    pm.Laplace("kinked", place, unit)
    pm.Uniform("within", 0, pm.Gamma("end", 3, 1))
    pm.Normal("funnel", 0, pm.LogNormal("scale", 0, spread := rng.uniform(0.2, 1.2)))
    pm.Poisson("count", rate := 10 ** rng.uniform(-3, 2.5))
    pm.Potential("wall", pt.switch(pm.Normal("cut") > 0.3, 0, -np.inf))
    end, scale = stats.gamma.ppf(levels[3], 3), np.exp(spread * special.ndtri(levels[5]))
    return tree(
        heavy=stats.t.ppf(levels[0], shape, place, unit),
        skewed=stats.gamma.ppf(levels[1], shape, scale=1 / unit),
        kinked=stats.laplace.ppf(levels[2], place, unit),
        end=end,
        within=end * levels[4],
        scale=scale,
        funnel=scale * special.ndtri(levels[6]),
        count=stats.poisson.ppf(levels[7], rate).astype(int),
        cut=stats.truncnorm.ppf(levels[8], 0.3, np.inf),
    )


def test_right_draws_of_awkward_models_are_not_accused(seed):
    accused = []
    for number in (numbers := trials(3, 150)):
        with pm.Model():
            report = check(random_model(np.random.default_rng([seed, number])))
        assert "`cut`" in report.reasons[-1], report
        accused += report.reasons[:1] * (report.verdict == "disagrees")
    print(accused)
    assert len(accused) <= stats.binom.isf(1e-3, len(numbers), 0.01), accused


def test_discrete_draws_must_match_their_full_conditionals(seed):
    rng = np.random.default_rng(seed)
    with pm.Model():
        pm.Bernoulli("b", pt.switch(pm.Bernoulli("a", 0.5), 0.8, 0.3))
        a = 1 * (rng.random((4, 1000)) < 0.5)
        right, wrong = (1 * (rng.random(a.shape) < p) for p in (np.where(a, 0.8, 0.3), 0.55))
        assert check(tree(a=a, b=right)).verdict == "inconclusive"
        assert check(tree(a=a, b=wrong)).verdict == "disagrees"
        assert "probability zero" in check(tree(a=a, b=2 * right)).reasons[0]


def test_a_model_with_no_reference_still_gets_a_report(seed):
    draws = tree(x=stats.t.rvs(4, size=(4, 500, 40), random_state=seed))
    with pm.Model():
        x = pm.StudentT("x", 4, shape=40)
        pm.Potential("link", 1e-9 * pt.sin(x.sum()))
        report = pb.check_draws(draws)
        assert report.method == "identities" and "no reference" in report.reasons[-1]
        with pytest.raises(pb.IntractableModelError):
            pb.check_draws(draws, method="reference")


def judged(model, **draws):
    return pb.check_draws(tree(**draws), model, method="identities", alpha=1e-3)


def test_a_hierarchy_that_is_too_narrow_as_a_whole_is_caught(seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu", 0, 5), 0.5, shape=10)
    for sd, verdict in ((5, "inconclusive"), (4, "disagrees")):
        mu = rng.normal(0, sd, (4, 1000))
        report = judged(model, mu=mu, x=rng.normal(mu[..., None], 0.5, (4, 1000, 10)))
        assert report.verdict == verdict
    assert "too narrow" in report.reasons[0]


def test_the_narrowing_that_it_would_catch_is_caught_under_heavy_tails(seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        pm.Cauchy("x", 0, 1)
    claim = judged(model, x=rng.standard_cauchy((4, 1000))).reasons[1]
    scale = 1 - int(claim.split("%")[0].split()[-1]) / 100
    runs = [judged(model, x=scale * rng.standard_cauchy((4, 1000))).verdict for _ in range(8)]
    assert 0.7 < scale < 0.95 and runs.count("disagrees") >= 6


def test_constraints_are_checked_and_their_coordinates_named(seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as simplex:
        pm.Dirichlet("w", np.full(4, 5.0))
    assert "probability zero" in judged(simplex, w=rng.gamma(5, size=(4, 500, 4))).reasons[0]
    assert "w_simplex__[" in judged(simplex, w=rng.dirichlet([5, 5, 5, 7], (4, 500))).reasons[0]
    with pm.Model() as counts:
        pm.Multinomial("k", 10, [0.2, 0.3, 0.5])
    for chances, verdict in (([0.2, 0.3, 0.5], "inconclusive"), ([0.3, 0.3, 0.4], "disagrees")):
        assert judged(counts, k=rng.multinomial(10, chances, (4, 500))).verdict == verdict
