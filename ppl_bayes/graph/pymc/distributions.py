"""Which of PyMC's distributions a random variable has, and the nodes of its parameters."""

from collections.abc import Callable, Iterator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import BaseSubtensor

from ppl_bayes.base.arrays import Floats, NodeIds
from ppl_bayes.graph.expressions.gaussian_density import gaussian_log_density
from ppl_bayes.graph.expressions.linear_algebra import MAX_ORDER
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.pymc.reader import Reader
from ppl_bayes.graph.pymc.snapshot import Snapshot

_SMALL_ORDER = 12  # of a matrix that is quicker to factorise on the tape
_LARGE_ORDER = 600  # of a known one, from which its solve on the tape takes many seconds to look at
_OTHERS = (
    "CAR", "DiracDelta", "Dirichlet", "DirichletMultinomial", "ICAR", "Multinomial", "MvNormal",
    "ZeroSumNormal",
)  # fmt: skip
_FAMILIES = {
    kind: getattr(pm, name).__name__
    for name in (*pm.distributions.continuous.__all__, *pm.distributions.discrete.__all__, *_OTHERS)
    if isinstance(kind := getattr(getattr(pm, name, None), "rv_type", None), type)
}


def family(rv: Variable) -> str | None:
    """The distribution's name in PyMC, unless it is built from others or is a rare multivariate one."""
    return _FAMILIES.get(type(rv.owner.op)) if rv.owner else None


def parameters(reader: Reader, rv: Variable) -> list[NodeIds]:
    """In PyTensor's order and form: a Gamma has (shape, scale), an Exponential its scale."""
    return [reader.nodes(param) for param in rv.owner.op.dist_params(rv.owner)]


def log_density(
    snapshot: Snapshot, rv: Variable, value: Variable, kind: Callable[..., Variable] = pm.logp
) -> Variable:
    """PyMC's, or its log CDF. Placeholders keep it from rewriting the parents into strangers."""
    named = snapshot.values
    holders = {x: x.type() for x in ancestors(rv.owner.inputs, named) if x in named}
    graph = kind(graph_replace(rv, holders, strict=False), value)
    return graph_replace(graph, {holder: x for x, holder in holders.items()}, strict=False)


def random_parts(snapshot: Snapshot, rv: Variable) -> Iterator[Apply]:
    """All the random operations by which it is drawn, given the model's other variables."""
    others = snapshot.values.keys() - {rv}

    def within(outputs: list[Variable]) -> Iterator[Apply]:
        for node in dict.fromkeys(x.owner for x in ancestors(outputs, others) if x not in others):
            if node and isinstance(node.op, MeasurableOp):
                yield node
            if node and hasattr(node.op, "inner_outputs"):
                yield from within(node.op.inner_outputs)

    return within([rv])


def mixture_components(rv: Variable) -> list[Variable]:
    """Those of a mixture, zero-inflated or hurdle distribution. A single one stacks them all."""
    return rv.owner.inputs[2:] if isinstance(rv.owner.op, _BaseMixtureRV) else []


def truncated_from_below(rv: Variable) -> tuple[Variable, Variable] | None:
    """For a ``pm.Truncated``, the distribution inside it and its lower end."""
    if not isinstance(rv.owner.op, TruncatedRV):
        return None
    *inputs, lower, _ = rv.owner.inputs
    return rv.owner.op.base_rv_op.make_node(*inputs).default_output(), lower


def is_elementwise(rv: Variable) -> bool:
    """Whether the log density has one indivisible term for each element."""
    op = rv.owner.op if rv.owner else None
    return isinstance(op, RandomVariable) and op.ndim_supp == 0 and not is_custom(rv)


def is_custom(rv: Variable) -> bool:
    """Whether the user wrote its density, which then need not sum to one."""
    return any("Custom" in base.__name__ for base in type(rv.owner.op).__mro__)


def has_random_shape(reader: Reader, rv: Variable) -> bool:
    """Whether its size depends on a free variable."""
    if None not in rv.type.shape or not isinstance(rv.owner.op, RandomVariable):
        return False
    size = rv.owner.op.size_param(rv.owner)
    return hasattr(size, "ndim") and not reader.tape.is_const(reader.nodes(size)).all()


def table_look_up(reader: Reader, rv: Variable) -> Variable | None:
    """The log density of a network's node as one look-up, with its rows checked once and for all."""
    chances = rv.owner.inputs[-1] if family(rv) == "Categorical" and not rv.ndim else None
    node = None if chances is None else chances.owner
    if (
        node is None
        or not isinstance(node.op, BaseSubtensor)
        or not isinstance(node.inputs[0], Constant)
    ):
        return None
    table, indices = np.asarray(node.inputs[0].data, float), node.inputs[1:]
    whole_rows = tuple(node.op.idx_list) == tuple(range(table.ndim - 1))
    valid = ((table >= 0) & (table <= 1)).all() and np.allclose(table.sum(axis=-1), 1, 0, 1e-6)
    if not (whole_rows and valid and 0 <= reader.constants.get(rv, 0) < table.shape[-1]):
        return None
    with np.errstate(divide="ignore"):
        return pt.constant(np.log(table))[(*indices, rv)]


def dense_gaussian(reader: Reader, rv: Variable) -> NodeIds | None:
    """The log density of a large MvNormal, in one node.

    That hides how it uses its mean, so a matrix that the tape can factorise is left to it if the
    mean or the value is not known.
    """
    if family(rv) != "MvNormal":
        return None
    tape, (mean, covariance) = reader.tape, parameters(reader, rv)
    order = covariance.shape[-1]
    is_known = tape.is_const(covariance).all()
    if order <= (_LARGE_ORDER if is_known else _SMALL_ORDER) or (
        is_known and _is_all_normal(reader)
    ):
        return None
    if covariance.size != order**2:
        return None
    residuals = tape.apply(Op.SUB, reader.nodes(rv), mean)
    if order <= MAX_ORDER and not tape.is_const(residuals).all():
        return None
    return gaussian_log_density(tape, residuals, covariance.reshape(order, order))


def _is_all_normal(reader: Reader) -> bool:
    """Whether the likelihood may be conjugate to a Normal prior, which is then worth reading in full."""
    return all(family(x) in ("Normal", "MvNormal", "LogNormal") for x in reader.snapshot.observed)


def support(reader: Reader, rv: Variable) -> tuple[Floats | float, Floats | float]:
    """Bounds that hold a discrete variable's values, whatever its parents' values are."""
    name, tape = family(rv), reader.tape
    if name in ("Poisson", "NegativeBinomial", "Geometric", "DiscreteWeibull", "Bernoulli"):
        return float(name == "Geometric"), 1.0 if name == "Bernoulli" else np.inf
    if name in (None, "DiracDelta"):
        return -np.inf, np.inf
    if name == "Categorical" and (length := rv.owner.inputs[-1].type.shape[-1]):
        return 0.0, length - 1.0
    params = parameters(reader, rv)
    if name == "Categorical":
        return 0.0, params[0].shape[-1] - 1.0
    last = params[1 if name == "DiscreteUniform" else 0]
    high = np.where(np.isnan(tape.high[last]), np.inf, np.floor(tape.high[last]))
    if name == "DiscreteUniform":
        return np.where(np.isnan(tape.low[params[0]]), -np.inf, np.ceil(tape.low[params[0]])), high
    return 0.0, high[..., None] if name.endswith("Multinomial") else high


def index_names(output: Variable, free: list[Variable]) -> set[str]:
    """The names of whatever an index depends on, between the free variables and ``output``."""
    nodes = {x.owner for x in ancestors([output], free) if x.owner and x not in free}
    indices = [x for node in nodes if isinstance(node.op, BaseSubtensor) for x in node.inputs[1:]]
    return {x.name for x in ancestors(indices, free)}
