"""The most specific and the most general hypotheses that fit the rows, by candidate elimination.

Every test is a span of one column, and a hypothesis is as general as another if each of its spans
holds the other's. Mitchell (1997), "Machine Learning", chapter 2.
"""

import itertools
from functools import cache

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, Mask
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.learners.concepts.listed import ListedProblem
from ppl_bayes.learners.concepts.spaces import EMPTY

_MAX_GENERAL = 2000

type Choice = tuple[int, ...]  # a test of each slot


def boundaries(problem: ListedProblem) -> tuple[list[str], list[str]]:
    """S and G, both empty if no hypothesis fits."""
    slots = [_Candidates(problem, place) for place in range(len(problem.slots))]
    general = _general(slots)
    if problem.space.has_empty_concept and not problem.sure_labels.any():
        specific: list[Choice] = [(EMPTY,)]
        general = general or specific
    else:
        narrowest = itertools.product(*(extremes(x.spans, x.tests, widest=False) for x in slots))
        specific = [h for h in narrowest if not _covered(slots, h).any()]
    return sorted(map(problem.rule, specific)), sorted(map(problem.rule, general))


class _Candidates:
    """The tests of one slot that pass every positive row."""

    def __init__(self, problem: ListedProblem, place: int) -> None:
        if (spans := problem.slots[place].spans) is None:
            raise ValueError(
                "S and G boundaries are worked out for conjunctions, thresholds, intervals and "
                "rectangles, and this space is none of those."
            )
        self.spans, self.tests = spans, problem.tests_passing(place, problem.sure_labels)
        self._problem, self._place = problem, place
        self.narrowed = cache(self._narrowed)

    def negatives(self, test: int) -> Mask:
        """Which of the negative rows pass it."""
        return self._problem.passes(self._place, test)[~self._problem.sure_labels]

    def _narrowed(self, test: int, negative: int) -> list[int]:
        """The widest tests inside this one that the negative row fails."""
        row = int(np.flatnonzero(~self._problem.sure_labels)[negative])
        fails = ~self._problem.row_passes(self._place, row)[self.tests]
        inside = _holds(self.spans[test], self.spans[self.tests])
        return extremes(self.spans, self.tests[fails & inside], widest=True)


def _holds(outer: Floats, inner: Floats) -> Mask:
    """Spans are (column, low, high). The span of everything holds those of any column."""
    is_everything = (outer[..., 1] == -np.inf) & (outer[..., 2] == np.inf)
    within = (outer[..., 1] <= inner[..., 1]) & (inner[..., 2] <= outer[..., 2])
    return is_everything | ((outer[..., 0] == inner[..., 0]) & within)


def extremes(spans: Floats, tests: Indices, *, widest: bool) -> list[int]:
    """Those of the tests that no other holds; or else that hold no other."""
    if not widest and len(tests) > 1:
        tests = tests[np.isfinite(spans[tests, 1:]).any(axis=1)]  # but for the span of everything
    found, sign = [], 1 if widest else -1
    for column in np.unique(spans[tests, 0]):
        own = tests[spans[tests, 0] == column]
        lows, highs = sign * spans[own, 1:].T
        order = np.lexsort((-highs, lows))
        record = np.maximum.accumulate(highs[order])
        found += own[order][np.append(True, record[1:] > record[:-1])].tolist()
    return found


def _covered(slots: list[_Candidates], choice: Choice) -> Mask:
    return np.logical_and.reduce([slot.negatives(test) for slot, test in zip(slots, choice)])


def _general(slots: list[_Candidates]) -> list[Choice]:
    """Specialise each hypothesis just enough to exclude a negative row, until none is covered."""
    everything = (0,) * len(slots)
    found = {everything: _covered(slots, everything)}
    while (uncovered := np.logical_or.reduce(list(found.values()))).any():
        row = int(uncovered.argmax())
        kept = {h: covered for h, covered in found.items() if not covered[row]}
        grown = {
            (*h[:place], test, *h[place + 1 :])
            for h in found.keys() - kept.keys()
            for place, slot in enumerate(slots)
            for test in slot.narrowed(h[place], row)
        }
        everyone = np.array([*kept, *grown], int).reshape(-1, len(slots))
        spans = np.stack([slot.spans[tests] for slot, tests in zip(slots, everyone.T)], axis=1)
        for h, own in zip(grown, spans[len(kept) :]):
            if _holds(spans, own).all(axis=1).sum() == 1:
                kept[h] = _covered(slots, h)
            if len(kept) > _MAX_GENERAL:
                raise IntractableModelError(
                    f"The general boundary has over {_MAX_GENERAL:,} members."
                )
        found = kept
    return list(found)
