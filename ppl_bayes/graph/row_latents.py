"""The log likelihood of each row, with what belongs to that row alone summed or integrated out.

    log p(y_i | the rest) = log integral of p(y_i | z_i) g(z_i)  -  log integral of g(z_i)

Here g is the product of all other terms that use z_i. Given its own z_i, a row seems far better
predicted than it would be if it were left out, and Pareto's k need not show that.

Li, Qiu, Zhang and Feng (2016), "Approximating cross-validatory predictive evaluation in Bayesian
latent variable models with integrated IS and WAIC".
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ppl_bayes.base.arrays import Floats, Indices, NodeIds, Points, States
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program, rebuild
from ppl_bayes.graph.expressions.structure import Scope, distinct, entries_of, scopes
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_MOST_LINKED = 64  # elements of one term, beyond which moving them one at a time is too dear
_MOST_STATES = 4096  # of one row
_NEWTON_STEPS, _BISECTIONS, _LEVELS = 10, 12, 7
_TOLERANCE = 0.01  # nats between a rule and one of half its nodes, whose error is the larger
_VALUES = 2**21  # held at once


@dataclass(frozen=True)
class _Own:
    """A row's discrete sites with their lowest values and counts, and its continuous slot, if any."""

    sites: Scope
    lows: tuple[float, ...]
    counts: tuple[int, ...]
    slot: int | None


class RowLatents:
    """Of the ``rows``, which are nodes on the coordinates' tape. It writes to that tape.

    Of a row's continuous elements, one is integrated out. ``kept`` are the sites that are not.
    """

    def __init__(self, coordinates: Unconstrained, rows: NodeIds, states: States) -> None:
        density, rows = coordinates.density, _unchecked(coordinates.tape, rows)
        self._coordinates, self._rows, self._states = coordinates, rows, states
        numbers, sites = entries_of(scopes(Program(density.tape, rows)))
        sizes = np.array([x.sites.size for x in density.variable_of])
        is_observed = np.isin(
            density.owners, [*map(density.owner_list.index, density.snapshot.observed)]
        )
        self._others = np.flatnonzero(~is_observed & ~density.is_check)
        terms, used = entries_of(distinct([density.scopes[x] for x in self._others])[0])
        owners = _owners(numbers, sites, terms, used, density.n_sites)
        # With one row, there is nothing to leave out.
        is_own = (
            (owners >= 0)
            & np.array([x.sites.ndim > 0 for x in density.variable_of])
            & (len(rows) > 1)
        )
        is_free, is_seen = is_own.copy(), np.isin(np.arange(density.n_sites), sites)
        is_free[used[np.bincount(terms, is_own[used])[terms] > _MOST_LINKED]] = False
        by_row = defaultdict(list)
        for site in np.flatnonzero(is_free).tolist():
            by_row[int(owners[site])].append(site)
        users = np.bincount(entries_of(coordinates.site_scopes)[1])
        self._own, self._row_of = dict[int, _Own](), dict[int, int]()
        for row, own in by_row.items():
            whole, ends = [], list[tuple[float, int]]()
            for site in (x for x in own if density.discrete[x]):
                spread = 100 + 4 * np.abs(states[site]).max()  # for a count with no end
                low, high = max(density.low[site], -spread), min(density.high[site], spread)
                if (high - low + 1) * np.prod([n for _, n in ends]) <= _MOST_STATES:
                    whole.append(site)
                    ends.append((low, int(high - low + 1)))
            slots = {x: coordinates.site_scopes[x] for x in own if not density.discrete[x]}
            real = [x for x, each in slots.items() if len(each) == 1 and users[each[0]] == 1]
            real = sorted(real, key=lambda x: (not is_seen[x], -sizes[x]))[:1]
            if whole or real:
                lows, counts = zip(*ends) if ends else ((), ())
                self._own[row] = _Own(
                    tuple(whole), lows, counts, slots[real[0]][0] if real else None
                )
                self._row_of |= dict.fromkeys(whole + real, row)
        self.removed = list(self._row_of)
        self.kept = np.setdiff1d(np.flatnonzero(is_own), self.removed)

    @np.errstate(all="ignore")
    def log_likelihoods(self) -> Floats:
        """``(rows, lanes)``. A row whose integral does not settle is NaN."""
        program = Program(self._coordinates.tape, self._rows)
        found = program(self._states[program.slots])
        points = self._coordinates.from_natural(self._states) if self._own else found
        for rows in self._batches():
            for level in range(_LEVELS):
                found[rows], coarse = self._integrated(rows, points, level)
                is_settled = (np.abs(found[rows] - coarse) < _TOLERANCE).all(axis=1)
                if not (rows := np.array(rows)[~is_settled].tolist()):
                    break
            found[rows] = np.nan
        return found

    def _batches(self) -> Iterator[list[int]]:
        """Rows of one form that share no term, so that all can be moved at once."""
        import networkx as nx  # slow to import

        linked, density = nx.Graph(), self._coordinates.density
        linked.add_nodes_from(self._own)
        for term in self._others:
            rows = {self._row_of[x] for x in density.scopes[term] if x in self._row_of}
            linked.add_edges_from(itertools.combinations(sorted(rows), 2))
        batches = defaultdict(list)
        for row, colour in nx.greedy_color(linked).items():
            own = self._own[row]
            # Counts are rounded up, since a value beyond a site's range has no weight.
            counts = tuple(n if n < 64 else 1 << (n - 1).bit_length() for n in own.counts)
            batches[colour, counts, own.slot is None].append(row)
        yield from batches.values()

    def _integrated(self, rows: list[int], points: Points, level: int) -> Floats:
        """``(2, rows, lanes)``, by a fine and a coarse rule."""
        coordinates, density = self._coordinates, self._coordinates.density
        own, place = [self._own[row] for row in rows], {row: k for k, row in enumerate(rows)}
        place_of = {site: place[row] for site, row in self._row_of.items() if row in place}
        others = np.append(density.terms[self._others], coordinates.jacobians)
        used = [density.scopes[x] for x in self._others] + [
            (x,) for x in coordinates.jacobian_sites
        ]
        targets = np.array([max([-1, *(place_of.get(x, -1) for x in each)]) for each in used], int)
        nodes = coordinates.rewrite(np.append(self._rows[rows], others[targets >= 0]))
        program, targets = Program(coordinates.tape, nodes), targets[targets >= 0]
        add = sparse.csr_array(
            (np.ones(len(targets)), (targets, np.arange(len(targets)))), (len(rows), len(targets))
        )
        whole = np.searchsorted(program.slots, np.array([x.sites for x in own], int))
        real = np.searchsorted(program.slots, [x.slot for x in own if x.slot is not None])
        lows, counts = np.array([x.lows for x in own]), np.array([x.counts for x in own], int)
        points = points[np.searchsorted(coordinates.slots, program.slots)]
        widths = np.nan_to_num(points[real].std(axis=1, keepdims=True)) + 1e-9 * np.abs(
            points[real, :1]
        )
        found = []
        for some in np.array_split(points, 1 + points.shape[1] * program.cost // _VALUES, axis=1):
            totals, start = np.full((2, 2, len(rows), some.shape[1]), -np.inf), some[real]
            for state in np.ndindex(*counts.max(axis=0)):
                some[whole] = (lows + np.minimum(state, counts - 1))[..., None]

                def heights(x: Floats, with_row: bool, some: Points = some) -> Floats:
                    some[real] = x
                    values = program(some)
                    total = add @ values[len(rows) :] + (values[: len(rows)] if with_row else 0)
                    return np.where(total < np.inf, total, -np.inf)

                both = [
                    _log_integrals(heights, each, start, widths, level) for each in (True, False)
                ]
                is_valid = (np.array(state) < counts).all(axis=1, keepdims=True)
                totals = np.logaddexp(totals, np.where(is_valid, both, -np.inf))
            found.append(totals[0] - totals[1])
        return np.concatenate(found, axis=-1)


def _owners(rows: Indices, sites: Indices, terms: Indices, used: Indices, n_sites: int) -> Indices:
    """Each site's one row, or else -1. From the pairs of rows and their sites, and of other terms and theirs.

    A site that no row uses belongs to one if all the rows' own sites that share a term with it do.
    """

    def matrix(a: Indices, b: Indices, shape: tuple[int, int]) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(a)), (a, b)), shape)

    reached = matrix(sites, rows, (n_sites, rows.max(initial=0) + 1))
    uses = matrix(terms, used, (terms.max(initial=0) + 1, n_sites))
    while True:
        counts = np.diff(reached.indptr)
        owners = np.where(counts == 1, np.append(reached.indices, 0)[reached.indptr[:-1]], -1)
        own, unreached = (sparse.diags_array(1.0 * (counts == n)) for n in (1, 0))
        if not (new := (uses @ unreached).T @ (uses @ own @ reached)).count_nonzero():
            return owners
        reached = sparse.csr_array(reached + new)
        reached.eliminate_zeros()


def _unchecked(tape: Tape, nodes: NodeIds) -> NodeIds:
    """PyMC checks the parameters of all rows at once, which would make each depend on them all."""
    while True:
        program = Program(tape, nodes)
        if not len(places := np.flatnonzero(tape.op[program.nodes] == Op.CHECK)):
            return nodes
        nodes = rebuild(tape, program, places, tape.a[program.nodes[places]])


def _log_integrals(
    heights: Callable[[Floats, bool], Floats], with_row: bool, x: Floats, widths: Floats, level: int
) -> Floats:
    """By the trapezoid rule in sinh, around the peak above x. With no x, the heights themselves.

    Each level has half the step and a longer reach. The second rule is both coarser and shorter.
    """
    top = heights(x, with_row)
    if not len(x):
        return np.array([top, top])
    for _ in range(_NEWTON_STEPS):
        up, down = heights(x + widths, with_row), heights(x - widths, with_row)
        # Where the density ends on one side, there is no curvature to tell a width by.
        bend = np.where(np.isinf(up) != np.isinf(down), 1, np.fmax(2 * top - up - down, 1 / 16))
        step = widths * np.clip(np.nan_to_num((up - down) / (2 * bend)), -8, 8)
        trials = np.array([top, heights(x + step, with_row), up, down])
        x = x + np.choose(trials.argmax(axis=0), [0, step, widths, -widths])
        top, before, widths = trials.max(axis=0), widths, widths / np.sqrt(np.fmin(bend, 16))
        if not (np.abs(step / before) + np.abs(np.log(widths / before)) > 0.5).any():
            break

    def at(t: Floats | float) -> Floats:
        return heights(x + widths * np.sinh(t), with_row) + np.log(np.cosh(t))

    step, last = 0.2 / 2**level, (26 + 6 * level) * 2**level  # 90 widths, at first
    reach, sums = last * step, np.full((2, *top.shape), -np.inf)
    low, high = (_end(at, np.linspace(side * reach, 0, last + 1), top) for side in (-1, 1))
    for node in range(2 * last + 1):
        logs = at(t := low + (high - low) * node / (2 * last)) - np.log(2) * (
            node % (2 * last) == 0
        )
        sums[0] = np.logaddexp(sums[0], logs)
        if node % 2 == 0:
            sums[1] = np.logaddexp(sums[1], np.where(np.abs(t) < reach - 1, logs, -np.inf))
    return sums + np.log(np.multiply.outer([0.5, 1], widths * (high - low) / last))


def _end(at: Callable[[Floats | float], Floats], inwards: Floats, top: Floats) -> Floats:
    """The outermost place with any density. A rule converges slowly across such an end."""
    inner = np.full(top.shape, np.nan)
    for t in inwards:
        inner[np.isnan(inner) & ((at(t) > -np.inf) | (t == 0))] = t
        if not np.isnan(inner).any():
            break
    outer = np.where(inner == inwards[0], inner, inner + inwards[0] - inwards[1])
    for _ in range(_BISECTIONS if (outer != inner).any() else 0):
        is_inside = at(middle := (inner + outer) / 2) > -np.inf
        inner, outer = np.where(is_inside, middle, inner), np.where(is_inside, outer, middle)
    return inner
