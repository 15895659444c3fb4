"""Gibbs against Bayes error, and what breaks the factor of two."""

from _scenario import main

main("gibbs_bound")
