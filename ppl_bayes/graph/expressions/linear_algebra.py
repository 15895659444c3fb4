"""Products, factorisations and solves on small matrices of tape nodes."""

import numpy as np

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape

_MAX_ORDER = 40  # of a factorisation, whose nodes grow with the cube


def product(tape: Tape, a: Array, b: Array) -> Array:
    """Multiply stacks of matrices."""
    columns = np.swapaxes(b, -1, -2)[..., None, :, :]
    return tape.reduce(Op.ADD, tape.apply(Op.MUL, a[..., :, None, :], columns))


def cholesky(tape: Tape, matrix: Array) -> Array:
    """The lower factor, from the lower triangle."""
    order = matrix.shape[-1]
    if order > _MAX_ORDER:
        raise NotScalarError
    factor = np.full(matrix.shape, tape.zero)
    for j in range(order):
        known = product(tape, factor[..., j:, :j], factor[..., j, :j, None])[..., 0]
        column = tape.apply(Op.SUB, matrix[..., j:, j], known)
        factor[..., j, j] = pivot = tape.apply(Op.SQRT, column[..., 0])
        below = tape.apply(Op.DIV, column[..., 1:], pivot[..., None])
        factor[..., j + 1 :, j] = np.where(tape.is_const(column[..., 1:], 0), tape.zero, below)
    return factor


def solve_lower(tape: Tape, factor: Array, right: Array) -> Array:
    """Solve ``factor @ x = right`` by forward substitution."""
    batch = np.broadcast_shapes(factor.shape[:-2], right.shape[:-2])
    solution = np.full(batch + right.shape[-2:], tape.zero)
    for i in range(factor.shape[-1]):
        known = product(tape, factor[..., i : i + 1, :i], solution[..., :i, :])[..., 0, :]
        rest = tape.apply(Op.SUB, right[..., i, :], known)
        row = tape.apply(Op.DIV, rest, factor[..., i, i, None])
        solution[..., i, :] = np.where(tape.is_const(rest, 0), tape.zero, row)
    return solution


def invert_precision(tape: Tape, matrix: Array) -> Array:
    """Invert a symmetric matrix; the result is NaN where it is not positive definite."""
    if (matrix != np.swapaxes(matrix, -1, -2)).any():
        raise NotScalarError
    root = solve_lower(tape, cholesky(tape, matrix), tape.const(np.eye(matrix.shape[-1])))
    return product(tape, np.swapaxes(root, -1, -2), root)
