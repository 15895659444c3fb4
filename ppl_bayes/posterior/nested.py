"""Solves a model by an integral over a few outer variables, with all the rest collapsed at each node.

    p(data) = integral of p(data, u) du        E[f | data] = integral of E[f | u, data] p(u | data) du

This is the nesting of Rue, Martino and Chopin (2009), "Approximate Bayesian inference for latent
Gaussian models by using integrated nested Laplace approximations", with no Laplace approximation.
"""

from dataclasses import replace
from functools import partial

from ppl_bayes.base.arrays import Points
from ppl_bayes.collapse.collapsed import Collapsed
from ppl_bayes.collapse.collapser import Collapser
from ppl_bayes.collapse.count_cuts import NestedCuts
from ppl_bayes.collapse.integrators import Integrator
from ppl_bayes.collapse.refining import AUDITED_POINTS, Cuts, refine
from ppl_bayes.integrate.cubature import GOOD_ENOUGH, MAX_ERROR
from ppl_bayes.integrate.nodes import Accuracy
from ppl_bayes.posterior.averaged import AveragedSolver
from ppl_bayes.posterior.solution import Solution


def solve_nested(
    integrator: Integrator,
    collapser: Collapser,
    like: Solution | None = None,
    tried: Points | None = None,
) -> Solution:
    """With ``like``, over that solution's discrete values and with what it has learned.

    If the density is zero at all of the points ``tried``, it counts as zero everywhere.
    """
    collapser = integrator.guarding(collapser)

    def explore(collapsed: Collapsed) -> Solution:
        outer, domains = integrator.nodes(collapsed, tried), collapsed.domains
        solver = AveragedSolver(collapsed, outer)
        return Solution(collapsed.coordinates, collapsed, outer, solver, domains, domains)

    cuts, learned = (Cuts(like.domains), like.learned) if like else (NestedCuts(collapser), ())
    found, error = refine(collapser, cuts, explore, GOOD_ENOUGH, MAX_ERROR, learned)
    return replace(
        found,
        inner_accuracy=sum((x.accuracy for x in found.collapsed.parts), Accuracy(estimated=error)),
        log_neglected=(like or cuts).log_neglected,
        first_domains=(like or found).first_domains,
        given_sites=(like or found).given_sites,
        given_values=(like or found).given_values,
        learned=learned,
        solve_again=partial(_solve_again, integrator, collapser),
    )


def _solve_again(integrator: Integrator, collapser: Collapser, learned: Solution) -> Solution:
    """What has been learned may move the outer variables far, so it integrates anew."""
    collapser = replace(collapser, coordinates=learned.coordinates.branch())
    return solve_nested(integrator, collapser, learned, learned.typical_points(AUDITED_POINTS))
