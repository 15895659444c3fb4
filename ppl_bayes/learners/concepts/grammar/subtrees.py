"""Metropolis moves on derivations, at several temperatures.

A move regrows a random subtree from the prior (Goodman and others 2008), wraps it in a new production,
or unwraps it. Under a Dirichlet prior the new productions come from a Polya urn that holds all the
others. Either way the prior cancels, and a move from n productions to m is accepted with the chance

    (n / m) (likelihood ratio)^beta.

Neighbouring temperatures swap in alternate pairs (Syed and others 2022).
"""

from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Indices, Mask
from ppl_bayes.base.compiling import allocating, compiled
from ppl_bayes.learners.concepts.grammar.convolution import AND, OPERATORS, OR
from ppl_bayes.learners.concepts.grammar.likelihood import Labels, fit
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.grammar.space import Expression
from ppl_bayes.learners.rows import pack

MAX_LENGTH = 4096  # productions in a formula
_NOT, _SYMBOL, _TEST = 3, 4, 5  # tokens, after the operators; test j is _TEST + j
_HOLE = -1


class Rules(NamedTuple):
    """``Productions`` as arrays, with each one's symbols and postfix tokens joined end to end."""

    starts: Indices
    owners: Indices
    weights: Floats
    urn: float  # what a production gains by each use
    child_starts: Indices
    children: Indices
    token_starts: Indices
    tokens: Indices
    tests: Array  # (tests, words of points)
    n_named: int
    max_depth: int


class Chain(NamedTuple):
    """Each rung's derivation; the last row is room for a proposal."""

    derivations: Indices
    lengths: Indices
    logs: Floats  # of the likelihoods
    rows: Indices  # that each rung has, from the coldest


def rules_of(productions: Productions, passes: Mask, max_depth: int = MAX_LENGTH) -> Rules:
    def postfix(expression: Expression) -> list[int]:
        kind, *operands = expression
        if kind in ("symbol", "test"):
            return [_SYMBOL if kind == "symbol" else _TEST + operands[0]]
        return [*(x for each in operands for x in postfix(each)), OPERATORS.get(kind, _NOT)]

    def joined(lists: list[list[int]]) -> tuple[Indices, Indices]:
        return np.cumsum([0, *map(len, lists)]), np.array([x for each in lists for x in each], int)

    alphas = productions.alphas
    return Rules(
        productions.starts,
        productions.owners,
        productions.chances if alphas is None else alphas,
        float(alphas is not None),
        *joined(productions.children),
        *joined(list(map(postfix, productions.expressions))),
        pack(passes),
        productions.n_named,
        max_depth,
    )


@compiled
def _end(rules: Rules, derivation: Indices, start: int) -> int:
    """Of the subtree that starts here."""
    waiting = 1
    while waiting:
        waiting += (
            rules.child_starts[derivation[start] + 1] - rules.child_starts[derivation[start]] - 1
        )
        start += 1
    return start


@compiled
def _own_child(rules: Rules, production: int, level: float) -> int:
    """The place of a random one of its symbols that is its owner too; -1 if there is none."""
    children = rules.children[rules.child_starts[production] : rules.child_starts[production + 1]]
    left = 0
    for child in children:
        left += child == rules.owners[production]
    left = int(level * left)
    for place, child in enumerate(children):
        left -= child == rules.owners[production]
        if left < 0:
            return place
    return -1


@compiled
def _pick(rules: Rules, weights: Floats, symbol: int, level: float) -> int:
    production, last = rules.starts[symbol], rules.starts[symbol + 1] - 1
    level *= weights[production : last + 1].sum()
    while production < last and level >= weights[production]:
        level, production = level - weights[production], production + 1
    weights[production] += rules.urn
    return production


@compiled
def _append(new: Indices, length: int, part: Indices) -> int:
    for i, production in enumerate(part):
        new[length + i] = production
    return length + len(part)


@allocating
def _propose(
    rules: Rules,
    old: Indices,
    new: Indices,
    weights: Floats,
    waiting: Indices,
    edits: float,
    rng: np.random.Generator,
) -> int:
    """The new length, or 0 for no move. ``edits`` is the share of moves that wrap or unwrap."""
    at, move = int(rng.random() * len(old)), rng.random()
    end, length = _end(rules, old, at), _append(new, 0, old[:at])
    if move < edits / 2:
        place = _own_child(rules, old[at], rng.random())
        if place < 0:
            return 0
        start = at + 1
        for _ in range(place):
            start = _end(rules, old, start)
        return _append(new, _append(new, length, old[start : _end(rules, old, start)]), old[end:])
    wraps = move < edits
    if rules.urn:
        weights[:] = rules.weights
        for i, production in enumerate(old):
            weights[production] += wraps or not at <= i < end
    waiting[0], n_waiting, room = rules.owners[old[at]], 1, MAX_LENGTH - len(old) + end
    while n_waiting:
        n_waiting -= 1
        if waiting[n_waiting] == _HOLE:
            length = _append(new, length, old[at:end])
        else:
            production = new[length] = _pick(rules, weights, waiting[n_waiting], rng.random())
            hole = _own_child(rules, production, rng.random()) if wraps and length == at else -1
            if wraps and length == at and hole < 0:
                return 0
            first, length = rules.child_starts[production], length + 1
            for k in range(rules.child_starts[production + 1] - 1, first - 1, -1):
                waiting[n_waiting], n_waiting = (
                    _HOLE if k - first == hole else rules.children[k],
                    n_waiting + 1,
                )
        if length + n_waiting > room:
            return 0
    return _append(new, length, old[end:])


@compiled
def _evaluate(rules: Rules, derivation: Indices, values: Array, depths: Indices) -> bool:
    """Leaves the table in ``values[0]``, and says whether the formula is shallow enough.

    Finished subtrees pile up from the start of ``values``, and a production works down from its end.
    """
    n_done, n_words = 0, values.shape[1]
    for production in derivation[::-1]:
        top, depth = len(values), 0
        for token in rules.tokens[
            rules.token_starts[production] : rules.token_starts[production + 1]
        ]:
            if token >= _SYMBOL:
                top, n_done = top - 1, n_done - (token == _SYMBOL)
                source = values[n_done] if token == _SYMBOL else rules.tests[token - _TEST]
                depth = max(depth, depths[n_done] * (token == _SYMBOL))
                for w in range(n_words):
                    values[top, w] = source[w]
            else:
                top += token != _NOT
                for w in range(n_words):
                    a, b = (
                        values[top, w],
                        rules.tests[1, w] if token == _NOT else values[top - 1, w],
                    )
                    values[top, w] = a & b if token == AND else a | b if token == OR else a ^ b
        for w in range(n_words):
            values[n_done, w] = values[top, w]
        depths[n_done], n_done = depth + (rules.owners[production] < rules.n_named), n_done + 1
    return depths[0] <= rules.max_depth


@allocating
def advance(
    rules: Rules,
    labels: Labels,
    chain: Chain,
    betas: Floats,
    edits: float,
    n_draws: int,
    thinning: int,
    rng: np.random.Generator,
) -> tuple[list[Indices], Floats]:
    """The coldest rung's draws, and how often each pair of neighbours refused to swap."""
    spare = MAX_LENGTH + len(rules.tokens)
    values, depths = np.empty((spare, rules.tests.shape[1]), np.uint64), np.zeros(spare, np.int64)
    weights, waiting, right = (
        rules.weights.copy(),
        np.empty(spare, np.int64),
        np.empty(len(labels.unsure_labels)),
    )
    (derivations, lengths, logs, rows), draws, refusals = chain, [], np.zeros(len(betas) - 1)
    for scan in range(n_draws * thinning):
        for rung, beta in enumerate(betas):
            old, new = rows[rung], rows[-1]
            length = _propose(
                rules,
                derivations[old, : lengths[old]],
                derivations[new],
                weights,
                waiting,
                edits,
                rng,
            )
            if length and _evaluate(rules, derivations[new, :length], values, depths):
                lengths[new], logs[new] = length, fit(values[0], labels, right)[0]
                if np.log(rng.random() * length / lengths[old]) < beta * (logs[new] - logs[old]):
                    rows[rung], rows[-1] = new, old
        for rung in range(len(betas) - 1):
            gain = (betas[rung] - betas[rung + 1]) * (logs[rows[rung + 1]] - logs[rows[rung]])
            chance = np.exp(min(gain, 0.0))
            refusals[rung] += (1 - chance) / (n_draws * thinning)
            if (scan + rung) % 2 and rng.random() < chance:
                rows[rung], rows[rung + 1] = rows[rung + 1], rows[rung]
        if (scan + 1) % thinning == 0:
            draws.append(derivations[rows[0], : lengths[rows[0]]].copy())
    return draws, refusals
