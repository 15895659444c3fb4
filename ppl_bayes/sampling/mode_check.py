"""Tells whether NUTS can be trusted with a model, by short mode searches from the prior.

NUTS cannot cross a region of zero density, or a deep valley between modes. Each search settles
near one mode, and the valley between two of their ends a and b has the depth

    min(log p(a), log p(b)) - min over 0 < s < 1 of log p(a + s (b - a)).

There is one mode if shallow valleys connect all the ends. This is a heuristic: a mode that no
search comes near is missed. Sets of points are ``(points, coordinates)``.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from ppl_bayes.base.arrays import Floats
from ppl_bayes.sampling.moves.prepared import PreparedModel
from ppl_bayes.sampling.moves.state import Kind
from ppl_bayes.sampling.tempering.ensemble import Ensemble

N_SEARCHES = 48  # a mode that draws a tenth of the prior is missed less than once in 100 runs
_STAGES = 3  # of a search; the slices' widths are tuned between them
_SWEEPS, _WORK = 25, 3e7  # the most for one stage: enough to settle, and a fraction of a second
_NARROWING = 20  # slices start this much narrower than the prior, to stay in the nearest mode
_WIDENING = 4  # and for the same reason grow at most this much from stage to stage

_VALLEY = 2.0  # in nats. NUTS crosses a shallower one, where the density falls to a seventh
_BETWEEN = np.linspace(0, 1, 17)[1:-1]  # the values of s, the midpoint among them
_NEIGHBOURS = 4  # lines go to so many nearest points, since all pairs would cost too much
_BRIDGE_ROUNDS, _BRIDGES = 5, 8  # together, fewer new searches than there were at first
_TINY, _HUGE = 1e-300, 1e300  # stand in for 0 and infinity, where those mean something else
_LEAST_DISTANCE = 1e-12  # SciPy reads a distance of 0 as no edge


@dataclass(frozen=True)
class Findings:
    ends: Floats  # (searches, coordinates), those of positive probability
    met_zero_density: bool


def search(
    prepared: PreparedModel, starts: Floats, rng: np.random.Generator, n_jobs: int
) -> Findings:
    """Slice sampling with short steps: it settles into the nearest mode, and needs no gradient."""
    schedule = prepared.schedule
    rates = schedule.moves.rate.copy()
    schedule.moves.rate[schedule.moves.kind == Kind.JUMP] = 0
    sweeps = int(np.clip(_WORK / schedule.work(1), 1, _SWEEPS))
    ends, zero_density_hits = [], 0
    for some in np.array_split(starts, 1 + len(starts) // prepared.most_replicas):
        states, widths = some[:, None], schedule.widths[None] / _NARROWING
        for _ in range(_STAGES):
            ensemble = Ensemble(prepared, np.ones(1), widths, states, rng)
            ensemble.run(1, sweeps, n_jobs)
            if ensemble.interrupted:
                raise KeyboardInterrupt
            states, widths = (
                ensemble.states,
                np.minimum(ensemble.tuned_widths(), _WIDENING * widths),
            )
        ends.append(states[:, 0])
        zero_density_hits += ensemble.zero_density_hits
    schedule.moves.rate[:] = rates
    points = np.concatenate(ends)
    possible = prepared.log_density(points.T) > -np.inf
    return Findings(points[possible], zero_density_hits > 0 or not possible.all())


def are_separate(
    prepared: PreparedModel, points: Floats, rng: np.random.Generator, n_jobs: int
) -> bool:
    """Whether valleys cut the points into groups.

    A straight line also dips where one mode is curved, as a funnel is. So the low points of the
    shallowest valleys start new searches, whose ends fill in a curved ridge.
    """
    for _ in range(_BRIDGE_ROUNDS):
        depth, lowest = _valleys(prepared, points)
        count, label = connected_components(depth < _VALLEY, directed=False)
        if count == 1:
            return False
        across = np.where(label[:, None] < label, depth, np.inf)
        first, second = np.unravel_index(np.argsort(across, axis=None)[:_BRIDGES], across.shape)
        bridges = points[first] + lowest[first, second, None] * (points[second] - points[first])
        points = np.vstack([points, search(prepared, bridges, rng, n_jobs).ends])
    return True


def _valleys(prepared: PreparedModel, points: Floats) -> tuple[Floats, Floats]:
    """The depth of the valley between two points, and the s of its bottom; both ``(points, points)``.

    Only some pairs are tried: near neighbours, a spanning tree, and the best point with every other.
    The rest get an infinite depth.
    """
    log_densities = prepared.log_density(points.T)
    scaled = points / np.maximum(points.std(axis=0), _TINY)
    distance = np.linalg.norm(scaled[:, None] - scaled, axis=-1)
    tree = minimum_spanning_tree(distance + _LEAST_DISTANCE).toarray() > 0
    near = tree | (distance <= np.sort(distance)[:, min(_NEIGHBOURS, len(points) - 1), None])
    near[log_densities.argmax()] = True
    first, second = np.nonzero(np.triu(near | near.T, 1))
    paths = points[first, None] + _BETWEEN[:, None] * (points[second] - points[first])[:, None]
    along = prepared.log_density(paths.reshape(-1, points.shape[1]).T).reshape(
        len(first), len(_BETWEEN)
    )
    depth, lowest = np.full(distance.shape, np.inf), np.full(distance.shape, 0.5)
    dips = np.minimum(
        np.minimum(log_densities[first], log_densities[second]) - along.min(axis=1), _HUGE
    )
    depth[first, second] = depth[second, first] = dips
    lowest[first, second] = _BETWEEN[along.argmin(axis=1)]
    lowest[second, first] = 1 - lowest[first, second]
    return depth, lowest
