"""Integrates a density over up to three dimensions, so that no peak is lost.

1. Search for the peaks.
2. Integrate on ever finer lattices fitted to them, until two agree. Where the density has edges,
   or could hide a narrow window, use adaptive boxes that start out cut around each peak.
3. Prove that nothing is missed, by log-concavity or by bounds. Failing that, audit by tempering.
   Points that stand high where the rule saw nothing start a new search; if that does not settle
   it, refuse.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Mask, Points
from ppl_bayes.base.errors import IntractableModelError, outcome
from ppl_bayes.integrate.bounds import prove_coverage
from ppl_bayes.integrate.cubature import (
    FAR,
    GOOD_ENOUGH,
    MAX_ERROR,
    NEAR,
    TARGETS,
    Cubature,
    Frame,
    RangedFunction,
)
from ppl_bayes.integrate.integrand import Integrand
from ppl_bayes.integrate.landscape import Region, defined
from ppl_bayes.integrate.lattice import Lattice, LatticeError
from ppl_bayes.integrate.nodes import Rule, WeightedNodes
from ppl_bayes.integrate.peaks.newton import Peak
from ppl_bayes.integrate.peaks.search import PeakSearch, TooPeriodicError
from ppl_bayes.integrate.peaks.tempering import AUDIT_MARGIN, temper

MAX_DIMENSIONS = 3
TYPICAL_EVALUATIONS = {0: 1, 1: 2e3, 2: 8e3, 3: 3e4}  # by the search, the lattices and the audit
_FIRST_SPACING = 1.0  # in a peak's widths
_REFINEMENT = {1: 2.0, 2: 1.6, 3: 1.4}  # each lattice has two or three times the nodes of the last
_DEPTH = {1: 32.0, 2: 25.0, 3: 19.0}  # nats: what lies below is a thousandth of the target
_MAX_DEPTH = 100.0  # for a function that grows as fast as the density falls
_TAIL_FALL = 6.0  # by which a tail's share must shrink on a deeper lattice, if its integral exists
_MAX_NODES = {1: 2**14, 2: 2**19, 3: 2**21}  # of one lattice
_MAX_WORK = 6e9  # nodes of the tape, for one lattice: about ten seconds
_CROWDED = 0.1  # of the mass, in peaks that a lattice does not resolve
_AUDITS = 8
_UNIT_REACH = 30.0  # beyond this, boxes around the origin are too coarse to see a peak on an edge
_WAY_OUT = "Use pb.sample, which needs no exact reference."


class Integral(WeightedNodes):
    """The integral of an integrand over ``names``, and the distribution that it normalises."""

    def __init__(self, integrand: Integrand, names: str) -> None:
        self.integrand, self._names, self.size = integrand, names, len(integrand.warped)
        self._n_bounded = 0
        self.target = max(TARGETS[self.size], integrand.noise)
        self._most = int(np.clip(_MAX_WORK / integrand.cost, 30**self.size, _MAX_NODES[self.size]))
        try:
            search = PeakSearch(integrand)
        except TooPeriodicError:
            raise IntractableModelError(
                f"The density is periodic in {names}, and repeats too often within the prior for "
                "every peak to be looked at. Narrow the prior."
            ) from None
        for attempt in range(_AUDITS):
            if not search.is_settled:
                break
            self.peaks, self.is_proved = list(search.peaks), integrand.is_log_concave
            self._integrate()
            if self.is_proved or self.log_mass == -np.inf:
                return
            if not (strays := self._audit(search.region, attempt)).size:
                return
            strays = np.unique(strays, axis=1)
            search.search_from(strays[:, np.argsort(-integrand.log_density(strays))[:32]])
        raise IntractableModelError(
            f"Quadrature over {names} cannot be trusted: there are too many peaks to find. {_WAY_OUT}"
        )

    def _integrate(self) -> None:
        self._lattices: list[Lattice] = []
        self._rough: list[Lattice] = []  # one before those, which may be enough for a question
        vars(self).pop("boxes", None)
        self.error = np.inf
        for peak in self.peaks[:1]:  # no rule gets below the rounding of the values and the places
            places = np.abs(np.linalg.solve(peak.frame, np.diag(np.spacing(peak.point)))).max()
            rounding = max(1e-13 * abs(peak.value), places) if peak.smooth else 0
            self.target = max(self.target, min(float(rounding), GOOD_ENOUGH))
        if self.peaks and not self.integrand.may_hide_windows:
            self._refine(self.peaks)
            if self.error > self.target and len(self._weighty_peaks) > 1:
                # A spike on a broad base is resolved only by a lattice that is centred on it.
                self._refine(sorted(self._weighty_peaks, key=lambda x: x.log_mass - x.value))
        if self.error > (self.target if self.size == 1 else GOOD_ENOUGH):
            boxes = outcome(lambda: self.boxes)
            if isinstance(boxes, Cubature) and boxes.error < self.error:
                self._lattices, self.error = [], boxes.error
            elif isinstance(boxes, IntractableModelError) and self.error > MAX_ERROR:
                raise boxes
        self.log_mass = (self._lattices[-1] if self._lattices else self.boxes).log_mass

    @property
    def _weighty_peaks(self) -> list[Peak]:
        return [x for x in self.peaks if x.log_mass > self.peaks[0].log_mass - _DEPTH[self.size]]

    def _refine(self, peaks: list[Peak]) -> None:
        """Keep the lattices if they end with a smaller error than any before."""
        found = []
        gaps = [np.inf]
        with suppress(LatticeError):
            found = [Lattice(self.integrand, peaks, _FIRST_SPACING, _DEPTH[self.size], self._most)]
            while self.error > self.target:
                found = [*found[-2:], self._finer(found[-1])]
                gaps.append(_disagreement(*found[-2:]))
                # Across a jump, two rules can agree by luck.
                gap = gaps[-1] if self.integrand.is_smooth else max(gaps[-2:])
                last = found[-1]
                error = 2 * gap + last.unresolved + 10 * last.weights[last.is_edge].sum()
                error += 1e-14 * (10 + abs(last.log_mass))  # rounding
                if error < self.error:
                    self._lattices, self.error = found[-2:], float(error)
                    self._rough = found[:1] * (self.size == 3 and gaps[-2] < MAX_ERROR)
                # Finer meshes merge crowded peaks into one patch, and so never resolve them.
                if (
                    last.unresolved > _CROWDED
                    and len(last.weights) > self._most / 50
                    and self.size > 1
                ):
                    break
                is_noise = error < GOOD_ENOUGH / 100 and gaps[-1] > gaps[-2] / 8
                if is_noise or (error < GOOD_ENOUGH and len(last.weights) > self._most / 10):
                    break

    def _finer(self, last: Lattice) -> Lattice:
        if len(last.weights) * _REFINEMENT[self.size] ** self.size > self._most:
            raise LatticeError
        spacing = last.spacing / _REFINEMENT[self.size]
        return Lattice(self.integrand, last.peaks, spacing, last.depth, self._most, last.patches)

    def _audit(self, region: Region, seed: int) -> Points:
        """Points from which to search again, if there is a sign of mass that was missed."""
        if self._lattices and self.integrand.has_bounds and len(self.peaks) > self._n_bounded:
            self._n_bounded = len(self.peaks)  # a stray that led to no new peak would turn up again
            lattice = self._lattices[-1]
            self.is_proved, strays = prove_coverage(
                self.integrand, region, lattice, self._are_strays
            )
            if self.is_proved or strays.size:
                return strays
        particles = temper(self.integrand, region, seed)
        is_stray = self._are_strays(particles.points)
        is_heavier = particles.log_mass >= self.log_mass + AUDIT_MARGIN
        return particles.points[
            :, is_stray if is_stray.any() else np.full(len(is_stray), is_heavier)
        ]

    def _are_strays(self, points: Points) -> Mask:
        """Which points stand high, where the rule has no mass."""
        logs = defined(self.integrand.log_density(points))
        if not self._lattices:
            return self.boxes.misses(points, logs)
        lattice = self._lattices[-1]
        meshes = (patch.mesh for patch in lattice.patches)
        heights = logs + np.min(
            [x.log_stretch(x.t_of(x.keys_near(points))) for x in meshes], axis=0
        )
        return (heights > lattice.floor + 5) & ~lattice.holds(points)

    @cached_property
    def boxes(self) -> Cubature:
        """Adaptive boxes, for what lattices cannot do."""
        attempts: list[Cubature] = []
        peaks = [peak for peak in self._weighty_peaks if peak.smooth]
        for frame, effort in self._frames():
            result = Cubature(self.integrand, frame, effort, peaks)
            if result.log_mass == -np.inf and result.is_ruled_out():
                return result
            if 10 * result.tail > result.target and self.integrand.warped.any():
                result = Cubature(self.integrand, replace(frame, reach=FAR), effort, peaks)
            attempts.append(result)
            if result.log_mass > -np.inf and result.error < 2 * GOOD_ENOUGH:
                break
        # Boxes can miss mass but not invent it, so one that found much less is wrong.
        floor = max(each.log_mass - min(3 * each.error, 10) for each in attempts) - 0.01
        best = min(attempts, key=lambda x: x.error if -np.inf < x.log_mass >= floor else np.inf)
        if best.log_mass == -np.inf:
            raise IntractableModelError(
                f"Quadrature found no value of {self._names} with positive density. The data may be "
                "impossible, or possible only on a set too thin to find."
            )
        if best.tail > MAX_ERROR / 100:
            raise IntractableModelError(
                f"The posterior of {self._names} does not fall off in its tails: it is improper, or "
                "too heavy-tailed to integrate. Give it a proper, less extreme prior."
            )
        if best.error > MAX_ERROR:
            raise IntractableModelError(
                f"Quadrature over {self._names} has an estimated error of {min(best.error, 1):.2g}, "
                f"above the limit of {MAX_ERROR}: the density is too sharp or irregular. {_WAY_OUT}"
            )
        return best

    def _frames(self) -> Iterator[tuple[Frame, float]]:
        """Frames to try in turn, each with its share of the work. Upright boxes suit most edges."""
        if self.peaks and (peak := self.peaks[0]).smooth:
            root = np.linalg.qr(peak.frame.T, mode="r").T
            widths = np.linalg.norm(root, axis=1)
            if np.abs(np.diag(root) / widths).min() < 0.8:
                yield Frame(peak.point, root, NEAR), 0.5
            yield Frame(peak.point, np.diag(widths), NEAR), 1.0
            return
        is_far = (
            self.size > 1 and bool(self.peaks) and np.abs(self.peaks[0].point).max() > _UNIT_REACH
        )
        if not is_far:
            yield Frame(np.zeros(self.size), np.eye(self.size), NEAR), 1.0
        if self.peaks:
            peak = self.peaks[0]
            yield (
                Frame(peak.point, np.diag(np.linalg.norm(peak.frame, axis=1)), NEAR),
                1.0 if is_far else 0.5,
            )

    def rules(self) -> Iterator[Rule]:
        """Weighted nodes of ever finer rules, of which those up to ``rule`` are free."""
        if not self._lattices:
            yield from [self.boxes.weighted_nodes] * 2
            return
        lattices = [*self._rough, *self._lattices]
        yield from ((each.points, each.weights) for each in lattices)
        with suppress(LatticeError):
            while True:
                lattices.append(self._finer(lattices[-1]))
                yield lattices[-1].points, lattices[-1].weights

    @property
    def rule(self) -> Rule:
        last = self._lattices[-1] if self._lattices else None
        return (last.points, last.weights) if last else self.boxes.weighted_nodes

    def expect(self, function: RangedFunction, outputs: int) -> tuple[Floats, Floats, Floats]:
        """Expectations of a function's outputs, their relative errors, and their tails' shares."""
        if self._lattices:
            with np.errstate(all="ignore"), suppress(LatticeError):
                return self._expect_on_lattices(function, outputs)
        value, error, tail = self.boxes.expect(function, outputs)
        if (
            not (tail <= 1e-9).all()
            and self.boxes.frame.reach < FAR
            and self.integrand.warped.any()
        ):
            wider = Cubature(
                self.integrand, replace(self.boxes.frame, reach=FAR), 1, self.boxes.peaks
            )
            if wider.error < MAX_ERROR:
                return wider.expect(function, outputs)
        return value, error, tail

    def _expect_on_lattices(
        self, function: RangedFunction, outputs: int
    ) -> tuple[Floats, Floats, Floats]:
        wanted, (coarse, fine) = max(10 * self.target, self.error), self._lattices
        value, size, tail, is_hidden = _averages(fine, function)
        diverges = np.zeros(outputs, bool)
        while not ((tail <= wanted / 10) | diverges).all() and fine.depth < _MAX_DEPTH:
            coarse, fine = self._deeper(coarse), self._deeper(fine)
            last_tail, (value, size, tail, is_hidden) = tail, _averages(fine, function)
            # Further out, rounding in the density may end a tail that in truth goes on.
            diverges |= (tail > wanted / 10) & (tail > last_tail / _TAIL_FALL)
        diverges |= tail > max(wanted, 1e-6)
        if is_hidden.any() or np.isnan(tail).any():
            raise LatticeError
        rough = _averages(coarse, function)[0]
        for _ in range(4):
            error = np.where(diverges, 0, np.abs(value - rough) / np.maximum(size, 1e-300))
            if (error <= wanted).all():
                return value, error + tail, diverges * 1.0
            if (error > MAX_ERROR).any() and self.size == 3:
                return self._expect_along_lines(function, outputs)
            fine = self._finer(fine)
            rough, value = value, _averages(fine, function)[0]
        raise LatticeError

    def _deeper(self, last: Lattice) -> Lattice:
        depth = 1.6 * last.depth
        return Lattice(self.integrand, last.peaks, last.spacing, depth, self._most, last.patches)

    def _expect_along_lines(
        self, function: RangedFunction, outputs: int
    ) -> tuple[Floats, Floats, Floats]:
        """For a function that jumps, where boxes would take a minute."""
        found = np.zeros((2, 3, outputs))
        for output in range(outputs):

            def one(points: Points, output: int = output) -> Floats:
                return function(points[:, None])[0][output, 0]

            for sums, lattice in zip(found, self._lattices):
                for ends, masses in lattice.lines(one, 32):
                    values = (ends[:, 1:] + ends[:, :-1]) / 2
                    sums[:, output] += [(x * masses).sum() for x in (values, np.abs(values), 1)]
        rough, value = found[:, 0] / found[:, 2]
        error = np.abs(value - rough) / np.maximum(found[1, 1], 1e-300)
        if not (error <= MAX_ERROR).all():
            raise LatticeError
        tail = _averages(self._lattices[-1], function)[2]
        return value, error, np.where(tail > MAX_ERROR, tail, 0)

    def segments(
        self, function: Callable[[Points], Floats], budget: int, *, coarse: bool
    ) -> Floats:
        """The law of a function as uniform pieces: rows of lower ends, upper ends and masses."""
        if not self._lattices:
            return self.boxes.segments(function, budget)
        lattice = self._lattices[0 if coarse else -1]
        pieces = int(np.clip(budget / len(lattice.weights), 4, {1: 512, 2: 32, 3: 16}[self.size]))
        found = []
        for ends, masses in lattice.lines(function, pieces):
            low, high = np.minimum(ends[:, 1:], ends[:, :-1]), np.maximum(ends[:, 1:], ends[:, :-1])
            found.append(np.array([low, high, masses]).reshape(3, -1))
        segments = np.hstack(found)
        return segments / [[1], [1], [segments[2].sum()]]

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        return (self._lattices[-1] if self._lattices else self.boxes).sample(count, rng)


def _disagreement(coarse: Lattice, fine: Lattice) -> float:
    """In the mass, and in a few smooth moments, so that no lucky cancellation passes."""
    peak, found = fine.patches[0].mesh.peak, []
    for lattice in (coarse, fine):
        unit = np.linalg.solve(peak.frame, lattice.points - peak.point[:, None]) / 3
        shapes = np.vstack([np.ones(unit.shape[1]), special.erf(unit), np.exp(-(unit**2))])
        found.append(shapes @ lattice.weights * np.exp(min(lattice.log_mass - fine.log_mass, 5)))
    return float(np.abs(found[0] - found[1]).max())


def _averages(lattice: Lattice, function: RangedFunction) -> tuple[Floats, Floats, Floats, Floats]:
    """Of the outputs and their sizes; the share of the edge; and which may hide an event."""
    parts = [
        function(x[:, None])
        for x in np.array_split(lattice.points, 1 + len(lattice.weights) // 2**14, 1)
    ]
    values = np.concatenate([part[0][:, 0] for part in parts], axis=1)
    least, most = (
        np.hstack([x[1] for x in parts]).min(axis=1),
        np.hstack([x[2] for x in parts]).max(axis=1),
    )
    sizes = np.abs(values) * lattice.weights
    tail = sizes[:, lattice.is_edge].sum(axis=1) / np.maximum(sizes.sum(axis=1), 1e-300)
    return (
        values @ lattice.weights,
        sizes.sum(axis=1),
        tail,
        (np.ptp(values, axis=1) == 0) & (most > least),
    )
