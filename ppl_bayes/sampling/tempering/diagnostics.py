"""Reasons to doubt a tempered run, from its own draws."""

import numpy as np

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.words import plural
from ppl_bayes.sampling.disagreement import disagreement
from ppl_bayes.sampling.tempering.ensemble import Ensemble

_FEW_TRIPS = 5  # for each chain. Each trip is about one independent choice among the modes


def doubts(ensemble: Ensemble, trace: Floats, states: Floats, wanted_draws: int) -> list[str]:
    """The warnings to give. ``states`` are the trace's, as ``(sites, chains, draws)``."""
    (n_sites, n_chains, n_draws), coordinates = states.shape, ensemble.prepared.coordinates
    found = []
    if n_draws < wanted_draws:
        found.append(
            f"Sampling was interrupted: each chain has {n_draws:,} of {wanted_draws:,} draws."
        )
    if (trips := ensemble.round_trips.sum()) < _FEW_TRIPS * n_chains:
        found.append(
            f"The chains made only {plural(trips, 'round trip')} between the flattened posterior and the "
            "real one, so they may have missed a mode or misjudged its weight. Ask for more "
            "`tune` and `draws`."
        )
    if len(stuck := ensemble.peaks.stuck_switches(trace)):
        found.append(
            f"Some of {coordinates.density.names(coordinates.slots[stuck])} seldom or never change, and the "
            "model is too large to search for a peak under each of their values. A mode may be missing."
        )
    return found + disagreement(coordinates.density, states, np.arange(n_sites))
