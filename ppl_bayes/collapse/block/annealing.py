"""Weighted draws from a block's density f, annealed from a Gaussian q through q^(1 - b) f^b.

A draw from q is given a speed v, and follows Hamilton's equations while b rises to one. That keeps
volumes, whatever the steps are, so

    w = f(x_end) N(v_end) / (q(x_0) N(v_0)),      E[w] = integral of f

Jarzynski (1997), "Nonequilibrium equality for free energy differences". Each step follows the Gaussian's
own dynamics exactly, as in Shahbaba and others (2014), "Split Hamiltonian Monte Carlo". A skew then
averages out over each turn, and the weights even out far sooner than with Metropolis moves. Those are
for a density that is far from Gaussian: Neal (2001), "Annealed importance sampling".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Array, Floats, LogValues, Points
from ppl_bayes.collapse.block.conditional import Conditional, Gaussian
from ppl_bayes.collapse.block.terms import BlockTerms
from ppl_bayes.collapse.parts.part import adder
from ppl_bayes.graph.expressions.gradients import Gradient
from ppl_bayes.integrate.landscape import defined

_TAPER = 0.6  # by which the last step is shorter, since its error stays in the weight
_MOVE = 3  # steps between Metropolis's tests
_LINGERING = 2.0  # a power: tails that are heavier than the Gaussian's open only as b nears one


@dataclass(frozen=True)
class Schedule:
    """So many steps of an ``angle`` each, in radians; with Metropolis's tests if it ``is_checked``."""

    n_steps: int
    angle: float = 0.8
    is_checked: bool = False


class Force:
    """The gradient of log f / q, in which all but the rows cancels.

    Any function of the place keeps volumes, so single precision cannot bias a weight.
    """

    def __init__(self, terms: BlockTerms, *, is_single: bool) -> None:
        self._terms, self._rows = terms, terms.rows.single() if is_single else terms.rows
        self._gradient = Gradient(self._rows)

    def given(self, points: Points, fit: Gaussian) -> Callable[[Points], Points]:
        """As a function of the offset from the fit's mean."""
        terms, features, rows = self._terms, self._terms.own_features, self._rows
        coefficients, fixed = features.coefficients(points), terms.fixed(points)
        middle, places = (
            features.at(coefficients, fit.mean),
            np.fmin(terms.row_features, terms.n_own),
        )
        to_features, bends = adder(places.ravel(), terms.n_own + 1), fit.parabolas.bends

        def bent(gaps: Floats) -> Floats:
            each = bends[:, :, 0] * gaps[:, :1]
            for place in range(1, places.shape[1]):
                each += bends[:, :, place] * gaps[:, place, None]
            return to_features @ each.reshape(places.size, each.shape[-1])

        slopes = to_features @ fit.parabolas.slopes.reshape(places.size, middle.shape[1])
        slopes = slopes - bent(middle[places] - fit.parabolas.centres)
        diagonal = to_features @ bends[:, 0, 0] if places.shape[1] == 1 else None

        def push(offsets: Points) -> Points:
            gaps = features.at(coefficients, offsets, 0)
            inputs: Array = np.empty((len(rows.slots), gaps.shape[1]), rows.precision)
            np.add(gaps[:-1], middle[:-1], out=inputs[: terms.n_own])
            inputs[terms.n_own :] = fixed
            ones: Array = np.ones((len(rows.outputs), gaps.shape[1]), rows.precision)
            found = (
                bent(gaps[places]) if diagonal is None else np.multiply(gaps, diagonal, out=gaps)
            )
            found -= slopes
            found[:-1] += self._gradient(rows.run(inputs), ones)[: terms.n_own]
            push = features.pulled_back(coefficients, found)
            push[:, ~np.isfinite(push.sum(axis=0))] = 0  # an overflow must not lose the draw
            return push

        return push


class Annealing:
    """Of ``count`` draws. A place, a speed or a push is a *pair*: an offset, and H times it."""

    def __init__(
        self, given: Conditional, fit: Gaussian, force: Force, count: int, rng: np.random.Generator
    ) -> None:
        self.given, self.fit, self.count, self.rng = given, fit, count, rng
        self._force = force

    @cached_property
    def _force_given(self) -> Callable[[Points], Points]:
        return self._force.given(self.given.points, self.fit)

    def run(self, schedule: Schedule) -> tuple[Points, LogValues]:
        """The draws, and their log weights."""
        place, mean = self._drawn(), self.fit.mean
        if schedule.n_steps:
            place, logs = (self._checked if schedule.is_checked else self._free)(place, schedule)
        else:
            logs = self._excess(place)
        logs = logs + (len(mean) * np.log(2 * np.pi) - self.fit.factor.log_det) / 2
        return mean + place[0], defined(logs)

    def _drawn(self) -> Floats:
        noise = self.fit.factor.noise(self.rng, self.count)
        return np.array([self.fit.factor.solve(noise), noise])

    def _excess(self, place: Floats) -> LogValues:
        """log f / q, but for a constant."""
        return self.given.log_density(self.fit.mean + place[0]) + _energy(place)

    def _push(self, place: Floats) -> Floats:
        push = self._force_given(place[0])
        return np.array([self.fit.factor.solve(push), push])

    def _free(self, place: Floats, schedule: Schedule) -> tuple[Floats, LogValues]:
        speed, times_gone = self._drawn(), np.arange(1, schedule.n_steps + 1) / schedule.n_steps
        angles = schedule.angle * (1 - _TAPER * times_gone**3)
        kicks = np.cumsum(angles) / angles.sum() * (angles + np.append(angles[1:], 0)) / 2
        logs = _energy(place) + _energy(speed)
        for angle, kick in zip(angles, kicks):
            place, speed = _turned(place, speed, angle)
            speed += kick * self._push(place)
        return place, logs + self._excess(place) - _energy(place) - _energy(speed)

    def _checked(self, place: Floats, schedule: Schedule) -> tuple[Floats, LogValues]:
        shares = 1 - np.linspace(1, 0, schedule.n_steps // _MOVE + 1) ** _LINGERING
        excess, push, logs = self._excess(place), self._push(place), np.zeros(self.count)
        for rise, share in zip(np.diff(shares), shares[1:]):
            logs += rise * excess
            # Now and then a much shorter step frees a draw from where the density is steep.
            angles = schedule.angle * 1.3 * self.rng.random(self.count) ** 0.4
            speed, new, new_push = self._drawn(), place, push
            before = _energy(place) + _energy(speed) - share * excess
            for _ in range(_MOVE):
                new, speed = _turned(new, speed + share * angles / 2 * new_push, angles)
                new_push = self._push(new)
                speed += share * angles / 2 * new_push
            new_excess = self._excess(new)
            after = _energy(new) + _energy(speed) - share * new_excess
            moves = after - before < self.rng.exponential(size=self.count)
            place, push = np.where(moves, new, place), np.where(moves, new_push, push)
            excess = np.where(moves, new_excess, excess)
        return place, logs


def _energy(pair: Floats) -> Floats:
    return np.einsum("il,il->l", *pair) / 2


def _turned(place: Floats, speed: Floats, angle: float | Floats) -> tuple[Floats, Floats]:
    cos, sin = np.cos(angle), np.sin(angle)
    return cos * place + sin * speed, cos * speed - sin * place
