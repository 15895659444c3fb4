"""Recognises a conjugate group, by its distributions and the algebraic form of their parameters."""

from collections.abc import Callable, Iterator

import numpy as np

from ppl_bayes.exact.beta_dirichlet import Shares
from ppl_bayes.exact.conjugate_family import Conjugate
from ppl_bayes.exact.conjugate_rows import NotConjugateError, Rows
from ppl_bayes.exact.gamma_poisson import Rates
from ppl_bayes.exact.groups import Group, Maxima, probe
from ppl_bayes.exact.linear_gaussian import Gaussian, Scale
from ppl_bayes.graph.ops import Array
from ppl_bayes.graph.program import Program
from ppl_bayes.graph.structure import degrees, exponents
from ppl_bayes.graph.unconstrained import Unconstrained

_MAX_WORK = 3e10  # scalar operations: about a minute
_MAX_MATRIX = 2**26


class ClosedForm:
    error = 0.0

    def __init__(self, coordinates: Unconstrained, group: Group, rows: list[Rows]) -> None:
        self.group, self._density = group, coordinates.density
        self._slots = [*group.scope, *group.sites]
        variables = self._density.variable_of[list(group.sites)]
        if any(variable.name in coordinates.restricted for variable in variables):
            raise NotConjugateError
        self._terms = Program(self._density.tape, self._density.terms[group.terms], self._slots)
        self._families = np.array([variable.family or "" for variable in variables])
        unwarped = [
            not coordinates.warped[coordinates.coordinates[v.name]].any() for v in variables
        ]
        self._is_weight = np.isin(self._families, ["Normal", "MvNormal", "Flat", ""]) & unwarped
        self._own = {self._density.owner_list.index(rv) for rv in {v.rv for v in variables}}
        self._n_rows = sum(len(each.repeats) for each in rows)
        self._last: tuple[Array, Conjugate] | None = None
        kinds = {each.kind for each in rows}
        if "gaussian" in kinds:
            self._family = self._gaussian(rows)
        elif kinds == {"shares"} and set(self._families) <= {"Beta", "Uniform", "Dirichlet"}:
            self._family = self._shares(rows)
        elif kinds == {"rate"} and set(self._families) <= {"Gamma", "Exponential"}:
            self._family = self._rates(rows)
        else:
            raise NotConjugateError

    def _columns(self, rows: list[Rows], affine_in: Array) -> tuple[list[Program], Array, Array]:
        """Programs for the columns: the first must be affine in the sites, the rest free of them."""
        columns = np.hstack([each.nodes for each in rows])
        programs = [Program(self._density.tape, column, self._slots) for column in columns]
        for place, program in enumerate(programs):
            if (degrees(program, affine_in) > (place == 0)).any():
                raise NotConjugateError
        is_prior = np.concatenate([np.full(len(x.repeats), x.owner in self._own) for x in rows])
        return programs, np.concatenate([each.repeats for each in rows]), is_prior

    def _plain(self, program: Program, values: Array) -> Array:
        return program(np.vstack([values, np.ones((len(self.group.sites), values.shape[1]))])).T

    def _linear(self, program: Program, values: Array) -> tuple[Array, Array]:
        count = len(self.group.sites)
        return probe(program, values, np.zeros(count), np.arange(count))

    def _shares(self, rows: list[Rows]) -> Callable[[Array], Conjugate]:
        sites, is_beta = np.array(self.group.sites), self._families != "Dirichlet"
        (chance, count), repeats, is_prior = self._columns(rows, sites)
        simplex = sites.copy()
        for place in np.flatnonzero(~is_beta):
            own = self._density.variable_of[sites[place]].sites
            simplex[place] -= (sites[place] - own.flat[0]) % own.shape[-1]
        return lambda values: Shares(
            simplex,
            is_beta,
            *self._linear(chance, values),
            self._plain(count, values) * repeats,
            is_prior,
        )

    def _rates(self, rows: list[Rows]) -> Callable[[Array], Conjugate]:
        (rate, *others), repeats, is_prior = self._columns(rows, np.array(self.group.sites))
        return lambda values: Rates(
            *self._linear(rate, values),
            self._plain(others[0], values) * repeats,
            self._plain(others[1], values) * repeats,
            is_prior,
        )

    def _gaussian(self, rows: list[Rows]) -> Callable[[Array], Conjugate]:
        sites = np.array(self.group.sites)
        is_weight = self._is_weight
        residuals = [each for each in rows if each.kind == "gaussian"]
        others = [each for each in rows if each.kind != "gaussian"]
        if not residuals or len(others) != (~is_weight).sum() or len(others) > 1:
            raise NotConjugateError
        (residual,), repeats, is_prior = self._columns(residuals, sites[is_weight])
        place = int(is_weight.argmin())
        power = -1 if self._families[place] == "InverseGamma" else 1
        if others:
            if others[0].kind != "rate" or others[0].owner not in self._own:
                raise NotConjugateError
            (_, shape, rate), _, _ = self._columns(others, sites)
            if not (exponents(residual, sites[place]) == power / 2).all():
                raise NotConjugateError

        def build(values: Array) -> Conjugate:
            scale = None
            if others:
                prior = [self._plain(program, values)[:, 0] for program in (shape, rate)]
                scale = Scale(place, power, *prior)
            linear = probe(residual, values, 1.0 - is_weight, np.flatnonzero(is_weight))
            return Gaussian(*linear, repeats, is_prior, scale)

        return build

    def cost(self, n_states: int) -> float:
        width = len(self.group.sites) + 1
        work = n_states * width * (self._terms.cost + self._n_rows * width / 20)
        return max(work / _MAX_WORK, width * self._n_rows / _MAX_MATRIX)

    def batches(self, values: Array) -> Iterator[tuple[slice, Conjugate]]:
        """The posterior given each state, a bounded number of states at a time."""
        width = max(1, 2**22 // (self._n_rows * (len(self.group.sites) + 1)))
        for start in range(0, values.shape[1], width):
            part = values[:, start : start + width]
            if self._last is None or not np.array_equal(self._last[0], part):
                self._last = part, self._family(part)
            yield slice(start, start + width), self._last[1]

    def _log_mass(self, values: Array, posterior: Conjugate) -> Array:
        """Joint over posterior density is the evidence at every point. Two points must agree."""
        points = posterior.inner_points()
        joints = [self._terms.total(np.vstack([values, point.T])) for point in points]
        first, second = (joint - posterior.log_pdf(x) for joint, x in zip(joints, points))
        if not np.isclose(first, second, rtol=1e-9, atol=1e-6).all():
            raise NotConjugateError
        return first

    def log_mass(self, values: Array) -> Array:
        parts = [self._log_mass(values[:, part], each) for part, each in self.batches(values)]
        return np.concatenate(parts)

    def sample(self, values: Array, rng: np.random.Generator) -> Array:
        distinct, which = np.unique(values, axis=1, return_inverse=True)
        points = np.empty((values.shape[1], len(self.group.sites)))
        for part, posterior in self.batches(distinct):
            takers = np.flatnonzero((which >= part.start) & (which < part.stop))
            for some in np.array_split(takers, 1 + len(takers) * points.shape[1] ** 2 // 2**24):
                points[some] = posterior.sample(which.ravel()[some] - part.start, rng)
        return points.T

    def maximum(self, values: Array, chosen: Array, likelihood: Array | None) -> Maxima:
        scores, points = np.empty(values.shape[1]), np.empty((values.shape[1], len(chosen)))
        for part, posterior in self.batches(values):
            if likelihood is None:
                points[part], log_pdf = posterior.mode(chosen)
                log_mass = self._log_mass(values[:, part], posterior)
                scores[part] = log_mass + np.where(log_mass > -np.inf, log_pdf, 0)
            else:
                best, unique = posterior.likeliest()
                program = Program(self._density.tape, likelihood, self._slots)
                scores[part] = program.total(np.vstack([values[:, part], best.T]))
                points[part] = np.where(unique[:, None], best, np.nan)
        return Maxima(scores, points[..., None])
