"""A logistic unit by quadrature, and a small network from draws."""

from _scenario import report
from _study import launch

launch(report)
