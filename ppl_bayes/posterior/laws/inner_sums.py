"""Nodes that are, in each lane, an offset plus a weighted sum of inner variables."""

from collections.abc import Iterator

import numpy as np

from ppl_bayes.base.arrays import Floats, NodeIds
from ppl_bayes.collapse.parts.part import Given, Part, Sums, adder
from ppl_bayes.graph.expressions.linear_forms import AffineForms
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.integrate.scalar_laws import ScalarLaws
from ppl_bayes.integrate.scalar_sums import Pair, law_of_sum
from ppl_bayes.posterior.solution import Solution


class InnerSums:
    """``nodes`` are as ``Collapsed.rewrite`` leaves them. Given a lane, the parts are independent."""

    def __init__(self, solution: Solution, nodes: NodeIds) -> None:
        tape, part_of, self._count = solution.density.tape, solution.collapsed.part_of, len(nodes)
        forms = AffineForms.of(tape, nodes, np.array(list(part_of), int))
        self._coefficients = Program(tape, forms.coefficients)
        self._offsets = adder(forms.rows, len(nodes), forms.scales * (forms.slots < 0))
        self._offsets.eliminate_zeros()
        self._entries, used = {}, np.unique(forms.slots[forms.slots >= 0]).tolist()
        for part in dict.fromkeys(part_of[slot] for slot in used):
            own = np.flatnonzero(np.isin(forms.slots, part.variables))
            # One entry for each pair of a row and a variable, and one of slope zero in any other row.
            lacking, width = np.setdiff1d(np.arange(len(nodes)), forms.rows[own]), max(used) + 1
            pairs = np.append(forms.rows[own], lacking) * width
            pairs += np.append(forms.slots[own], np.full(len(lacking), forms.slots[own[0]]))
            pairs, entry = np.unique(pairs, return_inverse=True)
            merge = adder(entry[: len(own)], len(pairs), forms.scales[own])
            self._entries[part] = pairs // width, part.places(pairs % width), merge, own

    def _read(self, given: Given) -> tuple[Floats, Iterator[tuple[Part, Sums]]]:
        values = given.run(self._coefficients)
        return self._offsets @ values, (
            (part, Sums(self._count, rows, places, merge @ values[own]))
            for part, (rows, places, merge, own) in self._entries.items()
        )

    def moments(self, given: Given) -> tuple[Floats, Floats | None]:
        """``(nodes, lanes)``. The variances are None if some part has no form for them."""
        offsets, by_part = self._read(given)
        found = [
            (offsets, np.zeros(offsets.shape)),
            *(x.moments(given, sums) for x, sums in by_part),
        ]
        variances = [each for _, each in found if each is not None]
        means = np.sum([each for each, _ in found], axis=0)
        return means, np.sum(variances, axis=0) if len(variances) == len(found) else None

    def laws(self, given: Given) -> ScalarLaws | Pair | None:
        offsets, by_part = self._read(given)
        summands: list[ScalarLaws] = []
        for part, sums in by_part:
            if (own := part.summands(given, sums)) is None:
                return None
            summands += own
        return law_of_sum(offsets, summands)
