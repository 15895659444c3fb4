"""A grammar cut at a small depth, as a space whose formulas are listed. That gives its PyMC model."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl_bayes.base.arrays import Array
from ppl_bayes.learners.columns import Cells
from ppl_bayes.learners.concepts.attributes import Attribute
from ppl_bayes.learners.concepts.grammar.productions import Productions
from ppl_bayes.learners.concepts.spaces import Slot, Space, require_listable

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
