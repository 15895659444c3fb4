"""What PyMC knows of a random variable's law under new data: its shape, mean and probabilities."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from ppl_bayes.base.arrays import NodeIds
from ppl_bayes.graph.pymc.distributions import log_density
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.reader import Reader

# PyMC's "mean" of these is a circular one, or a point of the support.
_NOT_THE_MEAN = ("VonMisesRV", "_LKJCholeskyCovRV")


def is_plain(rv: Variable) -> bool:
    """Whether NumPy draws its elements one by one, from parameters."""
    return isinstance(rv.owner.op, RandomVariable) and not rv.owner.op.ndim_supp


def is_univariate(rv: Variable) -> bool:
    return getattr(rv.owner.op, "ndim_supp", None) == 0


def identities(reader: Reader, rv: Variable, shape: tuple[int, ...], free_slot: int) -> NodeIds:
    """Each element's log density at an unknown value: the same node for those with the same law."""
    value = pt.tensor(dtype=rv.dtype, shape=(None,) * len(shape))
    unknown = reader.tape.inputs(np.array([free_slot]), -np.inf, np.inf)
    reader.bind(value, np.full(shape, unknown[0]))
    return reader.nodes(log_density(reader.snapshot, rv, value))


def plain_shape(reader: Reader, rv: Variable, batch: tuple[int, ...]) -> tuple[int, ...]:
    """The parameters' shape, ``batch``, wins over a declared one, which new data may have outdated."""
    op, node = rv.owner.op, rv.owner
    if not hasattr(size := op.size_param(node), "ndim"):
        return batch
    declared = evaluate([size], reader.constants | reader.snapshot.typical_point)[0].tolist()
    params = zip(op.dist_params(node), op.ndims_params)
    fixed = [p.type.broadcastable[: p.ndim - core] for p, core in params]
    spread = [not all(flags) for flags in zip(*fixed)] or [False] * len(declared)
    return tuple(batch[axis] if free else declared[axis] for axis, free in enumerate(spread))


def composite_shape(reader: Reader, rv: Variable) -> tuple[int, ...]:
    """The old shape, with the rows of the new data in place of the old rows."""
    snapshot = reader.snapshot
    shape = list(snapshot.shape(rv) if rv in snapshot.free else np.shape(snapshot.constants()[rv]))
    for data in ancestors([*rv.owner.inputs, snapshot.values[rv]], snapshot.free):
        if data in snapshot.data and data.ndim:
            old, new = len(snapshot.data[data]), len(reader.constants[data])
            if old != new and old in shape:
                shape[shape.index(old)] = new
                break
    return tuple(shape)


def resized(reader: Reader, rv: Variable, shape: tuple[int, ...]) -> Variable:
    """A copy in this shape. The lengths are kept from PyTensor, which may know the old ones."""
    lengths = [pt.lscalar() for _ in shape[: len(shape) - (rv.owner.op.ndim_supp or 0)]]
    for length, value in zip(lengths, shape):
        reader.fix(length, np.array(value))
    return change_dist_size(rv, lengths)


def mean_of(rv: Variable, model_variables: list[Variable]) -> Variable | None:
    """Its mean given its parents, if PyMC has a formula."""
    if type(rv.owner.op).__name__ in _NOT_THE_MEAN:
        return None
    try:
        found = mean(rv)
    except UndefinedMomentException:
        is_cauchy = "Cauchy" in type(rv.owner.op).__name__
        return pt.constant(np.nan) if is_cauchy else None
    except (NotImplementedError, TypeError):
        return None
    if isinstance(rv.owner.op, pm.StudentT.rv_type):  # PyMC gives its centre, whatever nu is
        nu = rv.owner.op.dist_params(rv.owner)[0]
        if not set(ancestors([nu])).intersection(model_variables):
            found = pt.switch(nu > 1, found, np.nan)
    return None if rv in ancestors([found], model_variables) else found
