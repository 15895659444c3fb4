"""How far a sparse symmetric matrix fills in when it is factorised, found before any number is touched.

Eliminating a variable with d neighbours takes d^2 operations, and makes them neighbours of each
other. Variables of low degree, no two of them neighbours, are eliminated a whole level at a time.

Liu (1985), "Modification of the minimum-degree algorithm by multiple elimination".
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from ppl_bayes.base.arrays import Indices, Mask
from ppl_bayes.base.streams import stream

_DENSE_SHARE = 0.15
_FEW = 64  # variables, whose fill costs next to nothing
_MAX_ENTRIES = 2**24


class Fill:
    """Of the matrix with entries at these places, and at their mirror images.

    Attributes
    ----------
    is_head : variables of which no two are neighbours
    schur_cost : in nodes, of eliminating those, and then factorising the rest as a dense matrix
    """

    def __init__(self, rows: Indices, columns: Indices, size: int) -> None:
        ends = np.r_[rows, columns, :size], np.r_[columns, rows, :size]
        self._graph = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (size, size))
        degrees = np.diff(self._graph.indptr).astype(float)
        # The lowest degrees would mix the levels of two factors, where one whole factor is larger.
        latest = np.full(size, -1)
        np.maximum.at(latest, ends[0], np.where(ends[1] < ends[0], ends[1], -1))
        starts = np.maximum.accumulate(latest) + 1
        last, is_run = int((np.arange(size) - starts).argmax()), np.zeros(size, bool)
        is_run[starts[last] : last + 1] = True
        whole = is_run | _apart(self._graph, ~(self._graph @ is_run))
        self.is_head = max(whole, _apart(self._graph, np.ones(size, bool)), key=np.count_nonzero)
        self.n_tail = int((~self.is_head).sum())
        self.schur_cost = int(
            (degrees[self.is_head] ** 2).sum() / 2 + self.n_tail**2 * (3 + self.n_tail / 80)
        )

    @cached_property
    def core(self) -> int:
        """About how many variables end up all neighbours of each other, in a good order."""
        graph = self._graph
        while (size := graph.shape[0]) > _FEW and graph.nnz < _DENSE_SHARE * size**2:
            degrees = np.diff(graph.indptr).astype(float)
            is_gone = _apart(graph, degrees <= 1.3 * np.quantile(degrees, 0.4))
            if (degrees[is_gone] ** 2).sum() > 4 * _MAX_ENTRIES or graph.nnz > _MAX_ENTRIES:
                break
            border = graph[is_gone][:, ~is_gone]
            graph = graph[~is_gone][:, ~is_gone] + sparse.csr_array(border.T @ border)
        return graph.shape[0]


def _apart(graph: sparse.csr_array, is_open: Mask) -> Mask:
    """A maximal set of open variables with no two neighbours, the lowest degrees first (Luby 1986)."""
    ranks = np.diff(graph.indptr) + stream("ties of degree").random(len(is_open))
    is_chosen = np.zeros(len(is_open), bool)
    while is_open.any():
        least = np.minimum.reduceat(
            np.where(is_open, ranks, np.inf)[graph.indices], graph.indptr[:-1]
        )
        is_chosen |= is_open & (ranks == least)
        is_open = is_open & ~(graph @ is_chosen)
    return is_chosen
