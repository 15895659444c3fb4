"""A model's joint density as a sum of small terms over scalar sites."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from ppl_bayes.arrays import Array
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, scopes, summands
from ppl_bayes.graph.expressions.supports import narrow
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc import distributions
from ppl_bayes.graph.pymc.reader import Reader, undefined_unless
from ppl_bayes.graph.pymc.snapshot import Snapshot, is_discrete
from ppl_bayes.posterior import Labels
from ppl_bayes.runtime import listing

MAX_SITES = 1_000_000


@dataclass(frozen=True)
class FreeVariable:
    name: str
    rv: Variable
    sites: Array  # in the variable's shape
    discrete: bool
    family: str | None


@dataclass(frozen=True)
class Quantity:
    """A free variable or Deterministic, as nodes."""

    name: str
    nodes: Array
    dtype: str
    guards: Array  # conditions without which it is undefined

    @property
    def discrete(self) -> bool:
        return np.dtype(self.dtype).kind in "biu"


class Density:
    """A *site* is one element of one free variable, and a *state* gives every site a value.

    Attributes
    ----------
    inputs, low, high, discrete : one entry for each site
    terms, owners, is_prior, is_check, scopes : one entry for each term. Its owner is a random
        variable or Potential; a check only says whether parameters or indices are valid.
    elementwise : for each owner, its log density's nodes in the shape that PyMC gives them
    """

    def __init__(self, model: pm.Model | None) -> None:
        self.snapshot = snapshot = Snapshot(model)
        self.tape = Tape()
        self.reader = Reader(snapshot, self.tape, snapshot.constants())
        self.labels = Labels(snapshot.dims, snapshot.coords)
        self.variables: dict[str, FreeVariable] = {}
        self._quantities: dict[str, Quantity] = {}
        self.n_sites = 0
        guards = {rv: self._add_variable(rv) for rv in snapshot.free}
        variables = list(self.variables.values())
        sizes = [variable.sites.size for variable in variables]
        self.variable_of = np.repeat(np.array(variables, object), sizes)
        self.discrete = np.repeat([variable.discrete for variable in variables], sizes)
        self.inputs = np.concatenate([self.reader.leaves[rv].ravel() for rv in snapshot.free])
        self._add_terms(guards)
        self.scopes: list[Scope] = scopes(Program(self.tape, self.terms))
        self.low, self.high = self.narrowed(self.tape.low[self.inputs], self.tape.high[self.inputs])

    def _add_variable(self, rv: Variable) -> Array:
        reader, discrete = self.reader, is_discrete(rv)
        if not discrete and distributions.has_atoms(rv, self.snapshot.free):
            raise IntractableModelError(
                f"`{rv.name}` mixes point masses with a density. Write the choice between "
                "them as a discrete variable of its own."
            )
        if distributions.has_random_shape(reader, rv):
            raise IntractableModelError(
                f"The shape of `{rv.name}` depends on a free variable. Give it the largest "
                "shape, and mask the unused elements."
            )
        shape = self.snapshot.shape(rv)
        size = int(np.prod(shape))
        if self.n_sites + size > MAX_SITES:
            raise IntractableModelError(
                f"`{rv.name}` has {size:,} elements, and a model may have {MAX_SITES:,} free "
                "elements in all. Use a smaller model, or pm.sample."
            )
        ends = distributions.support(reader, rv) if discrete else (-np.inf, np.inf)
        low, high = (np.broadcast_to(end, shape).ravel() for end in ends)
        sites = np.arange(self.n_sites, self.n_sites + size)
        self.n_sites += size
        reader.bind(rv, self.tape.inputs(sites, low, np.maximum(low, high)).reshape(shape))
        self.variables[rv.name] = FreeVariable(
            rv.name, rv, sites.reshape(shape), discrete, distributions.family(rv)
        )
        return reader.take_guards()

    def _add_terms(self, early_guards: Mapping[Variable, Array]) -> None:
        self.elementwise: dict[Variable, Array] = {}
        terms, is_check = [], []
        for owner, graph in self.snapshot.log_densities.items():
            short = (
                distributions.table_look_up(self.reader, owner)
                if owner in self.snapshot.values
                else None
            )
            nodes = self.reader.nodes(graph if short is None else short, summed=True)
            self.elementwise[owner] = nodes
            whole = owner in self.snapshot.values and distributions.is_elementwise(owner)
            parts, checks = summands(self.tape, nodes, split_sums=not whole)
            guards = np.append(
                self.reader.take_guards(), early_guards.get(owner, nodes.ravel()[:0])
            )
            terms.append(np.concatenate([parts, checks, undefined_unless(self.tape, guards)]))
            is_check.append(np.arange(len(terms[-1])) >= len(parts))
        self.terms, self.is_check = np.concatenate(terms), np.concatenate(is_check)
        self.owner_list = list(self.elementwise)
        self.owners = np.repeat(np.arange(len(terms)), [len(each) for each in terms])
        self.is_prior = self.owners < len(self.variables)

    @cached_property
    def terms_of_site(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in range(self.n_sites)]
        for term, scope in enumerate(self.scopes):
            for site in scope:
                found[site].append(term)
        return found

    def narrowed(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Close each open end of a discrete site beyond which some term is provably impossible."""
        low, high = low.copy(), high.copy()
        unbounded = np.flatnonzero(self.discrete & np.isinf(high - low))
        programs = [Program(self.tape, self.terms[self.terms_of_site[site]]) for site in unbounded]
        for _ in range(2):  # one site's floor can be what gives another its ceiling
            for site, program in zip(unbounded, programs):
                narrow(program, int(site), low, high)
        return low, high

    @cached_property
    def program(self) -> Program:
        return Program(self.tape, self.terms, np.arange(self.n_sites))

    @property
    def is_count(self) -> Array:
        """For each site, whether it is discrete with no upper end, unless some term sets one."""
        return self.discrete & np.isinf(self.tape.high[self.inputs])

    @property
    def is_improper(self) -> bool:
        return any(variable.family in ("Flat", "HalfFlat") for variable in self.variables.values())

    def new_reader(self, data: Mapping[str, Any] | None = None) -> Reader:
        """A reader over the same sites, with other data."""
        reader = Reader(self.snapshot, self.tape, self.snapshot.constants(data))
        for variable in self.variables.values():
            reader.bind(variable.rv, self.inputs[variable.sites])
        return reader

    def quantity(self, name: str) -> Quantity:
        if name not in self._quantities:
            variable = self.snapshot.variable(name)
            self.reader.take_guards()
            nodes = self.reader.nodes(variable)
            self._quantities[name] = Quantity(
                name, nodes, variable.dtype, self.reader.take_guards()
            )
        return self._quantities[name]

    def values(self, name: str, states: Array) -> Array:
        """A quantity at ``(sites, lanes)`` states, as ``(lanes, *its shape)`` in its own type."""
        quantity = self.quantity(name)
        if name in self.variables:
            flat = states[self.variables[name].sites.ravel()]
        else:
            program = Program(self.tape, np.append(quantity.nodes, quantity.guards))
            flat = program(states[program.slots])
            if not flat[quantity.nodes.size :].all():
                raise ValueError(f"`{name}` indexes beyond an array at some possible states.")
            flat = flat[: quantity.nodes.size]
        return flat.T.reshape(states.shape[1], *quantity.nodes.shape).astype(quantity.dtype)

    def state_of(self, point: Mapping[Variable, Array]) -> Array:
        return np.concatenate([np.ravel(point[rv]) for rv in self.snapshot.free]).astype(float)

    def point_of(self, state: Array) -> dict[Variable, Array]:
        return {
            variable.rv: np.asarray(state[variable.sites]).astype(variable.rv.dtype)
            for variable in self.variables.values()
        }

    def site_name(self, site: int) -> str:
        variable = self.variable_of[site]
        position = np.unravel_index(site - variable.sites.flat[0], variable.sites.shape)
        return self.labels.element(variable.name, variable.sites.shape, position)

    def names(self, sites: Any) -> str:
        """Name the variables that some sites belong to, for a message."""
        return listing(
            f"`{name}`" for name in dict.fromkeys(self.variable_of[s].name for s in sites)
        )
