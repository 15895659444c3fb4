"""Shows by interval bounds that a rule has missed no mass, or else finds some that it has.

    mass in a box <= its volume * exp(the sum of its terms' upper bounds)

Boxes are halved until each is *covered* by the rule's nodes, with nothing hidden between them, or
those bounds leave less than ``TOLERANCE`` of the mass in all the rest. They are upright in t, with
u = centre + width * sinh(t), so that a few of them span every scale.

Moore, Kearfott and Cloud (2009), "Introduction to Interval Analysis", chapter 11.
"""

import itertools
from collections.abc import Callable

import numpy as np

from ppl_bayes.base.arrays import Mask, Points
from ppl_bayes.integrate.boxes import halve, hidden
from ppl_bayes.integrate.integrand import Integrand
from ppl_bayes.integrate.landscape import Region
from ppl_bayes.integrate.lattice import Lattice

TOLERANCE = 1e-4
_WORK = 6e7  # boxes times nodes: about a second
_MOST_BOXES, _BOXES_AT_ONCE = 2**18, 2**13
_DESCENDANTS = 8  # boxes that an open one is taken to need, so that a hopeless proof stops early
_REACH = 1e9  # times the prior's scale and place, where no transform ends the region sooner
_HIDDEN = 0.05  # nats


@np.errstate(all="ignore")
def prove_coverage(
    integrand: Integrand, region: Region, lattice: Lattice, are_strays: Callable[[Points], Mask]
) -> tuple[bool, Points]:
    """Whether it is proved; and else any points that stand high where the lattice has no mass."""
    peak, size = lattice.peaks[0], len(region.centre)
    centre, widths = peak.point, np.linalg.norm(peak.frame, axis=1)
    reach = _REACH * (region.scale + np.abs(region.centre))
    ends = np.maximum(region.low, centre - reach), np.minimum(region.high, centre + reach)
    low, high = (np.arcsinh((end - centre) / widths)[None] for end in ends)
    stencil = np.array([*itertools.product([0.0, 1.0], repeat=size), [0.5] * size])
    waiting, left, spare = (
        np.zeros((0, 2 * size + 1)),
        min(_WORK / integrand.cost, _MOST_BOXES),
        TOLERANCE,
    )
    while left > 0:
        left -= len(low) + 64  # a round has its overhead
        near, far = (centre + widths * np.sinh(end) for end in (low, high))
        shares = (
            integrand.ceilings(near.T, far.T) + np.log(far - near).sum(axis=1) - lattice.log_mass
        )
        shares = np.exp(np.where(np.isnan(shares), np.inf, np.minimum(shares, 700)))
        t = low[:, None] + (high - low)[:, None] * stencil
        points = np.moveaxis(centre + widths * np.sinh(t), -1, 0)
        matters = shares > TOLERANCE / _MOST_BOXES
        if (is_stray := are_strays(middles := points[:, matters, -1])).any():
            return False, middles[:, is_stray]
        is_covered = matters & lattice.holds(points[..., -1])
        corners = points[:, is_covered].reshape(size, -1)
        is_covered[is_covered] = lattice.holds(corners).reshape(-1, len(stencil)).all(axis=1)
        if is_covered.any():
            is_covered[is_covered] = (
                hidden(*integrand.ranged_terms(points[:, is_covered]))[1] < _HIDDEN
            )
        spare -= shares[~matters].sum()
        waiting = np.vstack([waiting, np.column_stack([shares, low, high])[matters & ~is_covered]])
        waiting = waiting[np.argsort(-waiting[:, 0], kind="stable")]
        # The lightest may stay as they are.
        if not (count := (np.cumsum(waiting[::-1, 0]) > spare / 2).sum()):
            return True, np.zeros((size, 0))
        if _DESCENDANTS * count > left:
            break
        count = min(count, _BOXES_AT_ONCE)
        (low, high), waiting = np.hsplit(waiting[:count, 1:], 2), waiting[count:]
        low, high = halve(low, high, (np.sinh(high) - np.sinh(low)).argmax(axis=1))
    return False, np.zeros((size, 0))
