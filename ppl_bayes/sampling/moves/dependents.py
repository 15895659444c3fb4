"""Finds the nodes that a change to some inputs touches."""

import numpy as np

from ppl_bayes.base.arrays import Indices, Mask
from ppl_bayes.base.compiling import allocating


@allocating
def downstream(sources: Indices, children_at: Indices, children: Indices, seen: Mask) -> Indices:
    """The nodes that depend on ``sources``, in order, by breadth-first search.

    Node ``k``'s children start at ``children_at[k]``. ``seen`` is scratch space, and is left false.
    """
    found = [np.int32(source) for source in sources]
    for at in found:
        for child in children[children_at[at] : children_at[at + 1]]:
            if not seen[child]:
                seen[child] = True
                found.append(child)
    dependents = np.sort(np.array(found[len(sources) :], np.int32))
    seen[dependents] = False
    return dependents
