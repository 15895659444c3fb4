"""Quantiles of a new Normal observation, with its mean and SD drawn from the posterior.

    F(x) = E[Phi((x - centre) / noise) | data],   solved for F(x) = level

``centre`` and ``noise`` have one node for each instance. If the centre is affine in the weights of
a conjugate regression, F is in each discrete state a Gaussian or a Student-t, whose squared scale
is the centre's plus the noise's.

Gelman et al. (2013), "Bayesian Data Analysis", 3rd edition, chapter 14.
"""

import numpy as np

from ppl_bayes.base.arrays import Floats, NodeIds, Probabilities
from ppl_bayes.collapse.parts.conjugate.closed_form import ClosedForm
from ppl_bayes.collapse.parts.conjugate.normal_posterior import Gaussian
from ppl_bayes.graph.expressions.program import Program
from ppl_bayes.graph.expressions.structure import degrees, exponents
from ppl_bayes.integrate.scalar_laws import Normals, Rescaled, ScalarLaws
from ppl_bayes.posterior.laws.inner_sums import InnerSums
from ppl_bayes.posterior.laws.mixture import Mixture
from ppl_bayes.posterior.solution import Solution


def normal_quantiles(
    solution: Solution, centre: NodeIds, noise: NodeIds, levels: Probabilities
) -> Floats | None:
    """``(levels, instances)``; None unless the mean is affine in one Gaussian group, whose scale, if
    it has one, sets the SD."""
    solution = solution.branch()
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
