"""A model with its inner variables summed and integrated out, as a function of the outer ones.

    p(data, u) = |J(u)| * sum over discrete z of  f(z, u) * product over groups g of  m_g(z, u)

Here u are the outer variables' unconstrained coordinates, J is their Jacobian, and m_g is the
integral of group g's terms. Every method takes a batch of u, as ``(dimensions, lanes)``.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, LogValues, NodeIds, Points, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.collapse.discrete.batched import BatchedSum
from ppl_bayes.collapse.discrete.solver import Limits, TooLargeError
from ppl_bayes.collapse.discrete.sums import WIDE, PartialSums, with_partial_sums
from ppl_bayes.collapse.gradient import SummedGradient
from ppl_bayes.collapse.inner.conjugate import RatesPart, SharesPart
from ppl_bayes.collapse.inner.gaussian import GaussianPart
from ppl_bayes.collapse.inner.linear_maps import LinearMap, gaussian_terms
from ppl_bayes.collapse.inner.lines import LinesPart
from ppl_bayes.collapse.inner.part import Given, Part
from ppl_bayes.collapse.split import Split
from ppl_bayes.collapse.switches import HeldSum, find_switches
from ppl_bayes.collapse.tables import Tables
from ppl_bayes.graph.expressions import features
from ppl_bayes.graph.expressions.program import Program, add_logs, substitute
from ppl_bayes.graph.expressions.structure import scopes
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.factors import Domains, group_by_scope
from ppl_bayes.graph.pymc.unconstrained import Unconstrained
from ppl_bayes.graph.pymc.verify import mismatch, verify_terms

_CONJUGATE_PARTS = {part.family: part for part in (SharesPart, RatesPart)}
_WORK_PER_PASS = 2**22  # nodes times lanes, which bounds the memory
_LEAST_LANES = 8
_LEAST_ROUNDING, _MOST_ROUNDING = 1e-12, 3e-4  # of a log density: worth stating; still acceptable
_MAX_ENTRIES = 2**23  # of one lane's elimination
_ENTRY_COST = 8  # an exponential and a few additions, in nodes


class Collapsed:
    """``learned`` are further terms over discrete sites. It writes to its coordinates' tape.

    It is a ``Landscape``, for the search for peaks.

    Attributes
    ----------
    slots, warped, blocks : the outer coordinates, whether each is transformed, and their variables
    cost : of one lane, in nodes
    """

    def __init__(
        self,
        coordinates: Unconstrained,
        split: Split,
        domains: Domains,
        limits: Limits,
        learned: Sequence[int] = (),
    ) -> None:
        self.coordinates, self.density, self.split = coordinates, coordinates.density, split
        density, tape, self.domains = self.density, coordinates.tape, domains
        self.outer = np.array(split.outer, int)
        self.slots = np.unique(
            [x for site in split.outer for x in coordinates.site_scopes[site]]
        ).astype(int)
        self.warped = coordinates.warped[self.slots]
        self.blocks = coordinates.blocks(self.slots)
        self._switches = find_switches(density, domains, len(self.slots))
        self.switch_sizes = tuple(map(len, self._switches.values()))
        self.to_natural = Program(tape, coordinates.natural[self.outer], self.slots)
        self.linear_map = LinearMap(coordinates, split.gaussian)
        self._map_jacobian = self._rewrite_outer(tape, self.linear_map.log_jacobian)
        self._mapped = Program(tape, self._rewrite_outer(tape, self.linear_map.natural))
        self._log_stretch = Program(tape, self._map_jacobian, self.slots)
        self.parts = self._parts()
        self.part_of = {site: part for part in self.parts for site in part.sites.tolist()}
        self.part_of |= {
            x: part for part in self.parts for group in part.groups for x in group.sites
        }
        taken = [group.terms for part in self.parts for group in part.groups]
        own = np.setdiff1d(np.arange(len(density.terms)), np.concatenate([[], *taken]))
        jacobians = coordinates.jacobians[np.isin(coordinates.jacobian_sites, self.outer)]
        self.log_jacobian = Program(tape, jacobians, self.slots)
        terms = self._rewrite_outer(tape, np.append(density.terms[own], learned).astype(int))
        terms = np.concatenate(
            [terms, jacobians, self._map_jacobian, *(part.free_terms for part in self.parts)]
        )
        limits = Limits(min(limits.max_states, _MAX_ENTRIES), limits.n_jobs, limits.progressbar)
        self.partial_sums = sums = self._partial_sums(terms, limits)
        by_scope = group_by_scope(sums.terms, scopes(Program(tape, sums.terms)), sums.domains)
        if (
            sums.domains.count(widest := max(by_scope, key=sums.domains.count, default=()))
            > limits.max_table
        ):
            raise TooLargeError(widest, sums.domains.count(widest), limits.max_table)
        self.tables = Tables(
            tape, by_scope, sums.factors, self.parts, sums.domains, self.slots, coordinates.n_slots
        )
        sizes = {site: size for site, size in sums.domains.sizes.items() if size > 1}
        self.discrete = BatchedSum(self.tables.factors, sizes, limits)
        self.cost = int(self.tables.cost + _ENTRY_COST * self.discrete.n_entries)
        # All that the outer coordinates go into, to be looked at but never evaluated.
        shaping = ~density.is_check & ~coordinates.is_smooth_prior
        self._shape = Program(tape, coordinates.rewrite(density.terms[shaping]), coordinates.slots)

    def rewrite(self, tape: Tape, nodes: NodeIds) -> NodeIds:
        """The same expressions, of the outer coordinates and the parts' own variables."""
        return self._rewrite_outer(tape, self.linear_map.rewrite(tape, nodes))

    def _rewrite_outer(self, tape: Tape, nodes: NodeIds) -> NodeIds:
        return substitute(tape, nodes, self.outer, self.coordinates.natural[self.outer])

    def _parts(self) -> list[Part]:
        split, density, tape = self.split, self.density, self.coordinates.tape
        parts: list[Part] = [
            _CONJUGATE_PARTS[family](density, rows, lambda nodes: self._rewrite_outer(tape, nodes))
            for family, rows in split.conjugate.items()
        ]
        if split.gaussian:
            terms = density.terms[np.concatenate(gaussian_terms(density, split.gaussian))]
            parts.append(
                GaussianPart(tape, split.gaussian, self.linear_map.slots, self.rewrite(tape, terms))
            )
        if split.lines:
            parts.append(LinesPart(self.coordinates, split.lines))
        return parts

    def _partial_sums(self, terms: NodeIds, limits: Limits) -> PartialSums:
        tape, domains = self.coordinates.tape, self.domains
        used = scopes(Program(tape, terms))
        wide = {x for x in set(used) if domains.count(domains.varying(x)) > WIDE}
        is_wide = np.array([scope in wide for scope in used], bool)
        found = with_partial_sums(
            tape, terms[is_wide], domains, self.coordinates.n_slots, limits.max_states
        )
        return PartialSums(
            np.append(terms[~is_wide], found.terms), found.domains, found.factors, found.halves
        )

    def passes(self, n_lanes: int, extra_cost: int = 0) -> Iterator[slice]:
        """Runs of lanes that fit in memory together."""
        width = max(
            _LEAST_LANES, _WORK_PER_PASS // (1 + self.cost // 8 + self.tables.n_rows + extra_cost)
        )
        return (slice(start, start + width) for start in range(0, n_lanes, width))

    def log_density(self, points: Points) -> LogValues:
        return self.log_given(points, None)

    @np.errstate(all="ignore")
    def log_given(self, points: Points, states: Indices | None) -> LogValues:
        found = np.empty(points.shape[1])
        with single_threaded_blas():
            for lanes in self.passes(points.shape[1]):
                values = self.tables.values(points[:, lanes])
                total = self.tables.free.total(points[:, lanes]) + add_logs(
                    values[self.tables.constant_rows]
                )
                if states is None:
                    found[lanes] = total + self.discrete.log_totals(values)
                else:
                    found[lanes] = total + self._held.log_totals(values, states[:, lanes])
        return found

    @cached_property
    def _held(self) -> HeldSum:
        return HeldSum(self.discrete, self._switches, self.tables.n_rows)

    @cached_property
    def gradient(self) -> SummedGradient | None:
        steps = [*self.tables.free.steps, *self.tables.entries.steps]
        if self.parts or any(step.opaque for step in steps):
            return None
        return SummedGradient(self.tables, self.discrete)

    @property
    def prior_points(self) -> Points:
        return self.coordinates.prior_points(self.split.outer, self.slots.tolist())

    @property
    def prior_centre(self) -> Points:
        if not len(self.slots):
            return np.zeros((0, 1))
        return np.median(np.nan_to_num(self.prior_points), axis=1, keepdims=True)

    def points_of(self, states: States) -> Points:
        """The outer coordinates of those states that have any."""
        coordinates = self.coordinates
        points = coordinates.from_natural(states)[np.searchsorted(coordinates.slots, self.slots)]
        return points[:, np.isfinite(points).all(axis=0)]

    def _ends(self, outer: Floats, inner: Floats) -> Floats:
        """``(all coordinates, 2)``, from the ends of each outer one and of any inner one."""
        slots = self.coordinates.slots
        ends = np.tile(inner, (len(slots), 1))
        whole = slots[slots < self.density.n_sites].tolist()
        ends[: len(whole)] = self.domains.low[whole, None] + np.outer(
            np.array(self.domains.shape(whole)) - 1, [0, 1]
        )
        ends[np.searchsorted(slots, self.slots)] = outer
        return ends

    def cycles(self, low: Floats, high: Floats) -> Floats:
        low, high = self._ends(np.column_stack([low, high]), np.ones(2)).T
        return features.cycles(self._shape, low, high, self.slots)

    @cached_property
    def roughness(self) -> features.Roughness:
        low, high = self._ends(features.widest_ends(self.warped), np.array([-20.0, 20.0])).T
        return features.roughness(self._shape, low, high, self.slots)

    def given(
        self, points: Points, sites: Sequence[int] = (), values: Floats | None = None
    ) -> Given:
        """One lane for each point, with these discrete sites' values beside it."""
        rows = points if values is None else np.vstack([points, values])
        return Given(np.append(self.slots, sites).astype(int), rows, self.tables.default)

    @np.errstate(all="ignore")
    def sample(self, points: Points, rng: np.random.Generator) -> tuple[States, LogValues]:
        """Whole states at these outer values, and the log density of each one's inner part."""
        states = np.repeat(self.domains.low[:, None], points.shape[1], axis=1)
        states[self.outer], log_pdf = self.to_natural(points), np.zeros(points.shape[1])
        sites = [site for site in self.discrete.sizes if site < self.density.n_sites]
        for lanes in self.passes(points.shape[1], self.density.n_sites + self.discrete.n_entries):
            if sites:
                drawn, log_pdf[lanes] = self.discrete.sample(
                    self.tables.values(points[:, lanes]), rng
                )
                states[sites, lanes] += np.array([drawn[site] for site in sites])
            given = self.given(points[:, lanes], sites, states[sites, lanes])
            for part in self.parts:
                values, own = part.sample(given, rng)
                log_pdf[lanes] += own
                if isinstance(part, GaussianPart):
                    states[self.linear_map.sites, lanes] = self.gaussian_sites(
                        given.plus(part.sites, values)
                    )
                    log_pdf[lanes] -= self._log_stretch.total(points[:, lanes])
                else:
                    states[part.sites, lanes] = values
        return states, log_pdf

    @property
    def lines(self) -> LinesPart | None:
        return next((part for part in self.parts if isinstance(part, LinesPart)), None)

    @np.errstate(all="ignore")
    def inner_error(self, points: Points) -> float:
        """Of the log density at these typical points, from its one-dimensional integrals."""
        if (lines := self.lines) is None:
            return 0.0
        states, sites = self.sample(points, np.random.default_rng(0))[0], list(self.domains.sizes)
        gaps = lines.errors(self.given(points, sites, states[sites]))
        return 2 * float(np.nan_to_num(gaps, nan=1).mean()) + 1e-9 * len(lines.groups)

    def gaussian_sites(self, given: Given) -> Floats:
        """The sites of the linear map, from the values of its variables."""
        return given.run(self._mapped)

    @np.errstate(all="ignore")
    def verify(self, points: Points, tolerance: float) -> float:
        """Raise unless log p(outer) = log p(outer, inner) - log p(inner | outer) at drawn inner values.

        The joint density is the model's own, which is held against PyMC's at the same states.
        Returns the error that rounding causes, which shows where data lie far from zero.
        """
        states, log_pdf = self.sample(points, np.random.default_rng(0))
        verify_terms(self.density, states)
        joint, ours = self.density.program.total(states), self.log_density(points)
        gaps = np.abs(joint - log_pdf + self.log_jacobian.total(points) - ours)
        last_digits = np.where(self.density.discrete[:, None], 0, np.spacing(states))
        signs = np.random.default_rng(0).choice([-1, 1], states.shape)
        rounding = np.median(
            np.nan_to_num(
                np.abs(self.density.program.total(states + signs * last_digits) - joint), posinf=0
            )
        )
        # A draw next to a bound is rounded, which can spoil one lane but not most of them.
        gap = float(np.median(np.nan_to_num(gaps, nan=np.inf)))
        if not gap <= tolerance + 1e-10 * np.abs(joint).max() + min(100 * rounding, _MOST_ROUNDING):
            names = self.density.names(self.outer) or "the data"
            if rounding > tolerance:
                raise IntractableModelError(
                    f"The density of {names} is spoilt by rounding: some values are too large beside "
                    "their spread. Subtract a constant from the data."
                )
            raise mismatch(f"the density of {names}, with the rest integrated out,")
        return 3 * gap if rounding > _LEAST_ROUNDING else 0.0
