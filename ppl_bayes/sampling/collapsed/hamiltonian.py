"""PyMC's NUTS on a collapsed density, for where no mixture of Student's t laws fits it.

NUTS runs in coordinates z, with x = centre + frame z. After each of its steps comes one jump, by
independence Metropolis, if there is a mixture to propose from. Where the gradient is not known,
central differences stand in, which cannot bias the draws: NUTS accepts by the density itself.

Hoffman and Gelman (2014), "The No-U-Turn Sampler".
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.op import Op

from ppl_bayes.base.arrays import Floats, Points
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.integrate.landscape import Landscape, defined
from ppl_bayes.integrate.proposal import Proposal
from ppl_bayes.sampling.collapsed.independence import OuterDraws

_DIFFERENCE = 1e-4  # in z
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "tree_depth": "depth",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
}
_FEW_CROSSINGS = 25  # for each chain, as a share is then good to about .05
WEIGHTY = 5.0  # nats below the best peak


class _LogDensity(Op):
    """From z to the log density and its gradient."""

    itypes, otypes = [pt.dvector], [pt.dscalar, pt.dvector]

    def __init__(self, landscape: Landscape, centre: Floats, frame: Floats) -> None:
        self._landscape, self._centre, self._frame = landscape, centre, frame

    def perform(self, node: Any, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        point = (self._centre + self._frame @ inputs[0])[:, None]
        if gradient := self._landscape.gradient:
            values, slopes = gradient(point)
            slopes = slopes[:, 0] @ self._frame
        else:
            steps = _DIFFERENCE * self._frame
            values = self._landscape.log_density(np.hstack([point, point + steps, point - steps]))
            slopes = np.subtract(*np.split(values[1:], 2)) / (2 * _DIFFERENCE)
        output_storage[0][0] = np.asarray(defined(values[0]), float)
        output_storage[1][0] = np.where(np.isfinite(slopes), slopes, 0)

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        return [cotangents[0] * outputs[1]]


@np.errstate(all="ignore")
def nuts_chains(
    landscape: Landscape,
    proposal: Proposal | None,
    starts: Points,
    draws: int,
    tune: int,
    target_accept: float | None,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> OuterDraws:
    size, chains = starts.shape
    centre, frame = (
        (proposal.peaks[0].point, proposal.peaks[0].frame)
        if proposal
        else (np.zeros(size), np.eye(size))
    )
    with pm.Model(model=None) as model:
        pm.Potential("density", _LogDensity(landscape, centre, frame)(pm.Flat("z", shape=size))[0])  # type: ignore[index]
    points, stats = np.empty((size, chains, draws)), []
    with single_threaded_blas():
        for chain, own in enumerate(rng.spawn(chains)):
            nuts = pm.NUTS(
                model=model,
                target_accept=target_accept or 0.8,
                rng=own,
                compile_kwargs={"mode": "FAST_COMPILE"},
            )
            point = starts[:, chain]
            for step in range(-tune, draws):
                if step == 0:
                    nuts.stop_tuning()
                moved, (found,) = nuts.step({"z": np.linalg.solve(frame, point - centre)})
                point = centre + frame @ moved["z"]
                point = _jump(proposal, point, own) if proposal else point
                if step >= 0:
                    points[:, chain, step] = point
                    stats.append(found)
                advance(1 / (chains * (tune + draws)))
    kept = {
        name: np.reshape([x[theirs] for x in stats], (chains, draws))
        for name, theirs in _STATS.items()
    }
    doubts = [f"{kept['diverging'].sum():,} of NUTS's steps diverged"] * bool(
        kept["diverging"].any()
    )
    if proposal and _crossings(proposal, points) < _FEW_CROSSINGS * chains:
        doubts.append("the density has several peaks, and the chains seldom move between them")
    return OuterDraws(points, kept, {}, doubts)


def _jump(proposal: Proposal, point: Floats, rng: np.random.Generator) -> Floats:
    both = np.column_stack([point, proposal.mixture.draw(1, rng)])
    old, new = proposal.log_weights(both)
    return both[:, int(old > -np.inf and new + rng.exponential() > old)]


def _crossings(proposal: Proposal, points: Floats) -> float:
    """How often the nearest peak changes; infinite if there is only one."""
    peaks, flat = proposal.search.weighty(WEIGHTY), points.reshape(len(points), -1)
    if len(peaks) == 1:
        return np.inf
    distances = [
        np.linalg.norm(np.linalg.solve(x.frame, flat - x.point[:, None]), axis=0) for x in peaks
    ]
    return float(np.count_nonzero(np.diff(np.argmin(distances, axis=0).reshape(points.shape[1:]))))
