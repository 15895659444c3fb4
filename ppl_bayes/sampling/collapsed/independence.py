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

from ppl_bayes.arrays import Array, Floats, Indices, LogValues, Points
from ppl_bayes.modes.proposal import Proposal
from ppl_bayes.modes.weights import efficiency, has_heavy_tail
from ppl_bayes.runtime import in_threads, single_threaded_blas

LEAST_EFFICIENCY = 0.03
_WARM_UP = 50  # draws at the most: each has forgotten the one before
_LARGEST_WEIGHT = 0.01  # of their sum. A chain stays on such a point for that share of all draws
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
    chains, thin = starts.shape[1], math.ceil(2 / proposal.efficiency - 1)
    length = (min(tune, _WARM_UP) + draws) * thin
    points = np.hstack([starts, proposal.mixture.draw(max(chains * length, _BATCH), rng)])
    found = []
    with single_threaded_blas():
        for each in in_threads(
            proposal.log_weights,
            np.array_split(points, 1 + points.shape[1] // _BATCH, axis=1),
            n_jobs,
        ):
            found.append(each)
            advance(len(each) / points.shape[1])
    logs = np.concatenate(found)
    fresh = logs[chains:]
    if efficiency(fresh) < proposal.efficiency / 3 or has_heavy_tail(
        special.softmax(fresh), _LARGEST_WEIGHT
    ):
        proposal.learn(points[:, chains:], fresh)
        return None
    offers = chains + np.arange(chains * length).reshape(chains, length)
    paths = np.array(
        [
            _path(k if logs[k] > -np.inf else int(logs.argmax()), offers[k], logs, rng)
            for k in range(chains)
        ]
    )
    kept = paths[:, -draws * thin :].reshape(chains, draws, thin)
    accepted = (paths == offers)[:, -draws * thin :].reshape(kept.shape).mean(axis=-1)
    attrs = {
        "steps_per_draw": thin,
        "peaks": len(proposal.peaks),
        "log_evidence": float(special.logsumexp(fresh) - np.log(len(fresh))),
        "log_evidence_se": math.sqrt(max(1 / efficiency(fresh) - 1, 0) / len(fresh)),
    }
    return OuterDraws(points[:, kept[..., -1]], {"acceptance_rate": accepted}, attrs)


def _path(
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
