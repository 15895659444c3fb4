"""The MAP, Gibbs and Bayes-optimal rules on one instance."""

from _scenario import main

main("three_hypotheses")
