"""Rewrites each element of a prior or likelihood as a row that a conjugate family can add up.

========  ===========================  ===========================================
kind      row                          contributes
========  ===========================  ===========================================
shares    (probability, count)         probability ** count
rate      (rate, events, exposure)     rate ** events * exp(-rate * exposure)
gaussian  (residual,)                  exp(-residual ** 2 / 2), over its scale
power     (site, exponent)             site ** exponent
========  ===========================  ===========================================

A row of a variable's own prior holds the prior's parameters, which count as one more than that.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable

from ppl_bayes.arrays import Array
from ppl_bayes.collapse.groups import Group
from ppl_bayes.graph.expressions import linear_algebra
from ppl_bayes.graph.expressions.indexing import Nodes, gather
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import scopes
from ppl_bayes.graph.expressions.tape import NotScalarError
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.distributions import family, parameters


class NotConjugateError(Exception):
    """The group has no closed form that is recognised."""


@dataclass(frozen=True)
class Rows:
    kind: str
    owner: int
    nodes: Array  # (columns, rows)
    repeats: Array


class RowFinder:
    """Reads each variable once, and hands its rows to the groups whose sites they use."""

    def __init__(self, density: Density, groups: list[Group]) -> None:
        self._density = density
        self._group_of = {site: group for group in groups for site in group.sites}
        self._read: dict[int, dict[Group, Rows] | None] = {}

    def rows(self, group: Group) -> list[Rows]:
        density = self._density
        owners = set(density.owners[group.terms].tolist())
        owners -= {o for o in owners if family(density.owner_list[o]) == "HalfFlat"}
        own = {density.variable_of[site].rv for site in group.sites}
        owners |= {
            density.owner_list.index(rv) for rv in own if family(rv) not in ("Flat", "HalfFlat")
        }
        found = []
        for owner in sorted(owners):
            if owner not in self._read:
                self._read[owner] = self._by_group(owner)
            by_group = self._read[owner]
            if by_group is None or group not in by_group:
                raise NotConjugateError
            found.append(by_group[group])
        return found

    def _by_group(self, owner: int) -> dict[Group, Rows] | None:
        try:
            kind, parts = _rows_of(self._density, self._density.owner_list[owner])
        except (NotConjugateError, NotScalarError):
            return None
        stacked = [np.array(np.broadcast_arrays(*part)).reshape(len(part), -1) for part in parts]
        nodes, repeats = np.unique(np.hstack(stacked), axis=1, return_counts=True)
        used = scopes(Program(self._density.tape, nodes.T))
        members, refused = defaultdict(list), set()
        homes: dict[tuple[object, ...], list[Group]] = {}
        for row in range(nodes.shape[1]):
            key = tuple(used[row * len(nodes) : (row + 1) * len(nodes)])
            if key not in homes:
                sites = set().union(*key)
                homes[key] = list({self._group_of[s] for s in sites if s in self._group_of})
                refused |= {g for g in homes[key] if not sites <= {*g.sites, *g.scope}}
            for group in homes[key]:
                members[group].append(row)
        return {
            group: Rows(kind, owner, nodes[:, rows], repeats[rows])
            for group, rows in members.items()
            if group not in refused
        }


def upper_bound(density: Density, rv: Variable) -> float:
    """The one constant upper end of a Uniform, or else NaN."""
    high = parameters(density.reader, rv)[1]
    ends = np.unique(np.where(density.tape.is_const(high), density.tape.value[high], np.nan))
    return float(ends[0]) if len(ends) == 1 else np.nan


def _rows_of_terms(density: Density, owner: Variable) -> tuple[str, list[tuple[Array, ...]]]:
    """A random walk or a Potential: all squares with negative weights, or all multiples of logs."""
    tape, mine = density.tape, np.flatnonzero(density.owners == density.owner_list.index(owner))
    terms = density.terms[[t for t in mine if not density.discrete[list(density.scopes[t])].all()]]
    weighted = (tape.op[terms] == Op.MUL) & tape.is_const(tape.b[terms])
    core, weight = (
        np.where(weighted, tape.a[terms], terms),
        np.where(weighted, tape.value[tape.b[terms]], 1),
    )
    if len(terms) and ((tape.op[core] == Op.SQR) & (weight < 0)).all():
        return "gaussian", [(tape.apply(Op.MUL, tape.a[core], tape.const(np.sqrt(-2 * weight))),)]
    if len(terms) and (tape.op[core] == Op.LOG).all():
        return "power", [(tape.a[core], tape.const(weight))]
    raise NotConjugateError


def _rows_of(density: Density, rv: Variable) -> tuple[str, list[tuple[Array, ...]]]:
    name = family(rv) if rv in density.snapshot.values else None
    if name is None:
        return _rows_of_terms(density, rv)
    tape, x, params = density.tape, density.reader.nodes(rv), parameters(density.reader, rv)
    one = np.broadcast_to(tape.one, x.shape)

    def minus(a: Array, b: Array) -> Array:
        return tape.apply(Op.SUB, a, b)

    def inverse(a: Array) -> Array:
        return tape.apply(Op.DIV, tape.one, a)

    def trials(p: Array, successes: Array, failures: Array) -> tuple[str, list[tuple[Array, ...]]]:
        return "shares", [(p, successes), (minus(tape.one, p), failures)]

    is_prior = rv.name in density.variables and not density.variables[rv.name].discrete
    match name, params:
        case "Beta", [a, b] if is_prior:
            return trials(x, a, b)
        case "Uniform", [low, _] if (
            is_prior and upper_bound(density, rv) <= 1 and tape.is_const(low, 0).all()
        ):
            return trials(x, one, one)
        case "Dirichlet", [concentration] if is_prior:
            return "shares", [(x, concentration)]
        case "Bernoulli", [p]:
            return trials(p, x, minus(one, x))
        case "Binomial", [n, p]:
            return trials(p, x, minus(n, x))
        case "Geometric", [p]:
            return trials(p, one, minus(x, one))
        case "NegativeBinomial", [n, p]:
            return trials(p, np.broadcast_arrays(n, x)[0], x)
        case "Multinomial", [_, p]:
            return "shares", [(p, x)]
        case "Categorical", [p]:
            row = np.broadcast_to(np.arange(p[..., 0].size).reshape(p.shape[:-1]), x.shape)
            value = tape.value[x].astype(int) if tape.is_const(x).all() else None
            index = Nodes(x) if value is None else np.clip(value, 0, p.shape[-1] - 1)
            picked = gather(tape, Nodes(p.reshape(-1, p.shape[-1])), (row, index))[0]
            # Values that were never seen must have a conjugate form too, or they cut the support.
            return "shares", [(picked, one), (np.unique(p), np.asarray(tape.zero))]
        case "Poisson", [rate]:
            return "rate", [(rate, x, one)]
        case (("Gamma" | "Exponential"), [*shape, scale]):
            events = shape[0] if shape else one
            return "rate", [
                (x, events, inverse(scale)) if is_prior else (inverse(scale), events, x)
            ]
        case "InverseGamma", [shape, scale] if is_prior:
            return "rate", [(x, shape, scale)]
        case "Normal", [mean, sd]:
            return "gaussian", [(tape.apply(Op.DIV, minus(x, mean), sd),)]
        case "LogNormal", [mean, sd] if rv in density.snapshot.observed:
            return "gaussian", [(tape.apply(Op.DIV, minus(tape.apply(Op.LOG, x), mean), sd),)]
        case "MvNormal", [mean, covariance]:
            if tape.is_const(covariance).all():
                try:
                    factor = tape.const(np.linalg.cholesky(tape.value[covariance]))
                except np.linalg.LinAlgError:
                    raise NotConjugateError from None
            else:
                factor = linear_algebra.cholesky(tape, covariance)
            return "gaussian", [
                (linear_algebra.solve_lower(tape, factor, minus(x, mean)[..., None]),)
            ]
    raise NotConjugateError
