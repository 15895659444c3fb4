"""What PyMC knows of a random variable's law under new data: its shape, mean and probabilities."""

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.dist_math import log_diff_normal_cdf, normal_lccdf, normal_lcdf
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from ppl_bayes.base.arrays import Indices, NodeIds
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.distributions import family, log_density, mixture_components
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.reader import Reader

# PyMC's "mean" of these is a circular one, or a point of the support.
_NOT_THE_MEAN = ("VonMisesRV", "_LKJCholeskyCovRV")
# By the place of a parameter, the value that it must exceed.
_LEAST_FOR_A_MEAN: dict[str, dict[int, float]] = {
    "StudentTRV": {0: 1},
    "MvStudentTRV": {0: 1},
    "SkewStudentTRV": {0: 0.5, 1: 0.5},
}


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


def log_cdfs(reader: Reader, rv: Variable, slots: Indices) -> NodeIds | None:
    """Each element's, at a value in a slot of its own; None if PyMC has no CDF or we cannot trace it."""
    value = pt.tensor(dtype="float64", shape=(None,) * slots.ndim)
    reader.bind(value, reader.tape.inputs(slots.ravel(), -np.inf, np.inf).reshape(slots.shape))
    try:
        nodes = reader.nodes(log_density(reader.snapshot, rv, value, pm.logcdf))
    except (NotImplementedError, TypeError):
        return None
    nodes = np.where(reader.tape.op[nodes] == Op.CHECK, reader.tape.a[nodes], nodes)
    is_traced = not any(step.opaque for step in Program(reader.tape, nodes).steps)
    return nodes.ravel() if is_traced and nodes.shape == slots.shape else None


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


def composite_shape(density: Density, rv: Variable, data: Mapping[str, Any]) -> tuple[int, ...]:
    """The old shape, with each length that the new data change in place of the old one."""
    snapshot, new = density.snapshot, density.snapshot.constants(data)
    old = snapshot.shape(rv) if rv in snapshot.free else np.shape(density.constants[rv])
    if rv in new and np.shape(new[rv]) != old:
        return np.shape(new[rv])
    used = [x for x in ancestors(rv.owner.inputs, snapshot.values) if x in snapshot.data]
    pairs = [list(zip(np.shape(snapshot.data[x]), np.shape(new[x]))) for x in used]
    changes = sorted({pair for each in pairs for pair in each if pair[0] != pair[1]})
    options = [[(n, n), *(x for x in changes if x[0] == n)] for n in old]
    candidates = sorted(product(*options), key=lambda x: sum(a != b for a, b in x))
    if len(candidates) <= 2:
        return tuple(length for _, length in candidates[-1])
    with suppress(ValueError, IndexError, AssertionError, NotImplementedError):
        if (
            declared := evaluate([support_point(rv)], new | snapshot.typical_point)[0].shape
        ) != old:
            return declared
    # Several axes are as long as the old data. With lengths like no other, only the right ones fit.
    odd = {x: max(old) + 2 + number for number, x in enumerate(changes)}
    trial = {
        x.name: np.resize(new[x], [odd.get(pair, pair[1]) for pair in own])
        for x, own in zip(used, pairs)
        if x.name in data
    }
    fitting = (x for x in candidates if _fits(density, rv, trial, [odd.get(y, y[1]) for y in x]))
    return tuple(length for _, length in next(fitting, candidates[0]))


def _fits(density: Density, rv: Variable, data: Mapping[str, Any], shape: list[int]) -> bool:
    """Whether its density can be taken at a value of this shape, under these data."""
    reader, value = (
        density.branch().new_reader(data),
        pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim),
    )
    reader.fix(value, np.ones(shape, rv.dtype))
    try:
        nodes = reader.nodes(log_density(reader.snapshot, resized(reader, rv, tuple(shape)), value))
    except (ValueError, IndexError, AssertionError):
        return False
    return list(nodes.shape) == shape[: nodes.ndim]


def resized(reader: Reader, rv: Variable, shape: tuple[int, ...]) -> Variable:
    """A copy in this shape. The lengths are kept from PyTensor, which may know the old ones."""
    lengths = [pt.lscalar() for _ in shape[: len(shape) - (rv.owner.op.ndim_supp or 0)]]
    for length, value in zip(lengths, shape):
        reader.fix(length, np.array(value))
    return change_dist_size(rv, lengths)


def mean_of(rv: Variable, model_variables: list[Variable]) -> Variable | None:
    """Its mean given its parents, if PyMC has a formula. See ``lacks_mean`` for where that holds."""
    if (own := _cut_normal_mean(rv)) is not None:
        return own
    parts = [x.op for x in _parts(rv)]
    if any(type(op).__name__ in _NOT_THE_MEAN for op in parts):
        return None
    try:
        found = mean(rv)
    except (UndefinedMomentException, NotImplementedError, TypeError):
        return None
    return None if rv in ancestors([found], model_variables) else found


def _cut_normal_mean(rv: Variable) -> Variable | None:
    """Of a truncated or censored Normal. Greene (2003), "Econometric Analysis", chapter 22."""
    is_censored = isinstance(rv.owner.op, CensoredRV)
    plain = rv.owner.inputs[0] if is_censored else rv
    if family(plain) != ("Normal" if is_censored else "TruncatedNormal"):
        return None
    (centre, sd), ends = plain.owner.op.dist_params(plain.owner)[:2], rv.owner.inputs[-2:]
    low, high = ((end - centre) / sd for end in ends)
    above, below = normal_lccdf(0.0, 1.0, low), normal_lcdf(0.0, 1.0, high)
    between = log_diff_normal_cdf(0.0, 1.0, high, low)
    log_within = pt.switch(pt.isinf(ends[1]), above, pt.switch(pt.isinf(ends[0]), below, between))
    log_heights = [
        -(score**2 + np.log(2 * np.pi)) / 2 - (0 if is_censored else log_within)
        for score in (low, high)
    ]
    shift = sd * (pt.exp(log_heights[0]) - pt.exp(log_heights[1]))
    if not is_censored:
        return centre + shift
    shares = pt.erfc(-low / 2**0.5) / 2, pt.erfc(high / 2**0.5) / 2
    piles = [pt.switch(pt.isinf(end), 0, end) * share for end, share in zip(ends, shares)]
    return piles[0] + piles[1] + centre * (1 - shares[0] - shares[1]) + shift


def lacks_mean(rv: Variable) -> Variable | None:
    """Where its tails are too heavy for a mean, though PyMC's formula gives a number."""
    tests = []
    for node in _parts(rv):
        for place, least in _LEAST_FOR_A_MEAN.get(type(node.op).__name__, {}).items():
            is_heavy = node.op.dist_params(node)[place] <= least
            if node is not rv.owner and is_heavy.ndim > rv.ndim - rv.owner.op.ndim_supp:
                is_heavy = is_heavy.any(axis=-1)  # the components are stacked in one
            tests.append(pt.shape_padright(is_heavy, node.op.ndim_supp))
    return reduce(pt.or_, tests) if tests else None


def _parts(rv: Variable) -> list[Apply]:
    return [rv.owner, *(node for part in mixture_components(rv) for node in _parts(part))]
