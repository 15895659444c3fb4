"""Sends a question about maxima to the method that can answer it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from pytensor.graph.basic import Variable

from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.posterior.blocks import BlockSolver
from ppl_bayes.posterior.hypothesis import Hypothesis
from ppl_bayes.posterior.queries.events import defined_quantity
from ppl_bayes.posterior.queries.maximise import Search, top_of_quantities
from ppl_bayes.posterior.queries.tables import is_tabular
from ppl_bayes.posterior.solution import Solution


def best_states(
    solution: Solution, asked: Sequence[str | Variable], k: int, *, likelihood: bool
) -> list[Hypothesis]:
    """The ``k`` most probable, or most likely, values of the named quantities."""
    solution = solution.branch()
    variables = solution.density.variables
    quantities = [defined_quantity(solution, each) for each in asked]
    names = [quantity.name for quantity in quantities]
    if derived := [name for name in names if name not in variables]:
        if likelihood:
            raise ValueError(f"ml() maximises over free variables, and `{derived[0]}` is not one.")
        if real := [x.name for x in quantities if not is_tabular(solution, x)]:
            raise IntractableModelError(
                f"The continuous `{real[0]}` cannot be maximised, unless var_names has only free variables."
            )
        return top_of_quantities(solution, quantities, k)
    if solution.solver.method != "nested":
        return Search(solution, names, likelihood=likelihood).top(k)
    from ppl_bayes.posterior.queries.nested_maxima import nested_maximum  # numba is slow to import

    try:
        if all(variables[name].discrete for name in names) and not likelihood:
            return top_of_quantities(solution, quantities, k)
        return nested_maximum(cast(Any, solution), names, likelihood=likelihood)[:k]
    except IntractableModelError:
        # Nesting may have been only the quicker way, and the slower one keeps the joint states.
        if not (solution.given_sites or solution.learned):
            with suppress(IntractableModelError):
                unnested = BlockSolver(solution.coordinates, solution.limits, "auto").solve()
                return Search(unnested, names, likelihood=likelihood).top(k)
        raise
