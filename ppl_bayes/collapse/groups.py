"""Splits the continuous sites into groups that are independent once some others are known."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ppl_bayes.base.arrays import Indices, NodeIds
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, entries_of, scopes
from ppl_bayes.graph.pymc.unconstrained import Unconstrained


@dataclass(frozen=True, eq=False)
class Group:
    """Continuous sites that are linked by terms, and independent of the rest given ``scope``."""

    sites: Scope  # continuous
    scope: Scope  # the sites that it is conditioned on: discrete ones, and any outer ones
    terms: Indices  # positions among the density's terms
    coordinates: Scope  # its unconstrained inputs
    jacobians: NodeIds

    @cached_property
    def slots(self) -> frozenset[int]:
        """Its own sites and its scope."""
        return frozenset((*self.sites, *self.scope))


def find_groups(coordinates: Unconstrained, outer: Scope = ()) -> list[Group]:
    """The connected sets of continuous sites, with the discrete and the ``outer`` ones held fixed."""
    if outer not in coordinates.groups:
        coordinates.groups[outer] = _connected(coordinates, outer)
    return coordinates.groups[outer]


def _connected(coordinates: Unconstrained, outer: Scope) -> list[Group]:
    density, n_slots = coordinates.density, coordinates.n_slots
    real = np.append(~density.discrete, np.ones(n_slots - density.n_sites, bool))
    # An outer site's own coordinates stand for that site.
    held = coordinates.slots_of(outer)
    real[[*outer, *held]] = False
    if not real.any():
        return []
    sites = np.flatnonzero(real[: density.n_sites])
    of_sites = [coordinates.site_scopes[site] for site in sites.tolist()]
    of_jacobians = scopes(Program(density.tape, coordinates.jacobians))
    # The elements of a simplex share one long scope, to which any one of its slots ties them.
    tied = zip([*sites.tolist(), *coordinates.jacobian_sites.tolist()], of_sites + of_jacobians)
    longer = {x for x in of_sites + of_jacobians if len(x) > 1}
    ties = {x: next(((slot,) for slot in x if real[slot]), x) for x in longer}
    own = [(site, *ties.get(scope, scope)) for site, scope in tied] + list(ties)
    # A link is a term's scope, or one of these. Each entry is a link and a slot in it.
    (links, slots), more = density.entries, entries_of(own)
    links, slots = np.append(links, more[0] + len(density.terms)), np.append(slots, more[1])
    first = np.full(len(density.terms) + len(own), -1)
    first[links[real[slots]]] = slots[real[slots]]
    heads, slots = first[links[first[links] >= 0]], slots[first[links] >= 0]
    edges = heads[real[slots]], slots[real[slots]]
    graph = coo_array((np.ones(len(edges[0])), edges), (n_slots, n_slots))
    label = connected_components(graph, directed=False)[1].astype(int)
    members: dict[int, set[int]] = {each: set() for each in label[sites].tolist()}
    for pair in np.unique(label[heads] * n_slots + slots).tolist():
        members[pair // n_slots].add(pair % n_slots)
    with_outer = cache(lambda discrete: tuple(sorted({*discrete, *outer})))

    def scope_of(own_slots: set[int]) -> Scope:
        discrete = tuple(sorted(s for s in own_slots if not real[s] and s not in held))
        return discrete if held.isdisjoint(own_slots) else with_outer(discrete)

    first = first[density.scope_numbers]
    terms = _positions(np.where(first < 0, -1, label[first]), members)
    jacobians = _positions(label[coordinates.jacobian_sites], members)
    return [
        Group(
            sites=tuple(sorted(s for s in each if real[s] and s < density.n_sites)),
            scope=scope_of(each),
            terms=own_terms,
            coordinates=tuple(sorted(s for s in each if real[s] and s >= density.n_sites)),
            jacobians=coordinates.jacobians[own_jacobians].astype(int),
        )
        for each, own_terms, own_jacobians in zip(members.values(), terms, jacobians)
    ]


def _positions(labels: Indices, wanted: Iterable[int]) -> list[Indices]:
    order, keys = np.argsort(labels, kind="stable"), np.fromiter(wanted, int)
    ends = np.searchsorted(labels[order], [keys, keys + 1])
    return [order[start:stop] for start, stop in ends.T.tolist()]


def merge(groups: list[Group]) -> Group:
    """One group of them all, for a question that links them."""
    return Group(
        sites=tuple(sorted(site for group in groups for site in group.sites)),
        scope=tuple(sorted({site for group in groups for site in group.scope})),
        terms=np.concatenate([group.terms for group in groups]),
        coordinates=tuple(sorted(slot for group in groups for slot in group.coordinates)),
        jacobians=np.concatenate([group.jacobians for group in groups]),
    )
