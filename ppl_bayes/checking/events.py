"""What a model's evidence is the probability of. Evidences compare only if that is the same."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_bayes.base.arrays import Array, Floats, Indices
from ppl_bayes.base.streams import stream
from ppl_bayes.base.words import listing
from ppl_bayes.collapse.normalisation import normalisation_of
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.distributions import log_density, random_parts
from ppl_bayes.graph.pymc.interpreter import evaluate
from ppl_bayes.graph.pymc.measures import Measure
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.solution import NamedValue

_DENSITY, _PROBABILITY, _ON_A_SURFACE, _EITHER = range(4)  # what a model gives to one datum
_PRIOR_DRAWS = 400
_BESIDE, _JUMP = 1e-12, 1e-4  # a step from a datum, as a share of it; and of the log density there
_ROUNDING = 1e-9  # by which a parameter may pass its bound


@dataclass(frozen=True)
class Event:
    """For each observed variable, ``(2, data)``: the values, and what kind of number each gets."""

    data: dict[str, Floats]
    given: frozenset[NamedValue]

    @classmethod
    def of(cls, name: str, source: Posterior | Unconstrained) -> "Event":
        """Raises if the model has no evidence, or that of more than data which can be held up."""
        coordinates = source.solution.coordinates if isinstance(source, Posterior) else source
        density, normalisation = coordinates.density, normalisation_of(coordinates)
        if normalisation.fault:
            raise ValueError(f"{name!r} has no evidence, since {normalisation.fault}.")
        if potentials := [f"`{x.name}`" for x in density.snapshot.potentials]:
            raise ValueError(
                f"{name!r} cannot be compared, since nothing shows whether the Potential "
                f"{listing(potentials)} is prior or data, or has its constant. Write it as a Censored, "
                "Truncated or CustomDist variable. If it is data, use the posterior's `log_evidence`."
            )
        _require_valid_parameters(name, coordinates)
        data = {}
        for rv in density.snapshot.observed:
            measures = normalisation.measures.get(rv) or {density.snapshot.measure(rv)}
            values = np.asarray(density.constants[rv], float)
            data[rv.name] = np.array(
                [values.ravel(), _kinds(density, rv, measures, values).ravel()]
            )
        return cls(
            data, source.solution.given_values if isinstance(source, Posterior) else frozenset()
        )

    def beside(self, other: "Event") -> tuple[Floats, Floats]:
        """Names do not matter, and nor does the order where one model splits the rows otherwise."""
        ours, theirs = list(self.data.values()), list(other.data.values())
        if are_named_alike := self.data.keys() == other.data.keys():
            theirs = [other.data[name] for name in self.data]
        first, second = (np.hstack([np.zeros((2, 0)), *each]) for each in (ours, theirs))
        if are_named_alike or len(ours) == len(theirs) == 1:
            return first, second
        return first[:, np.lexsort(first[::-1])], second[:, np.lexsort(second[::-1])]

    def __str__(self) -> str:
        return listing(f"{x.shape[1]:,} of `{name}`" for name, x in self.data.items()) or "nothing"


def require_same_event(events: Mapping[str, Event]) -> None:
    (first, ours), *others = events.items()
    for name, theirs in others:
        (values, kinds), (other_values, other_kinds) = ours.beside(theirs)
        if values.shape != other_values.shape or not np.allclose(values, other_values, 1e-12, 0):
            raise ValueError(
                f"{first!r} and {name!r} observe different data ({ours}, against {theirs}), so their "
                "evidences cannot be compared. Observe the same values, on the same scale, in both."
            )
        if differing := sorted({f"`{x}`" for x, _ in ours.given ^ theirs.given}):
            raise ValueError(
                f"{first!r} and {name!r} are not given the same {listing(differing)}, and an evidence "
                "includes the probability of what is given. To weigh its values against each other, use "
                "`marginal`, or compare models in which it is a constant."
            )
        if (differs := (kinds != other_kinds) & (np.maximum(kinds, other_kinds) != _EITHER)).any():
            is_surface = _ON_A_SURFACE in (kinds[differs][0], other_kinds[differs][0])
            what = "a density under a constraint" if is_surface else "a probability"
            raise ValueError(
                f"Of {first!r} and {name!r}, one gives the datum {values[differs][0]:.6g} {what} and the "
                "other does not, so the Bayes factor would depend on the data's units. Round or censor "
                "the data alike in both models."
            )


def _kinds(density: Density, rv: Variable, measures: set[Measure], values: Floats) -> Indices:
    if Measure.COUNTING in measures:
        return np.full(values.shape, _EITHER if Measure.DENSITY in measures else _PROBABILITY)
    if Measure.POINT_MASSES in measures:
        return np.where(_are_atoms(density, rv, values), _PROBABILITY, _DENSITY)
    is_constrained = getattr(_default_transform(rv.owner.op, rv), "ndim_supp", 0)
    return np.full(values.shape, _ON_A_SURFACE if is_constrained else _DENSITY)


@np.errstate(all="ignore")
def _are_atoms(density: Density, rv: Variable, values: Floats) -> Array:
    """At a point mass the log density differs from its limits on both sides."""
    snapshot, value = density.snapshot, pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim)
    graph, step = log_density(snapshot, rv, value), _BESIDE * np.abs(values) + 1e-100
    found, rng = np.zeros(values.shape, bool), stream("atoms")
    for point in (snapshot.typical_point, snapshot.prior_draw(rng), snapshot.prior_draw(rng)):
        known = density.constants | point
        at, *sides = (evaluate([graph], known | {value: values + k * step})[0] for k in (0, -1, 1))
        if np.shape(at) == values.shape:
            found |= np.isfinite(at) & ~(np.abs(at - np.array(sides)) < _JUMP).any(axis=0)
    outer = set(ancestors([rv]))
    for node in random_parts(snapshot, rv):  # a mass may happen to equal the density beside it
        count = {DiracDeltaRV: 1, CensoredRV: 2}.get(type(node.op), 0)
        if count and node.outputs[0] in outer:
            for place in evaluate(node.inputs[-count:], known):
                found |= values == place
    return found


@np.errstate(all="ignore")
def _require_valid_parameters(name: str, coordinates: Unconstrained) -> None:
    """PyMC gives invalid parameters probability zero, which cuts the prior and leaves less than one."""
    density = coordinates.density
    tape, rng = density.tape, stream("valid parameters")
    is_check = density.is_check & (tape.op[density.terms] == Op.SWITCH)
    nodes, owners = tape.a[density.terms[is_check]], density.owners[is_check]
    is_comparison = np.isin(tape.op[nodes], [Op.LT, Op.LE])
    nodes, owners = nodes[is_comparison], owners[is_comparison]
    program = density.program
    roots = program.nodes[np.isin(tape.op[program.nodes], (Op.SQRT, Op.LOG, Op.LOG1P, Op.POW))]
    roots = roots[~(tape.low[tape.a[roots]] >= 0)]  # these may give NaN
    if not len(nodes) + len(roots):
        return
    sides = Program(tape, np.concatenate([tape.a[nodes], tape.b[nodes], roots]))
    used = list({x.name: x for x in density.variable_of[sides.slots]}.values())
    states = np.repeat(density.probes[:, :1], _PRIOR_DRAWS, axis=1)
    for lane in range(_PRIOR_DRAWS):
        drawn = density.snapshot.prior_draw(rng, [x.rv for x in used])
        for each in used:
            states[each.sites, lane] = drawn[each.rv]
    if coordinates.restricted:  # a draw that a transform rules out is moved to where it allows
        states = coordinates.to_natural(
            np.nan_to_num(coordinates.from_natural(states), posinf=0, neginf=0)
        )
    lesser, greater, rooted = np.split(sides(states[sides.slots]), [len(nodes), 2 * len(nodes)])
    fails = lesser > greater + _ROUNDING * (1 + np.abs(greater))
    # Overflow makes NaN too, but not out of a root or a logarithm.
    is_undefined = (
        np.isnan(rooted) & (Program(tape, tape.a[roots], sides.slots)(states[sides.slots]) < 0)
    ).any(0)
    fails |= is_undefined & np.isnan(lesser + greater)
    if is_undefined.any():
        fails = np.vstack([fails, is_undefined & np.isnan(program(states))])
        owners = np.append(owners, density.owners)
    if fails.any():
        owner = density.owner_list[owners[fails.any(axis=1)][0]]
        raise ValueError(
            f"In {name!r}, some {fails.any(axis=0).mean():.1%} of the prior gives `{owner.name}` invalid "
            "parameters, so what is left of it adds up to less than one. Keep the prior within the "
            "valid range: by a half or truncated distribution, a link, or the `ordered` transform."
        )
