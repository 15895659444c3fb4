"""No peak is lost, and an answer says whether that is proved."""

import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import random_peaks
from cases.kinds import KINDS
from cases.sweeps import trials
from scipy import integrate, special, stats

import ppl_bayes as pb


def test_random_models_with_several_peaks(seed):
    kinds, wrong, refused, proved = random_peaks.KINDS, [], [], 0
    for number in (numbers := trials(len(kinds), 2000)):
        build, start = kinds[number % len(kinds)], time.process_time()
        with pm.Model():
            truth = build(np.random.default_rng([seed, number]))
            try:
                found = pb.reference_posterior(random_seed=number, n_jobs=1)
            except pb.IntractableModelError as refusal:
                refused.append(f"{build.__name__} {number}: {refusal}")
                print(refused[-1], flush=True)
                continue
        proved += found.coverage == "proved"
        gap, allowed = found.log_evidence - truth, 5 * found.error + 2e-4
        wrong += [f"{build.__name__} {number}: off by {gap:.2g}"] * (not abs(gap) <= allowed)
        seconds = time.process_time() - start
        print(
            build.__name__,
            number,
            found.coverage,
            f"{gap:.1e} {seconds:.1f} s",
            len(wrong),
            flush=True,
        )
    print(f"{len(numbers)} models: {len(wrong)} wrong, {len(refused)} refused, {proved} proved")
    assert not wrong and len(refused) <= 0.05 * len(numbers) + 0.9, wrong + refused


@pytest.mark.parametrize(
    ("name", "coverage"),
    [
        ("finite", "proved"),
        ("Beta", "proved"),
        ("logit with slopes", "proved"),
        ("Beta, hyperprior", "searched"),
    ],
)
def test_coverage_says_what_is_known(name, coverage):
    exact = pb.exact_posterior(KINDS[name].model())
    assert exact.coverage == coverage
    report = pb.check_draws(exact.sample(200, random_seed=1), exact) if "Beta" in name else None
    for text in [exact.explain(), *([str(report), report._repr_html_()] if report else [])]:
        assert ("by a search" in text) == (coverage == "searched")


def test_cancelling_terms_make_no_peak():
    """Where the shape is 1e-298, terms of 1e299 cancel, and their rounding is the highest value."""
    lives = stats.weibull_min(2, scale=6).ppf(np.linspace(0.02, 0.98, 30))
    with pm.Model():
        shape = pt.exp(10 * pm.Normal("raw", 0, 0.1))
        pm.Weibull("y", shape, pt.exp(pm.Normal("mu", 0, 10) / shape), observed=lives)
        exact = pb.exact_posterior()
    shapes, mu = np.exp(np.linspace(-0.5, 1.8, 301))[:, None], np.linspace(0, 12, 601)
    logs = sum(stats.weibull_min.logpdf(y, shapes, scale=np.exp(mu / shapes)) for y in lives)
    weights = special.softmax(logs - (np.log(shapes) ** 2 + (mu / 10) ** 2) / 2)
    assert exact.mean("mu") == pytest.approx((weights * mu).sum(), abs=1e-4)


def test_effects_are_found_where_the_likelihood_underflows_at_zero():
    def solved(place):
        levels = place + np.array([-6.0, 0, 6])
        with pm.Model():
            edge = pm.Normal("edge", pm.Normal("centre", place, 10), 3, shape=4)
            chance = pm.math.invprobit((levels - edge[:, None]) / 4)
            pm.Binomial("y", 8, chance, observed=[[1, 4, 8], [0, 2, 6], [2, 6, 8], [0, 3, 7]])
            return pb.exact_posterior().mean("centre").item() - place

    assert solved(5000) == pytest.approx(solved(0), abs=1e-6)


def test_a_mean_is_missing_where_the_posterior_keeps_a_cauchy_tail(seed):
    x = np.column_stack([np.arange(40) < 8, np.random.default_rng(seed).normal(size=(40, 3))])
    with pm.Model():
        y = (np.arange(40) < 8) | (np.arange(40) % 2 == 0)
        pm.Bernoulli("y", logit_p=x @ pm.Cauchy("beta", 0, 2, shape=4), observed=y)
        means = pb.reference_posterior(random_seed=seed).summary()["mean"]
    assert means.isna().tolist() == [True, False, False, False]


@pytest.mark.filterwarnings("ignore:.*no exact form")
def test_a_narrow_slanting_window():
    with pm.Model():
        a, b = pm.Normal("a", 1), pm.Normal("b", -1, 2)
        found = pb.exact_posterior().probability(abs(a + b - 0.4) < 0.004)
    assert found == pytest.approx(np.ptp(stats.norm.cdf([0.396, 0.404], 0, 5**0.5)), abs=2e-4)


@pytest.mark.parametrize("freedom", [1, 3])
def test_heavy_tailed_effects_in_the_neck_of_a_funnel(freedom):
    y, errors = np.array([21.0, 9, -4, 6, 0]), np.array([14.0, 10, 12, 9, 11])
    with pm.Model():
        effects = pm.StudentT("effects", freedom, mu=4, sigma=pm.HalfNormal("scale", 10), shape=5)
        pm.Normal("y", effects, errors, observed=y)
        exact = pb.exact_posterior()
    # A Student's t is a Normal whose precision is a Gamma variable.
    scales, precisions = np.linspace(0, 70, 7001), np.exp(np.arange(-60, 5, 0.25))
    weights = 0.25 * precisions * stats.gamma.pdf(precisions, freedom / 2, scale=2 / freedom)
    spreads = scales[:, None] ** 2 / precisions
    fits = np.array(
        [weights * stats.norm.pdf(x, 4, np.sqrt(spreads + sd**2)) for x, sd in zip(y, errors)]
    )
    others = fits[1:].sum(axis=2).prod(axis=0) * stats.halfnorm.pdf(scales, 0, 10)
    pull = spreads / (spreads + errors[0] ** 2)
    mass, first, second = (
        integrate.cumulative_trapezoid((fits[0] * x).sum(axis=1) * others, scales)
        for x in (1, 17 * pull, (17 * pull) ** 2 + pull * errors[0] ** 2)
    )
    assert exact.log_evidence == pytest.approx(np.log(mass[-1]), abs=1e-5)
    assert exact.cdf("scale", 0.01).item() == pytest.approx(mass[0] / mass[-1], abs=1e-5)
    mean, table = first[-1] / mass[-1], exact.summary(var_names="effects").iloc[0]
    assert table["mean"] == pytest.approx(4 + mean, abs=1e-4)
    assert table["sd"] == pytest.approx(np.sqrt(second[-1] / mass[-1] - mean**2), abs=1e-4)


def test_a_spike_that_shows_at_some_shares_only():
    y, widths = np.array([2.44, 0.22, 1.79, 2.61, 2.33, 5.55]), np.array([0.029, 0.533])
    with pm.Model():
        share = pm.Beta("share", 2, 2)
        x = pm.NormalMixture("x", pt.stack([share, 1 - share]), [0, 2.91], widths, shape=6)
        pm.Normal("y", x, 2.73, observed=y)
        exact = pb.exact_posterior()
    spike, slab = stats.norm.pdf(y, [[0], [2.91]], np.hypot(2.73, widths)[:, None])
    truth = integrate.quad(lambda s: 6 * s * (1 - s) * (s * spike + (1 - s) * slab).prod(), 0, 1)[0]
    assert exact.log_evidence == pytest.approx(np.log(truth), abs=1e-6)
