"""A grammar cut at a small depth, as a space whose formulas are listed. That gives its PyMC model."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from ppl_bayes.base.arrays import Array, Floats
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.grammar import likelihood
from ppl_bayes.learners.concepts.grammar.problem import GrammarProblem
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.grammar.sampler import Visits, truths
from ppl_bayes.learners.concepts.listed import ListedProblem
from ppl_bayes.learners.concepts.spaces import Slot, Space, require_listable
from ppl_bayes.learners.rows import pack

_N_RATES = 4000  # cells for the noise, each far narrower than its posterior on a million rows
_MAX_FORMULAS = 3000  # so that the model is solved and sampled in seconds


def derivations(productions: Productions, symbol: int, depth: int) -> Iterator[tuple[int, ...]]:
    """Depth counts the user's symbols."""
    depth -= symbol < productions.n_named
    for each in productions.of(symbol) if depth >= 0 else ():
        parts = [derivations(productions, child, depth) for child in productions.children[each]]
        yield from (sum(chosen, (each,)) for chosen in itertools.product(*parts))


class Cut(Space):
    """Each formula keeps its prior, given that it is among these. Those that read alike are one."""

    def __init__(self, productions: Productions) -> None:
        self.productions, self.depth, self.size = productions, 0, 0
        counts = dict.fromkeys(productions.order, 0)
        for depth in itertools.count():
            before = dict(counts)
            for symbol in productions.order:
                if depth or symbol >= productions.n_named:
                    known = before if symbol < productions.n_named else counts
                    children = (productions.children[each] for each in productions.of(symbol))
                    counts[symbol] = sum(math.prod(known[x] for x in each) for each in children)
            if self.size and (counts[0] > _MAX_FORMULAS or counts == before or depth > 50):
                break
            self.depth, self.size = depth, counts[0]

    def slots(self, columns: Sequence[Attribute]) -> list[Slot]:
        require_listable(self.size, "formulas at the grammar's least depth")
        productions, formulas, priors = self.productions, {}, dict[str, float]()
        for each in derivations(productions, 0, self.depth):
            formulas[words := productions.words(each)] = each
            priors[words] = priors.get(words, 0.0) + math.exp(productions.log_prior(each))

        def passes(cells: Cells, tests: slice) -> Array:
            found = productions.passes(cells)
            return np.array([productions.holds(x, found) for x in list(formulas.values())[tests]])

        counts = np.array(list(priors.values()))
        return [Slot("formula", list(priors), passes, np.zeros(len(priors)), counts=counts)]


def model_draws(
    problem: GrammarProblem, listed: ListedProblem, drawn: Visits, rng: np.random.Generator
) -> xr.DataTree:
    """Formulas that were drawn within the cut, as the variables of its model."""
    words = pd.Index(map(problem.productions.words, drawn.derivations))
    values = {listed.variable(0): pd.Index(listed.slots[0].words).get_indexer(words)[drawn.visits]}
    if problem.noise is None:
        values["noise"] = _noise_draws(problem, drawn, rng)
    draws = xr.Dataset({name: (("chain", "draw"), x) for name, x in values.items()})
    return xr.DataTree.from_dict({"posterior": draws})


def _noise_draws(problem: GrammarProblem, drawn: Visits, rng: np.random.Generator) -> Floats:
    """Of an unknown noise rate, given each drawn formula."""
    tables = pack(truths(problem.productions, drawn.derivations, problem.points.passes))
    tables, which = np.unique(tables, axis=0, return_inverse=True)
    labels = problem.labelled._replace(log_weights=np.zeros(1), by_errors=np.zeros((0, 2)))
    edges, rates = np.linspace(0, 0.5, _N_RATES + 1), rng.random(drawn.visits.shape)
    logs = [
        likelihood.fits(tables, labels._replace(rates=x))[0]
        for x in (edges[1:, None] + edges[:-1, None]) / 2
    ]
    for table, sums in enumerate(softmax(logs, axis=0).cumsum(axis=0).T):
        own = which[drawn.visits] == table
        rates[own] = np.interp(rates[own], np.append(0, sums), edges)
    return rates
