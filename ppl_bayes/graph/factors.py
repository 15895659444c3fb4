"""Terms over discrete sites, as tables of log values."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.expressions.tape import Tape


@dataclass(frozen=True, eq=False)
class Factor:
    """Axis ``i`` of the table runs over the values of site ``scope[i]``, from its lowest."""

    scope: Scope
    table: LogValues


@dataclass(frozen=True, eq=False)
class LazyFactor:
    """A factor too large to store: a function of ``(scope, lanes)`` value indices."""

    scope: Scope
    function: Callable[[Indices], LogValues]
    cost: int


@dataclass(frozen=True, eq=False)
class Domains:
    """The lowest value and the number of values of each discrete site."""

    low: Floats
    sizes: dict[int, int]

    @classmethod
    def between(cls, low: Floats, high: Floats, finite: Mask) -> "Domains":
        sizes = {site: int(high[site] - low[site]) + 1 for site in np.flatnonzero(finite).tolist()}
        return cls(np.where(finite, low, 0), sizes)

    def fixed(self, indices: Mapping[int, int]) -> "Domains":
        low = self.low.copy()
        low[list(indices)] += list(indices.values())
        return Domains(low, self.sizes | dict.fromkeys(indices, 1))

    def grid(self, scope: Scope) -> Floats:
        """Every state of the sites, as ``(scope, states)`` values."""
        varying = self.varying(scope)
        indices = digits(np.arange(self.count(varying)), self.shape(varying))
        return self.values(np.array(scope, int), varying, indices)

    def varying(self, scope: Iterable[int]) -> Scope:
        """The discrete sites among these that have more than one value."""
        return tuple(site for site in scope if self.sizes.get(site, 1) > 1)

    def shape(self, scope: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.sizes[site] for site in scope)

    def count(self, scope: Iterable[int]) -> int:
        return math.prod(size**times for size, times in Counter(self.shape(scope)).items())

    def values(self, slots: Indices, scope: Scope, indices: Indices) -> Floats:
        """States of ``slots``, given the value indices of those in ``scope``."""
        states = np.repeat(self.low[slots, None], indices.shape[1], axis=1)
        rows = np.flatnonzero(np.isin(slots, scope))
        states[rows] += indices[np.searchsorted(scope, slots[rows])]
        return states


type PendingFactor = tuple[Scope, Callable[[], Factor]]  # to be made only once all is known to fit


def digits(flat: Indices, shape: Sequence[int]) -> Indices:
    """Positions in an array of this shape, ``(axes, lanes)``."""
    return np.array(np.unravel_index(flat, shape)) if len(shape) else np.zeros((0, len(flat)), int)


def group_by_scope(
    nodes: NodeIds, scopes: Sequence[Scope], domains: Domains
) -> dict[Scope, NodeIds]:
    groups = defaultdict(list)
    varying = {scope: domains.varying(scope) for scope in set(scopes)}
    for node, scope in zip(nodes.tolist(), scopes):
        groups[varying[scope]].append(node)
    return {scope: np.array(members) for scope, members in groups.items()}


def lazy_factor(tape: Tape, scope: Scope, nodes: NodeIds, domains: Domains) -> LazyFactor:
    program = Program(tape, nodes)

    def function(indices: Indices) -> LogValues:
        return program.total(domains.values(program.slots, scope, indices))

    return LazyFactor(scope, function, program.cost)


@dataclass
class Batch:
    """Scopes that one grid can tabulate together, because each site keeps to one of its axes."""

    shape: tuple[int, ...]
    axis_of: dict[int, int] = field(default_factory=dict)
    scopes: list[Scope] = field(default_factory=list)

    def admit(self, scope: Scope, sizes: Mapping[int, int]) -> bool:
        """Add a scope, unless two of its sites already share an axis."""
        taken = [self.axis_of[site] for site in scope if site in self.axis_of]
        if len(set(taken)) < len(taken):
            return False
        for site in scope:
            if site not in self.axis_of:
                self.axis_of[site] = next(
                    axis
                    for axis, size in enumerate(self.shape)
                    if size == sizes[site] and axis not in taken
                )
                taken.append(self.axis_of[site])
        self.scopes.append(scope)
        return True

    def table(self, scope: Scope, flat: Array) -> Array:
        """From a value for each point of the grid to a table with the scope's own axes."""
        return flat.reshape(self.shape).transpose([self.axis_of[site] for site in scope]).copy()


def batches_of(scopes: Iterable[Scope], domains: Domains) -> list[Batch]:
    """A chain of any length needs only a few."""
    batches: dict[tuple[int, ...], list[Batch]] = defaultdict(list)
    for scope in sorted(scopes):
        shape = tuple(sorted(domains.shape(scope)))
        if not any(batch.admit(scope, domains.sizes) for batch in batches[shape][-4:]):
            batches[shape].append(Batch(shape))
            batches[shape][-1].admit(scope, domains.sizes)
    return [batch for same_shape in batches.values() for batch in same_shape]


def tabulate(tape: Tape, groups: Mapping[Scope, NodeIds], domains: Domains) -> list[Factor]:
    """Sum each group's terms, in every state of its scope."""
    batches = batches_of(groups, domains)
    return [factor for batch in batches for factor in _tabulate_batch(tape, batch, groups, domains)]


def _tabulate_batch(
    tape: Tape, batch: Batch, groups: Mapping[Scope, NodeIds], domains: Domains
) -> list[Factor]:
    members = [groups[scope] for scope in batch.scopes]
    program = Program(tape, np.concatenate(members))
    starts = np.cumsum([0, *map(len, members[:-1])])
    # A site with one value has no axis, and reads a last row of zeros.
    axes = [batch.axis_of.get(site, -1) for site in program.slots.tolist()]
    size = math.prod(batch.shape)
    tables = np.empty((len(members), size))
    width = max(1, 2**22 // (len(program.outputs) + len(axes)))
    for start in range(0, size, width):
        grid = digits(np.arange(start, min(start + width, size)), batch.shape)
        grid = np.vstack([grid, np.zeros((1, grid.shape[1]))])
        terms = program(domains.low[program.slots, None] + grid[axes])
        with np.errstate(invalid="ignore"):
            sums = np.add.reduceat(terms, starts)
        if np.isnan(sums).any():
            sums[np.logical_or.reduceat(terms == -np.inf, starts)] = -np.inf
        tables[:, start : start + width] = sums
    return [Factor(scope, batch.table(scope, row)) for scope, row in zip(batch.scopes, tables)]
