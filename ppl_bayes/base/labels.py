"""The names that a model gives to its dimensions, elements and states."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ppl_bayes.base.words import listing

STATES_SUFFIX = "_states"


def unused(word: str, taken: Container[Any]) -> str:
    """A name for a dimension of ours, with underscores added while the user's has that name."""
    return unused(f"{word}_", taken) if word in taken else word


def relabelled(like: xr.DataArray, values: NDArray[Any]) -> xr.DataArray:
    """Other values under the same labels. ``DataArray.copy`` takes longer than a small network's sums."""
    coords = {name: each.copy(deep=False) for name, each in like._coords.items()}
    variable = xr.Variable(like.dims, values.reshape(like.shape), fastpath=True)
    return xr.DataArray(
        variable, coords, name=like.name, indexes=dict(like._indexes), fastpath=True
    )


class Labels:
    """A model's dims and coords.

    The coordinate ``<name>_states`` names the values 0, 1, ... of the discrete quantity ``name``.
    """

    def __init__(self, dims: Mapping[str, Sequence[Any]], coords: Mapping[str, Sequence[Any]]):
        self._dims, self._coords = dims, coords

    def dims(self, name: str, shape: Sequence[int]) -> list[str]:
        given = [*self._dims.get(name, ()), *[None] * len(shape)]
        return [given[axis] or f"{name}_dim_{axis}" for axis in range(len(shape))]

    def coords(self, name: str, shape: Sequence[int]) -> dict[str, Any]:
        found = {}
        for dim, length in zip(self.dims(name, shape), shape):
            values = self._coords.get(dim, ())
            usable = len(values) == length > 0
            found[dim] = (
                pd.Index(list(values), tupleize_cols=False) if usable else np.arange(length)
            )
        return found

    def array(self, name: str, values: ArrayLike, before: Sequence[str] = ()) -> xr.DataArray:
        """Label a quantity's values, which may have the dimensions ``before`` in front."""
        values = np.asarray(values)
        shape = values.shape[len(before) :]
        coords = {dim: np.arange(length) for dim, length in zip(before, values.shape)}
        coords |= self.coords(name, shape)
        return xr.DataArray(values, coords, [*before, *self.dims(name, shape)], name=name)

    def table(self, name: str, values: ArrayLike, chances: NDArray[Any]) -> xr.DataArray:
        """Label the chances of some values, which run along the last axis."""
        coords = self.coords(name, chances.shape[:-1])
        dims = [*self.dims(name, chances.shape[:-1]), unused("value", coords)]
        coords[dims[-1]] = values
        if len(self.states(name)):
            states = [self.state(name, value) for value in np.ravel(values)]
            coords[unused("state", coords)] = (dims[-1], states)
        return xr.DataArray(chances, coords, dims, name=name)

    def element(self, name: str, shape: Sequence[int], position: Sequence[Any]) -> str:
        """Name one element as ArviZ does."""
        parts = []
        for dim, length, index in zip(self.dims(name, shape), shape, position):
            values = self._coords.get(dim, ())
            parts.append(str(values[index] if len(values) == length else index))
        return f"{name}[{', '.join(parts)}]" if parts else name

    def elements(self, name: str, shape: Sequence[int]) -> list[str]:
        return [self.element(name, shape, position) for position in np.ndindex(*shape)]

    def states(self, name: str) -> Sequence[Any]:
        return self._coords.get(name + STATES_SUFFIX, ())

    def state(self, name: str, value: float) -> str:
        states = self.states(name)
        return str(states[int(value)]) if 0 <= value < len(states) else f"{value:.15g}"

    def value(self, name: str, given: Any) -> NDArray[Any]:
        """Numbers for what a user gives as a quantity's value: numbers, or names of states."""
        array = np.asarray(given)
        states = [str(state) for state in self.states(name)]
        if array.dtype == bool and states:  # a network may well list "True" first
            spelling = {state.lower(): state for state in states}
            words = [spelling.get(str(each).lower(), str(each)) for each in array.flat]
            array = np.reshape(words, array.shape)
        if array.dtype.kind in "biuf":
            self._refuse_clash(name, array, states)
            return array.astype(float)
        for word in array.flat:
            if word not in states:
                valid = f"Its states are {listing(states, 20)}" if states else "Give a number"
                raise ValueError(f"`{name}` has no state {str(word)!r}. {valid}.")
        return np.array([states.index(word) for word in array.flat], float).reshape(array.shape)

    def _refuse_clash(self, name: str, numbers: NDArray[Any], states: list[str]) -> None:
        """A number is a position, unless a state elsewhere has it as its name."""
        for number in np.unique(numbers).tolist() if states else ():
            if (text := f"{number:.15g}") in states and states.index(text) != number:
                has_place = number in range(len(states))
                other = f", or {states[int(number)]!r} for that position" if has_place else ""
                raise ValueError(
                    f"For `{name}`, the number {text} could be a position from 0, or the state of that "
                    f"name. Give the text {text!r} for that state{other}."
                )
