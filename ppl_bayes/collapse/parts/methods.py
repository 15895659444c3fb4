"""Every way to integrate a group out, in the order in which they are tried."""

from ppl_bayes.collapse.parts import effects, gaussian, quadrature
from ppl_bayes.collapse.parts.conjugate import (
    beta_dirichlet,
    cut_beta,
    gamma_poisson,
    linear_gaussian,
    pareto_uniform,
)
from ppl_bayes.collapse.parts.part import Method

CLOSED_FORMS: list[Method] = [
    beta_dirichlet.FAMILY.claim,
    cut_beta.FAMILY.claim,
    gamma_poisson.FAMILY.claim,
    pareto_uniform.FAMILY.claim,
    linear_gaussian.claim,
    gaussian.claim,
]
NUMERICAL: list[Method] = [effects.claim, quadrature.claim]
