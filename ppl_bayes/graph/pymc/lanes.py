"""The interpreter on many states at once. Elementwise nodes take them together, the rest in turn."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Exp, Sigmoid, Tanh
from pytensor.scalar.math import Erf, Erfc

from ppl_bayes.base.arrays import Array, Mask
from ppl_bayes.graph.pymc.interpreter import (
    elementwise,
    is_plain_elementwise,
    leaf_value,
    pending_nodes,
    perform,
)

UNDEFINED = (IndexError, ValueError, ArithmeticError, AssertionError, np.linalg.LinAlgError)
# Beyond these arguments, one minus the function, or a sum with it, keeps under eight digits.
_SATURATES_AT = {Exp: 15.0, Sigmoid: 15.0, Tanh: 8.0, Erf: 4.0, Erfc: 4.0}
_KEYED_SIZE = 64  # elements up to which looking a value up is cheaper than computing it again


@dataclass(frozen=True)
class Lanes:
    """A value for each lane, along the first axis. Values of unequal shapes are objects."""

    values: Array


class LaneInterpreter:
    """Evaluates one graph.

    Attributes
    ----------
    failed : the lanes in which PyTensor raised, as at an index beyond its array
    saturated : the lanes in which the graph, not having been stabilised, may have lost its digits
    """

    def __init__(self, n_lanes: int) -> None:
        self.failed: Mask = np.zeros(n_lanes, bool)
        self.saturated: Mask = np.zeros(n_lanes, bool)

    def evaluate(self, output: Variable, known: Mapping[Variable, Any]) -> Array | None:
        """``(lanes, *shape)``, or None if every lane failed."""
        try:
            with np.errstate(all="ignore"):
                (value,) = self._run([output], ChainMap({}, known))  # type: ignore[arg-type]
        except UNDEFINED:
            self.failed[:] = True
            return None
        if isinstance(value, Lanes):
            return value.values
        return np.broadcast_to(value, (len(self.failed), *np.shape(value)))

    def _run(self, outputs: Sequence[Variable], known: MutableMapping[Variable, Any]) -> list[Any]:
        def value_of(variable: Variable) -> Any:
            return known[variable] if variable in known else leaf_value(variable)

        for node in pending_nodes(outputs, known):
            results = self._apply(node, [value_of(x) for x in node.inputs])
            known.update((out, x) for out, x in zip(node.outputs, results) if out not in known)
        return [value_of(variable) for variable in outputs]

    def _apply(self, node: Apply, values: list[Any]) -> list[Any]:
        varying = [value.values for value in values if isinstance(value, Lanes)]
        if not varying:
            return perform(node, values)
        if isinstance(node.op, OpFromGraph):
            return self._run(node.op.inner_outputs, dict(zip(node.op.inner_inputs, values)))
        if is_plain_elementwise(node) and all(each.dtype != object for each in varying):
            if limit := _SATURATES_AT.get(type(node.op.scalar_op)):
                self.saturated |= (np.abs(varying[0]) > limit).reshape(len(self.failed), -1).any(1)
            return [Lanes(elementwise(node, [getattr(x, "values", x) for x in values]))]
        return self._in_turn(node, values, varying)

    def _in_turn(self, node: Apply, values: list[Any], varying: list[Array]) -> list[Lanes]:
        is_small = all(x.dtype != object and x[0].size <= _KEYED_SIZE for x in varying)
        results: dict[Any, list[Any] | None] = {}
        keys = []
        for lane in range(len(self.failed)):
            keys.append(tuple(x[lane].tobytes() for x in varying) if is_small else lane)
            if keys[-1] not in results:
                own = [_lane(x, lane) if isinstance(x, Lanes) else x for x in values]
                try:
                    results[keys[-1]] = perform(node, own)
                except UNDEFINED:
                    results[keys[-1]] = None
        self.failed |= [results[key] is None for key in keys]
        filler = next((each for each in results.values() if each), None)
        if filler is None:
            raise ValueError("No lane has a value.")
        return [_stacked(column) for column in zip(*(results[key] or filler for key in keys))]


def _lane(lanes: Lanes, lane: int) -> Any:
    return lanes.values[lane] if lanes.values.dtype == object else lanes.values[lane, ...]


def _stacked(values: Sequence[Any]) -> Lanes:
    is_array = all(isinstance(value, np.ndarray | np.generic) for value in values)
    if is_array and len({value.shape for value in values}) == 1:
        return Lanes(np.stack(values))
    return Lanes(np.fromiter(values, object, len(values)))
