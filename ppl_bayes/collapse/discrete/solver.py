"""What the two solvers of a product of discrete factors have in common.

    P(x) = product over factors f of f(x[scope of f]) / Z

A factor holds log f, with one axis for each site of its scope. ``log_total`` is log Z.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Probabilities
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.factors import Factor, LazyFactor

MAX_LISTED_TIES = 100
MAX_TABLE = 2**25  # entries of one stored table: 256 MB

MAX_PRACTICAL_STATES = 10**11  # an enumeration of these takes hours
MAX_PRACTICAL_ENTRIES = 10**9  # an elimination of these holds 8 GB

type AnyFactor = Factor | LazyFactor


@dataclass(frozen=True)
class Limits:
    max_states: int
    n_jobs: int
    progressbar: bool

    @property
    def max_table(self) -> int:
        return min(self.max_states, MAX_TABLE)


@dataclass(frozen=True)
class Ranking:
    """The best states in order, as ``(sites, states)`` value indices, and how many tie for first."""

    scores: LogValues  # not normalised
    states: Indices
    n_best: int


class TooLargeError(Exception):
    """A table over ``scope`` would pass the limit. The caller knows the variables' names.

    ``can_be_raised`` says whether a larger ``max_states`` would help, in a time worth waiting for.
    """

    def __init__(
        self, scope: Sequence[int], entries: int, limit: int, can_be_raised: bool = False
    ) -> None:
        super().__init__(scope, entries, limit, can_be_raised)
        self.scope, self.entries, self.limit = scope, entries, limit
        self.can_be_raised = can_be_raised


class UndefinedDensityError(Exception):
    """The density is NaN or infinite at a state that nothing else rules out."""

    def __init__(self, state: Mapping[int, int]) -> None:
        super().__init__(state)
        self.state = state


class DiscreteLaw(Protocol):
    """The law of the discrete sites. Values are indices from each site's lowest value."""

    @property
    def method(self) -> str: ...

    @property
    def log_total(self) -> float: ...

    @property
    def sites(self) -> Scope: ...

    def marginal(self, site: int) -> Probabilities:
        """P(site = value), for each value."""

    def joints(self, scopes: Sequence[Scope]) -> Iterator[Probabilities]:
        """Each scope's joint law, with one axis for each of its sites."""


class DiscreteSolver(DiscreteLaw, Protocol):
    """One that is a product of known factors."""

    def sample(self, count: int, rng: np.random.Generator) -> Indices:
        """Independent draws, as ``(sites, count)``."""

    def given(self, evidence: Mapping[int, int]) -> "DiscreteSolver":
        """Fix some sites. The new ``log_total`` is log(Z P(evidence))."""

    def best(self, count: int, keep: Scope, slack: float) -> Ranking:
        """Rank the states of ``keep``, with the other sites summed out.

        Log scores tie if they differ by no more than rounding plus ``slack``.
        """


def restrict(factor: AnyFactor, evidence: Mapping[int, int]) -> AnyFactor:
    """The factor over its other sites, with those in ``evidence`` fixed."""
    scope = tuple(site for site in factor.scope if site not in evidence)
    if scope == factor.scope:
        return factor
    if isinstance(factor, Factor):
        index = tuple(evidence.get(site, slice(None)) for site in factor.scope)
        return Factor(scope, np.asarray(factor.table[index]))

    def function(indices: Indices) -> LogValues:
        rows = dict(zip(scope, indices))
        full = [rows.get(s, np.full(indices.shape[1], evidence.get(s))) for s in factor.scope]
        return factor.function(np.array(full))

    return LazyFactor(scope, function, factor.cost)


def pick(weights: Floats, rng: np.random.Generator) -> Indices:
    """One column index from each row, in proportion to its weights."""
    cumulative = weights.cumsum(axis=1)
    return (cumulative <= rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(axis=1)
