"""Reads priors and likelihoods as the rows that a conjugate family adds up, and sorts them by group."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds
from ppl_bayes.collapse.groups import Group, probe
from ppl_bayes.graph.expressions.plates import Plate, RowProgram
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.squares import weighted
from ppl_bayes.graph.expressions.structure import degrees, exponents, scopes
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.distributions import family
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

# A kind of row, in the family's own word, and sets of rows: each a tuple of columns that broadcast.
type RowParts = tuple[str, list[tuple[NodeIds, ...]]]


class NotConjugateError(Exception):
    """The group has no closed form that is recognised."""


class Distribution:
    """A random variable or Potential, as a family sees it.

    Attributes
    ----------
    name : its distribution's name in PyMC; "" for a Potential, or one with no special treatment
    is_prior : whether it is a continuous free variable
    """

    def __init__(self, density: Density, owner: Variable) -> None:
        self._density, self._owner, self.tape = density, owner, density.tape
        self._read = density.by_rows.get(owner, density.reader).nodes
        self.name = (family(owner) if owner in density.snapshot.values else None) or ""
        variable = density.variables.get(owner.name)
        self.is_prior = variable is not None and not variable.discrete
        self.is_observed = owner in density.snapshot.observed

    @cached_property
    def value(self) -> NodeIds:
        return self._read(self._owner)

    @cached_property
    def parameters(self) -> list[NodeIds]:
        """In PyTensor's order and form: a Gamma has (shape, scale), an Exponential its scale."""
        node = self._owner.owner
        return [self._read(each) for each in node.op.dist_params(node)] if self.name else []

    @cached_property
    def ones(self) -> NodeIds:
        return np.broadcast_to(self.tape.one, self.value.shape)

    def weighted_terms(self) -> tuple[NodeIds, Floats]:
        """Its terms that use a continuous site, each as a node times a number."""
        density, tape = self._density, self.tape
        mine = np.flatnonzero(density.owners == density.owner_list.index(self._owner))
        terms = density.terms[
            [t for t in mine if not density.discrete[list(density.scopes[t])].all()]
        ]
        return weighted(tape, terms)


@dataclass(frozen=True)
class Rows:
    """One owner's rows in one group. With a plate they are templates, repeated over its rows."""

    kind: str
    is_prior: bool  # whether the owner is one of the group's own variables
    nodes: NodeIds  # (columns, rows)
    repeats: Indices
    plate: Plate | None

    @property
    def all_repeats(self) -> Indices:
        return np.tile(self.repeats, self.plate.n_rows if self.plate else 1)


class Column:
    """One column of some rows, as a function of the group's conditioning sites and its own."""

    def __init__(self, tape: Tape, group: Group, rows: Sequence[Rows], place: int) -> None:
        self._n_sites, slots = len(group.sites), [*group.scope, *group.sites]
        written = [each.nodes[place] for each in rows if not each.plate]
        self._parts: list[Program | RowProgram] = [
            Program(tape, np.concatenate([np.zeros(0, int), *written]), slots),
            *(RowProgram(tape, x.nodes[place], slots, x.plate) for x in rows if x.plate),
        ]
        self._programs = [x.template if isinstance(x, RowProgram) else x for x in self._parts]

    def __call__(self, states: Floats) -> Floats:
        return np.concatenate([part(states) for part in self._parts])

    def degree(self, sites: Sequence[int] | Indices) -> int:
        """0 if every row ignores the sites, 1 if every row is affine in them, and otherwise 2."""
        return max(degrees(program, sites).max(initial=0) for program in self._programs)

    def exponents(self, site: int, *, is_log: bool = False) -> Floats:
        return np.concatenate([exponents(each, site, is_log=is_log) for each in self._programs])

    def values(self, states: Floats) -> Floats:
        """``(states, rows)``, for a column that ignores the group's sites."""
        return self(np.vstack([states, np.ones((self._n_sites, states.shape[1]))])).T

    def linear(self, states: Floats) -> tuple[Floats, Floats]:
        """Offsets ``(states, rows)`` and slopes ``(states, rows, sites)`` of an affine column."""
        return probe(self, states, np.zeros(self._n_sites), np.arange(self._n_sites))


@dataclass(frozen=True)
class Table:
    """Some rows of a group, by column; ``repeats`` and ``is_prior`` have an entry for each row."""

    columns: list[Column]
    repeats: Indices
    is_prior: Mask


class GroupRows:
    """All rows of one group, with what a family needs to know of the group's sites."""

    def __init__(self, coordinates: Unconstrained, group: Group, rows: list[Rows]) -> None:
        self.coordinates, self.density, self.group = coordinates, coordinates.density, group
        self.rows = sorted(rows, key=lambda each: each.plate is not None)
        self.sites = np.array(group.sites)
        self.variables = self.density.variable_of[self.sites]
        self.priors = np.array([variable.family or "" for variable in self.variables])

    def table(self, rows: list[Rows] | None = None, affine_in: Indices | None = None) -> Table:
        """Requires the first column to be affine in the sites, and the others to be free of them."""
        rows = self.rows if rows is None else rows
        sites = self.sites if affine_in is None else affine_in
        places = range(len(rows[0].nodes))
        columns = [Column(self.density.tape, self.group, rows, place) for place in places]
        if any(column.degree(sites) > (place == 0) for place, column in enumerate(columns)):
            raise NotConjugateError
        repeats = [each.all_repeats for each in rows]
        is_prior = np.repeat([each.is_prior for each in rows], list(map(len, repeats)))
        return Table(columns, np.concatenate(repeats), is_prior)


class RowFinder:
    """Reads each owner once with one family's ``rows_of``, and hands the rows to their groups."""

    def __init__(
        self, density: Density, groups: list[Group], rows_of: Callable[[Distribution], RowParts]
    ) -> None:
        self._density, self._rows_of = density, rows_of
        self._group_of = {site: group for group in groups for site in group.sites}
        self._read: dict[int, dict[Group, Rows]] = {}

    def rows(self, group: Group) -> list[Rows]:
        density = self._density
        owners = set(density.owners[group.terms].tolist())
        owners -= {o for o in owners if family(density.owner_list[o]) == "HalfFlat"}
        own = {density.variable_of[site].rv for site in group.sites}
        owners |= {
            density.owner_list.index(rv) for rv in own if family(rv) not in ("Flat", "HalfFlat")
        }
        for owner in owners - self._read.keys():
            self._read[owner] = self._by_group(density.owner_list[owner])
        if not owners or any(group not in self._read[owner] for owner in owners):
            raise NotConjugateError
        return [self._read[owner][group] for owner in sorted(owners)]

    def _by_group(self, owner: Variable) -> dict[Group, Rows]:
        """Leaves out a group if one of its rows uses a site that it is not conditioned on."""
        density = self._density
        if owner in density.too_long:
            return {}
        try:
            kind, parts = self._rows_of(Distribution(density, owner))
        except (NotConjugateError, NotScalarError):
            return {}
        stacked = [np.array(np.broadcast_arrays(*part)).reshape(len(part), -1) for part in parts]
        nodes, repeats = np.unique(np.hstack(stacked), axis=1, return_counts=True)
        used = scopes(Program(density.tape, nodes.T))
        members, refused = defaultdict(list), set()
        homes: dict[tuple[object, ...], list[Group]] = {}
        for row in range(nodes.shape[1]):
            key = tuple(used[row * len(nodes) : (row + 1) * len(nodes)])
            if key not in homes:
                sites = {slot for scope in key for slot in scope if slot >= 0}
                homes[key] = list({self._group_of[s] for s in sites if s in self._group_of})
                refused |= {g for g in homes[key] if not sites <= g.slots}
            for group in homes[key]:
                members[group].append(row)
        plate = density.by_rows[owner].plate if owner in density.by_rows else None
        variable = density.variables.get(owner.name)
        own = {self._group_of.get(s) for s in variable.sites.ravel().tolist()} if variable else ()
        return {
            group: Rows(kind, group in own, nodes[:, rows], repeats[rows], plate)
            for group, rows in members.items()
            if group not in refused
        }
