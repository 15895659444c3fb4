"""Tunes a ladder of tempered rungs, then draws from its last, which is the posterior."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ppl_bayes.arrays import Array
from ppl_bayes.autocorrelation import autocorrelation_times
from ppl_bayes.graph.draws import add_log_likelihood, to_datatree
from ppl_bayes.graph.pymc.verify import verify_terms
from ppl_bayes.runtime import listing, progress
from ppl_bayes.sampling.moves.kernel import HUGE_PENALTY
from ppl_bayes.sampling.starts import no_possible_state
from ppl_bayes.sampling.tempering.ensemble import Engine, Ensemble
from ppl_bayes.sampling.tempering.ladder import MAX_RUNGS, first_ladder, retuned

# Work, in nodes for each chain, is counted and not timed, so that a seed decides the result.
_WORK_PER_DRAW = 8e6  # the most that thinning may spend
_CHEAP_DRAW = 1e5  # thinning up to this costs less than reading the model
_SEARCH_WORK = 1e8
_WANTED_TIME = 1.8  # autocorrelation time of the draws
_TRIPS_PER_DRAW = 0.04
_FEW_TRIPS = 5  # for each chain


class Tempered:
    def __init__(
        self, engine: Engine, starts: Array, rng: np.random.Generator, n_jobs: int
    ) -> None:
        self.engine, self.rng, self.n_jobs = engine, rng, n_jobs
        self.most_rungs = int(np.clip(engine.most_replicas // len(starts), 3, MAX_RUNGS))
        widths = engine.schedule.widths[None]
        scattered = Ensemble(engine, np.zeros(1), widths, starts[:1, None], rng).run(32, 1, 1)[
            0, :, :-1
        ]
        heights = engine.log_density(scattered.T)
        heights = heights[np.isfinite(heights)]
        ladder = first_ladder(
            np.ptp(np.quantile(heights, [0.3, 0.9])) if len(heights) == 32 else 1000
        )
        ladder = ladder[np.unique(np.linspace(0, len(ladder) - 1, self.most_rungs).astype(int))]
        states = np.repeat(starts[:, None], len(ladder), axis=1)
        self.ensemble = Ensemble(
            engine, ladder, np.repeat(widths, len(ladder), axis=0), states, rng
        )

    def _run(self, scans: int, advance: Callable[[float], None] | None = None) -> Array:
        """Scans that are not kept, as at most 2,000 ``(chains, draws, coordinates)``."""
        thin = math.ceil(scans / 2000)
        trace = self.ensemble.run(
            scans // thin, thin, self.n_jobs, advance and (lambda n: advance(n * thin))
        )
        if self.ensemble.interrupted:
            raise KeyboardInterrupt
        return trace[..., :-1]

    def _adapt(self, trace: Array) -> None:
        old = self.ensemble
        ladder, places = retuned(old.ladder, old.rejection, self.most_rungs)
        below, share = np.minimum(places.astype(int), len(old.ladder) - 2), places[:, None]
        logs = np.log(old.tuned_widths())
        widths = np.exp(logs[below] + (share - below[:, None]) * (logs[below + 1] - logs[below]))
        self.engine.schedule.rotate(trace.reshape(-1, trace.shape[-1]))
        states = self._rescued(old.states)[:, np.round(places).astype(int)]
        if (self._heights(states[:, -1]) > -np.inf).all():
            self.engine.reference.cover(states[:, -1])
        self.ensemble = Ensemble(self.engine, ladder, widths, states, self.rng)

    def _heights(self, states: Array) -> Array:
        return self.engine.log_density(states.reshape(-1, states.shape[-1]).T).reshape(
            states.shape[:-1]
        )

    def _rescued(self, states: Array) -> Array:
        """Give a last rung that still violates a constraint one of the states that do not.

        Until then it swaps freely with its neighbour, and hides the barrier from the tuning.
        """
        heights = self._heights(states)
        sound = heights > heights.max() + HUGE_PENALTY / 2
        if sound.any():
            for chain in np.flatnonzero(~sound[:, -1]):
                states[chain, -1] = states[chain, heights[chain].argmax()]
                if not sound[chain].any():
                    states[chain, -1] = self.rng.choice(states[sound])
        return states

    def _restart(self, states: Array) -> None:
        """The same ladder with its tallies cleared."""
        self.ensemble = Ensemble(
            self.engine, self.ensemble.ladder, self.ensemble.widths, states, self.rng
        )

    def tune(self, scans: int, advance: Callable[[float], None]) -> int:
        """Adapt in rounds of doubling length. Returns how many scans one draw should take."""
        for halvings in range(int(math.log2(max(scans, 1) / 4)), 1, -1):
            self._adapt(self._run(scans >> halvings, advance))
        self._find_possible_states()
        if scans < 16:
            return 1
        length = scans // 2
        most = max(1, min(int(_WORK_PER_DRAW / self.ensemble.work_per_scan), 1000))
        while True:
            trace = self._run(length, advance)
            heights = self._heights(trace)[None]
            series = np.concatenate([np.moveaxis(trace, -1, 0), np.round(heights, 9)])
            slowest = (
                np.nan_to_num(autocorrelation_times(series), nan=1).max() * length / trace.shape[1]
            )
            trips = (self.ensemble.round_trips.sum() + 1) / self.ensemble.n_scans
            wanted = max(slowest / _WANTED_TIME, _TRIPS_PER_DRAW / trips)
            # A short pilot understates a long autocorrelation time.
            if length * len(trace) > 150 * wanted or length > 100 * most:
                break
            if self.ensemble.rejection.max() > 0.75:
                self._adapt(trace)
            length *= 3
        self._restart(self.ensemble.states)
        cheap = min(_CHEAP_DRAW / self.ensemble.work_per_scan, 3 * wanted)
        return int(min(math.ceil(max(wanted, cheap)), most))

    def _find_possible_states(self) -> None:
        scans, spent, trace = 8, 0.0, self.ensemble.states[:, -1:]
        while self._heights(self.ensemble.states).max() == -np.inf:
            if spent > _SEARCH_WORK:
                # One state breaks only one side of a conflict, so it takes many to name both.
                tried = trace.reshape(-1, trace.shape[-1])
                raise no_possible_state(self.engine.coordinates, self.rng.choice(tried, 64))
            spent += scans * self.ensemble.work_per_scan
            trace = self._run(scans)
            self._adapt(trace)
            scans *= 2
        self._restart(self._rescued(self.ensemble.states))

    def _log_evidence(self) -> dict[str, float]:
        """By stepping stones: the product, up the ladder, of the mean ratio of neighbours' densities."""
        ensemble, engine = self.ensemble, self.engine
        if engine.coordinates.density.is_improper:
            return {}
        stones = np.array([each.stones for each in ensemble.tallies]) - math.log(ensemble.n_scans)
        estimate = logsumexp(stones, axis=0).sum()
        found = {
            "log_evidence": float(
                estimate + engine.reference.log_normaliser + engine.assembly.log_constant
            )
        }
        if len(stones) > 1:
            found["log_evidence_se"] = float(
                stones.sum(axis=1).std(ddof=1) / math.sqrt(len(stones))
            )
        return found

    def sample(self, draws: int, tune: int, *, progressbar: bool) -> xr.DataTree:
        with progress("Tuning", tune, show=progressbar) as advance:
            scans_per_draw = self.tune(tune, advance)
        with progress("Sampling", draws, show=progressbar) as advance:
            trace = self.ensemble.run(draws, scans_per_draw, self.n_jobs, advance)
        if not trace.shape[1]:
            raise KeyboardInterrupt
        coordinates, layout = self.engine.coordinates, trace.shape[:2]
        density = coordinates.density
        points = trace[..., :-1].reshape(-1, trace.shape[-1] - 1).T
        heights = self.engine.log_density(points)
        if not (heights > -np.inf).all():
            raise no_possible_state(coordinates, points[:, heights == -np.inf].T[:8])
        states = coordinates.inside_supports(coordinates.to_natural(points))
        verify_terms(density, states[:, -1:])
        stats = {"lp": heights.reshape(layout), "round_trips": trace[..., -1].astype(int)}
        states = states.reshape(-1, *layout)
        tree = to_datatree(
            density, states, {"sampling_method": "tempered", "tuning_steps": tune}, stats
        )
        tree["sample_stats"].attrs.update(
            self._log_evidence(),
            round_trips=int(self.ensemble.round_trips.sum()),
            scans_per_draw=scans_per_draw,
            ladder=self.ensemble.ladder,
            swap_rejection=self.ensemble.rejection,
        )
        add_log_likelihood(tree, density, states)
        for doubt in self._doubts(states, draws):
            warnings.warn(doubt, UserWarning, stacklevel=3)
        return tree

    def _doubts(self, states: Array, wanted: int) -> list[str]:
        _, n_chains, n_draws = states.shape
        found = []
        if n_draws < wanted:
            found.append(
                f"Sampling was interrupted: each chain has {n_draws:,} of {wanted:,} draws."
            )
        if (trips := self.ensemble.round_trips.sum()) < _FEW_TRIPS * n_chains:
            found.append(
                f"The chains made only {trips} round trip(s) between the flattened posterior and the "
                "real one, so they may have missed a mode or misjudged its weight. Ask for more "
                "`tune` and `draws`."
            )
        if n_chains > 1 and n_draws >= 50:
            ranks = (states > np.median(states, axis=(1, 2), keepdims=True)) * 1.0
            ranks -= states < np.median(states, axis=(1, 2), keepdims=True)
            between, within = ranks.mean(axis=2).var(axis=1, ddof=1), ranks.var(axis=2).mean(axis=1)
            if len(apart := np.flatnonzero(between > (0.1 + 10 / n_draws) * within)):
                names = listing(map(self.engine.coordinates.density.site_name, apart.tolist()), 4)
                found.append(
                    f"The chains disagree about {names}, so do not trust them. "
                    "Ask for more `tune` and `draws`."
                )
        return found
