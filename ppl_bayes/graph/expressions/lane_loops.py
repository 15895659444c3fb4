"""Compiled loops over instructions, each of which takes a row of lanes at a time.

An instruction is (operation, row of its result, three arguments). An argument is a row of ``work``,
or the constant numbered -1 - argument. ``INPUT`` has a row of the states as its first argument, and
``OUTPUT`` has the number of the output in the place of a result.
"""

from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ppl_bayes.base.arrays import Floats, Indices
from ppl_bayes.base.compiling import compiled, entry_point, inlined
from ppl_bayes.graph.expressions import vector_math
from ppl_bayes.graph.expressions.evaluator import COMPILED_FORMS, call_form
from ppl_bayes.graph.expressions.operations import DIFFERENCE, OPERATIONS, Op
from ppl_bayes.graph.expressions.vector_math import exp, sigmoid

OUTPUT = int(Op.CONST)  # no instruction makes a constant
SCRATCH = 6  # rows: one for each constant argument, and three for a slope
_SLOPE, _MOVED, _BELOW = range(3, SCRATCH)

_VALUES = COMPILED_FORMS | {
    op: getattr(vector_math, op.name.lower())
    for op in (Op.EXP, Op.LOG, Op.LOG1P, Op.SOFTPLUS, Op.SIGMOID, Op.LOGADDEXP)
}
_SLOPES = {op: record.slopes for op, record in OPERATIONS.items()} | {
    Op.SOFTPLUS: (lambda y, x: sigmoid(x),),
    Op.LOGADDEXP: (lambda y, a, b: exp(a - y), lambda y, a, b: exp(b - y)),
    Op.GAMMALN: None,  # numba has no digamma function
    Op.TABLE: (0, 0, 0),
}
# Each form and how many arguments it takes, by its number. The slopes follow the operations.
_FORMS = {int(op): (form, OPERATIONS[op].arity) for op, form in _VALUES.items()}
_SLOPE_FORMS, _FIXED_SLOPES = np.full((len(Op), 3), -1), np.full((len(Op), 3), np.nan)
for _op, _slopes in _SLOPES.items():
    for _place, _slope in enumerate(_slopes or ()):
        if isinstance(_slope, FunctionType):
            _SLOPE_FORMS[_op, _place] = _number = len(Op) + 3 * _op + _place
            _FORMS[_number] = inlined(_slope), 1 + OPERATIONS[_op].arity
        else:
            _FIXED_SLOPES[_op, _place] = _slope


@intrinsic
def _on_rows(typing: Any, number: Any, count: Any, addresses: Any) -> Any:
    """A jump table with one loop for each form. The first address is that of the result."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result, *rows = (
            builder.inttoptr(each, ir.DoubleType().as_pointer())
            for each in cgutils.unpack_tuple(builder, args[2])
        )
        done = builder.append_basic_block()
        table = builder.switch(args[0], done)
        for case, (form, arity) in _FORMS.items():
            table.add_case(ir.Constant(ir.IntType(64), case), block := builder.append_basic_block())
            builder.position_at_end(block)
            with cgutils.for_range(builder, args[1]) as loop:
                values = [builder.load(builder.gep(row, [loop.index])) for row in rows[:arity]]
                found = call_form(typing, context, builder, form, values)
                builder.store(found, builder.gep(result, [loop.index]))
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.UniTuple(types.int64, 5)), build


@compiled
def _apply_form(
    number: int, count: int, work: Floats, out: int, p: int, q: int, r: int, s: int
) -> None:
    at, row = np.int64(work.ctypes.data), work.strides[0]
    _on_rows(
        number, count, (at + row * out, at + row * p, at + row * q, at + row * r, at + row * s)
    )


@inlined
def _row(argument: int, place: int, constants: Floats, work: Floats, count: int) -> int:
    if argument >= 0:
        return argument
    row, value = work[place], constants[-1 - argument]
    for lane in range(count):
        row[lane] = value
    return place


@entry_point
def forwards(
    code: Indices,
    constants: Floats,
    pool: Floats,
    states: Floats,
    lanes: tuple[int, int],
    work: Floats,
    result: Floats,
    summed: bool,
) -> None:
    """``result`` takes the outputs, or else three rows: their sum, that of the positive ones, and
    how many are minus infinity."""
    for start in range(lanes[0], lanes[1], work.shape[1]):
        count = min(work.shape[1], lanes[1] - start)
        for i in range(len(code)):
            op, out = np.int64(code[i, 0]), np.int64(code[i, 1])
            if op == Op.INPUT:
                row, given = work[out], states[code[i, 2], start:]
                for lane in range(count):
                    row[lane] = given[lane]
                continue
            a = _row(code[i, 2], 0, constants, work, count)
            if op == OUTPUT:
                _put(work[a], result, -1 if summed else out, start, count)
                continue
            b = _row(code[i, 3], 1, constants, work, count)
            c = _row(code[i, 4], 2, constants, work, count)
            if op == Op.TABLE:
                for lane in range(count):
                    index, last = work[a, lane], work[c, lane] - 1
                    work[out, lane] = pool[
                        int(work[b, lane] + (min(index, last) if index > 0 else 0.0))
                    ]
            else:
                _apply_form(op, count, work, out, a, b, c, 0)


@inlined
def _put(values: Floats, result: Floats, row: int, start: int, count: int) -> None:
    if row >= 0:
        target = result[row, start:]
        for lane in range(count):
            target[lane] = values[lane]
        return
    total, gains, impossible = result[0, start:], result[1, start:], result[2, start:]
    for lane in range(count):
        value = values[lane]
        total[lane] += value
        gains[lane] += value if value > 0 else 0.0
        impossible[lane] += 1.0 if value == -np.inf else 0.0


@entry_point
def backwards(
    code: Indices,
    constants: Floats,
    weights: Floats,
    work: Floats,
    adjoints: Floats,
    slopes: Floats,
) -> None:
    """After ``forwards`` on one row of lanes, with a row of ``work`` for every value."""
    count = slopes.shape[1]
    for i in range(len(code) - 1, -1, -1):
        op, out = np.int64(code[i, 0]), np.int64(code[i, 1])
        if op == Op.INPUT:
            _add(slopes[code[i, 2]], adjoints[out], 1.0, count)
        elif op == OUTPUT:
            _add(adjoints[max(code[i, 2], 0)], weights[out], 1.0, count)
        else:
            for place in range(3):
                fixed = _FIXED_SLOPES[op, place]
                if code[i, 2 + place] < SCRATCH or fixed == 0:
                    continue
                target, own = adjoints[code[i, 2 + place]], adjoints[out]
                if fixed == fixed:
                    _add(target, own, fixed, count)
                    continue
                _slope_along(place, code[i], constants, work, count)
                slope = work[_SLOPE]
                for lane in range(count):  # a branch that is not taken may have no slope
                    target[lane] += own[lane] * slope[lane] if own[lane] != 0 else 0.0


@inlined
def _add(target: Floats, values: Floats, factor: float, count: int) -> None:
    for lane in range(count):
        target[lane] += factor * values[lane]


@inlined
def _slope_along(
    place: int, instruction: Indices, constants: Floats, work: Floats, count: int
) -> None:
    op = np.int64(instruction[0])
    a = _row(instruction[2], 0, constants, work, count)
    b = _row(instruction[3], 1, constants, work, count)
    c = _row(instruction[4], 2, constants, work, count)
    if _SLOPE_FORMS[op, place] >= 0:
        _apply_form(_SLOPE_FORMS[op, place], count, work, _SLOPE, np.int64(instruction[1]), a, b, c)
        return
    x, moved = work[instruction[2 + place]], work[_MOVED]
    a, b, c = _MOVED if place == 0 else a, _MOVED if place == 1 else b, _MOVED if place == 2 else c
    for sign, row in ((1, _SLOPE), (-1, _BELOW)):
        for lane in range(count):
            moved[lane] = x[lane] + sign * DIFFERENCE * (abs(x[lane]) + DIFFERENCE)
        _apply_form(op, count, work, row, a, b, c, 0)
    for lane in range(count):
        rise = work[_SLOPE, lane] - work[_BELOW, lane]
        work[_SLOPE, lane] = rise / (2 * DIFFERENCE * (abs(x[lane]) + DIFFERENCE))


@entry_point
def share_rows(code: Indices, last_use: Indices, row_of: Indices, free: Indices) -> int:
    """Renumber the rows, so that each is used again once its value is spent. Returns how many are left."""
    n_rows, n_free = SCRATCH, 0
    for i in range(len(code)):
        if code[i, 0] != OUTPUT:  # before any argument is freed: overlapping rows go lane by lane
            if n_free:
                n_free -= 1
                row = free[n_free]
            else:
                row = n_rows
                n_rows += 1
            row_of[code[i, 1]] = row
            code[i, 1] = row
        for column in range(2, 5 if code[i, 0] != Op.INPUT else 2):
            old = code[i, column]
            if old >= SCRATCH:
                code[i, column] = row_of[old]
                if last_use[old] == i:
                    free[n_free] = row_of[old]
                    last_use[old] = -1
                    n_free += 1
    return n_rows
