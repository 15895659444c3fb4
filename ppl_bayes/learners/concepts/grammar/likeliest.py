"""The likeliest formulas that have a given truth table.

These are the prior's equations with max for sum (Knuth 1977), in costs: minus the log of the prior. Only
formulas up to some cost are formed, and that limit rises until the table is among them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.base.compiling import entry_point
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.learners.concepts.grammar.convolution import AND, OPERATORS, OR
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.grammar.space import Expression

_TIE = 1e-9  # costs this close are equal
_MAX_PAIRS = 4 * 10**10  # about a minute
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


class _Reached(NamedTuple):
    """Tables, from the cheapest."""

    tables: Indices
    costs: Floats


class Best(NamedTuple):
    """Of the formulas that tie."""

    derivation: tuple[int, ...]  # of one of them
    n_tied: float
    holds: Floats  # the share of them that each new row passes


@entry_point
def _relax(costs: Floats, a: _Reached, b: _Reached, ends: Indices, operator: int) -> None:
    for i in range(len(ends)):
        for j in range(ends[i]):
            s, u = a.tables[i], b.tables[j]
            table = s & u if operator == AND else s | u if operator == OR else s ^ u
            costs[table] = min(costs[table], a.costs[i] + b.costs[j])


class Likeliest:
    def __init__(self, productions: Productions, tests: Indices) -> None:
        self.productions, self.tests, self._costs = productions, tests, -np.log(productions.chances)
        self._limit, self._n_pairs = 0.0, 0
        self._reached: dict[Expression, _Reached] = {}

    def find(self, table: int, passes: Mask | None = None) -> Best:
        """``passes`` is ``(tests, new rows)``. Some formula must have the table."""
        while table not in self._known(("symbol", 0)).tables:
            self._limit += 2 + self._limit / 10
            self._extend()
        passes = np.zeros((len(self.tests), 0)) if passes is None else passes
        return self._best(("symbol", 0), table, 1.0 * passes, {})

    def _known(self, expression: Expression) -> _Reached:
        if expression[0] == "test":
            return _Reached(self.tests[[expression[1]]], np.zeros(1))
        return self._reached.get(expression, _Reached(np.zeros(0, int), np.zeros(0)))

    def _extend(self) -> None:
        is_growing = True
        while is_growing:
            is_growing = False
            for symbol in self.productions.order:
                parts = [
                    (self._update(self.productions.expressions[x]), self._costs[x])
                    for x in self.productions.of(symbol)
                ]
                before = self._known(("symbol", symbol)).costs
                after = self._reached["symbol", symbol] = self._cheapest(
                    np.concatenate([part.tables for part, _ in parts]),
                    np.concatenate([part.costs + cost for part, cost in parts]),
                )
                is_growing |= len(after.costs) > len(before) or bool(
                    (after.costs < before - _TIE / 10).any()
                )

    def _cheapest(self, tables: Indices, costs: Floats) -> _Reached:
        order = np.argsort(costs, kind="stable")[: np.count_nonzero(costs <= self._limit)]
        order = order[np.sort(np.unique(tables[order], return_index=True)[1])]
        return _Reached(tables[order], costs[order])

    def _update(self, expression: Expression) -> _Reached:
        kind, *operands = expression
        if kind == "not":
            tables, costs = self._update(operands[0])
            self._reached[expression] = _Reached(self.tests[1] - tables, costs)
        elif kind in OPERATORS:
            a, b = map(self._update, operands)
            ends = np.searchsorted(b.costs, self._limit - a.costs, "right")
            self._n_pairs += int(ends.sum())
            if self._n_pairs > _MAX_PAIRS:
                raise IntractableModelError(
                    f"A concept's likeliest formula has a prior below {math.exp(-self._limit):.0e}, and "
                    'finding it takes too long. Ask for fewer, allow more noise, or use inference="mcmc".'
                )
            _relax(costs := np.full(self.tests[1] + 1, np.inf), a, b, ends, OPERATORS[kind])
            tables = np.flatnonzero(costs < np.inf)
            tables = tables[np.argsort(costs[tables])]
            self._reached[expression] = _Reached(tables, costs[tables])
        return self._known(expression)

    def _cost(self, expression: Expression, table: int) -> float:
        tables, costs = self._known(expression)
        return float(costs[tables == table].min(initial=np.inf))

    def _best(
        self,
        expression: Expression,
        table: int,
        passes: Floats,
        found: dict[tuple[Expression, int], Best],
    ) -> Best:
        if (expression, table) not in found:
            ties = list(self._ties(expression, table, passes, found))
            count = sum(each.n_tied for each in ties)
            holds = sum(each.holds * (each.n_tied / count) for each in ties)
            first = min(each.derivation for each in ties)
            found[expression, table] = Best(first, count, np.asarray(holds))
        return found[expression, table]

    def _ties(
        self,
        expression: Expression,
        table: int,
        passes: Floats,
        found: dict[tuple[Expression, int], Best],
    ) -> Iterator[Best]:
        (kind, *operands), cost = expression, self._cost(expression, table)
        if kind == "test":
            yield Best((), 1, passes[operands[0]])
        elif kind == "not":
            best = self._best(operands[0], int(self.tests[1]) - table, passes, found)
            yield best._replace(holds=1 - best.holds)
        elif kind == "symbol":
            for each in self.productions.of(operands[0]):
                inner = self.productions.expressions[each]
                if self._costs[each] + self._cost(inner, table) <= cost + _TIE:
                    best = self._best(inner, table, passes, found)
                    yield best._replace(derivation=(each, *best.derivation))
        else:
            for pair in self._pairs(expression, table, cost):
                a, b = (self._best(x, t, passes, found) for x, t in zip(operands, pair))
                both = a.holds * b.holds
                holds = both if kind == "and" else a.holds + b.holds - both * (1 + (kind == "xor"))
                yield Best(a.derivation + b.derivation, a.n_tied * b.n_tied, holds)

    def _pairs(self, expression: Expression, table: int, cost: float) -> Iterator[tuple[int, int]]:
        """The operands' tables that make this one at this cost, found from the side that has fewer."""
        kind, *operands = expression
        sides = [self._known(each) for each in operands]
        if kind != "xor":
            sides = [
                _Reached(*(x[_BITWISE[kind](side.tables, table) == table] for x in side))
                for side in sides
            ]
        for order in (1, -1):
            # One of the two costs at most half, and there are far fewer such tables.
            a, b = sides[::order]
            for i in range(np.searchsorted(a.costs, cost / 2 + order * _TIE)):
                low, high = np.searchsorted(b.costs, cost - a.costs[i] + np.array([-_TIE, _TIE]))
                near = b.tables[low:high]
                for other in near[_BITWISE[kind](a.tables[i], near) == table].tolist():
                    yield (int(a.tables[i]), other) if order == 1 else (other, int(a.tables[i]))
