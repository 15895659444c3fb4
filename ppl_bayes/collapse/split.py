"""Chooses the outer variables: as few as possible, such that all the rest can be integrated out.

It starts with every continuous variable outer, and moves one variable at a time inside, as long as
some method still takes each inner group. Two orders are tried, since an early
move can block a better one.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ppl_bayes.base.arrays import Floats
from ppl_bayes.collapse.groups import Group, find_groups
from ppl_bayes.collapse.parts.gaussian import is_bounded
from ppl_bayes.collapse.parts.methods import CLOSED_FORMS, NUMERICAL
from ppl_bayes.collapse.parts.part import Claim, Method, Setting
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.sites import FreeVariable

FEW_DIMENSIONS = 3  # from here down, a variable goes inside only if that saves work
_MAX_STATES = 2**14  # of one inner group's discrete scope
_MANY_STATES, _MUCH_STATE_WORK = 256, 1e4  # the second in terms
TYPICAL_COUNT = 50  # values of a count that has yet to be cut
_WORK_PER_DIMENSION = 4  # how many times more evaluations one more outer dimension takes
_MANY_VARIABLES = 12  # from which those of one distribution move together


@dataclass
class Split:
    """The outer sites, the inner groups by the part that will take them, and those that none can."""

    outer: Scope
    n_dimensions: int = 0
    claims: list[Claim] = field(default_factory=list)
    unclaimed: list[Group] = field(default_factory=list)
    is_nested: bool = True
    work: float = 0.0  # terms evaluated for one outer value
    state_work: float = 0.0  # those of them that are due to inner groups with very many states


def split_at(setting: Setting, groups: list[Group], methods: Sequence[Method]) -> Split:
    """Each group goes to the first method that claims it."""
    split = Split(setting.outer, unclaimed=groups, is_nested=setting.is_nested)
    for method in methods:
        split.claims += method(setting, split.unclaimed) if split.unclaimed else []
        taken = {group for claim in split.claims for group in claim.groups}
        split.unclaimed = [group for group in groups if group not in taken]
    return split


def typical_sizes(density: Density) -> Floats:
    """How many values each discrete site has, or may have once it is cut."""
    return np.nan_to_num(density.high - density.low + 1, posinf=TYPICAL_COUNT)


type Preference = Callable[[Split], tuple[float, ...]]  # the lowest is best


def fewest_dimensions(split: Split) -> tuple[float, ...]:
    """For quadrature."""
    size = split.n_dimensions
    return max(size, FEW_DIMENSIONS), split.work * _WORK_PER_DIMENSION ** min(size, FEW_DIMENSIONS)


def least_work(split: Split) -> tuple[float, ...]:
    """For sampling, where one more dimension costs far less than one more inner integral."""
    # Each draw of the inner variables repeats their sum, so many states cost more than dimensions.
    excess = 3 * math.log(max(split.state_work / _MUCH_STATE_WORK, 1))
    dimensions = split.n_dimensions * math.log(_WORK_PER_DIMENSION)
    return (math.log(max(split.work, 1)) + excess + dimensions,)


class Splitter:
    """Trials leave nodes on the setting's tape, and the claims' rows are among them."""

    def __init__(self, setting: Setting, rank: Preference) -> None:
        self._setting, self._rank = setting, rank
        self._coordinates, self._density = setting.coordinates, setting.density
        self._variables = [
            x for x in self._density.variables.values() if not x.discrete and x.sites.size
        ]
        self._sizes, self._is_bounded = typical_sizes(self._density), is_bounded(self._coordinates)
        self._tried: dict[tuple[frozenset[str], bool], Split | None] = {}

    def best(self) -> Split | None:
        """None if some continuous variable's range depends on a discrete one, and it must be outer."""
        moves = self._moves()
        largest_first = [(move, True) for move in moves]
        closed_forms_first = [(move, False) for move in moves] + largest_first
        found = [self._greedy(order) for order in (closed_forms_first, largest_first)]
        return min(
            (x for x in found if x and self._is_self_contained(x)),
            key=self._rank,
            default=None,
        )

    def _moves(self) -> list[frozenset[str]]:
        """Sets of variables to move inside: the largest first, and among equals the unbounded."""

        def order(members: list[FreeVariable]) -> tuple[int, bool]:
            sites = np.concatenate([each.sites.ravel() for each in members])
            return -len(sites), bool(self._is_bounded[sites].any())

        sets = [[variable] for variable in self._variables]
        if len(sets) > _MANY_VARIABLES:
            kinds: dict[object, list[FreeVariable]] = {}
            for variable in self._variables:
                has_parents = any(
                    len(self._density.scopes[t]) > 1 for t in self._own_terms(variable)
                )
                kinds.setdefault((type(variable.rv.owner.op), has_parents), []).append(variable)
            sets = [
                *kinds.values(),
                *([x] for each in kinds.values() if 1 < len(each) <= _MANY_VARIABLES for x in each),
            ]
        return [frozenset(each.name for each in members) for members in sorted(sets, key=order)]

    def _own_terms(self, variable: FreeVariable) -> Iterable[int]:
        return np.flatnonzero(self._density.owners == self._density.owner_list.index(variable.rv))

    def _greedy(self, moves: list[tuple[frozenset[str], bool]]) -> Split | None:
        inner: frozenset[str] = frozenset()
        best = self._split(inner, False)
        for move, numerically in moves:
            trial = None if move <= inner else self._split(inner | move, numerically)
            if (
                trial
                and best
                and (self._rank(trial) < self._rank(best) or not self._is_self_contained(best))
            ):
                inner, best = inner | move, trial
        return best

    def _is_self_contained(self, split: Split) -> bool:
        """Whether the outer sites are functions of their own coordinates alone."""
        return len(self._coordinates.slots_of(split.outer)) == split.n_dimensions

    def _split(self, inner: frozenset[str], numerically: bool) -> Split | None:
        if (inner, numerically) not in self._tried:
            setting, dead_ends = self._setting, self._coordinates.dead_ends
            key = inner, numerically * setting.most_effects, setting.not_conjugate
            found = self._tried.get((inner, False))
            if found is None and key not in dead_ends:
                found = self._classify(inner, numerically)
            if found is None:
                dead_ends.add(key)
            self._tried[inner, numerically] = found
        return self._tried[inner, numerically]

    def _classify(self, inner: frozenset[str], numerically: bool) -> Split | None:
        coordinates, density = self._coordinates, self._density
        outside = [each for each in self._variables if each.name not in inner]
        outer = tuple(site for each in outside for site in each.sites.ravel().tolist())
        held = coordinates.slots_of(outer)
        if any(held.intersection(coordinates.coordinates[name].tolist()) for name in inner):
            return None  # an outer variable's range depends on an inner one
        groups = find_groups(coordinates, outer)
        counts = {
            key: math.prod(self._sizes[s].item() for s in scope if density.discrete[s])
            for key, scope in {id(x.scope): x.scope for x in groups}.items()  # a long one is shared
        }
        states = {x: counts[id(x.scope)] for x in groups}
        if max(states.values(), default=1) > _MAX_STATES:
            return None
        methods = CLOSED_FORMS + NUMERICAL * numerically
        split = split_at(replace(self._setting, outer=outer), groups, methods)
        if split.unclaimed:
            return None
        split.n_dimensions = sum(len(coordinates.coordinates[each.name]) for each in outside)
        split.work = density.count_rows(np.arange(len(density.terms)))
        split.work += sum((states[x] - 1) * len(x.terms) for x in groups)
        split.state_work = sum(states[x] * len(x.terms) for x in groups if states[x] > _MANY_STATES)
        for claim in split.claims:
            for group in claim.groups if claim.evaluations else ():
                split.work += claim.evaluations * states[group] * density.count_rows(group.terms)
        return split
