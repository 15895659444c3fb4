"""The search for peaks, on mixtures of Normals whose peaks are known, with no model in sight."""

import numpy as np
import pytest
from cases.sweeps import trials
from scipy import special, stats

from ppl_bayes.integrate.peaks.search import PeakSearch, TooPeriodicError


class Plain:
    """A ``Landscape`` that tells the search nothing but its density and its prior."""

    cost, switch_sizes, placements, gradient = 50, (), (), None
    is_log_concave, row_fits, landmarks = False, None, ()

    def __init__(self, log_density, prior_points, period=np.inf):
        self.log_density, self.prior_points, self.period = log_density, prior_points, period
        self.warped = np.zeros(len(prior_points), bool)

    def cycles(self, low, high):
        return np.nan_to_num((high - low) / self.period)


@pytest.mark.parametrize("number", trials(9, 300))
@pytest.mark.parametrize("is_mixture", [False, True])
def test_it_finds_each_separate_peak_with_its_place_width_and_mass(number, is_mixture, seed):
    """A narrow peak beside a wide one draws few starts, so it is owed only if it is a component."""
    rng, size = np.random.default_rng([seed, number]), 1 + number % 3
    unit, origin = 10 ** rng.uniform(-3, 3), rng.choice([0, 100]) * rng.normal(size=size)
    corners = np.array([np.zeros(size), *np.eye(size)])[: rng.integers(1, size + 2)]
    centres = unit * (origin + 2 * corners - 0.7)
    roots = (
        unit
        * 10 ** rng.uniform(-2, -1, (len(centres) if is_mixture else 1, 1, 1))
        * (
            np.eye(size)
            + np.tril(rng.uniform(-0.8, 0.8, (len(centres) if is_mixture else 1, size, size)), -1)
        )
    )
    roots = np.broadcast_to(roots, (len(centres), size, size))
    laws = [stats.multivariate_normal(x, root @ root.T) for x, root in zip(centres, roots)]
    logs = np.log(rng.dirichlet(np.full(len(laws), 2)))

    def components(points):
        return [np.reshape(law.logpdf(points.T), -1) for law in laws] + logs[:, None]

    prior = unit * (origin[:, None] + 2 * rng.normal(size=(size, 64)))
    landscape = Plain(lambda points: special.logsumexp(components(points), axis=0), prior)
    if is_mixture:
        landscape.switch_sizes = (len(laws),)
        landscape.log_given = lambda points, held: np.choose(held[0], components(points))
    peaks = PeakSearch(landscape).weighty(20)
    assert len(peaks) == len(laws)
    for centre, root, log_share in zip(centres, roots, logs):
        peak = min(peaks, key=lambda x: np.linalg.norm(x.point - centre))
        assert np.abs(np.linalg.solve(root, peak.point - centre)).max() < 0.05
        unit_frame = np.linalg.solve(root, peak.frame)
        np.testing.assert_allclose(unit_frame @ unit_frame.T, np.eye(size), atol=0.3)
        assert peak.log_mass + size * np.log(2 * np.pi) / 2 == pytest.approx(log_share, abs=0.3)


def waves(period):
    def log_density(points):
        return 30 * np.cos(2 * np.pi * points[0] / period) - points[0] ** 2 / 2

    return Plain(log_density, stats.norm.ppf(np.linspace(0.01, 0.99, 64))[None], period)


def test_it_finds_every_weighty_cycle_of_a_periodic_density():
    found = {round(peak.point[0] / 0.25) for peak in PeakSearch(waves(0.25)).peaks}
    assert found >= set(range(-12, 13))


def test_it_refuses_more_cycles_than_it_can_look_at():
    with pytest.raises(TooPeriodicError):
        PeakSearch(waves(1e-6))
