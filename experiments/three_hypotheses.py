"""The MAP, Gibbs and Bayes-optimal rules on one instance."""

from _scenario import report
from _study import launch

launch(report)
