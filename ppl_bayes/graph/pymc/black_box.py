"""A graph that PyTensor compiles and computes, for what the tape cannot reproduce."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from ppl_bayes.base.arrays import Floats


class BlackBox:
    """One output, as a function from ``(arguments, lanes)`` to ``(size, lanes)``.

    The arguments are the flattened variables of ``shapes``, in order.
    """

    def __init__(
        self,
        output: Variable,
        shapes: Mapping[Variable, tuple[int, ...]],
        constants: Mapping[Variable, Any],
        size: int,
    ) -> None:
        self.output, self.shapes, self.constants, self.size = output, shapes, constants, size
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlackBox, (self.output, self.shapes, self.constants, self.size)

    @cached_property
    def _function(self) -> Callable[[Floats], Floats]:
        flat = pt.dvector("state")
        replacements, start = {}, 0
        for variable, shape in self.shapes.items():
            stop = start + int(np.prod(shape))
            value = flat[start:stop].reshape(shape).astype(variable.dtype)
            replacements[variable], start = value, stop
        for variable, value in self.constants.items():
            replacements[variable] = variable.type.filter_variable(
                variable.type.filter(value, allow_downcast=True)
            )
        output = clone_replace(self.output, replacements, rebuild_strict=False)
        # PyMC takes `check_bounds` from the model in context, which may be any by now.
        with warnings.catch_warnings(), pm.Model(model=None):
            warnings.filterwarnings("ignore", "Numba will use object mode")
            return pm.compile([flat], output, on_unused_input="ignore")

    def __call__(self, states: Floats) -> Floats:
        distinct, inverse = states.T, np.zeros(1, int)
        if states.shape[1] > 1:
            distinct, inverse = np.unique(distinct, axis=0, return_inverse=True)
        results = np.full((len(distinct), self.size), np.nan)
        with self._lock:
            function = self._function
            for result, state in zip(results, np.ascontiguousarray(distinct)):
                try:
                    result[:] = np.ravel(function(state))
                except (IndexError, ZeroDivisionError, AssertionError, np.linalg.LinAlgError):
                    continue  # undefined, which matters only if the state is otherwise possible
        return results[inverse.ravel()].T
