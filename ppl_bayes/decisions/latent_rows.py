"""The latent variable of a new row, such as the component of a new point in a mixture.

    P(z = k | y, data) = E[p(k, y | theta) | data] / sum over j of E[p(j, y | theta) | data]

So each new row also informs theta, but not the other new rows. Whatever of a row is not among the
new data counts as unobserved. Bishop (2006), "Pattern Recognition and Machine Learning", 4.2.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_bayes.base.arrays import Array, NodeIds
from ppl_bayes.decisions import fresh_laws
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import scopes
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.distributions import log_density
from ppl_bayes.graph.pymc.reader import Reader
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.verify import agrees, lanes_of, mismatch


def log_joints(
    density: Density, latent: FreeVariable, values: Array, data: Mapping[str, Any]
) -> NodeIds:
    """log p(z = value, the row's new observations | theta), as ``(rows, values)`` nodes."""
    snapshot, tape = density.snapshot, density.tape
    children = _children(density, latent)
    seen = [x for x in children if {y.name for y in ancestors([snapshot.values[x]])} & set(data)]
    n_rows, columns = _count_rows(density, latent, seen, data), []
    for value in values:
        reader, held = density.new_reader(data), np.full(n_rows, value, latent.rv.dtype)
        reader.fix(latent.rv, held)
        total = np.full(n_rows, tape.zero)
        for owner in [latent.rv, *seen]:
            graph = _log_density(reader, owner)
            nodes = reader.nodes(graph)
            known = lanes_of(density, reader, density.probes) | snapshot.bind({latent.rv: held})
            if nodes.shape[:1] != (n_rows,):
                raise ValueError(f"`{owner.name}` does not get one row for each of the {n_rows}.")
            program = Program(tape, nodes)
            if not agrees(reader, graph, known, program(density.probes[program.slots]).T):
                raise mismatch(f"the density of `{owner.name}` in the new rows")
            nodes = np.where(tape.op[nodes] == Op.CHECK, tape.a[nodes], nodes)
            total = tape.apply(Op.ADD, total, tape.reduce(Op.ADD, nodes.reshape(n_rows, -1)))
        columns.append(total)
    return np.column_stack(columns)


def _log_density(reader: Reader, rv: Variable) -> Variable:
    """At the value that the reader holds for it."""
    value, held = pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim), reader.constants[rv]
    reader.fix(value, held)
    return log_density(reader.snapshot, fresh_laws.resized(reader, rv, np.shape(held)), value)


def _children(density: Density, latent: FreeVariable) -> list[Variable]:
    """The observed variables that use it. Row i of each must use element i, and no other."""
    own, found = set(latent.sites.flat), []
    for owner, nodes in density.elementwise.items():
        used = [own.intersection(scope) for scope in scopes(Program(density.tape, nodes))]
        if not any(used):
            continue
        is_by_row = latent.sites.ndim == 1 and nodes.shape[:1] == latent.sites.shape
        is_by_row = is_by_row and all(
            each <= {site} for each, site in zip(used, np.repeat(latent.sites, nodes[0].size))
        )
        if not is_by_row or not (owner is latent.rv or owner in density.snapshot.observed):
            raise ValueError(
                f"A new `{latent.name}` can be predicted only if it has one element for each row, "
                f"which only that row's observations use; `{owner.name}` is not of that kind. "
                "Add the new rows to the model instead."
            )
        found += [owner] * (owner is not latent.rv)
    return found


def _count_rows(
    density: Density, latent: FreeVariable, seen: list[Variable], data: Mapping[str, Any]
) -> int:
    if seen:
        return len(density.snapshot.constants(data)[seen[0]])
    lengths = [
        len(value)
        for name, value in data.items()
        if np.shape(density.constants[density.snapshot.named[name]])[:1] == latent.sites.shape
    ]
    if not lengths:
        raise ValueError(f"None of the new data has one row for each element of `{latent.name}`.")
    return lengths[0]
