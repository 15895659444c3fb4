"""The cut with both of its errors, the ROC curve, and the best cut for each prevalence."""

from _scenario import report
from _study import launch

launch(report)
