"""Evaluates a tape one scalar at a time, in compiled code that is the same for every model."""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ppl_bayes.arrays import Array
from ppl_bayes.compiling import entry_point, inlined
from ppl_bayes.graph.expressions.operations import FUNCTIONS, Op
from ppl_bayes.graph.expressions.program import Program


class Code(NamedTuple):
    steps: Array  # (positions, 4): the operation and its arguments' positions
    pool: Array
    callback: int  # the address of a function for operations that are not compiled


class Callback:
    """Keeps alive the Python function behind ``Code.callback``, and any error that it met."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._steps = {
            at: s
            for s in program.steps
            for at in range(s.out.start, s.out.stop)
            if s.op >= Op.PSI or s.opaque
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
            if step.opaque:
                return float(
                    step.opaque.function(values[step.opaque.arguments, None])[int(args[2]), 0]
                )
            return float(FUNCTIONS[step.op](*args))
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


@intrinsic
def _call_back(_: Any, address: Any, position: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * 2)
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.float64(types.int64, types.int64, types.int64), build


@inlined
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@inlined
def _erfcx(x: float) -> float:
    if x < 25:
        return math.exp(x * x) * math.erfc(x)
    small = 0.5 / (x * x)
    return (1 - small * (1 - 3 * small * (1 - 5 * small * (1 - 7 * small)))) / (
        x * math.sqrt(math.pi)
    )


@inlined
def _binary(op: int, a: float, b: float) -> float:
    if op == Op.ADD:
        return a + b
    if op == Op.MUL:
        return a * b
    if op == Op.SUB:
        return a - b
    if op == Op.DIV:
        return a / b
    if op == Op.LT:
        return 1.0 if a < b else 0.0
    if op == Op.LE:
        return 1.0 if a <= b else 0.0
    if op == Op.EQ:
        return 1.0 if a == b else 0.0
    if op == Op.NE:
        return 1.0 if a != b else 0.0
    if op == Op.CHECK:
        return a if b != 0 else -math.inf
    if op == Op.MAX:
        return np.maximum(a, b)
    if op == Op.MIN or op == Op.TIE:
        return np.minimum(a, b)
    if op == Op.POW:
        return a**b
    if op == Op.LOGADDEXP:
        return np.logaddexp(a, b)
    if op == Op.MOD:
        return np.mod(a, b)
    if op == Op.FLOORDIV:
        return np.floor_divide(a, b)
    if op == Op.BITAND:
        return float(int(a) & int(b))
    if op == Op.BITOR:
        return float(int(a) | int(b))
    return float(int(a) ^ int(b))


@inlined
def _unary(op: int, a: float) -> float:
    if op == Op.NEG:
        return -a
    if op == Op.SQR:
        return a * a
    if op == Op.LOG:
        return np.log(a)
    if op == Op.EXP:
        return math.exp(a)
    if op == Op.ABS:
        return abs(a)
    if op == Op.SQRT:
        return np.sqrt(a)
    if op == Op.LOG1P:
        return np.log1p(a)
    if op == Op.SIGMOID:
        return 1 / (1 + math.exp(-a))
    if op == Op.SOFTPLUS:
        return _softplus(a)
    if op == Op.GAMMALN:
        return math.lgamma(a)
    if op == Op.ISNAN:
        return 1.0 if a != a else 0.0
    if op == Op.SIGN:
        return np.sign(a)
    if op == Op.FLOOR:
        return np.floor(a)
    if op == Op.ROUND:
        return np.rint(a)
    if op == Op.EXPM1:
        return math.expm1(a)
    if op == Op.LOG1MEXP:
        return np.log1p(-math.exp(a)) if a < -math.log(2) else np.log(-math.expm1(a))
    if op == Op.ERF:
        return math.erf(a)
    if op == Op.ERFC:
        return math.erfc(a)
    if op == Op.ERFCX:
        return _erfcx(a)
    if op == Op.TANH:
        return math.tanh(a)
    if op == Op.SIN:
        return np.sin(a)
    if op == Op.COS:
        return np.cos(a)
    return math.atan(a)


@entry_point
def run(code: Code, positions: Array, start: int, stop: int, values: Array) -> None:
    """Recompute the nodes at ``positions[start:stop]``, which are in order."""
    steps = code.steps
    for i in range(start, stop):
        at = np.uint32(positions[np.uint64(i)])
        op, a, b = steps[at, 0], values[np.uint32(steps[at, 1])], values[np.uint32(steps[at, 2])]
        if op == Op.SWITCH:
            values[at] = b if a != 0 else values[np.uint32(steps[at, 3])]
        elif op == Op.TABLE:
            index = min(a, values[steps[at, 3]] - 1) if a > 0 else 0.0
            values[at] = code.pool[int(b + index)]
        elif op == Op.OPAQUE or op >= Op.PSI:
            values[at] = _call_back(code.callback, np.int64(at), np.int64(values.ctypes.data))
        elif op < Op.NEG:
            values[at] = _binary(op, a, b)
        elif op == Op.ARCTAN2:
            values[at] = math.atan2(a, b)
        else:
            values[at] = _unary(op, a)
