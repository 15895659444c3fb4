"""Brute force: the sum over every state, streamed in blocks.

    Z = sum over states x of exp(w(x)),   w(x) = sum over factors f of log f(x),
    P(x) = exp(w(x)) / Z

The log weights w form a ``(rows, columns)`` matrix, in C order over the sorted sites. A *block* is
some of its rows. Each block is exponentiated after subtracting its maximum, so Z cannot underflow.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Probabilities
from ppl_bayes.base.ties import tie_margin
from ppl_bayes.base.workers import in_threads, on_workers, progress
from ppl_bayes.collapse.discrete.solver import (
    MAX_TABLE,
    AnyFactor,
    Limits,
    Ranking,
    TooLargeError,
    UndefinedDensityError,
    restrict,
)
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.factors import Factor, digits

_ROW = 2**12  # most columns; a block then holds at least 32 rows
_BLOCK = 2**17  # log weights in one block: 1 MB, to stay in cache
_SHARD = 16  # blocks in one task
_KEPT = 2**22  # up to this many log weights are stored instead of recomputed: 32 MB
_LOWEST = -1e308  # stands for a maximum of -inf, since -inf minus -inf is NaN


class Enumeration:
    """A ``DiscreteSolver``. The first sites choose a state's row, and the last its column.

    ``dense`` gives the log weights of all states, if they are already known.
    """

    method = "enumeration"

    def __init__(
        self,
        factors: Sequence[AnyFactor],
        sizes: Mapping[int, int],
        limits: Limits,
        dense: LogValues | None = None,
    ) -> None:
        self.factors, self._limits = factors, limits
        self.sites = tuple(sorted(sizes))
        self._sizes = sizes
        self._shape = shape = [sizes[site] for site in self.sites]
        self._split = next(i for i in range(len(shape) + 1) if math.prod(shape[i:]) <= _ROW)
        self._rows, self._columns = math.prod(shape[: self._split]), math.prod(shape[self._split :])
        self._height = max(1, _BLOCK // self._columns)
        self._dense = None if dense is None else dense.reshape(self._rows, self._columns)
        if dense is None and self._rows * self._columns <= _KEPT:
            self._dense = np.concatenate(list(self._each_block(lambda _, block: block)))
        self._add_up()

    @cached_property
    def _column_digits(self) -> Indices:
        return digits(np.arange(self._columns), self._shape[self._split :])

    def _positions(self, scope: Scope, rows: Indices) -> tuple[Indices, Indices, int]:
        """Where each row and each column falls in a table over ``scope``, and that table's width."""
        values = [*digits(rows, self._shape[: self._split]), *self._column_digits]
        position, width = [np.zeros(len(rows), np.intp), np.zeros(self._columns, np.intp)], 1
        for axis in np.searchsorted(self.sites, scope):
            side = int(axis >= self._split)
            position[side] = position[side] * self._shape[axis] + values[axis]
            width *= self._shape[axis] if side else 1
        return position[0], position[1], width

    @cached_property
    def _tables(self) -> list[tuple[LogValues, Indices, Indices, Indices]]:
        """Each table as a matrix, with the strides of its row sites and its column for each of ours."""
        found = []
        for factor in self.factors:
            if isinstance(factor, Factor):
                _, columns, width = self._positions(factor.scope, np.zeros(0, int))
                axes = np.searchsorted(self.sites, factor.scope)
                axes = axes[axes < self._split]
                strides = np.cumprod([1, *factor.table.shape[1 : len(axes)][::-1]])[::-1]
                found.append((factor.table.reshape(-1, width), axes, strides[: len(axes)], columns))
        return found

    def _block(self, rows: Indices) -> LogValues:
        """Log weights, ``(rows, columns)``. A factor of zero overrides one that is undefined."""
        if self._dense is not None:
            return self._dense[rows]
        row_digits = digits(rows, self._shape[: self._split])

        def parts() -> Iterator[LogValues]:
            for table, axes, strides, columns in self._tables:
                part = table[strides @ row_digits[axes]]
                yield part if table.shape[1] == 1 else part.take(columns, axis=1)
            for factor in self.factors:
                if not isinstance(factor, Factor):
                    grid = np.empty((len(factor.scope), len(rows), self._columns))
                    values = [*row_digits[:, :, None], *self._column_digits]
                    for line, axis in zip(grid, np.searchsorted(self.sites, factor.scope)):
                        line[:] = values[axis]
                    flat = grid.reshape(len(grid), len(rows) * self._columns)
                    yield factor.function(flat).reshape(len(rows), -1)

        total = np.zeros((len(rows), self._columns))
        with np.errstate(invalid="ignore"):
            for part in parts():
                total += part
        if not total.max() < np.inf:
            for part in parts():
                total[np.broadcast_to(part == -np.inf, total.shape)] = -np.inf
            if len(undefined := np.argwhere(~(total < np.inf))):
                flat = rows[undefined[:1, 0]] * self._columns + undefined[:1, 1]
                raise UndefinedDensityError(dict(zip(self.sites, digits(flat, self._shape)[:, 0])))
        return total

    def _each_block[R](
        self, work: Callable[[Indices, LogValues], R], rows: Indices | None = None
    ) -> Iterator[R]:
        """``work(rows, log weights)`` for each block of these rows (default: all), in order."""
        chosen = np.arange(self._rows) if rows is None else rows
        if len(chosen) <= self._height:
            yield work(chosen, self._block(chosen))
            return
        blocks = np.split(chosen, range(self._height, len(chosen), self._height))
        # Stored weights cost more to send than to add up.
        is_long = self._dense is None and len(blocks) > _SHARD
        spread, size = (on_workers, _SHARD) if is_long else (in_threads, 1)
        shards = [blocks[start : start + size] for start in range(0, len(blocks), size)]
        show = self._limits.progressbar and is_long
        with progress("Enumerating", len(blocks), show=show) as advance:
            for results in spread(
                lambda shard: [work(b, self._block(b)) for b in shard], shards, self._limits.n_jobs
            ):
                advance(len(results))
                yield from results

    def _add_up(self) -> None:
        """One pass for log Z, each row's maximum, and the probability of each row and column."""

        def work(_: Indices, block: LogValues) -> tuple[float, LogValues, Floats, Floats]:
            row_max = block.max(axis=1)
            peak = max(row_max.max(), _LOWEST)
            weights = np.exp(block - peak)
            return peak, row_max, weights.sum(axis=1), weights.sum(axis=0)

        top, column_mass, blocks = _LOWEST, np.zeros(self._columns), []
        for peak, row_max, row_mass, columns in self._each_block(work):
            highest = max(top, peak)
            column_mass = column_mass * math.exp(top - highest) + columns * math.exp(peak - highest)
            top = highest
            blocks.append((peak, row_max, row_mass))
        total = column_mass.sum()
        self.log_total = float(top + math.log(total)) if total else -math.inf
        self._row_max = np.concatenate([row_max for _, row_max, _ in blocks])
        row_mass = np.concatenate([mass * math.exp(peak - top) for peak, _, mass in blocks])
        self._mass = row_mass / (total or 1), column_mass / (total or 1)
        self._top, self._scale = top, total or 1

    def marginal(self, site: int) -> Probabilities:
        axis = self.sites.index(site)
        side = int(axis >= self._split)
        before = math.prod(self._shape[self._split * side : axis])
        return self._mass[side].reshape(before, self._shape[axis], -1).sum(axis=(0, 2))

    def joints(self, scopes: Sequence[Scope]) -> Iterator[Probabilities]:
        pending: list[Scope] = []
        held = 0
        for scope in scopes:
            entries = math.prod(self._sizes[site] for site in scope)
            if entries > 2 * MAX_TABLE:
                raise TooLargeError(scope, entries, 2 * MAX_TABLE)
            if held + entries > MAX_TABLE:
                yield from self._joints_in_one_pass(pending)
                pending, held = [], 0
            pending.append(scope)
            held += entries
        yield from self._joints_in_one_pass(pending)

    def _joints_in_one_pass(self, scopes: Sequence[Scope]) -> list[Probabilities]:
        tables = [np.zeros([self._sizes[site] for site in scope]) for scope in scopes]
        if not scopes:
            return tables
        for rows, weights in self._each_block(
            lambda rows, block: (rows, np.exp(block - self._top) / self._scale),
            np.flatnonzero(self._mass[0]),
        ):
            for scope, table in zip(scopes, tables):
                row, column, width = self._positions(scope, rows)
                np.add.at(
                    table.reshape(-1), (row[:, None] * width + column).ravel(), weights.ravel()
                )
        return tables

    def sample(self, count: int, rng: np.random.Generator) -> Indices:
        """Draw a row by its probability, then a column by inverting the CDF within that row."""
        drawn = rng.choice(self._rows, count, p=self._mass[0] / self._mass[0].sum())
        uniform, flat = rng.random(count), drawn * self._columns
        if self._columns > 1:
            order = np.argsort(drawn)
            distinct, starts = np.unique(drawn[order], return_index=True)
            takers = iter(np.split(order, starts[1:]))
            for block in self._each_block(
                lambda rows, block: np.exp(block - self._row_max[rows, None]).cumsum(axis=1),
                distinct,
            ):
                for cumulative, who in zip(block, takers):
                    flat[who] += cumulative.searchsorted(uniform[who] * cumulative[-1], "right")
        return digits(flat, self._shape)

    def given(self, evidence: Mapping[int, int]) -> "Enumeration":
        dense = self._dense
        if dense is not None:
            index = tuple(evidence.get(site, slice(None)) for site in self.sites)
            dense = np.asarray(dense.reshape(self._shape)[index])
        sizes = {site: size for site, size in self._sizes.items() if site not in evidence}
        factors = [restrict(factor, evidence) for factor in self.factors]
        return Enumeration(factors, sizes, self._limits, dense)

    def best(self, count: int, keep: Scope, slack: float) -> Ranking:
        """Only rows whose maximum could rank, or tie for first, are visited again."""
        if keep != self.sites:
            with np.errstate(divide="ignore"):
                summed = np.log(next(self.joints([keep]))) + self.log_total
            sizes = {site: self._sizes[site] for site in keep}
            return Enumeration([], sizes, self._limits, summed).best(count, keep, slack)
        level = self._top - tie_margin(self._top, slack)
        cut = min(level, np.sort(self._row_max)[-min(count, self._rows)])

        def work(rows: Indices, block: LogValues) -> tuple[LogValues, Indices, int]:
            flat = block.ravel()
            least = np.partition(flat, -min(count, len(flat)))[-min(count, len(flat))]
            chosen = np.append(np.flatnonzero(flat > least), np.flatnonzero(flat == least)[:count])
            row, column = np.divmod(chosen, self._columns)
            return flat[chosen], rows[row] * self._columns + column, int((flat >= level).sum())

        rows = np.flatnonzero((self._row_max >= cut) & (self._row_max > -np.inf))
        each_score, each_state, each_tied = zip(*self._each_block(work, rows))
        scores, states = np.concatenate(each_score), np.concatenate(each_state)
        order = np.lexsort((states, -scores))[:count]
        order = order[scores[order] > -np.inf]
        return Ranking(scores[order], digits(states[order], self._shape), sum(each_tied))
