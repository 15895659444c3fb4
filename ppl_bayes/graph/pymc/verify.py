"""Holds the tape against PyTensor's own evaluation, which shares no operation or rewrite with it.

PyTensor's graph is first interpreted, which is quick. An uncompiled graph is not stabilised, so
where the two differ it is compiled, and that decides.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds, States
from ppl_bayes.base.errors import VerificationError
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, add_logs
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.lanes import LaneInterpreter, Lanes
from ppl_bayes.graph.pymc.reader import Reader

_TOLERANCE = 1e-6  # relative and absolute; compiled graphs have single-precision constants
_SATURATED_TOLERANCE = 0.05  # what is left of log(1 - sigmoid(x)) just before it is -inf
_NUDGE = 1e-14  # relative: more than two orders of the same operations differ by
_MAX_ENDS = 40  # of supports that are tested, each of which takes a lane


def verify_terms(density: Density, states: States) -> None:
    """Raise unless each owner's terms add up to PyMC's log density at these states."""
    if not states.shape[1]:
        return
    terms, known = density.program(states), lanes_of(density, density.reader, states)
    edges = np.searchsorted(density.owners, np.arange(len(density.owner_list) + 1))
    for number, owner in enumerate(density.owner_list):
        graph = density.snapshot.log_densities[owner]
        if owner in density.too_long:
            continue  # PyTensor computes it anyway
        ours = add_logs(terms[edges[number] : edges[number + 1]])[:, None]
        if not agrees(density.reader, graph, known, ours, is_log_density=True):
            raise mismatch(f"the density of `{owner.name}`")


def verify_probes(density: Density, program: Program, verify: Callable[[States], None]) -> None:
    """At all the probes; or failing that, at those where the program's last digits do not matter.

    A prior can reach into a recursion's chaos, where no two programs agree.
    """
    try:
        verify(states := density.probes)
    except VerificationError:
        nudged = states * np.where(density.discrete, 1, 1 + _NUDGE)[:, None]
        here, there = (program(x[program.slots]) for x in (states, nudged))
        is_stable = np.isclose(here, there, _TOLERANCE, _TOLERANCE, equal_nan=True).all(axis=0)
        if not is_stable.any():
            raise
        verify(states[:, is_stable])


def verify_expression(
    density: Density, reader: Reader, variable: Variable, nodes: NodeIds, what: str
) -> None:
    """Raise unless the nodes have the variable's values at the density's probes."""
    if not nodes.size or (reader.tape.op[nodes] == Op.OPAQUE).all():
        return
    program = Program(reader.tape, nodes)

    def verify(states: States) -> None:
        states = states[:, : max(2, 2**20 // nodes.size)]
        ours = program(states[program.slots]).T
        if not agrees(reader, variable, lanes_of(density, reader, states), ours):
            raise mismatch(what)

    verify_probes(density, program, verify)


def verify_supports(density: Density) -> None:
    """Raise unless PyMC rules out the values just beyond the ends of discrete sites.

    The other sites keep their values at a probe, each end at another.
    """
    ends = [
        (site, value)
        for site in _sites_of_each_kind(density)
        for value in (density.low[site] - 1, density.high[site] + 1)
        if np.isfinite(value)
    ][:_MAX_ENDS]
    if not ends:
        return
    repeats = min(density.probes.shape[1], _MAX_ENDS // len(ends))
    sites, values = (np.repeat(each, repeats) for each in zip(*ends))
    lanes = np.arange(len(sites))
    states = density.probes[:, lanes % repeats]
    states[sites, lanes] = values
    known, allowed = lanes_of(density, density.reader, states), np.ones(len(sites), bool)
    # A site's own prior, or else a term that uses it, is what ends its support.
    own = [density.variable_of[site].rv for site in sites]
    touched = np.unique(density.owners[density.terms_using(sites)])
    for owner in dict.fromkeys([*own, *(density.owner_list[number] for number in touched)]):
        graph = density.snapshot.log_densities[owner]
        theirs = _interpreted(graph, known, len(sites), is_log_density=True)[0]
        allowed &= theirs[:, 0] > -np.inf
        if not allowed.any():
            return
    raise mismatch(f"the support of {density.names(sites[allowed])}")


def _sites_of_each_kind(density: Density) -> Indices:
    """A support is read by one rule for each kind of variable, so a few of each kind test it."""
    kinds = {
        (variable.family, variable.sites.shape, density.low[site], density.high[site]): site
        for variable in density.variables.values()
        if variable.discrete
        for site in variable.sites.ravel()[[0, -1] if variable.sites.size else []]
    }
    return np.array(list(kinds.values()), int)


def lanes_of(density: Density, reader: Reader, states: States) -> dict[Variable, Any]:
    """The data, and the free variables' values in each lane."""
    point = {}
    for variable in density.variables.values():
        values = np.moveaxis(states[variable.sites], -1, 0)
        is_real = variable.rv.dtype.startswith("float")
        point[variable.rv] = Lanes(values if is_real else values.astype(variable.rv.dtype))
    return reader.constants | density.snapshot.bind(point)


def agrees(
    reader: Reader,
    graph: Variable,
    known: Mapping[Variable, Any],
    ours: Floats,
    *,
    is_log_density: bool = False,
) -> bool:
    """Whether ``ours``, as ``(lanes, elements)``, is the graph's value, or its sum for a density."""
    theirs, interpreter = _interpreted(graph, known, len(ours), is_log_density=is_log_density)
    if interpreter.failed.all():
        return True  # PyTensor has no value here to compare with
    if theirs.shape != ours.shape:
        return False
    same = _close(ours, theirs, _TOLERANCE, is_log_density).all(axis=1)
    roughly = _close(ours, theirs, _SATURATED_TOLERANCE, is_log_density) | ~np.isfinite(theirs)
    roughly |= is_log_density & (ours > theirs)  # a small probability was rounded away
    excused = interpreter.saturated & roughly.all(axis=1) & (same & ~interpreter.failed).any()
    doubtful = ~(same | excused | interpreter.failed)
    if not doubtful.any():
        return True
    output = graph.sum() if is_log_density else graph
    function = reader.compiled(output, ours.shape[1])[0]
    arguments = [known[x].values[doubtful].reshape(doubtful.sum(), -1) for x in function.shapes]
    theirs = function(np.hstack([np.zeros((doubtful.sum(), 0)), *arguments]).T).T
    # Where even the compiled graph overflows, the tape may be the more stable of the two.
    lost = ~np.isfinite(theirs) & interpreter.saturated[doubtful, None]
    return bool((_close(ours[doubtful], theirs, _TOLERANCE, is_log_density) | lost).all())


def _interpreted(
    graph: Variable, known: Mapping[Variable, Any], n_lanes: int, *, is_log_density: bool
) -> tuple[Floats, LaneInterpreter]:
    """``(lanes, elements)``, with NaN where PyTensor raises."""
    interpreter = LaneInterpreter(n_lanes)
    values = interpreter.evaluate(graph, known)
    if values is None:
        return np.full((n_lanes, 1), np.nan), interpreter
    if values.dtype == object:  # its shape differs from lane to lane
        values = np.array([np.sum(each) for each in values])
    values = values.reshape(n_lanes, -1).astype(float)
    values = add_logs(values.T)[:, None] if is_log_density else values
    return np.where(interpreter.failed[:, None], np.nan, values), interpreter


def _close(ours: Floats, theirs: Floats, tolerance: float, is_log_density: bool) -> Mask:
    same = np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True)
    if not is_log_density:
        return same
    # A log density of NaN or +inf gives no probability to compare with.
    return same | ~(theirs < np.inf) | ((theirs == -np.inf) & np.isnan(ours))


def mismatch(what: str) -> VerificationError:
    return VerificationError(
        f"ppl_bayes reads {what} differently from PyMC, so it gives no result for this model. "
        "Use pm.sample, and please report the model."
    )
