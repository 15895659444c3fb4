"""Groups of one or two sites with no closed form, such as the random effects of a logistic model.

Each is integrated in its unconstrained coordinates in every lane, by
:mod:`ppl_bayes.integrate.small_integrals`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.part import Claim, Draws, Given, Part, Setting, Sums, adder
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.integrate.landscape import defined
from ppl_bayes.integrate.scalar_laws import ScalarLaws, joined, rescaled
from ppl_bayes.integrate.small_integrals import SmallIntegrals
from ppl_bayes.integrate.tabulated import Tabulated, cumulative

_EVALUATIONS = {1: 80, 2: 1500}  # of each group's terms in one lane, typically
_VALUES = 2**18  # terms times nodes in one pass
_HELD_EVALUATIONS = 2**23
_PILOT_LANES = 32
_NUDGE = 1e-4  # of a step, for a slope


def claim(setting: Setting, groups: list[Group]) -> list[Claim]:
    """A ``Method``. Each site must be a function of one coordinate of its own."""
    density, site_scopes, claims = setting.density, setting.coordinates.site_scopes, []
    for size in range(1, setting.most_effects + 1):
        own = [
            group
            for group in groups
            if len(group.sites) == len(group.coordinates) == size
            and all(
                set(site_scopes[site]).intersection(group.coordinates) == {slot}
                for site, slot in zip(group.sites, group.coordinates)
            )
        ]
        if len(own) < size:
            continue  # a lone pair is quicker and safer among the outer variables
        terms = density.terms[np.concatenate([x.terms for x in own])]
        # Each of the many nodes would be one more slow call of a black box.
        if not any(step.opaque for step in Program(density.tape, terms).steps):
            claims.append(Claim(own, partial(Effects, own), _EVALUATIONS[size]))
    return claims


class Effects(Part):
    """``sites`` has every group's first site, and then every group's second."""

    method = "numerically"

    def __init__(self, groups: list[Group], setting: Setting) -> None:
        self.groups, self._level, coordinates = groups, setting.level, setting.coordinates
        self._slots = np.transpose([group.coordinates for group in groups])
        self.sites, tape = np.transpose([group.sites for group in groups]).ravel(), coordinates.tape
        own = np.concatenate([group.terms for group in groups])
        jacobians = np.concatenate([group.jacobians for group in groups])
        terms = np.append(coordinates.rewrite(setting.density.terms[own]), jacobians)
        counts = [len(x.terms) for x in groups] + [len(x.jacobians) for x in groups]
        owners = np.repeat(np.tile(np.arange(len(groups)), 2), counts)
        (terms, owners), repeats = np.unique([terms, owners], axis=1, return_counts=True)
        self._terms, self._to_groups = Program(tape, terms), adder(owners, len(groups), repeats)
        self._natural = Program(tape, coordinates.natural[self.sites])
        self._log_jacobian, self.errors = Program(tape, jacobians), self._errors
        self.cost = _EVALUATIONS[len(self._slots)] * self._terms.cost * 2**self._level

    def _run(self, program: Program, given: Given, points: Floats) -> Iterator[Floats]:
        """``(outputs, nodes of a few lanes)`` at a time, at ``(dimensions, groups, lanes, nodes)``."""
        width = max(1, _VALUES // (len(program.outputs) * points.shape[3] + 1))
        for start in range(0, given.n_lanes, width):
            some = points[:, :, start : start + width]
            lanes = given[np.repeat(np.arange(start, start + some.shape[2]), some.shape[3])]
            yield lanes.plus(self._slots, some.reshape(self._slots.size, -1)).run(program)

    def _values(self, program: Program, given: Given, points: Floats) -> Floats:
        found = np.hstack(list(self._run(program, given, points)))
        return found.reshape(len(found), *points.shape[2:])

    def _logs(self, given: Given, points: Floats) -> LogValues:
        logs = np.hstack([self._to_groups @ x for x in self._run(self._terms, given, points)])
        return defined(logs).reshape(points.shape[1:])

    def _integrals(self, given: Given, order: int = 1) -> SmallIntegrals:
        """With an ``order`` of -1, the two coordinates change places."""
        return SmallIntegrals(
            lambda lanes, points: self._logs(given[lanes], points[::order]),
            (len(self._slots), len(self.groups), given.n_lanes),
            self._level,
        )

    def _batches(self, given: Given, extra_levels: int = 0) -> Iterator[Given]:
        held = _EVALUATIONS[len(self._slots)] * len(self.groups) * 3 ** (self._level + extra_levels)
        width = max(1, _HELD_EVALUATIONS // held)
        return (given[start : start + width] for start in range(0, given.n_lanes, width))

    def log_masses(self, given: Given) -> LogValues:
        return np.hstack([self._integrals(x).log_masses() for x in self._batches(given)])

    def _errors(self, given: Given) -> Floats:
        gaps = np.hstack([self._integrals(x).errors() for x in self._batches(given, 3)])
        return (gaps + 5e-10).sum(axis=0)  # what the rule's ends may leave out

    def _laws(self, given: Given, places: Indices) -> ScalarLaws:
        pilot = given[:: 1 + given.n_lanes // _PILOT_LANES]
        level, axes = self._integrals(pilot).common_level(), places // len(self.groups)

        def along(axis: int, lanes: Given) -> ScalarLaws:
            order, own = (1 if axis == len(self._slots) - 1 else -1), places[axes == axis]
            points, weights = self._integrals(lanes, order).last_marginal(level)
            values, nudged = (
                self._values(self._natural, lanes, points(x)[::order])[own] for x in (0, _NUDGE)
            )
            signs = np.where(values[..., -1:] < values[..., :1], -1.0, 1.0)
            slopes, weights = np.nan_to_num(nudged - values) / _NUDGE, weights[own % len(weights)]
            rising = Tabulated(signs * values, signs * slopes, weights, cumulative(weights))
            return rescaled(rising, signs[..., 0])

        found = [joined([along(x, y) for y in self._batches(given, 1)], 1) for x in np.unique(axes)]
        return joined(found, 0)[np.argsort(np.argsort(axes, kind="stable"))]

    def _are_independent(self, sums: Sums) -> bool:
        return not sums.share_a(np.arange(len(self.sites)) % len(self.groups))

    def moments(self, given: Given, sums: Sums) -> tuple[Floats, Floats | None]:
        means, variances = sums.moments(self._laws(given, sums.places))
        return means, variances if self._are_independent(sums) else None

    def summands(self, given: Given, sums: Sums) -> tuple[ScalarLaws, ...] | None:
        return (
            sums.summands(self._laws(given, sums.places)) if self._are_independent(sums) else None
        )

    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        points, masses = zip(*(self._integrals(x).sample(rng) for x in self._batches(given)))
        drawn = np.concatenate(points, axis=2)[..., None]

        def log_pdf() -> LogValues:
            stretch = self._values(self._log_jacobian, given, drawn)[..., 0].sum(axis=0)
            return (self._logs(given, drawn)[..., 0] - np.hstack(masses)).sum(axis=0) - stretch

        return self._values(self._natural, given, drawn)[..., 0], log_pdf
