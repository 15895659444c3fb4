"""Finds the nodes that a change to some inputs touches."""

import numpy as np

from ppl_bayes.arrays import Array
from ppl_bayes.compiling import allocating


@allocating
def downstream(sources: Array, children_at: Array, children: Array, seen: Array) -> Array:
    """The nodes that depend on ``sources``, in order. ``seen`` is scratch space, left false."""
    found = [np.int32(source) for source in sources]
    for at in found:
        for child in children[children_at[at] : children_at[at + 1]]:
            if not seen[child]:
                seen[child] = True
                found.append(child)
    cone = np.sort(np.array(found[len(sources) :], np.int32))
    seen[cone] = False
    return cone
