"""Reads terms as negative squares of forms that are affine in some slots, where they are such."""

from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.arrays import Indices, Mask, NodeIds
from ppl_bayes.graph.expressions.linear_forms import degrees_within, expand
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.squares import Squares
from ppl_bayes.graph.expressions.tape import Tape


@dataclass(frozen=True)
class SplitSquares:
    """Terms as squares, and the rest. ``is_gaussian`` says for each term whether that was all."""

    squares: Squares
    free_terms: NodeIds
    is_gaussian: Mask


def split_squares(
    tape: Tape, terms: NodeIds, sites: Indices, whole: Program | None = None
) -> SplitSquares:
    """A program of the ``whole`` that they belong to saves making one."""
    degree = degrees_within(tape, whole or terms, sites)
    # An affine summand is no square, however long it is.
    found = expand(tape, terms, varies := degree > 0, whole=degree == 1)
    is_inner = np.pad(varies, (0, tape.size - len(varies)))[found.leaves]
    free, inner = found[~is_inner], found[is_inner]
    is_square = tape.op[inner.leaves] == Op.SQR
    arguments = np.where(is_square, tape.a[inner.leaves], tape.zero)
    is_plain = inner.factors == tape.one
    fits = is_square & (degree[arguments] <= 1) & ~(is_plain & (inner.scales > 0))
    is_scaled = (tape.op[arguments] == Op.DIV) & is_plain
    # Where a node multiplies the square, its root goes into the divisor.
    precisions = tape.apply(Op.MUL, inner.factors, tape.const(np.where(is_plain, 1, -inner.scales)))
    divisors = tape.apply(Op.DIV, tape.one, tape.apply(Op.SQRT, precisions))
    squares = Squares(
        np.where(is_plain, inner.scales, -1.0),
        np.where(is_scaled, tape.a[arguments], arguments),
        np.where(is_scaled, tape.b[arguments], divisors),
    )
    free_terms = tape.apply(Op.MUL, free.products(tape), tape.const(free.scales))
    return SplitSquares(squares, free_terms, ~np.isin(np.arange(len(terms)), inner.rows[~fits]))
