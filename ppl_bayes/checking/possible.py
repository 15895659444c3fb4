"""Finds draws that the model cannot produce, and what rules them out."""

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Mask, States
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.pymc.verify import verify_terms

_CONFIRMED_TERMS = 600  # owners times states that PyMC's own density confirms
_ROUNDINGS = 8  # units in the last place, by which a stored draw may have left its support
_MISMATCH = 1e-3  # of a Deterministic's SD, which neither rounding nor single precision reaches


@np.errstate(all="ignore")
def unrounded(coordinates: Unconstrained, states: States, precision: np.finfo) -> States:
    """Put back on their supports, such as a simplex, the states that low precision moved off them."""
    moved = coordinates.to_natural(coordinates.from_natural(coordinates.inside_supports(states)))
    moved, found = coordinates.inside_supports(moved), states.copy()
    for variable in coordinates.density.variables.values():
        own = variable.sites.ravel()
        reach = _ROUNDINGS * float(precision.eps) * np.abs(states[own]).max(
            axis=0, initial=0
        ) + float(precision.tiny)
        found[own] = np.where(
            (np.abs(moved[own] - states[own]) <= reach).all(axis=0), moved[own], states[own]
        )
    return found


@np.errstate(all="ignore")
def mismatched_share(density: Density, name: str, draws: Floats, states: States) -> float:
    """Of a Deterministic's ``(elements, draws)``, in its worst element."""
    computed = values_of(density, name, states).reshape(states.shape[1], -1).T.astype(float)
    spread = np.ptp(np.quantile(np.nan_to_num(computed), [0.16, 0.84], axis=1), axis=0)[:, None]
    allowed = _MISMATCH * spread + 1e-5 * np.abs(computed) + 1e-6 * np.abs(states).max(axis=0)
    return float((np.abs(draws - computed) > allowed).mean(axis=1).max(initial=0))


def impossible_terms(
    coordinates: Unconstrained, states: States, log_densities: LogValues
) -> dict[str, Mask]:
    """For each variable or Potential that rules out some of the states, which ones.

    The tape's ``log_densities`` screen every state. PyMC's own density must then confirm its reading,
    on as many distinct states of each kind, possible and not, as take about a second.
    """
    density = coordinates.density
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
    suspects = inside[~(log_densities[inside] > -np.inf)]
    for name, is_cut in coordinates.ruled_out(states[:, inside]).items():
        found.setdefault(name, np.zeros(states.shape[1], bool))[inside[is_cut]] = True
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
