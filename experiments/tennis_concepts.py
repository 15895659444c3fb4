"""Four hypotheses, as two rows arrive."""

from _scenario import report
from _study import launch

launch(report)
