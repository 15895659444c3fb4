"""Builds the cheaper solver for a product of discrete terms and tables.

Both give Z = sum over states x of the product over factors f of f(x). Enumeration takes time in
proportion to the number of states, and elimination to the entries of its tables.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from ppl_bayes.base.arrays import NodeIds
from ppl_bayes.collapse.discrete.enumeration import Enumeration
from ppl_bayes.collapse.discrete.ordering import entries, plan
from ppl_bayes.collapse.discrete.solver import (
    MAX_PRACTICAL_STATES,
    AnyFactor,
    DiscreteSolver,
    Limits,
    TooLargeError,
)
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.factors import Domains, PendingFactor, lazy_factor, tabulate

_ALWAYS_ENUMERATED = 2**16  # quicker than loading the compiled elimination
_STORED = 2**23  # entries that an enumeration may keep in tables: 64 MB
_WORK_PER_STATE = 3000  # scalar operations, at max_states
_STATES_PER_ENTRY = 8  # roughly, the states enumerated for the cost of one entry eliminated


def solve_product(
    tape: Tape,
    domains: Domains,
    terms: Mapping[Scope, NodeIds],
    tables: Sequence[PendingFactor],
    limits: Limits,
    method: str = "auto",
) -> DiscreteSolver:
    """Nothing is tabulated, and no table asked for, until the whole is known to fit.

    ``terms`` are nodes of the log density, by the sites that they use. Each of ``tables`` is a
    scope, and a function that makes the factor over it.
    """
    sizes = {site: size for site, size in domains.sizes.items() if size > 1}
    n_states = domains.count(sizes)
    fits, is_practical = n_states <= limits.max_states, n_states <= MAX_PRACTICAL_STATES
    if method == "enumeration" and not fits:
        raise TooLargeError(list(sizes), n_states, limits.max_states, is_practical)
    if method == "elimination" or (
        method == "auto" and not (fits and n_states <= _ALWAYS_ENUMERATED)
    ):
        try:
            order = plan([*terms, *(scope for scope, _ in tables)], sizes, limits)
        except TooLargeError as failure:
            if method == "elimination" or not fits:
                from ppl_bayes.collapse.discrete.with_sums import eliminate_with_sums

                with suppress(TooLargeError):
                    if found := eliminate_with_sums(tape, domains, terms, tables, limits):
                        return found
                failure.can_be_raised |= method == "auto" and is_practical
                raise
        else:
            if (
                method == "elimination"
                or not fits
                or n_states > _STATES_PER_ENTRY * entries(order, sizes)
            ):
                from ppl_bayes.collapse.discrete.elimination import (
                    Elimination,  # numba is slow to import
                )

                factors = tabulate(tape, terms, domains) + [make() for _, make in tables]
                return Elimination.of(factors, order, sizes, limits)
    by_size = sorted(terms, key=domains.count)
    n_stored = int((np.cumsum([float(domains.count(scope)) for scope in by_size]) <= _STORED).sum())
    lazy: list[AnyFactor] = []
    if large := by_size[n_stored:]:
        scope = tuple(sorted(set().union(*large)))
        factor = lazy_factor(tape, scope, np.concatenate([terms[each] for each in large]), domains)
        if n_states * factor.cost > limits.max_states * _WORK_PER_STATE:
            allowed = limits.max_states * _WORK_PER_STATE // factor.cost
            can_be_raised = n_states * factor.cost <= MAX_PRACTICAL_STATES * _WORK_PER_STATE
            raise TooLargeError(scope, n_states, allowed, can_be_raised)
        lazy.append(factor)
    stored = tabulate(tape, {scope: terms[scope] for scope in by_size[:n_stored]}, domains)
    return Enumeration([*stored, *lazy, *(make() for _, make in tables)], sizes, limits)
