"""Coordinates that range over the whole real line, for the continuous variables."""

from collections.abc import Iterable, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import CircularTransform, IntervalTransform
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds, Placement, Points, States
from ppl_bayes.base.streams import stream
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, substitute
from ppl_bayes.graph.expressions.structure import Scope, scopes
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.lanes import LaneInterpreter, Lanes
from ppl_bayes.graph.pymc.non_centred import non_centring
from ppl_bayes.graph.pymc.reader import Reader
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.verify import agrees, lanes_of, mismatch
from ppl_bayes.graph.pymc.zero_sum import sparse_if_zero_sum

_PRIOR_DRAWS = 24  # enough to place a prior; each takes the interpreter about a millisecond
_TESTING_THEIR_SUPPORT = ("_LKJCholeskyCovRV", "LKJCorrRV", "StickBreakingWeightsRV")


@dataclass(frozen=True)
class _Map:
    """A variable's transform, as PyTensor's graphs of ``value``, and its log Jacobian's nodes."""

    variable: FreeVariable
    value: Variable
    slots: Indices  # in the shape of ``value``
    backward: Variable
    log_jacobian: Variable
    jacobian_nodes: NodeIds


def is_same_transform(first: Any, second: Any) -> bool:
    """Each interval has a function of its own for its ends."""
    ends = [getattr(getattr(x, "args_fn", None), "__code__", None) for x in (first, second)]
    return type(first) is type(second) and ends[0] == ends[1]


class Unconstrained:
    """Each continuous site as a function of new inputs, numbered after the sites.

    Attributes
    ----------
    natural : the node of each site in the new coordinates; discrete sites stay as they are
    jacobians, jacobian_sites : terms of the log Jacobian, and a site that each belongs to
    coordinates : for each continuous variable, the slots of its inputs
    warped : for each new input, whether a nonlinear transform lies between it and its site
    restricted : names of the variables whose transform, such as ``ordered``, cuts the support
    non_centred : names of the variables whose inputs are in units of their own scale
    """

    def __init__(self, density: Density, non_centred: Set[str] = frozenset()) -> None:
        self.density, self.tape, self.non_centred = density, density.tape, frozenset(non_centred)
        self._reader = Reader(density.snapshot, self.tape, density.constants)
        self.natural = density.inputs.copy()
        self.coordinates: dict[str, Indices] = {}
        self.restricted: set[str] = set()
        # Branches share both: the splits that no method takes, and the groups for some outer sites.
        self.dead_ends: set[object] = set()
        self.groups: dict[Scope, Any] = {}
        self._forward: dict[str, Variable] = {}
        self._prior_draws: dict[tuple[str, ...], Points] = {}
        self._maps: list[_Map] = []
        self.n_slots = density.n_sites
        self.warped = np.zeros(density.n_sites, bool)
        self.jacobians, self.jacobian_sites = np.zeros((2, 0), int)
        for variable in density.variables.values():
            if not variable.discrete:
                self.natural[variable.sites] = self._add(variable)
            self._reader.bind(variable.rv, self.natural[variable.sites])

    def _add(self, variable: FreeVariable) -> NodeIds:
        """Give a variable its new inputs, and return its elements as functions of them."""
        rv, transform = variable.rv, self._transform(variable)
        shape = variable.sites.shape
        forward = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
        self._forward[variable.name] = forward
        if getattr(transform, "ndim_supp", 0) != 0:
            known = self._reader.constants | self.density.snapshot.typical_point
            shape = np.shape(evaluate([forward], known)[0])
        slots = self.n_slots + np.arange(int(np.prod(shape)))
        self.coordinates[variable.name] = slots
        self.n_slots += len(slots)
        self.warped = np.append(self.warped, np.zeros(len(slots), bool))
        free = self.tape.inputs(slots, -np.inf, np.inf).reshape(shape)
        if transform is None:
            return free
        value = forward.type()
        self._reader.bind(value, free)
        backward = transform.backward(value, *rv.owner.inputs)
        log_jacobian = pt.as_tensor(transform.log_jac_det(value, *rv.owner.inputs))
        jacobian = self._reader.nodes(log_jacobian)
        self._maps.append(
            _Map(variable, value, slots.reshape(shape), backward, log_jacobian, jacobian)
        )
        # The first of some ordered values, or a zero-sum effect, keeps its variable's own units.
        self.warped[slots] = np.isin(slots, Program(self.tape, jacobian).slots)
        owners = variable.sites.reshape(jacobian.size, -1)[:, :1].ravel()
        self.jacobians = np.append(self.jacobians, jacobian.ravel()[: len(owners)])
        self.jacobian_sites = np.append(self.jacobian_sites, owners)
        natural = self._reader.nodes(backward)
        if type(transform).__name__ == "SimplexTransform":
            return self._simplex(free)
        if isinstance(transform, IntervalTransform):
            return self._within(transform, rv, free, natural)
        return natural

    def _transform(self, variable: FreeVariable) -> Any:
        """The user's transform, or else the default, which covers the whole support."""
        if variable.name in self.non_centred:
            return non_centring(variable)
        rv = variable.rv
        chosen = self.density.snapshot.transforms[rv]
        default = _default_transform(rv.owner.op, rv)
        if chosen is not None and not is_same_transform(chosen, default):
            self.restricted.add(variable.name)
        transform = chosen or default
        if isinstance(transform, CircularTransform):
            return IntervalTransform(lambda *inputs: (-np.pi, np.pi))
        is_own = variable.name in self.restricted
        return transform if is_own else sparse_if_zero_sum(transform, variable.sites.shape)

    def _simplex(self, free: NodeIds) -> NodeIds:
        """PyMC's map, written so that each share provably lies in [0, 1]."""
        tape = self.tape
        last = tape.apply(Op.NEG, tape.reduce(Op.ADD, free))
        logits = np.concatenate([free, last[..., None]], axis=-1)
        logs = tape.apply(Op.SUB, logits, tape.reduce(Op.LOGADDEXP, logits)[..., None])
        return tape.apply(Op.EXP, tape.apply(Op.MIN, logs, tape.zero))

    def _within(self, transform: Any, rv: Variable, free: NodeIds, natural: NodeIds) -> NodeIds:
        """PyMC's map can round to just outside a two-sided interval; this form cannot."""
        tape, ends = self.tape, transform.get_a_and_b(rv.owner.inputs)[:2]
        low, high = (self._reader.nodes(pt.as_tensor(end)) for end in ends)
        finite = ~tape.is_const(low, -np.inf) & ~tape.is_const(high, np.inf)
        part = tape.apply(Op.MUL, tape.apply(Op.SUB, high, low), tape.apply(Op.SIGMOID, free))
        return np.where(finite, tape.apply(Op.MIN, tape.apply(Op.ADD, low, part), high), natural)

    @cached_property
    def has_transform(self) -> Mask:
        """For each site."""
        found = np.zeros(self.density.n_sites, bool)
        for each in self._maps:
            found[each.variable.sites] = True
        return found

    @cached_property
    def is_smooth_prior(self) -> Mask:
        """For each term: whether its tests are only of a support that a transform already keeps to."""
        names = {x.variable.name for x in self._maps} - self.restricted
        owners = [
            number
            for number, x in enumerate(self.density.variables.values())
            if x.name in names and type(x.rv.owner.op).__name__ in _TESTING_THEIR_SUPPORT
        ]
        return np.isin(self.density.owners, owners)

    def placements(self, slots: Indices) -> list[Placement]:
        """For points that have these slots, in rising order."""
        maps, found = {each.variable.name: each for each in self._maps}, []
        for name, own in self.coordinates.items():
            if len(own) and np.isin(own, slots).all():
                variable = self.density.variables[name]
                own = maps[name].slots if name in maps else own.reshape(variable.sites.shape)
                is_simplex = variable.family == "Dirichlet" and own.size < variable.sites.size
                places = np.asarray(np.searchsorted(slots, own))
                found.append(Placement(places, type(variable.rv.owner.op), is_simplex))
        return found

    def verify(self, points: Points) -> None:
        """Raise unless each transform and its Jacobian are PyMC's at these values of ``slots``."""
        states = self.to_natural(points)
        known = lanes_of(self.density, self._reader, states) if self._maps else {}
        for each in self._maps:
            values = points[np.searchsorted(self.slots, each.slots)]
            known[each.value] = Lanes(np.moveaxis(values, -1, 0))
            natural = states[each.variable.sites.ravel()].T
            jacobian = Program(self.tape, each.jacobian_nodes, self.slots)(points).T
            for graph, ours in ((each.backward, natural), (each.log_jacobian, jacobian)):
                if not agrees(self._reader, graph, known, ours):
                    raise mismatch(f"the transform of `{each.variable.name}`")

    def branch(self) -> Self:
        """The same coordinates, on a branch of the tape to which a question can add nodes."""
        other = copy(self)
        other.density = self.density.branch()
        other.tape = other.density.tape
        return other

    def rewrite(self, nodes: NodeIds) -> NodeIds:
        """The same expressions in the new coordinates."""
        sites = np.flatnonzero(~self.density.discrete)
        return substitute(self.tape, nodes, sites, self.natural[sites]) if len(sites) else nodes

    @cached_property
    def slots(self) -> Indices:
        """All inputs of the new coordinates: the discrete sites, then the real ones."""
        discrete = np.flatnonzero(self.density.discrete)
        return np.append(discrete, np.arange(self.density.n_sites, self.n_slots))

    @cached_property
    def to_natural(self) -> Program:
        return Program(self.tape, self.natural, self.slots)

    @cached_property
    def site_scopes(self) -> list[Scope]:
        return scopes(self.to_natural)

    def slots_of(self, sites: Iterable[int]) -> set[int]:
        """Those that these sites are functions of."""
        return set().union(*{self.site_scopes[site] for site in sites})

    def inside_supports(self, states: States) -> States:
        """Move off the ends of their ranges the real sites that rounding has put there."""
        low, high = self.tape.low[self.natural], self.tape.high[self.natural]
        with np.errstate(over="ignore", under="ignore"):
            inner = np.fmax(np.nextafter(low, np.inf), low + 1e-300), np.nextafter(high, -np.inf)
        inside = np.fmin(np.fmax(states, inner[0][:, None]), inner[1][:, None])
        return np.where(self.density.discrete[:, None], states, inside)

    def natural_values(self, sites: Sequence[int], points: Points) -> Floats:
        """Of sites that depend on their own coordinates alone, at those coordinates' points."""
        return Program(self.tape, self.natural[list(sites)])(points)

    def prior_points(self, sites: Sequence[int], slots: Sequence[int]) -> Points:
        """A few draws from the prior of these coordinates of these sites; NaN under a flat prior."""
        variables = {x.name: x for x in self.density.variable_of[list(sites)]}
        key = tuple(variables)
        if key not in self._prior_draws:
            rng, rvs = stream("prior points"), [x.rv for x in variables.values()]
            graphs, draws = [self._forward[name] for name in key], []
            for _ in range(_PRIOR_DRAWS):
                known = self._reader.constants | self.density.snapshot.prior_draw(rng, rvs)
                draws.append(np.concatenate([np.ravel(x) for x in evaluate(graphs, known)]))
            sizes = [len(self.coordinates[name]) for name in key]
            is_flat = np.repeat([x.is_flat for x in variables.values()], sizes)
            self._prior_draws[key] = np.where(is_flat[:, None], np.nan, np.transpose(draws))
        return self._prior_draws[key][
            np.searchsorted(np.concatenate([self.coordinates[x] for x in key]), slots)
        ]

    def from_natural(self, states: States) -> Points:
        """In the order of ``slots``; not finite where a transform rules a state out."""
        real = self._transformed(states, self._forward).values()
        return np.vstack([states[self.density.discrete], *real])

    @property
    def transformed_names(self) -> dict[str, tuple[Variable, Any, tuple[int, ...]]]:
        """By PyMC's names, such as ``sigma_log__``: the variable, PyMC's transform, and its shape."""
        return {
            f"{x.variable.name}_{transform.name}__": (x.variable.rv, transform, x.slots.shape)
            for x in self._maps
            if (transform := self.density.snapshot.transforms[x.variable.rv])
        }

    def by_transformed_name(self, states: States) -> dict[str, Points]:
        """Each has its own shape, and then the lanes."""
        named = self.transformed_names
        graphs = {rv.name: x.forward(rv, *rv.owner.inputs) for rv, x, _ in named.values()}
        found = self._transformed(states, graphs)
        return {name: found[rv.name].reshape(*shape, -1) for name, (rv, _, shape) in named.items()}

    def ruled_out(self, states: States) -> dict[str, Mask]:
        """For each variable whose transform, such as ``ordered``, rules out some states, which."""
        graphs = {name: x for name, x in self._forward.items() if name in self.restricted}
        found = {
            name: np.isnan(x).any(axis=0) for name, x in self._transformed(states, graphs).items()
        }
        return {name: mask for name, mask in found.items() if mask.any()}

    def _transformed(self, states: States, graphs: Mapping[str, Variable]) -> dict[str, Points]:
        """The coordinates of some continuous variables, by the graph of each one's transform."""
        n_lanes, found = states.shape[1], {}
        known = lanes_of(self.density, self._reader, states)
        for name, graph in graphs.items():
            interpreter = LaneInterpreter(n_lanes)
            values = interpreter.evaluate(graph, known) if n_lanes else None
            found[name] = np.full((len(self.coordinates[name]), n_lanes), np.nan)
            if values is not None:
                found[name][:, ~interpreter.failed] = values.reshape(n_lanes, -1)[
                    ~interpreter.failed
                ].T
        return found
