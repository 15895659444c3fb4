"""Decides whether doubles can stand for the numbers that a PyTensor node works on.

Where they cannot, the tracer gives up, and PyTensor itself computes the expression.

- Complex and sparse values are never traced.
- An integer must provably fit its type, and have at most 53 bits. A count with no upper end is
  trusted to, unless a power of it is taken apart again by a remainder or by its bits.
- PyTensor types ``0.5 * (z > 0)`` as single precision of its own accord, and that is computed in
  double. Single precision that follows from the user's own cast is not.
"""

import numpy as np
import pytensor
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType
from pytensor.tensor.type import DenseTensorType

from ppl_bayes.base.arrays import NodeIds
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape

_LARGEST_EXACT_INTEGER = 2**53
_USE_LOW_DIGITS = ("Mod", "AND", "OR", "XOR")


def require_real(node: Apply) -> None:
    for variable in (*node.inputs, *node.outputs):
        kind = variable.type
        is_sparse = isinstance(kind, TensorType) and not isinstance(kind, DenseTensorType)
        if is_sparse or (isinstance(kind, TensorType | ScalarType) and "complex" in kind.dtype):
            raise NotScalarError


class NumberTypes:
    """Follows, through one graph, the values that were cast to a narrow type or may be huge."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._narrowed: set[Variable] = set()
        self._huge: set[Variable] = set()

    def carry(self, node: Apply) -> None:
        """For a node that only moves elements around."""
        for followed in (self._narrowed, self._huge):
            if followed.intersection(node.inputs):
                followed.update(node.outputs)

    def require_faithful(self, node: Apply, output: Variable, nodes: NodeIds) -> None:
        """Raise ``NotScalarError`` unless the nodes have the values that PyTensor would compute."""
        dtype, name = np.dtype(output.dtype), type(getattr(node.op, "scalar_op", None)).__name__
        if dtype.kind != "b" and dtype.itemsize < 8 and dtype != pytensor.config.floatX:
            is_cast = name == "Cast" and np.dtype(node.inputs[0].dtype).itemsize > dtype.itemsize
            if is_cast or self._narrowed.intersection(node.inputs):
                if dtype.kind == "f":
                    raise NotScalarError
                self._narrowed.add(output)
        if dtype.kind in "iu" and nodes.size:
            self._require_fits(node, name, output, nodes)

    def _require_fits(self, node: Apply, name: str, output: Variable, nodes: NodeIds) -> None:
        low, high = self._tape.low[nodes].min(), self._tape.high[nodes].max()
        limits, from_huge = np.iinfo(output.dtype), bool(self._huge.intersection(node.inputs))
        if from_huge and name in _USE_LOW_DIGITS:
            raise NotScalarError
        is_count = not np.isfinite(high - low) and self._tape.finite[nodes].all()
        if is_count and limits.bits >= 32 and (limits.min < 0 or low >= 0):
            if from_huge or name in ("Pow", "Sqr"):
                self._huge.add(output)
        elif not (
            max(limits.min, -_LARGEST_EXACT_INTEGER) <= low
            and high <= min(limits.max, _LARGEST_EXACT_INTEGER)
        ):
            raise NotScalarError
