"""Explains data of probability zero, by a minimal set of observations that contradict each other.

A set S of observations is *possible* if

    sum over discrete states x of p(x) * product over i in S of p(y_i | x) > 0

Terms that use a continuous site are left out, so a conflict can be missed. Observations are
numbered by *place*: the elements of the observed variables and Potentials, end to end.
"""

import time

import numpy as np

from ppl_bayes.base.arrays import NodeIds
from ppl_bayes.base.conflicts import smallest_conflict
from ppl_bayes.base.errors import ImpossibleDataError
from ppl_bayes.base.words import listing
from ppl_bayes.collapse.discrete.products import solve_product
from ppl_bayes.collapse.discrete.solver import Limits, TooLargeError, UndefinedDensityError
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import scopes, summands
from ppl_bayes.graph.factors import Domains, group_by_scope
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.missing import refuse_computed_nans

_SECONDS = 5  # the search only improves an error message, so it must not hold that up for long


def impossible_data(
    density: Density, domains: Domains | None, limits: Limits
) -> ImpossibleDataError:
    """The error to raise: it names a bad prior, the observations at fault, or else all data."""
    refuse_computed_nans(density.snapshot)
    opening = "The data have probability zero under this model"
    owners = density.owner_list[len(density.variables) :]
    for variable in density.variables.values():
        if density.tape.is_const(density.elementwise[variable.rv], -np.inf).any():
            return ImpossibleDataError(
                f"The prior of `{variable.name}` gives every value probability zero: its "
                "parameters are invalid."
            )
    nodes = np.concatenate([[], *(density.elementwise[owner].ravel() for owner in owners)]).astype(
        int
    )
    culprits = np.flatnonzero(density.tape.is_const(nodes, -np.inf)).tolist()
    cause = "no hypothesis can produce {}"
    if not culprits and domains is not None:
        try:
            culprits = _conflict(density, domains, limits, nodes)
        except (TooLargeError, UndefinedDensityError, TimeoutError):
            culprits = []
        cause += " together" * (len(culprits) > 1)
    if culprits:
        named = listing(_describe(density, place) for place in sorted(culprits)[:100])
    else:
        named = listing(f"`{owner.name}`" for owner in owners or density.owner_list)
    return ImpossibleDataError(
        f"{opening}: {cause.format(named)}. Check those values, or let the likelihood allow noise."
    )


def _conflict(density: Density, domains: Domains, limits: Limits, nodes: NodeIds) -> list[int]:
    """The places of observations that are impossible together; none if no conflict shows."""
    deadline = time.monotonic() + _SECONDS

    def is_possible(chosen: list[int]) -> bool:
        if time.monotonic() > deadline:
            raise TimeoutError
        tape = density.tape.branch()
        terms = np.concatenate([density.terms[density.is_prior], *summands(tape, nodes[chosen])])
        used = scopes(Program(tape, terms))
        kept = [i for i, scope in enumerate(used) if density.discrete[list(scope)].all()]
        groups = group_by_scope(terms[kept], [used[i] for i in kept], domains)
        return solve_product(tape, domains, groups, [], limits).log_total > -np.inf

    if is_possible(list(range(len(nodes)))):
        return []
    return smallest_conflict(len(nodes), is_possible, len(nodes))


def _describe(density: Density, place: int) -> str:
    """The name of the observation at this place, with its value if it has one."""
    for owner in density.owner_list[len(density.variables) :]:
        shape = density.elementwise[owner].shape
        if place < density.elementwise[owner].size:
            position = np.unravel_index(place, shape)
            name = density.labels.element(owner.name, shape, position)
            value = np.asarray(density.constants.get(owner, np.zeros(0)))
            if value.shape != shape:
                return f"`{name}`"
            return f"`{name}` = {density.labels.state(owner.name, value[position])}"
        place -= density.elementwise[owner].size
    raise IndexError(place)
