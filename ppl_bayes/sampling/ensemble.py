"""Several chains on one ladder, advanced on all cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
from joblib import effective_n_jobs

from ppl_bayes.graph.ops import Array
from ppl_bayes.graph.unconstrained import Unconstrained
from ppl_bayes.sampling import scans
from ppl_bayes.sampling.assembly import Assembly
from ppl_bayes.sampling.reference import fit_reference
from ppl_bayes.sampling.schedule import Schedule

_WORK_PER_CALL = 1e7  # about a tenth of a second, which is how long Ctrl-C waits
_MAX_VALUES = 2**28


class Engine:
    """A model made ready for the compiled loop."""

    def __init__(self, coordinates: Unconstrained, prior_draws: Array) -> None:
        self.coordinates = coordinates
        self.reference = fit_reference(coordinates, prior_draws)
        self.assembly = Assembly(coordinates, self.reference)
        self.schedule = Schedule(self.assembly)
        self.target = self.assembly.target()
        self.most_replicas = max(_MAX_VALUES // len(self.assembly.program.nodes), 1)

    def log_density(self, points: Array) -> Array:
        """In the unconstrained coordinates, at ``(coordinates, lanes)``; never NaN."""
        total = self.assembly.program.total(points) + self.assembly.log_constant
        for factor in self.assembly.factors:
            total += factor.table[
                tuple((points[i] - self.reference.low[i]).astype(int) for i in factor.scope)
            ]
        return np.where(total < np.inf, total, -np.inf)


class Ensemble:
    """``states`` are ``(chains, rungs, coordinates)``, and ``widths`` are ``(rungs, moves)``."""

    def __init__(
        self, engine: Engine, ladder: Array, widths: Array, states: Array, rng: np.random.Generator
    ) -> None:
        self.engine, self.ladder, self.widths = engine, ladder, widths
        self.chains = [self._chain(each, rng) for each in states]
        pairs = len(ladder) - 1
        self.tallies = [
            scans.Tallies(np.zeros(pairs), np.full(pairs, -np.inf), np.zeros(widths.shape))
            for _ in self.chains
        ]
        self.interrupted = False

    def _chain(self, states: Array, rng: np.random.Generator) -> scans.Chain:
        assembly, n_rungs = self.engine.assembly, len(states)
        chain = scans.Chain(
            x=np.empty(states.shape),
            values=np.tile(assembly.program.value, (n_rungs, 1)),
            entry=np.empty((n_rungs, len(assembly.factors)), np.int64),
            # Padded, so that two threads' most written words never share a cache line.
            random=rng.integers(2**64, size=16, dtype=np.uint64),
            scratch=np.empty(16 + max(self.engine.schedule.n_states, states.shape[1])),
            on_rung=np.arange(n_rungs),
            heading=np.zeros(n_rungs, np.int64),
            scores=np.zeros((n_rungs, 3)),
            counts=np.zeros(16, np.int64),
        )
        scans.load_all(self.engine.target, chain, np.ascontiguousarray(states, float))
        return chain

    @property
    def states(self) -> Array:
        return np.array([chain.x[chain.on_rung] for chain in self.chains])

    @property
    def n_scans(self) -> int:
        return sum(int(chain.counts[0]) for chain in self.chains)

    @property
    def round_trips(self) -> Array:
        return np.array([chain.counts[1] for chain in self.chains])

    @property
    def walls_met(self) -> int:
        return sum(int(chain.counts[2]) for chain in self.chains)

    @property
    def rejection(self) -> Array:
        return np.sum([each.rejection for each in self.tallies], axis=0) / self.n_scans

    @property
    def work_per_scan(self) -> float:
        return self.engine.schedule.work(len(self.ladder))

    def tuned_widths(self) -> Array:
        """Slice widths to suit the steps taken so far."""
        travel = np.sum([each.travel for each in self.tallies], axis=0) / self.n_scans
        widths = np.where(travel > 0, 4 * travel, self.widths)
        widths[0] = widths[min(1, len(widths) - 1)]
        return widths

    def run(
        self,
        draws: int,
        scans_per_draw: int,
        n_jobs: int,
        advance: Callable[[float], None] | None = None,
    ) -> Array:
        """Return ``(chains, draws, coordinates + 1)``; after Ctrl-C, the draws that all chains have."""
        engine = self.engine
        out = np.empty((len(self.chains), draws, self.chains[0].x.shape[1] + 1))
        work = self.work_per_scan * scans_per_draw
        step = max(1, int(_WORK_PER_CALL / work))
        workers = min(effective_n_jobs(n_jobs), len(self.chains))
        stop, finished = Event(), [0] * len(self.chains)

        def call(numbers: range, start: int) -> None:
            for number in numbers:
                if not stop.is_set():
                    scans.advance(
                        engine.target, engine.schedule.moves, self.chains[number], self.ladder, self.widths,
                        self.tallies[number], scans_per_draw, out[number, start : start + step],
                    )  # fmt: skip
                    finished[number] = min(start + step, draws)

        shares = [range(first, len(self.chains), workers) for first in range(workers)]
        done = 0
        with ThreadPoolExecutor(workers) as pool:
            try:
                while done < draws:
                    list(pool.map(call, shares, [done] * workers))
                    if error := engine.assembly.callback.error:
                        raise error
                    before, done = done, min(done + step, draws)
                    if advance:
                        advance(done - before)
            except KeyboardInterrupt:
                stop.set()
                self.interrupted = True
        return out[:, : min(finished)]
