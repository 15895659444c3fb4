"""Independence Metropolis: a proposal x' from q replaces x with probability min(1, w(x') / w(x)).

Here w = f / q. Proposals do not depend on the state, so all are weighed in one batch, and each can
land on any peak. With weights of efficiency e, the autocorrelation time is about 2 / e - 1.

Tierney (1994), "Markov chains for exploring posterior distributions", section 2.3.3.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Array, Floats, Indices, LogValues, Points
from ppl_bayes.base.workers import in_threads, single_threaded_blas
from ppl_bayes.integrate.proposal import Proposal
from ppl_bayes.integrate.weights import efficiency

LEAST_EFFICIENCY = 0.03
_WARM_UP = 50  # draws at the most: each has forgotten the one before
_LONGEST_STAY = 8  # draws, for which the point of the largest weight may be expected to be held
_WORK, _MAX_THINNING = 1e10, 100  # nodes; steps for each draw
_TOO_SLOW = 4  # times the thinning that can be afforded: a fifth of the draws are then effective
_BATCH = 2048


@dataclass(frozen=True)
class OuterDraws:
    points: Floats  # (dimensions, chains, draws)
    stats: dict[str, Array]  # each (chains, draws)
    attrs: dict[str, Any]
    doubts: list[str] = field(default_factory=list)


def independence_chains(
    proposal: Proposal,
    starts: Points,
    draws: int,
    tune: int,
    rng: np.random.Generator,
    n_jobs: int,
    advance: Callable[[float], None],
) -> OuterDraws | None:
    """None if the weights are too uneven. The proposal has then learned from them."""
    if proposal.efficiency < LEAST_EFFICIENCY:
        return None
    chains, n_kept = starts.shape[1], min(tune, _WARM_UP) + draws
    most = int(
        np.clip(
            _WORK / (proposal.landscape.cost * chains * n_kept),
            2 / proposal.efficiency,
            _MAX_THINNING,
        )
    )
    points, logs, thin, wanted = (
        starts,
        proposal.log_weights(starts),
        0,
        2 / proposal.efficiency - 1,
    )
    while thin < min(wanted, most):  # more offers may show larger weights, which need more again
        thin = min(math.ceil(max(wanted, 1.5 * thin)), most)
        more = proposal.mixture.draw(max(chains * (n_kept * thin + 1) - len(logs), _BATCH), rng)
        points, logs = (
            np.hstack([points, more]),
            np.append(logs, _weighed(proposal, more, n_jobs, advance)),
        )
        fresh = logs[chains:]
        longest_stay = special.softmax(fresh).max() * len(fresh)
        wanted = max(2 / efficiency(fresh) - 1, longest_stay / _LONGEST_STAY)
    if wanted > _TOO_SLOW * thin:
        proposal.learn(points[:, chains:], fresh)
        return None
    length = n_kept * thin
    offers = chains + np.arange(chains * length).reshape(chains, length)
    paths = np.array(
        [
            metropolis_path(k if logs[k] > -np.inf else int(logs.argmax()), offers[k], logs, rng)
            for k in range(chains)
        ]
    )
    kept = paths[:, -draws * thin :].reshape(chains, draws, thin)
    accepted = (paths == offers)[:, -draws * thin :].reshape(kept.shape).mean(axis=-1)
    attrs = {
        "steps_per_draw": thin,
        "peaks": len(proposal.peaks),
        "log_mass": float(special.logsumexp(fresh) - np.log(len(fresh))),
        "log_mass_se": math.sqrt(max(1 / efficiency(fresh) - 1, 0) / len(fresh)),
    }
    return OuterDraws(points[:, kept[..., -1]], {"acceptance_rate": accepted}, attrs)


def _weighed(
    proposal: Proposal, points: Points, n_jobs: int, advance: Callable[[float], None]
) -> LogValues:
    found, batches = [], np.array_split(points, 1 + points.shape[1] // _BATCH, axis=1)
    with single_threaded_blas():
        for each in in_threads(proposal.log_weights, batches, n_jobs):
            found.append(each)
            advance(1 / len(batches))
    return np.concatenate(found)


def metropolis_path(
    start: int, offers: Indices, log_weights: LogValues, rng: np.random.Generator
) -> list[int]:
    """Which point the chain holds after each offer."""
    path, held, height = [], start, float(log_weights[start])
    for offer, own, slack in zip(
        offers.tolist(), log_weights[offers].tolist(), rng.exponential(size=len(offers)).tolist()
    ):
        if own + slack > height:
            held, height = offer, own
        path.append(held)
    return path
