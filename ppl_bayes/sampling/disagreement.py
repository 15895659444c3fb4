"""Whether chains disagree, judged on s = sign(x - median), which suits discrete sites and heavy tails.

With B the variance of the chains' means of s, and W the mean of their variances, a site is flagged if

    B > (0.1 + 10 / draws) W.

R-hat squared is about 1 + B / W: Gelman and Rubin (1992), "Inference from iterative simulation
using multiple sequences".
"""

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.base.words import listing
from ppl_bayes.graph.pymc.sites import Sites

_FEWEST_DRAWS = 50  # shorter chains differ by chance alone
_EXCESS_VARIANCE = 0.1  # an R-hat of 1.05
_NOISE_ALLOWANCE = 10  # independent draws give B / W near 1 / draws; this leaves a wide margin


def disputed(draws: Floats) -> Mask:
    """Which sites of ``(sites, chains, draws)`` are flagged."""
    median = np.median(draws, axis=(1, 2), keepdims=True)
    signs = (draws > median) * 1.0 - (draws < median)
    between, within = signs.mean(axis=2).var(axis=1, ddof=1), signs.var(axis=2).mean(axis=1)
    return between > (_EXCESS_VARIANCE + _NOISE_ALLOWANCE / draws.shape[2]) * within


def disagreement(model: Sites, draws: Floats, sites: Indices) -> list[str]:
    """The warning to give, if any. ``draws`` are of these sites, as ``(sites, chains, draws)``."""
    if not len(sites) or draws.shape[1] == 1 or draws.shape[2] < _FEWEST_DRAWS:
        return []
    if not len(flagged := sites[disputed(draws)]):
        return []
    names = listing(map(model.site_name, flagged.tolist()), 4)
    return [
        f"The chains disagree about {names}, so do not trust them. Ask for more `tune` and `draws`."
    ]
