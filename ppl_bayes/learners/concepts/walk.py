"""Visits every hypothesis of a space depth first, on rows packed 64 to a word."""

from typing import NamedTuple

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.compiling import allocating, inlined
from ppl_bayes.learners.rows import count_ones, lowest_one


class Tests(NamedTuple):
    """One row for each test; slot ``s`` owns rows ``starts[s]`` to ``starts[s + 1]``."""

    starts: Array
    passes: Array  # (tests, words)
    wanted: Array  # (words,): the training rows that should pass all tests
    weight: Array
    log_weight: Array


@inlined
def next_prefix(
    t: Tests, choice: Array, covers: Array, weights: Array, logs: Array, first: bool
) -> bool:
    """Move on to the next choice of all slots but the last, and update what they cover."""
    last = len(choice) - 1
    slot = 0 if first else last - 1
    while not first:
        if slot < 0:
            return False
        choice[slot] += 1
        if choice[slot] < t.starts[slot + 1]:
            break
        choice[slot] = t.starts[slot]
        slot -= 1
    for s in range(slot, last):
        test = choice[s]
        weights[s + 1], logs[s + 1] = weights[s] * t.weight[test], logs[s] + t.log_weight[test]
        for word in range(covers.shape[1]):
            covers[s + 1, word] = covers[s, word] & t.passes[test, word]
    return True


@inlined
def count_errors(t: Tests, covers: Array, last: int, test: int) -> int:
    errors = 0
    for word in range(len(t.wanted)):
        errors += count_ones((covers[last, word] & t.passes[test, word]) ^ t.wanted[word])
    return errors


@allocating
def tally(t: Tests, log_likelihood: Array, n_best: int) -> tuple[Array, Array, Array, Array]:
    """By number of errors, the prior weight and count of hypotheses; and the best, with scores."""
    last = len(t.starts) - 2
    mass, count = np.zeros(len(log_likelihood)), np.zeros(len(log_likelihood), np.int64)
    scores, best = np.full(n_best, -np.inf), np.zeros((n_best, last + 1), np.int64)
    choice, covers = t.starts[:-1].copy(), ~np.zeros((last + 1, t.passes.shape[1]), np.uint64)
    weights, logs, first, worst, floor = np.ones(last + 1), np.zeros(last + 1), True, 0, -np.inf
    while next_prefix(t, choice, covers, weights, logs, first):
        first = False
        for test in range(t.starts[last], t.starts[last + 1]):
            errors = count_errors(t, covers, last, test)
            mass[errors] += weights[last] * t.weight[test]
            count[errors] += 1
            score = logs[last] + t.log_weight[test] + log_likelihood[errors]
            if score > floor:
                scores[worst] = score
                for s in range(last):
                    best[worst, s] = choice[s]
                best[worst, last] = test
                worst = int(np.argmin(scores))
                floor = scores[worst]
    return mass, count, scores, best


@allocating
def vote(
    t: Tests, log_likelihood: Array, floor: float, gains: Array, chances: Array
) -> tuple[Array, Array, Array]:
    """Over hypotheses that score at least ``floor``, sum ``weight * gains[errors]``.

    The first gain is summed for each new row that passes, and the others for all. New rows are the
    words of ``passes`` after the training rows'; and other new rows pass by ``(tests, rows)`` chances.
    """
    last, n_words = len(t.starts) - 2, len(t.wanted)
    votes, totals = np.zeros(64 * (t.passes.shape[1] - n_words)), np.zeros(gains.shape[1])
    choice, covers = t.starts[:-1].copy(), ~np.zeros((last + 1, t.passes.shape[1]), np.uint64)
    weights, logs, first = np.ones(last + 1), np.zeros(last + 1), True
    unsure, own = np.zeros(chances.shape[1]), np.zeros(chances.shape[1])
    while next_prefix(t, choice, covers, weights, logs, first):
        first, matters = False, False
        for test in range(t.starts[last], t.starts[last + 1]):
            errors = count_errors(t, covers, last, test)
            if not logs[last] + t.log_weight[test] + log_likelihood[errors] >= floor:
                continue
            weight = weights[last] * t.weight[test]
            for kind in range(len(totals)):
                totals[kind] += weight * gains[errors, kind]
            for word in range(n_words, covers.shape[1]):
                bits = covers[last, word] & t.passes[test, word]
                while bits:
                    votes[64 * (word - n_words) + lowest_one(bits)] += weight * gains[errors, 0]
                    bits &= bits - np.uint64(1)
            matters = True
            for row in range(len(own)):
                own[row] += weight * gains[errors, 0] * chances[test, row]
        for row in range(len(own) if matters else 0):
            for slot in range(last):
                own[row] *= chances[choice[slot], row]
            unsure[row], own[row] = unsure[row] + own[row], 0.0
    return votes, unsure, totals


@allocating
def at_levels(t: Tests, gains: Array, levels: Array) -> Array:
    """The choices at which the running sum of ``weight * gains[errors]`` passes each level; or else -1."""
    last = len(t.starts) - 2
    found, done, total = np.full((len(levels), last + 1), -1), 0, 0.0
    choice, covers = t.starts[:-1].copy(), ~np.zeros((last + 1, t.passes.shape[1]), np.uint64)
    weights, logs, first = np.ones(last + 1), np.zeros(last + 1), True
    while done < len(levels) and next_prefix(t, choice, covers, weights, logs, first):
        first = False
        for test in range(t.starts[last], t.starts[last + 1]):
            total += weights[last] * t.weight[test] * gains[count_errors(t, covers, last, test)]
            while done < len(levels) and levels[done] < total:
                for slot in range(last):
                    found[done, slot] = choice[slot]
                found[done, last], done = test, done + 1
    return found
