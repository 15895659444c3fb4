"""Adaptive integration of an unnormalised density over all of R^1, R^2 or R^3.

Boxes live in coordinates ``t``, with ``u = centre + frame @ sinh(t)``: a few of them cover a peak,
and a few more cover every scale of its tails. The box with the largest error is halved next. The
range check looks between the nodes, so that boxes find edges and narrow windows.

Berntsen, Espelid and Genz (1991), "An adaptive algorithm for the approximate calculation of
multiple integrals".
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from ppl_bayes.base.arrays import Floats, LogValues, Mask, Points, Probabilities
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.integrate.boxes import Boxes, BoxRule, halve, hidden, rule_for, worst
from ppl_bayes.integrate.integrand import Integrand
from ppl_bayes.integrate.peaks.newton import Peak

# The error that is aimed at, by the number of dimensions, and the most that is accepted.
TARGETS = {1: 1e-10, 2: 1e-7, 3: 2e-5}
MAX_ERROR = 1e-3
GOOD_ENOUGH = 1e-4  # where a jump, or rounding in the density, puts the target out of reach
# How far a transformed coordinate may go from the centre. Densities such as the Gamma's in its shape
# are rounding noise beyond the first, so the second is used only if the tails need it.
NEAR, FAR = 25.0, 300.0
_EDGE = 45.0  # in t: 10^19 widths
_PEAK_WIDTHS = 6.0  # of a box whose nodes cannot all miss a peak
_ROUGH, _HIDDEN = 2.0, 0.02  # nats, from which a box is in doubt
_MAX_WORK = 4e9  # nodes of the tape
_BATCH_WORK = 2**23  # for the boxes that are measured together
_OVERTIME = 2  # times the work, for an error that is nearly small enough to accept
_MAX_NODES = {1: 2**17, 2: 2**24, 3: 2**24}

# From (dimensions, boxes, nodes) to values, and the least and most that they may be in each box.
type RangedFunction = Callable[[Points], tuple[Floats, Floats, Floats]]


@dataclass(frozen=True)
class Frame:
    centre: Floats
    matrix: Floats  # lower triangular
    reach: float


class Cubature:
    """``effort`` is its share of the permitted work. The first boxes are cut finely around ``peaks``."""

    def __init__(
        self, integrand: Integrand, frame: Frame, effort: float = 1.0, peaks: Sequence[Peak] = ()
    ) -> None:
        self.integrand, self.frame, self.peaks = integrand, frame, peaks
        size = len(frame.centre)
        self.rule, self.target = rule_for(size), TARGETS[size]
        self._most = int(
            effort * min(_MAX_WORK / integrand.cost, _MAX_NODES[size]) / len(self.rule.weights)
        )
        self._most = max(self._most, int(effort * 2000))
        # Beyond this many boxes, a looser error will do.
        self._patience = np.clip(self._most / 12, 600 if size == 1 else 0, 5000)
        self._reach = np.where(integrand.warped, frame.reach, np.inf)
        self._limits = (
            np.min([np.zeros(size), frame.centre, *(x.point for x in peaks)], 0) - self._reach,
            np.max([np.zeros(size), frame.centre, *(x.point for x in peaks)], 0) + self._reach,
        )
        cuts = [0.0, 1.3, 2.6, _EDGE] if size > 1 else [*np.arange(0, 12, 0.5), 20, _EDGE]
        edges = np.unique(np.concatenate([cuts, np.negative(cuts)]))
        cells = np.array(list(itertools.product(itertools.pairwise(edges), repeat=size)))
        self.boxes = self._refine(self._evaluate(*self._around_peaks(cells[..., 0], cells[..., 1])))
        self.log_mass = float(logsumexp(self.boxes.log_mass))
        self.tail, self.error = 0.0, 0.0
        if self.log_mass > -np.inf:
            self.tail = sum((w * self._is_outer(b)).sum() for b, w in self._weighted(self.boxes))
            misfit = np.exp(min(logsumexp(self.boxes.log_error) - self.log_mass, 700))
            self.error = float(2 * misfit + 100 * self.tail + 1e-14 * (10 + abs(self.log_mass)))

    def _t_of(self, points: Points) -> Floats:
        return np.arcsinh(np.linalg.solve(self.frame.matrix, points - self.frame.centre[:, None]))

    def _around_peaks(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Halve the boxes that reach into a peak, until none is much wider than the peak."""
        for peak in self.peaks:
            centre = self._t_of(peak.point[:, None])[:, 0]
            widths = np.linalg.norm(
                np.linalg.solve(self.frame.matrix, peak.frame), axis=1
            ) / np.cosh(centre)
            while True:
                excess = (high - low) / (_PEAK_WIDTHS * widths)
                near = ((low < centre + 2 * widths) & (high > centre - 2 * widths)).all(axis=1)
                if not (chosen := near & (excess.max(axis=1) > 1)).any() or len(low) > self._most:
                    break
                halves = halve(low[chosen], high[chosen], excess[chosen].argmax(axis=1))
                low, high = (np.vstack([x[~chosen], y]) for x, y in zip((low, high), halves))
        return low, high

    def misses(self, points: Points, log_densities: LogValues) -> Mask:
        """Which points stand far higher than any node of their box, and high enough to matter."""
        t, boxes = self._t_of(points), self.boxes
        box = np.array([((boxes.low <= x) & (x <= boxes.high)).all(axis=1).argmax() for x in t.T])
        heights = log_densities + self._log_stretch(t, np.zeros(len(box)))
        heights += np.log(boxes.high[box] - boxes.low[box]).sum(axis=1)
        return heights > np.maximum(
            boxes.log_density[box].max(axis=1) + 2, self.log_mass + np.log(self.error)
        )

    def is_ruled_out(self) -> bool:
        """Whether some term rules out the whole of each box."""
        corners = self.points(self.boxes)
        return bool(
            (self.integrand.ceilings(corners.min(axis=-1), corners.max(axis=-1)) == -np.inf).all()
        )

    @cached_property
    def weighted_nodes(self) -> tuple[Points, Probabilities]:
        boxes = self.boxes[self.boxes.log_mass > self.log_mass + np.log(self.target) - 10]
        weights = (np.exp(boxes.log_density - self.log_mass) * self.rule.weights).ravel()
        points = self.points(boxes).reshape(self.rule.dimensions, -1)
        return points[:, weights > 0], weights[weights > 0] / weights.sum()

    def _nodes(self, low: Floats, high: Floats) -> Floats:
        return low.T[:, :, None] + (high - low).T[:, :, None] * self.rule.grid[:, None, :]

    def _map(self, t: Floats) -> tuple[Floats, Floats]:
        """The points for ``t``, held within reach, and how far beyond it they were."""
        free = np.tensordot(self.frame.matrix, np.sinh(t), 1).T + self.frame.centre
        held = np.clip(free, *self._limits)
        return held.T, np.abs(free - held).sum(axis=-1).T

    def _log_stretch(self, t: Floats, beyond: Floats) -> Floats:
        scale = np.log(np.abs(np.diag(self.frame.matrix))).sum()
        return np.log(np.cosh(t)).sum(axis=0) + scale - beyond

    def points(self, boxes: Boxes) -> Floats:
        return self._map(self._nodes(boxes.low, boxes.high))[0]

    def _is_outer(self, boxes: Boxes) -> Floats:
        t = self._nodes(boxes.low, boxes.high)
        return (self._map(t)[1] > 0) | (np.abs(t) > _EDGE - 1).any(axis=0)

    def _weighted(self, boxes: Boxes, outputs: int = 1) -> Iterator[tuple[Boxes, Floats]]:
        """A few boxes at a time, with the posterior probability that each node stands for."""
        step = max(1, 2**19 // (len(self.rule.weights) * outputs))
        for start in range(0, len(boxes), step):
            part = boxes[start : start + step]
            yield part, np.exp(part.log_density - self.log_mass) * self.rule.weights

    def _evaluate(self, low: Floats, high: Floats) -> Boxes:
        step = max(1, _BATCH_WORK // (self.integrand.cost * len(self.rule.weights)))
        with np.errstate(all="ignore"), single_threaded_blas():
            parts = [
                self._measure(low[i : i + step], high[i : i + step])
                for i in range(0, len(low), step)
            ]
        return Boxes.join(parts)

    def _measure(self, low: Floats, high: Floats) -> Boxes:
        """Each box's mass, a cautious error, and the axis along which to cut it."""
        rule, t = self.rule, self._nodes(low, high)
        points, beyond = self._map(t)
        terms, least, most = self.integrand.ranged_terms(points)
        stretch = self._log_stretch(t, beyond) + np.log(high - low).sum(axis=1)[:, None]
        if not np.isfinite(terms).all():
            terms = np.where(terms < np.inf, terms, -np.inf)
        log_density = terms.sum(axis=0) + stretch
        peak = np.maximum(log_density.max(axis=1), -1e308)
        values = np.exp(log_density - peak[:, None])
        misfit = rule.misfit(values)

        # The nodes can vouch only for terms that are smooth between them, and that hide nothing.
        roughness = _roughness(rule, terms)
        most, above, below = hidden(terms, least, most)
        is_rough = ~(roughness.sum(axis=1) < _ROUGH)
        is_doubtful = is_rough | (above + below > _HIDDEN)
        if rule.dimensions == 1:
            is_doubtful |= (np.ptp(log_density, axis=1) > 1) & (high - low > 0.03)[:, 0]

        # Elsewhere the error is all the mass that the box could hold.
        ceiling = most.sum(axis=0) + stretch.max(axis=1)
        ceiling = np.minimum(ceiling, peak + above + roughness.sum(axis=1) + 1)
        # A cliff through a box that is otherwise level is misplaced by less than one node's weight.
        is_level = peak - np.where(np.isfinite(log_density), log_density, np.inf).min(axis=1) < 0.5
        ceiling += np.log(0.2) * (is_level & (ceiling < peak + 0.5) & (below < _HIDDEN))
        log_error = peak + np.log(misfit.sum(axis=1))
        log_error = np.where(is_doubtful, np.maximum(ceiling, log_error), log_error)

        # Among axes that cross a cliff, or for something unseen, only width can choose.
        steepest = (np.minimum(roughness, 1e20) * (1 + 1e-3 * np.tanh(high - low))).argmax(axis=1)
        widest = (np.sinh(high) - np.sinh(low)).argmax(axis=1)
        axis = np.select([is_rough, is_doubtful], [steepest, widest], misfit.argmax(axis=1))
        return Boxes(low, high, log_density, peak + np.log(values @ rule.weights), log_error, axis)

    def _cut(self, boxes: Boxes, chosen: Floats, axis: Floats) -> tuple[Floats, Boxes]:
        kept = np.ones(len(boxes), bool)
        kept[chosen] = False
        return kept, self._evaluate(*halve(boxes.low[chosen], boxes.high[chosen], axis[chosen]))

    def _refine(self, boxes: Boxes) -> Boxes:
        spent = len(boxes)
        while spent < _OVERTIME * self._most:
            log_error = np.where(boxes.can_be_cut(boxes.axis), boxes.log_error, -np.inf)
            top, total = log_error.max(), logsumexp(boxes.log_mass)
            wanted = self.target if spent < self._patience else GOOD_ENOUGH
            if top == -np.inf or logsumexp(log_error) < total + np.log(wanted / 2):
                break
            error = 2 * np.exp(min(logsumexp(log_error) - total, 0)) if total > -np.inf else 1
            if spent >= self._most and not 0.9 * MAX_ERROR < error < 2 * MAX_ERROR:
                break
            if top > total + 10:  # still searching: follow the most promising boxes
                chosen = np.argsort(-log_error)[: max(4, len(boxes) // 8)]
                chosen = chosen[log_error[chosen] > total + np.log(self.target) - 5]
            else:
                chosen = worst(np.exp(log_error - total), self.target / 2, max(16, len(boxes) // 2))
            kept, new = self._cut(boxes, chosen, boxes.axis)
            boxes, spent = Boxes.join([boxes[kept], new]), spent + len(new)
        return boxes

    def expect(self, function: RangedFunction, outputs: int) -> tuple[Floats, Floats, Floats]:
        """Expectations of a function's outputs, their relative errors, and their tails' shares."""

        def measure(boxes: Boxes) -> Floats:
            found = []
            for part, weights in self._weighted(boxes, outputs):
                values, least, most = function(self.points(part))
                values = np.concatenate([values, np.ones((1, *weights.shape))])
                least, most = (np.vstack([end, np.ones(len(part))]) for end in (least, most))
                # Rounding can make a value infinite far out. All of such a box counts as tail.
                lost = ~np.isfinite(values) & (weights < 1e-12)
                outer = self._is_outer(part) | lost.any(axis=-1, keepdims=True)
                seen = np.where(lost, 0, values * weights)
                size, top, bottom = np.abs(seen), values.max(-1), values.min(-1)
                unseen = np.fmax(np.maximum(most - top, bottom - least) - (top - bottom), 0)
                unseen = np.where(unseen < np.inf, unseen, 0) * weights.sum(axis=-1)
                misfit = self.rule.misfit(seen / self.rule.weights)
                widths = (part.high - part.low) / (part.high - part.low).sum(axis=1, keepdims=True)
                sums = [seen.sum(-1), size.sum(-1), (size * outer).sum(-1)]
                found.append(np.dstack([*sums, misfit + unseen[..., None] * widths]))
            return np.concatenate(found, axis=1)

        boxes = self.boxes[self.boxes.log_mass > self.log_mass - 740]
        budget = len(boxes) + self._most // (4 + outputs // 10)
        wanted, patience = max(10 * self.target, self.error), len(boxes) + 2000
        with np.errstate(all="ignore"), single_threaded_blas():
            table = measure(boxes)
            while True:
                total, size, tail = table[..., :3].sum(axis=1).T
                errors = table[..., 3:] / np.maximum(size, 1e-300)[:, None, None]
                settled = ~(tail <= 1e-6 * size)  # no refinement can rescue these
                by_axis = np.where(settled[:, None, None], 0, errors).max(axis=0)
                axis = by_axis.argmax(axis=1)
                by_box = by_axis.sum(axis=1) * boxes.can_be_cut(axis)
                wanted = wanted if len(boxes) < patience else max(wanted, MAX_ERROR)
                if not by_box.sum() > wanted or len(boxes) > budget:
                    share = tail / np.maximum(size, 1e-300)
                    return total[:-1] / total[-1], errors.sum(axis=(1, 2))[:-1], share[:-1]
                kept, new = self._cut(boxes, worst(by_box, wanted, len(boxes)), axis)
                boxes = Boxes.join([boxes[kept], new])
                table = np.concatenate([table[:, kept], measure(new)], axis=1)

    def segments(self, function: Callable[[Floats], Floats], budget: int) -> Floats:
        """The law of a function as uniform pieces: rows of lower ends, upper ends and masses.

        Each line of nodes along the axis where the function changes most is cut finely.
        """
        rule = self.rule
        boxes = self.boxes[self.boxes.log_mass > self.log_mass + np.log(self.target) - 5]
        values = function(self.points(boxes).reshape(rule.dimensions, -1)).reshape(len(boxes), -1)
        changes = [np.ptp(rule.lines(values, k), axis=-1).sum(-1) for k in range(rule.dimensions)]
        share = np.exp(boxes.log_mass - self.log_mass) ** (1 / 3)
        pieces = budget * share / share.sum() / len(rule.weights_of_lines)
        pieces = 2 ** np.clip(np.log2(pieces), 1, 10).astype(int)
        along, found = np.argmax(changes, axis=0), []
        for axis, count in set(zip(along.tolist(), pieces.tolist())):
            part = boxes[(along == axis) & (pieces == count)]
            cuts = np.linspace(0, 1, count + 1)
            t = rule.lines(self._nodes(part.low, part.high), axis)
            t = t[..., :1] + (t[..., -1:] - t[..., :1]) * cuts
            ends = function(self._map(t.reshape(rule.dimensions, -1))[0]).reshape(t.shape[1:])
            density = rule.lines(np.exp(part.log_density - self.log_mass), axis)
            mass = density @ rule.integrals_between(cuts) * rule.weights_of_lines[:, None]
            low, high = (
                np.minimum(ends[..., :-1], ends[..., 1:]),
                np.maximum(ends[..., :-1], ends[..., 1:]),
            )
            found.append(np.array([low, high, mass]).reshape(3, -1))
        return np.hstack(found)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws, by rejection from a flat roof over each box."""
        boxes = self.boxes
        roof = boxes.log_density.max(axis=1) + 0.4
        chances = np.exp(roof - logsumexp(roof))
        rate = np.exp(self.log_mass - logsumexp(roof))
        found = np.empty((self.rule.dimensions, 0))
        while (missing := count - found.shape[1]) > 0:
            box = rng.choice(len(boxes), min(int(1.2 * missing / rate) + 20, 2**20), p=chances)
            widths = boxes.high[box] - boxes.low[box]
            t = (boxes.low[box] + widths * rng.random(widths.shape)).T
            points, beyond = self._map(t)
            height = self.integrand.log_density(points) + self._log_stretch(t, beyond)
            height += np.log(widths).sum(axis=1)
            found = np.hstack(
                [found, points[:, height > roof[box] - rng.exponential(size=len(box))]]
            )
        return found[:, :count]


def _roughness(rule: BoxRule, terms: Floats) -> Floats:
    """Of ``(terms, boxes, nodes)`` together, as ``(boxes, axes)``. A cliff is huge but finite."""
    if not np.isfinite(terms).all():
        terms = np.maximum(terms, np.maximum(terms.max(axis=2, keepdims=True) - 1e30, -1e300))
    return np.minimum(rule.roughness(terms), 1e30).sum(axis=0)
