"""Every threshold or interval of every column, with no thinning.

With S the running sum of positive less negative rows along a column, and P its positive rows, the range
between the ends a and b makes

    P - (S[b] - S[a])

errors. So its score takes one step, and the best partner of each end bounds all ranges that use it.
Bentley (1984), "Programming pearls: algorithm design techniques", on the maximum subarray.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts import noise as noises
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.boundaries import extremes
from ppl_bayes.learners.concepts.problem import BLOCK, MAX_WORK, N_BEST, Fit, Problem

_STEPS = 30  # for one range, which NumPy takes many passes over


def running_sum(ranks: Floats, gains: Floats, size: int) -> Floats:
    """At each end. Rows with no rank count for nothing."""
    is_known = ~np.isnan(ranks)
    return np.append(0, np.cumsum(np.bincount(ranks[is_known].astype(int), gains[is_known], size)))


class _Line:
    """The training rows along one column."""

    def __init__(self, column: Attribute, cells: Array, labels: Array, noise: float | None) -> None:
        ranks, self.column, self._noise = column.ranks(cells), column, noise
        self.sums = running_sum(ranks, 2.0 * labels - 1, column.size).astype(int)
        self._positives = running_sum(ranks, 1.0 * labels, column.size).astype(int)
        self.lost = np.bincount(labels[np.isnan(ranks)], minlength=2)  # by label
        self._n_known, self._n_positive = (
            len(ranks) - int(self.lost.sum()),
            labels.sum() - self.lost[1],
        )
        self._logs, self._rates = noises.by_errors(self._n_known, noise)

    def fit_of(self, lows: Indices, highs: Indices, *, is_strong: bool) -> Fit:
        errors = self._n_positive - (self.sums[highs] - self.sums[lows])
        if not (self.lost.any() or is_strong):
            return Fit(self._logs[errors], self._rates[errors], errors)
        missed = self._n_positive - (self._positives[highs] - self._positives[lows])
        inside = self.column.shares_below[highs] - self.column.shares_below[lows]
        right, totals = (
            np.column_stack([1 - inside, inside]),
            np.array([self._n_known - self._n_positive, self._n_positive]),
        )
        found = noises.Agreement(
            np.column_stack([errors - missed, missed]),
            totals,
            right,
            np.array([False, True]),
            self.lost,
        )
        shares = (highs - lows) / self.column.size if is_strong else None
        return Fit(
            *noises.by_chances(found, self._noise, shares), errors + (right == 0) @ self.lost
        )

    @cached_property
    def highest(self) -> Indices:
        """For each low end, of the sums after it."""
        return np.maximum.accumulate(self.sums[::-1])[::-1][1:]

    def ends_above(self, floor: float) -> tuple[Indices, Indices, Indices]:
        """The high ends that can have so high a likelihood, or no error; and for each low end, the place
        among them of its first partner, and how many partners it has.
        """
        most_errors = max(int(((self._logs >= floor) & (self._logs > -np.inf)).sum()) - 1, 0)
        gain, lowest = self._n_positive - most_errors, np.minimum.accumulate(self.sums)[:-1]
        highs = np.flatnonzero(self.sums[1:] - lowest >= gain) + 1
        last = np.searchsorted(-self.highest, -(self.sums[:-1] + gain), "right")
        firsts, stops = (np.searchsorted(highs, x, "right") for x in (np.arange(len(last)), last))
        return highs, firsts, np.maximum(stops - firsts, 0)


class RangeProblem(Problem):
    """A choice is a column and two ends. "Never" and "always" count as the first column's."""

    def __init__(
        self,
        columns: Sequence[Attribute],
        cells: Cells,
        labels: Array,
        noise: float | None,
        is_strong: bool,
        *,
        two_sided: bool,
        weighs_bits: bool,
    ) -> None:
        super().__init__(columns, cells, labels, noise, is_strong)
        self._lines = [_Line(*each, self.labels, noise) for each in zip(columns, cells)]
        self._sizes, self._two_sided = np.array([x.size for x in columns]), two_sided
        self._trivial = np.array([[0, 0, 0], [0, 0, columns[0].size]])
        gaps = self._sizes - 1
        pairs = gaps * (gaps - 1) // 2 * two_sided
        self.n_hypotheses = int(2 + (2 * gaps + pairs).sum())
        self._of_an_end = np.maximum(2.0 * gaps * len(columns), 1) ** -int(weighs_bits)
        self._log_total = math.log(2 + 2 * gaps @ self._of_an_end + pairs @ self._of_an_end**2)

    def log_priors_of_spellings(self, choices: Indices) -> LogValues:
        places, ends = choices[:, 0], choices[:, 1:]
        n_inner = ((ends > 0) & (ends < self._sizes[places, None])).sum(axis=1)
        return n_inner * np.log(self._of_an_end)[places] - self._log_total

    def fit_of(self, choices: Indices) -> Fit:
        (places, lows, highs), count = choices.T, len(choices)
        found = Fit(np.empty(count), np.empty(count), np.empty(count, int))
        for place in np.flatnonzero(np.bincount(places)):
            own = places == place
            for whole, part in zip(
                found, self._lines[place].fit_of(lows[own], highs[own], is_strong=self.is_strong)
            ):
                whole[own] = part
        found.log_likelihoods[:] -= self._n_drawn * self._log_instances
        return found

    @cached_property
    def _ends(self) -> list[tuple[Indices, Indices, Indices]]:
        """Of each column's intervals that can matter."""
        guesses = [*self._trivial]
        for place, line in enumerate(self._lines):
            low = int((line.highest - line.sums[:-1]).argmax())
            guesses.append(np.array([place, low, low + 1 + line.sums[low + 1 :].argmax()]))
        floor = self.scores(np.array(guesses), with_prior=True).max() - self.reach
        if self.is_strong and self.noise != 0:  # the errors then bound nothing
            floor = -np.inf
        return [line.ends_above(floor) for line in self._lines]

    @property
    def work(self) -> float:
        counts = [x[2].sum() for x in self._ends] if self._two_sided else 2 * self._sizes
        nodes = len(noises.nodes(self.n_rows, self.noise)[0])
        return sum(
            _STEPS * n * (4 * nodes if x.lost.any() or self.is_strong else 1)
            for n, x in zip(counts, self._lines)
        )

    def candidates(self, *, every: bool = False) -> Iterator[Indices]:
        yield self._trivial
        for place, size in enumerate(self._sizes):
            for lows, highs in self._pairs(place, every):
                if (kept := highs - lows < size).any():
                    yield np.column_stack([np.full(len(lows), place), lows, highs])[kept]

    def _pairs(self, place: int, every: bool) -> Iterator[tuple[Indices, Indices]]:
        if not self._two_sided:
            inner = np.arange(1, size := self._sizes[place])
            yield np.append(0 * inner, inner), np.append(inner, 0 * inner + size)
            return
        highs, firsts, counts = (
            self._lines[place].ends_above(-np.inf) if every else self._ends[place]
        )
        for own in np.split(
            np.arange(len(counts)), np.flatnonzero(np.diff(counts.cumsum() // BLOCK)) + 1
        ):
            starts = firsts[own] - counts[own].cumsum() + counts[own]
            yield (
                own.repeat(counts[own]),
                highs[starts.repeat(counts[own]) + np.arange(counts[own].sum())],
            )

    def ranking(
        self, solved: Mapping[str, Array], count: int = N_BEST
    ) -> tuple[Indices, LogValues]:
        """The sum may have skipped ranges that a long list should show."""
        if len(solved["best"]) < count and self.n_hypotheses * _STEPS < MAX_WORK:
            solved = self.summed(count, every=True)
        elif count > N_BEST:
            solved = self.summed(count)
        return solved["best"], solved["best_scores"]

    def votes(self, choices: Indices, weights: Floats, new: Cells) -> Floats:
        found = np.zeros(len(new[0]))
        for place in np.flatnonzero(np.bincount(choices[:, 0])).tolist():
            own, column = choices[:, 0] == place, self.columns[place]
            opened, closed = (
                np.bincount(x, weights[own], column.size + 1) for x in choices[own, 1:].T
            )
            by_rank, ranks = np.cumsum(opened - closed)[:-1], column.ranks(new[place])
            unknown = by_rank @ np.diff(column.shares_below)
            found += np.where(
                np.isnan(ranks), unknown, np.interp(ranks, range(column.size), by_rank)
            )
        return found

    def rule(self, choice: Any) -> str:
        place, low, high = choice
        return self.columns[place].words(low, high) or "always" if high else "never"

    def boundaries(self) -> tuple[list[str], list[str]]:
        """S and G. "Never" lies inside every other range, and "always" holds them all."""
        (never, always), found = self.fit_of(self._trivial).errors == 0, []
        for widest, first, last in ((False, never, always), (True, always, never)):
            kept = np.zeros((0, 3), int)
            for choices in () if first else itertools.islice(self.candidates(), 1, None):
                kept = np.vstack([kept, choices[self.fit_of(choices).errors == 0]])
                kept = kept[extremes(kept, np.arange(len(kept)), widest=widest)]
            trivial = self._trivial[[int(widest == first)]] if first or last else kept
            found.append(sorted(map(self.rule, kept if len(kept) else trivial)))
        return found[0], found[1]
