"""Products, factorisations and solves on small matrices of tape nodes."""

from contextlib import suppress
from functools import partial

import numpy as np

from ppl_bayes.base.arrays import Floats, NodeIds
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import NotScalarError, Opaque, Tape

MAX_ORDER = 40  # of a factorisation, whose nodes grow with the cube
_MAX_OPAQUE_ORDER = 250  # of one whose entries are on the tape, but not its steps


def product(tape: Tape, a: NodeIds, b: NodeIds) -> NodeIds:
    """Multiply stacks of matrices."""
    columns = np.swapaxes(b, -1, -2)[..., None, :, :]
    return tape.reduce(Op.ADD, tape.apply(Op.MUL, a[..., :, None, :], columns))


def cholesky(tape: Tape, matrix: NodeIds) -> NodeIds:
    """The lower factor, from the lower triangle."""
    order = matrix.shape[-1]
    factor = np.full(matrix.shape, tape.zero)
    if order > MAX_ORDER:
        if matrix.ndim > 2 or order > _MAX_OPAQUE_ORDER:
            raise NotScalarError
        entries = matrix[lower := np.tril_indices(order)]
        record = Opaque(partial(_factors, order), entries, order**2 * (4 + order // 80))
        factor[lower] = tape.opaque(record, len(entries))
        return factor
    for j in range(order):
        known = _dot(tape, factor[..., j:, :j], factor[..., j, None, :j])
        column = tape.apply(Op.SUB, matrix[..., j:, j], known)
        factor[..., j, j] = pivot = tape.apply(Op.SQRT, column[..., 0])
        factor[..., j + 1 :, j] = _divide(tape, column[..., 1:], pivot[..., None])
    return factor


def _factors(order: int, entries: Floats) -> Floats:
    """Of ``(lower triangle, lanes)``, by LAPACK; NaN where a matrix is not positive definite."""
    found, matrix = np.full(entries.shape, np.nan), np.zeros((order, order))
    for lane in range(entries.shape[1]):
        matrix[lower := np.tril_indices(order)] = entries[:, lane]
        with suppress(np.linalg.LinAlgError):
            found[:, lane] = np.linalg.cholesky(matrix)[lower]
    return found


def solve_lower(tape: Tape, factor: NodeIds, right: NodeIds) -> NodeIds:
    """Solve ``factor @ x = right`` by forward substitution."""
    if (tape.op[factor] == Op.OPAQUE).any():
        raise NotScalarError  # the whole density is then quicker as one black box
    batch = np.broadcast_shapes(factor.shape[:-2], right.shape[:-2])
    solution = np.full(batch + right.shape[-2:], tape.zero)
    for i in range(factor.shape[-1]):
        known = _dot(tape, factor[..., i, None, :i], np.swapaxes(solution[..., :i, :], -1, -2))
        rest = tape.apply(Op.SUB, right[..., i, :], known)
        solution[..., i, :] = _divide(tape, rest, factor[..., i, i, None])
    return solution


def invert_symmetric(tape: Tape, matrix: NodeIds) -> NodeIds:
    """By the sweep operator, which needs no square root. A pivot of zero gives no finite result."""
    if (matrix != np.swapaxes(matrix, -1, -2)).any() or matrix.shape[-1] > MAX_ORDER:
        raise NotScalarError
    for k in range(matrix.shape[-1]):
        pivot, column = matrix[..., k, k], matrix[..., :, k]
        scaled = _divide(tape, column, pivot[..., None])
        matrix = tape.apply(Op.SUB, matrix, _times(tape, scaled[..., None], column[..., None, :]))
        matrix[..., :, k] = matrix[..., k, :] = scaled
        matrix[..., k, k] = tape.apply(Op.DIV, tape.const(-1), pivot)
    return tape.apply(Op.NEG, matrix)


def _times(tape: Tape, a: NodeIds, b: NodeIds) -> NodeIds:
    """Inside a factorisation a zero stays one, or every sparse matrix would fill in."""
    is_zero = tape.is_const(a, 0) | tape.is_const(b, 0)
    return tape.apply(Op.MUL, np.where(is_zero, tape.zero, a), np.where(is_zero, tape.zero, b))


def _divide(tape: Tape, a: NodeIds, b: NodeIds) -> NodeIds:
    return tape.apply(Op.DIV, a, np.where(tape.is_const(a, 0), tape.one, b))


def _dot(tape: Tape, a: NodeIds, b: NodeIds) -> NodeIds:
    """Along the last axis."""
    return tape.reduce(Op.ADD, _times(tape, a, b))
