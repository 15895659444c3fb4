"""Solves a model whose continuous sites fall into small or conjugate groups, given the discrete ones.

    p(data) = sum over discrete z of  f(z) * product over groups g of  integral of f_g(x_g, z) dx_g

Each integral is taken once for each state of the discrete sites that its group uses, and becomes
one more table in the sum.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl_bayes.base.arrays import Floats, LogValues, Mask
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.words import count_text
from ppl_bayes.collapse.conjugate.closed_form import MAX_MATRIX, ClosedForm, ClosedFormFinder
from ppl_bayes.collapse.conjugate.normal_posterior import ImproperPosteriorError
from ppl_bayes.collapse.conjugate.rows import NotConjugateError
from ppl_bayes.collapse.discrete.products import solve_product
from ppl_bayes.collapse.discrete.solver import MAX_TABLE, Limits, TooLargeError
from ppl_bayes.collapse.failures import TooMuchWorkError, in_users_words
from ppl_bayes.collapse.groups import Block, Group, find_groups
from ppl_bayes.collapse.quadrature import MAX_DIMENSIONS, Quadrature
from ppl_bayes.collapse.truncation import truncate
from ppl_bayes.graph.factors import Domains, group_by_scope
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.posterior.solution import Solution, Table, block_table

_NEGLIGIBLE = 32.0  # truncation aims to neglect less than exp(-this) of the posterior
_FIRST_DEPTH = _NEGLIGIBLE + 8  # enough at once, unless the evidence is below exp(-8)
_MAX_DEEPENINGS = 6
_MAX_AUDITED_LINES = 32
_TYPICAL_COUNT = 50  # values of a count that has yet to be cut
_MANY_STATES = 2**17  # of one group's scope: every quantile then searches a mixture of so many
_SLOW_SHARE = 0.05  # of the limit of work: about three seconds


class BlockSolver:
    """Gives each group its cheapest valid method, or refuses before spending anything."""

    def __init__(self, coordinates: Unconstrained, limits: Limits, method: str) -> None:
        self.coordinates, self.density = coordinates, coordinates.density
        self.limits, self.method = limits, method
        groups = find_groups(coordinates)
        finder = ClosedFormFinder(coordinates, groups)
        self.blocks: list[Block] = [
            (method != "quadrature" and finder.find(group)) or self._quadrature(group)
            for group in groups
        ]

    @property
    def is_slow(self) -> bool:
        """Whether it would take more than a few seconds, or follow jumps through several dimensions."""
        density = self.density
        high = np.where(
            density.is_count, np.minimum(density.high, density.low + _TYPICAL_COUNT), density.high
        )
        sizes = np.nan_to_num(high - density.low + 1, posinf=_TYPICAL_COUNT)
        numeric = [x for x in self.blocks if isinstance(x, Quadrature) and len(x.warped) > 1]
        if any(x.has_jumps(density.low[list(x.group.scope)]) for x in numeric):
            return True
        with np.errstate(over="ignore"):
            counts = [sizes[list(x.group.scope)].prod() for x in self.blocks]
            cost = sum(x.cost(count) for x, count in zip(self.blocks, counts))
        return cost > _SLOW_SHARE or max(counts, default=0) > _MANY_STATES

    def solve(self) -> Solution:
        density = self.density
        endless = density.discrete & np.isinf(density.high - density.low)
        try:
            if endless.any():
                return self._solve_truncated(endless)
            return self._solve_between(density.low, density.high)
        except IntractableModelError:
            # A count's far bound, the user's or that of overflow, may lie well past any prior mass.
            if (density.is_count != endless).any():
                with suppress(IntractableModelError):
                    return self._solve_truncated(density.is_count)
            raise

    def _quadrature(self, group: Group) -> Block:
        names, size = self.density.names(group.sites), len(group.coordinates)
        if self.method == "closed_form":
            raise IntractableModelError(
                f"The posterior of {names} has no closed form that ppl_bayes knows. "
                'Use method="auto".'
            )
        if size > MAX_DIMENSIONS:
            unless = "" if self.method == "quadrature" else " with no known closed form"
            raise TooMuchWorkError(
                f"{names} form {size:,} linked continuous dimensions{unless}, above the limit of "
                f"{MAX_DIMENSIONS} for quadrature. Fix some of them, or use pb.sample, which needs "
                "no exact reference."
            )
        return Quadrature(self.coordinates, group)

    def _require_affordable(self, block: Block, domains: Domains) -> None:
        scope, count = block.group.scope, domains.count(block.group.scope)
        names = self.density.names(block.group.sites)
        if count > self.limits.max_table:
            raise TooLargeError(scope, count, self.limits.max_table, count <= MAX_TABLE)
        if isinstance(block, ClosedForm) and block.matrix_size > MAX_MATRIX:
            raise IntractableModelError(
                f"The closed form for {names} has {block.n_rows:,} rows, and for "
                f"{len(block.group.sites):,} linked elements the limit is "
                f"{MAX_MATRIX // (len(block.group.sites) + 1):,}. Use fewer rows, or pb.sample."
            )
        if block.cost(count) > 1:
            allowed = int(count / block.cost(count))
            each = (
                f"once for each of the {count_text(count)} states of {self.density.names(scope)}; "
                f"the limit at this size is {allowed:,}"
                if allowed
                else f"over {self.density.count_rows(block.group.terms):,} terms, which takes "
                f"{block.cost(1):.2g} times the limit of work"
            )
            raise TooMuchWorkError(
                f"{names} would have to be integrated {each}. Use fewer states or less data, or "
                "use pb.sample."
            )

    def _spare_audits(self, domains: Domains) -> None:
        """In one dimension the scan leaves an audit little to find, and many audits take long."""
        lines = [x for x in self.blocks if isinstance(x, Quadrature) and len(x.warped) == 1]
        if sum(domains.count(block.group.scope) for block in lines) > _MAX_AUDITED_LINES:
            for block in lines:
                block.is_audited = False

    def _log_mass(self, number: int, values: Floats, domains: Domains) -> LogValues:
        group = self.blocks[number].group
        try:
            return self.blocks[number].log_mass(values)
        except NotConjugateError:  # its form was right, but its coefficients are not
            self.blocks[number] = self._quadrature(group)
            self._require_affordable(self.blocks[number], domains)
            return self.blocks[number].log_mass(values)
        except ImproperPosteriorError:
            raise IntractableModelError(
                f"The posterior of {self.density.names(group.sites)} is improper: "
                "the data do not determine every variable that has a flat prior. Use proper priors."
            ) from None

    def _solve_between(self, low: Floats, high: Floats) -> Solution:
        density = self.density
        domains = Domains.between(low, high, density.discrete)
        masses: dict[int, LogValues] = {}

        def table(number: int) -> Table:
            def scores(values: Floats) -> LogValues:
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
            self._spare_audits(domains)
            tables = [table(number) for number in range(len(self.blocks))]
            solver = solve_product(density.tape, domains, terms, tables, self.limits, method)
        stored = [masses[number] for number in range(len(self.blocks))]
        return Solution(
            self.coordinates, domains, list(self.blocks), solver, self.limits, stored, domains
        )

    def _solve_truncated(self, counts: Mask) -> Solution:
        depth = _FIRST_DEPTH
        for _ in range(_MAX_DEEPENINGS):
            cut = truncate(self.coordinates, counts, depth)
            solution = self._solve_between(cut.low, cut.high)
            shortfall = cut.log_neglected - solution.solver.log_total + _NEGLIGIBLE
            if shortfall <= 0:
                return replace(solution, log_neglected=cut.log_neglected)
            # Evidence that is tiny only because the cut is too near grows as the cut moves out.
            depth += min(shortfall + 1, 7 * depth)
        raise IntractableModelError(
            f"The data are impossible, or need values of {self.density.names(np.flatnonzero(counts))} "
            f"whose prior probability is below exp(-{depth:.0f}). Check the data and the prior."
        )
