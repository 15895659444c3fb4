"""A Bambi model as a PyMC model, and its draws as Bambi has them.

Bambi samples the intercept of centred predictors, and reports  intercept - mean(X) @ coefficients.
Here the first is the free variable ``<name>_centered``, and the second a Deterministic. Bambi also
drops the offsets of its group effects, which are  effect / sigma.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors

_ATTRIBUTE, _INTERFACE = "ppl_bayes_layout", {"modeling_interface": "bambi"}


@dataclass(frozen=True)
class BambiLayout:
    """
    Attributes
    ----------
    intercepts : for each centred one, its name in Bambi, and the mean of each coefficient's columns
    offsets : for each, the names of its effect and of its scale
    dims : in Bambi's order, which has the groups last
    """

    intercepts: dict[str, tuple[str, dict[str, xr.DataArray]]]
    offsets: dict[str, tuple[str, str]]
    dims: list[str]

    def completed(self, draws: xr.Dataset) -> xr.Dataset:
        """With the free variables that Bambi leaves out."""
        found = {}
        for name, (reported, means) in self.intercepts.items():
            if name not in draws and all(x in draws for x in (reported, *means)):
                shifts = ((draws[x] * mean).sum(mean.dims) for x, mean in means.items())
                found[name] = draws[reported] + sum(shifts)
        for name, (effect, scale) in self.offsets.items():
            if name not in draws and effect in draws and scale in draws:
                found[name] = draws[effect] / draws[scale]
        return draws.assign(found)

    def present(self, tree: xr.DataTree) -> None:
        draws = (
            tree["posterior"]
            .to_dataset()
            .drop_vars([*self.intercepts, *self.offsets], errors="ignore")
        )
        tree["posterior"] = draws.transpose("chain", "draw", *self.dims, ..., missing_dims="ignore")
        for group in tree.children.values():
            group.attrs.update(_INTERFACE)


def is_bambi(model: Any) -> bool:
    return any(x.__module__ == "bambi.models" for x in type(model).__mro__)


def layout_of(model: pm.Model) -> BambiLayout | None:
    return vars(model).get(_ATTRIBUTE)


def from_bambi(bambi_model: Any) -> pm.Model:
    """Built anew, so that the user's model is not changed."""
    twin = copy(bambi_model)
    twin.build()
    model, intercepts = twin.backend.model, {}
    for name, parameter in twin.conditional_parameters.items():
        model.deterministics.remove(model[parameter.alias or name])  # a value for each row
        if twin.center_predictors and parameter.intercept_term and parameter.common_terms:
            reported, means = parameter.intercept_term.alias or parameter.intercept_term.name, {}
            for term in parameter.common_terms.values():
                mean, label = np.mean(term.data, axis=0), term.alias or term.name
                dims = model.named_vars_to_dims.get(label, ())[: len(term.coords)]
                coords = {dim: list(model.coords[dim]) for dim in dims}
                means[label] = xr.DataArray(mean if dims else mean.item(), coords, dims)
            intercepts[_uncentre(model, reported, means)] = reported, means
    offsets = {}
    for effect in model.deterministics:
        own = [x.name for x in ancestors([effect], model.free_RVs) if x in model.free_RVs]
        if (name := f"{effect.name}_offset") in own and len(own) == 2:
            offsets[name] = effect.name, next(x for x in own if x != name)
    order = sorted(model.coords, key=lambda dim: dim.endswith("__factor_dim"))
    setattr(model, _ATTRIBUTE, BambiLayout(intercepts, offsets, order))
    return model


def _uncentre(model: pm.Model, name: str, means: dict[str, xr.DataArray]) -> str:
    """Returns the new name of the free variable."""
    centred = model.named_vars.pop(name)
    value, dims = model.rvs_to_values[centred], model.named_vars_to_dims.pop(name, None)
    centred.name = f"{name}_centered"
    value.name = centred.name + value.name.removeprefix(name)
    model.add_named_variable(centred, dims)
    shifts = (pt.tensordot(x.to_numpy(), model[key], x.ndim) for key, x in means.items())
    pm.Deterministic(name, centred - sum(shifts), model=model, dims=dims)
    return centred.name


def require_plain(draws: xr.Dataset, free: list[Any], observed: list[Any]) -> None:
    """Raise if these are Bambi's draws, and Bambi has changed them from those of the PyMC model."""
    if draws.attrs.get("modeling_interface") != "bambi":
        return
    products = [
        x.owner for x in ancestors(observed) if x.owner and type(x.owner.op).__name__ == "Dot"
    ]
    designs = [x.data for node in products for x in node.inputs if hasattr(x, "data")]
    is_centred = any(np.abs(x.mean(axis=0)).max() <= 1e-10 * np.abs(x).max() for x in designs)
    if any(x.name not in draws or (is_centred and x.name.endswith("Intercept")) for x in free):
        raise ValueError(
            "These are Bambi's draws, whose intercept and offsets differ from those of its PyMC "
            "model. Pass the bambi.Model itself, in place of its `backend.model`."
        )
