"""Dispersed starting states, from the prior or from the user."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt

from ppl_bayes.base.arrays import Floats
from ppl_bayes.base.errors import ImpossibleDataError
from ppl_bayes.base.words import listing
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

type Initvals = Mapping[Any, Any] | Sequence[Mapping[Any, Any] | None] | None


def prior_draws(coordinates: Unconstrained, count: int, rng: np.random.Generator) -> Floats:
    """``(count, coordinates)``; not finite where a draw is outside its transform's range."""
    density = coordinates.density
    states = [density.state_of(density.snapshot.prior_draw(rng)) for _ in range(count)]
    return coordinates.from_natural(np.clip(states, density.low, density.high).T).T.copy()


def with_initvals(coordinates: Unconstrained, starts: Floats, initvals: Initvals) -> Floats:
    """Overwrite each chain's start with the values that the user gave."""
    if initvals is None:
        return starts
    each = [initvals] * len(starts) if isinstance(initvals, Mapping) else list(initvals)
    if len(each) != len(starts):
        raise ValueError(f"`initvals` has {len(each)} entries, but there are {len(starts)} chains.")
    density, found = coordinates.density, []
    for start, state, given in zip(starts, coordinates.to_natural(starts.T).T, each):
        for key, value in (given or {}).items():
            _set(density, state, _name(key), value)
        point = coordinates.from_natural(state[:, None])[:, 0]
        # A variable that was not given follows its range, if that has moved from under it.
        for name in coordinates.coordinates.keys() - set(map(_name, given or ())):
            own = np.searchsorted(coordinates.slots, coordinates.coordinates[name])
            point[own] = np.where(np.isfinite(point[own]), point[own], start[own])
        found.append(point)
        if not (
            np.isfinite(found[-1]).all()
            and ((density.low <= state) & (state <= density.high)).all()
        ):
            raise ValueError(
                f"The initial values of {listing(map(str, given or {}))} are outside the support."
            )
    return np.array(found)


def untransformed(coordinates: Unconstrained, initvals: Initvals) -> Initvals:
    """The same starts, with those given by a transformed name on their variables' own scales."""
    if initvals is None:
        return None
    if not isinstance(initvals, Mapping):
        return [cast(Mapping[Any, Any] | None, untransformed(coordinates, x)) for x in initvals]
    density, maps = coordinates.density, coordinates.transformed_names
    found = {key: value for key, value in initvals.items() if _name(key) not in maps}
    typical = density.state_of(density.snapshot.typical_point)[:, None]
    point = with_initvals(coordinates, np.nan_to_num(coordinates.from_natural(typical)).T, found).T
    values = density.point_of(coordinates.to_natural(point)[:, 0])
    given = {_name(key): value for key, value in initvals.items()}
    for name, (rv, transform, shape) in maps.items():
        if name in given:
            start = pt.as_tensor(np.full(shape, given[name], float))
            graph = transform.backward(start, *rv.owner.inputs)
            found[rv.name] = values[rv] = evaluate([graph], density.constants | values)[0]
    return found


def sets_everything(density: Density, initvals: Initvals) -> bool:
    """Whether the user starts every variable of every chain."""
    each = [initvals] if initvals is None or isinstance(initvals, Mapping) else initvals
    return all(set(density.variables) <= set(map(_name, given or ())) for given in each)


def _name(key: Any) -> str:
    return str(getattr(key, "name", key))


def _set(density: Density, state: Floats, name: str, value: Any) -> None:
    """Write one variable's value into the ``(sites,)`` state."""
    if name not in density.variables:
        raise ValueError(
            f"`initvals` names `{name}`, but the free variables are {listing(density.variables)}."
        )
    if isinstance(value, str) and value in ("prior", "support_point"):
        return  # PyMC's strategies, which only NUTS needs: the other samplers start from the prior
    variable, numbers = density.variables[name], density.labels.value(name, value)
    if variable.discrete and (numbers % 1).any():
        raise ValueError(f"The initial value of `{name}` must be a whole number.")
    try:
        state[variable.sites] = numbers
    except ValueError:
        raise ValueError(
            f"`{name}` has shape {variable.sites.shape}, but its initial value has {numbers.shape}."
        ) from None


def no_possible_state(coordinates: Unconstrained, tried: Floats) -> ImpossibleDataError:
    """Names what rules out ``tried``, the best ``(states, coordinates)`` that were found."""
    density = coordinates.density
    terms = density.program(coordinates.to_natural(tried.T))
    owners = np.unique(density.owners[~(np.abs(terms) < np.inf).all(axis=1)])
    names = listing(f"`{density.owner_list[owner].name}`" for owner in owners)
    return ImpossibleDataError(
        f"The sampler found no state of positive probability: {names} ruled out its best ones. "
        "The data may be impossible under this model; if not, give a possible state as `initvals`."
    )
