"""Quadrature's stated error must exceed its true error, on integrands with known answers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.sweeps import with_deep
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import ppl_bayes as pb

INTEGRANDS = {}


def integrand(build):
    """Each builds a model with a variable `x`, and returns the log evidence and x's mean."""
    INTEGRANDS[build.__name__] = build
    return build


def gaussian_modes(size, weights, centres, widths, prior=10.0):
    x = pm.Normal("x", 0, prior, shape=size)
    logs = [
        np.log(w) + pm.logp(pm.Normal.dist(c, s), x).sum()
        for w, c, s in zip(weights, centres, widths)
    ]
    pm.Potential("modes", pm.math.logsumexp(pt.stack(logs)))
    centres, widths = np.array(centres, float), np.array(widths)
    spread = np.sqrt(prior**2 + widths**2)
    scores = np.log(weights) + size * stats.norm.logpdf(centres, 0, spread)
    return special.logsumexp(scores), special.softmax(scores) @ (centres * prior**2 / spread**2)


@integrand
def narrow_distant_mode():
    return gaussian_modes(1, [0.5, 0.5], [0, 27.31], [1, 0.01])


@integrand
def spike_on_a_broad_base():
    return gaussian_modes(1, [0.999, 0.001], [0, 3.777], [8, 0.001])


@integrand
def narrow_distant_mode_in_two_dimensions():
    return gaussian_modes(2, [0.5, 0.5], [-3, 11.3], [1, 0.01])


@integrand
def narrow_distant_mode_in_three_dimensions():
    return gaussian_modes(3, [0.5, 0.5], [-3, 7.3], [1, 0.01])


@integrand
def far_from_the_origin():
    pm.Normal("y", pm.Normal("x", 1e6, 100), 0.01, observed=1e6 + 50)
    return stats.norm.logpdf(50, 0, np.hypot(100, 0.01)), 1e6 + 50 / (1 + 1e-8)


@integrand
def narrow_window():
    x = pm.Normal("x", 0, 10)
    pm.Uniform("y", x - 0.005, x + 0.005, observed=7.123)
    law = stats.truncnorm(0.7118, 0.7128, scale=10)
    return np.log(100 * np.diff(stats.norm.cdf([0.7118, 0.7128]))[0]), law.mean()


@integrand
def narrow_overlap_of_wide_windows():
    x = pm.Uniform("x", -50, 50)
    pm.Uniform("y", x - 5, x + 5, observed=[3.0, 12.99])
    return np.log(0.01 / 100 / 100), 7.995


@integrand
def narrow_hole():
    x = pm.Normal("x")
    pm.Potential("hole", pt.switch(abs(x - 0.7) < 0.001, -np.inf, 0))
    mass = 1 - np.diff(stats.norm.cdf([0.699, 0.701]))[0]
    return np.log(mass), np.diff(stats.norm.pdf([0.699, 0.701]))[0] / mass


@integrand
def jump():
    pm.Bernoulli("y", pt.switch(pm.Normal("x") > 0.3, 0.6, 0.5), observed=1)
    mass = 0.5 + 0.1 * stats.norm.sf(0.3)
    return np.log(mass), 0.1 * stats.norm.pdf(0.3) / mass


@integrand
def oblique_jump():
    x = pm.Normal("x", shape=2)
    pm.Bernoulli("y", pt.switch(x.sum() > 0.5, 1.0, 0.0), observed=1)
    edge = 0.5 / np.sqrt(2)
    return stats.norm.logsf(edge), stats.truncnorm.mean(edge, np.inf) / np.sqrt(2)


@integrand
def singular_at_both_bounds():
    pm.Binomial("y", 1, pm.Beta("x", 0.2, 0.15), observed=1)
    return np.log(0.2 / 0.35), 1.2 / 1.35


@integrand
def unknown_upper_bound():
    pm.Uniform("y", 0, pm.Pareto("x", 2, 1), observed=[1.5, 3.0])
    return np.log(2 / (4 * 3.0**4)), 4.0


@integrand
def bounds_that_depend_on_a_parent():
    pm.Uniform("x", 0, pm.Gamma("top", 3, 1))
    return 0.0, 1.5


@integrand
def simplex():
    pm.Multinomial("y", 6, pm.Dirichlet("x", [1.0, 2, 3]), observed=[3, 1, 2])
    return stats.dirichlet_multinomial.logpmf([3, 1, 2], [1, 2, 3], 6), np.array([4, 3, 5]) / 12


@integrand
def ordered_pair():
    pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    return 0.0, np.array([-1, 1]) / np.sqrt(np.pi)


@integrand
def angle():
    pm.VonMises("x", 0, 0.5)
    return 0.0, 0.0


@integrand
def thin_ridge_in_three_dimensions():
    years = np.arange(2000.0, 2020)
    design, y = np.column_stack([np.ones(20), years]), np.cos(years)
    variance = pm.InverseGamma("variance", 3, 2)
    x = pm.Normal("x", 0, 100 * pt.sqrt(variance), shape=2)
    pm.Normal("y", design @ x, pt.sqrt(variance), observed=y)
    precision = design.T @ design + np.eye(2) / 1e4
    mean = np.linalg.solve(precision, design.T @ y)
    rate = 2 + (((y - design @ mean) ** 2).sum() + mean @ mean / 1e4) / 2
    evidence = special.gammaln(13) - special.gammaln(3) + 3 * np.log(2) - 13 * np.log(rate)
    return evidence - 10 * np.log(2 * np.pi) - np.linalg.slogdet(1e4 * precision)[1] / 2, mean


@pytest.mark.parametrize("name", with_deep(INTEGRANDS, "oblique_jump"))
def test_the_stated_error_exceeds_the_true_error(name):
    with pm.Model() as model:
        log_evidence, mean = INTEGRANDS[name]()
    exact = pb.exact_posterior(model, method="quadrature")
    assert exact.error_kind == "estimate"
    assert abs(exact.log_evidence - log_evidence) <= exact.error <= 1e-3
    assert (np.abs(exact.mean("x") - mean) <= 1e-4 * exact.sd("x")).all()


def test_quantiles_draws_and_maxima_in_two_dimensions(seed):
    x = np.linspace(50, 80, 15)
    y = np.random.default_rng(0).normal(3 - 0.1 * x)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 20), pm.Normal("b", 0, 5)
        pm.Normal("y", a + b * x, 1, observed=y)
        pm.Deterministic("at_60", a + 60 * b)
    numeric, closed = pb.exact_posterior(model, method="quadrature"), pb.exact_posterior(model)
    levels, draws = [0.01, 0.3, 0.95], numeric.sample(5000, random_seed=seed).posterior
    for name in ("a", "b", "at_60"):
        law = stats.norm(float(closed.mean(name)), float(closed.sd(name)))
        assert_allclose(law.cdf(numeric.quantile(name, levels)), levels, atol=1e-4)
        assert stats.kstest(draws[name].values.ravel(), law.cdf).pvalue > 1e-5
    assert_allclose([numeric.ml()["b"], numeric.ml()["a"]], np.polyfit(x, y, 1), rtol=1e-9)
    assert_allclose(numeric.map()["a"], closed.mean("a"), rtol=1e-9)


def test_terms_that_cancel_do_not_stop_it():
    counts = np.array([0, 3, 9, 1, 4, 14, 2, 0, 6, 5])
    with pm.Model() as model:
        mean, spread = pm.HalfNormal("mean", 10), pm.HalfCauchy("spread", 2)
        pm.NegativeBinomial("y", mu=mean, alpha=spread, observed=counts)
    u, v = np.meshgrid(np.linspace(-4, 5, 400), np.linspace(-8, 20, 700))
    m, a = np.exp(u), np.exp(v)
    logs = stats.halfnorm.logpdf(m, scale=10) + stats.halfcauchy.logpdf(a, scale=2) + u + v
    logs += stats.nbinom.logpmf(counts[:, None, None], a, a / (a + m)).sum(axis=0)
    evidence = special.logsumexp(logs) + np.log(9 / 399 * 28 / 699)
    exact = pb.exact_posterior(model)
    assert_allclose(exact.log_evidence, evidence, atol=1e-6)
    with pytest.raises(ValueError, match="mean of `spread` does not exist"):
        exact.mean("spread")


def test_heavy_tails_have_quantiles_but_no_mean():
    with pm.Model() as model:
        pm.Cauchy("x", 1, 2)
    exact = pb.exact_posterior(model)
    assert_allclose(exact.quantile("x", [0.25, 0.75]), [-1, 3], atol=1e-5)
    with pytest.raises(ValueError, match="does not exist"):
        exact.mean("x")


def test_symmetric_modes_tie_and_bounds_can_be_maxima():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 3) ** 2, 0.5, observed=4.0)
        pm.Bernoulli("z", 0.1 + 0.8 * pm.Beta("p", 2, 2), observed=[1, 1])
    best = pb.exact_posterior(model).ml()
    assert best.n_ties == 2
    assert_allclose(sorted(tie["x"] for tie in best.ties), [-2, 2], atol=1e-8)
    assert_allclose(best["p"], 1, atol=1e-6)


def test_separable_classes_have_no_maximum_likelihood():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("w") * np.array([-1.0, 2.0]), observed=[0, 1])
    exact = pb.exact_posterior(model)
    mode = optimize.brentq(lambda w: special.expit(-w) + 2 * special.expit(-2 * w) - w, 0, 3)
    assert_allclose(exact.map()["w"], mode, rtol=1e-8)
    with pytest.raises(pb.IntractableModelError, match="no single maximum over `w`"):
        exact.ml()


def test_improper_and_impossible_posteriors_are_refused():
    with pm.Model() as improper:
        pm.Bernoulli("y", logit_p=pm.Flat("w"), observed=1)
    with pytest.raises(pb.IntractableModelError, match="`w` does not fall off"):
        pb.exact_posterior(improper)
    with pm.Model() as impossible:
        pm.Uniform("y", 0, pm.Uniform("top", 0, 2), observed=3.0)
    with pytest.raises(pb.ImpossibleDataError, match="`y`"):
        pb.exact_posterior(impossible)


def test_a_change_point_with_priors_that_are_not_conjugate():
    counts = np.array([5, 4, 6, 3, 1, 0, 2, 1])
    with pm.Model() as model:
        change = pm.DiscreteUniform("change", 0, 8)
        rate = pm.HalfNormal("rate", 4, shape=2)
        pm.Poisson("y", pt.switch(np.arange(8) < change, rate[0], rate[1]), observed=counts)

    def integral(seen, power=0):
        def density(r):
            return r**power * stats.halfnorm.pdf(r, scale=4) * stats.poisson.pmf(seen, r).prod()

        return integrate.quad(density, 0, 60, epsabs=0, points=[1, 5])[0]

    masses = np.array([integral(counts[:k]) * integral(counts[k:]) for k in range(9)])
    first = sum(integral(counts[:k], 1) * integral(counts[k:]) for k in range(9)) / masses.sum()
    exact = pb.exact_posterior(model)
    assert exact.method == "mixed"
    assert abs(exact.log_evidence - np.log(masses.mean())) < exact.error < 1e-5
    assert_allclose(exact.marginal("change"), masses / masses.sum(), atol=1e-7)
    assert_allclose(exact.mean("rate")[0], first, rtol=1e-6)
    given = integral(counts[:4], 1) / integral(counts[:4])
    assert_allclose(exact.given({"change": 4}).mean("rate")[0], given, rtol=1e-6)


def test_a_pole_at_a_bound_is_no_maximum():
    with pm.Model() as model:
        start = pm.Uniform("start", 0, 10)
        pm.Normal("length", pm.Uniform("end", start, 10) - start, 1, observed=3.0)
    with pytest.raises(pb.IntractableModelError, match="no single maximum"):
        pb.exact_posterior(model).map()


def test_the_mirror_image_of_a_mixture_does_not_win():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 0.01, shape=2)
        pm.Mixture("y", [0.7, 0.3], pm.Poisson.dist(rate), observed=[20] * 40 + [200] * 20)
    # So far apart, each count belongs to one component, and each labelling is conjugate.
    shapes, rates = np.array([802, 4002]), np.array([40.01, 20.01])
    both = (special.gammaln(shapes) - shapes * np.log(rates) + 2 * np.log(0.01)).sum()
    both -= special.gammaln([21, 201]) @ [40, 20]
    labellings = np.log([[0.7, 0.3], [0.3, 0.7]]) @ [40, 20]
    exact = pb.exact_posterior(model)
    assert abs(exact.log_evidence - both - special.logsumexp(labellings)) <= exact.error
    assert_allclose(exact.mean("rate"), shapes / rates, rtol=1e-6)


def test_shares_that_sum_to_one_only_up_to_rounding():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        shares = pt.stack([p * p, 2 * p * (1 - p), (1 - p) ** 2])
        pm.Multinomial("y", 100, shares, observed=[30, 50, 20])
    assert_allclose(pb.exact_posterior(model).mean("p"), stats.beta.mean(111, 91))


def test_log_odds_with_mass_at_both_bounds():
    with pm.Model() as model:
        p = pm.Beta("p", 0.5, 0.7)
        pm.Deterministic("odds", pt.log(p / (1 - p)))
    assert_allclose(pb.exact_posterior(model).mean("odds"), special.psi(0.5) - special.psi(0.7))


def test_too_many_cycles_are_refused():
    with pm.Model() as model:
        pm.Normal("y", pt.sin(pm.Normal("x", 0, 1e7) * np.arange(1, 5)), observed=np.zeros(4))
    with pytest.raises(pb.IntractableModelError, match="periodic in `x`"):
        pb.exact_posterior(model)


@pytest.mark.parametrize("kind", ["location", "and scale", "and a jump", "nested"])
def test_many_rows_far_from_zero_have_the_posterior_of_the_same_rows_near_it(kind, seed):
    gaps = (1e9 + np.random.default_rng(seed).normal(0, 0.1, 500)) - 1e9

    def moments(origin):
        with pm.Model():
            centre = pm.Normal("centre", origin, 1)
            scale = pm.HalfNormal("scale") if kind == "and scale" else 0.1
            pm.StudentT("y", 4, mu=centre, sigma=scale, observed=origin + gaps)
            if kind == "and a jump":
                pm.Potential("step", 0.5 * (centre > origin))
            if kind == "nested":
                pm.Normal("z", pm.Normal("inner", centre, 0.01), 0.01, observed=origin)
            exact = pb.exact_posterior(method="nested" if kind == "nested" else "auto")
        found = exact.summary()
        found = found.drop(index="scale", errors="ignore")
        return found.to_numpy() - origin * np.array([1, 0, 1, 1])

    assert_allclose(moments(1e9), moments(0), atol=5e-6)
