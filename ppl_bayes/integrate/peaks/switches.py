"""Peaks under the joint states of some switches, such as indicators that turn parameters on.

A parameter that is switched off follows its prior, and one that is on may be a thousand times
narrower, so no local search leads from one state's peak to another's. Few states are all searched.
Of many, the search spreads from the best to their neighbours, for as long as those have mass.

Madigan and Raftery (1994), "Model selection and accounting for model uncertainty in graphical
models using Occam's window".
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ppl_bayes.base.arrays import Indices, LogValues, Points
from ppl_bayes.integrate.landscape import Region
from ppl_bayes.integrate.peaks.newton import ROUGH, Newton, Peak, are_one

type State = tuple[int, ...]

_FEW_STATES = 64
_WINDOW = 8.0  # nats below the best state, within which a state's neighbours are searched
_ITERATIONS = 50


class SwitchSearch:
    """``log_given(points, states)`` takes states as ``(switches, lanes)``.

    Attributes
    ----------
    peaks : of each state that was searched, the highest first
    is_complete : False if ``most`` states were searched, and some with mass had neighbours left
    """

    def __init__(
        self,
        log_given: Callable[[Points, Indices], LogValues],
        sizes: Sequence[int],
        region: Region,
        starts: Points,
        most: int,
    ) -> None:
        self._log_given, self._sizes, self._region = log_given, sizes, region
        self.peaks: dict[State, list[Peak]] = {}
        seeds = [tuple(0 for _ in sizes), tuple(size - 1 for size in sizes)]
        if math.prod(sizes) <= min(_FEW_STATES, most):
            seeds = list(itertools.product(*map(range, sizes)))
        pending = dict.fromkeys(seeds, starts)
        while pending and len(self.peaks) < most:
            self._search(dict(itertools.islice(pending.items(), most - len(self.peaks))))
            pending = self._frontier()
        self.is_complete = not pending

    def weighty(self, depth: float) -> list[tuple[State, Peak]]:
        """Those within so many nats of the best, by falling mass."""
        found = [(state, peak) for state, peaks in self.peaks.items() for peak in peaks]
        found.sort(key=lambda each: -each[1].log_mass)
        return [each for each in found if each[1].log_mass > found[0][1].log_mass - depth]

    def _search(self, starts: dict[State, Points]) -> None:
        states = np.array(list(starts), int).T
        teams = np.repeat(np.arange(len(starts)), [x.shape[1] for x in starts.values()])
        newton = Newton(
            lambda points, which: self._log_given(points, states[:, teams[which]]),
            np.hstack(list(starts.values())),
            teams,
            ends=(self._region.low, self._region.high),
            tolerance=ROUGH,
        )
        found: list[list[Peak]] = [[] for _ in starts]
        for peak in newton.run(_ITERATIONS):
            own = found[peak.team]
            if np.isfinite(peak.log_mass) and not any(are_one(peak, x) for x in own):
                own.append(peak)
        self.peaks.update(zip(starts, found))

    def _frontier(self) -> dict[State, Points]:
        """The states next to the weighty ones, each to be searched from its best neighbour's peak."""
        found: dict[State, Points] = {}
        for state, peak in self.weighty(_WINDOW):
            for other in self._neighbours(state):
                if other not in self.peaks:
                    found.setdefault(other, peak.point[:, None])
        return found

    def _neighbours(self, state: State) -> Iterator[State]:
        for place, size in enumerate(self._sizes):
            yield from ((*state[:place], value, *state[place + 1 :]) for value in range(size))
