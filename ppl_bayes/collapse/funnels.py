"""Funnels among the outer variables: effects that could not be integrated out, with an unknown scale.

They are sampled in non-centred coordinates. Where that cannot be done, the draws are trusted only
if the data keep the scale away from the neck.
"""

from collections.abc import Callable, Iterator

import numpy as np
from pytensor.graph.traversal import ancestors

from ppl_bayes.base.arrays import Indices, Points
from ppl_bayes.base.errors import IntractableModelError, outcome
from ppl_bayes.collapse.block.proposal import MAX_OUTER
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser, with_best_split
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.split import FEW_DIMENSIONS, least_work
from ppl_bayes.graph.pymc.non_centred import non_centring
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_MAX_DIMENSIONS = 200  # beyond this, the data seldom leave a scale that uncertain
_MANY_DIMENSIONS, _MANY_EFFECTS = 8, 12
_OPEN_RANGE = 10.0  # between a scale's 1% and 99% points. Eight well-measured groups leave about 4


def with_split_for_sampling[T](
    coordinates: Unconstrained, limits: Limits, work: Callable[[Collapser], T]
) -> T:
    """Do the work in non-centred coordinates if there is a funnel, and else, or then, as written."""

    def attempt(collapser: Collapser) -> T:
        names = {x.name for x, _ in _funnels(coordinates, collapser.split.outer) if non_centring(x)}
        if names and collapser.split.n_dimensions <= _MAX_DIMENSIONS:
            other = Unconstrained(coordinates.density.branch(), names)
            found = outcome(lambda: with_best_split(other, limits, least_work, work))
            if not isinstance(found, IntractableModelError):
                return found
        return work(collapser)

    return with_best_split(coordinates, limits, least_work, attempt)


def suits_block(collapser: Collapser) -> bool:
    """Whether annealing a nearly Gaussian block, if there is one, beats a proposal for the outer variables.

    It does where each point takes a dense factorisation or inner integrals, and where many effects have
    an unknown scale, which takes a mixture dozens of components to cover.
    """
    split = collapser.split
    if split.n_dimensions > MAX_OUTER:
        return True  # there is no such proposal
    if split.n_dimensions > _MANY_EFFECTS and collapser.coordinates.non_centred:
        return True
    if split.n_dimensions > _MANY_DIMENSIONS and any(x.evaluations for x in split.claims):
        return True
    return split.n_dimensions > FEW_DIMENSIONS + 1 and any(x.is_dense for x in collapser.parts)


def _funnels(
    coordinates: Unconstrained, outer: tuple[int, ...], *, undone: bool = False
) -> Iterator[tuple[FreeVariable, Indices]]:
    """Each outer variable that is still centred, or else each that is not, with the sites of its scale."""
    density = coordinates.density
    variables = {x.name: x for x in density.variable_of[list(outer)]}
    is_warped = {
        name: coordinates.warped[coordinates.coordinates[name]].any() for name in variables
    }
    for name, variable in variables.items():
        transform = non_centring(variable)
        if name in coordinates.restricted or (name in coordinates.non_centred) != undone:
            continue
        if not transform and (is_warped[name] or variable.sites.size < 2):
            continue
        inputs, free = variable.rv.owner.inputs, density.snapshot.free
        parents = [density.variables[x.name] for x in ancestors(inputs, free) if x in free]
        if transform and any(x.discrete for x in parents):
            continue  # its coordinates could not be outer
        scales = set(ancestors([transform.scale], free)) if transform else None
        sites = [
            x.sites.ravel()
            for x in parents
            if (x.rv in scales and not x.discrete if scales else is_warped.get(x.name))
        ]
        if sites:
            yield variable, np.concatenate(sites)


@np.errstate(all="ignore")
def open_neck(collapsed: Collapsed, points: Points, *, undone: bool = False) -> str | None:
    """Why these typical points may lack the neck of a funnel, or would if it were not ``undone``."""
    for variable, scales in _funnels(collapsed.coordinates, tuple(collapsed.outer), undone=undone):
        values = collapsed.to_natural(points)[np.isin(collapsed.outer, scales)]
        low, high = np.quantile(values, [0.01, 0.99], axis=1)
        if ((values.min(axis=1) > 0) & (high > _OPEN_RANGE * low)).any():
            return (
                f"`{variable.name}` and {collapsed.density.names(scales)} form a funnel, whose neck "
                "may be missed unless the model is written in non-centred form"
            )
    return None
