"""Changes of the Gaussian variables that leave a problem sparse, or of full rank.

In ``level = cumsum(c * x + e)`` every level uses all earlier x. With the levels s as the
variables, x_t = (s_t - s_(t-1) - e_t) / c_t, each term uses two, and the Jacobian is the product
of 1 / |c_t|. The slot of x_t then stands for s_t. A running sum of such levels, as in a trend with a
wandering slope, is a second change of the same kind.

A ``ZeroSumNormal`` is integrated in its own coordinates, of which it has one fewer than elements.
"""

import numpy as np

from ppl_bayes.base.arrays import Indices, NodeIds
from ppl_bayes.collapse.groups import Group
from ppl_bayes.graph.expressions.features import replace_nodes
from ppl_bayes.graph.expressions.linear_forms import AffineForms
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, substitute
from ppl_bayes.graph.expressions.rewrites import are_equal
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_SHORTEST_CHAIN = 12  # below which a dense matrix costs no more


def gaussian_terms(density: Density, groups: list[Group]) -> list[Indices]:
    """Each group's terms, but for the check that a ``ZeroSumNormal`` sums to zero, which must hold."""
    zero_sum = [n for n, x in enumerate(density.variables.values()) if x.family == "ZeroSumNormal"]
    is_moot = density.is_check & np.isin(density.owners, zero_sum)
    return [group.terms[~is_moot[group.terms]] for group in groups]


class LinearMap:
    """The ``sites`` of some Gaussian groups, as the nodes ``natural`` of new variables.

    Attributes
    ----------
    slots : for each group, those of its new variables
    log_jacobian : terms
    sums : for each site that now stands for a level, that level as it was written
    """

    def __init__(self, coordinates: Unconstrained, groups: list[Group]) -> None:
        self._density, tape = coordinates.density, coordinates.tape
        self.sites = np.array([site for group in groups for site in group.sites], int)
        self._is_mapped = is_mapped = coordinates.has_transform
        self._natural = np.where(is_mapped, coordinates.natural, self._density.inputs)
        self.slots = [
            sorted(coordinates.slots_of(own[is_mapped[own]]).union(own[~is_mapped[own]].tolist()))
            for own in (np.array(group.sites, int) for group in groups)
        ]
        self.log_jacobian = np.zeros(0, int)
        self.sums: dict[int, int] = {}
        self._chains: list[NodeIds] = []  # the steps of each running sum, as they were written
        self._levels = np.zeros(0, int)  # and all their sums, of the new variables
        self._used: set[int] = set()
        for steps, sums in tape.running_sums:
            if len(steps) >= _SHORTEST_CHAIN and len(self.sites):
                self._add_chain(tape, steps, sums)

    @property
    def natural(self) -> NodeIds:
        return self._natural[self.sites]

    def _add_chain(self, tape: Tape, written: NodeIds, sums: NodeIds) -> None:
        """If each step has a Gaussian variable of its own, but for a few at the start."""
        used = np.intersect1d(Program(tape, written).slots, self.sites)
        if self._is_mapped[used].any():
            return
        is_linked = not self._used.isdisjoint(used.tolist())
        steps = self.rewrite(tape, written) if is_linked else written
        try:
            forms = AffineForms.of(tape, steps, self.sites)
        except NotScalarError:
            return
        slots, counts = np.unique(forms.slots, return_counts=True)
        entries = np.flatnonzero(np.isin(forms.slots, slots[(counts == 1) & (slots >= 0)]))
        rows, first = np.unique(forms.rows[entries], return_index=True)
        entries, n_leading = entries[first], len(steps) - len(rows)
        is_by_state = self._density.discrete[Program(tape, forms.coefficients[entries]).slots].any()
        if len(rows) <= n_leading or rows[0] != n_leading or is_by_state:
            return
        own = forms.slots[entries]
        self._used.update(used.tolist())
        self.sums |= dict(zip(own.tolist(), sums[n_leading:].tolist()))
        slopes = tape.apply(Op.MUL, forms.coefficients[entries], tape.const(forms.scales[entries]))
        rest = substitute(tape, steps, own, np.full(len(own), tape.zero))
        leading = [tape.reduce(Op.ADD, rest[: count + 1]) for count in range(n_leading)]
        levels = np.array([tape.zero, *leading, *self._density.inputs[own]])
        moves = tape.apply(Op.SUB, tape.apply(Op.SUB, levels[1:], levels[:-1]), rest)[n_leading:]
        old = tape.apply(Op.DIV, moves, slopes)
        if is_linked:  # one change of variables follows another
            changed = list(self.sums)
            self._natural[changed] = substitute(tape, self._natural[changed], own, old)
            self._levels = substitute(tape, self._levels, own, old)
        else:
            self._natural[own] = old
        logs = tape.apply(Op.NEG, tape.apply(Op.LOG, tape.apply(Op.ABS, slopes)))
        self.log_jacobian = np.append(self.log_jacobian, logs)
        self._chains.append(written)
        self._levels = np.append(self._levels, levels[1:])

    def rewrite(self, tape: Tape, nodes: NodeIds) -> NodeIds:
        """The same expressions, of the new variables."""
        inputs = self._density.inputs[self.sites]
        is_changed = self.natural != inputs
        new = dict(zip(inputs[is_changed].tolist(), self.natural[is_changed].tolist()))
        # A question reads the running sums anew.
        lasts = np.array([steps[-1] for steps, _ in tape.running_sums])
        ends = np.cumsum([len(steps) for steps in self._chains])
        for steps, end in zip(self._chains, ends):
            for number in np.flatnonzero(are_equal(tape, lasts, np.full_like(lasts, steps[-1]))):
                others, sums = tape.running_sums[number]
                if len(others) == len(steps) and are_equal(tape, others, steps).all():
                    new |= dict(zip(sums.tolist(), self._levels[end - len(steps) : end].tolist()))
        if not new:
            return nodes
        program = Program(tape, nodes)
        old = np.intersect1d(program.nodes[: program.n_variable], list(new))
        rebuilt = replace_nodes(tape, program, old, np.array([new[x] for x in old.tolist()], int))
        return rebuilt.reshape(nodes.shape)
