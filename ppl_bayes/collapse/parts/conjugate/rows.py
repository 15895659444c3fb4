"""Reads priors and likelihoods as the rows that a conjugate family adds up, and sorts them by group."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Floats, Indices, NodeIds
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.part import Setting
from ppl_bayes.graph.expressions.plates import Plate, RowProgram
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.squares import weighted
from ppl_bayes.graph.expressions.structure import degrees, exponents, scopes
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.distributions import family

# A kind of row, in the family's own word, and sets of rows: each a tuple of columns that broadcast.
type RowParts = tuple[str, list[tuple[NodeIds, ...]]]


HUGE_STEP = 2.0**400  # in a site, which leaves nothing of an offset to cancel with its slope


class NotConjugateError(Exception):
    """These sites' rows have a conjugate form, but in some lane not such coefficients."""

    def __init__(self, sites: Indices) -> None:
        super().__init__(sites)
        self.sites = sites


class Owner:
    """A random variable or Potential, which owns some terms, as a family sees it.

    Attributes
    ----------
    name : its distribution's name in PyMC; "" for a Potential, or one that is built from others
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


class Column:
    """One node of each of some rows, as a function of the given slots and the groups' sites."""

    def __init__(
        self, setting: Setting, slots: Indices, sites: Indices, rows: Sequence[Rows], place: int
    ) -> None:
        self._n_sites, tape, inputs = len(sites), setting.coordinates.tape, [*slots, *sites]
        written = np.concatenate([sites[:0], *(x.nodes[place] for x in rows if not x.plate)])
        self._parts: list[Program | RowProgram] = [
            Program(tape, setting.rewrite(written), inputs),
            *(
                RowProgram(tape, setting.rewrite(x.nodes[place]), inputs, x.plate)
                for x in rows
                if x.plate
            ),
        ]
        self._programs = [x.template if isinstance(x, RowProgram) else x for x in self._parts]

    def __call__(self, given: Floats, sites: Floats | float) -> Floats:
        """``(rows, lanes)``, from ``(slots, lanes)`` and what broadcasts to ``(sites, lanes)``."""
        inputs = np.vstack([given, np.broadcast_to(sites, (self._n_sites, given.shape[1]))])
        return np.concatenate([part(inputs) for part in self._parts])

    def degree(self, sites: Sequence[int] | Indices) -> int:
        """0 if every row ignores the sites, 1 if every row is affine in them, and otherwise 2."""
        return max(degrees(program, sites).max(initial=0) for program in self._programs)

    def exponents(self, site: int, *, is_log: bool = False) -> Floats:
        return np.concatenate([exponents(each, site, is_log=is_log) for each in self._programs])


class Columns:
    """The rows of some groups, by column.

    Attributes
    ----------
    sites, ranks : those of all the groups, and the place of each within its group
    repeats, is_prior, first_places : for each row; the last is where its group starts in ``sites``
    """

    def __init__(self, setting: Setting, found: dict[Group, list[Rows]]) -> None:
        self.sites = np.concatenate([group.sites for group in found])
        self.ranks = np.concatenate([np.arange(len(group.sites)) for group in found])
        firsts = np.flatnonzero(self.ranks == 0)
        pairs = [(each, first) for own, first in zip(found.values(), firsts) for each in own]
        rows, places = zip(*sorted(pairs, key=lambda pair: pair[0].plate is not None))
        slots = setting.slots_of(tuple({site for group in found for site in group.scope}))
        width = len(rows[0].nodes)
        self.columns = [Column(setting, slots, self.sites, rows, place) for place in range(width)]
        repeats = [np.tile(x.repeats, x.plate.n_rows if x.plate else 1) for x in rows]
        self.repeats, counts = np.concatenate(repeats), list(map(len, repeats))
        self.is_prior = np.repeat([each.is_prior for each in rows], counts)
        self.first_places = np.repeat(places, counts)


def find_rows(
    setting: Setting,
    groups: list[Group],
    priors: frozenset[str],
    rows_of: Callable[[Owner], RowParts | None],
) -> dict[Group, list[Rows]]:
    """For each group that has only such priors, and whose every term ``rows_of`` can read."""
    density, restricted = setting.density, setting.coordinates.restricted
    group_of = {site: group for group in groups for site in group.sites}
    read = cache(lambda number: _by_group(density, density.owner_list[number], group_of, rows_of))
    found = {}
    for group in groups:
        variables = density.variable_of[list(group.sites)]
        if not setting.not_conjugate.isdisjoint(group.sites) or not all(
            (x.family or "") in priors and x.name not in restricted for x in variables
        ):
            continue
        owners = set(density.owners[group.terms].tolist())
        owners -= {x for x in owners if family(density.owner_list[x]) == "HalfFlat"}
        proper = {x.rv for x in variables if x.family not in ("Flat", "HalfFlat")}
        owners |= set(map(density.owner_list.index, proper))
        if owners and all(group in read(owner) for owner in owners):
            found[group] = [read(owner)[group] for owner in sorted(owners)]
    return found


def _by_group(
    density: Density,
    owner: Variable,
    group_of: dict[int, Group],
    rows_of: Callable[[Owner], RowParts | None],
) -> dict[Group, Rows]:
    """Leaves out a group if one of the owner's rows uses a site that it is not conditioned on."""
    try:
        read = None if owner in density.too_long else rows_of(Owner(density, owner))
    except NotScalarError:
        read = None
    if read is None:
        return {}
    kind, parts = read
    stacked = [np.array(np.broadcast_arrays(*part)).reshape(len(part), -1) for part in parts]
    nodes, repeats = np.unique(np.hstack(stacked), axis=1, return_counts=True)
    used = scopes(Program(density.tape, nodes.T))
    members, refused = defaultdict(list), set()
    homes: dict[tuple[object, ...], list[Group]] = {}
    for row in range(nodes.shape[1]):
        key = tuple(used[row * len(nodes) : (row + 1) * len(nodes)])
        if key not in homes:
            sites = {slot for scope in key for slot in scope if slot >= 0}
            homes[key] = list({group_of[s] for s in sites if s in group_of})
            refused |= {g for g in homes[key] if not sites <= g.slots}
        for group in homes[key]:
            members[group].append(row)
    plate = density.by_rows[owner].plate if owner in density.by_rows else None
    variable = density.variables.get(owner.name)
    own = {group_of.get(s) for s in variable.sites.ravel().tolist()} if variable else ()
    return {
        group: Rows(kind, group in own, nodes[:, rows], repeats[rows], plate)
        for group, rows in members.items()
        if group not in refused
    }
