"""Splits the continuous sites into groups that are independent once some others are known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ppl_bayes.base.arrays import Indices, NodeIds
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, scopes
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
    density, n_slots = coordinates.density, coordinates.n_slots
    real = np.append(~density.discrete, np.ones(n_slots - density.n_sites, bool))
    # An outer site's own coordinates stand for that site.
    held = {slot: site for site in outer for slot in coordinates.site_scopes[site]}
    real[[*outer, *held]] = False
    if not real.any():
        return []
    sites = np.flatnonzero(real[: density.n_sites]).tolist()
    jacobian_scopes = scopes(Program(density.tape, coordinates.jacobians))
    links = [
        *set(density.scopes),
        *((site, *coordinates.site_scopes[site]) for site in sites),
        *((int(s), *scope) for s, scope in zip(coordinates.jacobian_sites, jacobian_scopes)),
    ]
    is_real = real.tolist()
    links = [link for link in links if any(is_real[slot] for slot in link)]
    first = {link: next(slot for slot in link if is_real[slot]) for link in links}
    edges = np.array([(first[link], slot) for link in links for slot in link if is_real[slot]])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), (n_slots, n_slots))
    label = connected_components(graph, directed=False)[1].tolist()
    members: dict[int, set[int]] = {label[site]: set() for site in sites}
    terms: dict[int, list[int]] = {each: [] for each in members}
    jacobians: dict[int, list[int]] = {each: [] for each in members}
    for link in links:
        members[label[first[link]]].update(link)
    for slots in members.values():
        if not slots.isdisjoint(held):
            slots.difference_update(held)
            slots.update(outer)
    for term, scope in enumerate(density.scopes):
        if scope in first:
            terms[label[first[scope]]].append(term)
    for site, node in zip(coordinates.jacobian_sites, coordinates.jacobians):
        if is_real[site]:
            jacobians[label[site]].append(node)
    return [
        Group(
            sites=tuple(sorted(s for s in slots if real[s] and s < density.n_sites)),
            scope=tuple(sorted(s for s in slots if not real[s])),
            terms=np.array(terms[each], int),
            coordinates=tuple(sorted(s for s in slots if s >= density.n_sites)),
            jacobians=np.array(jacobians[each], int),
        )
        for each, slots in members.items()
    ]


def merge(groups: list[Group]) -> Group:
    """One group of them all, for a question that links them."""
    return Group(
        sites=tuple(sorted(site for group in groups for site in group.sites)),
        scope=tuple(sorted({site for group in groups for site in group.scope})),
        terms=np.concatenate([group.terms for group in groups]),
        coordinates=tuple(sorted(slot for group in groups for slot in group.coordinates)),
        jacobians=np.concatenate([group.jacobians for group in groups]),
    )
