"""Bambi's models and draws, against a grid and against Bambi's own fit."""

import numpy as np
import pandas as pd
import pytest
from cases.sweeps import with_deep
from numpy.testing import assert_allclose
from scipy import special

import ppl_bayes as pb

bmb = pytest.importorskip("bambi")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def rows():
    rng, group = np.random.default_rng(0), np.arange(120) % 8
    x, kind = rng.normal(60, 8, 120), rng.choice(list("abc"), 120, p=[0.2, 0.3, 0.5])
    score = 0.1 * (x - 60) + 0.8 * (kind == "c") + rng.normal(0, 0.7, 8)[group]
    y = score + rng.normal(size=120)
    grade = pd.cut(y, [-np.inf, 0, 1, np.inf], labels=["low", "mid", "top"])
    return pd.DataFrame(
        {"x": x, "kind": kind, "g": group.astype(str), "y": y, "won": 1 * (y > 0), "grade": grade}
    )


def test_the_intercept_is_on_the_scale_of_the_data(rows):
    model = bmb.Model("won ~ x", rows, family="bernoulli")
    exact, gaps = pb.exact_posterior(model), (rows["x"] - rows["x"].mean()).to_numpy()
    assert model.backend is None
    a, b = np.meshgrid(np.linspace(-2, 3, 200), np.linspace(-0.1, 0.4, 200))
    logs = special.log_expit(
        (a[..., None] + b[..., None] * gaps) * (2 * rows["won"].to_numpy() - 1)
    )
    weights = special.softmax(logs.sum(axis=-1) - (a / 1.5) ** 2 / 2 - (b * gaps.std()) ** 2 / 2)
    intercepts = a - b * rows["x"].mean()
    assert float(exact.mean("Intercept")) == pytest.approx((weights * intercepts).sum(), rel=1e-4)
    found = model.predict(
        exact.sample(random_seed=1), data=pd.DataFrame({"x": [55.0]}), inplace=False
    )
    risk = (weights * special.expit(intercepts + 55 * b)).sum()
    assert float(found.posterior["p"].mean()) == pytest.approx(risk, abs=0.005)


FORMULAS = {
    "slopes": (["y ~ x + kind + (scale(x) | g)"], {}),
    "groups": (["won ~ x + (1 | g)"], {"family": "bernoulli"}),
    "effects of categories": (["y ~ kind + (kind | g)"], {}),
    "spline": (["y ~ bs(x, df=4)"], {}),
    "ordinal": (["grade ~ scale(x) + kind"], {"family": "cumulative"}),
    "categorical": (["grade ~ x + kind"], {"family": "categorical"}),
    "distributional": (["y ~ x", "sigma ~ x"], {}),
}


@pytest.mark.parametrize("name", with_deep(FORMULAS, *FORMULAS.keys() - {"groups"}))
def test_our_draws_and_bambis_are_alike(name, rows, seed):
    formulas, options = FORMULAS[name]
    model = bmb.Model(bmb.Formula(*formulas), rows, **options)
    run = {"draws": 600, "chains": 2, "cores": 1, "random_seed": seed, "quiet": True}
    theirs, ours = model.fit(tune=600, target_accept=0.95, **run), pb.sample(model, **run)
    assert {k: x.dims for k, x in ours.posterior.items()} == {
        k: x.dims for k, x in theirs.posterior.items()
    }
    assert pb.check_draws(theirs, model, alpha=0.001).verdict != "disagrees"
    assert pb.check_draws(ours, model, method="identities", alpha=0.001).verdict == "inconclusive"
    parent = model.family.likelihood.parent
    a, b = (
        model.predict(x, data=rows[:8], inplace=False).posterior[parent] for x in (ours, theirs)
    )
    assert_allclose((a - b).mean(("chain", "draw")) / b.std(("chain", "draw")), 0, atol=0.25)
    if "Intercept" in theirs.posterior:
        with pytest.raises(ValueError, match="Pass the bambi.Model itself"):
            pb.check_draws(theirs, model.backend.model)
