"""Gaussian sites whose means are linear in each other, with known noise or one common scale.

A "gaussian" row (r,) contributes exp(-r^2 / 2), with r affine in the Gaussian sites. The site that
scales every r may have a "rate" row (site, shape, rate) of a Gamma or InverseGamma prior, or
"power" rows (site, k) that contribute site ** k. :mod:`normal_posterior` has the posterior.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ppl_bayes.base.arrays import Floats, Indices, NodeIds
from ppl_bayes.base.errors import IntractableModelError
from ppl_bayes.collapse.groups import Group
from ppl_bayes.collapse.parts.conjugate import gamma_poisson
from ppl_bayes.collapse.parts.conjugate.closed_form import ClosedForm, Conjugate
from ppl_bayes.collapse.parts.conjugate.noise_scale import Scale
from ppl_bayes.collapse.parts.conjugate.normal_posterior import Gaussian, ImproperPosteriorError
from ppl_bayes.collapse.parts.conjugate.rows import (
    HUGE_STEP,
    Column,
    Columns,
    NotConjugateError,
    Owner,
    RowParts,
    Rows,
    find_rows,
)
from ppl_bayes.collapse.parts.part import Claim, Setting
from ppl_bayes.graph.expressions import linear_algebra
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import exponents
from ppl_bayes.graph.expressions.tape import Tape

_MAX_MATRIX = 2**26  # rows times (sites + 1), of which a few copies are held: about 2 GB
_FLOPS_PER_NODE = 20  # LAPACK's, in the time of one operation on the tape
_WEIGHT_PRIORS = ("Normal", "MvNormal", "Flat", "")
_SCALE_PRIORS = ("Gamma", "Exponential", "InverseGamma", "HalfFlat")
_MAX_FLAT = 200  # flat sites among which a log scale is looked for, each at the cost of one pass


def _rows_of(each: Owner) -> RowParts | None:
    apply = each.tape.apply
    match each.name, each.parameters:
        case "Normal", [mean, sd]:
            return "gaussian", [(apply(Op.DIV, apply(Op.SUB, each.value, mean), sd),)]
        case "LogNormal", [mean, sd] if each.is_observed:
            gap = apply(Op.SUB, apply(Op.LOG, each.value), mean)
            return "gaussian", [(apply(Op.DIV, gap, sd),)]
        case "MvNormal", [mean, covariance]:
            gap, factor = apply(Op.SUB, each.value, mean), _cholesky(each.tape, covariance)
            if factor is None:
                return None
            return "gaussian", [(linear_algebra.solve_lower(each.tape, factor, gap[..., None]),)]
        case "InverseGamma", [shape, scale] if each.is_prior:
            return "rate", [(each.value, shape, scale)]
        case "", []:
            return _rows_of_terms(each)
    return gamma_poisson.FAMILY.rows_of(each)


def _cholesky(tape: Tape, covariance: NodeIds) -> NodeIds | None:
    if not tape.is_const(covariance).all():
        return linear_algebra.cholesky(tape, covariance)
    try:
        return tape.const(np.linalg.cholesky(tape.value[covariance]))
    except np.linalg.LinAlgError:
        return None


def _rows_of_terms(each: Owner) -> RowParts | None:
    """A random walk or a Potential: all squares with negative weights, or all multiples of logs."""
    tape, (terms, weights) = each.tape, each.weighted_terms()
    if len(terms) and ((tape.op[terms] == Op.SQR) & (weights < 0)).all():
        return "gaussian", [(tape.apply(Op.MUL, tape.a[terms], tape.const(np.sqrt(-2 * weights))),)]
    if len(terms) and (tape.op[terms] == Op.LOG).all():
        return "power", [(tape.a[terms], tape.const(weights))]
    return None


def claim(setting: Setting, groups: list[Group]) -> list[Claim]:
    """A ``Method``. Dense algebra suits a few states, and has each group as a part of its own."""
    if setting.is_nested:
        return []
    found = find_rows(setting, groups, frozenset({*_WEIGHT_PRIORS, *_SCALE_PRIORS}), _rows_of)
    claims = (_claim(setting, group, rows) for group, rows in found.items())
    return [each for each in claims if each]


def _claim(setting: Setting, group: Group, rows: list[Rows]) -> Claim | None:
    residuals = [each for each in rows if each.kind == "gaussian"]
    others = [each for each in rows if each.kind != "gaussian"]
    if not residuals:
        return None
    columns = Columns(setting, {group: residuals})
    (residual,), sites, density = columns.columns, columns.sites, setting.density
    priors = np.array([x.family or "" for x in density.variable_of[sites]])
    is_flat = priors == "Flat"
    is_weight = np.isin(priors, _WEIGHT_PRIORS) & ~setting.coordinates.has_transform[sites]
    if is_weight.all() and 0 < is_flat.sum() <= _MAX_FLAT:
        # A flat site that the residuals are not linear in may be the logarithm of their scale.
        is_weight[is_flat] = [residual.degree([site]) <= 1 for site in sites[is_flat]]
    if (~is_weight).sum() > 1 or residual.degree(sites[is_weight]) > 1:
        return None
    place = int(is_weight.argmin())
    scale = None if is_weight.all() else _scale(setting, group, place, residual, others)
    if not scale and (others or not is_weight.all()):
        return None
    unit_precision = 1.0 - (is_weight | is_flat)

    def update(states: Floats) -> Conjugate:
        linear = _probe(residual, states, unit_precision, np.flatnonzero(is_weight))
        try:
            found = Gaussian(
                *linear, columns.repeats, columns.is_prior, scale(states) if scale else None
            )
        except ImproperPosteriorError:
            raise IntractableModelError(
                f"The posterior of {density.names(sites)} is improper: the data do not determine "
                "every variable that has a flat prior. Use proper priors."
            ) from None
        if np.equal(*found.inner_points()).all(axis=0).any():  # its width is lost in rounding
            raise NotConjugateError(sites)
        return found

    return Claim([group], partial(_part, group, update, len(columns.repeats)))


def _part(
    group: Group, update: Callable[[Floats], Conjugate], n_rows: int, setting: Setting
) -> ClosedForm:
    width = len(group.sites) + 1
    if n_rows * width > _MAX_MATRIX:
        raise IntractableModelError(
            f"The closed form for {setting.density.names(group.sites)} has {n_rows:,} rows, and for "
            f"{width - 1:,} linked elements the limit is {_MAX_MATRIX // width:,}. Use fewer rows, "
            "or pb.sample."
        )
    part = ClosedForm(setting, "Gaussian", [group], update, n_rows * width, 0)
    part.cost = width * (part.cost + n_rows * width / _FLOPS_PER_NODE)
    return part


def _probe(column: Column, states: Floats, base: Floats, moved: Indices) -> tuple[Floats, Floats]:
    """Offsets ``(states, rows)`` and slopes ``(states, rows, moved)``, from the sites at ``base``."""
    points, n_states = np.repeat(base[:, None], len(moved) + 1, axis=1), states.shape[1]
    points[moved, 1 + np.arange(len(moved))] = HUGE_STEP
    outputs = column(np.repeat(states, points.shape[1], axis=1), np.tile(points, n_states))
    outputs = outputs.reshape(-1, n_states, points.shape[1]).swapaxes(0, 1)
    return outputs[..., 0], (outputs[..., 1:] - outputs[..., :1]) / HUGE_STEP


def _scale(
    setting: Setting, group: Group, place: int, residual: Column, rows: list[Rows]
) -> Callable[[Floats], Scale] | None:
    """The prior of the site at ``place``, if it is a Gamma law of the precision that it sets."""
    site, tape = group.sites[place], setting.coordinates.tape
    prior = setting.density.variable_of[site].family
    powers = 2 * np.unique(residual.exponents(site, is_log=prior == "Flat"))
    if len(powers) != 1 or not 0 < abs(power := float(powers[0])) < np.inf:
        return None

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
        return None
    _, shape, rate = Columns(setting, {group: rows}).columns
    if shape.degree(group.sites) or rate.degree(group.sites):
        return None
    return lambda states: Scale(place, power, False, shape(states, 1)[0], rate(states, 1)[0])
