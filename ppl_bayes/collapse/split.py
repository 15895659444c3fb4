"""Chooses the outer variables: as few as possible, such that all the rest can be integrated out.

It starts with every continuous variable outer, and moves one variable at a time inside, as long as
each inner group is still conjugate, Gaussian or of one site. Two orders are tried, since an early
move can block a better one.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from ppl_bayes.collapse.conjugate import beta_dirichlet, gamma_poisson
from ppl_bayes.collapse.conjugate.family import Family
from ppl_bayes.collapse.conjugate.rows import NotConjugateError, RowFinder, Rows
from ppl_bayes.collapse.groups import Group, find_groups
from ppl_bayes.collapse.inner.gaussian import split_squares
from ppl_bayes.collapse.inner.linear_maps import gaussian_terms
from ppl_bayes.collapse.inner.lines import EVALUATIONS
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, degrees
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

FEW_DIMENSIONS = 3  # from here down, a variable goes inside only if that saves work
_FAMILIES = (beta_dirichlet.FAMILY, gamma_poisson.FAMILY)
_MAX_STATES = 2**14  # of one inner group's discrete scope
_MANY_STATES, _MUCH_STATE_WORK = 256, 1e4  # the second in terms
_TYPICAL_COUNT = 50  # values of a count that has yet to be cut
_WORK_PER_DIMENSION = 4  # how many times more evaluations one more outer dimension takes
_MANY_VARIABLES = 12  # from which those of one distribution move together


@dataclass
class Split:
    """The outer sites, and the inner groups by the method that takes them."""

    outer: Scope
    n_dimensions: int
    conjugate: dict[Family, dict[Group, list[Rows]]] = field(default_factory=dict)
    gaussian: list[Group] = field(default_factory=list)
    lines: list[Group] = field(default_factory=list)
    work: float = 0.0  # terms evaluated for one outer value
    state_work: float = 0.0  # those of them that are due to inner groups with very many states


type Ranking = Callable[[Split], tuple[float, ...]]  # the lowest is best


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
    def __init__(self, coordinates: Unconstrained, rank: Ranking, *, use_conjugacy: bool) -> None:
        self._rank = rank
        self._coordinates = coordinates.branch()  # trials leave nodes behind
        self._density, self._use_conjugacy = self._coordinates.density, use_conjugacy
        self._variables = [
            x for x in self._density.variables.values() if not x.discrete and x.sites.size
        ]
        self._sizes = np.nan_to_num(
            self._density.high - self._density.low + 1, posinf=_TYPICAL_COUNT
        )
        is_zero_sum = np.array(
            [
                x.family == "ZeroSumNormal" and x.name not in coordinates.restricted
                for x in self._density.variable_of
            ],
            bool,
        )
        self._is_bounded = coordinates.has_transform & ~is_zero_sum
        self._tried: dict[tuple[frozenset[str], bool], Split | None] = {}

    @property
    def coordinates(self) -> Unconstrained:
        """The branch on which a split's rows were read."""
        return self._coordinates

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
        for move, by_lines in moves:
            trial = None if move <= inner else self._split(inner | move, by_lines)
            if (
                trial
                and best
                and (self._rank(trial) < self._rank(best) or not self._is_self_contained(best))
            ):
                inner, best = inner | move, trial
        return best

    def _is_self_contained(self, split: Split) -> bool:
        """Whether the outer sites are functions of their own coordinates alone."""
        used = {slot for site in split.outer for slot in self._coordinates.site_scopes[site]}
        return len(used) == split.n_dimensions

    def _split(self, inner: frozenset[str], by_lines: bool) -> Split | None:
        if (inner, by_lines) not in self._tried:
            closed = self._tried.get((inner, False))
            self._tried[inner, by_lines] = closed or self._classify(inner, by_lines)
        return self._tried[inner, by_lines]

    def _classify(self, inner: frozenset[str], by_lines: bool) -> Split | None:
        coordinates, density = self._coordinates, self._density
        outside = [each for each in self._variables if each.name not in inner]
        outer = tuple(site for each in outside for site in each.sites.ravel().tolist())
        split = Split(outer, sum(len(coordinates.coordinates[each.name]) for each in outside))
        held = {slot for site in outer for slot in coordinates.site_scopes[site]}
        if any(held.intersection(coordinates.coordinates[name].tolist()) for name in inner):
            return None  # an outer variable's range depends on an inner one
        groups = find_groups(coordinates, outer)
        states = {
            x: math.prod(self._sizes[s].item() for s in x.scope if density.discrete[s])
            for x in groups
        }
        if max(states.values(), default=1) > _MAX_STATES:
            return None
        rest = self._take_gaussian(split, self._take_conjugate(split, groups))
        if rest and not (by_lines and all(len(x.coordinates) == len(x.sites) == 1 for x in rest)):
            return None
        if rest and self._has_black_box(rest):
            return None  # each of the many nodes of a line would be one more slow call
        split.lines = rest
        split.work = density.count_rows(np.arange(len(density.terms)))
        split.work += sum((states[x] - 1) * len(x.terms) for x in groups)
        split.state_work = sum(states[x] * len(x.terms) for x in groups if states[x] > _MANY_STATES)
        split.work += sum(EVALUATIONS * states[x] * density.count_rows(x.terms) for x in rest)
        return split

    def _has_black_box(self, groups: list[Group]) -> bool:
        terms = self._density.terms[np.concatenate([group.terms for group in groups])]
        return any(step.opaque for step in Program(self._density.tape, terms).steps)

    def _priors(self, group: Group) -> set[str]:
        return {self._density.variable_of[site].family or "" for site in group.sites}

    def _is_restricted(self, group: Group) -> bool:
        return any(
            self._density.variable_of[x].name in self._coordinates.restricted for x in group.sites
        )

    def _take_conjugate(self, split: Split, groups: list[Group]) -> list[Group]:
        """Returns the groups that are left."""
        for family in _FAMILIES if self._use_conjugacy else ():
            finder, found = RowFinder(self._density, groups, family.rows_of), {}
            for group in groups:
                if self._priors(group) <= family.priors and not self._is_restricted(group):
                    try:
                        found[group] = finder.rows(group)
                    except NotConjugateError:
                        continue
            if found and self._have_conjugate_form(found):
                split.conjugate[family] = found
                groups = [group for group in groups if group not in found]
        return groups

    def _have_conjugate_form(self, found: dict[Group, list[Rows]]) -> bool:
        rows, sites = (
            [x for each in found.values() for x in each],
            [s for x in found for s in x.sites],
        )
        if (
            any(each.plate for each in rows)
            or beta_dirichlet.upper_end(self._density, self._density.variable_of[sites]) < 1
        ):
            return False
        nodes = np.hstack([each.nodes for each in rows])
        degree = degrees(Program(self._density.tape, nodes), sites).reshape(nodes.shape)
        return bool((degree[0] <= 1).all() and not degree[1:].any())

    def _take_gaussian(self, split: Split, groups: list[Group]) -> list[Group]:
        unbounded = [x for x in groups if not self._is_bounded[list(x.sites)].any()]
        if not unbounded:
            return groups
        own_terms = gaussian_terms(self._density, unbounded)
        terms = self._density.terms[np.concatenate(own_terms)]
        sites = np.concatenate([group.sites for group in unbounded])
        try:
            fits = split_squares(self._density.tape, terms, sites).is_gaussian
        except NotScalarError:
            return groups
        edges = np.cumsum([len(each) for each in own_terms])
        split.gaussian = [x for x, own in zip(unbounded, np.split(fits, edges)) if own.all()]
        taken = set(split.gaussian)
        return [group for group in groups if group not in taken]
