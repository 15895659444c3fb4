"""Turns the solvers' failures, which know only site numbers, into errors that name variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text, listing, plural
from ppl_bayes.collapse.discrete.solver import TooLargeError, UndefinedDensityError
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.density import Density


class TooMuchWorkError(IntractableModelError):
    """The model is too large for one method, which is no fault of its density."""


@contextmanager
def in_users_words(density: Density, domains: Domains, doing: str) -> Iterator[None]:
    try:
        yield
    except TooLargeError as failure:
        raise TooMuchWorkError(
            f"{doing} needs {count_text(failure.entries)} states or table entries, above the limit "
            f"of {failure.limit:,}. The largest factor joins {plural(len(failure.scope), 'element')} of "
            f"{density.names(failure.scope)}, and has {count_text(domains.count(failure.scope))} "
            "states. Make those variables smaller or fix some"
            f"{', raise max_states' * failure.can_be_raised}, or use pb.sample."
        ) from None
    except UndefinedDensityError as failure:
        state = listing(
            f"{density.site_name(site)} = {domains.low[site] + index:.0f}"
            for site, index in failure.state.items()
        )
        raise ValueError(
            f"The model's log density is undefined (NaN or +inf) at {state or 'every state'}, which "
            "nothing else rules out. Look for an index beyond its array, or the log of a negative."
        ) from None
