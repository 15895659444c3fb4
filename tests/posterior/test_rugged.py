"""Likelihoods with many narrow peaks, and with peaks that the prior hides."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.sweeps import trials
from scipy import special, stats

import ppl_bayes as pb

# One step of a recursion, and the range of its rate, in which it passes from order to chaos.
MAPS = {
    "logistic": (lambda x, rate, xp: rate * x * (1 - x), (2.5, 4.0)),
    "ricker": (lambda x, rate, xp: x * xp.exp(rate * (1 - x)), (1.5, 3.3)),
    "quadratic": (lambda x, rate, xp: 1 - rate * x**2, (0.5, 2.0)),
}


def path(kind, rate, start, steps, xp):
    for _ in range(steps):
        yield (start := MAPS[kind][0](start, rate, xp))


def recursion(seed, steps=None, rate=None):
    """A model, and its log density of the rate with the noise's scale integrated out."""
    rng = np.random.default_rng(seed)
    kind, noise_is = list(MAPS)[seed % 3], ("known", "conjugate", "log-uniform")[seed // 3 % 3]
    (low, high), steps = MAPS[kind][1], steps or int(rng.integers(8, 36))
    rate, start = rate or high - (high - low) * rng.random() ** 2, rng.uniform(0.1, 0.4)
    noise = 10 ** rng.uniform(-1.7, -0.5)
    y = rng.normal(list(path(kind, rate, start, steps, np)), noise)
    with pm.Model() as model:
        mean = pt.stack(list(path(kind, pm.Uniform("rate", low, high), start, steps, pt)))
        if noise_is == "conjugate":
            pm.Normal("y", mean, tau=pm.Gamma("precision", 2, 2 * noise**2), observed=y)
        elif noise_is == "log-uniform":
            pm.Normal("y", mean, pt.exp(pm.Uniform("log_noise", -9, 3)), observed=y)
        else:
            pm.Normal("y", mean, noise, observed=y)

    def log_density(rates):
        half = sum((a - b) ** 2 for a, b in zip(y, path(kind, rates, start, steps, np))) / 2
        if noise_is == "conjugate":
            shape, prior = 2 + steps / 2, 2 * noise**2
            logs = special.gammaln(shape) + 2 * np.log(prior) - shape * np.log(prior + half)
        elif noise_is == "log-uniform":  # whose ends are too far out to matter
            logs = special.gammaln(steps / 2) - steps / 2 * np.log(half) - np.log(2 * 12)
        else:
            logs = -half / noise**2 - steps * np.log(noise)
        return logs - steps / 2 * np.log(2 * np.pi) - np.log(high - low)

    return model, log_density, (low, high), rate


def on_grid(log_density, low, high, count):
    """The log mass, the mean and the SD."""
    rates = low + (high - low) * (np.arange(count) + 0.5) / count
    weights = special.softmax(logs := log_density(rates))
    mean = weights @ rates
    log_mass = special.logsumexp(logs) + np.log((high - low) / count)
    return np.array([log_mass, mean, np.sqrt(weights @ (rates - mean) ** 2)])


def require_right(exact, log_density, ends, rate):
    allowed = max(1e-4, 5 * exact.error)
    for reach in 10.0 ** np.arange(-10, -2, 2):  # part of the mass, where it may be too fine a peak
        part = on_grid(log_density, *np.clip([rate - reach, rate + reach], *ends), 20_000)[0]
        assert exact.log_evidence > part - 0.01 - allowed
    coarse, fine = (on_grid(log_density, *ends, count) for count in (1_000_003, 1_700_000))
    if np.allclose(coarse, fine, 1e-6, 1e-9):
        assert exact.log_evidence == pytest.approx(fine[0], abs=allowed)
        assert exact.mean("rate").item() == pytest.approx(fine[1], abs=10 * allowed * fine[2])


def test_a_short_chaotic_series_gets_all_its_peaks():
    model, log_density, ends, _ = recursion(0, steps=18, rate=3.7)
    exact, (log_mass, mean, sd) = pb.exact_posterior(model), on_grid(log_density, *ends, 2_000_000)
    assert exact.log_evidence == pytest.approx(log_mass, abs=1e-5)
    assert [exact.mean("rate").item(), exact.sd("rate").item()] == pytest.approx([mean, sd], 1e-3)


def test_a_long_chaotic_series_is_refused():
    with pytest.raises(pb.IntractableModelError, match="too many peaks"):
        pb.exact_posterior(recursion(0, steps=60, rate=3.9)[0])


def test_a_long_orderly_series_is_solved_though_its_prior_allows_chaos():
    model, *answer = recursion(0, steps=60, rate=3.2)
    require_right(pb.exact_posterior(model), *answer)


@pytest.mark.parametrize("seed", trials(0, 90))
def test_random_recursions_are_right_or_refused(seed):
    model, *answer = recursion(seed)
    try:
        exact = pb.exact_posterior(model)
    except pb.IntractableModelError as refusal:
        pytest.skip(str(refusal))
    require_right(exact, *answer)


@pytest.mark.parametrize("seed", trials(4, 120))
def test_the_likeliest_location_can_lie_far_out_in_the_prior(seed):
    rng = np.random.default_rng(seed)
    unit, centre = 10 ** rng.uniform(-3, 3), rng.choice([0, 1000])
    sizes, places = rng.permutation([2, 3, 5]), [0, *rng.uniform(20, 300, 2) * [-1, 1]]
    y = unit * (centre + np.repeat(places, sizes) + rng.normal(0, 0.5, 10))
    freedom = rng.choice([1, 3])
    with pm.Model():
        location = pm.Normal("location", unit * centre, unit * rng.uniform(0.5, 3))
        pm.StudentT("y", freedom, mu=location, sigma=unit, observed=y)
        if seed % 2:  # a second group, which shares a conjugate level, makes it nested
            level = pm.Normal("level", 0, unit, shape=4)
            pm.Normal("z", level + location, unit, observed=unit * (centre + np.arange(4)))
        best = pb.exact_posterior().ml()["location"]
    grid = np.linspace(y.min(), y.max(), 200_001)
    logs = stats.t.logpdf(y[:, None], freedom, grid, unit).sum(axis=0)
    assert best == pytest.approx(grid[logs.argmax()], abs=2 * (grid[1] - grid[0]))


def test_a_frequency_with_no_bound_has_no_likeliest_value():
    times = np.linspace(0, 10, 40)
    y = np.sin(3 * times) + np.random.default_rng(0).normal(0, 0.5, 40)
    with pm.Model():
        pm.Normal("y", pt.sin(pm.Normal("frequency", 1, 0.1) * times), 0.5, observed=y)
        with pytest.raises(pb.IntractableModelError, match="periodic"):
            pb.exact_posterior().ml()
    with pm.Model():
        pm.Normal("y", pt.sin(pm.Uniform("frequency", 0, 5) * times), 0.5, observed=y)
        best = pb.exact_posterior().ml()["frequency"]
    grid = np.linspace(0, 5, 100_001)
    squares = ((np.sin(np.outer(grid, times)) - y) ** 2).sum(axis=1)
    assert best == pytest.approx(grid[squares.argmin()], abs=1e-4)


@pytest.mark.parametrize("steps", [30, 100])
def test_steady_growth_is_solved_though_the_priors_tail_is_chaotic(steps):
    def sizes(rate, xp):
        size = 5.0
        return [size := size * xp.exp(rate * (1 - size / 100)) for _ in range(steps)]

    y = np.random.default_rng(2).normal(sizes(0.3, np), 8)
    with pm.Model():
        pm.Normal("y", pt.stack(sizes(pm.LogNormal("rate"), pt)), 8, observed=y)
        exact = pb.exact_posterior()

    def log_density(rates):
        rows = stats.norm.logpdf(y[:, None], sizes(rates, np), 8)
        return rows.sum(axis=0) + stats.lognorm.logpdf(rates, 1)

    log_mass, mean, _ = on_grid(log_density, 0.05, 2, 20_000)
    assert [exact.log_evidence, exact.mean("rate").item()] == pytest.approx([log_mass, mean])


def test_a_narrow_prior_does_not_hide_the_likeliest_period_within_its_bounds():
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 100, 50)
    y = rng.normal(np.sin(2 * np.pi * times / 12), 0.7)
    with pm.Model():
        period = pm.TruncatedNormal("period", 30, 1, lower=2, upper=40)
        pm.Normal("y", pt.sin(2 * np.pi * times / period), 0.7, observed=y)
        best = pb.exact_posterior().ml()["period"]
    grid = np.linspace(2, 40, 200_001)
    squares = ((np.sin(2 * np.pi * times / grid[:, None]) - y) ** 2).sum(axis=1)
    assert best == pytest.approx(grid[squares.argmin()], abs=1e-3)


@pytest.mark.parametrize("seed", trials(4, 60))
def test_a_dispersion_has_a_likeliest_value_only_if_the_counts_are_overdispersed(seed):
    rng = np.random.default_rng(seed)
    y = rng.negative_binomial(3, 0.3, 30) if seed % 2 else rng.binomial(20, 0.4, 30)
    with pm.Model():
        prior = (pm.HalfCauchy, pm.Exponential)[seed // 2 % 2]
        pm.NegativeBinomial("y", mu=prior("mean", 5), alpha=prior("alpha", 0.5), observed=y)
        exact = pb.exact_posterior()
    if y.var() < y.mean():
        with pytest.raises(pb.IntractableModelError, match="no single maximum"):
            exact.ml()
        return
    alphas = np.geomspace(0.1, 1e4, 20_001)
    logs = stats.nbinom.logpmf(y[:, None], alphas, alphas / (alphas + y.mean())).sum(axis=0)
    best = exact.ml()
    assert [best["mean"], best["alpha"]] == pytest.approx([y.mean(), alphas[logs.argmax()]], 1e-3)


def test_a_sharp_maximum_far_from_zero_is_no_rounding():
    y = 1e9 + np.array([-2e-3, 0, 2e-3])
    with pm.Model():
        pm.StudentT("y", 4, mu=pm.Normal("time", 1e9, 1), sigma=2e-3, observed=y)
        assert pb.exact_posterior().map()["time"] == pytest.approx(1e9, abs=1e-5, rel=0)
