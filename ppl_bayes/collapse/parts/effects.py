"""Groups of one or two sites with no closed form, such as the random effects of a logistic model.

Each is integrated in its unconstrained coordinates in every lane, at first by a quick rule around one
peak. Unless the tape proves that there is only one, an audit looks for others. Where it finds any,
the rule is refined. An effect with one mixture is integrated by components from the start. Last of
all, and in any lane that the quick rule leaves rough, single effects go to adaptive cells. These find
every peak, but take fifty times as long.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, Indices, LogValues
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.part import Claim, Draws, Given, Part, Setting, Sums, adder
from ppl_bayes.collapse.parts.quadrature import Quadrature
from ppl_bayes.graph.expressions.curvature import are_concave
from ppl_bayes.graph.expressions.features import mixtures, replace_nodes
from ppl_bayes.graph.expressions.kernel import for_lanes
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import is_transparent
from ppl_bayes.integrate.adaptive_lines import NOISE, AdaptiveLines, ranged_sums
from ppl_bayes.integrate.landscape import defined
from ppl_bayes.integrate.nodes import Accuracy
from ppl_bayes.integrate.quadrature import TYPICAL_EVALUATIONS
from ppl_bayes.integrate.scalar_laws import ScalarLaws, rescaled
from ppl_bayes.integrate.scalar_sums import Blend
from ppl_bayes.integrate.small_integrals import SmallIntegrals
from ppl_bayes.integrate.tabulated import Tabulated, cumulative, pieced

_EVALUATIONS = {1: 80, 2: 1500}  # of each group's terms in one lane, typically
_ADAPTIVE, _ADAPTIVE_LEVEL = 4000, 4
_WITH_BOUNDS = 4  # times the cost of plain values
_AUDITED_PAIRS = 3  # lanes, in each of which every pair takes a search of its own
_VALUES = 2**18  # terms times nodes in one pass
_HELD_EVALUATIONS = 2**23
_NUDGE = 1e-4  # of a step, for a slope


def claim(setting: Setting, groups: list[Group]) -> list[Claim]:
    """A ``Method``. Each site must be a function of one coordinate of its own."""
    density, site_scopes, claims = setting.density, setting.coordinates.site_scopes, []
    for size in range(1, setting.most_effects + 1):
        own = [
            group
            for group in groups
            if len(group.sites) == len(group.coordinates) == size
            and all(
                set(site_scopes[site]).intersection(group.coordinates) == {slot}
                for site, slot in zip(group.sites, group.coordinates)
            )
        ]
        if len(own) < size:
            continue  # a lone pair is quicker and safer among the outer variables
        terms = density.terms[np.concatenate([x.terms for x in own])]
        if is_transparent(density.tape, terms):
            claims.append(Claim(own, partial(_part, own), _EVALUATIONS[size]))
    return claims


def _part(groups: list[Group], setting: Setting) -> Part:
    whole = Effects(groups, setting)
    if whole.accuracy.is_proved or len(groups[0].sites) > 1:
        return whole
    found = mixtures(whole.terms)
    if len(sizes := set(map(len, found.values()))) != 1 or len(found) > len(groups):
        return whole
    parts = [Effects(groups, replace(setting, level=0), number) for number in range(sizes.pop())]
    return Components(whole, parts)


class Effects(Part):
    """``sites`` has every group's first site, and then every group's second.

    With a ``component``, each mixture among the terms keeps only that part.
    """

    method = "numerically"

    def __init__(self, groups: list[Group], setting: Setting, component: int | None = None) -> None:
        self.groups, self._level, coordinates = groups, setting.level, setting.coordinates
        self._slots = np.transpose([group.coordinates for group in groups])
        self.sites, tape = np.transpose([group.sites for group in groups]).ravel(), coordinates.tape
        own = np.concatenate([group.terms for group in groups])
        jacobians = np.concatenate([group.jacobians for group in groups])
        terms = np.append(coordinates.rewrite(setting.density.terms[own]), jacobians)
        if component is not None:
            found = mixtures(program := Program(tape, terms))
            kept = np.array([parts[component] for parts in found.values()])
            terms = replace_nodes(tape, program, np.array(list(found)), kept)
        counts = [len(x.terms) for x in groups] + [len(x.jacobians) for x in groups]
        owners = np.repeat(np.tile(np.arange(len(groups)), 2), counts)
        is_prior = np.append(setting.density.is_prior[own], np.ones(len(jacobians), bool))
        (terms, owners, is_prior), repeats = np.unique(
            [terms, owners, is_prior], axis=1, return_counts=True
        )
        self._priors_to_groups = adder(owners, len(groups), repeats * is_prior)
        self._priors_to_groups.eliminate_zeros()
        n_lanes = _EVALUATIONS[len(self._slots)] * TYPICAL_EVALUATIONS[min(len(setting.outer), 3)]
        self.terms = for_lanes(Program(tape, terms), n_lanes)
        self._to_groups = adder(owners, len(groups), repeats)
        self._natural = Program(tape, coordinates.natural[self.sites])
        self._log_jacobian, self.audit = Program(tape, jacobians), self._audit
        self._setting, self._warped = setting, coordinates.warped[self._slots[0]]
        shaping = coordinates.rewrite(setting.density.terms[own[~setting.density.is_check[own]]])
        shape = Program(tape, np.append(shaping, jacobians))
        self._has_one_peak = bool(are_concave(shape, self._slots.ravel()).all())
        self.is_adaptive = len(self._slots) == 1 and self._level >= _ADAPTIVE_LEVEL
        self._may_use_cells = len(self._slots) == 1 and not self._has_one_peak
        self.noise = NOISE * len(groups) * (self.is_adaptive or self._may_use_cells)
        self.accuracy = Accuracy(is_proved=self._has_one_peak or self.is_adaptive)
        evaluations = _EVALUATIONS[len(self._slots)] * 2**self._level
        self.cost = (
            _ADAPTIVE * _WITH_BOUNDS if self.is_adaptive else evaluations
        ) * self.terms.cost

    def _run(self, program: Program, given: Given, points: Floats) -> Iterator[Floats]:
        """``(outputs, nodes of a few lanes)`` at a time, at ``(dimensions, groups, lanes, nodes)``."""
        width = max(1, _VALUES // (len(program.outputs) * points.shape[3] + 1))
        for start in range(0, given.n_lanes, width):
            some = points[:, :, start : start + width]
            lanes = given[np.repeat(np.arange(start, start + some.shape[2]), some.shape[3])]
            yield lanes.plus(self._slots, some.reshape(self._slots.size, -1)).run(program)

    def _values(self, program: Program, given: Given, points: Floats) -> Floats:
        found = np.hstack(list(self._run(program, given, points)))
        return found.reshape(len(found), *points.shape[2:])

    def _logs(self, given: Given, points: Floats, *, of_priors: bool = False) -> LogValues:
        add = self._priors_to_groups if of_priors else self._to_groups
        logs = np.hstack([add @ x for x in self._run(self.terms, given, points)])
        return defined(logs).reshape(points.shape[1:])

    def _integrals(self, given: Given, order: int = 1) -> SmallIntegrals:
        """With an ``order`` of -1, the two coordinates change places."""
        return SmallIntegrals(
            lambda lanes, points: self._logs(given[lanes], points[::order]),
            lambda lanes, points: self._logs(given[lanes], points[::order], of_priors=True),
            (len(self._slots), len(self.groups), given.n_lanes),
            self._level,
            may_have_heavy_tails=self._may_use_cells,
        )

    def _ranged_logs(self, given: Given, points: Floats) -> tuple[LogValues, Floats, LogValues]:
        """``RangedLogs``, at ``(groups, lanes, cells, nodes)``."""
        n_groups, _, n_cells, n_nodes = points.shape
        width, found = max(1, _VALUES // (len(self.terms.outputs) * n_cells * n_nodes)), []
        for start in range(0, given.n_lanes, width):
            some = points[:, start : start + width]
            lanes = given[np.repeat(np.arange(start, start + some.shape[1]), n_cells * n_nodes)]
            states = lanes.plus(self._slots, some.reshape(n_groups, -1)).rows(self.terms.slots)
            inputs = states.reshape(len(states), *some.shape[1:])
            found.append(ranged_sums(self.terms, self._to_groups, inputs))
        logs, above, ceilings = (np.concatenate(each, axis=1) for each in zip(*found))
        return logs, above, ceilings

    def _lines(self, given: Given) -> AdaptiveLines:
        return AdaptiveLines(
            lambda k, x: self._ranged_logs(given[k], x), self._warped, given.n_lanes
        )

    def _batches(self, given: Given, extra_levels: int = 0) -> Iterator[Given]:
        held = (
            _EVALUATIONS[len(self._slots)]
            * len(self.groups)
            * 3 ** (min(self._level, 3) + extra_levels)
        )
        width = max(1, _HELD_EVALUATIONS // held)
        return (given[start : start + width] for start in range(0, given.n_lanes, width))

    def _left_to_cells(
        self, given: Given, quick: SmallIntegrals | None
    ) -> Iterator[tuple[Indices, AdaptiveLines]]:
        """The lanes that the quick rule, which has been used, left rough; with no such rule, all."""
        lanes = np.arange(given.n_lanes) if quick is None else quick.unresolved
        if quick is None or self._may_use_cells:
            width = max(1, _HELD_EVALUATIONS // (_ADAPTIVE * len(self.groups)))
            for start in range(0, len(lanes), width):
                yield (some := lanes[start : start + width]), self._lines(given[some])

    def _quick(self, given: Given, order: int = 1) -> SmallIntegrals | None:
        return None if self.is_adaptive else self._integrals(given, order)

    def _log_masses(self, given: Given) -> LogValues:
        quick = self._quick(given)
        masses = quick.log_masses() if quick else np.empty((len(self.groups), given.n_lanes))
        for lanes, lines in self._left_to_cells(given, quick):
            masses[:, lanes] = lines.log_masses
        return masses

    def log_masses(self, given: Given) -> LogValues:
        return np.hstack([self._log_masses(x) for x in self._batches(given)])

    def _audit(self, given: Given, is_early: bool) -> tuple[LogValues, Floats]:
        if not self.is_adaptive:
            # Of the quick rule alone: where it sees a second peak in one lane, it may miss it in another.
            quick = np.hstack([self._integrals(x).log_masses() for x in self._batches(given)])
            return self.audited(quick, given, is_early)
        masses, errors = self._by_cells(given)
        return masses.sum(axis=0), errors.sum(axis=0)

    def _by_cells(self, given: Given) -> tuple[LogValues, Floats]:
        found = [(x.log_masses, x.errors) for _, x in self._left_to_cells(given, None)]
        return np.hstack([x for x, _ in found]), np.hstack([x for _, x in found])

    def audited(self, masses: LogValues, given: Given, is_early: bool) -> tuple[LogValues, Floats]:
        gaps = np.zeros(masses.shape)
        is_trusted = self._has_one_peak and np.isfinite(masses).all()
        if len(self._slots) == 1 and not is_trusted:
            quick, masses = masses, self._by_cells(given)[0]
            gaps = np.where(quick == masses, 0, np.abs(quick - masses))
        elif not is_early:
            gaps = np.hstack([self._integrals(x).errors() for x in self._batches(given, 3)])
            if not is_trusted:
                gaps += self._searched_gaps(given, masses)[:, None]
        return masses.sum(axis=0), (gaps + 5e-10).sum(axis=0)  # what a rule's ends may leave out

    def _searched_gaps(self, given: Given, masses: LogValues) -> Floats:
        """For each pair, the most by which the outer variables' own integrator differs in a few lanes."""
        lanes, found = np.linspace(0, given.n_lanes - 1, _AUDITED_PAIRS).astype(int), []
        for group, own in zip(self.groups, masses[:, lanes]):
            in_slots = replace(group, scope=tuple(self._setting.slots_of(group.scope).tolist()))
            searched = Quadrature(self._setting.coordinates.branch(), in_slots)
            found.append(np.abs(searched.log_masses(given[lanes]) - own).max())
        return np.array(found)

    def _tables(
        self, given: Given, places: Indices, order: int, *, is_fine: bool
    ) -> Iterator[tuple[Indices, Tabulated, Floats]]:
        """Of sites along the axis that this ``order`` puts last: some lanes, the laws there of the
        sites times the signs that make them rise, and those signs."""

        def rising(
            lanes: Given, points: Callable[[float], Floats]
        ) -> tuple[Floats, Floats, Floats]:
            values, nudged = (
                self._values(self._natural, lanes, points(x)[::order])[places] for x in (0, _NUDGE)
            )
            signs = np.where(values[..., -1:] < values[..., :1], -1.0, 1.0)
            return signs * values, signs * np.nan_to_num(nudged - values) / _NUDGE, signs[..., 0]

        start = 0
        for batch in self._batches(given, 1):
            quick = self._quick(batch, order)
            for lanes, points, weights in quick.last_marginals(is_fine=is_fine) if quick else ():
                own, (values, slopes, signs) = (
                    weights[places % len(weights)],
                    rising(batch[lanes], points),
                )
                yield (
                    start + lanes,
                    Tabulated(values, slopes, own, cumulative(own), own, True),
                    signs,
                )
            for lanes, lines in self._left_to_cells(batch, quick):
                values, slopes, signs = rising(batch[lanes], lines.points)
                yield start + lanes, lines.tabulated(values, slopes, places), signs
            start += batch.n_lanes

    def laws(self, given: Given, places: Indices, *, is_fine: bool = True) -> ScalarLaws:
        axes, last = places // len(self.groups), len(self._slots) - 1
        tables, signs = [], np.empty((len(places), given.n_lanes))
        for axis in np.unique(axes):
            rows = np.flatnonzero(axes == axis)
            order = 1 if axis == last else -1
            for lanes, table, sign in self._tables(given, places[rows], order, is_fine=is_fine):
                tables.append((np.ix_(rows, lanes), table))
                signs[tables[-1][0]] = sign
        return rescaled(pieced(tables, signs.shape), signs)

    def _are_independent(self, sums: Sums) -> bool:
        return not sums.share_a(np.arange(len(self.sites)) % len(self.groups))

    def moments(self, given: Given, sums: Sums) -> tuple[Floats, Floats | None]:
        # The rule for a mass also gives moments, unless a tail or a transform spreads them far.
        is_fine = not self._has_one_peak or bool(
            self._setting.coordinates.warped[self._slots].any()
        )
        means, variances = sums.moments(self.laws(given, sums.places, is_fine=is_fine))
        return means, variances if self._are_independent(sums) else None

    def summands(self, given: Given, sums: Sums) -> tuple[ScalarLaws, ...] | None:
        return sums.summands(self.laws(given, sums.places)) if self._are_independent(sums) else None

    def _draw(self, given: Given, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        quick, groups = self._quick(given), np.arange(len(self.groups))
        shape = (len(groups), given.n_lanes)
        points, masses = quick.sample(rng) if quick else (np.empty((1, *shape)), np.empty(shape))
        for lanes, lines in self._left_to_cells(given, quick):
            nodes = lines.points(0)[0]
            law = lines.tabulated(nodes, (lines.points(_NUDGE)[0] - nodes) / _NUDGE, groups)
            points[0][:, lanes] = law.at_scores(rng.standard_normal(nodes.shape[:2]))
            masses[:, lanes] = lines.log_masses
        return points, masses

    def draw(self, given: Given, rng: np.random.Generator) -> tuple[Floats, LogValues]:
        """In the unconstrained coordinates, ``(dimensions, groups, lanes)``; and the log masses."""
        points, masses = zip(*(self._draw(x, rng) for x in self._batches(given)))
        return np.concatenate(points, axis=2), np.hstack(masses)

    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        return self.as_draws(given, *self.draw(given, rng))

    def as_draws(self, given: Given, points: Floats, masses: LogValues) -> Draws:
        drawn = points[..., None]

        def log_pdf() -> LogValues:
            stretch = self._values(self._log_jacobian, given, drawn)[..., 0].sum(axis=0)
            return (self._logs(given, drawn)[..., 0] - masses).sum(axis=0) - stretch

        return self._values(self._natural, given, drawn)[..., 0], log_pdf


class Components(Part):
    """Single effects with one mixture each, as the sum of its components' integrals.

    The audit of the ``whole`` shows whether they do add up to it.
    """

    method = Effects.method

    def __init__(self, whole: Effects, parts: list[Effects]) -> None:
        self._parts, self.groups, self.sites = parts, whole.groups, whole.sites
        self.noise = max(part.noise for part in parts)
        self._whole, self.accuracy, self.cost = whole, whole.accuracy, sum(x.cost for x in parts)
        self.audit = lambda given, is_early: whole.audited(self.log_masses(given), given, is_early)

    def _each(self, given: Given) -> LogValues:
        return np.array([part.log_masses(given) for part in self._parts])

    def log_masses(self, given: Given) -> LogValues:
        return np.logaddexp.reduce(self._each(given))

    def _laws(self, given: Given, places: Indices) -> ScalarLaws:
        shares = special.softmax(self._each(given), axis=0)[:, places]
        return Blend(tuple(part.laws(given, places) for part in self._parts), tuple(shares))

    def moments(self, given: Given, sums: Sums) -> tuple[Floats, Floats]:
        return sums.moments(self._laws(given, sums.places))

    def summands(self, given: Given, sums: Sums) -> tuple[ScalarLaws, ...]:
        return sums.summands(self._laws(given, sums.places))

    def sample(self, given: Given, rng: np.random.Generator) -> Draws:
        points, masses = map(np.array, zip(*(part.draw(given, rng) for part in self._parts)))
        chosen = (np.fmax(masses, -np.inf) + rng.gumbel(size=masses.shape)).argmax(axis=0)
        drawn = np.take_along_axis(points, chosen[None, None], 0)[0]
        return self._whole.as_draws(given, drawn, np.logaddexp.reduce(masses))
