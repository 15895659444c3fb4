"""The conditional laws of weighted sums of inner sites, in each lane of a nested posterior."""

from collections import defaultdict

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, NodeIds
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.inner.conjugate import SharesPart
from ppl_bayes.collapse.inner.gaussian import GaussianPart
from ppl_bayes.collapse.inner.laws import Normals, Rescaled, ScalarLaws
from ppl_bayes.collapse.inner.part import Given, Part, adder
from ppl_bayes.graph.expressions.linear_forms import AffineForms
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.posterior.nested import NestedSolution


class InnerSums:
    """Nodes in the outer coordinates that are affine in the ``inner`` sites, given a lane."""

    def __init__(self, solution: NestedSolution, nodes: NodeIds, inner: Indices) -> None:
        tape, part_of = solution.density.tape, solution.collapsed.part_of
        self._forms = forms = AffineForms.of(tape, nodes, inner)
        self._coefficients = Program(tape, forms.coefficients)
        # One entry for each pair of a row and a site, sorted by row.
        (self._rows, self._sites), entry = np.unique(
            [forms.rows, forms.slots], axis=1, return_inverse=True
        )
        self._merge = adder(entry.ravel(), len(self._rows), forms.scales)
        self._entries: dict[Part | None, list[int]] = defaultdict(list, {None: []})
        for place, site in enumerate(self._sites.tolist()):
            self._entries[part_of.get(site)].append(place)
        self.has_variances = not any(
            len(np.unique([self._rows[x], part.simplex[part.places(self._sites[x])]], axis=1).T)
            < len(x)
            for part, x in self._entries.items()
            if isinstance(part, SharesPart)
        )

    def _add(self, entries: list[int], values: Floats) -> Floats:
        return adder(self._rows[entries], self._forms.n_rows) @ values

    def _terms(self, given: Given) -> tuple[Floats, list[tuple[list[int], ScalarLaws]]]:
        """The offsets, and for each part its independent summands: one a row if they are Gaussian."""
        slopes = self._merge @ given.run(self._coefficients)
        found: list[tuple[list[int], ScalarLaws]] = []
        for part, entries in self._entries.items():
            sites = self._sites[entries]
            if isinstance(part, GaussianPart):
                first = np.flatnonzero(np.diff(self._rows[entries], prepend=-1))
                law = part.laws_of_sums(
                    given, np.append(first, len(entries)), sites, slopes[entries]
                )
                found.append(([entries[k] for k in first], law))
            elif part:
                found.append(
                    (
                        entries,
                        Rescaled(part.laws(given, sites), 0 * slopes[entries], slopes[entries]),
                    )
                )
        return self._add(self._entries[None], slopes[self._entries[None]]), found

    def moments(self, given: Given) -> tuple[Floats, Floats]:
        means, terms = self._terms(given)
        variances = np.zeros(means.shape)
        for entries, law in terms:
            mean, variance = law.moments()
            means, variances = (
                means + self._add(entries, mean),
                variances + self._add(entries, variance),
            )
        return means, variances

    def laws(self, given: Given, names: str) -> ScalarLaws:
        if all(part is None or isinstance(part, GaussianPart) for part in self._entries):
            return Normals(*self.moments(given))
        offsets, terms = self._terms(given)
        if len(terms) > 1 or not np.array_equal(self._rows[terms[0][0]], np.arange(len(offsets))):
            raise IntractableModelError(
                f"That sum of {names} has no exact law here, only a mean and an SD."
            )
        return Rescaled(terms[0][1], offsets, np.ones(offsets.shape))
