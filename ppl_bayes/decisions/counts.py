"""The predictive probabilities of a count, which has no last value.

    P(y = k | data) = E[P(y = k | state) | data]

They are listed over a range that a few states suggest, and that is widened until they add up to one.
"""

from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Array, Probabilities
from ppl_bayes.base.streams import stream
from ppl_bayes.decisions.beliefs import Belief, States
from ppl_bayes.decisions.predictive_law import PredictiveLaw
from ppl_bayes.decisions.targets import MAX_CLASSES, Target

_MISSING_MASS = 1e-9
_ACCEPTED_MASS = 1e-4  # where a heavy tail, or the error of quadrature, puts that out of reach
_PILOT_STATES = 200
_MAX_ENTRIES = 2**20
QUICK_ENTRIES = 2**13


class CountTable:
    """Averaged over the beliefs, and worked out only when it is wanted.

    Its table then ``is_whole`` unless enough mass is missing to move a mean.
    """

    def __init__(self, target: Target, beliefs: list[Belief]) -> None:
        self._target, self._beliefs, self.is_whole = target, beliefs, False

    @cached_property
    def _seen(self) -> tuple[int, int]:
        if self._target.has_cdf:
            seen = PredictiveLaw(self._target, self._beliefs).rough_quantiles(
                np.array([1e-6, 0.9999])
            )
            return int(max(seen.min(), -(2**62))), int(min(seen.max(), 2**62))

        def ends(values: Array) -> Array:
            return np.quantile(values, [0, 0.9999], axis=1, method="inverted_cdf")

        rng, each = stream("counts"), 1 + _PILOT_STATES // len(self._beliefs)
        states = np.hstack([belief.states(each, rng) for belief in self._beliefs])
        seen = States(states[:, None], are_draws=True).simulated(self._target, ends)
        return int(seen.min()), int(seen.max())

    @property
    def is_quick(self) -> bool:
        return self._target.size * (self._seen[1] - self._seen[0] + 1) <= QUICK_ENTRIES

    @cached_property
    def table(self) -> tuple[Array, Probabilities] | None:
        """The values, and ``(instances, values)`` probabilities; None if they are too many."""
        (least, most), found, missing = self._seen, None, np.inf
        margin, target = 5 + (most - least) // 2, self._target
        while missing > _MISSING_MASS:
            starts_at_zero = 0 <= least < margin + MAX_CLASSES // 10
            first = 0 if starts_at_zero else least - margin
            if most + margin - first >= min(MAX_CLASSES, _MAX_ENTRIES // target.size):
                break
            branch, values = target.branch(), np.arange(first, most + margin + 1)
            nodes = branch.chances_of(values)
            chances = np.mean([x.on(branch).mean(branch, nodes) for x in self._beliefs], axis=0)
            chances = np.nan_to_num(chances)  # owed to far tails alone; the sum shows if it matters
            before, missing = missing, np.abs(1 - chances.sum(axis=1)).max()
            found, margin = (values, chances), 3 * margin
            if before / 2 < missing < _ACCEPTED_MASS:
                break
        self.is_whole = missing <= _MISSING_MASS + 10 * max(x.error for x in self._beliefs)
        return found if missing < _ACCEPTED_MASS else None
