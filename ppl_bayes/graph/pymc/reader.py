"""Turns any variable of a model into tape nodes: traced if possible, else as a compiled black box."""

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
from pytensor.graph.traversal import ancestors

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.indexing import Nodes, as_nodes
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.graph.pymc.tracer import Tracer


class CompiledGraph:
    """One output of PyTensor's compiler, as a function of the flattened ``shapes`` variables."""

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
        return CompiledGraph, (self.output, self.shapes, self.constants, self.size)

    @cached_property
    def _function(self) -> Callable[[Array], Array]:
        flat = pt.dvector("state")
        replacements, start = {}, 0
        for variable, shape in self.shapes.items():
            stop = start + int(np.prod(shape))
            value = flat[start:stop].reshape(shape).astype(variable.dtype)
            replacements[variable], start = value, stop
        for variable, value in self.constants.items():
            replacements[variable] = pt.constant(np.asarray(value, variable.dtype))
        output = clone_replace(self.output, replacements, rebuild_strict=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            return pm.compile([flat], output, on_unused_input="ignore")

    def __call__(self, states: Array) -> Array:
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


class Reader:
    """Reads graphs with the free variables bound to given nodes, and the data to given values."""

    def __init__(self, snapshot: Snapshot, tape: Tape, constants: dict[Variable, Any]) -> None:
        self.snapshot, self.tape, self.constants = snapshot, tape, constants
        self.leaves: dict[Variable, Array] = {}
        self._tracer = Tracer(tape, dict(constants))

    def bind(self, variable: Variable, nodes: Array) -> None:
        for alias in {variable, self.snapshot.values.get(variable, variable)}:
            self.leaves[alias] = nodes
            self._tracer.known[alias] = Nodes(nodes)

    def nodes(self, variable: Variable, *, summed: bool = False) -> Array:
        """The variable's nodes. With ``summed``, only their sum matters to the caller."""
        known, guards = self._tracer.known, self._tracer.guards
        mark, n_known, n_guards = self.tape.mark(), len(known), len(guards)
        try:
            return as_nodes(self.tape, self._tracer.trace(variable))
        except (NotScalarError, RecursionError):
            # The half-made nodes may have filled the tape.
            self.tape.rewind(mark)
            del guards[n_guards:]
            while len(known) > n_known:
                known.popitem()
            return self._black_box(variable.sum() if summed else variable)

    def take_guards(self) -> Array:
        """Conditions met since the last call, without which PyTensor would raise an error."""
        found = [np.ravel(guard) for guard in self._tracer.guards]
        self._tracer.guards.clear()
        guards = np.unique(np.concatenate([[self.tape.one], *found]))
        return guards[~self.tape.is_const(guards, 1)]

    def _black_box(self, variable: Variable) -> Array:
        used = list(ancestors([variable], blockers=[*self.leaves, *self.constants]))
        leaves = {x: self.leaves[x] for x in used if x in self.leaves}
        shape: tuple[int, ...] = ()
        if variable.ndim:
            known = {x: np.zeros(nodes.shape, x.dtype) for x, nodes in leaves.items()}
            known |= self.constants | self.snapshot.bind(self.snapshot.typical_point)
            shape = np.shape(evaluate([variable], known)[0])
        size = int(np.prod(shape))
        function = CompiledGraph(
            variable,
            {x: nodes.shape for x, nodes in leaves.items()},
            {x: self.constants[x] for x in used if x in self.constants},
            size,
        )
        arguments = np.concatenate([nodes.ravel() for nodes in leaves.values()])
        return self.tape.opaque(function, arguments, size).reshape(shape)


def undefined_unless(tape: Tape, guards: Array) -> Array:
    """Terms of the log density that are zero where a guard holds, and NaN elsewhere."""
    return tape.apply(Op.SWITCH, guards, tape.zero, tape.const(np.nan))
