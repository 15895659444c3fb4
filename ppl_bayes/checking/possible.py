"""Finds draws that have probability zero, and what rules them out."""

import numpy as np

from ppl_bayes.arrays import Mask, States
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.verify import verify_terms

_CONFIRMED_TERMS = 600  # owners times states that PyMC's own density confirms


def impossible_terms(density: Density, states: States) -> dict[str, Mask]:
    """For each variable or Potential that rules out some of the states, which ones.

    The tape screens every state. PyMC's own density must then confirm its reading, on as many
    distinct states of each kind, possible and not, as take about a second.
    """
    outside = (states < density.low[:, None]) | (states > density.high[:, None])
    outside |= ~np.isfinite(states) | (density.discrete[:, None] & (states != np.round(states)))
    found = {
        name: mask
        for name, variable in density.variables.items()
        if (mask := outside[variable.sites.ravel()].any(axis=0)).any()
    }
    inside = np.flatnonzero(~outside.any(axis=0))
    if not len(inside):
        return found
    with np.errstate(invalid="ignore"):
        suspects = inside[~(density.program.total(states[:, inside]) > -np.inf)]
    for lanes in (suspects, np.setdiff1d(inside, suspects)):
        distinct = np.unique(states[:, lanes[:: 1 + len(lanes) * len(states) // 10**5]], axis=1)
        stride = 1 + distinct.shape[1] * len(density.owner_list) // _CONFIRMED_TERMS
        verify_terms(density, distinct[:, ::stride])
    for start in range(0, len(suspects), 256):
        lanes = suspects[start : start + 256]
        term, lane = np.nonzero(~(density.program(states[:, lanes]) > -np.inf))
        for number in np.unique(density.owners[term]):
            mask = found.setdefault(
                density.owner_list[number].name, np.zeros(states.shape[1], bool)
            )
            mask[lanes[lane[density.owners[term] == number]]] = True
    return found
