"""Random numbers that the user does not seed, so that equal calls give equal results."""

import numpy as np


def stream(purpose: str, *keys: int) -> np.random.Generator:
    """A generator that is independent of those for other purposes or keys, and of any user's seed.

    Two generators with one seed give the same numbers, which would tie together what they draw.
    """
    return np.random.default_rng(np.random.SeedSequence(0, spawn_key=(*purpose.encode(), 0, *keys)))
