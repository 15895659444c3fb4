"""Evaluates a program one scalar at a time, in compiled code that is the same for every model."""

import ctypes
import math
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.base.compiling import entry_point, inlined
from ppl_bayes.graph.expressions.operations import CALLBACK_COST, COSTS, OPERATIONS, Op
from ppl_bayes.graph.expressions.program import Program

COMPILED_FORMS = {
    op: inlined(form) if isinstance(form, FunctionType) else form
    for op, record in OPERATIONS.items()
    if (form := record.compiled)
}
_CALLS_BACK = COSTS == CALLBACK_COST


class Code(NamedTuple):
    """A program as the arrays that ``run`` reads."""

    steps: Indices  # (positions, 4): the operation and its arguments' positions
    pool: Floats
    callback: int  # the address of a function for operations that are not compiled


class Callback:
    """Keeps alive the Python function behind ``Code.callback``, and any error that it met."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._steps = {
            at: step
            for step in program.steps
            if _CALLS_BACK[step.op]
            for at in range(step.out.start, step.out.stop)
        }
        self.error: BaseException | None = None
        self._pointer = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_int64)(
            self._call
        )
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

    def __reduce__(self) -> tuple[Any, ...]:
        """An address means nothing in another process, so a copy makes its own."""
        return Callback, (self._program,)

    def _call(self, position: int, address: int) -> float:
        values = np.frombuffer((ctypes.c_double * len(self._program.nodes)).from_address(address))
        step = self._steps[position]
        args = [values[arg[position - step.out.start]] for arg in step.args]
        try:
            with np.errstate(all="ignore"):
                if step.opaque:
                    result = step.opaque.function(values[step.opaque.arguments, None])
                    return float(result[int(args[2]), 0])
                return float(OPERATIONS[step.op].numpy(*args))
        except Exception as error:  # it cannot pass through compiled code
            self.error = error
            return math.nan


def encode(program: Program, callback: Callback) -> Code:
    steps = np.zeros((program.n_variable, 4), np.int32)
    steps[program.inputs, 0] = Op.INPUT
    for step in program.steps:
        steps[step.out] = np.column_stack(
            [np.full(len(step.args[0]), step.op), *(step.args * 3)[:3]]
        )
    return Code(steps, program.pool, callback.address)


def costs(program: Program) -> Indices:
    """Of evaluating each node that is not a constant, in additions."""
    found = np.ones(program.n_variable, int)
    for step in program.steps:
        found[step.out] = max(COSTS[step.op], step.opaque.cost if step.opaque else 0)
    return found


def call_form(typing: Any, context: Any, builder: Any, form: Any, values: Any) -> Any:
    """Inside an intrinsic: from doubles to a double."""
    kind = typing.resolve_value_type(form)
    signature = kind.get_call_type(typing, (types.float64,) * len(values), {})
    found = context.get_function(kind, signature)(builder, values)
    return context.cast(builder, found, signature.return_type, types.float64)


@intrinsic
def _apply(
    typing: Any, op: Any, a: Any, b: Any, c: Any, callback: Any, position: Any, values: Any
) -> Any:
    """A jump table over the operations' compiled forms. One that has none calls back."""
    double, whole = types.float64, types.int64

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        done, otherwise = builder.append_basic_block(), builder.append_basic_block()
        table, results = builder.switch(args[0], otherwise), []

        def finish(value: Any) -> None:
            results.append((value, builder.block))
            builder.branch(done)

        for number, form in COMPILED_FORMS.items():
            block, arity = builder.append_basic_block(), OPERATIONS[number].arity
            table.add_case(ir.Constant(ir.IntType(64), int(number)), block)
            builder.position_at_end(block)
            finish(call_form(typing, context, builder, form, args[1 : 1 + arity]))
        builder.position_at_end(otherwise)
        function = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * 2)
        finish(builder.call(builder.inttoptr(args[4], function.as_pointer()), args[5:]))
        builder.position_at_end(done)
        result = builder.phi(ir.DoubleType())
        for value, block in results:
            result.add_incoming(value, block)
        return result

    return double(whole, double, double, double, whole, whole, whole), build


@entry_point
def run(code: Code, positions: Indices, start: int, stop: int, values: Floats) -> None:
    """Recompute the nodes at ``positions[start:stop]``, which are in order."""
    steps, address = code.steps, np.int64(values.ctypes.data)
    for i in range(start, stop):
        at = np.uint32(positions[np.uint64(i)])
        op, a = np.int64(steps[at, 0]), values[np.uint32(steps[at, 1])]
        b, c = values[np.uint32(steps[at, 2])], values[np.uint32(steps[at, 3])]
        if op == Op.TABLE:
            values[at] = code.pool[int(b + (min(a, c - 1) if a > 0 else 0.0))]
        else:
            values[at] = _apply(op, a, b, c, code.callback, np.int64(at), address)
