"""Integrates a conjugate group, by Bayes' rule turned around.

    log of the integral of the terms = terms(x) - log posterior(x),  at any point x

The terms are the model's own and the posterior is the family's, so the two sides agree at two
points only if the family has read the group rightly.

Chib (1995), "Marginal likelihood from the Gibbs output", calls this the basic identity.
"""

from collections.abc import Iterator

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Mask, NodeIds
from ppl_bayes.collapse.conjugate.families import FAMILIES
from ppl_bayes.collapse.conjugate.family import Conjugate, Family
from ppl_bayes.collapse.conjugate.normal_posterior import Gaussian
from ppl_bayes.collapse.conjugate.rows import GroupRows, NotConjugateError, RowFinder
from ppl_bayes.collapse.groups import Group, Maxima
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_MAX_WORK = 3e10  # scalar operations: about a minute
MAX_MATRIX = 2**26  # rows times (sites + 1), of which a few copies are held: about 2 GB
_BATCH = 2**22  # matrix entries over all the states of one batch
_FLOPS_PER_OPERATION = 20  # LAPACK's, in the time of one operation on the tape


class ClosedForm:
    """A ``Block`` whose group has a conjugate posterior in every state of its scope."""

    error = 0.0

    def __init__(self, family: Family, rows: GroupRows) -> None:
        self.family, self.rows, self.group = family, rows, rows.group
        self.method = f"in closed form ({family.name})"
        self._update, self._tape = family.recognise(rows), rows.density.tape
        self._slots = [*self.group.scope, *self.group.sites]
        self._terms = Program(self._tape, rows.density.terms[self.group.terms], self._slots)
        self.n_rows = sum(len(x.repeats) * (x.plate.n_rows if x.plate else 1) for x in rows.rows)
        self._last: tuple[Floats, Conjugate] | None = None

    @property
    def matrix_size(self) -> int:
        return self.n_rows * (len(self.group.sites) + 1)

    def cost(self, n_states: int) -> float:
        width = len(self.group.sites) + 1
        work = n_states * width * (self._terms.cost + self.matrix_size / _FLOPS_PER_OPERATION)
        return max(work / _MAX_WORK, self.matrix_size / MAX_MATRIX)

    def batches(self, values: Floats) -> Iterator[tuple[slice, Conjugate]]:
        """The posterior given each state, a bounded number of states at a time."""
        width = max(1, _BATCH // self.matrix_size)
        for start in range(0, values.shape[1], width):
            part, last = values[:, start : start + width], self._last  # read once, for threads
            if last is None or not np.array_equal(last[0], part):
                last = self._last = part, self._update(part)
            yield slice(start, start + width), last[1]

    def _log_mass(self, values: Floats, posterior: Conjugate) -> LogValues:
        points = posterior.inner_points()
        joints = [self._terms.total(np.vstack([values, point.T])) for point in points]
        first, second = (joint - posterior.log_pdf(x) for joint, x in zip(joints, points))
        below_rounding = isinstance(posterior, Gaussian) and np.equal(*points).all(axis=1).any()
        if below_rounding or not np.isclose(first, second, rtol=1e-9, atol=1e-6).all():
            raise NotConjugateError
        return first

    def log_mass(self, values: Floats) -> LogValues:
        with np.errstate(all="ignore"):  # what overflows fails the test of two points
            parts = [self._log_mass(values[:, part], each) for part, each in self.batches(values)]
        return np.concatenate(parts)

    def sample(self, values: Floats, rng: np.random.Generator) -> Floats:
        distinct, which = np.unique(values, axis=1, return_inverse=True)
        points = np.empty((values.shape[1], len(self.group.sites)))
        for part, posterior in self.batches(distinct):
            takers = np.flatnonzero((which >= part.start) & (which < part.stop))
            for some in np.array_split(takers, 1 + len(takers) * points.shape[1] ** 2 // 2**24):
                points[some] = posterior.sample(which.ravel()[some] - part.start, rng)
        return points.T

    def maximum(self, values: Floats, chosen: Mask, likelihood: NodeIds | None) -> Maxima:
        scores, points = np.empty(values.shape[1]), np.empty((values.shape[1], len(chosen)))
        for part, posterior in self.batches(values):
            if likelihood is None:
                points[part], log_pdf = posterior.mode(chosen)
                log_mass = self._log_mass(values[:, part], posterior)
                scores[part] = log_mass + np.where(log_mass > -np.inf, log_pdf, 0)
            else:
                best, unique = posterior.likeliest()
                program = Program(self._tape, likelihood, self._slots)
                scores[part] = program.total(np.vstack([values[:, part], best.T]))
                points[part] = np.where(unique[:, None], best, np.nan)
        return Maxima(scores, points[..., None])


class ClosedFormFinder:
    """Tries each family on the groups of one model."""

    def __init__(self, coordinates: Unconstrained, groups: list[Group]) -> None:
        self._coordinates, self._density = coordinates, coordinates.density
        self._finders = {x: RowFinder(self._density, groups, x.rows_of) for x in FAMILIES}

    def find(self, group: Group) -> ClosedForm | None:
        variables = self._density.variable_of[list(group.sites)]
        if any(variable.name in self._coordinates.restricted for variable in variables):
            return None
        priors = {variable.family or "" for variable in variables}
        for family, finder in self._finders.items():
            if priors <= family.priors:
                try:
                    return ClosedForm(
                        family, GroupRows(self._coordinates, group, finder.rows(group))
                    )
                except NotConjugateError:
                    continue
        return None
