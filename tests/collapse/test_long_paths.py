import tracemalloc

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.sweeps import trials
from scipy import stats

import ppl_bayes as pb
from ppl_bayes.collapse.groups import find_groups
from ppl_bayes.collapse.parts.linear_maps import LinearMap
from ppl_bayes.graph.expressions import structure
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.sampling.starts import untransformed


@pytest.mark.parametrize("seed", trials(4, 200))
def test_widened_scopes_hold_every_slot_that_is_used(seed, monkeypatch):
    rng, tape = np.random.default_rng(seed), Tape()
    nodes = tape.inputs(np.arange(120), -np.inf, np.inf)
    used = [{slot} for slot in range(120)]
    for _ in range(8):
        a, b = rng.integers(len(nodes) // 2, len(nodes), (2, 100))
        nodes = np.append(nodes, tape.apply(Op.ADD, nodes[a], nodes[b]))
        used += [used[i] | used[j] for i, j in zip(a, b)]
    program = Program(tape, nodes)
    assert structure.scopes(program) == [tuple(sorted(each)) for each in used]
    monkeypatch.setattr(structure, "_LISTED_SLOTS", int(rng.integers(500)))
    widened = structure.scopes(program)
    assert all(own <= set(scope) for own, scope in zip(used, widened))
    assert any(own < set(scope) for own, scope in zip(used, widened))
    assert all(own == set(scope) for own, scope in zip(used, widened) if len(own) <= 8)


def test_rows_with_their_own_indicators_stay_apart(monkeypatch):
    monkeypatch.setattr(structure, "_LISTED_SLOTS", 0)
    tape = Tape()
    mean = tape.reduce(Op.ADD, tape.inputs(np.arange(16), -np.inf, np.inf))
    rows = tape.apply(Op.MUL, mean, tape.inputs(np.arange(16, 50), 0, 1))
    assert structure.scopes(Program(tape, rows)) == [(*range(16), z) for z in range(16, 50)]


def test_a_long_running_sum_is_read_in_linear_room():
    tape = Tape()
    sums = tape.accumulate(Op.ADD, tape.inputs(np.arange(20_000), -np.inf, np.inf))
    assert sum(map(len, set(structure.scopes(Program(tape, sums))))) < 100_000


@pytest.mark.parametrize("seed", trials(4, 120))
def test_sums_along_a_path_match_dense_algebra(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    size, lag, unit = int(rng.integers(110, 300)), int(rng.integers(1, 9)), 10 ** rng.uniform(-4, 4)
    step, noise = unit * 10 ** rng.uniform(-2, 0, 2)
    # Where both are vague, the level's variance is what is left of two huge covariances.
    level_sd, start_sd = unit * 10 ** rng.uniform(-1, 4, 2)
    y = rng.normal(rng.normal(0, step, size).cumsum(), noise)
    if seed % 2:
        monkeypatch.setattr(structure, "_LISTED_SLOTS", 1000)
    with pm.Model():
        if seed % 4 < 2:
            scales = np.append(start_sd, np.full(size - 1, step))
            path = (scales * pm.Normal("steps", shape=size)).cumsum()
        else:
            start = pm.Normal.dist(0, start_sd)
            path = pm.GaussianRandomWalk("path", 0, step, init_dist=start, shape=size)
        level = pm.Deterministic("level", pm.Normal("mean", 0, level_sd) + path)
        pm.Deterministic("change", level[lag:] - level[:-lag])
        pm.Normal("y", level, noise, observed=y)
        exact = pb.exact_posterior()
    differences = np.diff(np.eye(size), axis=0)
    precision = differences.T @ differences / step**2 + np.eye(size) / noise**2
    precision[0, 0] += 1 / (level_sd**2 + start_sd**2)
    covariance, change = np.linalg.inv(precision), np.eye(size)[lag:] - np.eye(size)[:-lag]
    for name, rows in {"level": np.eye(size), "change": change}.items():
        sds = np.sqrt(np.diag(rows @ covariance @ rows.T))
        assert exact.sd(name).values == pytest.approx(sds, rel=1e-6)
        gaps = exact.mean(name).values - rows @ covariance @ y / noise**2
        assert np.abs(gaps / sds).max() < 1e-5


@pytest.mark.parametrize("seed", trials(4, 120))
def test_sums_of_running_sums_match_dense_algebra(seed):
    rng = np.random.default_rng(seed)
    size, unit = int(rng.integers(15, 300)), 10 ** rng.uniform(-3, 3)
    bend, step, noise = unit * 10 ** rng.uniform([-3, -2, -1], [-1, 0, 0])
    step, gaps = step * (seed % 2), rng.uniform(0.5, 2, size) ** (seed // 2 % 2)
    y = rng.normal(np.cumsum(gaps * rng.normal(0, bend, size).cumsum()), noise)
    with pm.Model():
        slope = pm.Deterministic("slope", bend * pm.Normal("bends", shape=size).cumsum())
        moves = gaps * slope + step * pm.Normal("steps", shape=size) if step else gaps * slope
        pm.Normal("y", pm.Deterministic("level", moves.cumsum()), noise, observed=y)
        exact = pb.exact_posterior()
    running = np.tri(size)
    to_slope = np.hstack([bend * running, 0 * running])
    to_level = running @ (gaps[:, None] * to_slope) + np.hstack([0 * running, step * running])
    root = np.linalg.inv(np.linalg.qr(np.vstack([to_level / noise, np.eye(2 * size)]), mode="r"))
    mean = root @ (root.T @ (to_level.T @ y)) / noise**2
    squares = ((y - to_level @ mean) ** 2).sum() / noise**2 + mean @ mean
    log_evidence = (
        np.log(np.abs(np.diag(root))).sum() - (squares + size * np.log(2 * np.pi * noise**2)) / 2
    )
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-5)
    for name, rows in {
        "slope": to_slope,
        "level": to_level,
        "bends": np.eye(size, 2 * size),
    }.items():
        sds = np.linalg.norm(rows @ root, axis=1)
        assert exact.sd(name).values == pytest.approx(sds, rel=1e-5)
        assert np.abs((exact.mean(name).values - rows @ mean) / sds).max() < 1e-4


def test_a_large_simplex_is_solved_in_linear_room():
    counts = np.random.default_rng(0).poisson(2, 2500)
    with pm.Model():
        pm.Multinomial("y", counts.sum(), pm.Dirichlet("p", np.ones(2500)), observed=counts)
        tracemalloc.start()
        mean = pb.exact_posterior().mean("p").values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert mean == pytest.approx((counts + 1) / (counts + 1).sum())
    assert peak < 8 * 2500**2


@pytest.mark.parametrize("seed", trials(4, 120))
def test_zero_sum_effects_match_dense_algebra(seed):
    rng = np.random.default_rng(seed)
    shape = (*[2] * (seed % 2), int(rng.integers(2, (6, 200)[seed // 2 % 2])))
    size, (scale, noise) = int(np.prod(shape)), 10 ** (rng.uniform(-3, 3) + rng.uniform(-1, 1, 2))
    group = rng.integers(size, size=3 * size)
    y = rng.normal(rng.normal(0, scale, size)[group], noise)
    with pm.Model():
        effects = pm.ZeroSumNormal("effects", scale, shape=shape)
        pm.Normal("y", effects.ravel()[group], noise, observed=y)
        exact = pb.exact_posterior()
    prior = scale**2 * np.kron(np.eye(size // shape[-1]), np.eye(shape[-1]) - 1 / shape[-1])
    joint = prior[np.ix_(group, group)] + noise**2 * np.eye(len(y))
    gain = np.linalg.solve(joint, prior[group]).T
    sds = np.sqrt(np.diag(prior - gain @ prior[group]))
    assert exact.sd("effects").values.ravel() == pytest.approx(sds, rel=1e-6)
    assert np.abs((exact.mean("effects").values.ravel() - gain @ y) / sds).max() < 1e-6
    assert exact.log_evidence == pytest.approx(stats.multivariate_normal(cov=joint).logpdf(y))


def test_zero_sum_effects_keep_pymcs_transformed_values():
    with pm.Model() as model:
        effects = pm.ZeroSumNormal("effects", shape=5)
        pm.Normal("y", effects, observed=np.arange(5))
    transform, start = model.rvs_to_transforms[effects], np.arange(4.0)
    draws = pb.sample(
        model,
        draws=500,
        method="tempered",
        tune=50,
        random_seed=0,
        idata_kwargs={"include_transformed": True},
    )
    natural, free = (draws["posterior"][x].values for x in ("effects", "effects_zerosum__"))
    assert transform.backward(pt.as_tensor(free)).eval() == pytest.approx(natural)
    found = untransformed(read_model(model)[1], {"effects_zerosum__": start})
    assert found["effects"] == pytest.approx(transform.backward(pt.as_tensor(start)).eval())


def test_a_running_sum_that_is_read_twice_changes_its_variables_once():
    with pm.Model() as model:
        steps = pm.Normal("steps", shape=40)
        pm.Normal("y", steps.cumsum(), observed=np.zeros(40))
        pm.Normal("z", steps.cumsum(), observed=np.ones(40))
    density, coordinates = read_model(model)
    assert len(density.tape.running_sums) == 2
    assert len(LinearMap(coordinates, find_groups(coordinates)).log_jacobian) == 40
