"""Short local searches from the prior, which tell whether NUTS can be trusted with a model."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from ppl_bayes.arrays import Array
from ppl_bayes.sampling.moves.kernel import Kind
from ppl_bayes.sampling.tempering.ensemble import Engine, Ensemble

N_SEARCHES = 48
_SWEEPS, _WORK = 25, 3e7  # for each of three stages of one search
_VALLEY = 2.0  # nats below the lower of two points
_BETWEEN = np.linspace(0, 1, 17)[1:-1]


@dataclass(frozen=True)
class Findings:
    ends: Array  # (searches, coordinates), those of positive probability
    met_zero_density: bool


def search(engine: Engine, starts: Array, rng: np.random.Generator, n_jobs: int) -> Findings:
    """Slice sampling with short steps: it settles into the nearest mode, and needs no gradient."""
    schedule = engine.schedule
    chances = schedule.moves.chance.copy()
    schedule.moves.chance[schedule.moves.kind == Kind.JUMP] = 0
    sweeps = int(np.clip(_WORK / schedule.work(1), 1, _SWEEPS))
    ends, walls = [], 0
    for some in np.array_split(starts, 1 + len(starts) // engine.most_replicas):
        states, widths = some[:, None], schedule.widths[None] / 20
        for _ in range(3):
            ensemble = Ensemble(engine, np.ones(1), widths, states, rng)
            ensemble.run(1, sweeps, n_jobs)
            if ensemble.interrupted:
                raise KeyboardInterrupt
            states, widths = ensemble.states, np.minimum(ensemble.tuned_widths(), 4 * widths)
        ends.append(states[:, 0])
        walls += ensemble.walls_met
    schedule.moves.chance[:] = chances
    points = np.concatenate(ends)
    possible = engine.log_density(points.T) > -np.inf
    return Findings(points[possible], walls > 0 or not possible.all())


def are_separate(engine: Engine, points: Array, rng: np.random.Generator, n_jobs: int) -> bool:
    """Whether valleys cut the points into groups.

    A straight line also dips where one mode is curved, as a funnel is. So the low points of the
    shallowest valleys are let settle: on a curved ridge they become stepping stones.
    """
    for _ in range(5):
        depth, lowest = _valleys(engine, points)
        count, label = connected_components(depth < _VALLEY, directed=False)
        if count == 1:
            return False
        across = np.where(label[:, None] < label, depth, np.inf)
        first, second = np.unravel_index(np.argsort(across, axis=None)[:8], across.shape)
        bridges = points[first] + lowest[first, second, None] * (points[second] - points[first])
        points = np.vstack([points, search(engine, bridges, rng, n_jobs).ends])
    return True


def _valleys(engine: Engine, points: Array) -> tuple[Array, Array]:
    """For near neighbours, how deep the line between them dips, and where. Infinite for the rest."""
    heights = engine.log_density(points.T)
    scaled = points / np.maximum(points.std(axis=0), 1e-300)
    distance = np.linalg.norm(scaled[:, None] - scaled, axis=-1)
    tree = minimum_spanning_tree(distance + 1e-12).toarray() > 0
    near = tree | (distance <= np.sort(distance)[:, min(4, len(points) - 1), None])
    near[heights.argmax()] = True
    first, second = np.nonzero(np.triu(near | near.T, 1))
    paths = points[first, None] + _BETWEEN[:, None] * (points[second] - points[first])[:, None]
    along = engine.log_density(paths.reshape(-1, points.shape[1]).T).reshape(
        len(first), len(_BETWEEN)
    )
    depth, lowest = np.full(distance.shape, np.inf), np.full(distance.shape, 0.5)
    dips = np.minimum(np.minimum(heights[first], heights[second]) - along.min(axis=1), 1e300)
    depth[first, second] = depth[second, first] = dips
    lowest[first, second] = _BETWEEN[along.argmin(axis=1)]
    lowest[second, first] = 1 - lowest[first, second]
    return depth, lowest
