"""The posterior over 256 functions, concentrating row by row."""

from _scenario import report
from _study import launch

launch(report)
