"""Answers a question about a quantity exactly if its structure allows, and else from draws.

Each function takes a branch of the solution. Its result has the quantity's shape last.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, NodeIds, Probabilities
from ppl_bayes.base.errors import unless_refused
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.pymc.quantities import Quantity
from ppl_bayes.posterior.laws import choice as laws
from ppl_bayes.posterior.laws import quantiles
from ppl_bayes.posterior.laws.distribution import Distribution, Law
from ppl_bayes.posterior.queries import events, tables
from ppl_bayes.posterior.queries.drawn import Drawn, warn_of_estimate
from ppl_bayes.posterior.queries.shortest import shortest_interval, shortest_run
from ppl_bayes.posterior.solution import Solution

_CURVE_POINTS = 160


def _exact_or_drawn(
    solution: Solution,
    nodes: NodeIds,
    what: str,
    exact: Callable[[], Floats],
    ask: Callable[[Law], Floats],
    *leading: int,
) -> Floats:
    found = unless_refused(exact)
    return estimate(solution, nodes, what, ask, *leading)[0] if found is None else found


def estimate(
    solution: Solution, nodes: NodeIds, what: str, ask: Callable[[Law], Floats], *leading: int
) -> tuple[Floats, Floats]:
    """From draws, with a warning. Returns the standard errors too."""
    drawn = Drawn(solution, nodes)
    found, errors = drawn.estimate(nodes, ask, *leading)
    if np.isfinite(found).any():
        warn_of_estimate(what, drawn.count, errors)
    return found, errors


def mean(solution: Solution, nodes: NodeIds, what: str) -> Floats:
    """NaN where it does not exist. ``what`` names it in a warning."""
    return _exact_or_drawn(
        solution, nodes, what, lambda: laws.mean(solution, nodes), lambda law: law.mean()
    )


def sd(solution: Solution, quantity: Quantity) -> Floats:
    nodes, what = quantity.nodes, f"The SD of `{quantity.name}`"
    return _exact_or_drawn(
        solution, nodes, what, lambda: laws.sd(solution, nodes), lambda law: law.sd()
    )


def of_distribution(
    solution: Solution,
    nodes: NodeIds,
    what: str,
    ask: Callable[[Distribution], Floats],
    *leading: int,
) -> Floats:
    def exact() -> Floats:
        return laws.of_distributions(solution, nodes, ask, *leading)

    found = _exact_or_drawn(solution, nodes, what, exact, ask, *leading)
    if np.isnan(found).any():
        raise ValueError(f"{what} does not exist: it is undefined (NaN) at some possible states.")
    return found


def _by_table(
    solution: Solution, quantity: Quantity, ask: Callable[[Floats, Probabilities], Floats]
) -> Floats:
    values, chances = tables.marginal(solution, quantity)
    chances = chances[: quantity.nodes.size]
    found = np.array([ask(values.astype(float), row) for row in chances])
    return found.T.reshape(-1, *quantity.nodes.shape)


def _is_step_function(solution: Solution, quantity: Quantity) -> bool:
    return quantity.is_whole and not events.is_of_discrete_sites(solution, quantity.nodes)


def quantile(solution: Solution, quantity: Quantity, levels: Probabilities) -> Floats:
    if _is_step_function(solution, quantity):
        return _by_table(solution, quantity, lambda x, p: quantiles.of_atoms(x, p, levels))
    what = f"The quantile of `{quantity.name}`"
    return of_distribution(
        solution, quantity.nodes, what, lambda law: law.quantiles(levels), len(levels)
    )


def cdf(solution: Solution, quantity: Quantity, x: Floats) -> Probabilities:
    if _is_step_function(solution, quantity):
        return _by_table(solution, quantity, lambda values, p: p @ (values[:, None] <= x))
    what = f"The CDF of `{quantity.name}`"
    found = of_distribution(solution, quantity.nodes, what, lambda law: law.cdf(x[:, None]), len(x))
    return np.clip(found, 0, 1)


def density(solution: Solution, quantity: Quantity, x: Floats) -> Floats:
    if tables.is_tabular(solution, quantity):
        return _by_table(
            solution, quantity, lambda values, p: p @ np.isclose(values[:, None], x, 1e-15, 0)
        )
    what = f"The density of `{quantity.name}`"
    return of_distribution(
        solution, quantity.nodes, what, lambda law: law.density(x[:, None]), len(x)
    )


def hdi(solution: Solution, quantity: Quantity, prob: float) -> Floats:
    if tables.is_tabular(solution, quantity):
        return _by_table(solution, quantity, lambda x, p: shortest_run(x, p, prob))
    what = f"The HDI of `{quantity.name}`"
    return of_distribution(
        solution, quantity.nodes, what, lambda law: shortest_interval(law, prob), 2
    )


def curve(solution: Solution, quantity: Quantity) -> Floats:
    """For a picture, ``(3, points, ...)``: places that cover the mass, the density, and the CDF."""

    def ask(law: Distribution) -> Floats:
        tail = max(1e-3, 20 / solution.accuracy.effective_size)
        levels = special.ndtr(np.linspace(-1, 1, 13) * -special.ndtri(tail))
        knots = law.quantiles(levels)
        # Some places follow the mass, and the rest are even, for the gaps between modes.
        by_mass = np.linspace(knots[:-1], knots[1:], 8, endpoint=False).reshape(-1, knots.shape[1])
        even = np.linspace(knots[0], knots[-1], _CURVE_POINTS + 2 - len(by_mass))[1:]
        x = np.sort(np.vstack([by_mass, even]), axis=0)
        return np.array([x, law.density(x), law.cdf(x)])

    what = f"The density of `{quantity.name}`"
    exact = partial(laws.of_distributions, solution, quantity.nodes, ask, 3, _CURVE_POINTS + 1)
    if (found := unless_refused(exact)) is not None:
        return found
    drawn = Drawn(solution, quantity.nodes)
    found, errors = drawn.estimate(quantity.nodes, ask, 3, _CURVE_POINTS + 1)
    warn_of_estimate(what, drawn.count, np.median(errors[1], axis=0))
    return found


def summary(solution: Solution, quantities: Sequence[Quantity], levels: Probabilities) -> Floats:
    """Rows of means, SDs and quantiles, over all the quantities' elements."""
    if not any(_is_step_function(solution, each) for each in quantities):
        nodes = np.concatenate([np.zeros(0, int), *(each.nodes.ravel() for each in quantities)])
        if (found := unless_refused(partial(laws.summary, solution, nodes, levels))) is not None:
            return found
    columns = []
    for each in quantities:
        centre = mean(solution, each.nodes, f"The mean of `{each.name}`")
        rows = [centre, sd(solution, each), *quantile(solution, each, levels)]
        columns.append(np.reshape(rows, (len(rows), -1)))
    return np.hstack(columns)


def probability(solution: Solution, values: Mapping[Any, Any]) -> float:
    """That the quantities all take these values."""
    if (found := unless_refused(partial(events.probability, solution, values))) is not None:
        return found
    tape, wanted = solution.density.tape, events.wanted_values(solution, values)
    tests = [events.equal(tape, quantity.nodes, value).ravel() for quantity, value in wanted]
    event = np.asarray(tape.reduce(Op.MIN, np.concatenate(tests)))
    return float(mean(solution, event, "That probability"))
