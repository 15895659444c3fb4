"""Independent draws from the hottest rung's distribution q, which ``hottest.py`` defines.

The difference of two exponential variables is Laplace, and the difference of their integer parts
is discrete Laplace. Bounds are met by rejection.
"""

import math

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.compiling import compiled, inlined
from ppl_bayes.sampling.moves.random_numbers import uniform
from ppl_bayes.sampling.moves.state import Replica, Target, load


@inlined
def draw_coordinate(t: Target, random: Array, i: int) -> float:
    """One coordinate on its own, without regard to a fixed total."""
    if t.scale[i] == math.inf:
        return t.low[i] + np.floor(uniform(random) * (t.high[i] - t.low[i] + 1))
    while True:
        up, down = -t.scale[i] * math.log(uniform(random)), -t.scale[i] * math.log(uniform(random))
        value = t.centre[i] + (np.floor(up) - np.floor(down) if t.is_integer[i] else up - down)
        if t.low[i] <= value <= t.high[i]:
            return value


@compiled
def redraw(t: Target, r: Replica) -> None:
    """Replace the replica's whole state."""
    x = r.scratch[: len(r.x)]
    for i in range(len(x)):
        x[i] = draw_coordinate(t, r.random, i)
    for row in range(len(t.totals)):
        first, stop, left = t.totals[row, 0], t.totals[row, 1], t.totals[row, 2]
        # Stars and bars: every way to split the total is equally likely.
        for i in range(first, stop - 1):
            x[i] = 0
            while uniform(r.random) * (left + stop - 1 - i) < left:
                x[i], left = x[i] + 1, left - 1
        x[stop - 1] = left
    load(t, r, x)
