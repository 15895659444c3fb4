"""Finds the one sum through which a node depends on many slots, as a logit does for a probability."""

import numpy as np

from ppl_bayes.base.arrays import Indices, Mask
from ppl_bayes.graph.expressions.program import Program

NONE, SEVERAL = -1, -2


def sole_features(program: Program, is_feature: Mask, always: Mask | None = None) -> Indices:
    """For each position, the one feature that it depends on; else ``NONE`` or ``SEVERAL``.

    Of the positions that may be features, only inputs and those that join two others are. So
    ``2 * u + 1`` has the feature of ``u``. Those marked ``always`` are features in any case.
    """
    found = np.full(len(program.nodes), NONE)
    found[program.inputs] = np.where(is_feature[program.inputs], program.inputs, NONE)
    for step in program.steps:
        common = found[step.args[0]]
        for other in (found[arg] for arg in step.args[1:]):
            agree = (other == NONE) | (other == common)
            common = np.where(agree, common, np.where(common == NONE, other, SEVERAL))
        own = np.arange(step.out.start, step.out.stop)
        is_own = (is_feature[step.out] & (common == SEVERAL)) | (
            always is not None and always[step.out]
        )
        found[step.out] = np.where(is_own, own, common)
    return found
