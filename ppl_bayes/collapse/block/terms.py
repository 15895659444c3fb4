"""Reads a density as a function of *features*, which are affine in a block x given the outer values u.

    log f(x, u) = sum over products p of  w_p(u) a_p b_p      Gaussian terms, of the features a_p and b_p
                + sum over rows r of  l_r(its few features, u)
                + log Normal(features | 0, covariance(u))     for each large MvNormal
                + terms of u alone

Everything is read from the tape, so centred effects, offsets, walks and Potentials go the same way.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array, vstack

from ppl_bayes.base.arrays import Floats, Indices, Mask, NodeIds, Points
from ppl_bayes.collapse.block.levels import Levels
from ppl_bayes.collapse.parts.part import adder
from ppl_bayes.graph.expressions.curvature import are_concave
from ppl_bayes.graph.expressions.linear_forms import AffineForms, Expansion, degrees_within, expand
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import all_degrees, degrees, scopes
from ppl_bayes.graph.expressions.tape import NotScalarError, Tape
from ppl_bayes.graph.pymc import distributions
from ppl_bayes.graph.pymc.density import Density
from ppl_bayes.graph.pymc.unconstrained import Unconstrained

_MAX_FEATURES = 4  # of one row, whose curvature takes three to that power in evaluations
_FEW_ELEMENTS = (
    8  # a smaller variable stays outer if it would bend the likelihood, as a log scale does
)
_LARGE_ORDER = 12  # of an MvNormal that is read from its parameters, not from its density
_DENSE_SHARE = 0.25


@dataclass(frozen=True)
class LargeNormal:
    """``residuals`` are ``(vectors, order)`` nodes, or numbers of features; all have one ``covariance``."""

    owner: int
    residuals: NodeIds
    covariance: NodeIds


class Features:
    """``matrix @ (coefficients(u) * x[columns])``, where the column after the last stands for one."""

    def __init__(self, tape: Tape, nodes: NodeIds, inner: Indices, outer: Indices) -> None:
        forms, self.size = AffineForms.of(tape, nodes, inner), len(inner)
        columns = np.where(forms.slots < 0, len(inner), np.searchsorted(inner, forms.slots))
        keys, which = np.unique(columns << 32 | forms.coefficients, return_inverse=True)
        self.columns, self.coefficients = keys >> 32, Program(tape, keys & 0xFFFFFFFF, outer)
        self.matrix = csr_array((forms.scales, (forms.rows, which)), (len(nodes), len(keys)))
        is_dense = self.matrix.nnz > _DENSE_SHARE * np.prod(self.matrix.shape)
        self._forward = self.matrix.toarray() if is_dense else self.matrix
        self._backward = self._forward.T if is_dense else self.matrix.T.tocsr()
        self._to_block = adder(self.columns, len(inner) + 1)[:-1]
        self.cost = self.matrix.nnz // (8 if is_dense else 2) + 2 * len(keys)

    def at(self, coefficients: Floats, x: Points, offset: float = 1) -> Floats:
        return self._forward @ (
            coefficients * np.vstack([x, np.full(x.shape[1], offset)])[self.columns]
        )

    def pulled_back(self, coefficients: Floats, slopes: Floats) -> Points:
        """From a gradient along the features to that along the block."""
        return self._to_block @ (coefficients * (self._backward @ slopes))


class BlockTerms:
    """Raises ``NotScalarError`` unless the model has such a block. It writes to the coordinates' tape.

    Attributes
    ----------
    levels : the change of coordinates in which all else here is written
    inner, outer : the slots of x and of u
    first, second : for each product, its two features
    weights, to_products : the few functions of u that the w_p are multiples of; and those multiples
    row_features : ``(rows, places)``. A row with fewer has the last feature, which is always one
    own_features : those of the rows alone, and then one
    places : for each feature of the rows, the one place in which it stands
    rows, to_rows : the other terms, from those features and ``fixed``; and which row each belongs to
    is_concave : whether those terms are proved to be concave in the features
    is_bent : whether they are not, and have several features, as a product of two effects does
    fixed : what those terms use of u
    free : the terms of u alone
    cost, push_cost : in nodes, of the density, and of the rows' gradient
    """

    def __init__(self, coordinates: Unconstrained) -> None:
        density, tape = coordinates.density, coordinates.tape
        normals = _large_normals(coordinates)
        if not (normals or _may_have_gaussian_prior(density)):
            raise NotScalarError
        is_kept = ~np.isin(density.owners, [x.owner for x in normals])
        self.levels = levels = Levels(coordinates, is_wanted=not normals)
        jacobians = np.append(coordinates.jacobians, levels.jacobians)
        terms = np.append(levels.rewrite(density.terms[is_kept]), jacobians)
        owners = np.append(density.owners[is_kept], np.full(len(jacobians), -1))
        is_check = np.append(density.is_check[is_kept], np.zeros(len(jacobians), bool))
        self.inner = inner = _choose(coordinates, terms[~is_check], owners[~is_check], normals)
        self.outer = outer = np.setdiff1d(coordinates.slots, inner)

        varies = degrees(Program(tape, terms), inner) > 0
        free, terms, is_check = terms[~varies], terms[varies], is_check[varies]
        is_gaussian = _products(tape, terms, inner)[0] & ~is_check
        _, products, a, b = _products(tape, terms[is_gaussian], inner)
        is_free = a == tape.one
        constants = tape.apply(
            Op.MUL, products[is_free].products(tape), tape.const(products.scales[is_free])
        )
        self.free, products = Program(tape, np.append(free, constants), outer), products[~is_free]
        factors, which = np.unique(products.factors, return_inverse=True)
        self.weights, self.to_products = (
            Program(tape, factors, outer),
            adder(which, len(factors), products.scales).T.tocsr(),
        )

        terms, is_check = terms[~is_gaussian], is_check[~is_gaussian]
        own, fixed = _cut(tape, terms, inner)
        self.fixed = Program(tape, fixed, outer)
        self.rows = Program(
            tape.with_inputs(np.append(own, fixed)), terms, np.arange(len(own) + len(fixed))
        )
        if any(step.opaque for step in self.rows.steps):
            raise NotScalarError
        self.is_concave = bool(are_concave(self.rows, np.arange(len(own)))[~is_check].all())
        self.n_own, self.own_features = (
            len(own),
            Features(tape, np.append(own, tape.one), inner, outer),
        )

        residuals = [x.residuals.ravel() for x in normals]
        others = np.setdiff1d(np.concatenate([a, b, *residuals]), np.append(own, tape.one))
        nodes = np.concatenate([own, others, [tape.one]]).astype(int)
        order = np.argsort(nodes)

        def numbers(some: NodeIds) -> Indices:
            return order[np.searchsorted(nodes[order], some)]

        self.features = Features(tape, nodes, inner, outer)
        self.first, self.second = numbers(a[~is_free]), numbers(b[~is_free])
        self.to_first, self.to_second = (adder(x, len(nodes)) for x in (self.first, self.second))
        self.normals = [(numbers(x.residuals), Program(tape, x.covariance, outer)) for x in normals]
        used = [tuple(x for x in scope if x < len(own)) for scope in scopes(self.rows)]
        self._group([() if skip else scope for scope, skip in zip(used, is_check)], len(nodes) - 1)
        self.is_bent = self.row_features.shape[1] > 1 and not self.is_concave
        self.push_cost = 2 * self.rows.cost + 2 * self.own_features.cost
        self.cost = self.rows.cost + self.features.cost + 4 * len(self.first)
        self.cost += sum(x.size * x.shape[1] // 8 for x, _ in self.normals)

    def _group(self, used: list[tuple[int, ...]], last: int) -> None:
        """Terms with the same features form a row. Features that share a row get different places."""
        numbers = {scope: number for number, scope in enumerate(dict.fromkeys(filter(None, used)))}
        if max(map(len, numbers), default=0) > _MAX_FEATURES:
            raise NotScalarError
        import networkx as nx  # slow to import

        shared = nx.Graph((x, y) for scope in numbers for x in scope for y in scope if x < y)
        self.places = np.zeros(self.n_own, int)
        for feature, place in nx.greedy_color(shared).items():
            self.places[feature] = place
        if (n_places := self.places.max(initial=0) + 1) > _MAX_FEATURES:
            raise NotScalarError
        self.row_features = np.full((len(numbers), n_places), last)
        for scope, number in numbers.items():
            self.row_features[number, self.places[list(scope)]] = scope
        targets = np.array([numbers.get(scope, len(numbers)) for scope in used], int)
        self.to_rows = adder(targets, len(numbers) + 1)[:-1]
        self.from_rows = adder(self.row_features.ravel(), last + 1)

    @cached_property
    def couples(self) -> tuple[Indices, Indices]:
        """The pairs of features that have a curvature: each product both ways, then those in rows."""
        left = np.repeat(self.row_features, self.row_features.shape[1], axis=1).ravel()
        right = np.tile(self.row_features, self.row_features.shape[1]).ravel()
        return np.r_[self.first, self.second, left], np.r_[self.second, self.first, right]

    @cached_property
    def to_couples(self) -> csr_array:
        """To each couple's curvature, from the ``weights`` and then the rows' own curvatures."""
        own = eye_array(len(self.couples[0]) - 2 * len(self.first))
        return block_diag([-vstack([self.to_products] * 2), own], "csr")


def _large_normals(coordinates: Unconstrained) -> list[LargeNormal]:
    density, found = coordinates.density, []
    for number, rv in enumerate(density.owner_list):
        if rv in density.snapshot.values and distributions.family(rv) == "MvNormal":
            mean, covariance = distributions.parameters(density.reader, rv)
            if (order := covariance.shape[-1]) > _LARGE_ORDER and covariance.size == order**2:
                gaps = density.tape.apply(Op.SUB, density.reader.nodes(rv), mean)
                nodes = coordinates.rewrite(np.append(gaps, covariance))
                found.append(
                    LargeNormal(number, nodes[: gaps.size].reshape(-1, order), nodes[gaps.size :])
                )
    return found


def _may_have_gaussian_prior(density: Density) -> bool:
    """By a few terms of each variable's own, before a long likelihood is rewritten."""
    for number, variable in enumerate(density.variables.values()):
        terms = density.terms[(density.owners == number) & ~density.is_check]
        if _products(density.tape, terms[:: 1 + len(terms) // 64], variable.sites.ravel())[0].all():
            return True
    return False


def _choose(
    coordinates: Unconstrained, terms: NodeIds, owners: Indices, normals: list[LargeNormal]
) -> Indices:
    """Variables join, the largest first, as long as the priors of all that have joined stay Gaussian."""
    density, tape = coordinates.density, coordinates.tape
    inner, members = np.zeros(0, int), list[int]()
    for variable in sorted(density.variables.values(), key=lambda x: -x.sites.size):
        slots = coordinates.coordinates[variable.name]
        if coordinates.warped[slots].any() or variable.name in coordinates.restricted:
            continue
        trial = np.union1d(inner, slots)
        is_prior = np.isin(owners, joined := [*members, density.owner_list.index(variable.rv)])
        if not _products(tape, terms[is_prior], trial)[0].all() or any(
            degrees(Program(tape, x.covariance), trial).any()
            or (degrees(Program(tape, x.residuals), trial) > 1).any()
            for x in normals
        ):
            continue
        if len(slots) < _FEW_ELEMENTS and members:
            rest = terms[~is_prior]
            rest = rest[degrees(Program(tape, rest), slots) > 0]
            if _most_features(tape, rest, trial) > max(_most_features(tape, rest, inner), 1):
                continue
        inner, members = trial, joined
    if not len(inner):
        raise NotScalarError
    return inner


def _most_features(tape: Tape, terms: NodeIds, inner: Indices) -> int:
    own, fixed = _cut(tape, terms, inner)
    cut = Program(tape.with_inputs(np.append(own, fixed)), terms)
    return max((sum(x < len(own) for x in scope) for scope in set(scopes(cut))), default=0)


def _products(
    tape: Tape, terms: NodeIds, inner: Indices
) -> tuple[Mask, Expansion, NodeIds, NodeIds]:
    """Which terms are sums of products of two affine nodes; and those summands, with both nodes.

    The second is one if the summand is affine, and both are if it does not vary at all.
    """
    found = expand(tape, terms, (degree := degrees_within(tape, terms, inner)) > 0)
    leaves, op = found.leaves, tape.op[found.leaves]
    varies = np.pad(degree, (0, tape.size - len(degree)))[leaves] > 0
    is_product = varies & ((op == Op.SQR) | (op == Op.MUL))
    a = np.where(is_product, tape.a[leaves], np.where(varies, leaves, tape.one))
    b = np.where(is_product, np.where(op == Op.SQR, a, tape.b[leaves]), tape.one)
    fits = np.maximum(degree[a], degree[b]) <= 1
    return ~np.isin(np.arange(len(terms)), found.rows[~fits]), found, a, b


def _cut(tape: Tape, terms: NodeIds, inner: Indices) -> tuple[NodeIds, NodeIds]:
    """The largest affine nodes within the terms, and the largest that depend on outer values alone.

    A multiple or shift of one such node is left to the terms, as the y * eta of a Poisson is.
    """
    program = Program(tape, terms)
    degree, is_top = all_degrees(program, inner), np.zeros(len(program.nodes), bool)
    is_top[program.outputs] = True
    for step in program.steps:
        for arg in (*step.args, *([step.opaque.arguments] if step.opaque else [])):
            is_top[arg[degree[step.out] == 2] if arg.shape == step.args[0].shape else arg] = True
    is_top &= degree < 2
    follows = np.zeros(len(degree), bool)  # whether it is a function of one such node
    for step in program.steps:
        varying = np.array([degree[arg] > 0 for arg in step.args])
        leads = np.array([is_top[arg] | follows[arg] for arg in step.args])
        follows[step.out] = (
            (degree[step.out] == 1) & (leads | ~varying).all(axis=0) & (varying.sum(0) == 1)
        )
    is_open = (degree == 2) | follows
    is_used = np.zeros(len(degree), bool)
    is_used[program.outputs] = True
    for step in reversed(program.steps):
        for arg in step.args:
            is_used[arg[is_used[step.out] & is_open[step.out]]] = True
    is_used[program.n_variable :] = False
    return program.nodes[is_used & ~is_open & (degree == 1)], program.nodes[is_used & (degree == 0)]
