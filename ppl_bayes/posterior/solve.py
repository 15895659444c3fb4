"""``exact_posterior``: reads a model, solves it by the cheapest valid method, and freezes the result."""

import numpy as np
import pymc as pm

from ppl_bayes.base.arguments import require_choice, require_count, require_jobs
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.failures import TooMuchWorkError
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.reading import read_model
from ppl_bayes.graph.pymc.tracer import MAX_ROWS
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.blocks import BlockSolver
from ppl_bayes.posterior.impossible import impossible_data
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
    try:
        solution = _solve(coordinates, limits, method)
    except IntractableModelError:
        _refuse_long_data(density)
        raise
    if solution.solver.log_total == -np.inf:
        raise impossible_data(density, solution.domains, limits)
    return Posterior(solution)


def _solve(coordinates: Unconstrained, limits: Limits, method: str) -> Solution:
    """Without nesting if that is quick, since it leaves more questions exact; else either way."""
    if method == "nested":
        return _solve_nested(coordinates, limits)
    if method != "auto" or coordinates.density.discrete.all():
        return BlockSolver(coordinates, limits, method).solve()
    nested_failure = None
    try:
        blocks = BlockSolver(coordinates, limits, method)
        if blocks.is_slow:
            try:
                return _solve_nested(coordinates, limits)
            except IntractableModelError as failure:
                nested_failure = failure
        return blocks.solve()
    except IntractableModelError as failure:
        try:
            if nested_failure is None:
                return _solve_nested(coordinates, limits)
        except IntractableModelError as second_failure:
            nested_failure = second_failure
        raise (nested_failure if isinstance(failure, TooMuchWorkError) else failure) from None


def _solve_nested(coordinates: Unconstrained, limits: Limits) -> Solution:
    from ppl_bayes.posterior.nested import solve_nested  # numba is slow to import

    return solve_nested(coordinates, limits)


def _refuse_long_data(density: Density) -> None:
    """A likelihood that was too long to read hides its form, so any other reason would mislead."""
    for owner in density.owner_list:
        if owner in density.too_long:
            raise IntractableModelError(
                f"`{owner.name}` has more than {MAX_ROWS:,} distinct rows. That is the limit unless "
                "one formula of the same variables serves every row, with no indexing by row and "
                "no free variable for each. Use fewer rows, or pb.sample."
            ) from None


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
