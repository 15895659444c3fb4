"""Chooses the order in which to eliminate sites, with NetworkX's treewidth heuristics.

Sites are neighbours if they share a factor. Eliminating one takes a table over it and its
neighbours, and makes those neighbours of each other. The cost of an order is

    sum over sites x of size(x) * product over x's neighbours y at that time of size(y)

The best order is NP-hard to find, so the greedy minimum-degree and minimum-fill rules are tried:
Koller and Friedman (2009), "Probabilistic Graphical Models", chapter 9. The order affects only
the cost, not the answer.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from ppl_bayes.collapse.discrete.solver import (
    MAX_PRACTICAL_ENTRIES,
    MAX_TABLE,
    Limits,
    TooLargeError,
)
from ppl_bayes.graph.expressions.structure import Scope

type Graph = dict[int, set[int]]
# Each site in turn, with its neighbours at the time.
type Order = list[tuple[int, Scope]]

_GOOD_ENOUGH = 50  # entries for each site, below which a slower heuristic cannot pay
_FEW_SITES = 100  # up to which a plain search for the least degree is quick
_MIN_FILL_SITES = 1500  # that heuristic is quadratic


def entries(order: Order, sizes: Mapping[int, int]) -> int:
    """The cost of an order: the entries of all its tables."""
    return sum(math.prod(sizes[site] for site in (first, *rest)) for first, rest in order)


def plan(
    scopes: Sequence[Scope], sizes: Mapping[int, int], limits: Limits, last: Scope = ()
) -> Order:
    """Find an order that ends with the sites ``last``, or raise before any table is made."""
    order = _order(scopes, sizes, limits.max_table, set(last))
    total = entries(order, sizes) + sum(math.prod(sizes[s] for s in scope) for scope in scopes)
    if total > limits.max_states:
        site, rest = max(order, key=lambda bucket: entries([bucket], sizes))
        raise TooLargeError(
            sorted((site, *rest)), total, limits.max_states, total <= MAX_PRACTICAL_ENTRIES
        )
    return order


def _order(
    scopes: Iterable[Scope], sizes: Mapping[int, int], limit: int, last: Collection[int] = ()
) -> Order:
    """An order whose tables each have at most ``limit`` entries, and that ends with ``last``."""
    graph: Graph = {site: set() for site in sizes}
    for scope in sorted(set(scopes), key=len, reverse=True):
        if (size := math.prod(sizes[site] for site in scope)) > limit:
            raise TooLargeError(scope, size, limit, size <= MAX_TABLE)
        for site in scope:
            graph[site].update(scope)
            graph[site].remove(site)
    order = _cheapest(graph, sizes, limit)
    if not last:
        return order
    first = [_eliminate(graph, site, sizes, limit) for site, _ in order if site not in last]
    return first + _cheapest(graph, sizes, limit)


def _cheapest(graph: Graph, sizes: Mapping[int, int], limit: int) -> Order:
    """The minimum-degree order, or the minimum-fill one if that is worth trying and cheaper."""
    if not any(graph.values()):
        return [(site, ()) for site in graph]
    if len(graph) <= _FEW_SITES:
        with suppress(TooLargeError):
            order = _greedy(graph, lambda _: _least_degree, sizes, limit)
            if entries(order, sizes) <= _GOOD_ENOUGH * len(graph):
                return order
    # Imported here because small models never need it, and it takes a while.
    from networkx.algorithms.approximation.treewidth import (
        MinDegreeHeuristic,
        min_fill_in_heuristic,
    )

    orders, failures = [], []
    for heuristic in (lambda g: MinDegreeHeuristic(g).best_node, lambda g: min_fill_in_heuristic):
        try:
            orders.append(_greedy(graph, heuristic, sizes, limit))
        except TooLargeError as failure:
            failures.append(failure)
        if len(graph) > _MIN_FILL_SITES or (
            orders and entries(orders[0], sizes) <= _GOOD_ENOUGH * len(graph)
        ):
            break
    if not orders:
        raise min(failures, key=lambda failure: failure.entries)
    return min(orders, key=lambda order: entries(order, sizes))


def _least_degree(graph: Graph) -> int | None:
    return min(graph, key=lambda site: len(graph[site]), default=None)


def _greedy(
    graph: Graph,
    heuristic: Callable[[Graph], Callable[[Graph], int | None]],
    sizes: Mapping[int, int],
    limit: int,
) -> Order:
    graph = {site: set(neighbours) for site, neighbours in graph.items()}
    choose, order = heuristic(graph), []
    while (site := choose(graph)) is not None:
        order.append(_eliminate(graph, site, sizes, limit))
    # The heuristics stop once the rest are all neighbours. The widest first shrinks them fastest.
    rest = sorted(graph, key=lambda site: -sizes[site])
    return order + [_eliminate(graph, site, sizes, limit) for site in rest]


def _eliminate(graph: Graph, site: int, sizes: Mapping[int, int], limit: int) -> tuple[int, Scope]:
    """Remove the site from the graph in place, and join its neighbours to each other."""
    neighbours = graph.pop(site)
    if (size := sizes[site] * math.prod(sizes[other] for other in neighbours)) > limit:
        raise TooLargeError(sorted({site, *neighbours}), size, limit, size <= MAX_TABLE)
    for other in neighbours:
        graph[other] |= neighbours
        graph[other] -= {site, other}
    return site, tuple(sorted(neighbours))
