"""Beta and Dirichlet priors on the probabilities of counted outcomes.

    p ~ Dirichlet(a),  outcome k seen n_k times   gives   p | data ~ Dirichlet(a + n)

A Beta is the Dirichlet of (p, 1 - p), and Uniform(0, 1) is Beta(1, 1). A row (probability, count)
contributes ``probability ** count``; a prior's row holds its concentration, which is one more.

Gelman et al. (2013), "Bayesian Data Analysis", third edition, sections 2.4 and 3.4.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, NodeIds
from ppl_bayes.collapse.parts.conjugate.closed_form import Conjugate
from ppl_bayes.collapse.parts.conjugate.family import Family, Tally
from ppl_bayes.collapse.parts.conjugate.rows import Owner, RowParts
from ppl_bayes.collapse.parts.part import Sums
from ppl_bayes.graph.expressions.indexing import Nodes, gather
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.integrate.scalar_laws import ScalarLaws, betas


def _rows_of(each: Owner) -> RowParts | None:
    if not each.name:
        return None
    tape, x, one = each.tape, each.value, each.ones

    match each.name, each.parameters:
        case "Beta", [a, b] if each.is_prior:
            return trials(tape, x, a, b)
        case "Uniform", [low, high] if each.is_prior and tape.is_const(low, 0).all():
            if tape.is_const(high, 1).all():
                return trials(tape, x, one, one)
        case "Dirichlet", [concentration] if each.is_prior:
            return "shares", [(x, concentration)]
        case "Bernoulli", [p]:
            return trials(tape, p, x, tape.apply(Op.SUB, one, x))
        case "Binomial", [n, p]:
            return trials(tape, p, x, tape.apply(Op.SUB, n, x))
        case "Geometric", [p]:
            return trials(tape, p, one, tape.apply(Op.SUB, x, one))
        case "NegativeBinomial", [n, p]:
            return trials(tape, p, np.broadcast_arrays(n, x)[0], x)
        case "Multinomial", [_, p]:
            return "shares", [(p, x)]
        case "Categorical", [p]:
            # Values that were never seen must have a conjugate form too, or they cut the support.
            return "shares", [(_picked(tape, p, x), one), (np.unique(p), np.asarray(tape.zero))]
    return None


def trials(tape: Tape, p: NodeIds, successes: NodeIds, failures: NodeIds) -> RowParts:
    return "shares", [(p, successes), (tape.apply(Op.SUB, tape.one, p), failures)]


def _picked(tape: Tape, p: NodeIds, x: NodeIds) -> NodeIds:
    """The probability of each value ``x`` of a Categorical."""
    row = np.broadcast_to(np.arange(p[..., 0].size).reshape(p.shape[:-1]), x.shape)
    is_known = tape.is_const(x).all()
    index = np.clip(tape.value[x].astype(int), 0, p.shape[-1] - 1) if is_known else Nodes(x)
    return gather(tape, Nodes(p.reshape(-1, p.shape[-1])), (row, index))[0]


def tallied(rows: Tally, counts: Floats) -> tuple[Floats, Floats]:
    """For each site, the total count of its own rows, and of those of its complement."""
    direct = (rows.slopes == 1) & (rows.offsets == 0)
    complement = (rows.slopes == -1) & (rows.offsets == 1)
    rows.require(direct | complement)
    return rows.total(np.where(direct, counts, 0)), rows.total(np.where(complement, counts, 0))


class Shares(Conjugate):
    """Each site is a cell of some simplex, whose sites are adjacent. A Beta is a simplex alone.

    ``own`` is each site's concentration, and ``rest`` that of the cell that only a Beta site adds.
    """

    def __init__(self, rows: Tally) -> None:
        variables = rows.density.variable_of[rows.sites]
        sizes = np.array([x.sites.shape[-1] if x.family == "Dirichlet" else 1 for x in variables])
        is_first = (rows.sites - [x.sites.flat[0] for x in variables]) % sizes == 0
        self._starts, self._simplex = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        is_beta = np.array([x.family != "Dirichlet" for x in variables])
        rows.require((rows.slopes > 0) | rows.of_site(is_beta))
        self._rows, self._is_beta, self._sizes = rows, is_beta[:, None], sizes[:, None]
        # A lane with other values is impossible, which the model's own density will say.
        self._own, rest = (np.where(x > 0, x, 1) for x in tallied(rows, rows.numbers[0]))
        self._rest = rest * self._is_beta
        self._total = self._totals(self._own + self._rest)

    def _totals(self, cells: Floats, add: np.ufunc = np.add) -> Floats:
        """For each site, the sum over its simplex."""
        if len(self._starts) == len(cells):
            return cells
        return add.reduceat(cells, self._starts)[self._simplex]

    def _normalised(self, own: Floats, rest: Floats) -> Floats:
        return own / self._totals(own + rest * self._is_beta)

    def inner_points(self) -> Iterator[Floats]:
        yield self._normalised(self._own + 1, self._rest + 1)
        tilt = np.cos(np.arange(len(self._own)))[:, None] / 2
        yield self._normalised(self._own + 3 + tilt, self._rest + 2)

    def log_pdfs(self, points: Floats) -> LogValues:
        own = special.xlogy(self._own - 1, points) - special.gammaln(self._own)
        rest = special.xlog1py(self._rest - 1, -points) - special.gammaln(self._rest)
        return own + np.where(self._is_beta, rest, 0) + special.gammaln(self._total) / self._sizes

    def _laws(self, places: Indices) -> ScalarLaws:
        others = np.where(self._is_beta, self._rest, self._total - self._own)
        return betas(self._own[places], others[places])

    def moments(self, sums: Sums) -> tuple[Floats, Floats]:
        if not sums.share_a(self._simplex):
            return sums.moments(self._laws(sums.places))
        total = self._total[sums.places]
        terms = sums.slopes * self._own[sums.places] / total
        # Each run of entries with one sum and one simplex has a covariance of its own.
        steps = np.diff([sums.rows, self._simplex[sums.places]], prepend=-1)
        runs = np.flatnonzero(steps.any(axis=0))
        between = np.zeros(terms.shape)
        between[runs] = np.add.reduceat(terms, runs) ** 2
        return sums.add(terms), np.maximum(
            sums.add((terms * sums.slopes - between) / (total + 1)), 0
        )

    def summands(self, sums: Sums) -> tuple[ScalarLaws, ...] | None:
        is_chosen = (sums.add(sums.slopes != 0) <= 1).all()
        is_independent = is_chosen or not sums.share_a(self._simplex)
        return sums.summands(self._laws(sums.places)) if is_independent else None

    def sample(self, lanes: Indices, rng: np.random.Generator) -> Floats:
        # In logs, since a Gamma draw of small shape underflows.
        own, rest = (
            np.log(rng.gamma(x + 1)) - rng.exponential(size=x.shape) / x
            for x in (self._own[:, lanes], self._rest[:, lanes])
        )
        top = self._totals(np.maximum(own, rest), np.maximum)
        return np.clip(self._normalised(np.exp(own - top), np.exp(rest - top)), 1e-300, 1 - 1e-16)

    def mode(self, chosen: Mask) -> tuple[Floats, LogValues]:
        own, rest = self._own - 1, (self._rest - 1) * self._is_beta
        is_flat = self._totals(np.abs(own) + np.abs(rest)) == 0
        is_unbounded = self._totals((own < 0) | (rest < 0), np.logical_or)
        points = self._normalised(*(np.where(is_flat | is_unbounded, 1, x) for x in (own, rest)))
        log_pdfs = np.where(is_unbounded, np.inf, self.log_pdfs(points))
        return np.where(is_flat | is_unbounded, np.nan, points), log_pdfs[chosen].sum(axis=0)

    def likeliest(self) -> tuple[Floats, Mask]:
        own, rest = tallied(self._rows, self._rows.numbers[0] * ~self._rows.is_prior)
        is_unseen = self._totals(own + rest) == 0
        return self._normalised(own + is_unseen, rest + is_unseen), ~is_unseen


FAMILY = Family("Beta or Dirichlet", frozenset({"Beta", "Uniform", "Dirichlet"}), _rows_of, Shares)
