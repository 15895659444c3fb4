"""Quantiles of a new Normal observation, with its mean and SD drawn from the posterior.

    F(x) = E[Phi((x - centre) / noise) | data],   solved for F(x) = level

``centre`` and ``noise`` have one node for each instance. If the centre is affine in the weights of
a conjugate regression, F is in each discrete state a Gaussian or a Student-t, whose squared scale
is the centre's plus the noise's. Otherwise Newton's method solves it, within a bracket.

Gelman et al. (2013), "Bayesian Data Analysis", 3rd edition, chapter 14.
"""

import numpy as np
from scipy import special

from ppl_bayes.base.arrays import Floats, NodeIds, Probabilities
from ppl_bayes.collapse.parts.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.parts.conjugate.normal_posterior import Gaussian
from ppl_bayes.graph.expressions.operations import Op
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import degrees, exponents
from ppl_bayes.integrate.scalar_laws import Normals, Rescaled, ScalarLaws
from ppl_bayes.posterior.laws import choice as laws
from ppl_bayes.posterior.laws import quantiles
from ppl_bayes.posterior.laws.inner_sums import InnerSums
from ppl_bayes.posterior.laws.mixture import Mixture
from ppl_bayes.posterior.solution import Solution

_DRAWS = 2000  # they give only the start, bracket and slope; F itself is not sampled
_REACH = 40  # SDs, beyond which a Normal's tail probability underflows
_MAX_STEPS = 40  # even if all are bisections, the bracket shrinks 10^12-fold
_TOLERANCE = 1e-9  # in probability; a tenth of the quadrature's own error is added
_TINY = 1e-300  # keeps a slope that underflows from dividing by zero


def normal_quantiles(
    solution: Solution, centre: NodeIds, noise: NodeIds, levels: Probabilities
) -> Floats:
    """``(levels, instances)``: Gaussian or Student-t in closed form, and otherwise by quadrature."""
    found = _in_closed_form(solution.branch(), centre, noise, levels)
    return _by_newton(solution, centre, noise, levels) if found is None else found


def _in_closed_form(
    solution: Solution, centre: NodeIds, noise: NodeIds, levels: Probabilities
) -> Floats | None:
    """None unless the mean is affine in one Gaussian group, whose scale (if any) sets the SD."""
    tape, part_of = solution.density.tape, solution.collapsed.part_of
    means, spreads = Program(tape, centre), Program(tape, noise)
    used = {*means.slots.tolist(), *spreads.slots.tolist()}
    parts = {part_of[site] for site in used if site in part_of}
    scales = [site for site in spreads.slots.tolist() if site in part_of]
    if solution.collapsed.is_nested or len(parts) != 1 or (degrees(means, part_of) > 1).any():
        return None
    if not isinstance(part := parts.pop(), ClosedForm) or set(scales) & set(means.slots.tolist()):
        return None
    scope = tuple(sorted({*used, *part.scope}.difference(part_of)))
    states, weights = next(solution.states([scope]))
    given = solution.given_states(scope, states)
    posteriors = [each for _, each in part.posteriors(given)]
    first = posteriors[0]
    if not isinstance(first, Gaussian) or part.sites[first.scale_sites].tolist() != scales:
        return None
    if scales and not (exponents(spreads, scales[0]) == first.noise_exponent).all():
        return None
    # The Student-t's scale is the Gaussian's SD at the posterior mean of the precision.
    central = np.hstack([next(each.inner_points()) for each in posteriors])
    extra = given.plus(part.sites, central).run(spreads)
    match InnerSums(solution, centre).laws(given):
        case Normals(mean, variance) if not scales:
            widened: ScalarLaws = Normals(mean, variance + extra**2)
        case Rescaled(student, width, middle):
            widened = Rescaled(student, np.hypot(width, extra), middle)
        case _:
            return None
    return Mixture(widened, weights, len(centre)).quantiles(levels)


def _by_newton(
    solution: Solution, centre: NodeIds, noise: NodeIds, levels: Probabilities
) -> Floats:
    """Solve E[Phi((x - centre) / noise)] = level, from a start that a few draws suggest."""
    tape, rng = solution.density.tape, np.random.default_rng(0)
    program = Program(tape, np.append(centre, noise))
    means, spreads = np.split(program(solution.sample(_DRAWS, rng)[program.slots]), 2)
    ends = means + _REACH * spreads * np.array([-1, 1])[:, None, None]

    def rough(x: Floats) -> Probabilities:
        """F, averaged over the draws."""
        return special.ndtr((x[..., None] - means) / spreads).mean(axis=-1)

    low, high = (
        np.tile(end, (len(levels), 1)) for end in (ends[0].min(axis=1), ends[1].max(axis=1))
    )
    x = quantiles.by_bisection(rough, levels[:, None], low, high)
    for _ in range(_MAX_STEPS):
        branch = solution.branch()
        tape = branch.density.tape
        z = tape.apply(Op.DIV, tape.apply(Op.SUB, centre, tape.const(x)), noise)
        twice_below = tape.apply(Op.ERFC, tape.apply(Op.DIV, z, tape.const(2**0.5)))
        miss = laws.mean(branch, twice_below) / 2 - levels[:, None]
        low, high = np.where(miss < 0, x, low), np.where(miss > 0, x, high)
        density = np.mean(np.exp(-(((x[..., None] - means) / spreads) ** 2) / 2) / spreads, axis=-1)
        step = x - miss * np.sqrt(2 * np.pi) / np.maximum(density, _TINY)
        if np.abs(miss).max() < _TOLERANCE + solution.accuracy.estimated / 10:
            break
        x = np.where((low <= step) & (step <= high), step, (low + high) / 2)
    return x
