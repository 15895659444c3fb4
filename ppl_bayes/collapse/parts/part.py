"""What every way of integrating groups out offers. Each array has the lanes along its last axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.collapse.groups import Group
from ppl_bayes.graph.expressions.program import Program, substitute
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.nodes import Accuracy
from ppl_bayes.integrate.scalar_laws import ScalarLaws, rescaled

GAUSSIAN_ALGEBRA = "by Gaussian algebra"  # a part's ``method``


@dataclass(frozen=True)
class Given:
    """Values of the outer coordinates and of some discrete sites, ``(slots, lanes)``.

    Any other slot has its ``default``, since nothing that is asked depends on it.
    """

    slots: Indices
    values: Floats
    default: Floats

    @property
    def n_lanes(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, lanes: slice | Indices) -> "Given":
        return Given(self.slots, self.values[:, lanes], self.default)

    def plus(self, slots: Indices, values: Floats) -> "Given":
        return Given(np.append(self.slots, slots), np.vstack([self.values, values]), self.default)

    def rows(self, slots: Indices) -> Floats:
        place = np.full(len(self.default), -1)
        place[self.slots] = np.arange(len(self.slots))
        if (place[slots] >= 0).all():
            return self.values[place[slots]]
        rows = np.repeat(self.default[slots, None], self.n_lanes, axis=1)
        rows[place[slots] >= 0] = self.values[place[slots][place[slots] >= 0]]
        return rows

    def run(self, program: Program) -> Floats:
        return program(self.rows(program.slots))


@dataclass(frozen=True)
class Sums:
    """``count`` weighted sums of a part's variables. Entry k adds a variable to sum ``rows[k]``.

    The entries are sorted by row, every sum has one, and ``slopes`` is ``(entries, lanes)``.
    """

    count: int
    rows: Indices
    places: Indices  # among the part's variables
    slopes: Floats

    def __getitem__(self, lanes: slice) -> "Sums":
        return Sums(self.count, self.rows, self.places, self.slopes[:, lanes])

    @property
    def starts(self) -> Indices:
        """The first entry of each sum, and then the number of entries."""
        return np.searchsorted(self.rows, np.arange(self.count + 1))

    def add(self, by_entry: Floats) -> Floats:
        return adder(self.rows, self.count) @ by_entry

    def share_a(self, label: Indices) -> bool:
        """Whether some sum has two variables with the same label."""
        pairs = self.rows * (label.max() + 1) + label[self.places]
        return len(np.unique(pairs)) < len(pairs)

    def moments(self, laws: ScalarLaws) -> tuple[Floats, Floats]:
        """From the law of each entry's variable, if they are independent."""
        means, variances = rescaled(laws, self.slopes).moments()
        return self.add(means), self.add(variances)

    def summands(self, laws: ScalarLaws) -> tuple[ScalarLaws, ...]:
        """Likewise: every sum's first term, every sum's second term or else zero, and so on."""
        starts, ends, found = self.starts[:-1], self.starts[1:], []
        for step in range((ends - starts).max()):
            entries = np.minimum(starts + step, ends - 1)
            slopes = np.where((starts + step < ends)[:, None], self.slopes[entries], 0)
            found.append(rescaled(laws[entries], slopes))
        return tuple(found)


@dataclass(frozen=True)
class Maxima:
    """For each lane a score, and the points that reach it as ``(sites, ties)``.

    The points are NaN unless they are finitely many. An unbounded score is infinite.
    """

    scores: LogValues
    points: list[Floats] | Floats


type Maximiser = Callable[[Given], Maxima]
type Draws = tuple[Floats, Callable[[], LogValues]]


class Part(ABC):
    """Some groups that one method integrates together.

    Attributes
    ----------
    method : as in "integrated ..."
    sites : those of all the groups, in the order of the rows of draws and of maxima
    free_terms : what is left of the groups' terms, which uses no inner site
    cost : of one lane, in nodes
    has_laws : whether it gives ``moments`` and ``summands``
    is_dense : whether each lane takes a large dense factorisation
    noise : of its log masses from one lane to the next, which no outer rule can get below
    is_adaptive : whether it integrates by adaptive cells in every lane, which is slow
    accuracy : of the masses that have been asked for
    audit : if a higher level would do better, each lane's log mass by a finer method, and the error
        of the part's own. It may be a first look, for faults that would mislead the outer search
    """

    method: str
    groups: list[Group]
    sites: Indices
    cost: float
    free_terms: NodeIds = np.zeros(0, int)
    has_laws, noise, is_adaptive, is_dense = True, 0.0, False, False
    accuracy = Accuracy()
    audit: Callable[[Given, bool], tuple[LogValues, Floats]] | None = None

    @cached_property
    def scope(self) -> Scope:
        """The sites that any of the groups is conditioned on."""
        return tuple(sorted({site for group in self.groups for site in group.scope}))

    @property
    def variables(self) -> Indices:
        """The slots that ``Sums`` are of, and in which ``rewrite`` puts an expression."""
        return self.sites

    def rewrite(self, tape: Tape, nodes: NodeIds) -> NodeIds:
        return nodes

    def places(self, variables: Indices) -> Indices:
        order = np.argsort(self.variables)
        return order[np.searchsorted(self.variables[order], variables)]

    @abstractmethod
    def log_masses(self, given: Given) -> LogValues:
        """The integral of each group's terms, ``(groups, lanes)``."""

    @abstractmethod
    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        """``(sites, lanes)``, and a function that gives each lane's conditional log density."""

    def moments(self, given: Given, sums: Sums) -> tuple[Floats, Floats | None]:
        """Conditional means and, unless they have no known form, variances: ``(sums, lanes)``."""
        raise NotImplementedError

    def summands(self, given: Given, sums: Sums) -> tuple[ScalarLaws, ...] | None:
        """The sums as the totals of a few independent scalars, each ``(sums, lanes)``; or None."""
        return None

    def maximiser(self, chosen: Mask, terms: Mask | None) -> Maximiser | None:
        """Over the ``chosen`` sites, with the others integrated out; None if the part has none.

        It maximises all the groups' terms, or else, for a likelihood, these of the density's terms.
        """
        return None

    def require_proper(self, given: Given) -> None:  # noqa: B027
        """Refuse flat priors that the data leave undetermined, unless ``log_masses`` does."""

    def is_awkward(self, given: Given) -> bool:
        """Whether it takes far more than its cost, as following a jump through a plane does."""
        return False


@dataclass(frozen=True)
class Setting:
    """What a method knows of a split. Parts write to the tape of ``coordinates``.

    Attributes
    ----------
    outer : the outer sites
    is_nested : whether parts are evaluated in many lanes at once, and not state by state
    most_effects : in one group that is integrated numerically in every lane
    not_conjugate : sites whose rows have a conjugate form, but not such coefficients
    level : of the rule for effects
    """

    coordinates: Unconstrained
    outer: Scope = ()
    is_nested: bool = False
    most_effects: int = 0
    not_conjugate: frozenset[int] = frozenset()
    level: int = 0

    @property
    def density(self) -> Density:
        return self.coordinates.density

    def rewrite(self, nodes: NodeIds, tape: Tape | None = None) -> NodeIds:
        """The same expressions, with each outer site written in its coordinates."""
        outer, tape = list(self.outer), tape or self.coordinates.tape
        return substitute(tape, nodes, outer, self.coordinates.natural[outer]) if outer else nodes

    def slots_of(self, scope: Scope) -> Indices:
        """Where the values of these discrete and outer sites are given."""
        outer = set(self.outer).intersection(scope)
        found = self.coordinates.slots_of(outer) | set(scope) - outer
        return np.array(sorted(found), int)


@dataclass(frozen=True)
class Claim:
    """Groups that a method can take as one part, which is built only if the split is chosen."""

    groups: list[Group]
    build: Callable[[Setting], Part]
    evaluations: int = 0  # of each group's terms in one lane, beyond those of a closed form


type Method = Callable[[Setting, list[Group]], list[Claim]]


def adder(targets: Indices, n_targets: int, weights: Floats | None = None) -> csr_array:
    """The matrix that adds row k of an array, times its weight, to row ``targets[k]``."""
    weights = np.ones(len(targets)) if weights is None else weights
    return csr_array((weights, (targets, np.arange(len(targets)))), (n_targets, len(targets)))
