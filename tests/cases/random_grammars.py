"""Random grammars, and what they mean by slow and obvious means. A table has a bit for each instance."""

import itertools
import math
import operator
from collections import defaultdict

import numpy as np

LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def random_rules(rng):
    """Each symbol's (production as a tree, weight). They may never finish."""
    symbols = ["S", "Term", "p_2"][: rng.integers(1, 4)]

    def tree(depth):
        kind = (
            rng.choice(["leaf", "not", *LOGIC], p=[0.35, 0.1, 0.2, 0.2, 0.15]) if depth else "leaf"
        )
        if kind == "leaf":
            return str(rng.choice(["TEST", "TEST", "TEST", "true", "false", *symbols, *symbols]))
        return (str(kind), *(tree(depth - 1) for _ in range(1 if kind == "not" else 2)))

    def productions(place):
        last = str(rng.choice(["TEST", *symbols[place + 1 :]]))
        others = [(tree(2), rng.uniform(0.1, 1)) for _ in range(rng.integers(1, 4))]
        return list(({last: rng.uniform(1, 4)} | dict(others)).items())

    return {symbol: productions(place) for place, symbol in enumerate(symbols)}


def written(rules, rng):
    def text(tree, outer=0):
        if isinstance(tree, str):
            return tree
        binding = ["or", "xor", "and", "not"].index(tree[0]) + 1
        word = tree[0].upper() if rng.random() < 0.2 else tree[0]
        parts = [text(each, binding) for each in tree[1:]]
        joined = f"{word} {parts[0]}" if tree[0] == "not" else f" {word}  ".join(parts)
        return f"({joined})" if binding < outer or rng.random() < 0.2 else joined

    scale, found = 10 ** rng.uniform(-3, 3), {symbol: defaultdict(float) for symbol in rules}
    for symbol, productions in rules.items():
        for tree, weight in productions:
            found[symbol][text(tree)] += scale * weight
    return {symbol: dict(each) for symbol, each in found.items()}


def instances(sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def column_tests(sizes):
    """Each column's tests, as tables."""
    grid = instances(sizes)
    return [
        [sum(1 << i for i, row in enumerate(grid) if row[column] == value) for value in range(size)]
        for column, size in enumerate(sizes)
    ]


def expanded(rules, sizes, total=np.add):
    """Each table's prior, by trying every pair of operands at ever greater depth.

    With ``np.maximum`` for the total, it is the prior of its likeliest formula.
    """
    tables = np.arange(2 ** math.prod(sizes))
    laws = {name: np.zeros(len(tables)) for name in [*rules, "TEST", "true", "false"]}
    laws["false"][0] = laws["true"][-1] = 1
    for tests in column_tests(sizes):
        total.at(laws["TEST"], tests, 1 / len(sizes) / len(tests))

    def law(tree):
        if isinstance(tree, str):
            return laws[tree]
        if tree[0] == "not":
            return law(tree[1])[::-1]
        found, a, b = np.zeros(len(tables)), law(tree[1]), law(tree[2])
        s, u = np.flatnonzero(a), np.flatnonzero(b)
        total.at(found, LOGIC[tree[0]](s[:, None], u).ravel(), np.outer(a[s], b[u]).ravel())
        return found

    while True:
        before = dict(laws)
        for symbol, productions in rules.items():
            whole = sum(weight for _, weight in productions)
            laws[symbol] = total.reduce(
                [weight / whole * law(tree) for tree, weight in productions]
            )
        if all(np.allclose(laws[x], before[x], rtol=1e-12, atol=0) for x in rules):
            return laws["S"]


def simulated(rules, sizes, rng, concentration=None):
    """One formula's table."""
    tests, everything, known = column_tests(sizes), 2 ** math.prod(sizes) - 1, {}

    def pick(name, weights):
        if name not in known:
            chances = np.divide(weights, sum(weights))
            if concentration:
                chances = rng.dirichlet(concentration * len(chances) * chances)
            known[name] = np.cumsum(chances)[:-1]
        return np.searchsorted(known[name], rng.random())

    # A stack, since under a Dirichlet prior some formulas are very deep.
    waiting, values = ["S"], []
    while waiting:
        tree = waiting.pop()
        if isinstance(tree, tuple):
            waiting += tree
        elif tree in LOGIC:
            values.append(LOGIC[tree](values.pop(), values.pop()))
        elif tree == "not":
            values.append(everything - values.pop())
        elif tree == "TEST":
            column = pick("TEST", [1] * len(tests))
            values.append(tests[column][pick(column, [1] * len(tests[column]))])
        elif tree in rules:
            waiting.append(rules[tree][pick(tree, [weight for _, weight in rules[tree]])][0])
        else:
            values.append(everything * (tree == "true"))
    return values[0]
