"""What nine noisy rows say of a hot day, under three readings."""

from _scenario import report
from _study import launch

launch(report)
