"""``pm.observe`` for any model. PyMC's own refuses one that has initial values."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
from pytensor.graph.basic import Variable


def observing(model: pm.Model, values: Mapping[str, Any]) -> pm.Model:
    """A copy that observes these values.

    It keeps the initial values that are not expressions, and the order of the free variables.
    """
    bare = object.__new__(type(model))
    vars(bare).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values))
    copy = pm.observe(bare, values)
    order = [rv.name for rv in model.free_RVs]
    copy.free_RVs.sort(key=lambda rv: order.index(rv.name))
    for rv, start in model.rvs_to_initial_values.items():
        if not (start is None or isinstance(start, Variable) or rv.name in values):
            copy.set_initval(copy[rv.name], start)
    return copy
