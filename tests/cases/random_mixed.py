"""Random models with discrete and continuous variables, small enough to be solved exactly.

A case makes its variables in the model in context. Priors are from 1 to 1,000 times as wide as the
posteriors that they lead to.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

KINDS = []


def kind(build):
    KINDS.append(build)
    return build


def effects_and_width(rng, size):
    """Rows of data, whose effects are about as large as the wide prior's penalty calls for."""
    n, ratio = rng.integers(4, 13), 10 ** rng.uniform(0, 3)
    effects = rng.choice([-1, 1], size) * np.sqrt(2 * np.log(ratio + 1) / n) * rng.uniform(0.5, 1.6)
    return rng.normal(effects, 1, (n, size)), ratio / np.sqrt(n)


@kind
def one_switch_for_several_effects(rng):
    y, width = effects_and_width(rng, rng.integers(1, 6))
    on = pm.Bernoulli("on", rng.uniform(0.2, 0.8))
    pm.Normal("y", on * pm.Normal("effect", 0, width, shape=y.shape[1]), 1, observed=y)


@kind
def a_switch_for_each_effect(rng):
    y, width = effects_and_width(rng, rng.integers(2, 6))
    on = pm.Bernoulli("on", 0.4, shape=y.shape[1])
    if rng.integers(2):
        effect = on * pm.Normal("effect", 0, width, shape=y.shape[1])
    else:
        effect = pm.Normal("effect", 0, pt.switch(on, width, 0.03))
    pm.Normal("y", effect, 1, observed=y)
    if rng.integers(2):
        pm.Potential("few", pt.switch(on.sum() <= 1, 0, -np.inf))


@kind
def rival_rates(rng):
    """Counts with a known rate, one unknown rate, or one for each half."""
    y, width = (
        rng.poisson(20 * np.exp(rng.normal(0, 0.25, 2)), (4, 2)),
        0.1 * 10 ** rng.uniform(0, 1.8),
    )
    shared, own = pm.LogNormal("shared", 3, width), pm.LogNormal("own", 3, width, shape=2)
    which = pm.Categorical("which", rng.dirichlet([3, 3, 3]))
    pm.Poisson(
        "y", pt.switch(pt.eq(which, 0), 20.0, pt.switch(pt.eq(which, 1), shared, own)), observed=y
    )


@kind
def switched_slopes(rng):
    x, width = rng.normal(size=(24, 2)), 0.5 * 10 ** rng.uniform(0, 2)
    y = rng.binomial(5, 1 / (1 + np.exp(-x @ rng.normal(0, 0.6, 2))))
    slopes = pm.Bernoulli("on", 0.5) * pm.Normal("slope", 0, width, shape=2)
    pm.Binomial("y", 5, logit_p=x @ slopes, observed=y)


@kind
def labelled_rows(rng):
    n, gap = int(rng.integers(6, 16)), 10 ** rng.uniform(0, 1)
    means = pm.Normal("mean", [0, gap * rng.integers(2)], gap * 10 ** rng.uniform(0, 1.5))
    labels = pm.Bernoulli("label", pm.Beta("share", 2, 2), shape=n)
    pm.Normal("y", means[labels], 1, observed=rng.normal(gap * (np.arange(n) % 2), 1))


@kind
def short_chain(rng):
    n, gap = rng.integers(6, 14), rng.uniform(1, 5)
    stay, states = pm.Beta("stay", 6, 2), [pm.Bernoulli("state0", 0.5)]
    for step in range(1, n):
        states.append(pm.Bernoulli(f"state{step}", pt.switch(states[-1], stay, 1 - stay)))
    level = pm.Normal("level", 0, 10 ** rng.uniform(0, 2.5))
    pm.Normal(
        "y", level * pt.stack(states), 1, observed=rng.normal(gap * (np.arange(n) > n / 2), 1)
    )


@kind
def ordered_change(rng):
    n = rng.integers(6, 20)
    rates, change = (
        pm.Gamma("rate", 1, 10 ** rng.uniform(-2, 0), shape=2),
        pm.DiscreteUniform("change", 1, n - 1),
    )
    pm.Poisson(
        "y",
        rates[1 * (np.arange(n) >= change)],
        observed=rng.poisson(np.where(np.arange(n) < n / 2, 2, rng.uniform(2, 7))),
    )
    pm.Potential("late", pt.switch(pt.neq(change % 3, rng.integers(3)), 0, -np.inf))


@kind
def unseen_totals(rng):
    sites = int(rng.integers(2, 7))
    totals = pm.Poisson("total", pm.Gamma("density", 3, 0.6), shape=sites)
    pm.Binomial(
        "y",
        totals,
        pm.Beta("seen", 4, 3),
        observed=rng.binomial(rng.poisson(5, sites), 0.6, (3, sites)),
    )
