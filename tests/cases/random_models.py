"""Small random discrete models, each with its joint distribution by a slow, obvious sum."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats


def _variable(rng, name, parent):
    """Add a variable. Return it, a range that holds it, and its log probability given a state."""
    levels = rng.uniform(0.05, 0.95, 3)
    if rng.random() < 0.3:
        levels[rng.integers(3)] = rng.integers(2)
    index = 0 if parent is None else parent % 3

    def at(state):
        return 0 if parent is None else state[parent.name] % 3

    p = pt.as_tensor(levels)[index]
    match rng.integers(6):
        case 0:
            rv, values = pm.Bernoulli(name, p), range(2)
            return rv, values, lambda s: stats.bernoulli.logpmf(s[name], levels[at(s)])
        case 1:
            table = rng.dirichlet(np.ones(3), 3)
            rv = pm.Categorical(name, pt.as_tensor(table)[index])
            return rv, range(3), lambda s: np.log(table[at(s), s[name]])
        case 2:
            rv = pm.DiscreteUniform(name, -2, index - 1)
            return rv, range(-2, 2), lambda s: stats.randint.logpmf(s[name], -2, at(s))
        case 3:
            rv = pm.Binomial(name, index + 1, p)
            return rv, range(4), lambda s: stats.binom.logpmf(s[name], at(s) + 1, levels[at(s)])
        case 4:
            rv = pm.BetaBinomial(name, n=2, alpha=index + 0.5, beta=2)
            return rv, range(3), lambda s: stats.betabinom.logpmf(s[name], 2, at(s) + 0.5, 2)
    rv = pm.HyperGeometric(name, N=6, k=index + 2, n=3)
    return rv, range(4), lambda s: stats.hypergeom.logpmf(s[name], 6, at(s) + 2, 3)


def random_model(seed):
    """Return the model, its states as dicts, and their log priors and log likelihoods."""
    rng = np.random.default_rng(seed)
    variables, ranges, priors = [], {}, []
    with pm.Model() as model:
        for number in range(rng.integers(1, 5)):
            parent = variables[rng.integers(len(variables))] if variables else None
            rv, ranges[f"v{number}"], prior = _variable(rng, f"v{number}", parent)
            variables.append(rv)
            priors.append(prior)
        a, b = (variables[i] for i in rng.integers(len(variables), size=2))
        seen, strength = rng.normal(size=2), rng.normal()
        pm.Deterministic("total", a + 2 * b)
        pm.Normal("seen", a - 0.5 * b, 1.5, observed=seen)
        pm.Potential("alike", pt.switch(pt.eq(a, variables[-1]), strength, 0))
    states = [dict(zip(ranges, values)) for values in itertools.product(*ranges.values())]
    log_prior = np.array([sum(prior(state) for prior in priors) for state in states])
    log_likelihood = np.array(
        [
            stats.norm.logpdf(seen, s[a.name] - 0.5 * s[b.name], 1.5).sum()
            + strength * (s[a.name] == s[variables[-1].name])
            for s in states
        ]
    )
    for state in states:
        state["total"] = state[a.name] + 2 * state[b.name]
    return model, states, log_prior, log_likelihood
