import numpy as np
import pytest
from cases.sweeps import trials
from scipy import stats

from ppl_bayes.integrate.landscape import Region
from ppl_bayes.integrate.peaks.lbfgs import climbed


@pytest.mark.parametrize("number", trials(12, 400))
def test_every_start_ends_within_a_width_of_a_tilted_peak(number, seed):
    rng = np.random.default_rng([seed, number])
    size, unit = rng.integers(8, 40), 10 ** rng.uniform(-4, 4)
    top = unit * rng.normal(size=(size, 1))
    root = (
        10 ** rng.uniform(0, 1.3, (size, 1)) * stats.ortho_group.rvs(size, random_state=rng) / unit
    )

    def gradient(points):
        scores = root @ (points - top)
        squares = (scores**2).sum(axis=0)
        if number % 2:  # Student's t, which does not bend down in its tails
            return -size * np.log1p(squares / size), -2 * root.T @ scores / (1 + squares / size)
        return -squares / 2 - 1e4, -root.T @ scores

    starts, every = unit * rng.normal(0, 3, (size, 6)), np.ones(size)
    region = Region(0 * every, 3 * unit * every, -np.inf * every, np.inf * every, starts)
    assert np.abs(root @ (climbed(gradient, starts, region) - top)).max() < 0.5
