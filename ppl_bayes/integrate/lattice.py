"""The trapezoid rule on a lattice that is fitted to each peak, and grown while the density lasts.

Around a peak with centre c and frame F, the nodes are

    x = c + F s sinh(t / s),   t = h (n + shift),   n in Z^d

and each weighs h^d |det F| prod cosh(t / s). For a smooth density the error falls faster than any
power of h, and the sinh reaches heavy tails in few steps. Nodes are added next to every node that
matters, so the lattice follows ridges, and runs on into any peak that no deep valley cuts off.

Trefethen and Weideman (2014), "The exponentially convergent trapezoidal rule".
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_bayes.base.arrays import Floats, Indices, LogValues, Mask, Points, Probabilities
from ppl_bayes.integrate.landscape import Landscape, defined
from ppl_bayes.integrate.peaks.newton import Peak
from ppl_bayes.integrate.sinh_rule import LINEAR_WIDTHS, sinh_scores

_FURTHEST = 45 * LINEAR_WIDTHS  # in t: 10^19 widths
_BITS = 20  # of each index in a node's key
_CLIFF = 6.0  # nats above the floor, from which an impossible neighbour is an edge of the support
_DEEP_CLIFF = (
    16.0  # nats below the top. Lower down, as where doubles end a funnel, one only adds error
)
_RESOLVED = 1.3  # the widest spacing, in a peak's own widths, at which the rule cannot miss it
_STENCIL = np.arange(-2, 4)  # the nodes through which log densities are interpolated


class LatticeError(Exception):
    """The density has an edge, does not fall off, or needs too many nodes."""


@dataclass(frozen=True)
class Mesh:
    """The nodes around one peak. A node's *key* packs its indices into one integer."""

    peak: Peak
    spacing: float

    @cached_property
    def size(self) -> int:
        return len(self.peak.point)

    @cached_property
    def strides(self) -> Indices:
        return 1 << (_BITS * np.arange(self.size))

    @cached_property
    def _shift(self) -> Floats:
        """Irrational, so that lattices of different spacings share no node and no symmetry."""
        return (np.sqrt([2, 3, 5])[: self.size, None] / self.spacing) % 1 - 0.5 - (1 << _BITS - 1)

    def t_of(self, keys: Indices) -> Floats:
        return self.spacing * (keys // self.strides[:, None] % (1 << _BITS) + self._shift)

    def keys_near(self, points: Points) -> Indices:
        unit = np.linalg.solve(self.peak.frame, points - self.peak.point[:, None])
        t = np.clip(LINEAR_WIDTHS * np.arcsinh(unit / LINEAR_WIDTHS), -2 * _FURTHEST, 2 * _FURTHEST)
        return self.strides @ np.rint(t / self.spacing - self._shift).astype(np.int64)

    def points(self, t: Floats) -> Points:
        return self.peak.point[:, None] + self.peak.frame @ (sinh_scores(t))

    def log_stretch(self, t: Floats) -> LogValues:
        """log |dx / dt|."""
        return np.log(np.cosh(t / LINEAR_WIDTHS)).sum(axis=0) + self.peak.log_mass - self.peak.value

    def around(self, keys: Indices) -> Indices:
        """The keys, and all their neighbours, diagonal ones too."""
        steps = np.array(list(itertools.product((-1, 0, 1), repeat=self.size))) @ self.strides
        return np.unique(keys[:, None] + steps)


@dataclass(frozen=True)
class Patch:
    """The nodes of one mesh that were evaluated, sorted by key, with their log densities in t."""

    mesh: Mesh
    keys: Indices
    logs: LogValues
    is_inner: Mask  # above the floor, so that all its neighbours are here too

    def find(self, keys: Indices) -> tuple[Indices, Mask]:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return places, self.keys[places] == keys

    def logs_at(self, keys: Indices) -> LogValues:
        places, found = self.find(keys)
        return np.where(found, self.logs[places], -np.inf)

    def holds(self, points: Points) -> Mask:
        places, found = self.find(self.mesh.keys_near(points))
        return found & self.is_inner[places]

    @cached_property
    def points(self) -> Points:
        return self.mesh.points(self.mesh.t_of(self.keys))

    @property
    def log_masses(self) -> LogValues:
        return self.logs + self.mesh.size * np.log(self.mesh.spacing)


class Lattice:
    """One patch for each peak that no earlier patch has reached.

    Parameters
    ----------
    depth : how many nats below the top a node still matters
    most : the most nodes to evaluate
    seeds : points known to matter, such as those of a coarser lattice
    """

    def __init__(
        self,
        landscape: Landscape,
        peaks: Sequence[Peak],
        spacing: float,
        depth: float,
        most: int,
        seeds: Sequence[Patch] = (),
    ) -> None:
        self.landscape, self.peaks, self.spacing, self.depth = landscape, peaks, spacing, depth
        self._left, self.floor = most, max(peak.log_mass for peak in peaks) - depth
        self.patches: list[Patch] = []
        self._beside_cliffs = 0.0
        for peak in peaks:
            if peak.log_mass > self.floor and not self.holds(peak.point[:, None])[0]:
                known = [x.points[:, x.is_inner] for x in seeds if x.mesh.peak is peak]
                self.patches.append(self._grown(Mesh(peak, spacing), [peak.point[:, None], *known]))
        logs = np.concatenate([patch.log_masses for patch in self.patches])
        self.log_mass = float(logsumexp(logs))
        if self.log_mass == -np.inf:
            raise LatticeError
        possible = logs > -np.inf
        self.points: Points = np.hstack([patch.points for patch in self.patches])[:, possible]
        # They must add up to one to the last digit, or a mean far from zero would move.
        self.weights: Probabilities = softmax(logs[possible])
        self.is_edge: Mask = ~np.concatenate([patch.is_inner for patch in self.patches])[possible]

    def holds(self, points: Points) -> Mask:
        return np.any(
            [np.zeros(points.shape[1], bool), *(x.holds(points) for x in self.patches)], 0
        )

    def _grown(self, mesh: Mesh, seeds: list[Points]) -> Patch:
        keys, logs, is_cliff = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool)
        new = mesh.around(mesh.keys_near(np.hstack(seeds)))
        while len(new):
            t = mesh.t_of(new)
            self._left -= len(new)
            if self._left < 0 or np.abs(t).max() > _FURTHEST:
                raise LatticeError
            points = mesh.points(t)
            found = defined(self.landscape.log_density(points)) + mesh.log_stretch(t)
            is_cliff = np.append(is_cliff, found == -np.inf)
            found[self.holds(points)] = -np.inf  # an earlier patch has counted these
            keys, logs = np.append(keys, new), np.append(logs, found)
            new = np.setdiff1d(mesh.around(new[found > self.floor]), keys, assume_unique=True)
        beside = np.isin(keys, mesh.around(keys[is_cliff]))
        top = self.floor + self.depth
        if (logs[beside] > max(self.floor + _CLIFF, top - _DEEP_CLIFF)).any():
            raise LatticeError
        self._beside_cliffs += np.exp(logs[beside & (logs > self.floor + _CLIFF)] - top).sum()
        order = np.argsort(keys)
        return Patch(mesh, keys[order], logs[order], logs[order] > self.floor)

    @cached_property
    def unresolved(self) -> float:
        """The estimated share of the mass in peaks that are narrower than the spacing near them,
        or beyond a deep cliff."""
        share = float(self._beside_cliffs)
        for peak, patch in itertools.product(self.peaks, self.patches):
            if peak.smooth and patch.holds(peak.point[:, None])[0]:
                mesh = patch.mesh
                t = mesh.t_of(mesh.keys_near(peak.point[:, None]))[:, 0]
                steps = mesh.peak.frame * mesh.spacing * np.cosh(t / LINEAR_WIDTHS)
                if np.linalg.norm(np.linalg.solve(peak.frame, steps), axis=0).max() > _RESOLVED:
                    volume = mesh.size / 2 * np.log(2 * np.pi)
                    share += float(np.exp(min(peak.log_mass + volume - self.log_mass, 0)))
        return share

    def lines(
        self, function: Callable[[Points], Floats], pieces: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """Cut each step between nodes into pieces, along the axis where a function changes most.

        Yields the function at the pieces' ends, ``(steps, pieces + 1)``, and the pieces' shares of
        the mass. A jump or a level set of the function is then placed to within one piece.
        """
        cuts = np.linspace(0, 1, pieces + 1)
        middles = (cuts[1:] + cuts[:-1]) / 2
        # Lagrange's weights, from the stencil's nodes to the middles.
        basis = np.linalg.solve(np.vander(_STENCIL).T, np.vander(middles, len(_STENCIL)).T)
        for patch in self.patches:
            mesh, axis = patch.mesh, _steepest_axis(patch, function)
            starts = patch.keys[patch.is_inner]
            for keys in np.array_split(starts, 1 + len(starts) * pieces // 2**18):
                logs = patch.logs_at(keys[:, None] + mesh.strides[axis] * _STENCIL)
                logs = np.maximum(logs, self.floor - 20)
                straight = logs[:, 2:3] * (1 - middles) + logs[:, 3:4] * middles
                is_whole = (logs > self.floor - 20).all(axis=1, keepdims=True)
                between = np.where(is_whole, np.minimum(logs @ basis, straight + 2), straight)
                t = np.repeat(mesh.t_of(keys)[..., None], pieces + 1, axis=-1)
                t[axis] += mesh.spacing * cuts
                ends = function(mesh.points(t.reshape(mesh.size, -1))).reshape(t.shape[1:])
                yield ends, np.exp(between - self.log_mass) * mesh.spacing**mesh.size / pieces

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        """Independent draws, by rejection from a flat roof over the cell of each node."""
        roofs, margin = [_roofs(patch) for patch in self.patches], 0.1
        cells = np.concatenate(roofs) + len(self.points) * np.log(self.spacing)
        edges = np.cumsum([0, *map(len, roofs)])
        found = np.empty((len(self.points), 0))
        while (missing := count - found.shape[1]) > 0:
            rate = np.exp(self.log_mass - logsumexp(cells) - margin)
            chances = np.exp(cells - logsumexp(cells))
            drawn = rng.choice(len(cells), min(int(1.1 * missing / rate) + 20, 2**20), p=chances)
            points, heights = np.empty((len(found), len(drawn))), np.empty(len(drawn))
            for patch, roof, first in zip(self.patches, roofs, edges):
                mine = (drawn >= first) & (drawn < first + len(roof))
                t = patch.mesh.t_of(patch.keys[drawn[mine] - first])
                t += self.spacing * (rng.random(t.shape) - 0.5)
                points[:, mine] = patch.mesh.points(t)
                heights[mine] = patch.mesh.log_stretch(t) - roof[drawn[mine] - first]
            heights += defined(self.landscape.log_density(points))
            if (heights > margin).mean() > 1e-4:  # the roof was too low, which biases every draw
                margin, found = margin + 0.5, found[:, :0]
                continue
            found = np.hstack(
                [found, points[:, heights > margin - rng.exponential(size=len(drawn))]]
            )
        return found[:, :count]


def _steepest_axis(patch: Patch, function: Callable[[Points], Floats]) -> int:
    values, weights = function(patch.points), np.exp(patch.logs - patch.logs.max())
    ranks = np.searchsorted(np.sort(values), values)  # so that a heavy tail does not decide
    changes = []
    for stride in patch.mesh.strides:
        places, found = patch.find(patch.keys + stride)
        changes.append((weights * found * np.abs(ranks[places] - ranks)).sum())
    return int(np.argmax(changes))


def _roofs(patch: Patch) -> LogValues:
    """The node's log density, plus half a step along each axis at the steeper of its slopes."""
    roofs = patch.logs.copy()
    for stride in patch.mesh.strides:
        sides = np.array([patch.logs_at(patch.keys + step) for step in (stride, -stride)])
        with np.errstate(invalid="ignore"):
            rise = np.fmax(sides.max(axis=0) - patch.logs, 0)
            slope = np.nan_to_num(np.abs(sides[0] - sides[1]) / 2, nan=0, posinf=0)
        roofs += np.minimum(np.maximum(rise, np.minimum(slope, 2 * rise + 0.5)) / 2, 3)
    return np.where(patch.logs > -np.inf, roofs, -np.inf)
