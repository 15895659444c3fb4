"""Sends a question about maxima to the method that can answer it."""

from collections.abc import Sequence

from pytensor.graph.basic import Variable

from ppl_bayes.base.errors import IntractableModelError, outcome, unless_refused
from ppl_bayes.posterior.direct import plan_directly, solve_directly
from ppl_bayes.posterior.hypothesis import Hypothesis
from ppl_bayes.posterior.maxima.maximiser import Maximiser
from ppl_bayes.posterior.maxima.ranking import top_of_quantities
from ppl_bayes.posterior.queries.events import defined_quantity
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

    def search(solved: Solution) -> list[Hypothesis]:
        is_discrete = all(variables[name].discrete for name in names)
        if solved.collapsed.is_nested and is_discrete and not likelihood:
            return top_of_quantities(solved, quantities, k)
        return Maximiser(solved, names, likelihood=likelihood).top(k)

    def without_nesting() -> list[Hypothesis]:
        plan = plan_directly(solution.coordinates.branch(), solution.limits, "auto")
        return search(solve_directly(plan, "auto"))

    if not isinstance(found := outcome(lambda: search(solution)), IntractableModelError):
        return found
    # Nesting may have been only the quicker way, and the slower one keeps the joint states.
    may_unnest = solution.collapsed.is_nested and not (solution.given_sites or solution.learned)
    if may_unnest and (best := unless_refused(without_nesting)):
        return best
    raise found
