"""Chooses a sampler and gives it dispersed, possible starts."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppl_bayes.base.arrays import Floats, States
from ppl_bayes.base.errors import IntractableModelError, outcome
from ppl_bayes.base.words import plural
from ppl_bayes.collapse.block.proposal import BlockProposal
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.funnels import suits_block, with_split_for_sampling
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.sampling.block import sample_by_block
from ppl_bayes.sampling.collapsed.sampler import CollapsedSampler
from ppl_bayes.sampling.mode_check import N_SEARCHES, are_separate, search
from ppl_bayes.sampling.moves.prepared import PreparedModel
from ppl_bayes.sampling.starts import (
    Initvals,
    no_possible_state,
    prior_draws,
    sets_everything,
    with_initvals,
)
from ppl_bayes.sampling.tempering.sampler import TemperedSampler

_MANY_INNER = 4  # elements, from which collapsing them pays
_MANY_ROWS = 50  # terms, from which tempering a few variables is slow
_FEW_OUTER = 20  # dimensions, up to which a fitted mixture beats NUTS on a continuous model
_LEAST_BLOCK = 25  # elements; with fewer, NUTS is quick, and a search for modes thorough
_MOST_TEMPERED = 200  # continuous elements, beyond which tempering takes many minutes
_WITNESS_COST = 1e5  # nodes: about a minute
_MAX_STATES, _TUNE = 10**8, 1000
# NUTS evaluates a density some twenty times as often as the collapsed sampler, after compiling it.
_NUTS_RATIO, _CHEAP = 20, 2e5


def witness_draws(coordinates: Unconstrained, rng: np.random.Generator) -> xr.DataTree | None:
    """A short tempered run, which collapses nothing; None if the model is too slow for one."""
    program = coordinates.density.program
    is_large = (
        program.cost > _WITNESS_COST or (~coordinates.density.discrete).sum() > _MOST_TEMPERED
    )
    if is_large or any(step.opaque for step in program.steps):
        return None
    options = {"draws": 200, "tune": 200, "chains": 2, "progressbar": False}
    return Run(coordinates.branch(), rng, None, -1, options).tempered()


class Run:
    """One call of ``sample``, with a method for each sampler. ``options`` are those of ``pm.sample``."""

    def __init__(
        self,
        coordinates: Unconstrained,
        rng: np.random.Generator,
        initvals: Initvals,
        n_jobs: int,
        options: dict[str, Any],
    ) -> None:
        self.coordinates, self.density = coordinates, coordinates.density
        self.rng, self.initvals, self.n_jobs, self.options = rng, initvals, n_jobs, options
        self.chains: int = options["chains"]
        self._shows = bool(options["progressbar"]) and not options.get("quiet")
        self.reasons: list[str] = []
        self.doubts: list[str] = []
        is_large = self.density.n_sites >= _LEAST_BLOCK and not self.density.discrete.any()
        self._may_try_block = is_large
        if self.density.tape.is_const(self.density.terms, -np.inf).any():
            raise no_possible_state(coordinates, self._prepared[1][:1])

    def auto(self) -> xr.DataTree:
        density = self.density
        is_long = density.count_rows(np.arange(len(density.terms))) >= _MANY_ROWS
        if density.discrete.all():
            self.reasons.append("every variable is discrete")
            return self.tempered()
        if density.discrete.any():
            self.reasons.append(
                f"NUTS cannot move {density.names(np.flatnonzero(density.discrete))}"
            )
            return (
                self._collapsed_if(lambda x: is_long or _n_inner(x) >= _MANY_INNER)
                or self.tempered()
            )
        if tree := self._collapsed_if(_beats_nuts) or self._by_block():
            return tree
        if density.n_sites > _MOST_TEMPERED:
            self.reasons.append("it is too large to search for separate modes")
            return self._plain_nuts()
        prepared, dispersed = self._prepared
        found = search(prepared, dispersed, self.rng, self.n_jobs)
        if not (
            found.met_zero_density or are_separate(prepared, found.ends, self.rng, self.n_jobs)
        ):
            self.reasons.append("searches from the prior found one mode and no constraint")
            return self._nuts_from(found.ends)
        self.reasons.append("searches from the prior found separate modes or a constraint")
        return (is_long and self._collapsed_if(lambda x: not _beats_nuts(x))) or self.tempered()

    def _by_block(self) -> xr.DataTree | None:
        """It is tried once at most."""
        may_try, self._may_try_block = self._may_try_block, False
        if not may_try:
            return None

        def work() -> xr.DataTree:
            if (proposal := BlockProposal(self.coordinates, self.n_jobs)).terms.is_bent:
                proposal.require_one_peak(self.rng)
                self.reasons.append("its effects multiply each other, and a search found one peak")
                return self._plain_nuts()
            proposal.fit(self.rng)
            draws, progressbar = self.options["draws"], self._shows
            tree = sample_by_block(proposal, self.chains, draws, self.rng, progressbar=progressbar)
            self.reasons.append(f"{len(proposal.terms.inner):,} dimensions are nearly Gaussian")
            return tree

        if not isinstance(found := outcome(work), IntractableModelError):
            return found
        self.reasons.append(f"no nearly Gaussian block helps, since {found}")
        if "several peaks" in str(found) and self.density.n_sites > _MOST_TEMPERED:
            self.doubts.append(
                f"Do not trust the draws: {found}, which NUTS may not cross between."
            )
        return None

    def _plain_nuts(self) -> xr.DataTree:
        """As ``pm.sample`` starts it, and so by nutpie where that is installed."""
        return with_method(
            pm.sample(initvals=self.initvals, random_seed=self.rng, **self.options), "nuts"
        )

    def _collapsed_if(self, helps: Callable[[Collapser], bool]) -> xr.DataTree | None:
        if not isinstance(found := outcome(lambda: self.collapsed(helps)), IntractableModelError):
            return found
        self.reasons.append(f"collapsing failed ({str(found).split('. ')[0].rstrip('.')})")
        return None

    def collapsed(self, helps: Callable[[Collapser], bool] | None = None) -> xr.DataTree | None:
        def work(collapser: Collapser) -> xr.DataTree | None:
            if helps and suits_block(collapser) and (tree := self._by_block()):
                return tree
            if helps and not helps(collapser):
                return None
            draws, tune = self.options["draws"], self.options.get("tune", _TUNE)
            accept = self.options.get("nuts", self.options).get("target_accept")
            tree, self.doubts = CollapsedSampler(
                collapser,
                self._given_states(),
                draws,
                tune,
                self.chains,
                accept,
                self.rng,
                self.n_jobs,
                bool(helps),
            ).sample()
            left = f"which leaves {collapser.names}" if collapser.names else "which is all"
            self.reasons.append(
                f"{plural(_n_inner(collapser), 'element')} can be summed or integrated out, {left}"
            )
            if names := sorted(collapser.coordinates.non_centred):
                self.reasons.append(f"a funnel is undone by non-centring `{'`, `'.join(names)}`")
            return tree

        limits = Limits(_MAX_STATES, self.n_jobs, self._shows)
        return with_split_for_sampling(self.coordinates, limits, work)

    def _given_states(self) -> States:
        if self.initvals is None:
            return np.zeros((self.density.n_sites, 0))
        starts = with_initvals(self.coordinates, self._prepared[1][: self.chains], self.initvals)
        return self.coordinates.to_natural(starts.T)

    @cached_property
    def _prepared(self) -> tuple[PreparedModel, Floats]:
        """With dispersed ``(starts, coordinates)``."""
        finite = np.isfinite(self.density.high - self.density.low).all()
        dispersed = prior_draws(
            self.coordinates, self.chains if finite else max(self.chains, N_SEARCHES), self.rng
        )
        prepared = PreparedModel(self.coordinates, dispersed)
        lost = ~np.isfinite(dispersed)  # a vague prior's draws can overflow
        dispersed[lost] = (prepared.hottest.centre + self.rng.standard_normal(dispersed.shape))[
            lost
        ]
        return prepared, dispersed

    def tempered(self) -> xr.DataTree:
        (prepared, dispersed), options = self._prepared, self.options
        starts = with_initvals(self.coordinates, dispersed[: self.chains], self.initvals)
        sampler = TemperedSampler(prepared, starts, self.rng, self.n_jobs)
        tree, self.doubts = sampler.sample(
            options["draws"], options.get("tune", _TUNE), progressbar=self._shows
        )
        return tree

    def nuts(self) -> xr.DataTree:
        prepared, starts = self._prepared
        if not sets_everything(self.density, self.initvals):
            ends = search(prepared, starts, self.rng, self.n_jobs).ends
            if not len(ends):
                raise no_possible_state(self.coordinates, starts[: self.chains])
            starts = ends
        return self._nuts_from(starts)

    def _nuts_from(self, points: Floats) -> xr.DataTree:
        if self.options.get("nuts_sampler", "pymc") != "pymc":  # which take no start for each chain
            return self._plain_nuts()
        starts = with_initvals(
            self.coordinates, np.resize(points, (self.chains, points.shape[1])), self.initvals
        )
        return _nuts(self._prepared[0], starts, self.rng, self.options)


def _n_inner(collapser: Collapser) -> int:
    return collapser.coordinates.density.n_sites - len(collapser.split.outer)


def _beats_nuts(collapser: Collapser) -> bool:
    """A model with no outer variable is left to NUTS, whose draws are then a check on the closed form."""
    split, density = collapser.split, collapser.coordinates.density
    if collapser.coordinates.non_centred and split.n_dimensions <= _FEW_OUTER:
        return True  # NUTS would meet the funnel as it is written
    if not (
        split.outer and _n_inner(collapser) >= _MANY_INNER and split.n_dimensions <= _FEW_OUTER
    ):
        return False
    cost = collapser.collapse(Domains.between(density.low, density.high, density.discrete)).cost
    return cost <= max(_CHEAP, _NUTS_RATIO * density.program.cost)


def _nuts(
    prepared: PreparedModel, starts: Floats, rng: np.random.Generator, options: dict[str, Any]
) -> xr.DataTree:
    """PyMC's NUTS, from ``(chains, coordinates)`` starts."""
    density = prepared.coordinates.density
    points = [
        {rv.name: value for rv, value in density.point_of(state).items()}
        for state in prepared.coordinates.to_natural(starts.T).T
    ]
    # PyMC would switch to nutpie wherever that is installed, and a seed would then give other draws.
    options = {"nuts_sampler": "pymc", "init": "adapt_diag"} | options
    return with_method(pm.sample(initvals=points, random_seed=rng, **options), "nuts")


def with_method(draws: xr.DataTree, method: str) -> xr.DataTree:
    draws.attrs["sampling_method"] = draws["posterior"].attrs["sampling_method"] = method
    return draws
