"""Rewrites a model that uses ``pymc.dims`` as the same model over plain tensors.

Names, dims, coords and the joint density are kept. Variables are rebuilt in the order in which
they were defined, and ``rebuilt`` maps each old one to its replacement.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable

from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.graph.pymc.interpreter import evaluate


def has_dims(variable: Variable) -> bool:
    return hasattr(variable.type, "dims")


def lowered(model: pm.Model) -> pm.Model:
    """The plain model; the model itself, if it has no ``pymc.dims`` variable."""
    if not any(map(has_dims, model.named_vars.values())):
        return model
    rebuilt: dict[Variable, Variable] = {}
    with pm.Model(model=None) as plain:
        for dim, labels in model.coords.items():
            plain.add_coord(dim, labels, length=int(model.dim_lengths[dim].eval()))
        for name, old in model.named_vars.items():
            dims = model.named_vars_to_dims.get(name)
            if old in model.data_vars:
                new = pm.Data(name, old.get_value(), dims=dims)
            elif old in model.basic_RVs:
                new = _random_variable(model, plain, old, rebuilt)
            else:
                kind = pm.Potential if old in model.potentials else pm.Deterministic
                new = kind(name, as_tensor(old, rebuilt), dims=dims)
            rebuilt[old] = new
    return plain


def as_tensor(output: Variable, rebuilt: dict[Variable, Variable]) -> Variable:
    """An expression over the rebuilt variables. Placeholders keep the rewrite from copying them."""
    from pytensor.xtensor.basic import xtensor_from_tensor  # importing it warns of its novelty

    if output in rebuilt:
        return rebuilt[output]
    used = [x for x in ancestors([output], blockers=list(rebuilt)) if x in rebuilt]
    holders = {x: TensorType(x.type.dtype, x.type.shape)() for x in used}
    stand_ins = {
        x: xtensor_from_tensor(t, x.type.dims) if has_dims(x) else t for x, t in holders.items()
    }
    graph = clone_replace(output.values if has_dims(output) else output, stand_ins)
    graph = rewrite_graph(graph, include=("lower_xtensor",))
    return graph_replace(graph, {holders[x]: rebuilt[x] for x in used}, strict=False)


def _random_variable(
    model: pm.Model, plain: pm.Model, old: Variable, rebuilt: dict[Variable, Variable]
) -> Variable:
    """Register ``old`` in ``plain``, or refuse it if its density might change on the way."""
    rv, transform = _without_transpose(as_tensor(old, rebuilt)), model.rvs_to_transforms[old]
    options: dict[str, Any] = {"dims": model.named_vars_to_dims.get(old.name)}
    if old in model.observed_RVs:
        options["observed"] = as_tensor(model.rvs_to_values[old], rebuilt)
    elif not has_dims(old):
        options["default_transform"] = transform
    if not isinstance(rv.owner.op, MeasurableOp) or (
        has_dims(old) and transform is not None and not _is_default(transform, rv)
    ):
        raise IntractableModelError(
            f"`{old.name}` is a `pymc.dims` variable that is derived, such as a censored one, or has a "
            "transform of its own. Use the distribution from `pymc` itself, with `dims=`."
        )
    return plain.register_rv(rv, old.name, **options)


def _without_transpose(rv: Variable) -> Variable:
    """PyMC orders a variable's dims after drawing it; here its parameters are ordered first."""
    if not (isinstance(rv.owner.op, DimShuffle) and rv.owner.op.is_transpose):
        return rv
    node, order = rv.owner.inputs[0].owner, list(rv.owner.op.new_order)
    if not isinstance(node.op, RandomVariable):
        return rv
    n_batch = len(order) - node.op.ndim_supp
    batch, size = order[:n_batch], node.op.size_param(node)
    if order[n_batch:] != list(range(n_batch, len(order))):
        return rv
    params = [x.dimshuffle(*batch, *range(n_batch, x.ndim)) for x in node.op.dist_params(node)]
    size = pt.stack([size[axis] for axis in batch]) if hasattr(size, "ndim") else size
    return node.op.make_node(node.op.rng_param(node), size, *params).outputs[1]


def _is_default(transform: Any, rv: Variable) -> bool:
    """Whether the transform is the distribution's default. Another may cut the support."""
    default = _default_transform(rv.owner.op, rv)
    if transform.name != getattr(default, "name", None):
        return False
    if transform.name != "interval":
        return True
    ends = zip((transform.lower, transform.upper), default.get_a_and_b(rv.owner.inputs))
    return all(
        np.all(ours.data == evaluate([pt.as_tensor(theirs)], {})[0]) for ours, theirs in ends
    )
