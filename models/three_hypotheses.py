"""The most probable hypothesis against the most probable label (Mitchell 1997, section 6.7)."""

import pymc as pm
import pytensor.tensor as pt


def model(
    posterior: tuple[float, ...] = (0.4, 0.3, 0.3), votes: tuple[int, ...] = (1, 0, 0)
) -> pm.Model:
    """The lectures give P(h | D) itself, so there is nothing left to observe."""
    names = [f"h{number + 1}" for number in range(len(posterior))]
    with pm.Model(coords={"h_states": names, "label_states": ["negative", "positive"]}) as built:
        h = pm.Categorical("h", list(posterior))
        pm.Deterministic("label", pt.as_tensor(list(votes), dtype="int64")[h])
    return built
