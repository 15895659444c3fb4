"""Turns any variable of a model into tape nodes: traced if possible, else as a black box."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_bayes.base.arrays import Array, NodeIds
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.graph.expressions.indexing import Nodes, as_nodes
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import BLACK_BOX_COST, NotScalarError, Opaque, Tape
from ppl_bayes.graph.pymc.black_box import BlackBox
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.measures import has_whole_type
from ppl_bayes.graph.pymc.row_tracer import RowTracer
from ppl_bayes.graph.pymc.snapshot import Snapshot
from ppl_bayes.graph.pymc.tracer import MAX_ROWS, TooManyRowsError, Tracer, count_distinct_rows

# From this many distinct rows, writing each onto the tape takes seconds and hundreds of MB.
MANY_ROWS = 50_000
_OPERATIONS_PER_NUMBER = 4  # a rough cost, in nodes, of each number of a black box's data


class Reader:
    """Reads graphs with the free variables bound to given nodes, and the data to given values.

    Attributes
    ----------
    leaves : the nodes of each variable that is bound
    too_long : the graphs that became black boxes only because of their many rows
    """

    def __init__(self, snapshot: Snapshot, tape: Tape, constants: dict[Variable, Any]) -> None:
        self.snapshot, self.tape, self.constants = snapshot, tape, constants
        self.leaves: dict[Variable, NodeIds] = {}
        self.too_long: set[Variable] = set()
        self._tracer = Tracer(tape, dict(constants))

    def bind(self, variable: Variable, nodes: NodeIds) -> None:
        for alias in {variable, self.snapshot.values.get(variable, variable)}:
            self.leaves[alias] = nodes
            self._tracer.known[alias] = Nodes(nodes)

    def fix(self, variable: Variable, value: Array) -> None:
        """Read the variable as this constant."""
        for alias in {variable, self.snapshot.values.get(variable, variable)}:
            self.leaves.pop(alias, None)
            self.constants = self.constants | {alias: value}
            self._tracer.known[alias] = value

    def nodes(self, variable: Variable, *, summed: bool = False) -> NodeIds:
        """The variable's nodes. With ``summed``, only their sum matters to the caller."""
        try:
            with self._undone_on_failure():
                return as_nodes(self.tape, self._tracer.trace(variable))
        except TooManyRowsError:
            self.too_long.add(variable)
        except (NotScalarError, RecursionError):
            pass
        return self._black_box(variable.sum() if summed else variable)

    def by_rows(self, graph: Variable) -> tuple[NodeIds, RowTracer] | None:
        """The sum of a graph over many rows of data, if one template serves for them all."""
        arrays = self._long_arrays(graph)
        if not arrays or count_distinct_rows(arrays) < MANY_ROWS:
            return None
        n_rows, used = len(arrays[0]), ancestors([graph], blockers=list(self.leaves))
        if n_rows <= MAX_ROWS and any(x in self.leaves and has_whole_type(x) for x in used):
            return None  # row by row, each term may use only a few of the discrete sites
        bound = {variable: Nodes(nodes) for variable, nodes in self.leaves.items()}
        tracer = RowTracer(self.tape, self.constants | bound, n_rows)
        try:
            with self._undone_on_failure():
                total = tracer.total(graph)
                if not all(self.tape.is_const(guard, 1).all() for guard in tracer.guards):
                    raise NotScalarError
        except NotScalarError:
            return None
        return total, tracer

    def take_guards(self) -> NodeIds:
        """Conditions met since the last call, without which PyTensor would raise an error."""
        found = [np.ravel(guard) for guard in self._tracer.guards]
        self._tracer.guards.clear()
        guards = np.unique(np.concatenate([[self.tape.one], *found]))
        return guards[~self.tape.is_const(guards, 1)]

    def compiled(self, variable: Variable, size: int) -> tuple[BlackBox, NodeIds]:
        """The variable as a function that PyTensor computes, and the nodes of its arguments."""
        used = list(ancestors([variable], blockers=[*self.leaves, *self.constants]))
        leaves = {x: self.leaves[x] for x in used if x in self.leaves}
        constants = {x: self.constants[x] for x in used if x in self.constants}
        function = BlackBox(variable, {x: ids.shape for x, ids in leaves.items()}, constants, size)
        return function, np.concatenate([np.zeros(0, int), *map(np.ravel, leaves.values())])

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Half-made nodes may have filled the tape."""
        known, guards = self._tracer.known, self._tracer.guards
        mark, n_known, n_guards = self.tape.mark(), len(known), len(guards)
        try:
            yield
        except (NotScalarError, RecursionError):
            self.tape.rewind(mark)
            del guards[n_guards:]
            while len(known) > n_known:
                known.popitem()
            raise

    def _long_arrays(self, graph: Variable) -> list[Array]:
        """The graph's longest arrays of data, with their rows first, if they have many."""
        if self.snapshot.longest < MANY_ROWS:
            return []
        used = ancestors([graph], blockers=[*self.leaves, *self.constants])
        values = [self.constants.get(x, getattr(x, "data", None)) for x in used]
        arrays = [x for x in values if isinstance(x, np.ndarray) and x.ndim and x.dtype.kind != "c"]
        longest = max([MANY_ROWS, *(max(x.shape) for x in arrays)])
        return [np.moveaxis(x, x.shape.index(longest), 0) for x in arrays if longest in x.shape]

    def _black_box(self, variable: Variable) -> NodeIds:
        if "complex" in variable.dtype:
            raise IntractableModelError(f"`{variable}` is complex. Take its real part or its size.")
        shape: tuple[int, ...] = variable.type.shape
        if None in shape:
            known = {x: np.zeros(nodes.shape, x.dtype) for x, nodes in self.leaves.items()}
            known |= self.constants | self.snapshot.bind(self.snapshot.typical_point)
            shape = np.shape(evaluate([variable], known)[0])
        size = int(np.prod(shape))
        function, arguments = self.compiled(variable, size)
        n_numbers = sum(each.size for each in self._long_arrays(variable))
        record = Opaque(function, arguments, BLACK_BOX_COST + _OPERATIONS_PER_NUMBER * n_numbers)
        return self.tape.opaque(record, size).reshape(shape)


def undefined_unless(tape: Tape, guards: NodeIds) -> NodeIds:
    """Terms of the log density that are zero where a guard holds, and NaN elsewhere."""
    return tape.apply(Op.SWITCH, guards, tape.zero, tape.const(np.nan))
