"""The prior over truth tables, which is the least fixed point of the grammar's equations.

    P_X = sum over X's productions of weight x (the convolution of their symbols' laws)

Iterating from 0 only adds mass, so what is not yet reached bounds the error of any probability. A
production ``A op X`` is solved for X at once, which finishes such grammars as DNF's in one sweep.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.learners.concepts.grammar.convolution import OPERATORS, ROUNDING, convolve
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.grammar.space import Expression
from ppl_bayes.learners.concepts.grammar.weights import WeightRule

_BATCH = 2**15  # masses solved together
_MAX_SWEEPS = 3000


class _Law(NamedTuple):
    masses: Floats  # (tables, batch)
    unreached: Floats  # (batch,); 1 less their sum would round to 0 far too soon


class _Equations:
    """``tests`` has each test's table, and ``weights`` is ``(productions, batch)``."""

    def __init__(self, productions: Productions, tests: Indices, weights: Floats) -> None:
        self.productions, self.tests, self.weights = productions, tests, weights
        self.shape, self.n_convolutions = (int(tests[1]) + 1, weights.shape[1]), 0
        self.symbols = [x for x in productions.order if x < productions.n_named]
        self.laws = {x: _Law(np.zeros(self.shape), np.ones(self.shape[1])) for x in self.symbols}

    def solve(self, tolerance: float) -> _Law:
        for _ in range(_MAX_SWEEPS):
            for symbol in self.symbols:
                if self.laws[symbol].unreached.any():
                    self.laws[symbol] = self._solved_for(symbol)
            if self.laws[0].unreached.mean() <= tolerance:
                break
        return self.laws[0]

    def possible(self) -> Mask:
        """Which tables some formula has, however small its prior."""
        is_growing = True
        while is_growing:
            is_growing = False
            for symbol in self.symbols:
                before, masses = self.laws[symbol].masses, np.zeros(self.shape)
                for each in self.productions.of(symbol):
                    masses += self._law(self.productions.expressions[each], is_flat=True).masses
                self.laws[symbol] = self.laws[symbol]._replace(masses=masses)
                is_growing |= bool(np.count_nonzero(masses) > np.count_nonzero(before))
        return self.laws[0].masses[:, 0] > 0

    def _solved_for(self, symbol: int) -> _Law:
        """Productions ``A op symbol``, for the weightiest op, make a geometric series."""
        own, steps = ("symbol", symbol), dict[str, dict[int, Expression]]()
        for each in self.productions.of(symbol):
            kind, *operands = self.productions.expressions[each]
            if kind in OPERATORS and own in operands:
                steps.setdefault(kind, {})[each] = operands[operands[0] == own]
        operator = max(
            steps, key=lambda x: self.productions.chances[list(steps[x])].sum(), default=""
        )
        solved = steps.get(operator, {})
        others = {
            x: self.productions.expressions[x]
            for x in self.productions.of(symbol)
            if x not in solved
        }
        rest = self._mixture(others)
        if not solved:
            return rest
        step, self.n_convolutions = self._mixture(solved), self.n_convolutions + 1
        ending = self.weights[list(others)].sum(axis=0)
        return _Law(
            convolve(step.masses, rest.masses, OPERATORS[operator], True),
            (rest.unreached + step.unreached) / (ending + step.unreached),
        )

    def _mixture(self, expressions: dict[int, Expression]) -> _Law:
        total = _Law(np.zeros(self.shape), np.zeros(self.shape[1]))
        for production, expression in expressions.items():
            self._add(total, expression, self.weights[production])
        return total

    def _add(self, total: _Law, expression: Expression, weight: Floats) -> None:
        """Tests, and the symbols that only pick one, need no array of their own."""
        kind, number = expression[:2]
        if kind == "test":
            total.masses[self.tests[number]] += weight
        elif kind == "symbol" and number not in self.laws:
            for each in self.productions.of(number):
                self._add(total, self.productions.expressions[each], weight * self.weights[each])
        else:
            for sums, part in zip(total, self._law(expression)):
                sums += weight * part

    def _law(self, expression: Expression, *, is_flat: bool = False) -> _Law:
        """If it ``is_flat``, operands have one mass on all their tables, so that none is lost to rounding."""
        kind, *operands = expression
        if kind == "symbol" and operands[0] in self.laws:
            return self.laws[operands[0]]
        if kind in ("symbol", "test"):
            self._add(law := self._mixture({}), expression, np.ones(self.shape[1]))
            return law
        laws = [self._law(each, is_flat=is_flat) for each in operands]
        if kind == "not":
            return _Law(laws[0].masses[::-1].copy(), laws[0].unreached)
        (a, a_left), (b, b_left), self.n_convolutions = *laws, self.n_convolutions + 1
        if is_flat:
            a, b = (a > 0) / len(a), (b > 0) / len(b)
        return _Law(convolve(a, b, OPERATORS[kind], False), a_left + b_left * (1 - a_left))


@dataclass(frozen=True)
class Prior:
    """``tests`` has each test's truth table, as the bits of a number."""

    productions: Productions
    tests: Indices
    rule: WeightRule
    tolerance: float = 1e-12  # the mass to leave unreached

    @property
    def n_tables(self) -> int:
        return int(self.tests[1]) + 1

    @property
    def rounding(self) -> float:
        """The most mass that convolutions can misplace."""
        return ROUNDING * self.n_tables**2 * self.productions.mean_length

    @cached_property
    def work(self) -> float:
        """In steps of a transform, counted by solving the same equations for no rows."""
        trial = _Equations(self.productions, 0 * self.tests, self.rule.repeats[0].weights[:, :64])
        trial.solve(self.tolerance)
        steps = (1 + trial.n_convolutions) * self.n_tables * (8 + math.log2(self.n_tables))
        return steps * self.rule.size

    def _laws(self, weights: Floats) -> Iterator[tuple[slice, _Law]]:
        for start in range(0, weights.shape[1], step := max(1, _BATCH // self.n_tables)):
            part = slice(start, start + step)
            yield (
                part,
                _Equations(self.productions, self.tests, weights[:, part]).solve(self.tolerance),
            )

    @cached_property
    def solved(self) -> tuple[Floats, Floats, float]:
        """Each table's mass and its standard error; and the most mass that is missing or misplaced."""
        masses, unreached = np.zeros((len(self.rule.repeats), self.n_tables)), 0.0
        for total, points in zip(masses, self.rule.repeats):
            for part, law in self._laws(points.weights):
                total += law.masses @ points.shares[part]
                unreached += law.unreached @ points.shares[part] / len(masses)
        errors = masses.std(axis=0) / math.sqrt(max(len(masses) - 1, 1))
        return masses.mean(axis=0), errors, unreached + self.rounding

    def refined(self, gains: Floats) -> "Prior":
        """With twice the points, drawn to the weights that favour the tables with these likelihoods."""
        evidences = [
            gains @ law.masses
            for points in self.rule.repeats
            for _, law in self._laws(points.weights)
        ]
        return replace(self, rule=self.rule.refined(np.concatenate(evidences)))

    @cached_property
    def possible(self) -> Mask:
        return _Equations(
            self.productions, self.tests, self.productions.chances[:, None]
        ).possible()

    def with_row(self, passes: Mask) -> "Prior":
        """A new row is the highest bit."""
        return replace(self, tests=self.tests + self.n_tables * passes)
