"""One simulation: draw a truth and data from the model, fit the data, and rank the truth.

If the sampler is right, the truth is one more draw from the posterior. So among L independent draws

    (draws below it + U * (1 + draws equal to it)) / (L + 1),   U uniform on (0, 1)

is uniform, for any function of the variables and the data, discrete or not.

Talts, Betancourt, Simpson, Vehtari and Gelman (2018), "Validating Bayesian inference algorithms
with simulation-based calibration"; Modrák et al. (2025), "Simulation-based calibration checking for
Bayesian computation: the choice of test quantities shapes sensitivity".
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_bayes.base.arrays import Array, Floats
from ppl_bayes.base.autocorrelation import autocorrelation_times
from ppl_bayes.base.words import listing
from ppl_bayes.graph.draws import posterior_group, read_states
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.observing import observing
from ppl_bayes.graph.pymc.quantities import values_of
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

type Sampler = Callable[[pm.Model, int], xr.DataTree]

_MAX_REDRAWS = 1000  # for each simulation, where a transform rules out most of the prior
_TIE = 1e-9  # relative: a sum of the same terms in another order is the same value


@dataclass(frozen=True)
class Simulation:
    truth: Floats  # of each site
    data: dict[str, Array]
    seed: int


@dataclass(frozen=True)
class Fit:
    """The ranks of the elements and then of the log likelihood; or why there are none."""

    ranks: Floats
    n_draws: Floats  # that each rank is among, after thinning
    failure: str | None = None


def require_generative(density: Density) -> None:
    snapshot = density.snapshot
    if snapshot.potentials:
        names = listing(f"`{x.name}`" for x in snapshot.potentials)
        raise ValueError(
            f"The model cannot simulate its data, since nothing can be drawn from the Potential {names}."
        )
    if flat := [x.sites.flat[0] for x in density.variables.values() if x.is_flat]:
        raise ValueError(
            f"The model cannot simulate its data, since the prior of {density.names(flat)} is improper."
        )
    if not snapshot.observed:
        raise ValueError("The model has no observed variable, so there are no data to simulate.")
    observed = {
        x for x in ancestors(snapshot.values[rv] for rv in snapshot.observed) if x in snapshot.data
    }
    for rv in snapshot.values:
        if reused := observed.intersection(ancestors([rv], blockers=_shape_nodes(rv))):
            raise ValueError(
                f"The model cannot simulate its data, since `{reused.pop().name}` is both "
                f"observed and an input of `{rv.name}`."
            )


def _shape_nodes(rv: Variable) -> list[Variable]:
    """An observed variable takes its shape from its data, which is no use of their values."""
    return [x for x in ancestors([rv]) if x.owner and type(x.owner.op).__name__.startswith("Shape")]


def simulate(
    model: pm.Model, coordinates: Unconstrained, count: int, rng: np.random.Generator
) -> list[Simulation]:
    """Draws that a transform rules out are drawn again, since the sampler's prior lacks them too."""
    density, found = coordinates.density, []
    free, observed = [model[name] for name in density.variables], model.observed_RVs
    try:
        draw = pm.compile([], [*free, *observed], random_seed=int(rng.integers(2**31)))
        for _ in range(_MAX_REDRAWS):
            drawn = [draw() for _ in range(count)]
            states = np.array(
                [np.concatenate([np.ravel(x) for x in each[: len(free)]]) for each in drawn], float
            ).T
            is_cut = np.any([np.zeros(count), *coordinates.ruled_out(states).values()], axis=0)
            for k in np.flatnonzero(~is_cut):
                data = {rv.name: value for rv, value in zip(observed, drawn[k][len(free) :])}
                found.append(Simulation(states[:, k], data, int(rng.integers(2**31))))
            if len(found) >= count:
                return found[:count]
    except (NotImplementedError, ValueError) as error:
        raise ValueError(
            f"The model cannot simulate its data: {str(error).strip().splitlines()[0]}"
        ) from None
    raise ValueError(
        f"The transform of {listing(sorted(coordinates.restricted))} rules out nearly all of the prior."
    )


def fit(model: pm.Model, sampler: Sampler, names: list[str], simulation: Simulation) -> Fit:
    model = observing(model, simulation.data)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # hundreds of them would say less than the ranks do
            draws = posterior_group(sampler(model, simulation.seed))
        density = read_model(model)[0]
        states = read_states(density, draws)
        if not np.isfinite(states).all():
            raise ValueError("Some draws are not finite.")
        both = np.column_stack([simulation.truth, states.reshape(len(states), -1)])
        likelihood = Program(
            density.tape, density.terms[~density.is_prior], np.arange(len(both))
        ).total(both)
        values = np.vstack(
            [*(values_of(density, x, both).reshape(both.shape[1], -1).T for x in names), likelihood]
        )
    except Exception as error:  # the sampler is the user's, and may fail in any way
        return Fit(
            np.zeros(0),
            np.zeros(0),
            f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}",
        )
    values = np.nan_to_num(values, nan=-1e300, posinf=1e300, neginf=-1e300)
    return _ranked(
        values[:, 0],
        values[:, 1:].reshape(-1, *states.shape[1:]),
        np.random.default_rng([simulation.seed, 1]),
    )


def _ranked(truths: Floats, draws: Floats, rng: np.random.Generator) -> Fit:
    """``draws`` is ``(quantities, chains, draws)``. Each is thinned by its own autocorrelation time."""
    medians = np.median(draws, axis=(1, 2), keepdims=True)
    times = np.nan_to_num(autocorrelation_times(np.sign(draws - medians)), nan=1)
    ranks, counts = np.zeros((2, len(truths)))
    for k, (truth, own) in enumerate(zip(truths, draws)):
        kept = own[:, :: -int(np.ceil(times[k]))]
        is_tied = np.abs(kept - truth) <= _TIE * abs(truth) * (k == len(truths) - 1)
        below = (kept < truth)[~is_tied].sum()
        ranks[k], counts[k] = (
            (below + rng.random() * (1 + is_tied.sum())) / (kept.size + 1),
            kept.size,
        )
    return Fit(ranks, counts)
