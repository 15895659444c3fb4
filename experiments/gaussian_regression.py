"""The least-squares line, inside the posterior and predictive bands."""

from _scenario import report
from _study import launch

launch(report)
