"""The quantity to predict, as tape nodes under new data."""

from collections.abc import Callable, Mapping, Set
from copy import copy
from itertools import batched, chain
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.labels import Labels
from ppl_bayes.base.words import listing
from ppl_bayes.decisions import fresh_laws
from ppl_bayes.decisions.fresh_draws import Simulator
from ppl_bayes.decisions.latent_rows import log_joints
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, substitute
from ppl_bayes.graph.expressions.structure import scopes
from ppl_bayes.graph.pymc import distributions
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.measures import has_whole_type
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.verify import verify_expression
from ppl_bayes.posterior.laws.quantiles import by_bisection
from ppl_bayes.posterior.queries import events

MAX_CLASSES = 10_000
_HUGE = 1e100  # beyond which a value is taken to be outside every law


class Target:
    """A Deterministic or a free variable as it stands, or a fresh draw of a random variable.

    ``informed`` names the free variables of which more is known than their own distribution says.

    Attributes
    ----------
    values, chances : the classes, and P(class | state) as ``(instances, classes)`` nodes; or None
    is_latent : whether it belongs to new rows with observations. Its ``chances`` then include
        those observations' likelihood, and do not add up to one
    is_count : whether it takes whole numbers, but too many to be classes
    centre : for any other target, its mean given a state, if the graph shows one
    lacks_mean : where that formula gives a number though there is no mean, if it ever does
    noise : for a Normal target, its SD given a state
    twins : for each instance, the first one with the same law
    """

    def __init__(
        self, density: Density, name: str, data: Mapping[str, Any] | None, informed: Set[str]
    ) -> None:
        snapshot = density.snapshot
        known = [*snapshot.quantities, *(rv.name for rv in snapshot.observed)]
        if name not in known:
            raise ValueError(f"The model has no variable `{name}`. It has {listing(known, 12)}.")
        self.density, self.name, self._variable = density, name, snapshot.named[name]
        self._reader, self._data = density.new_reader(data), data or {}
        self.is_fresh = self._variable in snapshot.observed or self._is_childless(informed)
        self.is_latent = bool(data) and name in density.variables and not self.is_fresh
        self.values: Array | None = None
        self.centre: Array | None = None
        self.noise: Array | None = None
        self.lacks_mean: Array | None = None
        self._log_cdfs: Array | None = None
        self._simulator: Simulator | None = None
        if self.is_latent:
            self.is_fresh = True
            self._read_latent(density.variables[name])
        try:
            if not self.is_latent:
                self._read_fresh() if self.is_fresh else self._read_as_it_stands()
        except (ValueError, IndexError) as error:
            if not data:
                raise
            shapes = listing(f"`{key}` {np.shape(value)}" for key, value in data.items())
            raise ValueError(f"The new data, {shapes}, do not fit `{name}`: {error}") from None
        self._require_unchanged_priors(data or {})
        self.is_count = self.values is None and snapshot.is_discrete(self._variable)
        self.is_count &= not self.is_fresh or fresh_laws.is_univariate(self._variable)
        self.guards = self._reader.take_guards()
        changed = {dim for key in data or {} for dim in snapshot.dims.get(key, ())}
        self.labels = Labels(
            snapshot.dims, {k: v for k, v in snapshot.coords.items() if k not in changed}
        )

    def _require_unchanged_priors(self, data: Mapping[str, Any]) -> None:
        """A free variable that belongs to the old rows has no posterior for the new ones."""
        density, snapshot = self.density, self.density.snapshot
        resized = {dim for key in data for dim in snapshot.dims.get(key, ())}
        used = density.variable_of[Program(density.tape, self.used).slots]
        for variable in {each.name: each for each in used}.values():
            sources = {
                x.name
                for x in ancestors(variable.rv.owner.inputs, snapshot.free)
                if x in snapshot.data
            }
            by_row = [
                dim
                for dim in snapshot.dims.get(variable.name, ())[:1]
                if dim in resized and dim in snapshot.dims.get(self.name, ())
            ]
            if data and (
                sources.intersection(data) or by_row or self._has_one_per_row(variable, data)
            ):
                raise ValueError(
                    f"`{self.name}` depends on the free variable `{variable.name}`, which belongs to the old "
                    "data and has no posterior for the new. Predict that variable itself, add the new "
                    "rows to the model as unobserved variables, or use pm.sample_posterior_predictive."
                )

    def _has_one_per_row(self, variable: FreeVariable, data: Mapping[str, Any]) -> bool:
        """Whether each instance uses an element of its own, which the new data did not choose."""
        if variable.sites.shape != self.shape or self.size == 1:
            return False
        if distributions.index_names(self._variable, self.density.snapshot.free).intersection(data):
            return False
        if not (parts := self._params if self.is_fresh else [self.used]):
            return False
        nodes = np.hstack([each.reshape(self.size, -1) for each in parts])
        used, own = scopes(Program(self.density.tape, nodes)), set(variable.sites.flat)
        return all(
            own.intersection(chain(*row)) == {site}
            for row, site in zip(batched(used, nodes.shape[1]), variable.sites.flat)
        )

    def _is_childless(self, informed: Set[str]) -> bool:
        snapshot, rv = self.density.snapshot, self._variable
        if rv not in snapshot.free or self.name in informed:
            return False
        if not (fresh_laws.is_plain(rv) or self._data):
            return False
        others = [
            x for owner in [*snapshot.values, *snapshot.potentials] for x in owner.owner.inputs
        ]
        parents = set(ancestors(rv.owner.inputs))
        is_root = not parents.intersection(snapshot.free) and not parents.intersection(
            snapshot.data
        )
        return not is_root and rv not in snapshot.potentials and rv not in set(ancestors(others))

    def _verified(self, variable: Variable) -> Array:
        nodes = self._reader.nodes(variable)
        verify_expression(self.density, self._reader, variable, nodes, f"`{self.name}`")
        return nodes

    def _read_as_it_stands(self) -> None:
        tape, nodes = self.density.tape, self._verified(self._variable)
        self.shape, nodes = nodes.shape, nodes.ravel()
        self.used = self.centre = nodes
        is_discrete = self.density.snapshot.is_discrete(self._variable)
        if is_discrete and self._set_values(tape.low[nodes], tape.high[nodes]):
            self.chances = self.chances_of(np.asarray(self.values))

    def _read_latent(self, variable: FreeVariable) -> None:
        density, tape = self.density, self.density.tape
        low, high = density.low[variable.sites], density.high[variable.sites]
        if not (variable.discrete and self._set_values(low, high)):
            raise ValueError(
                f"`{self.name}` is a free variable that other terms depend on, and has no short list "
                "of values, so new data cannot change it without a new posterior. Predict an "
                "observed variable or a Deterministic."
            )
        self._logs = log_joints(density, variable, np.asarray(self.values), self._data)
        self.shape, self.used, self._params = (len(self._logs),), self._logs.ravel(), [self._logs]
        self.chances = tape.apply(Op.EXP, self._logs)

    def rescale(self, states: Array) -> None:
        """Make each row's chances about one at these states, since a likelihood may underflow."""
        tape, logs = self.density.tape, self.evaluate(self._logs, states)
        top = np.fmax.reduce(logs.reshape(self.size, -1), axis=1)
        if not np.isfinite(top).all():
            row = np.flatnonzero(~np.isfinite(top))[0]
            raise ValueError(f"The new row {row} is impossible under every value of `{self.name}`.")
        self.chances = tape.apply(Op.EXP, tape.apply(Op.SUB, self._logs, tape.const(top[:, None])))

    def chances_of(self, values: Array) -> Array:
        """P(target = value | state), as ``(instances, values)`` nodes."""
        tape = self.density.tape
        if not self.is_fresh:
            return events.indicators(tape, self.used, values)
        sized = fresh_laws.resized(self._reader, self._variable, self.shape)
        column = pt.as_tensor(values.reshape(-1, *[1] * len(self.shape)))
        logs = self._reader.nodes(distributions.log_density(self.density.snapshot, sized, column))
        logs = np.where(tape.op[logs] == Op.CHECK, tape.a[logs], logs)
        logs = np.broadcast_to(logs, (len(values), *self.shape)).reshape(len(values), -1)
        return tape.apply(Op.EXP, logs.T)

    @property
    def has_cdf(self) -> bool:
        return self._log_cdfs is not None or self.noise is not None

    def _tails(self, values: Array, is_upper: Array) -> Array:
        tape = self.density.tape
        if (
            self.noise is not None and self.centre is not None
        ):  # PyMC's has branches, which look like jumps
            scores = tape.apply(Op.DIV, tape.apply(Op.SUB, self.centre, values), self.noise)
            signed = tape.apply(Op.MUL, scores, tape.const(np.where(is_upper, -1, 1) / 2**0.5))
            return tape.apply(Op.MUL, tape.apply(Op.ERFC, signed), tape.const(0.5))
        logs = substitute(tape, np.asarray(self._log_cdfs), self._value_slots, values.T).T
        return np.where(
            is_upper, tape.apply(Op.NEG, tape.apply(Op.EXPM1, logs)), tape.apply(Op.EXP, logs)
        )

    def tails(self, x: Array, is_upper: Array) -> Array:
        """P(target <= x | state), or else P(target > x | state), as ``(points, instances)`` nodes."""
        return self._tails(self.density.tape.const(np.nan_to_num(x)), is_upper)

    def cdf_in(self, states: Array, instances: slice = slice(None)) -> Callable[[Array], Array]:
        """The CDF in each state, of values that broadcast to ``(..., instances, states)``."""
        branch, slots = self.branch(), self._value_slots
        values = branch.density.tape.inputs(slots, -np.inf, np.inf)[None]
        nodes = branch._tails(values, np.array(False))[0, instances]
        sites = np.setdiff1d(Program(branch.density.tape, nodes).slots, slots)
        program = Program(branch.density.tape, nodes, np.append(sites, slots[instances]))

        def cdf(x: Array) -> Array:
            x = np.broadcast_to(
                np.floor(x) if self.is_count else x, (*x.shape[:-1], states.shape[1])
            )
            rows = np.moveaxis(np.clip(x, -_HUGE, _HUGE), -2, 0).reshape(len(nodes), -1)
            found = program(
                np.vstack([np.tile(states[sites], rows.shape[1] // states.shape[1]), rows])
            )
            found = np.moveaxis(found.reshape(len(nodes), *x.shape[:-2], -1), 0, -2)
            # Far out, a formula may overflow.
            return np.where(np.isnan(found) | (np.abs(x) > _HUGE), x > 0, found)

        return cdf

    def branch(self) -> "Target":
        """The same, on a branch of the tape."""
        other = copy(self)
        other.density = self.density.branch()
        other._reader = other.density.new_reader(self._data)
        return other

    def _set_values(self, low: Array | float, high: Array | float) -> bool:
        low, high = np.min(low), np.max(high)
        if high - low < MAX_CLASSES:
            self.values = np.arange(int(low), int(high) + 1)
        return self.values is not None

    def _read_fresh(self) -> None:
        rv, tape, family = self._variable, self.density.tape, distributions.family(self._variable)
        sized = self._read_plain() if fresh_laws.is_plain(rv) else self._read_composite()
        if family in ("Bernoulli", "Categorical"):
            chances = self._params[0]
            if chances.ndim == 1:
                chances = np.column_stack([tape.apply(Op.SUB, tape.one, chances), chances])
            self.chances, self.values = chances, np.arange(chances.shape[1])
        elif (
            has_whole_type(rv)
            and fresh_laws.is_univariate(rv)
            and self._set_values(*distributions.support(self._reader, rv))
        ):
            self.chances = self.chances_of(np.asarray(self.values))
        elif family == "Normal":
            self.centre, self.noise = self._params
        elif (mean := fresh_laws.mean_of(sized, self.density.snapshot.free)) is not None:
            self.centre = np.broadcast_to(self._verified(mean), self.shape).ravel()
            if (is_heavy := fresh_laws.lacks_mean(sized)) is not None:
                nodes = np.broadcast_to(self._verified(is_heavy), self.shape).ravel()
                self.lacks_mean = None if tape.is_const(nodes, 0).all() else nodes
        if self.values is None and fresh_laws.is_univariate(rv):
            self._value_slots = self._spare_slot + np.arange(self.size)
            if self.noise is None:
                slots = self._value_slots.reshape(self.shape)
                self._log_cdfs = fresh_laws.log_cdfs(self._reader, sized, slots)

    def _read_plain(self) -> Variable:
        """Sets the shape and the parameters. Returns the variable in that shape."""
        rv = self._variable
        graphs, cores = rv.owner.op.dist_params(rv.owner), rv.owner.op.ndims_params
        params = [self._verified(each) for each in graphs]
        batch = np.broadcast_shapes(*(p.shape[: p.ndim - core] for p, core in zip(params, cores)))
        self.shape = fresh_laws.plain_shape(self._reader, rv, batch)
        tails = [p.shape[p.ndim - core :] for p, core in zip(params, cores)]
        self._params = [
            np.broadcast_to(p, self.shape + tail).reshape(-1, *tail)
            for p, tail in zip(params, tails)
        ]
        self.used = np.concatenate([p.ravel() for p in self._params])
        return fresh_laws.resized(self._reader, rv, self.shape)

    def _read_composite(self) -> Variable:
        """The same for a multivariate variable, or one that PyMC builds from others."""
        rv, density, reader = self._variable, self.density, self._reader
        self.shape, self._params = fresh_laws.composite_shape(density, rv, self._data), []
        rv = fresh_laws.resized(reader, rv, self.shape)
        if fresh_laws.is_univariate(rv):
            nodes = fresh_laws.identities(reader, rv, self.shape, self._spare_slot)
            self._params = [np.broadcast_to(nodes, self.shape).ravel()]
        self._simulator = Simulator(density, self._variable, self.shape, reader.constants)
        self.used = density.inputs[self._simulator.sites]
        return rv

    @property
    def _spare_slot(self) -> int:
        return int(self.density.tape.value[self.density.tape.op == Op.INPUT].max(initial=0)) + 1

    @property
    def twins(self) -> Array:
        if not (parts := self._params if self.is_fresh else [self.used]):
            return np.arange(self.size)
        rows = np.hstack([each.reshape(self.size, -1) for each in parts])
        _, first, which = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        return first[which.ravel()]

    @property
    def most_states(self) -> int | None:
        """How many distinct states are quick to draw in, if each costs a pass over all instances."""
        return self._simulator.most_states if self._simulator else None

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def evaluate(self, nodes: Array, states: Array) -> Array:
        """Nodes at ``(sites, lanes)`` states, with lanes last."""
        program = Program(self.density.tape, nodes)
        return program(states[program.slots]).reshape(*nodes.shape, states.shape[1])

    def draw(self, instances: slice, states: Array, rng: np.random.Generator) -> Array:
        """One value of each of these instances in each state: ``(instances, lanes)``."""
        if not self.is_fresh:
            return self.evaluate(self.used[instances], states)
        if self._simulator and self._simulator.has_loop and self.has_cdf:
            # PyMC would keep every try of a rejection sampler, which takes gigabytes.
            levels = rng.random((len(range(self.size)[instances]), states.shape[1]))
            ends = np.full(levels.shape, np.inf)
            return by_bisection(self.cdf_in(states, instances), levels, -ends, ends)
        if self._simulator:
            return self._simulator(states, rng)[instances]
        params = [np.moveaxis(self.evaluate(p[instances], states), -1, 1) for p in self._params]
        node = self._variable.owner
        kinds = [int if has_whole_type(x) else float for x in node.op.dist_params(node)]
        params = [each.astype(kind) for each, kind in zip(params, kinds)]
        return np.asarray(node.op.rng_fn(rng, *params, params[0].shape[:2]))
