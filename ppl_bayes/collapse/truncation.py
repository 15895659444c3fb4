"""Cuts unbounded counts off, with a proven bound on the posterior mass that this neglects.

The neglected part of the evidence is at most the prior probability that some count passes its cut,
times the largest value that the likelihood can take anywhere. The tails are bounded as in
Chernoff (1952), "A measure of asymptotic efficiency for tests of a hypothesis based on the sum of
observations":  P(X >= k) <= min over t of E[exp(t (X - k))].
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy.special import xlogy

from ppl_bayes.base.arrays import Floats, Mask, NodeIds
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.pymc.distributions import (
    family,
    is_custom,
    mixture_components,
    truncated_from_below,
)
from ppl_bayes.graph.pymc.sites import FreeVariable
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_WAY_OUT = (
    "Bound it yourself, with pm.Truncated(..., upper=) or pm.DiscreteUniform, or use pb.sample."
)


@dataclass(frozen=True)
class Truncation:
    low: Floats
    high: Floats
    log_neglected: float  # a bound on the evidence left out


def truncate(coordinates: Unconstrained, counts: Mask, depth: float) -> Truncation:
    """Cut the ``counts``, and what they depend on, where the prior's tail is below ``exp(-depth)``."""
    low, high = _supports(coordinates)
    names = coordinates.density.names(np.flatnonzero(counts))
    ceiling = _likelihood_ceiling(coordinates, low, high, names)
    low, high, n_cuts = _cut_priors(coordinates, counts, depth, low, high)
    return Truncation(low, np.maximum(low, high), ceiling + np.log(n_cuts) - depth)


def prior_cuts(
    coordinates: Unconstrained,
    counts: Mask,
    depth: float,
    held: list[int],
    least: Floats,
    most: Floats,
) -> Floats:
    """The upper ends of such cuts, while the ``held`` sites lie between the least and the most."""
    low, high = _supports(coordinates)
    low[held], high[held] = least, most
    return _cut_priors(coordinates, counts, depth, low, high)[1]


def _supports(coordinates: Unconstrained) -> tuple[Floats, Floats]:
    density, tape, natural = coordinates.density, coordinates.tape, coordinates.natural
    low = np.where(density.discrete, density.low, np.fmax(tape.low[natural], -np.inf))
    return low, np.where(density.discrete, density.high, np.fmin(tape.high[natural], np.inf))


def _cut_priors(
    coordinates: Unconstrained, counts: Mask, depth: float, low: Floats, high: Floats
) -> tuple[Floats, Floats, int]:
    """Parents first, since a child's tail is heaviest at the ends of its parents' ranges."""
    density, n_cuts = coordinates.density, 0
    for variable in density.variables.values():
        sites = variable.sites.ravel()
        if not (np.isinf(high - low) | counts)[sites].any():
            continue
        ends = _cuts_of(coordinates, variable, depth, low, high)
        if (
            variable.discrete
            and np.isinf(high - low)[sites].any()
            and not np.isfinite(ends[1]).all()
        ):
            low, high = density.narrowed(low, high)  # a parent's cut may be what bounds it
        low[sites], high[sites] = np.fmax(low[sites], ends[0]), np.fmin(high[sites], ends[1])
        n_cuts += 2 * len(sites)
        if variable.discrete and np.isinf(high - low)[sites].any():
            raise IntractableModelError(
                f"`{variable.name}` has infinitely many values, and no bound is known on the prior "
                f"probability of the large ones. {_WAY_OUT}"
            )
    return low, high, n_cuts


def _cuts_of(
    coordinates: Unconstrained, variable: FreeVariable, depth: float, low: Floats, high: Floats
) -> list[Floats]:
    def range_of(x: Variable) -> list[Floats]:
        return _range(coordinates, coordinates.density.reader.nodes(x), low, high)

    with np.errstate(all="ignore"):
        ends = _cuts(variable.rv, range_of, depth, is_count=variable.discrete)
    return [np.broadcast_to(end, variable.sites.shape).ravel() for end in ends]


def _range(coordinates: Unconstrained, nodes: NodeIds, low: Floats, high: Floats) -> list[Floats]:
    program = Program(coordinates.tape, nodes)
    ends = program.bounds(low[program.slots, None], high[program.slots, None])
    return [end.reshape(nodes.shape) for end in ends]


def _likelihood_ceiling(coordinates: Unconstrained, low: Floats, high: Floats, names: str) -> float:
    """A bound on the log likelihood. A discrete observation has a probability of at most 1."""
    density, total = coordinates.density, 0.0
    for owner, nodes in density.elementwise.items():
        if owner in density.snapshot.free:
            improper = density.variables[owner.name].family in ("Flat", "HalfFlat")
            total += np.inf if improper or is_custom(owner) else 0.0
        elif (
            owner in density.snapshot.potentials
            or is_custom(owner)
            or not density.snapshot.is_discrete(owner)
        ):
            total += _range(coordinates, nodes, low, high)[1].sum()
        if not total < np.inf:
            raise IntractableModelError(
                f"{names} has infinitely many values, and the large ones cannot be neglected, "
                f"because no upper bound is known on the term `{owner.name}`. {_WAY_OUT}"
            )
    return total


_TAILS = (
    "Poisson", "NegativeBinomial", "Geometric", "Gamma", "Exponential", "Normal", "HalfNormal",
    "LogNormal", "DiracDelta", "Bernoulli", "Binomial", "BetaBinomial", "DiscreteUniform",
    "Categorical",
)  # fmt: skip


def _cuts(
    rv: Variable,
    range_of: Callable[[Variable], list[Floats]],
    depth: float,
    *,
    is_count: bool = True,
    given_floor: bool = False,
) -> tuple[Any, Any]:
    """Chernoff bounds, at the parameters that make the tail heaviest. NaN where there is none."""
    if is_count and (parts := mixture_components(rv)):
        cuts = [_cuts(part, range_of, depth, given_floor=given_floor)[1] for part in parts]
        if len(parts) == 1 and np.ndim(cuts[0]):
            return np.nan, np.max(cuts[0], axis=-1)
        return np.nan, reduce(np.maximum, cuts)
    if is_count and (truncated := truncated_from_below(rv)):
        # A log-concave count passes any floor by no more than it passes zero.
        base, floor = truncated
        rest = _cuts(base, range_of, depth, given_floor=True)[1]
        return np.nan, np.maximum(range_of(floor)[1], 0) + rest
    name = family(rv)
    match (
        name,
        [range_of(x) for x in (rv.owner.op.dist_params(rv.owner) if name in _TAILS else ())],
    ):
        case "DiracDelta", [(least, most)]:
            return least, most
        case "Bernoulli", _:
            return 0.0, 1.0
        case "Categorical", [(p, _)]:
            return 0.0, p.shape[-1] - 1.0
        case (("Binomial" | "BetaBinomial"), [(_, trials), *_]):
            return 0.0, trials
        case "DiscreteUniform", [(least, _), (_, most)]:
            return least, most
        case "Poisson", [(_, rate)]:
            return np.nan, np.ceil(_beyond(rate, lambda k: k - rate - xlogy(k, k / rate), depth))
        case (("NegativeBinomial" | "Geometric"), [*successes, (p, _)]):
            n = successes[0][1] if successes else 1.0
            n = np.maximum(n, 1) if given_floor else n  # below 1 it is not log-concave

            def log_tail(k: Floats) -> Floats:
                return xlogy(n, p * (n + k) / n) + xlogy(k, (1 - p) * (n + k) / k)

            mean = np.where(p > 0, n * (1 - p) / p, np.nan)
            return np.nan, np.ceil(_beyond(mean, log_tail, depth)) + 1
        case (("Gamma" | "Exponential"), [*shape, (_, scale)]):
            a = shape[0][1] if shape else np.ones_like(scale)
            return np.nan, scale * _beyond(a, lambda x: a - x + xlogy(a, x / a), depth)
        case (("Normal" | "HalfNormal" | "LogNormal"), [(least, most), (_, sd)]):
            reach = sd * np.sqrt(2 * depth)
            ends = least - reach, most + reach
            return (np.exp(ends[0]), np.exp(ends[1])) if name == "LogNormal" else ends
    return np.nan, np.nan


def _beyond(mean: Floats, log_tail: Callable[[Floats], Floats], depth: float) -> Floats:
    """A point above the mean where the bound on the tail has fallen to ``exp(-depth)``."""
    candidates = np.add.outer(1.05 ** np.arange(750), np.maximum(mean, 0))
    found = np.where(log_tail(candidates) <= -depth, candidates, np.inf).min(axis=0)
    return np.where(found < np.inf, found, np.nan)
