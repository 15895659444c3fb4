"""A posterior as independent weighted draws of every coordinate, by way of a nearly Gaussian block."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Indices, LogValues, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.workers import progress
from ppl_bayes.collapse.block.proposal import BlockProposal
from ppl_bayes.integrate.nodes import Rule, WeightedNodes
from ppl_bayes.integrate.weights import efficiency, has_heavy_tail, resampled

_EFFECTIVE, _LEAST_EFFECTIVE = 4000, 450  # draws: for standard errors of .016, and under .05
_WORK = 6e9  # nodes, after which the least will do: about half a minute
_MAX_VALUES = 2**26  # of all the draws: half a gigabyte
_ROUND = 512  # draws
_LARGEST_WEIGHT = 0.01  # of their sum


class BlockSample(WeightedNodes):
    """``error`` is the largest standard error of the log mass, and of an outer mean in SDs.

    After Ctrl-C it keeps the draws so far, if they are enough.
    """

    target = _EFFECTIVE**-0.5

    def __init__(
        self, proposal: BlockProposal, rng: np.random.Generator, *, progressbar: bool
    ) -> None:
        self.proposal, self.size, self.peaks = proposal, len(proposal.coordinates.slots), []
        self.is_proved = proposal.terms.is_concave and not len(proposal.terms.outer)
        batches: list[tuple[Points, LogValues]] = []
        try:
            self._draw(batches, rng, progressbar)
        except KeyboardInterrupt:
            if not batches or _effective(batches) < _LEAST_EFFECTIVE:
                raise
        points, logs = map(np.hstack, zip(*batches))
        require_trusted(logs)
        self.log_mass = float(special.logsumexp(logs) - np.log(len(logs)))
        self.effective_size, weights = _effective(batches), special.softmax(logs)
        self._nodes = points[:, weights > 1e-14], weights[weights > 1e-14]
        self.noisy_weight = 1 / self.effective_size
        outer, weights = self._nodes[0][proposal.outer_places], self._nodes[1]
        squares = (outer - (outer @ weights)[:, None]) ** 2
        self.error = max(
            [self.effective_size**-0.5, *np.sqrt(squares @ weights**2 / (squares @ weights))]
        )

    def _draw(
        self, batches: list[tuple[Points, LogValues]], rng: np.random.Generator, show: bool
    ) -> None:
        proposal, count, share = self.proposal, 0, 0.0
        with progress("Estimating", 1, show=show) as advance:
            while share < 1 and (count + _ROUND) * self.size <= _MAX_VALUES:
                batches.extend(proposal.draw(_ROUND, rng))
                count, effective = sum(len(x) for _, x in batches), _effective(batches)
                spent = count * proposal.cost / _WORK
                done = max(
                    effective / _EFFECTIVE,
                    min(spent, effective / _LEAST_EFFECTIVE / 1.5),
                    spent / 5,
                )
                advance(done - share)
                share = max(done, count / (20 * _EFFECTIVE))

    @property
    def heavy_axes(self) -> Indices:
        return self.proposal.outer_places

    @property
    def rule(self) -> Rule:
        return self._nodes

    def rules(self) -> Iterator[Rule]:
        yield self._nodes

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        """By systematic resampling, so some come twice once they near the effective size."""
        points, weights = self._nodes
        return points[:, rng.permutation(resampled(weights, count, rng))]


def _effective(batches: list[tuple[Points, LogValues]]) -> float:
    logs = np.concatenate([each for _, each in batches])
    return efficiency(logs) * len(logs)


def require_room(size: int) -> None:
    """For two rounds of draws, since one is seldom worth enough."""
    if size > (most := _MAX_VALUES // (2 * _ROUND)):
        raise IntractableModelError(
            f"it would have {size:,} dimensions, and {most:,} fit in memory"
        )


def require_trusted(logs: LogValues, least: float = _LEAST_EFFECTIVE) -> None:
    if (effective := efficiency(logs) * len(logs)) < least:
        raise IntractableModelError(
            f"{len(logs):,} draws are worth only {effective:.0f} independent ones"
        )
    if has_heavy_tail(special.softmax(logs), _LARGEST_WEIGHT):
        raise IntractableModelError(
            "a few draws carry too much of the weight, as Pareto's k is above 0.7"
        )
