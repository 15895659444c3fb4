"""Several chains on one ladder, advanced on all cores.

Each chain carries its own random state, so how they are shared among workers changes no draw.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from joblib import effective_n_jobs

from ppl_bayes.base.arrays import Array, Floats, Probabilities
from ppl_bayes.base.workers import on_workers
from ppl_bayes.graph.expressions.evaluator import Callback
from ppl_bayes.sampling.moves.leaps import Leaps
from ppl_bayes.sampling.moves.prepared import PreparedModel
from ppl_bayes.sampling.moves.state import Moves, Target
from ppl_bayes.sampling.tempering import scans
from ppl_bayes.sampling.tempering.peaks import NO_PEAKS, KnownPeaks

_WORK_PER_CALL = 4e7  # for one chain: a few tenths of a second, so that Ctrl-C is soon heard
_WORTH_SHARING = 5e6  # joblib takes a hundredth of a second to hand results back
_PADDING = 16  # words, so that two threads' most written ones never share a cache line
_WIDTH_IN_STEPS = 4  # two uniform points of a slice are a third of it apart, so this just covers it


@dataclass(frozen=True)
class _Stepper:
    """All that a worker needs to advance chains."""

    target: Target
    callback: Callback
    moves: Moves
    leaps: Leaps
    ladder: Floats
    widths: Floats

    def advance(
        self, draws: int, scans_per_draw: int, chains: list[tuple[scans.Chain, scans.Tallies]]
    ) -> list[tuple[scans.Chain, scans.Tallies, Floats]]:
        """On copies, so that a call can be interrupted, or repeated after its worker has died."""
        code = self.target.code._replace(callback=self.callback.address)
        target, found = self.target._replace(code=code), []
        for chain, tallies in deepcopy(chains):
            out = np.empty((draws, chain.x.shape[1] + 1))
            scans.advance(
                target,
                self.moves,
                self.leaps,
                chain,
                self.ladder,
                self.widths,
                tallies,
                scans_per_draw,
                out,
            )
            if self.callback.error:
                raise self.callback.error
            found.append((chain, tallies, out))
        return found


class Ensemble:
    """``states`` are ``(chains, rungs, coordinates)``, and ``widths`` are ``(rungs, moves)``."""

    def __init__(
        self,
        prepared: PreparedModel,
        ladder: Floats,
        widths: Floats,
        states: Floats,
        rng: np.random.Generator,
        peaks: KnownPeaks = NO_PEAKS,
    ) -> None:
        self.prepared, self.ladder, self.widths = prepared, ladder, widths
        self.chains = [self._chain(each, rng) for each in states]
        pairs = len(ladder) - 1
        self.tallies = [
            scans.Tallies(np.zeros(pairs), np.full(pairs, -np.inf), np.zeros(widths.shape))
            for _ in self.chains
        ]
        self.interrupted = False
        self.use(peaks)

    def use(self, peaks: KnownPeaks) -> None:
        """Leap among these from now on."""
        self.peaks, self._leaps = peaks, peaks.leaps(self.prepared, self.ladder)

    def _chain(self, states: Floats, rng: np.random.Generator) -> scans.Chain:
        flat, n_rungs = self.prepared.flat, len(states)
        chain = scans.Chain(
            x=np.empty(states.shape),
            values=np.tile(flat.program.value, (n_rungs, 1)),
            entry=np.empty((n_rungs, len(flat.factors)), np.int64),
            random=rng.integers(2**64, size=_PADDING, dtype=np.uint64),
            scratch=np.empty(_PADDING + max(self.prepared.schedule.n_states, 2 * states.shape[1])),
            on_rung=np.arange(n_rungs),
            heading=np.zeros(n_rungs, np.int64),
            log_densities=np.zeros((n_rungs, 3)),
            counts=np.zeros(_PADDING, np.int64),
        )
        scans.load_all(self.prepared.target, chain, np.ascontiguousarray(states, float))
        return chain

    @property
    def states(self) -> Floats:
        """A copy, ``(chains, rungs, coordinates)``."""
        return np.array([chain.x[chain.on_rung] for chain in self.chains])

    @property
    def n_scans(self) -> int:
        """Summed over the chains."""
        return sum(int(chain.counts[scans.SCANS]) for chain in self.chains)

    @property
    def round_trips(self) -> Array:
        """Of each chain."""
        return np.array([chain.counts[scans.ROUND_TRIPS] for chain in self.chains])

    @property
    def zero_density_hits(self) -> int:
        """How many slices have proposed an impossible state on the last rung."""
        return sum(int(chain.counts[scans.ZERO_DENSITY_HITS]) for chain in self.chains)

    @property
    def rejection(self) -> Probabilities:
        """For each pair of neighbouring rungs, the mean probability that a swap is refused."""
        return np.sum([each.rejection for each in self.tallies], axis=0) / self.n_scans

    @property
    def work_per_scan(self) -> float:
        return self.prepared.schedule.work(len(self.ladder))

    def tuned_widths(self) -> Floats:
        """Slice widths to suit the steps taken so far."""
        mean_step = np.sum([each.distance for each in self.tallies], axis=0) / self.n_scans
        widths = np.where(mean_step > 0, _WIDTH_IN_STEPS * mean_step, self.widths)
        widths[0] = widths[min(1, len(widths) - 1)]  # the hottest rung takes no slices
        return widths

    def run(
        self,
        draws: int,
        scans_per_draw: int,
        n_jobs: int,
        advance: Callable[[float], None] | None = None,
    ) -> Floats:
        """Return ``(chains, draws, coordinates + 1)``: the last rung's state, then the round trips.

        After Ctrl-C, ``interrupted`` is set and only the draws that all chains have are returned.
        """
        prepared, n_chains = self.prepared, len(self.chains)
        out = np.empty((n_chains, draws, self.chains[0].x.shape[1] + 1))
        work = self.work_per_scan * scans_per_draw
        step, done = max(1, int(_WORK_PER_CALL / work)), 0
        is_short = work * draws * n_chains < _WORTH_SHARING
        workers = 1 if is_short else min(effective_n_jobs(n_jobs), n_chains)
        edges = np.linspace(0, n_chains, workers + 1).astype(int)
        stepper = _Stepper(
            prepared.target,
            prepared.flat.callback,
            prepared.schedule.moves,
            self._leaps,
            self.ladder,
            self.widths,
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
