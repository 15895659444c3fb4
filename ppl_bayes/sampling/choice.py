"""``sample``: chooses a sampler and gives it dispersed, possible starts."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count, effective_n_jobs

from ppl_bayes.arrays import Floats
from ppl_bayes.graph.draws import add_log_likelihood, posterior_group, read_states, require_room
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.snapshot import resolve_model
from ppl_bayes.posterior import RandomSeed
from ppl_bayes.runtime import require_choice, require_count, require_jobs, require_probability
from ppl_bayes.sampling.mode_check import N_SEARCHES, are_separate, search
from ppl_bayes.sampling.moves.prepared import PreparedModel
from ppl_bayes.sampling.starts import (
    Initvals,
    no_possible_state,
    prior_draws,
    sets_everything,
    with_initvals,
)
from ppl_bayes.sampling.tempering.sampler import TemperedSampler

METHODS = ("auto", "tempered", "nuts", "pymc")


def sample(
    model: pm.Model | None = None,
    *,
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    method: str = "auto",
    random_seed: RandomSeed = None,
    initvals: Initvals = None,
    target_accept: float | None = None,
    n_jobs: int = -1,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from a model's posterior by MCMC, without any help from the exact engine.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context. It is not changed.
    draws, tune, chains : int
        Draws kept from each chain, steps spent on adaptation before them, and chains.
    method : {"auto", "tempered", "nuts", "pymc"}
        "auto" tempers a model that has a discrete variable, separate modes or regions of zero
        density, and otherwise uses PyMC's own NUTS. "pymc" is stock ``pm.sample``, for comparison.
    random_seed : int or numpy.random.Generator, optional
    initvals : dict, or list with one dict for each chain, optional
        Starting values by name. The rest start at draws from the prior.
    target_accept : float, optional
        For NUTS.
    n_jobs : int
        Workers to use; -1 is all. Tempered chains follow ``joblib.parallel_config``, and by default
        run on threads. The draws depend on neither.
    progressbar : bool

    Returns
    -------
    xarray.DataTree
        As ``pm.sample`` returns, with ``attrs["sampling_method"]``. Tempering adds ``round_trips``
        and ``log_evidence`` to the attrs of ``sample_stats``. After Ctrl-C, the draws so far.

    Raises
    ------
    ImpossibleDataError
        If no state of positive probability is found.

    Examples
    --------
    >>> with pm.Model():
    ...     dice = pm.DiscreteUniform("dice", 1, 6, shape=2)
    ...     _ = pm.Potential("seven", pm.math.switch(pm.math.eq(dice.sum(), 7), 0, -np.inf))
    ...     draws = sample(random_seed=1)
    >>> np.unique(draws.posterior["dice"]).tolist()
    [1, 2, 3, 4, 5, 6]
    """
    require_choice("method", method, METHODS)
    require_jobs(n_jobs)
    for name, value, least in (("draws", draws, 1), ("tune", tune, 0), ("chains", chains, 1)):
        require_count(name, value, least)
    if target_accept is not None:
        require_probability("target_accept", target_accept)
    model = resolve_model(model)
    options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains}
    options |= {"cores": min(effective_n_jobs(n_jobs), chains, cpu_count()), "model": model}
    options |= {"progressbar": progressbar, "quiet": not progressbar}
    options |= {} if target_accept is None else {"target_accept": target_accept}
    if method == "pymc":
        return _with_method(
            pm.sample(random_seed=random_seed, initvals=initvals, **options), method
        )

    density, coordinates = read_model(model)
    require_room(density, draws * chains)
    if method == "nuts" and density.discrete.any():
        names = density.names(np.flatnonzero(density.discrete))
        raise ValueError(f'NUTS cannot sample the discrete {names}. Use method="auto".')
    rng = np.random.default_rng(random_seed)
    finite = np.isfinite(density.high - density.low).all()
    dispersed = prior_draws(coordinates, chains if finite else max(chains, N_SEARCHES), rng)
    prepared = PreparedModel(coordinates, dispersed)
    lost = ~np.isfinite(dispersed)  # a vague prior's draws can overflow
    dispersed[lost] = (prepared.reference.centre + rng.standard_normal(dispersed.shape))[lost]
    if density.tape.is_const(density.terms, -np.inf).any():
        raise no_possible_state(coordinates, dispersed[:1])
    starts = dispersed[:chains]
    if method == "nuts" and sets_everything(density, initvals):
        return _nuts(prepared, with_initvals(coordinates, starts, initvals), rng, options)
    if method != "tempered" and not density.discrete.any():
        found = search(prepared, dispersed, rng, n_jobs)
        if method == "nuts" and not len(found.ends):
            raise no_possible_state(coordinates, dispersed[:chains])
        if method == "nuts" or not (
            found.met_zero_density or are_separate(prepared, found.ends, rng, n_jobs)
        ):
            starts = with_initvals(coordinates, np.resize(found.ends, starts.shape), initvals)
            return _nuts(prepared, starts, rng, options)
    starts = with_initvals(coordinates, starts, initvals)
    return TemperedSampler(prepared, starts, rng, n_jobs).sample(
        draws, tune, progressbar=progressbar
    )


def _nuts(
    prepared: PreparedModel, starts: Floats, rng: np.random.Generator, options: dict[str, Any]
) -> xr.DataTree:
    """PyMC's NUTS, from ``(chains, coordinates)`` starts."""
    density = prepared.coordinates.density
    points = [
        {rv.name: value for rv, value in density.point_of(state).items()}
        for state in prepared.coordinates.to_natural(starts.T).T
    ]
    # PyMC would switch to nutpie wherever that is installed, and a seed would then give other draws.
    draws = pm.sample(
        nuts_sampler="pymc", init="adapt_diag", initvals=points, random_seed=rng, **options
    )
    add_log_likelihood(draws, density, read_states(density, posterior_group(draws)))
    return _with_method(draws, "nuts")


def _with_method(draws: xr.DataTree, method: str) -> xr.DataTree:
    draws.attrs["sampling_method"] = draws["posterior"].attrs["sampling_method"] = method
    return draws
