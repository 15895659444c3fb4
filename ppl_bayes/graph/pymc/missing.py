"""Finds a NaN in a model. PyMC's checks of parameters would make it look like impossible data."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Switch
from pytensor.tensor.elemwise import DimShuffle

from ppl_bayes.base.streams import stream
from ppl_bayes.graph.pymc.distributions import random_parts
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.snapshot import Snapshot

_PRIOR_DRAWS = 64


def refuse_missing_numbers(snapshot: Snapshot) -> None:
    """Raise at a NaN among the observations, the data or the constants."""
    named, known = set(snapshot.values), snapshot.constants()
    for rv in snapshot.observed:
        for source in ancestors([snapshot.values[rv]]):
            _refuse(_stored(snapshot, source), f"The observed `{rv.name}`")
    for owner in snapshot.log_densities:
        used = list(ancestors(_inputs(owner), named))
        for source in used:
            value = _stored(snapshot, source)
            # Where PyMC and PyTensor write NaN themselves, it is a branch for invalid arguments.
            if _has_nan(value) and (
                value.size > 1 or not _is_branch(source, used) or _shows(snapshot, owner, known)
            ):
                _refuse(value, _user_of(source, owner))


def refuse_computed_nans(snapshot: Snapshot) -> None:
    """Raise at a parameter that arithmetic on the data alone has made NaN, as 0 / 0 does."""
    known, named = snapshot.constants(), set(snapshot.values)
    for owner in snapshot.log_densities:
        for variable in _fixed_parts(owner, named, snapshot):
            _refuse(evaluate([variable], known)[0], _user_of(variable, owner))


def _fixed_parts(owner: Variable, named: set[Variable], snapshot: Snapshot) -> Iterator[Variable]:
    """The largest expressions with nothing random in them."""
    used = list(ancestors(_inputs(owner), named))
    random = {*named, *(x for node in random_parts(snapshot, owner) for x in node.outputs)}
    is_fixed = {x: random.isdisjoint(ancestors([x], named)) for x in used}
    users = [owner, *(x for x in used if not is_fixed[x] and x not in named)]
    return (x for user in users for x in _inputs(user) if is_fixed[x] and x.owner)


def _inputs(owner: Variable) -> list[Variable]:
    return owner.owner.inputs if owner.owner else [owner]


def _stored(snapshot: Snapshot, source: Variable) -> Any:
    return np.asarray(snapshot.data.get(source, getattr(source, "data", 0)))


def _has_nan(value: Any) -> bool:
    return np.asarray(value).dtype.kind == "f" and bool(np.isnan(value).any())


def _is_branch(source: Variable, used: list[Variable]) -> bool:
    """Whether it is used only as one side of a switch."""
    users = [x for x in used if x.owner and source in x.owner.inputs]
    return bool(users) and all(
        isinstance(getattr(x.owner.op, "scalar_op", None), Switch)
        or (isinstance(x.owner.op, DimShuffle) and _is_branch(x, used))
        for x in users
    )


def _shows(snapshot: Snapshot, owner: Variable, known: dict[Variable, Any]) -> bool:
    """Whether a parameter is NaN at some draw from the prior."""
    rng = stream("missing numbers")
    parameters = [x for x in _inputs(owner) if hasattr(x, "dtype")]
    for _ in range(_PRIOR_DRAWS):
        with suppress(ValueError, IndexError, ArithmeticError, RuntimeError):
            if any(map(_has_nan, evaluate(parameters, known | snapshot.prior_draw(rng), rng))):
                return True
    return False


def _user_of(source: Variable, owner: Variable) -> str:
    return f"{f'`{source.name}`' if source.name else 'A number or array'}, on which `{owner.name}` depends,"


def _refuse(value: Any, what: str) -> None:
    if _has_nan(value):
        where = f" at {np.argwhere(np.isnan(value))[0].tolist()}" if np.size(value) > 1 else ""
        raise ValueError(
            f"{what} has a missing value (NaN){where}. Look for gaps in the data that it was made "
            "from: drop or fill them, or give them as `observed=`, where PyMC imputes them."
        )
