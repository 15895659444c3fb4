"""Gibbs against Bayes error, and what breaks the factor of two."""

from _scenario import report
from _study import launch

launch(report)
