"""Sends a question about maxima to the method that can answer it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.blocks import BlockSolver
from ppl_bayes.exact.queries.events import defined_quantity
from ppl_bayes.exact.queries.maximise import Search, top_of_quantities
from ppl_bayes.exact.solution import Solution
from ppl_bayes.posterior import Hypothesis


def best_states(
    solution: Solution, names: Sequence[str], k: int, *, likelihood: bool
) -> list[Hypothesis]:
    """The ``k`` most probable, or most likely, values of the named quantities."""
    solution = solution.branch()
    variables = solution.density.variables
    if derived := [name for name in names if name not in variables]:
        if likelihood:
            raise ValueError(f"ml() maximises over free variables, and `{derived[0]}` is not one.")
        return top_of_quantities(solution, [defined_quantity(solution, x) for x in names], k)
    if solution.solver.method != "nested":
        return Search(solution, names, likelihood=likelihood).top(k)
    from ppl_bayes.exact.queries.nested_maxima import nested_maximum  # numba is slow to import

    try:
        if all(variables[name].discrete for name in names) and not likelihood:
            return top_of_quantities(solution, [defined_quantity(solution, x) for x in names], k)
        return nested_maximum(cast(Any, solution), names, likelihood=likelihood)[:k]
    except IntractableModelError:
        # Nesting may have been only the quicker way, and the slower one keeps the joint states.
        if not (solution.given_sites or solution.learned):
            with suppress(IntractableModelError):
                unnested = BlockSolver(solution.coordinates, solution.limits, "auto").solve()
                return Search(unnested, names, likelihood=likelihood).top(k)
        raise
