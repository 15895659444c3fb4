"""Variable elimination where the terms use long sums, with the auxiliary sites kept out of sight."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl_bayes.base.arrays import Indices, NodeIds, Probabilities
from ppl_bayes.collapse.discrete import sums
from ppl_bayes.collapse.discrete.elimination import Elimination
from ppl_bayes.collapse.discrete.ordering import plan
from ppl_bayes.collapse.discrete.solver import Limits, Ranking
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import Scope, scopes
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.factors import Domains, PendingFactor, group_by_scope, tabulate


@dataclass(frozen=True)
class WithSums:
    """A ``DiscreteSolver``. Auxiliary sites are numbered from ``n_sites``."""

    inner: Elimination
    n_sites: int
    halves: Sequence[tuple[sums.WholeSum, int, int]]
    method = "elimination"

    @property
    def log_total(self) -> float:
        return self.inner.log_total

    @property
    def sites(self) -> Scope:
        return tuple(site for site in self.inner.sites if site < self.n_sites)

    def marginal(self, site: int) -> Probabilities:
        return self.inner.marginal(site)

    def joints(self, scopes: Sequence[Scope]) -> Iterator[Probabilities]:
        return self.inner.joints(scopes)

    def law_of_sum(self, total: sums.WholeSum) -> Probabilities:
        for known, *halves in self.halves:
            if known.is_like(total):
                return sums.law_of_halves(next(self.joints([tuple(halves)])))
        return self.inner.law_of_sum(total)

    def sample(self, count: int, rng: np.random.Generator) -> Indices:
        return self.inner.sample(count, rng)[: len(self.sites)]

    def given(self, evidence: Mapping[int, int]) -> "WithSums":
        return replace(self, inner=self.inner.given(evidence))

    def best(self, count: int, keep: Scope, slack: float) -> Ranking:
        # The sites decide their sums, so maximising over those too changes nothing.
        ranking = self.inner.best(count, self.inner.sites if keep == self.sites else keep, slack)
        return replace(ranking, states=ranking.states[: len(keep)])


def eliminate_with_sums(
    tape: Tape,
    domains: Domains,
    terms: Mapping[Scope, NodeIds],
    tables: Sequence[PendingFactor],
    limits: Limits,
) -> WithSums | None:
    """None if the terms that are too wide have no long sum in them."""
    tape, n_sites = tape.branch(), len(domains.low)
    narrow = {scope: nodes for scope, nodes in terms.items() if domains.count(scope) <= sums.WIDE}
    wide = np.concatenate(
        [np.zeros(0, int), *(x for scope, x in terms.items() if scope not in narrow)]
    )
    found = sums.with_partial_sums(tape, wide, domains, n_sites, limits.max_states)
    if not found.halves:
        return None
    changed = group_by_scope(found.terms, scopes(Program(tape, found.terms)), found.domains)
    sizes = {site: size for site, size in found.domains.sizes.items() if size > 1}
    order = plan(
        [*narrow, *changed, *(x.scope for x in found.factors), *(x for x, _ in tables)],
        sizes,
        limits,
    )
    factors = [
        *tabulate(tape, narrow, domains),
        *tabulate(tape, changed, found.domains),
        *found.factors,
    ]
    factors += [make() for _, make in tables]
    return WithSums(Elimination.of(factors, order, sizes, limits), n_sites, found.halves)
