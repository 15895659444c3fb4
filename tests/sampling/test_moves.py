"""Each local move, alone, must leave its rung invariant."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import softmax

from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.sampling.moves import flat_model, schedule
from ppl_bayes.sampling.moves.prepared import PreparedModel
from ppl_bayes.sampling.moves.state import Kind
from ppl_bayes.sampling.moves.tempered_density import penalty
from ppl_bayes.sampling.starts import prior_draws
from ppl_bayes.sampling.tempering import scans
from ppl_bayes.sampling.tempering.ensemble import Ensemble
from ppl_bayes.sampling.tempering.peaks import NO_PEAKS

TRIALS = 6000


def prepare(model):
    _, coordinates = read_model(model)
    return PreparedModel(coordinates, prior_draws(coordinates, 20, np.random.default_rng(0)))


def after_one_move(prepared, move, beta, starts, rng):
    """Apply one move once to each of the starts."""
    moves = prepared.schedule.moves
    moves.rate[:] = 0
    moves.rate[move] = 1
    ladder, widths = np.array([beta]), prepared.schedule.widths[None]
    ensemble = Ensemble(prepared, ladder, widths, starts[:1, None], rng)
    chain, tallies = ensemble.chains[0], ensemble.tallies[0]
    ends, leaps = np.empty((len(starts), starts.shape[1] + 1)), NO_PEAKS.leaps(prepared, ladder)
    for i in range(len(starts)):
        scans.load_all(prepared.target, chain, starts[i : i + 1])
        scans.advance(
            prepared.target, moves, leaps, chain, ladder, widths, tallies, 1, ends[i : i + 1]
        )
    return ends[:, :-1]


def assert_follows(ends, states, weights):
    counts = np.array([(ends == state).all(axis=1).sum() for state in states])
    assert counts.sum() == len(ends)
    tails = (
        stats.binom.sf(counts - 1, len(ends), weights),
        stats.binom.cdf(counts, len(ends), weights),
    )
    assert np.min(tails) > 1e-8


@pytest.mark.parametrize("beta", [0.002, 0.5, 1.0])
@pytest.mark.parametrize("design", ["tables", "expressions", "no full conditionals"])
def test_discrete_moves(design, beta, seed, monkeypatch):
    if design != "tables":
        monkeypatch.setattr(flat_model, "_MAX_TABLE", 0)
    if design == "no full conditionals":
        for limit in ("_GIBBS_EVERYWHERE", "_GIBBS_ON_LAST", "_MAX_BLOCK"):
            monkeypatch.setattr(schedule, limit, 0)
    with pm.Model() as model:
        a, b = pm.DiscreteUniform("a", -2, 5), pm.DiscreteUniform("b", 0, 2)
        pm.Potential("tilt", -0.2 * (a * b - 2) ** 2)
        pm.Potential("rule", pt.switch(pt.eq(a + b, 3), -np.inf, 0))
    states = np.array(list(itertools.product(range(-2, 6), range(3))), float)
    tilt, broken = -0.2 * (states.prod(axis=1) - 2) ** 2, states.sum(axis=1) == 3
    # A table is violated as a whole, where an expression is one term among others.
    violated = penalty(beta) + (beta * tilt if design != "tables" else 0)
    weights = softmax(np.where(broken, violated, beta * tilt))
    rng, prepared = np.random.default_rng(seed), prepare(model)
    kinds = prepared.schedule.moves.kind
    expected = (
        {Kind.GIBBS, Kind.SLICE, Kind.JUMP, Kind.SHIFT} if design.startswith("no") else {Kind.GIBBS}
    )
    assert set(kinds) == expected
    for move in range(len(kinds)):
        starts = states[rng.choice(len(states), TRIALS, p=weights)]
        ends = after_one_move(prepared, move, beta, starts, rng)
        assert (ends != starts).any(axis=1).mean() > 0.05
        assert_follows(ends, states, weights)


@pytest.mark.parametrize("beta", [0.5, 1.0])
def test_transfers_keep_a_multinomial_total(beta, seed):
    with pm.Model() as model:
        pm.Multinomial("count", 5, [0.2, 0.3, 0.5])
    states = np.array([s for s in itertools.product(range(6), repeat=3) if sum(s) == 5], float)
    weights = softmax(beta * stats.multinomial.logpmf(states, 5, [0.2, 0.3, 0.5]))
    rng, prepared = np.random.default_rng(seed), prepare(model)
    assert prepared.schedule.moves.kind.tolist() == [Kind.TRANSFER]
    starts = states[rng.choice(len(states), TRIALS, p=weights)]
    ends = after_one_move(prepared, 0, beta, starts, rng)
    assert (ends != starts).any(axis=1).mean() > 0.2
    assert_follows(ends, states, weights)
    first_rung = Ensemble(prepared, np.zeros(1), np.ones((1, 1)), starts[:1, None], rng)
    assert_follows(first_rung.run(TRIALS, 1, 1)[0, :, :3], states, np.full(21, 1 / 21))


@pytest.mark.parametrize("beta", [0.3, 1.0])
def test_continuous_moves(beta, seed):
    covariance = np.array([[1, 0.9], [0.9, 1]])
    with pm.Model() as model:
        pm.MvNormal("x", np.zeros(2), covariance)
    rng, prepared = np.random.default_rng(seed), prepare(model)

    def exact_draws(count):
        """By rejection: the hottest rung's factor is at most 1."""
        x = rng.multivariate_normal(np.zeros(2), covariance / beta, 12 * count)
        distance = (np.abs(x - prepared.hottest.centre) / prepared.hottest.scale).sum(axis=1)
        return x[(1 - beta) * distance < rng.exponential(size=len(x))][:count]

    prepared.schedule.rotate(exact_draws(500))
    assert len(prepared.schedule.moves.kind) == 6
    for move in range(6):
        starts, fresh = exact_draws(TRIALS), exact_draws(TRIALS)
        ends = after_one_move(prepared, move, beta, starts, rng)
        assert (ends != starts).any(axis=1).mean() > 0.1
        for direction in ([1, 0], [0, 1], [1, 1], [1, -1]):
            assert stats.ks_2samp(ends @ direction, fresh @ direction).pvalue > 1e-6
