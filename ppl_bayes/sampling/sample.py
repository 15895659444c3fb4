"""``sample``: takes the arguments of ``pm.sample``, runs the chosen sampler, and lays out its draws."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count, effective_n_jobs

from ppl_bayes.base.arguments import (
    as_names,
    require_choice,
    require_count,
    require_jobs,
    require_probability,
)
from ppl_bayes.base.arrays import RandomSeed
from ppl_bayes.base.datatree import dataset
from ppl_bayes.base.labels import Labels
from ppl_bayes.graph.arviz_groups import add_groups
from ppl_bayes.graph.draws import posterior_group, read_states, require_room
from ppl_bayes.graph.pymc.bambi_models import layout_of
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.snapshot import resolve_model
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.swapped_labels import note_swapped_labels
from ppl_bayes.sampling.choice import Run, with_method
from ppl_bayes.sampling.starts import Initvals, untransformed

METHODS = ("auto", "collapsed", "tempered", "nuts", "pymc")
_OF_NUTS = {"nuts", "target_accept", "max_treedepth", "early_max_treedepth", "step_scale"}
# Arguments that are about one of PyMC's own samplers, with the methods that can meet them.
_ONLY_WITH = {
    "step": ("pymc",),
    "trace": (),
    "return_inferencedata": (),
    "callback": ("nuts", "pymc"),
    "discard_tuned_samples": ("nuts", "pymc"),
}
_GROUPS = ("log_likelihood", "log_prior")


def sample(
    draws_or_model: int | pm.Model | None = None,
    /,
    *,
    model: pm.Model | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = 4,
    method: str = "auto",
    random_seed: RandomSeed = None,
    initvals: Initvals = None,
    var_names: Sequence[str] | None = None,
    idata_kwargs: Mapping[str, Any] | None = None,
    cores: int | None = None,
    n_jobs: int = -1,
    progressbar: bool | str = True,
    quiet: bool = False,
    **nuts_options: Any,
) -> xr.DataTree:
    """Draw from a model's posterior in place of ``pm.sample``, with no help from a reference.

    Parameters
    ----------
    draws_or_model : int, pm.Model or bambi.Model, optional
        Either of the next two.
    model : pm.Model or bambi.Model, optional
        By default, the model in context. It is not changed.
    draws, tune, chains : int
        Draws kept from each chain, and steps spent on adaptation, 1,000 by default; and chains.
    method : {"auto", "collapsed", "tempered", "nuts", "pymc"}
        "collapsed" samples a few outer variables, with the rest summed or integrated out and then
        drawn given those. "auto" does that where it helps. Random effects, fields and paths it
        anneals from a Gaussian fit. Otherwise it tempers a model that has a discrete variable,
        separate modes or regions of zero density, and uses NUTS on the rest.
        "pymc" is stock ``pm.sample``, for comparison.
    random_seed : int or numpy.random.Generator, optional
    initvals : dict, or list with one dict for each chain, optional
        Starting values by name, or by a transformed name. The rest start at draws from the prior.
    var_names : list of str, optional
        The free variables and Deterministics to keep; by default all.
    idata_kwargs : dict, optional
        ``log_likelihood`` and ``log_prior``, each True, False or a list of names;
        ``include_transformed``; ``coords`` and ``dims``.
    cores, n_jobs : int
        Workers to use, by either name; -1 is all. Tempered chains follow ``joblib.parallel_config``,
        and by default run on threads. The draws depend on neither.
    progressbar, quiet : bool
        The first hides the bar, and the second PyMC's log too.
    **nuts_options
        Any other argument of ``pm.sample``, such as ``target_accept`` or ``nuts_sampler``. They go
        to NUTS if it runs, and never change the method.

    Returns
    -------
    xarray.DataTree
        As ``pm.sample`` returns, with ``sampling_method`` and ``sampling_reason`` in its attrs.
        Those of ``sample_stats`` have ``log_evidence`` unless NUTS ran. After Ctrl-C, tempering
        returns the draws so far.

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
    if isinstance(draws_or_model, Number):
        if draws is not None:
            raise TypeError("The number of draws is given twice.")
        draws = draws_or_model  # type: ignore[assignment]
    elif draws_or_model is not None:
        if model is not None:
            raise TypeError("The model is given twice.")
        model = draws_or_model
    require_choice("method", method, METHODS)
    if cores is not None:
        require_count("cores", n_jobs := cores)
    require_jobs(n_jobs)
    options = _nuts_options(nuts_options, method) | ({} if tune is None else {"tune": tune})
    options |= {
        "draws": 1000 if draws is None else draws,
        "chains": 4 if chains is None else chains,
    }
    for name, least in (("draws", 1), ("tune", 0), ("chains", 1)):
        require_count(name, options.get(name, least), least)
    options |= {"cores": min(effective_n_jobs(n_jobs), options["chains"], cpu_count())}
    options |= {
        "model": (model := resolve_model(model)),
        "progressbar": progressbar,
        "quiet": quiet,
    }
    if method == "pymc":
        options |= {"var_names": var_names, "idata_kwargs": idata_kwargs, "initvals": initvals}
        tree = with_method(pm.sample(random_seed=random_seed, **options), method)
    else:
        coordinates = read_model(model)[1]
        extras = _checked(coordinates, method, var_names, dict(idata_kwargs or {}))
        require_room(coordinates.density, options["draws"] * options["chains"])
        initvals = untransformed(coordinates, initvals)
        run = Run(coordinates, np.random.default_rng(random_seed), initvals, n_jobs, options)
        tree = getattr(run, method)()
        reason = "; ".join(run.reasons) if method == "auto" else "it was asked for"
        tree.attrs["sampling_reason"] = tree["posterior"].attrs["sampling_reason"] = reason
        for doubt in run.doubts:
            warnings.warn(doubt, UserWarning, stacklevel=2)
        _lay_out(tree, coordinates, var_names, extras)
    if (layout := layout_of(model)) and var_names is None:
        layout.present(tree)
    return tree


def _nuts_options(given: dict[str, Any], method: str) -> dict[str, Any]:
    """Those that differ from PyMC's defaults."""
    defaults = {x.name: x.default for x in inspect.signature(pm.sample).parameters.values()}
    if method != "pymc" and (unknown := given.keys() - defaults.keys() - _OF_NUTS):
        raise TypeError(f"Neither pb.sample nor PyMC's NUTS has an argument `{min(unknown)}`.")
    found = {
        name: value
        for name, value in given.items()
        if value is not None and not (isinstance(value, str | int) and value == defaults.get(name))
    }
    for name, methods in _ONLY_WITH.items():
        if name in found and method not in methods:
            way = f'Give method="{methods[0]}"' if methods else "Use pm.sample"
            raise ValueError(
                f"`{name}` cannot be met, since pb.sample has samplers and a layout of its own. {way}."
            )
    if "target_accept" in found:
        require_probability("target_accept", found["target_accept"])
    return found


def _checked(
    coordinates: Unconstrained, method: str, var_names: Sequence[str] | None, extras: dict[str, Any]
) -> dict[str, Any]:
    """Raise now what would otherwise be raised after the run."""
    density = coordinates.density
    if method == "nuts" and density.discrete.any():
        names = density.names(np.flatnonzero(density.discrete))
        raise ValueError(f'NUTS cannot sample the discrete {names}. Use method="auto".')
    for name in as_names(var_names or ()):
        density.snapshot.variable(name)
    for key in extras:
        require_choice(
            "idata_kwargs", key, (*_GROUPS, "include_transformed", "coords", "dims", "save_warmup")
        )
    for group, rvs in zip(_GROUPS, (density.snapshot.observed, density.snapshot.free)):
        if isinstance(extras.get(group), Sequence):
            extras[group] = as_names(extras[group])
            for name in extras[group]:
                require_choice(group, name, [rv.name for rv in rvs])
    return extras


def _lay_out(
    tree: xr.DataTree,
    coordinates: Unconstrained,
    var_names: Sequence[str] | None,
    extras: dict[str, Any],
) -> None:
    density, draws = coordinates.density, posterior_group(tree)
    snapshot, states = density.snapshot, read_states(density, draws)
    flat = states.reshape(len(states), -1)
    add_groups(tree, coordinates, states, **{x: extras[x] for x in _GROUPS if x in extras})
    note_swapped_labels(density, flat)
    draws = draws if var_names is None else draws[as_names(var_names)]
    if extras.get("include_transformed"):
        arrays = {
            name: np.moveaxis(x, -1, 0).reshape(*states.shape[1:], *x.shape[:-1])
            for name, x in coordinates.by_transformed_name(flat).items()
        }
        draws = draws.assign(dataset(arrays, density.labels, ("chain", "draw")))
    tree["posterior"] = draws
    if extras.get("dims") or extras.get("coords"):
        labels = Labels(
            snapshot.dims | extras.get("dims", {}), snapshot.coords | extras.get("coords", {})
        )
        for group in {"posterior", "observed_data", "constant_data", *_GROUPS} & set(tree.children):
            tree[group] = _relabelled(tree[group].to_dataset(), labels)


def _relabelled(data: xr.Dataset, labels: Labels) -> xr.Dataset:
    found = {}
    for name, array in data.items():
        own = [dim for dim in array.dims if dim not in ("chain", "draw")]
        coords = labels.coords(str(name), [array.sizes[dim] for dim in own])
        found[name] = array.rename({a: b for a, b in zip(own, coords) if a != b}).assign_coords(
            coords
        )
    return xr.Dataset(found, attrs=data.attrs)
