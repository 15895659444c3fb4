"""L-BFGS from many starts in lockstep, so that each step is one batch of gradients.

The step is H g, where H is built from the last few moves s and the falls y in the gradient. One that
does not gain enough is shortened, and tried again in the next batch.

Nocedal and Wright (2006), "Numerical Optimization", algorithm 7.4.
"""

import numpy as np

from ppl_bayes.base.arrays import Floats, Points
from ppl_bayes.integrate.landscape import GradientFunction, Region, defined

_MEMORY, _MAX_STEPS = 12, 400
_STEPS_EACH = 5  # for each dimension. Newton's method does better with what is slower than that
_ENOUGH_GAIN = 1e-4  # of what the slope promises
_SETTLED = 1e-9  # a gain, as a share of the value
_LONGEST = 4.0  # of a step along any axis, in the prior's scales or its distance from the centre


@np.errstate(all="ignore")
def climbed(gradient: GradientFunction, starts: Points, region: Region) -> Points:
    """Near the peaks above these points. In many dimensions a step costs far less than Newton's."""
    low, high, points = region.low[:, None], region.high[:, None], starts.astype(float)
    values, slopes = gradient(points)
    values, slopes = defined(values), np.nan_to_num(slopes, posinf=0, neginf=0)
    moves, falls = np.zeros((2, _MEMORY, *points.shape))
    lengths, which = np.ones(len(values)), np.flatnonzero(values > -np.inf)
    for _ in range(min(_STEPS_EACH * len(points), _MAX_STEPS)):
        if not len(which):
            break
        here = points[:, which]
        steps = _direction(slopes[:, which], moves[..., which], falls[..., which])
        reach = _LONGEST * (region.scale[:, None] + np.abs(here - region.centre[:, None]))
        steps *= lengths[which] / np.maximum(np.abs(steps / reach).max(axis=0), 1)
        steps = np.clip(here + steps, low, high) - here
        found, new = gradient(here + steps)
        gains, promised = defined(found) - values[which], (steps * slopes[:, which]).sum(axis=0)
        rose = (gains > _ENOUGH_GAIN * np.abs(promised)) & np.isfinite(new).all(axis=0)
        fall = slopes[:, which] - new
        is_bent = rose & ((steps * fall).sum(axis=0) > 1e-10 * np.abs(promised))
        for memory, latest in ((moves, steps), (falls, fall)):
            older = memory[1:, :, which[is_bent]]
            memory[..., which[is_bent]] = np.concatenate([older, latest[None, :, is_bent]])
        moved = which[rose]
        points[:, moved], values[moved], slopes[:, moved] = (
            (here + steps)[:, rose],
            found[rose],
            new[:, rose],
        )
        # Where the function does not bend down, the memory learns nothing, and steps must grow.
        shorter = np.clip(np.nan_to_num(promised / (promised - gains) / 2), 0.1, 0.5)
        lengths[which] = np.where(is_bent, 1, lengths[which] * np.where(rose, 4, shorter))
        which = which[np.abs(promised) > _SETTLED * (1 + np.abs(values[which]))]
    return points


def _direction(slopes: Floats, moves: Floats, falls: Floats) -> Floats:
    """Memory that is still empty has zeros. With none, the step has unit length."""
    bends = (moves * falls).sum(axis=1)
    inverses, shares, step = np.where(bends > 0, 1 / bends, 0), [], slopes.copy()
    for move, fall, inverse in zip(moves[::-1], falls[::-1], inverses[::-1]):
        shares.append(inverse * (move * step).sum(axis=0))
        step -= shares[-1] * fall
    step *= np.where(
        bends[-1] > 0, bends[-1] / (falls[-1] ** 2).sum(axis=0), 1 / np.linalg.norm(slopes, axis=0)
    )
    for move, fall, inverse, share in zip(moves, falls, inverses, shares[::-1]):
        step += (share - inverse * (fall * step).sum(axis=0)) * move
    return np.nan_to_num(step)
