"""A model's joint density as a sum of small terms over scalar sites.

    log p(state, data) = sum over terms t of t(state[scope of t])

Each random variable or Potential *owns* the terms that its own log density splits into.
"""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.labels import Labels
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, distinct, entries_of, scopes, summands
from ppl_bayes.graph.expressions.supports import narrow
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc import distributions
from ppl_bayes.graph.pymc.measures import Measure
from ppl_bayes.graph.pymc.reader import Reader, undefined_unless
from ppl_bayes.graph.pymc.row_tracer import RowTracer
from ppl_bayes.graph.pymc.sites import FreeVariable, Sites
from ppl_bayes.graph.pymc.snapshot import Snapshot

MAX_SITES = 1_000_000


class Density(Sites):
    """Reads a model. Use ``read_model``, which also verifies the reading.

    Attributes
    ----------
    inputs, low, high : for each site, its node and the ends of its support
    terms, owners, is_prior, is_check, scopes : one entry for each term. Its owner is a place in
        ``owner_list``; a check only says whether parameters or indices are valid.
    entries, scope_numbers : the distinct scopes, as ``entries_of`` lists them; and each term's number
    elementwise : for each owner, its log density's nodes in the shape that PyMC gives them
    by_rows : for each owner whose many rows share one template, the tracer that holds it. Its
        nodes in ``elementwise`` are then sums over the rows.
    too_long : the owners that are black boxes only because of their many rows
    probes : ``(sites, lanes)`` states at which readings are verified
    """

    probes: Floats

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        if not snapshot.log_densities:
            raise ValueError("The model has no random variable, so there is nothing to infer.")
        self.tape = Tape()
        self.constants = snapshot.constants()
        self.reader = Reader(snapshot, self.tape, self.constants)
        self.verified: set[str] = set()  # Deterministics that need not be verified again
        variables, guards, n_sites = [], {}, 0
        for rv in snapshot.free:
            variables.append(self._bind(rv, n_sites))
            n_sites += variables[-1].sites.size
            guards[rv] = self.reader.take_guards()
        super().__init__(variables, Labels(snapshot.dims, snapshot.coords))
        self.inputs = np.concatenate(
            [np.zeros(0, np.int32), *(self.reader.leaves[rv].ravel() for rv in snapshot.free)]
        )
        self._read_terms(guards)
        self.too_long = {
            x for x, graph in snapshot.log_densities.items() if graph in self.reader.too_long
        }
        self.scopes: list[Scope] = scopes(self.program)
        once, self.scope_numbers = distinct(self.scopes)
        self.entries = entries_of(once)
        self.low, self.high = self.narrowed(self.tape.low[self.inputs], self.tape.high[self.inputs])

    def _bind(self, rv: Variable, first_site: int) -> FreeVariable:
        """Give each element of a free variable a site, and an input on the tape."""
        reader, measure = self.reader, self.snapshot.measure(rv)
        if measure == Measure.POINT_MASSES:
            raise IntractableModelError(
                f"`{rv.name}` mixes point masses with a density, or has them at values that are "
                "not whole numbers. Write the choice among them as a discrete variable of its own."
            )
        if distributions.has_random_shape(reader, rv):
            raise IntractableModelError(
                f"The shape of `{rv.name}` depends on a free variable. Give it the largest "
                "shape, and mask the unused elements."
            )
        shape, discrete = self.snapshot.shape(rv), measure == Measure.COUNTING
        size = int(np.prod(shape))
        if first_site + size > MAX_SITES:
            raise IntractableModelError(
                f"`{rv.name}` has {size:,} elements, and a model may have {MAX_SITES:,} free "
                "elements in all. Use a smaller model, or pm.sample."
            )
        ends = distributions.support(reader, rv) if discrete else (-np.inf, np.inf)
        low, high = (np.broadcast_to(end, shape).ravel() for end in ends)
        sites = np.arange(first_site, first_site + size)
        reader.bind(rv, self.tape.inputs(sites, low, np.maximum(low, high)).reshape(shape))
        return FreeVariable(rv.name, rv, sites.reshape(shape), discrete, distributions.family(rv))

    def _read_terms(self, guards_of_supports: Mapping[Variable, NodeIds]) -> None:
        self.elementwise: dict[Variable, NodeIds] = {}
        self.by_rows: dict[Variable, RowTracer] = {}
        terms, is_check = [], []
        for owner in self.snapshot.log_densities:
            self.elementwise[owner] = nodes = self._log_density(owner)
            whole = owner in self.snapshot.values and distributions.is_elementwise(owner)
            parts, checks = summands(self.tape, nodes, split_sums=not whole)
            guards = np.append(self.reader.take_guards(), guards_of_supports.get(owner, parts[:0]))
            terms.append(np.concatenate([parts, checks, undefined_unless(self.tape, guards)]))
            is_check.append(np.arange(len(terms[-1])) >= len(parts))
        self.terms, self.is_check = np.concatenate(terms), np.concatenate(is_check)
        self.owner_list = list(self.elementwise)
        self.owners = np.repeat(np.arange(len(terms)), [len(each) for each in terms])
        self.is_prior = self.owners < len(self.variables)

    def _log_density(self, owner: Variable) -> NodeIds:
        graph = self.snapshot.log_densities[owner]
        if owner in self.snapshot.values:
            short = distributions.table_look_up(self.reader, owner)
            graph = graph if short is None else short
            if (nodes := distributions.dense_gaussian(self.reader, owner)) is not None:
                return nodes
        if found := self.reader.by_rows(graph):
            nodes, self.by_rows[owner] = found
            return nodes
        return self.reader.nodes(graph, summed=True)

    def branch(self) -> Self:
        """The same density, on a branch of the tape to which a question can add nodes."""
        other = copy(self)
        other.tape = self.tape.branch()
        vars(other).pop("reader", None)
        return other

    @cached_property
    def reader(self) -> Reader:
        """Of the model's own data. A branch makes its own only if it is asked to read."""
        return self.new_reader()

    def new_reader(self, data: Mapping[str, Any] | None = None) -> Reader:
        """A reader over the same sites, with other data."""
        constants = self.snapshot.constants(data) if data else self.constants
        reader = Reader(self.snapshot, self.tape, constants)
        for variable in self.variables.values():
            reader.bind(variable.rv, self.inputs[variable.sites])
        return reader

    @cached_property
    def program(self) -> Program:
        """All the terms, from all the sites."""
        return Program(self.tape, self.terms, np.arange(self.n_sites))

    def terms_using(self, sites: ArrayLike) -> Indices:
        """The positions of the terms that use any of these sites."""
        numbers, used = self.entries
        return np.flatnonzero(np.isin(self.scope_numbers, numbers[np.isin(used, sites)]))

    @property
    def is_count(self) -> Mask:
        """For each site, whether it is discrete with no upper end, unless some term sets one."""
        return self.discrete & np.isinf(self.tape.high[self.inputs])

    def count_rows(self, terms: Indices) -> int:
        """How many these terms are, with a sum over a plate counted as all its rows."""
        sums = terms[self.tape.op[self.terms[terms]] == Op.OPAQUE]
        owners = [self.owner_list[owner] for owner in np.unique(self.owners[sums])]
        return len(terms) + sum(
            self.by_rows[x].plate.n_rows - 1 for x in owners if x in self.by_rows
        )

    def narrowed(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Close each open end of a discrete site beyond which some term is provably impossible."""
        low, high = low.copy(), high.copy()
        unbounded = np.flatnonzero(self.discrete & np.isinf(high - low))
        programs = [Program(self.tape, self.terms[self.terms_using(site)]) for site in unbounded]
        for _ in range(2):  # one site's floor can be what gives another its ceiling
            for site, program in zip(unbounded, programs):
                narrow(program, int(site), low, high)
        return low, high
