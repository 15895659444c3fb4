"""The states that the MAP and ML rules choose, from an exact posterior or from draws."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.ties import ties_for_best
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.split import Split
from ppl_bayes.graph.expressions.program import Program, add_logs
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.integrate.maxima import highest_peaks, local_maximum
from ppl_bayes.posterior.maxima.best import best_states
from ppl_bayes.posterior.maxima.maximiser import no_maximum
from ppl_bayes.posterior.solution import Solution
from ppl_bayes.posterior.solve import MAX_STATES

MAX_TIES = 4096
_STARTS = 3
_MIXTURE_STARTS = 12  # enough to meet another labelling, which then shows as a tie
_MAX_SEARCHED = 150  # continuous dimensions: each of Newton's steps is quadratic in them


def exact_best(solution: Solution, names: Sequence[str], *, likelihood: bool) -> Array:
    """All the best states, ``(sites, ties)``. Only the named sites mean anything."""
    first = best_states(solution, names, 1, likelihood=likelihood)
    count = first[0].n_ties or 1
    if count > MAX_TIES:
        raise IntractableModelError(
            f"{count:,} hypotheses tie for first place, and the rule can compare at most "
            f'{MAX_TIES:,}. Use rule="optimal", which averages over all of them.'
        )
    ties = best_states(solution, names, count, likelihood=likelihood) if count > 1 else first
    states = np.zeros((solution.density.n_sites, len(ties)))
    for name in names:
        sites = solution.density.variables[name].sites.ravel()
        states[sites] = np.array([np.ravel(tie[name]) for tie in ties]).T
    return states


def best_with_discrete_summed(
    coordinates: Unconstrained, solution: Solution | None, states: Array, *, likelihood: bool
) -> Array:
    """The best continuous values with all discrete ones summed out, by searches from the ``states``."""
    density = coordinates.density
    real = np.flatnonzero(~density.discrete)
    size = len(coordinates.slots) - int(density.discrete.sum())
    _require_searchable(size)
    if solution:
        domains, limits, learned = solution.domains, solution.limits, solution.learned
    else:
        high = np.minimum(density.high, 3 * states.max(axis=1) + 10)  # ends any count
        high = np.where(np.isinf(density.high), high, density.high)
        domains, learned = Domains.between(density.low, high, density.discrete), ()
        limits = Limits(MAX_STATES, 1, False)
    collapsed = Collapser(coordinates, Split(tuple(real.tolist()), size), limits).collapse(
        domains, learned
    )
    owned = np.isin(
        density.owners, np.flatnonzero([not x.discrete for x in density.variables.values()])
    )
    prior = Program(density.tape, density.terms[owned & likelihood])
    if density.discrete[prior.slots].any():
        raise IntractableModelError(
            f"The prior of {density.names(real)} depends on a discrete variable, so they have no "
            'likelihood of their own. Use rule="map".'
        )

    def natural(points: Array) -> Array:
        found = np.zeros((density.n_sites, points.shape[1]))
        found[real] = collapsed.to_natural(points)
        return found

    @np.errstate(all="ignore")
    def score(points: Array) -> Array:
        joint = collapsed.log_density(points) - collapsed.log_jacobian.total(points)
        return joint - prior(natural(points)[prior.slots]).sum(axis=0)

    points = collapsed.points_of(states)
    starts = points[:, np.argsort(-score(points), kind="stable")[:_MIXTURE_STARTS]]
    peaks = highest_peaks(score, natural, list(starts.T), starts[:, 0])[1]
    if not peaks:
        raise no_maximum(density.names(real), likelihood=likelihood)
    return natural(np.column_stack([peak.point for peak in peaks]))


def _require_searchable(size: int) -> None:
    if size > _MAX_SEARCHED:
        raise IntractableModelError(
            f"The MAP and ML rules can search in at most {_MAX_SEARCHED} continuous dimensions, and "
            f'this model has {size:,}. Use rule="optimal".'
        )


def most_frequent(states: Array, named: Array, ess_share: float) -> Array:
    """The commonest values of the ``named`` sites, and those within Monte Carlo error of them."""
    _, first, counts = np.unique(states[named], axis=1, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    close = counts.max() - counts[order] <= 3.5 * np.sqrt(
        (counts.max() + counts[order]) / ess_share
    )
    return states[:, first[order[close]]]


def locally_best(
    coordinates: Unconstrained, states: Array, left_out: Array, *, likelihood: bool
) -> Array:
    """Improve the best draws by local search. ``left_out`` marks terms to ignore altogether."""
    density, tape = coordinates.density, coordinates.tape
    terms, supports = density.terms[~left_out], (density.is_prior & likelihood)[~left_out]

    def scorer(program: Program) -> Callable[[Array], Array]:
        def score(points: Array) -> Array:
            parts = [
                program(part)
                for part in np.array_split(points, 1 + points.shape[1] * len(terms) // 2**22, 1)
            ]
            for values in parts:
                values[supports] = np.where(values[supports] > -np.inf, 0, -np.inf)
            total = np.concatenate([add_logs(values) for values in parts])
            return np.where(total < np.inf, total, -np.inf)

        return score

    natural = scorer(Program(tape, terms, np.arange(density.n_sites)))
    candidates = np.unique(states, axis=1)
    best = candidates[:, np.argsort(-natural(candidates), kind="stable")[:_STARTS]]
    free = scorer(Program(tape, coordinates.rewrite(terms), coordinates.slots))
    improved = np.column_stack([_improve(coordinates, free, state) for state in best.T])
    if density.discrete.all():
        improved = np.unique(np.hstack([improved, candidates]), axis=1)
    scores = natural(improved)
    if scores.max() == -np.inf:
        raise ValueError(
            "Every draw has probability zero under the model, so none is a hypothesis."
        )
    tied = ties_for_best(scores)
    return improved[:, tied] if density.discrete.all() else improved[:, [scores.argmax()]]


def _improve(coordinates: Unconstrained, score: Callable[[Array], Array], state: Array) -> Array:
    density, point = coordinates.density, coordinates.from_natural(state[:, None])[:, 0]
    sites = np.flatnonzero(density.discrete)
    _require_searchable(len(point) - len(sites))

    def given_the_discrete(reals: Array) -> Array:
        return score(np.vstack([np.repeat(point[: len(sites), None], reals.shape[1], 1), reals]))

    for _ in range(20):
        if len(point) > len(sites):
            point[len(sites) :] = local_maximum(given_the_discrete, point[len(sites) :]).point
        before = point.copy()
        for place, site in enumerate(sites):
            reach = (
                max(density.low[site], point[place] - 5000),
                min(density.high[site], point[place] + 5000),
            )
            trials = np.repeat(point[:, None], int(reach[1] - reach[0]) + 2, axis=1)
            trials[place, 1:] = np.arange(reach[0], reach[1] + 1)
            point = trials[:, score(trials).argmax()].copy()
        if (point == before).all():
            break
    return coordinates.to_natural(point[:, None])[:, 0]
