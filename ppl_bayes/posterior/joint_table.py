"""The joint table of some discrete quantities, with one labelled dimension for each element."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppl_bayes.base.words import listing
from ppl_bayes.graph.pymc.quantities import Quantity
from ppl_bayes.posterior.queries import events, tables
from ppl_bayes.posterior.solution import Solution

_MAX_DIMENSIONS = 26  # more would be too large even if each had two values


def joint_table(solution: Solution, quantities: Sequence[Quantity]) -> xr.DataArray:
    """A dimension lists the same values as its marginal does, and ``<name>_state`` their names."""
    names = listing(f"`{each.name}`" for each in quantities)
    owners = [each for each in quantities for _ in range(each.nodes.size)]
    if not 0 < len(owners) <= _MAX_DIMENSIONS:
        raise ValueError(
            f"A joint table may have 1 to {_MAX_DIMENSIONS} dimensions, and {names} would give it "
            f"{len(owners):,}. Ask for some elements, as in z[:3], or use top."
        )
    dims = [row for x in quantities for row in x.labels.elements(x.name, x.nodes.shape)]
    cells, chances, _ = tables.joint(solution, quantities)
    coords: dict[str, Any] = {}
    for dim, owner, row in zip(dims, owners, cells):
        is_free = owner.name in solution.density.variables
        listed = events.table(solution, owner)[0] if is_free else events.few_values(solution, owner)
        coords[dim] = np.union1d(listed, row).astype(int if owner.is_whole else float)
        if len(owner.labels.states(owner.name)):
            coords[f"{dim}_state"] = (dim, [owner.labels.state(owner.name, x) for x in coords[dim]])
    shape = [len(coords[dim]) for dim in dims]
    events.require_storable(names.strip("`"), math.prod(shape))
    table = np.zeros(shape)
    table[*(np.searchsorted(coords[dim], row) for dim, row in zip(dims, cells))] = chances
    return xr.DataArray(table, coords, dims, name="probability")
