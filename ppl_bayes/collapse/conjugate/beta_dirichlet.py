"""Beta and Dirichlet priors on the probabilities of counted outcomes.

    p ~ Dirichlet(a),  outcome k seen n_k times   gives   p | data ~ Dirichlet(a + n)

A Beta is the Dirichlet of (p, 1 - p), and Uniform(0, 1) is Beta(1, 1). A row (probability, count)
contributes ``probability ** count``; a prior's row holds its concentration, which is one more.

Gelman et al. (2013), "Bayesian Data Analysis", third edition, sections 2.4 and 3.4.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special, stats

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.collapse.conjugate.cut_beta import CutBeta
from ppl_bayes.collapse.conjugate.family import Conjugate, Family, Update
from ppl_bayes.collapse.conjugate.rows import Distribution, GroupRows, NotConjugateError, RowParts
from ppl_bayes.graph.expressions.indexing import Nodes, gather
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.sites import FreeVariable


def _rows_of(each: Distribution) -> RowParts:
    if not each.name:
        raise NotConjugateError
    tape, x, one = each.tape, each.value, each.ones

    def trials(p: NodeIds, successes: NodeIds, failures: NodeIds) -> RowParts:
        return "shares", [(p, successes), (tape.apply(Op.SUB, tape.one, p), failures)]

    match each.name, each.parameters:
        case "Beta", [a, b] if each.is_prior:
            return trials(x, a, b)
        case "Uniform", [low, high] if each.is_prior and tape.is_const(low, 0).all():
            if _one_constant(tape, high) <= 1:
                return trials(x, one, one)
        case "Dirichlet", [concentration] if each.is_prior:
            return "shares", [(x, concentration)]
        case "Bernoulli", [p]:
            return trials(p, x, tape.apply(Op.SUB, one, x))
        case "Binomial", [n, p]:
            return trials(p, x, tape.apply(Op.SUB, n, x))
        case "Geometric", [p]:
            return trials(p, one, tape.apply(Op.SUB, x, one))
        case "NegativeBinomial", [n, p]:
            return trials(p, np.broadcast_arrays(n, x)[0], x)
        case "Multinomial", [_, p]:
            return "shares", [(p, x)]
        case "Categorical", [p]:
            # Values that were never seen must have a conjugate form too, or they cut the support.
            return "shares", [(_picked(tape, p, x), one), (np.unique(p), np.asarray(tape.zero))]
    raise NotConjugateError


def _picked(tape: Tape, p: NodeIds, x: NodeIds) -> NodeIds:
    """The probability of each value ``x`` of a Categorical."""
    row = np.broadcast_to(np.arange(p[..., 0].size).reshape(p.shape[:-1]), x.shape)
    is_known = tape.is_const(x).all()
    index = np.clip(tape.value[x].astype(int), 0, p.shape[-1] - 1) if is_known else Nodes(x)
    return gather(tape, Nodes(p.reshape(-1, p.shape[-1])), (row, index))[0]


def _one_constant(tape: Tape, nodes: NodeIds) -> float:
    """The constant that all the nodes are, or else NaN."""
    values = np.unique(np.where(tape.is_const(nodes), tape.value[nodes], np.nan))
    return float(values[0]) if len(values) == 1 else np.nan


def simplexes(sites: Indices, variables: Iterable[FreeVariable]) -> Indices:
    """For each site, given its variable, the first site of its simplex."""
    places = [
        (site - x.sites.flat[0]) % x.sites.shape[-1] if x.family == "Dirichlet" else 0
        for site, x in zip(sites, variables)
    ]
    return sites - places


def upper_end(density: Density, variables: Iterable[FreeVariable]) -> float:
    """1, unless a Uniform prior ends below that."""
    uniform = [
        Distribution(density, rv) for rv in {x.rv for x in variables if x.family == "Uniform"}
    ]
    return min([1, *(_one_constant(each.tape, each.parameters[1]) for each in uniform)])


def _recognise(group: GroupRows) -> Update:
    table, top = group.table(), upper_end(group.density, group.variables)
    simplex = simplexes(group.sites, group.variables)
    (probability, count), is_beta = table.columns, group.priors != "Dirichlet"
    if top < 1 and len(simplex) > 1:
        raise NotConjugateError

    def update(states: Floats) -> Conjugate:
        counts = count.values(states) * table.repeats
        whole = Shares(simplex, is_beta, *probability.linear(states), counts, table.is_prior)
        if top == 1:
            return whole
        a, b = whole.site_law(0).args
        return CutBeta(a, b, top)

    return update


class Shares(Conjugate):
    """Each site is a cell of some simplex. A Beta site adds a further cell, for its complement.

    Each row's probability is ``offset + slopes @ sites``, and must be one cell or a constant.
    """

    def __init__(
        self,
        simplex: Indices,
        is_beta: Mask,
        offset: Floats,
        slopes: Floats,
        counts: Floats,
        is_prior: Mask,
    ) -> None:
        n_used = (slopes != 0).sum(axis=-1)
        direct = (slopes == 1) & (offset == 0)[..., None]
        complement = (slopes == -1) & (offset == 1)[..., None] & is_beta
        if (n_used > 1).any() or ((slopes != 0) & ~direct & ~complement).any():
            raise NotConjugateError
        cells = np.concatenate([direct, complement[..., is_beta]], axis=-1)
        self._n_sites = len(simplex)
        self._simplex = np.unique(np.append(simplex, simplex[is_beta]), return_inverse=True)[1]
        self._member = np.eye(self._simplex.max() + 1)[self._simplex]
        self._is_beta = is_beta
        self._seen = np.einsum("sr,src->sc", counts * ~is_prior, cells)
        self._alpha = self._seen + np.einsum("sr,src->sc", counts * is_prior, cells)
        # Such a state is impossible, which the model's own density will say.
        self._alpha[~(self._alpha > 0)] = 1.0
        self._total = self._totals(self._alpha)

    def _totals(self, cells: Floats) -> Floats:
        """For each cell, the sum over its simplex."""
        return (cells @ self._member)[:, self._simplex]

    def _normalised(self, cells: Floats) -> Floats:
        return (cells / self._totals(cells))[:, : self._n_sites]

    def inner_points(self) -> tuple[Floats, Floats]:
        tilt = np.cos(np.arange(self._alpha.shape[1]))
        return self._normalised(self._alpha + 1), self._normalised(self._alpha + 2 + tilt)

    def _log_kernels(self, points: Floats) -> Floats:
        cells = np.hstack([points, 1 - points[:, self._is_beta]])
        logs = special.xlogy(self._alpha - 1, cells) - special.gammaln(self._alpha)
        return logs + special.gammaln(self._total) / self._totals(np.ones_like(cells))

    def log_pdf(self, points: Floats) -> LogValues:
        return self._log_kernels(points).sum(axis=1)

    def mean(self) -> Floats:
        return self._normalised(self._alpha)

    def variance(self, sites: Indices, slopes: Floats) -> Floats:
        weighted = slopes * self.mean()[:, None, sites]
        shrink = 1 / (self._total[:, None, sites] + 1)
        between = (weighted * np.sqrt(shrink)) @ self._member[sites]
        return np.maximum((weighted * slopes * shrink).sum(-1) - (between**2).sum(-1), 0)

    def site_law(self, site: int) -> Any:
        alpha = self._alpha[:, [site]]
        return stats.beta(alpha, self._total[:, [site]] - alpha)

    def are_independent(self, sites: Indices) -> bool:
        return len(np.unique(self._simplex[sites])) == len(sites)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        # In logs, since a Gamma draw of small shape underflows.
        alpha = self._alpha[states]
        logs = np.log(rng.gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
        for members in self._member.T.astype(bool):
            logs[:, members] -= special.logsumexp(logs[:, members], axis=1, keepdims=True)
        return np.clip(np.exp(logs[:, : self._n_sites]), 1e-300, 1 - 1e-16)

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        cells = np.append(chosen, chosen[self._is_beta])
        excess = self._alpha - 1
        flat = self._totals(np.abs(excess)) == 0
        points = self._normalised(np.where(flat | (excess < 0), 1, excess))
        log_pdf = self._log_kernels(points)[:, cells].sum(axis=1)
        unbounded = (excess < 0)[:, cells].any(axis=1)
        points[unbounded | flat[:, cells].any(axis=1)] = np.nan
        return points, np.where(unbounded, np.inf, log_pdf)

    def likeliest(self) -> tuple[Floats, Mask]:
        unseen = self._totals(self._seen) == 0
        return self._normalised(self._seen + unseen), ~unseen.any(axis=1)


FAMILY = Family(
    "Beta or Dirichlet", frozenset({"Beta", "Uniform", "Dirichlet"}), _rows_of, _recognise
)
