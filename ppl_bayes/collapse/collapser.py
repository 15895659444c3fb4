"""Chooses a model's split and collapses it, with any failure put in the user's words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.conjugate.rows import NotConjugateError
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.failures import in_users_words
from ppl_bayes.collapse.inner.gaussian import GaussianPart
from ppl_bayes.collapse.split import Ranking, Split, Splitter
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.unconstrained import Unconstrained


@dataclass(frozen=True)
class Collapser:
    coordinates: Unconstrained
    split: Split
    limits: Limits

    @property
    def names(self) -> str:
        """Of the outer variables."""
        return self.coordinates.density.names(self.split.outer)

    def collapse(self, domains: Domains, learned: Sequence[int] = ()) -> Collapsed:
        doing = f"Summing for each value of {self.names}" if self.names else "The exact posterior"
        try:
            with in_users_words(self.coordinates.density, domains, doing):
                collapsed = Collapsed(
                    self.coordinates.branch(), self.split, domains, self.limits, learned
                )
        except NotScalarError:
            raise IntractableModelError(
                f"What is integrated out for each value of {self.names} is too large to write down. "
                "Fix some of them, or use pb.sample."
            ) from None
        _require_proper(collapsed)
        return collapsed


def with_best_split[T](
    coordinates: Unconstrained, limits: Limits, ranking: Ranking, work: Callable[[Collapser], T]
) -> T:
    """Do some work on the best split, or on the next best if that turns out not to be conjugate."""
    density = coordinates.density
    if density.too_long:
        raise IntractableModelError("The data are too long to read.")

    def attempt(*, use_conjugacy: bool) -> T:
        splitter = Splitter(coordinates, ranking, use_conjugacy=use_conjugacy)
        if (split := splitter.best()) is None:
            raise IntractableModelError(
                f"The range of one of {density.names(np.flatnonzero(~density.discrete))} depends on a "
                "discrete variable, so it cannot be integrated outside the sum. Use pb.sample."
            )
        return work(Collapser(splitter.coordinates, split, limits))

    try:
        return attempt(use_conjugacy=True)
    except NotConjugateError:  # the rows had the right form, but not the right coefficients
        return attempt(use_conjugacy=False)


def _require_proper(collapsed: Collapsed) -> None:
    for part in collapsed.parts if collapsed.density.is_improper else ():
        if isinstance(part, GaussianPart) and len(
            loose := part.undetermined(collapsed.given(collapsed.prior_centre + 0.1))
        ):
            raise IntractableModelError(
                f"The posterior of {collapsed.density.names(loose)} is improper: the data do not "
                "determine every variable that has a flat prior. Use proper priors."
            )
