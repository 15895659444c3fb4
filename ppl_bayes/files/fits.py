"""A fitted learner as groups of a netCDF file: its settings as JSON, and its arrays."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ppl_bayes import learners
from ppl_bayes.files.migrations import from_format_1
from ppl_bayes.learners.base import Learner
from ppl_bayes.learners.columns import Column
from ppl_bayes.learners.concepts.classifier import NAMED

_SPACES = {type(space).__name__: type(space) for space in NAMED.values()}


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, range) or hasattr(value, "tolist"):
        return list(value)
    raise TypeError(
        f"A saved fit holds no code or objects, so it cannot hold {value!r}. Use pickle instead."
    )


def _tuples(value: Any) -> Any:
    """JSON gives them back as lists."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _digest(settings: str, arrays: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name], "<f8").tobytes())
    return digest.hexdigest()


def fit_groups(learner: Learner) -> dict[str, xr.Dataset]:
    if not learner.__sklearn_is_fitted__() or type(learner).__name__ not in learners.__all__:
        raise ValueError("Only a fitted learner of ppl_bayes.learners can be saved.")
    params: Any = learner._stored_params()
    if type(space := params.get("space")) in _SPACES.values():
        if getattr(space, "tests", None):
            raise TypeError(
                "A saved fit holds no code, so it cannot hold a grammar's `tests`. Use pickle instead."
            )
        params["space"] = {"name": type(space).__name__, **dataclasses.asdict(space)}
    if isinstance(params["categories"], Mapping):  # JSON would turn positions into names
        params["categories"] = {"pairs": list(params["categories"].items())}
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    classes = getattr(learner, "classes_", None)
    settings = json.dumps(
        {
            "learner": type(learner).__name__,
            "params": params,
            "columns": [dataclasses.asdict(column) for column in learner.columns_],
            "has_names": hasattr(learner, "feature_names_in_"),
            "classes": None if classes is None else {"values": classes, "dtype": classes.dtype.str},
            "inference": learner.inference_,
        },
        default=_to_json,
    )
    arrays = {name: np.asarray(value) for name, value in learner._arrays.items()}
    variables = {
        name: ([f"{name}_dim_{axis}" for axis in range(x.ndim)], x) for name, x in arrays.items()
    }
    groups = {
        "fit": xr.Dataset(
            variables, attrs={"settings": settings, "sha256": _digest(settings, arrays)}
        )
    }
    if (draws := learner.__dict__.get("draws_")) is not None:
        groups |= {
            name: draws[name].to_dataset()
            for name in ("posterior", "sample_stats")
            if name in draws.children
        }
    return groups


def learner_of(tree: xr.DataTree, version: int) -> Learner:
    stored = tree["fit"].to_dataset()
    arrays = {str(name): variable.to_numpy() for name, variable in stored.items()}
    if _digest(stored.attrs["settings"], arrays) != stored.attrs["sha256"]:
        raise ValueError("its checksum does not match")
    settings = json.loads(stored.attrs["settings"])
    if version == 1:
        from_format_1(settings, arrays)
    params = settings["params"]
    if isinstance(params.get("space"), dict):
        params["space"] = _SPACES[params["space"].pop("name")](**params["space"])
    if isinstance(params["categories"], dict):
        params["categories"] = dict(params["categories"]["pairs"])
    params |= {
        name: _tuples(params[name]) for name in ("hidden", "concentration") if name in params
    }
    learner: Any = {name: getattr(learners, name) for name in learners.__all__}[
        settings["learner"]
    ](**params)
    learner.columns_ = [
        Column(**{key: _tuples(value) for key, value in c.items()}) for c in settings["columns"]
    ]
    learner.inference_, learner._arrays, learner.n_features_in_ = (
        settings["inference"],
        arrays,
        len(learner.columns_),
    )
    if settings["has_names"]:
        learner.feature_names_in_ = np.array([column.name for column in learner.columns_], object)
    if settings["classes"]:
        learner.classes_ = np.array(settings["classes"]["values"], settings["classes"]["dtype"])
    if "posterior" in tree.children:
        learner.draws_ = tree.drop_nodes("fit")
    if (
        isinstance(learner, learners.ConceptClassifier)
        and learner.inference_ == "exact"
        and "noise" not in arrays
    ):
        learner.set_params(inference="auto")._solve()  # a migration has dropped a wrong solution
    return learner
