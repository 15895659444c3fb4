"""Many integrals along a line at once, with any number of peaks: one for each group, in each lane.

Cells in t, with u = sinh(t), are halved in the order of their errors. Boole's rule gives a cell's
mass, and its error where the terms are smooth and hide nothing between the nodes. Elsewhere the
error is all the mass that interval bounds allow. Arrays are ``(groups, lanes, cells, ...)``.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.range_check import check_ranges, extremes
from ppl_bayes.integrate.landscape import defined
from ppl_bayes.integrate.tabulated import Tabulated

# From the numbers of some lanes and the nodes of their cells: the log density at each node, how far
# the terms may rise between the nodes of each cell, and a proven ceiling for each cell.
type RangedLogs = Callable[[Indices, Floats], tuple[LogValues, Floats, LogValues]]

_STEPS = np.linspace(0, 1, 9)
_FIRST_CELLS, _HALVED, _ROUNDS, _KEPT_CELLS = 12, 4, 80, 128
_TARGET = 2e-6  # of the rule with twice the step
NOISE = 1e-7  # of a log mass from one lane to the next, since their cells differ
_REACH, _WARPED_REACH = 1e12, 60.0
_HIDDEN, _BEND = 0.02, 1.0  # nats; and a second difference from which a cell is too wide to judge


def ranged_sums(
    program: Program, to_groups: csr_array, inputs: Floats
) -> tuple[LogValues, Floats, LogValues]:
    """``RangedLogs`` of sums of a program's outputs, at ``(slots, lanes, cells, nodes)``."""
    states = inputs.reshape(len(inputs), -1, inputs.shape[-1])
    terms, _, most = check_ranges(program, states)
    bottom, top = extremes(terms := defined(terms))
    above = np.fmax(most - top - np.fmin(top - bottom, 1), 0)
    ceilings = program.bounds(states[..., 0], states[..., -1])[1]
    rows = np.dstack([terms, above, ceilings]).reshape(len(terms), -1)
    found = (to_groups @ rows).reshape(-1, *inputs.shape[1:3], inputs.shape[-1] + 2)
    return found[..., :-2], found[..., -2], found[..., -1]


def _log_sum(logs: LogValues) -> LogValues:
    """SciPy's takes five times as long."""
    top = np.clip(logs.max(axis=-1), -1e300, 1e300)
    return top + np.log(np.exp(logs - top[..., None]).sum(axis=-1))


def _running_weights() -> Floats:
    """``(nodes, nodes)``: the integral up to each node, of the quartics through either half."""
    x, powers = np.arange(5.0), np.arange(1, 6)
    half = (x[:, None] ** powers / powers) @ np.linalg.inv(np.vander(x, increasing=True)) / 8
    found = np.zeros((9, 9))
    found[:5, :5], found[5:, :5] = half, half[-1]
    found[5:, 4:] += half[1:]
    return found


_RUNNING = _running_weights()
_WEIGHTS = _RUNNING[-1]
_MISFIT = _WEIGHTS - np.array([7, 0, 32, 0, 12, 0, 32, 0, 7]) / 90


class AdaptiveLines:
    """``log_masses`` and their relative ``errors`` are ``(groups, lanes)``."""

    def __init__(self, ranged_logs: RangedLogs, warped: Mask, n_lanes: int) -> None:
        self._ranged_logs, lanes = ranged_logs, np.arange(n_lanes)
        reach = np.arcsinh(np.where(warped, _WARPED_REACH, _REACH))
        edges = reach[:, None, None] * np.linspace(-1, 1, _FIRST_CELLS + 1) * np.ones((n_lanes, 1))
        cells = self._measure(lanes, edges[..., :-1], np.diff(edges))
        beyond = np.logaddexp(cells[..., 0, 4], cells[..., -1, -1])
        self._finished: list[tuple[Indices, Floats]] = []
        self.log_masses, self.errors = np.empty((2, len(warped), n_lanes))
        for number in range(_ROUNDS + 1):
            total, error = (_log_sum(cells[..., k]) for k in (2, 3))
            is_done = ~(error > total + np.log(_TARGET)).any(axis=0) | (number == _ROUNDS)
            if is_done.any():
                done, kept = lanes[is_done], _heaviest(cells[:, is_done])
                self._finished.append((done, kept))
                mass = total[:, is_done]
                lost = np.exp(np.logaddexp(error[:, is_done], beyond[:, done]) - mass)
                lost -= np.expm1(_log_sum(kept[..., 2]) - mass)
                self.log_masses[:, done], self.errors[:, done] = (
                    mass,
                    np.where(mass > -np.inf, lost, 0),
                )
                lanes, cells = lanes[~is_done], cells[:, ~is_done]
            if not len(lanes):
                break
            worst = np.argpartition(-cells[..., 3], _HALVED)[..., :_HALVED, None]
            low, width = np.moveaxis(np.take_along_axis(cells[..., :2], worst, 2), -1, 0)
            halves = self._measure(lanes, np.dstack([low, low + width / 2]), np.tile(width / 2, 2))
            np.put_along_axis(cells, worst, halves[:, :, :_HALVED], 2)
            cells = np.concatenate([cells, halves[:, :, _HALVED:]], axis=2)

    def _measure(self, lanes: Indices, low: Floats, width: Floats) -> Floats:
        """Along a last axis: the lower end, the width, the logs of the mass and error, and the nodes'."""
        t = low[..., None] + width[..., None] * _STEPS
        logs, above, ceiling = self._ranged_logs(lanes, points := np.sinh(t))
        logs = logs + np.log(np.cosh(t))
        top = np.maximum(logs.max(axis=-1), -1e300)
        values, unit = np.exp(logs - top[..., None]), top + np.log(width)
        bend = np.abs(np.diff(np.maximum(logs, -1e300), 2)).max(axis=-1)
        is_seen = (above < _HIDDEN) & (bend < _BEND) & (top > -1e300)
        most = ceiling + np.log(points[..., -1] - points[..., 0])
        most = np.where(most < np.inf, most, unit + np.fmin(above + bend, 1e6))  # no bound is known
        error = np.where(is_seen, np.minimum(unit + np.log(np.abs(values @ _MISFIT)), most), most)
        heads = [
            low,
            width,
            unit + np.log(values @ _WEIGHTS),
            np.where(width > 1e-14, error, -np.inf),
        ]
        return np.concatenate([np.stack(heads, axis=-1), logs], axis=-1)

    @cached_property
    def _cells(self) -> Floats:
        """Those that were kept. A lane with fewer has empty ones before its last."""
        *_, most, n_fields = self._finished[-1][1].shape
        cells = np.full((*self.log_masses.shape, most, n_fields), -np.inf)
        for lanes, kept in self._finished:
            cells[:, lanes, :, :2] = kept[..., -1:, :2] * [1, 0]
            cells[:, lanes, : kept.shape[2] - 1], cells[:, lanes, -1] = (
                kept[:, :, :-1],
                kept[:, :, -1],
            )
        return cells

    def points(self, share: float) -> Floats:
        """At each node plus some share of a step, ``(1, groups, lanes, nodes)``."""
        t = self._cells[..., :1] + self._cells[..., 1:2] * (_STEPS + share * _STEPS[1])
        return np.sinh(t).reshape(1, *t.shape[:2], -1)

    def tabulated(self, values: Floats, slopes: Floats, groups: Indices) -> Tabulated:
        """The laws of rising functions of some groups' coordinates, from their values at the nodes."""
        cells = self._cells[groups]
        densities = (
            np.exp(cells[..., 4:] - _log_sum(cells[..., 2])[..., None, None]) * cells[..., 1:2]
        )
        within = densities @ _RUNNING.T
        below = within + np.cumsum(within[..., -1:], axis=2) - within[..., -1:]
        weights, below, rises = (
            each.reshape(values.shape)
            for each in (densities * _WEIGHTS, below, densities * _STEPS[1])
        )
        return Tabulated(
            values, slopes, weights, np.maximum.accumulate(below, axis=-1), rises, False
        )


def _heaviest(cells: Floats) -> Floats:
    """In their order along the line, with both end cells, which show whether a moment exists."""
    low = cells[..., 0]
    is_end = (low == low.min(axis=-1, keepdims=True)) | (low == low.max(axis=-1, keepdims=True))
    kept = np.argsort(np.where(is_end, -np.inf, -cells[..., 2]))[..., :_KEPT_CELLS, None]
    cells = np.take_along_axis(cells, kept, 2)
    return np.take_along_axis(cells, np.argsort(cells[..., 0])[..., None], 2)
