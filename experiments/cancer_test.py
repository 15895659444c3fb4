"""Likelihood against posterior after a positive test, and after more of them."""

from _scenario import report
from _study import launch

launch(report)
