"""Switches: discrete sites that may pick a mode of the continuous ones, rather than label a row."""

from collections.abc import Sequence

import numpy as np

from ppl_bayes.base.arrays import Indices, LogValues
from ppl_bayes.collapse.discrete.batched import BatchedSum
from ppl_bayes.graph.factors import Domains, Factor
from ppl_bayes.graph.pymc.sites import Sites

_FEW_SITES = 12  # a larger variable has switches only if each could have a parameter of its own
_VALUES_TRIED = 4  # of a switch with many, such as a change point


def find_switches(sites: Sites, domains: Domains, n_dimensions: int) -> dict[int, Indices]:
    """Each switch, with the indices of the values under which to look for peaks."""
    small = [
        variable.sites.ravel().tolist()
        for variable in sites.variables.values()
        if variable.discrete and variable.sites.size <= max(_FEW_SITES, n_dimensions)
    ]
    return {
        site: np.unique(np.linspace(0, domains.sizes[site] - 1, _VALUES_TRIED).round().astype(int))
        for each in small
        for site in domains.varying(each)
    }


class HeldSum:
    """A sum with one more factor for each switch, which can hold it at one value in each lane."""

    def __init__(self, whole: BatchedSum, switches: dict[int, Indices], n_rows: int) -> None:
        self._values: Sequence[Indices] = list(switches.values())
        self._sizes = [whole.sizes[site] for site in switches]
        starts = n_rows + np.cumsum([0, *self._sizes])
        masks = [Factor((x,), np.arange(*starts[k : k + 2])) for k, x in enumerate(switches)]
        self._sum = BatchedSum([*whole.factors, *masks], whole.sizes, whole.limits)

    def log_totals(self, values: LogValues, states: Indices) -> LogValues:
        """``states`` is ``(switches, lanes)``: places among the values tried, or -1 to sum them all."""
        masks = [
            np.where((state < 0) | (np.arange(size)[:, None] == tried[state]), 0, -np.inf)
            for state, tried, size in zip(states, self._values, self._sizes)
        ]
        return self._sum.log_totals(np.vstack([values, *masks]))
