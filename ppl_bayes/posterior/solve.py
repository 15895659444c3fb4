"""``exact_posterior``: reads a model, solves it by the cheapest valid method, and freezes the result."""

from functools import partial

import numpy as np
import pymc as pm

from ppl_bayes.base.arguments import require_choice, require_count, require_jobs
from ppl_bayes.base.errors import IntractableModelError, outcome
from ppl_bayes.collapse.collapser import with_best_split
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.failures import TooMuchWorkError
from ppl_bayes.collapse.integrators import QUADRATURE
from ppl_bayes.collapse.split import fewest_dimensions
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.tracer import MAX_ROWS
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.direct import is_slow, plan_directly, solve_directly
from ppl_bayes.posterior.impossible import impossible_data
from ppl_bayes.posterior.nested import solve_nested
from ppl_bayes.posterior.posterior import Posterior
from ppl_bayes.posterior.solution import Solution

MAX_STATES = 100_000_000
METHODS = ("auto", "enumeration", "elimination", "closed_form", "quadrature", "mixed", "nested")


def exact_posterior(
    model: pm.Model | None = None,
    *,
    method: str = "auto",
    max_states: int = MAX_STATES,
    n_jobs: int = -1,
    progressbar: bool = True,
) -> Posterior:
    """Compute the posterior of an unchanged PyMC model, without sampling.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context. It is not changed.
    method : {"auto", "enumeration", "elimination", "closed_form", "quadrature", "mixed", "nested"}
        "auto" takes the cheapest that applies. Any other is used or refused. "nested"
        integrates over up to three outer variables, with the rest summed or integrated out inside.
    max_states : int
        The most states to enumerate, or table entries to hold in an elimination.
    n_jobs : int
        Workers for enumeration; -1 is all. They follow ``joblib.parallel_config``, and by default
        are threads. The result depends on neither.
    progressbar : bool
        Whether long work shows its progress.

    Raises
    ------
    IntractableModelError
        If no method fits within the limits.
    ImpossibleDataError
        If the data have probability zero.

    Examples
    --------
    >>> with pm.Model():
    ...     cancer = pm.Bernoulli("cancer", 0.008)
    ...     _ = pm.Bernoulli("test", pm.math.switch(cancer, 0.98, 0.03), observed=1)
    ...     exact = exact_posterior()
    >>> round(exact.probability({"cancer": 1}), 4)
    0.2085
    """
    require_choice("method", method, METHODS)
    if isinstance(max_states, float) and max_states.is_integer():
        max_states = int(max_states)
    require_count("max_states", max_states)
    require_jobs(n_jobs)
    return solve_exactly(read_model(model)[1], Limits(int(max_states), n_jobs, progressbar), method)


def solve_exactly(coordinates: Unconstrained, limits: Limits, method: str) -> Posterior:
    density = coordinates.density
    _require_applicable(method, density)
    if density.tape.is_const(density.terms, -np.inf).any():
        raise impossible_data(density, None, limits)
    if isinstance(solution := _solve(coordinates, limits, method), IntractableModelError):
        raise _too_long(density) or solution
    if solution.log_mass == -np.inf:
        raise impossible_data(density, solution.domains, limits)
    return Posterior(solution)


def _solve(
    coordinates: Unconstrained, limits: Limits, method: str
) -> Solution | IntractableModelError:
    """Without nesting if that is quick, since it leaves more questions exact; else either way."""
    work = partial(solve_nested, QUADRATURE)
    nested = partial(with_best_split, coordinates, limits, fewest_dimensions, work)
    if method == "nested":
        return outcome(nested)
    plan = plan_directly(coordinates, limits, method)
    direct = partial(solve_directly, plan, method)
    if method != "auto" or coordinates.density.discrete.all():
        return outcome(direct)
    is_quick = not (isinstance(plan, IntractableModelError) or is_slow(plan))
    refusals = {}
    for way in (direct, nested) if is_quick else (nested, direct):
        if not isinstance(found := outcome(way), IntractableModelError):
            return found
        refusals[way] = found
    # Mere size is better explained by what remains after nesting.
    return refusals[nested if isinstance(refusals[direct], TooMuchWorkError) else direct]


def _too_long(density: Density) -> IntractableModelError | None:
    """A likelihood that was too long to read hides its form, so any other reason would mislead."""
    for owner in density.owner_list:
        if owner in density.too_long:
            return IntractableModelError(
                f"`{owner.name}` has more than {MAX_ROWS:,} distinct rows. That is the limit unless "
                "one formula of the same variables serves every row, with no indexing by row and "
                "no free variable for each. Use fewer rows, or pb.sample."
            )
    return None


def _require_applicable(method: str, density: Density) -> None:
    discrete, real = np.flatnonzero(density.discrete), np.flatnonzero(~density.discrete)
    if method in ("enumeration", "elimination") and len(real):
        cause = f"{density.names(real)} is continuous"
    elif method in ("closed_form", "quadrature") and len(discrete):
        cause = f"{density.names(discrete)} is discrete"
    elif method == "mixed" and not (len(real) and len(discrete)):
        cause = f"the model has no {'discrete' if len(real) else 'continuous'} variable"
    else:
        return
    raise IntractableModelError(f'method="{method}" does not apply: {cause}. Use method="auto".')
