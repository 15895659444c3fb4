"""Reasons to doubt a tempered run, from its own draws.

Chains are compared on s = sign(x - median), which suits discrete sites and heavy tails alike. With
B the variance of the chains' means of s, and W the mean of their variances, a site is flagged if

    B > (0.1 + 10 / draws) W.

R-hat squared is about 1 + B / W: Gelman and Rubin (1992), "Inference from iterative simulation
using multiple sequences".
"""

import numpy as np

from ppl_bayes.arrays import Floats, Indices
from ppl_bayes.runtime import listing
from ppl_bayes.sampling.tempering.ensemble import Ensemble

_FEW_TRIPS = 5  # for each chain. Each trip is about one independent choice among the modes
_FEWEST_DRAWS = 50  # shorter chains differ by chance alone
_EXCESS_VARIANCE = 0.1  # an R-hat of 1.05
_NOISE_ALLOWANCE = 10  # independent draws give B / W near 1 / draws; this leaves a wide margin


def doubts(ensemble: Ensemble, states: Floats, wanted_draws: int) -> list[str]:
    """The warnings to give. ``states`` are ``(sites, chains, draws)``."""
    _, n_chains, n_draws = states.shape
    found = []
    if n_draws < wanted_draws:
        found.append(
            f"Sampling was interrupted: each chain has {n_draws:,} of {wanted_draws:,} draws."
        )
    if (trips := ensemble.round_trips.sum()) < _FEW_TRIPS * n_chains:
        found.append(
            f"The chains made only {trips} round trip(s) between the flattened posterior and the "
            "real one, so they may have missed a mode or misjudged its weight. Ask for more "
            "`tune` and `draws`."
        )
    if n_chains > 1 and n_draws >= _FEWEST_DRAWS and len(sites := _disputed_sites(states)):
        names = listing(map(ensemble.prepared.coordinates.density.site_name, sites.tolist()), 4)
        found.append(
            f"The chains disagree about {names}, so do not trust them. "
            "Ask for more `tune` and `draws`."
        )
    return found


def _disputed_sites(states: Floats) -> Indices:
    median = np.median(states, axis=(1, 2), keepdims=True)
    signs = (states > median) * 1.0 - (states < median)
    between, within = signs.mean(axis=2).var(axis=1, ddof=1), signs.var(axis=2).mean(axis=1)
    limit = _EXCESS_VARIANCE + _NOISE_ALLOWANCE / states.shape[2]
    return np.flatnonzero(between > limit * within)
