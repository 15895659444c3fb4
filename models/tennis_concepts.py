"""Brute-force concept learning over one binary attribute (Mitchell 1997, section 6.3.1)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

HOT, COLD = 0, 1
NO, YES = 0, 1
# What each hypothesis says of a hot day and of a cold one.
HYPOTHESES = {
    "never": (NO, NO),
    "when cold": (NO, YES),
    "when hot": (YES, NO),
    "always": (YES, YES),
}


def model(
    rows: tuple[tuple[int, int], ...] = ((HOT, YES), (COLD, NO)), noise: float = 0.0
) -> pm.Model:
    days, labels = np.array(rows, int).reshape(-1, 2).T
    with pm.Model(coords={"h_states": list(HYPOTHESES), "play_states": ["No", "Yes"]}) as built:
        temperature = pm.Data("temperature", days)
        h = pm.Categorical("h", np.full(4, 1 / 4))
        says = pt.as_tensor(np.array(list(HYPOTHESES.values())))[h, temperature]
        pm.Bernoulli(
            "play", pm.math.switch(says, 1 - noise, noise), observed=labels, shape=temperature.shape
        )
    return built
