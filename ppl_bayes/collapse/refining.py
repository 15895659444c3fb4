"""The one loop that refines a collapsed model: finer inner rules and wider cuts, until both will do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from ppl_bayes.base.arrays import Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.graph.factors import Domains

_MAX_LEVEL = 4
_MISLEADING = 1e-3  # of inner integrals at the prior's draws, such as a second peak causes
_VERIFIED_POINTS, AUDITED_POINTS = 5, 48


class Explored(Protocol):
    """What an integrator or a sampler has found of a collapsed model's posterior."""

    @property
    def log_mass(self) -> float:
        """Minus infinity if the density is zero everywhere. A sampler need know no more."""

    def typical_points(self, count: int) -> Points: ...


class Cuts[T: Explored]:
    """Where the discrete sites end. These stay; those of unbounded counts move."""

    def __init__(self, domains: Domains) -> None:
        self.domains, self.log_neglected = domains, -np.inf

    def widen(self, found: T) -> bool:
        """Whether they had to move. If not, ``log_neglected`` is the evidence that they leave out."""
        return False


def refine[T: Explored](
    collapser: Collapser,
    cuts: Cuts[T],
    explore: Callable[[Collapsed], T],
    target: float,
    most: float,
    learned: Sequence[int] = (),
) -> tuple[T, float]:
    """What ``explore`` last found, verified, and the error of the inner integrals and of rounding.

    That error is at most ``target`` if any level reaches it, and a model is refused beyond ``most``.
    """
    while True:
        collapsed = collapser.collapse(cuts.domains, learned)
        can_rise = collapsed.is_nested and collapser.level < _MAX_LEVEL
        if can_rise and sum(collapsed.inner_errors(None).values()) > _MISLEADING:
            collapser = replace(collapser, level=collapser.level + 2)
            continue
        found = explore(collapsed)
        is_checked = collapsed.is_nested and found.log_mass > -np.inf
        errors = collapsed.inner_errors(found.typical_points(AUDITED_POINTS)) if is_checked else {}
        if (error := sum(errors.values())) > target and can_rise:
            collapser = replace(collapser, level=collapser.level + 2)
        elif error > most:
            names = collapsed.density.names(np.concatenate([part.sites for part in errors]))
            raise IntractableModelError(
                f"The integrals over {names} have an estimated error of {min(error, 1):.2g}: their "
                'densities are too sharp or irregular. Use pb.sample, with method="tempered".'
            )
        elif not cuts.widen(found):
            rounding = collapsed.verify(found.typical_points(_VERIFIED_POINTS)) if is_checked else 0
            return found, error + rounding
