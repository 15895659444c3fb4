"""Mirror images of a point: where it goes when the components of a mixture trade their labels.

Every relabelling is linear in the unconstrained coordinates. Swapping two components swaps two
slices of some arrays, or two variables of one kind, and turns the logit of a weight into its
negative. Which variables take part is not known, so all combinations are offered, and the density
tells the true ones. So is a change of sign in each single element, as magnitudes and squares allow.

Stephens (2000), "Dealing with label switching in mixture models".
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from ppl_bayes.base.arrays import Indices, Placement, Points
from ppl_bayes.base.streams import stream

type Relabelling = Sequence[sparse.csr_array]  # linear maps, applied in turn

_FEW_DIMENSIONS = 3  # up to which every signed permutation is tried
_MAX_COMPONENTS = 8
_MAX_COMBINATIONS = 512  # for one pair of labels


def relabellings(placements: Sequence[Placement], size: int) -> Sequence[Relabelling]:
    if size <= _FEW_DIMENSIONS:
        signs = list(itertools.product([1, -1], repeat=size))
        orders = itertools.permutations(np.eye(size))
        return [[sparse.csr_array(np.diag(x) @ order)] for order in orders for x in signs][1:]
    by_pair = defaultdict(list)
    for placement in placements:
        for pair, swap in _swaps_within(placement, size):
            by_pair[pair].append(swap)
    by_pair[2, 0, 1] += _swaps_between(placements, size)
    mirrors = [[sparse.diags_array(row, format="csr")] for row in 1 - 2 * np.eye(size)]
    return [each for swaps in by_pair.values() for each in _combinations(swaps)] + mirrors


def relabelled(relabelling: Relabelling, points: Points) -> Points:
    for each in relabelling:
        points = each @ points
    return points


def _swaps_within(
    placement: Placement, size: int
) -> Iterator[tuple[tuple[int, ...], sparse.csr_array]]:
    """For each axis, its length and two places on it, with the map that swaps those."""
    places = placement.places
    for axis, length in enumerate(places.shape):
        is_shares = placement.is_simplex and axis == places.ndim - 1
        length += is_shares
        for i, j in itertools.combinations(range(length * (length <= _MAX_COMPONENTS)), 2):
            if is_shares and j == length - 1:
                # The last share's logit is not stored: it is minus the sum of the others.
                matrix = sparse.eye_array(size, format="lil")
                for row in places.reshape(-1, length - 1):
                    matrix[row[i], row] = -1
                yield (length, i, j), matrix.tocsr()
            else:
                yield (length, i, j), _swap(places.take(i, axis), places.take(j, axis), size)


def _swaps_between(placements: Sequence[Placement], size: int) -> list[sparse.csr_array]:
    """Two variables of one kind and shape trade places, or a variable changes its sign."""
    swaps = [
        _swap(a.places, b.places, size)
        for a, b in itertools.combinations(placements, 2)
        if (a.kind, a.places.shape) == (b.kind, b.places.shape)
    ]
    signs = [np.where(np.isin(np.arange(size), x.places), -1.0, 1.0) for x in placements]
    return swaps + [sparse.diags_array(each, format="csr") for each in signs]


def _swap(first: Indices, second: Indices, size: int) -> sparse.csr_array:
    order = np.arange(size)
    order[first], order[second] = second, first
    return sparse.eye_array(size, format="csr")[order]


def _combinations(swaps: Sequence[sparse.csr_array]) -> Sequence[Relabelling]:
    """All of them; or of many, those of one or two swaps and a random few."""
    count = len(swaps)
    if 2**count <= _MAX_COMBINATIONS:
        chosen = np.array(list(itertools.product([False, True], repeat=count)))[1:]
    else:
        unit, rng = np.eye(count, dtype=bool), stream("relabellings")
        pairs = rng.permutation((unit | unit[:, None])[np.triu_indices(count)])
        drawn = rng.random((_MAX_COMBINATIONS, count)) < min(0.5, 4 / count)
        chosen = np.vstack([pairs[:_MAX_COMBINATIONS], drawn[drawn.any(axis=1)]])
    return [list(itertools.compress(swaps, row)) for row in chosen]
