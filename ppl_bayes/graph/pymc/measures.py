"""Whether a random variable takes whole numbers, has a density, or does neither.

Its dtype does not say: PyMC gives a truncated Geometric a float type, and a CustomDist may clip a
Normal. So the answer is read from how the variable is generated.
"""

from collections.abc import Container
from enum import Enum, auto

import numpy as np
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.timeseries import RandomWalkRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable


class Measure(Enum):
    COUNTING = auto()  # on the whole numbers
    DENSITY = auto()  # no single value has a probability of its own
    POINT_MASSES = auto()  # anything else


_BUILT_FROM_OTHERS = (
    CensoredRV, CustomSymbolicDistRV, DiracDeltaRV, PartialObservedRV, RandomWalkRV, _BaseMixtureRV,
)  # fmt: skip
_ROUNDING = {"Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "Sign", "IntDiv"}
# The result is one of the inputs' values. The slice says which inputs hold them.
_SELECTING = {
    "Clip": slice(None), "Maximum": slice(None), "Minimum": slice(None), "Join": slice(None),
    "MakeVector": slice(None), "Switch": slice(1, None), "IfElse": slice(1, None),
    "Second": slice(1, None), "IncSubtensor": slice(2), "AdvancedIncSubtensor": slice(2),
}  # fmt: skip
_KEEPING_WHOLE = {"Add", "Sub", "Mul", "Neg", "Abs", "Sqr", "Cast", "Mod", "Identity"}


def measure_of(rv: Variable, model_variables: Container[Variable]) -> Measure:
    """The measure of a free or observed variable, given its parents among ``model_variables``."""
    return _Walk(rv, model_variables).measure(rv, {})


def has_whole_type(variable: Variable) -> bool:
    return np.dtype(variable.dtype).kind in "biu"


class _Walk:
    """``known`` has the measures found so far in the graph, or inner graph, that is being walked."""

    def __init__(self, rv: Variable, model_variables: Container[Variable]) -> None:
        self._rv, self._model_variables = rv, model_variables

    def measure(self, variable: Variable, known: dict[Variable, Measure]) -> Measure:
        if variable not in known:
            known[variable] = self._measure(variable, known)
        return known[variable]

    def _measure(self, variable: Variable, known: dict[Variable, Measure]) -> Measure:
        if not hasattr(variable, "dtype") or has_whole_type(variable):
            return Measure.COUNTING
        if isinstance(variable, Constant):
            data = np.asarray(variable.data)
            is_whole = data.dtype.kind == "f" and (data == np.floor(data)).all()
            return Measure.COUNTING if is_whole else Measure.POINT_MASSES
        if variable.owner is None or self._is_parent(variable):
            return Measure.POINT_MASSES  # given the parents, it is one number
        node, op = variable.owner, variable.owner.op
        if isinstance(op, TruncatedRV):
            return self.measure(op.base_rv_op.make_node(*node.inputs[:-2]).default_output(), known)
        if isinstance(op, RandomVariable):
            return Measure.DENSITY
        if isinstance(op, SymbolicRandomVariable) and not isinstance(op, _BUILT_FROM_OTHERS):
            parts = [x for x in node.inputs if _is_random(x) and not self._is_parent(x)]
            return _common([Measure.DENSITY, *(self.measure(x, known) for x in parts)])
        if isinstance(op, OpFromGraph):
            inner = {x: self.measure(y, known) for x, y in zip(op.inner_inputs, node.inputs)}
            return self.measure(op.inner_outputs[variable.index], inner)
        if hasattr(op, "inner_outputs"):  # a scan is whatever each of its steps is
            return self.measure(op.inner_outputs[variable.index], {})
        return self._of_function(variable, known)

    def _is_parent(self, variable: Variable) -> bool:
        return variable is not self._rv and variable in self._model_variables

    def _of_function(self, variable: Variable, known: dict[Variable, Measure]) -> Measure:
        op, inputs = variable.owner.op, variable.owner.inputs
        name = type(getattr(op, "scalar_op", op)).__name__
        if name in _ROUNDING:
            return Measure.COUNTING
        if name in _SELECTING or isinstance(op, IfElse):
            values = [x for x in inputs[_SELECTING[name]] if not _is_never_chosen(x)]
            return _common([self.measure(x, known) for x in values])
        measures = [self.measure(x, known) for x in inputs]
        if not hasattr(op, "scalar_op") and "Subtensor" in name:
            return measures[0]
        if Measure.DENSITY in measures:
            # A product is zero wherever a random whole factor is.
            gated = name == "Mul" and any(
                measure != Measure.DENSITY and self._is_drawn(x)
                for x, measure in zip(inputs, measures)
            )
            return Measure.POINT_MASSES if gated else Measure.DENSITY
        keeps_whole = name in _KEEPING_WHOLE or not hasattr(op, "scalar_op")
        return _common(measures) if keeps_whole else Measure.POINT_MASSES

    def _is_drawn(self, variable: Variable) -> bool:
        """Whether it is random even given the parents."""
        parents = [x for x in ancestors([variable]) if self._is_parent(x)]
        return any(_is_random(x) and x not in parents for x in ancestors([variable], parents))


def _is_random(variable: Variable) -> bool:
    op = variable.owner.op if variable.owner else None
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def _is_never_chosen(variable: Variable) -> bool:
    """An infinite bound of a clip, or the empty array that a result is written into."""
    sources = [x for x in ancestors([variable]) if x.owner is None and hasattr(x, "dtype")]
    if variable.owner and type(variable.owner.op).__name__ == "AllocEmpty":
        return True
    return (
        len(sources) == 1 and isinstance(sources[0], Constant) and np.isinf(sources[0].data).all()
    )


def _common(measures: list[Measure]) -> Measure:
    return measures[0] if len(set(measures)) == 1 else Measure.POINT_MASSES
