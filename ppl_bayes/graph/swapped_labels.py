"""Noticing that a mixture's labels swap places between draws."""

import logging

import numpy as np

from ppl_bayes.base.arrays import States
from ppl_bayes.base.streams import stream
from ppl_bayes.graph.pymc.density import Density

_MOST_LABELS, _SORTED_SHARE = 12, 0.25


def may_swap_labels(density: Density) -> bool:
    """Whether it has discrete variables or mixtures, beside continuous ones."""
    families = [
        type(rv.owner.op).__name__ for rv in (*density.snapshot.free, *density.snapshot.observed)
    ]
    has_labels = density.discrete.any() or any("Mixture" in x for x in families)
    return bool(has_labels and not density.discrete.all())


def note_swapped_labels(density: Density, states: States) -> None:
    """Where sorting a short vector leaves it far less spread than it would independent elements."""
    rng = stream("shuffled elements")
    for name, variable in density.variables.items() if may_swap_labels(density) else ():
        if variable.discrete or not 1 < variable.sites.size <= _MOST_LABELS or states.shape[1] < 50:
            continue
        values = states[variable.sites.ravel()]
        own, apart = (
            np.sort(x, axis=0).var(axis=1).sum() for x in (values, rng.permuted(values, axis=1))
        )
        if own < _SORTED_SHARE * apart:
            logging.getLogger("ppl_bayes").warning(
                "The elements of `%s` swap places from draw to draw, as a mixture's labels do, so their "
                'means say little. For sorted ones, add pm.Deterministic("sorted", pt.sort(%s)), or give it '
                "transform=pm.distributions.transforms.ordered.",
                name,
                name,
            )
            return
