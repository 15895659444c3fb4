"""The continuous reading behind the cancer test, before it is cut into positive and negative.

The lectures give only the two error rates. That each class is Gaussian with unit variance is our
assumption; it fixes how far apart their means are.
"""

import pymc as pm
from scipy.stats import norm


def model(
    prevalence: float = 0.008,
    reading: float = 3.0,
    false_positive_rate: float = 0.03,
    false_negative_rate: float = 0.02,
) -> pm.Model:
    separation = norm.isf(false_positive_rate) + norm.isf(false_negative_rate)
    with pm.Model(coords={"cancer_states": ["no cancer", "cancer"]}) as built:
        cancer = pm.Bernoulli("cancer", prevalence)
        pm.Normal("reading", separation * cancer, 1, observed=reading)
    return built
