"""The laws of nodes that use inner continuous sites, or both outer and discrete ones.

Each is a mixture over the nodes u of the outer rule and the states z of the discrete sites that
matter, with weights w(u) P(z | u). Given both, a node is affine in the inner sites, or a function
of one such sum. An answer is accepted once two outer rules agree on it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np
from scipy.optimize.elementwise import find_root

from ppl_bayes.arrays import Floats, Indices, NodeIds, Probabilities
from ppl_bayes.collapse.inner.conjugate import SharesPart
from ppl_bayes.collapse.inner.gaussian import GaussianPart
from ppl_bayes.collapse.inner.laws import Normals, Rescaled, ScalarLaws
from ppl_bayes.collapse.inner.part import Given, Part, adder
from ppl_bayes.errors import IntractableModelError
from ppl_bayes.exact.nested import NestedSolution
from ppl_bayes.exact.quadrature.cubature import MAX_ERROR, RangedFunction
from ppl_bayes.exact.quadrature.integral import Integral
from ppl_bayes.exact.quadrature.integrand import Conditioned
from ppl_bayes.exact.quadrature.nodes import Rule
from ppl_bayes.exact.queries.distribution import FarTailError
from ppl_bayes.exact.queries.estimated_law import EstimatedLaw
from ppl_bayes.exact.queries.numeric_law import NumericLaw
from ppl_bayes.graph.expressions.linear_forms import AffineForms
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.sole_features import sole_features
from ppl_bayes.graph.expressions.structure import Scope, all_degrees, degrees, scopes
from ppl_bayes.runtime import in_threads, single_threaded_blas

_MAX_RULES = 5
_MAX_LANES = 2**23  # discrete states times outer nodes
_VALUES = 2**24  # nodes times lanes, held at once
_TAIL, _TAIL_SHARE = 1e-7, 2e-3  # a moment that owes this share to so little mass may not exist
_LEVEL_ERROR = 3e-4  # of a quantile by the coarser rule; the finer one's is far smaller
_NEGLIGIBLE = 1e-7  # of the mass, in the lanes that a quantile leaves out


class OuterLaw(NumericLaw):
    """Nodes of the outer sites alone."""

    solution: NestedSolution

    @cached_property
    def _components(self) -> list[tuple[Integral, RangedFunction]]:
        collapsed, tape = self.solution.collapsed, self.solution.density.tape
        program = Program(
            tape, collapsed.rewrite(tape, self.nodes), [*self.scope, *collapsed.slots]
        )
        assert isinstance(self.solution.integral, Integral)
        return [(self.solution.integral, Conditioned(program, self.states[:, 0]).ranged_terms)]


class InnerLaw:
    """Nodes that are affine in the inner sites. ``scope`` has the discrete sites that matter."""

    def __init__(self, solution: NestedSolution, nodes: NodeIds, scope: Scope) -> None:
        self.solution, self.collapsed, self.nodes, self.scope = (
            solution,
            solution.collapsed,
            nodes,
            scope,
        )
        self._tape, self._by_rule = solution.density.tape, dict[int, _LaneMixture]()
        self._inner = np.array(list(self.collapsed.part_of), int)
        self._names = solution.density.names(Program(self._tape, nodes).slots)

    @cached_property
    def _sums(self) -> "_Sums":
        return _Sums(self.solution, self.collapsed.rewrite(self._tape, self.nodes), self._inner)

    def _lanes(self, rule: Rule) -> tuple[Given, Probabilities]:
        """Every pair of a state and an outer node that has a weight."""
        (points, weights), collapsed, domains = rule, self.collapsed, self.solution.domains
        if not self.scope:
            return collapsed.given(points), weights
        if domains.count(self.scope) * len(weights) > _MAX_LANES:
            raise IntractableModelError(
                f"That function of {self._names} has too many discrete states."
            )
        parts = []
        for lanes in collapsed.passes(len(weights), collapsed.discrete.n_entries):
            values = collapsed.tables.values(points[:, lanes])
            parts.append(
                collapsed.discrete.joint(
                    self.scope, values, collapsed.discrete.bucket_joints(values)
                )
            )
        joint = (np.concatenate(parts, axis=-1) * weights).ravel()
        given = collapsed.tables.given(points, np.array(self.scope), domains.grid(self.scope))
        return given[np.flatnonzero(joint > 1e-16)], joint[joint > 1e-16]

    def _conditional(self, given: Given) -> tuple[Floats, Floats]:
        """Means and variances, ``(nodes, lanes)``."""
        return self._sums.moments(given)

    @property
    def has_variances(self) -> bool:
        return self._sums.has_variances

    def components(self, rule: Rule) -> tuple[Floats, Floats, Probabilities]:
        """The means and variances in each lane, and the lanes' weights."""
        given, weights = self._lanes(rule)
        first, *rest = (given[x] for x in self.collapsed.passes(len(weights), 8 * len(self.nodes)))
        parts = [self._conditional(first)]  # alone, since it adds to the question's tape
        with single_threaded_blas():
            parts += in_threads(
                np.errstate(all="ignore")(self._conditional), rest, self.solution.limits.n_jobs
            )
        means, variances = (np.hstack(each) for each in zip(*parts))
        return means, variances, weights

    def _moments(self, rule: Rule) -> Floats:
        means, variances, weights = self.components(rule)
        mean = means @ weights
        gaps = np.abs(means - mean[:, None])
        order = np.argsort(weights)
        tail = order[np.cumsum(weights[order]) < _TAIL]
        found = []
        for value, sizes in (
            (mean, gaps + np.nan_to_num(variances) ** 0.5),
            (None, gaps**2 + variances),
        ):
            total = sizes @ weights
            # A rare discrete state may well hold much of a moment; only the outer tails can run on.
            exists = (
                (sizes[:, tail] @ weights[tail] <= _TAIL_SHARE * total)
                | (total < 1e-12)
                | bool(self.scope and len(rule[1]) == 1)
            )
            found.append(np.where(exists, np.sqrt(total) if value is None else value, np.nan))
        return np.array(found)

    @cached_property
    def _mean_and_sd(self) -> Floats:
        integral, earlier, gap = self.solution.integral, None, np.inf
        with np.errstate(all="ignore"):
            for rule in islice(integral.rules(), _MAX_RULES):
                found = self._moments(rule)
                if earlier is not None:
                    scale = np.fmax(found[1], 1e-6 * np.abs(found[0])) + 1e-300
                    gap = np.fmax.reduce(np.abs(found - earlier) / scale, None, initial=0)
                    if gap <= max(30 * integral.target, 10 * integral.error):
                        break
                earlier = found
        if gap > 3 * MAX_ERROR:
            raise self._too_irregular()
        return found

    def _too_irregular(self) -> IntractableModelError:
        return IntractableModelError(
            f"That function of {self._names} is too irregular for quadrature."
        )

    def mean(self) -> Floats:
        return self._mean_and_sd[0]

    def sd(self) -> Floats:
        if not self.has_variances:
            raise IntractableModelError(
                f"The SD of that sum of {self._names} has no exact form here."
            )
        return self._mean_and_sd[1]

    def _mixtures(self) -> Iterator["_LaneMixture"]:
        """By ever finer outer rules."""
        for number, rule in enumerate(islice(self.solution.integral.rules(), _MAX_RULES)):
            if number not in self._by_rule:
                given, weights = self._lanes(rule)
                order = np.argsort(weights)
                kept = np.sort(order[np.cumsum(weights[order]) >= _NEGLIGIBLE])
                laws = self._sums.laws(given[kept], self._names)
                self._by_rule[number] = _LaneMixture(laws, weights[kept] / weights[kept].sum())
            yield self._by_rule[number]

    @np.errstate(all="ignore")
    def quantiles(self, levels: Floats) -> Floats:
        """``(levels, nodes)``."""
        if (np.minimum(levels, 1 - levels) < 100 * _NEGLIGIBLE).any():
            raise FarTailError(
                f"That quantile of {self._names} is too far in the tail for quadrature."
            )
        which = np.arange(len(self.nodes))
        for coarse, fine in pairwise(self._mixtures()):
            # A few levels at a time bound the memory.
            step = max(1, _VALUES // 4 // (len(which) * len(fine.weights)))
            parts = np.split(levels, np.arange(step, len(levels), step))
            found = np.concatenate(
                [_roots(fine, np.tile(which, len(x)), np.repeat(x, len(which))) for x in parts]
            ).reshape(len(levels), -1)
            if all(
                np.abs(coarse.cdf(x, which) - fine.cdf(x, which)).max() < _LEVEL_ERROR
                for x in found
            ):
                return found
        raise self._too_irregular()

    @np.errstate(all="ignore")
    def cdf(self, x: Floats) -> Probabilities:
        for coarse, fine in pairwise(self._on_each_rule(_LaneMixture.cdf, x)):
            if np.abs(coarse - fine).max() < _LEVEL_ERROR:
                return fine
        raise self._too_irregular()

    @np.errstate(all="ignore")
    def density(self, x: Floats) -> Floats:
        first = next(self._mixtures())
        means, variances = first.laws.moments()
        n_states = self.solution.domains.count(self.scope)
        # With no spread in its own lanes, a node may still vary from one outer value to the next.
        if all(len(np.unique(row[flat])) <= n_states for row, flat in zip(means, variances == 0)):
            for coarse, fine in pairwise(self._on_each_rule(_LaneMixture.density, x)):
                if np.isclose(coarse, fine, 10 * _LEVEL_ERROR, _LEVEL_ERROR / first.spread).all():
                    return fine
        raise self._too_irregular()

    def _on_each_rule(
        self, ask: Callable[["_LaneMixture", Floats, Indices], Floats], x: Floats
    ) -> Iterator[Floats]:
        which, rows = np.arange(len(self.nodes)), np.broadcast_to(x, (len(x), len(self.nodes)))
        return (np.array([ask(each, row, which) for row in rows]) for each in self._mixtures())


@dataclass(frozen=True)
class _LaneMixture:
    """``x`` and ``which`` are flat: a place, and the node that it is for."""

    laws: ScalarLaws
    weights: Probabilities

    def cdf(self, x: Floats, which: Indices) -> Probabilities:
        return self.laws.cdf(which, np.repeat(x[:, None], len(self.weights), axis=1)) @ self.weights

    def density(self, x: Floats, which: Indices) -> Floats:
        found = self.laws.density(which, np.repeat(x[:, None], len(self.weights), axis=1))
        return found @ self.weights

    @cached_property
    def centre(self) -> Floats:
        return self.laws.moments()[0] @ self.weights

    @cached_property
    def spread(self) -> Floats:
        means, variances = self.laws.moments()
        gaps = np.abs(means - self.centre[:, None])
        return (gaps + np.nan_to_num(variances) ** 0.5) @ self.weights


def _roots(mixture: _LaneMixture, which: Indices, levels: Floats) -> Floats:
    """By Chandrupatla's method, from a bracket that grows until it holds the level."""
    cdf, centre, spread = mixture.cdf, mixture.centre[which], mixture.spread
    ends = []
    for side in (-1, 1):
        reach = (
            np.where(side * (levels - 0.5) > 0, 2.5, 0.3) * spread[which]
            + 1e-14 * np.abs(centre)
            + 1e-300
        )
        short = np.arange(len(which))
        while len(
            short := short[
                side * (cdf(centre[short] + side * reach[short], which[short]) - levels[short]) < 0
            ]
        ):
            reach[short] *= 4
            short = short[reach[short] < np.inf]
        ends.append(centre + side * reach)
    found = find_root(
        lambda x, index, level: cdf(x, index.astype(int)) - level,
        ends,
        args=(which, levels),
        tolerances={"fatol": 1e-9, "xrtol": 1e-13},
        maxiter=120,
    )
    # At a point mass the CDF jumps past the level, and the bracket closes on it.
    is_jump = np.abs(found.f_x) > 1e-6
    holds_zero = (found.bracket[0] <= 0) & (found.bracket[1] >= 0)
    return np.where(is_jump, np.where(holds_zero, 0.0, found.bracket[1]), found.x)


class _Sums:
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


class FunctionLaw(InnerLaw):
    """Nodes that each depend on the inner sites through one affine *feature*, or one test of such."""

    @cached_property
    def _reading(self) -> tuple[Program, Indices, Indices, "_Sums"]:
        """The nodes as a function of the features and the other slots; which features are tests."""
        tape = self._tape
        nodes = self.collapsed.rewrite(tape, self.nodes)
        program = Program(tape, nodes)
        degree = all_degrees(program, self._inner)
        is_test = np.zeros(len(degree), bool)
        for step in program.steps:
            if step.op in (Op.LT, Op.LE):
                is_test[step.out] = np.maximum(*(degree[arg] for arg in step.args)) == 1
        found = sole_features(program, degree == 1, is_test)[program.outputs]
        if not ((found >= 0) & is_test[found]).all():
            found = sole_features(program, degree == 1)[program.outputs]
        if (found < 0).any():
            raise IntractableModelError(
                f"That function of {self._names} uses several inner variables other than through their "
                "sum."
            )
        features = program.nodes[np.unique(found)]
        tests = is_test[np.unique(found)]
        sums = features.copy()
        sums[tests] = tape.apply(Op.SUB, tape.a[features[tests]], tape.b[features[tests]])
        others = program.inputs[degree[program.inputs] == 0]
        cut = tape.with_inputs(np.append(features, program.nodes[others]))
        function = Program(cut, nodes, np.arange(len(features) + len(others)))
        self._feature_of = np.unique(found, return_inverse=True)[1]
        self._is_strict = tape.op[features] == Op.LT
        return (
            function,
            program.value[others].astype(int),
            tests,
            _Sums(self.solution, sums, self._inner),
        )

    @cached_property
    def _sums(self) -> "_Sums":
        return self._reading[3]

    def _conditional(self, given: Given) -> tuple[Floats, Floats]:
        function, others, tests, sums = self._reading
        laws, rows = sums.laws(given, self._names), given.rows(others)

        def moments(values: Floats, weights: Probabilities) -> tuple[Floats, Floats]:
            states = np.vstack(
                [values.reshape(len(values), -1), np.repeat(rows, values.shape[2], axis=1)]
            )
            weights = weights[self._feature_of]
            outputs = np.where(weights > 1e-30, function(states).reshape(weights.shape), 0)
            mean = (outputs * weights).sum(axis=-1)
            return mean, ((outputs - mean[..., None]) ** 2 * weights).sum(axis=-1)

        if tests.all():
            edge = np.where(self._is_strict[:, None], -1e-300, 0) * np.ones(given.n_lanes)
            holds = laws.cdf(np.arange(len(tests)), edge)
            return moments(
                np.broadcast_to([0.0, 1.0], (*holds.shape, 2)), np.stack([1 - holds, holds], -1)
            )
        mean, variance = moments(*laws.nodes(0))
        for level in (1, 2, 3):
            earlier, (mean, variance) = mean, moments(*laws.nodes(level))
            gaps = np.abs(mean - earlier) / (
                np.sqrt(variance)
                + 1e-4 * np.abs(mean)
                + 1e-4 * np.ptp(mean, axis=1, keepdims=True)
                + 1e-300
            )
            if not np.quantile(gaps, 0.9, axis=1).max() > 1e-3:
                return mean, variance
        raise self._too_irregular()

    def _mixtures(self) -> Iterator[_LaneMixture]:
        raise IntractableModelError(f"That function of {self._names} has exact moments only.")


def nested_laws(
    solution: NestedSolution, nodes: NodeIds
) -> Iterator[tuple[Indices, InnerLaw | OuterLaw | EstimatedLaw]]:
    """Yield positions among nodes that use some continuous site, each time with their law."""
    collapsed, domains = solution.collapsed, solution.domains
    group_of = {x: group for part in collapsed.parts for group in part.groups for x in group.sites}
    program = Program(solution.density.tape, nodes)
    members = defaultdict(list)
    for place, (used, degree) in enumerate(
        zip(scopes(program), degrees(program, collapsed.part_of))
    ):
        groups = {group_of[site] for site in used if site in group_of}
        scope = domains.varying(
            sorted({*used, *(site for group in groups for site in group.scope)})
        )
        inner = [site for site in used if site in group_of]
        parts = frozenset(collapsed.part_of[site] for site in inner)
        members[scope, parts, degree > 1, len(inner) > 1].append(place)
    n_nodes = len(solution.integral.nodes[1])
    for (scope, parts, is_function, _), places in members.items():
        if solution.is_estimate:
            size = max(1, _VALUES // (n_nodes * domains.count(scope)))
            for chosen in np.array_split(places, min(len(places), 1 + len(places) // size)):
                inner_law = (
                    InnerLaw(solution, nodes[chosen], scope) if parts and not is_function else None
                )
                yield chosen, EstimatedLaw(solution, nodes[chosen], inner_law)
            continue
        if not (scope or parts):
            held = tuple(
                x
                for x in Program(solution.density.tape, nodes[places]).slots.tolist()
                if x in domains.sizes
            )
            for chosen in np.array_split(places, 1 + len(places) // 64):
                yield (
                    chosen,
                    OuterLaw(
                        solution, nodes[chosen], held, domains.low[list(held), None], np.ones(1)
                    ),
                )
            continue
        is_wide = is_function or not all(isinstance(part, GaussianPart) for part in parts)
        size = max(1, _VALUES // (n_nodes * domains.count(scope) * (30 if is_wide else 1)))
        for chosen in np.array_split(places, min(len(places), 1 + len(places) // size)):
            yield chosen, (FunctionLaw if is_function else InnerLaw)(solution, nodes[chosen], scope)
