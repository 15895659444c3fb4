"""Which two classes a concept has, and which of them it describes."""

from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.words import listing
from ppl_bayes.learners.columns import as_text

_YES = ("1", "yes", "y", "true", "t", "+", "positive", "pos")
_NO = ("0", "-1", "false", "no", "n", "f", "-", "negative", "neg")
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


def two_classes(seen: Array, positive: Any) -> tuple[Array, int | None]:
    """The classes, with an opposite made up where only one was seen; and the positive one's place, if
    ``positive`` or their names tell it.
    """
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
        # A 1 means yes beside a 0, and nothing beside a 2.
        signs = [(says_yes(x) and x != "1") - (x.casefold() in _NO) for x in names]
        is_told = signs[0] != signs[1] and (classes.dtype.kind not in "iuf" or "1" in names)
        return classes, int(np.argmax(signs)) if is_told else None
    if not len(place := np.flatnonzero((classes == positive) | (np.array(names) == str(positive)))):
        raise ValueError(f"`positive` is {positive!r}, but the classes are {listing(names)}.")
    return classes, int(place[0])
