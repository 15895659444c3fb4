"""Picks the cheapest valid method for each part of a model, or refuses before spending anything."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pymc as pm

from ppl_bayes.arrays import Array
from ppl_bayes.collapse.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.conjugate.linear_gaussian import ImproperPosteriorError
from ppl_bayes.collapse.conjugate.rows import NotConjugateError, RowFinder
from ppl_bayes.collapse.discrete.products import solve_product
from ppl_bayes.collapse.discrete.solver import Limits, TooLargeError
from ppl_bayes.collapse.groups import Block, Group, find_groups
from ppl_bayes.collapse.truncation import truncate
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.impossible import impossible_data
from ppl_bayes.exact.posterior import ExactPosterior
from ppl_bayes.exact.quadrature.block import MAX_DIMENSIONS, Quadrature
from ppl_bayes.exact.solution import Solution, Table, block_table, in_users_words
from ppl_bayes.graph.factors import Domains, group_by_scope
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.pymc.verify import read_model
from ppl_bayes.posterior import Posterior
from ppl_bayes.runtime import count_text, require_choice, require_count, require_jobs

METHODS = ("auto", "enumeration", "elimination", "closed_form", "quadrature", "mixed")
_NEGLIGIBLE = 32.0  # truncation aims to neglect less than exp(-this) of the posterior


def exact_posterior(
    model: pm.Model | None = None,
    *,
    method: str = "auto",
    max_states: int = 100_000_000,
    n_jobs: int = -1,
    progressbar: bool = True,
) -> Posterior:
    """Compute the posterior of an unchanged PyMC model, without sampling.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context. It is not changed.
    method : {"auto", "enumeration", "elimination", "closed_form", "quadrature", "mixed"}
        "auto" takes the cheapest that applies. Any other is used or refused.
    max_states : int
        The most states to enumerate, or table entries to hold in an elimination.
    n_jobs : int
        Workers for enumeration; -1 is all. They follow ``joblib.parallel_config``, and by default
        are threads. The result depends on neither.
    progressbar : bool
        Whether a long enumeration shows its progress.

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
    limits = Limits(int(max_states), n_jobs, progressbar)
    density, coordinates = read_model(model)
    _require_applicable(method, density)
    if density.tape.is_const(density.terms, -np.inf).any():
        raise impossible_data(density, None, limits)
    solution = _solve(coordinates, limits, method)
    if solution.solver.log_total == -np.inf:
        raise impossible_data(density, solution.domains, limits)
    return ExactPosterior(solution)


def _solve(coordinates: Unconstrained, limits: Limits, method: str) -> Solution:
    density, planner = coordinates.density, _Planner(coordinates, limits, method)
    endless = density.discrete & np.isinf(density.high - density.low)
    try:
        return (
            planner.solve_truncated(endless)
            if endless.any()
            else planner.solve(density.low, density.high)
        )
    except IntractableModelError:
        # A count's far bound, the user's or that of overflow, may lie well past any prior mass.
        if (density.is_count != endless).any():
            with suppress(IntractableModelError):
                return _Planner(coordinates, limits, method).solve_truncated(density.is_count)
        raise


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


class _Planner:
    def __init__(self, coordinates: Unconstrained, limits: Limits, method: str) -> None:
        self.coordinates, self.density = coordinates, coordinates.density
        self.limits, self.method = limits, method
        self.groups = find_groups(coordinates)
        rows = RowFinder(self.density, self.groups)
        self.blocks = [self._block(group, rows) for group in self.groups]

    def _block(self, group: Group, rows: RowFinder) -> Block:
        if self.method != "quadrature":
            try:
                return ClosedForm(self.coordinates, group, rows.rows(group))
            except NotConjugateError:
                pass
        return self._quadrature(group)

    def _quadrature(self, group: Group) -> Block:
        names, size = self.density.names(group.sites), len(group.coordinates)
        if self.method == "closed_form":
            raise IntractableModelError(
                f"The posterior of {names} has no closed form that ppl_bayes knows. "
                'Use method="auto".'
            )
        if size > MAX_DIMENSIONS:
            unless = "" if self.method == "quadrature" else " with no known closed form"
            raise IntractableModelError(
                f"{names} form {size:,} linked continuous dimensions{unless}, above the limit of "
                f"{MAX_DIMENSIONS} for quadrature. Use conjugate priors, fix some of them, or use "
                "pb.sample, which needs no exact reference."
            )
        return Quadrature(self.coordinates, group)

    def _require_affordable(self, block: Block, domains: Domains) -> None:
        scope, count = block.group.scope, domains.count(block.group.scope)
        if count > self.limits.max_table:
            raise TooLargeError(scope, count, self.limits.max_table)
        if block.cost(count) > 1:
            allowed = int(count / block.cost(count))
            each = (
                f"once for each of the {count_text(count)} states of {self.density.names(scope)}; "
                f"the limit at this size is {allowed:,}"
                if allowed
                else f"over {len(block.group.terms):,} terms, which is more than the limit of work"
            )
            raise IntractableModelError(
                f"{self.density.names(block.group.sites)} would have to be integrated {each}. "
                "Use conjugate priors, fewer states or less data, or use pb.sample."
            )

    def _log_mass(self, number: int, values: Array, domains: Domains) -> Array:
        try:
            return self.blocks[number].log_mass(values)
        except NotConjugateError:  # its form was right, but its coefficients are not
            self.blocks[number] = self._quadrature(self.groups[number])
            self._require_affordable(self.blocks[number], domains)
            return self.blocks[number].log_mass(values)
        except ImproperPosteriorError:
            raise IntractableModelError(
                f"The posterior of {self.density.names(self.groups[number].sites)} is improper: "
                "the data do not determine every variable that has a flat prior. Use proper priors."
            ) from None

    def solve(self, low: Array, high: Array) -> Solution:
        density = self.density
        domains = Domains.between(low, high, density.discrete)
        masses: dict[int, Array] = {}

        def table(number: int) -> Table:
            def scores(values: Array) -> Array:
                return masses.setdefault(number, self._log_mass(number, values, domains))

            return block_table(self.blocks[number], domains, scores)

        discrete = [
            i for i, scope in enumerate(density.scopes) if all(s in domains.sizes for s in scope)
        ]
        terms = group_by_scope(
            density.terms[discrete], [density.scopes[i] for i in discrete], domains
        )
        method = self.method if self.method in ("enumeration", "elimination") else "auto"
        with in_users_words(density, domains, "The exact posterior"):
            for block in self.blocks:
                self._require_affordable(block, domains)
            tables = [table(number) for number in range(len(self.blocks))]
            solver = solve_product(density.tape, domains, terms, tables, self.limits, method)
        stored = [masses[number] for number in range(len(self.blocks))]
        return Solution(
            self.coordinates, domains, self.blocks, solver, self.limits, stored, domains
        )

    def solve_truncated(self, counts: Array) -> Solution:
        depth = _NEGLIGIBLE + 8
        for _ in range(6):
            cut = truncate(self.coordinates, counts, depth)
            solution = replace(self.solve(cut.low, cut.high), log_neglected=cut.log_neglected)
            shortfall = cut.log_neglected - solution.solver.log_total + _NEGLIGIBLE
            if shortfall <= 0:
                return solution
            # Evidence that is tiny only because the cut is too near grows as the cut moves out.
            depth += min(shortfall + 1, 7 * depth)
        raise IntractableModelError(
            f"The data are impossible, or need values of {self.density.names(np.flatnonzero(counts))} "
            f"whose prior probability is below exp(-{depth:.0f}). Check the data and the prior."
        )
