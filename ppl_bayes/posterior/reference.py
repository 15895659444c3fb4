"""``reference_posterior``: the exact posterior where there is one, and else an estimate of it."""

from functools import cache, partial

import numpy as np
import pymc as pm
import xarray as xr

from ppl_bayes.base.arguments import require_jobs
from ppl_bayes.base.arrays import RandomSeed, States
from ppl_bayes.base.errors import IntractableModelError, outcome
from ppl_bayes.collapse.block.sample import BlockSample
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.funnels import suits_block, with_split_for_sampling
from ppl_bayes.collapse.integrators import importance_sampling
from ppl_bayes.graph.draws import completed, posterior_group, read_states
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.block import solve_by_block
from ppl_bayes.posterior.nested import solve_nested
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.solution import Solution
from ppl_bayes.posterior.solve import MAX_STATES, solve_exactly

_DEFAULT_LIMITS = Limits(MAX_STATES, -1, True)
_HINTS = 256  # of the draws, enough to meet every chain in every mode that it stays in
_BLOCK_HINTS = 32  # each of which takes a search in the whole block
_FOUND_MORE = 6.0  # standard errors, by which a second opinion must exceed the first


def reference_posterior(
    model: pm.Model | None = None,
    *,
    draws: xr.DataTree | None = None,
    random_seed: RandomSeed = None,
    n_jobs: int = -1,
    progressbar: bool = True,
) -> Posterior:
    """The exact posterior where there is one, and otherwise an estimate with a standard error.

    The estimate is by importance sampling over up to 24 outer dimensions, with all else summed or
    integrated out, or else annealed from a Gaussian fit, as random effects, fields and paths can be.
    Its ``method`` is "importance", and its ``error_kind`` "standard error".

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context. It is not changed.
    draws : xarray.DataTree, optional
        From any sampler, right or wrong. They only suggest where to look.
    random_seed : int or numpy.random.Generator, optional
    n_jobs : int
        Threads to use; -1 is all. The result does not depend on it.
    progressbar : bool

    Raises
    ------
    IntractableModelError
        If the model is too large, or the weights cannot be trusted.

    Examples
    --------
    >>> x = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])
    >>> with pm.Model():
    ...     beta = pm.Normal("beta", shape=4)
    ...     _ = pm.Bernoulli("y", logit_p=x @ beta, observed=[1, 0, 1, 1])
    ...     reference = reference_posterior(random_seed=1)
    >>> reference.method, reference.error < 0.01
    ('importance', True)
    """
    require_jobs(n_jobs)
    posterior = None if draws is None else posterior_group(draws)
    rng, limits = np.random.default_rng(random_seed), Limits(MAX_STATES, n_jobs, progressbar)
    return best_reference(read_model(model)[1], rng, limits, posterior)


def best_reference(
    coordinates: Unconstrained,
    rng: np.random.Generator,
    limits: Limits = _DEFAULT_LIMITS,
    draws: xr.Dataset | None = None,
) -> Posterior:
    """The same, for a model that has been read."""
    density = coordinates.density
    hints = hints_from(density, draws)
    exact = outcome(lambda: solve_exactly(coordinates, limits, "auto"))
    if isinstance(exact, Posterior):
        return second_opinion(exact, hints, rng) or exact
    if density.discrete.all() or density.too_long:
        raise exact
    by_block = cache(lambda: outcome(lambda: solve_by_block(coordinates, limits, rng)))

    def estimate(collapser: Collapser) -> Solution:
        if suits_block(collapser) and isinstance(found := by_block(), Solution):
            return found
        return solve_nested(importance_sampling(hints, rng), collapser)

    if isinstance(
        found := outcome(lambda: with_split_for_sampling(coordinates, limits, estimate)), Exception
    ):
        if density.discrete.any():
            raise found
        refusal, found = found, by_block()
        if isinstance(found, Exception):
            raise IntractableModelError(
                f"{refusal} A nearly Gaussian block is no help, since {found}."
            )
    if isinstance(found.outer, BlockSample):
        second_opinion(Posterior(found), hints, rng)
    return Posterior(found)


def hints_from(density: Density, draws: xr.Dataset | None) -> States:
    """Some of the draws as states, if they have every free variable."""
    draws = None if draws is None else completed(density.snapshot, draws)
    if draws is None or not all(name in draws for name in density.variables):
        return np.zeros((density.n_sites, 0))
    states = read_states(density, draws).reshape(density.n_sites, -1)
    states = states[:, :: 1 + states.shape[1] // _HINTS]
    return states[:, ((density.low <= states.T) & (density.high >= states.T)).all(axis=1)]


def second_opinion(first: Posterior, hints: States, rng: np.random.Generator) -> Posterior | None:
    """An estimate that starts from these states, if it finds mass that a numerical integral missed."""
    old = first.solution
    if not (old.accuracy.estimated and hints.size):
        return None
    if isinstance(old.outer, BlockSample):  # it cannot be mended, only withdrawn
        points = old.collapsed.points_of(hints[:, :: 1 + hints.shape[1] // _BLOCK_HINTS])
        if points.size and not old.outer.is_proved:
            old.outer.proposal.require_no_strays(points, old.outer.typical_points(_BLOCK_HINTS))
        return None
    estimate = partial(solve_nested, importance_sampling(hints, rng), like=old)
    found = outcome(lambda: with_split_for_sampling(old.coordinates, old.limits, estimate))
    if isinstance(found, IntractableModelError):
        if old.accuracy.is_random:
            raise found
        return None
    second = Posterior(found)
    noise = _FOUND_MORE * np.hypot(first.error, second.error) + 1e-3
    return second if missed_share(first, second) > noise else None


def missed_share(first: Posterior, second: Posterior) -> float:
    return -float(np.expm1(min(first.solution.log_mass - second.solution.log_mass, 0)))
