"""Which two classes a concept has, and which of them it describes."""

from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.words import listing
from ppl_bayes.learners.columns import as_text

_YES = ("1", "yes", "y", "true", "t", "+", "positive", "pos")
_OPPOSITES = [
    (0, 1),
    ("0", "1"),
    ("no", "yes"),
    ("No", "Yes"),
    ("negative", "positive"),
    ("-", "+"),
]


def says_yes(label: str) -> bool:
    return label.casefold() in _YES


def two_classes(seen: Array, positive: Any) -> tuple[Array, int]:
    """The classes, with an opposite made up where only one was seen; and the positive one's place."""
    classes = seen
    if len(seen) == 1:
        only = seen.tolist()[0]
        pair = next((pair for pair in _OPPOSITES if only in pair), None)
        if positive is not None and positive != only:
            pair = (only, positive)
        pair = pair or ((f"not {only}", only) if isinstance(only, str) else (0, only))
        classes = np.unique(np.array(pair, object if isinstance(only, str) else seen.dtype))
        positive = pair[1] if positive is None else positive
    names = [as_text(each) for each in classes.tolist()]
    if len(classes) > 2:
        raise ValueError(
            "Only binary classification is supported. A concept has two classes, but the target has "
            f"{listing(names)}. Use naive Bayes or trees, or make the target yes or no."
        )
    if positive is None:
        return classes, 0 if says_yes(names[0]) and not says_yes(names[-1]) else len(classes) - 1
    if not len(place := np.flatnonzero((classes == positive) | (np.array(names) == str(positive)))):
        raise ValueError(f"`positive` is {positive!r}, but the classes are {listing(names)}.")
    return classes, int(place[0])
