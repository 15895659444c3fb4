"""Tunes a ladder of tempered rungs, then draws from its last, which is the posterior.

Tuning adapts the ladder, the slices and the hottest rung in rounds of doubling length, as in Syed,
Bouchard-Côté, Deligiannidis and Doucet (2022). A pilot run then measures the longest
autocorrelation time tau and the rate of round trips rho, both in scans, and one draw is kept every

    max(tau / 1.8, 0.04 / rho)

scans, within a budget of work. Nothing adapts after that, so the draws are a Markov chain's.
A *trace* is the last rung's states, ``(chains, draws, coordinates)``.
"""

import math
from collections.abc import Callable

import numpy as np
import xarray as xr

from ppl_bayes.base.arrays import Floats, LogValues
from ppl_bayes.base.autocorrelation import autocorrelation_times
from ppl_bayes.base.workers import progress
from ppl_bayes.graph.draws import to_datatree
from ppl_bayes.graph.pymc.verify import verify_terms
from ppl_bayes.sampling.moves.prepared import PreparedModel
from ppl_bayes.sampling.moves.tempered_density import HUGE_PENALTY
from ppl_bayes.sampling.starts import no_possible_state
from ppl_bayes.sampling.tempering.diagnostics import doubts
from ppl_bayes.sampling.tempering.ensemble import Ensemble
from ppl_bayes.sampling.tempering.evidence import stepping_stone_estimate
from ppl_bayes.sampling.tempering.ladder import MAX_RUNGS, MIN_RUNGS, first_ladder, retuned
from ppl_bayes.sampling.tempering.peaks import find_peaks

# Work, in nodes for each chain, is counted and not timed, so that a seed decides the result.
_WORK_PER_DRAW = 8e6  # the most that thinning may spend: about a minute for a thousand draws
_CHEAP_DRAW = 1e5  # thinning up to this costs less than reading the model
_SEARCH_WORK = 1e8  # about a second, after which the data are taken to be impossible

_WANTED_TIME = 1.8  # the draws' autocorrelation time: over half of them are effective
_TRIPS_PER_DRAW = 0.04  # 40 in a thousand draws, since autocorrelation misses an unvisited mode
_CHEAP_MARGIN = 3  # where it is cheap, thin this many times more than the pilot asks
_MAX_THINNING = 1000  # however cheap a scan is, a chain that needs more is better warned of

_FIRST_ROUND = 4  # scans: the fewest that give a usable rejection rate
_ROUNDS_WITH_LEAPS = 3  # the last ones, so that the ladder suits the peaks that leaps bring in
_SHORTEST_TUNING = 16  # scans: with fewer there is no round of adaptation, and so no pilot
_LONGEST_TRACE = 2000  # bounds the memory of a tuning run, which is thinned to fit
_PILOT_DRAWS = 150  # thinned, over all chains. A shorter pilot understates a long autocorrelation
_LONGEST_PILOT = 100  # draws at the heaviest thinning: a tenth of the default run
_PILOT_GROWTH = 3  # so that the pilots that were too short cost at most half of the last
_BOTTLENECK = 0.75  # a rejection rate this far above the 0.43 aimed at is worth another round
_DECIMALS = 9  # of a log density, so that rounding noise in a constant one is not a series

_SPREAD_DRAWS = 32  # from the hottest rung: the first ladder needs only an order of magnitude
_SPREAD_QUANTILES = (0.3, 0.9)  # leave out the lower tail, which can be astronomically low
_CONSTRAINED_SPREAD = 1000  # if some are impossible: a violation is then cheap on the lowest rung
_FIRST_SEARCH = 8  # scans; each further search for a possible state doubles it
_STATES_BLAMED = 64  # one state breaks only one side of a conflict, so it takes many to name both


class TemperedSampler:
    """One run. ``starts`` are ``(chains, coordinates)``, and every rung of a chain begins there."""

    def __init__(
        self, prepared: PreparedModel, starts: Floats, rng: np.random.Generator, n_jobs: int
    ) -> None:
        self.prepared, self.rng, self.n_jobs = prepared, rng, n_jobs
        self.most_rungs = int(np.clip(prepared.most_replicas // len(starts), MIN_RUNGS, MAX_RUNGS))
        ladder = first_ladder(self._spread_over_hottest(starts[0]))
        ladder = ladder[np.unique(np.linspace(0, len(ladder) - 1, self.most_rungs).astype(int))]
        states = np.repeat(starts[:, None], len(ladder), axis=1)
        widths = np.repeat(prepared.schedule.widths[None], len(ladder), axis=0)
        self.ensemble = Ensemble(prepared, ladder, widths, states, rng)

    def sample(self, draws: int, tune: int, *, progressbar: bool) -> tuple[xr.DataTree, list[str]]:
        """Tune and draw. Returns the draws, and the warnings to give."""
        with progress("Tuning", tune, show=progressbar) as advance:
            scans_per_draw = self._tune(tune, advance)
        with progress("Sampling", draws, show=progressbar) as advance:
            rows = self.ensemble.run(draws, scans_per_draw, self.n_jobs, advance)
        trace, round_trips = rows[..., :-1], rows[..., -1].astype(int)
        if not trace.shape[1]:
            raise KeyboardInterrupt
        coordinates, layout = self.prepared.coordinates, trace.shape[:2]
        density = coordinates.density
        points = trace.reshape(-1, trace.shape[-1]).T
        log_densities = self.prepared.log_density(points)
        if not (log_densities > -np.inf).all():
            raise no_possible_state(coordinates, points[:, log_densities == -np.inf].T[:8])
        states = coordinates.inside_supports(coordinates.to_natural(points))
        verify_terms(density, states[:, -1:])
        stats = {"lp": log_densities.reshape(layout), "round_trips": round_trips}
        states = states.reshape(-1, *layout)
        tree = to_datatree(
            density, states, {"sampling_method": "tempered", "tuning_steps": tune}, stats
        )
        tree["sample_stats"].attrs.update(
            stepping_stone_estimate(self.ensemble),
            round_trips=int(self.ensemble.round_trips.sum()),
            scans_per_draw=scans_per_draw,
            ladder=self.ensemble.ladder,
            swap_rejection=self.ensemble.rejection,
        )
        return tree, doubts(self.ensemble, trace, states, draws)

    def _spread_over_hottest(self, start: Floats) -> float:
        """How much the model's log density varies among draws from the hottest rung, in nats."""
        widths = self.prepared.schedule.widths[None]
        first_rung = Ensemble(self.prepared, np.zeros(1), widths, start[None, None], self.rng)
        log_densities = self._log_densities(first_rung.run(_SPREAD_DRAWS, 1, 1)[0, :, :-1])
        if np.isfinite(log_densities).sum() < _SPREAD_DRAWS:
            return _CONSTRAINED_SPREAD
        return np.ptp(np.quantile(log_densities, _SPREAD_QUANTILES))

    def _tune(self, scans: int, advance: Callable[[float], None]) -> int:
        """Adapt for half of the scans, and run a pilot for the rest. Returns the scans for a draw."""
        rounds = [scans >> k for k in range(int(math.log2(max(scans, 1) / _FIRST_ROUND)), 1, -1)]
        for length in rounds[:-_ROUNDS_WITH_LEAPS]:
            self._adapt(self._run(length, advance))
        self.ensemble.use(find_peaks(self.prepared, self.ensemble.states[:, -1], self.rng))
        for length in rounds[-_ROUNDS_WITH_LEAPS:]:
            self._adapt(self._run(length, advance))
        self._find_possible_states()
        return 1 if scans < _SHORTEST_TUNING else self._choose_thinning(scans // 2, advance)

    def _choose_thinning(self, length: int, advance: Callable[[float], None]) -> int:
        """Run pilots, from ``length`` scans up, until one is long enough to judge."""
        most = max(1, min(int(_WORK_PER_DRAW / self.ensemble.work_per_scan), _MAX_THINNING))
        while True:
            trace = self._run(length, advance)
            wanted = self._wanted_thinning(trace, length)
            if length * len(trace) > _PILOT_DRAWS * wanted or length > _LONGEST_PILOT * most:
                break
            if self.ensemble.rejection.max() > _BOTTLENECK:
                self._adapt(trace)
            length *= _PILOT_GROWTH
        self._restart(self.ensemble.states)
        cheap = min(_CHEAP_DRAW / self.ensemble.work_per_scan, _CHEAP_MARGIN * wanted)
        return int(min(math.ceil(max(wanted, cheap)), most))

    def _wanted_thinning(self, trace: Floats, scans: int) -> float:
        """The formula at the top of this module, over every coordinate and the log density."""
        log_densities = np.round(self._log_densities(trace), _DECIMALS)
        series = np.concatenate([np.moveaxis(trace, -1, 0), log_densities[None]])
        slowest = np.nan_to_num(autocorrelation_times(series), nan=1).max() * scans / trace.shape[1]
        trip_rate = (self.ensemble.round_trips.sum() + 1) / self.ensemble.n_scans
        return max(slowest / _WANTED_TIME, _TRIPS_PER_DRAW / trip_rate)

    def _run(self, scans: int, advance: Callable[[float], None] | None = None) -> Floats:
        """The trace of scans that only serve tuning."""
        thin = math.ceil(scans / _LONGEST_TRACE)
        rows = self.ensemble.run(
            scans // thin, thin, self.n_jobs, advance and (lambda n: advance(n * thin))
        )
        if self.ensemble.interrupted:
            raise KeyboardInterrupt
        return rows[..., :-1]

    def _adapt(self, trace: Floats) -> None:
        """End a round: respace the rungs, which take their widths and states from the old nearby."""
        old = self.ensemble
        ladder, places = retuned(old.ladder, old.rejection, self.most_rungs)
        below = np.minimum(places.astype(int), len(old.ladder) - 2)
        share, log_widths = (places - below)[:, None], np.log(old.tuned_widths())
        widths = np.exp(log_widths[below] + share * (log_widths[below + 1] - log_widths[below]))
        self.prepared.schedule.rotate(trace.reshape(-1, trace.shape[-1]))
        states = self._with_sound_last_rungs(old.states)[:, np.round(places).astype(int)]
        if (self._log_densities(states[:, -1]) > -np.inf).all():
            self.prepared.hottest.cover(states[:, -1])
        self.ensemble = Ensemble(self.prepared, ladder, widths, states, self.rng, old.peaks)

    def _find_possible_states(self) -> None:
        """Go on adapting until some rung of some chain has a state of positive probability."""
        scans, spent, trace = _FIRST_SEARCH, 0.0, self.ensemble.states[:, -1:]
        while self._log_densities(self.ensemble.states).max() == -np.inf:
            if spent > _SEARCH_WORK:
                tried = self.rng.choice(trace.reshape(-1, trace.shape[-1]), _STATES_BLAMED)
                raise no_possible_state(self.prepared.coordinates, tried)
            spent += scans * self.ensemble.work_per_scan
            trace = self._run(scans)
            self._adapt(trace)
            scans *= 2
        self._restart(self._with_sound_last_rungs(self.ensemble.states))

    def _with_sound_last_rungs(self, states: Floats) -> Floats:
        """Give a last rung that still violates a constraint one of the states that do not.

        Until then it swaps freely with its neighbour, and hides the barrier from the tuning.
        ``states`` are ``(chains, rungs, coordinates)``, and are changed in place.
        """
        log_densities = self._log_densities(states)
        sound = log_densities > log_densities.max() + HUGE_PENALTY / 2
        if sound.any():
            for chain in np.flatnonzero(~sound[:, -1]):
                states[chain, -1] = states[chain, log_densities[chain].argmax()]
                if not sound[chain].any():
                    states[chain, -1] = self.rng.choice(states[sound])
        return states

    def _restart(self, states: Floats) -> None:
        """The same ladder with its tallies cleared."""
        self.ensemble = Ensemble(
            self.prepared,
            self.ensemble.ladder,
            self.ensemble.widths,
            states,
            self.rng,
            self.ensemble.peaks,
        )

    def _log_densities(self, states: Floats) -> LogValues:
        """Of the untempered model, at ``(..., coordinates)``."""
        points = states.reshape(-1, states.shape[-1]).T
        return self.prepared.log_density(points).reshape(states.shape[:-1])
