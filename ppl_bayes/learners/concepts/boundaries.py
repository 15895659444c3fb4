"""The most specific and the most general conjunctions that fit the rows (Mitchell 1997, ch. 2)."""

from collections.abc import Sequence

import numpy as np

from ppl_bayes.errors import IntractableModelError
from ppl_bayes.learners.concepts.listed import EMPTY, ListedProblem

_MAX_GENERAL = 2000

type Literals = frozenset[tuple[int, int]]  # (slot, test)


def boundaries(problem: ListedProblem) -> tuple[list[str], list[str]]:
    """S and G, both empty if no conjunction fits."""
    labels = problem.labels
    passes = {
        (place, test): row
        for place, slot in enumerate(problem.slots)
        for test, row in enumerate(slot.passes(problem.cells, slice(None)))
        if test and row[labels].all()
    }
    excluders = {
        frozenset(x for x, row in passes.items() if not row[i]) for i in np.flatnonzero(~labels)
    }
    general = _smallest_hitting_sets(sorted(excluders, key=len))

    def words(literals: Literals) -> str:
        chosen = dict(literals)
        return problem.rule(np.array([chosen.get(place, 0) for place in range(len(problem.slots))]))

    if problem.space.has_empty_concept and not labels.any():
        return [problem.rule(np.array([EMPTY]))], sorted(map(words, general)) or ["never"]
    return [words(frozenset(passes))] * bool(general), sorted(map(words, general))


def _smallest_hitting_sets(sets: Sequence[Literals]) -> list[Literals]:
    """Specialise each hypothesis just enough to exclude each negative row in turn."""
    found: list[Literals] = [frozenset()]
    for each in sets:
        kept = [h for h in found if h & each]
        grown = {h | {x} for h in found if not h & each for x in each if x[0] not in dict(h)}
        found = kept + [h for h in grown if not any(other <= h for other in kept)]
        if len(found) > _MAX_GENERAL:
            raise IntractableModelError(f"The general boundary has over {_MAX_GENERAL:,} members.")
    return found
