"""The mean and interval of a target that is real-valued or a count, each by the best way that it has.

That is a formula; else the target's own probabilities or CDF; and last a simulation, which warns.
"""

import warnings
from functools import partial

import numpy as np

from ppl_bayes.base.arrays import Floats, Probabilities
from ppl_bayes.base.errors import unless_refused
from ppl_bayes.decisions.beliefs import Belief
from ppl_bayes.decisions.counts import CountTable
from ppl_bayes.decisions.predictive_law import PredictiveLaw
from ppl_bayes.decisions.targets import Target
from ppl_bayes.posterior.laws.quantiles import of_atoms

_NEGLIGIBLE = 1e-9  # a chance that the law has no mean, below which no integrator sees it


def mean(target: Target, belief: Belief) -> Floats:
    """NaN where it does not exist."""
    if target.centre is not None:
        found = belief.mean_of_centre(target, target.centre)
        if target.lacks_mean is None:
            return found
        return np.where(belief.mean(target, target.lacks_mean) > _NEGLIGIBLE, np.nan, found)
    if target.is_count:
        if (counts := CountTable(target, [belief])).table and counts.is_whole:
            return counts.table[1] @ counts.table[0]
    elif (
        target.has_cdf and (own := unless_refused(PredictiveLaw(target, [belief]).mean)) is not None
    ):
        return own
    return belief.simulated_mean(target)


def quantiles(target: Target, belief: Belief, levels: Probabilities) -> Floats:
    """``(levels, instances)``."""
    if (found := belief.known_quantiles(target, levels)) is not None:
        return found
    solved = partial(PredictiveLaw(target, [belief]).quantiles, levels)
    if target.has_cdf and (found := unless_refused(solved)) is not None:
        return found
    if target.is_count and (counts := CountTable(target, [belief])).is_quick and counts.table:
        return np.array([of_atoms(counts.table[0], row, levels) for row in counts.table[1]]).T
    return belief.simulated_quantiles(target, levels)


def interval(target: Target, beliefs: list[Belief], levels: Probabilities) -> Floats:
    """The quantiles at two levels, wide enough to cover every tie."""
    each = np.array([quantiles(target, belief, levels) for belief in beliefs])
    return np.array([each[:, 0].min(axis=0), each[:, 1].max(axis=0)])


def medians(target: Target, beliefs: list[Belief]) -> Floats:
    """For the labels of an observation that has no mean, and yet has an interval."""
    text = f"The predictive mean of `{target.name}` does not exist"
    if not target.is_fresh or target.noise is not None:
        raise ValueError(f"{text}.")
    found = np.vstack([quantiles(target, belief, np.array([0.5])) for belief in beliefs])
    if not (np.abs(found) < 1e299).all():
        raise ValueError(f"{text}.")
    warnings.warn(
        f"{text}, or its tails are too heavy to integrate. So it is missing, and the label is the median.",
        stacklevel=4,
    )
    return found
