"""Finds where a model with a nearly Gaussian block has its mass, and refuses it if that is in two places.

The outer variables climb Laplace's estimate of their density, which is

    log f(x*, u) - log det H(u) / 2,      x* the block's peak given u

Tierney and Kadane (1986), "Accurate approximations for posterior moments and marginal densities".
"""

from collections.abc import Iterator

import numpy as np

from ppl_bayes.base.arrays import Indices, LogValues, Points
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.block.algebra import DenseAlgebra, SparseAlgebra
from ppl_bayes.collapse.block.conditional import Conditional, Parabolas
from ppl_bayes.collapse.block.terms import BlockTerms
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.landscape import TRANSFORMED_REACH
from ppl_bayes.integrate.peaks.newton import Newton, Peak

_BLOCK_STARTS, _ITERATIONS = 8, 25
_PERIODIC = Op.SIN, Op.COS, Op.TAN, Op.MOD
_RIVAL = 7.0  # nats below the best, within which another peak has a thousandth of the mass


class BlockSearch:
    """``run`` sets ``top``, the outer variables' peak, and the rows' ``parabolas`` there."""

    def __init__(
        self,
        coordinates: Unconstrained,
        terms: BlockTerms,
        algebra: DenseAlgebra | SparseAlgebra,
        width: int,
    ) -> None:
        self.coordinates, self.terms, self._algebra, self._width = (
            coordinates,
            terms,
            algebra,
            width,
        )
        self.parabolas: Parabolas | None = None

    def run(self, rng: np.random.Generator) -> Peak:
        terms = self.terms
        programs = terms.features.coefficients, terms.fixed, terms.rows, terms.weights, terms.free
        steps = (step for x in (*programs, *(x for _, x in terms.normals)) for step in x.steps)
        if any(step.op in _PERIODIC for step in steps):
            raise IntractableModelError("the density is periodic, and so may have several peaks")
        self.top = (
            self._variational_peak(rng) if terms.is_bent and len(terms.outer) else self._peak()
        )
        if not terms.is_concave:  # from the mirror image of the peak, and from the prior's draws
            drawn = self._prior_points(terms.inner)[:, :_BLOCK_STARTS]
            self.require_one_peak(np.hstack([-self._x, drawn]))
        return self.top

    def given(self, points: Points) -> Conditional:
        return Conditional(self.terms, self._algebra, points)

    def in_batches(self, points: Points) -> Iterator[Points]:
        for start in range(0, points.shape[1], self._width):
            yield points[:, start : start + self._width]

    def _laplace(
        self, points: Points, start: Parabolas | None, arrived: float = 2e-3
    ) -> tuple[Points, LogValues]:
        found = []
        for some in self.in_batches(points):
            given, x = self.given(some), np.zeros((len(self.terms.inner), some.shape[1]))
            if start and self.terms.n_own:
                near = given.gaussian(start)[0].mean
                x = np.where(given.log_density(near) > given.log_density(x), near, x)
            found.append(given.laplace(x, arrived))
        peaks, masses = map(np.hstack, zip(*found))
        return peaks, masses

    def _peak(self) -> Peak:
        """Of Laplace's estimate, from several starts. It also sets the parabolas there."""
        coordinates, outer = self.coordinates, self.terms.outer
        best = -np.inf

        def objective(points: Points, _: object) -> LogValues:
            nonlocal best
            peaks, masses = self._laplace(points, self.parabolas)
            if masses[top := [int(masses.argmax())]] > best:
                best, self._x = masses.max(), peaks[:, top]
                self.parabolas = self.given(points[:, top]).parabolas(self._x)
            return masses

        reach = np.where(coordinates.warped[outer], TRANSFORMED_REACH, np.inf)
        if len(outer):
            drawn = self._prior_points(outer)
            drawn = np.column_stack([np.median(drawn, axis=1), drawn])
            drawn = np.clip(drawn.T, -reach / 2, reach / 2).T
            best_drawn = 2 + int(objective(drawn[:, 2:], None).argmax())
            starts = drawn[:, [0, 1, best_drawn]]
            newton = Newton(
                objective,
                starts,
                np.zeros(3, int),
                ends=(-reach, reach),
                tolerance=0.4,
                difference=0.6,
            )
            peaks = newton.run(_ITERATIONS)
        else:
            objective(np.zeros((0, 1)), None)
            peaks = [Peak(np.zeros(0), best, np.zeros((0, 0)), True)] * bool(best > -np.inf)
        if not peaks or (np.abs(peaks[0].point) > reach - 3).any():
            raise IntractableModelError("no peak was found, and the posterior may be improper")
        for other in (x for x in peaks[1:] if x.log_mass > peaks[0].log_mass - _RIVAL):
            if objective((peaks[0].point + other.point)[:, None] / 2, None) < other.value - 0.5:
                raise IntractableModelError("the outer variables have several peaks")
        return peaks[0]

    def _variational_peak(self, rng: np.random.Generator) -> Peak:
        """Where a row multiplies its features, the block's peak lies in a funnel, and misleads Laplace.

        So the parabolas and the outer point are fitted in turn.
        """
        point = np.clip(
            np.median(self._prior_points(self.terms.outer), axis=1, keepdims=True), -3, 3
        )
        given, peaks, before = self.given(point), list[Peak](), point
        parabolas = given.parabolas(given.laplace(np.zeros((len(self.terms.inner), 1)), 1)[0])
        for _ in range(_ITERATIONS):
            self.parabolas = parabolas = given.variational(parabolas, 32, rng)
            self._x = given.gaussian(parabolas)[0].mean
            if peaks and np.abs(np.linalg.solve(peaks[0].frame, point - before)).max() < 0.5:
                return peaks[0]

            def objective(points: Points, _: object, held: Parabolas = parabolas) -> LogValues:
                return np.hstack([self.given(x).under(held) for x in self.in_batches(points)])

            # Rows that bend upwards hold only nearby, so it takes one short step at a time.
            reach = np.linalg.norm(peaks[0].frame, axis=1) if peaks else 0.2
            ends = point[:, 0] - reach, point[:, 0] + reach
            if not (peaks := Newton(objective, point, np.zeros(1, int), ends=ends).run(1)):
                break
            before, point = point, peaks[0].point[:, None]
            given = self.given(point)
        raise IntractableModelError("no peak was found, and the posterior may be improper")

    def _prior_points(self, slots: Indices) -> Points:
        coordinates = self.coordinates
        variables = coordinates.density.variables.values()
        sites = [
            x.sites.flat[0]
            for x in variables
            if np.isin(coordinates.coordinates[x.name], slots).any()
        ]
        return np.nan_to_num(coordinates.prior_points(sites, slots.tolist()), posinf=0, neginf=0)

    def require_one_peak(self, starts: Points) -> None:
        """Of the block, at the top."""
        point, starts = self.top.point[:, None], np.hstack([self._x, starts])
        given = self.given(np.repeat(point, starts.shape[1], axis=1))
        peaks, masses = given.laplace(starts, 1e-3)
        heights, between = given.log_density(peaks), given.log_density((peaks + peaks[:, :1]) / 2)
        # Laplace's estimate of a mass means nothing on a curved ridge.
        sizes = heights if self.terms.is_bent else masses
        is_rival = sizes > sizes[0] - _RIVAL
        is_apart = is_rival & (between < np.minimum(heights, heights[0]) - 0.5)
        if (is_apart | (heights > heights[0] + 1)).any():  # the search may have stopped on a saddle
            raise IntractableModelError("the variables with a Gaussian prior have several peaks")
