"""Full class-conditional tables against naive Bayes, as the rows grow."""

from _scenario import report
from _study import launch

launch(report)
