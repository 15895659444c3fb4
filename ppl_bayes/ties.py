"""The one rule that decides whether two scores tie."""

import numpy as np

from ppl_bayes.arrays import Floats, Mask

# Adding a few thousand terms in another order moves their sum by less than this share of it.
ROUNDING = 1e-12


def tie_margin(score: float, error: float = 0.0) -> float:
    """How far below ``score`` another may lie and still tie: by rounding, or by a known ``error``."""
    return ROUNDING * (1 + abs(score)) + error


def ties_for_best(scores: Floats, error: float = 0.0) -> Mask:
    """Which of the scores tie with the highest."""
    best = float(np.max(scores))
    return scores >= best - tie_margin(best, error)
