"""Learning a probability, where maximum likelihood is least cross-entropy (Mitchell 1997, 6.5)."""

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.special import expit

type Examples = tuple[NDArray[np.float64], NDArray[np.int64]]


def doses(n_rows: int, seed: int = 0) -> Examples:
    """Simulated patients, whose chance of recovery rises with the dose."""
    x = np.linspace(-2, 2, n_rows)
    return x, (np.random.default_rng(seed).random(n_rows) < expit(0.5 + 1.5 * x)).astype(int)


def quadrants(n_rows: int, seed: int = 0) -> Examples:
    """Simulated points that are mostly positive in two opposite quadrants: no line separates them."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n_rows, 2))
    return x, (rng.random(n_rows) < expit(5 * x[:, 0] * x[:, 1])).astype(int)


def model(n_rows: int = 40, prior_sd: float = 3.0, seed: int = 0) -> pm.Model:
    """One logistic unit."""
    inputs, labels = doses(n_rows, seed)
    with pm.Model(coords={"weight": ["bias", "slope"]}) as built:
        x = pm.Data("x", inputs)
        w = pm.Normal("w", 0, prior_sd, dims="weight")
        p = pm.Deterministic("p", pm.math.sigmoid(w[0] + w[1] * x))
        pm.Bernoulli("d", p, observed=labels, shape=p.shape)
    return built


def network(n_rows: int = 60, hidden: int = 4, prior_sd: float = 2.5, seed: int = 0) -> pm.Model:
    """One hidden layer. Swapping its units changes nothing, so only predictions can be diagnosed."""
    inputs, labels = quadrants(n_rows, seed)
    with pm.Model() as built:
        x = pm.Data("x", inputs)
        w_in, bias = pm.Normal("w_in", shape=(2, hidden)), pm.Normal("bias", shape=hidden)
        w_out = pm.Normal("w_out", 0, prior_sd, shape=hidden)
        p = pm.Deterministic("p", pm.math.sigmoid(pm.math.tanh(x @ w_in + bias) @ w_out))
        pm.Bernoulli("d", p, observed=labels, shape=p.shape)
    return built
