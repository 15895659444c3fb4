"""A grammar as the user writes it: parsed, and shown to finish.

Let M[X, Y] be the mean number of Y in a production of X. Formulas have a finite mean length just when
the spectral radius of M is below 1 (Booth and Thompson 1973).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, reduce
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pyparsing as pp

from ppl_bayes.base.arguments import require_positive
from ppl_bayes.base.words import listing

# An operator and its operands, as ("and", a, b) or ("not", a); or ("name", text).
type Expression = tuple[Any, ...]
type Parsed = dict[str, list[tuple[Expression, float]]]

TEST, CONSTANTS = "TEST", ("false", "true")
_OPERATORS = ("and", "xor", "or")  # from the tightest, as Python's &, ^ and |
_LEAST_POWER = 0.3  # at which under 1% of formulas have ten million productions
_MAX_LENGTH = 1000  # characters of a production


@dataclass(frozen=True)
class Grammar:
    """Formulas that a probabilistic grammar makes, so that shorter ones are likelier.

    Parameters
    ----------
    rules : dict
        Each symbol's productions, as a dict of weights or as a list with equal weights. The first
        symbol is the start. A production joins symbols by ``and``, ``or``, ``not``, ``xor``, ``true``,
        ``false`` and brackets. ``TEST`` picks a column evenly, and then one of its values.
    tests : dict, optional
        Your own primitives by name, each a function from a DataFrame to booleans. Productions use
        the names. If they use none, ``TEST`` picks evenly among these instead.
    concentration : float, optional
        Integrate out the weights of every choice, under a Dirichlet prior whose mean is the given
        weights and whose parameters average this.

    Examples
    --------
    >>> Grammar({"S": ["TEST", "S and S", "S or S"]})
    Traceback (most recent call last):
    ValueError: `S` may never finish: each one leads to 1.33 more on average, ...
    """

    rules: Mapping[str, Mapping[str, float] | Sequence[str]]
    _: KW_ONLY
    tests: Mapping[str, Callable[..., Any]] | None = None
    concentration: float | None = None

    def __post_init__(self) -> None:
        if self.concentration is not None:
            require_positive("concentration", self.concentration)
        tests = {} if self.tests is None else self.tests
        if not isinstance(tests, Mapping) or not all(map(callable, tests.values())):
            raise ValueError("`tests` must be a dict of functions by name.")
        tail_power(self)

    def parsed(self) -> Parsed:
        """The symbols that the start can reach, each with its productions and their chances."""
        if not isinstance(self.rules, Mapping) or not self.rules:
            raise ValueError("`rules` must be a dict of each symbol's productions.")
        known = {TEST, *CONSTANTS, *(self.tests or ())}
        for symbol in self.rules:
            if symbol in known or not (isinstance(symbol, str) and _name().matches(symbol)):
                raise ValueError(
                    f"{symbol!r} cannot name a symbol. Use one word that is no test, operator or constant."
                )
        every = {symbol: list(_productions(symbol, given)) for symbol, given in self.rules.items()}
        for symbol, productions in every.items():
            for name in (name for each, _ in productions for name in names(each)):
                if name not in every and name not in known:
                    raise ValueError(
                        f"`{name}`, in a production of `{symbol}`, is not defined. "
                        f"There are {listing([*every, TEST, *(self.tests or ())], 20)}."
                    )
        start = next(iter(every))
        reached = {start, *nx.descendants(_uses(every), start)}
        return {symbol: each for symbol, each in every.items() if symbol in reached}


def _name() -> pp.ParserElement:
    keywords = pp.MatchFirst(map(_keyword, (*_OPERATORS, "not", *CONSTANTS)))
    return ~keywords + pp.Regex(r"[^\W\d]\w*")


def _keyword(word: str) -> pp.ParserElement:
    return pp.Regex(rf"(?i){word}\b").set_parse_action(pp.replace_with(word))


@cache
def _syntax() -> pp.ParserElement:
    def joined(operator: str) -> Callable[[pp.ParseResults], list[Expression]]:
        return lambda parts: [reduce(lambda left, right: (operator, left, right), parts)]

    whole, factor = pp.Forward(), pp.Forward()
    word = pp.MatchFirst([*map(_keyword, CONSTANTS), _name()])
    factor <<= (
        (_keyword("not") + factor).set_parse_action(lambda parts: [("not", parts[1])])
        | word.set_parse_action(lambda parts: [("name", parts[0])])
        | pp.Suppress("(") + whole + pp.Suppress(")")
    )
    level: pp.ParserElement = factor
    for operator in _OPERATORS:
        level = level + (_keyword(operator).suppress() + level)[...]
        level.set_parse_action(joined(operator))
    whole <<= level
    return whole


def _productions(symbol: str, given: Any) -> Iterator[tuple[Expression, float]]:
    if not isinstance(given, Mapping | list | tuple) or not given:
        raise ValueError(f"`{symbol}` needs a list of productions, or a dict of their weights.")
    pairs = list(given.items()) if isinstance(given, Mapping) else [(text, 1) for text in given]
    for text, weight in pairs:
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise ValueError(
                f"`{symbol}` gives {text!r} the weight {weight!r}, which is not a number from 0 up."
            )
    if not (total := sum(float(weight) for _, weight in pairs)):
        raise ValueError(f"`{symbol}` gives every production the weight 0.")
    for text, weight in pairs:
        if len(text := str(text)) > _MAX_LENGTH:
            raise ValueError(f"A production of `{symbol}` has over {_MAX_LENGTH:,} characters.")
        try:
            expression = _syntax().parse_string(text, parse_all=True)[0]
        except (pp.ParseException, RecursionError) as error:
            raise ValueError(
                f"The production {text!r} of `{symbol}` cannot be read from character "
                f"{getattr(error, 'col', 1)}. Join names by and, or, not, xor and brackets."
            ) from None
        if weight:
            yield expression, float(weight) / total


def names(expression: Expression) -> list[str]:
    """From left to right, with repeats."""
    kind, *operands = expression
    return operands if kind == "name" else [name for each in operands for name in names(each)]


def _uses(parsed: Parsed) -> nx.DiGraph:
    """An edge's weight is the mean number of the second symbol in a production of the first."""
    graph = nx.DiGraph()
    graph.add_nodes_from(parsed)
    for symbol, productions in parsed.items():
        for expression, chance in productions:
            for name in filter(parsed.__contains__, names(expression)):
                before = graph.get_edge_data(symbol, name, {"weight": 0})["weight"]
                graph.add_edge(symbol, name, weight=before + chance)
    return graph


def tail_power(grammar: Grammar) -> float:
    """The a for which a formula is longer than n with a chance like n^-a; infinite for fixed weights.

    Raises ``ValueError`` if formulas may never finish, or are too often too long.
    """
    graph, least = _uses(parsed := grammar.parsed()), math.inf
    for group in nx.strongly_connected_components(graph):
        circle = [symbol for symbol in parsed if symbol in group]
        own = {
            symbol: [sum(name in group for name in names(each)) for each, _ in parsed[symbol]]
            for symbol in circle
        }
        if min(map(min, own.values())):
            raise ValueError(
                f"`{circle[0]}` can never finish: each of its productions leads back to it."
            )
        radius = np.abs(np.linalg.eigvals(nx.to_numpy_array(graph, circle))).max()
        if radius > 1 - 1e-9:
            raise ValueError(
                f"`{circle[0]}` may never finish: each one leads to {radius:.3g} more on average, and that "
                "must be below 1. Give more weight to the productions that end."
            )
        if grammar.concentration is None or not radius:
            continue
        if branching := [x for x in circle if max(own[x]) > 1]:
            raise ValueError(
                f"With `concentration`, `{branching[0]}` may never finish: the weights could favour a "
                "production that leads back to it twice. Fix the weights, or let each lead back once at most."
            )
        power = grammar.concentration * sum(
            len(own[x]) * chance
            for x in circle
            for n, (_, chance) in zip(own[x], parsed[x])
            if not n
        )
        if (least := min(least, power)) < _LEAST_POWER:
            raise ValueError(
                f"With so low a `concentration`, `{circle[0]}` too often runs on for millions of steps. "
                f"It must be at least {grammar.concentration * _LEAST_POWER / power:.2g} for these weights."
            )
    return least


RATIONAL_RULES = Grammar({"D": ["C or D", "false"], "C": ["TEST and C", "true"]}, concentration=1)
