"""Estimates from a posterior's own independent draws, for questions that have no exact answer.

The standard error of any answer is the spread of the same answer over equal batches of the draws.
The seed is fixed, so that equal questions get equal answers.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

import ppl_bayes
from ppl_bayes.base.arrays import Floats, Indices, NodeIds
from ppl_bayes.base.errors import FarTailError
from ppl_bayes.base.streams import stream
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.posterior.laws.distribution import gather
from ppl_bayes.posterior.laws.sampled import SampleLaw
from ppl_bayes.posterior.solution import Solution

_FEWEST, _MOST = 2**10, 2**20  # draws: a probability's standard error is then .0005 or less
_WORK = 1.5e9  # nodes: about three seconds
_VALUES = 2**24  # held at once
_SORTING_COST = 150  # of one value, in nodes
BATCHES = 16


class Drawn:
    """Draws of the sites that some nodes use: as many as a few seconds allow, up to ``most``."""

    def __init__(self, solution: Solution, nodes: NodeIds, most: int = _MOST) -> None:
        self._solution, self._tape = solution, solution.density.tape
        program, rng = Program(self._tape, nodes), stream("estimated answers")
        cost = solution.cost_of_draw + program.cost + _SORTING_COST * len(np.unique(nodes))
        count = np.clip(min(_WORK / cost, _VALUES / (1 + len(program.slots))), _FEWEST, most)
        self.count, self._slots = 2 ** int(np.log2(count)), program.slots
        step = min(2 ** int(np.log2(max(_VALUES // solution.density.n_sites, 1))), self.count)
        parts = [solution.sample(step, rng)[self._slots] for _ in range(self.count // step)]
        self._states = np.hstack(parts)

    def values(self, nodes: NodeIds) -> Floats:
        """``(nodes, draws)``."""
        return Program(self._tape, nodes, self._slots)(self._states)

    def _samples(self, nodes: NodeIds) -> Iterator[tuple[Indices, tuple[Floats, Floats]]]:
        is_bounded = np.isfinite(self._tape.high[nodes] - self._tape.low[nodes])
        for places in np.array_split(np.arange(len(nodes)), -(-len(nodes) * self.count // _VALUES)):
            yield places, (self.values(nodes[places]), is_bounded[places])

    def estimate(
        self, nodes: NodeIds, ask: Callable[[SampleLaw], Floats], *leading: int
    ) -> tuple[Floats, Floats]:
        """Answers as ``gather`` lays them out, and their standard errors."""

        def answer(values: Floats, is_bounded: Floats) -> Floats:
            return ask(SampleLaw(values, np.full(values.shape[1], 1 / values.shape[1]), is_bounded))

        def with_error(sample: tuple[Floats, Floats]) -> Floats:
            whole, error = answer(*sample), np.nan
            with suppress(FarTailError), np.errstate(all="ignore"):
                each = np.array([answer(x, sample[1]) for x in np.split(sample[0], BATCHES, 1)])
                error = np.ma.masked_invalid(each).std(axis=0, ddof=1).filled(np.nan)
            return np.stack(np.broadcast_arrays(whole, error / np.sqrt(BATCHES)))

        values, errors = gather(nodes, self._samples, with_error, 2, *leading)
        return values, errors * np.sqrt(1 + self.count / self._solution.accuracy.effective_size)


def warn_of_estimate(what: str, count: int, errors: Floats) -> None:
    largest = np.fmax.reduce(errors, None, initial=0)
    if largest:
        size = f"a standard error of {'up to ' * (errors.size > 1)}{largest:.2g}"
        size += ", but for some that they are too few to show" * bool(np.isnan(errors).any())
    elif np.isnan(errors).any():
        size = "a standard error that they are too few to show"
    else:
        size = (
            f"no standard error to be seen, though they may miss a probability of {3 / count:.1g}"
        )
    warnings.warn(
        f"{what} has no exact form here. It is estimated from {count:,} independent draws, with {size}.",
        UserWarning,
        skip_file_prefixes=(str(Path(ppl_bayes.__file__).parent),),
    )
