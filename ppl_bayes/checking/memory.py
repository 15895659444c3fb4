"""What checks of many runs against one posterior need not work out again."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from ppl_bayes.posterior.posterior import Posterior

_KEPT: WeakKeyDictionary[Posterior, dict[Hashable, Any]] = WeakKeyDictionary()


def remembered[T](posterior: Posterior, key: Hashable, compute: Callable[[], T]) -> T:
    """``compute()``, kept beside the posterior, not in it, for as long as the posterior lives."""
    kept = _KEPT.setdefault(posterior, {})
    if key not in kept:
        kept[key] = compute()
    return kept[key]
