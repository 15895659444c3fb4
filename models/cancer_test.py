"""A rare disease and one laboratory test (Mitchell 1997, section 6.2.1)."""

import pymc as pm


def model(
    prior: float = 0.008,
    sensitivity: float = 0.98,
    false_positive_rate: float = 0.03,
    results: tuple[int, ...] = (1,),
) -> pm.Model:
    coords = {"cancer_states": ["no cancer", "cancer"], "test_states": ["negative", "positive"]}
    with pm.Model(coords=coords) as built:
        cancer = pm.Bernoulli("cancer", prior)
        positive = pm.math.switch(cancer, sensitivity, false_positive_rate)
        pm.Bernoulli("test", positive, observed=list(results))
    return built
