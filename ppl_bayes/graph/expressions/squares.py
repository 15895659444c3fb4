"""Replaces many squares of linear forms by a few with the same sum: sufficient statistics.

If residuals are r = C b, with C numbers and b any nodes, and C = QR, then |C b|^2 = |R b|^2. So a
regression's terms shrink from one for each row to one for each column, whatever its priors are.

Golub and Van Loan (2013), "Matrix Computations", section 5.3.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Floats, NodeIds
from ppl_bayes.graph.expressions.linear_forms import expand
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import add_logs
from ppl_bayes.graph.expressions.structure import summands
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape

_DENSE_SHARE = 0.2  # of a matrix that is not zero, from which all its rows are factorised together


@dataclass(frozen=True)
class Squares:
    """The terms ``weights * (arguments / divisors) ** 2``; weights are numbers, and the rest nodes."""

    weights: Floats
    arguments: NodeIds
    divisors: NodeIds

    def terms(self, tape: Tape) -> NodeIds:
        squares = tape.apply(Op.SQR, tape.apply(Op.DIV, self.arguments, self.divisors))
        return tape.apply(Op.MUL, squares, tape.const(self.weights))


def with_sufficient_statistics(tape: Tape, terms: NodeIds) -> NodeIds:
    """Terms with the same sum, and fewer nodes if they are mostly Gaussian. Equal terms become one."""
    parts, checks = summands(tape, terms)
    core, weights = weighted(tape, parts)
    is_square = (tape.op[core] == Op.SQR) & (weights < 0)
    arguments = tape.a[core[is_square]]
    is_scaled = tape.op[arguments] == Op.DIV
    squares = Squares(
        weights[is_square],
        np.where(is_scaled, tape.a[arguments], arguments),
        np.where(is_scaled, tape.b[arguments], tape.one),
    )
    fewer = compressed(tape, squares) if len(arguments) else squares
    if len(fewer.weights) >= len(squares.weights) / 2:
        return _each_once(tape, terms)
    return _each_once(tape, np.concatenate([fewer.terms(tape), parts[~is_square], checks]))


def _each_once(tape: Tape, terms: NodeIds) -> NodeIds:
    is_number = tape.is_const(terms)
    distinct, counts = np.unique(terms[~is_number], return_counts=True)
    total = tape.const(add_logs(tape.value[terms[is_number]]))
    return np.append(tape.apply(Op.MUL, distinct, tape.const(counts)), total)


def weighted(tape: Tape, terms: NodeIds) -> tuple[NodeIds, Floats]:
    """Each term as a node times a number."""
    is_scaled = (tape.op[terms] == Op.MUL) & tape.is_const(tape.b[terms])
    is_negated = tape.op[terms] == Op.NEG
    weights = np.select([is_scaled, is_negated], [tape.value[tape.b[terms]], -1], 1)
    return np.where(is_scaled | is_negated, tape.a[terms], terms), weights


def compressed(tape: Tape, squares: Squares) -> Squares:
    """The same sum. Rows are factorised together if they share a divisor, and most of their nodes."""
    is_number = tape.is_const(squares.divisors)
    divisors = np.where(is_number, tape.one, squares.divisors)
    with np.errstate(all="ignore"):
        scales = np.sqrt(-squares.weights) / np.where(is_number, tape.value[squares.divisors], 1)
    try:
        matrix, atoms = _linear_forms(tape, squares.arguments, scales)
    except NotScalarError:
        return squares
    kept, found = np.ones(len(divisors), bool), []
    for rows in _classes(matrix, divisors):
        part = matrix[rows]
        columns = np.unique(part.indices)
        columns = columns[np.argsort(atoms[columns] == tape.one, kind="stable")]  # the data go last
        if len(rows) > len(columns) > 0 and np.isfinite(part.data).all():
            found.append(
                (np.linalg.qr(part[:, columns].toarray(), "r"), atoms[columns], divisors[rows[0]])
            )
            kept[rows] = False
    if not found:
        return squares
    width = max(len(nodes) for _, nodes, _ in found)
    numbers = np.vstack([np.pad(upper, [(0, 0), (0, width - len(upper))]) for upper, _, _ in found])
    nodes = np.vstack([np.tile(np.pad(x, (0, width - len(x))), (len(x), 1)) for _, x, _ in found])
    products = tape.apply(Op.MUL, np.where(numbers == 0, tape.zero, nodes), tape.const(numbers))
    return Squares(
        np.append(squares.weights[kept], np.full(len(numbers), -1.0)),
        np.append(squares.arguments[kept], tape.reduce(Op.ADD, products)),
        np.concatenate(
            [squares.divisors[kept], *(np.full(len(x), divisor) for _, x, divisor in found)]
        ),
    )


def _classes(matrix: csr_array, divisors: NodeIds) -> list[NodeIds]:
    """Sets of rows with one divisor: all of them if they are dense, else those of one pattern."""
    classes = []
    order = np.argsort(divisors, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(divisors[order])) + 1):
        if len(rows) < 3:
            continue
        part = matrix[rows]
        width = len(np.unique(part.indices))
        if part.nnz >= _DENSE_SHARE * len(rows) * width:
            classes.append(rows)
            continue
        patterns = defaultdict(list)
        for row, start, stop in zip(rows.tolist(), part.indptr, part.indptr[1:]):
            patterns[part.indices[start:stop].tobytes()].append(row)
        classes += [
            np.array(each)
            for key, each in patterns.items()
            if len(each) * part.indices.itemsize > len(key)
        ]
    return classes


def _linear_forms(tape: Tape, nodes: NodeIds, scales: Floats) -> tuple[csr_array, NodeIds]:
    """``scales * nodes`` as a matrix of numbers times *atoms*, the nodes that are no sums or multiples."""
    found = expand(tape, nodes, tape.op[: tape.size] != Op.CONST)
    is_number = tape.is_const(found.leaves)
    numbers = scales[found.rows] * found.scales * np.where(is_number, tape.value[found.leaves], 1)
    atoms, columns = np.unique(np.where(is_number, tape.one, found.leaves), return_inverse=True)
    matrix = csr_array((numbers, (found.rows, columns)), (len(nodes), len(atoms)))
    matrix.sort_indices()
    return matrix, atoms
