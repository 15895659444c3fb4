"""A logistic unit by quadrature, and a small network from draws."""

from _scenario import main

main("probability_learner")
