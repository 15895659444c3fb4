"""The conjugate families, in the order in which they are tried. To add one, add it here."""

from ppl_bayes.collapse.conjugate import (
    beta_dirichlet,
    gamma_poisson,
    linear_gaussian,
    pareto_uniform,
)

FAMILIES = (
    beta_dirichlet.FAMILY,
    gamma_poisson.FAMILY,
    linear_gaussian.FAMILY,
    pareto_uniform.FAMILY,
)
