"""The trapezoid rule in t, at ``centre + width * s sinh(t / s)``: even near a peak, and far-reaching.

Trefethen and Weideman (2014), "The exponentially convergent trapezoidal rule".
"""

from functools import cache

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues

LINEAR_WIDTHS = 2.5  # s: how far from the peak the spacing stays nearly even


def sinh_scores(t: Floats) -> Floats:
    """Distances from the peak, in widths."""
    return LINEAR_WIDTHS * np.sinh(t / LINEAR_WIDTHS)


@cache
def sinh_rule(level: float, *, is_long: bool = False) -> tuple[Floats, Floats, LogValues]:
    """t, the nodes in widths, and their log weights. Each level halves the step and reaches further.

    A long rule is for tails that fall as a power: at level 2 it spans ten million widths.
    """
    step, reach = 0.5 ** (level + 1), 7 + 4 * level + 12 * min(level, 2) * is_long
    t = step * np.arange(-round(reach / step), round(reach / step) + 1)
    return t, sinh_scores(t), np.log(step * np.cosh(t / LINEAR_WIDTHS))
