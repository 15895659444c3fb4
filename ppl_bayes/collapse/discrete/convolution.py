"""The law of a whole-numbered sum of sites, convolved along a bucket tree.

Each bucket sends its parent the law of the sum over its subtree, given its separator. All the
arithmetic is on probabilities, so nothing cancels.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Probabilities
from ppl_bayes.collapse.discrete.ordering import Order
from ppl_bayes.collapse.discrete.solver import MAX_TABLE, TooLargeError


def law_of_sum(
    order: Order,
    sizes: Mapping[int, int],
    beliefs: Probabilities,
    copies: Sequence[Mapping[int, Indices]],
) -> Probabilities:
    """``(totals, lanes)``, from the tree's conditionals ``(entries, lanes)``.

    Each of the ``copies`` is an independent draw of the whole tree, with the values that it adds.
    """
    bucket_of = {site: bucket for bucket, (site, _) in enumerate(order)}
    at = np.cumsum([0, *(math.prod(sizes[x] for x in (site, *rest)) for site, rest in order)])
    law = np.ones((1, beliefs.shape[1]))
    for values in copies:
        inbox: dict[int, list[tuple[tuple[int, ...], Floats]]] = {}
        for bucket, (site, separator) in enumerate(order):
            if site not in values and bucket not in inbox:
                continue
            axes = (*separator, site)
            table = beliefs[at[bucket] : at[bucket + 1]].reshape(*(sizes[x] for x in axes), 1, -1)
            for scope, message in inbox.pop(bucket, []):
                present = [x for x in axes if x in scope]
                message = message.transpose(*map(scope.index, present), -2, -1)
                lengths = [sizes[x] if x in scope else 1 for x in axes]
                table = _convolve(table, message.reshape(*lengths, *message.shape[-2:]), axes)
            added = values.get(site, np.zeros(sizes[site], int))
            message = np.zeros((*table.shape[:-3], table.shape[-2] + added.max(), table.shape[-1]))
            for index, shift in enumerate(added.tolist()):
                message[..., shift : shift + table.shape[-2], :] += table[..., index, :, :]
            if separator:
                inbox.setdefault(min(map(bucket_of.__getitem__, separator)), []).append(
                    (separator, message)
                )
            else:
                law = _convolve(law, message, axes)
    return law


def _convolve(a: Floats, b: Floats, scope: Sequence[int]) -> Floats:
    """Along the last axis but one; the others broadcast."""
    a, b = (a, b) if a.shape[-2] >= b.shape[-2] else (b, a)
    shape = (
        *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]),
        a.shape[-2] + b.shape[-2] - 1,
        a.shape[-1],
    )
    if math.prod(shape) > MAX_TABLE:
        raise TooLargeError(scope, math.prod(shape), MAX_TABLE)
    found = np.zeros(shape)
    for shift in range(b.shape[-2]):
        found[..., shift : shift + a.shape[-2], :] += a * b[..., shift : shift + 1, :]
    return found
