"""A model with its inner variables summed and integrated out, as a function of the outer ones.

    p(data, u) = |J(u)| * sum over discrete z of  f(z, u) * product over groups g of  m_g(z, u)

Here u are the outer variables' unconstrained coordinates, J is their Jacobian, and m_g is the
integral of group g's terms. Every method takes a batch of u, as ``(dimensions, lanes)``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues, NodeIds, Points, States
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.base.streams import stream
from ppl_bayes.base.workers import single_threaded_blas
from ppl_bayes.collapse.discrete.solver import Limits
from ppl_bayes.collapse.lane_sums import LaneSums
from ppl_bayes.collapse.parts.part import Given, Part, Setting
from ppl_bayes.collapse.parts.row_fits import TapeRowFits
from ppl_bayes.graph.expressions import features
from ppl_bayes.graph.expressions.curvature import are_concave
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.tape import Tape
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.verify import mismatch, verify_terms
from ppl_bayes.integrate.landscape import GradientFunction

_WORK_PER_PASS = 2**22  # nodes times lanes, which bounds the memory
_LEAST_LANES = 8
_TOLERANCE = 1e-6  # of a log density that is verified
_LEAST_ROUNDING, _MOST_ROUNDING = 1e-12, 3e-4  # of a log density: worth stating; still acceptable


class Collapsed:
    """``learned`` are further terms over discrete sites.

    A nested one is a ``Landscape``, for the search for peaks. Any other has no outer variable, and
    its one sum is left to a solver that can also rank states and condition on them.

    Attributes
    ----------
    slots, warped, placements : the outer coordinates, whether each is transformed, and their variables
    own_terms : the positions of the density's terms that belong to no part
    sums, cost : if it is nested, the sum over the discrete sites, and the work of one lane in nodes
    """

    def __init__(
        self,
        setting: Setting,
        parts: list[Part],
        domains: Domains,
        limits: Limits,
        learned: Sequence[int] = (),
    ) -> None:
        self.is_nested, self.parts, self.domains = setting.is_nested, parts, domains
        self.coordinates = coordinates = setting.coordinates.branch()
        self.density, self.limits, tape = coordinates.density, limits, coordinates.tape
        self._setting = replace(setting, coordinates=coordinates)
        self.outer, self.slots = np.array(setting.outer, int), setting.slots_of(setting.outer)
        self.warped, self.placements = (
            coordinates.warped[self.slots],
            coordinates.placements(self.slots),
        )
        self.group_of = {x: group for part in parts for group in part.groups for x in group.sites}
        self.part_of = {x: part for part in parts for x in (*part.sites, *part.variables)}
        taken = [group.terms for part in parts for group in part.groups]
        self.own_terms = np.setdiff1d(
            np.arange(len(self.density.terms)), np.concatenate([[], *taken])
        )
        self.default = np.pad(domains.low, (0, coordinates.n_slots - len(domains.low)))
        if not self.is_nested:
            return
        jacobians = coordinates.jacobians[np.isin(coordinates.jacobian_sites, self.outer)]
        self.to_natural = Program(tape, coordinates.natural[self.outer], self.slots)
        self.log_jacobian = Program(tape, jacobians, self.slots)
        own = self._setting.rewrite(
            np.append(self.density.terms[self.own_terms], learned).astype(int)
        )
        terms = np.concatenate([own, jacobians, *(part.free_terms for part in parts)])
        self.sums = LaneSums(coordinates, terms, parts, domains, self.slots, limits)
        self.cost, self.switch_sizes = self.sums.cost, self.sums.switch_sizes
        # All that the outer coordinates go into, to be looked at but never evaluated.
        shaping = self.density.terms[~self.density.is_check & ~coordinates.is_smooth_prior]
        self._shape = Program(tape, coordinates.rewrite(shaping), coordinates.slots)

    @property
    def names(self) -> str:
        """Of the outer variables."""
        return self.density.names(self.outer)

    def rewrite(self, tape: Tape, nodes: NodeIds) -> NodeIds:
        """The same expressions, of the outer coordinates and the parts' own variables."""
        for part in self.parts:
            nodes = part.rewrite(tape, nodes)
        return self._setting.rewrite(nodes, tape)

    def passes(self, n_lanes: int, extra_cost: int = 0) -> Iterator[slice]:
        """Runs of lanes that fit in memory together."""
        width = max(
            _LEAST_LANES,
            _WORK_PER_PASS // (1 + self.cost // 8 + self.sums.tables.n_rows + extra_cost),
        )
        return (slice(start, start + width) for start in range(0, n_lanes, width))

    def log_density(self, points: Points) -> LogValues:
        return self.log_given(points, None)

    @np.errstate(all="ignore")
    def log_given(self, points: Points, states: Indices | None) -> LogValues:
        found = np.empty(points.shape[1])
        with single_threaded_blas():
            for lanes in self.passes(points.shape[1]):
                held = None if states is None else states[:, lanes]
                found[lanes] = self.sums.log_totals(points[:, lanes], held)
        return found

    @property
    def gradient(self) -> GradientFunction | None:
        return self.sums.gradient

    @cached_property
    def is_log_concave(self) -> bool:
        """A marginal is, if the joint density is: Prékopa (1973)."""
        coordinates, density = self.coordinates.branch(), self.density
        if self.domains.varying(self.domains.sizes):
            return False
        terms = np.append(
            coordinates.rewrite(density.terms[~density.is_check]), coordinates.jacobians
        )
        return bool(are_concave(Program(coordinates.tape, terms), coordinates.slots).all())

    @cached_property
    def row_fits(self) -> TapeRowFits:
        coordinates, terms = self.coordinates, np.arange(len(self.density.terms))
        jacobians = coordinates.jacobians[np.isin(coordinates.jacobian_sites, self.outer)]
        return TapeRowFits(coordinates, self._setting.outer, self.slots, terms, jacobians)

    @property
    def prior_points(self) -> Points:
        return self.coordinates.prior_points(self._setting.outer, self.slots.tolist())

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
    def landmarks(self) -> list[Floats]:
        return features.landmarks(self.coordinates.tape, self._shape, self.slots, self.warped)

    @cached_property
    def roughness(self) -> features.Roughness:
        low, high = self._ends(features.widest_ends(self.warped), np.array([-20.0, 20.0])).T
        return features.roughness(self._shape, low, high, self.slots)

    def given(
        self, points: Points, sites: Sequence[int] = (), values: Floats | None = None
    ) -> Given:
        """One lane for each point, with these discrete sites' values beside it."""
        rows = points if values is None else np.vstack([points, values])
        return Given(np.append(self.slots, sites).astype(int), rows, self.default)

    @np.errstate(all="ignore")
    def sample(self, points: Points, rng: np.random.Generator) -> States:
        """Whole states at these outer values."""
        states = np.empty((self.density.n_sites, points.shape[1]))
        for lanes in self.passes(
            points.shape[1], self.density.n_sites + self.sums.discrete.n_entries
        ):
            states[:, lanes] = self._sample(points[:, lanes], rng)[0]
        return states

    def _sample(
        self, points: Points, rng: np.random.Generator
    ) -> tuple[States, Callable[[], LogValues]]:
        """Also the log density of each state's inner part."""
        states = np.repeat(self.domains.low[:, None], points.shape[1], axis=1)
        states[self.outer], discrete = self.to_natural(points), self.sums.discrete
        sites, log_chances = (
            [x for x in discrete.sizes if x < len(states)],
            np.zeros(points.shape[1]),
        )
        if sites:
            drawn, log_chances = discrete.sample(self.sums.tables.values(points), rng)
            states[sites] += np.array([drawn[site] for site in sites])
        log_pdfs = self.draw_parts(self.given(points, sites, states[sites]), states, rng)
        return states, lambda: log_chances + sum(each() for each in log_pdfs)

    def draw_parts(
        self, given: Given, states: States, rng: np.random.Generator
    ) -> list[Callable[[], LogValues]]:
        """Write draws of the inner sites into ``states``. The result gives their log densities."""
        log_pdfs = []
        for part in self.parts:
            states[part.sites], log_pdf = part.sample(given, rng)
            log_pdfs.append(log_pdf)
        return log_pdfs

    @np.errstate(all="ignore")
    def inner_errors(self, points: Points | None) -> dict[Part, float]:
        """Of the log density, from each part whose rule can be refined.

        That is at these typical points; or else at the prior's draws, weighted by the part's mass.
        """
        if not (audits := {part: part.audit for part in self.parts if part.audit}):
            return {}
        is_early = points is None
        if points is None:
            points = np.nan_to_num(self.prior_points) if len(self.slots) else np.zeros((0, 1))
        states, sites = self.sample(points, stream("audited states")), list(self.domains.sizes)
        given, found = self.given(points, sites, states[sites]), {}
        for part, audit in audits.items():
            masses, gaps = audit(given, is_early)
            weights = special.softmax(np.fmax(masses, -1e300)) if is_early else 1 / len(gaps)
            found[part] = 2 * float((weights * np.fmin(gaps, 1)).sum())
        return found

    @np.errstate(all="ignore")
    def verify(self, points: Points) -> float:
        """Raise unless log p(outer) = log p(outer, inner) - log p(inner | outer) at drawn inner values.

        The joint density is the model's own, which is held against PyMC's at the same states.
        Returns the error that rounding causes, which shows where data lie far from zero.
        """
        states, log_pdf = self._sample(points, stream("verified states"))
        verify_terms(self.density, states)
        joint, ours = self.density.program.total(states), self.log_density(points)
        gaps = np.abs(joint - log_pdf() + self.log_jacobian.total(points) - ours)
        last_digits = np.where(self.density.discrete[:, None], 0, np.spacing(states))
        signs = stream("last digits").choice([-1, 1], states.shape)
        rounding = np.median(
            np.nan_to_num(
                np.abs(self.density.program.total(states + signs * last_digits) - joint), posinf=0
            )
        )
        # A draw next to a bound is rounded, which can spoil one lane but not most of them.
        gap = float(np.median(np.nan_to_num(gaps, nan=np.inf)))
        if not gap <= _TOLERANCE + 1e-10 * np.abs(joint).max() + min(
            100 * rounding, _MOST_ROUNDING
        ):
            names = self.names or "the data"
            if rounding > _TOLERANCE:
                raise IntractableModelError(
                    f"The density of {names} is spoilt by rounding: some values are too large beside "
                    "their spread. Subtract a constant from the data."
                )
            raise mismatch(f"the density of {names}, with the rest integrated out,")
        return 3 * gap if rounding > _LEAST_ROUNDING else 0.0
