"""The quantity to predict, as tape nodes under new data."""

from collections.abc import Mapping
from itertools import batched, chain
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import scopes
from ppl_bayes.graph.pymc import distributions
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.measures import has_whole_type
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.verify import verify_expression
from ppl_bayes.posterior import Labels
from ppl_bayes.runtime import listing

_MAX_CLASSES = 10_000


class Target:
    """A Deterministic or a free variable as it stands, or a fresh draw of a random variable.

    Attributes
    ----------
    values, chances : the classes, and P(class | state) as ``(instances, classes)`` nodes; or None
    centre : for a real-valued target, its mean given a state, if the graph shows one
    noise : for a Normal target, its SD given a state
    """

    def __init__(self, density: Density, name: str, data: Mapping[str, Any] | None) -> None:
        snapshot = density.snapshot
        known = [*snapshot.quantities, *(rv.name for rv in snapshot.observed)]
        if name not in known:
            raise ValueError(f"The model has no variable `{name}`. It has {listing(known, 12)}.")
        self.density, self.name, self._variable = density, name, snapshot.named[name]
        self._reader = density.new_reader(data)
        self.is_fresh = self._variable in snapshot.observed or self._is_childless()
        self.values: Array | None = None
        self.centre: Array | None = None
        self.noise: Array | None = None
        if data and name in density.variables and not self.is_fresh:
            raise ValueError(
                f"`{name}` is a free variable that other terms depend on, so new data cannot change "
                "it without a new posterior. Predict an observed variable or a Deterministic."
            )
        try:
            self._read_fresh() if self.is_fresh else self._read_as_it_stands()
        except (ValueError, IndexError) as error:
            if not data:
                raise
            shapes = listing(f"`{key}` {np.shape(value)}" for key, value in data.items())
            raise ValueError(f"The new data, {shapes}, do not fit `{name}`: {error}") from None
        self._require_unchanged_priors(data or {})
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
                    "data and has no posterior for the new. Add the new rows to the model as unobserved "
                    "variables, or use pm.sample_posterior_predictive."
                )

    def _has_one_per_row(self, variable: FreeVariable, data: Mapping[str, Any]) -> bool:
        """Whether each instance uses an element of its own, which the new data did not choose."""
        if variable.sites.shape != self.shape or self.size == 1:
            return False
        if distributions.index_names(self._variable, self.density.snapshot.free).intersection(data):
            return False
        parts = self._params if self.is_fresh else [self.used]
        nodes = np.hstack([each.reshape(self.size, -1) for each in parts])
        used, own = scopes(Program(self.density.tape, nodes)), set(variable.sites.flat)
        return all(
            own.intersection(chain(*row)) == {site}
            for row, site in zip(batched(used, nodes.shape[1]), variable.sites.flat)
        )

    def _is_childless(self) -> bool:
        snapshot, rv = self.density.snapshot, self._variable
        if rv not in snapshot.free or not isinstance(rv.owner.op, RandomVariable):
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
            self.chances = tape.apply(Op.EQ, nodes[:, None], tape.const(np.asarray(self.values)))

    def _set_values(self, low: Array | float, high: Array | float) -> bool:
        low, high = np.min(low), np.max(high)
        if high - low < _MAX_CLASSES:
            self.values = np.arange(int(low), int(high) + 1)
        return self.values is not None

    def _read_fresh(self) -> None:
        rv, tape, reader = self._variable, self.density.tape, self._reader
        if not isinstance(rv.owner.op, RandomVariable) or rv.owner.op.ndim_supp:
            raise ValueError(
                f"`{self.name}` is multivariate, or has a distribution that PyMC builds from others, as "
                "it does mixtures, censoring and the Weibull. predict cannot use those. Predict a "
                "Deterministic, or use pm.sample_posterior_predictive."
            )
        params = [self._verified(each) for each in rv.owner.op.dist_params(rv.owner)]
        family = distributions.family(rv)
        cores = rv.owner.op.ndims_params
        self.shape = self._fresh_shape([p.shape[: p.ndim - core] for p, core in zip(params, cores)])
        self._params = [
            np.broadcast_to(p, self.shape + p.shape[p.ndim - core :]).reshape(
                -1, *p.shape[p.ndim - core :]
            )
            for p, core in zip(params, cores)
        ]
        self.used = np.concatenate([p.ravel() for p in self._params])
        first = self._params[0]
        if family in ("Bernoulli", "Categorical"):
            both = (
                np.column_stack([tape.apply(Op.SUB, tape.one, first), first])
                if first.ndim == 1
                else first
            )
            self.chances, self.values = both, np.arange(both.shape[1])
        elif has_whole_type(rv) and self._set_values(*distributions.support(reader, rv)):
            values = np.reshape(np.asarray(self.values), (-1,) + (1,) * len(self.shape))
            logs = reader.nodes(pm.logp(rv, pt.as_tensor(values), warn_rvs=False))
            logs = np.where(tape.op[logs] == Op.CHECK, tape.a[logs], logs)
            logs = np.broadcast_to(logs, (len(values), *self.shape)).reshape(len(values), -1)
            self.chances = tape.apply(Op.EXP, logs.T)
        elif family in ("Normal", "Poisson", "Exponential"):
            self.centre, self.noise = first, self._params[1] if family == "Normal" else None
        elif family in ("Binomial", "Gamma"):
            self.centre = tape.apply(Op.MUL, *self._params)

    def _fresh_shape(self, batches: list[tuple[int, ...]]) -> tuple[int, ...]:
        """The parameters' shape wins over a declared one, which new data may have outdated."""
        rv, batch = self._variable, np.broadcast_shapes(*batches)
        size = rv.owner.op.size_param(rv.owner)
        if not hasattr(size, "ndim"):
            return batch
        known = self._reader.constants | self.density.snapshot.typical_point
        declared = tuple(evaluate([size], known)[0].tolist())
        params = zip(rv.owner.op.dist_params(rv.owner), rv.owner.op.ndims_params)
        fixed = [p.type.broadcastable[: p.ndim - core] for p, core in params]
        spread = [not all(flags) for flags in zip(*fixed)] or [False] * len(declared)
        return tuple(batch[axis] if free else declared[axis] for axis, free in enumerate(spread))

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
        params = [np.moveaxis(self.evaluate(p[instances], states), -1, 1) for p in self._params]
        node = self._variable.owner
        kinds = [int if has_whole_type(x) else float for x in node.op.dist_params(node)]
        params = [each.astype(kind) for each, kind in zip(params, kinds)]
        return np.asarray(node.op.rng_fn(rng, *params, params[0].shape[:2]))
