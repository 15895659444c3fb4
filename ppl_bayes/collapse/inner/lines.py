"""Groups of one site with no closed form, such as logistic random effects: one integral for each.

In every lane, Newton's method finds each group's peak c and width w in its unconstrained
coordinate. The trapezoid rule then runs over c + w s sinh(t / s). Its even and odd nodes are two
rules of twice the step; where those differ, the step is halved.

Adaptive quadrature for mixed models is from Pinheiro and Bates (1995), "Approximations to the
log-likelihood function in the nonlinear mixed-effects model".
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, Probabilities
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.inner.laws import ScalarLaws
from ppl_bayes.collapse.inner.part import Given, Part, adder
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.sinh_rule import sinh_rule, sinh_scores

MAX_LEVEL = 4
EVALUATIONS = 80  # of each group's terms in one lane, typically
_EXTRA_LEVELS = 2  # that a lane may use of its own accord
_ITERATIONS = 40
_HALF_STEP_GAP = 2e-4  # the error at the full step is about the square of this
_EDGE_SHARE = 1e-9
_ROUGH_LANES = 0.1  # the share that a rule common to all lanes may leave unrefined
_THINNEST = 1e-12  # a peak's width beside its place, below which doubles cannot resolve it
_VALUES = 2**18  # terms times nodes in one pass


class LinesPart(Part):
    """``level`` is the least that the rule uses."""

    method = "numerically"

    def __init__(self, coordinates: Unconstrained, groups: list[Group]) -> None:
        self.groups, self.level, tape = groups, 0, coordinates.tape
        self.sites = np.array([group.sites[0] for group in groups])
        self._slots = np.array([group.coordinates[0] for group in groups])
        density, counts = coordinates.density, [len(group.terms) for group in groups]
        terms = coordinates.rewrite(
            density.terms[np.concatenate([group.terms for group in groups])]
        )
        terms = np.concatenate([terms, *(group.jacobians for group in groups)])
        counts += [len(group.jacobians) for group in groups]
        owners = np.repeat(np.tile(np.arange(len(groups)), 2), counts)
        (terms, owners), repeats = np.unique([terms, owners], axis=1, return_counts=True)
        self._terms, self._to_groups = Program(tape, terms), adder(owners, len(groups), repeats)
        self._natural = Program(tape, coordinates.natural[self.sites])
        self._log_slopes = Program(
            tape, np.array([x.jacobians[0] if len(x.jacobians) else tape.zero for x in groups])
        )
        self.cost = EVALUATIONS * self._terms.cost

    def _run(self, program: Program, given: Given, points: Floats, add: bool = False) -> Floats:
        """At ``(groups, lanes, nodes)``."""
        found, n_nodes = np.empty(points.shape), points.shape[2]
        width = max(1, _VALUES // (len(program.outputs) * n_nodes))
        for start in range(0, given.n_lanes, width):
            part = points[:, start : start + width]
            lanes = given[np.repeat(np.arange(start, start + part.shape[1]), n_nodes)]
            values = lanes.plus(self._slots, part.reshape(len(part), -1)).run(program)
            found[:, start : start + width] = (self._to_groups @ values if add else values).reshape(
                part.shape
            )
        return found

    def _logs(self, given: Given, points: Floats) -> LogValues:
        logs = self._run(self._terms, given, points, add=True)
        return np.where(logs < np.inf, logs, -np.inf)

    def _peaks(self, given: Given) -> tuple[Floats, Floats]:
        """Centres and widths, by Newton's method within a trust region."""
        shape = (len(self.groups), given.n_lanes)
        centre, step, best = np.zeros(shape), np.zeros(shape), np.full(shape, -np.inf)
        width, radius, lanes = np.ones(shape), np.full(shape, 4.0), np.arange(given.n_lanes)
        for _ in range(_ITERATIONS):
            trial, old_width, old_step = (centre + step)[:, lanes], width[:, lanes], step[:, lanes]
            around = trial[..., None] + old_width[..., None] * [-0.5, 0, 0.5]
            left, middle, right = np.moveaxis(self._logs(given[lanes], around), -1, 0)
            rose = middle >= best[:, lanes] - 0.1
            is_finite = np.isfinite(left + middle + right)
            curvature = np.where(is_finite, np.maximum(4 * (2 * middle - left - right), 1 / 16), 64)
            newton = np.where(is_finite, old_width * (right - left) / curvature, 0)
            reach = np.where(
                rose, np.maximum(radius[:, lanes], 8 * np.abs(old_step)), np.abs(old_step) / 4
            )
            ratio = np.where(rose, np.maximum(curvature**-0.5, 1e-3), 1)
            centre[:, lanes] = np.where(rose, trial, centre[:, lanes])
            best[:, lanes] = np.where(rose, middle, best[:, lanes])
            step[:, lanes] = np.clip(np.where(rose, newton, old_step), -reach, reach)
            width[:, lanes], radius[:, lanes] = old_width * ratio, reach
            settled = (np.abs(step[:, lanes]) < 0.5 * width[:, lanes]) & (
                np.abs(np.log(ratio)) < 0.7
            )
            hopeless = (best[:, lanes] == -np.inf) | (width[:, lanes] < _THINNEST * np.abs(trial))
            lanes = lanes[~(settled | hopeless).all(axis=0)]
            if not len(lanes):
                break
        return centre + np.clip(step, -width, width), width

    def _weighted(self, given: Given, centre: Floats, width: Floats, level: int) -> LogValues:
        _, scores, log_weights = sinh_rule(level)
        logs = self._logs(given, centre[..., None] + width[..., None] * scores)
        return logs + log_weights + np.log(width)[..., None]

    def _refinements(
        self, given: Given, centre: Floats, width: Floats
    ) -> Iterator[tuple[int, Indices, Floats, LogValues]]:
        """Each level, the lanes that need it, their nodes' relative weights, and their log masses."""
        lanes = np.arange(given.n_lanes)
        is_resolved = width > _THINNEST * np.abs(centre)
        for level in range(self.level, self.level + _EXTRA_LEVELS + 1):
            logs = self._weighted(given[lanes], centre[:, lanes], width[:, lanes], level)
            top = np.maximum(logs.max(axis=-1), -1e300)
            weights = np.exp(logs - top[..., None])
            masses = np.where(is_resolved[:, lanes], top + np.log(weights.sum(axis=-1)), np.nan)
            yield level, lanes, weights, masses
            lanes = lanes[_needs_finer_rule(weights)]
            if not len(lanes):
                break

    def _integrate(self, given: Given, centre: Floats, width: Floats) -> tuple[LogValues, Indices]:
        """Log masses, and the level that each lane needed."""
        masses, levels = np.empty(centre.shape), np.empty(given.n_lanes, int)
        for level, lanes, _, found in self._refinements(given, centre, width):
            masses[:, lanes], levels[lanes] = found, level
        return masses, levels

    def log_masses(self, given: Given) -> LogValues:
        return self._integrate(given, *self._peaks(given))[0]

    def errors(self, given: Given) -> Floats:
        """For each lane, how far a much finer and wider rule differs, which may see a second peak."""
        centre, width = self._peaks(given)
        masses, levels = self._integrate(given, centre, width)
        finer = self._weighted(given, centre, width, max(levels.max() + 1, self.level + 3))
        gaps = np.abs(special.logsumexp(finer, axis=-1) - masses)
        return np.where(masses == -np.inf, 0, gaps).sum(axis=0)

    def _grid(self, given: Given, places: Indices) -> "_Grid":
        centre, width = self._peaks(given)
        for level in range(max(self.level, 1), self.level + _EXTRA_LEVELS + 1):
            weights = special.softmax(self._weighted(given, centre, width, level), axis=-1)
            if _needs_finer_rule(weights).mean() <= _ROUGH_LANES:
                break

        def natural(t: Floats) -> Floats:
            points = centre[..., None] + width[..., None] * sinh_scores(t)
            return self._run(self._natural, given, points)[places]

        t = sinh_rule(level)[0]
        return _Grid(t, natural(t), weights[places], natural)

    def laws(self, given: Given, sites: Indices) -> ScalarLaws:
        return self._grid(given, self.places(sites))

    def sample(self, given: Given, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        centre, width = self._peaks(given)
        points, masses = np.empty((2, *centre.shape))
        for level, lanes, weights, found in self._refinements(given, centre, width):
            shares = weights / weights.sum(axis=-1, keepdims=True)
            t = _inverse(sinh_rule(level)[0], shares, rng.random(found.shape))
            points[:, lanes] = centre[:, lanes] + width[:, lanes] * sinh_scores(t)
            masses[:, lanes] = found
        natural, slopes = (
            self._run(x, given, points[..., None])[..., 0]
            for x in (self._natural, self._log_slopes)
        )
        return natural, (self._logs(given, points[..., None])[..., 0] - slopes - masses).sum(axis=0)


def _needs_finer_rule(weights: Floats) -> Mask:
    """For each lane, whether some group's even and odd nodes differ, or its end nodes matter."""
    even, odd = weights[..., ::2].sum(axis=-1), weights[..., 1::2].sum(axis=-1)
    is_rough = np.abs(even - odd) > _HALF_STEP_GAP * (even + odd)
    is_cut = weights[..., 0] + weights[..., -1] > _EDGE_SHARE * weights.max(axis=-1)
    return (is_rough | is_cut).any(axis=0)


def _cumulative(weights: Probabilities) -> Probabilities:
    """The CDF at each node, by the trapezoid rule with Gregory's correction of its end."""
    padded = np.pad(weights, [(0, 0), (0, 0), (2, 2)])
    near, far = padded[..., 3:-1] - padded[..., 1:-3], padded[..., 4:] - padded[..., :-4]
    found = weights.cumsum(axis=-1) - weights / 2 - (82 * near - 11 * far) / 1440
    return np.maximum.accumulate(np.clip(found, 0, 1), axis=-1)


def _hermite(ends: Floats, slopes: Floats, cell: Indices, share: Floats) -> Floats:
    """The cubic through the values and slopes at both ends of each cell of the last axis."""
    (low, high), (first, last) = (
        [np.take_along_axis(x, cell[..., None] + side, -1)[..., 0] for side in (0, 1)]
        for x in (ends, slopes)
    )
    rise = high - low
    return low + share * (
        rise + (1 - share) * ((1 - share) * (first - rise) - share * (last - rise))
    )


def _share_reaching(ends: Floats, slopes: Floats, target: Floats) -> tuple[Indices, Floats]:
    """The cell, and the place in it, at which a rising cubic spline reaches the target."""
    cell = np.clip((ends <= target[..., None]).sum(axis=-1) - 1, 0, ends.shape[-1] - 2)
    low, high = (np.take_along_axis(ends, cell[..., None] + side, -1)[..., 0] for side in (0, 1))
    share, rise = np.full(target.shape, 0.5), np.maximum(high - low, 1e-300)
    for _ in range(6):
        share = np.clip(share + (target - _hermite(ends, slopes, cell, share)) / rise, 0, 1)
    return cell, share


def _inverse(t: Floats, weights: Probabilities, levels: Probabilities) -> Floats:
    cell, share = _share_reaching(_cumulative(weights), weights, levels)
    return t[cell] + share * (t[1] - t[0])


@dataclass(frozen=True)
class _Grid(ScalarLaws):
    """A law by its values and weights at evenly spaced ``t``."""

    t: Floats
    values: Floats
    weights: Probabilities
    natural: Callable[[Floats], Floats]

    def moments(self) -> tuple[Floats, Floats]:
        values = np.where(self.weights > 0, self.values, 0)
        mean = (values * self.weights).sum(axis=-1)
        squares = (values - mean[..., None]) ** 2 * self.weights
        # A moment that leans on the last nodes may not exist.
        is_cut = squares[..., 0] + squares[..., -1] > 1e-4 * squares.sum(axis=-1)
        return mean, np.where(is_cut, np.nan, squares.sum(axis=-1))

    @cached_property
    def _splines(self) -> tuple[Floats, Floats, Probabilities]:
        """The values, made to rise; their slopes; and the CDF at them."""
        nudge = 1e-4 * (self.t[1] - self.t[0])
        slopes = (self.natural(self.t + nudge) - self.values) * 1e4
        signs = np.where(self.values[..., -1:] < self.values[..., :1], -1, 1)
        return signs, signs * np.nan_to_num(slopes), _cumulative(self.weights)

    def cdf(self, which: Indices, x: Floats) -> Probabilities:
        signs, slopes, cumulative = (each[which] for each in self._splines)
        cell, share = _share_reaching(signs * self.values[which], slopes, signs[..., 0] * x)
        below = _hermite(cumulative, self.weights[which], cell, share)
        return np.where(signs[..., 0] > 0, below, 1 - below)

    def nodes(self, level: int) -> tuple[Floats, Probabilities]:
        every = 2 if level == 0 else 1
        weights = self.weights[..., ::every]
        return self.values[..., ::every], weights / weights.sum(axis=-1, keepdims=True)
