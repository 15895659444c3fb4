"""Recognises a conjugate group, by its distributions and the algebraic form of their parameters."""

from collections.abc import Callable, Iterator

import numpy as np

from ppl_bayes.arrays import Array
from ppl_bayes.collapse.conjugate.beta_dirichlet import Shares
from ppl_bayes.collapse.conjugate.bounded_rate import BoundedRate
from ppl_bayes.collapse.conjugate.family import Conjugate
from ppl_bayes.collapse.conjugate.gamma_poisson import Rates
from ppl_bayes.collapse.conjugate.linear_gaussian import Gaussian
from ppl_bayes.collapse.conjugate.noise_scale import Scale
from ppl_bayes.collapse.conjugate.rows import NotConjugateError, Rows, upper_bound
from ppl_bayes.collapse.groups import Group, Maxima, probe
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import degrees, exponents
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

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
        uniform = self._density.variable_of[sites[self._families == "Uniform"]]
        top = min([1, *(upper_bound(self._density, variable.rv) for variable in uniform)])
        if top < 1 and len(sites) > 1:
            raise NotConjugateError

        def build(values: Array) -> Conjugate:
            counts = self._plain(count, values) * repeats
            whole = Shares(simplex, is_beta, *self._linear(chance, values), counts, is_prior)
            return whole if top == 1 else BoundedRate(whole, top)

        return build

    def _rates(self, rows: list[Rows]) -> Callable[[Array], Conjugate]:
        (rate, *others), repeats, is_prior = self._columns(rows, np.array(self.group.sites))
        return lambda values: Rates(
            *self._linear(rate, values),
            self._plain(others[0], values) * repeats,
            self._plain(others[1], values) * repeats,
            is_prior,
        )

    def _gaussian(self, rows: list[Rows]) -> Callable[[Array], Conjugate]:
        sites, is_weight = np.array(self.group.sites), self._is_weight.copy()
        residuals = [each for each in rows if each.kind == "gaussian"]
        others = [each for each in rows if each.kind != "gaussian"]
        if is_weight.all() and 0 < (self._families == "Flat").sum() <= 200:
            # A flat site that the residuals are not linear in may be the logarithm of their scale.
            program = Program(self._density.tape, np.hstack([each.nodes for each in residuals]))
            for place in np.flatnonzero(self._families == "Flat"):
                is_weight[place] = (degrees(program, [sites[place]]) <= 1).all()
        if (~is_weight).sum() > 1 or (others and is_weight.all()):
            raise NotConjugateError
        (residual,), repeats, is_prior = self._columns(residuals, sites[is_weight])
        scale = None if is_weight.all() else self._scale(int(is_weight.argmin()), residual, others)
        base = 1.0 - (is_weight | (self._families == "Flat"))  # where the precision is 1

        def build(values: Array) -> Conjugate:
            linear = probe(residual, values, base, np.flatnonzero(is_weight))
            return Gaussian(*linear, repeats, is_prior, scale(values) if scale else None)

        return build

    def _scale(self, place: int, residual: Program, rows: list[Rows]) -> Callable[[Array], Scale]:
        site, family = self.group.sites[place], self._families[place]
        powers = 2 * np.unique(exponents(residual, site, is_log=family == "Flat"))
        if len(powers) != 1 or not 0 < abs(power := float(powers[0])) < np.inf:
            raise NotConjugateError
        if family == "Flat" and not rows:
            return lambda values: Scale(place, power, True, *np.zeros((2, values.shape[1])))
        if family == "HalfFlat" and all(each.kind == "power" for each in rows):
            # The prior is site ** (shape * power - 1), which is Jeffreys's at a shape of zero.
            exponent = 1.0
            for each in rows:
                degree = exponents(Program(self._density.tape, each.nodes[0]), site)
                exponent += degree @ (self._density.tape.value[each.nodes[1]] * each.repeats)
            if np.isfinite(exponent):
                return lambda values: Scale(
                    place,
                    power,
                    False,
                    np.full(values.shape[1], exponent / power),
                    np.zeros(values.shape[1]),
                    (exponent - 1) / power,
                )
        is_own = len(rows) == 1 and rows[0].kind == "rate" and rows[0].owner in self._own
        if not is_own or power != (-1 if family == "InverseGamma" else 1):
            raise NotConjugateError
        _, shape, rate = self._columns(rows, np.array(self.group.sites))[0]
        return lambda values: Scale(
            place, power, False, self._plain(shape, values)[:, 0], self._plain(rate, values)[:, 0]
        )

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
        below_rounding = isinstance(posterior, Gaussian) and np.equal(*points).all(axis=1).any()
        if below_rounding or not np.isclose(first, second, rtol=1e-9, atol=1e-6).all():
            raise NotConjugateError
        return first

    def log_mass(self, values: Array) -> Array:
        with np.errstate(all="ignore"):  # what overflows fails the test of two points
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
