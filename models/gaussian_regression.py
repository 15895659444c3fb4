"""A line under Gaussian noise, where maximum likelihood is least squares (Mitchell 1997, 6.4)."""

import numpy as np
import pymc as pm
from numpy.typing import NDArray

COORDS = {"weight": ["intercept", "slope"]}


def examples(
    n_rows: int, noise: float, seed: int = 0
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Simulated points around d = 1 + 2x."""
    x = np.linspace(-1, 1, n_rows)
    return x, np.random.default_rng(seed).normal(1 + 2 * x, noise)


def model(
    n_rows: int = 12, noise: float = 0.8, prior_sd: float | None = 2.0, seed: int = 0
) -> pm.Model:
    """The noise is known, so the posterior is Gaussian. `prior_sd=None` is the uniform prior."""
    inputs, targets = examples(n_rows, noise, seed)
    with pm.Model(coords=COORDS) as built:
        x = pm.Data("x", inputs)
        w = pm.Normal("w", 0, prior_sd, dims="weight") if prior_sd else pm.Flat("w", dims="weight")
        line = pm.Deterministic("line", w[0] + w[1] * x)
        pm.Normal("d", line, noise, observed=targets, shape=x.shape)
    return built


def unknown_noise(
    n_rows: int = 12, noise: float = 0.8, prior_sd: float = 2.0, seed: int = 0
) -> pm.Model:
    """The variance is learned too, so each weight is Student-t. `prior_sd` is in units of noise."""
    inputs, targets = examples(n_rows, noise, seed)
    with pm.Model(coords=COORDS) as built:
        x = pm.Data("x", inputs)
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 2, 1))
        w = pm.Normal("w", 0, prior_sd * sigma, dims="weight")
        line = pm.Deterministic("line", w[0] + w[1] * x)
        pm.Normal("d", line, sigma, observed=targets, shape=x.shape)
    return built
