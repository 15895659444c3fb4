"""A model's variables, data and labels as they were when it was read."""

from collections.abc import Mapping, Sequence, Set
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pymc.logprob.abstract import MeasurableOp, _logprob
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.streams import stream
from ppl_bayes.base.words import listing, plural
from ppl_bayes.graph.pymc.bambi_models import from_bambi, is_bambi, layout_of
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.lowering import lowered
from ppl_bayes.graph.pymc.measures import Measure, has_whole_type, measure_of

_SIMPLE = {
    "DimShuffle", "ViewOp", "SpecifyShape", "MakeVector", "Join", "Shape", "Subtensor",
    "AdvancedSubtensor", "ScalarFromTensor", "TensorFromScalar", "Dot",
}  # fmt: skip
_MANY_VARIABLES = 30  # from which those of one kind share the graph of their density


def resolve_model(model: pm.Model | None) -> pm.Model:
    """The given model, or else the one in context."""
    if is_bambi(model):
        return from_bambi(model)
    if model is not None and not isinstance(model, pm.Model):
        raise TypeError(f"`model` must be a pm.Model or a bambi.Model, not {type(model).__name__}.")
    return pm.modelcontext(model)


class Snapshot:
    """Graphs are never changed in place, so keeping them and a copy of the data is enough."""

    def __init__(self, model: pm.Model | None) -> None:
        self.bambi = layout_of(model := resolve_model(model))
        model = lowered(model)
        self.free = list(model.free_RVs)
        self.observed = list(model.observed_RVs)
        self.potentials = list(model.potentials)
        self.deterministics = list(model.deterministics)
        self.named = dict(model.named_vars)
        self.dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
        self.coords = {dim: values for dim, values in model.coords.items() if values is not None}
        self.transforms = {rv: model.rvs_to_transforms[rv] for rv in self.free}
        self.check_bounds = model.check_bounds
        self._undrawable: set[Variable] = set()
        self.values = {rv: rv.type(name=rv.name) for rv in self.free}
        self.values |= {rv: model.rvs_to_values[rv] for rv in self.observed}
        densities = [*self._log_densities(), *self.potentials]
        densities = densities if self.check_bounds else _without_checks(densities)
        self.log_densities = dict(zip([*self.values, *self.potentials], densities))
        sources = [x for x in ancestors([*self.named.values(), *densities]) if x.owner is None]
        self.data = {
            variable: variable.get_value()
            for variable in sources
            if isinstance(variable, SharedVariable)
            and not isinstance(variable.type, RandomGeneratorType)
        }
        arrays = [self.data.get(x, getattr(x, "data", None)) for x in sources]
        self.longest = max([0, *(n for array in arrays for n in getattr(array, "shape", ()))])

    def _log_densities(self) -> list[Variable]:
        """PyMC's density of each random variable, on the natural scale."""
        rvs = list(self.values)
        is_plain = self.check_bounds and all(type(rv.owner.op) in _PLAIN for rv in rvs)
        if len(rvs) < _MANY_VARIABLES or not is_plain:
            # PyMC's rewrites are much of the time of a small model.
            if all(isinstance(x.owner.op, RandomVariable) for x in rvs) and all(
                _needs_no_rewrite(node.op) for node in toposort(rvs)
            ):
                return [_logprob(x.owner.op, (self.values[x],), *x.owner.inputs) for x in rvs]
            return transformed_conditional_logp(
                rvs, rvs_to_values=self.values, rvs_to_transforms={}
            )
        templates: dict[Any, OpFromGraph] = {}
        densities = []
        for rv in rvs:
            op, node = rv.owner.op, rv.owner
            args = [self.values[rv], *op.dist_params(node)]
            key = (op, *(arg.type for arg in args))
            if key not in templates:
                value, *params = inputs = [arg.type() for arg in args]
                templates[key] = OpFromGraph(inputs, [_logprob(op, (value,), None, None, *params)])
            densities.append(templates[key](*args))
        return densities

    def of_only(self, variables: Set[Variable]) -> Self:
        """The prior of some free variables, which must include their own ancestors."""
        other = copy(self)
        for cached in ("quantities", "discrete_names", "typical_point"):
            vars(other).pop(cached, None)
        other.free = [rv for rv in self.free if rv in variables]
        other.observed, other.potentials, other.deterministics = [], [], []
        other.values = {rv: self.values[rv] for rv in other.free}
        other.log_densities = {rv: self.log_densities[rv] for rv in other.free}
        return other

    def measure(self, rv: Variable) -> Measure:
        """Whether a free or observed variable takes whole numbers or has a density."""
        return measure_of(rv, self.values)

    def is_discrete(self, variable: Variable) -> bool:
        if variable in self.values:
            return self.measure(variable) == Measure.COUNTING
        return has_whole_type(variable)

    def variable(self, name: str) -> Variable:
        """A free variable or Deterministic by name."""
        if name not in self.quantities:
            raise ValueError(
                f"`{name}` is no free variable or Deterministic of the model, "
                f"which has {listing(self.quantities, 12)}."
            )
        return self.quantities[name]

    @cached_property
    def quantities(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.free + self.deterministics}

    @cached_property
    def discrete_names(self) -> list[str]:
        return [name for name, variable in self.quantities.items() if self.is_discrete(variable)]

    def constants(self, new_data: Mapping[str, Any] | None = None) -> dict[Variable, Any]:
        """The values of all data and observed variables, with ``new_data`` in place of the old."""
        known = dict(self.data)
        containers = {variable.name: variable for variable in known if variable.name in self.named}
        for name, value in (new_data or {}).items():
            if name not in containers:
                has = listing(containers) or "none: wrap the inputs in pm.Data"
                raise ValueError(f"`{name}` is no pm.Data of the model, which has {has}.")
            known[containers[name]] = _as_data(containers[name], value)
        values = evaluate([self.values[rv] for rv in self.observed], dict(known))
        return known | dict(zip(self.observed, values))

    def bind(self, point: Mapping[Variable, Any]) -> dict[Variable, Any]:
        """Graphs refer to a free variable as itself or as its value; give both."""
        return {**point, **{self.values[rv]: value for rv, value in point.items()}}

    @cached_property
    def typical_point(self) -> dict[Variable, Array]:
        """PyMC's support point of each free variable, or a draw where it has none."""
        known = self.constants()
        for rv in self.free:
            try:
                value = evaluate([support_point(rv)], known)[0]
            except NotImplementedError:
                value = evaluate([rv], known, stream("support point"))[0]
            known[rv] = np.asarray(value, rv.dtype)
        return {rv: known[rv] for rv in self.free}

    def shape(self, rv: Variable) -> tuple[int, ...]:
        return rv.type.shape if None not in rv.type.shape else self.typical_point[rv].shape

    def prior_draw(
        self, rng: np.random.Generator, only: Sequence[Variable] | None = None
    ) -> dict[Variable, Array]:
        """A draw from the prior, with a value near the support point for what cannot be drawn."""
        known, needed = self.constants(), set(ancestors(only) if only else self.free)
        free = [rv for rv in self.free if rv in needed]
        for rv in free:
            try:
                if rv not in self._undrawable:
                    evaluate([rv], known, rng)
            except RuntimeError:  # a flat prior, or a far truncation, which is slow to fail
                self._undrawable.add(rv)
            except (ValueError, IndexError, ArithmeticError):
                pass  # its parents' draws make the parameters invalid, or no double holds the draw
            if rv not in known:
                value = self.typical_point[rv]
                spread = 0 if self.is_discrete(rv) else rng.exponential(size=value.shape)
                known[rv] = np.asarray(value + spread, rv.dtype)
        return {rv: known[rv] for rv in free}


# Distributions whose density is a function of the value and the parameters alone.
_PLAIN = {
    distribution.rv_type
    for distribution in (
        pm.Bernoulli, pm.Categorical, pm.Binomial, pm.Poisson, pm.Normal, pm.Beta, pm.Dirichlet,
    )
    if issubclass(distribution.rv_type, RandomVariable)
}  # fmt: skip


def _needs_no_rewrite(op: Any) -> bool:
    """PyMC rewrites much else into what the tape can read, such as a Normal given its precision."""
    if isinstance(op, RandomVariable):
        return op.ndim_supp == 0 or type(op) in _PLAIN
    return (
        isinstance(op, Elemwise | CAReduce) or type(getattr(op, "core_op", op)).__name__ in _SIMPLE
    )


def _without_checks(graphs: list[Variable]) -> list[Variable]:
    """The densities as PyMC compiles them under ``check_bounds=False``."""
    copies: dict[Variable, Variable] = {}
    for node in toposort(graphs, blockers=[x for x in ancestors(graphs) if _is_random(x)]):
        inputs = [copies.get(x, x) for x in node.inputs]
        if isinstance(node.op, CheckParameterValue):
            copies[node.outputs[0]] = inputs[0]
        elif inputs != node.inputs:
            copies.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs))
    return [copies.get(graph, graph) for graph in graphs]


def _is_random(variable: Variable) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, MeasurableOp)


def _as_data(container: SharedVariable, value: Any) -> Array:
    """A user's new value for a ``pm.Data``, checked and in the container's type."""
    try:
        given = np.asarray(value, float)
    except (TypeError, ValueError):
        raise ValueError(f"The new `{container.name}` must be an array of numbers.") from None
    if given.ndim != container.ndim:
        raise ValueError(
            f"`{container.name}` has {plural(container.ndim, 'dimension')}, "
            f"but the new value has shape {given.shape}."
        )
    if np.isnan(given).any():
        raise ValueError(f"The new `{container.name}` has missing values.")
    if has_whole_type(container) and (given != np.round(given)).any():
        raise ValueError(f"`{container.name}` holds whole numbers, but the new value does not.")
    if has_whole_type(container):
        with np.errstate(invalid="ignore"):
            if (changed := given.astype(container.dtype) != given).any():
                raise ValueError(
                    f"`{container.name}` holds {container.dtype}, which has no room for the new value "
                    f"{given[changed][0]:,.0f}. Build the model with `{container.name}` as floats."
                )
    return given.astype(container.dtype)
