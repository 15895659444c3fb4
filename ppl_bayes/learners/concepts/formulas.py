"""A DNF formula as a set of terms, which many choices of tests spell.

Each of T slots takes term i with probability w_i, or stays unused with probability u. A formula
with the terms S is every choice in which each of S occurs and nothing else does, so

    P(S) = T! [x^T] exp(u x) prod over i in S of (exp(w_i x) - 1).

Flajolet and Sedgewick (2009), "Analytic Combinatorics", section II.3, on surjections.
"""

import math

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues
from ppl_bayes.base.compiling import allocating
from ppl_bayes.learners.concepts.walk import Tests, count_errors, next_prefix


def canonical(choices: Indices, unused: int) -> Indices:
    """Each formula's own spelling: its terms in order and once each, and then the unused slots."""
    ordered = np.sort(choices, axis=1)
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = unused
    return np.sort(ordered, axis=1)


@allocating
def log_spellings(weights: Floats, n_slots: int) -> float:
    """log of P(S) over the probability of its own spelling. The terms' weights are in units of u."""
    series = np.ones(n_slots + 1)
    for power in range(1, n_slots + 1):
        series[power] = series[power - 1] / power
    for weight in weights:  # times (exp(w x) - 1) / w
        for power in range(n_slots, -1, -1):
            total, term = 0.0, 1.0
            for own in range(1, power + 1):
                total += term * series[power - own]
                term *= weight / (own + 1)
            series[power] = total
    return math.log(series[n_slots]) + math.lgamma(n_slots + 1)


@allocating
def best_formulas(t: Tests, log_likelihood: LogValues, n_best: int) -> tuple[LogValues, Indices]:
    """The highest scores, and their formulas as places in a slot. The unused test is a slot's last."""
    last, unused = len(t.starts) - 2, t.starts[1] - 1
    most = (last + 1) * math.log(last + 2)  # no formula has more spellings, and none a likelier one
    scores, best = np.full(n_best, -np.inf), np.zeros((n_best, last + 1), np.int64)
    choice, covers = t.starts[:-1].copy(), ~np.zeros((last + 1, t.passes.shape[1]), np.uint64)
    weights, logs, first, worst = np.ones(last + 1), np.zeros(last + 1), True, 0
    places = np.zeros(last + 1, np.int64)
    while next_prefix(t, choice, covers, weights, logs, first):
        first, least, is_canonical = False, 0, True
        for slot in range(last):
            places[slot] = choice[slot] - t.starts[slot]
            is_canonical &= places[slot] >= least
            least = min(places[slot] + 1, unused)
        for place in range(least if is_canonical else unused + 1, unused + 1):
            test, places[last] = t.starts[last] + place, place
            score = logs[last] + t.log_weight[test]
            score += log_likelihood[count_errors(t, covers, last, test)]
            if score + most > scores[worst]:
                terms = t.weight[places[places < unused]] / t.weight[unused]
                score += log_spellings(terms, last + 1)
                if score > scores[worst]:
                    scores[worst], best[worst] = score, places
                    worst = int(np.argmin(scores))
    return scores, best
