"""The least-squares line, inside the posterior and predictive bands."""

from _scenario import main

main("gaussian_regression")
