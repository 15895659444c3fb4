"""Finds where a discrete site's support ends, from the ranges of its terms alone.

Interval arithmetic bounds each log term from above over a box of states. If some bound is -inf
over the box with site >= c, the support ends below c. The least such c is bracketed by powers of
two, and the bracket is then subdivided. The lower end is found likewise, from -site. Bounds may be
loose, so an end may be too wide. ``low`` and ``high`` have one entry for each site.

Moore (1966), "Interval Analysis".
"""

import numpy as np

from ppl_bayes.base.arrays import Floats, Mask
from ppl_bayes.graph.expressions.program import Program

_FAR = 2.0**50  # no count that a double can hold exactly lies much further out
_CUTS = 65  # tested at once, so that each round narrows the bracket 64-fold


def narrow(program: Program, site: int, low: Floats, high: Floats) -> None:
    """Close the site's open ends in place, where the program's terms rule out the rest."""
    for end, sign in ((low, -1), (high, 1)):
        if np.isfinite(end[site]):
            continue
        ladder = 2.0 ** np.arange(51)
        cuts = np.concatenate([-ladder[::-1], [0], ladder])
        last_possible = None
        while (ruled_out := _impossible_from(program, site, sign, cuts, low, high)).any():
            first = int(ruled_out.argmax())
            last_possible = cuts[first] - 1
            if first == 0 or cuts[first - 1] == last_possible:
                break
            cuts = np.unique(np.round(np.linspace(cuts[first - 1], cuts[first], _CUTS)))
        if last_possible is not None and last_possible > -_FAR:
            end[site] = sign * last_possible
    high[site] = max(low[site], high[site])


def _impossible_from(
    program: Program, site: int, sign: int, cuts: Floats, low: Floats, high: Floats
) -> Mask:
    """For each cut, whether no possible state has ``sign * site >= cut``."""
    box = np.repeat(np.array([low[program.slots], high[program.slots]])[..., None], len(cuts), -1)
    row = np.flatnonzero(program.slots == site)
    box[int(sign < 0), row] = sign * cuts
    box[int(sign > 0), row] = sign * 2 * _FAR
    return (program.bounds(*box)[1] == -np.inf).any(axis=0)
