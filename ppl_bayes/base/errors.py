"""The refusals that every layer shares."""


class IntractableModelError(ValueError):
    """No exact method fits the model, or the question asked of it, within the limits."""


class ImpossibleDataError(ValueError):
    """The data have probability zero under every hypothesis, so there is no posterior."""
