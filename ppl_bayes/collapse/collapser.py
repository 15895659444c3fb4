"""Chooses a model's split and collapses it, with any failure put in the user's words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.failures import in_users_words
from ppl_bayes.collapse.parts.conjugate.rows import NotConjugateError
from ppl_bayes.collapse.parts.part import Part, Setting
from ppl_bayes.collapse.split import FEW_DIMENSIONS, Preference, Split, Splitter, fewest_dimensions
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained


@dataclass(frozen=True)
class Collapser:
    """``require`` may refuse what has been collapsed, and ``level`` is that of the inner rules."""

    coordinates: Unconstrained
    split: Split
    limits: Limits
    require: Callable[[Collapsed], None] | None = None
    level: int = 0

    @property
    def names(self) -> str:
        """Of the outer variables."""
        return self.coordinates.density.names(self.split.outer)

    @cached_property
    def setting(self) -> Setting:
        return Setting(self.coordinates, self.split.outer, self.split.is_nested, level=self.level)

    @cached_property
    def parts(self) -> list[Part]:
        return [claim.build(self.setting) for claim in self.split.claims]

    def collapse(self, domains: Domains, learned: Sequence[int] = ()) -> Collapsed:
        """Over these values of the discrete sites, of which ``learned`` are further terms."""
        doing = f"Summing for each value of {self.names}" if self.names else "The exact posterior"
        try:
            with in_users_words(self.coordinates.density, domains, doing):
                collapsed = Collapsed(self.setting, self.parts, domains, self.limits, learned)
        except NotScalarError:
            raise IntractableModelError(
                f"What is integrated out for each value of {self.names} is too large to write down. "
                "Fix some of them, or use pb.sample."
            ) from None
        for part in self.parts if collapsed.density.is_improper else ():
            part.require_proper(collapsed.given(collapsed.prior_centre + 0.1))
        if self.require:
            self.require(collapsed)
        return collapsed


def with_true_conjugates[T](density: Density, work: Callable[[frozenset[int]], T]) -> T:
    """Do some work again, without the closed forms of any sites that turn out to have none."""
    excluded: frozenset[int] = frozenset()
    while True:
        try:
            return work(excluded)
        except NotConjugateError as failure:
            # A variable can have many groups, which would else be found one attempt at a time.
            whole = [each.sites.ravel() for each in density.variable_of[failure.sites]]
            excluded |= set(np.concatenate(whole if excluded else [failure.sites]).tolist())


def with_best_split[T](
    coordinates: Unconstrained, limits: Limits, rank: Preference, work: Callable[[Collapser], T]
) -> T:
    """Do some work on the nested split that ranks lowest."""
    density = coordinates.density
    if density.too_long:
        raise IntractableModelError("The data are too long to read.")

    def attempt(not_conjugate: frozenset[int]) -> T:
        branch = coordinates.branch()
        split = Splitter(Setting(branch, (), True, 1, not_conjugate), rank).best()
        if rank is fewest_dimensions and not (split and split.n_dimensions <= FEW_DIMENSIONS):
            # Pairs of effects cost so much that only quadrature, which has no other way, uses them.
            paired = Splitter(Setting(branch, (), True, 2, not_conjugate), rank).best()
            split = paired if paired and paired.n_dimensions <= FEW_DIMENSIONS else split
        if split is None:
            raise IntractableModelError(
                f"The range of one of {density.names(np.flatnonzero(~density.discrete))} depends on a "
                "discrete variable, so it cannot be integrated outside the sum. Use pb.sample."
            )
        return work(Collapser(branch, split, limits))

    return with_true_conjugates(density, attempt)
