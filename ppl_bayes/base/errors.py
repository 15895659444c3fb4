"""The refusals that every layer shares."""

from collections.abc import Callable


class IntractableModelError(ValueError):
    """No exact method fits the model, or the question asked of it, within the limits."""


class ImpossibleDataError(ValueError):
    """The data have probability zero under every hypothesis, so there is no posterior."""


class FarTailError(IntractableModelError):
    """The answer lies so far in a tail that draws would not find it either."""


class VerificationError(RuntimeError):
    """Our reading of a model differs from PyMC's. That is our fault, and no other method is tried."""


def outcome[T](work: Callable[[], T]) -> T | IntractableModelError:
    """The result, or the refusal as a value, for work whose limits show only once it has begun."""
    try:
        return work()
    except FarTailError:
        raise
    except IntractableModelError as refusal:
        return refusal


def unless_refused[T](work: Callable[[], T]) -> T | None:
    return None if isinstance(found := outcome(work), IntractableModelError) else found
