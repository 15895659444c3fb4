"""The Gibbs classifier errs at most twice as often as the optimal one (Mitchell 1997, 6.8)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def model(n_points: int = 12, seen_at: tuple[int, ...] = (3, 8), noise: float = 0.05) -> pm.Model:
    """Thresholds on a line. The bound averages over targets and their data, so both are free."""
    with pm.Model() as built:
        cut = pm.DiscreteUniform("cut", 0, n_points)
        chance = pm.Deterministic(
            "chance", pm.math.switch(np.arange(n_points) >= cut, 1 - noise, noise)
        )
        pm.Bernoulli("seen", chance[np.array(seen_at, int)])
    return built


def two_hypotheses(
    posterior: tuple[float, ...] = (0.1, 0.9), chances: tuple[float, ...] = (0.51, 0.0)
) -> pm.Model:
    """Hypotheses that give one instance a probability of being positive."""
    with pm.Model(coords={"label_states": ["negative", "positive"]}) as built:
        h = pm.Categorical("h", list(posterior))
        pm.Bernoulli("label", pt.as_tensor(np.array(chances))[h])
    return built
