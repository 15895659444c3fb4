"""Draws the outer variables u from p(u | data) by MCMC, and then the inner ones from p(z | u, data).

Liu (1994), "The collapsed Gibbs sampler in Bayesian computations with applications to a gene
regulation problem", for why leaving z out of the chain can only shorten its memory.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.special import softmax

from ppl_bayes.base.arrays import Indices, Points, Probabilities, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.workers import progress
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.count_cuts import NestedCuts
from ppl_bayes.collapse.funnels import open_neck
from ppl_bayes.collapse.normalisation import normalisation_of
from ppl_bayes.collapse.refining import refine
from ppl_bayes.graph.draws import to_datatree
from ppl_bayes.graph.expressions.features import Roughness
from ppl_bayes.integrate.landscape import Region, defined
from ppl_bayes.integrate.peaks.lbfgs import climbed
from ppl_bayes.integrate.proposal import NOTHING_POSSIBLE, NoProposalError, Proposal
from ppl_bayes.integrate.weights import resampled
from ppl_bayes.sampling.collapsed.hamiltonian import WEIGHTY, nuts_chains
from ppl_bayes.sampling.collapsed.independence import OuterDraws, independence_chains
from ppl_bayes.sampling.disagreement import disagreement

MAX_FITTED = 64  # dimensions, beyond which no mixture is fitted and no peak is searched for
_ATTEMPTS = 3  # of independence Metropolis
_INNER_ERROR = 1e-3  # of the log density, far below what a few thousand draws can show
_WINDOWS = "the density tests for a narrow range of values, which a search may miss"
_MAX_COST = 2e6  # of one point with adaptive inner integrals, in nodes: minutes for a run
_CLIMBS = 12
_LEAST_FOR_NUTS = 12  # dimensions: with fewer, tempering does better on what no mixture fits


@dataclass(frozen=True)
class _Run:
    """Draws, as ``Explored``."""

    collapsed: Collapsed
    outer: OuterDraws
    points: Points
    states: States
    log_mass = 0.0

    def typical_points(self, count: int) -> Points:
        return self.points[:, -count:]

    def likely_points(self) -> Points:
        return self.points

    def last_chances(self, sites: Indices) -> Probabilities:
        domains = self.collapsed.domains
        last = domains.low[sites] + domains.shape(sites.tolist()) - 1
        return (self.states[sites] >= last[:, None]).mean(axis=1)


@dataclass(frozen=True)
class CollapsedSampler:
    """``given`` are the states at which the user starts the chains, if any.

    If it ``may_decline``, it raises ``IntractableModelError`` where another sampler would do better.
    """

    collapser: Collapser
    given: States
    draws: int
    tune: int
    chains: int
    target_accept: float | None
    rng: np.random.Generator
    n_jobs: int
    may_decline: bool

    def sample(self) -> tuple[xr.DataTree, list[str]]:
        """The draws, and the warnings to give."""
        cuts = NestedCuts(self.collapser)
        found = refine(self.collapser, cuts, self._explore, _INNER_ERROR, _INNER_ERROR)[0]
        collapsed, outer, points, states = found.collapsed, found.outer, found.points, found.states
        density, layout = collapsed.density, (self.chains, self.draws)
        stats = outer.stats | {"lp": collapsed.log_density(points).reshape(layout)}
        states = states.reshape(-1, *layout)
        tree = to_datatree(
            density, states, {"sampling_method": "collapsed", "tuning_steps": self.tune}, stats
        )
        attrs = dict(outer.attrs)
        if "log_mass" in attrs:
            estimate = attrs.pop("log_mass"), attrs.pop("log_mass_se")
            attrs |= normalisation_of(collapsed.coordinates).attrs(*estimate)
        tree["sample_stats"].attrs.update(attrs)
        warnings = [
            f'Do not trust the draws of {self.collapser.names}: {x}. Try method="tempered".'
            for x in outer.doubts
        ]
        return tree, warnings + disagreement(density, states[collapsed.outer], collapsed.outer)

    def _explore(self, collapsed: Collapsed) -> _Run:
        try:
            if (
                self.may_decline
                and collapsed.cost > _MAX_COST
                and any(x.is_adaptive for x in collapsed.parts)
            ):
                raise NoProposalError("its effects are too slow to integrate out")
            with progress("Sampling", 1, show=self.collapser.limits.progressbar) as advance:
                outer = self._outer_draws(collapsed, advance)
        except NoProposalError as cause:
            raise IntractableModelError(
                f'The model cannot be sampled collapsed, since {cause}. Use method="tempered".'
            ) from None
        points = outer.points.reshape(len(outer.points), self.chains * self.draws)
        states = collapsed.coordinates.inside_supports(collapsed.sample(points, self.rng))
        return _Run(collapsed, outer, points, states)

    def _outer_draws(self, collapsed: Collapsed, advance: Callable[[float], None]) -> OuterDraws:
        size, hints = len(collapsed.slots), collapsed.points_of(self.given)
        if not size:
            if not (total := float(collapsed.log_density(np.zeros((0, 1)))[0])) > -np.inf:
                raise NoProposalError(NOTHING_POSSIBLE)
            attrs = {"log_mass": total, "log_mass_se": 0.0}
            return OuterDraws(np.zeros((0, self.chains, self.draws)), {}, attrs)
        doubts = self._doubted(_WINDOWS if collapsed.roughness == Roughness.WINDOWS else None)
        wanted = 2 * self.chains * self.draws
        proposal = Proposal(collapsed, self.rng, wanted, hints) if size <= MAX_FITTED else None
        outer = proposal and self._by_metropolis(proposal, hints, advance)
        outer = outer or self._by_nuts(collapsed, proposal, hints, advance)
        doubts += self._doubted(open_neck(collapsed, outer.points.reshape(size, -1)))
        return replace(outer, doubts=doubts + outer.doubts)

    def _by_metropolis(
        self, proposal: Proposal, hints: Points, advance: Callable[[float], None]
    ) -> OuterDraws | None:
        for _ in range(_ATTEMPTS):
            doubts, is_given = self._doubted(proposal.doubt), hints.shape[1] == self.chains
            starts = hints if is_given else proposal.mixture.draw(self.chains, self.rng)
            if outer := independence_chains(
                proposal, starts, self.draws, self.tune, self.rng, self.n_jobs, advance
            ):
                flat = outer.points.reshape(len(starts), -1)
                if proposal.reaches_the_edge(flat, np.full(flat.shape[1], 1 / flat.shape[1])):
                    doubts += self._doubted("the posterior does not fall off in its tails")
                return replace(outer, doubts=doubts)
        return None

    def _by_nuts(
        self,
        collapsed: Collapsed,
        proposal: Proposal | None,
        hints: Points,
        advance: Callable[[float], None],
    ) -> OuterDraws:
        is_large = len(collapsed.slots) >= _LEAST_FOR_NUTS
        if self.may_decline and not (
            collapsed.gradient
            and (
                (collapsed.sums.discrete.sizes and is_large) or self._has_neck(collapsed, proposal)
            )
        ):
            raise NoProposalError("no mixture of Student's t laws fits the posterior")
        if proposal:
            peaks = np.column_stack([x.point for x in proposal.search.weighty(WEIGHTY)])
            starts, doubts = (
                peaks[:, np.arange(self.chains) % peaks.shape[1]],
                self._doubted(proposal.doubt),
            )
        else:
            starts, doubts = self._climbed_starts(collapsed)
        if hints.shape[1] == self.chains and np.isfinite(collapsed.log_density(hints)).all():
            starts = hints
        outer = nuts_chains(
            collapsed,
            proposal,
            starts,
            self.draws,
            self.tune,
            self.target_accept,
            self.rng,
            advance,
        )
        return replace(outer, doubts=doubts + outer.doubts)

    def _has_neck(self, collapsed: Collapsed, proposal: Proposal | None) -> bool:
        """Whether NUTS on the model as it is written would meet a funnel that is undone here."""
        if not (proposal and collapsed.coordinates.non_centred):
            return False
        points = proposal.mixture.draw(self.chains * self.draws, self.rng)
        chosen = resampled(softmax(proposal.log_weights(points)), points.shape[1], self.rng)
        return bool(open_neck(collapsed, points[:, chosen], undone=True))

    def _doubted(self, doubt: str | None) -> list[str]:
        if doubt and self.may_decline:
            raise NoProposalError(doubt)
        return [doubt] if doubt else []

    @np.errstate(all="ignore")
    def _climbed_starts(self, collapsed: Collapsed) -> tuple[Points, list[str]]:
        """The highest ends of some climbs from the prior, and a doubt unless they all meet."""
        region = Region.of(collapsed)
        points, doubts = region.draws[:, :_CLIMBS], []
        if gradient := collapsed.gradient:
            points = climbed(gradient, points, region)
        values = defined(collapsed.log_density(points))
        if values.max() == -np.inf:
            raise NoProposalError(NOTHING_POSSIBLE)
        order = np.argsort(-values)[: (values > -np.inf).sum()]
        middles = defined(collapsed.log_density((points[:, order] + points[:, order[:1]]) / 2))
        if collapsed.switch_sizes or (gradient and (middles < values[order] - 2).any()):
            doubts.append(
                "the density may have several peaks, which are not searched for beyond "
                f"{MAX_FITTED} dimensions"
            )
        return points[:, np.resize(order, self.chains)], doubts
