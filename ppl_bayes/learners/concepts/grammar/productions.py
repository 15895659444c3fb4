"""A grammar on a table's columns, with everything numbered.

A *derivation* is a formula as the productions that make it, each before those of its own symbols.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import gammaln

from ppl_bayes.base.arrays import Array, Indices, Mask
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.grammar.space import CONSTANTS, TEST, Expression, Grammar, names
from ppl_bayes.learners.concepts.spaces import answers, decoded

type Derivation = Sequence[int] | Indices
type _Words = tuple[str, str]  # the text, and its outermost operator

_MAX_CELLS = 2**28  # tests times rows
_NEUTRAL = {"and": "always", "or": "never", "xor": "never"}


def _used(grammar: Grammar) -> set[str]:
    return {name for each in grammar.parsed().values() for x, _ in each for name in names(x)}


def reads_columns(grammar: Grammar) -> bool:
    """Whether ``TEST`` is used, and asks which value a column has."""
    used = _used(grammar)
    return TEST in used and (not grammar.tests or not used.isdisjoint(grammar.tests))


class Productions:
    """An expression's leaves are now ("symbol", number) or ("test", number). Symbol 0 is the start.

    The user's symbols come first. ``TEST`` is one more, and so is each column that it can pick.
    """

    def __init__(self, grammar: Grammar, columns: Sequence[Attribute]) -> None:
        self.grammar, self.columns, parsed = grammar, columns, grammar.parsed()
        self.n_named, self.test_words = len(parsed), ["never", "always"]
        self._own_tests: list[Any] = []
        self._reads_columns = reads_columns(grammar)
        leaves = {name: ("symbol", place) for place, name in enumerate([*parsed, TEST])}
        leaves |= {name: ("test", place) for place, name in enumerate(CONSTANTS)}
        picks = []
        for column in columns if self._reads_columns else ():
            picks.append([self._test(f"{column.name} = {label}") for label in column.labels])

        def numbered(expression: Expression) -> Expression:
            kind, *operands = expression
            if kind == "name" and operands[0] not in leaves:
                self._own_tests.append(operands[0])
                leaves[operands[0]] = self._test(str(operands[0]))
            return leaves[operands[0]] if kind == "name" else (kind, *map(numbered, operands))

        rules = [[(numbered(x), chance) for x, chance in each] for each in parsed.values()]
        if picks := [each for each in picks if each]:
            picks.insert(0, [("symbol", len(rules) + 1 + place) for place in range(len(picks))])
        elif grammar.tests and not self._own_tests and TEST in _used(grammar):
            self._own_tests = list(grammar.tests)
            picks = [[self._test(str(name)) for name in grammar.tests]]
        elif self._reads_columns:
            raise ValueError("`TEST` has nothing to pick, as no column has a value.")
        rules += [[(x, 1 / len(each)) for x in each] for each in picks]
        sizes = [len(each) for each in rules]
        self.expressions = [x for each in rules for x, _ in each]
        self.chances = np.array([chance for each in rules for _, chance in each])
        self.starts, self.owners = (
            np.append(0, np.cumsum(sizes)),
            np.repeat(range(len(sizes)), sizes),
        )
        self.children = [list(_symbols(x)) for x in self.expressions]
        self.alphas = None
        if grammar.concentration is not None:
            self.alphas = grammar.concentration * np.repeat(sizes, sizes) * self.chances

    def _test(self, words: str) -> Expression:
        self.test_words.append(words)
        return "test", len(self.test_words) - 1

    def of(self, symbol: int) -> range:
        return range(self.starts[symbol], self.starts[symbol + 1])

    @cached_property
    def _graph(self) -> nx.DiGraph:
        edges = [(int(owner), x) for owner, each in zip(self.owners, self.children) for x in each]
        return nx.compose(nx.empty_graph(1, nx.DiGraph), nx.DiGraph(edges))

    @cached_property
    def order(self) -> list[int]:
        """The symbols, each after those that it uses, as far as circles allow."""
        return list(nx.dfs_postorder_nodes(self._graph, 0))

    @property
    def n_formulas(self) -> int | None:
        """None if there is no end to them."""
        if not nx.is_directed_acyclic_graph(self._graph):
            return None
        counts: dict[int, int] = {}
        for symbol in self.order:
            counts[symbol] = sum(
                np.prod([counts[x] for x in self.children[each]], dtype=object)
                for each in self.of(symbol)
            )
        return counts[0]

    @cached_property
    def mean_length(self) -> float:
        """Of a derivation, at the mean weights."""
        system = np.eye(len(self.starts) - 1)
        for owner, chance, children in zip(self.owners, self.chances, self.children):
            np.subtract.at(system[owner], children, chance)
        return float(np.linalg.solve(system, np.ones(len(system)))[0])

    def passes(self, cells: Cells) -> Mask:
        """``(tests, rows)``, for rows that lack no value."""
        if (size := len(self.test_words) * len(cells[0])) > _MAX_CELLS:
            raise IntractableModelError(
                f"The grammar's tests on these rows take {size:,} values, above the limit of {_MAX_CELLS:,}. "
                "Use fewer rows or columns, or leave out rows with gaps."
            )
        found: list[Array] = [np.repeat([[False], [True]], len(cells[0]), axis=1)]
        for column, each in zip(self.columns, cells) if self._reads_columns else ():
            codes = each if each.dtype.kind == "i" else column.codes(pd.Series(each))
            found.append(codes == np.arange(column.size)[:, None])
        if self._own_tests and (tests := self.grammar.tests):
            frame = pd.DataFrame({c.name: decoded(c, x) for c, x in zip(self.columns, cells)})
            for name in self._own_tests:
                found.append(answers(name, tests[name](frame.copy()), len(frame)))
                if (found[-1] % 1 != 0).any():
                    raise ValueError(
                        f"The test {name!r} returns chances, and must say true or false."
                    )
        return np.vstack(found) > 0

    def fold[T](
        self, derivation: Derivation, test: Callable[[int], T], join: Callable[..., T]
    ) -> T:
        """A formula's value from those of its tests, where ``join(operator, *operands)`` applies one."""
        stack: list[T] = []

        def value(expression: Expression) -> T:
            kind, *operands = expression
            if kind == "symbol":
                return stack.pop()
            return test(operands[0]) if kind == "test" else join(kind, *map(value, operands))

        for production in derivation[::-1]:
            stack.append(value(self.expressions[production]))
        return stack[0]

    def holds(self, derivation: Derivation, passes: Mask) -> Mask:
        return self.fold(derivation, passes.__getitem__, lambda kind, *x: _LOGIC[kind](*x))

    def words(self, derivation: Derivation) -> str:
        def test(number: int) -> _Words:
            return self.test_words[number], "=" * (" " in self.test_words[number])

        return self.fold(derivation, test, _joined)[0]

    def log_prior(self, derivation: Derivation) -> float:
        if self.alphas is None:
            return float(np.log(self.chances[list(derivation)]).sum())
        counts = np.bincount(derivation, minlength=len(self.alphas))
        totals, uses = (np.add.reduceat(x, self.starts[:-1]) for x in (self.alphas, counts))
        rising = gammaln(self.alphas + counts) - gammaln(self.alphas)
        return float(rising.sum() - (gammaln(totals + uses) - gammaln(totals)).sum())


_LOGIC: dict[str, Any] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_LOGIC["not"] = np.logical_not


def _symbols(expression: Expression) -> Iterator[int]:
    kind, *operands = expression
    if kind == "symbol":
        yield operands[0]
    for each in operands if kind in _LOGIC else ():
        yield from _symbols(each)


def _joined(operator: str, *operands: _Words) -> _Words:
    if operator == "not":
        text, inner = operands[0]
        return f"not ({text})" if inner else f"not {text}", "not"
    kept = [each for each in operands if each != (_NEUTRAL[operator], "")] or [operands[0]]
    if len(kept) == 1:
        return kept[0]
    texts = [text if inner in ("", "=", "not", operator) else f"({text})" for text, inner in kept]
    return f" {operator} ".join(texts), operator
