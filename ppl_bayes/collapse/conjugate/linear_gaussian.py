"""Gaussian sites whose means are linear in each other, with known noise or one common scale.

A "gaussian" row (r,) contributes exp(-r^2 / 2), with r affine in the Gaussian sites. The site that
scales every r may have a "rate" row (site, shape, rate) of a Gamma or InverseGamma prior, or
"power" rows (site, k) that contribute site ** k. :mod:`normal_posterior` has the posterior.
"""

from collections.abc import Callable

import numpy as np

from ppl_bayes.base.arrays import Floats, NodeIds
from ppl_bayes.collapse.conjugate import gamma_poisson
from ppl_bayes.collapse.conjugate.family import Conjugate, Family, Update
from ppl_bayes.collapse.conjugate.noise_scale import Scale
from ppl_bayes.collapse.conjugate.normal_posterior import Gaussian
from ppl_bayes.collapse.conjugate.rows import (
    Column,
    Distribution,
    GroupRows,
    NotConjugateError,
    RowParts,
    Rows,
)
from ppl_bayes.collapse.groups import probe
from ppl_bayes.graph.expressions import linear_algebra
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import exponents
from ppl_bayes.graph.expressions.tape import Tape

_WEIGHT_PRIORS = ("Normal", "MvNormal", "Flat", "")
_SCALE_PRIORS = ("Gamma", "Exponential", "InverseGamma", "HalfFlat")
_MAX_FLAT = 200  # flat sites among which a log scale is looked for, each at the cost of one pass


def _rows_of(each: Distribution) -> RowParts:
    apply = each.tape.apply
    match each.name, each.parameters:
        case "Normal", [mean, sd]:
            return "gaussian", [(apply(Op.DIV, apply(Op.SUB, each.value, mean), sd),)]
        case "LogNormal", [mean, sd] if each.is_observed:
            gap = apply(Op.SUB, apply(Op.LOG, each.value), mean)
            return "gaussian", [(apply(Op.DIV, gap, sd),)]
        case "MvNormal", [mean, covariance]:
            gap, factor = apply(Op.SUB, each.value, mean), _cholesky(each.tape, covariance)
            return "gaussian", [(linear_algebra.solve_lower(each.tape, factor, gap[..., None]),)]
        case "InverseGamma", [shape, scale] if each.is_prior:
            return "rate", [(each.value, shape, scale)]
        case "", []:
            return _rows_of_terms(each)
    return gamma_poisson.FAMILY.rows_of(each)


def _cholesky(tape: Tape, covariance: NodeIds) -> NodeIds:
    if not tape.is_const(covariance).all():
        return linear_algebra.cholesky(tape, covariance)
    try:
        return tape.const(np.linalg.cholesky(tape.value[covariance]))
    except np.linalg.LinAlgError:
        raise NotConjugateError from None


def _rows_of_terms(each: Distribution) -> RowParts:
    """A random walk or a Potential: all squares with negative weights, or all multiples of logs."""
    tape, (terms, weights) = each.tape, each.weighted_terms()
    if len(terms) and ((tape.op[terms] == Op.SQR) & (weights < 0)).all():
        return "gaussian", [(tape.apply(Op.MUL, tape.a[terms], tape.const(np.sqrt(-2 * weights))),)]
    if len(terms) and (tape.op[terms] == Op.LOG).all():
        return "power", [(tape.a[terms], tape.const(weights))]
    raise NotConjugateError


def _recognise(group: GroupRows) -> Update:
    coordinates, is_flat = group.coordinates, group.priors == "Flat"
    residuals = [each for each in group.rows if each.kind == "gaussian"]
    others = [each for each in group.rows if each.kind != "gaussian"]
    if not residuals:
        raise NotConjugateError
    is_weight = np.isin(group.priors, _WEIGHT_PRIORS) & ~coordinates.has_transform[group.sites]
    if is_weight.all() and 0 < is_flat.sum() <= _MAX_FLAT:
        # A flat site that the residuals are not linear in may be the logarithm of their scale.
        column = Column(group.density.tape, group.group, residuals, 0)
        is_weight[is_flat] = [column.degree([site]) <= 1 for site in group.sites[is_flat]]
    if (~is_weight).sum() > 1 or (others and is_weight.all()):
        raise NotConjugateError
    table = group.table(residuals, group.sites[is_weight])
    (residual,) = table.columns
    scale = None if is_weight.all() else _scale(group, int(is_weight.argmin()), residual, others)
    unit_precision = 1.0 - (is_weight | is_flat)

    def update(states: Floats) -> Conjugate:
        linear = probe(residual, states, unit_precision, np.flatnonzero(is_weight))
        return Gaussian(*linear, table.repeats, table.is_prior, scale(states) if scale else None)

    return update


def _scale(
    group: GroupRows, place: int, residual: Column, rows: list[Rows]
) -> Callable[[Floats], Scale]:
    """The prior of the site at ``place``, as a Gamma law of the precision that it sets."""
    site, prior, tape = int(group.sites[place]), group.priors[place], group.density.tape
    powers = 2 * np.unique(residual.exponents(site, is_log=prior == "Flat"))
    if len(powers) != 1 or not 0 < abs(power := float(powers[0])) < np.inf:
        raise NotConjugateError

    def improper(shape: float, pull: float) -> Callable[[Floats], Scale]:
        def scale(states: Floats) -> Scale:
            zeros = np.zeros(states.shape[1])
            return Scale(place, power, prior == "Flat", zeros + shape, zeros, pull)

        return scale

    if prior == "Flat" and not rows:
        return improper(0.0, 0.0)
    if prior == "HalfFlat" and all(each.kind == "power" for each in rows):
        # The prior is site ** (shape * power - 1), which is Jeffreys's at a shape of zero.
        exponent = sum(
            exponents(Program(tape, x.nodes[0]), site) @ (tape.value[x.nodes[1]] * x.repeats)
            for x in rows
        )
        if np.isfinite(exponent):
            return improper((exponent + 1) / power, exponent / power)
    is_own_prior = len(rows) == 1 and rows[0].kind == "rate" and rows[0].is_prior
    if not is_own_prior or power != (-1 if prior == "InverseGamma" else 1):
        raise NotConjugateError
    _, shape, rate = group.table(rows).columns
    return lambda states: Scale(
        place, power, False, shape.values(states)[:, 0], rate.values(states)[:, 0]
    )


FAMILY = Family("Gaussian", frozenset({*_WEIGHT_PRIORS, *_SCALE_PRIORS}), _rows_of, _recognise)
