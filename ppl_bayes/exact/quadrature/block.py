"""Integrates a group of up to three continuous dimensions, once for each discrete state."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl_bayes.arrays import Array
from ppl_bayes.collapse.groups import Group, Maxima
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.quadrature.cubature import FAR, GOOD_ENOUGH, MAX_ERROR, NEAR, Cubature, Frame
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.range_check import survey
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.modes.newton import Objective, Peak, climb, is_attained, summit
from ppl_bayes.runtime import plural

MAX_DIMENSIONS = 3
_TYPICAL_NODES = {1: 3e3, 2: 3e4, 3: 4e5}
_MAX_WORK = 8e9


class Conditioned:
    """A program with its discrete slots held at one state."""

    def __init__(self, program: Program, state: Array, warped: Array) -> None:
        self.program, self.state, self.warped, self.cost = program, state, warped, program.cost

    def _with_state(self, points: Array) -> Array:
        column = self.state.reshape(-1, *[1] * (points.ndim - 1))
        return np.concatenate([np.broadcast_to(column, (len(column), *points.shape[1:])), points])

    def __call__(self, points: Array) -> Array:
        return self.program(self._with_state(points))

    def log_density(self, points: Array) -> Array:
        return self.program.total(self._with_state(points))

    def survey(self, points: Array) -> tuple[Array, Array, Array]:
        return survey(self.program, self._with_state(points))


class Quadrature:
    def __init__(self, coordinates: Unconstrained, group: Group) -> None:
        self.group, self.coordinates, self.error = group, coordinates, 0.0
        density = coordinates.density
        self.names = density.names(group.sites)
        self.warped = coordinates.warped[list(group.coordinates)]
        self.method = f"by quadrature in {plural(len(self.warped), 'dimension')}"
        terms = coordinates.rewrite(density.terms[group.terms])
        self._terms, self._joint = (
            self._program(terms),
            self._program(np.append(terms, group.jacobians)),
        )
        self._natural = self._program(coordinates.natural[list(group.sites)])
        self._solved: dict[bytes, Cubature] = {}
        self._start = np.zeros(len(group.coordinates))

    def _program(self, nodes: Array) -> Program:
        return Program(self.coordinates.tape, nodes, [*self.group.scope, *self.group.coordinates])

    def cost(self, n_states: int) -> float:
        work = _TYPICAL_NODES[len(self.warped)] * self._joint.cost + 5e6
        return max(n_states * work / _MAX_WORK, n_states * _TYPICAL_NODES[len(self.warped)] / 2**26)

    def cubature(self, state: Array) -> Cubature:
        key = np.asarray(state, float).tobytes()
        if key not in self._solved:
            self._solved[key] = self._integrate(Conditioned(self._joint, state, self.warped))
            self.error = max(self.error, self._solved[key].error)
        return self._solved[key]

    def _integrate(self, integrand: Conditioned) -> Cubature:
        attempts: list[Cubature] = []
        for frame, effort in self._frames(integrand, attempts):
            result = Cubature(integrand, frame, effort)
            if result.log_mass == -np.inf and self._is_impossible(result, integrand.state):
                return result
            if 100 * result.tail > 10 * result.target and self.warped.any():
                result = Cubature(integrand, replace(frame, reach=FAR), effort)
            attempts.append(result)
            if result.log_mass > -np.inf and result.error < 2 * GOOD_ENOUGH:
                break
        best = min(attempts, key=lambda each: each.error if each.log_mass > -np.inf else np.inf)
        way_out = "Use pb.sample, which needs no exact reference."
        if best.log_mass == -np.inf:
            raise IntractableModelError(
                f"Quadrature found no value of {self.names} with positive density. The data may be "
                "impossible, or possible only on a set too thin to find."
            )
        if best.tail > MAX_ERROR / 100:
            raise IntractableModelError(
                f"The posterior of {self.names} does not fall off in its tails: it is improper, or "
                "too heavy-tailed to integrate. Give it a proper, less extreme prior."
            )
        if best.error > MAX_ERROR:
            raise IntractableModelError(
                f"Quadrature over {self.names} has an estimated error of {min(best.error, 1):.2g}, above "
                f"the limit of {MAX_ERROR}: the density is too sharp or irregular. {way_out}"
            )
        return best

    def _is_impossible(self, cubature: Cubature, state: Array) -> bool:
        """Whether some term rules out the whole of each box."""
        corners = cubature.points(cubature.boxes)
        fixed = np.repeat(state[:, None], corners.shape[1], axis=1)
        low, high = (
            np.vstack([fixed, end]) for end in (corners.min(axis=-1), corners.max(axis=-1))
        )
        return bool((self._joint.bounds(low, high)[1] == -np.inf).any(axis=0).all())

    def _frames(
        self, integrand: Conditioned, attempts: list[Cubature]
    ) -> Iterator[tuple[Frame, float]]:
        """Frames to try in turn. One fitted to a peak is quick; upright boxes suit most cliffs."""
        size = len(self.warped)
        peak = climb(integrand.log_density, self._start)
        if not peak.smooth:
            yield Frame(np.zeros(size), np.eye(size), NEAR), 0.15
            peak = climb(
                integrand.log_density, _highest_nodes(attempts[-1], integrand.log_density)[0]
            )
        if peak.smooth:
            self._start = peak.point
            root = np.linalg.qr(peak.frame.T, mode="r").T
            widths = np.linalg.norm(root, axis=1)
            if np.abs(np.diag(root) / widths).min() < 0.8:
                yield Frame(peak.point, root, NEAR), 0.5
            yield Frame(peak.point, np.diag(widths), NEAR), 1.0
        else:
            yield Frame(np.zeros(size), np.eye(size), NEAR), 1.0

    def log_mass(self, values: Array) -> Array:
        return np.array([self.cubature(state).log_mass for state in values.T])

    def sample(self, values: Array, rng: np.random.Generator) -> Array:
        distinct, which = np.unique(values, axis=1, return_inverse=True)
        points = np.empty((len(self.warped), values.shape[1]))
        for number, state in enumerate(distinct.T):
            takers = np.flatnonzero(which == number)
            points[:, takers] = self.cubature(state).sample(len(takers), rng)
        return self._natural(np.vstack([values, points]))

    def maximum(self, values: Array, chosen: Array, likelihood: Array | None) -> Maxima:
        if not chosen.all():
            raise IntractableModelError(
                f"{self.names} are integrated together, and can be maximised only together."
            )
        program = self._terms
        if likelihood is not None:
            branch = self.coordinates.branch()
            program = Program(branch.tape, branch.rewrite(likelihood), program.slots)
        scores, points = zip(*(self._maximum(program, state) for state in values.T))
        return Maxima(np.array(scores), list(points))

    def _maximum(self, program: Program, state: Array) -> tuple[float, Array]:
        cubature, nowhere = self.cubature(state), np.full((len(self.group.sites), 1), np.nan)
        if cubature.log_mass == -np.inf:
            return -np.inf, nowhere
        natural = Conditioned(self._natural, state, self.warped)
        objective = Conditioned(program, state, self.warped).log_density
        centre = _highest_nodes(cubature, cubature.integrand.log_density)[0]
        peaks = [
            summit(objective, start) for start in [centre, *_highest_nodes(cubature, objective)]
        ]
        top = max(peak.value for peak in peaks)
        distinct: list[Peak] = []
        for peak in sorted(peaks, key=lambda peak: not peak.smooth):
            if peak.value < top - 1e-9 * (1 + abs(top)):
                continue
            if not is_attained(objective, natural, peak, centre):
                return top, nowhere
            here = natural(peak.point[:, None])
            if not any(np.allclose(here, natural(x.point[:, None]), 1e-5, 1e-7) for x in distinct):
                distinct.append(peak)
        return top, natural(np.column_stack([peak.point for peak in distinct]))


def _highest_nodes(cubature: Cubature, objective: Objective, most: int = 6) -> list[Array]:
    """The best nodes that a valley separates from every better one."""
    points = cubature.points(cubature.boxes)[:, :, ::2]
    values = objective(points.reshape(len(points), -1)).reshape(points.shape[1:])
    values = np.where(values < np.inf, values, -np.inf)
    order = np.argsort(-values.max(axis=1), kind="stable")[:400]
    candidates, heights = points[:, order, values.argmax(axis=1)[order]], values.max(axis=1)[order]
    found: list[Array] = []
    between = np.linspace(0.1, 0.9, 9)
    while len(heights) and len(found) < most:
        found.append(candidates[:, 0])
        paths = candidates[..., None] + (candidates[:, :1] - candidates)[..., None] * between
        lowest = objective(paths.reshape(len(paths), -1)).reshape(paths.shape[1:]).min(axis=1)
        apart = (lowest < heights - 0.01) & (heights > heights[0] - 20)
        candidates, heights = candidates[:, apart], heights[apart]
    return found
