"""Several chains on one ladder, advanced on all cores."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from joblib import effective_n_jobs

from ppl_bayes.arrays import Array
from ppl_bayes.graph.expressions.evaluator import Callback
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.runtime import on_workers
from ppl_bayes.sampling.moves.flat_model import Assembly
from ppl_bayes.sampling.moves.kernel import Moves, Target
from ppl_bayes.sampling.moves.reference import fit_reference
from ppl_bayes.sampling.moves.schedule import Schedule
from ppl_bayes.sampling.tempering import scans

_WORK_PER_CALL = 4e7  # for one chain: a few tenths of a second
_WORTH_SHARING = 5e6  # joblib takes a hundredth of a second to hand results back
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


@dataclass(frozen=True)
class _Stepper:
    """All that a worker needs to advance chains."""

    target: Target
    callback: Callback
    moves: Moves
    ladder: Array
    widths: Array

    def advance(
        self, draws: int, scans_per_draw: int, chains: list[tuple[scans.Chain, scans.Tallies]]
    ) -> list[tuple[scans.Chain, scans.Tallies, Array]]:
        """On copies, so that a call can be interrupted, or repeated after its worker has died."""
        code = self.target.code._replace(callback=self.callback.address)
        target, found = self.target._replace(code=code), []
        for chain, tallies in deepcopy(chains):
            out = np.empty((draws, chain.x.shape[1] + 1))
            scans.advance(
                target, self.moves, chain, self.ladder, self.widths, tallies, scans_per_draw, out
            )
            if self.callback.error:
                raise self.callback.error
            found.append((chain, tallies, out))
        return found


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
        engine, n_chains = self.engine, len(self.chains)
        out = np.empty((n_chains, draws, self.chains[0].x.shape[1] + 1))
        work = self.work_per_scan * scans_per_draw
        step, done = max(1, int(_WORK_PER_CALL / work)), 0
        is_short = work * draws * n_chains < _WORTH_SHARING
        workers = 1 if is_short else min(effective_n_jobs(n_jobs), n_chains)
        edges = np.linspace(0, n_chains, workers + 1).astype(int)
        stepper = _Stepper(
            engine.target, engine.assembly.callback, engine.schedule.moves, self.ladder, self.widths
        )
        try:
            while done < draws:
                count, pairs = min(step, draws - done), list(zip(self.chains, self.tallies))
                shares = [pairs[a:b] for a, b in pairwise(edges)]
                task = partial(stepper.advance, count, scans_per_draw)
                results = [each for share in on_workers(task, shares, workers) for each in share]
                self.chains, self.tallies, out[:, done : done + count] = map(list, zip(*results))
                done += count
                if advance:
                    advance(count)
        except KeyboardInterrupt:
            self.interrupted = True
        return out[:, :done]
