"""Mixed models by way of a nearly Gaussian block, against quadrature and closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.sweeps import trials, with_deep
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl_bayes as pb
from ppl_bayes.collapse.block.proposal import BlockProposal
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.posterior.block import solve_by_block


def by_block(rng):
    """Of the model in context, though it may be small enough for quadrature."""
    return pb.Posterior(solve_by_block(read_model(None)[1], Limits(10**6, 1, False), rng))


def mixed_model(rng):
    """One random intercept. Returns the log evidence, and the mean and SD of the centre and the scale."""
    groups, rows = int(rng.integers(5, 30)), int(rng.choice([1, 2, 6]))
    unit, true_scale = 10 ** rng.uniform(-3, 4), rng.choice([0, 0.5, 1.5])
    family, form = (
        rng.choice(["logit", "probit", "Poisson"]),
        rng.choice(["centred", "offsets", "steps"]),
    )
    scores = np.repeat(rng.normal(rng.uniform(-1, 1.5), true_scale, (groups, 1)), rows, axis=1)
    y = (
        rng.poisson(np.exp(scores))
        if family == "Poisson"
        else 1 * (rng.random(scores.shape) < special.expit(scores))
    )
    if rng.random() < 0.1:
        y = 0 * y  # the data separate, and only the prior holds the centre
    centre, scale = pm.Normal("centre", 0, 2 * unit), pm.HalfNormal("scale", unit)
    if form == "centred":
        effects = pm.Normal("effects", centre, scale, shape=groups)
    elif form == "offsets":
        effects = centre + scale * pm.Normal("offsets", shape=groups)
    else:
        walk = pm.GaussianRandomWalk(
            "walk", 0, scale, init_dist=pm.Normal.dist(0, scale), shape=groups
        )
        effects = centre + pt.concatenate([walk[:1], pt.diff(walk)])
    eta, x = (effects / unit)[:, None], np.arange(-40, 14, 0.04)
    if family == "Poisson":
        pm.Poisson("y", pt.exp(eta), observed=y)
        fits = stats.poisson.logpmf(y[..., None], np.exp(x)).sum(axis=1)
    else:
        pm.Bernoulli(
            "y", (pm.math.sigmoid if family == "logit" else pm.math.invprobit)(eta), observed=y
        )
        fits = (special.log_expit if family == "logit" else special.log_ndtr)(
            (2 * y[..., None] - 1) * x
        ).sum(axis=1)
    # Each group's likelihood is smoothed by the Normal of its effect, which in Fourier's terms is a product.
    scales, fits = np.arange(0.01, 5.5, 0.02), np.exp(np.hstack([fits, fits[:, ::-1]]))
    kernel = np.exp(-((2 * np.pi * np.outer(scales, np.fft.rfftfreq(2 * len(x), 0.04))) ** 2) / 2)
    logs = stats.norm.logpdf(x, 0, 2) + stats.halfnorm.logpdf(scales)[:, None] + np.log(0.04 * 0.02)
    for each in fits:
        logs += np.log(np.maximum(np.fft.irfft(np.fft.rfft(each) * kernel)[:, : len(x)], 1e-300))
    weights = special.softmax(logs)
    means = np.array([weights.sum(0) @ x, weights.sum(1) @ scales])
    sds = np.sqrt([weights.sum(0) @ x**2, weights.sum(1) @ scales**2] - means**2)
    return special.logsumexp(logs), unit * means, unit * sds


def bent_model(rng):
    """Two effects for each group, which its rows bend together. Returns the same, of the two scales."""
    groups, rows, unit = int(rng.integers(8, 20)), int(rng.choice([3, 8])), 10 ** rng.uniform(-2, 3)
    first, second = rng.normal(0, [[[1]], [[rng.choice([0, 0.4])]]], (2, groups, 1))
    scales = pm.Gamma("scale", 4, 4 / unit), pm.HalfNormal("log_scale", 0.4)
    if rng.random() < 0.5:
        places = pm.Normal("places", 0, scales[0], shape=(groups, 1))
    else:
        places = scales[0] * pm.Normal("places", shape=(groups, 1))
    stretch = pt.exp(scales[1] * pm.Normal("logs", shape=(groups, 1)))
    a, b = np.meshgrid(np.arange(-12, 12, 0.08), np.arange(-6, 6, 0.04), indexing="ij")
    if rng.random() < 0.5:
        y = rng.normal(first, np.exp(second), (groups, rows))
        pm.Normal("y", places / unit, stretch, observed=y)
        fits = [sum(stats.norm.logpdf(each, a, np.exp(b)) for each in own) for own in y]
    else:
        doses = np.linspace(-2, 2, rows)
        y = rng.binomial(3, special.expit(np.exp(second) * (doses - first)))
        pm.Binomial("y", 3, logit_p=stretch * (doses - places / unit), observed=y)
        chances = special.expit(np.exp(b) * (doses[:, None, None] - a))
        fits = [stats.binom.logpmf(own[:, None, None], 3, chances).sum(axis=0) for own in y]
    u, v = np.arange(0.02, 4, 0.04), np.arange(0.01, 1.8, 0.02)
    left = special.softmax(-((a[:, 0] / u[:, None]) ** 2) / 2, axis=1)
    right = special.softmax(-((b[0] / v[:, None]) ** 2) / 2, axis=1)
    logs = np.log(left @ np.exp(fits) @ right.T + 1e-300).sum(axis=0) + np.log(0.04 * 0.02)
    logs += stats.gamma.logpdf(u, 4, scale=0.25)[:, None] + stats.halfnorm.logpdf(v, scale=0.4)
    weights = special.softmax(logs)
    means = np.array([weights.sum(1) @ u, weights.sum(0) @ v])
    sds = np.sqrt([weights.sum(1) @ u**2, weights.sum(0) @ v**2] - means**2)
    return special.logsumexp(logs), means * [unit, 1], sds * [unit, 1]


@pytest.mark.parametrize(
    ("generator", "names", "numbers"),
    [
        (mixed_model, ("centre", "scale"), trials(4, 500)),
        (bent_model, ("scale", "log_scale"), trials(1, 60)),
    ],
    ids=["mixed", "bent"],
)
def test_errors_in_units_of_the_stated_error_look_standard_normal(generator, names, numbers, seed):
    scores, refused = [], []
    for number in numbers:
        rng = np.random.default_rng([seed, number])
        with pm.Model():
            evidence, means, sds = generator(rng)
            try:
                found = by_block(rng)
                gaps = (np.array([found.mean(name) for name in names]) - means) / sds
            except ValueError as refusal:  # of the model, or of a mean
                refused.append(f"{number}: {refusal}")
                print(refused[-1], flush=True)
                continue
        scores.append(np.array([found.log_evidence - evidence, *gaps]) / found.error)
        print(number, scores[-1].round(1), f"{found.error:.3f}", flush=True)
    print(f"Means {np.mean(scores, 0)}, SDs {np.std(scores, 0)}, worst {np.abs(scores).max():.1f}")
    assert np.abs(scores).max() < 5 and len(refused) <= 0.05 * len(numbers) + 0.9, refused
    assert np.sqrt(np.mean(np.square(scores), axis=0)).max() < 1.1 + 2 / len(numbers) ** 0.5


SIZE = 30
STEPS = np.arange(SIZE)
RING = np.roll(np.eye(SIZE), 1, 0) + np.roll(np.eye(SIZE), -1, 0)
DISTANCES = np.abs(STEPS - STEPS[:, None])
WALK = np.minimum(STEPS, STEPS[:, None]) + 1.0


def chained():
    return np.linalg.inv((root := np.eye(SIZE) - 0.6 * np.eye(SIZE, k=-1)).T @ root)


def potential(s):
    x = pm.Normal("x", 0, s, shape=SIZE)
    pm.Potential("smooth", -((pt.diff(x) / s) ** 2).sum() / 2 - (x.sum() / s) ** 2 / 2)
    return x


def process(s):
    kernel = s**2 * pm.gp.cov.Exponential(1, 2.0)
    return pm.gp.Latent(cov_func=kernel).prior("f", STEPS[:, None] * 1.0, jitter=0)


def correlated(s):
    root = np.linalg.cholesky(np.array([[1, 0.5], [0.5, 1]]))
    return pm.MvNormal("x", np.zeros(2), chol=s * root, shape=(SIZE // 2, 2)).ravel()


SLOPES = np.diff(np.eye(SIZE), axis=0)
# Each is a function of a scale, with its covariance at a scale of one.
FIELDS = {
    "walk": (
        lambda s: pm.GaussianRandomWalk("x", 0, s, init_dist=pm.Normal.dist(0, s), shape=SIZE),
        WALK,
    ),
    "cumulative sum": (lambda s: s * pm.Normal("x", shape=SIZE).cumsum(), WALK),
    "AR": (lambda s: pm.AR("x", [0.6], s, init_dist=pm.Normal.dist(0, s), shape=SIZE), chained()),
    "zero sum": (lambda s: pm.ZeroSumNormal("x", s, shape=SIZE), np.eye(SIZE) - 1 / SIZE),
    "MvNormal": (lambda s: pm.MvNormal("x", np.zeros(SIZE), s**2 * 0.8**DISTANCES), 0.8**DISTANCES),
    "pairs": (correlated, np.kron(np.eye(SIZE // 2), [[1, 0.5], [0.5, 1]])),
    "CAR": (
        lambda s: pm.CAR("x", np.zeros(SIZE), RING, 0.7, s**-2),
        np.linalg.inv(2 * np.eye(SIZE) - 0.7 * RING),
    ),
    "Potential": (potential, np.linalg.inv(np.eye(SIZE) + SLOPES.T @ SLOPES + 1)),
    "process": (process, np.exp(-DISTANCES / 4)),
}


@pytest.mark.parametrize("name", with_deep(FIELDS, "AR", "pairs", "process", "cumulative sum"))
def test_every_way_to_write_a_gaussian_prior(name, seed):
    """The likelihood is a Normal in all but its last digits, which keeps it from being read as one."""
    (build, covariance), rng = FIELDS[name], np.random.default_rng(seed)
    y = rng.multivariate_normal(np.zeros(SIZE), covariance + np.eye(SIZE) / 4)
    with pm.Model():
        gaps = (y - build(pm.Gamma("s", 4, 4))) / 0.5
        pm.Potential("fit", -(pt.abs(gaps) ** 2.0000001) / 2)
        found = by_block(rng)
    scales = np.arange(0.01, 5, 0.01)
    spreads = scales[:, None, None] ** 2 * covariance + np.eye(SIZE) / 4
    logs = [stats.multivariate_normal.logpdf(y, cov=each) for each in spreads] + stats.gamma.logpdf(
        scales, 4, scale=0.25
    )
    weights = special.softmax(logs)
    mean, sd = weights @ scales, np.sqrt(np.cov(scales, aweights=weights))
    assert found.mean("s") == pytest.approx(mean, abs=4 * found.error * sd)
    if name != "Potential":
        evidence = special.logsumexp(logs) + np.log(0.01) + SIZE * np.log(np.pi / 2) / 2
        assert found.log_evidence == pytest.approx(evidence, abs=4 * found.error)


@pytest.mark.parametrize("number", trials(2, 40))
def test_scales_that_much_data_pin_down(number, seed):
    """Narrow priors stand in for the data."""
    rng = np.random.default_rng([seed, number])
    shapes, y = 10 ** rng.uniform(2, 6, 3), rng.normal(size=30)
    with pm.Model():
        pm.Gamma("scales", shapes, shapes)
        pm.Normal("y", pm.Normal("effects", shape=30), observed=y)
        found = by_block(rng)
    assert found.error < 0.02
    truth = stats.norm.logpdf(y, scale=2**0.5).sum()
    assert found.log_evidence == pytest.approx(truth, abs=4 * found.error)
    assert_allclose(found.sd("scales") * shapes**0.5, 1, atol=3.5 * found.error)


def test_a_process_with_an_unknown_length(seed):
    rng, places = np.random.default_rng(seed), np.arange(50.0)
    y, gaps = np.sin(places / 4) + rng.normal(0, 0.5, 50), np.abs(places - places[:, None])
    with pm.Model():
        kernel = pm.gp.cov.Exponential(1, pm.Gamma("length", 4, 1))
        field = pm.gp.Latent(cov_func=kernel).prior("f", places[:, None], jitter=0)
        pm.Normal("y", field, 0.5, observed=y)
        found = by_block(rng)
    lengths = np.arange(0.05, 30, 0.1)
    spreads = np.exp(-gaps / 2 / lengths[:, None, None]) + np.eye(50) / 4
    logs = [stats.multivariate_normal.logpdf(y, cov=x) for x in spreads] + stats.gamma.logpdf(
        lengths, 4
    )
    assert found.log_evidence == pytest.approx(special.logsumexp(logs, b=0.1), abs=4 * found.error)


def test_a_cumulative_sum_costs_as_little_as_a_walk():
    costs = []
    for is_summed in (True, False):
        with pm.Model():
            scale = pm.HalfNormal("scale")
            if is_summed:
                path = (scale * pm.Normal("steps", shape=400)).cumsum()
            else:
                path = pm.GaussianRandomWalk(
                    "path", 0, scale, init_dist=pm.Normal.dist(), shape=400
                )
            pm.Poisson("y", pt.exp(path), observed=np.arange(400) % 3)
            costs.append(BlockProposal(read_model(None)[1], 1).cost)
    assert costs[0] < 2 * costs[1]


def test_a_long_sum_that_is_held_near_zero(seed):
    y = np.random.default_rng(seed).normal(1, 1, 300)
    with pm.Model():
        x = pm.Normal("x", shape=300)
        pm.Normal("total", x.sum(), 0.1, observed=0)
        pm.Normal("y", x, 1, observed=y)
        found = by_block(np.random.default_rng(seed))
    design = np.vstack([np.eye(300), np.ones(300)])
    truth = stats.multivariate_normal.logpdf(
        [*y, 0], cov=design @ design.T + np.diag([1] * 300 + [0.01])
    )
    assert found.log_evidence == pytest.approx(truth, abs=1e-4)


@pytest.fixture(scope="module")
def crossed():
    rng, (person, item) = np.random.default_rng(0), np.divmod(np.arange(300), 10)
    y = rng.random(300) < special.expit(rng.normal(0, 1, 30)[person] + rng.normal(0, 1, 10)[item])
    with pm.Model() as model:
        people = pm.HalfNormal("person_sd") * pm.Normal("people", shape=30)
        items = pm.Normal("level") + pm.HalfNormal("item_sd") * pm.Normal("items", shape=10)
        score = people[pm.Data("person", person)] + items[pm.Data("item", item)]
        pm.Bernoulli("y", logit_p=score, observed=y, shape=score.shape)
    return model, pb.reference_posterior(model, random_seed=1, n_jobs=1)


def test_a_crossed_model_answers_every_question(crossed, seed):
    model, reference = crossed
    assert "annealed" in reference.explain() and reference.coverage == "searched"
    assert reference.summary().notna().all().all() and reference.plot(var_names="items")
    draws = pb.sample(model, random_seed=seed, progressbar=False)
    assert draws.attrs["sampling_method"] == "block"
    assert draws.sample_stats.attrs["log_evidence"] == pytest.approx(
        reference.log_evidence, abs=0.08
    )
    new = {"person": [0, 5], "item": [3, 3]}
    chances = [pb.predict(x, "y", model=model, data=new).mean for x in (reference, draws)]
    assert_allclose(*chances, atol=0.02)
    draws.posterior["level"] = draws.posterior["level"] + 0.2
    assert pb.check_draws(draws, reference).verdict == "disagrees"


@pytest.mark.deep
def test_the_verdict_on_a_crossed_model(crossed, seed):
    model, reference = crossed
    draws = pb.sample(
        model, method="nuts", draws=1500, chains=2, random_seed=seed, n_jobs=1, progressbar=False
    )
    assert pb.check_draws(draws, reference).verdict != "disagrees"


def test_the_same_seed_gives_the_same_estimate_on_any_number_of_threads(crossed):
    again = pb.reference_posterior(crossed[0], random_seed=1, n_jobs=2)
    assert again.log_evidence == crossed[1].log_evidence


def test_mirror_images_of_a_factor_are_refused(seed):
    rng = np.random.default_rng(seed)
    y = np.outer(rng.normal(size=30), rng.normal(2, 0.3, 8)) + rng.normal(0, 0.5, (30, 8))
    with pm.Model():
        pm.Normal(
            "y", pm.Normal("f", shape=(30, 1)) * pm.Normal("w", 0, 2, shape=8), 0.5, observed=y
        )
        with pytest.raises(pb.IntractableModelError, match="several peaks"):
            by_block(rng)


def test_a_second_peak_of_the_block_is_refused(seed):
    with pm.Model():
        level = pm.Normal("level", 0.2, 2) + pm.HalfNormal("scale", 0.1) * pm.Normal("z", shape=30)
        pm.Normal("y", level**2, 0.3, observed=np.full(30, 4.0))
        with pytest.raises(pb.IntractableModelError, match="several peaks"):
            by_block(np.random.default_rng(seed))


def test_an_unknown_period_is_refused(seed):
    with pm.Model():
        cycle = pt.sin(2 * np.pi * np.arange(30) / pm.Uniform("period", 3, 12))
        pm.Poisson(
            "y", pt.exp(cycle + pm.Normal("z", 0, 0.2, shape=30)), observed=np.arange(30) % 5
        )
        with pytest.raises(pb.IntractableModelError, match="periodic"):
            by_block(np.random.default_rng(seed))


def test_two_features_in_a_row(seed):
    """A softmax of two scores is a logistic function of their difference."""
    y = 1 * (np.random.default_rng(seed).random((12, 5)) < 0.7)
    with pm.Model():
        scores = pm.Normal("scores", 0, pm.HalfNormal("scale"), shape=(12, 1, 2))
        pm.Categorical("y", logit_p=scores, observed=y)
        found = by_block(np.random.default_rng(seed))
    scales, (nodes, weights) = np.arange(0.005, 6, 0.01), special.roots_hermitenorm(80)
    chances, wins = special.expit(2**0.5 * np.outer(scales, nodes)), y.sum(axis=1)[:, None, None]
    fits = chances**wins * (1 - chances) ** (5 - wins) @ weights / weights.sum()
    truth = np.log(0.01 * fits.prod(axis=0) @ stats.halfnorm.pdf(scales))
    assert found.log_evidence == pytest.approx(truth, abs=4 * found.error)


def test_an_improper_posterior_is_refused(seed):
    with pm.Model():
        score = pm.Flat("level") + pm.HalfNormal("scale") * pm.Normal("z", shape=30)
        pm.Bernoulli("y", logit_p=score, observed=np.zeros(30))
        with pytest.raises(pb.IntractableModelError):
            by_block(np.random.default_rng(seed))


def test_a_block_whose_draws_would_not_fit_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr("ppl_bayes.posterior.block.BlockProposal", None)
    with pm.Model():
        pm.Poisson("y", pt.exp(pm.Normal("x", shape=66_000)), observed=np.ones(66_000))
        with pytest.raises(pb.IntractableModelError, match="66,000 dimensions, and 65,536 fit"):
            by_block(np.random.default_rng(0))
