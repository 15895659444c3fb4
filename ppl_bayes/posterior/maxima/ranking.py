"""Ranked states as hypotheses, with their ties."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl_bayes.base.ties import tie_margin, ties_for_best
from ppl_bayes.collapse.discrete.solver import MAX_LISTED_TIES, Ranking
from ppl_bayes.graph.pymc.quantities import Quantity
from ppl_bayes.posterior.hypothesis import Hypothesis
from ppl_bayes.posterior.queries.tables import joint
from ppl_bayes.posterior.solution import Solution

_TIE_IN_ERRORS = 5.0  # standard errors of one probability, which is 3.5 of a difference


def top_of_quantities(
    solution: Solution, quantities: Sequence[Quantity], k: int
) -> list[Hypothesis]:
    """The most probable joint values of quantities that need not be free variables."""
    distinct, chances, error = joint(solution, quantities)
    total, scores = solution.log_mass, np.log(chances) + solution.log_mass
    slack = 2 * solution.accuracy.estimated + _TIE_IN_ERRORS * error / chances.max()
    order = np.argsort(-scores, kind="stable")[: k + MAX_LISTED_TIES]
    n_best = int(ties_for_best(scores, slack).sum())
    ends = np.cumsum([each.nodes.size for each in quantities])

    def labelled(place: int) -> list[dict[str, Any]]:
        parts = zip(quantities, np.split(distinct[:, order[place]], ends))
        return [{x.name: part.reshape(x.nodes.shape).astype(x.dtype)[()] for x, part in parts}]

    return hypotheses(Ranking(scores[order], order, n_best), labelled, total, slack, k)


def hypotheses(
    ranking: Ranking,
    labelled: Callable[[int], list[dict[str, Any]]],
    log_total: float | None,
    slack: float,
    k: int,
) -> list[Hypothesis]:
    scores, start = ranking.scores, 0
    found: list[Hypothesis] = []
    while start < len(scores) and len(found) < k:
        score = float(scores[start])
        stop = int((scores >= score - tie_margin(score, slack)).sum())
        level = [state for place in range(start, stop) for state in labelled(place)]
        count = None if stop == k + MAX_LISTED_TIES else len(level)
        if start == 0:
            count = max(ranking.n_best, stop) + len(level) - stop
        probability = None if log_total is None else math.exp(min(score - log_total, 0))
        for place, state in enumerate(level):
            ties = level[:MAX_LISTED_TIES]
            ties[min(place, len(ties) - 1)] = state
            found.append(Hypothesis(state, score, probability, count, tuple(ties)))
        start = stop
    return found[:k]
