"""A prior of the user's own: one weight for each rule of a space, found by the rule's words."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.base.words import listing, plural
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.spaces import EMPTY, Listed, Slot, Space, require_listable

NAMED_PRIORS = ("uniform", "description_length")


def all_rules(space: Space, slots: Sequence[Slot]) -> tuple[Indices, list[str]]:
    """Every hypothesis once, as its ``(hypotheses, slots)`` choice of tests and in words."""
    sizes = [len(slot.words) for slot in slots]
    what = "rules for your prior to weigh"
    if space.is_unordered:
        unused, counts = sizes[0] - 1, range(len(sizes) + 1)
        require_listable(sum(math.comb(unused, count) for count in counts), what)
        sets = (x for count in counts for x in itertools.combinations(range(unused), count))
        choices = np.array([(*x, *[unused] * (len(sizes) - len(x))) for x in sets])
    else:
        require_listable(math.prod(sizes), what)
        choices = np.array(list(np.ndindex(*sizes)))
    if space.has_empty_concept:
        choices = np.vstack([choices, np.full(len(sizes), EMPTY)])
    return choices, [space.words(slots, choice) for choice in choices.tolist()]


def read_weights(prior: Any, space: Space, columns: Sequence[Attribute]) -> Floats:
    """In the order of ``all_rules``."""
    _, rules = all_rules(space, space.slots(columns))
    if isinstance(prior, Mapping | pd.Series):
        given = _by_name({str(name): weight for name, weight in prior.items()}, rules)
    elif callable(prior):
        given = [prior(rule) for rule in rules]
    elif isinstance(space, Listed) and np.shape(prior) == (len(rules),):
        given = list(prior)
    else:
        raise ValueError(
            f"`prior` must be one of {', '.join(NAMED_PRIORS)}; a dict of weights by rule; or a "
            f"function from a rule's words to its weight. It cannot be {prior!r}."
        )
    for rule, weight in zip(rules, given):
        is_number = np.ndim(weight) == 0 and hasattr(weight, "__float__")
        if isinstance(weight, str) or not (is_number and 0 <= float(weight) < math.inf):
            raise ValueError(
                f"`prior` gives {rule!r} the weight {weight!r}, which is not a number from 0 up."
            )
    if not (weights := np.array(given, float)).any():
        raise ValueError("`prior` gives every rule the weight 0.")
    return weights


def _by_name(weights: Mapping[str, Any], rules: list[str]) -> list[Any]:
    if unknown := sorted(weights.keys() - set(rules)):
        raise ValueError(
            f"`prior` names {unknown[0]!r}, which is no rule of this space. Its rules are "
            f"{listing(map(repr, rules))}."
        )
    if absent := [rule for rule in rules if rule not in weights]:
        raise ValueError(
            f"`prior` has no weight for {plural(len(absent), 'rule')}: {listing(map(repr, absent), 4)}. "
            "Weigh them all, or give a function such as `lambda rule: weights.get(rule, 1)`."
        )
    return [weights[rule] for rule in rules]


class Weighted(Space):
    """The rules of a space that have a positive weight, as the tests of one slot."""

    def __init__(self, space: Space, weights: Floats) -> None:
        self._space, self._weights = space, weights
        self.needs_whole_rows = space.needs_whole_rows

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        space, kept = self._space, np.flatnonzero(self._weights)
        slots = space.slots(columns)
        choices, words = all_rules(space, slots)
        choices, is_empty = np.maximum(choices[kept], 0), choices[kept, 0] == EMPTY

        def passes(cells: Cells, tests: slice) -> Array:
            holds = np.ones((len(choices[tests]), len(cells[0])))
            for slot, chosen in zip(slots, choices[tests].T):
                holds *= slot.passes(cells, slice(chosen.min(), chosen.max() + 1))[
                    chosen - chosen.min()
                ]
            return np.abs(space.is_negated - holds) * ~is_empty[tests, None]

        shares = [x.share[chosen] for x, chosen in zip(slots, choices.T) if x.share is not None]
        share = None
        if len(shares) == len(slots):
            share = np.abs(space.is_negated - np.prod(shares, axis=0)) * ~is_empty
        coarse = [name for slot in slots for name in slot.coarse]
        bits = np.log2(self._weights.max()) - np.log2(self._weights[kept])
        return [Slot("hypothesis", [words[i] for i in kept], passes, bits, share, coarse=coarse)]
