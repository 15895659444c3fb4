"""Tests by numbers whether a likelihood that the user wrote adds up to one over the possible data.

    total = exp(terms with no datum) * product over data i of  integral of exp(terms with y_i) dy_i

Few such formulas test their support, so each usual one that holds the data is tried. Parameters are
at those draws from the prior that fit the data best.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues
from ppl_bayes.base.streams import stream
from ppl_bayes.collapse.parts.part import adder
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import scopes, summands
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.distributions import log_density
from ppl_bayes.graph.pymc.measures import Measure, has_whole_type
from ppl_bayes.graph.pymc.tracer import MAX_ROWS
from ppl_bayes.integrate.adaptive_lines import AdaptiveLines, ranged_sums
from ppl_bayes.integrate.landscape import defined

_PRIOR_DRAWS, _STATES = 64, 6
_TESTED_DATA = 16  # of those with a term each, since one formula serves them all
_MAX_DATA = 2000  # whose terms are added up, so that each must be integrated
_TOLERANCE = 1e-5  # of each datum's log total
_LEAST_COUNTS, _MOST_COUNTS = 2**12, 2**17


@np.errstate(all="ignore")
def normalising_measures(density: Density, rv: Variable) -> set[Measure]:
    """Whether an observed variable's density integrates to one, and whether it sums to one.

    A wide one on whole numbers may do both.
    """
    data, found = np.asarray(density.constants[rv], float), set[Measure]()
    if data.size > MAX_ROWS or not (terms := _Terms(density.branch(), rv, data)).are_separate:
        return found

    def holds(supports: list[tuple[Any, Any]], totals: Callable[..., LogValues]) -> bool:
        wide_enough = (x for x in supports if x[0] <= data.min() and data.max() <= x[1])
        return any(terms.add_up(totals(*support)) for support in wide_enough)

    if not has_whole_type(rv) and holds([(-np.inf, np.inf), (0, np.inf), (0, 1)], terms.integrals):
        found.add(Measure.DENSITY)
    far = int(np.clip(20 * np.abs(data).max(), _LEAST_COUNTS, _MOST_COUNTS))
    if (data % 1 == 0).all() and holds([(0, far), (1, far), (0, 1), (-far, far)], terms.sums):
        found.add(Measure.COUNTING)
    return found


class _Terms:
    """Those of some data, as functions of their values. Totals are ``(data, states)``."""

    def __init__(self, density: Density, rv: Variable, data: Floats) -> None:
        tape, reader, first = density.tape, density.reader, density.tape.size + density.n_sites
        value = pt.tensor(dtype=rv.dtype, shape=(None,) * data.ndim)
        slots = first + np.arange(data.size)
        reader.bind(value, tape.inputs(slots, -np.inf, np.inf).reshape(data.shape))
        nodes = reader.nodes(log_density(reader.snapshot, rv, value))
        if nodes.shape == data.shape:
            tested = np.unique(np.linspace(0, data.size - 1, _TESTED_DATA).astype(int))
            nodes, slots = nodes.ravel()[tested], slots[tested]
        elif data.size <= _MAX_DATA:
            nodes = np.concatenate(summands(tape, nodes))
        used = [[x for x in scope if x >= first] for scope in scopes(Program(tape, nodes))]
        self.are_separate = {x for own in used for x in own} == set(slots.tolist())
        self.are_separate &= all(len(own) <= 1 for own in used)
        if self.are_separate:
            owners = np.searchsorted(slots, [own[0] if own else slots[0] for own in used])
            self._to_data, self._size = adder(owners, len(slots)), len(slots)
            self._program = Program(tape, nodes, np.append(np.arange(density.n_sites), slots))
            self._states = _fitting_states(density, rv)

    def _with_states(self, lanes: Indices, values: Floats) -> Floats:
        """From ``(data, lanes, ...)``, the program's inputs."""
        states = self._states[:, lanes].reshape(-1, len(lanes), *[1] * (values.ndim - 2))
        return np.concatenate([np.broadcast_to(states, (len(states), *values.shape[1:])), values])

    def integrals(self, low: float, high: float) -> LogValues:
        def ranged_logs(lanes: Indices, points: Floats) -> tuple[LogValues, Floats, LogValues]:
            values, log_slopes = _onto(low, high, points)
            inputs = self._with_states(lanes, values)
            logs, above, ceilings = ranged_sums(self._program, self._to_data, inputs)
            steepest = _onto(low, high, np.clip(high - 1, points[..., 0], points[..., -1]))[1]
            return logs + log_slopes, above, ceilings + steepest

        lines = AdaptiveLines(ranged_logs, np.full(self._size, low == 0), self._states.shape[1])
        return np.where(lines.errors < 100 * _TOLERANCE, lines.log_masses, np.nan)

    def sums(self, low: int, high: int) -> LogValues:
        totals = np.full((self._size, self._states.shape[1]), -np.inf)
        counts = np.arange(low, high + 1.0)
        for run in np.array_split(counts, 1 + len(counts) * self._size // 2**18):
            inputs = self._with_states(np.arange(totals.shape[1]), np.tile(run, (*totals.shape, 1)))
            logs = self._to_data @ defined(self._program(inputs.reshape(len(inputs), -1)))
            totals = np.logaddexp(totals, special.logsumexp(logs.reshape(*totals.shape, -1), -1))
        return totals

    def add_up(self, totals: LogValues) -> bool:
        return bool(totals.size and (np.abs(totals.sum(axis=0)) < _TOLERANCE * self._size).all())


def _onto(low: float, high: float, u: Floats) -> tuple[Floats, Floats]:
    """The line mapped onto a support, and the log slope, which is greatest at ``high`` - 1."""
    if high == 1:
        return special.expit(u), special.log_expit(u) + special.log_expit(-u)
    return (np.exp(u), u) if low == 0 else (u, np.zeros(u.shape))


def _fitting_states(density: Density, rv: Variable) -> Floats:
    rng, snapshot = stream("own densities"), density.snapshot
    states = np.transpose([density.state_of(snapshot.prior_draw(rng)) for _ in range(_PRIOR_DRAWS)])
    fits = defined(
        Program(density.tape, density.elementwise[rv], np.arange(density.n_sites)).total(states)
    )
    best = np.argsort(-fits, kind="stable")[:_STATES]
    return states[:, best[fits[best] > -np.inf]]
